"""The shares of balanced triangles, and their permutation test."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given

from social_balance.analysis.triangles import compute_balanced_pct, run_permutation_test, summarize_states
from social_balance.networks.ties import build_complete_ties
from social_balance.networks.triangles import Triangles
from support.signed_networks import add_reverse_ties, build_network, draw_network


def test_summarize_known_state():
    ties, state = build_network(
        add_reverse_ties({(0, 1): 1, (1, 2): -1, (0, 2): -1, (2, 3): -1, (0, 3): -1}) | {(1, 3): 1, (3, 1): -1}
    )
    result = {name: values[0] for name, values in summarize_states(ties, state[None]).items()}
    assert result == pytest.approx(
        {
            "balanced_triads_pct": 50,  # 012 and 023; the other two hold the pair that is not mutual
            "structural_triads_pct": 25,
            "mutual_pct": 100 * 10 / 12,
            "positive_pct": 25,
            "positive": 3,
            "negative": 9,
            "positive_cycles": 4,
        }
    )


@given(draw_network(4))
def test_permutation_test_matches_full_enumeration(signs):
    ties, state = build_network(signs)
    triangles = Triangles(ties)
    result = run_permutation_test(ties, state, 4000)
    if not triangles.sides.size:
        assert result == {}
        return
    all_pcts = compute_balanced_pct(ties, np.array(list(permutations(triangles.get_pair_signs(state)))))[0]
    assert result["shuffled_pct"] == pytest.approx(all_pcts.mean(), abs=3)
    assert result["shuffled_p_value"] == pytest.approx((all_pcts >= result["balanced_triads_pct"]).mean(), abs=0.03)


def test_permutation_test_counts_observed_state():
    ties = build_complete_ties(12)
    two_factions = np.where(ties.i % 2 == ties.j % 2, 1, -1).astype(np.int8)
    assert run_permutation_test(ties, two_factions, 99)["shuffled_p_value"] == 1 / 100
    assert run_permutation_test(ties, abs(two_factions), 99)["shuffled_p_value"] == 1
