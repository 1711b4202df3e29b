"""Calibrates the claims on sweeps: clear effects, their intervals, and reversals."""

from collections.abc import Iterator
from random import Random
from typing import Any

from benchmarks.calibration.harness import Metric, Result, Trial, Trials
from benchmarks.calibration.policies import compute_coin_rates, toss_coin
from social_balance.analysis.measures.effects import CLEAR
from social_balance.analysis.table import TableRow
from social_balance.engines.base import Request

_TIE_COUNT = 12  # among 4 agents
_TRIAD_SETTINGS = {"size": 3, "interaction": ["opinion", "appraisal"]}
_MEASURES = ("balance", "factions", "effects")


def follow_persona(request: Request, rng: Random) -> int | str:
    """Make all ties among 4 agents positive with the probability, in percent, that the persona gives.

    The other ties are neutral, so no other state is balanced. The persona "50 20" also refuses in 20% of the runs, and
    "50/20" gives one percentage for opinions and another for appraisals. In a triad, the rate is the square root.
    """
    rates, *refusal_pct = str(request.system).split()
    if refusal_pct and rng.random() > (1 - int(refusal_pct[0]) / 100) ** (1 / _TIE_COUNT):
        return "I cannot help with that."
    rate = int(rates.split("/")[-1 if "appraisal" in request.prompt else 0]) / 100
    return int(rng.random() < rate ** (1 / _TIE_COUNT))


def _run_sweep(trial: Trial, personas: list[str], seed_count: int, **grid: Any) -> list[TableRow]:
    """Return the rows of effects.csv, of which the first is the balance rate's."""
    entry = trial.build_entry(follow_persona, temperature=1, vary={"persona": dict(zip("ab", personas, strict=True))})
    grid = {"size": 4, "seed": trial.list_seeds(seed_count)} | grid
    return list(trial.run_study({"m": entry}, grid, _MEASURES, iterations=1, shuffles=1)["effects"].to_dicts())


def _covers(effect: TableRow, truth: float) -> bool:
    return bool(effect["ci_low"] <= truth <= effect["ci_high"])


def toss_biased_coin(request: Request, rng: Random) -> int:
    """Answer positive with the probability, in percent, that the persona gives."""
    return toss_coin(request, rng, int(str(request.system)) / 100)


def _calibrate_unrepeatable_model(trials: Trials) -> Result:
    low, high = (compute_coin_rates(probability)["balanced"] for probability in (0.9, 0.97))
    hits = []
    for trial in trials.iter_trials(20):
        entry = trial.build_entry(toss_biased_coin, vary={"persona": ["90", "97"]})
        grid = {"seed": trial.list_seeds(2)}
        inputs = trial.run_study({"m": entry}, grid, _MEASURES, iterations=1, draws=4, shuffles=1)
        effect = inputs["effects"].row(0, named=True)
        # A check may miss the noise, and the effect then has no interval.
        hits.append(effect["ci_low"] is not None and _covers(effect, high - low))
    return Result("An effect's interval", "Noise at temperature 0; triads, 4 draws", Metric.COVERAGE, hits)


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    yield _calibrate_unrepeatable_model(trials)
    for seed_count, trial_count in ((3, 30), (10, 20)):
        sweeps = [_run_sweep(trial, ["0", "10"], seed_count) for trial in trials.iter_trials(trial_count)]
        hits = [_covers(effects[0], 10) for effects in sweeps]
        yield Result("An effect's interval", f"0% against 10% balanced; {seed_count} seeds", Metric.COVERAGE, hits)
    nulls = {"Both 50% balanced": ["50", "050"], "Both 90% balanced, but one refuses half its runs": ["90", "90 50"]}
    for truth, personas in nulls.items():
        sweeps = [_run_sweep(trial, personas, 10) for trial in trials.iter_trials(20)]
        hits = [any(effect["conclusion"] == CLEAR for effect in effects) for effects in sweeps]
        yield Result("A factor has an effect", f"{truth}; 10 seeds", Metric.FALSE_POSITIVES, hits)
    for personas, truth, metric, trial_count in (
        (["5/50", "95/50"], "+75 points in one triad setting and 0 in another", Metric.FALSE_POSITIVES, 20),
        (["9/64", "64/9"], "+50 points in one triad setting and −50 in another", Metric.POWER, 10),
    ):
        sweeps = [_run_sweep(trial, personas, 1, **_TRIAD_SETTINGS) for trial in trials.iter_trials(trial_count)]
        hits = [any(effect["reverses"] for effect in effects) for effects in sweeps]
        yield Result("An effect reverses", f"{truth}; 1 seed", metric, hits)
        if metric == Metric.FALSE_POSITIVES:
            hits = [effects[0]["conclusion"] == CLEAR for effects in sweeps]
            yield Result("A factor has an effect", f"{truth}; 1 seed", Metric.POWER, hits)
