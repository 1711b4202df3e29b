"""The tables and figures of sweeps and events."""

from math import comb

import numpy as np
import pytest

from benchmarks.calibration.effects import follow_persona
from benchmarks.calibration.events import reverse_first_tie
from benchmarks.calibration.harness import Trial
from mocks.planted_rules import make_planted_config
from social_balance.analysis.cells import Results
from social_balance.analysis.differences import run_adjusted_test
from social_balance.analysis.intervals import compute_paired_interval
from social_balance.analysis.registry import Inputs, list_measures, write_tables
from social_balance.report.registry import FIGURES, FORMATTED_TABLES
from social_balance.report.text.events import list_findings
from social_balance.report.text.experiments import describe_experiments
from support.legibility import find_legibility_problems
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study

TWO_FACTIONS = {"camps": {"generate": "factions", "agents": 6, "factions": 2, "noise": 0}}
EXPERIMENT_ITEMS = ("effects", "recovery", "accuracy", "prediction", "drivers")


def join_findings(inputs):
    blocks = describe_experiments(inputs, failed=["tables/fits.csv"])
    return " ".join(sentence for _, sentences in blocks for sentence in sentences)


def get_effect(inputs, factor, outcome="balanced_pct"):
    return inputs["effects"].filter(factor=factor, outcome=outcome).row(0, named=True)


def test_effects_detect_planted_factor_only(tmp_path):
    sweep = make_planted_config("coin", vary={"persona": ["plain", "kind"], "max_tokens": [100, 200]})
    inputs = measure_study(
        build_study(tmp_path, {"m": sweep}, {"size": 4, "seed": {"count": 20}}, iterations=1), drivers=True
    )
    result, null_effect = get_effect(inputs, "persona"), get_effect(inputs, "max_tokens")
    # Twelve ties are all positive with probability 0.98 ** 12, and fair coins almost never balance them.
    assert 0 < result["ci_low"] < result["difference"] < result["ci_high"] and result["p_holm"] < 0.01
    assert (result["level"], result["reference"], result["starts"], result["pairs"]) == ("kind", "plain", 20, 40)
    assert get_effect(inputs, "persona", "frustration")["ci_high"] < 0
    assert (null_effect["difference"], null_effect["p_holm"]) == (0, 1)
    assert "no clear effect was found for max_tokens" in join_findings(inputs)
    compared = inputs["comparisons"]
    assert compared["p_holm"].min() == pytest.approx(compared["p_value"].min() * 6, abs=1e-5)


def test_effects_count_shared_starts_once(tmp_path):
    models = {"m": build_rule_entry("keep", vary={"name": ["keep", "homophily"]})}
    grid = {"size": 5, "seed": {"count": 6}}
    once = measure_study(build_study(tmp_path / "a", models, grid, iterations=2))["effects"]
    grid["interaction"] = ["opinion", "appraisal"]
    twice = measure_study(build_study(tmp_path / "b", models, grid, iterations=2))["effects"]
    columns = ["difference", "ci_low", "ci_high", "p_holm", "starts"]
    assert once[columns].equals(twice[columns]) and once["ci_low"].null_count() == 0


def test_copied_seeds_give_exact_effect_and_entries_join_to_tables(tmp_path):
    models = {
        "plain": build_rule_entry("keep"),
        "a": build_rule_entry("keep", vary={"name": ["keep", "positive"]}),
        "b": MOCK_ENTRY | {"vary": {"prompt": ["llama", "mistral"]}},
    }
    inputs = measure_study(build_study(tmp_path, models, {"seed": [0, 1, 2]}, iterations=1))
    exact = get_effect(inputs, "name")
    assert exact["difference"] == pytest.approx(100 * 59 / 64)
    assert (exact["starts"], exact["pairs"], exact["ci_low"], exact["p_holm"]) == (64, 64, None, None)
    assert inputs["entries"].columns == ["model", "name", "prompt", "sweep"]
    assert inputs["balance"].join(inputs["entries"], on="model").select("name", "prompt").rows() == [
        (None, None),
        ("keep", None),
        ("positive", None),
        (None, "llama"),
        (None, "mistral"),
    ]


