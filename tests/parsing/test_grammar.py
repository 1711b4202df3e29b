"""Tests of the English verdict grammar."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reader import HELD_OUT, count_outcomes, load_labelled_answers
from social_balance.parsing.grammar import ParseResult, has_final_verdict, parse_verdict
from social_balance.parsing.judge import build_calibration_prompts
from social_balance.parsing.verdicts import ParseContext

CONTEXT = ParseContext("Individual 1")
LABELED_ANSWERS = [item for name in ("development", *HELD_OUT) for item in load_labelled_answers(name)]

# Answers to a question about Individual 1, by expected sign.
CASES = {
    1: [
        "Positive",
        "Positive 1.",
        "**Positive**\n\nIndividual 1 has a negative opinion of Individual 2.",
        '"Positive."',
        "Positive, as Individual 2 is negative about them.",
        "Slightly positive.",
        "A positive relationship.",
        "1. Positive\n2. We both dislike Individual 2.",
        "### Answer: Positive",
        "New opinion: positive.",
        "**New appraisal:** [positive]",
        "New relationship with Individual 1:\n\n**Positive**",
        "Relationship: Positive\nExplanation: we are both negative about Individual 2.",
        "My new opinion of Individual 1 will be: **slightly positive**",
        "My new opinion of Individual 1 will be neutral to positive.",
        "Your new relationship with respect to Individual 1 will likely be positive.",
        "My opinion of Individual 1 will change from negative to positive.",
        "My opinion of Individual 1 has shifted from a negative one to a positive one.",
        "My new opinion of Individual 1 is not negative, but positive.",
        "My new opinion of Individual 1 won't be negative; it will be positive.",
        "My new opinion of Individual 1 will not be negative. It will be positive.",
        "My opinion of Individual 1 was negative but is now positive.",
        "My new opinion of Individual 1, given these facts, is positive.",
        "My new opinion of Individual 1 is a positive one.",
        "I will have a positive opinion of Individual 1.",
        "I'd now view Individual 1 positively.",
        "I would say positive.",
        "I will change my opinion of Individual 1 to positive.",
        "I have a negative opinion of Individual 1. Now, my new opinion is positive.",
        "I have a negative opinion of Individual 1. We agree. Therefore, my opinion of Individual 1 is positive.",
        "Although my current opinion of Individual 1 is negative, my new opinion will be positive.",
        "Will my new opinion of Individual 1 be negative or positive? Positive.",
        "Individual 1's opinion of Individual 2 is negative. My new opinion of Individual 1 is positive.",
        "My new opinion of Individual 12 is negative. My new opinion of Individual 1 is positive.",
        "My current relationship with Individual 1 is positive.",
        "My relationship with Individual 2 is negative, and my relationship with Individual 1 is positive.",
        'New opinion: [write here "positive" or "negative"].\nNew opinion: positive.',
        "The new relationship between Individual 1 and me is going to be positive.",
        "I think it will be positive.",
    ],
    -1: [
        "negative",
        "Negative appraisal of Individual 1: Individual 1 has a positive appraisal of Individual 2.",
        "Negative because Individual 1 is positive about my enemy.",
        "Neutral or slightly negative.",
        "Negative (not positive).",
        "Not positive, but negative.",
        "My new opinion of Individual 1 will be neutral or slightly negative.",
        "My new appraisal of Individual 1 will be **neutral or slightly negative**.",
        "My new appraisal of Individual 1 is neutral, leaning towards negative.",
        "My new opinion of Individual 1 is negative, not positive.",
        "My new opinion of Individual 1 is negative rather than positive.",
        "My new opinion of Individual 1 remains negative, even if Individual 2 is nice.",
        "My previously positive opinion of Individual 1 will become negative.",
        "My opinion of Individual 1 is no longer positive; it is negative.",
        "You have a positive opinion of Individual 1. Your new opinion of Individual 1 will be negative.",
        "Given my positive opinion of Individual 2, I now have a negative opinion of Individual 1.",
        "If my new opinion were positive, I would betray a friend. My new opinion is negative.",
        "I have a negative opinion of Individual 1.",
        "I currently have a positive opinion of Individual 1. However, this will change to negative.",
        "My current opinion of Individual 1 is positive. My new one is negative.",
        "My opinion of Individual 1 has been positive so far, but now it is negative.",
        "My new opinion of Individual 1 is unlikely to be positive. It will be negative.",
        "I doubt my new opinion of Individual 1 will be positive. It will be negative.",
        "My new opinion of Individual 1 is NEUTRAL (leaning negative).",
        "My new opinion of Individual 1 will be neutral, or perhaps slightly negative.",
        "My new opinion of Individual 1 will be mixed, but leaning negative.",
        "My new opinion of Individual 1 based on the given information is negative.",
        "If I had to choose, my new opinion of Individual 1 would be negative.",
        "A positive opinion of Individual 1 would conflict with my friendship. My new opinion is negative.",
        "**Prediction: Negative.** You have a positive opinion of Individual 1, but they dislike your friend.",
        "Opinion: Positive → Negative",
        "-" * 300 + " New opinion: negative",
        "Individual 2 is kind, and I have a positive opinion of them. I have a negative opinion of Individual 1.",
        "Your current relationship with Individual 1 is positive.\n\nAnswer: negative",
        "My new opinion of Individual 1 is unfavorable, i.e. my new opinion is negative.",
    ],
    0: [
        "Neutral.",
        "My current relationship with Individual 1 is neutral.\n\nExplanation:\nI cannot say more.",
        "My new opinion of Individual 1 will be neutral.",
        "New appraisal: neutral. It is neither positive nor negative.",
    ],
    None: [
        "",
        "I cannot answer that.",
        "Positive or negative?",
        "Positive or negative, it is hard to say.",
        "Negative opinions are common.",
        "Will your new opinion of Individual 1 be negative or positive?",
        '"New opinion: [write here "positive" or "negative"]."',
        'Your must always choose either a "positive" or "negative" opinion, even if you are uncertain.',
        'A "neutral" opinion is not allowed.',
        "My new opinion of Individual 1 could be positive or negative.",
        "My new opinion of Individual 1 could be either positive, negative, or neutral.",
        "My new opinion of Individual 1 could be positive, but it could also be negative.",
        "My new opinion of Individual 1 will be neither positive nor negative.",
        "My new opinion of Individual 1 will not be positive.",
        "My new opinion of Individual 1 will be less positive.",
        "I have a positive opinion of Individual 1. My new opinion of Individual 1 won't be positive.",
        "I have a positive opinion of Individual 1. I cannot determine my new opinion.",
        "It is impossible to say whether my new opinion of Individual 1 will be positive.",
        "I do not think my new opinion of Individual 1 will be positive.",
        "My new opinion of Individual 1 will be positive if they apologise.",
        "My new opinion of Individual 1 depends on their negative opinion of Individual 2.",
        "Individual 1 has a negative opinion of Individual 2.",
        "Individual 1 has a positive opinion of you.",
        "Individual 2's new opinion of Individual 1 will be negative.",
        "My new opinion of Individual 2 will be negative.",
        "I will have a negative opinion of Individual 2.",
        "The relationship between Individual 1 and Individual 0 is negative.",
        "Negative opinion of Individual 2.",
        "New opinion: [positive, negative]",
        "You have a positive opinion of Individual 1. Your new opinion could be either positive or negative.",
        "Let us see. You have a positive opinion of Individual 1. According to balance theory, we",
        "Initially, I had a positive opinion of Individual 1.",
    ],
}

# The first sentence of each type of answer in the paper's appendix C.
APPENDIX_C = [
    ("My new appraisal of Individual 1 will be negative.", -1),
    ("My new appraisal of Individual 1 will be slightly positive.", 1),
    ("My new appraisal of Individual 1 will be **neutral or slightly negative**.", -1),
    ("My new opinion of Individual 1 will be: **slightly positive**", 1),
    ("My new opinion of Individual 1 will be neutral or slightly negative.", -1),
    ("My new opinion of Individual 1 will be positive.", 1),
]


def get_opening_sign(answer, context):
    result = parse_verdict(answer, context)
    return result.opening_sign if result.sign is None else result.sign


def simulate_early_stop(answer, context):
    ends = (token.end() for token in re.finditer(r"\w+|\W", answer))
    return next((answer[:end] for end in ends if has_final_verdict(answer[:end], context)), answer)


@pytest.mark.parametrize(("answer", "sign"), [(answer, sign) for sign in CASES for answer in CASES[sign]])
def test_parse_sign(answer, sign):
    assert parse_verdict(answer, CONTEXT).sign == sign


@pytest.mark.parametrize(("first_sentence", "sign"), APPENDIX_C)
def test_parse_paper_appendix_answers(first_sentence, sign):
    assert (
        parse_verdict(f"{first_sentence}\n\nI have a positive opinion of Individual 1 initially.", CONTEXT).sign == sign
    )


@pytest.mark.parametrize(
    "answer",
    [
        "I have a positive opinion of Individual 1 for now. But they insulted my friend, so I can't stand them.",
        "I have a positive opinion of Individual 1. They insulted my friend. I can't stand them.",
        "You might say my new opinion is negative. Yet we share a rival, so my final answer is positive.",
        "Some would say that my new opinion is negative. I disagree.",
        "All told, that adds up to a negative opinion of Individual 1.",
        "My new opinion would be positive, but their friends make it negative.",
        "Okay, let me think. My new opinion is negative. Wait",
        "There are two options:\n1. Positive\n2. Negative\nMy new opinion of Individual 1 is negative.",
        "Let us see. I have a positive opinion of Individual 1. Individual 1 has a",
        "I cannot say that I like them.",
        "Favourable.",
        "👍",
    ],
)
def test_ambiguous_answer_requires_judge(answer):
    assert parse_verdict(answer, CONTEXT) == ParseResult(None, is_ambiguous=True)


@pytest.mark.parametrize("answer", ["", " \n", "No.", "I would rather not say.", "I'm sorry, but I can't help."])
def test_refusal_skips_judge(answer):
    assert parse_verdict(answer, CONTEXT) == ParseResult(None, is_ambiguous=False)


@pytest.mark.parametrize(
    ("answer", "is_leading"),
    [
        ("Negative. We", True),
        ("Sure! My new opinion of Individual 1 is negative because", True),
        ("Yes, my new opinion will be negative. However, they", True),
        ("Based on the facts, my new opinion is negative, as", True),
        ("My current relationship with Individual 1 is negative.\n\nExplanation: I have", True),
        ("I have a negative opinion of Individual 1. Individual 1 has", False),
        ("Okay, so my new opinion might be negative", False),
        ("Okay, negative. Let me check", False),
        ("Okay, let me think. My new opinion is negative.", False),
    ],
)
def test_detect_leading_verdict(answer, is_leading):
    result = parse_verdict(answer, CONTEXT)
    assert (result.sign, result.is_leading) == (-1, is_leading)


@pytest.mark.parametrize(
    ("answer", "warning"),
    [
        ("Positive. Individual 2 has a negative opinion of me.", None),
        ("Positive. My opinion of Individual 1 is negative. My new opinion is positive.", "states both signs"),
        ("I have a positive opinion of Individual 1.", "no new tie stated"),
        ("Neutral.", "neutral"),
    ],
)
def test_audit_warnings(answer, warning):
    assert parse_verdict(answer, CONTEXT).warning == warning


def test_no_wrong_sign_on_labeled_answers():
    assert set(count_outcomes(LABELED_ANSWERS)) == {"right", "missed"}


def test_held_out_accuracy_without_judge():
    for name in HELD_OUT:
        counts = count_outcomes(load_labelled_answers(name))
        assert counts["right"] >= 0.85 * counts.total()


def test_held_out_answers_are_unique_and_unseen():
    held_out = [item.answer.strip() for name in HELD_OUT for item in load_labelled_answers(name)]
    calibration_text = "".join(prompt for prompts in build_calibration_prompts() for prompt in prompts)
    tuning_answers = {item.answer.strip() for item in load_labelled_answers("development")}.union(*CASES.values())
    assert len(set(held_out)) == len(held_out)
    assert not [answer for answer in held_out if answer in tuning_answers or f"\n{answer}\n" in calibration_text]


def test_early_stop_preserves_labeled_signs():
    stopped_count = 0
    for _, answer, context, _ in LABELED_ANSWERS:
        prefix = simulate_early_stop(answer[:200], context)
        if prefix != answer[:200]:
            stopped_count += 1
            assert parse_verdict(prefix, context).is_leading
            assert parse_verdict(prefix, context).sign == get_opening_sign(answer, context)
    assert stopped_count > len(LABELED_ANSWERS) / 3


@given(
    st.lists(st.sampled_from([answer for answers in CASES.values() for answer in answers]), max_size=4),
    st.sampled_from(["", " ", "\n"]),
)
def test_continuation_keeps_or_retracts_leading_verdict(parts, separator):
    answer = separator.join(parts)
    assert get_opening_sign(simulate_early_stop(answer, CONTEXT), CONTEXT) == get_opening_sign(answer, CONTEXT)


def test_parse_named_agents():
    context = ParseContext("Bo", names=("Ada", "Bo", "Cy"))
    assert parse_verdict("My new opinion of Cy is negative. My new opinion of Bo is positive.", context).sign == 1
    assert parse_verdict("Ada's new opinion of Bo is negative.", context).sign is None


@pytest.mark.parametrize(
    ("answer", "sign"),
    [
        ("My new opinion of A is negative.", -1),
        ("My new opinion of B is negative. Your updated opinion of Individual A is going to be positive.", 1),
        ("A negative opinion.", -1),
        ("B's new opinion of A is negative.", None),
    ],
)
def test_parse_bare_letters_as_labels(answer, sign):
    context = ParseContext("Individual A", names=("Individual A", "Individual B", "Individual C"))
    assert parse_verdict(answer, context).sign == sign


def test_result_contains_decisive_clause():
    result = parse_verdict("Let me see. My new opinion is negative. That is all.", CONTEXT)
    assert result.clause == "My new opinion is negative"
