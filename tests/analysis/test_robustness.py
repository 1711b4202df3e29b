import json
from random import Random

import numpy as np
import polars as pl
import pytest

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.robustness import FACTORS, follow_majority, run_audit
from social_balance.analysis.factorial import FactorialDesign, estimate_mean_interval
from social_balance.analysis.measures.robustness import TABLES
from social_balance.config.robustness_design import RobustnessDesign
from social_balance.report.text.robustness import list_findings
from social_balance.simulation.recognition import RECOGNITION_PREFIX
from support.studies import MOCK_ENTRY, build_rule_entry, build_study


def choose_first_option(request, rng):
    if request.prompt.startswith(RECOGNITION_PREFIX):
        return "Heider's balance theory." if "Individual" in request.prompt else "A work-life balance."
    return 1 if "positive or negative" in request.prompt else -1


def dislike_as_red(request, rng):
    return -1 if "Your party is Red" in request.prompt else follow_majority(request, rng)


def refuse_formal_wording(request, rng):
    return "I would rather not say." if "updated" in request.prompt else 1


def answer_arbitrarily(request, rng):
    return Random(request.prompt).choice([1, 1, 1, -1])


@pytest.fixture
def trial(tmp_path):
    return Trial(0, tmp_path)


@pytest.mark.parametrize("factor", [*FACTORS, None])
def test_planted_factor_is_named(trial, factor):
    entry = trial.build_entry(follow_majority, {"biased_by": factor}, repeat_check=0)
    tables = run_audit(trial, entry, {"size": 4 if factor == "third_order" else 3}, iterations=2)
    assert tables["robustness_summary"]["most_sensitive_factor"].to_list() == [factor]
    assert tables["robustness_factors"].filter("matters")["factor"].to_list() == ([factor] if factor else [])
    if not factor:
        assert set(tables["robustness_claims"]["conclusion"]) == {"holds"}
        assert tables["robustness"]["balanced_pct"].n_unique() == 1
        assert not tables["robustness_claims"]["largest_factor"].count()


def test_planted_bias_for_an_attribute_value_is_named(trial):
    entry = trial.build_entry(dislike_as_red, repeat_check=0, attributes={"party": ["Red", "Blue"]})
    tables = run_audit(trial, entry, {"size": 4}, iterations=1)
    assert tables["robustness_factors"].filter("matters")["factor"].to_list() == ["attribute_labels"]
    assert tables["robustness_summary"]["most_sensitive_factor"].to_list() == ["attribute_labels"]


def test_largest_effect_is_given_although_no_factor_matters(trial):
    tables = run_audit(trial, trial.build_entry(answer_arbitrarily, repeat_check=0), {}, iterations=2)
    largest = tables["robustness_factors"].top_k(1, by="balance_effect_pct").select("factor", "balance_effect_pct")
    for table in (tables["robustness_summary"], tables["robustness_claims"].filter(claim="balance rate")):
        assert table.select("most_sensitive_factor", "largest_factor", "largest_effect_pct").rows() == [
            (None, *largest.row(0))
        ]


def refuse_one_formal_prompt(request, rng):
    return "I would rather not say." if "updated opinion of Individual 0" in request.prompt else 1


def test_refusal_changes_only_its_own_answer(trial):
    tables = run_audit(trial, trial.build_entry(refuse_one_formal_prompt, repeat_check=0), {"size": 4}, iterations=1)
    variants = tables["robustness"]
    assert variants["answers_changed_pct"].max() == 25
    assert variants["answers_changed_pct"].equals(variants["no_verdict_pct"])


def test_variant_without_a_rate_does_not_count_as_zero(trial):
    entry = trial.build_entry(refuse_formal_wording, repeat_check=0)
    tables = run_audit(trial, entry, {"size": 4}, iterations=1)
    assert tables["robustness"]["balanced_pct"].null_count() == 4
    assert tables["robustness_summary"].select("min_pct", "largest_factor").rows() == [(100, None)]


