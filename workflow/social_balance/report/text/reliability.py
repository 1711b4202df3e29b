"""Sentences on how far a balance rate can be trusted: its interval, stopped runs, repeatability and near ties."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis.near_ties import NEAR_TIE_PROBABILITY
from social_balance.analysis.table import SETTING
from social_balance.config.schema import Study
from social_balance.report.labels import (
    compute_loss_fraction,
    count_stopped_runs,
    format_count,
    format_share,
    join_with_and,
    quote_text,
    sum_counts,
)
from social_balance.report.text.entries import name_entries
from social_balance.report.text.outcomes import OutcomeSummary

RATE_NAMES = {"structural": "Heider's balance", "factions": "camps", "balanced": "balance of any kind"}


def format_range(low: float, high: float) -> str:
    """Format a range of percentages, with decimals if both limits would otherwise read the same."""
    limits = format_share(low), format_share(high)
    return f"{low:.2f}% to {high:.2f}%" if limits[0] == limits[1] else " to ".join(limits)


def _describe_ranges(ranges: dict[str, tuple[float, float]]) -> str:
    """Return a phrase for the range of each outcome. Equal ranges are stated once."""
    names: dict[str, list[str]] = {}
    for outcome, limits in ranges.items():
        names.setdefault(format_range(*limits), []).append(RATE_NAMES[outcome])
    if len(names) == 1:
        return f"{next(iter(names))} for each of these rates"
    return "; ".join(f"{text} for {join_with_and(outcomes)}" for text, outcomes in names.items())


def describe_stop_bounds(summary: OutcomeSummary) -> Iterator[str]:
    if stopped := summary.stopped_pct:
        ranges = {outcome: (rate := summary.get_rate(outcome), rate + stopped) for outcome in RATE_NAMES}
        yield f"Such runs count as not balanced. Had they finished, the bounds would be {_describe_ranges(ranges)}."


def describe_sampling_error(study: Study, summary: OutcomeSummary) -> Iterator[str]:
    """Yield the intervals, or why there are none, and the outcome of the repeat check where it matters."""
    members = study.get_model_members(summary.model)
    checks = {("The model" if len(members) == 1 else f"“{key}”"): entry.repeatability for key, entry in members.items()}
    if ranges := {outcome: limits for outcome in RATE_NAMES if (limits := summary.compute_interval(outcome))}:
        yield f"The 95% interval is {_describe_ranges(ranges)}."
        for name, check in checks.items():
            if check.differed:
                repeated = f"{check.differed:,} of {format_count(check.compared, 'prompt')}"
                yield f"{name} does not repeat itself: asked again, it changed its sign for {repeated}."
            elif check.refuses_temperature:
                yield f"{name} answers at random, since its host refuses temperature 0."
        if summary.rated["draw_error_pct"].count():
            yield f"The runs reuse {study.draws} answers to each prompt. Raising `draws` would narrow the interval."
        return
    is_triad = study.get_initializer(summary.size).is_all_triads
    if not summary.is_exact:
        yield "Each prompt was answered once. It was not checked that the model would answer the same again,"
        yield "so these rates hold for the stored answers alone."
    elif is_triad:
        yield "These rates are exact, since nothing was drawn at random."
    else:
        copies = ", so every seed gives the same runs and they count once" if len(study.grid.seed) > 1 else ""
        yield f"Nothing was drawn at random{copies}. The result holds for this network alone."
    for name, check in checks.items() if summary.is_exact else []:
        yield f"{name} gave the same sign again for the {format_count(check.compared, 'prompt')} that were asked twice."


def summarize_repeatability(study: Study) -> str:
    """Return a sentence on the least favorable outcome of the repeat check, over all models at temperature 0."""
    entries = {key: entry for model in study.grid.model for key, entry in study.get_model_members(model).items()}
    checks = {key: entry.repeatability for key, entry in entries.items() if entry.reuses_answers}

    def name_models(names: list[str]) -> str:
        is_one_model = len(names) == len(entries) and len({entry.name for entry in entries.values()}) == 1
        return "the model" if is_one_model else name_entries(study, names)

    if sampled := [key for key, check in checks.items() if check.is_sampled]:
        return f"The answers of {name_models(sampled)} vary when a prompt is repeated, which the intervals allow for."
    if unchecked := [key for key, check in checks.items() if not check.has_passed]:
        return f"It was not checked whether {name_models(unchecked)} would give the same answers again."
    return f"When some prompts were asked twice, {name_models(list(checks))} gave the same signs." if checks else ""


def summarize_losses(balance: pl.DataFrame) -> str:
    """Return a sentence on the model that lost the most runs or verdicts, or "" if every answer had a verdict."""
    totals = [sum_counts(rows) for rows in balance.partition_by("model")]
    counts = max(totals, key=compute_loss_fraction)
    if not counts["no_verdict"]:
        return ""
    owner = f" of {quote_text(counts['model'])}" if totals[1:] else ""
    share = format_share(100 * counts["no_verdict"] / counts["updates"])
    text = f"No new sign could be read in {share} of the answers{owner}"
    if stopped_count := count_stopped_runs(counts):
        return f"{text}, so {format_share(100 * stopped_count / counts['runs'])} of the runs stopped early."
    return f"{text}, and those ties stayed as they were."


def describe_near_ties(summary: OutcomeSummary, exact: pl.DataFrame | None) -> Iterator[str]:
    """Yield the range of the balance rate if near-tied verdicts flip. `exact` is exact.csv, if the study has it."""
    probed = summary.rated.clear() if exact is None else exact.join(summary.rated, SETTING, "semi")
    is_probed = (
        not probed.is_empty() and not probed["near_tie_low_pct"].has_nulls() and len(probed) == len(summary.rated)
    )
    rows = probed if is_probed else summary.rated
    if rows["near_tie_low_pct"].has_nulls():
        return
    low, high = rows.select("near_tie_low_pct", "near_tie_high_pct").mean().row(0)
    verdicts = f"the verdicts that the model was unsure of (with a probability under {NEAR_TIE_PROBABILITY:.0%})"
    if low == high:
        yield f"The rate of balance does not depend on {verdicts}."
    else:
        movement = "would range from" if is_probed else "could be anywhere from"
        yield f"If {verdicts} flipped, the rate of balance {movement} {format_range(low, high)}."
