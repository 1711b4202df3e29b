"""Scoring predictions against the waves of a network."""

import pytest

from social_balance.analysis.measures.prediction import PREDICTORS
from social_balance.networks.starts.base import build_single_run
from social_balance.report.registry import FIGURES, FORMATTED_TABLES
from social_balance.report.text.experiments import describe_experiments
from social_balance.report.text.prediction import list_findings
from support.legibility import find_legibility_problems
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study

# From week 1 to 2, b -> a flips, c -> a forms and b -> c ends. Then d has left, and e has entered.
WEEKS = {1: "ab+ ba- ac+ bc- cb+ ad-", 2: "ab+ ba+ ac+ ca+ cb+ ea+ eb-", 3: "ab+ ba+ ac+ ca+ cb+ ea+ eb-"}
COUNTS = "ties", "correct", "changed", "changed_correct"


def run_prediction_study(directory, models, **network_options):
    rows = [f"{tie[0]},{tie[1]},{week},{tie[2]}1\n" for week, ties in WEEKS.items() for tie in ties.split()]
    (file := directory / "weeks.csv").write_text("source,target,week,sign\n" + "".join(rows))
    networks = {"club": {"path": str(file), "directed": True, "wave": "week", **network_options}}
    return measure_study(
        build_study(directory, models, {"size": "club", "seed": [0, 1]}, iterations=1, networks=networks)
    )


def test_prediction_counts_match_worked_example(tmp_path):
    inputs = run_prediction_study(
        tmp_path, {"friendly": build_rule_entry("positive"), "hostile": build_rule_entry("negative")}, absent="neutral"
    )
    first = inputs["prediction"].filter(model="friendly", wave="1")
    assert first.select("predictor", *COUNTS).rows()[:3] == [
        ("friendly", 6, 5, 3, 2),
        ("no change", 6, 3, 3, 0),
        ("reciprocity", 6, 2, 3, 2),
    ]
    assert first.select("formed", "ended", "flipped", "entered", "left").row(0) == (1, 1, 1, 2, 1)
    _, (_, finding) = next(describe_experiments(inputs))
    assert "hostile gets 5.6% of 18 ties right" in finding and "nothing changes (83.3%)" in finding
    assert "It could score at most 66.7%" in finding and "Of the 12 ties that end positive or negative" in finding
    (leading,) = list_findings(inputs)
    assert finding.startswith(leading.sentences[1])
    # A constant answer has no skill, and neither has a copy of the earlier sign.
    assert (
        set(inputs["accuracy"]["kappa"])
        == set(inputs["accuracy"].filter(baseline="no change")["baseline_kappa"])
        == {0}
    )
    (figure,) = (item.build_content(inputs) for item in FIGURES if item.name == "prediction")
    assert figure.axes[0].patches[0].get_width() == pytest.approx(100 * 11 / 18)
    assert not find_legibility_problems(figure)


def test_prediction_scores_only_ties_in_both_waves(tmp_path):
    first = run_prediction_study(tmp_path, {"m": build_rule_entry("keep")})["prediction"].row(0, named=True)
    assert [first[name] for name in (*COUNTS, "entered", "left")] == [4, 3, 1, 0, 3, 2]


@pytest.mark.parametrize("no_verdict", ["keep", "refuse"])
def test_model_without_verdicts_has_no_result(tmp_path, no_verdict):
    no_verdict_config = MOCK_ENTRY | {
        "options": {"say": "Who knows?"},
        "judge": "none",
        "no_verdict": no_verdict,
        "temperature": 1,
    }
    inputs = run_prediction_study(tmp_path, {"m": no_verdict_config}, absent="neutral")
    scores = inputs["prediction"].filter(predictor="m", wave="2")
    assert scores.select("seed", "ties", "correct", "no_verdict").rows() == [(0, 12, 0, 12), (1, 12, 0, 12)]
    assert inputs["accuracy"].select("ties", "seeds", "correct_pct", "no_verdict_pct").row(0) == (18, 2, None, 100)
    assert set(inputs["accuracy"]["conclusion"]) == {"no result"}
    assert next(describe_experiments(inputs))[1] == ["m has no result, since 100% of its answers held no verdict."]
    table, figure = (
        item.build_content(inputs) for item in [*FORMATTED_TABLES, *FIGURES] if item.name in ("accuracy", "prediction")
    )
    assert len(table.rows) == 1 and "No result" in table.rows[0] and not figure.axes


def test_attainable_score_follows_the_prompt(tmp_path):
    (prompt := tmp_path / "prompt.yaml").write_text('question: "Will {whom} be negative, neutral or positive?"')
    entry = MOCK_ENTRY | {"options": {"say": "Positive."}}
    models = {"offered": entry | {"prompt": str(prompt)}, "forbidden": entry | {"prompt": "mistral"}}
    accuracy = run_prediction_study(tmp_path, models, absent="neutral")["accuracy"]
    assert accuracy.filter(scored="all", baseline="chance")["attainable_pct"].to_list() == [100, pytest.approx(200 / 3)]


@pytest.mark.parametrize(
    ("path", "heider", "status"),
    [
        ({(0, 2): 1, (2, 1): 1}, 1, 1),
        ({(0, 2): -1, (2, 1): -1}, 1, -1),
        ({(0, 2): 1, (2, 1): -1}, -1, 0),
        ({(1, 2): 1, (2, 0): 1}, 0, -1),
    ],
)
def test_heider_and_status_predictions_on_one_path(path, heider, status):
    ties, (state,) = build_single_run(3, dict(sorted(({(0, 1): 0} | path).items())))
    assert (PREDICTORS["heider"](ties, state)[0], PREDICTORS["status"](ties, state)[0]) == (heider, status)
