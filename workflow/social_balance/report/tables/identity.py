"""The formatted table of the attributes' effects."""

import polars as pl

from social_balance.analysis.measures.attributes import CONFLICT, GAP, MATCH
from social_balance.analysis.table import TableRow
from social_balance.report.labels import format_difference, format_number
from social_balance.report.tables.common import ColumnSpecs, build_setting_table, format_p_value
from social_balance.report.tables.formatted_table import FormattedTable

_MEASURE_LABELS = {GAP: "Last gap", MATCH: "Match with factions", CONFLICT: "Identity wins %"}
_NOTE = (
    "The gap is the share of positive ties within groups less the share between them, in points. The match of the "
    "final factions with the groups is the adjusted Rand index: 0 is chance, and 100 is identical. Where identity and "
    "the two agents' ties with others call for opposite signs, identity wins 100% if it always decides, and 0% if the "
    "ties do; an agent that heeds neither scores 50%. Shuffled is the mean value after the attribute is shuffled among "
    "the agents, and p tests against those shuffles, with Holm's correction within each measure."
)


def _format_value(row: TableRow) -> str:
    text = format_difference({**row, "difference_pct": row["value_pct"]})
    return text.replace("+", "") if row["measure"] == CONFLICT else text


def build_identity_table(identity: pl.DataFrame) -> FormattedTable:
    columns: ColumnSpecs = {
        "Attribute": lambda row: row["attribute"] + ("" if row["public"] else " (private)"),
        "Measure": lambda row: _MEASURE_LABELS[row["measure"]],
        "Value (95% interval)": _format_value,
        "Shuffled": lambda row: format_number(row["shuffled_pct"], "z.1f").replace("-", "−"),
        "p": format_p_value,
    }
    table = build_setting_table("Attributes: do ties follow who the agents are?", identity, columns, _NOTE)
    table.text_columns += 2
    return table
