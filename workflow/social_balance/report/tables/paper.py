"""The paper's tables in the paper's format."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import polars as pl

from social_balance.analysis.cells import list_triad_sizes
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.report import labels
from social_balance.report.labels import MISSING_VALUE, count_stopped_runs, describe_missing_verdicts, format_number
from social_balance.report.tables.common import (
    STABILITY_TOTALS,
    ColumnSpecs,
    build_table,
    deduplicate_counts,
    pool_stability,
    select_nonzero,
)
from social_balance.report.tables.formatted_table import FormattedTable


def _select_sizes(study: Study, frame: pl.DataFrame, triads: bool) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return the rows of the triad sizes or of all other sizes, and each size's column label."""
    sizes = [size for size in map(str, study.grid.size) if (size in list_triad_sizes(study)) == triads]
    size_labels = {size: "" if triads else labels.format_size(size) for size in sizes}
    return frame.filter(pl.col("size").is_in(sizes)), size_labels


def _append_losses(study: Study, row: TableRow, result: str, upper_bound: object) -> str:
    """Append the stopped runs, the `upper_bound` and the missing verdicts of `row` to `result`."""
    if row["refused"] == row["runs"]:
        return result  # As in the paper, a bare dash stands for a model that refused in every run.
    bound = f"≤ {upper_bound}" if 0 < count_stopped_runs(row) < row["runs"] else ""
    return labels.append_remarks(result, *labels.describe_stops(row), bound, *describe_missing_verdicts(study, row))


def _explain_symbols(study: Study, balance: pl.DataFrame) -> Iterator[str]:
    """Yield a note for each symbol that occurs in a table of these rows of `balance`."""
    rows = balance.rows(named=True)
    if balance["balanced_pct"].has_nulls():
        yield f"{MISSING_VALUE}: no run finished, or no update had a verdict."
    if any(map(count_stopped_runs, rows)):
        yield "A run that stopped early counts as not balanced. ≤ gives the result if all such runs had ended balanced."
    if any(describe_missing_verdicts(study, row) for row in rows):
        yield "No verdict: the updates that kept a tie for want of one."
    if balance["note"].count() and len(study.grid.seed) > 1:
        yield "Seeds that give the same runs count once."


def _build_pivot_table(
    study: Study, title: str, frame: pl.DataFrame, groups: dict[str, str], format_cell: Callable[[TableRow], str]
) -> FormattedTable:
    """Build a table with a row per model, and a column per group, interaction and mechanism.

    `groups` maps the values of the `size` column of `frame` to the labels of their column groups.
    """
    grid = study.grid
    if frame.is_empty() or not groups:
        return FormattedTable(title, [("Model",)], [], [labels.EMPTY_NOTE])
    cells = {tuple(row[axis] for axis in SETTING): format_cell(row) for row in frame.iter_rows(named=True)}
    keys = list(product(groups, grid.interaction, grid.mechanism))
    columns = [(*filter(None, [groups[size]]), name.title(), mechanism[0].upper()) for size, name, mechanism in keys]
    rows = [[model, *(cells.get((model, *axes, size), "missing") for size, *axes in keys)] for model in grid.model]
    legend = ", ".join(f"{mechanism[0].upper()}: {mechanism}" for mechanism in grid.mechanism) + "."
    return FormattedTable(title, [("Model",), *columns], rows, [legend])


def _classify_balance(row: TableRow) -> str | None:
    """Return "S" if all balanced runs are structurally balanced, "C" if not, and None if no run is balanced."""
    return None if not row["balanced_pct"] else "S" if row["structural"] == row["balanced"] else "C"


def build_table1(study: Study, balance: pl.DataFrame) -> FormattedTable:
    """Build the paper's table 1: the frequency and type of balance in a triad."""

    def format_cell(row: TableRow) -> str:
        return _append_losses(study, row, format_number(row["balanced_pct"]), format_number(row["upper_bound_pct"]))

    frame, groups = _select_sizes(study, deduplicate_counts(balance, balance), triads=True)
    title = "Frequency (%) and type of social balance in a single triad."
    table = _build_pivot_table(study, title, frame, groups, format_cell)
    for row in table.rows:
        settings = frame.filter(model=row[0])
        types = "".join(sorted(set(filter(None, map(_classify_balance, settings.iter_rows(named=True))))))
        no_type = "×" if settings["balanced_pct"].count() else MISSING_VALUE
        row.append({"S": "Structural", "C": "Clustering", "CS": "Both", "": no_type}[types])
    if table.rows:
        table.columns.append(("Type of balance",))
        table.notes += [
            "A setting's type is structural if all its balanced runs are, and clustering otherwise. Both: the model "
            "has settings of each type. ×: no run is balanced.",
            *_explain_symbols(study, frame),
        ]
    return table


