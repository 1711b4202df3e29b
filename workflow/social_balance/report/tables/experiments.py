"""Formatted tables of the experiments: paired comparisons, sweeps, events, wave prediction and verdict drivers."""

from collections.abc import Callable
from functools import partial

import polars as pl

from social_balance.analysis.measures import effects as effect_measure
from social_balance.analysis.measures import prediction
from social_balance.analysis.measures import recovery as recovery_measure
from social_balance.analysis.measures.drivers import TERMS
from social_balance.analysis.measures.recovery import NEVER_DIFFERED, RECOVERED, STILL_DIFFERS, STOPPED, WITHOUT_VERDICT
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.report import labels
from social_balance.report.labels import format_difference, format_number, format_signed, format_size
from social_balance.report.tables import common
from social_balance.report.tables.common import ColumnSpecs, build_setting_table, format_p_value, select_nonzero
from social_balance.report.tables.formatted_table import FormattedTable

OUTCOME_LABELS = {
    "balanced_pct": "Balanced runs (points)",
    "balanced_triads_pct": "Balanced triads (points)",
    "frustration": "Frustration (ties)",
}
BASELINE_LABELS = {
    "no change": "No change",
    "reciprocity": "Reciprocity",
    "heider": "Heider's rule",
    "status": "Status theory",
    "chance": "Its answers, shuffled",
}
SCORED_LABELS = {"all": "in all", "changed": "that changed", "signed": "that end positive or negative"}
# By outcome in recovery.csv, for runs that finished beside their control.
COMPARED_OUTCOMES = {
    NEVER_DIFFERED: "Never differed",
    RECOVERED: "Recovered",
    STILL_DIFFERS: "Still differs",
    recovery_measure.UNSETTLED: "Agrees only briefly",
    recovery_measure.WITHIN_NOISE: "Differs as controls do",
    recovery_measure.TOO_FEW_SEEDS: "Too few seeds to tell",
}
_CONCLUSION_LABELS = {
    effect_measure.CLEAR: "Clear",
    effect_measure.UNCLEAR: "Not clear",
    effect_measure.NO_EFFECT: "No difference",
    effect_measure.WITHIN_BOUNDS: "Depends on stopped runs",
    effect_measure.TOO_FEW_SEEDS: "Too few seeds: needs {required_seeds}",
}
_SOURCE_LABELS = {
    "earlier": "Earlier sign",
    "reverse": "Reverse sign",
    "paths": "All third agents",
    "first_fact": "First fact",
    "last_fact": "Last fact",
    "first_path": "First third agent",
    "last_path": "Last third agent",
    "same_group": "Same group",
}
_PATH_LABELS = {
    "paths_pp": "Friend's friend",
    "paths_pn": "Friend's enemy",
    "paths_np": "Enemy's friend",
    "paths_nn": "Enemy's enemy",
}
_NO_VERDICT_COLUMN = {"No verdict (%)": "no_verdict_pct"}


def _format_column(column: str, spec: str = ".1f") -> Callable[[TableRow], str]:
    return lambda row: format_number(row.get(column), spec)


def _get_note_column(frame: pl.DataFrame) -> ColumnSpecs:
    return {"Note": lambda row: row["note"] or ""} if any(frame["note"]) else {}


def _format_level_and_reference(column: str, row: TableRow) -> str:
    return " against ".join(format_number(row[f"{side}_{column}"], ".1f") for side in ("level", "reference"))


def format_sweep(row: TableRow) -> str:
    """Label a row of effects.csv by its sweep, and by the size or the model at which the levels are compared."""
    return f"{row['sweep']}, {row['model'] or format_size(row['size'])}"


def format_effect_range(row: TableRow, low: str, high: str) -> str | None:
    return None if row[low] is None else f"{format_signed(row[low])} to {format_signed(row[high])}"


def _format_conclusion(row: TableRow) -> str | None:
    label = _CONCLUSION_LABELS.get(row["conclusion"], "").format_map(row)
    return f"Reverses ({label.lower()} on average)" if row["reverses"] else label or "No result"


