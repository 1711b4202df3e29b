"""Calibrates the claims from probes: the intervals of exact.csv and wording.csv, rules, attractors and near ties."""

from collections.abc import Iterator
from random import Random

from benchmarks.calibration.harness import Result, Tally, Trials, get_limits
from benchmarks.calibration.policies import apply_heider_rule, parse_signs, toss_coin
from benchmarks.calibration.rates import ITERATIONS, SITUATIONS, compute_true_rates
from social_balance.engines.base import Reply, Request

_DRAWS = 5
_ERROR_RATES = {"first": 0.01, "second": 0.05}
_NEAR_TIED_SITUATION = [1, 1, -1]


def flip_near_ties(request: Request, rng: Random, seed: int | None) -> Reply:
    """Apply Heider's rule, with a probability of 0.55 in one situation. `seed` flips a random half of those."""
    sign, probability = apply_heider_rule(request, rng), 0.99
    if parse_signs(request) == _NEAR_TIED_SITUATION:
        probability = 0.55
        sign *= 1 if seed is None else toss_coin(request, Random(f"{seed}/{request.prompt}"))
    chances = [probability if index == sign + 1 else (1 - probability) / 2 for index in range(3)]
    return Reply(f"{request.choices[sign + 1][0]}.", chosen=sign + 1, chances=chances)


def _calibrate_sampled_models(trials: Trials) -> list[Result]:
    truths = {key: compute_true_rates([rate] * len(SITUATIONS))["balanced"] for key, rate in _ERROR_RATES.items()}
    tally = Tally()
    for trial in trials.iter_trials(20):
        models = {
            key: trial.build_entry(apply_heider_rule, {"error_rate": rate}, temperature=1)
            for key, rate in _ERROR_RATES.items()
        }
        inputs = trial.run_study(models, {}, ["dynamics"], iterations=ITERATIONS, draws=_DRAWS)
        for row in inputs["exact"].to_dicts():
            tally.add_interval("The rate from the exact dynamics", get_limits(row), truths[row["model"]])
        (row,) = inputs["wording"].to_dicts()
        tally.add_interval("The difference of two wordings", get_limits(row, ""), truths["second"] - truths["first"])
        tally.add_claim("A state is a fixed point", "fixed point" in inputs["attractors"]["type"])
        for rule in inputs["rules"]["rule"]:
            tally.add_detection("The answers follow a named rule", rule == "product of signs")
    return tally.list_results(f"Heider's rule with 1% and with 5% errors; {_DRAWS} draws")


def _calibrate_coin(trials: Trials) -> list[Result]:
    tally = Tally()
    for trial in trials.iter_trials(20):
        inputs = trial.run_study({"m": trial.build_entry(toss_coin, repeat_check=0)}, {}, ["dynamics"])
        tally.add_claim("The answers follow a named rule", inputs["rules"]["rule"].item())
    return tally.list_results("A coin; 1 draw")


def _calibrate_near_ties(trials: Trials) -> list[Result]:
    tally = Tally()
    for trial in trials.iter_trials(10):
        seeds = {"stored": None, "flipped": trial.index}
        models = {key: trial.build_entry(flip_near_ties, {"seed": seed}, repeat_check=0) for key, seed in seeds.items()}
        inputs = trial.run_study(models, {}, ["balance", "dynamics"])
        for stored, flipped in (inputs[name].to_dicts() for name in ("balance", "exact")):
            tally.add_interval("The range if near ties flip", get_limits(stored, "near_tie_"), flipped["balanced_pct"])
    return tally.list_results("Heider's rule with 6 near-tied verdicts, each flipped by a coin")


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    yield from _calibrate_sampled_models(trials)
    yield from _calibrate_coin(trials)
    yield from _calibrate_near_ties(trials)
