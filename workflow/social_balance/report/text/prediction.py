"""The findings on how well a model predicts the next wave of a real network."""

from collections.abc import Iterator

import polars as pl

from social_balance.analysis.measures.prediction import BETTER, CHANCE, NO_CHANGE, NO_RESULT, PREDICTION, WORSE
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import SETTING, TableRow
from social_balance.report.labels import format_difference, format_share, format_short_label, join_sentences
from social_balance.report.tables.experiments import format_kappa
from social_balance.report.text.headline import Finding
from social_balance.report.text.truncation import limit_sentences

_THEORY_NAMES = {"reciprocity": "reciprocity", "heider": "Heider's rule", "status": "status theory"}


def _get_row(accuracy: pl.DataFrame, scored: str, baseline: str) -> TableRow:
    """Return the row for the ties `scored` and `baseline`, which is empty if there are no such ties."""
    return next(accuracy.filter(scored=scored, baseline=baseline).iter_rows(named=True), {})


def _format_comparison(row: TableRow) -> str:
    phrases = {BETTER: "clearly better than", WORSE: "clearly worse than"}
    return phrases.get(row["conclusion"], "not clearly different from" if row["difference_pct"] else "the same as")


def _summarize_accuracy(label: str, accuracy: pl.DataFrame) -> str:
    """State one setting's accuracy beside "no change" and chance, and what limits it."""
    row, chance = _get_row(accuracy, "all", NO_CHANGE), _get_row(accuracy, "all", CHANCE)
    missing = format_share(row["no_verdict_pct"])
    if row["conclusion"] == NO_RESULT:
        return f"{label} has no result, since {missing} of its answers held no verdict."
    return join_sentences(
        f"{label} gets {row['correct_pct']:.1f}% of {row['ties']:,} ties right, at the next time that the real "
        "network was observed.",
        f"That is {_format_comparison(row)} guessing that nothing changes ({row['baseline_pct']:.1f}%), and",
        f"{_format_comparison(chance)} chance ({chance['baseline_pct']:.1f}%, from shuffling its answers among ties",
        "that had the same sign).",
        row["no_verdict_pct"] and f"Of its answers, {missing} held no verdict and count as wrong.",
        row["attainable_pct"] < 100
        and f"It could score at most {row['attainable_pct']:.1f}%, since the other ties end neutral and it was not "
        "offered that answer.",
        row["attainable_pct"] < row["baseline_pct"] and "So it cannot win without a prompt that offers “neutral”.",
    )


def _describe_subsets(accuracy: pl.DataFrame) -> Iterator[str]:
    """Yield the sentences on one setting's skill, and on its signed and its changed ties."""
    if (kappa := _get_row(accuracy, "all", CHANCE)["kappa"]) is not None:
        yield f"Its skill is {format_kappa(kappa)}, where chance is 0 and perfect is 1."
    if row := _get_row(accuracy, "signed", NO_CHANGE):
        yield f"Of the {row['ties']:,} ties that end positive or negative it gets {row['correct_pct']:.1f}% right,"
        yield f"against {row['baseline_pct']:.1f}% for guessing that nothing changes."
    if row := _get_row(accuracy, "changed", CHANCE):
        yield f"Of the {row['ties']:,} ties that changed it gets {row['correct_pct']:.1f}% right, which is"
        yield f"{_format_comparison(row)} chance ({row['baseline_pct']:.1f}%)."
    if row and row["conclusion"] == BETTER:
        theories = accuracy.filter(pl.col("baseline").is_in(_THEORY_NAMES), scored="changed")
        best = theories.sort("difference_pct", maintain_order=True).row(0, named=True)
        yield f"Its gain over chance there is {_format_comparison(best)} that of the best theory,"
        yield f"{_THEORY_NAMES[best['baseline']]}: a difference of {format_difference(best)} points."


def _summarize_settings(inputs: Inputs) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each setting's summary and its rows of accuracy.csv."""
    for accuracy in inputs["accuracy"].partition_by(SETTING):
        yield _summarize_accuracy(format_short_label(inputs["study"], accuracy.row(0, named=True)), accuracy), accuracy


def describe_prediction(inputs: Inputs) -> Iterator[str]:
    """Yield a paragraph on each setting's prediction of the next wave."""
    for summary, accuracy in _summarize_settings(inputs):
        yield join_sentences(summary, *(_describe_subsets(accuracy) if accuracy["correct_pct"].count() else ()))


def list_findings(inputs: Inputs) -> Iterator[Finding]:
    """Yield the leading finding of a study with waves."""
    if PREDICTION.is_applicable(inputs["study"]) and (summaries := [text for text, _ in _summarize_settings(inputs)]):
        yield Finding("Does the model predict how the real network changed?", limit_sentences(summaries))
