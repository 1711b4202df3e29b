"""The calibration suite with few trials. `python -m benchmarks.calibration` runs all of them."""

import pytest

from benchmarks.calibration.harness import Metric, Result, Trials, find_families, run_family
from benchmarks.calibration.policies import apply_heider_rule

QUICK_FRACTION = 0.02
CONFIRMATION_TRIAL_COUNT = 4  # enough to reject a claim of any metric that is always wrong


@pytest.mark.parametrize("family", find_families())
def test_claims_are_calibrated(family):
    results, _ = run_family(family, QUICK_FRACTION)
    if any(result.error_count == len(result.hits) < CONFIRMATION_TRIAL_COUNT for result in results):
        results, _ = run_family(family, QUICK_FRACTION, CONFIRMATION_TRIAL_COUNT)
    assert results and all(result.hits for result in results)
    assert [result for result in results if not result.is_calibrated] == []


@pytest.mark.parametrize(
    ("metric", "hit_count", "expected"),
    [
        (Metric.FALSE_POSITIVES, 0, True),
        (Metric.FALSE_POSITIVES, 8, True),
        (Metric.FALSE_POSITIVES, 12, False),
        (Metric.COVERAGE, 87, True),
        (Metric.COVERAGE, 80, False),
    ],
)
def test_result_allows_only_sampling_error(metric, hit_count, expected):
    assert Result("", "", metric, [index < hit_count for index in range(100)]).is_calibrated == expected


@pytest.mark.parametrize("metric", Metric)
def test_confirmation_rejects_claim_that_is_always_wrong(metric):
    assert not Result("", "", metric, [metric == Metric.FALSE_POSITIVES] * CONFIRMATION_TRIAL_COUNT).is_calibrated


def test_policy_entry_matches_rule_agent(tmp_path):
    trial = next(Trials(tmp_path).iter_trials(1))
    models = {"policy": trial.build_entry(apply_heider_rule), "rule": {"engine": "rule", "name": "homophily"}}
    runs = trial.run_study(models, {"size": 4, "seed": trial.list_seeds(8)})["runs"]
    assert runs.filter(model="policy").drop("model").equals(runs.filter(model="rule").drop("model"))
