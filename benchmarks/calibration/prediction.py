"""Calibrates the claims on predicting the next wave of a network."""

from collections.abc import Iterator
from itertools import permutations
from random import Random

import polars as pl

from benchmarks.calibration.harness import Metric, Policy, Result, Trial, Trials
from benchmarks.calibration.policies import parse_signs, toss_coin
from social_balance.analysis.measures.prediction import BETTER, CHANCE, NO_CHANGE
from social_balance.engines.base import Request

_AGENT_COUNT = 12
_CHANGE_PROBABILITY = 0.3


def copy_first_sign(request: Request, rng: Random) -> int:
    """Under the mechanism `reciprocal`, return the other's tie."""
    return parse_signs(request)[0]


def _run_waves(trial: Trial, policy: Policy, reciprocity: float = 0) -> pl.DataFrame:
    """Score `policy` on two random waves. A tie copies its reverse with `reciprocity`, or else may flip at random."""
    rng = Random(trial.index)
    first = {pair: rng.choice((-1, 1)) for pair in permutations(range(_AGENT_COUNT), 2)}
    rows = ["source,target,wave,sign"]
    for (i, j), sign in first.items():
        random_sign = -sign if rng.random() < _CHANGE_PROBABILITY else sign
        rows += [f"{i},{j},1,{sign}", f"{i},{j},2,{first[j, i] if rng.random() < reciprocity else random_sign}"]
    (file := trial.directory / "waves.csv").write_text("\n".join(rows))
    models, networks = {"m": trial.build_entry(policy, temperature=1)}, {"path": str(file), "directed": True}
    grid, keys = {"size": "club", "mechanism": "reciprocal"}, {"networks": {"club": networks | {"wave": "wave"}}}
    accuracy: pl.DataFrame = trial.run_study(models, grid, ["prediction"], iterations=1, **keys)["accuracy"]
    return accuracy


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    tables, truth = (
        [_run_waves(trial, toss_coin) for trial in trials.iter_trials(100, min_count=6)],
        "A coin; 12 people",
    )
    is_skill_test = (pl.col("baseline") == CHANCE) | (pl.col("scored") == "changed")
    hits = [BETTER in table.filter(is_skill_test)["conclusion"] for table in tables]
    yield Result("A model beats chance, or a theory on changed ties", truth, Metric.FALSE_POSITIVES, hits)
    difference = 100 * (_CHANGE_PROBABILITY - 0.5)
    rows = (table.filter(scored="all", baseline=NO_CHANGE).row(0, named=True) for table in tables)
    hits = [row["ci_low_pct"] <= difference <= row["ci_high_pct"] for row in rows]
    yield Result("The interval against “no change”", truth, Metric.COVERAGE, hits)
    tables = [_run_waves(trial, copy_first_sign, reciprocity=0.8) for trial in trials.iter_trials(20)]
    hits = [BETTER in table.filter(scored="all", baseline=CHANCE)["conclusion"] for table in tables]
    yield Result("A model beats chance", "It knows the rule that 80% of ties follow; 12 people", Metric.POWER, hits)
