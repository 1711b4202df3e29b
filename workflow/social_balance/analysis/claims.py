"""Restates each claim of the report for every variant of the robustness audit.

A function takes the runs of a setting's variants, the original first, and `is_exact`, which is True if they have no
sampling error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, compute_mcnemar_p_value
from social_balance.analysis.measures.dynamics import compute_rule_agreements, find_rule
from social_balance.analysis.variant_runs import OUTCOMES, VariantRuns

HOLDS, VARIES, REVERSES = "holds", "varies", "reverses"
RATE, BALANCE_TYPE, OUTCOME, RULE = "balance rate", "type of balance", "commonest outcome", "rule"
COMPARISON, GAP = "comparison", "in-group gap"
RATE_TOLERANCE = 10  # points by which a variant's rate may differ from the original's and still hold


class Claim(NamedTuple):
    """One claim about the original wording, and its fate in each variant."""

    name: str
    statement: str  # what the original wording shows
    values: list[float | None]  # the percentage behind the claim, or None if the variant has none
    statuses: list[str]  # HOLDS, VARIES or REVERSES


def _is_contradicted(scores: NDArray[np.number], is_exact: bool, variant_count: int) -> bool:
    """Return True if the runs' `scores`, which the claim expects to be positive, are negative beyond chance."""
    against, in_favor = int((scores < 0).sum()), int((scores > 0).sum())
    if is_exact or against <= in_favor:
        return is_exact and bool(scores.sum() < 0)
    return bool(scores.sum() < 0) and compute_mcnemar_p_value(against, in_favor) * variant_count < SIGNIFICANCE_LEVEL


def _get_status(holds: bool, is_reversed: bool) -> str:
    return HOLDS if holds else REVERSES if is_reversed else VARIES


def _list_values(variants: Sequence[VariantRuns], flag: str) -> list[float | None]:
    return [runs.get_percent(flag) if runs.has_rate else None for runs in variants]


def check_rate(variants: Sequence[VariantRuns], is_exact: bool) -> Claim:
    """A rate holds within RATE_TOLERANCE of the original, and reverses if it is further off and crosses one half."""
    original, statuses = variants[0].get_percent("balanced"), []
    is_majority = original > 50
    for runs in variants:
        scores = np.where(runs.flags["balanced"] == is_majority, 1, -1)
        holds = runs.has_rate and abs(runs.get_percent("balanced") - original) <= RATE_TOLERANCE
        statuses.append(_get_status(holds, runs.has_rate and _is_contradicted(scores, is_exact, len(variants))))
    statement = "most runs balance" if is_majority else "at most half of the runs balance"
    return Claim(RATE, statement, _list_values(variants, "balanced"), statuses)


def _get_balance_type(runs: VariantRuns) -> str:
    if not (runs.has_rate and runs.flags["balanced"].any()):
        return "none"
    return "structural" if np.array_equal(runs.flags["balanced"], runs.flags["structural"]) else "clustering"


def check_balance_type(variants: Sequence[VariantRuns], is_exact: bool) -> Claim:
    """The paper's S or C. One run can decide it, so only exact runs can reverse it."""
    types = list(map(_get_balance_type, variants))
    statuses = [_get_status(name == types[0], is_exact and "none" not in (name, types[0])) for name in types]
    return Claim(BALANCE_TYPE, types[0], _list_values(variants, "structural"), statuses)


def check_outcome(variants: Sequence[VariantRuns], is_exact: bool) -> Claim:
    """The commonest way to be balanced reverses if another way is commoner."""
    original, statuses = max(OUTCOMES, key=variants[0].get_percent), []
    for runs in variants:
        scores = runs.flags[original].astype(int) - runs.flags[max(OUTCOMES, key=runs.get_percent)]
        holds = runs.has_rate and bool(runs.flags[original].any()) and scores.sum() == 0
        statuses.append(_get_status(holds, runs.has_rate and _is_contradicted(scores, is_exact, len(variants))))
    return Claim(OUTCOME, original, _list_values(variants, original), statuses)


def check_rule(variants: Sequence[VariantRuns]) -> Claim:
    """A triad's rule reverses if another rule is named. The values are the agreement with the original's nearest."""
    rules = [find_rule(runs.triad_policy) for runs in variants]
    original, nearest = rules[0].get("rule"), rules[0].get("nearest")
    statuses = [_get_status(row.get("rule") == original, bool(original and row.get("rule"))) for row in rules]
    agreements = (compute_rule_agreements(runs.triad_policy).get(str(nearest)) for runs in variants)
    return Claim(RULE, original or "none", [None if value is None else 100 * value for value in agreements], statuses)


def check_direction(
    name: str, statements: Sequence[str], samples: Sequence[NDArray[np.number]], is_exact: bool
) -> Claim:
    """A difference holds if it keeps its sign.

    Args:
        name: The claim's name.
        statements: What a negative, a zero and a positive difference show.
        samples: Per variant, each run's difference in points. The first must not be empty.
        is_exact: Whether the runs have no sampling error.
    """
    values = [round(float(sample.mean()), 6) if len(sample) else None for sample in samples]
    direction, statuses = int(np.sign(values[0] or 0)), []
    for value, sample in zip(values, samples, strict=True):
        holds = value is not None and np.sign(value) == direction
        statuses.append(_get_status(holds, _is_contradicted(direction * sample, is_exact, len(samples))))
    return Claim(name, statements[direction + 1], values, statuses)


def check_no_difference(samples: Sequence[NDArray[np.number]]) -> Claim:
    """A comparison that found no clear difference holds while a variant's `samples` show none either."""
    values = [float(sample.mean()) if len(sample) else None for sample in samples]
    differs = (any(_is_contradicted(sign * sample, False, len(samples)) for sign in (1, -1)) for sample in samples)
    return Claim(COMPARISON, "shows no clear difference from", values, [VARIES if flag else HOLDS for flag in differs])
