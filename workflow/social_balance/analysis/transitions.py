"""Tests whether an outcome changes abruptly along a parameter, and locates the change."""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, Floats

MIN_LEVELS = 4  # two on either side of a transition
_MIN_CHANGE = 10  # percentage points, between the first level and the last
_MIN_SLOPE_RATIO = 2  # of the slope within a transition to that on either side
_MAX_WINDOW_STEPS = 8  # keeps the number of tests linear in the number of levels

TOO_FEW_LEVELS = f"fewer than {MIN_LEVELS} levels"
TOO_FEW_SEEDS = "too few seeds"
SMALL_CHANGE = f"changes by under {_MIN_CHANGE} points"
AT_EDGE = "steepest at the edge of the range"
NOT_ABRUPT = "no abrupt change beyond sampling error"


class Transition(NamedTuple):
    """The location of a transition, in the units of the parameter, and the outcome at both ends of its interval."""

    estimate: float
    low: float
    high: float
    before: float
    after: float
    p_value: float | None  # corrected for all tests; None if the outcomes are exact


def _test_window(x: Floats, samples: list[Floats], start: int, stop: int) -> tuple[float, float]:
    """Test whether the outcome is steeper between the levels `start` and `stop` than on both sides of them.

    A line is fitted to each side, so that curvature counts as error. Returns the larger of the two p-values, and the
    standard deviation of the residuals.
    """
    from scipy.special import stdtr

    knots, levels = x[[0, start, stop, -1]], [*range(start + 1), *range(stop, len(x))]
    positions = np.repeat(x[levels], [len(samples[level]) for level in levels])
    observed = np.concatenate([samples[level] for level in levels])
    if (degrees := len(observed) - len(knots)) < 1:
        return 1.0, 0.0
    design = np.column_stack([np.interp(positions, knots, basis) for basis in np.eye(len(knots))])
    covariance = np.linalg.inv(design.T @ design)
    fitted = covariance @ design.T @ observed
    deviation = float(np.sqrt(((observed - design @ fitted) ** 2).sum() / degrees))
    left, window, right = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None]  # each gives a slope
    contrasts = np.sign(window @ fitted) * np.array([window - left, window - right])
    errors = max(deviation, 1e-9) * np.sqrt((contrasts @ covariance * contrasts).sum(axis=1))
    return 2 * float(stdtr(degrees, -(contrasts @ fitted / errors).min())), deviation


def _is_separable(samples: list[Floats], start: int, stop: int) -> bool:
    """Return True if a permutation test between the two sides of a window can be significant.

    Runs often end in one of two states. With fewer runs, these could line up on the two sides by chance.
    """
    left_count, right_count = sum(map(len, samples[: start + 1])), sum(map(len, samples[stop:]))
    return comb(left_count + right_count, left_count) > 2 / SIGNIFICANCE_LEVEL


def _locate_transition(
    x: Floats, samples: list[Floats], start: int, stop: int, deviation: float
) -> tuple[float, int, int]:
    """Return the midpoint of the change, and the levels that bound it.

    The window grows by each neighboring step that, within two standard errors, is half as steep as the window.
    """
    means, sizes = np.array([sample.mean() for sample in samples]), np.array(list(map(len, samples)))
    changes = np.diff(means) * np.sign(means[stop] - means[start])
    margins = 2 * deviation * np.sqrt(1 / sizes[1:] + 1 / sizes[:-1])
    is_steep = (changes + margins) / np.diff(x) >= changes[start:stop].sum() / (x[stop] - x[start]) / 2
    while start > 0 and is_steep[start - 1]:
        start -= 1
    while stop < len(changes) and is_steep[stop]:
        stop += 1
    return float(np.average(((x[1:] + x[:-1]) / 2)[start:stop], weights=changes[start:stop].clip(0))), start, stop


def find_transition(x: Floats, samples: list[Floats], is_exact: bool = False, curve_count: int = 1) -> Transition | str:
    """Return the steepest transition, or the reason why the data show none.

    Args:
        x: The parameter's distinct values, in ascending order.
        samples: For each value, independent observations of a percentage.
        is_exact: Whether the observations have no sampling error.
        curve_count: The number of curves that the study tests, for Bonferroni's correction.
    """
    if len(x) < MIN_LEVELS:
        return TOO_FEW_LEVELS
    means = np.array([sample.mean() for sample in samples])
    if np.ptp(means) < _MIN_CHANGE:
        return SMALL_CHANGE

    def get_slope(start: int, stop: int) -> float:
        return float(abs(means[stop] - means[start]) / (x[stop] - x[start]))

    windows = [
        (start, stop) for start, stop in combinations(range(1, len(x) - 1), 2) if stop - start <= _MAX_WINDOW_STEPS
    ]
    steepest_step = max(range(len(x) - 1), key=lambda step: get_slope(step, step + 1))
    reason = AT_EDGE if steepest_step in (0, len(x) - 2) else NOT_ABRUPT
    for start, stop in sorted(windows, key=lambda window: -get_slope(*window)):
        # Each side is averaged over its steps, so that a rise and a fall do not pass for a plateau.
        side_slopes = (
            np.abs(np.diff(means[side])).sum() / np.ptp(x[side]) for side in (slice(start + 1), slice(stop, None))
        )
        if get_slope(start, stop) < _MIN_SLOPE_RATIO * max(side_slopes) or abs(means[-1] - means[0]) < _MIN_CHANGE:
            continue
        if not is_exact and not _is_separable(samples, start, stop):
            reason = TOO_FEW_SEEDS
            continue
        p_value, deviation = (0.0, 0.0) if is_exact else _test_window(x, samples, start, stop)
        if (p_value := p_value * len(windows) * curve_count) < SIGNIFICANCE_LEVEL:
            estimate, start, stop = _locate_transition(x, samples, start, stop, deviation)
            return Transition(estimate, x[start], x[stop], means[start], means[stop], None if is_exact else p_value)
    return reason
