"""A network's undirected pairs and triangles. A dense network's triangles are counted by matrix products."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from social_balance.networks.ties import ABSENT, Indices, Signs, Ties


class Triangles:
    """A network's pairs (agents tied in either direction) and the triangles that they form.

    Attributes:
        has_reverse: Per tie, whether the reverse tie exists.
        reverse_or_self: Per tie, the index of the reverse tie, or its own index if there is none.
        pairs: Per pair, the index of its first tie.
        pair_by_tie: Per tie, the index of its pair.
    """

    def __init__(self, ties: Ties) -> None:
        self.ties, indices = ties, np.arange(len(ties))
        self.has_reverse = ties.reverse != ABSENT
        self.reverse_or_self = np.where(self.has_reverse, ties.reverse, indices)
        is_first = indices <= self.reverse_or_self
        self.pairs = indices[is_first]
        self.pair_by_tie = (np.cumsum(is_first) - 1)[np.minimum(indices, self.reverse_or_self)]

    @cached_property
    def sides(self) -> Indices:
        """[3, triangle], the pair indices of each triangle. Too large for a dense network of many agents."""
        ties, (tie, k) = self.ties, self.ties.third_agents
        is_canonical = (tie <= self.reverse_or_self[tie]) & (k > np.maximum(ties.i[tie], ties.j[tie]))  # each once
        corners = np.array([ties.i[tie[is_canonical]], ties.j[tie[is_canonical]], k[is_canonical]])
        next_corners = np.roll(corners, -1, axis=0)
        forward, backward = ties.find_indices(corners, next_corners), ties.find_indices(next_corners, corners)
        return self.pair_by_tie[np.maximum(forward, backward)]

    @cached_property
    def pair_matrix(self) -> Indices:
        """[agent, agent], the index of each pair in both directions, or ABSENT."""
        indices = self.ties.index_matrix
        return np.asarray(np.append(self.pair_by_tie, ABSENT)[np.maximum(indices, indices.T)])

    def build_matrix(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Return the symmetric adjacency matrix of `values`, which has one element per pair."""
        return np.asarray(np.append(values, np.int8(0)).take(self.pair_matrix), np.float32)

    @cached_property
    def triangle_count(self) -> int:
        return int(self.count_types(np.ones((1, len(self.pairs)), np.int8)).sum())

    def get_pair_signs(self, states: Signs) -> Signs:
        """Return each pair's sign, or 0 where its two ties differ."""
        forward, backward = states[..., self.pairs], states[..., self.reverse_or_self[self.pairs]]
        return np.where(forward == backward, forward, 0).astype(np.int8)

    def count_types(self, signs: Signs) -> Indices:
        """Return, per row of the pairs' `signs`, the counts of signed triangles with 0, 1, 2 and 3 negative pairs."""
        if not self.ties.is_dense:
            a, b, c = (signs[:, side] for side in self.sides)
            totals = (a + b + c) * (a * b * c != 0)
            return np.column_stack([np.count_nonzero(totals == total, axis=1) for total in (3, 1, -1, -3)])
        counts = np.empty((len(signs), 4), np.intp)
        for row, matrix in enumerate(map(self.build_matrix, signs)):
            positive, negative = np.maximum(matrix, 0), np.maximum(-matrix, 0)
            # The transpose of a symmetric matrix is itself, but lets BLAS compute only half of the product.
            pp, nn = positive @ positive.T, negative @ negative.T
            terms = (pp, positive, 6), (pp, negative, 2), (nn, positive, 2), (nn, negative, 6)
            # A row's sum is exact in float32, but the total is not. A triangle occurs `repeats` times in the total.
            counts[row] = [np.vecdot(paths, side).sum(dtype=float) / repeats for paths, side, repeats in terms]
        return counts


get_triangles = lru_cache(8)(Triangles)
