"""Fault tolerance, tested through the `snakemake` command."""

import json
import os
import random
import resource
import signal
import subprocess
import threading
import time
from collections import Counter
from itertools import count

import psutil
import pytest

from conftest import Project
from support.studies import MOCK_ENTRY, build_rule_entry, wait_until

KEY = "sk-not-for-any-file"


def get_prompt(body):
    return body["messages"][-1]["content"]


def read_stored_prompts(store):
    lines = [line for path in store.glob("*/*.jsonl") for line in path.read_bytes().splitlines(keepends=True)]
    return [json.loads(line)["prompt"] for line in lines if line.endswith(b"\n")]


def assert_same_cells(actual, expected):
    assert actual.keys() == expected.keys() and all(actual[name].equals(expected[name]) for name in actual)


def test_fail_only_cells_with_rejected_prompt(project, server, served):
    project.grid["size"] = [3, 4]
    server.fault = lambda body: "Individual 3" in get_prompt(body) and (400, {}, {"error": {"message": "too long"}})
    output = project.run("tables", fails=True)
    assert "1 cell of served failed: HTTP 400" in output and "too long" in output
    assert list(project.read_cells()) == ["served/opinion/homophily/3/0"]

    status = project.run("status", "partial")
    assert "1 done, 1 failed, 0 pending" in status and "too long" in status
    assert "At most 21 generations" in status  # the 9 rejected, and the second iteration
    assert "served/opinion/homophily/4 seed 0" in (project.results / "partial" / "table4.md").read_text()
    assert (project.results / "partial" / "balance.csv").read_text().splitlines()[-1].endswith(",,0")
    assert "too long" in (project.results / "partial" / "missing.csv").read_text()

    server.fault, previous_count = lambda body: None, len(server.requests)
    project.simulate()
    assert len(project.read_cells()) == 2
    assert 9 <= len(server.requests) - previous_count <= 21 and len(server.answered) == len(set(server.answered))


def test_retry_transient_errors_without_storing_them(project, server, served):
    served["timeout"], project.config["iterations"] = 1.5, 1
    faults = [
        "drop",
        "hang",
        (500, {}, {}),
        (503, {}, "<html>"),
        (200, {}, {"choices": []}),
        (429, {"Retry-After": "2"}, {}),
    ]
    times, lock = {}, threading.Lock()

    def inject_fault(body):
        with lock:
            times.setdefault(get_prompt(body), []).append(time.monotonic())
            return faults.pop() if faults and len(times[get_prompt(body)]) == 1 else None

    server.fault = inject_fault
    project.simulate()
    rate_limited_times = next(iter(times.values()))
    assert rate_limited_times[1] - rate_limited_times[0] >= 2
    assert len(read_stored_prompts(project.directory / "answers")) == 48 and len(server.requests) >= 48 + 6
    (cell,) = project.read_cells().values()
    assert cell["sign"].null_count() == 0


