"""The share of balanced triangles in a state, and a permutation test for it."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.intervals import Floats
from social_balance.networks.paths import PathCounter
from social_balance.networks.ties import Signs, Ties
from social_balance.networks.triangles import get_triangles

_MAX_BATCH_SIGNS = 10**7  # bounds the memory of the states or shuffles that are counted together


def _compute_pct(counts: NDArray[np.integer], total: int) -> Floats:
    """Return `counts` as percentages of `total`, or NaN if it is 0."""
    return np.asarray(100 * (counts / (total or np.nan)))


def _get_batch_size(ties: Ties) -> int:
    side_count = 0 if ties.is_dense else get_triangles(ties).sides.size
    return max(1, _MAX_BATCH_SIGNS // (len(ties) + 2 * side_count))


def compute_balanced_pct(ties: Ties, signs: Signs) -> tuple[Floats, Floats]:
    """Return the percentages of balanced and of structurally balanced triangles, per row of the pairs' `signs`."""
    triangles = get_triangles(ties)
    ppp, _, pnn, nnn = triangles.count_types(signs).T
    return _compute_pct(ppp + pnn + nnn, triangles.triangle_count), _compute_pct(ppp + pnn, triangles.triangle_count)


@lru_cache(8)
def _get_cycle_counter(ties: Ties) -> PathCounter:
    """Return the counter of the paths j -> k -> i, each of which closes a directed cycle with the tie i -> j."""
    return PathCounter(ties, ("ij", "jk", "ki"))


def _count_positive_cycles(ties: Ties, states: Signs) -> NDArray[np.integer]:
    """Return the number of directed 3-cycles with a positive product in each row of `states`."""
    paths = _get_cycle_counter(ties)
    signed, unsigned = ((paths.sum_products(x, x, range(len(ties))) * x).sum(axis=1) for x in (states, np.abs(states)))
    return np.asarray((unsigned + signed) // 6)  # The sum counts a positive cycle twice at each of its three ties.


def _summarize_batch(ties: Ties, states: Signs) -> dict[str, NDArray[np.generic]]:
    triangles, positive_counts = get_triangles(ties), (states > 0).sum(axis=1)
    balanced, structural = compute_balanced_pct(ties, triangles.get_pair_signs(states))
    is_mutual = (states == states[:, triangles.reverse_or_self]) & triangles.has_reverse
    return {
        "balanced_triads_pct": balanced,
        "structural_triads_pct": structural,
        "mutual_pct": _compute_pct(is_mutual.sum(axis=1), int(triangles.has_reverse.sum())),
        "positive_pct": _compute_pct(positive_counts, len(ties)),
        "positive": positive_counts,
        "negative": (states < 0).sum(axis=1),
        "positive_cycles": _count_positive_cycles(ties, states),
    }


def summarize_states(ties: Ties, states: Signs) -> dict[str, NDArray[np.generic]]:
    """Return the columns of iterations.csv, with one value per row of `states`. A repeated row is counted once."""
    is_new = np.r_[True, (states[1:] != states[:-1]).any(axis=1)]
    distinct, batch_size = states[is_new], _get_batch_size(ties)
    batches = [_summarize_batch(ties, distinct[n : n + batch_size]) for n in range(0, len(distinct), batch_size)]
    return {name: np.concatenate([batch[name] for batch in batches])[is_new.cumsum() - 1] for name in batches[0]}


def run_permutation_test(ties: Ties, state: Signs, shuffles: int) -> dict[str, float]:
    """Compare the share of balanced triangles with shuffles of the pairs' signs. Empty if there is no triangle."""
    if not get_triangles(ties).triangle_count:
        return {}
    signs, rng = get_triangles(ties).get_pair_signs(state), np.random.default_rng(0)
    observed, batch_size = float(compute_balanced_pct(ties, signs[None])[0][0]), _get_batch_size(ties)
    if (signs == signs[0]).all():  # Every shuffle equals the state.
        shuffled = np.full(shuffles, observed)
    else:
        batches = (np.tile(signs, (min(batch_size, shuffles - start), 1)) for start in range(0, shuffles, batch_size))
        shuffled = np.concatenate([compute_balanced_pct(ties, rng.permuted(batch, axis=1))[0] for batch in batches])
    p_value = float((1 + (shuffled >= observed).sum()) / (1 + shuffles))
    return {"balanced_triads_pct": observed, "shuffled_pct": float(shuffled.mean()), "shuffled_p_value": p_value}