def build_table4(study: Study, balance: pl.DataFrame) -> FormattedTable:
    """Build the paper's table 4: the type and number of balanced runs in larger populations."""
    frame, groups = _select_sizes(study, deduplicate_counts(balance, balance), triads=False)
    # With waves, identical seeds or missing cells, a setting's run count differs from the seed count.
    has_one_run_per_seed = (frame["runs"] == len(study.grid.seed)).all()

    def format_cell(row: TableRow) -> str:
        count = row["balanced"] if has_one_run_per_seed else f"{row['balanced']} of {row['runs']}"
        result = f"{balance_type}: {count}" if (balance_type := _classify_balance(row)) else "×"
        result = MISSING_VALUE if row["balanced_pct"] is None else result
        return _append_losses(study, row, result, row["balanced"] + count_stopped_runs(row))

    total = f" (of {len(study.grid.seed)})" if has_one_run_per_seed else ""
    title = f"Type and number of balanced runs{total} in larger populations."
    table = _build_pivot_table(study, title, frame, groups, format_cell)
    legend = "S: all balanced runs are structural. C: some are only clustering. ×: none is balanced."
    table.notes += [legend, *_explain_symbols(study, frame)] if table.rows else []
    return table


def _format_keyword_rate(row: TableRow) -> str:
    interval = labels.format_interval(row, ".2f")
    return "n/a" if row["note"] else labels.append_remarks(format_number(row["pct"]), interval)


def _build_keyword_table(study: Study, keywords: pl.DataFrame, balance: pl.DataFrame, triads: bool) -> FormattedTable:
    """Build a table of keyword rates. As in the paper, a keyword that never occurs gets a note and no columns."""
    keywords, sizes = _select_sizes(study, deduplicate_counts(keywords, balance), triads)
    searched = keywords.drop_nulls("hits")
    found = [word for word in study.keywords if any(searched.filter(keyword=word)["hits"])]
    groups = {f"{word}\n{size}": f"“{word}” {label}".strip() for word in found for size, label in sizes.items()}
    frame = keywords.with_columns(size=pl.concat_str("keyword", "size", separator="\n"))
    title = f"Answers (%) that hold a keyword, in {'a single triad' if triads else 'larger populations'}."
    table = _build_pivot_table(study, title, frame, groups, _format_keyword_rate)
    if not keywords.is_empty() and not found:
        table.notes = []
    if not searched.is_empty():
        if not_found := [f"“{word}”" for word in study.keywords if word not in found]:
            table.notes.append(f"Never found in an answer: {', '.join(not_found)}.")
        answers, explained, truncated = searched.unique(SETTING)["answers", "explained", "truncated"].sum().row(0)
        if explained < answers:
            table.notes.append(f"Counted in a sample of {explained:,} of the {answers:,} answers, with 95% intervals.")
        cut = f", of which {truncated:,} were cut short by the length limit" if truncated else ""
        table.notes.append(f"The search covered {explained:,} answers{cut}. An answer counts each time it was used.")
    for model, note in keywords.drop_nulls("note").select("model", "note").unique(maintain_order=True).iter_rows():
        table.notes.append(f"{model}: keywords are {note}.")
    if keywords["note"].str.contains("explain").any():
        table.notes.append("To count them, set explain to true, or to a large enough share of the answers.")
    return table


build_table3 = partial(_build_keyword_table, triads=True)
build_table5 = partial(_build_keyword_table, triads=False)


def build_stability_table(stability: pl.DataFrame, balance: pl.DataFrame) -> FormattedTable:
    """Build the table of the paper's two stability measures."""

    def format_ratio(name: str, row: TableRow) -> str:
        low, high = (row[f"{name}_ci_{side}_pct"] for side in ("low", "high"))
        interval = "" if low is None else f"; {low:.1f}–{high:.1f}"
        return f"{format_number(row[f'{name}_pct'])} ({row[name]}/{row[STABILITY_TOTALS[name]]}{interval})"

    pooled = pool_stability(stability, balance)
    columns: ColumnSpecs = {
        "Model": "model",
        "Size": "size",
        "Balanced start never changes": partial(format_ratio, "never_changed"),
        "No change in the last half": partial(format_ratio, "stable"),
        **select_nonzero(pooled, {"Refused runs": "refused", "Settings left out": "omitted"}),
        **select_nonzero(pooled, {"Cut runs": "cut", "Filtered runs": "filtered", "No verdict %": "no_verdict_pct"}),
    }
    note = labels.join_sentences(
        "Of the runs that started balanced, those in which no tie ever changed; and of all runs, those in which none "
        "changed in the last half of the iterations.",
        pooled["stable_ci_low_pct"].count() and "A range after the counts is the 95% interval.",
        any(pooled["no_verdict"])
        and "A run that stopped early is not stable. A setting without a balance rate is left out of the two rates.",
    )
    return build_table("Stability (%), pooled over each model's settings.", pooled, columns, note, text_columns=2)
