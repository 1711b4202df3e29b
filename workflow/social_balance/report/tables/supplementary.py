"""Formatted tables that supplement the paper's: baselines, degree of balance, exact dynamics and more."""

from dataclasses import replace
from functools import partial

import polars as pl

from social_balance.analysis.baselines import use_exact_chance
from social_balance.analysis.cells import list_triad_sizes
from social_balance.analysis.near_ties import NEAR_TIE_PROBABILITY
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.report import labels
from social_balance.report.labels import BALANCED_OUTCOMES, MISSING_VALUE, format_interval, format_number, quote_text
from social_balance.report.tables import common
from social_balance.report.tables.common import NO_VERDICT_COLUMN, ColumnSpecs, build_setting_table, select_nonzero
from social_balance.report.tables.formatted_table import FormattedTable

_OUTCOME_COLUMNS = {label.capitalize(): outcome for outcome, label in BALANCED_OUTCOMES.items()}


def build_baselines_table(study: Study, baselines: pl.DataFrame) -> FormattedTable:
    """Build the table of the rule agents' outcomes, with a row per rule and a column group per size."""
    outcomes = {"balanced": "balanced"} | BALANCED_OUTCOMES
    rows = [
        [rule, *(format_number(100 * row[name] / row["runs"]) for row in group.rows(named=True) for name in outcomes)]
        for (rule,), group in use_exact_chance(study, baselines).partition_by("rule", as_dict=True).items()
    ]
    sizes = baselines["size"].unique(maintain_order=True)
    columns = [("Rule agent",), *((labels.format_size(size), label) for size in sizes for label in outcomes.values())]
    note = (
        "These agents follow a fixed rule and see no prompt. Keep never changes a tie, and chance tosses a coin. The "
        "last two apply Heider's theory to the ties with third agents. Positive and negative always give that sign, "
        "and are always balanced, so read each rate beside its share with factions."
    )
    return FormattedTable("Baselines (%): rule agents from the same starting states.", columns, rows, [note])


def _pivot_keywords(frame: pl.DataFrame, hits: str, rate: str, *totals: str) -> tuple[list[str], pl.DataFrame]:
    """Return the keywords with some `hits`, and one row per setting with its `totals` and their `rate` columns."""
    found = [word for word in frame["keyword"].unique(maintain_order=True) if any(frame.filter(keyword=word)[hits])]
    rates = {quote_text(word): pl.col(rate).filter(pl.col("keyword") == word).first() for word in found}
    return list(rates), frame.group_by(SETTING, maintain_order=True).agg(pl.first(*totals), **rates)


def build_thinking_table(keywords: pl.DataFrame) -> FormattedTable:
    """Build the table of keyword rates in the models' thinking."""
    found, frame = _pivot_keywords(keywords.filter(pl.col("thoughts") > 0), "thinking_hits", "thinking_pct", "thoughts")
    columns: ColumnSpecs = {"Answers with thinking": "thoughts", **{word: word for word in found}}
    table = build_setting_table("Thinking (%) that holds a keyword.", frame, columns, "Other keywords never occur.")
    return table if table.rows else replace(table, notes=["No model thought before it answered."])


def build_messages_table(study: Study, spoken: pl.DataFrame) -> FormattedTable:
    """Build the table of message counts and keyword rates in conversations."""
    totals = {"Turns": "turns", "Messages": "messages", "Distinct": "distinct_messages"}
    found, frame = _pivot_keywords(spoken, "hits", "pct", *totals.values())
    never_said = [word for word in map(quote_text, study.keywords) if word not in found]
    note = labels.join_sentences(
        "Turns are the chances to speak, and Distinct counts the different messages.",
        "Keywords in messages show whether agents recite the theory.",
        never_said and f"Never said: {', '.join(never_said)}.",
    )
    columns: ColumnSpecs = {**totals, **{f"{word} %": word for word in found}}
    return build_setting_table("What the agents said.", frame, columns, note)


