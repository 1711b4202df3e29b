"""Partitions a state's agents into factions.

The frustration index is the fewest ties that disagree with a split into at most two factions. The searches for more
factions start from that split.
"""

from collections import deque
from functools import cached_property
from typing import NamedTuple

import numpy as np

from social_balance.networks.balance import classify_balance, label_components
from social_balance.networks.ties import Indices, Signs, Ties
from social_balance.networks.triangles import get_triangles

_MAX_ENUMERATED_AGENTS = 20  # up to this size, scoring every split is faster than starting the solver
_MAX_SOLVER_PAIRS = 10_000  # above this size, the solver overruns its time limit and improves neither bound


class Frustration(NamedTuple):
    """Bounds on the frustration index, which is exact where they are equal."""

    lower: int
    upper: int
    sides: Signs  # +1 or -1 per agent: a split that attains `upper`


class SplitProblem:
    """The search for the best two-way split, over pairs a-b whose weight is the sum of their ties' signs."""

    def __init__(self, ties: Ties, state: Signs) -> None:
        self._triangles = triangles = get_triangles(ties)
        self.agent_count, self.a, self.b = ties.agent_count, ties.i[triangles.pairs], ties.j[triangles.pairs]
        tie_weights = state.astype(np.intp) + state[triangles.reverse_or_self] * triangles.has_reverse
        self.weights: Indices = tie_weights[triangles.pairs]
        # If a pair's two ties have opposite signs, one of them disagrees with any split.
        self.fixed_cost = int(np.count_nonzero(state) - np.abs(self.weights).sum()) // 2

    @cached_property
    def unbalanced_triangles(self) -> Indices:
        """[triangle, 3], the pair indices of each triangle whose weights have a negative product."""
        sides = self._triangles.sides
        return sides[:, self.weights[sides].prod(axis=0) < 0].T

    def compute_cost(self, sides: Signs) -> int:
        """Return the number of ties that disagree with the split `sides`, excluding `fixed_cost`."""
        return int(np.abs(self.weights)[self.weights * sides[self.a] * sides[self.b] < 0].sum())

    def search_exhaustively(self) -> Signs:
        """Return the best split, by scoring each assignment of half of the agents against each of the other half."""
        matrix, half = self._triangles.build_matrix(self.weights), self.agent_count // 2
        left, right = (1 - 2 * (np.arange(2**n)[:, None] >> np.arange(n) & 1) for n in (half, self.agent_count - half))
        within_left = (left @ matrix[:half, :half] * left).sum(axis=1)
        within_right = (right @ matrix[half:, half:] * right).sum(axis=1)
        agreement = within_left[:, None] + within_right + 2 * left @ matrix[:half, half:] @ right.T
        best = np.unravel_index(agreement.argmax(), agreement.shape)
        return np.concatenate([left[best[0]], right[best[1]]]).astype(np.int8)

    def search_greedily(self) -> Signs:
        """Return a locally optimal split: assign agents breadth-first, and flip any whose flip lowers the cost."""
        edges = np.array([self.a, self.b, self.weights])[:, self.weights != 0]
        edges = edges.T.repeat(2, axis=0)
        edges[1::2, :2] = edges[::2, 1::-1]  # each edge in both directions
        sources, neighbors, weights = np.ascontiguousarray(edges[edges[:, 0].argsort(kind="stable")].T)
        offsets = sources.searchsorted(np.arange(self.agent_count + 1)).tolist()
        sides, is_queued = np.zeros(self.agent_count, np.intp), np.zeros(self.agent_count, bool)
        for root in range(self.agent_count):
            queue = deque([root])
            while queue:
                is_queued[agent := queue.popleft()] = False
                others = neighbors[span := slice(offsets[agent], offsets[agent + 1])]
                score = weights[span].dot(sides[others])
                if not sides[agent] or score * sides[agent] < 0:
                    sides[agent] = -1 if score < 0 else 1
                    queue.extend(others[~is_queued[others]].tolist())
                    is_queued[others] = True
        return sides.astype(np.int8)

    def compute_spectral_bound(self, sides: Signs) -> int:
        """Return a lower bound on the cost from the weight matrix W, which is tight on dense networks.

        For any split x and diagonal matrix D, x'Wx is at most trace(D) plus the agent count times the largest
        eigenvalue of W - D. D = 0 suits random signs. Each agent's agreement with `sides` as D proves that `sides`
        is optimal if the state is close to balance.
        """
        matrix = self._triangles.build_matrix(self.weights).astype(float)
        max_agreement = min(
            diagonal.sum() + self.agent_count * np.linalg.eigvalsh(matrix - np.diag(diagonal))[-1]
            for diagonal in (np.zeros(self.agent_count), sides * (matrix @ sides))
        )
        step = max(1, int(np.gcd.reduce(self.weights)))  # Every cost is a multiple of it.
        return step * int(np.ceil((np.abs(self.weights).sum() - max_agreement / 2) / 2 / step - 1e-4))

    def compute_packing_bound(self) -> int:
        """Return a lower bound on the cost: each of a set of tie-disjoint unbalanced triangles costs at least 1."""
        capacity, bound = np.abs(self.weights).tolist(), 0
        for x, y, z in self.unbalanced_triangles.tolist():
            if cost := min(capacity[x], capacity[y], capacity[z]):
                capacity[x], capacity[y], capacity[z] = capacity[x] - cost, capacity[y] - cost, capacity[z] - cost
                bound += cost
        return bound

    def solve_milp(self, timeout: float) -> tuple[int, Signs | None]:
        """Return a lower bound on the cost, and the best split found within `timeout` seconds, if any.

        The variables are one per agent (its side, 0 or 1) and then one per pair (1 if it disagrees with the split).
        """
        from scipy import optimize, sparse

        pair_count, is_negative = len(self.weights), (self.weights < 0).astype(float)
        agents, disagrees = (sparse.eye_array(size, format="csr") for size in (self.agent_count, pair_count))
        separation = agents[self.a] - sparse.diags_array(1 - 2 * is_negative) @ agents[self.b]
        # The triangle inequalities are redundant for integers, but greatly tighten the relaxation.
        cuts = sum(disagrees[side] for side in self.unbalanced_triangles[:_MAX_SOLVER_PAIRS].T)
        matrix = sparse.block_array([[-separation, disagrees], [separation, disagrees], [None, cuts]])
        constraint_minimums = np.concatenate([-is_negative, is_negative, np.ones(matrix.shape[0] - 2 * pair_count)])
        variable_maximums = np.ones(self.agent_count + pair_count)
        variable_maximums[self.a[0]] = 0  # breaks the symmetry between a split and its mirror image
        result = optimize.milp(
            np.concatenate([np.zeros(self.agent_count), np.abs(self.weights)]),
            constraints=optimize.LinearConstraint(matrix, lb=constraint_minimums),
            integrality=np.arange(len(variable_maximums)) < self.agent_count,
            bounds=optimize.Bounds(0, variable_maximums),
            options={"time_limit": timeout, "mip_rel_gap": 0},
        )
        bound = int(np.ceil(max(result.mip_dual_bound or 0, 0) - 1e-6))
        return bound, None if result.x is None else np.where(result.x[: self.agent_count] > 0.5, -1, 1).astype(np.int8)


