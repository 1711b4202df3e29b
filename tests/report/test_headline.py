"""What the headline and the comparisons say about repeatability, chance, stopped runs and near ties."""

import polars as pl
import pytest

from benchmarks.calibration.harness import PolicyEngine, Trials
from benchmarks.calibration.policies import apply_heider_rule, parse_signs
from benchmarks.calibration.rates import refuse_sometimes
from social_balance.analysis import intervals
from social_balance.analysis.baselines import sample_fixed_rule_rates
from social_balance.engines.base import Reply
from social_balance.networks.starts.generated import create_complete_initializer
from social_balance.report.tables.comparisons import build_comparisons_table
from social_balance.report.tables.rates import build_rates_table
from social_balance.report.text.comparisons import describe_comparisons
from social_balance.report.text.findings import describe_models, summarize_outcomes
from support.studies import build_rule_entry

MEASURES = ["balance", "factions", "stability"]


@pytest.fixture
def trial(tmp_path):
    return next(Trials(tmp_path).iter_trials(1))


def get_paragraphs(inputs):
    inputs.cached_values.setdefault("rules", pl.DataFrame(schema={"model": str}))
    return {model: paragraphs[0] for model, paragraphs in describe_models(inputs).items()}


def test_rate_is_exact_only_after_a_passed_check(trial):
    models = {
        "checked": trial.build_entry(apply_heider_rule),
        "unchecked": trial.build_entry(apply_heider_rule, {"error_rate": 0}, repeat_check=0),
        "noisy": trial.build_entry(apply_heider_rule, {"error_rate": 0.1}),
    }
    inputs = trial.run_study(models, {"seed": [0, 1]}, MEASURES, draws=4, iterations=4)
    paragraphs = get_paragraphs(inputs)
    assert inputs["balance"]["exact"].to_list() == [True, False, False]
    assert "These rates are exact" in paragraphs["checked"] and "were asked twice" in paragraphs["checked"]
    assert "It was not checked" in paragraphs["unchecked"] and "does not repeat itself" in paragraphs["noisy"]
    assert "exact" not in paragraphs["unchecked"] + paragraphs["noisy"]
    assert ["exact" in row for row in build_rates_table(inputs["balance"], inputs["chance"]).rows] == [1, 0, 0]
    noisy = inputs["balance"].row(2, named=True)
    assert noisy["effective_runs"] < noisy["runs"] / 2 and noisy["draw_error_pct"] > 0
    assert inputs["stability"]["stable_ci_low_pct"].is_null().to_list() == [True, True, False]


def test_no_difference_is_named_within_the_bounds_of_stopped_runs(trial):
    models = {
        "heider": build_rule_entry("homophily"),
        "refuses": trial.build_entry(refuse_sometimes, {"refusal_rate": 0.05}, temperature=1),
    }
    inputs = trial.run_study(models, {}, iterations=3)
    (pair,), refused_pct = inputs["comparisons"].to_dicts(), 100 * inputs["balance"]["refused"][1] / 64
    assert pair["difference_pct"] == pair["bound_high_pct"] == pytest.approx(refused_pct) and refused_pct > 30
    assert (pair["bound_low_pct"], pair["p_value"], pair["conclusion"]) == (0, 1, "within bounds")
    assert pair["ci_low_pct"] < 0
    assert describe_comparisons(inputs) == [
        "Runs that stopped early leave open whether the model matters: had they finished, the difference could be "
        f"0 to +{refused_pct:.0f} points."
    ]


@pytest.mark.parametrize(("seed_count", "expected"), [(5, "too few seeds (needs 6)"), (6, "different")])
def test_too_few_seeds_names_the_number_that_suffices(trial, seed_count, expected):
    models = {name: build_rule_entry(name) for name in ("positive", "keep")}
    inputs = trial.run_study(models, {"size": 6, "seed": list(range(seed_count))}, iterations=1)
    assert build_comparisons_table(inputs["study"], inputs["comparisons"]).rows[0][-1] == expected
    assert ("needs 6 seeds" in describe_comparisons(inputs)[0]) == (seed_count == 5)


@pytest.mark.parametrize("test_count", [1, 3, 40])
def test_required_pairs_are_the_fewest_that_can_be_significant(test_count):
    count = intervals.count_required_pairs(test_count)
    fewer, required = (test_count * intervals.compute_mcnemar_p_value(pairs, 0) for pairs in (count - 1, count))
    assert required < 0.05 <= fewer


def test_unpaired_interval_matches_newcombe_example():
    assert intervals.compute_unpaired_interval(56, 70, 48, 80) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_baseline_depends_on_whether_answers_are_fixed(trial):
    models = {"fixed": build_rule_entry("influence"), "random": build_rule_entry("chance")}
    fixed, random = summarize_outcomes(trial.run_study(models, {}))
    assert (fixed.baseline, random.baseline) == ("fixed random rules", "coin")
    assert random.get_chance("structural") == 100 * 4 / 64
    # 25% is far beyond a coin, but one random rule in twenty does better.
    assert random.get_chance("structural", "high") < fixed.get_rate("structural") == 25
    assert fixed.conclusion == "Not clearly different from chance"


def test_first_iteration_of_random_fixed_rules_is_uniform():
    rates = sample_fixed_rule_rates(create_complete_initializer(3).build_run_groups(0), "homophily", 1)
    assert 64 * rates.mean(axis=1) == pytest.approx([5, 4, 1, 1, 3], abs=0.3)


class NearTieEngine(PolicyEngine):
    """Always answers "positive", with a probability of 0.51 if the prompt states only positive ties."""

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            probability = 0.51 if min(parse_signs(request)) > 0 else 0.99
            chances = (1 - probability, 0, probability)
            deliver(index, Reply("New opinion: positive. It feels right.", chosen=2, chosen_at=13, chances=chances))


def test_near_ties_bound_the_rate(trial):
    entry = trial.build_entry(apply_heider_rule) | {"name": f"{__name__}:NearTieEngine"}
    inputs = trial.run_study({"m": entry}, {"size": [3, 4]}, [*MEASURES, "dynamics"], iterations=2)
    # The first iteration makes every tie positive, and one flip in the second one breaks the balance.
    near_ties, low, high = inputs["exact"]["near_ties", "near_tie_low_pct", "near_tie_high_pct"].row(0)
    assert (near_ties, high) == (6, 100) and low < 50
    assert inputs["balance"]["near_tie_low_pct", "near_tie_high_pct"].row(1) == (0, 100)
    triads, group, _ = describe_models(inputs)["m"]
    assert f"flipped, the rate of balance would range from {low:.0f}% to 100%." in triads
    assert "could be anywhere from 0% to 100%." in group


def test_networks_of_a_large_sweep_share_one_paragraph(trial):
    networks = {"town": {"generate": "random", "vary": {"agents": [6, 7, 8, 9, 10]}}}
    inputs = trial.run_study({"m": build_rule_entry("positive")}, {"size": "town"}, MEASURES, networks=networks)
    (paragraph,) = describe_models(inputs)["m"]
    assert paragraph.startswith("Over the 5 networks of town, 5 of 5 runs ended in Heider's balance")
