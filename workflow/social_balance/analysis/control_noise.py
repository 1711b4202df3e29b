"""How far runs without events diverge from each other, which is the null for the effect of an event."""

from collections.abc import Iterator, Sequence
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import CellRuns
from social_balance.analysis.intervals import Floats
from social_balance.config.schema import Study
from social_balance.networks.ties import Indices, Ties

# A difference is attributed to an event if it exceeds this quantile of the differences between two controls.
_QUANTILE = 0.975
_MIN_PAIR_COUNT = 20  # with fewer pairs of controls, even their largest difference is exceeded too often by chance
# Over a setting's runs, the count above that quantile is tested against this rate and level. Both are stricter than
# the quantile implies, because it is estimated and all the runs share it.
_CHANCE_RATE, _SIGNIFICANCE_LEVEL = 0.05, 0.01
_MAX_PARTNER_COUNT = 10  # the later seeds that each seed is paired with, so that time is linear in the seeds


class ControlNoise(NamedTuple):
    """The divergence between two controls. The defaults describe controls that do not diverge."""

    mean_shares: Floats | None = None  # per t, the mean share of ties that differ
    max_share: float = 0  # the share of ties that may differ at the end by chance
    max_margin: float = 0  # the excess of one agent's differing ties over its other ties that may occur by chance
    required_seeds: int | None = None  # set if there are too few seeds to estimate `max_share` and `max_margin`


def has_random_answers(study: Study, model_key: str) -> bool:
    """Return True if two runs of `model_key` can diverge from one state and one update order."""
    return not all(member.deterministic for member in study.get_members(model_key).values())


def count_ties_by_agent(ties: Ties, mask: NDArray[np.bool_]) -> Indices:
    """Return each agent's number of given and received ties for which `mask` is true."""
    return np.bincount(np.r_[ties.i[mask], ties.j[mask]], minlength=ties.agent_count)


class _Difference(NamedTuple):
    """The shares of ties that differ between two sequences of states."""

    by_t: Floats
    by_agent: Floats  # in the last state


def _measure_difference(ties: Ties, differs: NDArray[np.bool_], agent_count: int) -> _Difference:
    """Summarize `differs`, which is indexed by [t, tie]."""
    degrees = count_ties_by_agent(ties, np.ones(len(ties), bool)).clip(1)
    by_agent = count_ties_by_agent(ties, differs[-1]) / degrees
    return _Difference(differs.mean(axis=1), np.pad(by_agent, (0, agent_count - ties.agent_count)))


def _compare_controls(a: CellRuns, b: CellRuns, first_event: int) -> Iterator[tuple[Floats, float]]:
    """Yield, for each run that both controls finished, the share of differing ties by t and the largest margin.

    A run and its control are equal until `first_event`, but two seeds already differ by then. Their difference is
    therefore capped at the sum of what each has changed since, which bounds the difference from an equal state.
    """
    agent_count = max(a.ties.agent_count, b.ties.agent_count)
    has_same_ties = np.array_equal(a.ties.i, b.ties.i) and np.array_equal(a.ties.j, b.ties.j)
    degrees = count_ties_by_agent(a.ties, np.ones(len(a.ties), bool))
    for run in np.flatnonzero(a.finished & b.finished):
        first, second = (runs.states[run, first_event:] for runs in (a, b))
        changes_a = _measure_difference(a.ties, first != first[0], agent_count)
        changes_b = _measure_difference(b.ties, second != second[0], agent_count)
        cap = _measure_difference(a.ties, first != second, agent_count) if has_same_ties else (1, 1)
        by_t, by_agent = (np.minimum(x + y, limit) for x, y, limit in zip(changes_a, changes_b, cap, strict=True))
        yield np.pad(by_t, (first_event, 0)), ((2 * by_agent[: len(degrees)] - 1) * degrees).max()


def _count_required_seeds(run_count: int, seed_count: int) -> int:
    """Return the fewest seeds, above `seed_count`, that give enough pairs of controls with `run_count` runs each."""
    return next(n for n in range(seed_count + 1, seed_count + 8) if comb(n, 2) * run_count >= _MIN_PAIR_COUNT)


def estimate_control_noise(controls: Sequence[CellRuns], first_event: int) -> ControlNoise:
    """Estimate the divergence between `controls`, which are the same group of runs under each seed."""
    pairs = [
        pair
        for index, control in enumerate(controls)
        for other in controls[index + 1 : index + 1 + _MAX_PARTNER_COUNT]
        for pair in _compare_controls(control, other, first_event)
    ]
    finished = (runs.states[runs.finished, first_event:] for runs in controls)
    if all((states == states[:, :1]).all() for states in finished) or (pairs and not any(t.any() for t, _ in pairs)):
        return ControlNoise()
    if len(pairs) < _MIN_PAIR_COUNT:
        return ControlNoise(required_seeds=_count_required_seeds(len(controls[0].run_ids), len(controls)))
    shares, margins = map(np.array, zip(*pairs, strict=True))
    max_share, max_margin = (float(np.quantile(x, _QUANTILE, method="higher")) for x in (shares[:, -1], margins))
    return ControlNoise(shares.mean(axis=0), max_share, max(0, max_margin))


def is_count_above_chance(flagged_count: int, run_count: int) -> bool:
    """Return True if more of `run_count` runs exceed a limit of `ControlNoise` than would by chance."""
    from scipy.special import bdtrc

    return flagged_count > 0 and bool(bdtrc(flagged_count - 1, run_count, _CHANCE_RATE) < _SIGNIFICANCE_LEVEL)
