"""The seeds that `estimate --precision` asks for."""

import pytest

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.policies import toss_coin
from social_balance.analysis.precision import SeedPlanner
from social_balance.paths import Paths
from social_balance.report.commands.precision import estimate_precision
from support.studies import MOCK_ENTRY, build_rule_entry, build_study


@pytest.mark.parametrize(
    ("keys", "size", "expected"), [({}, 6, [381, 771]), ({"temperature": 1}, 3, [6, 13]), ({}, 3, [1])]
)
def test_estimate_cost_at_required_seed_counts(tmp_path, keys, size, expected):
    study = build_study(tmp_path, {"m": MOCK_ENTRY | keys}, {"size": size, "mechanism": ["homophily", "influence"]})
    paragraphs = estimate_precision(study, Paths(tmp_path), 5, lambda other: str(len(other.grid.seed)))
    assert [int(paragraph.split()[-1]) for paragraph in paragraphs] == expected


def test_planned_seeds_give_requested_width(tmp_path):
    models = {name: build_rule_entry(name) for name in ("homophily", "influence")}

    def run_seeds(count):
        return Trial(0, tmp_path).run_study(models, {"size": 4, "seed": {"count": count}}, iterations=4)

    planner = SeedPlanner((pilot := run_seeds(6))["cells"], 0.2)
    requirements = {"balance": planner.list_rate_requirements(), "comparisons": planner.list_pair_requirements()}
    for name, planned in requirements.items():
        table = run_seeds(max(requirement.seed_count for requirement in planned))[name]
        widths = [(rows["ci_high_pct"] - rows["ci_low_pct"]).max() for rows in (table, pilot[name])]
        assert widths[0] <= 40 < widths[1]


def test_plan_more_draws_for_model_that_does_not_repeat_itself(tmp_path):
    inputs = Trial(0, tmp_path).run_study({"m": Trial(0, tmp_path).build_entry(toss_coin)}, {}, draws=2, iterations=1)
    coarse, fine = (SeedPlanner(inputs["cells"], width).list_rate_requirements()[0] for width in (0.04, 0.02))
    assert coarse.draw_count > 2 and fine.draw_count == pytest.approx(4 * coarse.draw_count, abs=4)
