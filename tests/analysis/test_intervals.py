"""Confidence intervals and significance tests."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from social_balance.analysis import intervals
from social_balance.networks.ties import build_complete_ties


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (1, 1), (0, 10), (3, 10), (64, 64), (639, 640)])
def test_wilson_and_mcnemar_match_scipy_stats(hits, trials):
    expected = binomtest(hits, trials)
    assert intervals.compute_wilson_interval(hits, trials) == pytest.approx(
        tuple(expected.proportion_ci(method="wilson"))
    )
    assert intervals.compute_mcnemar_p_value(hits, trials - hits) == pytest.approx(expected.pvalue)


def test_holm_correction_skips_null_p_values():
    tests = pl.DataFrame({"p_value": [0.04, None, 0.01, 0.03, 0.6, 0.005]})
    assert intervals.add_holm_correction(tests)["p_holm"].to_list() == pytest.approx(
        [0.09, None, 0.04, 0.09, 0.6, 0.025]
    )
    assert intervals.add_holm_correction(tests.clear(2))["p_holm"].to_list() == [None, None]


@pytest.mark.parametrize("starts", [3, 10, 30])
@pytest.mark.parametrize("shape", [(2,), (2, 3, 4)])
def test_familywise_error_rate_is_at_most_5_percent(starts, shape):
    rng, studies, rejected = np.random.default_rng(0), 400, 0
    for _ in range(studies):
        # Each start has a random effect, which all entries share.
        frustration = rng.poisson(rng.gamma(2, 0.5, starts), (*shape, starts))
        p_values = []
        for outcome in (
            100.0 * (frustration == 0),
            100 - rng.uniform(10, 20, frustration.shape) * frustration,
            frustration,
        ):
            for factor, levels in enumerate(shape):
                by_level = np.moveaxis(outcome, factor, 0).reshape(levels, -1, starts).mean(axis=1)
                p_values += [intervals.run_paired_t_test(values - by_level[0]).p_value for values in by_level[1:]]
        rejected += intervals.add_holm_correction(pl.DataFrame({"p_value": p_values}))["p_holm"].min() < 0.05
    assert rejected / studies <= 0.05


def test_paired_t_test_is_bounded_by_sign_test():
    assert intervals.run_paired_t_test(np.full(5, 100.0)).p_value == intervals.compute_mcnemar_p_value(5, 0) == 0.0625


@pytest.mark.parametrize("person_effect_size", [0, 1])
def test_dyadic_interval_coverage_with_person_effects(person_effect_size):
    rng, ties, covered = np.random.default_rng(0), build_complete_ties(17), 0
    for _ in range(500):
        person_effects = person_effect_size * rng.normal(size=ties.agent_count)
        differences = np.sign(person_effects[ties.i] + person_effects[ties.j] + rng.normal(size=len(ties)))
        result = intervals.run_dyadic_t_test(differences, np.array([ties.i, ties.j]))
        covered += result.low < 0 < result.high
    assert covered / 500 >= 0.93  # 95%, less two standard errors of this simulation
