"""Scores the parser against a person's labels for a sample from `label_sample`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL
from social_balance.analysis.label_sample import KEY_COLUMNS, get_key_directory
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import Table
from social_balance.exceptions import StudyError
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.corrections import Corrections, read_corrections
from social_balance.paths import Paths
from social_balance.utils.files import write_atomically

_NO_VERDICT = 2  # a class beside the signs -1, 0 and 1


class ErrorRate(NamedTuple):
    """The share of misread answers, with its 95% interval."""

    estimate: float
    low: float
    high: float


def join_labels(path: Path, paths: Paths) -> pl.DataFrame:
    """Return the key of the sample in `path`, with the columns `label`, `is_labelled` and `is_error`.

    Raises:
        StudyError: The file has no label or an invalid one, or is not a sample of this study.
    """
    if not (labels := read_corrections(str(path), "label")):
        raise StudyError(f"{path} has no label. Write positive, negative, neutral or none in its column 'label'")
    directory = get_key_directory(paths)
    files = sorted(directory.glob("*.csv"), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    keys = [Table(file.stem, KEY_COLUMNS).read(directory) for file in files]
    # A larger sample contains a smaller one, so the smallest of those with the most labelled ids is the file's.
    key = min(keys, key=lambda key: (len(labels.keys() - set(key["id"])), len(key)), default=None)
    if key is None:
        raise StudyError(f"{directory} has no sample's key. Run this in the directory where `sample` wrote {path.name}")
    if unknown := labels.keys() - set(key["id"]):
        raise StudyError(f"{path}: the id {min(unknown)} is not in this study's sample. Its keys are in {directory}")
    key = key.with_columns(label=pl.Series([labels.get(answer_id) for answer_id in key["id"]], dtype=pl.Int64))
    is_labelled = pl.col("id").is_in(list(labels))
    return key.with_columns(is_labelled=is_labelled, is_error=is_labelled & pl.col("label").ne_missing(pl.col("sign")))


def count_strata(sample: pl.DataFrame) -> pl.DataFrame:
    """Return each stratum's `size` in the study, and its numbers of `labels` and `errors`, the largest first."""
    counts = {"size": pl.first("stratum_size"), "labels": pl.sum("is_labelled"), "errors": pl.sum("is_error")}
    return sample.group_by("stratum").agg(**counts).sort("size", "stratum", descending=True)


def estimate_error_rate(strata: pl.DataFrame) -> ErrorRate:
    """Return the error rate of the whole population, from the result of `count_strata`.

    The interval is Clopper and Pearson's at the effective sample size, which is the smaller of Kish's and the one
    that the observed variance implies. A stratum without labels may have any rate, which widens the interval.
    """
    from scipy.special import betaincinv

    sizes, labels, errors = strata.filter(pl.col("labels") > 0).select("size", "labels", "errors").to_numpy().T
    weights, rates, covered = sizes / sizes.sum(), errors / labels, sizes.sum() / strata["size"].to_numpy().sum()
    low = high = rate = float(weights @ rates)
    if (variance_factors := weights**2 * (1 - labels / sizes) / labels).any():
        trials = 1 / variance_factors.sum()
        if variance := variance_factors @ (rates * (1 - rates) * labels / np.maximum(labels - 1, 1)):
            trials = min(trials, rate * (1 - rate) / variance)
        hits, tail = trials * rate, SIGNIFICANCE_LEVEL / 2
        low = betaincinv(hits, trials - hits + 1, tail) if errors.any() else 0
        high = betaincinv(hits + 1, trials - hits, 1 - tail) if (errors < labels).any() else 1
    return ErrorRate(rate, float(covered * low), float(covered * high + 1 - covered))


def compute_kappa(sample: pl.DataFrame, is_weighted: bool) -> float | None:
    """Return Cohen's kappa of the parser and the labels, or None if both only ever give one and the same verdict."""
    from sklearn.metrics import cohen_kappa_score

    labelled = sample.filter("is_labelled").with_columns(pl.col("sign", "label").fill_null(_NO_VERDICT))
    if len({*labelled["sign"], *labelled["label"]}) == 1:
        return None
    weights = labelled.select(pl.col("stratum_size") / pl.len().over("stratum")).to_series() if is_weighted else None
    return float(cohen_kappa_score(labelled["sign"], labelled["label"], sample_weight=weights))


def write_corrections(sample: pl.DataFrame, existing: Corrections, path: Path) -> None:
    """Write the `existing` corrections of answers without a label, and a correction for each error in `sample`."""
    labelled_ids = set(sample.filter("is_labelled")["id"])
    corrections = {answer_id: sign for answer_id, sign in existing.items() if answer_id not in labelled_ids}
    corrections.update(sample.filter("is_error").select("id", "label").iter_rows())
    lines = (f"{answer_id},{'none' if sign is None else SIGN_NAMES[sign]}\n" for answer_id, sign in corrections.items())
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(["id,correction\n", *lines]))