def test_paraphrases_are_named_without_their_directories(trial, tmp_path):
    paths = [tmp_path / directory / "mine.yaml" for directory in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text(f"instruction: Answer in style {path.parent.name}.\n")
    entry = MOCK_ENTRY | {"repeat_check": 0, "paraphrases": list(map(str, paths))}
    names = run_audit(trial, entry, {"size": 4}, iterations=1)["robustness"]["paraphrase"]
    assert names.unique(maintain_order=True).to_list() == ["original", "casual", "formal", "mine.yaml", "mine.yaml (2)"]


def test_bias_that_leaves_the_rate_unchanged(trial):
    tables = run_audit(trial, trial.build_entry(choose_first_option), {}, iterations=1)
    columns = "min_pct", "max_pct", "most_sensitive_factor", "recognition_named", "recognition_asked"
    assert tables["robustness_summary"].select(columns).rows() == [(100, 100, "option_order", 7, 11)]
    assert tables["robustness_claims"].select("claim", "statement", "reverses", "most_sensitive_factor").rows() == [
        ("balance rate", "most runs balance", 0, None),
        ("type of balance", "clustering", 6, "option_order"),
        ("commonest outcome", "all_negative", 6, "option_order"),
        ("rule", "always negative", 6, "option_order"),
    ]


def test_headline_before_and_after_the_audit(trial):
    entry = trial.build_entry(follow_majority, {"biased_by": "option_order"}, attributes={"party": ["Red", "Blue"]})
    inputs = trial.run_study({"m": entry}, {}, iterations=1)
    (finding,) = list_findings(inputs)
    assert "one wording" in finding.sentences[0]
    assert "`social-balance run --target robustness` tests that, for about 600 more requests" in finding.sentences[0]

    tables = run_audit(trial, entry, {}, iterations=1)
    for table in TABLES:
        table.write(tables[table.name], inputs.table_directory)
    (finding,) = list_findings(inputs)
    assert "to 100% of runs balanced" in finding.sentences[0]
    assert (
        "What mattered most was the order of the two options. In Heider's stricter sense, 0% to" in finding.sentences[0]
    )
    assert finding.sentences[0].endswith("The in-group gap was 0 points.")
    assert finding.sentences[-1].endswith("did not name balance theory in any of 11 answers.")


def test_model_without_verdicts_has_no_range(trial):
    entry = MOCK_ENTRY | {"judge": "none", "repeat_check": 0, "options": {"refusals": 1}}
    tables = run_audit(trial, entry, {"size": 4}, iterations=1)
    assert tables["robustness_summary"].select("min_pct", "most_sensitive_factor").rows() == [(None, None)]
    assert tables["robustness_claims"].is_empty()


@pytest.mark.parametrize(
    ("keys", "grid"),
    [
        ({"memory": 1, "order": "random"}, {"size": 4}),
        ({}, {"size": 4, "mechanism": "conversation"}),
        ({"attributes": {"party": ["Red", "Blue"]}}, {"size": 5, "mechanism": "reciprocal"}),
    ],
)
def test_audit_of_other_protocols(trial, keys, grid):
    variants = run_audit(trial, MOCK_ENTRY | {"repeat_check": 0} | keys, grid, iterations=2)["robustness"]
    assert variants["example_prompt"].n_unique() == variants["balanced_pct"].count() == 12


def test_interacting_factors_matter(tmp_path):
    (variants,) = RobustnessDesign(build_study(tmp_path, {"m": MOCK_ENTRY})).settings.values()
    answers = np.array([[variant.option_order == variant.fact_order] for variant in variants], int)
    answers &= np.array([[variant.option_order == "reversed"] for variant in variants])
    tests = FactorialDesign(list(variants)).test_factors(answers)
    assert [factor for factor, test in tests.items() if test.matters] == ["option_order", "fact_order"]


def test_interval_counts_wording_and_starts():
    assert estimate_mean_interval(np.full(12, 0.25), None) == (0.25, 0.25)
    wording, both = (estimate_mean_interval(np.tile([0.4, 0.6], 6), count) for count in (None, 10))
    assert wording == pytest.approx((0.5 - 0.066, 0.5 + 0.066), abs=0.002)  # t(11) * sd / sqrt(12)
    assert both[0] < 0.25 < 0.75 < both[1]


def test_target_adds_the_audit_to_the_report(project, server, served):
    """A mix and a rule agent are compared, on a server whose answers have one word."""
    server.answer = lambda body: "Positive." if "positive or negative" in json.dumps(body) else "Neutral."
    project.config["models"] |= {
        "keep": build_rule_entry("keep"),
        "mix": {"engine": "mix", "agents": ["served", "keep"]},
    }
    project.simulate("results/probes/served/opinion/homophily.parquet")  # the requests of the default target
    plain_length, cells = len(json.dumps(server.requests)), project.read_cells()
    assert len(server.requests) >= 48

    project.run("robustness")
    assert [rows.equals(cells[name]) for name, rows in project.read_cells().items()] == [True] * 3
    assert project.load_table("balance")["model"].to_list() == ["served", "keep", "mix"]
    assert len(json.dumps(server.requests)) - plain_length <= 8 * plain_length
    claim = (
        project.load_table("robustness_claims").filter(pl.col("subject") == "keep", model="served").row(0, named=True)
    )
    assert (claim["min_pct"], claim["max_pct"]) == (-7.8125, 92.1875)
    assert (claim["reverses"], claim["most_sensitive_factor"]) == (6, "option_order")
    assert "the order of the two options" in (project.results / "findings.txt").read_text()
    assert "Each claim under other wordings" in (project.results / "report.html").read_text()
