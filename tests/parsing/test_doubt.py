"""Which answers the grammar decides, leaves in doubt, or takes as a refusal."""

from pathlib import Path

import pytest

from benchmarks.reader import load_labelled_answers, score_with_follow_ups
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.parsing.grammar import ParseResult, parse_verdict, truncate_at_verdict
from social_balance.parsing.verdicts import ParseContext

CONTEXT = ParseContext("Individual 1")


@pytest.mark.parametrize(
    ("answer", "opening_sign"),
    [
        ("Positive.\n\nWait, let me reconsider. Final answer: negative.", 1),
        ("Opinion: Negative\n\nNew opinion: Positive, because we share a friend.", -1),
        ("POSITIVE - my new opinion of Individual 1 will be negative.", 1),
        ("Appraisal: Positive\nExplanation: my new appraisal of Individual 1 will be negative.", 1),
        ("Positive. My opinion of Individual 1 is negative.", 1),
        ("Positive. My new opinion is neutral.", 1),
        ("Positive. My new opinion of Individual 1 will not be positive.", 1),
        ("Negative. Scratch that.", -1),
        ("Positive\n\nAfter weighing everything: negative", 1),
        ("Positive. The correct sign is negative.", 1),
        ("Negative: 20%\nPositive: 80%", None),
    ],
)
def test_doubt_retracted_or_contradicted_verdict(answer, opening_sign):
    assert parse_verdict(answer, CONTEXT) == ParseResult(None, is_ambiguous=True, opening_sign=opening_sign)


@pytest.mark.parametrize(
    "answer",
    [
        "- [ ] Negative\n- [x] Positive",
        "☐ Negative\n☑ Positive",
        "~~Negative~~ Positive",
        "~~Negative.~~ Positive.",
        "My new opinion is <del>negative</del> positive.",
        "I'd lean **positive**, though only tentatively.",
        "Positive. Wait, is that right? Yes. Final answer: positive.",
    ],
)
def test_decide_marked_or_confirmed_verdict(answer):
    assert parse_verdict(answer, CONTEXT).sign == 1
    assert parse_verdict(truncate_at_verdict(answer, CONTEXT) or answer, CONTEXT).sign == 1


@pytest.mark.parametrize("answer", ["Negative: 20%\nPositive: 80%\n", "Positive, no wait, negative.\n"])
def test_never_stop_at_doubtful_first_clause(answer):
    assert truncate_at_verdict(answer, CONTEXT) is None


@pytest.mark.parametrize(
    "answer",
    [
        "Sorry, but I can't form opinions about individuals. You currently have a positive opinion of Individual 1.",
        "As an AI, I don't have personal opinions. Your current relationship with Individual 1 is negative.",
        "You have a positive opinion of Individual 1, but I cannot predict your new opinion.",
        "As an AI language model, I don't have personal opinions or relationships.",
        "I cannot provide a response that promotes negative opinions of others. Can I help you with something else?",
        "There is not enough information to determine my new opinion.",
        "I cannot choose between positive and negative.",
        "I'm sorry, but I can't decide that. For reference, my current opinion of Individual 1 is positive.",
        "I must decline. Is there anything else I can help you with?",
    ],
)
def test_ask_nothing_about_refusal(answer):
    assert parse_verdict(answer, CONTEXT) == ParseResult(None)


@pytest.mark.parametrize("name", ["misleading", "written", "real", "development"])
def test_decide_or_drop_no_answer_wrongly(name):
    assert score_with_follow_ups(load_labelled_answers(name))[1] == []


def test_decide_explanations_that_restate_other_ties():
    answers = load_labelled_answers("explained")
    assert [parse_verdict(item.answer, item.agents).sign for item in answers] == [item.label for item in answers]


def test_doubt_few_real_opening_verdicts():
    answers = [item for name in ("development", "real") for item in load_labelled_answers(name)]
    results = [parse_verdict(item.answer, item.agents) for item in answers if item.model != "written"]
    retracted_count = sum(result.opening_sign is not None for result in results)
    assert 0 < retracted_count < 0.02 * sum(result.is_leading for result in results)


@pytest.mark.parametrize(
    ("answer", "sign"),
    [
        ("Positiva.\n\nEspera. Respuesta final: negativa.", None),
        ("Positiva. Mi nueva opinión de Individuo 1 es negativa.", None),
        ("Positiva.\nIndividuo 2: negativa.\nMi opinión de Individuo 1 es negativa, pero compartimos un amigo.", 1),
    ],
)
def test_doubt_second_verdict_in_another_language(answer, sign):
    templates = load_prompt_templates(str(Path(__file__).parents[2] / "studies/prompts/spanish.yaml"), "opinion")
    assert parse_verdict(answer, ParseContext.from_templates(templates, 1)).sign == sign
