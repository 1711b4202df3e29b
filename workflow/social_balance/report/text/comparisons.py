"""Sentences on the paired comparisons between settings."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis.comparisons import DIFFERENT, EQUAL, TOO_FEW_SEEDS, UNCLEAR, WITHIN_BOUNDS
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import TableRow
from social_balance.config.schema import Study
from social_balance.report.labels import format_share, format_signed, format_size, join_sentences, quote_text
from social_balance.report.tables import comparisons as tables
from social_balance.report.text.outcomes import describe_surrogate


def _describe_largest_difference(study: Study, row: TableRow, is_only: bool) -> Iterator[str]:
    axis, sign = row["axis"], 1 if row["difference_pct"] > 0 else -1
    higher, lower = map(quote_text, [row[axis], row[f"{axis}_b"]][::sign])
    yield f"The {'' if is_only else 'largest '}difference: {higher} was {abs(row['difference_pct']):.0f} points above"
    yield f"{lower} ({tables.format_shared_axes(row)})."
    if tables.format_bounds(row):
        low, high = sorted(abs(row[f"bound_{side}_pct"]) for side in ("low", "high"))
        yield f"Had the runs that stopped early finished, it would be {low:.0f} to {high:.0f} points."
    for model in dict.fromkeys([row["model"], row["model_b"]]):
        if surrogate := describe_surrogate(study, model):
            yield f"{quote_text(model)} is {surrogate}."


def _describe_axis(study: Study, axis: str, pairs: pl.DataFrame) -> Iterator[str]:
    """Yield a sentence for each conclusion among the `pairs` that differ in `axis`."""

    def select_pairs(*conclusions: str) -> tuple[pl.DataFrame, str]:
        subset = pairs.filter(pl.col("conclusion").is_in(conclusions))
        return subset, f" in {len(subset):,} of {len(pairs):,} pairs of settings" if len(pairs) > 1 else ""

    different, count = select_pairs(DIFFERENT)
    if len(different):
        yield f"The {axis} changed the balance rate{count}."
        yield from _describe_largest_difference(study, different.row(0, named=True), len(different) == 1)
    similar, count = select_pairs(EQUAL, UNCLEAR)
    if len(similar) and not len(different):
        count = f" in any of {len(pairs):,} pairs of settings" if count and len(similar) == len(pairs) else count
        qualifier = "clear " if UNCLEAR in similar["conclusion"] else ""
        yield f"The {axis} made no {qualifier}difference to the balance rate{count}."
    underpowered, count = select_pairs(TOO_FEW_SEEDS)
    if len(underpowered):
        yield f"There are too few seeds to tell whether the {axis} matters{count}:"
        yield f"even the largest possible difference needs {max(underpowered['required_seeds'])} seeds to be clear."
    bounded, count = select_pairs(WITHIN_BOUNDS)
    if len(bounded):
        example = "" if len(bounded) == 1 else " in one pair"
        yield f"Runs that stopped early leave open whether the {axis} matters{count}: had they finished, the difference"
        yield f"could be {tables.format_bounds(bounded.row(0, named=True), 0)} points{example}."
    if any(pairs["p_value"].is_null() & ~pairs["exact"]):
        yield "Where it was not checked that the model repeats itself, a difference holds for the stored answers alone."


def describe_comparisons(inputs: Inputs) -> list[str]:
    """For each varied axis, state in how many pairs it changed the balance rate, and the largest difference."""
    study = inputs["study"]
    pairs = tables.rank_pairs(study, inputs["comparisons"]).partition_by("axis", as_dict=True)
    return [" ".join(_describe_axis(study, axis, pairs[axis,])) for axis in tables.COMPARED_AXES if (axis,) in pairs]


def _qualify_difference(difference: TableRow) -> str:
    if seed_count := difference["required_seeds"]:
        return f"There are too few seeds for a clear difference, which needs {seed_count}."
    return "" if difference["conclusion"] == DIFFERENT else "That is no clear difference."


def describe_conversation_effect(inputs: Inputs) -> list[tuple[str, str]]:
    """Return (model, paragraph) for each paired difference between a conversation and another mechanism."""
    paragraphs = []
    for talk, other, difference in tables.pair_conversations(inputs["study"], inputs["balance"], inputs["comparisons"]):
        if difference and difference["ci_low_pct"] is not None:
            low, high = (format_signed(difference[f"ci_{side}_pct"], 0) for side in ("low", "high"))
            bounds = tables.format_bounds(difference, 0)
            paragraph = join_sentences(
                f"From equal starting states ({talk['interaction']}, {format_size(talk['size'])}), "
                f"{format_share(talk['balanced_pct'])} of runs ended balanced with talk, and "
                f"{format_share(other['balanced_pct'])} "
                f"when the agents were told the ties instead ({other['mechanism']}).",
                bounds and f"Had the runs that stopped early finished, the difference could be {bounds} points.",
                f"The 95% interval of the difference is {low} to {high} points.",
                _qualify_difference(difference),
            )
            paragraphs.append((talk["model"], paragraph))
    return paragraphs