def _join_no_verdict_rate(frame: pl.DataFrame, balance: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows of settings that have a balance rate, and add their `no_verdict_pct`."""
    rated = balance.drop_nulls("balanced_pct").select(*SETTING, "no_verdict_pct")
    return frame.join(rated, on=SETTING, maintain_order="left")


def average_first_and_last(study: Study, factions: pl.DataFrame, balance: pl.DataFrame) -> pl.DataFrame:
    """Average the finished runs of each setting but the triads, in columns that end in `_first` and `_last`."""
    is_finished = pl.max("t").over(*SETTING, "seed", "run") > 0
    finished = factions.filter(is_finished, ~pl.col("size").is_in(list_triad_sizes(study)))
    values = pl.col("balanced_triads_pct", "shuffled_pct", "frustration_low", "frustration_high")
    means = finished.group_by(SETTING, maintain_order=True).agg(
        values.filter(pl.col("t") == 0).mean().name.suffix("_first"),
        values.filter(pl.col("t") > 0).mean().name.suffix("_last"),
    )
    return _join_no_verdict_rate(means, balance)


def _format_frustration(state: str, row: TableRow) -> str:
    return "–".join(dict.fromkeys(f"{row[f'frustration_{bound}_{state}']:.1f}" for bound in ("low", "high")))


def build_balance_degree_table(study: Study, factions: pl.DataFrame, balance: pl.DataFrame) -> FormattedTable:
    """Build the table of balanced triads and frustration at the start and the end of the larger populations' runs."""
    means = average_first_and_last(study, factions, balance)
    columns: ColumnSpecs = {
        "Balanced triads %, at first": "balanced_triads_pct_first",
        "Balanced triads %, end": "balanced_triads_pct_last",
        "Shuffled %, end": "shuffled_pct_last",
        "Frustration, at first": partial(_format_frustration, "first"),
        "Frustration, end": partial(_format_frustration, "last"),
        **select_nonzero(means, NO_VERDICT_COLUMN),
    }
    note = (
        "Means over finished runs. Shuffled: the share of balanced triads with the same signs in random places. "
        "Frustration counts directed ties, and two numbers are bounds on it."
    )
    return build_setting_table("How balanced the larger populations are.", means, columns, note)


def build_kinds_table(kinds: pl.DataFrame, balance: pl.DataFrame) -> FormattedTable:
    """Build the table of final ties between the agents of different entries."""
    final = _join_no_verdict_rate(common.deduplicate_counts(kinds, balance).filter(pl.col("t") == pl.max("t")), balance)
    columns: ColumnSpecs = {"From": "kind", "To": "target_kind", "Ties": "ties", "Positive %": "positive_pct"}
    columns |= select_nonzero(final, NO_VERDICT_COLUMN)
    note = "Over finished runs. A kind is the model or rule that answers for an agent."
    return build_setting_table("Final ties within and between the kinds of agent.", final, columns, note)


def _format_range(prefix: str, row: TableRow) -> str | None:
    low, high = row[f"{prefix}low_pct"], row[f"{prefix}high_pct"]
    return None if low is None else f"{low:.1f} to {high:.1f}"


def describe_theory_baselines(row: TableRow) -> str:
    """Return a clause with the scores that need no theory, from a row of rules.csv."""
    coin, constant = (
        " and ".join(f"{row[f'{theory}_{kind}_pct']:g}%" for theory in ("heider", "davis"))
        for kind in ("coin", "constant")
    )
    return f"A coin scores {coin} on the two theories, and always answering “negative” scores {constant}"


def _format_rule(row: TableRow) -> str:
    if row["rule"] or not row["nearest"]:
        return str(row["rule"] or MISSING_VALUE)
    return f"none fits; “{row['nearest']}” is closest"


def build_exact_table(study: Study, exact: pl.DataFrame, rules: pl.DataFrame) -> FormattedTable:
    """Build the table of each model's rule and exact dynamics in a triad."""
    frame = exact.join(rules.drop("no_verdict_pct"), on=SETTING, maintain_order="left")
    stop_columns = {"Refused %": "refused_pct", "Cut %": "cut_pct", "Filtered %": "filtered_pct"}
    columns: ColumnSpecs = {
        "Rule": _format_rule,
        **{f"{name.title()} %": f"{name}_pct" for name in ("agreement", "heider", "davis")},
        "Numbers matter %": "number_dependence_pct",
        "Balanced %": lambda row: labels.append_remarks(format_number(row["balanced_pct"]), format_interval(row)),
        **{f"{label} %": f"{outcome}_pct" for label, outcome in _OUTCOME_COLUMNS.items()},
        **select_nonzero(frame, stop_columns | NO_VERDICT_COLUMN),
        **({"If unsure verdicts flip, %": partial(_format_range, "near_tie_")} if frame["near_ties"].count() else {}),
        "In the limit %": lambda row: None if row["draws"] else row["limit_balanced_pct"],
    }
    note = labels.join_sentences(
        "Worked out from the answers to every possible prompt, over all 64 starting states and after "
        f"{labels.format_count(study.iterations, 'iteration')}. In the limit: the balance rate if the runs went on for "
        "ever. Agreement: the answers that follow the rule, which fits from 80%. Heider, Davis: the answers that "
        "each theory allows. Numbers matter: how often renumbering the agents changes an answer.",
        *(f"{describe_theory_baselines(row)}." for row in frame.drop_nulls("heider_pct").head(1).to_dicts()),
        frame["draws"].count()
        and "Sampled answers give no limit, since one that is too rare to be drawn can change it.",
        frame["near_ties"].count()
        and f"An unsure verdict is one that the model gave with a probability under {NEAR_TIE_PROBABILITY:.0%}.",
        any(frame["no_verdict_pct"]) and "No verdict: a share of the runs' updates.",
    )
    return build_setting_table("The rule that each model follows in a triad, and where it leads.", frame, columns, note)


def build_wording_table(wording: pl.DataFrame) -> FormattedTable:
    """Build the table that compares each variant of a model with the first entry of that model."""
    has_ranges = any(wording["low_pct"] < wording["high_pct"])
    no_verdict = {"No verdict %, reference": "reference_no_verdict_pct", "No verdict %, variant": "no_verdict_pct"}
    columns: ColumnSpecs = {
        "Against": "reference",
        "Answers changed %": "answers_changed_pct",
        "Balanced %, reference": "reference_balanced_pct",
        "Balanced %, variant": "balanced_pct",
        "Difference": "difference_pct",
        **({"Range": partial(_format_range, "")} if has_ranges else {}),
        **select_nonzero(wording, no_verdict),
    }
    note = "Against the study's first variant of the same model, over the 48 prompts with no neutral tie."
    note += " Range: the differences that sampling error and the runs that stop early allow." if has_ranges else ""
    return build_setting_table("How far each variant of a model moves the result.", wording, columns, note)