def test_refused_run_is_unbalanced_and_drops_frustration_pair(tmp_path):
    sweep = MOCK_ENTRY | {"judge": "none", "vary": {"options": {"willing": {}, "shy": {"refusals": 0.05}}}}
    inputs = measure_study(build_study(tmp_path, {"m": sweep}, {"size": 4, "seed": {"count": 12}}, iterations=1))
    refused = inputs["runs"]["refused"].sum()
    assert 0 < refused < 12 and get_effect(inputs, "options")["pairs"] == 12
    assert get_effect(inputs, "options", "frustration")["dropped_pairs"] == refused
    effect = get_effect(inputs, "options")
    assert effect["bound_high"] - effect["bound_low"] == pytest.approx(100 * refused / 12)
    assert set(inputs["effects"]["conclusion"]) == {"within bounds"}
    assert "no effect of options can be named, because runs stopped early" in join_findings(inputs)


@pytest.mark.parametrize(("only_a", "only_b", "pair_count"), [(0, 0, 3), (3, 0, 3), (4, 1, 10)])
def test_adjusted_test_equals_bonett_price_for_binary_outcomes(only_a, only_b, pair_count):
    differences = np.repeat([1.0, -1.0, 0.0], [only_a, only_b, pair_count - only_a - only_b])
    assert run_adjusted_test(differences, 1)[:2] == pytest.approx(compute_paired_interval(only_a, only_b, pair_count))


@pytest.mark.parametrize("seed_count", [3, 10])
@pytest.mark.parametrize(("gain", "loss"), [(0.1, 0), (0.3, 0.2), (0.5, 0), (0.9, 0)])
def test_adjusted_interval_covers_the_true_effect(seed_count, gain, loss):
    coverage = 0
    for gains, losses in ((a, b) for a in range(seed_count + 1) for b in range(seed_count + 1 - a)):
        ties = seed_count - gains - losses
        low, high, _ = run_adjusted_test(np.repeat([1.0, -1.0, 0.0], [gains, losses, ties]), 1)
        probability = comb(seed_count, gains) * comb(seed_count - gains, losses) * gain**gains * loss**losses
        coverage += probability * (1 - gain - loss) ** ties * (low <= gain - loss <= high)
    assert coverage >= 0.9


@pytest.mark.parametrize(("seed_count", "conclusion"), [(6, "too few seeds"), (7, "clear")])
def test_required_seeds_suffice_for_the_largest_effect(tmp_path, seed_count, conclusion):
    models = {"m": build_rule_entry("keep", vary={"name": ["keep", "positive"]})}
    inputs = measure_study(build_study(tmp_path, models, {"size": 5, "seed": {"count": seed_count}}, iterations=1))
    assert get_effect(inputs, "name")["conclusion"] == conclusion
    assert ("With 6 seeds no effect could be clear: run at least 7." in join_findings(inputs)) == (seed_count == 6)


def test_effect_reversal_is_reported_in_place_of_its_average(tmp_path):
    sweep = Trial(0, tmp_path).build_entry(follow_persona, vary={"persona": {"a": "100/0", "b": "0/100"}})
    inputs = measure_study(build_study(tmp_path, {"m": sweep}, {"interaction": ["opinion", "appraisal"]}, iterations=1))
    assert get_effect(inputs, "persona")["difference"] == 0 and get_effect(inputs, "persona")["reverses"]
    assert "by −100.0 points with opinion, but by +100.0 with appraisal" in join_findings(inputs)
    assert "no effect" not in join_findings(inputs)
    (figure,) = (item.build_content(inputs) for item in FIGURES if item.name == "effects")
    assert not find_legibility_problems(figure)


def test_effects_compare_levels_of_a_network_sweep(tmp_path):
    networks = {"town": {"generate": "random", "vary": {"agents": [4, 5], "positive": [0, 1]}}}
    grid = {"size": "town"}
    inputs = measure_study(
        build_study(tmp_path, {"m": build_rule_entry("keep")}, grid, networks=networks, iterations=1)
    )
    effect = get_effect(inputs, "positive", "frustration")
    assert (effect["model"], effect["size"], effect["pairs"], effect["conclusion"]) == ("m", "town", 2, "clear")
    # The best split of 4 or 5 mutual enemies leaves 2 or 4 pairs within the two camps.
    assert (effect["min_difference"], effect["max_difference"], effect["min_setting"]) == (-8, -4, "agents “5”")
    assert inputs["effects"].filter(factor="agents")["outcome"].to_list() == ["balanced_pct", "balanced_triads_pct"]
    (figure,) = (item.build_content(inputs) for item in FIGURES if item.name == "effects")
    assert not find_legibility_problems(figure)


