"""Thinking on the in-process engines, with templates in the styles of the main families and scripted replies."""

import pytest

from mocks.tiny_models import build_local_config, generate_replies, save_byte_tokenizer
from social_balance.engines.base import TEMPLATE_DATE, Rejected, Request, chat

MESSAGE_LOOP = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
TAGS = "<think>\n{}\n</think>\n\n{}"
RESPONSE_TEMPLATE = {
    "start_anchor": "[assistant]",
    "fields": {
        "reasoning_content": {"open": "<muse>", "close": "</muse>"},
        "tool_calls": {"open": "Café", "close": "</call>", "content": "json"},
        "content": {"close_pattern": r"\s*<end>"},
    },
}
# A family's template, its special tokens, its reply format, and the tokenizer's `response_template`.
FAMILIES = {
    "plain": (MESSAGE_LOOP, [], TAGS, None),
    "switch": (MESSAGE_LOOP + "{% if enable_thinking is false %}<think>\n\n</think>\n{% endif %}", [], TAGS, None),
    "off by default": (MESSAGE_LOOP + "{{ '<think>' if thinking else '</think>' }}", [], "{}</think>{}", None),
    "opened": (MESSAGE_LOOP + "<think>\n", ["<think>", "</think>"], "{}\n</think>\n\n{}", None),
    "markers only": (MESSAGE_LOOP, ["<think>", "</think>"], TAGS, None),
    "instructed": (
        "Think in [THINK] and [/THINK]." + MESSAGE_LOOP,
        ["[THINK]", "[/THINK]"],
        "[THINK]{}[/THINK]{}",
        None,
    ),
    "channels": (
        "{# <|channel|>analysis<|message|> #}Reasoning: {{ reasoning_effort | default('medium') }}" + MESSAGE_LOOP,
        ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"],
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
        None,
    ),
    "declared": (MESSAGE_LOOP + "<muse>", ["<muse>", "</muse>"], "{}</muse>\n{}", RESPONSE_TEMPLATE),
}
THINKING, ANSWER = "Negative? No: 敌人的敌人.", "Positive. Café time."
QUESTION = chat("Friend or foe?")


def build_scripted_engine(directory, family, output="", context=4096):
    """An engine whose model generates `output` one token at a time, and then stops."""
    from transformers import LlamaConfig

    from social_balance.engines.local import LocalEngine

    class ScriptedEngine(LocalEngine):
        def _step_model(self):
            script = self.tokenizer.encode(output + "<end>", add_special_tokens=False)
            while self._waiting:
                state = self._waiting.pop()
                state.deliver(next(filter(None, (state.append_token(token, None) for token in script))))
            return False

    template, special, _, response_template = FAMILIES.get(family, (family, [], "", None))
    save_byte_tokenizer(directory, template, special, response_template)
    LlamaConfig(max_position_embeddings=context).save_pretrained(directory)
    return ScriptedEngine(build_local_config(directory))


@pytest.mark.parametrize("family", FAMILIES)
def test_thinking_is_split_for_every_finish_reason(tmp_path, family):
    engine = build_scripted_engine(tmp_path, family, FAMILIES[family][2].format(THINKING, ANSWER))
    request = Request(QUESTION, thinking="on" if family == "off by default" else "auto")
    partial_answers = []
    complete, early = generate_replies(
        engine, [request, request._replace(stop_condition=lambda text: partial_answers.append(text) or "é" in text)]
    )
    assert (complete.thinking, complete.text, complete.finish_reason) == (THINKING, ANSWER, "stop")
    assert complete.answer_tokens - complete.thinking_tokens == len(ANSWER.encode()) + 1
    assert (early.thinking, early.text, early.finish_reason) == (THINKING, "Positive. Café", "verdict")
    assert all(ANSWER.startswith(text) for text in partial_answers)
    [truncated] = generate_replies(engine, [request._replace(max_tokens=20)])
    assert (truncated.text, truncated.finish_reason, truncated.thinking_tokens) == ("", "length", 20)
    assert truncated.thinking.startswith("Negative?")


