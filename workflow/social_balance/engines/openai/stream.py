"""Reads a response into a `Reply`, and closes a stream at its stop condition if the cost is known by then."""

import asyncio
import math
from contextlib import suppress
from functools import cached_property
from typing import Any

from social_balance.engines.base import FILTERED, LENGTH, STOP, VERDICT, Reply, Request
from social_balance.engines.openai import token_counts
from social_balance.engines.openai.connection import Connection, RetryableError
from social_balance.engines.thinking import ReasoningParser, is_empty_reply, split_thinking

# Any other value, such as `abort`, `error` or `insufficient_system_resource`, means that the server aborted the reply.
_FINISH_REASONS = {
    STOP: ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "function_call"),
    LENGTH: ("length", "model_length", "max_tokens", "model_context_window_exceeded", "repetition"),
    FILTERED: ("content_filter", "refusal", "safety", "recitation", "prohibited_content", "blocklist", "spii"),
}
_IDENTITY_KEYS = ("model", "provider", "system_fingerprint")
# Seconds to keep reading after the stop condition. A stream that ends by then reports usage and keeps its connection.
_GRACE_PERIOD = 0.02
_THINKING_ONLY_ATTEMPTS = 3  # each is billed in full, and the usual cause is the server's configuration
_THINKING_ONLY_CAUSE = "the reply is empty except for thinking (reasoning_content). Check the server's reasoning parser"
_TOKEN_ESTIMATE_MARGIN = 8  # tokens


