"""The null distributions behind “Above chance”."""

import numpy as np
import pytest

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.policies import apply_random_rule
from social_balance.analysis.baselines import FIXED_RULES, OUTCOMES, sample_fixed_rule_rates
from support.studies import build_rule_entry


@pytest.mark.parametrize("size", [3, 4, 5])
def test_limits_exclude_rules_that_ignore_labels_but_not_heider(tmp_path, size):
    seeds = [0] if size == 3 else list(range(10))
    inputs = Trial(0, tmp_path).run_study({"m": build_rule_entry("homophily")}, {"size": size, "seed": seeds})
    limits, heider = dict(inputs["chance"]["outcome", "high_pct"].rows()), inputs["balance"].row(0, named=True)
    groups = [group for seed in seeds for group in inputs["study"].get_initializer(str(size)).build_run_groups(seed)]
    rates = dict(zip(OUTCOMES, sample_fixed_rule_rates(groups, "homophily", 10, ignores_labels=True), strict=True))
    assert np.mean(100 * rates["factions"] > limits["factions"]) < 0.05
    assert all(100 * heider[outcome] / heider["runs"] > limits[outcome] for outcome in ("structural", "factions"))


def test_sampled_model_is_compared_with_fixed_rules(tmp_path):
    trial = Trial(0, tmp_path)
    entry = trial.build_entry(apply_random_rule, {"seed": 0}, temperature=1)
    assert set(trial.run_study({"m": entry}, {}, iterations=1)["chance"]["baseline"]) == {FIXED_RULES}
