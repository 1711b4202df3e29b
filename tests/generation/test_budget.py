"""Prices and the budget."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mocks.engines import generate_answer
from mocks.generation import AlwaysBusyEngine, ShufflingEngine, build_entry
from mocks.providers import Provider
from social_balance.config.entries.models import LocalModelConfig, Price, ServedModelConfig
from social_balance.engines.base import EngineError, Reply, Request, chat
from social_balance.exceptions import StudyError
from social_balance.generation import budget as budget_module
from social_balance.generation.budget import Budget
from social_balance.generation.prices import get_price
from social_balance.paths import Paths
from support.studies import build_study, read_cell_rows, simulate_study, wait_until

PRICE = {"input": 2, "output": 8}


@pytest.fixture
def provider():
    with Provider() as server:
        server.answer = lambda body: generate_answer(body["messages"][-1]["content"], body.get("seed"))
        yield server


def build_served_entry(provider, name="m", **config):
    return {
        "engine": "openai",
        "name": name,
        "base_url": provider.url,
        "repeat_check": 0,
        "price": PRICE,
        "max_tokens": 40,
    } | config


def get_billed(provider):
    prompt, answer = (sum(usage[key] for usage in provider.usages) for key in ("prompt_tokens", "completion_tokens"))
    return {"tokens": prompt + answer, "usd": (2 * prompt + 8 * answer) / 1e6}


def assert_budget_reached(study, cells=None):
    with pytest.raises(EngineError, match=r"budget of .* is reached.*Raise budget\."):
        simulate_study(study, cells)


def test_take_price_from_entry_or_library():
    def look_up_price(name, url, **config):
        return get_price(ServedModelConfig(engine="openai", name=name, base_url=url, **config))

    assert look_up_price("gpt-4o-mini", "https://api.openai.com/v1") == Price(input=0.15, output=0.6)
    assert look_up_price("gpt-4o-mini", "http://127.0.0.1:1/v1") == Price(input=0.15, output=0.6)
    assert look_up_price("gpt-4o-mini", "http://127.0.0.1:1/v1", price=PRICE) == Price(**PRICE)
    assert look_up_price("unlisted", "http://127.0.0.1:1/v1") is None
    assert get_price(LocalModelConfig(name="openai/gpt-oss-20b")) == Price(input=0, output=0)


def test_refuse_budget_that_cannot_be_enforced(tmp_path, provider):
    unpriced = build_served_entry(provider, "unlisted", price=None)
    with pytest.raises(StudyError, match=r"price of 'unlisted'.*models\.j "):
        models = {"m": build_served_entry(provider, judge="j"), "j": unpriced}
        build_study(tmp_path, models, {"model": "m"}, budget={"usd": 1})
    with pytest.raises(StudyError, match="removes max_tokens"):
        build_study(tmp_path, {"m": build_served_entry(provider, options={"max_tokens": None})}, budget={"tokens": 1})
    with pytest.raises(StudyError, match="'usd' or 'tokens'"):
        build_study(tmp_path, {"m": unpriced}, budget={})
    assert build_study(tmp_path, {"m": unpriced}, budget={"tokens": 1}).budget.tokens == 1


@pytest.mark.parametrize(("unit", "limit"), [("tokens", 3000), ("usd", 0.008)])
def test_stop_near_budget_and_resume_when_raised(tmp_path, provider, unit, limit):
    def build_limited_study(limit):
        return build_study(tmp_path, {"m": build_served_entry(provider)}, iterations=2, budget={unit: limit})

    assert_budget_reached(build_limited_study(limit))
    assert 0.75 * limit < (first_total := get_billed(provider)[unit]) <= limit
    assert_budget_reached(build_limited_study(limit))
    assert get_billed(provider)[unit] == first_total
    results, _ = simulate_study(build_limited_study(100 * limit))
    prompts = [body["messages"][-1]["content"] for body in provider.answered]
    assert len(prompts) == len(set(prompts)) == read_cell_rows(results)["prompt"].drop_nulls().n_unique()
    assert Budget(build_limited_study(0), Paths(tmp_path)).read_totals(unit) == (
        pytest.approx(get_billed(provider)[unit]),
        0,
    )
    assert simulate_study(build_limited_study(0))[1] == 0


def test_share_budget_between_concurrent_jobs(tmp_path, provider):
    models = {name: build_served_entry(provider, name, temperature=1) for name in "abc"}
    study = build_study(tmp_path, models, budget={"tokens": 8000})
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda cell: assert_budget_reached(study, [cell]), study.list_cells()))
    assert 7000 < get_billed(provider)["tokens"] <= 8000


def test_share_budget_between_engines_of_one_model(tmp_path, provider):
    models = {f"m{timeout}": build_served_entry(provider, timeout=timeout, persona=f"{timeout}.") for timeout in (8, 9)}
    assert_budget_reached(build_study(tmp_path, models, iterations=1, budget={"tokens": 3000}))
    assert 2000 < get_billed(provider)["tokens"] <= 3000
    simulate_study(build_study(tmp_path, models, iterations=1, budget={"tokens": 10**5}))
    assert len(provider.answered) == 2 * 48


@pytest.mark.parametrize("cause", ["truncation retries", "judge", "aborted replies", "hidden prompt"])
def test_keep_additional_costs_within_budget(tmp_path, provider, cause):
    models = {"m": build_served_entry(provider, judge="j", thinking_tokens=200), "j": build_served_entry(provider, "j")}
    if cause == "truncation retries":
        provider.answer = lambda body: "Hm " * 60 + "</think> Positive."
    elif cause == "judge":
        provider.answer = lambda body: (
            "positive" if body["model"] == "j" else f"Negative? Or positive? {len(provider.requests)}"
        )
    elif cause == "aborted replies":
        provider.fault = lambda body: len(provider.requests) % 3 == 0 and "aborted"
    else:
        provider.prompt_tokens = lambda body: 1100
    assert_budget_reached(build_study(tmp_path, models, {"model": "m"}, budget={"tokens": 6000}))
    assert 4000 < get_billed(provider)["tokens"] <= 6000
    assert cause != "judge" or any(body["model"] == "j" for body in provider.answered)


def test_store_reply_that_exhausts_budget(tmp_path, provider):
    provider.prompt_tokens = lambda body: 1900
    assert_budget_reached(build_study(tmp_path, {"m": build_served_entry(provider)}, budget={"tokens": 2000}))
    (path,) = tmp_path.glob("store/*/*.jsonl")
    assert len(provider.answered) == len(path.read_text().splitlines()) == 1


def test_count_spending_per_results_directory_and_model(tmp_path, provider):
    simulate_study(build_study(tmp_path, {"m": build_served_entry(provider)}, iterations=1))

    def get_spent(entry, results_directory=tmp_path):
        study = build_study(tmp_path, {"renamed": entry}, budget={"tokens": 1})
        return Budget(study, Paths(results_directory)).read_totals("tokens")[0]

    assert get_spent(build_served_entry(provider, temperature=1)) == get_billed(provider)["tokens"] > 0
    assert get_spent(build_served_entry(provider), tmp_path / "other") == 0
    assert get_spent(build_served_entry(provider, "another")) == 0


def test_charge_each_reply_at_its_listed_price(tmp_path, provider, monkeypatch):
    def get_listed_price(entry):
        return Price(input=1, output=1) if len(provider.requests) <= 10 else Price(input=4, output=4)

    def get_spent(**config):
        study = build_study(tmp_path, {"m": entry | config}, budget={"usd": 1})
        return Budget(study, Paths(tmp_path)).read_totals("usd")[0] * 1e6

    monkeypatch.setattr(budget_module, get_price.__name__, get_listed_price)
    entry = build_served_entry(provider, "gpt-4o-mini", price=None, concurrency=1)
    simulate_study(build_study(tmp_path, {"m": entry}, iterations=1))
    tokens = [usage["prompt_tokens"] + usage["completion_tokens"] for usage in provider.usages]
    assert get_spent() == pytest.approx(sum(tokens[:10]) + 4 * sum(tokens[10:]))
    assert get_spent(price={"input": 2, "output": 2}) == pytest.approx(2 * sum(tokens))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [(Reply("Yes."), 69 + 40), (Reply("Yes.", prompt_tokens=5), 5 + 40), (Reply("", "content_filter", 5), 5)],
)
def test_charge_unreported_count_at_its_maximum(tmp_path, provider, reply, expected):
    study = build_study(tmp_path, {"m": build_served_entry(provider)})
    account = (budget := Budget(study, Paths(tmp_path))).get_account(study.models["m"])
    account.settle_request(study.models["m"], Request(chat("Well?"), 40), None, reply)
    account.flush_usage()
    assert budget.read_totals("tokens") == (expected, 0)


def test_charge_requests_in_flight_of_killed_job(tmp_path, provider):
    models, config = {"m": build_served_entry(provider, concurrency=2)}, {"budget": {"tokens": 100_000}}
    provider.fault = lambda body: len(provider.requests) > 10 and wait_until(lambda: job.poll() is not None)
    code = f"from support.studies import *; simulate_study(build_study(Path({str(tmp_path)!r}), {models}, **{config}))"
    tests = Path(__file__).parents[1]
    job = subprocess.Popen([sys.executable, "-c", code], env={"PYTHONPATH": f"{tests}:{tests.parent / 'workflow'}"})
    try:
        wait_until(lambda: len(provider.requests) >= 12 or job.poll() is not None)
    finally:
        job.kill()
        job.wait()
    wait_until(lambda: len(provider.usages) == 12)
    spent, reserved = Budget(build_study(tmp_path, models, **config), Paths(tmp_path)).read_totals("tokens")
    assert reserved == 0 and get_billed(provider)["tokens"] <= spent < get_billed(provider)["tokens"] + 2000


@pytest.mark.parametrize("reply_count", [1, 15, 16, 47])
def test_never_undercount_with_unwritten_replies(tmp_path, provider, reply_count):
    study = build_study(tmp_path, {"m": build_served_entry(provider, concurrency=32)}, budget={"tokens": 10**6})
    entry, request, max_tokens = study.models["m"], Request(chat("Well?"), 40), 64 + 5 + 40
    account = (budget := Budget(study, Paths(tmp_path))).get_account(entry)

    def reserve_and_settle(reserve_count, settle_count):
        reservations = account.reserve_tokens(entry, [request] * reserve_count)
        for reservation in reservations[:settle_count]:
            account.settle_request(entry, request, reservation, Reply("Positive."))

    reserve_and_settle(1, 1)
    reserve_and_settle(200, reply_count)
    assert sum(budget.read_totals("tokens")) == 201 * max_tokens
    budget.usage_log.close()  # as when the job is killed
    spent, reserved = budget.read_totals("tokens")
    assert reserved == 0 and 0 <= spent / max_tokens - (1 + reply_count + 32) <= 15


@pytest.mark.parametrize("budget", [None, {"tokens": 10**9}])
@pytest.mark.parametrize("engine_class", [AlwaysBusyEngine, ShufflingEngine])
def test_log_last_replies_of_job(tmp_path, engine_class, budget):
    models = {"m": build_entry(engine_class, options={"seed": 0})}
    simulate_study(study := build_study(tmp_path, models, {"size": 4}, iterations=1, budget=budget))
    assert Budget(study, Paths(tmp_path)).read_totals("tokens") == (12 * 60, 0)
