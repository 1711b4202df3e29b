"""The findings: each model's outcomes against chance as bars and sentences, its rule, and advice."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from social_balance.analysis import baselines
from social_balance.analysis.cells import STOP_REASONS, scan_cell_files
from social_balance.analysis.measures.dynamics import EXACT_TABLE
from social_balance.analysis.measures.surrogates import list_invalid_settings
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import SETTING
from social_balance.config.grid import CONVERSATION
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.report import labels
from social_balance.report.labels import (
    compute_loss_fraction,
    count_stopped_runs,
    format_count,
    format_share,
    join_with_and,
)
from social_balance.report.tables.common import deduplicate_counts
from social_balance.report.tables.supplementary import average_first_and_last, describe_theory_baselines
from social_balance.report.text import reliability
from social_balance.report.text.comparisons import describe_conversation_effect
from social_balance.report.text.outcomes import OutcomeSummary, describe_surrogate

# The label of each outcome, in the order of a bar's segments. The first three are balanced.
OUTCOMES = {
    "factions": "Two or more camps",
    "all_positive": "All friends",
    "all_negative": "All enemies",
    "unbalanced": "Unbalanced",
    "stopped": "No verdict",
}
MAX_MODELS_WITH_OWN_CHART = 4  # With more models, all share one chart per size.
_TRIAD_STATE_COUNT = 64
_MAX_UNPOOLED_NETWORKS = 4  # of one sweep
_BASELINE_PHRASES = {
    baselines.COIN: "agents that toss a coin for every tie",
    baselines.FIXED_RULES: "agents with a fixed random answer to each prompt",
}


def _label_sizes(study: Study) -> dict[str, str]:
    """Return the label of each size. The networks of a large sweep share one, and are pooled in the headline."""
    size_labels = {}
    for size in map(str, study.grid.size):
        label = f"On the network {size}" if size in study.networks else f"With {size} agents"
        size_labels[size] = "In triads" if study.get_initializer(size).is_all_triads else label
    for sweep, sizes in labels.group_values(
        (origin.sweep, size) for size, origin in study.network_sweeps.items()
    ).items():
        if len(sizes) > _MAX_UNPOOLED_NETWORKS:
            size_labels |= dict.fromkeys(sizes, f"Over the {len(sizes)} networks of {sweep}")
    return size_labels


def summarize_outcomes(inputs: Inputs) -> list[OutcomeSummary]:
    """Return a summary per model and size. Conversations are a different experiment, so they get their own."""
    study, summaries = inputs["study"], []
    has_rate, size_label = pl.col("balanced_pct").is_not_null(), pl.col("size").replace_strict(_label_sizes(study))
    for balance in deduplicate_counts(inputs["balance"], inputs["balance"]).partition_by("model"):
        model = balance["model"][0]
        can_talk = CONVERSATION in study.grid.mechanism and bool(study.get_model_members(model))
        balance = balance.with_columns(label=size_label, is_talk=(pl.col("mechanism") == CONVERSATION) & can_talk)
        for (label, is_talk), rows in balance.partition_by("label", "is_talk", as_dict=True).items():
            label += ", with talk" if is_talk else ", with the ties told" if can_talk else ""
            label += ", simulated by a surrogate" if describe_surrogate(study, model) else ""
            rated, unrated = rows.filter(has_rate), rows.filter(~has_rate)
            chance = inputs["chance"].join((unrated if rated.is_empty() else rated).select(*SETTING, "runs"), SETTING)
            summaries.append(OutcomeSummary(model, rows["size"][0], label, rated, unrated, chance))
    return summaries


class Bar(NamedTuple):
    label: str
    text: str
    segments: list[tuple[str, float, float]]  # a key of OUTCOMES, with its offset and width in percent of the runs
    summary: OutcomeSummary | None = None  # None for the chance baseline


def _compute_segments(rates: Mapping[str, float], stopped_pct: float = 0) -> list[tuple[str, float, float]]:
    rates = {**rates, "stopped": stopped_pct, "unbalanced": round(100 - rates["balanced"] - stopped_pct, 9)}
    widths = {outcome: rates[outcome] for outcome in OUTCOMES if rates[outcome]}
    return list(zip(widths, accumulate(widths.values(), initial=0.0), widths.values(), strict=False))


def format_chance(percentage: float) -> str:
    """Format a simulated chance rate, for which zero shows only that the outcome is rare."""
    return format_share(percentage) if percentage else "under 1%"


def format_amount(study: Study, summary: OutcomeSummary, outcome: str) -> str:
    """Format a rate as a percentage in triads, and as a count in larger groups, whose few runs it would hide."""
    if study.get_initializer(summary.size).is_all_triads:
        return f"{format_share(summary.get_rate(outcome))} of runs"
    return f"{summary.counts[outcome]:,} of {format_count(summary.counts['runs'], 'run')}"


def _build_bar(study: Study, label: str, summary: OutcomeSummary) -> Bar:
    if summary.rate is None:
        return Bar(label, format_count(summary.counts["runs"], "run"), [("stopped", 0.0, 100.0)], summary)
    heider, camps = (format_amount(study, summary, outcome) for outcome in ("structural", "factions"))
    segments = _compute_segments({name: summary.get_rate(name) for name in baselines.OUTCOMES}, summary.stopped_pct)
    return Bar(label, f"{heider} in Heider's balance, {camps.split(' of ')[0]} in camps", segments, summary)


def _build_chance_bar(summary: OutcomeSummary) -> Bar:
    rates = {outcome: summary.get_chance(outcome) for outcome in baselines.OUTCOMES}
    text = f"{format_chance(rates['structural'])} in Heider's balance, {format_chance(rates['factions'])} in camps"
    return Bar(f"Chance ({summary.baseline})", text, _compute_segments(rates))


def build_charts(study: Study, summaries: list[OutcomeSummary]) -> dict[str, list[list[Bar]]]:
    """Return each chart's groups of bars by its title: a chart per model, or one per size if there are many models."""
    charts: dict[str, dict[str, list[Bar]]] = {}
    for summary in summaries:
        chance_bar = _build_chance_bar(summary)
        if len(study.grid.model) <= MAX_MODELS_WITH_OWN_CHART:
            charts.setdefault(summary.model, {})[summary.label] = [
                _build_bar(study, summary.label, summary),
                chance_bar,
            ]
        else:
            group = charts.setdefault(summary.label, {}).setdefault(summary.baseline, [chance_bar])
            group.append(_build_bar(study, summary.model, summary))
    return {title: list(groups.values()) for title, groups in charts.items()}


