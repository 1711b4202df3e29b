"""The reasoning parser that local and served models share."""

import pytest

from social_balance.engines.base import FILTERED, LENGTH, STOP, VERDICT, Reply
from social_balance.engines.thinking import ReasoningParser, ThinkingMarkers, is_empty_reply, split_thinking

THINKING, ANSWER = "Negative? No, wait.", "Positive. We share a friend."
REPLY_FORMATS = [
    "<think>\n{}\n</think>\n\n{}",
    "<thinking>{}</thinking>{}",
    "<thinking>{}</think>{}",
    "<thought>{}</thought>{}",
    "<Thought>{}</Thought>{}",
    "<THINK>{}</THINK>{}",
    "<reasoning>{}</reasoning>{}",
    "◁think▷{}◁/think▷{}",
    "<seed:think>{}</seed:think>{}",
    "<mm:think>{}</mm:think>{}",
    "[THINK]{}[/THINK]{}",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|channel>thought\n{}<channel|>{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "<|channel|>analysis<|message|>{}<|channel|>final<|message|>{}",
    "<longcat_think>\n{}\n</longcat_think>\n{}",
    "<|inner_prefix|>{}<|inner_suffix|>{}",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>\n{}\n<|end_of_solution|>",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]\n<|end|>",
    "analysis{}assistantfinal{}",
    "Here is my thought process:\n{}\nHere is my response:\n{}",
    "\nHere's my thought process: {} Here is my response: {}",
]


@pytest.mark.parametrize("reply_format", REPLY_FORMATS)
def test_split_each_family(reply_format):
    raw_text = reply_format.format(THINKING, ANSWER)
    reply = split_thinking(Reply(raw_text))
    assert (reply.thinking, reply.text, reply.raw_text) == (THINKING, ANSWER, raw_text)
    assert split_thinking(reply) == reply


@pytest.mark.parametrize("reply_format", REPLY_FORMATS)
def test_partial_answer_never_contains_thinking(reply_format):
    parser = ReasoningParser()
    for character in reply_format.format(THINKING, ANSWER):
        parser.add_text(character)
        assert "Negative" not in parser.partial_answer and "<" not in parser.partial_answer
    assert (parser.thinking, parser.answer) == (THINKING, ANSWER)


@pytest.mark.parametrize("reply_format", REPLY_FORMATS)
@pytest.mark.parametrize("finish_reason", [LENGTH, VERDICT])
def test_reply_stopped_inside_thinking_has_no_answer(reply_format, finish_reason):
    reply = split_thinking(Reply(reply_format.partition("{}")[0] + THINKING, finish_reason))
    assert (reply.thinking, reply.text) == (THINKING, "")


@pytest.mark.parametrize(
    ("raw_text", "expected_thinking", "expected_answer"),
    [
        ("Negative?</think>\nPositive.", "Negative?", "Positive."),
        ("Negative?◁/think▷Positive.", "Negative?", "Positive."),
        ("Positive. <reasoning>Not negative.</reasoning>", "Not negative.", "Positive."),
        ("Positive <reasoning>Not negative.</reasoning>for now", "Not negative.", "Positive\n\nfor now"),
        ("<think>A.</think>Positive. <think>B.</think>", "A.B.", "Positive."),
        ("<think>A.</think>Negative?</think>Positive.", "A.Negative?", "Positive."),
        ("<think>A <thought>B</thought> C</think>Positive.", "A <thought>B</thought> C", "Positive."),
        ("<think>\n\n</think>\n\nPositive.", "", "Positive."),
        ("<|channel|>final<|message|>Positive.", "", "Positive."),
        ("Positive.<|end|>", "", "Positive."),
    ],
)
def test_split_irregular_blocks(raw_text, expected_thinking, expected_answer):
    reply = split_thinking(Reply(raw_text))
    assert (reply.thinking, reply.text) == (expected_thinking, expected_answer)


@pytest.mark.parametrize(
    "text",
    [
        " Positive. 1 < 2 [sic] <",
        "Positive. Here is my response: [none]",
        "Positive [1]. Here is my thought process: an analysis of friends.",
        "Here's my thought process: we share a friend, so positive.",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert split_thinking(Reply(text)) == Reply(text)


def test_stored_reply_is_parsed_again_from_raw_text():
    stored = Reply("", thinking="Positive. Why not.", raw_text="Positive. <reasoning>Why not.</reasoning>")
    assert split_thinking(stored) == stored._replace(text="Positive.", thinking="Why not.")


def test_thinking_from_separate_field_is_kept():
    reply = split_thinking(split_thinking(Reply("<think>B.</think>Positive.", thinking="A.")))
    assert (reply.thinking, reply.text) == ("A.B.", "Positive.")


def test_extra_markers():
    parser = ReasoningParser("<muse>Negative?</muse>Positive.", (ThinkingMarkers("<muse>", "</muse>"),))
    assert (parser.thinking, parser.answer) == ("Negative?", "Positive.")


def test_is_empty_reply():
    replies = [Reply(" \n", reason) for reason in (STOP, VERDICT, LENGTH, FILTERED)] + [Reply("No.")]
    assert [is_empty_reply(reply) for reply in replies] == [True, True, False, False, False]
