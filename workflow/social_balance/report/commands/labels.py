"""The `score` command: the parser's error rate against a person's labels, and the corrections that follow."""

from collections.abc import Iterator
from pathlib import Path

from social_balance.analysis import label_scores
from social_balance.parsing.corrections import read_corrections
from social_balance.paths import Paths
from social_balance.report.commands.columns import format_columns
from social_balance.report.labels import format_count
from social_balance.utils.files import read_json


def score_labels(path: Path, paths: Paths) -> Iterator[str]:
    """Yield the paragraphs of the result. Any corrections are written beside `path`, with the study's current ones."""
    sample = label_scores.join_labels(path, paths)
    strata = label_scores.count_strata(sample)
    answer_count, label_count, error_count = strata.select("size", "labels", "errors").sum().row(0)
    yield f"{label_count:,} of the {len(sample):,} sampled answers have a label. The parser differs on {error_count:,}."
    yield format_columns([("the parser's verdict", "in the study", "labelled", "errors"), *strata.rows()])
    rate, low, high = label_scores.estimate_error_rate(strata)
    interval = "exact, since all have a label" if low == high else f"95% interval {low:.1%} to {high:.1%}"
    yield f"Error rate, weighted to the study's {answer_count:,} distinct answers: {rate:.1%} ({interval})."
    if unlabelled := strata.filter(labels=0)["stratum"].to_list():
        yield f"The interval allows any error rate for the verdicts that have no label: {'; '.join(unlabelled)}."
    if (kappa := label_scores.compute_kappa(sample, is_weighted=True)) is None:
        yield "Cohen's kappa is undefined, since the parser and the labels only ever give one verdict."
    else:
        sample_kappa = label_scores.compute_kappa(sample, is_weighted=False)
        yield f"Cohen's kappa: {kappa:.3f} with the same weights, and {sample_kappa:.3f} in the sample itself."
    output = path.with_name(f"{path.stem}-corrections.csv")
    if error_count or output.exists():
        existing = read_corrections(str(output)) if output.exists() else {}
        existing |= read_corrections(read_json(paths.config).get("corrections"))
        label_scores.write_corrections(sample, existing, output)
        yield (
            f"Wrote {format_count(error_count, 'correction')} to {output}, along with any that the study already has. "
            f"To apply them, set `corrections: {output}` in the config and run the study again."
        )
