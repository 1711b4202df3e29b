"""Tests states for clustering balance and structural balance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.networks.ties import ABSENT, Indices, Signs, Ties

# The five balanced triads, as the signs of the pairs 01, 12 and 02.
BALANCED_TRIAD_TYPES = ("NNP", "NPN", "PNN", "PPP", "NNN")
_MAX_BATCH_SIGNS = 1_000_000  # bounds the memory of the states that are classified together


class Balance(NamedTuple):
    """Boolean arrays with one element per state."""

    balanced: NDArray[np.bool_]  # factions exist, with positive ties within and negative ties between them
    structural: NDArray[np.bool_]  # balanced with at most two factions
    all_positive: NDArray[np.bool_]
    all_negative: NDArray[np.bool_]


def label_components(node_count: int, a: Indices, b: Indices) -> Indices:
    """Label each node with the lowest node of its connected component, given the undirected edges a[n] - b[n].

    scipy.sparse.csgraph is not used, because importing it takes longer than computing a small study's tables.
    """
    labels = np.arange(node_count)
    while (crosses := labels[a] != labels[b]).any():
        a, b = a[crosses], b[crosses]
        np.minimum.at(labels, np.maximum(labels[a], labels[b]), np.minimum(labels[a], labels[b]))
        while (labels != (roots := labels[labels])).any():
            labels = roots
    return labels


def classify_balance(ties: Ties, states: Signs) -> Balance:
    """Classify each row of `states`. On a complete network, this equals testing every triad."""
    if len(states) > 1 and states.size > _MAX_BATCH_SIGNS:
        halves = (classify_balance(ties, half) for half in np.array_split(states, 2))
        return Balance(*map(np.concatenate, zip(*halves, strict=True)))
    has_reverse = ties.reverse != ABSENT
    is_mutual = (states[:, has_reverse] == states[:, ties.reverse[has_reverse]]).all(axis=1)
    is_candidate = is_mutual & (states != 0).all(axis=1)
    uniform = (states == 1).all(axis=1), (states == -1).all(axis=1)
    if not is_candidate.any():
        return Balance(is_candidate, is_candidate.copy(), *uniform)

    # Combine all states into one graph, with a separate set of nodes for each. One tie per pair suffices.
    row, tie = np.nonzero(is_candidate[:, None] & ((ties.i < ties.j) | ~has_reverse))
    node_count, is_negative = len(states) * ties.agent_count, states[row, tie] < 0
    a, b = row * ties.agent_count + ties.i[tie], row * ties.agent_count + ties.j[tie]

    balanced = is_candidate.copy()
    faction = label_components(node_count, a[~is_negative], b[~is_negative])
    balanced[row[is_negative & (faction[a] == faction[b])]] = False

    # Build the double cover, which has one node per agent and side. A negative tie joins opposite sides.
    # Two factions suffice unless an agent's two nodes are connected.
    structural = balanced.copy()
    targets = np.r_[b + node_count * is_negative, b + node_count * ~is_negative]
    side = label_components(2 * node_count, np.r_[a, a + node_count], targets)
    structural[row[side[a] == side[a + node_count]]] = False
    return Balance(balanced, structural, *uniform)


def get_triad_type(state: Signs) -> str:
    """Return the TRIADS label of a balanced triad, whose ties are in the order 01, 02, 10, 12, 20, 21."""
    return "".join("P" if state[tie] > 0 else "N" for tie in (0, 3, 1))
