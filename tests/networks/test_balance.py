"""Classifying states as balanced."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given

from social_balance.networks.balance import classify_balance, get_triad_type
from social_balance.networks.ties import build_complete_ties
from support.signed_networks import add_reverse_ties, build_network, draw_network
from support.studies import build_initial_states


def list_partitions(agents):
    if agents == 0:
        return [[]]
    return [[*prefix, label] for prefix in list_partitions(agents - 1) for label in range(max(prefix, default=-1) + 2)]


@given(draw_network(6))
def test_classify_matches_brute_force_partitions(signs):
    ties, state = build_network(signs)
    valid_partitions = [
        faction
        for faction in list_partitions(ties.agent_count)
        if all(sign == (1 if faction[i] == faction[j] else -1) for (i, j), sign in signs.items())
    ]
    result = classify_balance(ties, state[None])
    assert result.balanced[0] == bool(valid_partitions)
    assert result.structural[0] == any(max(faction) < 2 for faction in valid_partitions)


@pytest.mark.parametrize(("agents", "structural", "clusterable"), [(3, 4, 5), (4, 8, 15), (5, 16, 52), (6, 32, 203)])
def test_count_balanced_complete_networks(agents, structural, clusterable):
    ties, pairs = build_complete_ties(agents), list(combinations(range(agents), 2))
    pair_indices = [pairs.index((min(tie), max(tie))) for tie in zip(ties.i, ties.j, strict=True)]
    result = classify_balance(ties, np.array(list(product((-1, 1), repeat=len(pairs))), np.int8)[:, pair_indices])
    assert (result.structural.sum(), result.balanced.sum()) == (structural, clusterable)


def test_triad_type_orders_pairs_01_12_02():
    assert get_triad_type(build_network(add_reverse_ties({(0, 1): -1, (1, 2): -1, (0, 2): 1}))[1]) == "NNP"
    assert get_triad_type(build_network(add_reverse_ties({(0, 1): -1, (1, 2): 1, (0, 2): -1}))[1]) == "NPN"


def test_complete_starts_depend_on_size_and_seed():
    assert len({start.tobytes() for start in build_initial_states(3, 7)}) == 64
    assert (build_initial_states(6, 1) == build_initial_states(6, 1)).all() and (
        build_initial_states(6, 1) != build_initial_states(6, 2)
    ).any()
    assert set(build_initial_states(10, 0).flat) == {-1, 1}
