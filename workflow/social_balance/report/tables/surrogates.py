"""The formatted table of each surrogate's validation."""

from functools import partial

import polars as pl

from social_balance.analysis.measures.surrogates import MAX_RUN_DIFFERENCE_PCT
from social_balance.analysis.table import TableRow
from social_balance.report.labels import MISSING_VALUE, format_interval, format_number
from social_balance.report.tables.common import ColumnSpecs, build_setting_table
from social_balance.report.tables.formatted_table import FormattedTable

RUN_MEASURE_NAMES = {
    "positive": "positive ties",
    "balanced_triads": "triads in Heider's balance",
    "changing": "ties still changing",
}


def _format_percent(column: str, row: TableRow) -> str:
    return format_number(row[column], ".1f")


def build_surrogates_table(surrogates: pl.DataFrame) -> FormattedTable:
    columns: ColumnSpecs = {
        "Validation": lambda row: "passed" if row["valid"] else f"failed: {row['note']}",
        ("Held-out ties", "Count"): "verdicts",
        ("Held-out ties", "Agents per prompt"): "prompt_agents",
        ("Held-out ties", "Agreement %"): partial(_format_percent, "agreement_pct"),
        ("Held-out ties", "95% interval"): lambda row: format_interval(row) or MISSING_VALUE,
        ("Held-out ties", "Baseline %"): partial(_format_percent, "baseline_pct"),
        ("The model's own runs", "Finished"): "finished_runs",
        ("The model's own runs", "Agents"): "run_agents",
    }
    for name, label in RUN_MEASURE_NAMES.items():
        for source in ("model", "surrogate"):
            columns[f"{label[0].upper()}{label[1:]} %", source.title()] = partial(
                _format_percent, f"{name}_{source}_pct"
            )
    note = (
        "Held-out ties come from the surrogate's own runs, and were put to the model but not fitted. The baseline "
        "always gives the model's most frequent verdict. A surrogate passes if it beats that beyond sampling error, "
        f"and if its runs in a small group end within {MAX_RUN_DIFFERENCE_PCT} points of the model's real runs from "
        "the same starting ties, in each of the last three shares."
    )
    return build_setting_table("How well each surrogate imitates its model.", surrogates, columns, note)
