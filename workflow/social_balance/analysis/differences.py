"""Tests of mean paired differences that have a known range, or that missing values leave only bounded."""

from math import sqrt
from statistics import NormalDist

import numpy as np

from social_balance.analysis.intervals import Z_SCORE, Floats, TTestResult


def run_adjusted_test(differences: Floats, limit: float, extra_error: float = 0) -> TTestResult:
    """Test the mean of independent `differences`, each from -`limit` to `limit`.

    This is Bonett and Price's adjustment, extended from differences of -1, 0 and 1 to any in a range: one
    pseudo-observation is added at each limit, which stands for a large difference too rare to have been sampled.
    `extra_error` is the standard error of a term that all differences share. The p-value is at least the sign
    test's minimum for the number of nonzero differences.
    """
    adjusted = np.r_[differences, -limit, limit]
    mean, error = float(adjusted.mean()), sqrt(adjusted.var() / len(adjusted) + extra_error**2)
    p_value = max(2 * NormalDist().cdf(-abs(mean) / error), 2 * 0.5 ** int(np.count_nonzero(differences)))
    return TTestResult(max(-limit, mean - Z_SCORE * error), min(limit, mean + Z_SCORE * error), min(1.0, p_value))


def combine_bound_tests(lower: TTestResult, upper: TTestResult, lower_bound: float, upper_bound: float) -> TTestResult:
    """Combine the tests of a difference's two bounds. The p-value is that of the bound nearer to 0, or 1 around 0."""
    p_value = lower.p_value if lower_bound > 0 else upper.p_value if upper_bound < 0 else 1.0
    return TTestResult(min(lower.low, upper.low), max(lower.high, upper.high), p_value)
