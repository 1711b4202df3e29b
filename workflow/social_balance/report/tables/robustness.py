"""Formatted tables of the robustness audit."""

import polars as pl

from social_balance.analysis import claims
from social_balance.analysis.table import TableRow
from social_balance.report.labels import BALANCED_OUTCOMES, MISSING_VALUE, format_interval, format_number, format_signed
from social_balance.report.tables.common import ColumnSpecs, build_setting_table
from social_balance.report.tables.formatted_table import FormattedTable

FACTOR_LABELS = {
    "paraphrase": "the paraphrase",
    "labels": "the agents' labels",
    "option_order": "the order of the two options",
    "fact_order": "the order of the facts",
    "third_order": "the order of the third agents",
    "attribute_labels": "the groups' labels",
}
_BALANCE_TYPES = {
    "structural": "Every balanced run is in Heider's balance (% of runs in it)",
    "clustering": "Some balanced runs are not in Heider's balance (% of runs that are)",
    "none": "No run ends balanced (% of runs in Heider's balance)",
}


def format_claim(row: TableRow) -> str:
    """Return a row of robustness_claims.csv as a statement, with the unit of its figures in parentheses."""
    statement = row["statement"]
    match row["claim"]:
        case claims.COMPARISON:
            return f"{statement.capitalize()} {row['subject']} (difference in points)"
        case claims.GAP:
            return f"The in-group gap by {row['subject']} is {statement} (points)"
        case claims.BALANCE_TYPE:
            return _BALANCE_TYPES[statement]
        case claims.OUTCOME:
            return f"The commonest balanced ending is “{BALANCED_OUTCOMES[statement]}” (% of runs)"
        case claims.RULE if statement == "none":
            return "No simple rule fits (% of answers that follow the closest one)"
        case claims.RULE:
            return f"The answers follow the rule “{statement}” (% of answers)"
    return f"The balance rate stays within {claims.RATE_TOLERANCE} points (% of runs)"


def _format_range(row: TableRow) -> str:
    if row["min_pct"] is None:
        return MISSING_VALUE
    is_difference = row.get("claim") in (claims.COMPARISON, claims.GAP)
    values = (format_signed(row[name]) if is_difference else f"{row[name]:.1f}" for name in ("min_pct", "max_pct"))
    return " to ".join(values)


def _format_factor(row: TableRow) -> str:
    """Format the factor that moves the value most, with its effect, and whether it passes the test."""
    if not (factor := row["largest_factor"]):
        return MISSING_VALUE
    doubt = "" if factor == row["most_sensitive_factor"] else ", not clear"
    return f"{FACTOR_LABELS[factor]} ({row['largest_effect_pct']:.0f} points{doubt})"


def build_wordings_table(summary: pl.DataFrame) -> FormattedTable:
    """Build the table of each setting's balance rate over the variants."""
    columns: ColumnSpecs = {
        "Wordings": "variants",
        "Original (%)": lambda row: format_number(row["original_pct"], ".1f"),
        "Range (%)": _format_range,
        "Mean (%)": lambda row: format_number(row["mean_pct"], ".1f"),
        "95% interval": lambda row: format_interval(row) or MISSING_VALUE,
        "Moved most by": _format_factor,
        "Clearly changes answers": lambda row: FACTOR_LABELS.get(row["most_sensitive_factor"], "no factor"),
        "Names balance theory": lambda row: f"{row['recognition_named']} of {row['recognition_asked']}",
    }
    note = (
        "The interval counts the choice of wording as a source of error. A factor is clear if it changes the answers "
        "more than wordings differ otherwise. The last column is from a separate question: which theory does this "
        "prompt test?"
    )
    return build_setting_table("Balanced runs over all wordings.", summary, columns, note)


def build_claims_table(table: pl.DataFrame) -> FormattedTable:
    """Build the table of each claim's range and fate over the variants."""
    columns: ColumnSpecs = {
        "Claim": format_claim,
        "Original": lambda row: format_number(row["original_pct"], ".1f").replace("-", "−"),
        "Range": _format_range,
        "Holds in": lambda row: f"{row['holds']} of {row['variants']}",
        "Reverses in": "reverses",
        "Moved most by": _format_factor,
    }
    note = (
        "Each claim is what the original wording shows. It reverses where another wording shows the opposite: a rate "
        "does so if it moves further and crosses 50%. Elsewhere it neither holds nor reverses. Where the runs are a "
        "sample, only a reversal beyond chance counts. Not clear: the factor does not stand out from the other "
        "differences between wordings."
    )
    return build_setting_table("Each claim under other wordings.", table, columns, note)
