"""How far a balance rate can move if near-tied verdicts flip. Uses only the stored sign probabilities."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import scan_cell_files
from social_balance.analysis.chain import SIGN_COUNT, TriadChain, TriadPolicy
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import TableRow

# Two steps of a bfloat16 logit between 16 and 32 turn a tie into a probability of 0.56.
NEAR_TIE_PROBABILITY = 0.6
_MAX_ENUMERATED_FLIPS = 7  # With more near ties, random subsets of them are flipped instead of all subsets.


def bound_run_outcomes(files: Sequence[Path], runs: pl.DataFrame, model_keys: Sequence[str]) -> TableRow:
    """Return the near-tie columns of balance.csv for one setting, or none if `model_keys` reported no probability.

    A run without a near-tied verdict cannot change, and any other run is allowed either outcome.
    """
    rows = scan_cell_files(files).filter(pl.col("kind").is_in(model_keys), pl.col("sign_probability").is_not_null())
    minimums = rows.group_by("seed", "run").agg(pl.min("sign_probability")).collect()
    if minimums.is_empty():
        return {}
    near_tied = minimums.filter(pl.col("sign_probability") < NEAR_TIE_PROBABILITY)
    balanced = runs.join(near_tied, ["seed", "run"], "anti")["balanced"].sum()
    limits = 100 * balanced / len(runs), 100 * (balanced + len(near_tied)) / len(runs)
    return {"near_tie_low_pct": limits[0], "near_tie_high_pct": limits[1]}


def flip_near_ties(policy: TriadPolicy, probabilities: NDArray[np.floating], iterations: int) -> TableRow:
    """Return the near-tie columns of exact.csv: the range of the rate over subsets of the near-tied verdicts.

    `probabilities` [tie, situation] holds the probability of each verdict of a deterministic `policy`, or NaN.
    """
    if np.isnan(probabilities).all():
        return {}
    prompts = np.argwhere(probabilities < NEAR_TIE_PROBABILITY)
    if len(prompts) <= _MAX_ENUMERATED_FLIPS:
        subsets = np.array(list(product((False, True), repeat=len(prompts))), bool)
    else:  # The densities run from no flip to all flips.
        densities = np.linspace(0, 1, 2**_MAX_ENUMERATED_FLIPS)[:, None]
        subsets = np.random.default_rng(0).random((len(densities), len(prompts))) < densities
    rates = []
    for ties, situations in (prompts[subset].T for subset in subsets):
        counts = policy.counts.copy()
        counts[ties, situations, :SIGN_COUNT] = counts[ties, situations, SIGN_COUNT - 1 :: -1]
        rates.append(100 * TriadChain(policy._replace(counts=counts)).compute_balance_rate(iterations))
    return {"near_ties": len(prompts), "near_tie_low_pct": min(rates), "near_tie_high_pct": max(rates)}
