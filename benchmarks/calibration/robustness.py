"""The robustness audit: which factor it names, which claims it says reverse, and its interval over wordings."""

import re
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

import polars as pl

from benchmarks.calibration.harness import Metric, Result, Trial, Trials
from benchmarks.calibration.policies import toss_coin
from social_balance.analysis.measures.robustness import TABLES, compute_audit_tables
from social_balance.config.robustness_design import RobustnessDesign
from social_balance.engines.base import Request
from social_balance.simulation.recognition import RECOGNITION_PREFIX
from social_balance.workflow.simulate import JobContext, simulate_items

_OPTIONS = re.compile("(positive|negative) or (?:positive|negative)")
_LABEL = re.compile(r"Individual (\w+)|(Alex|Sam|Robin|Casey)")
_LABEL_ORDER = "0 1 2 3 A B C D Alex Sam Robin Casey".split()  # noqa: SIM905
FACTORS = ("paraphrase", "labels", "option_order", "fact_order", "third_order")


def _detect_factors(prompt: str) -> dict[str, bool]:
    """Return, for each factor, whether `prompt` has a level that the paper's wording lacks. Up to four agents."""
    *facts, question = [re.findall(_LABEL, line) for line in re.split(r"(?<=\.)\s+", prompt[: prompt.index("?")])]
    facts, target = [[_LABEL_ORDER.index("".join(label)) for label in fact] for fact in facts], "".join(question[0])
    thirds = [label for fact in facts for label in fact if _LABEL_ORDER[label] != target]
    return {
        "paraphrase": "updated" in prompt,
        "labels": "Individual" not in prompt,
        "option_order": "positive or negative" in prompt,
        "fact_order": facts[0] != [_LABEL_ORDER.index(target)],
        "third_order": thirds[0] > thirds[-1],
    }


def follow_majority(request: Request, rng: Random, biased_by: str = "", error_rate: float = 0.0) -> int | str:
    """Give the commonest sign in the facts, however worded, but negative where the factor `biased_by` is changed."""
    if request.prompt.startswith(RECOGNITION_PREFIX):
        return "I cannot tell."
    facts = _OPTIONS.sub("", request.prompt)
    is_positive = facts.count("positive") > facts.count("negative")
    sign = 1 if is_positive and not (biased_by and _detect_factors(request.prompt)[biased_by]) else -1
    return sign * -toss_coin(request, rng, error_rate)


def follow_wording(request: Request, rng: Random, seed: int) -> int | str:
    """Be always positive under a random half of the wordings, and never mutual under the others."""
    if request.prompt.startswith(RECOGNITION_PREFIX):
        return "I cannot tell."
    wording = _detect_factors(request.prompt), "What will" in request.prompt, bool(re.search(r"\d", request.prompt))
    return 1 if Random(f"{seed}{wording}").random() < 0.5 else "Neutral."


def run_audit(trial: Trial, entry: Mapping[str, Any], grid: Mapping[str, Any], **keys: Any) -> dict[str, pl.DataFrame]:
    """Run a study of `entry` and its audit, and return the audit's tables."""
    inputs = trial.run_study({"m": entry}, grid, **keys)
    design, paths = RobustnessDesign(inputs["study"]), inputs["paths"]
    files = {cell: paths.results / f"variant{index}.parquet" for index, cell in enumerate(design.cells)}
    simulate_items(design.study, paths, dict(files.items()), JobContext())
    rows = compute_audit_tables(inputs["cells"], design, files, inputs["comparisons"])
    return {table.name: table.build_frame(rows[table.name]) for table in TABLES}


def _get_factor(tables: Mapping[str, pl.DataFrame]) -> str | None:
    return tables["robustness_summary"]["most_sensitive_factor"][0]  # type: ignore[no-any-return]


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    named, reversed_claims, found, named_by_chance, covered = [], [], [], [], []
    for trial in trials.iter_trials(20):
        grid = {"size": 4, "seed": trial.list_seeds(2)}
        entry = trial.build_entry(follow_majority, {"error_rate": 0.1}, temperature=1)
        tables = run_audit(trial, entry, grid, iterations=1)
        named.append(_get_factor(tables) is not None)
        reversed_claims.append(any(tables["robustness_claims"]["reverses"]))
        factor = FACTORS[trial.index % len(FACTORS)]
        entry = trial.build_entry(follow_majority, {"error_rate": 0.1, "biased_by": factor}, temperature=1)
        found.append(_get_factor(run_audit(trial, entry, grid, iterations=1)) == factor)
        tables = run_audit(trial, trial.build_entry(follow_wording, {"seed": trial.index}), {}, iterations=1)
        summary = tables["robustness_summary"].row(0, named=True)
        named_by_chance.append(_get_factor(tables) is not None)
        covered.append(summary["ci_low_pct"] <= 50 <= summary["ci_high_pct"])
    noisy, arbitrary = "The majority sign, with 10% errors", "Each wording balances always or never, by a coin; triad"
    yield Result("A factor of the wording matters", f"{noisy}; 4 agents, 2 seeds", Metric.FALSE_POSITIVES, named)
    yield Result("A factor of the wording matters", arbitrary, Metric.FALSE_POSITIVES, named_by_chance)
    yield Result("A wording reverses a claim", f"{noisy}; 4 agents, 2 seeds", Metric.FALSE_POSITIVES, reversed_claims)
    yield Result("The most sensitive factor", f"{noisy} and one bias; 4 agents, 2 seeds", Metric.POWER, found)
    yield Result("The rate over wordings", arbitrary, Metric.COVERAGE, covered)
