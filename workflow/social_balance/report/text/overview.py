"""The report's first screen, and findings.txt: who the agents are, the question, its answer, and how far it holds."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from social_balance.analysis.measures.effects import EFFECTS
from social_balance.analysis.measures.robustness import has_audit
from social_balance.analysis.measures.surrogates import list_invalid_settings
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import SETTING
from social_balance.config.entries.base import RuleConfig
from social_balance.config.entries.models import ModelConfig
from social_balance.config.entries.surrogate import list_surrogates
from social_balance.config.schema import Study
from social_balance.report.applicability import has_mixed_group
from social_balance.report.labels import format_count, group_values, join_sentences, quote_text
from social_balance.report.text import events, identity, prediction, reliability, robustness, scaling, surrogates
from social_balance.report.text.comparisons import describe_conversation_effect
from social_balance.report.text.entries import list_members
from social_balance.report.text.experiments import describe_effects
from social_balance.report.text.findings import (
    describe_models,
    format_amount,
    format_chance,
    suggest_next_steps,
    summarize_outcomes,
)
from social_balance.report.text.headline import Finding
from social_balance.report.text.outcomes import OutcomeSummary
from social_balance.report.text.truncation import join_truncated, limit_sentences

BALANCE_QUESTION = "Do these agents reach social balance?"
TRUST_HEADING = "How far to trust it"
_MAX_LISTED_SUMMARIES = 4  # With more, the answer groups them by their conclusion.
# By the id of the report's section that has the details.
_EXPERIMENTS = [
    ("identity", identity.list_findings),
    ("experiments", events.list_findings),
    ("experiments", prediction.list_findings),
    ("scaling", scaling.list_findings),
]


class Overview(NamedTuple):
    title: str = BALANCE_QUESTION  # the study's main question
    findings: tuple[Finding, ...] = ()
    leading_sections: tuple[str, ...] = ()  # the ids of the sections that precede the balance rates


def describe_agents(study: Study) -> str:
    """Return a sentence on what plays the agents: language models, surrogates or fixed rules."""
    members = {name: study.models[name] for name in list_members(study)}
    models = list(dict.fromkeys(entry.name for entry in members.values() if isinstance(entry, ModelConfig)))
    rules = list(dict.fromkeys(entry.sweep or name for name, entry in members.items() if isinstance(entry, RuleConfig)))
    imitated = list(dict.fromkeys(dict(study.models[name])["name"] for name in list_surrogates(study).values()))
    phrases = []
    if models:
        phrases.append(f"{'language models' if models[1:] else 'a language model'} ({join_truncated(models)})")
    if imitated:
        noun = "language models" if imitated[1:] else "the language model"
        phrases.append(f"a statistical imitation, or surrogate, of {noun} {join_truncated(imitated)}")
    if rules:
        phrases.append(f"{'fixed rules' if rules[1:] else 'a fixed rule'} ({join_truncated(map(quote_text, rules))})")
    suffix = "" if models or imitated else ", and not by a language model"
    separator = " and by " if has_mixed_group(study) else ", and in other runs by "
    return f"The agents are played by {separator.join(phrases)}{suffix}."


def _name_summary(study: Study, summary: OutcomeSummary) -> str:
    label = summary.label.replace("In triads", "In groups of three")
    return f"{quote_text(summary.model)} {label[0].lower()}{label[1:]}" if study.grid.model[1:] else label


def _answer_summary(study: Study, summary: OutcomeSummary) -> str:
    """Return the conclusion of one summary, with the rates behind it."""
    conclusion = f"{_name_summary(study, summary)}: {summary.conclusion[0].lower()}{summary.conclusion[1:]}."
    if summary.rate is None:
        return f"{conclusion} The answers gave the ties no new sign."
    heider, camps, enemies = (format_amount(study, summary, key) for key in ("structural", "factions", "all_negative"))
    heider_chance, camps_chance = (format_chance(summary.get_chance(key)) for key in ("structural", "factions"))
    camps, enemies = (amount.split(" of ")[0] for amount in (camps, enemies))
    text = f"{conclusion} {heider} ended in Heider's balance (chance: {heider_chance})."
    text += f" Camps formed in {camps} (chance: {camps_chance})"
    return f"{text}, and {enemies} ended as all enemies." if summary.counts["all_negative"] else f"{text}."


def _answer_balance_question(inputs: Inputs) -> Finding:
    study, invalid_settings = inputs["study"], list_invalid_settings(inputs)
    summaries, excluded = list[OutcomeSummary](), list[OutcomeSummary]()
    for summary in summarize_outcomes(inputs):
        is_invalid = invalid_settings & set(summary.rated.select(SETTING).rows())
        (excluded if is_invalid else summaries).append(summary)
    sentences = [_answer_summary(study, summary) for summary in summaries]
    if len(summaries) > _MAX_LISTED_SUMMARIES:
        groups = group_values((summary.conclusion, _name_summary(study, summary)) for summary in summaries)
        sentences = [
            f"{conclusion}, in {len(names)} of {len(summaries)} cases: {join_truncated(names)}."
            for conclusion, names in sorted(groups.items(), key=lambda item: -len(item[1]))
        ]
    elif any(summary.rate is not None for summary in summaries):
        sentences[-1] += " Chance is what agents that answer at random reach."
    if excluded:
        names = join_truncated(dict.fromkeys(quote_text(summary.model) for summary in excluded))
        sentences.append(f"No conclusion is drawn for {names} where its surrogate failed its validation.")
    return Finding(BALANCE_QUESTION, sentences)


def _iter_general_findings(inputs: Inputs) -> Iterator[Finding]:
    """Yield the findings of a study that has none of `_EXPERIMENTS`."""
    study = inputs["study"]
    if paragraphs := describe_conversation_effect(inputs):
        sentences = [f"{model}: {text}" if study.grid.model[1:] else text for model, text in paragraphs]
        yield Finding("Does a group that talks reach balance as often as one that is told its ties?", sentences[:3])
    if EFFECTS.is_applicable(study) and (sentences := list(describe_effects(inputs))):
        yield Finding("Do the varied options change how the runs end?", limit_sentences(sentences))
    yield _answer_balance_question(inputs)


def _describe_sample(study: Study, summaries: list[OutcomeSummary]) -> str:
    """Return a sentence on the widest interval among `summaries`, or on why there is none."""
    intervals = [(limits, summary) for summary in summaries if (limits := summary.compute_interval("structural"))]
    if not intervals:
        is_exact = summaries and all(summary.is_exact for summary in summaries)
        return "Nothing was drawn at random, so the rates are exact for these networks." if is_exact else ""
    limits, summary = max(intervals, key=lambda item: item[0][1] - item[0][0])
    name = _name_summary(study, summary)
    subject = f"The least certain rate ({name[0].lower()}{name[1:]})" if summaries[1:] else "The rate"
    return (
        f"{subject} rests on {format_count(summary.counts['runs'], 'run')}: its 95% interval for Heider's balance is "
        f"{reliability.format_range(*limits)}."
    )


def _describe_run_counts(inputs: Inputs) -> str:
    """Return a sentence on the runs per setting, or "" if further seeds would give the same runs."""
    study, counts = inputs["study"], inputs["balance"]["independent_runs"].sort()
    if all(map(study.is_seed_independent, study.list_settings())):
        return ""
    fewest = f"{counts[0]:,} to " if counts[0] < counts[-1] else ""
    return f"Each result rests on {fewest}{format_count(counts[-1], 'run')}."


def _assess_trust(inputs: Inputs, shows_rates: bool) -> Finding:
    """`shows_rates` is True if the first screen states balance rates, whose intervals then belong here."""
    study = inputs["study"]
    summaries = [summary for summary in summarize_outcomes(inputs) if summary.rate is not None]
    sentences = [
        join_sentences(
            _describe_sample(study, summaries) if shows_rates else _describe_run_counts(inputs),
            reliability.summarize_repeatability(study),
            reliability.summarize_losses(inputs["balance"]),
        ),
        robustness.summarize_wording(inputs),
    ]
    return Finding(TRUST_HEADING, list(filter(None, sentences)) if summaries else [])


def build_overview(inputs: Inputs) -> Overview:
    """Return the findings in the order of reading. A surrogate's validation precedes every result that rests on it."""
    experiments = [(section, finding) for section, list_findings in _EXPERIMENTS for finding in list_findings(inputs)]
    answers = [finding for _, finding in experiments] or list(_iter_general_findings(inputs))
    findings = [*surrogates.list_findings(inputs), *answers, _assess_trust(inputs, shows_rates=not experiments)]
    sections = ["surrogates", *(section for section, _ in experiments)]
    sections += ["experiments"] if not experiments and len(answers) > 1 else []
    return Overview(answers[0].question, tuple(item for item in findings if item.sentences), tuple(sections))


def summarize_findings(inputs: Inputs) -> str:
    """Return the text of findings.txt. Study-wide blocks come first, because the command prints only the first few."""
    next_steps = suggest_next_steps(inputs)
    blocks: list[tuple[str, Iterable[str]]] = []
    blocks += [("Missing verdicts weaken some results", next_steps.remedies)] if next_steps else []
    blocks += [*build_overview(inputs).findings, *describe_models(inputs).items()]
    blocks += robustness.list_findings(inputs) if has_audit(inputs["paths"]) else []
    return "\n\n".join("\n  ".join([heading, *paragraphs]) for heading, paragraphs in blocks) + "\n"
