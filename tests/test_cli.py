"""The `social-balance` command: its output, its exit status, and `pack`."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from zipfile import ZipFile

import psutil
import pytest
import yaml

from conftest import ROOT
from social_balance import cli
from social_balance.parsing.corrections import compute_answer_id
from support.studies import MOCK_ENTRY, build_rule_entry, wait_until

GRID = {"interaction": "opinion", "mechanism": "homophily", "size": 4, "seed": [0]}
ENV = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(ROOT / "workflow"), str(ROOT / "tests")]),
    "CUDA_VISIBLE_DEVICES": "",
}
COMMAND = [sys.executable, "-m", "social_balance.cli"]


def write_config(path, **config):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump({"grid": GRID, "iterations": 2} | config, sort_keys=False))


def run_command(directory, *arguments, status=0, env=ENV):
    result = subprocess.run([*COMMAND, *arguments], cwd=directory, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "no config.yaml here"),
        (["run", "tables"], "--target tables"),
        (["run", "mine.yaml", "--sdm", "conda"], "Snakemake's arguments after --"),
        (["pack", "mine.yaml", "-o", "mine.yaml"], "must end in .zip"),
        (["pack", "mine.yaml", "-o", "mine.zip"], "not finished: 1 of its 1 cells are missing"),
    ],
)
def test_reject_invalid_arguments_without_writing(tmp_path, monkeypatch, capsys, arguments, cause):
    write_config(tmp_path / "mine.yaml", models={"m": MOCK_ENTRY})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["social-balance", *arguments])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    assert exit_info.value.code and cause in capsys.readouterr().err
    assert os.listdir() == ["mine.yaml"]


def test_report_yaml_error_with_line_number(tmp_path):
    (tmp_path / "mine.yaml").write_text("iterations: 2\ngrid: [a")
    assert re.match(
        r"Error: Cannot read mine.yaml: .*line 2", run_command(tmp_path, "run", "mine.yaml", status=1), re.S
    )


def test_report_each_cause_of_failed_run(tmp_path):
    models = {
        "crashing": MOCK_ENTRY | {"options": {"fail": "Feed me\x1b[2J"}},
        "missing": MOCK_ENTRY | {"name": "no:Such"},
        "healthy": MOCK_ENTRY,
    }
    write_config(tmp_path / "config.yaml", models=models)
    output = run_command(tmp_path, "run", "--target", "cells", status=1)
    assert "1 cell of crashing failed: Feed me" in output and "of missing failed: Engine 'custom' cannot be" in output
    assert "crashing: 0 of 1 cell, 1 failed\n" in output
    assert re.search(r"^healthy: 1 of 1 cell, \d+ answers$", output, re.MULTILINE)
    assert "\x1b" not in output and "rule" not in output and output.endswith("runs only what is missing.\n")
    assert "Did you mean 'tables'?" in run_command(tmp_path, "run", "--target", "tabels", status=1)
    output = run_command(tmp_path, "status", "--", "--config", "iterations=0", status=1)
    assert output.startswith("Error: The config is not valid:\n  iterations")


def test_update_narrow_terminal_and_stop_all_processes_on_sigint(tmp_path):
    write_config(tmp_path / "config.yaml", models={"slow": MOCK_ENTRY | {"options": {"hold": 600}}})
    master_fd, slave_fd = pty.openpty()
    streams = dict.fromkeys(["stdout", "stderr"], slave_fd)
    env = ENV | {"TERM": "xterm", "COLUMNS": "30"}
    run, output = subprocess.Popen([*COMMAND, "run"], cwd=tmp_path, env=env, start_new_session=True, **streams), ""
    try:
        while output.count("waiting for the first answer") < 3:
            output += os.read(master_fd, 4096).decode()
            assert "Error" not in output and len(output) < 100_000
        descendants = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(120) == 130
    finally:
        run.kill()
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in descendants))
    os.set_blocking(master_fd, False)
    final_output = os.read(master_fd, 100_000).decode()
    assert "Stopped. Every answer" in final_output and "Traceback" not in final_output
    assert max(map(len, re.split(r"[\r\n]", re.sub(r"\x1b\[[\d;?]*\w", "", output)))) <= 30
    assert not list(tmp_path.glob(".snakemake/channel-*"))


# A local model with a mock engine. It rejects `thinking: off`, as some chat templates do.
MOCK_LOCAL_ENGINE = """
from mocks.engines import MockEngine
from social_balance.engines.base import Rejected
from social_balance.config.entries.models import LocalModelConfig

class Local(MockEngine):
    def generate(self, requests, deliver):
        if requests[0].thinking != "off":
            return super().generate(requests, deliver)
        for index in range(len(requests)):
            deliver(index, Rejected("It cannot stop thinking"))