def build_effects_table(effects: pl.DataFrame) -> FormattedTable:
    """Build the table of each level's effect in the sweeps."""
    columns: ColumnSpecs = {
        "Study of": format_sweep,
        "Changed": "factor",
        "Values": lambda row: f"{row['level']} against {row['reference']}",
        "Outcome": lambda row: OUTCOME_LABELS[row["outcome"]],
        "Conclusion": _format_conclusion,
        "Difference (95% interval)": lambda row: format_difference(row, suffix=""),
        **({"p (Holm)": format_p_value} if effects["p_holm"].count() else {}),
        "Sample size": "starts",
        **select_nonzero(effects, {"Pairs dropped": "dropped_pairs"}),
    }
    notes = ["Each value against the first one listed, run by run, and averaged over all other settings."]
    notes.append("The sample size counts each starting network once for each seed that gives other runs.")
    if effects["p_holm"].count():
        notes.append("The p-values are corrected for the whole table, and the intervals are not.")
    if (effects["difference"].is_not_null() & effects["p_holm"].is_null()).any():
        notes.append("A difference without an interval comes from running every starting network, with no sampling.")
    if effects["min_difference"].count():
        columns["Range over settings"] = partial(format_effect_range, low="min_difference", high="max_difference")
        notes.append("An effect reverses if it is clearly positive in one setting and clearly negative in another.")
    if effects["bound_low"].count():
        columns["Allowing for stopped runs"] = partial(format_effect_range, low="bound_low", high="bound_high")
        notes.append("Runs that stopped early could have ended in any way, and the interval allows for that.")
    for label, column in {"Runs stopped (%)": "stopped_pct", **_NO_VERDICT_COLUMN}.items():
        if any(effects[f"level_{column}"]) or any(effects[f"reference_{column}"]):
            columns[label] = partial(_format_level_and_reference, column)
    # The other notes of effects.csv are stated above, or follow from the numbers.
    caveats = pl.col("note").str.extract_all("upper bounds|some cells are unfinished").list.join("; ")
    effects = effects.with_columns(note=caveats)
    columns |= _get_note_column(effects)
    return common.build_table("The effect of each varied option.", effects, columns, " ".join(notes), 5)


def select_distinct_runs(study: Study, runs: pl.DataFrame) -> pl.DataFrame:
    """Keep only the lowest seed of each setting whose seeds all give the same runs."""
    settings = runs.select(SETTING).unique().rows()
    duplicated = ["/".join(setting) for setting in settings if study.is_seed_independent(Setting(*setting))]
    is_duplicated = pl.concat_str(SETTING, separator="/").is_in(duplicated)
    return runs.filter(~is_duplicated | (pl.col("seed") == pl.min("seed").over(SETTING)))


def count_recoveries(study: Study, recovery: pl.DataFrame, keys: list[str] = SETTING) -> pl.DataFrame:
    """Aggregate recovery.csv to one row per value of `keys`, with a count of runs for each outcome."""
    outcome, outcome_names = pl.col("outcome"), [*COMPARED_OUTCOMES, STOPPED, WITHOUT_VERDICT]
    settings = select_distinct_runs(study, recovery).group_by(keys, maintain_order=True)
    return settings.agg(
        pl.first("control", "outcome"),
        pl.mean("most_differing", "last_differing", "noise_differing", "no_verdict_pct"),
        pl.max("required_seeds"),
        pl.sum("balanced", "control_balanced"),
        *((outcome == name).sum().alias(name) for name in outcome_names),
        runs=outcome.is_in(outcome_names).sum(),
        delay=(pl.col("recovered_at") - pl.col("last_event")).median(),
        with_changed_sides=(pl.col("changed_sides") > 0).sum(),
    )


def build_recovery_table(study: Study, recovery: pl.DataFrame) -> FormattedTable:
    """Build the table that compares the runs with events with their controls."""
    counts = count_recoveries(study, recovery)

    def format_if_compared(template: str) -> Callable[[TableRow], str | None]:
        return lambda row: template.format_map(row) if row["runs"] else None

    rare_outcomes = {label: name for name, label in [*COMPARED_OUTCOMES.items()][3:]}
    columns: ColumnSpecs = {
        "Runs": lambda row: row["runs"] or row["outcome"],  # Without compared runs, the outcome gives the reason.
        **{name.capitalize(): format_if_compared(f"{{{name}}}") for name in (NEVER_DIFFERED, RECOVERED, STILL_DIFFERS)},
        **select_nonzero(counts, rare_outcomes),
        **select_nonzero(counts, {"Stopped": STOPPED, "Without any verdict": WITHOUT_VERDICT, **_NO_VERDICT_COLUMN}),
        "Iterations to recover": _format_column("delay", "g"),
        "Ties differing at the end": _format_column("last_differing"),
        **({"Between two controls": _format_column("noise_differing")} if counts["noise_differing"].count() else {}),
        "Someone changed sides": lambda row: row["with_changed_sides"] if can_tell_sides(row) else None,
        "Balanced (control)": format_if_compared("{balanced} ({control_balanced})"),
    }
    note = (
        "Each run against its control, the same run without events. It has recovered if every tie comes to agree with "
        "the control's and keeps agreeing. Iterations are a median, counted from the last event, and ties are a mean."
    )
    if counts["noise_differing"].count() or counts["required_seeds"].count():
        note += " Where answers vary by chance, a difference counts only if it exceeds that between two controls."
    return build_setting_table("What the events did.", counts, columns, note)


def can_tell_sides(counts: TableRow) -> bool:
    """Return True if a row of `count_recoveries` has a run in which a change of sides could be detected."""
    return not counts["required_seeds"] and any(counts[name] for name in COMPARED_OUTCOMES)


