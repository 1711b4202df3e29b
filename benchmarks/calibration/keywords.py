"""Calibrates the interval of a keyword's rate where only a sample of the answers is explained."""

from collections.abc import Iterator
from random import Random

from benchmarks.calibration.harness import Result, Tally, Trials, get_limits
from benchmarks.calibration.policies import apply_heider_rule
from social_balance.analysis.cells import scan_cell_files
from social_balance.engines.base import Request
from social_balance.networks.ties import SIGN_NAMES

_KEYWORD, _KEYWORD_RATE = "harmony", 0.3


def _has_keyword(prompt: str, seed: int) -> bool:
    return Random(f"{seed}/{prompt}").random() < _KEYWORD_RATE


def mention_keyword(request: Request, rng: Random, seed: int) -> str:
    """Apply Heider's rule, and use the keyword for a fixed random share of the prompts."""
    reason = _KEYWORD if _has_keyword(request.prompt, seed) else "that reason"
    return f"{SIGN_NAMES[apply_heider_rule(request, rng)].title()}. I chose it for {reason}."


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    tally = Tally()
    for trial in trials.iter_trials(40):
        entry = trial.build_entry(mention_keyword, {"seed": trial.index}, explain=0.25, repeat_check=0)
        grid = {"size": 5, "seed": trial.list_seeds(3)}
        inputs = trial.run_study({"m": entry}, grid, ["keywords"], keywords=[_KEYWORD])
        prompts = scan_cell_files(list(inputs["cells"].files.values())).select("prompt").drop_nulls().collect()
        truth = 100 * sum(_has_keyword(prompt, trial.index) for prompt in prompts["prompt"]) / len(prompts)
        (row,) = inputs["keywords"].to_dicts()
        tally.add_interval("A keyword's rate", get_limits(row), truth, row["pct"])
    yield from tally.list_results(f"In {_KEYWORD_RATE:.0%} of the prompts, a quarter explained; 5 agents, 3 seeds")
