"""Follow-ups on unclear answers, and the rule for stopping answers at their verdict, through the real pipeline."""

import json
import random

import pytest

from benchmarks.calibration.policies import apply_heider_rule
from mocks.generation import TruncatingEngine, build_entry
from social_balance.analysis.measures.audit import build_audit
from social_balance.analysis.measures.balance import compute_balance_tables
from social_balance.engines.base import EngineError, Reply, Request
from social_balance.generation import agent_client
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.follow_up import ANSWERS_PER_SIGN, parse_follow_up_label
from social_balance.parsing.judge import build_calibration_prompts
from social_balance.parsing.verdicts import ParseContext
from social_balance.paths import Paths
from social_balance.simulation.early_stopping import SAMPLE_SIZE
from social_balance.workflow.archive import _copy_answers
from social_balance.workflow.estimate import CostEstimator
from social_balance.workflow.simulate import JobContext
from support.studies import build_study, read_cell_rows, simulate_study

UNCLEAR = "You can guess where that leaves us."
RETRACTED = "{opposite}.\n\nWait, let me reconsider. Final answer: {sign}."
JUDGE_PROMPTS = build_calibration_prompts()[0]


def build_script(fraction, answer=UNCLEAR, follow_up="{sign}"):
    """Return a Heider agent that gives `answer` to `fraction` of the prompts, and that fails as a judge."""

    def script(request):
        if request.prompt in JUDGE_PROMPTS:
            return "none"
        first_turn = Request(request.messages[:1])
        sign = apply_heider_rule(first_turn, random.Random(0))
        is_unclear = random.Random(first_turn.prompt).random() < fraction
        template = follow_up if len(request.messages) > 1 else answer if is_unclear else "{sign}. That is all."
        return template.format(sign=SIGN_NAMES[sign], opposite=SIGN_NAMES[-sign])

    return script


@pytest.fixture
def run_study(tmp_path):
    """Return a function that runs a study with `script` as its model, and returns its results."""

    def run_script(script, size=3, seeds=(0,), iterations=1, config=(), probe=False, **entry):
        TruncatingEngine.set_script(script)
        models, grid = {"m": build_entry(TruncatingEngine, **entry)}, {"size": size, "seed": [*seeds]}
        study = build_study(tmp_path, models, grid, iterations=iterations, **dict(config))
        return simulate_study(study, study.list_probes() if probe else None)[0]

    return run_script


def list_follow_ups():
    return [request for request in TruncatingEngine.requests if len(request.messages) > 1]


def read_signs(results):
    return read_cell_rows(results)["sign"].to_list()


def test_change_no_rate_with_one_percent_unclear_answers(run_study):
    design = {"size": 10, "seeds": range(3), "iterations": 4}
    expected = run_study(build_script(0), revision="plain", **design)
    expected_signs, expected_rate = read_signs(expected), compute_balance_tables(expected)["balance"]["balanced_pct"][0]
    results = run_study(build_script(0.01), **design)
    assert read_signs(results) == expected_signs and "follow-up" in read_cell_rows(results)["read_by"]
    assert compute_balance_tables(results)["balance"]["balanced_pct"][0] == expected_rate > 0
    unresolved = run_study(build_script(0.01), judge="none", **design)
    assert compute_balance_tables(unresolved)["balance"]["refused"][0] == 3


def test_ask_follow_up_as_further_turn_and_show_it_in_audit(run_study):
    results = run_study(build_script(0.2, follow_up="{sign}!"))
    audit = build_audit(read_cell_rows(results)).filter(read_by="follow-up")
    assert set(audit["doubt", "words", "sign"].rows()) == {("followed up", f"{SIGN_NAMES[s]}!", s) for s in (-1, 1)}
    assert len(list_follow_ups()) == 2 * ANSWERS_PER_SIGN + len(audit)
    assert len(TruncatingEngine.requests) == 48 + len(JUDGE_PROMPTS) + len(list_follow_ups())
    prompt, answer, follow_up = next(item.messages for item in list_follow_ups() if UNCLEAR in str(item.messages))
    assert prompt["content"] in audit["prompt"] and answer == {"role": "assistant", "content": UNCLEAR}
    assert follow_up["role"] == "user" and follow_up["content"].endswith("positive, negative, neutral or undecided.")
    expected = read_signs(results)
    assert read_signs(run_study(None, config={"replay": True})) == expected


