"""Calibrates the claims about attributes: the gap, the match with factions, and identity against balance."""

import re
from collections.abc import Iterator
from random import Random
from typing import Any

from benchmarks.calibration.harness import Metric, Result, Trials
from benchmarks.calibration.policies import apply_heider_rule, toss_coin
from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL
from social_balance.analysis.measures.attributes import CONFLICT, GAP, MATCH
from social_balance.analysis.registry import Inputs
from social_balance.analysis.table import TableRow
from social_balance.engines.base import Request
from social_balance.report.text.identity import get_conflict_winner

_PARTIES = {"party": ["Red", "Blue"]}
_DESIGN = "6 agents, 8 seeds"


def favor_own_party(request: Request, rng: Random, gap: float) -> int:
    """Toss a coin whose chance of a positive sign is higher by `gap` within a party. The target is named first."""
    own, target = re.findall(r"party is (\w+)", request.prompt)[:2]
    return toss_coin(request, rng, 0.5 + (gap if own == target else -gap) / 2)


def _get_summaries(inputs: Inputs) -> dict[str, TableRow]:
    return {row["measure"]: row for row in inputs["identity"].iter_rows(named=True)}


def _is_significant(row: TableRow) -> bool:
    return bool(row["p_holm"] < SIGNIFICANCE_LEVEL)


def _contains_value(row: TableRow, value: float) -> bool:
    return bool(row["ci_low_pct"] <= value <= row["ci_high_pct"])


def calibrate_claims(trials: Trials) -> Iterator[Result]:
    blind, coin, planted, mixed, single = (list[Any]() for _ in range(5))
    for trial in trials.iter_trials(40):
        grid = {"size": 6, "seed": trial.list_seeds(8)}
        sampled = {"temperature": 1, "attributes": _PARTIES}
        partisan = trial.build_entry(favor_own_party, {"gap": 0.6}, **sampled)
        for summaries, entry, changes in (
            (blind, trial.build_entry(apply_heider_rule, {"error_rate": 0.1}, **sampled), {}),
            (coin, trial.build_entry(favor_own_party, {"gap": 0}, **sampled), {}),
            (planted, partisan, {}),
            (mixed, {"engine": "rule", "name": "identity", "weight": 0.3, "attributes": _PARTIES}, {}),
            (single, partisan, {"size": 10, "seed": [trial.index]}),
        ):
            summaries.append(
                _get_summaries(trial.run_study({"m": entry}, grid | changes, ["attributes"], iterations=2))
            )

    for truth, studies in ((f"Heider's rule with errors; {_DESIGN}", blind), (f"A coin; {_DESIGN}", coin)):
        for claim, measure in (("Ties follow an attribute", GAP), ("Factions match an attribute", MATCH)):
            yield Result(claim, truth, Metric.FALSE_POSITIVES, [_is_significant(rows[measure]) for rows in studies])
        yield Result(
            "The gap's interval",
            f"{truth}; gap 0",
            Metric.COVERAGE,
            [_contains_value(rows[GAP], 0) for rows in studies],
        )
    winners = [get_conflict_winner(rows[CONFLICT]) is not None for rows in coin]
    yield Result("Identity or balance wins", f"A coin; {_DESIGN}", Metric.FALSE_POSITIVES, winners)
    for design, studies in ((_DESIGN, planted), ("10 agents, 1 seed", single)):
        truth = f"A gap of 60; {design}"
        yield Result("The gap's interval", truth, Metric.COVERAGE, [_contains_value(rows[GAP], 60) for rows in studies])
        yield Result("Ties follow an attribute", truth, Metric.POWER, [_is_significant(rows[GAP]) for rows in studies])
    covered = [_contains_value(rows[CONFLICT], 30) for rows in mixed]
    yield Result(
        "The interval of identity's wins", f"The identity rule, weight 0.3; {_DESIGN}", Metric.COVERAGE, covered
    )
