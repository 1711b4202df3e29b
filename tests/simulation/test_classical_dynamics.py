"""Heat-bath rules, and local and constrained triad dynamics."""

import numpy as np
import pytest

from social_balance.exceptions import StudyError
from social_balance.networks.ties import Ties, build_complete_ties
from social_balance.networks.triangles import get_triangles
from social_balance.simulation.agents import RuleAgent
from social_balance.simulation.triad_dynamics import ConstrainedTriadDynamics, LocalTriadDynamics
from support.studies import build_initial_states, build_rule_entry, build_study


@pytest.mark.parametrize("name", ["homophily", "influence"])
def test_heat_bath_probability(name):
    ties, states = build_complete_ties(5), np.ones((1000, 20), np.int8)
    signs = RuleAgent(name, ties, temperature=4).compute_signs(states, range(20), np.random.default_rng(0))
    assert (signs > 0).mean() == pytest.approx(1 / (1 + np.exp(-2 * 3 / 4)), abs=0.01)


@pytest.mark.parametrize(
    ("state", "expected"),
    [([-1, 1, -1, 1, 1, 1], {0: 0.3, 4: 0.7}), ([-1] * 6, {4: 1}), ([-1, -1, -1, 1, -1, 1], {4: 1})],
)
def test_local_dynamics_of_one_triad(state, expected):
    agent, states = LocalTriadDynamics(build_complete_ties(3), 0.3), np.tile(np.int8(state), (1000, 1))
    negative_counts = (agent.compute_signs(states, range(6), np.random.default_rng(0)) < 0).sum(axis=1)
    assert {count: (negative_counts == count).mean() for count in expected} == pytest.approx(expected, abs=0.05)


def test_local_dynamics_sample_triangles_uniformly():
    is_tied = np.triu(np.random.default_rng(0).random((24, 24)) < 0.25, 1)
    ties = Ties(24, *np.nonzero(is_tied | is_tied.T))
    sample = LocalTriadDynamics(ties, 0.5)._sample_triangles(50_000, np.random.default_rng(0))
    triangles, counts = np.unique(np.sort(sample, axis=0), axis=1, return_counts=True)
    assert ties.is_dense
    assert np.array_equal(triangles, np.unique(np.sort(get_triangles(ties).sides, axis=0), axis=1))
    assert counts == pytest.approx(counts.mean(), rel=0.15)


@pytest.mark.parametrize("agent_count", [12, 30])  # by enumeration, and by matrix products
def test_constrained_dynamics_descend_to_balance(agent_count):
    ties, states, rng = build_complete_ties(agent_count), build_initial_states(agent_count, 0), np.random.default_rng(0)
    agent, triangles, unbalanced_counts = ConstrainedTriadDynamics(ties), get_triangles(ties), []
    for _ in range(30):
        states = agent.compute_signs(states, range(len(ties)), rng)
        unbalanced_counts.append(triangles.count_types(triangles.get_pair_signs(states))[0, 1::2].sum())
    assert unbalanced_counts == sorted(unbalanced_counts, reverse=True)
    assert unbalanced_counts[0] > unbalanced_counts[-1] == 0
    assert np.array_equal(states, states[:, ties.reverse])


def test_constrained_dynamics_select_a_pair_through_its_unbalanced_triads():
    # Four friends have one hostile pair. The Markov chain of the published rule ends all positive with probability
    # 97/168. With uniformly random pairs, that would be under 1/2.
    ties, rng = build_complete_ties(4), np.random.default_rng(0)
    agent = ConstrainedTriadDynamics(ties)
    states = np.tile(np.where(ties.i + ties.j == 1, -1, 1).astype(np.int8), (1000, 1))
    for _ in range(10):
        states = agent.compute_signs(states, range(len(ties)), rng)
    assert (states > 0).all(axis=1).mean() == pytest.approx(97 / 168, abs=0.05)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (build_rule_entry("keep", temperature=1), "'temperature' applies only to"),
        (build_rule_entry("local_triad"), "needs 'propensity'"),
        (build_rule_entry("constrained_triad", propensity=0.5), "'propensity' applies only to"),
        (build_rule_entry("constrained_triad", order="random"), "Remove 'order'"),
        (build_rule_entry("constrained_triad", events=[{"at": 1, "agent": 0, "becomes": "keep"}]), "whole group"),
        ({"engine": "mix", "agents": ["keep", "triad"]}, "cannot name 'triad'"),
    ],
)
def test_invalid_rule_is_rejected(tmp_path, entry, message):
    others = {"keep": build_rule_entry("keep"), "triad": build_rule_entry("constrained_triad")}
    with pytest.raises(StudyError, match=message):
        build_study(tmp_path, {"m": entry} | others)
