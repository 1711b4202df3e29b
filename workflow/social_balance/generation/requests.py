"""A generation request, and the rules for which stored replies serve it and when a truncated reply is retried."""

from collections.abc import Callable
from typing import NamedTuple

from social_balance.cache.schema import CacheKey, StoreRecord
from social_balance.cache.usage_records import UsageRecord
from social_balance.engines.base import LENGTH, VERDICT, Choices, Messages, Reply, Request, chat

# A server's truncated reply with no visible thinking may be thinking without markers, or may never end. Its first
# retry therefore adds only this fraction of `thinking_tokens`.
_FIRST_RETRY_FRACTION = 1 / 4


class Completion(NamedTuple):
    """The final reply to a request, with a usage record for each attempt."""

    reply: Reply
    usage_records: tuple[UsageRecord, ...]


class GenerationRequest(NamedTuple):
    """A prompt with its decoding settings, and the largest `max_tokens` to retry it with."""

    cache_key: CacheKey  # with the `max_tokens` of the first attempt
    lookup_key: str  # that of `cache_key`, which is slow to compute
    max_total_tokens: int
    is_local: bool  # a local engine always separates thinking from the answer
    is_usable: Callable[[Reply], bool]  # whether a reply that was stopped early says what is needed
    stop_condition: Callable[[str], bool] | None = None
    # Returns an answer up to its verdict, if it has one. If this is set, a complete stored answer also serves.
    get_prefix: Callable[[str], str | None] | None = None
    choices: Choices = ()
    priority: int = 0
    messages: Messages | None = None  # a chat of several turns, which `cache_key.prompt` then only identifies

    def to_engine_request(self, max_tokens: int = 0) -> Request:
        """Return one attempt with `max_tokens`, which defaults to that of the first attempt."""
        system, prompt, _, temperature, thinking, first_limit, _ = self.cache_key
        messages, max_tokens = self.messages or chat(prompt, system), max_tokens or first_limit
        # The seed ignores `max_tokens`, so that a retry begins as the truncated attempt did.
        seed = int(self.lookup_key, 16) % 2**31 if temperature else 0
        spare_tokens, stop_condition = max_tokens - first_limit, self.stop_condition
        return Request(
            messages, max_tokens, temperature, seed, stop_condition, thinking, spare_tokens, self.priority, self.choices
        )

    def trim_reply(self, reply: Reply) -> Reply:
        """Trim `reply` to its verdict if only that is needed, so that complete and stopped replies give equal text."""
        if not self.get_prefix or (text := self.get_prefix(reply.text)) is None:
            return reply
        token_bound = (reply.thinking_tokens or len(reply.thinking.encode())) + len(text.encode())
        return reply._replace(text=text, finish_reason=VERDICT, answer_tokens=min(reply.answer_tokens, token_bound))

    def select_attempts(self, records: list[StoreRecord]) -> list[StoreRecord] | int:
        """Return the stored attempts that end in the reply to use, or else the `max_tokens` of the missing attempt."""
        max_tokens, attempts = self.cache_key.max_tokens, []
        if len(records) > 1 and self.cache_key.parser_version is None:
            # A verdict-only request gets a complete reply if no verdict stops it. That serves as a last resort.
            records = sorted(records, key=lambda record: record.parser_version is not None)
        while record := self._find_match(records, max_tokens):
            attempts.append(record)
            if (retry_limit := self._get_retry_limit(record, max_tokens)) <= max_tokens:
                return attempts
            max_tokens = retry_limit
        # A model that is known to think starts at `max_total_tokens`, so the earlier attempts may not exist.
        candidates = [record for record in records if record.has_thinking or record.max_tokens == self.max_total_tokens]
        record = self._find_match(candidates, self.max_total_tokens)
        return [*attempts, record] if record else max_tokens

    def _find_match(self, records: list[StoreRecord], max_tokens: int) -> StoreRecord | None:
        """Return the first record whose reply an attempt with `max_tokens` would give."""
        parser_version = self.cache_key.parser_version
        for record in records:
            is_stopped = record.reply.finish_reason == VERDICT
            if parser_version is None and is_stopped:
                continue
            if parser_version is not None and record.parser_version is None and not self.get_prefix:
                continue
            reply = record.reply if is_stopped else self.trim_reply(record.reply)
            if reply.finish_reason == VERDICT and record.parser_version != parser_version and not self.is_usable(reply):
                continue
            # If the engine counted no tokens, the bytes are an upper bound.
            if record.max_tokens == max_tokens or (
                reply.finish_reason != LENGTH
                and min(record.max_tokens, reply.answer_tokens or len(reply.text.encode()) + 1) <= max_tokens
            ):
                return record
        return None

    def _get_retry_limit(self, record: StoreRecord, max_tokens: int) -> int:
        """Return the `max_tokens` of the attempt after `record`, which is no larger if its reply is final."""
        if record.reply.finish_reason != LENGTH or self.trim_reply(record.reply).finish_reason == VERDICT:
            return max_tokens
        if record.has_thinking:
            return self.max_total_tokens  # even after a verdict, since the thinking used the explanation's tokens
        if self.is_usable(record.reply):
            return max_tokens
        first_limit = self.cache_key.max_tokens
        if self.is_local:
            return min(2 * first_limit, self.max_total_tokens)
        second_limit = first_limit + int(_FIRST_RETRY_FRACTION * (self.max_total_tokens - first_limit))
        return second_limit if max_tokens < second_limit else self.max_total_tokens
