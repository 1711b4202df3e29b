"""The simulation protocol, from config to tables."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from social_balance.analysis.measures.balance import compute_balance_tables
from social_balance.analysis.measures.factions import compute_faction_tables
from social_balance.analysis.measures.stability import compute_stability_tables
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.verdicts import ParseContext
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study


def simulate_balance_tables(directory, config, grid=None):
    return compute_balance_tables(simulate_study(build_study(directory, {"m": config}, grid))[0])


def test_keep_rule_tables(tmp_path):
    results = simulate_study(build_study(tmp_path, {"m": build_rule_entry("keep")}, {"mechanism": "reciprocal"}))[0]
    tables = compute_balance_tables(results)
    assert tables["balance"].select("runs", "balanced", "structural", "balanced_pct").row(0) == (64, 5, 4, 7.8125)
    assert tables["triads"].select("triad", "count").rows() == [(t, 1) for t in ("NNP", "NPN", "PNN", "PPP", "NNN")]
    stability = compute_stability_tables(tables["runs"], results)["stability"]
    assert stability.select("started_balanced", "never_changed", "stable").row(0) == (5, 5, 64)


def test_positive_rule_tables(tmp_path):
    tables = simulate_balance_tables(tmp_path, build_rule_entry("positive"))
    assert tables["triads"].filter(triad="PPP")["count"][0] == 64
    assert tables["balance"].select("all_positive", "factions").row(0) == (64, 0)


def test_homophily_rule_balances_every_triad(tmp_path):
    assert simulate_balance_tables(tmp_path, build_rule_entry("homophily"))["balance"].select(
        "balanced", "structural"
    ).row(0) == (
        64,
        64,
    )


@pytest.mark.parametrize("name", ["homophily", "influence"])
def test_classical_rules_match_matrix_form(tmp_path, name):
    frame = read_cell_rows(simulate_study(build_study(tmp_path, {"m": build_rule_entry(name)}, {"size": 6}))[0])
    states = np.zeros((11, 6, 6), int)
    states[frame["t"], frame["i"], frame["j"]] = frame["sign"]
    for before, after in pairwise(states):
        total = before @ (before.T if name == "homophily" else before) * (1 - np.eye(6))
        assert (after == np.where(total == 0, before, np.sign(total))).all()


def test_triad_setting_needs_at_most_162_generations(tmp_path):
    results, generated = simulate_study(build_study(tmp_path, {"m": MOCK_ENTRY}, {"seed": {"count": 10}}))
    assert read_cell_rows(results)["answer"].count() == 38_400
    assert 48 < generated <= 162
    assert simulate_study(results.study)[1] == 0


def test_prompts_follow_previous_state(tmp_path):
    frame = read_cell_rows(
        simulate_study(build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": 4, "mechanism": "influence"}))[0]
    )
    word = {
        (t, i, j): ["neutral", "positive", "negative"][s] for t, i, j, s in frame.select("t", "i", "j", "sign").rows()
    }
    for t, i, j, sign, prompt, answer in (
        frame.filter(pl.col("t") > 0).select("t", "i", "j", "sign", "prompt", "answer").rows()
    ):
        assert prompt.startswith(f"You have a {word[t - 1, i, j]} opinion of Individual {j}.")
        for k in {0, 1, 2, 3} - {i, j}:
            assert f"Individual {k} has a {word[t - 1, k, i]} opinion of you." in prompt
        assert sign == parse_verdict(answer, ParseContext(f"Individual {j}")).sign


@settings(max_examples=15)
@given(st.data())
def test_cell_is_independent_of_its_batch(tmp_path_factory, data):
    models = {
        "cold": MOCK_ENTRY | {"options": {"refusals": 0.02}},
        "warm": MOCK_ENTRY | {"temperature": 0.7, "order": "random"},
        "random": build_rule_entry("chance"),
        "both": {"engine": "mix", "agents": ["cold", "random"]},
    }

    def simulate_batch(select_cells):
        study = build_study(tmp_path_factory.mktemp("batch"), models, {"size": [3, 4], "seed": [0, 1]}, iterations=2)
        return simulate_study(study, select_cells(study.list_cells()))[0]

    together = simulate_batch(
        lambda cells: data.draw(st.lists(st.sampled_from(cells), min_size=2, max_size=5, unique=True))
    )
    cell = data.draw(st.sampled_from(list(together.files)))
    assert read_cell_rows(simulate_batch(lambda _: [cell])).equals(pl.read_parquet(together.files[cell]))


def test_sampled_answers_are_independent_and_cached(tmp_path):
    study = build_study(tmp_path, {"m": MOCK_ENTRY | {"temperature": 1}}, {"seed": [0, 1]}, iterations=1)
    results, generated = simulate_study(study)
    assert generated == 2 * 64 * 6
    assert read_cell_rows(results).group_by("prompt").agg(pl.col("sign").n_unique())["sign"].min() > 1
    assert simulate_study(study)[1] == 0


def test_refusal_ends_run_and_counts_as_unbalanced(tmp_path):
    results = simulate_study(build_study(tmp_path, {"m": MOCK_ENTRY | {"options": {"refusals": 0.03}}}, iterations=3))[
        0
    ]
    tables = compute_balance_tables(results)
    last_iterations = (
        read_cell_rows(results)
        .group_by("run")
        .agg(last=pl.max("t"), null=pl.col("t").filter(pl.col("sign").is_null()).min())
    )
    refused = last_iterations.drop_nulls()
    assert 0 < len(refused) < 64 and (refused["last"] == refused["null"]).all()
    row = tables["balance"].row(0, named=True)
    assert row["refused"] == len(refused)
    assert row["balanced_pct"] == pytest.approx(100 * row["balanced"] / 64)
    assert row["upper_bound_pct"] == pytest.approx(100 * (row["balanced"] + row["refused"]) / 64)
    assert not tables["runs"].filter("refused").select(pl.any_horizontal("balanced", "stable").any()).item()


def test_no_verdict_keep_leaves_tie_unchanged(tmp_path):
    refusing_config = MOCK_ENTRY | {"options": {"refusals": 1}}
    assert simulate_balance_tables(tmp_path, refusing_config)["balance"].select("refused", "balanced_pct").row(0) == (
        64,
        None,
    )
    kept = simulate_balance_tables(tmp_path, refusing_config | {"no_verdict": "keep"})["balance"]
    assert kept.select("refused", "balanced", "no_verdict").row(0) == (0, 5, 3840)


def test_random_order_shows_earlier_updates(tmp_path):
    config = MOCK_ENTRY | {"order": "random", "options": {"say": "Positive."}}
    first = read_cell_rows(simulate_study(build_study(tmp_path, {"m": config}, iterations=1))[0]).filter(
        run=0, t=1
    )  # all negative at first
    negatives = sorted(prompt.split("\n")[0].count("negative") for prompt in first["prompt"])
    assert negatives[-1] == 3 and negatives[0] == 1


def test_cache_separates_memory_personas_and_mixes(tmp_path):
    (personas := tmp_path / "personas.csv").write_text("Agent;Persona\n0;Kind, always.\n1;Cross.\n2;Shy.\n3;Bold.\n")
    models = {
        "plain": MOCK_ENTRY,
        "memory": MOCK_ENTRY | {"memory": 1},
        "persona": MOCK_ENTRY | {"persona": "Cross."},
        "personas": MOCK_ENTRY | {"personas": str(personas)},
        "other": MOCK_ENTRY | {"options": {"say": "Negative."}},
        "mix": {"engine": "mix", "agents": {"plain": 3, "other": 1}},
    }
    shared = read_cell_rows(simulate_study(build_study(tmp_path / "shared", models, {"size": 4}, iterations=3))[0])
    for name in models:
        alone = read_cell_rows(
            simulate_study(build_study(tmp_path / name, models, {"size": 4, "model": name}, iterations=3))[0]
        )
        assert alone.equals(shared.filter(model=name))
    assert len({tuple(group["answer"]) for group in shared.partition_by("model")}) == len(models)
    assert shared.filter(model="personas", i=0, t=1)["system"].unique().to_list() == ["Kind, always."]
    assert shared.filter(model="memory", t=3)["prompt"].str.count_matches("ago:").unique().to_list() == [1]


def test_kinds_table_counts_ties_by_model_pair(tmp_path):
    models = {"nice": build_rule_entry("positive"), "mean": MOCK_ENTRY | {"options": {"say": "Negative."}}}
    models["mix"] = {"engine": "mix", "agents": {"nice": 2, "mean": 1}}
    kinds = compute_faction_tables(simulate_study(build_study(tmp_path, models, {"model": "mix", "size": 6}))[0])[
        "kinds"
    ]
    assert sorted(kinds.filter(t=10).select("kind", "target_kind", "ties", "positive").rows()) == [
        ("mean", "mean", 2, 0),
        ("mean", "nice", 8, 0),
        ("nice", "mean", 8, 8),
        ("nice", "nice", 12, 12),
    ]
