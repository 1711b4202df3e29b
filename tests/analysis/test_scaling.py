"""Sweeps of networks, the scaling tables, and the published transitions of the classical dynamics."""

from pathlib import Path

import numpy as np
import pytest

from social_balance.analysis import transitions
from social_balance.analysis.parameters import list_curves
from social_balance.analysis.registry import MEASURES, Inputs, read_table, write_tables
from social_balance.analysis.transitions import find_transition
from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.report.figures.scaling import plot_scaling
from social_balance.report.text.scaling import list_findings
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, simulate_study

TOWN = {"generate": "random", "vary": {"agents": [6, 12], "positive": [0.5, 1]}}


def measure_scaling(directory, rule, network, seed_count=2, **keys):
    grid = {"size": "town", "seed": {"count": seed_count}}
    study = build_study(directory, {"m": rule}, grid, networks={"town": network}, **keys)
    simulate_study(study)
    inputs = Inputs.from_study(study, Paths(Path(study.store).parent))
    for name in ("balance", "factions", "scaling"):
        write_tables(MEASURES[name], inputs)
    return inputs


def find_positive_transition(directory, rule, network, iterations):
    options = {"iterations": iterations, "shuffles": 1, "frustration_seconds": 0.01}
    inputs = measure_scaling(directory, rule, {"generate": "random"} | network, **options)
    return inputs, inputs["transitions"].filter(outcome="positive_pct").row(0, named=True)


def test_heat_bath_transition_matches_published_temperature(tmp_path):
    rule = build_rule_entry("influence", vary={"temperature": [30, 40, 50, 60, 70, 80]})
    inputs, row = find_positive_transition(tmp_path, rule, {"agents": 100, "positive": 1}, iterations=30)
    expected = (100 - 2) / 1.71649
    assert row["estimate"] == pytest.approx(expected, rel=0.1)
    assert row["ci_low"] < expected < row["ci_high"]
    assert "between 50 and 60, the share of positive ties goes from" in next(list_findings(inputs)).sentences[0]
    assert read_table(inputs.table_directory, "scaling")["temperature"].to_list() == [30, 40, 50, 60, 70, 80]


def test_local_triad_transition_is_at_one_half(tmp_path):
    rule = build_rule_entry("local_triad", vary={"propensity": [0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75]})
    inputs, row = find_positive_transition(tmp_path, rule, {"agents": 50}, iterations=40)
    assert row["estimate"] == pytest.approx(0.5, abs=0.05)
    assert row["ci_low"] < 0.5 < row["ci_high"]
    steady_state = 100 / (1 + np.sqrt(3 * (1 - 2 * np.array([0.15, 0.25, 0.35]))))
    assert inputs["scaling"]["positive_pct"][:3].to_list() == pytest.approx(steady_state, abs=4)


def test_network_sweep_adds_numeric_columns(tmp_path):
    inputs = measure_scaling(tmp_path, build_rule_entry("keep"), TOWN)
    balance, scaling = (read_table(inputs.table_directory, name) for name in ("balance", "scaling"))
    assert balance["size"].to_list() == ["town-6-0.5", "town-6-1", "town-12-0.5", "town-12-1"]
    assert balance.select("agents", "positive").rows() == [(6, 0.5), (6, 1), (12, 0.5), (12, 1)]
    assert read_table(inputs.table_directory, "iterations")["network_positive"].dtype.is_float()
    columns = "positive_pct", "balanced_triads_pct", "reached_balance", "time_to_balance"
    assert scaling.filter(positive=1).select(columns).rows() == [(100, 100, 1, 0)] * 2
    assert scaling.filter(agents=12, positive=0.5).select(columns[2:]).row(0) == (0, None)
    assert set(inputs["transitions"]["note"]) == {transitions.TOO_FEW_LEVELS}
    figure = plot_scaling(inputs["study"], inputs["scaling"], inputs["transitions"])
    assert [(axes.get_xlabel(), len(axes.lines)) for axes in figure.axes] == [("agents", 2)] * 3 + [("positive", 2)] * 3


def test_network_sweep_survives_saving(tmp_path):
    study = build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": ["town", 4]}, networks={"town": TOWN, "unused": TOWN})
    assert study.network_sweeps["town-12-1"].levels == {"agents": "12", "positive": "1"}
    assert Study.from_dict(study.to_dict()).network_sweeps == study.network_sweeps
    assert len(study.network_sweeps) == 4


def test_sizes_of_the_paper_give_no_curve(tmp_path):
    assert not list_curves(build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": [3, 6, 10]}))
    (curve,) = list_curves(build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": [30, 3, 10]}))
    assert list(curve.values.values()) == [3, 10, 30]


@pytest.mark.parametrize(
    ("entry", "network", "message"),
    [
        (MOCK_ENTRY, 101, "limit of 100 agents for models.m, .* 'engine: surrogate'"),
        (MOCK_ENTRY, {"agents": 300}, "limit of 2,000,000 triangles for models.m"),
        (MOCK_ENTRY, {"agents": 1000}, "limit of 500,000 directed ties for models.m"),
        (build_rule_entry("keep"), 1001, "from 3 to 1000"),
        (build_rule_entry("keep"), {"vary": {"agents": [10, 1001]}}, "town-1001 exceeds the limit of 1,000,000"),
        (build_rule_entry("keep"), {"vary": {"agents": [10, 10]}}, "networks.town.vary: agents: '10' is listed 2"),
        (build_rule_entry("keep"), {"vary": {"agent": [10, 20]}}, "unknown key 'agent'"),
    ],
)
def test_invalid_size_is_rejected(tmp_path, entry, network, message):
    networks = {"town": {"generate": "random"} | network} if isinstance(network, dict) else {}
    with pytest.raises(StudyError, match=message):
        build_study(tmp_path, {"m": entry}, {"size": "town" if networks else network}, networks=networks)


@pytest.mark.parametrize(
    ("means", "seed_count", "expected"),
    [
        ([50, 50, 50, 50, 50], 5, transitions.SMALL_CHANGE),
        ([10, 25, 45, 65, 80], 5, transitions.NOT_ABRUPT),
        ([90, 45, 30, 22, 18], 5, transitions.AT_EDGE),
        ([10, 10, 90, 90, 90], 1, transitions.TOO_FEW_SEEDS),
    ],
)
def test_no_transition_without_evidence(means, seed_count, expected):
    samples = [np.random.default_rng(index).normal(mean, 1, seed_count) for index, mean in enumerate(means)]
    assert find_transition(np.arange(5.0), samples) == expected


def test_exact_step_needs_no_seeds():
    samples = [np.array([value]) for value in (0.0, 0.0, 100.0, 100.0)]
    assert find_transition(np.array([1.0, 2, 4, 8]), samples, is_exact=True) == (3, 2, 4, 0, 100, None)