def format_kappa(kappa: float | None) -> str:
    return labels.MISSING_VALUE if kappa is None else format_signed(kappa, 2).removeprefix("+")


def build_accuracy_table(accuracy: pl.DataFrame) -> FormattedTable:
    """Build the table that compares each model's prediction of the next wave with the baselines'."""
    has_result = pl.col("conclusion").ne_missing(prediction.NO_RESULT)
    accuracy = accuracy.filter(has_result | pl.struct(SETTING).is_first_distinct())
    accuracy = accuracy.filter((pl.col("scored") != "changed") | (pl.col("baseline") != prediction.NO_CHANGE))
    is_limited = (accuracy["attainable_pct"] < 100).any()
    columns: ColumnSpecs = {
        "Ties": lambda row: f"{row['ties']:,} {SCORED_LABELS[row['scored']]}",
        "Right (%)": lambda row: "No result" if row["correct_pct"] is None else f"{row['correct_pct']:.1f}",
        **({"At best (%)": _format_column("attainable_pct")} if is_limited else {}),
        "Skill": lambda row: format_kappa(row["kappa"]),
        **select_nonzero(accuracy, _NO_VERDICT_COLUMN),
        "Baseline": lambda row: None if row["correct_pct"] is None else BASELINE_LABELS[row["baseline"]],
        "Baseline right (%)": _format_column("baseline_pct"),
        "Baseline skill": lambda row: format_kappa(row["baseline_kappa"]),
        "Difference (95% interval)": lambda row: format_difference(row) if row["scored"] == "all" else None,
        "Difference beyond chance": lambda row: None if row["scored"] == "all" else format_difference(row),
        "p (Holm)": format_p_value,
    }
    note = (
        "Each wave's first iteration against the next wave. Skill is Cohen's kappa: 1 is perfect, and 0 is what the "
        "same answers score when shuffled among ties that had the same sign. Ties that are picked by how they end "
        "favor some guessers by chance alone. For those, the difference is between the two gains over shuffled "
        "answers, with a baseline's loss counted as 0. The intervals allow for ties that share a person."
    )
    note += " “At best” is the score with every positive and negative tie right." if is_limited else ""
    if any(accuracy["no_verdict_pct"]):
        note += " An answer without a verdict is scored as wrong, and the interval allows for its being right."
    return build_setting_table("Predicting the next wave.", accuracy, columns, note)


def select_driver_labels(fits: pl.DataFrame) -> tuple[dict[str, str], dict[str, str]]:
    """Return the labels of the fits and of the terms. `same_group` is left out unless some agents have attributes."""
    sources = {key: label for key, label in _SOURCE_LABELS.items() if key != "same_group" or fits[f"{key}_pct"].count()}
    terms = {term: label for term in TERMS if (label := (sources | _PATH_LABELS).get(term))}
    return {"constant": "Usual verdict", **sources, "all": "All together"}, terms


def join_term_effects(fits: pl.DataFrame, drivers: pl.DataFrame) -> pl.DataFrame:
    """Add a column with each term's effect to the rows of fits.csv."""
    effects = (pl.col("effect_pct").filter(pl.col("term") == term).first().alias(term) for term in TERMS)
    keys = [*SETTING, "kind"]
    return fits.join(drivers.group_by(keys).agg(effects), on=keys, how="left", maintain_order="left")


def _format_effect(term: str, row: TableRow) -> str | None:
    return None if row[term] is None else format_signed(row[term], 0)


def build_drivers_table(fits: pl.DataFrame, drivers: pl.DataFrame) -> FormattedTable:
    """Build the table of each logistic fit's held-out accuracy and each term's effect."""
    fit_labels, term_labels = select_driver_labels(fits)
    kind_column = {"Kind": "kind"} if (fits["kind"] != fits["model"]).any() else {}
    columns: ColumnSpecs = {
        **kind_column,
        **{("Right (%)", label): _format_column(f"{fit}_pct") for fit, label in fit_labels.items()},
        **{("Effect", label): partial(_format_effect, term) for term, label in term_labels.items()},
        "Situations": "situations",
        **select_nonzero(fits, _NO_VERDICT_COLUMN),
        **_get_note_column(fits),
    }
    note = (
        "The held-out verdicts that logistic fits get right, from one kind of fact at a time and from all. A third "
        "agent counts as positive if it makes the other a friend's friend or an enemy's enemy, and else as negative. "
        "An effect is the change in the chance of a positive verdict, in points, when "
        "a sign goes from negative to positive or a count rises by two standard deviations. A dash marks a fact that "
        "never varies or repeats another. Situations are the different sets of facts."
    )
    table = build_setting_table("What drives a verdict in a group.", join_term_effects(fits, drivers), columns, note)
    table.text_columns += len(kind_column)
    return table
