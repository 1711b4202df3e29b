"""The probabilities that a local engine reports for the first sign word, and when a verdict gets one."""

import numpy as np
import pytest

from mocks.tiny_models import (
    PLAIN_TEMPLATE,
    WORDS,
    build_local_config,
    generate_replies,
    save_byte_tokenizer,
    save_weights,
    save_word_tokenizer,
)
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.engines.base import Reply, Request, chat
from social_balance.engines.chat_template import ChatTemplate
from social_balance.engines.local import RequestState
from social_balance.parsing import grammar
from social_balance.parsing.verdict_parser import add_probabilities, get_sign_words
from social_balance.parsing.verdicts import ParseContext, Verdict


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_engine_reports_model_probabilities_at_sign_token(tmp_path, temperature):
    import torch
    from transformers import AutoModelForCausalLM

    from social_balance.engines.transformers import TransformersEngine

    vocabulary = ["negative", "Negative", "neutral", "positive", *WORDS[4:]]
    save_word_tokenizer(tmp_path, vocabulary)
    save_weights(tmp_path)
    engine, reference_model = (
        TransformersEngine(build_local_config(tmp_path)),
        AutoModelForCausalLM.from_pretrained(tmp_path),
    )
    requests = [
        Request(chat(word), 12, temperature, n, choices=get_sign_words(None)) for n, word in enumerate(WORDS[4:])
    ]
    offsets = []
    for request, reply in zip(requests, generate_replies(engine, requests), strict=True):
        signs = [word for word in reply.text.split() if word in vocabulary[:4]]
        assert bool(reply.chances) == bool(signs)
        if signs:
            assert (reply.chosen_at, request.choices[reply.chosen]) == (reply.text.index(signs[0]), (signs[0].lower(),))
            before = engine.tokenizer(f"{request.prompt} {reply.text[: reply.chosen_at]}", return_tensors="pt")
            with torch.no_grad():
                expected = (
                    (reference_model(before["input_ids"]).logits[0, -1, 2:6] / (temperature or 1)).softmax(0).tolist()
                )
            assert reply.chances == pytest.approx([expected[0] + expected[1], *expected[2:]], abs=1e-3)
            offsets.append(reply.chosen_at)
    assert len(set(offsets)) > 2


def test_sign_word_in_thinking_is_skipped(tmp_path):
    from transformers import AutoTokenizer

    save_byte_tokenizer(tmp_path, PLAIN_TEMPLATE, ["<think>", "</think>"])
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    state = RequestState(
        print, Request(chat("?"), choices=(("-",), ("+",))), ChatTemplate(tokenizer), "?", [0], set(), 99
    )
    state.choice_indices = {tokenizer.encode("-")[0]: 0, tokenizer.encode("+")[0]: 1}
    tokens = tokenizer.encode("<think>- or +</think>\n\nSo é: +, not -")
    state.max_tokens = len(tokens)
    for index, token in enumerate(tokens):
        reply = state.append_token(token, lambda _, index=index: [0, np.log(index + 1)])
    odds = len(tokens) - len(", not -")
    assert (reply.chosen, reply.text[reply.chosen_at :]) == (1, "+, not -")
    assert reply.chances == pytest.approx([1 / (odds + 1), odds / (odds + 1)], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "decides"),
    [
        ("My new opinion of Individual 1 is positive. It was negative.", True),
        ("Positive", True),
        ("I have a positive opinion of Individual 1.", True),
        ("As I have a positive opinion of Individual 0, my new opinion of Individual 1 will be positive.", False),
        ("It could be positive or negative.", False),
        ("My new opinion of Individual 1 is not positive. My new opinion is negative.", False),
    ],
)
def test_probability_is_set_only_if_sign_word_decides(text, decides):
    context = ParseContext("Individual 1")
    reply = Reply(text, chosen=2, chosen_at=text.lower().index("positive"), chances=(0.25, 0, 0.75))
    verdict = add_probabilities(Verdict(grammar.parse_verdict(text, context).sign), reply, context)
    assert (verdict.probability, verdict.control_variates) == (0.75 if decides else None, (-0.25, 0, 0.25))
    assert add_probabilities(Verdict(1, "correction"), reply, context).probability is None


def test_custom_prompt_sign_words_get_probabilities(request):
    context = ParseContext.from_templates(
        load_prompt_templates(str(request.config.rootpath / "studies/prompts/spanish.yaml"), "opinion"), 1
    )
    assert "negativa" in get_sign_words(context.vocabulary)[0]
    assert add_probabilities(Verdict(-1), Reply("Negativa.", chances=(0.75, 0, 0.25)), context).probability == 0.75