LocalModelConfig.engine_class = "sitecustomize:Local"
"""


def test_rebuild_all_tables_from_archive_alone(tmp_path, server):
    original, unpacked, external = (tmp_path / name for name in ("original", "unpacked", "external"))
    unclear = "Positive or negative, I lean one way and then the other."
    for name, text in {
        "a/ties.csv": "A,B,1\nB,C,-1\nA,C,-1\n",
        "b/ties.csv": "agent,persona\n" + "".join(f"{agent},You are {agent}.\n" for agent in "ABC012"),
        "words.yaml": "instruction: Say positive or negative.\n",
        "chat.jinja": "{{ messages }}",
        "weights/config.json": "{}",
        "site/sitecustomize.py": MOCK_LOCAL_ENGINE,
    }.items():
        (external / name).parent.mkdir(parents=True, exist_ok=True)
        (external / name).write_text(text)
    served = {"engine": "openai", "name": "x", "base_url": server.url, "api_key_env": "MY_KEY"}
    served |= {"options": {"apiKey": "sk-in-the-options"}, "price": {"input": 1, "output": 1}}
    local = {"name": str(external / "weights"), "chat_template": "../external/chat.jinja", "gpus": 2}
    models = {
        "sweep": served | {"max_tokens": 20, "prompt": "../external/words.yaml", "vary": {"temperature": [0, 0.7]}},
        "judged": MOCK_ENTRY
        | {"options": {"say": unclear}, "judge": "judge", "personas": str(external / "b/ties.csv")},
        "judge": MOCK_ENTRY | {"options": {"say": "negative"}},
        "local": local | {"options": {"max_model_len": 999}},
        "keep": build_rule_entry("keep"),
    }
    grid = GRID | {"model": ["sweep", "judged", "local", "keep"], "size": [3, "net"]}
    networks = {"net": {"path": "../external/a/ties.csv", "directed": False}}
    study = {"grid": grid, "models": models, "networks": networks, "draws": 2, "budget": {"tokens": 10**7}}
    write_config(original / "other.yaml", models={"other": served | {"persona": "Of another study."}})
    truncated = {"choices": [{"message": {"content": "Let me see"}, "finish_reason": "length"}]}
    server.fault = lambda body: (200, {}, truncated) if body.get("max_tokens") == 20 else None
    env = ENV | {"MY_KEY": "sk-in-the-environment", "CUDA_VISIBLE_DEVICES": "0,1"}
    env["PYTHONPATH"] += f"{os.pathsep}{external / 'site'}"
    run_command(original, "run", "other.yaml", "--target", "cells", env=env)
    (original / "fixes.csv").write_text(f"id,correction,answer\n{compute_answer_id('a', 'b')},none,Of another study.\n")
    write_config(original / "mine.yaml", **study, corrections="fixes.csv")
    output = run_command(original, "run", "mine.yaml", env=env)
    assert output.endswith(f"The report is {original / 'results' / 'report.html'}\n") and "\nsweep-0\n  " in output
    assert re.search(r"^\[[\d:]+\] finished\n\n", output, re.MULTILINE)
    assert "\nHow does the outcome depend on temperature?\n  " in output

    run_command(original, "pack", "mine.yaml", "-o", "mine.zip")
    with ZipFile(original / "mine.zip") as archive:
        archive.extractall(unpacked)
    packed = "".join(path.read_text() for path in unpacked.rglob("*") if path.is_file())
    assert "sk-in-the" not in packed and "Of another study" not in packed and "Let me see" in packed
    assert str(tmp_path) not in packed and "./models/1/weights" in packed
    spent = json.loads((original / "results" / "provenance.json").read_text())["spent"]
    assert (
        sum(len(path.read_text().splitlines()) for path in unpacked.glob("answers/*/*.jsonl")) == spent["generations"]
    )

    shutil.rmtree(external)
    server.requests.clear()
    (absent := tmp_path / "absent").mkdir()
    for library in ("torch", "transformers", "vllm", "httpx2", "huggingface_hub"):
        (absent / f"{library}.py").write_text("raise ImportError")
    run_command(unpacked, "run", env=ENV | {"PYTHONPATH": os.pathsep.join([str(ROOT / "workflow"), str(absent)])})
    tables = [
        {path.name: path.read_text() for path in Path(root, "results/tables").iterdir()}
        for root in (original, unpacked)
    ]
    assert tables[0] == tables[1] and "exact.csv" in tables[0] and not server.requests


def test_list_all_targets_in_help(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["social-balance", "run", "--help"])
    with pytest.raises(SystemExit):
        cli.main()
    listed = re.search(r"build only this: (.*), or a file", " ".join(capsys.readouterr().out.split()))[1].split(", ")
    assert set(listed) >= set(re.findall(r"^rule (\w+):", (ROOT / "Snakefile").read_text(), re.MULTILINE)) > {"all"}


def test_show_job_warning_while_job_waits(tmp_path, server):
    write_config(tmp_path / "config.yaml", models={"m": {"engine": "openai", "name": "x", "base_url": server.url}})
    server.fault = lambda body: (429, {"Retry-After": "50"}, {"error": {"message": "Error: quota exceeded"}})
    command = [*COMMAND, "run", "--target", "cells"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENV, stdout=subprocess.PIPE, text=True) as process:
        try:
            warning = next(line for line in process.stdout if "quota exceeded" in line)
            assert re.search(r"waiting 5\d s", warning) and process.poll() is None
        finally:
            process.terminate()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "kill"])
def test_suspend_jobs_and_store_replies_in_flight_on_interrupt(tmp_path, server, signal_number):
    entry = {"engine": "openai", "name": "x", "base_url": server.url, "concurrency": 1}
    write_config(tmp_path / "config.yaml", models={"m": entry})
    release_event = threading.Event()
    server.fault = lambda body: release_event.wait(120) and None
    command = [*COMMAND, "run", "--target", "cells"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=ENV, stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:
        try:
            wait_until(lambda: server.requests)
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            os.killpg(process.pid, signal.SIGTSTP)
            wait_until(lambda: {member.status() for member in family} == {psutil.STATUS_STOPPED})
            os.killpg(process.pid, signal.SIGCONT)
            wait_until(lambda: psutil.STATUS_STOPPED not in {member.status() for member in family})
            os.killpg(process.pid, signal_number)
            next(line for line in process.stdout if "replies in flight" in line)
            release_event.set()
            assert process.wait(120) == 130
        finally:
            process.kill()
    stored_count = sum(len(path.read_text().splitlines()) for path in tmp_path.glob("answers/*/*.jsonl"))
    assert 0 < stored_count == len(server.requests) < 12
