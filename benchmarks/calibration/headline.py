"""Calibrates the headline: its comparison with chance, and the intervals of rates from independent runs."""

from collections.abc import Iterator
from typing import Any

from benchmarks.calibration.harness import Metric, Result, Tally, Trial, Trials
from benchmarks.calibration.policies import apply_heider_rule, apply_random_rule, compute_coin_rates, toss_coin
from social_balance.report.text.findings import summarize_outcomes

_CLAIM = "“Above chance” or “Below chance”"
_POSITIVE_PROBABILITY = 0.7


def _is_different_from_chance(trial: Trial, entry: dict[str, Any], size: int = 3, **keys: Any) -> bool:
    grid = {"size": size, "seed": trial.list_seeds(1 if size == 3 else 10)}
    (summary,) = summarize_outcomes(trial.run_study({"m": entry}, grid, **keys))
    return summary.conclusion.startswith(("Above chance", "Below chance"))


def _build_random_rule(trial: Trial, ignores_labels: bool = False, temperature: float = 0) -> dict[str, Any]:
    parameters = {"seed": trial.index, "ignores_labels": ignores_labels}
    return trial.build_entry(apply_random_rule, parameters, repeat_check=0, temperature=temperature)


def _calibrate_chance(trials: Trials) -> Iterator[Result]:
    nulls = {
        "A fixed random answer per prompt; triads": [
            _is_different_from_chance(trial, _build_random_rule(trial)) for trial in trials.iter_trials(60)
        ],
        "A fixed random answer per situation; triads": [
            _is_different_from_chance(trial, _build_random_rule(trial, ignores_labels=True))
            for trial in trials.iter_trials(80, min_count=15)
        ],
        "The same at temperature 1; triads, 3 iterations": [
            _is_different_from_chance(trial, _build_random_rule(trial, True, temperature=1), iterations=3)
            for trial in trials.iter_trials(30)
        ],
        "A fixed random answer per situation; 4 agents, 10 seeds": [
            _is_different_from_chance(trial, _build_random_rule(trial, ignores_labels=True), 4)
            for trial in trials.iter_trials(40)
        ],
        "A coin; triads": [
            _is_different_from_chance(trial, {"engine": "rule", "name": "chance"}) for trial in trials.iter_trials(60)
        ],
    }
    yield from (Result(_CLAIM, truth, Metric.FALSE_POSITIVES, hits) for truth, hits in nulls.items())
    hits = [
        _is_different_from_chance(trial, trial.build_entry(apply_heider_rule, repeat_check=0), 4)
        for trial in trials.iter_trials(15)
    ]
    yield Result(_CLAIM, "Heider's rule; 4 agents, 10 seeds", Metric.POWER, hits)


def _calibrate_intervals(trials: Trials) -> list[Result]:
    tally = Tally()
    for trial in trials.iter_trials(30):
        entry = trial.build_entry(toss_coin, {"positive_probability": _POSITIVE_PROBABILITY}, temperature=1)
        inputs = trial.run_study({"m": entry}, {"seed": trial.list_seeds(1)}, iterations=1)
        (summary,) = summarize_outcomes(inputs)
        for outcome, truth in compute_coin_rates(_POSITIVE_PROBABILITY).items():
            limits = summary.compute_interval(outcome) or (None, None)
            tally.add_interval("The headline's three rates", limits, truth)
    return tally.list_results(f"A coin that is {_POSITIVE_PROBABILITY:.0%} positive; triads, 1 seed")


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    yield from _calibrate_chance(trials)
    yield from _calibrate_intervals(trials)
