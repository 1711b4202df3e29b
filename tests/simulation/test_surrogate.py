"""Surrogates, from their config to the report's sentences."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.policies import apply_heider_rule, apply_random_rule, parse_signs
from social_balance.analysis.measures import surrogates
from social_balance.analysis.registry import MEASURES, Inputs, write_tables
from social_balance.config.fingerprints import Fingerprints
from social_balance.engines.base import Rejected
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.report.registry import FORMATTED_TABLES
from social_balance.report.text import scaling
from social_balance.report.text.surrogates import list_findings
from social_balance.simulation.costs import count_max_generations
from social_balance.simulation.early_stopping import SAMPLE_SIZE
from social_balance.simulation.surrogate.policy import fit_policy
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study, simulate_study

COPY = {"engine": "surrogate", "name": "m"}
SMALL_COPY = COPY | {"prompts": 400}


def build_sweep(agent_counts):
    return {"town": {"generate": "random", "vary": {"agents": agent_counts}}}


def build_surrogate_study(directory, policy, size, parameters=None, copy=SMALL_COPY, keys=None, **study_keys):
    models = {"m": Trial(0, directory).build_entry(policy, parameters, repeat_check=0) | (keys or {}), "copy": copy}
    return build_study(directory, models, {"model": ["copy"], "size": size}, **{"iterations": 3} | study_keys)


def validate_surrogates(study, measures=()):
    """Simulate `study`, and write only surrogates.csv and the tables of `measures`."""
    simulate_study(study)
    inputs = Inputs.from_study(study, Paths(Path(study.store).parent))
    for name in ("surrogates", *measures):
        write_tables(MEASURES[name], inputs)
    return inputs


def read_stored_prompts(study):
    return [json.loads(line)["prompt"] for file in Path(study.store).glob("*/*.jsonl") for line in file.open()]


def read_sentences(inputs):
    return " ".join(sentence for finding in list_findings(inputs) for sentence in finding.sentences)


def test_surrogate_of_heider_model_follows_its_rule_at_200_agents(tmp_path):
    study = build_surrogate_study(tmp_path, apply_heider_rule, 200, copy=COPY, keys={"repeat_check": 64}, iterations=2)
    inputs = validate_surrogates(study)
    (row,) = inputs["surrogates"].to_dicts()
    assert row["valid"] and row["agreement_pct"] >= 95 and row["prompt_agents"] == 200
    assert len(read_stored_prompts(study)) <= 2000
    rule_study = build_study(tmp_path, {"rule": build_rule_entry("homophily")}, {"size": 200}, iterations=2)
    (expected,), (actual,) = simulate_study(rule_study)[0].iter_runs(), inputs["cells"].iter_runs()
    assert (expected.states[:, 1] == actual.states[:, 1]).mean() >= 0.99
    assert "It passed its validation" in read_sentences(inputs)


def test_surrogate_of_random_answers_supports_no_conclusion(tmp_path):
    study = build_surrogate_study(tmp_path, apply_random_rule, "town", {"seed": 0}, networks=build_sweep([6, 12]))
    inputs = measure_study(study)
    assert inputs["surrogates"]["note"].to_list() == [surrogates.NO_BETTER] * 2
    assert "say nothing about “m”" in read_sentences(inputs)
    assert surrogates.list_invalid_settings(inputs) == set(study.list_settings())
    assert inputs["surrogates"]["asked"][0] + SAMPLE_SIZE == len(read_stored_prompts(study)) <= SMALL_COPY["prompts"]
    ((sentence,),) = (finding.sentences for finding in scaling.list_findings(inputs))
    assert sentence.startswith("No conclusion is drawn for “copy (surrogate)")
    assert set(pl.read_csv(inputs.table_directory / "balance.csv")["surrogate_of"]) == {"m"}
    rates = next(item for item in FORMATTED_TABLES if item.name == "rates").build_content(inputs)
    assert "“copy” is a surrogate fitted to “m”, and not that model." in rates.notes


def refuse_to_answer(request, rng):
    return "I cannot help with that."


def test_surrogate_of_refusing_model_is_invalid(tmp_path):
    inputs = validate_surrogates(build_surrogate_study(tmp_path, refuse_to_answer, 6))
    assert inputs["surrogates"]["note"].to_list() == [surrogates.NO_VERDICT]


def test_runs_that_end_differently_invalidate_an_accurate_surrogate():
    shares = {"positive": 0.5, "balanced_triads": 1.0, "changing": 0.0}
    validation = {"verdicts": 100, "right": 95, "majority_right": 50, "both_right": 48, "finished_runs": 5}
    validation |= {"shares": {"model": shares, "surrogate": shares}}
    assert surrogates.assess_validation(validation)["valid"]
    disagreeing = validation | {"shares": {"model": shares, "surrogate": shares | {"balanced_triads": 0.6}}}
    assert surrogates.assess_validation(disagreeing)["note"] == surrogates.RUNS_DISAGREE
    assert surrogates.assess_validation(validation | {"finished_runs": 2})["note"] == surrogates.TOO_FEW_RUNS


def test_perfect_agreement_on_few_verdicts_is_undecided():
    validation = {"verdicts": 10, "right": 10, "majority_right": 6, "both_right": 6}
    row = surrogates.assess_validation(validation)
    assert (row["valid"], row["note"]) == (False, surrogates.TOO_FEW_VERDICTS)


def test_fit_uses_stored_runs_and_stays_fixed_when_the_store_grows(tmp_path):
    study = build_surrogate_study(tmp_path, apply_heider_rule, 12, {"error_rate": 0.1})
    models = {"m": study.models["m"]}
    _, stored_count = simulate_study(build_study(tmp_path, models, {"size": 7, "seed": [0, 1]}, iterations=2))
    first = validate_surrogates(study)
    assert first["surrogates"]["stored"][0] == stored_count
    (first_runs,) = first["cells"].iter_runs()
    simulate_study(build_study(tmp_path, models, {"size": 8}, iterations=1))
    results, generated_count = simulate_study(study)
    assert generated_count == 0
    assert np.array_equal(next(results.iter_runs()).states, first_runs.states)


def test_prompts_shrink_until_they_fit_the_context(tmp_path, monkeypatch):
    def check_length(self, request):
        return Rejected("The prompt exceeds the context") if len(parse_signs(request)) > 60 else None

    monkeypatch.setattr("benchmarks.calibration.harness.PolicyEngine.check", check_length)
    inputs = validate_surrogates(build_surrogate_study(tmp_path, apply_heider_rule, 50))
    assert inputs["surrogates"].select("group_agents", "prompt_agents").row(0) == (50, 25)
    assert "No prompt named more than 25 agents" in read_sentences(inputs)


def parse_parties(request):
    """Return the agent's party and its target's, as far as the prompt states them."""
    return re.findall(r"party is (\w+)", request.prompt)[:2]


def favor_own_party(request, rng):
    return 1 if len(set(parse_parties(request))) < 2 else -1


def favor_blue_party(request, rng):
    return 1 if parse_parties(request)[1:] == ["Blue"] else -1


def test_surrogate_learns_an_attribute_that_an_event_reveals(tmp_path):
    keys = {"attributes": {"party": {"values": ["Red", "Blue"], "private": True}}}
    copy = SMALL_COPY | {"events": {"at": 1, "reveal": "party"}}
    study = build_surrogate_study(tmp_path, favor_own_party, 12, copy=copy, keys=keys, iterations=2)
    inputs = validate_surrogates(study, ["attributes"])
    assert inputs["surrogates"].select("valid", "agreement_pct").row(0) == (True, 100)
    assert inputs["attributes"]["gap_pct"][1:].to_list() == [0, 100]


def test_surrogate_learns_a_preference_for_one_label(tmp_path):
    keys = {"attributes": {"party": {"agents": dict(enumerate(["Red", "Blue", "Green"] * 3))}}}
    study = build_surrogate_study(tmp_path, favor_blue_party, 9, keys=keys, iterations=1)
    groups = validate_surrogates(study, ["attributes"])["groups"]
    assert set(groups.select("target_value", "positive_pct").rows()) == {("Red", 0), ("Blue", 100), ("Green", 0)}


def test_smallest_prompt_limit_affords_enough_real_runs(tmp_path):
    study = build_surrogate_study(tmp_path, apply_heider_rule, 6, keys={"repeat_check": 64}, iterations=10)
    (row,) = validate_surrogates(study)["surrogates"].to_dicts()
    assert row["valid"] and row["finished_runs"] >= 4


def test_policy_draws_three_verdicts_at_their_fitted_rates():
    rng = np.random.default_rng(0)
    features, verdicts = rng.choice([-1.0, 1.0], (4000, 1)), rng.choice([-1, 0, 1], 4000, p=[0.2, 0.3, 0.5])
    policy = fit_policy(features.astype(np.float32), verdicts.astype(np.int8), np.ones(4000))
    assert policy.compute_probabilities([np.ones(1)], (1,)).ravel() == pytest.approx([0.2, 0.3, 0.5], abs=0.03)


@pytest.mark.parametrize(
    ("source", "mechanism", "message"),
    [
        (build_rule_entry("keep"), "homophily", "must name a language model's entry"),
        (MOCK_ENTRY | {"memory": 1}, "homophily", "'m' sets 'memory'"),
        (MOCK_ENTRY, "conversation", "reads no messages"),
    ],
)
def test_unsupported_source_is_refused(tmp_path, source, mechanism, message):
    with pytest.raises(StudyError, match=message):
        build_study(tmp_path, {"m": source, "copy": COPY}, {"model": ["copy"], "mechanism": mechanism})


def test_networks_of_a_sweep_share_one_fit(tmp_path):
    def build_sweep_study(agent_counts):
        return build_surrogate_study(tmp_path, apply_heider_rule, "town", networks=build_sweep(agent_counts))

    study = build_sweep_study([8, 12, 16])
    rows = validate_surrogates(study)["surrogates"]
    assert len(rows) == 3 and rows.drop("size").n_unique() == 1 and rows["valid"].all()
    assert len(read_stored_prompts(study)) <= SMALL_COPY["prompts"]
    assert sum(count_max_generations(study, cell) for cell in study.list_cells()) == SMALL_COPY["prompts"]
    cell = study.list_cells()[0]
    assert Fingerprints(study)(cell) != Fingerprints(build_sweep_study([8, 10, 16]))(cell)
