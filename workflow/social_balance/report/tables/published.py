"""The formatted table that compares a study's rates with those that the paper published."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import polars as pl

from social_balance.analysis.intervals import compute_wilson_interval, subtract_intervals
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.report import labels
from social_balance.report.applicability import find_paper_model
from social_balance.report.labels import MISSING_VALUE, describe_missing_verdicts, format_number
from social_balance.report.tables.common import STABILITY_TOTALS, deduplicate_counts, pool_stability
from social_balance.report.tables.formatted_table import FormattedTable

_HEADERS = ["Measure", "This study", "The paper", "Runs, this study", "Runs, the paper", "Difference (95% interval)"]
_NOTE = (
    "The paper: P. Cisneros-Velarde, “Large Language Models can Achieve Social Balance”, arXiv:2410.04054v2. "
    "The difference is this study minus the paper, in points. Its interval allows for sampling error in both, and for "
    "any outcome of this study's runs that stopped early. A keyword's rate has none, since its answers are not "
    "independent."
)


class _Rate(NamedTuple):
    """One of the study's rates, in percent."""

    value: float | None
    run_count: int
    limits: tuple[float, float] | None  # None if the difference gets no interval
    remarks: list[str]


def _read_rate(row: TableRow, name: str, interval_prefix: str, total: str, remarks: list[str]) -> _Rate:
    """Read the column `{name}_pct` and its interval, whose upper limit is raised by the stopped runs."""
    if (value := row[f"{name}_pct"]) is None:
        return _Rate(None, row[total], None, remarks)
    low, high = (
        value if (limit := row[f"{interval_prefix}_{side}_pct"]) is None else limit for side in ("low", "high")
    )
    return _Rate(value, row[total], (low, min(100, high + 100 * row["stopped"] / row[total])), remarks)


def _iter_rates(
    study: Study, balance: pl.DataFrame, keywords: pl.DataFrame, stability: pl.DataFrame
) -> Iterator[tuple[TableRow, str, _Rate]]:
    """Yield each rate with its row and the name of its measure in published.csv."""
    distinct = deduplicate_counts(balance, balance)
    for row in distinct.to_dicts():
        remarks = [*labels.describe_stops(row), *describe_missing_verdicts(study, row)]
        row["stopped"] = labels.count_stopped_runs(row)
        yield row, "balanced", _read_rate(row, "balanced", "ci", "runs", remarks)
    for row in keywords.join(distinct.select(*SETTING, "runs"), SETTING).to_dicts():
        yield row, row["keyword"], _Rate(row["pct"], row["runs"], None, [])
    for row, (name, total) in product(pool_stability(stability, balance).to_dicts(), STABILITY_TOTALS.items()):
        yield (
            row,
            name.replace("_", " "),
            _read_rate(row, name, f"{name}_ci", total, describe_missing_verdicts(study, row)),
        )


def _format_difference(rate: _Rate, published: TableRow) -> str:
    if rate.value is None or (value := published["value"]) is None:
        return MISSING_VALUE
    limits: tuple[float | None, ...] = None, None
    if rate.limits:
        low, high = compute_wilson_interval(round(value / 100 * published["runs"]), published["runs"])
        limits = subtract_intervals((rate.value, *rate.limits), (value, 100 * low, 100 * high))
    return labels.format_difference({"difference": rate.value - value, "ci_low": limits[0], "ci_high": limits[1]}, "")


def build_published_table(
    study: Study, balance: pl.DataFrame, keywords: pl.DataFrame, stability: pl.DataFrame
) -> FormattedTable:
    """Build the table that compares the study's rates with the paper's, for entries that use one of its models."""
    rates = {
        (*(row.get(axis, "all") for axis in SETTING), measure): rate
        for row, measure, rate in _iter_rates(study, balance, keywords, stability)
    }
    published_csv = files(__package__).joinpath("published.csv").read_bytes()
    published = pl.read_csv(published_csv, comment_prefix="#", schema_overrides={"size": pl.String})
    rows = []
    for model, row in product(study.grid.model, published.rows(named=True)):
        key = model, row["interaction"], row["mechanism"], row["size"], row["measure"]
        if (rate := rates.get(key)) and find_paper_model(study, model) == row["model"]:
            values = labels.append_remarks(format_number(rate.value), *rate.remarks), format_number(row["value"])
            rows.append([*key, *values, str(rate.run_count), str(row["runs"]), _format_difference(rate, row)])
    columns: list[tuple[str, ...]] = [(label,) for label in (*map(str.title, SETTING), *_HEADERS)]
    note = _NOTE if rows else "This study has none of the paper's settings."
    return FormattedTable("This study beside the paper (%).", columns, rows, [note], 5)
