"""The report's finding on whether each surrogate can stand for its model."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis.measures.surrogates import MAX_RUN_DIFFERENCE_PCT, SURROGATES
from social_balance.analysis.registry import Inputs
from social_balance.report.labels import format_count, format_share, join_with_and, quote_text
from social_balance.report.text.headline import Finding


def _format_share_range(shares: pl.Series) -> str:
    ordered = shares.drop_nulls().sort()
    return " to ".join(dict.fromkeys(map(format_share, ordered[[0, -1]])))


def _describe_surrogate(rows: pl.DataFrame) -> Iterator[str]:
    """Describe one surrogate's rows of surrogates.csv."""
    surrogate, model = quote_text(rows["kind"][0]), quote_text(rows["imitates"][0])
    text = f"{surrogate} is a surrogate: a rule fitted to the verdicts of {model}, which runs without that model."
    if rows["agreement_pct"].count():
        text += (
            f" On ties that it was not fitted to, it agreed with the model on "
            f"{_format_share_range(rows['agreement_pct'])}. The baseline, which always gives the model's most frequent "
            f"verdict, scores {_format_share_range(rows['baseline_pct'])}."
        )
    yield text
    if len(failed := rows.filter(valid=False)):
        extent = "" if len(rows) == 1 else f" in {len(failed)} of {format_count(len(rows), 'setting')}"
        yield (
            f"It failed its validation{extent}: {join_with_and(failed['note'].unique(maintain_order=True))}. "
            f"{'Those results' if extent else 'Its results'} describe the fitted rule, and say nothing about {model}."
        )
    if len(passed := rows.filter(valid=True)):
        extent = f" in the other {format_count(len(passed), 'setting')}" if len(failed) else ""
        yield (
            f"It passed its validation{extent}: it beat the baseline, and in small groups its runs ended within "
            f"{MAX_RUN_DIFFERENCE_PCT} points of the model's own. Its results predict what {model} would do."
        )
    if len(shortened := passed.filter(pl.col("prompt_agents") < pl.col("group_agents"))):
        limit = shortened["prompt_agents"].sort()[-1]
        yield f"No prompt named more than {limit} agents, so for larger groups that prediction is an extrapolation."


def list_findings(inputs: Inputs) -> Iterator[Finding]:
    if SURROGATES.is_applicable(inputs["study"]):
        for rows in inputs["surrogates"].partition_by("kind"):
            question = f"Can {quote_text(rows['kind'][0])} stand for {quote_text(rows['imitates'][0])}?"
            yield Finding(question, list(_describe_surrogate(rows)))
