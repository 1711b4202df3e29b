"""Jobs that share a store send each prompt once."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mocks.generation import CrashingEngine, TruncatingEngine, build_entry
from support.studies import build_study, read_cell_rows, simulate_study, wait_until

TESTS_DIRECTORY = Path(__file__).parents[1]


def start_job(directory, models, **variables):
    code = (
        f"from support.studies import *; simulate_study(build_study(Path({str(directory)!r}), {models}, iterations=1))"
    )
    import_path = f"{TESTS_DIRECTORY}{os.pathsep}{TESTS_DIRECTORY.parent / 'workflow'}"
    return subprocess.Popen([sys.executable, "-c", code], env={"PYTHONPATH": import_path, **variables})


def test_send_each_prompt_once_from_concurrent_studies(tmp_path, server):
    def run_study(key):
        entry = {"engine": "openai", "name": "m", "base_url": server.url, "repeat_check": 0}
        return simulate_study(build_study(tmp_path, {key: entry}, {"size": [3, 5], "seed": [0, 1]}, iterations=4))

    with ThreadPoolExecutor(2) as executor:
        (first, first_count), (second, second_count) = executor.map(run_study, "ab")
    assert len(server.requests) == len(set(server.answered)) == first_count + second_count
    assert (
        read_cell_rows(first)
        .drop("model", "kind", "target_kind")
        .equals(read_cell_rows(second).drop("model", "kind", "target_kind"))
    )
    assert not list(tmp_path.glob("store/claims/*/*.claims"))


def test_send_each_prompt_once_from_entries_with_separate_engines(tmp_path, server):
    entry = {"engine": "openai", "name": "m", "base_url": server.url, "repeat_check": 0}
    assert simulate_study(build_study(tmp_path, {"a": entry, "b": entry | {"timeout": 99}}, iterations=1))[1] == 48
    assert len(server.requests) == 48


def test_take_over_claims_of_killed_job(tmp_path, server):
    models = {"m": {"engine": "openai", "name": "m", "base_url": server.url, "repeat_check": 0, "concurrency": 1}}
    server.fault = lambda body: len(server.requests) == 11 and wait_until(lambda: job.poll() is not None)
    job = start_job(tmp_path, models)
    with ThreadPoolExecutor(1) as executor:
        try:
            wait_until(lambda: len(server.requests) == 11 or job.poll() is not None)
            future = executor.submit(simulate_study, build_study(tmp_path, models, iterations=1))
            wait_until(lambda: len(list(tmp_path.glob("store/claims/*/*.claims"))) == 2)
            assert len(server.requests) == 11
        finally:
            job.kill()
        assert future.result(60)[1] == 48 - 10
    assert len(server.requests) == 48 + 1 and not list(tmp_path.glob("store/claims/*/*.claims"))


def test_keep_replies_delivered_before_engine_crash(tmp_path):
    models = {"m": build_entry(CrashingEngine)}
    assert start_job(tmp_path, models, CRASH_AFTER="20").wait(60) == 1
    assert simulate_study(build_study(tmp_path, models, iterations=1))[1] == 48 - 20


def test_take_earlier_answer_from_merged_stores(tmp_path, project):
    models = {"m": build_entry(TruncatingEngine)}
    for name in ("earlier", "later"):
        TruncatingEngine.set_script(lambda _, name=name: f"Positive. The {name} answer.")
        simulate_study(build_study(tmp_path / name, models, iterations=1))
        shutil.copytree(tmp_path / name / "store", project.directory / "answers", dirs_exist_ok=True)
    project.config |= {"models": models, "iterations": 1, "replay": True}
    project.run("results/provenance.json")
    (cell,) = project.read_cells().values()
    assert set(cell["answer"].drop_nulls()) == {"Positive. The earlier answer."}
    assert json.loads((project.results / "provenance.json").read_text())["disagreements"] == 48
