"""The `estimate` target, compared with what the study then costs."""

import re
from pathlib import Path

import polars as pl
import pytest

from mocks.engines import generate_answer
from mocks.generation import ExplainingEngine, build_entry
from mocks.providers import Provider
from social_balance.paths import Paths
from social_balance.workflow.estimate import SAMPLE_COUNT, CostEstimator, estimate_study
from social_balance.workflow.simulate import JobContext
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, simulate_study


@pytest.fixture
def provider():
    with Provider() as server:
        server.answer = lambda body: generate_answer(body["messages"][-1]["content"], body.get("seed"))
        yield server


def build_served_entry(provider, **config):
    price = {"input": 2, "output": 8}
    return {
        "engine": "openai",
        "name": "m",
        "base_url": provider.url,
        "repeat_check": 0,
        "price": price,
        "max_tokens": 40,
    } | config


def count_billed_tokens(provider):
    return sum(usage["prompt_tokens"] + usage["completion_tokens"] for usage in provider.usages)


def get_estimated_totals(study):
    """Return the [likely, maximum] numbers of answers, and those of tokens."""
    text = estimate_study(study, Paths(Path(study.store).parent), [(study.grid.model, 0)])
    totals = [re.findall(r"[\d,]+", line) for line in text.splitlines() if line.startswith("Total")]
    return [[int(row[column].replace(",", "")) for row in totals] for column in (0, 3)]


def test_estimate_exactly_when_every_update_is_sampled(tmp_path, provider):
    study = build_study(tmp_path, {"m": build_served_entry(provider, temperature=1)}, {"size": [4, 6]}, iterations=1)
    answer_counts, (likely, maximum) = get_estimated_totals(study)
    assert len(provider.answered) == SAMPLE_COUNT and get_estimated_totals(study)[1] == [likely, maximum]
    sample_tokens = count_billed_tokens(provider)
    assert answer_counts == [simulate_study(study)[1]] * 2 == [12 + 30 - SAMPLE_COUNT] * 2
    assert likely == pytest.approx(count_billed_tokens(provider) - sample_tokens, rel=0.05) and maximum > likely


def test_estimate_converging_runs_and_arms_with_shared_history(tmp_path):
    events = {"none": [], "new": [{"at": 2, "agent": 0, "becomes": "other"}]}
    models = {
        "m": MOCK_ENTRY | {"options": {"say": "Positive."}, "repeat_check": 0, "vary": {"events": events}},
        "other": MOCK_ENTRY | {"options": {"say": "Negative, I fear."}, "repeat_check": 0},
        "rule": build_rule_entry("keep"),
    }
    study = build_study(tmp_path, models, {"model": ["m", "rule"], "size": [5], "seed": [0, 1]})
    (likely, maximum), _ = get_estimated_totals(study)
    assert likely == simulate_study(study)[1] < maximum / 5


@pytest.mark.parametrize("grid", [{"size": [3, 5], "seed": [0, 1]}, {"size": [4], "mechanism": "conversation"}])
def test_estimate_nonconverging_model_and_conversation(tmp_path, grid):
    study = build_study(tmp_path, {"m": MOCK_ENTRY | {"repeat_check": 0}}, grid, iterations=5)
    (likely, maximum), _ = get_estimated_totals(study)
    generated_count = simulate_study(study, [*study.list_cells(), *(study.list_probes() if study.has_exact else [])])[1]
    assert likely == pytest.approx(generated_count, rel=0.3) and generated_count <= maximum


def test_estimate_complete_answers_and_verdicts_separately(tmp_path):
    entry = build_entry(ExplainingEngine, explain=0.2, options={"late": 0}, temperature=1)
    study = build_study(tmp_path, {"m": entry}, {"size": [3, 6], "seed": [0, 1, 2, 3]}, iterations=2, draws=2)
    estimator = CostEstimator(study, Paths(tmp_path))
    estimator.generate_samples(["m"], JobContext())
    likely = estimator.estimate_costs()[0]["m"]
    results, generated_count = simulate_study(study, [*study.list_cells(), *study.list_probes()])
    answers = pl.concat(pl.read_parquet(path, columns=["answer"]) for path in results.files.values())["answer"]
    assert likely.answers == pytest.approx(generated_count, rel=0.02)
    assert likely.answer_tokens == pytest.approx(answers.str.count_matches(r"\S+").sum(), rel=0.05)


def test_run_estimate_and_enforce_budget_through_snakemake(project, provider):
    project.config |= {"models": {"m": build_served_entry(provider)}, "iterations": 1, "budget": {"tokens": 3000}}
    output = project.run("estimate")
    assert "Asked 12 prompts" in output and "The budget of 3,000 tokens is too low" in output
    written = [str(path.relative_to(project.results)) for path in project.results.rglob("*")]
    assert written == ["logs", "logs/estimate.log"]
    assert "Raise budget.tokens and rerun" in project.simulate(fails=True)
    assert 2000 < count_billed_tokens(provider) <= 3000
