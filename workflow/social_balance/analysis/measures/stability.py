"""The paper's two stability measures."""

from collections.abc import Iterator

from social_balance.analysis import answer_pool
from social_balance.analysis.cells import STOP_REASONS, Results, has_rate
from social_balance.analysis.intervals import compute_wilson_interval
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import (
    PER_SETTING,
    SETTING,
    Measure,
    Table,
    TableRow,
    compute_percent,
    define_columns,
)
from social_balance.config.work_items import Setting

STABILITY_TABLE = Table(
    "stability",
    PER_SETTING
    | define_columns(int, "started_balanced never_changed stable runs refused")
    | {"never_changed_pct": float, "stable_pct": float, "cut": int, "filtered": int}
    | {"no_verdict": int, "updates": int, "no_verdict_pct": float}
    | define_columns(float, "never_changed_ci_low_pct never_changed_ci_high_pct stable_ci_low_pct stable_ci_high_pct"),
)


def add_stability_rates(counts: pl.DataFrame, is_rated: pl.Expr | bool = True) -> pl.DataFrame:
    """Add the percentage columns to summed `counts`. The two rates are null in rows that are not `is_rated`."""
    return counts.with_columns(
        never_changed_pct=pl.when(is_rated).then(compute_percent("never_changed", "started_balanced")),
        stable_pct=pl.when(is_rated).then(compute_percent("stable", "runs")),
        no_verdict_pct=compute_percent("no_verdict", "updates"),
    )


def _add_intervals(rates: pl.DataFrame, runs: pl.DataFrame, results: Results) -> Iterator[TableRow]:
    """Yield the rows of `rates`, with an interval for each rate that has sampling error."""
    for row, setting_runs in zip(rates.iter_rows(named=True), runs.partition_by(SETTING), strict=True):
        setting = Setting(*(row[axis] for axis in SETTING))
        for name, counted_runs in (
            ("never_changed", setting_runs.filter("started_balanced")),
            ("stable", setting_runs),
        ):
            if row[f"{name}_pct"] is not None and not results.study.is_seed_independent(setting):
                outcomes = counted_runs.select("seed", "run", name)
                # Runs settle in the states whose pools happen to hold the least noise, so every iteration counts.
                pool_size = answer_pool.estimate_pool_size(results, setting, outcomes, persistence=1)
                size = answer_pool.combine_sizes(len(outcomes), pool_size)
                low, high = compute_wilson_interval(row[name] / len(outcomes) * size, size)
                row |= {f"{name}_ci_low_pct": 100 * low, f"{name}_ci_high_pct": 100 * high}
        yield row


def compute_stability_tables(runs: pl.DataFrame, results: Results) -> dict[str, pl.DataFrame]:
    sums = pl.sum("started_balanced", "never_changed", "stable", *STOP_REASONS, "no_verdict", "updates")
    counts = runs.group_by(SETTING, maintain_order=True).agg(sums, runs=pl.len())
    rates = add_stability_rates(counts, has_rate())
    return {"stability": STABILITY_TABLE.build_frame(_add_intervals(rates, runs, results))}


STABILITY = Measure("stability", compute_stability_tables, [STABILITY_TABLE], inputs=["runs", "cells"])
