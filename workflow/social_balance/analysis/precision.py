"""The number of seeds with which every balance rate, or every paired difference, has an interval of a given width."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import combinations
from math import ceil, sqrt
from typing import NamedTuple

from social_balance.analysis.cells import Results
from social_balance.analysis.intervals import Z_SCORE, compute_paired_interval, compute_wilson_interval
from social_balance.analysis.measures.balance import BALANCE_TABLE, RUNS_TABLE, classify_runs, compute_rates
from social_balance.analysis.table import PER_RUN, SETTING
from social_balance.config.work_items import Setting

_MAX_RUN_COUNT = 10**12
_INDEPENDENT_DISCORDANCE = 0.5  # the share of pairs that end differently, for two independent rates of 50%

type _Outcomes = dict[tuple[int, int], bool]  # whether each finished run is balanced, by seed and run
type _IntervalFunction = Callable[[int], tuple[float, float]]  # of the sample size


class SeedRequirement(NamedTuple):
    """The seeds that a setting or a pair needs, if `share` of its runs balance or of its pairs end differently."""

    seed_count: int
    draw_count: int  # the value of `draws`
    settings: tuple[Setting, ...]
    share: float
    pilot_count: int  # the finished runs or pairs that `share` is based on


def _find_min_count(compute_interval: _IntervalFunction, half_width: float) -> int:
    """Return the smallest sample size for which `compute_interval` is at most twice `half_width` wide."""

    def is_narrow(count: int) -> bool:
        low, high = compute_interval(count)
        return high - low <= 2 * half_width

    return bisect_left(range(_MAX_RUN_COUNT), True, 1, key=is_narrow)


class SeedPlanner:
    """Computes seed counts for intervals of ±`half_width`, a fraction. `pilot` holds the cells that are finished."""

    def __init__(self, pilot: Results, half_width: float) -> None:
        self._study, self._half_width, study = pilot.study, half_width, pilot.study
        self._outcomes: dict[Setting, _Outcomes] = {setting: {} for setting in study.list_settings()}
        self._sampled = [setting for setting in self._outcomes if not study.is_seed_independent(setting)]
        runs = RUNS_TABLE.build_frame(classify_runs(cell_runs, study) for cell_runs in pilot.iter_runs())
        for *setting, seed, run, is_balanced in runs.select(*PER_RUN, "balanced").iter_rows():
            self._outcomes[Setting(*setting)][seed, run] = is_balanced
        rates = BALANCE_TABLE.build_frame(compute_rates(runs, pilot)).select(*SETTING, "draw_error_pct").drop_nulls()
        self._draw_errors = {Setting(*setting): error / 100 for *setting, error in rates.iter_rows()}
        self._runs_per_seed = {
            str(size): sum(len(group.states) for group in study.get_initializer(size).build_run_groups(0))
            for size in study.grid.size
        }

    def _build_requirement(
        self, settings: tuple[Setting, ...], compute_interval: _IntervalFunction, share: float, pilot_count: int
    ) -> SeedRequirement:
        """No seed reduces the error of a pool of shared answers, so runs and pool each get half the variance."""
        pool_variance = sum(self._draw_errors.get(setting, 0) ** 2 for setting in settings)
        half_width = self._half_width / sqrt(2) if pool_variance else self._half_width
        seed_count = ceil(_find_min_count(compute_interval, half_width) / self._runs_per_seed[settings[0].size])
        draw_count = ceil(self._study.draws * max(1, pool_variance * (Z_SCORE / half_width) ** 2))
        return SeedRequirement(seed_count, draw_count, settings, share, pilot_count)

    def _plan_rate(self, setting: Setting) -> SeedRequirement:
        """Assume the rate nearest to 50% that the pilot allows."""
        outcomes = self._outcomes[setting]
        low, high = compute_wilson_interval(sum(outcomes.values()), len(outcomes)) if outcomes else (0, 1)
        rate = min(max(0.5, low), high)
        return self._build_requirement(
            (setting,), lambda count: compute_wilson_interval(round(rate * count), count), rate, len(outcomes)
        )

    def _plan_pair(self, settings: tuple[Setting, ...], discordant: list[bool]) -> SeedRequirement:
        """Assume independent outcomes, unless the pilot rules out that many discordant pairs or has even more."""
        share = _INDEPENDENT_DISCORDANCE
        if discordant:
            _, high = compute_wilson_interval(sum(discordant), len(discordant))
            share = min(high, max(share, sum(discordant) / len(discordant)))

        def compute_interval(count: int) -> tuple[float, float]:
            return compute_paired_interval(ceil(share * count / 2), ceil(share * count / 2), count)

        return self._build_requirement(settings, compute_interval, share, len(discordant))

    def list_rate_requirements(self) -> list[SeedRequirement]:
        """Return the requirement of each setting that has sampling error."""
        return list(map(self._plan_rate, self._sampled))

    def list_pair_requirements(self) -> list[SeedRequirement]:
        """Return the requirement of each two settings that differ in one axis other than size.

        A study without such a pair gets the requirement of each setting against one that is yet to be added.
        """
        sampled, requirements = set(self._sampled), []
        for (a, first), (b, second) in combinations(self._outcomes.items(), 2):
            if a.size == b.size and sum(x != y for x, y in zip(a, b, strict=True)) == 1 and {a, b} & sampled:
                discordant = [first[start] != second[start] for start in first.keys() & second.keys()]
                requirements.append(self._plan_pair((a, b), discordant))
        return requirements or [self._plan_pair((setting,), []) for setting in self._sampled]