def _extract_text(content: Any) -> str:
    """Return the text of a message field, which is a string, a list of parts or null."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content if isinstance(content, str) else ""


class ResponseReader:
    """Reads the response to one attempt, and merges its chunks.

    Attributes:
        calibration: An earlier stream of a similar request that was read to its end. Most servers report usage only
            there, so a stream without a calibration is never closed early.
        is_billable: Whether the provider may bill this attempt, even if it fails.
    """

    def __init__(self, request: Request, requires_exact_usage: bool) -> None:
        self.request, self._requires_exact_usage = request, requires_exact_usage
        self.calibration: ResponseReader | None = None
        self.is_billable = False
        self._text = self._thinking = self._raw_finish_reason = ""
        self._delta_count = 0  # each non-empty delta holds at least one token
        self._usage = Reply("")  # only its token counts are set
        self._identity: dict[str, Any] = {}

    async def read_reply(self, connection: Connection, body: dict[str, Any]) -> Reply:
        """Send `body`, and return the reply up to where the stop condition first holds.

        Raises:
            RetryableError: The attempt timed out, or its reply is aborted, malformed or empty.
        """
        endpoint, stop_condition, parser = connection.endpoint, self.request.stop_condition, ReasoningParser()
        text_at_stop, is_closing = "", False
        with suppress(TimeoutError):
            async with asyncio.timeout(connection.config.timeout) as timeout, connection.post_request(body) as response:
                async for chunk in response:
                    try:
                        text = self._add_chunk(chunk)
                    except AttributeError, LookupError, TypeError, ValueError, OverflowError:
                        excerpt = connection.redact_error(chunk)
                        raise RetryableError(f"malformed reply from {endpoint}: {excerpt}") from None
                    if text_at_stop or not text or not stop_condition or self._raw_finish_reason:
                        continue
                    parser.add_text(text)
                    # If the start marker is in the prompt, the text before the end marker is not the answer.
                    may_be_thinking = self.calibration and self.calibration.has_markers and not parser.has_markers
                    if not may_be_thinking and (answer := parser.partial_answer) and stop_condition(answer):
                        text_at_stop = self._text
                        if is_closing := self._is_cost_known():
                            timeout.reschedule(asyncio.get_running_loop().time() + _GRACE_PERIOD)
        reply = self.build_reply()
        if not reply.finish_reason and (self._raw_finish_reason or not timeout.expired()):
            reason = connection.redact_error(self._raw_finish_reason or "no finish_reason")
            raise RetryableError(f"the server ended the answer early ({reason})")
        if not reply.finish_reason and not is_closing:
            self.is_billable = True
            self._usage = self._usage._replace(answer_tokens=self.request.max_tokens)  # the worst case
            raise RetryableError(f"timeout: {endpoint} did not finish the reply within {connection.config.timeout:g} s")
        if text_at_stop and reply.finish_reason != FILTERED:
            # A later end marker can show that the text at the stop condition was thinking.
            if ReasoningParser(reply.text).answer.startswith(parser.partial_answer.rstrip()):
                return reply._replace(text=text_at_stop, finish_reason=VERDICT)
            if self.calibration and not reply.finish_reason:
                self.calibration.has_markers = True  # so that later streams wait for a marker
                raise RetryableError("the stream was closed before the answer")
        # A finished reply without an answer must not be counted as a refusal.
        if not is_empty_reply(parsed := split_thinking(reply)):
            return reply
        if parsed.thinking.strip():
            raise RetryableError(_THINKING_ONLY_CAUSE, max_attempts=_THINKING_ONLY_ATTEMPTS)
        raise RetryableError("the server sent an empty reply")

    def _add_chunk(self, chunk: dict[str, Any]) -> str:
        """Merge a chunk and return its text. A chunk of the wrong shape raises a built-in exception."""
        self.is_billable = True
        if usage := chunk.get("usage"):
            self._set_usage(usage)
        self._identity |= {key: str(chunk[key]) for key in _IDENTITY_KEYS if chunk.get(key)}
        choice = (chunk.get("choices") or [{}])[0]
        message = choice.get("delta") or choice.get("message") or {}
        text = _extract_text(message.get("content") or message.get("refusal"))
        thinking = _extract_text(message.get("reasoning_content") or message.get("reasoning"))
        if isinstance(parts := message.get("content"), list):
            thinking += "".join(_extract_text(part.get("thinking")) for part in parts)
        self._text += text
        self._thinking += thinking
        self._delta_count += "delta" in choice and bool(text or thinking)
        # Some servers omit the finish reason of an unstreamed reply.
        default_reason = self._raw_finish_reason or (STOP if "message" in choice and "delta" not in choice else "")
        self._raw_finish_reason = str(choice.get("finish_reason") or default_reason)
        return text

    def _set_usage(self, usage: dict[str, Any]) -> None:
        prompt, answer, total = (int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total"))
        # Some servers exclude cached tokens from `prompt_tokens`.
        cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        if cached > prompt or (cached and token_counts.is_prompt_truncated(self.request, prompt)):
            prompt += cached
        # Gemini includes thinking only in `total_tokens`.
        unlisted = max(total - prompt - answer, 0) if prompt else 0
        thinking = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or unlisted)
        if min(prompt, answer, thinking) < 0:
            raise ValueError("negative token count")
        self._usage = Reply("", prompt_tokens=prompt, answer_tokens=answer + unlisted, thinking_tokens=thinking)

    def build_reply(self) -> Reply:
        """Return the reply so far, with high estimates for the token counts that the server did not send.

        Its finish reason is "" if it is unfinished or aborted.
        """
        # Gemini appends a detail, as in "content_filter: PROHIBITED_CONTENT".
        raw_reason = self._raw_finish_reason.partition(":")[0].lower()
        reason = next((reason for reason, spellings in _FINISH_REASONS.items() if raw_reason in spellings), "")
        prompt_tokens = self.prompt_tokens or token_counts.estimate_prompt_tokens(self.request)
        answer_tokens, max_tokens = self._usage.answer_tokens, self.request.max_tokens
        if not answer_tokens or (not reason and answer_tokens < self._delta_count):
            answer_tokens = max_tokens if self._lacks_requested_thinking else min(self._visible_tokens, max_tokens)
        counts = prompt_tokens, answer_tokens, self._thinking, self._usage.thinking_tokens
        return Reply(self._text, reason, *counts, **self._identity)

    def _is_cost_known(self) -> bool:
        """Return True if the stream can be closed now without missing tokens that the provider bills."""
        if not self.calibration or self.calibration.has_hidden_thinking or self._lacks_requested_thinking:
            return False
        # A model may hide thinking on some prompts only, and a provider may keep generating after a disconnect.
        return not self._requires_exact_usage or self._usage.answer_tokens >= self._delta_count

    @property
    def prompt_tokens(self) -> int:
        """The server's count for this prompt, or else that of the calibration, scaled by length. 0 if unknown."""
        if self._usage.prompt_tokens or not self.calibration:
            return self._usage.prompt_tokens
        length, calibrated_length = map(token_counts.count_prompt_bytes, (self.request, self.calibration.request))
        return math.ceil(self.calibration.prompt_tokens * max(1, length / calibrated_length))

    @cached_property
    def has_markers(self) -> bool:
        """Whether the finished response has thinking markers in its text."""
        return ReasoningParser(self._text).has_markers

    @cached_property
    def has_hidden_thinking(self) -> bool:
        """Whether the finished response counts more tokens than it shows."""
        is_summary = self._usage.thinking_tokens > token_counts.estimate_text_tokens(self._thinking)
        # Anthropic gives no separate count of thinking, so the total is compared too.
        return is_summary or self._usage.answer_tokens > self._visible_tokens + _TOKEN_ESTIMATE_MARGIN

    @property
    def _visible_tokens(self) -> int:
        return max(self._delta_count, token_counts.estimate_text_tokens(self._thinking + self._text))

    @property
    def _lacks_requested_thinking(self) -> bool:
        """True if the request turns thinking on and the response shows none, so that it may be hidden."""
        is_requested = self.request.thinking not in ("auto", "off")
        return is_requested and not self._thinking and not ReasoningParser(self._text).has_markers
