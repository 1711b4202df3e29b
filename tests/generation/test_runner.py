"""Scheduling: no simulation waits for another, and no result depends on the order of the replies."""

import asyncio
import signal
import threading
from collections import Counter
from contextlib import closing

import pytest
from polars.testing import assert_frame_equal

from mocks.engines import MockEngine
from mocks.generation import ShufflingEngine, TruncatingEngine, build_entry
from social_balance.engines.base import Rejected
from social_balance.generation.dispatcher import Dispatcher
from social_balance.generation.router import ModelRouter
from social_balance.generation.runner import run_work_items
from social_balance.paths import Paths
from social_balance.workflow.simulate import JobContext
from support.studies import MOCK_ENTRY, build_study, read_cell_rows, simulate_study, wait_until


def build_served_entry(server, **config):
    return {"engine": "openai", "name": "m", "base_url": server.url, "repeat_check": 0, **config}


def count_stored(directory):
    return sum(path.read_bytes().count(b"\n") for path in directory.glob("store/*/*.jsonl"))


@pytest.mark.parametrize("config", [{}, {"temperature": 1}, {"order": "random"}, {"memory": 1}])
def test_give_equal_cells_and_cost_for_any_reply_order(tmp_path, config):
    grid = {"mechanism": ["homophily", "conversation"], "size": [4, 5], "seed": [0, 1]}
    expected, expected_count = simulate_study(
        build_study(tmp_path / "batched", {"m": MOCK_ENTRY | config}, grid, iterations=3)
    )
    for seed in range(2):
        entry = build_entry(ShufflingEngine, options={"seed": seed}, **config)
        actual, actual_count = simulate_study(build_study(tmp_path / str(seed), {"m": entry}, grid, iterations=3))
        assert_frame_equal(read_cell_rows(actual), read_cell_rows(expected))
        assert actual_count == expected_count


def test_give_blocking_engine_one_batch_per_round_in_calling_thread(tmp_path):
    threads = set()
    TruncatingEngine.set_script(lambda _: threads.add(threading.current_thread()) or "Positive.")
    entry = build_entry(TruncatingEngine, temperature=1)
    simulate_study(build_study(tmp_path, {"m": entry}, {"size": 4, "seed": [0, 1, 2]}, iterations=3))
    assert TruncatingEngine.batch_sizes == [3 * 12] * 3 and threads == {threading.current_thread()}


def test_run_inside_running_event_loop(tmp_path, server):
    async def run_study():
        return simulate_study(build_study(tmp_path, {"a": build_served_entry(server), "b": MOCK_ENTRY}, iterations=1))[
            1
        ]

    assert asyncio.run(run_study()) == 2 * 48


def test_finish_other_cells_while_server_holds_one_reply(tmp_path, server):
    release, is_first = threading.Event(), threading.Lock()

    def hold_one_reply(body):
        if len(server.requests) > 1 and is_first.acquire(blocking=False):
            assert release.wait(60)

    server.fault = hold_one_reply
    entry = build_served_entry(server, temperature=1)
    study = build_study(tmp_path, {"m": entry}, {"size": 4, "seed": [0, 1, 2]}, iterations=3)
    with closing(ModelRouter(study, Paths(tmp_path), job := JobContext())) as router:
        outcomes = run_work_items(study, study.list_cells(), router, job)
        next(outcomes), next(outcomes)
        assert len(server.answered) == 2 * 3 * 12 + 11
        release.set()
        assert len(list(outcomes)) == 1 and len(server.answered) == 3 * 3 * 12


def test_store_server_replies_while_blocking_engine_runs(tmp_path, server, monkeypatch):
    def generate_last(engine, requests, deliver, generate=MockEngine.generate):
        wait_until(lambda: count_stored(tmp_path) >= 3 * 12, seconds=20)
        generate(engine, requests, deliver)

    monkeypatch.setattr(MockEngine, "generate", generate_last)
    models = {"blocking": MOCK_ENTRY | {"repeat_check": 0}, "served": build_served_entry(server, temperature=1)}
    assert simulate_study(build_study(tmp_path, models, {"size": 4}, iterations=3))[1] > 3 * 12


@pytest.mark.parametrize("failure", ["error", "interrupt"])
def test_store_replies_in_flight_when_calling_thread_fails(tmp_path, server, monkeypatch, failure):
    is_draining, blocked = threading.Event(), []

    def hold_reply(body):
        if len(server.requests) > 1:
            blocked.append(body)
            assert is_draining.wait(60)

    def fail_with_requests_in_flight(engine, requests, deliver):
        wait_until(lambda: len(blocked) == 4)
        if failure == "interrupt":
            signal.raise_signal(signal.SIGINT)
        raise SystemExit

    async def drain_requests(dispatcher, drain=Dispatcher.drain_requests):
        asyncio.get_running_loop().call_later(0.05, is_draining.set)
        await drain(dispatcher)

    server.fault = hold_reply
    monkeypatch.setattr(MockEngine, "generate", fail_with_requests_in_flight)
    monkeypatch.setattr(Dispatcher, "drain_requests", drain_requests)
    with pytest.raises(KeyboardInterrupt if failure == "interrupt" else SystemExit):
        simulate_study(
            build_study(
                tmp_path,
                {"served": build_served_entry(server, concurrency=4), "failing": MOCK_ENTRY | {"repeat_check": 0}},
            )
        )
    assert count_stored(tmp_path) == len(server.requests) == 1 + 4


def test_apply_each_entrys_concurrency_on_one_server(tmp_path, server):
    lock, in_flight, peak, is_wide_full = threading.Lock(), Counter(), Counter(), threading.Event()

    def count_in_flight(body):
        persona = body["messages"][0]["content"]
        with lock:
            in_flight[persona] += 1
            peak[persona] = max(peak[persona], in_flight[persona])
        if peak["Wide."] == 6:
            is_wide_full.set()
        if sum(request["messages"][0]["content"] == persona for request in server.requests) > 1:
            assert is_wide_full.wait(20)
        with lock:
            in_flight[persona] -= 1

    server.fault = count_in_flight
    models = {
        "wide": build_served_entry(server, concurrency=6, persona="Wide."),
        "narrow": build_served_entry(server, concurrency=1, persona="Narrow."),
    }
    simulate_study(build_study(tmp_path, models, iterations=1))
    assert peak == {"Wide.": 6, "Narrow.": 1}


def test_apply_each_entrys_retries_on_one_server(tmp_path, server):
    attempts = Counter()

    def fail_first_attempt(body):
        attempts[key := str(body["messages"])] += 1
        return attempts[key] == 1 and (503, {}, {})

    server.fault = fail_first_attempt
    models = {key: build_served_entry(server, retries=count, persona=key) for key, count in [("one", 1), ("none", 0)]}
    study = build_study(tmp_path, models, {"size": 4}, iterations=1)
    with closing(ModelRouter(study, Paths(tmp_path), job := JobContext())) as router:
        outcomes = run_work_items(study, study.list_cells(), router, job)
        assert [cell.model for cell, outcome in outcomes if isinstance(outcome, Rejected)] == ["none"]
