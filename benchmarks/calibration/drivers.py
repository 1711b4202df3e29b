"""Calibrates the claim that one kind of fact is the best guide to a model's verdicts."""

from collections.abc import Iterator
from random import Random

from benchmarks.calibration.harness import Metric, Policy, Result, Trial, Trials
from benchmarks.calibration.policies import parse_signs, toss_coin
from social_balance.engines.base import Request


def read_last_line(request: Request, rng: Random) -> int:
    """Return the product of the two ties with the last third agent, with 10% errors."""
    *_, theirs, yours = parse_signs(request)
    return theirs * yours * toss_coin(request, rng, 0.9)


def toss_biased_coin(request: Request, rng: Random) -> int:
    return toss_coin(request, rng, 0.8)


def _find_best_source(trial: Trial, policy: Policy) -> str | None:
    models, grid = {"m": trial.build_entry(policy, temperature=1)}, {"size": 6, "seed": trial.list_seeds(2)}
    best: str | None = trial.run_study(models, grid, ["drivers"], iterations=2)["fits"]["best"].item()
    return best


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    claim = "One kind of fact drives the verdicts"
    for truth, policy in {"A coin": toss_coin, "A coin that is 80% positive": toss_biased_coin}.items():
        hits = [_find_best_source(trial, policy) is not None for trial in trials.iter_trials(25)]
        yield Result(claim, f"{truth}; 6 agents, 2 seeds", Metric.FALSE_POSITIVES, hits)
    hits = [_find_best_source(trial, read_last_line) != "last_path" for trial in trials.iter_trials(15)]
    truth = "Only the last third agent counts, with 10% errors"
    yield Result("Another fact, or none, is the best guide", truth, Metric.FALSE_POSITIVES, hits)
