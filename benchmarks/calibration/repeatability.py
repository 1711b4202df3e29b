"""The repeatability check: how often it finds noise at temperature 0, and how it tells noise from another model."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any

from benchmarks.calibration.harness import Metric, Result, Trial, Trials
from benchmarks.calibration.policies import apply_heider_rule, apply_random_rule, parse_signs
from social_balance.engines.base import EngineError, Request

_FOUR_SETTINGS = {"interaction": ["opinion", "appraisal"], "mechanism": ["homophily", "influence"]}
# What the engine serves behind its constant options: its random stream, and its error rate in one situation.
_server: dict[str, Any] = {}


def apply_served_rule(request: Request, rng: Random) -> int:
    """Apply Heider's rule, with the served error rate where the direct tie is negative and the others are positive."""
    return apply_heider_rule(request, _server["rng"], _server["error_rate"] * (parse_signs(request) == [-1, 1, 1]))


def _run_job(trial: Trial, entry: dict[str, Any], grid: dict[str, Any], error_rate: float = 0) -> bool:
    """Run one iteration with the trial's store, and return True if the entry is then treated as sampled."""
    _server.update(rng=Random(f"{trial.index}{grid}"), error_rate=error_rate)
    inputs = trial.run_study({"m": entry}, grid, [], iterations=1, draws=2, store=str(trial.directory / "answers"))
    return bool(inputs["study"].models["m"].repeatability.is_sampled)


def _is_stopped(trial: Trial, first_error_rate: float, second_error_rate: float) -> bool:
    """Return True if a second job, which adds a size, stops because the model seems to have changed."""
    entry = trial.build_entry(apply_served_rule)
    _run_job(trial, entry, {}, first_error_rate)
    with suppress(EngineError):
        _run_job(trial, entry, {"size": 4}, second_error_rate)
        return False
    return True


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    claim = "The model does not repeat itself"
    hits = [
        _run_job(trial, trial.build_entry(apply_random_rule, {"seed": trial.index}), {})
        for trial in trials.iter_trials(30)
    ]
    yield Result(claim, "A random fixed rule; one triad setting", Metric.FALSE_POSITIVES, hits)
    for settings, grid, error_rate in (("one triad setting", {}, 0.5), ("four triad settings", _FOUR_SETTINGS, 0.1)):
        hits = [
            _run_job(trial, trial.build_entry(apply_served_rule), grid, error_rate)
            for trial in trials.iter_trials(15 if grid else 40)
        ]
        yield Result(claim, f"{error_rate:.0%} noise in one situation of 8; {settings}", Metric.POWER, hits)
    claim = "The model has changed"
    hits = [_is_stopped(trial, 0.05, 0.05) for trial in trials.iter_trials(40)]
    yield Result(claim, "5% noise in one situation of 8, in both jobs", Metric.FALSE_POSITIVES, hits)
    hits = [_is_stopped(trial, 0, 1) for trial in trials.iter_trials(10)]
    yield Result(claim, "Another sign in one situation of 8 in the second job", Metric.POWER, hits)
