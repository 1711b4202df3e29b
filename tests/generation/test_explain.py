"""Generating only the explanations that are used: `explain` as a fraction, and probes that need only verdicts."""

import re

import numpy as np
import polars as pl
import pytest

from mocks.generation import ExplainingEngine, build_entry
from social_balance.analysis.intervals import estimate_rate_interval
from social_balance.analysis.measures.balance import compute_balance_tables
from social_balance.analysis.measures.dynamics import compute_dynamics_tables
from social_balance.analysis.measures.keywords import compute_keyword_tables
from social_balance.config.entries.prompted import is_in_explanation_sample
from social_balance.config.fingerprints import Fingerprints
from social_balance.exceptions import StudyError
from social_balance.generation import runner
from social_balance.generation.follow_up_client import build_calibration_questions
from social_balance.parsing.corrections import compute_answer_id
from social_balance.paths import Paths
from social_balance.report.tables.paper import build_table5
from social_balance.simulation.early_stopping import SAMPLE_SIZE
from social_balance.workflow.status import format_status
from support.studies import build_study, measure_study, read_cell_rows, simulate_study


def build_explain_study(directory, explain=True, size=3, seeds=(0,), entry=(), **config):
    models = {"m": build_entry(ExplainingEngine, explain=explain, **dict(entry))}
    return build_study(directory, models, {"size": size, "seed": list(seeds)}, **config)


@pytest.mark.parametrize(("value", "equivalent"), [(1, True), (1.0, True), (0, False), ("no", False), ("0.05", 0.05)])
def test_give_equivalent_explain_values_one_fingerprint(tmp_path, value, equivalent):
    first, second = (build_explain_study(tmp_path, explain) for explain in (value, equivalent))
    assert Fingerprints(first)(first.list_cells()[0]) == Fingerprints(second)(second.list_cells()[0])


@pytest.mark.parametrize("value", [5, -0.1, "5%", float("nan"), None, [0.1]])
def test_refuse_invalid_explain_value(tmp_path, value):
    with pytest.raises(StudyError, match=r"explain: .* is not true, false or a share between 0 and 1"):
        build_explain_study(tmp_path, value)


def test_keep_signs_and_nest_samples_across_explain_fractions(tmp_path):
    runs = {
        fraction: read_cell_rows(simulate_study(build_explain_study(tmp_path / str(fraction), fraction, [3, 6]))[0])
        for fraction in (0.1, 0.4, True)
    }
    complete_prompts = {}
    for fraction, table in runs.items():
        assert table["sign"].equals(runs[True]["sign"])
        assert "verdict" not in table.filter(size="3")["finish_reason"]
        early_verdicts = table.filter(pl.col("answer").str.starts_with("My"), size="6").unique("prompt")
        complete_prompts[fraction] = set(early_verdicts.filter(finish_reason="stop")["prompt"])
        chosen = {prompt for prompt in early_verdicts["prompt"] if is_in_explanation_sample(prompt, fraction)}
        assert len(chosen) / len(early_verdicts) == pytest.approx(float(fraction), abs=0.07)
        assert chosen == complete_prompts[fraction]
    assert complete_prompts[0.1] < complete_prompts[0.4]

    # Complete answers serve a smaller fraction, and give the same cells as an empty store does.
    lowered, generated_count = simulate_study(build_explain_study(tmp_path / "True", 0.1, [3, 6]))
    assert generated_count == 0 and read_cell_rows(lowered).equals(runs[0.1])
    raised, generated_count = simulate_study(build_explain_study(tmp_path / "0.1", 0.4, [3, 6]))
    assert generated_count == len(complete_prompts[0.4] - complete_prompts[0.1]) and read_cell_rows(raised).equals(
        runs[0.4]
    )


def test_compute_keywords_and_early_verdicts_from_sampled_answers(tmp_path):
    config = {"size": [3, 8], "keywords": ["trust"]}
    expected = compute_keyword_tables(simulate_study(build_explain_study(tmp_path / "all", **config))[0])["keywords"]
    tables = measure_study(study := build_explain_study(tmp_path, 0.2, **config))
    triad, sampled = tables["keywords"].iter_rows(named=True)
    assert triad == pytest.approx(expected.row(0, named=True)) and triad["ci_low_pct"] is None

    prompted = read_cell_rows(tables["cells"]).filter(size="8").drop_nulls("prompt")
    chosen = prompted.filter(pl.Series([is_in_explanation_sample(prompt, 0.2) for prompt in prompted["prompt"]]))
    assert (sampled["explained"], sampled["truncated"]) == (len(chosen), 0)
    assert sampled["pct"] == pytest.approx(100 * chosen["answer"].str.contains("trust").mean())
    assert 5 < sampled["ci_low_pct"] < expected["pct"][1] < sampled["ci_high_pct"] < 40
    assert re.fullmatch(
        r"[\d.]+ \([\d.]+–[\d.]+\)", build_table5(study, tables["keywords"], tables["balance"]).rows[0][1]
    )

    distinct = chosen.unique("prompt")
    early_verdicts = distinct.filter(pl.col("answer").str.starts_with("My"))
    both = early_verdicts.filter(pl.col("answer").str.contains("negative.*positive"))
    counts = (
        tables["early"].filter(size="8").select("whole_answers", "early_verdicts", "states_both_signs", "sign_differs")
    )
    assert counts.row(0) == (len(distinct), len(early_verdicts), len(both), 0) and len(both)

    (corrections_path := tmp_path / "corrections.csv").write_text(
        f"id,correction\n{compute_answer_id(*both['prompt', 'answer'].row(0))},positive"
    )
    assert (
        measure_study(build_explain_study(tmp_path, 0.2, corrections=str(corrections_path), **config))["early"][
            "sign_differs"
        ][1]
        == 1
    )


