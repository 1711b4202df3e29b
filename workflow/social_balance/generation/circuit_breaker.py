"""Stops an entry whose first replies are mostly truncated or filtered, before the rest are paid for."""

import asyncio
from collections import Counter

from social_balance.config.entries.models import ModelConfig
from social_balance.engines.base import FILTERED, LENGTH, EngineError, Reply
from social_balance.generation.requests import GenerationRequest

_SAMPLE_SIZE = 8
_MIN_SAMPLE_SIZE = 6  # fewer replies never stop an entry


class TruncationCircuitBreaker:
    """Samples an entry's first requests through all their retries, and throttles its other requests meanwhile."""

    def __init__(self, entry: ModelConfig) -> None:
        self._entry = entry
        self._pending: set[str] = set()  # the lookup keys of sampled requests without a result
        self._failures: dict[str, str | None] = {}  # of each other sampled request: its finish reason, if unusable
        self._evaluated = asyncio.Event()
        self._unsampled_count = 0
        self.has_passed = False
        self._error_message: str | None = None

    def raise_if_tripped(self) -> None:
        if self._error_message:
            raise EngineError(self._error_message)

    def add_sample(self, request: GenerationRequest) -> bool:
        """Add `request` to the sample if that is incomplete, and return True if so. Raise if the entry is stopped."""
        self.raise_if_tripped()
        key, is_full = request.lookup_key, len(self._failures) + len(self._pending) >= _SAMPLE_SIZE
        if is_full or key in self._failures or key in self._pending:
            return False
        self._pending.add(key)
        return True

    async def wait_for_permit(self, request: GenerationRequest, is_retry: bool, may_think: bool) -> None:
        """Wait until an attempt at `request` may be sent.

        While the sample is pending, other requests get no retry. Their first attempts keep the engine busy: one batch
        of them if the model may think, and otherwise all, since those are short.
        """
        while self._pending and request.lookup_key not in self._pending:
            has_capacity = not may_think or self._unsampled_count + len(self._pending) < self._entry.initial_batch_size
            if has_capacity and not is_retry:
                self._unsampled_count += 1
                break
            await self._evaluated.wait()
        self.raise_if_tripped()

    async def record_sample(self, request: GenerationRequest, reply: Reply | None) -> None:
        """Record the final reply to a sampled request, and wait for the sample's evaluation. None records an error."""
        if self.has_passed:
            return
        self._pending.remove(request.lookup_key)
        if reply:
            is_unusable = reply.finish_reason in (LENGTH, FILTERED) and not request.is_usable(reply)
            self._failures[request.lookup_key] = reply.finish_reason if is_unusable else None
        counts = Counter(self._failures.values())
        self.has_passed = counts.pop(None, 0) >= _SAMPLE_SIZE / 2
        if self._pending and not self.has_passed:
            if reply:
                await self._evaluated.wait()
        else:
            if len(self._failures) >= _MIN_SAMPLE_SIZE and counts.total() > len(self._failures) / 2:
                self._error_message = self._format_error(counts)
            self._evaluated.set()
            self._pending, self._unsampled_count, self._evaluated = set(), 0, asyncio.Event()
        self.raise_if_tripped()

    def _format_error(self, counts: Counter[str | None]) -> str:
        entry, subject = self._entry, f"{counts.total()} of its first {len(self._failures)} replies"
        if counts[FILTERED] > counts[LENGTH]:
            return f"{subject} were withheld by the provider's filter. Change the prompt, persona or provider"
        if option := entry.token_limit_option:
            return f"{subject} were cut before any verdict. Remove options.{option}, which fixes their token limit"
        return (
            f"{subject} were cut before any verdict, even when retried with a higher limit. Raise 'max_tokens' "
            f"({entry.max_tokens}), or for a model that thinks, raise 'thinking_tokens' ({entry.thinking_tokens}) "
            "or set `thinking: off`"
        )
