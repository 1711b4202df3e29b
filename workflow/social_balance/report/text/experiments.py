"""The findings on sweeps and on the drivers of verdicts, and the list of all experiments' findings."""

from collections.abc import Collection, Iterator

import polars as pl

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL
from social_balance.analysis.measures.effects import CLEAR, NO_EFFECT, TOO_FEW_SEEDS, UNCLEAR, WITHIN_BOUNDS
from social_balance.analysis.registry import MEASURES, Inputs
from social_balance.analysis.table import TableRow
from social_balance.config.schema import Study
from social_balance.report import labels
from social_balance.report.labels import format_count, format_share, format_short_label, join_sentences, join_with_and
from social_balance.report.tables.experiments import format_effect_range, format_sweep
from social_balance.report.text.events import describe_recovery
from social_balance.report.text.prediction import describe_prediction
from social_balance.report.text.truncation import join_truncated, limit_sentences

# By measure name.
HEADINGS = {
    "effects": "The varied options",
    "recovery": "The events",
    "prediction": "The next wave",
    "drivers": "What drives a verdict in a group",
}
_EFFECT_TEMPLATES = {
    "balanced_pct": "the balance rate by {} points",
    "balanced_triads_pct": "the share of balanced triads by {} points",
    "frustration": "frustration by {} ties",
}
_SOURCE_PHRASES = {
    "earlier": "the tie's earlier sign",
    "reverse": "the other's tie in return",
    "paths": "how the two stand with all third agents",
    "first_fact": "the first fact shown",
    "last_fact": "the last fact shown",
    "first_path": "whether the two agree about the first third agent shown",
    "last_path": "whether the two agree about the last third agent shown",
    "same_group": "whether the two are in the same group",
}
_MAX_SENTENCES = 8
_MIN_ACCURACY_GAIN, _ACCURACY_TOLERANCE = 5, 1  # in percentage points of held-out accuracy


def _format_effect(row: TableRow) -> str:
    return _EFFECT_TEMPLATES[row["outcome"]].format(labels.format_difference(row, suffix=""))


def _format_level(row: TableRow) -> str:
    return f"setting {row['factor']} to “{row['level']}” in place of “{row['reference']}”"


def _describe_level_losses(effect: TableRow) -> Iterator[str]:
    for column, phrase in {"stopped_pct": "runs stopped early", "no_verdict_pct": "answers held no verdict"}.items():
        level, reference = (effect[f"{side}_{column}"] or 0 for side in ("level", "reference"))
        if level or reference:
            yield f"With “{effect['level']}”, {format_share(level)} of {phrase}, against {format_share(reference)}."


def _describe_uncorrected_effect(effects: pl.DataFrame) -> Iterator[str]:
    """Name the strongest effect that is significant only before Holm's correction, lest it read as no effect."""
    ranked = effects.sort("p_value", -pl.col("difference").abs(), maintain_order=True)
    for row in ranked.filter(pl.col("p_value") < SIGNIFICANCE_LEVEL).head(1).iter_rows(named=True):
        yield f"Yet {_format_level(row)} moved {_format_effect(row)},"
        yield "which is unclear only once the number of tests is allowed for. More seeds would tell."


def _describe_reversal(effect: TableRow) -> str:
    template, low, high = _EFFECT_TEMPLATES[effect["outcome"]], effect["min_difference"], effect["max_difference"]
    return (
        f"{_format_level(effect)} works in opposite directions. It moves {template.format(labels.format_signed(low))} "
        f"with {effect['min_setting']}, but by {labels.format_signed(high)} with {effect['max_setting']}."
    )


def _describe_level(effects: pl.DataFrame) -> str:
    """Describe one level's `effects`, each of which is clear or reverses."""
    is_reversal, row = pl.col("reverses").fill_null(False), effects.row(0, named=True)
    reversals, changes = effects.filter(is_reversal).head(1).to_dicts(), effects.filter(~is_reversal).to_dicts()
    subject = "On average it moves" if reversals else f"{_format_level(row)} moves"
    sentences = [*map(_describe_reversal, reversals)]
    sentences += [f"{subject} {join_with_and(map(_format_effect, changes))}."] if changes else []
    for bounded in effects.drop_nulls("bound_low").head(1).to_dicts():
        change = _EFFECT_TEMPLATES[bounded["outcome"]].format(format_effect_range(bounded, "bound_low", "bound_high"))
        sentences.append(f"However the stopped runs would have ended, it moves {change}.")
    return join_sentences(*sentences, *_describe_level_losses(row))


def _describe_open_factors(effects: pl.DataFrame, conclusion: str) -> str:
    """Describe the factors in `effects`, none of which has a clear effect, for the reason `conclusion`."""
    factors, matching = join_with_and(dict.fromkeys(effects["factor"])), effects.filter(conclusion=conclusion)
    row = matching.row(0, named=True)
    if conclusion == WITHIN_BOUNDS:
        change = _EFFECT_TEMPLATES[row["outcome"]].format(format_effect_range(row, "bound_low", "bound_high"))
        text = f"no effect of {factors} can be named, because runs stopped early. Depending on how they would have "
        return join_sentences(f"{text}ended, {_format_level(row)} moves {change}.", *_describe_level_losses(row))
    if conclusion == TOO_FEW_SEEDS:
        seeds, required = format_count(row["seeds"], "seed"), max(matching["required_seeds"])
        text = f"too few seeds to test the effect of {factors} on balance."
        return f"{text} With {seeds} no effect could be clear: run at least {required}."
    if conclusion == NO_EFFECT:
        scope = ", on average" if any(matching["max_difference"]) else ""
        return f"{factors} had no effect on balance or frustration{scope}."
    seeds = format_count(max(matching["seeds"]), "seed")
    sentence = f"over {seeds}, no clear effect was found for {factors}, on balance or on frustration."
    return join_sentences(sentence, *_describe_uncorrected_effect(matching))


