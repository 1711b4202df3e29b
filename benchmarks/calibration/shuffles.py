"""Calibrates the test of a network's balanced triads against shuffles of its signs."""

from collections.abc import Iterator

from benchmarks.calibration.harness import Metric, Result, Trials
from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL

_NETWORKS = {
    "Random signs": ({"generate": "random", "positive": 0.7}, Metric.FALSE_POSITIVES),
    "Two factions with 10% noise": ({"generate": "factions", "factions": 2, "noise": 0.1}, Metric.POWER),
}


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    for truth, (network, metric) in _NETWORKS.items():
        hits = []
        for trial in trials.iter_trials(20 if metric == Metric.FALSE_POSITIVES else 6):
            models, grid = {"m": {"engine": "rule", "name": "keep"}}, {"size": "town", "seed": trial.list_seeds(5)}
            keys = {"networks": {"town": network | {"agents": 10}}, "shuffles": 199, "frustration_seconds": 0.01}
            inputs = trial.run_study(models, grid, ["factions"], iterations=1, **keys)
            hits += (inputs["networks"]["shuffled_p_value"] < SIGNIFICANCE_LEVEL).to_list()
        yield Result("A network is more balanced than its shuffles", f"{truth}; 10 agents", metric, hits)
