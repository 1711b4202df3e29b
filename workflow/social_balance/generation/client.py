"""The client of one model: the cache and the retries of truncated replies around its dispatcher."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

from social_balance.cache.schema import CacheKey
from social_balance.cache.store import AnswerStore
from social_balance.cache.usage_records import UsageRecord
from social_balance.config.entries.models import ModelConfig
from social_balance.engines.base import EngineError, Rejected
from social_balance.generation.circuit_breaker import TruncationCircuitBreaker
from social_balance.generation.dispatcher import Dispatcher
from social_balance.generation.requests import Completion, GenerationRequest


@dataclass
class CachedModel:
    """The answer store and the engine of one model, shared by all entries with the same engine settings.

    Without a `dispatcher` it generates nothing, and adds each cache miss to `uncached_keys`.
    """

    entry: ModelConfig
    store: AnswerStore
    dispatcher: Dispatcher | None
    uncached_keys: set[tuple[Path, CacheKey]]
    blocked_cause: str | None = None  # why the repeatability check allows no new answer

    def __post_init__(self) -> None:
        self._model_json = json.dumps(self.store.model, default=str)
        self._levels_with_thinking: set[str] = set()
        # The engine's prediction of whether the model thinks, by thinking level and system prompt.
        self._predictions: dict[tuple[str, str | None], asyncio.Task[bool | None]] = {}

    def get_cached(self, request: GenerationRequest) -> Completion | int:
        """Return the stored completion of `request`, or else the `max_tokens` of the attempt that is missing."""
        if not (records := self.store.find_records(request.lookup_key)):
            return request.cache_key.max_tokens
        for record in records:
            if record.has_thinking:
                self._levels_with_thinking.add(request.cache_key.thinking)
        if isinstance(attempts := request.select_attempts(records), int):
            return attempts
        usage_records = [UsageRecord.from_record(record, records, self._model_json) for record in attempts]
        return Completion(attempts[-1].reply, tuple(usage_records))

    async def generate(self, request: GenerationRequest, breaker: TruncationCircuitBreaker | None = None) -> Completion:
        """Return the completion of `request`, and send only those attempts that no job has stored or in flight.

        Raises:
            EngineError: The engine rejected the request or failed, the budget is reached, or `breaker` has tripped.
        """
        key = request.cache_key
        while isinstance(cached := self.get_cached(request), int):
            if not self.dispatcher:
                self.uncached_keys.add((self.store.directory, key))
                raise EngineError("An answer is not stored. To generate it, remove `replay: true` from the config")
            if self.blocked_cause:
                raise EngineError(self.blocked_cause)
            if (key.thinking, key.system) not in self._predictions:
                query = self.dispatcher.call_engine(lambda engine: engine.thinks(request.to_engine_request()))
                self._predictions[key.thinking, key.system] = asyncio.create_task(query)
            thinks = await self._predictions[key.thinking, key.system]
            if breaker and not breaker.has_passed:
                may_think = thinks is not False or key.thinking in self._levels_with_thinking
                await breaker.wait_for_permit(request, request.lookup_key in self.store, may_think)
            # A model that thinks starts at `max_total_tokens`, which avoids a truncated first attempt.
            thinks = thinks or key.thinking in self._levels_with_thinking
            await self.dispatcher.submit_attempt(request, request.max_total_tokens if thinks else cached)
        return cached

    async def check_request(self, request: GenerationRequest) -> Rejected | None:
        """Return why the engine would reject `request`, if it can tell without generating."""
        if not self.dispatcher:
            return None
        return await self.dispatcher.call_engine(lambda engine: engine.check(request.to_engine_request()))