_OUTCOME_PHRASES = {
    "factions": "in two or more camps",
    "all_positive": "as all friends",
    "all_negative": "as all enemies",
}
_STOP_CAUSES = {
    "refused": "a refusal",
    "filtered": "the provider's content filter",
    "cut": "a reply that was cut at the token limit",
}
_ADVICE_THRESHOLD = 0.1  # the fraction of a setting's runs or updates without a verdict from which advice is given
_MAX_EXAMPLE_LENGTH = 200
_KEEP_ADVICE = "set `no_verdict: keep` for that model, so that the tie stays as it was and the run goes on"
_STOP_REMEDIES = {
    "refused": "If the answers do state a sign, name a stronger model as its `judge`. "
    f"If the model really declines, reword the `prompt`, or {_KEEP_ADVICE}.",
    "filtered": f"The provider withheld some answers. Use another provider for the model, or {_KEEP_ADVICE}.",
    "cut": "Some answers reached their length limit before their verdict. "
    "Allow more with `max_tokens` or `thinking_tokens`.",
}
_KEPT_TIE_REMEDY = (
    "A tie that is kept for want of a verdict looks like stability. If the answers do state a sign, name a stronger "
    "model as its `judge`. Otherwise reword the `prompt`, or allow longer answers with `max_tokens`."
)


def _explain_missing_rate(unrated: pl.DataFrame) -> str:
    counts = labels.sum_counts(unrated)
    causes = " or ".join(cause for reason, cause in _STOP_CAUSES.items() if counts[reason])
    if count_stopped_runs(counts) == counts["runs"]:
        return f"every run was ended by {causes}"
    return "no answer held a verdict" + (f", or every run was ended by {causes}" if causes else "")


