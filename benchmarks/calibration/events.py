"""Calibrates the claims on events: a lasting difference, a change of sides, and recovery."""

from collections.abc import Iterator
from random import Random
from typing import Any

import polars as pl

from benchmarks.calibration.harness import Metric, Result, Trial, Trials
from benchmarks.calibration.policies import apply_heider_rule, parse_signs, toss_coin
from social_balance.analysis.measures.recovery import RECOVERED, STILL_DIFFERS
from social_balance.engines.base import Request

_DEFECTION = [{"at": 1, "flip": [0, other]} for other in range(1, 5)]
_TWO_FACTIONS = {"generate": "factions", "agents": 5, "factions": 2, "noise": 0}


def reverse_first_tie(request: Request, rng: Random) -> int:
    """Reverse the tie to agent 1 in every iteration, and keep the others."""
    return parse_signs(request)[0] * (-1 if "new opinion of Individual 1 " in request.prompt else 1)


def _run_events(trial: Trial, entry: dict[str, Any], size: int | str) -> pl.DataFrame:
    models = {"m": entry | {"vary": {"events": {"control": [], "defect": _DEFECTION}}}}
    grid, networks = {"size": size, "seed": trial.list_seeds(8)}, {"camps": _TWO_FACTIONS}
    recovery: pl.DataFrame = trial.run_study(models, grid, ["recovery"], iterations=3, networks=networks)["recovery"]
    return recovery


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    truth = "A coin; 5 agents, 8 seeds"
    tables = [_run_events(trial, trial.build_entry(toss_coin, temperature=1), 5) for trial in trials.iter_trials(30)]
    hits = [STILL_DIFFERS in table["outcome"] for table in tables]
    yield Result("An event left a difference", truth, Metric.FALSE_POSITIVES, hits)
    yield Result("An agent changed sides", truth, Metric.FALSE_POSITIVES, [any(t["changed_sides"]) for t in tables])

    truth = "A defector; Heider's rule with 2% errors, 8 seeds"
    tables = [
        _run_events(trial, trial.build_entry(apply_heider_rule, {"error_rate": 0.02}, temperature=1), "camps")
        for trial in trials.iter_trials(10)
    ]
    yield Result("An event left a difference", truth, Metric.POWER, [STILL_DIFFERS in t["outcome"] for t in tables])
    yield Result("An agent changed sides", truth, Metric.POWER, [any(t["changed_sides"]) for t in tables])

    hits = []
    for trial in trials.iter_trials(10):
        keep, takeover = {"engine": "rule", "name": "keep"}, [{"at": 1, "agent": 0, "becomes": "flipper"}]
        models = {"control": keep, "m": keep | {"events": takeover}, "flipper": trial.build_entry(reverse_first_tie)}
        grid = {"model": ["control", "m"], "size": 4, "seed": trial.list_seeds(1)}
        recovery = trial.run_study(models, grid, ["recovery"], iterations=3 + trial.index)["recovery"]
        hits.append(RECOVERED in recovery["outcome"])
    yield Result("A run recovered", "A tie that flips for ever; 3 to 12 iterations", Metric.FALSE_POSITIVES, hits)
