"""The judge's prompt, the parsing of its reply, and its calibration."""

import pytest

from benchmarks.reader import JUDGE, WEAK_JUDGE, count_outcomes, load_calibration_replies, load_labelled_answers
from social_balance.parsing.grammar import ParseResult, parse_verdict
from social_balance.parsing.judge import (
    build_calibration_prompts,
    build_judge_prompt,
    is_calibration_passing,
    parse_judge_sign,
)
from social_balance.parsing.verdicts import ParseContext


@pytest.mark.parametrize(
    ("reply", "sign"),
    [
        ("positive", 1),
        (" **Negative**.\nIt was positive before", -1),
        ("The verdict is neutral.", 0),
        ("None", None),
        ("not positive", None),
        ("positive or negative", None),
        ("", None),
    ],
)
def test_parse_judge_label(reply, sign):
    assert parse_judge_sign(reply, "I feel nothing either way.") == sign


def test_share_prompt_prefix_up_to_quoted_answer():
    instruction, suffix = build_judge_prompt("Fine {by} me.", ParseContext("Bo")).split("Fine {by} me.")
    assert build_judge_prompt("Awful.", ParseContext("Cy")).startswith(f"{instruction}Awful.")
    assert "Bo" in suffix


@pytest.mark.parametrize("word", ["positive", "negative", "neutral", "none", ""])
def test_fail_constant_judge_in_first_round(word):
    assert not is_calibration_passing([word for _ in build_calibration_prompts()[0]])


def test_fail_recorded_replies_of_weak_model():
    assert not is_calibration_passing(load_calibration_replies(WEAK_JUDGE))


def test_pass_recorded_replies_of_capable_model():
    assert len(load_calibration_replies(JUDGE)) == 20 and is_calibration_passing(load_calibration_replies(JUDGE))
    counts = count_outcomes(load_labelled_answers("written"), JUDGE)
    assert counts["right"] >= 0.98 * counts.total() and not counts["invented"]


def test_reject_neutral_label_for_undecided_answer():
    assert parse_judge_sign("neutral", "It may be positive or negative.") is None
    assert parse_judge_sign("neutral", "It is neither positive nor negative.") == 0


def test_skip_judge_for_report_of_other_ties():
    report = "Individual 1 has a negative opinion of Individual 2."
    assert parse_verdict(report, ParseContext("Individual 1")) == ParseResult(None)
    assert parse_verdict(f"{report} That is unforgivable.", ParseContext("Individual 1")).is_ambiguous
