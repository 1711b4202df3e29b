"""Progress counters, the channel that carries them, and their display."""

import logging
import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from social_balance.display.channel import ProgressChannel
from social_balance.display.console import ProgressDisplay
from social_balance.display.job_progress import ENDED, WAITING, JobProgress, merge_progress
from social_balance.engines.base import Engine, Reply, Request, chat
from social_balance.generation.router import ModelRouter
from social_balance.generation.runner import run_work_items
from social_balance.paths import Paths
from social_balance.workflow.simulate import JobContext
from support.studies import build_study


class SnapshotEngine(Engine):
    """Answers with random signs, and saves the progress of `context` before each reply."""

    context, snapshots = None, []

    def __init__(self, entry):
        self.signs = entry.options.get("signs", ["Positive"])

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            self.snapshots.append(self.context.get_progress("m"))
            rng = random.Random(f"{request.prompt}{request.seed}")
            deliver(index, Reply(f"{rng.choice(self.signs)}. {rng.random()}", answer_tokens=2))


@pytest.mark.parametrize(
    ("options", "grid", "is_exact"),
    [
        ({}, {"size": [3, 4], "mechanism": ["homophily", "influence"]}, False),
        ({"options": {"signs": ["Positive", "Negative", "Neutral"]}}, {"size": 6}, False),
        ({"temperature": 0.7}, {"size": 4, "seed": [0, 1, 2]}, True),
        ({}, {"size": 4, "mechanism": "conversation", "seed": [0, 1]}, False),
    ],
    ids=["converging", "not converging", "sampled", "conversation"],
)
def test_bound_completed_requests_by_planned_requests(tmp_path, monkeypatch, options, grid, is_exact):
    monkeypatch.setattr(SnapshotEngine, "context", context := JobContext())
    monkeypatch.setattr(SnapshotEngine, "snapshots", snapshots := [])
    entry = {"engine": "custom", "name": f"{__name__}:SnapshotEngine", "price": {"input": 0, "output": 1e6}} | options
    study = build_study(tmp_path, {"m": entry}, grid, iterations=6)
    with closing(ModelRouter(study, Paths(tmp_path), context)) as router:
        list(run_work_items(study, study.list_cells(), router, context))
    final, planned_counts = context.get_progress("m"), [snapshot.planned_requests for snapshot in snapshots]
    assert final.completed_requests == final.planned_requests == len(snapshots) <= min(planned_counts)
    assert (final.finished_cells, final.usd) == (len(study.list_cells()), 2 * len(snapshots))
    if is_exact:
        assert set(planned_counts) == {3 * 6 * 12}


def test_distinguish_loading_from_prefill(tmp_path):
    entry, context = build_study(tmp_path, {"m": {"name": "org/model"}}, {}).models["m"], JobContext()
    context.record_requests(entry, [Request(chat("Friend or foe?"))])
    states = [context.get_progress("m").state]
    for token_count in (0, 1):
        context.record_tokens(entry, token_count)
        states.append(context.get_progress("m").state)
    assert states == ["loading the model", "waiting for the first answer", ""]


def test_merge_jobs_of_one_model():
    ended = JobProgress("m", ENDED, 2, 2, completed_requests=100, planned_requests=100, usd=1)
    running = JobProgress("m", "", 2, 1, completed_requests=50, planned_requests=100, tokens_per_second=20, usd=0.5)
    waiting = JobProgress("m", WAITING, 4, planned_requests=200)
    assert (
        str(merge_progress([ended, running, waiting])) == "3 of 8 cells, 150 of up to 400 answers, $1.50, 20 tokens/s"
    )
    assert [merge_progress([ended, other]).state for other in (waiting, ended)] == [WAITING, ENDED]


def test_throttle_log_lines_and_estimate_time_left(capsys, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    with ProgressDisplay(builds_report=True) as display:
        for clock.now in range(3600):
            planned_count = 3700 - clock.now // 2 % 50  # A changing total must not reset the rate.
            display.show_jobs([JobProgress("m", "", 2, 1, 0, clock.now, planned_count)], "")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "[00:05] m: 1 of 2 cells, 5 of up to 3,698 answers, up to 1:01:33 left" and 12 < len(lines) < 40


def test_forward_warnings_of_cluster_job(tmp_path):
    channel, logger = ProgressChannel(tmp_path), logging.getLogger("social_balance.engines")
    channel.stdout_path.touch()
    with channel.forward_warnings("job"):
        logger.info("routine")
        logger.warning("waiting 40 s")
    logger.warning("after the job")
    assert channel.stdout_path.read_text() == "job: waiting 40 s\n"