def describe_effects(inputs: Inputs) -> Iterator[str]:
    """Yield a sentence for each level with a clear effect or a reversal, and then those for the other factors."""
    for effects in inputs["effects"].partition_by("sweep", "size", "model"):
        label, found = (
            format_sweep(effects.row(0, named=True)),
            effects.filter((pl.col("conclusion") == CLEAR) | pl.col("reverses")),
        )
        yield from (f"{label}: {_describe_level(level)}" for level in found.partition_by("factor", "level"))
        remaining = effects.filter(~pl.col("factor").is_in(found["factor"].to_list()))
        for conclusion in (WITHIN_BOUNDS, TOO_FEW_SEEDS, UNCLEAR, NO_EFFECT):
            has_conclusion = pl.col("conclusion").eq_missing(conclusion).any().over("factor")
            if len(selected := remaining.filter(has_conclusion)):
                yield f"{label}: {_describe_open_factors(selected, conclusion)}"
                remaining = remaining.filter(~has_conclusion)
        if len(remaining):
            factors = join_with_and(dict.fromkeys(remaining["factor"]))
            yield f"{label}: there is no result for {factors}, since no pair of runs finished with verdicts."


def _format_range(percentages: pl.Series) -> str:
    low, high = (format_share(percentages.sort()[index]) for index in (0, -1))
    return high if low == high or high == "under 1%" else f"{low} to {high}"


def _describe_best_sources(fit: TableRow) -> str:
    """Name the sources that predict best alone, or return "" if none clearly beats the most frequent verdict."""
    if not fit["best"] or (best := fit[f"{fit['best']}_pct"]) < fit["constant_pct"] + _MIN_ACCURACY_GAIN:
        return ""
    tied = (source for source in _SOURCE_PHRASES if (fit[f"{source}_pct"] or 0) >= best - _ACCURACY_TOLERANCE)
    others = [_SOURCE_PHRASES[source] for source in tied if source != fit["best"]]
    return _SOURCE_PHRASES[fit["best"]] + (f" (or as well, {join_with_and(others)})" if others else "")


def _label_settings(study: Study, subset: pl.DataFrame, fits: pl.DataFrame) -> Iterator[str]:
    """Yield a label per model in `subset`, which says which of that model's rows of `fits` it covers."""
    for (model, kind), settings in subset.partition_by("model", "kind", as_dict=True).items():
        name, total = model if model == kind else f"{model} ({kind})", len(fits.filter(model=model, kind=kind))
        if len(settings) == total:
            yield name
        elif len(settings) == 1:
            yield f"{name} ({format_short_label(study, settings.row(0, named=True)).partition(', ')[2]})"
        else:
            yield f"{name} in {len(settings)} of its {total} settings"


def _describe_drivers(inputs: Inputs) -> Iterator[str]:
    """Yield a sentence for each group of settings with the same best sources."""
    best_sources = pl.Series(list(map(_describe_best_sources, inputs["fits"].to_dicts())), dtype=pl.String)
    best_pct = pl.max_horizontal(f"{source}_pct" for source in _SOURCE_PHRASES)
    fits = inputs["fits"].with_columns(sources=best_sources, best_pct=best_pct)
    for (sources, note), group in fits.partition_by("sources", "note", as_dict=True).items():
        label = join_truncated(_label_settings(inputs["study"], group, fits))
        if note:
            yield f"{label}: nothing was fitted ({note})."
            continue
        best, combined, constant = (_format_range(group[f"{fit}_pct"]) for fit in ("best", "all", "constant"))
        missing = group["no_verdict_pct"]
        text = f"{label}: no single kind of fact is a clear guide. The best predicts {best} of held-out verdicts."
        if sources:
            text = f"{label}: the best single guide is {sources}, which predicts {best} of held-out verdicts."
        text += f" All the facts together predict {combined}, and always guessing the most common verdict {constant}."
        if not sources and (group["best_pct"] - group["constant_pct"] >= _MIN_ACCURACY_GAIN).any():
            text += f" With as few as {min(group['situations']):,} different situations, such a gap can be chance."
        yield text + (f" Answers without a verdict ({_format_range(missing)}) are left out." if any(missing) else "")


def describe_experiments(inputs: Inputs, failed: Collection[str] = ()) -> Iterator[tuple[str, list[str]]]:
    """Yield a heading and sentences for each experiment in the study, unless one of its files is in `failed`."""
    describers = describe_effects, describe_recovery, describe_prediction, _describe_drivers
    for name, describe in zip(HEADINGS, describers, strict=True):
        has_failed = any(f"tables/{table.name}.csv" in failed for table in MEASURES[name].tables)
        if MEASURES[name].is_applicable(inputs["study"]) and not has_failed and (sentences := list(describe(inputs))):
            yield HEADINGS[name], limit_sentences(sentences, _MAX_SENTENCES)
