"""The measures of attributes, and their text, table, figure and GraphML export, on agents with a known truth."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from social_balance.analysis.attribute_gap import compute_adjusted_rand
from social_balance.analysis.graphml import iter_graphml_lines
from social_balance.analysis.measures.attributes import ATTRIBUTES, CONFLICT, GAP, MATCH
from social_balance.analysis.registry import Inputs, write_tables
from social_balance.config.attribute_values import get_attribute_values
from social_balance.paths import Paths
from social_balance.report.figures.identity import plot_gaps
from social_balance.report.tables.identity import build_identity_table
from social_balance.report.text.identity import describe_attributes, list_findings
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

PARTY = {"party": ["Red", "Blue"]}
PRIVATE_PARTY = {"party": {"values": ["Red", "Blue"], "private": True}}


def measure_attributes(directory, models, grid, **options):
    simulate_study(study := build_study(directory, models, grid, **options))
    write_tables(ATTRIBUTES, inputs := Inputs.from_study(study, Paths(directory)))
    return inputs


def get_summary(inputs, model, measure):
    return inputs["identity"].filter(model=model, measure=measure).row(0, named=True)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    models = {
        "partisan": build_rule_entry("identity", attributes=PARTY),
        "private": build_rule_entry("identity", attributes=PRIVATE_PARTY),
        "weak": build_rule_entry("identity", weight=0.2, attributes=PARTY),
        "mixed": build_rule_entry("identity", weight=0.6, attributes=PARTY),
    }
    models |= {name: build_rule_entry(name, attributes=PARTY) for name in ("keep", "positive")}
    return measure_attributes(
        tmp_path_factory.mktemp("planted"), models, {"size": 12, "seed": {"count": 8}}, iterations=1
    )


@pytest.mark.parametrize(("model", "expected"), [("partisan", 100), ("mixed", 60), ("private", 0), ("keep", 0)])
def test_planted_gap_is_recovered(planted, model, expected):
    row = planted["attributes"].filter(model=model, t=1).row(0, named=True)
    assert row["ci_low_pct"] <= expected <= row["ci_high_pct"] and row["gap_pct"] == pytest.approx(expected, abs=10)
    assert (get_summary(planted, model, GAP)["p_holm"] < 0.05) == bool(expected)


@pytest.mark.parametrize(
    ("model", "expected"),
    [("partisan", 100), ("mixed", 60), ("weak", 20), ("private", 0), ("keep", 50), ("positive", 50)],
)
def test_identity_share_equals_rule_weight(planted, model, expected):
    assert get_summary(planted, model, CONFLICT)["value_pct"] == pytest.approx(expected, abs=7 if expected % 50 else 0)


def test_findings_name_winner_and_agree_with_table(planted):
    (finding,) = list_findings(planted)
    partisan, private, weak, _, remainder = finding.sentences
    assert "divided by party" in partisan and "match the groups at 100" in partisan and "party won" in partisan
    assert "knows only its own party, there is no clear sign" in private and "the network won" in weak
    assert "other 2" in remainder and get_summary(planted, "partisan", MATCH)["value_pct"] == 100
    assert build_identity_table(planted["identity"]).rows[0][4:6] == ["party", "Last gap"]
    assert len(plot_gaps(planted["study"], planted["attributes"], planted["identity"]).axes) == 6
    assert "was told only its own" in " ".join(describe_attributes(planted["study"]))


@pytest.mark.parametrize(
    ("grid", "unit"),
    [
        ({"size": 3}, "runs"),
        ({"size": 6}, "agents"),
        ({"size": 5, "seed": [3, 4], "mechanism": "conversation"}, "seeds"),
    ],
)
def test_gap_equals_direct_count_with_stopped_runs_and_events(tmp_path, grid, unit):
    events = [
        {"at": 1, "agent": 0, "attribute": "party", "value": "Red"},
        {"at": 2, "agent": 0, "attribute": "party", "value": "Blue"},
    ]
    entry = MOCK_ENTRY | {"attributes": PARTY, "events": events, "order": "random", "judge": "none"}
    inputs = measure_attributes(
        tmp_path, {"m": entry | {"options": {"refusals": 0.03 * (unit == "runs")}}}, grid, iterations=3
    )
    study = inputs["study"]
    codes = {cell.seed: get_attribute_values(study, cell)[0].codes for cell in study.list_cells()}
    rows = read_cell_rows(inputs["cells"]).filter(~pl.col("state").is_null().any().over("seed", "run", "t"))
    is_within = [codes[seed][t, i] == codes[seed][t, j] for seed, t, i, j in rows.select("seed", "t", "i", "j").rows()]
    is_positive, within = 100 * (pl.col("state") > 0), pl.col("within")
    gaps = (
        rows.with_columns(within=np.array(is_within))
        .group_by("t")
        .agg(gap=is_positive.filter(within).mean() - is_positive.filter(~within).mean())
    )
    assert inputs["attributes"]["gap_pct"].to_list() == pytest.approx(gaps.sort("t")["gap"].to_list(), abs=1e-5)
    assert set(inputs["attributes"]["interval_over"]) == {unit}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"attributes": PARTY, "options": {"refusals": 1}}, "no run finished"),
        ({"attributes": {"id": list("abcd")}}, "no ties both within"),
    ],
)
def test_undefined_gap_is_reported(tmp_path, keys, cause):
    inputs = measure_attributes(
        tmp_path, {"m": MOCK_ENTRY | keys | {"judge": "none"}}, {"size": 4, "seed": [0, 1]}, iterations=1
    )
    assert cause in next(list_findings(inputs)).sentences[0] and inputs["attributes"]["t"].to_list() == [0, 1]
    plot_gaps(inputs["study"], inputs["attributes"], inputs["identity"])


def test_adjusted_rand_matches_scikit_learn():
    factions, *codes = np.random.default_rng(0).integers(3, size=(6, 15))
    expected = [adjusted_rand_score(factions, row) for row in codes]
    assert compute_adjusted_rand(7 * factions, np.array(codes)).tolist() == pytest.approx(expected)


def test_graphml_holds_attributes_as_text(tmp_path):
    values = ['<a href="x">&', "=1+1", "=1+1"]
    entry = build_rule_entry("identity", attributes={"kind": {"agents": dict(enumerate(values))}})
    inputs = measure_attributes(tmp_path, {"m": entry}, {}, iterations=1)
    graph = nx.parse_graphml("".join(iter_graphml_lines(inputs["cells"], inputs["study"].list_cells()[0], 0, 1)))
    assert graph.nodes["0"] == {"number": 0, "kind": "m", "attribute kind": values[0]} and graph.edges["1", "2"] == {
        "sign": 1
    }
    assert ",'=1+1,'=1+1," in (tmp_path / "tables" / "groups.csv").read_text()


@pytest.mark.parametrize(("alignment", "expected"), [(1, "stayed as divided by party"), (0, "did not come to follow")])
def test_gap_of_start_is_not_credited_to_agents(tmp_path, alignment, expected):
    networks = {"net": {"generate": "factions", "agents": 8, "align": PARTY, "alignment": alignment}}
    models, grid = {"m": build_rule_entry("keep", attributes="party")}, {"size": "net", "seed": {"count": 12}}
    inputs = measure_attributes(tmp_path, models, grid, iterations=1, networks=networks)
    assert expected in next(list_findings(inputs)).sentences[0]


def test_conflicts_before_reveal_do_not_count(tmp_path):
    entry = build_rule_entry("identity", attributes=PRIVATE_PARTY, events={"at": 1, "reveal": "party"})
    inputs = measure_attributes(tmp_path, {"m": entry}, {"size": 12, "seed": [0, 1]}, iterations=2)
    assert get_summary(inputs, "m", CONFLICT)["value_pct"] == 100


def test_paths_of_large_dense_group_are_never_listed(tmp_path, monkeypatch):
    monkeypatch.delattr("social_balance.networks.paths.ObservationIndex")  # It would need cubic memory.
    models = {"m": build_rule_entry("identity", attributes=PARTY)}
    summaries = measure_attributes(tmp_path, models, {"size": 101}, iterations=1)["identity"]
    assert summaries.select("measure", "value_pct").rows() == [(GAP, 100), (MATCH, 100)]