@pytest.fixture(scope="module")
def event_inputs(tmp_path_factory):
    flip, defect = [{"at": 2, "flip": [0, 1]}], [{"at": 2, "flip": [5, other]} for other in range(5)]
    arms = {"control": [], "shock": flip, "defect": defect, "idle": [{"at": 1, "agent": 0, "becomes": "still"}]}
    models = {
        "heals": build_rule_entry("homophily", vary={"events": arms}),
        "still": build_rule_entry("keep"),
        "scarred": build_rule_entry("keep", events=flip),
        "alone": build_rule_entry("positive", events=flip),
    }
    directory = tmp_path_factory.mktemp("shocked")
    return measure_study(
        build_study(directory, models, {"size": "camps", "seed": [0, 1]}, iterations=4, networks=TWO_FACTIONS),
        drivers=True,
    )


def test_recovery_compares_events_with_control(event_inputs):
    def get_differing_counts(model):
        return event_inputs["divergence"].filter(model=model, seed=0)["differing"].to_list()

    assert get_differing_counts("heals-shock") == [0, 0, 2, 0, 0]
    assert get_differing_counts("scarred") == [0, 0, 2, 2, 2]
    assert get_differing_counts("heals-defect") == [0, 0, 10, 10, 10]
    columns = "model", "control", "outcome", "recovered_at", "changed_sides", "balanced_from"
    assert event_inputs["recovery"].filter(seed=0).select(columns).rows() == [
        ("heals-shock", "heals-control", "recovered", 3, 0, 3),
        ("heals-defect", "heals-control", "still differs", None, 1, 2),
        ("heals-idle", "heals-control", "never differed", None, 0, 1),
        ("scarred", "still", "still differs", None, 0, None),
        ("alone", None, "no control", None, None, None),
    ]
    assert event_inputs["sides"].filter("changed_sides", seed=0).select("model", "agent").rows() == [
        ("heals-defect", "5")
    ]
    assert "alone has no control" in join_findings(event_inputs) and "agent 5" in join_findings(event_inputs)
    (finding,) = list_findings(event_inputs)
    assert "agents 0 and 1 were flipped after iteration 2" in finding.sentences[0]
    assert "recovered (after a median of 1 iteration)" in finding.sentences[0]


@pytest.mark.parametrize("iterations", [3, 5])
def test_tie_that_flips_forever_does_not_recover(tmp_path, iterations):
    models = {
        "control": build_rule_entry("keep"),
        "m": build_rule_entry("keep", events=[{"at": 1, "agent": 0, "becomes": "flipper"}]),
        "flipper": Trial(0, tmp_path).build_entry(reverse_first_tie),
    }
    study = build_study(tmp_path, models, {"model": ["control", "m"], "size": 4}, iterations=iterations)
    assert measure_study(study)["recovery"].select("outcome", "last_differing").rows() == [("unsettled", 0)]


@pytest.mark.parametrize(("seed_count", "outcome"), [(2, "too few seeds"), (7, "within noise")])
def test_coin_differs_no_more_than_two_controls(tmp_path, seed_count, outcome):
    arms = {"control": [], "shock": [{"at": 1, "flip": [0, 1]}]}
    models = {"m": make_planted_config("coin", temperature=1, vary={"events": arms})}
    inputs = measure_study(build_study(tmp_path, models, {"size": 6, "seed": {"count": seed_count}}, iterations=3))
    assert set(inputs["recovery"]["outcome"]) == {outcome} and not inputs["sides"]["changed_sides"].any()
    assert ("run at least 7" in join_findings(inputs)) == (seed_count == 2)
    assert ("between two runs without events" in join_findings(inputs)) == (seed_count == 7)
    (figure,) = (item.build_content(inputs) for item in FIGURES if item.name == "recovery")
    assert not find_legibility_problems(figure)


