"""The `compare` command: how two studies differ in their configs and in their runs."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from social_balance.analysis import comparisons, replication
from social_balance.analysis.config_difference import describe_config, list_differences
from social_balance.analysis.stored_study import StoredStudy, open_study
from social_balance.analysis.table import SETTING, TableRow
from social_balance.report.commands.columns import format_columns
from social_balance.report.labels import (
    BALANCED_OUTCOMES,
    MISSING_VALUE,
    format_count,
    format_difference,
    format_number,
    join_with_and,
)
from social_balance.simulation.surrogate.plan import list_fit_targets
from social_balance.utils.files import write_atomically

_MAX_VALUE_LENGTH = 200
_LEGEND = (
    "A and B are the percentages of runs that end balanced, and A − B is in points. “Same end” is the share of pairs "
    "whose last states have the same sign on every tie."
)
# What each conclusion means, as the end of a sentence that counts its settings.
_EXPLANATIONS = {
    comparisons.DIFFERENT: "the balance rates differ",
    comparisons.EQUAL: "the balance rates are equal",
    comparisons.UNCLEAR: "no difference is clear, and the interval shows how large one could be",
    comparisons.TOO_FEW_SEEDS: "there are too few pairs for any difference to be significant",
    comparisons.WITHIN_BOUNDS: "the runs that stopped early could account for the difference",
    replication.NO_RATE: "one of the studies has no finished run",
}


def _describe_surrogates(stored: StoredStudy) -> str:
    study = stored.results.study
    keys = dict.fromkeys(setting.model for setting in study.list_settings() if list_fit_targets(study, setting))
    return f" The runs of {join_with_and(keys)} use a fitted surrogate, not the model itself." if keys else ""


def _format_config_difference(a: StoredStudy, b: StoredStudy, models: dict[str, str]) -> str:
    config_a, config_b = describe_config(a), describe_config(b)
    for key_a, key_b in models.items():
        if key_a != key_b:
            for config, key in ((config_a, key_a), (config_b, key_b)):
                config["models"][f"{key_a}|{key_b}"] = config["models"].pop(key)
    lines = [
        f"  {key}: {' → '.join(textwrap.shorten(value, _MAX_VALUE_LENGTH) for value in values)}"
        for key, *values in list_differences(config_a, config_b)
    ]
    if not lines:
        return "The configs are equal in everything that can change a result."
    return "\n".join(["The configs differ, from A to B, in:", *lines])


def _format_row(row: TableRow) -> list[str]:
    model = row["model"] if row["model"] == row["model_b"] else f"{row['model']}|{row['model_b']}"
    setting = "/".join([model, *(row[axis] for axis in SETTING[1:])])
    runs = (
        f"{row[f'runs_{side}']:,}" + (f" ({n:,} stopped)" if (n := row[f"stopped_{side}"]) else "") for side in "ab"
    )
    rates = (format_number(row[f"balanced_{side}_pct"], ".1f") for side in "ab")
    same_end = MISSING_VALUE if row["same_end_pct"] is None else f"{row['same_end_pct']:.0f}%"
    return [setting, *runs, f"{row['pairs'] or 0:,}", *rates, format_difference(row), same_end, row["conclusion"]]


def _format_outcome_row(row: TableRow) -> list[str]:
    setting, *_, rate_a, rate_b, difference, _, _ = _format_row(row)
    return [setting, BALANCED_OUTCOMES.get(row["outcome"], "Heider's balance"), rate_a, rate_b, difference]


def _describe_rows(rows: list[TableRow]) -> Iterator[str]:
    """Yield the sentences below the table."""
    yield _LEGEND
    if any(row["ci_low_pct"] is not None for row in rows):
        yield "Intervals are at 95%, and allow for stopped runs. Conclusions use Holm's correction over all rows."
    if any(row["ci_low_pct"] is None and row["difference_pct"] is not None for row in rows):
        yield (
            "A difference without an interval covers every start, with one stored answer for each prompt. It has no "
            "sampling error, and holds for those answers."
        )
    if any(row["note"] == replication.UNPAIRED_NOTE for row in rows):
        yield "Where no starts are equal, as with other seeds, there are no pairs and the two samples are independent."


def compare_studies(path_a: Path, path_b: Path, output: Path | None) -> Iterator[str]:
    """Yield the paragraphs of the comparison of two study directories or archives. Write its table to `output`."""
    with open_study(path_a) as a, open_study(path_b) as b:
        models = replication.match_models(a.results.study.grid.model, b.results.study.grid.model)
        difference = _format_config_difference(a, b, models)
        settings_a, settings_b = replication.read_settings(a), replication.read_settings(b)
    for label, path, stored in (("A", path_a, a), ("B", path_b, b)):
        planned_count, cell_count = len(stored.results.study.list_cells()), len(stored.results.files)
        suffix = f" of its {planned_count:,} are finished" if cell_count < planned_count else ""
        yield f"{label} is {path}: {format_count(cell_count, 'cell')}{suffix}.{_describe_surrogates(stored)}"
    yield difference
    table = replication.compare_results(settings_a, settings_b, models)
    outcomes = replication.compare_results(settings_a, settings_b, models, replication.OTHER_OUTCOMES)
    if rows := list[TableRow](table.iter_rows(named=True)):
        header = ["setting", "runs in A", "runs in B", "pairs", "A", "B", "A − B", "same end", "conclusion"]
        yield format_columns([header, *map(_format_row, rows)])
        yield " ".join(_describe_rows(rows))
        for name, count in Counter(row["conclusion"] for row in rows).most_common():
            scope = "every setting" if count == len(rows) else f"{count:,} of {len(rows):,} settings"
            yield f"In {scope}, {_EXPLANATIONS[name]}."
        if differing := list[TableRow](outcomes.filter(conclusion=comparisons.DIFFERENT).iter_rows(named=True)):
            yield "The studies differ in how their runs balance:"
            yield format_columns([["setting", "outcome", "A", "B", "A − B"], *map(_format_outcome_row, differing)], 2)
    else:
        yield "The studies share no setting, so no runs are compared. Entries are matched by their names."
    for label, settings in (("A", settings_a), ("B", settings_b)):
        if rows and (count := len(settings) - len(rows)):
            yield f"Left out for lack of a counterpart: {format_count(count, 'setting')} of {label}."
    if output:
        with write_atomically(output) as temporary_path:
            definition = replace(replication.REPLICATION_TABLE, name=temporary_path.stem)
            definition.write(table.vstack(outcomes), temporary_path.parent)
        yield f"The table is in {output}."
