"""Matrix products on dense networks give the same counts as the enumeration of paths and triangles."""

import numpy as np
import pytest

from social_balance.analysis.frustration import SplitProblem, compute_frustration
from social_balance.analysis.triangles import run_permutation_test, summarize_states
from social_balance.networks.paths import PathCounter
from social_balance.networks.ties import OBSERVED_ROLES, Ties, build_complete_ties


def build_twin_networks(density):
    """Return equal ties twice, as a dense and as a sparse network, and three states with a few neutral ties."""
    rng = np.random.default_rng(0)
    i, j = np.nonzero((rng.random((25, 25)) < density) & ~np.eye(25, dtype=bool))
    dense, sparse = Ties(25, i, j), Ties(25, i, j)
    vars(sparse)["is_dense"] = False
    assert dense.is_dense
    return dense, sparse, rng.choice(np.int8([-1, 0, 1]), (3, len(i)), p=[0.45, 0.05, 0.5])


@pytest.mark.parametrize("density", [0.15, 0.6, 1])
@pytest.mark.parametrize("roles", [*OBSERVED_ROLES.values(), ("ij", "kj", "ik")])
def test_matrix_products_match_path_index(density, roles):
    *networks, states = build_twin_networks(density)
    dense, sparse = (PathCounter(ties, roles) for ties in networks)
    for ties in (range(states.shape[1]), range(7, 40), range(5, 6)):
        for values in ((states, states), (states > 0, states < 0)):
            assert np.array_equal(dense.sum_products(*values, ties), sparse.sum_products(*values, ties))
    for is_last in (False, True):
        assert np.array_equal(dense.find_end_paths(is_last), sparse.find_end_paths(is_last))
    for tie in range(0, states.shape[1], 7):
        assert np.array_equal(dense.get_observed_ties(tie), sparse.observations.get_observed_ties(tie))


@pytest.mark.parametrize("density", [0.15, 0.6, 1])
def test_matrix_products_match_triangle_enumeration(density):
    dense, sparse, states = build_twin_networks(density)
    np.testing.assert_equal(summarize_states(dense, states), summarize_states(sparse, states))
    assert run_permutation_test(dense, states[0], 20) == run_permutation_test(sparse, states[0], 20)


@pytest.mark.parametrize("noise", [0.05, 0.3, 0.5])
def test_spectral_bound_never_exceeds_frustration(noise):
    ties, rng = build_complete_ties(14), np.random.default_rng(0)
    for _ in range(10):
        problem = SplitProblem(ties, np.where(rng.random(len(ties)) < noise, -1, 1).astype(np.int8))
        bound = problem.compute_spectral_bound(problem.search_greedily())
        assert bound <= problem.compute_cost(problem.search_exhaustively())


def test_frustration_is_exact_for_large_network_near_balance():
    ties = build_complete_ties(300)
    is_flipped = np.random.default_rng(0).random(len(ties)) < 0.1
    state = np.where((ties.i % 2 == ties.j % 2) != is_flipped, 1, -1).astype(np.int8)
    assert compute_frustration(ties, state, 0)[:2] == (is_flipped.sum(), is_flipped.sum())
