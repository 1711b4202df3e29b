"""Directed ties: their signs, their size limits, and the index of those that each update observes."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from social_balance.exceptions import StudyError

Signs = NDArray[np.int8]  # the last axis runs over ties
Indices = NDArray[np.intp]
TieSigns = dict[tuple[int, int], int]  # by source and target index, sorted

SIGNS = {"positive": 1, "negative": -1, "neutral": 0}
SIGN_NAMES = {sign: name for name, sign in SIGNS.items()}
# Every spelling that a config or a corrections file may use for a sign.
SIGN_SPELLINGS = SIGNS | {"1": 1, "+1": 1, "+": 1, "-1": -1, "-": -1, "0": 0}

ABSENT = -1  # the index of a tie that does not exist
TRIAD_SIZE = 3  # the number of agents in a triad

# By mechanism, the ties observed when i updates its tie to j: the direct tie, then j's and i's ties with each k.
OBSERVED_ROLES = {"homophily": ("ij", "jk", "ik"), "influence": ("ij", "jk", "ki"), "reciprocal": ("ji", "jk", "ik")}


# Each limit applies to the sum over a cell's runs, which are held in memory together.
MAX_TIES = 1_000_000  # directed; a complete network of 1,000 agents has 999,000
MAX_TRIANGLES = 2_000_000  # applies where triangles are enumerated: on a sparse network, and for prompts

_MAX_ENUMERATED_AGENTS = 20
_MIN_MATRIX_DENSITY = 0.1


def is_dense(agent_count: int, tie_count: int) -> bool:
    """Return True if a network's paths and triangles are counted by matrix products instead of being enumerated."""
    return agent_count > _MAX_ENUMERATED_AGENTS and tie_count >= _MIN_MATRIX_DENSITY * agent_count * (agent_count - 1)


def check_size(subject: str, hint: str, tie_count: int = 0, triangle_count: float = 0, agent_count: int = 0) -> None:
    """Raise StudyError, naming `subject` and ending in `hint`, if a count exceeds its limit.

    If `agent_count` and `tie_count` show that the network is dense, it has no limit on triangles.
    """
    if tie_count > MAX_TIES:
        raise StudyError(f"{subject} exceeds the limit of {MAX_TIES:,} directed ties. {hint}")
    if triangle_count > MAX_TRIANGLES and not is_dense(agent_count, tie_count):
        raise StudyError(f"{subject} exceeds the limit of {MAX_TRIANGLES:,} triangles. {hint}")


@dataclass(frozen=True, eq=False)
class Ties:
    """The directed ties i -> j among `agent_count` agents, sorted by i and then j."""

    agent_count: int
    i: Indices
    j: Indices

    def __len__(self) -> int:
        return len(self.i)

    @cached_property
    def is_dense(self) -> bool:
        return is_dense(self.agent_count, len(self))

    @cached_property
    def flat_indices(self) -> Indices:
        """Each tie's index in the flattened adjacency matrix, in ascending order."""
        return self.i * self.agent_count + self.j

    def build_matrix(self, values: NDArray[Any], fill_value: int = 0, dtype: type = np.float32) -> NDArray[Any]:
        """Return the adjacency matrix of `values`, which has one element per tie. BLAS multiplies only floats."""
        matrix: NDArray[Any] = np.full(self.agent_count**2, fill_value, dtype)
        matrix[self.flat_indices] = values
        return matrix.reshape(self.agent_count, self.agent_count)

    @cached_property
    def index_matrix(self) -> Indices:
        """[i, j], the index of each tie or ABSENT. Too large for a sparse network of many agents."""
        return self.build_matrix(np.arange(len(self)), ABSENT, np.intp)

    def find_indices(self, i: Indices, j: Indices) -> Indices:
        """Return the index of each tie i -> j, or ABSENT."""
        if self.is_dense:
            return self.index_matrix[i, j]
        keys = i * self.agent_count + j
        index = np.searchsorted(self.flat_indices, keys).clip(max=len(self) - 1)
        return np.where(self.flat_indices[index] == keys, index, ABSENT)

    @cached_property
    def reverse(self) -> Indices:
        """The index of each tie's reverse tie j -> i, or ABSENT."""
        return self.find_indices(self.j, self.i)

    @cached_property
    def third_agents(self) -> tuple[Indices, Indices]:
        """Sorted arrays of every tie index and agent k, where k is tied in either direction to both endpoints."""
        if self.is_dense:
            is_tied = np.maximum(self.index_matrix, self.index_matrix.T) != ABSENT
            tie, k = np.nonzero(is_tied[self.i] & is_tied[self.j])
            return tie, k
        pairs = list(zip(self.i.tolist(), self.j.tolist(), strict=True))
        neighbours: list[set[int]] = [set() for _ in range(self.agent_count)]
        for i, j in pairs:
            neighbours[i].add(j)
            neighbours[j].add(i)
        common = [sorted(neighbours[i] & neighbours[j]) for i, j in pairs]
        tie = np.repeat(np.arange(len(self)), [len(agents) for agents in common])
        return tie, np.fromiter((k for agents in common for k in agents), np.intp, len(tie))


@cache
def build_complete_ties(agent_count: int) -> Ties:
    """Return the ties of a complete directed network."""
    i, j = np.nonzero(~np.eye(agent_count, dtype=bool))
    return Ties(agent_count, i, j)


class ObservationIndex:
    """The indices of the ties that each update observes, in compressed sparse row form.

    The update of tie e observes `direct_ties[e]`, which may be ABSENT. For each third agent, it also observes
    `target_ties[n]` and `source_ties[n]`, with n in `range(offsets[e], offsets[e + 1])`.
    """

    def __init__(self, ties: Ties, roles: tuple[str, str, str]) -> None:
        self.ties = ties
        self.direct_ties = np.arange(len(ties)) if roles[0] == "ij" else ties.reverse
        tie, k = ties.third_agents
        agent = {"i": ties.i[tie], "j": ties.j[tie], "k": k}
        target_ties, source_ties = (ties.find_indices(agent[a], agent[b]) for a, b in map(tuple, roles[1:]))
        has_both = (target_ties != ABSENT) & (source_ties != ABSENT)
        self.target_ties, self.source_ties = target_ties[has_both], source_ties[has_both]
        self.offsets = np.searchsorted(tie[has_both], np.arange(len(ties) + 1))

    def get_observed_ties(self, tie: int) -> Indices:
        """Return the direct tie, if it exists, followed by two ties per third agent."""
        span = slice(self.offsets[tie], self.offsets[tie + 1])
        pairs = np.column_stack((self.target_ties[span], self.source_ties[span])).ravel()
        return pairs if self.direct_ties[tie] == ABSENT else np.concatenate(([self.direct_ties[tie]], pairs))
