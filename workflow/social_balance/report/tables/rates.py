"""The formatted table of each setting's balance rates, beside their baselines."""

from functools import partial

import polars as pl

from social_balance.analysis.table import SETTING, TableRow
from social_balance.report import labels
from social_balance.report.labels import format_interval
from social_balance.report.tables import common
from social_balance.report.tables.common import NO_VERDICT_COLUMN, ColumnSpecs, select_nonzero
from social_balance.report.tables.formatted_table import FormattedTable

_OUTCOME_LABELS = {"structural": "Heider's balance", "factions": "Camps", "balanced": "Any balance"}


def build_rates_table(balance: pl.DataFrame, chance: pl.DataFrame) -> FormattedTable:
    """Build the table of each setting's rates, each with its baseline."""
    null_rows = {(*(row[axis] for axis in SETTING), row["outcome"]): row for row in chance.to_dicts()}

    def compute_rate(outcome: str, row: TableRow) -> float | None:
        return None if row["balanced_pct"] is None else 100 * row[outcome] / row["runs"]

    def format_chance(outcome: str, row: TableRow) -> str:
        null = null_rows[*(row[axis] for axis in SETTING), outcome]
        return f"{null['mean_pct']:.1f} ({null['low_pct']:.1f} to {null['high_pct']:.1f})"

    columns: ColumnSpecs = {"Runs": "runs"}
    for outcome, label in _OUTCOME_LABELS.items():
        columns |= {(label, "%"): partial(compute_rate, outcome), (label, "Chance %"): partial(format_chance, outcome)}
    columns["Any balance", "95% interval"] = lambda row: (
        format_interval(row) or ("exact" if row["exact"] and row["balanced_pct"] is not None else None)
    )
    columns |= {"All friends %": partial(compute_rate, "all_positive")}
    columns |= {"All enemies %": partial(compute_rate, "all_negative")}
    columns |= select_nonzero(balance, {"Refused": "refused", "Cut": "cut", "Filtered": "filtered"} | NO_VERDICT_COLUMN)
    if has_stopped_runs := any(map(labels.count_stopped_runs, balance.to_dicts())):
        columns["At most %"] = "upper_bound_pct"
    rated = balance.drop_nulls("balanced_pct")
    note = labels.join_sentences(
        "Chance: the mean rate of agents that answer at random, and of their lowest and highest 5%. They keep one "
        "random answer for each prompt, except beside a rule that is itself random, where they toss a coin.",
        rated["ci_low_pct"].count() and "The intervals are Wilson's.",
        rated["draw_error_pct"].count() and "They are wider where runs share their answers.",
        any(rated["exact"]) and "Exact: nothing was drawn at random, and any language model repeated its answers.",
        any(rated["ci_low_pct"].is_null() & ~rated["exact"])
        and "A rate has no interval if each prompt was answered once, with no check that the model repeats itself.",
        rated["note"].count() and "Seeds that give the same runs count once.",
        any(balance["no_verdict"]) and "No verdict: a share of the updates.",
        has_stopped_runs and "At most: the rate if every run that stopped early had ended balanced.",
    )
    frame = common.deduplicate_counts(balance, balance)
    return common.build_setting_table("Balance by setting, with intervals and baselines.", frame, columns, note)