def _describe_rates(study: Study, summary: OutcomeSummary) -> Iterator[str]:
    """Yield the sentences on Heider's balance and on camps, each beside chance, and then on balance of any kind."""
    counts, leading = summary.counts, ("structural", "factions")
    heider, camps = (format_amount(study, summary, outcome) for outcome in leading)
    heider_chance, camps_chance = (format_chance(summary.get_chance(outcome)) for outcome in leading)
    yield f"{summary.label}, {heider} ended in Heider's balance (chance: {heider_chance}),"
    yield f"and {camps} ended split into camps (chance: {camps_chance})."
    limits = [summary.get_chance(outcome, "high") for outcome in leading]
    yield f"Chance is the average of {_BASELINE_PHRASES[summary.baseline]}."
    if max(limits) >= 1:
        heider_limit, camps_limit = map(format_chance, limits)
        yield f"Their luckiest 5% do better, so “above chance” takes more than {heider_limit} and {camps_limit}."
    if not (balanced := counts["balanced"]):
        yield "No run ended balanced in any other way."
        return
    yield f"By the paper's wider definition, {format_amount(study, summary, 'balanced')} ended balanced."
    outcomes = {phrase: counts[outcome] for outcome, phrase in _OUTCOME_PHRASES.items() if counts[outcome]}
    if len(outcomes) == 1:
        yield f"{'The' if balanced == 1 else 'Every'} balanced run ended {next(iter(outcomes))}."
    else:
        breakdown = join_with_and(f"{count:,} ended {phrase}" for phrase, count in outcomes.items())
        yield f"Of these {balanced:,} balanced runs, {breakdown}."


def _describe_run_count(inputs: Inputs, summary: OutcomeSummary) -> Iterator[str]:
    """Yield what the summary's runs consist of, and why the CSV files list more of them."""
    study, run_count, setting_count = inputs["study"], summary.counts["runs"], len(summary.rated)
    if study.get_initializer(summary.size).is_all_triads:
        seed_count = run_count // (_TRIAD_STATE_COUNT * setting_count)
        repeats = [format_count(count, noun) for count, noun in ((setting_count, "setting"), (seed_count, "seed"))]
        repeats = [text for text in repeats if not text.startswith("1 ")]
        yield " × ".join([f"There were {run_count:,} runs: all {_TRIAD_STATE_COUNT} starting states", *repeats]) + "."
    listed_count = inputs["balance"].join(summary.rated, SETTING, "semi")["runs"].sum()
    if listed_count > run_count:
        yield f"The CSV files list {listed_count:,} runs, since they include seeds that only repeat the same runs."


def _describe_summary(inputs: Inputs, summary: OutcomeSummary, means: pl.DataFrame) -> Iterator[str]:
    """Yield the sentences on one summary: its rates, their uncertainty, the change in balanced triads, its losses."""
    study, counts, runs = inputs["study"], summary.counts, summary.counts["runs"]
    if surrogate := describe_surrogate(study, summary.model):
        yield f"This is {surrogate}."
        if list_invalid_settings(inputs) & set(summary.rated.select(SETTING).rows()):
            yield "It failed its validation, so these rates say nothing about that model."
    if summary.rate is None:
        yield f"{summary.label}, {_explain_missing_rate(summary.unrated)}, so there is no rate."
        return
    yield from _describe_rates(study, summary)
    yield from _describe_run_count(inputs, summary)
    yield from reliability.describe_sampling_error(study, summary)
    if summary.rated["near_tie_low_pct"].count():
        has_exact_table = study.has_exact and EXACT_TABLE.get_path(inputs.table_directory).exists()
        yield from reliability.describe_near_ties(summary, inputs["exact"] if has_exact_table else None)
    rates = summary.rated["balanced_pct"].sort()
    if rates[0] != rates[-1]:
        yield f"Over its {len(rates)} settings, balance ranges from {reliability.format_range(rates[0], rates[-1])}."
    triad_shares = means.join(summary.rated, on=SETTING, how="semi").select("^balanced_triads_pct_.*$").mean().row(0)
    if triad_shares[0] is not None:
        first, last = map(format_share, triad_shares)
        yield f"The share of balanced triads {'stayed at' if first == last else f'went from {first} to'} {last}."
    for reason, cause in _STOP_CAUSES.items():
        if counts[reason]:
            yield f"{cause.capitalize()} ended {format_share(100 * counts[reason] / runs)} of runs."
    yield from reliability.describe_stop_bounds(summary)
    if counts["no_verdict"] and labels.keeps_ties(study, summary.model):
        missing = format_share(100 * counts["no_verdict"] / counts["updates"])
        kept = "" if count_stopped_runs(counts) else ", and the tie stayed as it was"
        yield f"In {missing} of updates the answer held no verdict{kept}."
    if len(unrated := summary.unrated):
        yield f"Left out: {format_count(len(unrated), 'setting')} in which {_explain_missing_rate(unrated)}."


