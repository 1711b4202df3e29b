"""Paired comparisons of the balance rate between two settings, over their equal starts."""

from collections.abc import Iterator
from itertools import combinations
from math import hypot
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis import intervals
from social_balance.analysis.cells import count_stopped_runs
from social_balance.analysis.differences import combine_bound_tests
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.work_items import Setting

# The values of the `conclusion` column.
DIFFERENT, EQUAL, UNCLEAR = "different", "equal", "unclear"
WITHIN_BOUNDS, TOO_FEW_SEEDS = "within bounds", "too few seeds"
_RUN_BITS = 32


class RunOutcomes(NamedTuple):
    """Arrays with one element for each run of a setting."""

    keys: NDArray[np.int64]  # the seed in the high bits, and the run in the low `_RUN_BITS`
    balanced: NDArray[np.bool_]
    possibly_balanced: NDArray[np.bool_]  # balanced or stopped early

    @classmethod
    def from_frame(cls, runs: pl.DataFrame) -> Self:
        """Convert one setting's rows of runs.csv."""
        keys = pl.col("seed") * 2**_RUN_BITS + pl.col("run")
        columns = runs.select(keys, "balanced", possibly_balanced=pl.col("balanced") | (count_stopped_runs() > 0))
        return cls(*(column.to_numpy() for column in columns))


def _count_discordant_pairs(a: NDArray[np.bool_], b: NDArray[np.bool_]) -> tuple[int, int]:
    return int((a & ~b).sum()), int((b & ~a).sum())


def compare_runs(a: RunOutcomes, b: RunOutcomes, rate_a: TableRow, rate_b: TableRow) -> dict[str, Any] | None:
    """Return the values of a row of comparisons.csv, or None if the two settings share no start.

    `rate_a` and `rate_b` are their rows of balance.csv. The interval covers every outcome that the stopped runs could
    have had, and the p-value is for the outcome that is least favorable to a difference.
    """
    keys, index_a, index_b = np.intersect1d(a.keys, b.keys, assume_unique=True, return_indices=True)
    if not len(keys):
        return None
    seeds = keys >> _RUN_BITS
    if are_copies := rate_a["note"] and rate_b["note"]:
        seeds, index_a, index_b = (values[seeds == seeds[0]] for values in (seeds, index_a, index_b))
    pair_count, (only_a, only_b) = len(seeds), _count_discordant_pairs(a.balanced[index_a], b.balanced[index_b])
    lowest = _count_discordant_pairs(a.balanced[index_a], b.possibly_balanced[index_b])
    highest = _count_discordant_pairs(a.possibly_balanced[index_a], b.balanced[index_b])
    low, high = ((first - second) / pair_count for first, second in (lowest, highest))
    row: dict[str, Any] = {"pairs": pair_count, "seeds": len(set(seeds.tolist())), "only_a": only_a, "only_b": only_b}
    row |= {"difference_pct": 100 * (only_a - only_b) / pair_count}
    row |= {"bound_low_pct": 100 * low, "bound_high_pct": 100 * high, "exact": rate_a["exact"] and rate_b["exact"]}
    row |= {"no_verdict_pct": rate_a["no_verdict_pct"], "no_verdict_b_pct": rate_b["no_verdict_pct"]}
    if are_copies:
        return row | {"note": rate_a["note"]}
    draw_error = hypot(rate_a["draw_error_pct"] or 0, rate_b["draw_error_pct"] or 0) / 100

    def run_test(counts: tuple[int, int], difference: float) -> intervals.TTestResult:
        limits = intervals.compute_paired_interval(*counts, pair_count)
        result = intervals.TTestResult(*limits, intervals.compute_mcnemar_p_value(*counts))
        return intervals.widen_test(result, difference, draw_error)

    test = combine_bound_tests(run_test(lowest, low), run_test(highest, high), low, high)
    limits = {"ci_low_pct": 100 * max(-1, test.low), "ci_high_pct": 100 * min(1, test.high)}
    return row | limits | {"p_value": test.p_value}


def compare_settings(runs: pl.DataFrame, rates: pl.DataFrame) -> Iterator[TableRow]:
    """Yield a comparison of each two settings that have a rate, and differ in one axis other than size."""
    rated = {Setting(*(row[axis] for axis in SETTING)): row for row in rates.drop_nulls("balanced_pct").to_dicts()}
    outcomes = {key: RunOutcomes.from_frame(group) for key, group in runs.partition_by(SETTING, as_dict=True).items()}
    for a, b in combinations(rated, 2):
        is_comparable = a.size == b.size and sum(x != y for x, y in zip(a, b, strict=True)) == 1
        if is_comparable and (row := compare_runs(outcomes[a], outcomes[b], rated[a], rated[b])):
            yield a._asdict() | {"model_b": b.model, "interaction_b": b.interaction, "mechanism_b": b.mechanism} | row


def add_conclusions(comparisons: pl.DataFrame) -> pl.DataFrame:
    """Set the columns `p_holm`, `conclusion` and `required_seeds`."""
    required_pairs = intervals.count_required_pairs(max(1, comparisons["p_value"].count()))
    low, high, is_untested = pl.col("bound_low_pct"), pl.col("bound_high_pct"), pl.col("p_value").is_null()
    is_significant = pl.col("p_holm") < intervals.SIGNIFICANCE_LEVEL
    conclusion = pl.coalesce(
        pl.when((low < high) & (low <= 0) & (high >= 0)).then(pl.lit(WITHIN_BOUNDS)),
        pl.when(is_untested & (low == 0)).then(pl.lit(EQUAL)),
        pl.when(is_untested | is_significant).then(pl.lit(DIFFERENT)),
        pl.when(pl.col("pairs") < required_pairs).then(pl.lit(TOO_FEW_SEEDS)),
        pl.lit(UNCLEAR),
    )
    required_seeds = (required_pairs * pl.col("seeds") / pl.col("pairs")).ceil().cast(pl.Int64)
    concluded = intervals.add_holm_correction(comparisons).with_columns(conclusion=conclusion)
    return concluded.with_columns(required_seeds=pl.when(pl.col("conclusion") == TOO_FEW_SEEDS).then(required_seeds))
