"""Estimates token counts without a tokenizer, and detects a prompt that the server truncated."""

import math
import re

from social_balance.engines.base import Reply, Request

_BYTES_PER_TOKEN = 3  # English averages four, so estimates err high
_TEMPLATE_TOKENS_PER_MESSAGE = 16
_LENGTH_BUCKET_RATIO = 1.1
_MIN_CONTEXT_LENGTH = 128  # no context is shorter, so a lower prompt count is not due to truncation
# No tokenizer needs much less than one token per word, or per three characters of a script without spaces.
_WORD = re.compile(r"[\u2e80-\u9fff]{1,3}|[^\s\u2e80-\u9fff]+")
_MIN_TOKENS_PER_WORD = 0.9


def count_prompt_bytes(request: Request) -> int:
    return sum(len(message["content"].encode()) for message in request.messages)


def count_prompt_words(request: Request) -> int:
    return sum(len(_WORD.findall(message["content"])) for message in request.messages)


def get_length_bucket(request: Request) -> int:
    """Return the index of the prompt's length on a logarithmic scale with steps of 10%."""
    return int(math.log(1 + count_prompt_bytes(request), _LENGTH_BUCKET_RATIO))


def estimate_prompt_tokens(request: Request) -> int:
    return count_prompt_bytes(request) // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS_PER_MESSAGE * len(request.messages)


def estimate_text_tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN)


def estimate_min_prompt_tokens(request: Request) -> int:
    return int(count_prompt_words(request) * _MIN_TOKENS_PER_WORD)


def is_prompt_truncated(request: Request, prompt_tokens: int) -> bool:
    """Return True if the server's count, `prompt_tokens`, is too low for the whole prompt."""
    return _MIN_CONTEXT_LENGTH <= prompt_tokens < estimate_min_prompt_tokens(request)


def exceeds_context(request: Request, reply: Reply, context_length: int) -> bool:
    """Return True if the token counts of `reply` show that Ollama discarded tokens to fit `context_length`."""
    # Older versions truncate a prompt to the whole context, and newer ones to half of it. The count of a stream that
    # was closed early is scaled from its calibration, by up to `_LENGTH_BUCKET_RATIO`.
    is_halved = 0.5 <= reply.prompt_tokens / context_length < 0.56 and estimate_prompt_tokens(request) > context_length
    return is_halved or reply.prompt_tokens + reply.answer_tokens >= context_length
