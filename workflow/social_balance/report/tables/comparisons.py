"""Formatted tables of the paired comparisons between settings."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis.comparisons import DIFFERENT, TOO_FEW_SEEDS
from social_balance.analysis.table import TableRow
from social_balance.config.grid import CONVERSATION
from social_balance.config.schema import Study
from social_balance.report import labels
from social_balance.report.labels import format_difference, format_signed, format_size
from social_balance.report.tables.common import ColumnSpecs, build_table, format_p_value
from social_balance.report.tables.formatted_table import FormattedTable

COMPARED_AXES = ("model", "interaction", "mechanism")
_MAX_PAIRS = 20  # Eight models in the paper's settings make hundreds of pairs.
# To exchange A and B, each key becomes the negative of its value.
_MIRRORED_COLUMNS = {"difference_pct": "difference_pct"} | {
    f"{kind}_{new}_pct": f"{kind}_{old}_pct"
    for kind in ("ci", "bound")
    for new, old in (("low", "high"), ("high", "low"))
}

# Two rows of balance.csv, a conversation's first, and their row of comparisons.csv if there is one.
type _Pair = tuple[TableRow, TableRow, TableRow | None]


def rank_pairs(study: Study, comparisons: pl.DataFrame) -> pl.DataFrame:
    """Add the `axis` in which each pair differs, and sort the clear differences first, by size.

    Pairs of entries from one sweep are dropped, because effects.csv tests them.
    """
    sweeps = {model: study.models[model].sweep for model in study.grid.model}
    sweep, sweep_b = (pl.col(name).replace_strict(sweeps, return_dtype=pl.String) for name in ("model", "model_b"))
    axis = pl.coalesce(pl.when(pl.col(name) != pl.col(f"{name}_b")).then(pl.lit(name)) for name in COMPARED_AXES)
    pairs = comparisons.with_columns(axis=axis).filter((pl.col("axis") != "model") | (sweep != sweep_b).fill_null(True))
    sort_keys = pl.col("conclusion") == DIFFERENT, pl.col("difference_pct").abs()
    return pairs.sort(sort_keys, descending=True, maintain_order=True)


def format_shared_axes(pair: TableRow) -> str:
    return ", ".join([*(pair[axis] for axis in COMPARED_AXES if axis != pair["axis"]), format_size(pair["size"])])


def format_bounds(pair: TableRow, digits: int = 1) -> str:
    """Format the differences that the stopped runs allow, or return "" if no run stopped."""
    low, high = pair["bound_low_pct"], pair["bound_high_pct"]
    return "" if low == high else f"{format_signed(low, digits)} to {format_signed(high, digits)}"


def _format_conclusion(pair: TableRow) -> str:
    return f"{TOO_FEW_SEEDS} (needs {count})" if (count := pair["required_seeds"]) else str(pair["conclusion"])


def build_comparisons_table(study: Study, comparisons: pl.DataFrame) -> FormattedTable:
    """Build the table of paired tests between settings that differ in one axis."""
    pairs = rank_pairs(study, comparisons)
    has_bounds = (pairs["bound_low_pct"] != pairs["bound_high_pct"]).any()
    columns: ColumnSpecs = {
        "A": lambda row: row[row["axis"]],
        "B": lambda row: row[f"{row['axis']}_b"],
        "Both with": format_shared_axes,
        "Pairs of runs": "pairs",
        "Only A balanced": "only_a",
        "Only B balanced": "only_b",
        "A minus B (95% interval)": format_difference,
        "p (Holm)": lambda row: "exact" if row["exact"] and not format_bounds(row) else format_p_value(row),
        **({"Bounds": lambda row: format_bounds(row) or None} if has_bounds else {}),
        "Conclusion": _format_conclusion,
    }
    if any(pairs["no_verdict_pct"]) or any(pairs["no_verdict_b_pct"]):
        columns |= {"No verdict %, A": "no_verdict_pct", "No verdict %, B": "no_verdict_b_pct"}
    note = labels.join_sentences(
        "Settings that differ in one thing, compared run by run from the same starting states. The difference in the "
        "balance rate is in percentage points, and the largest clear one comes first.",
        pairs["p_value"].count() and "The p-values are McNemar's, corrected for all the rows of comparisons.csv.",
        any(pairs["exact"]) and "Where nothing was drawn at random, a difference needs no test.",
        any(pairs["p_value"].is_null() & ~pairs["exact"])
        and "Where it was not checked that a model repeats itself, a difference holds for the stored answers alone.",
        has_bounds
        and "A run that stopped early counts as not balanced. Bounds: the differences that are possible had those runs "
        "finished. The interval and the test allow for all of them.",
        len(pairs) > _MAX_PAIRS and f"These are {_MAX_PAIRS} of the {len(comparisons):,} pairs in comparisons.csv.",
    )
    return build_table("Paired tests of the balance rate.", pairs.head(_MAX_PAIRS), columns, note, 3)


def pair_conversations(study: Study, balance: pl.DataFrame, comparisons: pl.DataFrame) -> Iterator[_Pair]:
    """Pair each conversation of language models with each setting that differs only in its mechanism."""
    for conversation in balance.filter(mechanism=CONVERSATION).iter_rows(named=True):
        shared = {axis: conversation[axis] for axis in ("model", "interaction", "size")}
        others = balance.filter(pl.col("mechanism") != CONVERSATION, **shared).rows(named=True)
        for other in others if study.get_model_members(conversation["model"]) else []:
            forward = comparisons.filter(**shared, mechanism=CONVERSATION, mechanism_b=other["mechanism"])
            backward = comparisons.filter(**shared, mechanism=other["mechanism"], mechanism_b=CONVERSATION)
            backward = backward.with_columns((-pl.col(old)).alias(new) for new, old in _MIRRORED_COLUMNS.items())
            yield conversation, other, next(iter(forward.to_dicts() or backward.to_dicts()), None)


def _format_rate(study: Study, row: TableRow) -> str:
    return labels.append_remarks(labels.format_number(row["balanced_pct"]), *labels.describe_losses(study, row))


def build_conversation_table(study: Study, balance: pl.DataFrame, comparisons: pl.DataFrame) -> FormattedTable:
    """Build the table that compares conversations with the mechanisms whose prompts state the ties."""
    headers = ["Model", "Interaction", "Size", "Told under", "Balanced %, told", "Balanced %, talk", "Talk minus told"]
    rows = []
    for conversation, other, difference in pair_conversations(study, balance, comparisons):
        keys = (other[axis] for axis in ("model", "interaction", "size", "mechanism"))
        rates = (_format_rate(study, row) for row in (other, conversation))
        rows.append([*keys, *rates, format_difference(difference) if difference else labels.MISSING_VALUE])
    note = (
        "The difference is in percentage points, paired on equal starting states. Its 95% interval allows for any "
        "outcome of the runs that stopped early."
    )
    return FormattedTable(
        "Balance with talk, and with the ties told.", [(label,) for label in headers], rows, [note], 4
    )
