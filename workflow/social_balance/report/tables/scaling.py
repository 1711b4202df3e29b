"""The formatted tables of the scaling measure."""

import polars as pl

from social_balance.analysis.table import TableRow
from social_balance.analysis.transitions import MIN_LEVELS
from social_balance.report.labels import MISSING_VALUE, format_number
from social_balance.report.tables.common import ColumnSpecs, build_setting_table, build_table, select_nonzero
from social_balance.report.tables.formatted_table import FormattedTable
from social_balance.report.text.scaling import OUTCOME_NAMES, format_location


def build_scaling_table(scaling: pl.DataFrame) -> FormattedTable:
    columns: ColumnSpecs = {"Agents": "agents", "Runs": "runs", **select_nonzero(scaling, {"Stopped": "stopped"})}
    columns |= {"Positive ties %": "positive_pct", "Balanced triads %": "balanced_triads_pct"}
    columns |= {
        "Runs that reached balance": "reached_balance",
        "Time to balance": lambda row: format_number(row["time_to_balance"], "g"),
    }
    note = (
        "The shares are those of the last state, averaged over the runs that finished. The time to balance is the "
        "iteration by which half of the runs had been balanced, and is missing if fewer ever were."
    )
    return build_setting_table("How runs end, by size and parameter.", scaling, columns, note)


def _format_transition(row: TableRow) -> str:
    if row["estimate"] is None:
        return MISSING_VALUE
    return "{} ({} to {})".format(*(format_location(row[name]) for name in ("estimate", "ci_low", "ci_high")))


def build_transitions_table(transitions: pl.DataFrame) -> FormattedTable:
    columns: ColumnSpecs = {
        "Parameter": "parameter",
        "Series": "fixed",
        "Share of": lambda row: OUTCOME_NAMES[row["outcome"]],
    }
    columns |= {"Transition": _format_transition, "Why none": lambda row: row["note"] or ""}
    note = (
        "A series is a set of settings that differ only in the parameter. A transition is a change that is at least "
        "twice as steep as on either side of it, and steeper beyond sampling error. Its interval lies between values "
        "that were run, so closer values narrow it."
    )
    return build_table(
        "Transitions.", transitions.filter(pl.col("levels") >= MIN_LEVELS), columns, note, text_columns=3
    )
