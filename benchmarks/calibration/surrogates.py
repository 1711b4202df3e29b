"""Calibrates the claim that a surrogate can stand for its model, and the interval of its agreement."""

from collections.abc import Iterator
from typing import Any

from benchmarks.calibration.harness import Metric, Result, Trial, Trials
from benchmarks.calibration.policies import apply_heider_rule, apply_random_rule

_ERROR_RATE = 0.1


def _validate_surrogate(trial: Trial, entry: dict[str, Any]) -> dict[str, Any]:
    models = {"m": entry | {"repeat_check": 0}, "copy": {"engine": "surrogate", "name": "m", "prompts": 600}}
    inputs = trial.run_study(models, {"model": ["copy"], "size": 12}, ["surrogates"], iterations=3)
    return dict(inputs["surrogates"].row(0, named=True))


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    passes, covers = [], []
    for trial in trials.iter_trials(12):
        passes.append(_validate_surrogate(trial, trial.build_entry(apply_random_rule, {"seed": trial.index}))["valid"])
        # No rule can predict the flips, so one that has learned the rest agrees on all other verdicts.
        row = _validate_surrogate(trial, trial.build_entry(apply_heider_rule, {"error_rate": _ERROR_RATE}))
        covers.append(row["ci_low_pct"] <= 100 * (1 - _ERROR_RATE) <= row["ci_high_pct"])
    yield Result("A surrogate passes its validation", "Fixed random answers; 12 agents", Metric.FALSE_POSITIVES, passes)
    yield Result("A surrogate's agreement", "Heider's rule, 10% flipped; 12 agents", Metric.COVERAGE, covers)