def describe_outcomes(inputs: Inputs) -> dict[tuple[str, str], str]:
    """Return a paragraph for each outcome summary, keyed by its model and label."""
    study, summaries = inputs["study"], summarize_outcomes(inputs)
    means = average_first_and_last(study, inputs["factions"], inputs["balance"])
    return {
        (summary.model, summary.label): " ".join(_describe_summary(inputs, summary, means)) for summary in summaries
    }


def _describe_rule(rules: pl.DataFrame) -> Iterator[str]:
    """Yield the sentences on one model's rows of rules.csv."""
    if (answered := rules.drop_nulls("agreement_pct")).is_empty():
        yield "It gave no verdict in a triad, so no rule can be named."
        return
    rule_counts = rules["rule"].drop_nulls().value_counts().sort("count", "rule", descending=True).rows()
    agreement, heider, davis = map(format_share, answered["agreement_pct", "heider_pct", "davis_pct"].mean().row(0))
    if not rule_counts:
        yield "No simple rule describes its answers in a triad."
    elif rule_counts[0][1] == len(rules):
        yield f"In a triad, {agreement} of its answers follow the rule “{rule_counts[0][0]}”."
    else:
        followed = join_with_and(f"“{rule}” in {count}" for rule, count in rule_counts)
        yield f"In a triad, its answers follow the rule {followed} of {format_count(len(rules), 'setting')}."
    yield f"Heider's theory allows {heider} of its answers, and Davis's {davis}."
    yield f"{describe_theory_baselines(answered.row(0, named=True))}."
    if missing := rules.select(pl.mean("no_verdict_pct")).item():
        yield f"Of the answers to all situations, {format_share(missing)} held no verdict."


def describe_rules(inputs: Inputs) -> dict[str, str]:
    """Return a paragraph for each model that has exact dynamics."""
    rules_by_model = inputs["rules"].partition_by("model") if inputs["study"].has_exact else []
    return {rules["model"][0]: " ".join(_describe_rule(rules)) for rules in rules_by_model}


def describe_models(inputs: Inputs) -> dict[str, list[str]]:
    """Return each model's paragraphs: one per size, then those on its conversations and on its rule."""
    paragraphs = [(model, paragraph) for (model, _), paragraph in describe_outcomes(inputs).items()]
    paragraphs += [*describe_conversation_effect(inputs), *describe_rules(inputs).items()]
    return {model: [text for name, text in paragraphs if name == model] for model in inputs["study"].grid.model}


class NextSteps(NamedTuple):
    model: str  # the model with the highest loss fraction
    example: str  # one of its answers without a verdict, or "" if all of those are empty
    remedies: list[str]  # with config keys between backticks


def suggest_next_steps(inputs: Inputs) -> NextSteps | None:
    """Return advice if some setting lacks many verdicts."""
    affected = [row for row in inputs["balance"].rows(named=True) if compute_loss_fraction(row) >= _ADVICE_THRESHOLD]
    if not affected:
        return None
    remedies = [_STOP_REMEDIES[reason] for reason in STOP_REASONS if any(row[reason] for row in affected)]
    remedies += [] if all(map(count_stopped_runs, affected)) else [_KEPT_TIE_REMEDY]
    worst = Setting(*(max(affected, key=compute_loss_fraction)[axis] for axis in SETTING))
    rows = scan_cell_files(inputs["cells"].group_files_by_setting()[worst]).filter(pl.col("sign").is_null())
    answer = "".join(rows.select("answer").filter(pl.col("answer") != "").head(1).collect()["answer"])
    example = answer[:_MAX_EXAMPLE_LENGTH] + ("…" if len(answer) > _MAX_EXAMPLE_LENGTH else "")
    return NextSteps(worst.model, example, remedies)
