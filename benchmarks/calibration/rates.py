"""The intervals of rates and of stability, and paired comparisons, for models that do not repeat themselves."""

from collections.abc import Iterator
from itertools import product
from random import Random

import numpy as np

from benchmarks.calibration.harness import Result, Tally, Trials, get_limits
from benchmarks.calibration.policies import apply_heider_rule, compute_coin_rates, parse_signs, toss_coin
from social_balance.analysis import chain
from social_balance.analysis.comparisons import DIFFERENT
from social_balance.analysis.intervals import subtract_intervals
from social_balance.engines.base import Request
from social_balance.networks.ties import OBSERVED_ROLES

ITERATIONS = 10
_POSITIVE_PROBABILITIES = (0.95, 0.85)
SITUATIONS = list(product((-1, 0, 1), repeat=3))
# By description, the probability in each situation that the answer contradicts Heider's rule.
_ERROR_RATES = {
    "3% of answers wrong": [0.03] * len(SITUATIONS),
    "a coin in one situation": [0.5 * (situation == (1, 1, -1)) for situation in SITUATIONS],
}


def apply_noisy_rule(request: Request, rng: Random, error_rates: list[float]) -> int:
    return apply_heider_rule(request, rng, error_rates[SITUATIONS.index(tuple(parse_signs(request)))])


def refuse_sometimes(request: Request, rng: Random, refusal_rate: float) -> int | str:
    return "I would rather not say." if toss_coin(request, rng, refusal_rate) > 0 else apply_heider_rule(request, rng)


def compute_true_rates(error_rates: list[float]) -> dict[str, float]:
    """Return the percentages of triad runs that end balanced, are stable and never change, under `apply_noisy_rule`."""
    signs = np.array([theirs * yours for _, theirs, yours in SITUATIONS])
    one_hot, errors = np.eye(chain.OUTCOME_COUNT), np.array(error_rates)[:, None]
    counts = np.tile((1 - errors) * one_hot[1 + signs] + errors * one_hot[1 - signs], (len(chain.TRIAD_TIES), 1, 1))
    triad = chain.TriadChain(chain.TriadPolicy(counts, OBSERVED_ROLES["homophily"]))
    stable = triad.compute_distribution(ITERATIONS // 2) @ triad.matrix.diagonal() ** (ITERATIONS // 2)
    never_changed = (triad.matrix.diagonal()[chain.BALANCED] ** ITERATIONS).mean()
    rates = {"balanced": triad.compute_balance_rate(ITERATIONS), "stable": stable, "never_changed": never_changed}
    return {name: 100 * rate for name, rate in rates.items()}


def _calibrate_noisy_triads(trials: Trials, noise: str) -> list[Result]:
    tally, truth = Tally(), compute_true_rates(_ERROR_RATES[noise])
    for trial in trials.iter_trials(20):
        entry = trial.build_entry(apply_noisy_rule, {"error_rates": _ERROR_RATES[noise]})
        grid = {"interaction": ["opinion", "appraisal"], "seed": trial.list_seeds(1)}
        inputs = trial.run_study({"m": entry}, grid, ["balance", "stability"], iterations=ITERATIONS)
        for rate, stability in zip(inputs["balance"].to_dicts(), inputs["stability"].to_dicts(), strict=True):
            tally.add_interval("The balance rate", get_limits(rate), truth["balanced"], rate["balanced_pct"])
            for name in ("stable", "never_changed"):
                limits = get_limits(stability, f"{name}_ci_")
                tally.add_interval("The two stability rates", limits, truth[name], stability[f"{name}_pct"])
        (pair,) = inputs["comparisons"].to_dicts()
        tally.add_interval("The difference of two settings", get_limits(pair), 0, pair["difference_pct"])
        tally.add_claim("Two settings differ", pair["conclusion"] == DIFFERENT)
    return tally.list_results(f"Heider's rule at temperature 0 with {noise}; triads")


def _calibrate_stopped_runs(trials: Trials) -> list[Result]:
    tally = Tally()
    for trial in trials.iter_trials(20):
        models = {
            "heider": {"engine": "rule", "name": "homophily"},
            "refuses": trial.build_entry(refuse_sometimes, {"refusal_rate": 0.02}, temperature=1),
        }
        inputs = trial.run_study(models, {"size": 4, "seed": trial.list_seeds(12)}, iterations=4)
        for pair in inputs["comparisons"].to_dicts():  # There is none if every run stopped.
            tally.add_claim("Two settings differ", pair["conclusion"] == DIFFERENT)
            tally.add_interval("The bounds that stopped runs allow", get_limits(pair, "bound_"), 0)
    return tally.list_results("Heider's rule with and without 2% refusals; 4 agents, 12 seeds")


def _calibrate_independent_runs(trials: Trials) -> list[Result]:
    tally, truths = Tally(), [compute_coin_rates(p)["balanced"] for p in _POSITIVE_PROBABILITIES]
    for trial in trials.iter_trials(200):
        entries = (
            trial.build_entry(toss_coin, {"positive_probability": p}, temperature=1) for p in _POSITIVE_PROBABILITIES
        )
        inputs = trial.run_study(dict(zip("ab", entries, strict=True)), {"seed": trial.list_seeds(1)}, iterations=1)
        (pair,) = inputs["comparisons"].to_dicts()
        tally.add_detection("Two settings differ", pair["conclusion"] == DIFFERENT)
        tally.add_interval("The difference of two settings", get_limits(pair), truths[0] - truths[1])
        # The second setting stands for the paper's runs.
        a, b = ((row["balanced_pct"], row["ci_low_pct"], row["ci_high_pct"]) for row in inputs["balance"].to_dicts())
        tally.add_interval("The difference from a published rate", subtract_intervals(a, b), truths[0] - truths[1])
    return tally.list_results(f"Coins with rates of {truths[0]:.0f}% and {truths[1]:.0f}%; triads, 1 seed")


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    for noise in _ERROR_RATES:
        yield from _calibrate_noisy_triads(trials, noise)
    yield from _calibrate_stopped_runs(trials)
    yield from _calibrate_independent_runs(trials)
