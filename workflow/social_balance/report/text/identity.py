"""The report's answer to whether factions follow the agents' attributes or the network, and their Methods text."""

from collections.abc import Callable, Iterator

import polars as pl

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL
from social_balance.analysis.measures.attributes import CONFLICT, GAP, MATCH
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.attribute_values import get_attributes, has_attributes, is_drawn_from_seed
from social_balance.config.schema import Study
from social_balance.report.labels import (
    format_share,
    format_short_label,
    format_signed,
    group_values,
    join_with_and,
    quote_text,
)
from social_balance.report.text.headline import Finding

QUESTION = "Do factions follow who the agents are, or the network?"
_MAX_PARAGRAPHS = 4


def _is_significant(row: TableRow) -> bool:
    return row["p_holm"] is not None and row["p_holm"] < SIGNIFICANCE_LEVEL


def get_conflict_winner(conflict: TableRow | None) -> str | None:
    """Return "identity" or "balance" if the row `conflict` of identity.csv shows that it wins most conflicts."""
    if conflict is None or conflict["ci_low_pct"] is None:
        return None
    if conflict["ci_low_pct"] > 50 and _is_significant(conflict):
        return "identity"
    return "balance" if conflict["ci_high_pct"] < 50 else None


def _format_interval(row: TableRow, format_bound: Callable[[float, int], str]) -> str:
    """Format the interval of `row` in parentheses, with a decimal place if its bounds would round alike."""
    if (low := row["ci_low_pct"]) is None:
        return ""
    digits = int(round(low) == round(high := row["ci_high_pct"]))
    return f" (95% interval {format_bound(low, digits)} to {format_bound(high, digits)})"


def _get_verdict(gap: TableRow, first: TableRow) -> str:
    """Return the conclusion from the last gap. A gap that the start `first` already had is not the agents' doing."""
    name, value = gap["attribute"], gap["value_pct"]
    if not _is_significant(gap):
        return f"there is no clear sign that ties follow {name}"
    started_divided = first["ci_low_pct"] is not None and first["p_value"] < SIGNIFICANCE_LEVEL
    is_unchanged = started_divided and first["ci_low_pct"] <= value <= first["ci_high_pct"]
    if value > gap["shuffled_pct"]:
        return f"ties stayed as divided by {name} as they started" if is_unchanged else f"ties ended divided by {name}"
    return (
        f"ties did not come to follow {name}" if is_unchanged else f"ties ended friendlier across {name} than within it"
    )


def _describe_gap(gap: TableRow, first: TableRow, last: TableRow) -> str:
    """Describe the last gap. `first` and `last` are the first and the last row of attributes.csv."""
    name = gap["attribute"]
    if gap["value_pct"] is None:
        cause = "there are no ties both within and between its groups" if gap["count"] else "no run finished"
        return f"the effect of {name} cannot be measured, since {cause}."
    within, between = (format_share(last[column]) for column in ("within_pct", "between_pct"))
    low, high, start = gap["ci_low_pct"], gap["ci_high_pct"], first["gap_pct"]
    interval = _format_interval(gap, format_signed)
    text = (
        f"{_get_verdict(gap, first)}. At the end, {within} of ties within a group were positive, and {between} of "
        f"those between groups: a gap of {format_signed(gap['value_pct'], 0)} points{interval}"
        f"{'' if start is None else f', from {format_signed(start, 0)} at the start'}."
    )
    if low is None or _is_significant(gap) != (low <= 0 <= high):
        return text
    if _is_significant(gap):
        return f"{text} Shuffled groups rarely give such a gap, but more seeds are needed to tell its size."
    return f"{text} Shuffled groups give such a gap too often to rule out chance."


def _describe_conflict(conflict: TableRow) -> str:
    name = conflict["attribute"]
    if conflict["value_pct"] is None:
        return f"Too few updates set {name} against the network to tell which wins."
    verdicts = {"identity": f"{name} won", "balance": "the network won", None: "neither clearly won"}
    interval = _format_interval(conflict, lambda bound, digits: f"{bound:.{digits}f}%")
    return (
        f"Where {name} and the network of friends and enemies called for opposite signs, "
        f"{verdicts[get_conflict_winner(conflict)]}: the agents sided with {name} "
        f"{format_share(conflict['value_pct'])} of the time{interval}."
    )


def _describe_attribute(study: Study, summaries: pl.DataFrame, gaps: pl.DataFrame) -> str:
    """Describe one attribute in one setting, given its rows of identity.csv and attributes.csv."""
    rows = {row["measure"]: row for row in summaries.iter_rows(named=True)}
    gap, match, conflict = rows[GAP], rows.get(MATCH), rows.get(CONFLICT)
    control = "" if gap["public"] else f", where each agent knows only its own {gap['attribute']}"
    outcome = _describe_gap(gap, gaps.row(0, named=True), gaps.row(-1, named=True))
    sentences = [f"With {format_short_label(study, gap)}{control}, {outcome}"]
    if match and _is_significant(match):
        scale = "on a scale from 0 (chance) to 100 (identical)"
        sentences.append(f"The final factions match the groups at {match['value_pct']:.0f}, {scale}.")
    if conflict and gap["public"]:
        sentences.append(_describe_conflict(conflict))
    return " ".join(sentences)


def list_findings(inputs: Inputs) -> Iterator[Finding]:
    """Yield a paragraph for each of the first settings and attributes."""
    if not has_attributes(study := inputs["study"]):
        return
    keys = [*SETTING, "attribute"]
    summaries, gaps = (inputs[name].partition_by(keys, as_dict=True) for name in ("identity", "attributes"))
    # Each entry's first setting comes before any entry's second, so that a control stays beside its treatment.
    ranks = {
        key: rank
        for group in group_values((key[0], key) for key in summaries).values()
        for rank, key in enumerate(group)
    }
    shown = sorted(summaries, key=ranks.__getitem__)[:_MAX_PARAGRAPHS]
    sentences = [_describe_attribute(study, summaries[key], gaps[key]) for key in shown]
    if omitted_count := len(summaries) - len(shown):
        sentences.append(f"The table of attributes has the other {omitted_count}.")
    yield Finding(QUESTION, sentences)


def describe_attributes(study: Study) -> Iterator[str]:
    """Yield the Methods sentences on the attributes."""
    clauses = []
    for setting in study.list_settings():
        for name, attribute in get_attributes(study, setting.model).items():
            shares = ":".join(f"{share:g}" for share in attribute.values.values())
            origin = "taken from the study's input"
            if is_drawn_from_seed(study, setting, name):
                origin = "assigned at random from the seed" + (f" in the ratio {shares}" if shares else "")
            details = [", ".join(attribute.values), origin, "with labels exchanged" if attribute.swap else ""]
            audience = (
                "was told only its own"
                if attribute.private
                else "was told its own and that of every agent that its prompt mentioned"
            )
            clauses.append(
                (f"had a {quote_text(name)} ({'; '.join(filter(None, details))}), and {audience}", setting.model)
            )
    for clause, models in group_values(clauses).items():
        yield f"In {join_with_and(map(quote_text, dict.fromkeys(models)))}, each agent {clause}."
    if clauses:
        yield (
            "The gap between the shares of positive ties within and between groups has a jackknife interval, and was "
            "tested by permuting the attribute over the agents."
        )
