"""The report's findings on size and on other numeric parameters."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis import transitions
from social_balance.analysis.measures.surrogates import list_invalid_settings
from social_balance.analysis.parameters import AGENTS, list_curves
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import TableRow
from social_balance.report.labels import format_share, join_sentences
from social_balance.report.text.headline import Finding

OUTCOME_NAMES = {"positive_pct": "positive ties", "balanced_triads_pct": "balanced triads"}
_MAX_LISTED = 3
_NO_TRANSITION = "The runs show no transition, or abrupt change."
_NO_TRANSITION_SENTENCES = {
    transitions.TOO_FEW_LEVELS: f"Testing for an abrupt change needs at least {transitions.MIN_LEVELS} values.",
    transitions.TOO_FEW_SEEDS: "There are too few runs to tell whether the change is abrupt: add seeds.",
    transitions.AT_EDGE: "The change is steepest at the edge of this range, so any abrupt change may lie beyond it.",
}


def format_parameter(parameter: str) -> str:
    return "the number of agents" if parameter == AGENTS else f"`{parameter}`"


def format_location(value: float) -> str:
    """Format a value of a parameter with three significant digits, and never with an exponent above 1."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _describe_transition(row: TableRow) -> str:
    estimate, low, high = (format_location(row[name]) for name in ("estimate", "ci_low", "ci_high"))
    return (
        f"For “{row['fixed']}”, there is a transition, or abrupt change, where {format_parameter(row['parameter'])} is "
        f"about {estimate}: between {low} and {high}, the share of {OUTCOME_NAMES[row['outcome']]} goes from "
        f"{format_share(row['before_pct'])} to {format_share(row['after_pct'])}."
    )


def _describe_ends(row: TableRow) -> str:
    unit = " agents" if row["parameter"] == AGENTS else ""
    first, last = (f"{format_share(row[f'{end}_pct'])} at {row[f'{end}_value']:,g}{unit}" for end in ("first", "last"))
    return (
        f"For “{row['fixed']}”, the share of {OUTCOME_NAMES[row['outcome']]} at the end of a run is {first} and {last}."
    )


def _describe_parameter(rows: pl.DataFrame) -> list[str]:
    """Describe one parameter's rows of transitions.csv: its transitions, or else each series' largest change."""
    if len(found := rows.drop_nulls("estimate").unique("fixed", keep="first", maintain_order=True)):
        sentences = list(map(_describe_transition, found.head(_MAX_LISTED).to_dicts()))
        if (curve_count := rows["fixed"].n_unique()) > len(sentences):
            sentences.append(f"In all, {len(found)} of {curve_count} series of settings show one.")
        return sentences
    change = (pl.col("last_pct") - pl.col("first_pct")).abs()
    largest = rows.filter(change == change.max().over("fixed")).unique("fixed", keep="last", maintain_order=True)
    sentences = []
    if len(largest) > _MAX_LISTED:
        sentences.append(f"Of {len(largest)} series of settings, this one differs most between its two ends.")
        largest = largest.sort(change, maintain_order=True).tail(1)
    notes = (_NO_TRANSITION_SENTENCES.get(note, _NO_TRANSITION) for note in largest["note"])
    return [join_sentences(*sentences, *map(_describe_ends, largest.to_dicts())), *dict.fromkeys(notes)]


def list_findings(inputs: Inputs) -> Iterator[Finding]:
    """Yield a finding for each varied parameter, without the series of a surrogate that failed its validation."""
    if not (curves := list_curves(inputs["study"])):
        return
    invalid_settings = list_invalid_settings(inputs)
    for rows in inputs["transitions"].filter(pl.col("levels") > 1).partition_by("parameter"):
        parameter = rows["parameter"][0]
        invalid = [
            curve.fixed for curve in curves if curve.parameter == parameter and invalid_settings & curve.values.keys()
        ]
        valid_rows = rows.filter(~pl.col("fixed").is_in(invalid))
        sentences = _describe_parameter(valid_rows) if len(valid_rows) else []
        if invalid:
            subject = f"“{invalid[0]}”" if len(invalid) == 1 else f"{len(invalid)} series of settings"
            sentences.append(f"No conclusion is drawn for {subject}, because the surrogate failed its validation.")
        yield Finding(f"How does the outcome depend on {format_parameter(parameter).strip('`')}?", sentences)
