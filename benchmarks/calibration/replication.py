"""The claims of the commands `compare` and `score`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.calibration.harness import Metric, Result, Trial, Trials
from benchmarks.calibration.policies import toss_coin
from social_balance.analysis.comparisons import DIFFERENT
from social_balance.analysis.label_sample import allocate_sample
from social_balance.analysis.label_scores import count_strata, estimate_error_rate
from social_balance.analysis.replication import compare_results, read_settings
from social_balance.analysis.stored_study import StoredStudy
from social_balance.analysis.table import TableRow

_SEED_COUNT = 12
# By stratum: its number of answers, and the probability that the parser misreads one.
_STRATA = {"positive": (3000, 0.01), "negative": (1500, 0.06), "neutral": (200, 0.1), "none": (50, 0.6)}


def _compute_balance_pct(positive_probability: float) -> float:
    """Return the balance rate of 4 agents who toss a coin, summed over the 15 partitions into factions."""
    partitions_by_positive_pairs = {6: 1, 3: 4, 2: 3, 1: 6, 0: 1}
    mutual_positive, mutual_negative = positive_probability**2, (1 - positive_probability) ** 2
    terms = (n * mutual_positive**k * mutual_negative ** (6 - k) for k, n in partitions_by_positive_pairs.items())
    return 100 * sum(terms)


def _compare_coins(trial: Trial, probabilities: tuple[float, float], shares_seeds: bool) -> TableRow:
    """Run two studies of coins with independent answers, and return the row of their comparison."""
    seeds, studies = trial.list_seeds(2 * _SEED_COUNT), []
    for index, probability in enumerate(probabilities):
        entry = trial.build_entry(toss_coin, {"positive_probability": probability}, temperature=1 + index)
        grid = {"size": 4, "seed": seeds[0 if shares_seeds else index :: 2]}
        results = trial.run_study({"m": entry}, grid, [], iterations=1)["cells"]
        studies.append(read_settings(StoredStudy(results, trial.directory)))
    return compare_results(studies[0], studies[1], {"m": "m"}).row(0, named=True)


def _covers_error_rate(trial: Trial) -> bool:
    rng, (sizes, rates) = np.random.default_rng(trial.index), zip(*_STRATA.values(), strict=True)
    is_error = rng.random(sum(sizes)) < np.repeat(rates, sizes)
    answers = {"stratum": np.repeat(list(_STRATA), sizes), "order": rng.random(sum(sizes)), "is_error": is_error}
    sample = allocate_sample(pl.DataFrame(answers), 200).with_columns(is_labelled=True)
    _, low, high = estimate_error_rate(count_strata(sample))
    return bool(low <= is_error.mean() <= high)


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    truth = _compute_balance_pct(0.97) - _compute_balance_pct(0.9)
    for shares_seeds in (True, False):
        design = f"4 agents, {_SEED_COUNT} {'equal' if shares_seeds else 'different'} seeds"
        rows = [_compare_coins(trial, (0.94, 0.94), shares_seeds) for trial in trials.iter_trials(40)]
        hits = [row["conclusion"] == DIFFERENT for row in rows]
        yield Result("Two studies differ", f"Equal coins; {design}", Metric.FALSE_POSITIVES, hits)
        rows = [_compare_coins(trial, (0.97, 0.9), shares_seeds) for trial in trials.iter_trials(40)]
        hits = [row["ci_low_pct"] <= truth <= row["ci_high_pct"] for row in rows]
        yield Result("The difference between two studies", f"{truth:.0f} points; {design}", Metric.COVERAGE, hits)
    hits = list(map(_covers_error_rate, trials.iter_trials(300)))
    yield Result("The parser's error rate", "Planted errors of 1% to 60% by stratum; 200 labels", Metric.COVERAGE, hits)