def compute_frustration(ties: Ties, state: Signs, timeout: float) -> Frustration:
    """Bound the frustration index, giving the solver up to `timeout` seconds. Each non-neutral directed tie counts."""
    problem = SplitProblem(ties, state)
    fits_solver = len(problem.weights) <= _MAX_SOLVER_PAIRS
    if ties.agent_count <= _MAX_ENUMERATED_AGENTS:
        lower = problem.compute_cost(sides := problem.search_exhaustively())
    else:
        # The greedy search finds a split of cost 0 if one exists, so any other result implies a cost of at least 1.
        sides = problem.search_greedily()
        lower = min(problem.compute_cost(sides), 1)
        if lower and ties.is_dense:
            lower = max(lower, problem.compute_spectral_bound(sides))
        if lower < problem.compute_cost(sides) and (fits_solver or not ties.is_dense):
            lower = max(lower, problem.compute_packing_bound())
    if lower < problem.compute_cost(sides) and timeout > 0 and fits_solver:
        bound, solution = problem.solve_milp(timeout)
        lower = max(lower, bound)
        if solution is not None and problem.compute_cost(solution) < problem.compute_cost(sides):
            sides = solution
    return Frustration(problem.fixed_cost + lower, problem.fixed_cost + problem.compute_cost(sides), sides)


def assign_factions(ties: Ties, state: Signs, sides: Signs) -> Indices:
    """Return each agent's faction label, as in members.csv.

    A balanced state that needs more than two factions gets the components of its positive ties. Any other state gets
    the two-way split `sides`.
    """
    balance = classify_balance(ties, state[None])
    if balance.balanced[0] and not balance.structural[0]:
        return label_components(ties.agent_count, ties.i[state > 0], ties.j[state > 0])
    return np.asarray(sides != sides[0], np.intp)


def find_factions(ties: Ties, state: Signs) -> Indices:
    """Return each agent's faction label, with any number of factions.

    A local search starts from `assign_factions`, whose two-way split would hide a third faction. It moves single
    agents and whole factions until no move satisfies more ties. The labels are arbitrary non-negative integers.
    Memory grows with the square of the agent count.
    """
    problem = SplitProblem(ties, state)
    sides = problem.search_exhaustively() if ties.agent_count <= _MAX_ENUMERATED_AGENTS else problem.search_greedily()
    labels, weights = assign_factions(ties, state, sides), get_triangles(ties).build_matrix(problem.weights)

    def try_move(members: Indices) -> bool:
        """Move `members` to the existing or new faction with the highest sum of signs. Return True if they moved."""
        sums = weights[members].sum(axis=0)
        sums[members] = 0
        scores = np.bincount(labels, sums, ties.agent_count + 1)
        best_label = scores.argmax() if scores.max() > 0 else np.bincount(labels, minlength=len(scores)).argmin()
        if is_better := scores[best_label] > scores[labels[members[0]]]:
            labels[members] = best_label
        return bool(is_better)

    def list_factions() -> list[Indices]:
        return [np.flatnonzero(labels == label) for label in np.unique(labels)]

    while sum(map(try_move, np.arange(ties.agent_count)[:, None])) or sum(map(try_move, list_factions())):
        pass
    return labels
