"""Renders a local model's chat template, and detects how it switches and delimits thinking."""

import re
from functools import cache
from typing import Any

from jinja2 import TemplateError

from social_balance.engines import thinking
from social_balance.engines.base import TEMPLATE_DATE, Messages, Request, chat

_EFFORT_LEVELS = ("low", "medium", "high")
_THINKING_FIELDS = ("thinking", "reasoning_content", "reasoning")  # names in a tokenizer's `response_template`
_TEST_MESSAGES = chat("Hello")

# Templates read the date with `strftime_now`. transformers passes them data but no functions, so a macro replaces it.
_DATE_CODES = [*"aAbBcdDeFHIjmMpRSTuUVwWxXyYzZ", "-d", "-m"]
_DATE_PARTS = [(f"%{code}", TEMPLATE_DATE.strftime(f"%{code}")) for code in _DATE_CODES]
_FIXED_DATE_MACRO = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, part in date_parts %}{% set date.text = date.text.replace(code, part) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}{{ '' }}"  # the last tag keeps Jinja from trimming a template's first newline
)


def _list_delimiters(field: dict[str, Any], key: str) -> list[str]:
    """Return the texts of a `response_template` field's "open" or "close" delimiter, without outer whitespace."""
    # A pattern is reduced to its literal text: whitespace classes and escapes are removed.
    delimiters = field.get(key) or re.sub(r"\\[sn][*+?]?|\\", "", field.get(f"{key}_pattern", ""))
    return [text.strip() for text in ([delimiters] if isinstance(delimiters, str) else delimiters) if text.strip()]


def _read_declared_markers(tokenizer: Any) -> tuple[thinking.ThinkingMarkers, ...]:
    """Return the thinking markers in the tokenizer's `response_template`, if it has one."""
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    field: dict[str, Any] = next((fields[name] for name in _THINKING_FIELDS if name in fields), {})
    starts, ends = _list_delimiters(field, "open"), _list_delimiters(field, "close")
    return tuple(thinking.ThinkingMarkers(start, end) for start in starts for end in ends)


class ChatTemplate:
    """Converts messages to the text that the model reads, and predicts whether the model will think."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.declared_markers = _read_declared_markers(tokenizer)
        self._source = _FIXED_DATE_MACRO + tokenizer.get_chat_template()
        known_text = self._source + "".join(tokenizer.get_added_vocab())
        detected = [*(row for row in thinking.THINKING_MARKERS if row.start in known_text), *self.declared_markers]
        self._has_markers, self._markers = bool(detected), next(iter(detected), thinking.THINK_TAGS)
        special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special_token_pattern = re.compile("|".join(map(re.escape, special_tokens)))
        self.check_thinking_level = cache(self._check_thinking_level)

    def render_prompt(self, messages: Messages, level: str) -> str:
        """Return the templated prompt. Raise TemplateError if the template rejects `messages` or the thinking level."""
        options = {"chat_template": self._source, "add_generation_prompt": True, "tokenize": False}
        variables = {"date_parts": _DATE_PARTS, **thinking.get_template_variables(level)}
        return str(self.tokenizer.apply_chat_template(messages, **options, **variables))

    def _try_render_prompt(self, messages: Messages, level: str) -> str | None:
        try:
            return self.render_prompt(messages, level)
        except TemplateError:
            return None

    def predict_thinking(self, request: Request) -> bool | None:
        """Return whether the reply will begin with thinking, or None if the template leaves that to the model."""
        prompts = {level: self._try_render_prompt(request.messages, level) for level in {request.thinking, "on", "off"}}
        if (prompt := prompts[request.thinking]) is None:
            return None
        if self.get_open_marker(prompt) or self._markers is thinking.HARMONY_MARKERS:  # gpt-oss always thinks
            return True
        if prompt.rstrip().endswith(self._markers.end):
            return False
        if prompts["on"] != prompts["off"]:
            return prompt != prompts["off"]
        start = self._markers.start
        if start in prompt and all(start not in message["content"] for message in request.messages):
            return True  # the template's instructions ask for thinking
        return None if self._has_markers else False

    def _check_thinking_level(self, level: str) -> str | None:
        """Return why the template does not support the thinking `level`, or None if it does."""
        will_think = self.predict_thinking(Request(_TEST_MESSAGES, thinking=level))
        if (level == "off" and will_think) or (level == "on" and not will_think):
            return f"cannot turn thinking {level}"
        prompts = {effort: self._try_render_prompt(_TEST_MESSAGES, effort) for effort in _EFFORT_LEVELS}
        if level in prompts and (prompts[level] is None or len(set(prompts.values())) == 1):
            return f"has no effort level '{level}'"
        return None

    def get_open_marker(self, prompt: str) -> str:
        """Return the start marker if `prompt` ends inside a thinking block, and otherwise an empty string."""
        return self._markers.start if prompt.rstrip().endswith(self._markers.start) else ""

    def remove_special_tokens(self, text: str) -> str:
        return self._special_token_pattern.sub("", text)