def test_report_no_rate_for_empty_sample(tmp_path):
    counted = compute_keyword_tables(simulate_study(build_explain_study(tmp_path, 1e-9, 4))[0])["keywords"]
    assert counted.select("pct", "note").row(0) == (None, "not available: the share under explain chose no prompt")


@pytest.mark.parametrize("fraction", [0.05, 0.3])
@pytest.mark.parametrize(("base_rate", "frequent_prompt_rate"), [(0.02, 0.02), (0.3, 0.3), (0.1, 0.7), (0.5, 0.05)])
@pytest.mark.parametrize("distribution", ["even", "settled", "long tail"])
def test_cover_true_keyword_rate_with_interval(distribution, base_rate, frequent_prompt_rate, fraction):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(400):
        uses = {
            "even": np.ones(1500),
            "settled": np.where(np.arange(1500) < 30, 60.0, 1),  # most runs end in one state
            "long tail": np.ceil(rng.pareto(1.5, 1500)),
        }[distribution]
        hits = uses * (rng.random(len(uses)) < np.where(uses > 10, frequent_prompt_rate, base_rate))
        chosen = rng.random(len(uses)) < fraction
        low, high = estimate_rate_interval(hits[chosen], uses[chosen], uses)
        covered.append(low <= hits.sum() / uses.sum() <= high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.93  # two standard errors below 95%
    assert distribution != "even" or np.mean(widths) < 0.25


@pytest.mark.parametrize("keys", [["some", "all"], ["all", "some"]])
@pytest.mark.parametrize("max_answers", [1, 110_000], ids=["separate batches", "one batch"])
def test_generate_once_for_entries_that_differ_in_explain(tmp_path, monkeypatch, keys, max_answers):
    monkeypatch.setattr(runner, "MAX_ANSWERS_IN_MEMORY", max_answers)
    models = {key: build_entry(ExplainingEngine, explain={"some": 0.2, "all": True}[key]) for key in keys}
    expected = simulate_study(build_study(tmp_path / "alone", {"all": models["all"]}, {"size": 6}))[1]
    assert simulate_study(build_study(tmp_path, models, {"size": 6}))[1] == expected + SAMPLE_SIZE


@pytest.mark.parametrize("limit", [512, 30])
def test_give_equal_probe_and_cost_in_any_job_order(tmp_path, limit):
    probes = []
    for order in ("together", "cells first", "probe first"):
        study = build_explain_study(
            tmp_path / order, entry={"max_tokens": limit, "options": {"late": 0.2 * (limit > 30)}}
        )
        cells, probe = study.list_cells(), study.list_probes()
        jobs = {"together": [cells + probe], "cells first": [cells, probe], "probe first": [probe, cells]}[order]
        assert "At most 162 generations are still to pay for." in format_status(study, Paths(tmp_path / order))
        assert sum(simulate_study(study, items)[1] for items in jobs) == 162
        probes.append(read_cell_rows(simulate_study(study, probe)[0]))
    assert probes[0].equals(probes[1]) and probes[0].equals(probes[2])
    used = probes[0]["prompt"].is_in(read_cell_rows(simulate_study(study)[0])["prompt"].implode())
    is_early = probes[0]["answer"].str.starts_with("My")
    assert (probes[0]["finish_reason"] == "verdict").equals(~used & is_early) and used.sum() == 48


def test_probe_for_verdicts_and_complete_answers_on_demand(tmp_path):
    probe_only_study = build_explain_study(tmp_path, size=4)
    probed, generated_count = simulate_study(probe_only_study, probe_only_study.list_probes())
    stopped = read_cell_rows(probed).filter(finish_reason="verdict")
    early_count = read_cell_rows(probed)["answer"].str.starts_with("My").sum()
    assert generated_count == 162 and len(stopped) == early_count
    sampled = {question.prompt for question in build_calibration_questions(probe_only_study.models["m"])[:SAMPLE_SIZE]}
    runs, generated_count = simulate_study(study := build_explain_study(tmp_path))
    assert generated_count == len(set(stopped["prompt"]) & set(read_cell_rows(runs)["prompt"]) - sampled) > 0
    assert Fingerprints(probe_only_study)(probe_only_study.list_probes()[0]) != Fingerprints(study)(
        study.list_probes()[0]
    )


def test_give_probes_and_cells_distinct_fingerprints(tmp_path):
    study = build_explain_study(tmp_path, seeds=range(3))
    assert len(set(map(Fingerprints(study), [*study.list_cells(), *study.list_probes()]))) == 4


def test_apply_correction_to_runs_and_exact_dynamics(tmp_path):
    before = (
        read_cell_rows(simulate_study(build_explain_study(tmp_path))[0])
        .filter(t=1, sign=1)
        .unique("prompt", maintain_order=True)
    )
    lines = [f"{compute_answer_id(*row)},neutral" for row in before["prompt", "answer"].head(8).iter_rows()]
    (corrections_path := tmp_path / "corrections.csv").write_text("\n".join(["id,correction", *lines]))
    study = build_explain_study(tmp_path, corrections=str(corrections_path))
    probed, runs = simulate_study(study, study.list_probes())[0], simulate_study(study)[0]
    both = read_cell_rows(runs).join(read_cell_rows(probed), on="prompt")
    assert both["sign"].equals(both["sign_right"]) and both["answer"].equals(both["answer_right"])
    assert both.filter(sign=0)["prompt"].n_unique() == 8 and both["prompt"].n_unique() > 48
    assert compute_dynamics_tables(probed)["exact"]["balanced_pct"].equals(
        compute_balance_tables(runs)["balance"]["balanced_pct"]
    )
