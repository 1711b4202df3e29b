"""Local and constrained triad dynamics (Antal, Krapivsky and Redner, arXiv:cond-mat/0506476).

Both act on undirected pairs, one at a time. An update draws a random triad and acts only if that is unbalanced, which
as in that paper means that the product of its signs is negative. An iteration has one update per pair of the network.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from social_balance.config.entries.base import CONSTRAINED_TRIAD, LOCAL_TRIAD, RuleConfig
from social_balance.networks.ties import ABSENT, Indices, Signs, Ties
from social_balance.networks.triangles import get_triangles
from social_balance.simulation.agents import RuleAgent


class _TriadDynamics(RuleAgent, ABC):
    """Converts between the directed ties of a state and the pairs that the dynamics update."""

    def __init__(self, name: str, ties: Ties) -> None:
        super().__init__(name, ties)
        self._triangles = get_triangles(ties)
        self._endpoints = np.array([ties.i, ties.j])[:, self._triangles.pairs]

    @cached_property
    def _triangle_shares(self) -> NDArray[np.float64]:
        """Per pair, the probability that it is a given side of a uniformly random triangle."""
        adjacency = self._triangles.build_matrix(np.ones(len(self._triangles.pairs), np.int8))
        counts = (adjacency @ adjacency.T)[*self._endpoints].astype(float)
        return np.asarray(counts / counts.sum())

    def _sample_triangles(self, count: int, rng: np.random.Generator) -> Indices:
        """Return [3, count], the pair indices of uniformly random triangles, each with its sides in random order."""
        triangles = self._triangles
        if not triangles.ties.is_dense:
            return rng.permuted(triangles.sides[:, rng.integers(triangles.triangle_count, size=count)], axis=0)
        sides, pending = np.empty((3, count), np.intp), np.arange(count)
        sides[0] = rng.choice(len(triangles.pairs), count, p=self._triangle_shares)
        while len(pending):  # rejection sampling of the third agent
            k = rng.integers(triangles.ties.agent_count, size=len(pending))
            sides[1:, pending] = others = triangles.pair_matrix[self._endpoints[:, sides[0, pending]], k]
            pending = pending[(others == ABSENT).any(axis=0)]
        return rng.permuted(sides, axis=0)

    @abstractmethod
    def _update_pairs(self, signs: Signs, rng: np.random.Generator) -> Signs:
        """Return the pairs' `signs` after one iteration."""

    def compute_signs(self, state: Signs, ties: range, rng: np.random.Generator) -> Signs:
        """Run one iteration. A pair whose two ties differ first takes the sign of one of them, chosen at random."""
        triangles = self._triangles
        forward, backward = state[:, triangles.pairs], state[:, triangles.reverse_or_self[triangles.pairs]]
        signs = np.where(rng.random(forward.shape) < 0.5, forward, backward)
        for run in np.flatnonzero(triangles.count_types(signs)[:, 1::2].any(axis=1)):  # has an unbalanced triad
            signs[run] = self._update_pairs(signs[run], rng)
        return signs[:, triangles.pair_by_tie[ties.start : ties.stop]]


class LocalTriadDynamics(_TriadDynamics):
    """Picks a random triad, and flips one of its pairs if it is unbalanced.

    A single negative pair turns positive with probability `propensity`, and otherwise one of the two positive pairs
    turns negative. Of three negative pairs, one turns positive.
    """

    def __init__(self, ties: Ties, propensity: float) -> None:
        super().__init__(LOCAL_TRIAD, ties)
        self.propensity = propensity

    def _update_pairs(self, signs: Signs, rng: np.random.Generator) -> Signs:
        values, sides = signs.tolist(), self._sample_triangles(len(signs), rng).tolist()
        for a, b, c, is_friendly in zip(*sides, (rng.random(len(signs)) < self.propensity).tolist(), strict=True):
            if values[a] * values[b] * values[c] < 0:
                if is_friendly or values[a] == values[b] == values[c]:
                    values[a if values[a] < 0 else b if values[b] < 0 else c] = 1
                else:
                    values[a if values[a] > 0 else b] = -1
        return np.array(values, np.int8)


class ConstrainedTriadDynamics(_TriadDynamics):
    """Picks a random pair of a random unbalanced triad, and flips it if that leaves fewer unbalanced triads.

    If it leaves as many, the pair flips with probability 1/2.
    """

    def __init__(self, ties: Ties) -> None:
        super().__init__(CONSTRAINED_TRIAD, ties)

    @cached_property
    def _sparse_sides(self) -> list[Indices]:
        """Per pair, [2, triangle]: the other two sides of each of its triangles."""
        sides = self._triangles.sides
        others = np.array([np.roll(sides, shift, axis=0).ravel() for shift in (1, 2)])[:, sides.ravel().argsort()]
        return np.split(others, np.bincount(sides.ravel(), minlength=len(self._triangles.pairs)).cumsum()[:-1], axis=1)

    def _update_pairs(self, signs: Signs, rng: np.random.Generator) -> Signs:
        is_dense, (sources, targets) = self._triangles.ties.is_dense, self._endpoints
        values, sides = signs.astype(np.float32), self._sample_triangles(len(signs), rng)
        matrix = self._triangles.build_matrix(signs) if is_dense else np.empty(0)
        updates = *sides, sources[sides[0]], targets[sides[0]], rng.random(len(signs)) < 0.5
        for pair, b, c, i, j, flips_if_equal in zip(*(column.tolist() for column in updates), strict=True):
            if values[pair] * values[b] * values[c] >= 0:
                continue
            first, second = (matrix[i], matrix[j]) if is_dense else values[self._sparse_sides[pair]]
            surplus = values[pair] * first.dot(second)  # its balanced triads minus its unbalanced ones
            if surplus < 0 or (not surplus and flips_if_equal):
                values[pair] *= -1
                if is_dense:
                    matrix[i, j] = matrix[j, i] = values[pair]
        return values.astype(np.int8)


def create_rule_agent(config: RuleConfig, ties: Ties) -> RuleAgent:
    """Return the agent that applies the rule of `config` to `ties`."""
    if config.propensity is not None:
        return LocalTriadDynamics(ties, config.propensity)
    if config.name == CONSTRAINED_TRIAD:
        return ConstrainedTriadDynamics(ties)
    return RuleAgent(config.name, ties, config.temperature)
