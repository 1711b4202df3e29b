"""The statistics of an attribute: the in-group gap, the match with factions, and identity against balance.

Each is a function of additive counts, so that a jackknife and a permutation test can recompute it cheaply. The counts
of ties have the axes [..., group, feature], where group 0 is between groups and group 1 is within one.
"""

from collections.abc import Callable
from itertools import batched

import numpy as np

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, Z_SCORE, Floats
from social_balance.networks.ties import Indices, Signs, Ties

type Statistic = Callable[[Floats], Floats]

_MAX_BLOCK_ELEMENTS = 4_000_000  # in one [permutation, tie] array


def divide_counts(numerator: Floats, denominator: Floats) -> Floats:
    """Return the quotient, which is NaN where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def sum_by_group(endpoints: Indices, features: Floats, codes: Indices) -> Floats:
    """Sum `features`, which are [feature, tie], for each row of `codes`. Return counts as [row, group, feature]."""
    blocks = batched(codes, max(1, _MAX_BLOCK_ELEMENTS // endpoints.shape[1]), strict=False)
    masks = (block[:, endpoints[0]] == block[:, endpoints[1]] for block in map(np.array, blocks))
    within = np.concatenate([mask.astype(features.dtype) @ features.T for mask in masks], dtype=np.float64)
    return np.stack([features.sum(axis=1, dtype=np.float64) - within, within], axis=1)


def sum_by_agent(endpoints: Indices, features: Floats, codes: Indices) -> Floats:
    """Sum `features` over the ties that each agent holds or receives. Return counts as [agent, group, feature]."""
    bins = 2 * endpoints + (codes[endpoints[0]] == codes[endpoints[1]])
    sums = [np.bincount(bins.ravel(), np.tile(feature, 2), 2 * len(codes)) for feature in features]
    return np.transpose(sums).reshape(len(codes), 2, -1)


def compute_positive_shares(counts: Floats) -> Floats:
    """Return positive ties over all ties, whose counts are the first and the second half of the features."""
    return divide_counts(*np.split(counts, 2, axis=-1))


def compute_gaps(counts: Floats) -> Floats:
    """Return the share of positive ties within groups less that between them, in points, for each pair of features."""
    shares = compute_positive_shares(counts)
    return 100 * (shares[..., 1, :] - shares[..., 0, :])


def compute_gap_pct(ties: Ties, states: Signs, codes: Indices) -> float:
    """Return the gap over all `states`, given each agent's value as `codes`. It is NaN without both kinds of tie."""
    is_positive = states.reshape(-1, len(ties)) > 0
    features = np.array([is_positive.sum(axis=0), np.full(len(ties), len(is_positive))], np.float64)
    return float(compute_gaps(sum_by_group(np.array([ties.i, ties.j]), features, codes[None])).item())


def compute_gap_variances(counts: Floats) -> Floats:
    """Return Agresti and Caffo's variance of each gap, which would hold if all ties were independent."""
    positives, totals = np.split(counts, 2, axis=-1)
    shares = (positives + 1) / (totals + 2)
    return np.asarray(100**2 * (shares * (1 - shares) / (totals + 2)).sum(axis=-2))


def select_conflicts(counts: Floats) -> Floats:
    """Keep the updates in which identity and balance disagree. Return their counts as [..., group, feature].

    The features of `counts` are [positive verdicts or all verdicts, balance is negative or positive, earlier sign].
    """
    by_balance = counts.reshape(*counts.shape[:-1], 2, 2, -1)
    conflicts = np.stack([by_balance[..., 0, :, 1, :], by_balance[..., 1, :, 0, :]], axis=-3)
    return conflicts.reshape(*conflicts.shape[:-2], -1)


def compute_identity_share(counts: Floats) -> Floats:
    """Return the percentage of conflicts that identity wins, from the `counts` of `select_conflicts`'s argument.

    It is 50 plus half of Mantel and Haenszel's gap over the tie's earlier sign. Both kinds of conflict thus count
    equally, and an agent that always gives one sign, or keeps its tie, scores 50.
    """
    totals = np.split(conflicts := select_conflicts(counts), 2, axis=-1)[1]
    weights = np.nan_to_num(divide_counts(totals.prod(axis=-2), totals.sum(axis=-2)))
    weighted_gaps = (weights * np.nan_to_num(compute_gaps(conflicts))).sum(axis=-1, keepdims=True)
    return 50 + divide_counts(weighted_gaps, weights.sum(axis=-1, keepdims=True)) / 2


def compute_adjusted_rand(factions: Indices, codes: Indices) -> Floats:
    """Return the adjusted Rand index of `factions` with each row of `codes`, or 0 if both are one trivial partition."""
    faction_codes = np.unique(factions, return_inverse=True)[1]

    def count_pairs(labels: Indices) -> Floats:
        # After sorting, each label pairs with the equal ones before it.
        ordered, positions = np.sort(labels), np.arange(labels.shape[-1])
        starts = np.maximum.accumulate(np.where(np.diff(ordered, prepend=-1) > 0, positions, 0), axis=-1)
        return np.asarray((positions - starts).sum(axis=-1), np.float64)

    shared = count_pairs(codes.astype(np.intp) * len(factions) + faction_codes)
    in_factions, in_groups = count_pairs(faction_codes), count_pairs(codes)
    expected = in_factions * in_groups / (len(factions) * (len(factions) - 1) / 2)
    return np.nan_to_num(divide_counts(shared - expected, (in_factions + in_groups) / 2 - expected))


def compute_jackknife_margins(statistic: Statistic, total: Floats, units: Floats, min_variance: Floats) -> Floats:
    """Return the half-width of a 95% interval for each value of `statistic(total)`, or NaN with under two units.

    `units[n]` are the counts that leaving out unit n removes. A few units can agree by chance, so the interval is at
    least that of `min_variance`.
    """
    from scipy.special import stdtrit

    removed = units.reshape(len(units), -1).any(axis=1)
    estimates = np.ma.masked_invalid(statistic(total - units[removed]))
    unit_count = np.where(estimates.count(axis=0) > 1, estimates.count(axis=0), np.nan)
    errors = np.sqrt((unit_count - 1) * np.ma.filled(estimates.var(axis=0), np.nan))
    margins = stdtrit(unit_count - 1, 1 - SIGNIFICANCE_LEVEL / 2) * errors
    return np.asarray(np.maximum(margins, Z_SCORE * np.sqrt(min_variance)))


def compute_permutation_p_values(values: Floats) -> Floats:
    """Return the share of rows of `values` that are at least row 0, the observed one. Undefined rows are left out."""
    return divide_counts((values >= values[0] - 1e-9).sum(axis=0), np.isfinite(values + values[0]).sum(axis=0))