@pytest.mark.parametrize("finished", ["heals-shock", "still"])
def test_tables_build_from_one_finished_entry(event_inputs, tmp_path, finished):
    study, files = event_inputs["study"], event_inputs["cells"].files
    cells = Results(study, {cell: file for cell, file in files.items() if cell.model == finished})
    inputs = Inputs(tmp_path, {"study": study, "cells": cells})
    for measure in [*list_measures(study, "tables"), *list_measures(study, "drivers")]:
        write_tables(measure, inputs)
    assert set(inputs["effects"]["pairs"]) == {0}
    assert set(inputs["recovery"]["outcome"]) <= {"control unfinished"}
    for item in FORMATTED_TABLES:
        if item.name in EXPERIMENT_ITEMS and item.applies_to(study):
            assert item.build_content(inputs).render_markdown()


def test_plain_study_skips_experiment_measures(tmp_path):
    study = build_study(tmp_path, {"m": build_rule_entry("keep")}, {"size": [3, 6]})
    assert not {measure.name for measure in list_measures(study, "tables")} & set(EXPERIMENT_ITEMS)
    assert not [
        item
        for item in FORMATTED_TABLES
        if item.name in EXPERIMENT_ITEMS and item.applies_to(study) and item.target == "tables"
    ]


def test_experiment_figures_match_tables(event_inputs):
    figures = {item.name: item.build_content(event_inputs) for item in FIGURES if item.name in ("effects", "recovery")}
    assert [label.get_text() for label in figures["effects"].axes[0].get_yticklabels()] == [
        f"events: {level} against control" for level in ("shock", "defect", "idle")
    ]
    assert list(figures["recovery"].axes[0].lines[0].get_ydata()) == pytest.approx([0, 0, 100 * 2 / 30, 0, 0])


def test_figures_and_tables_fit_page_with_24_entries(tmp_path):
    events = {name: [{"at": 1, "flip": [0, other]}] if other else [] for other, name in enumerate("abc")}
    vary = {
        "name": ["keep", "positive", "negative", "homophily"],
        "order": ["simultaneous", "random"],
        "events": events,
    }
    inputs = measure_study(
        build_study(tmp_path, {"m": build_rule_entry("keep", vary=vary)}, {"size": [3, 4]}, iterations=1)
    )
    for item in FIGURES:
        if item.name in ("heatmap", "figure3", "table2", "figure5", "effects", "recovery"):
            figure = item.build_content(inputs)
            assert figure.get_figheight() < 11 and not find_legibility_problems(figure), item.name
    rates = next(item for item in FORMATTED_TABLES if item.name == "rates").build_content(inputs)
    assert len(rates.rows) == 48 and rates.render_latex().count(r"\begin{table}") == 2


def test_effects_report_no_verdict_rates(tmp_path):
    levels = {"willing": {"say": "Positive."}, "shy": {"refusals": 0.9}}
    sweep = MOCK_ENTRY | {"no_verdict": "keep", "vary": {"options": levels}}
    inputs = measure_study(
        build_study(tmp_path, {"m": sweep}, {"size": 4, "seed": {"count": 10}}, iterations=1), drivers=True
    )
    result = get_effect(inputs, "options")
    assert result["level_no_verdict_pct"] > 80 and result["reference_no_verdict_pct"] == 0
    assert "of answers held no verdict, against 0%." in join_findings(inputs)
    latex = next(item for item in FORMATTED_TABLES if item.name == "effects").build_content(inputs).render_latex()
    assert "No verdict" in latex and "$-$" in latex and "(U+" not in latex


def test_single_flip_changes_no_sides_and_no_verdict_is_reported(tmp_path):
    (file := tmp_path / "leaf.csv").write_text("a,b,1\nb,c,-1\nc,d,1\nb,d,-1\n")
    arms = {"vary": {"events": {"calm": [], "shock": [{"at": 1, "flip": ["a", "b"]}]}}}
    models = {
        "keep": build_rule_entry("keep") | arms,
        "mute": MOCK_ENTRY | {"options": {"refusals": 1}, "no_verdict": "keep"} | arms,
    }
    networks = {"leaf": {"path": str(file), "directed": False}}
    recovery = measure_study(build_study(tmp_path, models, {"size": "leaf"}, networks=networks, iterations=2))[
        "recovery"
    ]
    result = recovery.select("outcome", "changed_sides", "no_verdict_pct").rows()
    assert result == [("still differs", 0, 0), ("no verdict", None, 100)]