@pytest.mark.parametrize(
    ("family", "output", "answer"),
    [
        ("plain", " Positive. 1 < 2", " Positive. 1 < 2"),
        ("switch", "<think>\n\n</think>\n\nPositive.", "Positive."),
        ("channels", "<|channel|>final<|message|>Positive.", "Positive."),
    ],
)
def test_reply_without_thinking_is_all_answer(tmp_path, family, output, answer):
    [reply] = generate_replies(build_scripted_engine(tmp_path, family, output), [Request(chat("Is <think> a word?"))])
    assert (reply.text, reply.thinking, reply.thinking_tokens) == (answer, "", 0)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("plain", [False, False, "no", "no"]),
        ("switch", [True, False, True, "no"]),
        ("off by default", [False, False, True, "no"]),
        ("opened", [True, "no", True, "no"]),
        ("markers only", [None, None, "no", "no"]),
        ("instructed", [True, "no", True, "no"]),
        ("channels", [True, "no", True, True]),
    ],
)
def test_template_reports_supported_levels_and_predicts_thinking(tmp_path, family, expected):
    engine = build_scripted_engine(tmp_path, family)
    requests = [Request(QUESTION, thinking=thinking) for thinking in ("auto", "off", "on", "high")]
    assert ["no" if engine.check(request) else engine.thinks(request) for request in requests] == expected


def test_prompt_contains_effort_level_and_fixed_date(tmp_path):
    engine = build_scripted_engine(tmp_path, "{{ strftime_now('%Y-%m-%d') }} {{ reasoning_effort }}" + MESSAGE_LOOP)
    [reply] = generate_replies(engine, [Request(chat("Hi", "Be kind"), thinking="low")])
    assert reply.shown == f"{TEMPLATE_DATE} low[system]Be kind[user]Hi[assistant]"


def test_only_spare_tokens_are_dropped_for_short_context(tmp_path):
    engine = build_scripted_engine(tmp_path, "plain", "x" * 200, context=100)
    fitted, rejected = generate_replies(engine, [Request(QUESTION, 500, spare_tokens=spare) for spare in (450, 400)])
    assert (fitted.finish_reason, fitted.prompt_tokens + fitted.answer_tokens) == ("length", 100)
    assert isinstance(rejected, Rejected) and "max_tokens of 100 exceed the context of 100" in rejected.cause


def test_incremental_decoding_is_linear_in_thinking_length(tmp_path, monkeypatch):
    length, decoded = 2000, []
    engine = build_scripted_engine(tmp_path, "switch", TAGS.format("h" * length, "Positive. " * 20))
    decode = engine.tokenizer.decode
    monkeypatch.setattr(engine.tokenizer, "decode", lambda tokens: decoded.append(len(tokens)) or decode(tokens))
    [reply] = generate_replies(engine, [Request(QUESTION, 3000, stop_condition=lambda text: False)])
    assert len(reply.thinking) == length and sum(decoded) < 20 * length


@pytest.mark.slow
def test_real_templates():
    from social_balance.engines.local import LocalEngine

    reasoning_engine, plain = (
        LocalEngine(build_local_config(f"HuggingFaceTB/{name}")) for name in ("SmolLM3-3B", "SmolLM2-360M-Instruct")
    )
    requests = [Request(QUESTION, thinking=thinking) for thinking in ("auto", "off", "on", "high")]
    assert ["no" if reasoning_engine.check(r) else reasoning_engine.thinks(r) for r in requests] == [
        True,
        False,
        True,
        "no",
    ]
    assert ["no" if plain.check(r) else plain.thinks(r) for r in requests] == [False, False, "no", "no"]
    assert reasoning_engine.thinks(Request(chat("Hi", "Be kind")))
    state = reasoning_engine._create_state(requests[0], print)
    for token in reasoning_engine.tokenizer.encode(TAGS.format(THINKING, ANSWER) + "<|im_end|>"):
        reply = state.append_token(token, None)
    assert (reply.thinking, reply.text) == (THINKING, ANSWER)
    assert f"Today Date: {TEMPLATE_DATE:%d %B %Y}" in reply.shown


def test_markers_declared_as_patterns_are_split(tmp_path, monkeypatch):
    field = {"open_pattern": r"<\|muse\|>\s*", "close_pattern": r"\n?<\|end_muse\|>"}
    response_template = {"start_anchor": "[assistant]", "fields": {"thinking": field, "content": {}}}
    monkeypatch.setitem(FAMILIES, "patterns", (MESSAGE_LOOP, [], "", response_template))
    engine = build_scripted_engine(tmp_path, "patterns", "<|muse|> Negative?\n<|end_muse|>Positive.")
    [reply] = generate_replies(engine, [Request(QUESTION)])
    assert (reply.thinking, reply.text) == ("Negative?", "Positive.")
