"""95% confidence intervals and significance tests."""

from math import hypot, log2, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.lazy_polars import pl

type Floats = NDArray[np.float64]

SIGNIFICANCE_LEVEL = 0.05
_TAIL_PROBABILITY = SIGNIFICANCE_LEVEL / 2
Z_SCORE = NormalDist().inv_cdf(1 - _TAIL_PROBABILITY)
_FREQUENT_USE_RATIO = 4  # a prompt is frequent above this multiple of the mean use count


def compute_wilson_interval(hits: float, trials: float) -> tuple[float, float]:
    """Return Wilson's score interval. scipy has it only in scipy.stats, whose import takes longer than the job."""
    margin = Z_SCORE * sqrt(hits * (trials - hits) / trials + Z_SCORE**2 / 4)
    low, high = ((hits + Z_SCORE**2 / 2 + offset) / (trials + Z_SCORE**2) for offset in (-margin, margin))
    return low if hits else 0.0, high if hits < trials else 1.0


def _bound_total_hits(hits: float, sample_uses: Floats, all_uses: Floats) -> tuple[float, float]:
    """Return the sample's `hits` plus a Clopper-Pearson interval for the hits outside the sample."""
    from scipy.special import betaincinv

    sample_total, unsampled_total = sample_uses.sum(), all_uses.sum() - sample_uses.sum()
    if not unsampled_total or not len(sample_uses):
        return hits, hits + unsampled_total
    # The effective sample size: both the sampled and the unsampled rate vary, and uneven use counts add variance.
    sample_squares = (sample_uses**2).sum()
    trials = 1 / (sample_squares / sample_total**2 + ((all_uses**2).sum() - sample_squares) / unsampled_total**2)
    successes = trials * hits / sample_total
    low = betaincinv(successes, trials - successes + 1, _TAIL_PROBABILITY) if hits else 0
    high = betaincinv(successes + 1, trials - successes, 1 - _TAIL_PROBABILITY) if hits < sample_total else 1
    return hits + low * unsampled_total, hits + high * unsampled_total


def estimate_rate_interval(hits: Floats, sample_uses: Floats, all_uses: Floats) -> tuple[float, float]:
    """Return an interval for a rate over the uses of all prompts, from a random sample of the prompts.

    `hits` and `sample_uses` have one count per sampled prompt, and `all_uses` one per prompt. The few prompts of a
    converged state are used often and may be answered differently from the rest, so they form a separate stratum.
    """
    is_frequent, is_sample_frequent = (uses > _FREQUENT_USE_RATIO * all_uses.mean() for uses in (all_uses, sample_uses))
    strata = (is_sample_frequent, is_frequent), (~is_sample_frequent, ~is_frequent)
    bounds = [_bound_total_hits(hits[sample].sum(), sample_uses[sample], all_uses[mask]) for sample, mask in strata]
    limits = [*np.sum(bounds, axis=0) / all_uses.sum(), hits.sum() / sample_uses.sum()]
    return float(min(limits)), float(max(limits))


def compute_paired_interval(only_a: int, only_b: int, pair_count: int) -> tuple[float, float]:
    """Return Bonett and Price's adjusted interval for the difference of two paired rates."""
    a, b = (only_a + 1) / (pair_count + 2), (only_b + 1) / (pair_count + 2)
    margin = Z_SCORE * sqrt((a + b - (a - b) ** 2) / (pair_count + 2))
    return max(-1.0, a - b - margin), min(1.0, a - b + margin)


def compute_unpaired_interval(hits_a: int, trials_a: int, hits_b: int, trials_b: int) -> tuple[float, float]:
    """Return Newcombe's interval for the difference of two independent rates."""
    a = hits_a / trials_a, *compute_wilson_interval(hits_a, trials_a)
    return subtract_intervals(a, (hits_b / trials_b, *compute_wilson_interval(hits_b, trials_b)))


def subtract_intervals(a: tuple[float, float, float], b: tuple[float, float, float]) -> tuple[float, float]:
    """Return an interval for a - b. Each is an independent estimate with its lower and its upper limit."""
    (rate_a, low_a, high_a), (rate_b, low_b, high_b) = a, b
    difference = rate_a - rate_b
    return difference - hypot(rate_a - low_a, high_b - rate_b), difference + hypot(high_a - rate_a, rate_b - low_b)


def count_required_pairs(test_count: int = 1) -> int:
    """Return the fewest pairs with which a sign test can be significant after Holm's correction for `test_count`."""
    return int(log2(2 * test_count / SIGNIFICANCE_LEVEL)) + 1


def compute_mcnemar_p_value(only_a: int, only_b: int) -> float:
    """Return the two-sided p-value of McNemar's exact test, from the counts of discordant pairs."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(only_a, only_b), only_a + only_b, 0.5)))


class TTestResult(NamedTuple):
    """The interval of a mean, and the p-value against a mean of zero."""

    low: float
    high: float
    p_value: float


def widen_test(result: TTestResult, estimate: float, standard_error: float) -> TTestResult:
    """Add an independent, normally distributed error to the interval and the p-value of `estimate`."""
    if not standard_error:
        return result
    below, above = (hypot(limit - estimate, Z_SCORE * standard_error) for limit in (result.low, result.high))
    p_value = 2 * NormalDist().cdf(-Z_SCORE * abs(estimate) / (below if estimate > 0 else above))
    return TTestResult(estimate - below, estimate + above, max(result.p_value, p_value))


def _run_t_test(mean: float, variance_of_mean: float, sample_size: int) -> TTestResult:
    from scipy.special import stdtr, stdtrit

    # The variance includes one pseudo-observation of zero. Without it, a few equal observations would have no
    # variance and would always be significant.
    error = sqrt(variance_of_mean + mean**2 / (sample_size * (sample_size - 1)))
    margin = float(stdtrit(sample_size - 1, 1 - _TAIL_PROBABILITY)) * error
    p_value = 2 * float(stdtr(sample_size - 1, -abs(mean) / error)) if error else 1.0
    return TTestResult(mean - margin, mean + margin, p_value)


def run_paired_t_test(differences: Floats) -> TTestResult:
    """Test two or more independent differences. The p-value is at least the sign test's minimum for that many."""
    result = _run_t_test(float(differences.mean()), float(differences.var(ddof=1)) / len(differences), len(differences))
    return result._replace(p_value=min(1.0, max(result.p_value, 2 * 0.5 ** int(np.count_nonzero(differences)))))


def run_dyadic_t_test(differences: Floats, endpoints: NDArray[np.intp]) -> TTestResult | None:
    """Test one difference per tie, with a jackknife variance that leaves out one person at a time.

    `endpoints[:, tie]` holds the tie's two people. Return None if one person is part of every tie.
    """
    tie_counts, sums = np.bincount(endpoints.ravel()), np.bincount(endpoints.ravel(), np.tile(differences, 2))
    if tie_counts.max() == len(differences):
        return None
    means = ((differences.sum() - sums) / (len(differences) - tie_counts))[tie_counts > 0]
    return _run_t_test(float(differences.mean()), (len(means) - 1) * float(means.var()), len(means))


def add_holm_correction(tests: pl.DataFrame) -> pl.DataFrame:
    """Set `p_holm` to Holm's correction of `p_value`, over all the rows that have one."""
    p_value = pl.col("p_value")
    corrected = (p_value.sort(nulls_last=True) * (p_value.count() - pl.int_range(pl.len()))).cum_max()
    return tests.with_columns(p_holm=corrected.clip(upper_bound=1).gather(p_value.rank("ordinal") - 1))
