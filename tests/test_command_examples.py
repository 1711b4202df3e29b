"""Runs the manual's commands on mocks, and compares their output with what it shows."""

import argparse
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from conftest import ROOT
from social_balance import api, cli
from social_balance.networks.ties import SIGN_NAMES
from support.manual import (
    COMMANDS,
    OUTPUTS,
    PAGES,
    assert_matches_excerpt,
    list_blocks,
    load_example,
    write_example_files,
)
from support.stored_studies import write_results
from support.studies import MOCK_ENTRY, build_study

# Commands that need an install or a cluster, with the test that runs their equivalent.
COVERED_ELSEWHERE = {
    "pip install": "slow/test_install.py::test_install_init_run_and_pack",
    "--profile profiles/slurm": "slow/test_slurm.py::test_resubmit_only_failed_cell_of_540",
}
IN_PROCESS_PATTERN = r"social-balance (init|prompts|answer|sample|score|compare) "
SHELL_PATTERN = r"social-balance (run|status|estimate|pack)\b|snakemake |python -m benchmarks\.(reader|follow_ups)"
# These need a real model or take minutes, so only their arguments are checked.
PARSED_PATTERN = r"make |python -m benchmarks|export "


def select_commands(pattern):
    matching = (command for command in COMMANDS if re.match(pattern, command))
    return [command for command in matching if not any(part in command for part in COVERED_ELSEWHERE)]


@pytest.fixture
def examples(tmp_path, monkeypatch, server):
    """Change to a directory with the manual's files, in which subprocesses find the mocks and no model hub."""
    write_example_files(tmp_path, server.url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (ROOT / "workflow", ROOT / "tests", ROOT))))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in {"MY_KEY": "mock", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def run_example(examples, monkeypatch, capfd):
    """A function that runs the manual's examples of a subcommand in this process, and checks their output."""
    monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)

    def run_commands(name):
        commands = select_commands(f"social-balance {name} ")
        assert commands
        for command in commands:
            monkeypatch.setattr(sys, "argv", shlex.split(command))
            capfd.readouterr()
            cli.main()
            assert_matches_excerpt(capfd.readouterr().out, OUTPUTS.get(command, "…"))

    return run_commands


def run_shell(command):
    process = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_every_command_has_test():
    tested = select_commands("|".join([IN_PROCESS_PATTERN, SHELL_PATTERN, PARSED_PATTERN]))
    assert tested == select_commands("")
    for file, name in (test_id.split("::") for test_id in COVERED_ELSEWHERE.values()):
        assert f"def {name}(" in (ROOT / "tests" / file).read_text()


def test_every_subcommand_has_example():
    reference = (ROOT / "docs" / "reference" / "commands.md").read_text()
    documented = {command.split()[1] for command in select_commands("social-balance ")}
    assert documented == set(re.findall(r"(?m)^## (\w+)", reference))


def test_init(run_example):
    run_example("init")
    assert Path("my-study/config.yaml").exists()


def test_prompts(run_example):
    run_example("prompts")
    assert not Path("results").exists() and not Path("answers").exists()


def test_answer(run_example):
    write_results(load_example("mine.yaml"), Path())
    run_example("answer")


def test_sample_and_score(run_example, tmp_path):
    write_results(build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": 6, "seed": [0, 1, 2]}), tmp_path)
    run_example("sample")
    signs = dict(api.audit(api.scan_cells()).select("id", "sign").rows())
    sample = pl.read_csv("labels.csv")
    labels = [SIGN_NAMES[signs[key]] for key in sample["id"]]
    for index in [index for index, label in enumerate(labels) if label == "neutral"][:4]:
        labels[index] = "none"
    sample.with_columns(label=pl.Series(labels)).write_csv("labels.csv")
    run_example("score")


def test_compare(run_example):
    for directory in ("first", "second"):
        write_results(load_example(f"{directory}/config.yaml"), Path(directory))
    run_example("compare")


@pytest.mark.parametrize("command", select_commands("social-balance (run|status|estimate|pack)"))
def test_workflow_command_has_valid_arguments(examples, command):
    options = cli._build_parser().parse_args(shlex.split(command.partition(" -- ")[0])[1:])
    assert load_example(options.study or "config.yaml").list_cells()


def test_make_targets_exist():
    text = "`".join([*PAGES.values(), *COMMANDS])
    targets = set(re.findall(r"`make ([a-z-]+)", text))
    assert "run" in targets and targets <= set(re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text()))


BENCHMARK_ARGUMENTS = re.findall(r"`(--races [^`]+)`", PAGES["performance"])


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(
    "command", [*select_commands("python -m "), *(f"python -m benchmarks {text}" for text in BENCHMARK_ARGUMENTS)]
)
def test_benchmark_command_has_valid_arguments(command, monkeypatch):
    def parse_and_exit(parser):
        sys.exit(f"unknown arguments: {parser.parse_known_args()[1]}")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_exit)
    monkeypatch.setattr(sys, "argv", shlex.split(command)[2:])
    with pytest.raises(SystemExit, match=r"unknown arguments: \[\]"):
        runpy.run_module(sys.argv[0], run_name="__main__")


@pytest.mark.slow
@pytest.mark.parametrize("command", select_commands(SHELL_PATTERN))
def test_command_succeeds_in_shell(examples, command):
    if command.startswith("social-balance pack"):
        run_shell("social-balance run mine.yaml --target cells --target exact")
    output = re.sub(r"(?m)^\[[\d:]+\] .*", "", run_shell(command))
    assert_matches_excerpt(output, OUTPUTS.get(command, "…"))


@pytest.mark.slow
def test_run_study_sample_returns_tables(examples):
    (code,) = (text for text in list_blocks("python") if "run_study" in text)
    exec(code, variables := {})
    assert variables["tables"]["balance"]["balanced_pct"][0] == 100 * 5 / 64


@pytest.mark.slow
def test_snakemake_module_sample_writes_cells(examples):
    Path("Snakefile").write_text(*list_blocks("snakemake"))
    Path("config.yaml").unlink()
    run_shell("snakemake balance_cells --cores 1")
    assert api.scan_cells().collect()["model"].unique().to_list() == ["keeper"]
