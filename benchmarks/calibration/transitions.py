"""Transitions: none for agents whose outcome is flat or smooth, and the published ones for the classical dynamics."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from benchmarks.calibration.harness import Metric, Result, Trial, Trials

_HEAT_BATH_AGENTS = 30
_CRITICAL_TEMPERATURE = (_HEAT_BATH_AGENTS - 2) / 1.71649  # Malarz and Hołyst, arXiv:1911.13048
_LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]


def _find_transitions(trial: Trial, rule: dict[str, Any], network: dict[str, Any], iterations: int) -> pl.DataFrame:
    """Run a rule on a random network with three seeds, and return the rows of transitions.csv that have an estimate."""
    models, grid = {"m": {"engine": "rule", **rule}}, {"size": "town", "seed": trial.list_seeds(3)}
    keys = {"networks": {"town": {"generate": "random", **network}}, "shuffles": 1, "frustration_seconds": 0.01}
    inputs = trial.run_study(models, grid, ["factions", "scaling"], iterations=iterations, **keys)
    transitions: pl.DataFrame = inputs["transitions"]
    return transitions.drop_nulls("estimate")


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    nulls = {
        "A coin; 5 starts, 6 agents": ({"name": "chance"}, {"agents": 6, "vary": {"positive": _LEVELS}}),
        "A linear trend; 5 starts, 8 agents": ({"name": "keep"}, {"agents": 8, "vary": {"positive": _LEVELS}}),
    }
    for truth, (rule, network) in nulls.items():
        hits = [bool(len(_find_transitions(trial, rule, network, 1))) for trial in trials.iter_trials(40)]
        yield Result("There is a transition", f"{truth}, 3 seeds", Metric.FALSE_POSITIVES, hits)

    heat_bath = {"name": "influence", "vary": {"temperature": [6, 10, 14, 18, 22, 26]}}
    local_triad = {"name": "local_triad", "vary": {"propensity": [0.1, 0.25, 0.4, 0.55, 0.7, 0.85]}}
    planted: dict[str, tuple[dict[str, Any], dict[str, Any], float]] = {
        "Heat bath": (heat_bath, {"agents": _HEAT_BATH_AGENTS, "positive": 1}, _CRITICAL_TEMPERATURE),
        "Local triad dynamics": (local_triad, {"agents": 30}, 0.5),
    }
    for name, (rule, network, location) in planted.items():
        found = [
            _find_transitions(trial, rule, network, 20).filter(outcome="positive_pct")
            for trial in trials.iter_trials(20)
        ]
        truth = f"{name}; 6 levels, {network['agents']} agents, 3 seeds"
        yield Result("There is a transition", truth, Metric.POWER, [bool(len(rows)) for rows in found])
        hits = [low <= location <= high for low, high in pl.concat(found).select("ci_low", "ci_high").rows()]
        yield Result("The interval of a transition", truth, Metric.COVERAGE, hits)
