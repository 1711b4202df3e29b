"""The findings on events: whether a group returns to the course that it takes without them."""

from collections.abc import Iterator

from social_balance.analysis.measures import recovery
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.entries.base import Event
from social_balance.networks.ties import SIGN_NAMES
from social_balance.report.labels import format_count, format_share, format_short_label, join_sentences, join_with_and
from social_balance.report.tables.experiments import can_tell_sides, count_recoveries, select_distinct_runs
from social_balance.report.text.headline import Finding
from social_balance.report.text.truncation import join_truncated, limit_sentences

_OUTCOME_PHRASES = {
    recovery.RECOVERED: "recovered (after a median of {delay})",
    recovery.STILL_DIFFERS: "still differed at the end",
    recovery.WITHIN_NOISE: "differed no more than runs without events do by chance",
    recovery.TOO_FEW_SEEDS: "differed, with too few seeds to tell that from chance (run at least {required_seeds})",
    recovery.UNSETTLED: "agreed at the end, but too briefly to count as recovered",
    recovery.NEVER_DIFFERED: "never differed",
    recovery.STOPPED: "could not be compared, since a run stopped early",
    recovery.WITHOUT_VERDICT: "could not be compared, since a run held no verdict at all",
}


def describe_event(event: Event) -> str:
    time = f"after iteration {event.at}" if event.at else "at the start"
    if change := event.describe_attribute_change():
        return f"{change} {time}"
    if event.becomes:
        return f"“{event.becomes}” took over agent {event.agent} {time}"
    change = "flipped" if event.sign is None else f"set to {SIGN_NAMES[event.sign]}"
    return f"the ties between agents {join_with_and(event.flip or event.set or ())} were {change} {time}"


def _describe_outcomes(counts: TableRow) -> str:
    """Return a phrase such as "3 recovered and 2 never differed", for a row of `count_recoveries`."""
    delay = counts["delay"] or 0
    values = {**counts, "delay": f"{delay:g} iteration{'' if delay == 1 else 's'}"}
    phrases = ((counts[name], phrase.format_map(values)) for name, phrase in _OUTCOME_PHRASES.items())
    return join_with_and(f"{count:,} {phrase}" for count, phrase in phrases if count)


def describe_recovery(inputs: Inputs) -> Iterator[str]:
    """Yield, for each setting with events, how its runs compare with their controls."""
    study, side_changes = inputs["study"], inputs["sides"].filter("changed_sides")
    side_changes = select_distinct_runs(study, inputs["recovery"]).join(side_changes, on=[*SETTING, "seed", "run"])
    for counts in count_recoveries(study, inputs["recovery"]).iter_rows(named=True):
        label, missing, noise = format_short_label(study, counts), counts["no_verdict_pct"], counts["noise_differing"]
        if not counts["runs"]:
            advice = "Add the same model to the study without events."
            yield f"{label}: its control is unfinished." if counts["control"] else f"{label} has no control. {advice}"
            continue
        agent_counts = side_changes.filter(**{axis: counts[axis] for axis in SETTING})["agent"].value_counts()
        ranked = agent_counts.sort("count", "agent", descending=[True, False]).rows()
        agents = [f"agent {agent} in {format_count(count, 'run')}" for agent, count in ranked]
        nobody = counts[recovery.STILL_DIFFERS] and can_tell_sides(counts) and "Nobody clearly changed sides."
        runs = f"{format_count(counts['runs'], 'run')} beside the same without events ({counts['control']})"
        yield join_sentences(
            f"{label}: of {runs}, {_describe_outcomes(counts)}.",
            noise
            and f"At the end {counts['last_differing']:.1f} ties differed on average, against {noise:.1f} between two "
            "runs without events.",
            f"Changed sides: {join_truncated(agents)}." if agents else nobody,
            missing and f"Of the answers, {format_share(missing)} held no verdict.",
        )


def list_findings(inputs: Inputs) -> Iterator[Finding]:
    """Yield the leading finding of a study with events."""
    study, sentences = inputs["study"], []
    if not any(study.get_controls().values()):
        return
    for counts in count_recoveries(study, inputs["recovery"], ["model"]).iter_rows(named=True):
        if counts["runs"]:
            first, *others = sorted(study.models[counts["model"]].events, key=lambda event: event.at)
            events = describe_event(first) + (f", with {format_count(len(others), 'more event')}" if others else "")
            runs = f"{format_count(counts['runs'], 'run')}, each compared with the same run left alone"
            sentences.append(f"In “{counts['model']}”, {events}. Of {runs}, {_describe_outcomes(counts)}.")
    if sentences:
        yield Finding("Does the group recover from an event?", limit_sentences(sentences))
