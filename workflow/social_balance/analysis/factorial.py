"""Statistics of the robustness audit's design: which factors change the answers, and how far each moves a value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, Z_SCORE, Floats, compute_wilson_interval
from social_balance.config.entries.prompted import Variant

# Few degrees of freedom remain to estimate the error. In simulations, these two keep false findings near 5% or below.
FACTOR_SIGNIFICANCE_LEVEL = 0.01
_MAX_INDEPENDENT_UPDATES = 16
_MIN_REPLICATES = 6  # variants that must repeat another's answers exactly, to attribute all change to two factors
_TOLERANCE = 1e-9


class FactorTest(NamedTuple):
    """One factor's effect on the answers."""

    explained: float  # its share of the answers' variance between variants
    p_value: float  # with Bonferroni's correction for the number of factors
    matters: bool


def _count_independent_updates(residuals: Floats, df: int, max_count: int) -> float:
    """Return Huynh and Feldt's estimate, given the Gram matrix of the `residuals` and their degrees of freedom."""
    biased = residuals.trace() ** 2 / max(_TOLERANCE**2, np.vdot(residuals, residuals))  # Greenhouse and Geisser's
    corrected = float(((df + 1) * biased - 2) / max(_TOLERANCE, df - biased))
    return max(1, min(max_count, _MAX_INDEPENDENT_UPDATES, corrected))


class FactorialDesign:
    """A least-squares model with a main effect for each factor that `variants` vary."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        self._variants, self._indicators = variants, {}
        for factor, levels in zip(Variant._fields, zip(*variants, strict=True), strict=True):
            if len(distinct := list(dict.fromkeys(levels))) > 1:
                self._indicators[factor] = np.equal.outer(np.array(levels), np.array(distinct)).astype(float)
        self.factors = list(self._indicators)

    def _build_matrix(self, factors: Iterable[str]) -> Floats:
        return np.hstack([np.ones((len(self._variants), 1)), *map(self._indicators.__getitem__, factors)])

    def _project_residuals(self, factors: Iterable[str]) -> Floats:
        """Return the matrix that maps one value per variant to its residual from the model with `factors`."""
        matrix = self._build_matrix(factors)
        return np.asarray(np.eye(len(matrix)) - matrix @ np.linalg.pinv(matrix, _TOLERANCE))

    def compute_effects(self, values: Floats) -> dict[str, float]:
        """Return the difference in `values` between each factor's highest and lowest level, others held equal."""
        coefficients = np.linalg.lstsq(self._build_matrix(self.factors), values, _TOLERANCE)[0][1:]
        offsets = np.cumsum([indicators.shape[1] for indicators in self._indicators.values()])
        levels = np.split(coefficients, offsets[:-1])
        return {factor: round(float(np.ptp(levels[index])), 6) for index, factor in enumerate(self.factors)}

    def _find_deciding_pair(self, agreements: Floats) -> tuple[str, ...]:
        """Return two factors whose levels determine all answers, if enough variants confirm that. They may interact."""
        for pair in combinations(self.factors, 2):
            groups = defaultdict(list)
            for index, variant in enumerate(self._variants):
                groups[tuple(getattr(variant, factor) for factor in pair)].append(index)
            is_exact = all((agreements[np.ix_(group, group)] == 1).all() for group in groups.values())
            if is_exact and len(self._variants) - len(groups) >= _MIN_REPLICATES:
                return pair
        return ()

    def test_factors(self, answers: NDArray[np.integer]) -> dict[str, FactorTest]:
        """Test each factor's effect on `answers`, which are categories indexed by [variant, update].

        The F test pools the sums of squares of all updates. Its error term is the variation between variants that no
        factor explains, so whatever is peculiar to one variant or one prompt counts as noise. Updates are correlated,
        and Huynh and Feldt's correction gives the number of independent ones.
        """
        from scipy.special import fdtrc

        agreements = np.array([(answers == row).mean(axis=1) for row in answers])  # the Gram matrix of one-hot answers
        total, full = np.vdot(self._project_residuals([]), agreements), self._project_residuals(self.factors)
        residuals, deciding, tests = full @ agreements @ full, self._find_deciding_pair(agreements), {}
        error, error_df = max(_TOLERANCE, residuals.trace()), round(float(full.trace()))
        update_count = _count_independent_updates(residuals, error_df, int((answers != answers[0]).any(axis=0).sum()))
        for factor in self.factors:
            contrast = self._project_residuals(set(self.factors) - {factor}) - full
            effect, df, p_value = np.vdot(contrast, agreements), round(float(contrast.trace())), 1.0
            if effect < _TOLERANCE:
                tests[factor] = FactorTest(0, 1, False)
                continue
            if error_df:
                statistic = effect / df / (error / error_df)
                p_value = min(1, len(self.factors) * fdtrc(df * update_count, error_df * update_count, statistic))
            tests[factor] = FactorTest(
                effect / total, p_value, bool(p_value < FACTOR_SIGNIFICANCE_LEVEL) or factor in deciding
            )
        return tests


def estimate_mean_interval(rates: Floats, start_count: int | None) -> tuple[float, float] | None:
    """Return an interval for the mean rate over wordings, of which `rates` are a sample.

    It is Wilson's, for the number of runs that would be as precise. That number counts the variance between `rates`,
    and the binomial error of the `start_count` runs that they share. `start_count` is None if the runs are exact.
    """
    from scipy.special import stdtrit

    if len(rates) < 2:
        return None
    mean, inverse_count = float(rates.mean()), 1 / start_count if start_count else 0
    if np.ptp(rates):
        inflation = (stdtrit(len(rates) - 1, 1 - SIGNIFICANCE_LEVEL / 2) / Z_SCORE) ** 2
        inverse_count += inflation * rates.var(ddof=1) / len(rates) / (mean * (1 - mean))
    return compute_wilson_interval(mean / inverse_count, 1 / inverse_count) if inverse_count else (mean, mean)