def test_stop_unusable_models_and_finish_others(project, server):
    project.env["OPENAI_API_KEY"] = KEY
    models = {
        f"http{status}": {
            "engine": "openai",
            "name": str(status),
            "base_url": server.url,
            "api_key_env": "OPENAI_API_KEY",
        }
        for status in (401, 403, 404)
    }
    models["absent"] = {"engine": "openai", "name": "x", "base_url": "http://127.0.0.1:1/v1"}
    models["misspelt"] = {"engine": "transformers", "name": "someone/misspelt"}
    models["gated"] = {"engine": "transformers", "name": "someone/gated"}
    project.env |= {"HF_ENDPOINT": server.url.removesuffix("/v1"), "HF_HOME": str(project.directory / "hub")}
    project.config["models"] = models | {
        "crashed": MOCK_ENTRY | {"options": {"fail": "ran out of memory"}},
        "healthy": build_rule_entry("keep"),
    }
    server.fault = lambda body: (int(body["model"]), {}, {"error": {"message": f"No, {KEY}"}})
    output = project.simulate(fails=True)
    assert list(project.read_cells()) == ["healthy/opinion/homophily/3/0"]
    assert len(server.requests) <= 3 * 2
    advice = [
        "Set OPENAI_API_KEY",
        "may use 403",
        "has a model named 404",
        "No server at",
        "Check its 'name'",
        "Accept its licence",
        "out of memory",
    ]
    assert [phrase for phrase in advice if phrase not in output] == []
    assert server.keys == {f"Bearer {KEY}"} and KEY not in output
    assert not [path for path in project.directory.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize("kill_count", [4, pytest.param(20, marks=pytest.mark.slow)])
def test_resume_after_kill_without_losing_answers(project, server, served, tmp_path, kill_count):
    project.grid |= {"size": [3, 5], "seed": {"count": kill_count // 2}}
    project.config["iterations"], served["concurrency"] = 5, 4
    reference = Project(tmp_path / "reference")
    reference.config = project.config
    reference.simulate()
    expected_request_count = len(server.requests)

    rng = random.Random(0)
    server.requests.clear()
    server.fault = lambda body: time.sleep(0.01)
    kill_methods = [
        lambda run, jobs: os.killpg(run.pid, signal.SIGKILL),
        lambda run, jobs: run.kill(),  # Only Snakemake: the job must detect that
        lambda run, jobs: os.killpg(run.pid, signal.SIGINT),
        lambda run, jobs: [job.terminate() for job in jobs],  # as scancel does
    ]
    for kill in range(kill_count):
        kill_threshold = len(server.requests) + rng.randint(1, 20)
        run = project.start("cells", stdout=subprocess.DEVNULL)
        wait_until(lambda: len(server.requests) >= kill_threshold or run.poll() is not None)  # noqa: B023
        jobs = psutil.Process(run.pid).children(recursive=True)
        kill_methods[kill % len(kill_methods)](run, jobs)
        assert run.wait(60) != 0
        wait_until(lambda: not any(job.is_running() and job.status() != "zombie" for job in jobs))  # noqa: B023
        assert not project.read_cells()
    project.simulate()
    assert_same_cells(project.read_cells(), reference.read_cells())
    assert max(Counter(read_stored_prompts(project.directory / "answers")).values()) == 1
    assert len(server.requests) <= expected_request_count + kill_count * served["concurrency"]


def test_keep_stored_answers_when_disk_is_full(project, server, served):
    project.grid["size"], project.config["iterations"], served["concurrency"] = [8], 4, 2

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    assert "File too large" in project.simulate(fails=True, preexec_fn=limit_file_size)
    stored_prompts, previous_count = read_stored_prompts(project.directory / "answers"), len(server.requests)
    assert not project.read_cells() and len(stored_prompts) >= previous_count - 2 > 0
    project.simulate()
    assert len(project.read_cells()) == 1
    assert not set(stored_prompts) & set(map(get_prompt, server.requests[previous_count:]))


def test_read_same_answers_from_shared_store(project, server, served, tmp_path):
    project.config |= {"store": str(tmp_path / "store"), "iterations": 1}
    answer_numbers = count()
    server.answer = lambda body: f"Positive. Answer {next(answer_numbers)}."
    other = Project(tmp_path / "other")
    other.config = project.config
    for run in [project.start("cells"), other.start("cells")]:
        output = run.communicate(timeout=200)[0]
        assert run.returncode == 0, output
    assert len(server.requests) == len(read_stored_prompts(tmp_path / "store")) == 48
    assert_same_cells(project.read_cells(), other.read_cells())


@pytest.mark.parametrize("store_path", ["answers", "results/store"])
def test_reject_newer_store_without_modifying_it(project, server, served, store_path):
    (store := project.directory / store_path).mkdir(parents=True)
    (store / "format.json").write_text('{"format": 2}')
    assert "newer format 2" in project.run(fails=True)
    assert [path for path in project.directory.glob("[ar]*/**/*") if path.is_file()] == [store / "format.json"]
    assert (store / "format.json").read_text() == '{"format": 2}' and not server.requests
