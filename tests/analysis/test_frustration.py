"""The frustration index."""

from itertools import product

import numpy as np
from hypothesis import given

from social_balance.analysis.frustration import SplitProblem, compute_frustration
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import build_complete_ties
from support.signed_networks import add_reverse_ties, build_network, draw_network
from support.studies import build_initial_states


def test_frustration_of_long_cycle_with_one_negative_pair():
    ties, state = build_network(add_reverse_ties({(n, (n + 1) % 50): 1 if n else -1 for n in range(50)}))
    assert not classify_balance(ties, state[None]).balanced[0]
    assert compute_frustration(ties, state, 5)[:2] == (2, 2)  # one pair, in both directions


@given(draw_network(12))
def test_frustration_matches_brute_force(signs):
    ties, state = build_network(signs)
    sides = np.array(list(product((-1, 1), repeat=ties.agent_count)))
    expected = (state * sides[:, ties.i] * sides[:, ties.j] < 0).sum(axis=1).min()
    assert compute_frustration(ties, state, 5)[:2] == (expected, expected)
    # Larger networks use the solver, or on a timeout the greedy search and the packing bound.
    problem = SplitProblem(ties, state)
    bound, best_sides = problem.solve_milp(30)
    assert bound == problem.compute_cost(best_sides) == expected - problem.fixed_cost
    assert problem.compute_packing_bound() <= bound <= problem.compute_cost(problem.search_greedily())
    assert bound or not problem.compute_cost(problem.search_greedily())


def test_frustration_returns_bounds_on_timeout():
    lower, upper, _ = compute_frustration(build_complete_ties(40), build_initial_states(40, 0)[0], 0)
    assert 0 < lower < upper