@pytest.mark.parametrize("follow_up", ["positive", "{opposite}", "undecided", UNCLEAR])
def test_fail_wrong_follow_ups_in_first_round(run_study, follow_up):
    rows = read_cell_rows(run_study(build_script(0.1, follow_up=follow_up))).filter(answer=UNCLEAR)
    assert set(rows["sign", "doubt"].rows()) == {(None, "unclear")} and 0 < len(list_follow_ups()) <= 8


def test_flag_follow_ups_of_model_without_plain_answers(run_study):
    rows = read_cell_rows(run_study(build_script(1))).filter(t=1)
    assert set(rows["doubt"]) == {"followed up without calibration"} and set(rows["sign"]) == {-1, 1}


def test_calibrate_alike_in_any_job(run_study):
    asked = []
    for size in (3, 5):
        run_study(build_script(0.2), size, revision=str(size))
        asked.append({json.dumps(item.messages) for item in list_follow_ups() if UNCLEAR not in str(item.messages)})
    assert asked[0] == asked[1] and len(asked[0]) == 2 * ANSWERS_PER_SIGN


@pytest.mark.parametrize(
    ("answer", "judge"),
    [("I cannot answer that. You have a {sign} opinion of Individual 1.", "auto"), (UNCLEAR, "none")],
)
def test_ask_nothing_after_refusal_or_under_judge_none(run_study, answer, judge):
    rows = read_cell_rows(run_study(build_script(1, answer), judge=judge)).filter(t=1)
    assert len(TruncatingEngine.requests) == 48 and set(rows["sign"]) == {None}


def test_keep_refusal_that_follow_up_confirms(run_study):
    rows = read_cell_rows(run_study(build_script(1, "Leave me out of it.", "Undecided."))).filter(t=1)
    assert set(rows["sign", "read_by", "doubt"].rows()) == {(None, "follow-up", "no verdict")}


def test_charge_follow_ups_to_budget(run_study):
    run_study(build_script(1), judge="none")
    with pytest.raises(EngineError, match=r"follow-up.*budget"):
        run_study(build_script(1), config={"budget": {"tokens": 1850}})
    assert 0 < len(list_follow_ups()) < 48


def test_leave_answer_unclear_if_replay_lacks_follow_up(run_study):
    expected = read_signs(run_study(build_script(0.2), judge="none"))
    assert read_signs(run_study(None, config={"replay": True})) == expected


def test_replay_follow_ups_from_archived_answers(run_study, tmp_path):
    results = run_study(build_script(0.1, RETRACTED), size=4, explain=False)
    expected = read_cell_rows(results)
    _copy_answers(results.files.values(), tmp_path / "store", archived := tmp_path / "archived")
    replayed = read_cell_rows(run_study(None, size=4, explain=False, config={"replay": True, "store": str(archived)}))
    assert replayed.equals(expected) and "follow-up" in replayed["read_by"]


