"""What the report says about the wording: the audit's result, or else its command and cost."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis import claims
from social_balance.analysis.measures.robustness import estimate_audit_usage, has_audit
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.entries.prompted import Variant
from social_balance.config.robustness_design import RobustnessDesign, has_prompts
from social_balance.config.schema import Study
from social_balance.report.labels import (
    format_count,
    format_share,
    format_short_label,
    format_signed,
    join_sentences,
    join_with_and,
)
from social_balance.report.tables.robustness import FACTOR_LABELS
from social_balance.report.text.headline import Finding

_QUESTION = "Does the result depend on the wording?"
_MAX_DESCRIBED_SETTINGS = 3  # those with the widest range


def _describe_cost(inputs: Inputs) -> str:
    request_count, token_count = (float(f"{count:.2g}") for count in estimate_audit_usage(inputs["cells"]))
    tokens = f" and {token_count:,.0f} prompt tokens" if token_count else ""
    return (
        "These results rest on one wording of the prompt, and small changes of wording can reverse them. "
        f"`social-balance run --target robustness` tests that, for about {request_count:,.0f} more requests{tokens}."
    )


def _describe_factors(row: TableRow) -> str:
    """Name the factor that passes the test, and the one that moves the rate most if that is another."""
    tested, largest = (FACTOR_LABELS.get(row[key]) for key in ("most_sensitive_factor", "largest_factor"))
    doubt = "the other differences between wordings" if row["exact"] else "chance"
    return join_sentences(
        tested and f"What mattered most was {tested}.",
        largest not in (None, tested)
        and f"Changing {largest} moved the rate most, by {row['largest_effect_pct']:.0f} points, but that does not "
        f"stand out from {doubt}.",
    )


def _describe_range(study: Study, row: TableRow) -> str:
    """Describe one row of robustness_summary.csv."""
    subject, factor = f"{format_short_label(study, row)}: ", FACTOR_LABELS.get(row["most_sensitive_factor"])
    if row["min_pct"] == row["max_pct"]:
        text = f"{subject}{format_share(row['min_pct'])} of runs balanced under every wording that gave a rate"
        return f"{text}, though {factor} changed the answers." if factor else f"{text}."
    low, high, mean = (format_share(row[name]) for name in ("min_pct", "max_pct", "mean_pct"))
    interval = f"95% interval {row['ci_low_pct']:.0f}% to {row['ci_high_pct']:.0f}%"
    text = f"{subject}over {row['variants']} wordings, {low} to {high} of runs balanced in the paper's sense"
    return join_sentences(f"{text}, and {mean} on average ({interval}).", _describe_factors(row))


def _describe_other_ranges(row: TableRow, variants: pl.DataFrame) -> Iterator[str]:
    """Describe the ranges of structural balance, if that differs from balance, and of the in-group gap."""
    variants = variants.filter(**{axis: row[axis] for axis in SETTING})
    if not (rates := variants["structural_pct"]).equals(variants["balanced_pct"]):
        shares = dict.fromkeys(format_share(rate) for rate in rates.drop_nulls().sort().gather([0, -1]))
        yield f"In Heider's stricter sense, {' to '.join(shares)} balanced."
    if row["min_gap_pct"] is not None:
        gaps = dict.fromkeys(format_signed(row[name], 0) for name in ("min_gap_pct", "max_gap_pct"))
        yield f"The in-group gap was {' to '.join(gaps)} points."


def _describe_claims(table: pl.DataFrame) -> str:
    held, reversed_count = (int((table["conclusion"] == status).sum()) for status in (claims.HOLDS, claims.REVERSES))
    if held == len(table):
        return f"All {len(table)} claims that were checked hold under every wording."
    text = f"Of {format_count(len(table), 'claim')} checked, {held or 'none'} held under every wording"
    return (
        f"{text}, and {reversed_count} reversed under at least one."
        if reversed_count
        else f"{text}, and none reversed."
    )


def _describe_recognition(summary: pl.DataFrame) -> str:
    totals = summary.group_by("model", maintain_order=True).agg(pl.sum("recognition_named", "recognition_asked"))
    prefix = "Asked separately which theory the prompt tests,"
    if not len(named := totals.filter(pl.col("recognition_named") > 0)):
        subject = "no model named" if len(totals) > 1 else "the model did not name"
        return f"{prefix} {subject} balance theory in any of {totals['recognition_asked'].sum()} answers."
    counts = [
        f"{model} in {count} of {total} answers" for model, count, total in named.head(_MAX_DESCRIBED_SETTINGS).rows()
    ]
    counts += [format_count(len(named) - len(counts), "other")] if len(named) > len(counts) else []
    return f"{prefix} balance theory was named by {join_with_and(counts)}. A model that knows it may be reciting it."


def _rank_by_range(summary: pl.DataFrame) -> pl.DataFrame:
    return summary.drop_nulls("min_pct").sort(pl.col("min_pct") - pl.col("max_pct"), maintain_order=True)


def _describe_audit(inputs: Inputs) -> Iterator[str]:
    summary, table = inputs["robustness_summary"], inputs["robustness_claims"]
    rated = _rank_by_range(summary)
    if len(rated) > _MAX_DESCRIBED_SETTINGS:
        yield f"Of {len(rated)} settings, these {_MAX_DESCRIBED_SETTINGS} have the widest range."
    for row in rated.head(_MAX_DESCRIBED_SETTINGS).to_dicts():
        yield join_sentences(_describe_range(inputs["study"], row), *_describe_other_ranges(row, inputs["robustness"]))
    if unrated_count := inputs["robustness"]["balanced_pct"].null_count():
        yield f"In {unrated_count} of {len(inputs['robustness'])} wordings, answers without a verdict left no rate."
    if len(table):
        yield _describe_claims(table)
    yield _describe_recognition(summary)


def list_findings(inputs: Inputs) -> Iterator[Finding]:
    if has_audit(inputs["paths"]):
        yield Finding(_QUESTION, list(_describe_audit(inputs)))
    elif has_prompts(inputs["study"]) and inputs["balance"]["balanced_pct"].count():
        yield Finding(_QUESTION, [_describe_cost(inputs)])


def summarize_wording(inputs: Inputs) -> str:
    """Return the first screen's paragraph: the audit's widest range and the fate of its claims, or else its cost."""
    if not has_audit(inputs["paths"]):
        return " ".join(sentence for finding in list_findings(inputs) for sentence in finding.sentences)
    rated, table = _rank_by_range(inputs["robustness_summary"]), inputs["robustness_claims"]
    return join_sentences(
        "The study was repeated with other wordings of the prompt.",
        len(table) and _describe_claims(table),
        len(rated) > 1 and f"This is the widest of {len(rated)} ranges.",
        *(_describe_range(inputs["study"], row) for row in rated.head(1).to_dicts()),
    )


def describe_audit(study: Study) -> Iterator[str]:
    """Yield the sentences of the Methods text about the robustness audit."""
    settings = RobustnessDesign(study).settings
    variants = [variant for setting_variants in settings.values() for variant in setting_variants]
    factors = (FACTOR_LABELS[factor] for factor in Variant._fields if any(getattr(item, factor) for item in variants))
    counts = " to ".join(map(str, sorted({function(map(len, settings.values())) for function in (min, max)})))
    yield (
        f"Each setting of {join_with_and(dict.fromkeys(setting.model for setting in settings))} was run under {counts} "
        f"wordings, the original included, in a fractional factorial design over {join_with_and(factors)}."
    )
    yield (
        "Each factor was tested for an effect on the verdicts by an F test against the remaining variation between "
        "wordings, with Huynh and Feldt's and Bonferroni's corrections, at the 1% level. The interval of the mean rate "
        "treats the wordings as a random sample."
    )
