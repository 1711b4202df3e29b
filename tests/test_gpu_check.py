"""The logic of `make test-gpu`, with a mock GPU and a mock engine in place of Snakemake's jobs."""

import json
from pathlib import Path

import pytest

from benchmarks import gpu_check
from social_balance.analysis.provenance import collect_provenance
from social_balance.paths import Paths
from social_balance.utils.files import write_json
from social_balance.workflow import devices
from social_balance.workflow.simulate import JobContext, simulate_items
from support.studies import MOCK_ENTRY, build_study

SECRET = "a-secret-from-the-environment"


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    """A function that runs the check on GPUs 2 and 3. It returns the exit status, the report and the commands."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setenv("MY_API_KEY", SECRET)
    monkeypatch.setattr(devices, "query_installed_gpus", lambda: {"2": ("GPU-a", "Mock"), "3": ("GPU-b", "Mock")})
    monkeypatch.setattr(gpu_check, "benchmark_model", lambda *_: [("Ratio of careful to ours", "2.00")])
    monkeypatch.setattr(gpu_check, "find_spec", lambda name: True)

    def run_with_mocks(failing_engine=None, lease=("3",), **keys):
        commands = []

        def run_workflow(directory, *arguments):
            commands.append(arguments)
            (entry,) = json.loads((directory / "study.json").read_text())["models"].values()
            if entry["engine"] == failing_engine:
                raise SystemExit(f"Out of memory in {Path.home()}/x, {SECRET}, hf_abcdefghij, https://me:pw@host/")
            models, paths = {"m": MOCK_ENTRY | keys}, Paths(directory / "results")
            study = build_study(directory, models, {"size": 4}, iterations=1, store=str(directory / "answers"))
            (file := paths.results / (cell := study.list_cells()[0]).path).parent.mkdir(parents=True)
            simulate_items(study, paths, {cell: file}, JobContext(list(lease)))
            provenance = collect_provenance(study, [file])
            provenance["entries"]["m"] |= {"engine": entry["engine"], "revision": "abc", "dtype": "auto"}
            write_json(paths.config, study.to_dict())
            write_json(paths.provenance, provenance)

        monkeypatch.setattr(gpu_check, "time_workflow", run_workflow)
        return gpu_check.main(["--output", str(tmp_path / "out.md")]), (tmp_path / "out.md").read_text(), commands

    return run_with_mocks


def test_pass_every_check(run_check):
    status, report, commands = run_check()
    assert status == 0 and report.count(": passed") == 10 and commands.count(("--resources", "gpu=2")) == 2
    assert "Equal signs on shared prompts: 12 of 12" in report and "careful to ours: 2.00" in report


def test_continue_after_failure_and_hide_secrets(run_check):
    status, report, _ = run_check(failing_engine="vllm")
    assert status == 1 and "study on vllm: FAILED" in report and "Pinning on transformers: passed" in report
    assert "Out of memory in [hidden]/x, [hidden], [hidden], https://[hidden]@host/" in report


def test_fail_on_foreign_gpu_and_missing_repeat_check(run_check):
    status, report, _ = run_check(lease=["0"], repeat_check=0)
    assert status == 1 and "Pinning on vllm: FAILED" in report and "Repeatability on vllm: FAILED" in report


def test_say_that_there_is_no_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "query_installed_gpus", dict)
    assert gpu_check.main([]) == 0 and "No NVIDIA GPU" in capsys.readouterr().out and not list(tmp_path.iterdir())
