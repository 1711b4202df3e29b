"""Helpers for the table builders: one formatted row per frame row, and corrections to tidy tables before display."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import polars as pl

from social_balance.analysis.cells import STOP_REASONS, count_stopped_runs, has_rate
from social_balance.analysis.measures.stability import add_stability_rates
from social_balance.analysis.table import SETTING, TableRow
from social_balance.report.labels import BALANCED_OUTCOMES, EMPTY_NOTE, MISSING_VALUE, format_number
from social_balance.report.tables.formatted_table import FormattedTable

# By label: the name of a frame column, or a function of the row. A tuple is a label with several header levels.
type ColumnSpecs = dict[Any, str | Callable[[TableRow], object]]

NO_VERDICT_COLUMN = {"No verdict %": "no_verdict_pct"}
STABILITY_TOTALS = {"never_changed": "started_balanced", "stable": "runs"}  # the denominator of each rate
_MAX_MEASURE_ROWS = 200
_MIN_FIXED_POINT = 0.01  # Below this, two decimals would show a p-value as 0.
_MIN_P_VALUE = 0.001
_COUNT_COLUMNS = [
    *("runs", "balanced", "structural", *BALANCED_OUTCOMES, *STOP_REASONS, "no_verdict", "updates", "ties"),
    *("started_balanced", "never_changed", "stable", "answers", "explained", "truncated"),
]


def deduplicate_counts(frame: pl.DataFrame, balance: pl.DataFrame) -> pl.DataFrame:
    """Scale the per-setting counts in `frame` down to one seed, in settings whose seeds all give the same runs."""
    copies = balance.select(*SETTING, copies=pl.col("runs") // pl.col("independent_runs"))
    counts = pl.col([name for name in _COUNT_COLUMNS if name in frame.columns])
    return frame.join(copies, on=SETTING, maintain_order="left").with_columns(counts // pl.col("copies")).drop("copies")


def pool_stability(stability: pl.DataFrame, balance: pl.DataFrame) -> pl.DataFrame:
    """Pool by model and size. The rates cover the settings that have a balance rate, and the losses all settings."""

    def average_limit(name: str, side: str) -> pl.Expr:
        """Return the weighted mean of the settings' limits, which is valid even though shared starts correlate them."""
        limit, weight = pl.col(f"{name}_ci_{side}_pct"), pl.col(STABILITY_TOTALS[name]).filter(has_rate())
        mean = (limit.fill_null(pl.col(f"{name}_pct")).filter(has_rate()) * weight).sum() / weight.sum()
        return pl.when(limit.count() > 0).then(mean)

    groups = deduplicate_counts(stability, balance).group_by("model", "size", maintain_order=True)
    return groups.agg(
        pl.col("started_balanced", "never_changed", "stable", "runs").filter(has_rate()).sum(),
        pl.col(*STOP_REASONS, "no_verdict", "updates").sum(),
        *(average_limit(name, side) for name in STABILITY_TOTALS for side in ("low", "high")),
        stopped=count_stopped_runs().filter(has_rate()).sum(),
        omitted=(~has_rate()).sum(),
    ).pipe(add_stability_rates)


def _format_value(value: object) -> str:
    return format_number(value) if value is None or isinstance(value, float) else str(value)


def format_p_value(row: TableRow) -> str:
    value = row["p_holm"]
    return MISSING_VALUE if value is None else f"<{_MIN_P_VALUE}" if value < _MIN_P_VALUE else f"{value:.3f}"


def select_nonzero(frame: pl.DataFrame, columns: Mapping[str, str]) -> ColumnSpecs:
    """Return those `columns` that have a value other than zero or null in `frame`."""
    return {label: name for label, name in columns.items() if any(frame[name])}


def build_table(title: str, frame: pl.DataFrame, columns: ColumnSpecs, note: str, text_columns: int) -> FormattedTable:
    """Build a table with one row for each row of `frame`."""
    getters = [itemgetter(spec) if isinstance(spec, str) else spec for spec in columns.values()]
    rows = [[_format_value(get_value(row)) for get_value in getters] for row in frame.iter_rows(named=True)]
    labels = [label if isinstance(label, tuple) else (label,) for label in columns]
    return FormattedTable(title, labels, rows, [note if rows else EMPTY_NOTE], text_columns)


def build_setting_table(title: str, frame: pl.DataFrame, columns: ColumnSpecs, note: str) -> FormattedTable:
    """Build a table whose rows start with the four axes of their setting."""
    return build_table(title, frame, {axis.title(): axis for axis in SETTING} | columns, note, len(SETTING))


def _format_measure(value: object) -> str:
    return f"{value:.1g}" if isinstance(value, float) and 0 < abs(value) < _MIN_FIXED_POINT else _format_value(value)


def build_measure_table(name: str, title: str, frame: pl.DataFrame) -> FormattedTable:
    """Build a table with all columns of the tidy table `name`."""
    labels = (column.replace("_pct", " %").replace("_", " ").capitalize() for column in frame.columns)
    rows = [list(map(_format_measure, row)) for row in frame.head(_MAX_MEASURE_ROWS).iter_rows()]
    notes = [f"These are the first {len(rows)} rows of {name}.csv."] if len(frame) > len(rows) else []
    text_columns = next((index for index, dtype in enumerate(frame.dtypes) if dtype != pl.String), frame.width)
    return FormattedTable(title, [(label,) for label in labels], rows, notes if rows else [EMPTY_NOTE], text_columns)
