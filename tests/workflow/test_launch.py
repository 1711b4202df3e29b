"""Reporting the cause of a failed job."""

from contextlib import nullcontext

import pytest

from social_balance.cache.repeat_checks import REBUILD_HINT
from social_balance.engines.base import EngineError
from social_balance.workflow import launch


def test_report_cause_of_each_failed_job(tmp_path):
    commands = {
        "logged": "echo '2030-01-01 10:00:00,000 Error: No space left' > {log}; exit 1",
        "crashed": r"printf 'Traceback (most recent call last):\nKeyError: 3' > {log}; exit 1",
        "killed": "kill -9 $$",
    }
    rules = (f"rule {name}:\n    log: '{name}.log'\n    shell: {command!r}\n" for name, command in commands.items())
    (tmp_path / "Snakefile").write_text("".join(rules))
    with pytest.raises(EngineError) as error:
        launch.run_snakemake([*commands, "--cores", "1", "--quiet", "all"], tmp_path, False, {})
    *causes, _ = str(error.value).splitlines()
    assert sorted(cause.split(". ")[0] for cause in causes) == [
        "No space left",
        "The step 'crashed' failed: KeyError: 3",
        "The step 'killed' was terminated",
    ]


@pytest.mark.parametrize(
    ("causes", "expected_count"), [([REBUILD_HINT], 2), ([REBUILD_HINT] * 3, 2), (["No space left"], 1)]
)
def test_rerun_once_after_failed_repeat_check(tmp_path, monkeypatch, causes, expected_count):
    calls = []

    def run_once(*arguments):
        calls.append(arguments)
        if len(calls) <= len(causes):
            raise EngineError(causes[len(calls) - 1])
        return "advice"

    monkeypatch.setattr(launch, "_run_once", run_once)
    with pytest.raises(EngineError) if len(causes) >= expected_count else nullcontext():
        assert launch.run_snakemake(["all"], tmp_path, True, {}) == "advice"
    assert calls == [(["all"], tmp_path, True, {})] * expected_count