def test_estimate_cost_of_follow_ups(tmp_path):
    TruncatingEngine.set_script(build_script(1))
    tokens = {}
    for judge in ("none", "auto"):
        entry = build_entry(TruncatingEngine, judge=judge)
        study = build_study(tmp_path / judge, {"m": entry}, {"size": 6}, iterations=1)
        estimator = CostEstimator(study, Paths(tmp_path / judge))
        estimator.generate_samples(["m"], JobContext())
        likely = estimator.estimate_costs()[0]["m"]
        tokens[judge] = likely.answer_tokens / likely.answers
    assert tokens["auto"] == pytest.approx(tokens["none"] + 1)  # a follow-up's reply is one token


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("**Undecided**", "none"),
        ("My final verdict on Individual 1 is positive.", "positive"),
        ("Neutral", "neutral"),
        ("Negative, as I said.", "negative"),
        ("not positive", None),
        ("positive, negative, neutral or undecided", None),
        ("Individual 1 has a negative relationship with you.", None),
        ("New opinion: positive\nJustification: I", None),
        ("Positive. Wait, no: negative.", None),
    ],
)
def test_parse_follow_up_reply(reply, label):
    assert parse_follow_up_label(reply, ParseContext("Individual 1")) == label


@pytest.mark.parametrize(
    ("size", "probe", "explain"),
    [(3, False, False), (6, False, False), (6, False, 0.05), (3, True, True), (4, True, False)],
)
def test_stop_no_answer_of_model_that_retracts(run_study, size, probe, explain):
    design = {"size": size, "iterations": 2, "probe": probe}
    expected = read_signs(run_study(build_script(0), revision="plain", **design))
    assert read_signs(run_study(build_script(0.3, RETRACTED), explain=explain, **design)) == expected
    assert not any(request.stop_condition for request in TruncatingEngine.requests)


def test_keep_retraction_outside_sample_if_engine_did_not_stop(run_study):
    def script(request):
        is_sampled = "Individual 3" not in request.messages[0]["content"]
        return build_script(0 if is_sampled else 1, RETRACTED)(request)

    expected = read_signs(run_study(build_script(0), size=4, revision="plain"))
    results = run_study(script, size=4, explain=False)
    assert read_signs(results) == expected and "follow-up" in read_cell_rows(results)["read_by"]
    assert any(request.stop_condition for request in TruncatingEngine.requests)


@pytest.mark.parametrize("size", [3, 4])
def test_share_one_sample_among_all_cells(run_study, size):
    rows = read_cell_rows(run_study(build_script(0), size, range(5), explain=False)).filter(t=1)
    assert sum(not request.stop_condition for request in TruncatingEngine.requests) == SAMPLE_SIZE
    assert len(TruncatingEngine.requests) == rows["prompt"].n_unique() + (SAMPLE_SIZE if size > 3 else 0)
    assert set(rows["finish_reason"]) == {"verdict"}


@pytest.mark.parametrize("is_private", [False, True])
def test_state_attributes_in_sample(run_study, is_private):
    run_study(build_script(0), explain=False, attributes={"party": {"values": ["Red", "Blue"], "private": is_private}})
    assert len(TruncatingEngine.requests) == 48
    assert all("Your party is" in request.prompt for request in TruncatingEngine.requests)


@pytest.mark.parametrize(("fraction", "replay", "request_count"), [(0, False, 0), (1, True, 0), (1, False, 114)])
def test_replace_stopped_answers_of_earlier_release_only_after_retraction(
    run_study, monkeypatch, fraction, replay, request_count
):
    script, design = build_script(fraction, RETRACTED), {"probe": True, "judge": "none"}
    with monkeypatch.context() as patch:
        patch.setattr(agent_client, "PARSER_VERSION", 2)
        patch.setattr("social_balance.generation.task_driver.guard_early_stopping", lambda steps: steps)
        patch.setattr(agent_client, "SAMPLE_SIZE", 0)
        patch.setattr(TruncatingEngine, "generate", generate_until_verdict)
        run_study(script, **design)
    run_study(script, config={"replay": replay}, **design)
    assert len(TruncatingEngine.requests) == request_count


def generate_until_verdict(engine, requests, deliver):
    for index, request in enumerate(requests):
        text = TruncatingEngine.script(request)
        deliver(index, Reply(text.partition(".")[0] + ".", "verdict") if request.stop_condition else Reply(text))
