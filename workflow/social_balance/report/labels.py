"""Labels and number formats shared by the tables, the figures and the text of the report."""

from collections.abc import Callable, Iterable

import polars as pl

from social_balance.analysis.cells import STOP_REASONS
from social_balance.analysis.table import TableRow
from social_balance.config.schema import Study

MISSING_VALUE = "—"
EMPTY_NOTE = "This study has nothing to show here."
MAX_DETAILED_MODELS = 8  # With more models, figures use a compact form.
# The labels of the three balanced outcomes, by their columns in balance.csv.
BALANCED_OUTCOMES = {"all_positive": "all friends", "factions": "with factions", "all_negative": "all enemies"}


def format_number(value: float | None, spec: str = ".2f") -> str:
    return MISSING_VALUE if value is None else format(value, spec)


def format_share(percentage: float) -> str:
    """Format a whole percentage, without rounding a value between 0 and 100 to either bound."""
    return "under 1%" if 0 < percentage < 1 else "over 99%" if 99 < percentage < 100 else f"{percentage:.0f}%"


def format_signed(value: float, digits: int = 1) -> str:
    """Format `value` with a plus or a typographic minus sign, or with no sign if it rounds to zero."""
    return f"{value:+.{digits}f}".replace("-", "−") if round(value, digits) else f"{0:.{digits}f}"


def format_difference(row: TableRow, suffix: str = "_pct") -> str:
    """Format the columns difference, ci_low and ci_high, each followed by `suffix`, as "+3.2 (−1.0 to +7.4)"."""
    difference, low, high = (row[name + suffix] for name in ("difference", "ci_low", "ci_high"))
    interval = "" if low is None or high is None else f" ({format_signed(low)} to {format_signed(high)})"
    return MISSING_VALUE if difference is None else format_signed(difference) + interval


def format_interval(row: TableRow, spec: str = ".1f") -> str:
    """Format the confidence interval of a rate, or return "" if it has none."""
    return "" if row["ci_low_pct"] is None else f"{row['ci_low_pct']:{spec}}–{row['ci_high_pct']:{spec}}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_size(size: str) -> str:
    return f"{size} agents" if size.isdecimal() else size


def format_setting(row: TableRow) -> str:
    return f"{row['model']}, {row['interaction']}, {row['mechanism']}, {format_size(row['size'])}"


def format_short_label(study: Study, row: TableRow, without: str = "") -> str:
    """Label `row` by its model, its agent kind, and each grid axis that has several values, except `without`."""
    kind = f" ({row['kind']})" if row.get("kind", row["model"]) != row["model"] else ""
    values = {"interaction": row["interaction"], "mechanism": row["mechanism"], "size": format_size(row["size"])}
    varied = (value for axis, value in values.items() if axis != without and len(getattr(study.grid, axis)) > 1)
    return ", ".join([row["model"] + kind, *varied])


def quote_text(text: str) -> str:
    return f"“{text}”"


def join_with_and(items: Iterable[object]) -> str:
    *leading, last = map(str, items)
    return f"{', '.join(leading)} and {last}" if leading else last


def join_sentences(*sentences: object) -> str:
    """Join `sentences` with spaces, skipping falsy values, so that `condition and "Text."` is an optional sentence."""
    return " ".join(map(str, filter(None, sentences)))


def append_remarks(text: str, *remarks: str) -> str:
    """Append the non-empty `remarks` to `text` in parentheses."""
    return f"{text} ({', '.join(filter(None, remarks))})" if any(remarks) else text


def group_values[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Return the values of `pairs` by key, in order of first occurrence."""
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def get_balance_label(row: TableRow, suffix: str = "") -> str:
    """Return the label of a balanced state, from the columns all_positive and all_negative followed by `suffix`."""
    return BALANCED_OUTCOMES[next((key for key in ("all_positive", "all_negative") if row[key + suffix]), "factions")]


def sum_counts(balance: pl.DataFrame) -> TableRow:
    """Sum the run and update counts in one model's rows of balance.csv."""
    counts = pl.col("runs", "balanced", *BALANCED_OUTCOMES, *STOP_REASONS, "no_verdict", "updates")
    return balance.select(pl.first("model"), counts.sum()).row(0, named=True)


def count_stopped_runs(counts: TableRow) -> int:
    return sum(counts[reason] for reason in STOP_REASONS)


def compute_loss_fraction(counts: TableRow) -> float:
    """Return the larger of the fraction of stopped runs and the fraction of updates without a verdict."""
    return float(max(count_stopped_runs(counts) / counts["runs"], counts["no_verdict"] / counts["updates"]))


def describe_stops(counts: TableRow, format_runs: Callable[[int], str] = str) -> list[str]:
    """Return a phrase such as "3 refused" for each reason for which runs stopped early."""
    return [f"{format_runs(counts[reason])} {reason}" for reason in STOP_REASONS if counts[reason]]


def keeps_ties(study: Study, model: str) -> bool:
    """Return True if runs of `model` continue after a missing verdict, which then shows in no count of stopped runs."""
    return any(entry.no_verdict == "keep" for entry in study.get_model_members(model).values())


def describe_missing_verdicts(study: Study, counts: TableRow) -> list[str]:
    """Return a phrase such as "3% no verdict" if some updates kept their tie for lack of a verdict."""
    has_kept_ties = counts["no_verdict"] and keeps_ties(study, counts["model"])
    return [f"{format_share(100 * counts['no_verdict'] / counts['updates'])} no verdict"] if has_kept_ties else []


def describe_losses(study: Study, counts: TableRow) -> list[str]:
    """Return the percentages of stopped runs and of missing verdicts, which qualify a balance rate."""
    stop_phrases = describe_stops(counts, lambda run_count: format_share(100 * run_count / counts["runs"]))
    return stop_phrases + describe_missing_verdicts(study, counts)
