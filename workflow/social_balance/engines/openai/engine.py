"""The HTTP engine: a priority queue with a concurrency limit, retries, and a stop when no request can succeed."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from typing import Any

import tenacity

from social_balance.config.entries.models import ServedModelConfig
from social_balance.engines.base import FILTERED, LENGTH, AsyncEngine, EngineError, Rejected, Reply, Request
from social_balance.engines.openai import token_counts
from social_balance.engines.openai.adapter import RequestAdapter, reduce_max_tokens
from social_balance.engines.openai.connection import APIStatusError, Connection, RetryableError
from social_balance.engines.openai.stream import ResponseReader
from social_balance.engines.thinking import split_thinking

log = logging.getLogger(__name__)

_BACKOFF = tenacity.wait_exponential(multiplier=0.25, max=30) + tenacity.wait_random(0, 0.25)
_MAX_RETRY_DELAY = 3600  # seconds. A request fails if the server asks for more
_LONG_RETRY_DELAY = 2  # seconds, from which a delay is logged as a warning
_MIN_WARNING_INTERVAL = 10  # seconds between the ends of two logged delays
_WARMUP_SECONDS = 2  # for which concurrency is 1, so that one request finds the parameters that the server rejects
_MAX_CONSECUTIVE_FAILURES = 8
_MAX_ADAPTATIONS = 40  # per attempt
_SAFE_CONTEXT_LENGTH = 1000  # tokens that fit any server


# A queued request waits for its admission. The result None grants a concurrency slot.
type _Admission = asyncio.Future[Rejected | None]
# The length bucket, the negated priority and the sequence number. The bucket is 0 after the first reply: until then,
# short prompts go first, since length is not the cause if the server rejects those.
type _QueueKey = tuple[int, int, int]


class OpenAIEngine(AsyncEngine):
    """Serves requests from an OpenAI-compatible server. The API key is read on first use, so a replay needs none."""

    def __init__(self, model_config: ServedModelConfig) -> None:
        self.config = model_config
        self._adapters = defaultdict[tuple[str, float], RequestAdapter](lambda: RequestAdapter(model_config))
        # By thinking level and length bucket, the first stream. It is read to its end while the others wait.
        self._calibrations: dict[tuple[str, int], ResponseReader] = {}
        self._calibration_locks = defaultdict[tuple[str, int], asyncio.Lock](asyncio.Lock)
        self._queue: list[tuple[_QueueKey, _Admission]] = []  # a heap
        self._sequence_numbers = count()
        self._active: set[_Admission] = set()  # those that hold a slot
        self._concurrency = 1
        self._abort_error: EngineError | None = None
        self._abort_event = asyncio.Event()
        self._has_replied = False
        self._rejection_count = self._consecutive_failures = 0
        self._next_warning_time = 0.0

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self.config)

    def thinks(self, request: Request) -> bool | None:
        return None if request.thinking == "auto" else request.thinking != "off"

    def check(self, request: Request) -> Rejected | None:
        """Reject a request that cannot fit the context length that the server lists."""
        required_tokens = token_counts.estimate_min_prompt_tokens(request) + request.max_tokens
        context_length = required_tokens > _SAFE_CONTEXT_LENGTH and self._connection.context_length
        if not context_length or required_tokens <= context_length:
            return None
        return Rejected(
            f"The prompt is too long: with max_tokens it needs at least {required_tokens} tokens, and the server's "
            f"context is {context_length}. Lower the size, iterations, memory, message_tokens or max_tokens"
        )

    async def generate_reply(self, request: Request) -> Reply | Rejected:
        """Wait for a concurrency slot, and send `request` with retries. The reply's text may still hold thinking."""
        loop, sequence_number = asyncio.get_running_loop(), next(self._sequence_numbers)
        if sequence_number == 0:
            loop.call_later(_WARMUP_SECONDS, self._end_warmup)
        length_bucket = 0 if self._has_replied else token_counts.get_length_bucket(request)
        admission: _Admission = loop.create_future()
        heappush(self._queue, ((length_bucket, -request.priority, sequence_number), admission))
        # Deferred, so that requests from the same loop iteration are ordered by priority.
        loop.call_soon(self._admit_requests)
        try:
            return await admission or await self._send_with_retries(request)
        except EngineError as error:
            self.abort_queued(error)
            raise
        finally:
            self._active.discard(admission)
            loop.call_soon(self._admit_requests)

    def abort_queued(self, error: EngineError) -> None:
        self._abort_error = self._abort_error or error
        self._abort_event.set()
        self._admit_requests()

    async def close_connections(self) -> None:
        if "_connection" in vars(self):
            await self._connection.client.aclose()

    def _admit_requests(self, rejection: Rejected | None = None) -> None:
        """Give the free slots to the first queued requests. After an abort, or with a `rejection`, wake all of them."""
        while self._queue and (rejection or self._abort_error or len(self._active) < self._concurrency):
            _, admission = heappop(self._queue)
            if not admission.cancelled():
                self._active.add(admission)
                admission.set_result(rejection)

    def _end_warmup(self) -> None:
        self._concurrency = self.config.concurrency
        asyncio.get_running_loop().call_soon(self._admit_requests)

    async def _send_with_retries(self, request: Request) -> Reply | Rejected:
        """Return the result of `request`, and stop the other requests if the failures show that none can succeed."""
        retrying = tenacity.AsyncRetrying(self._sleep_until_aborted, wait=self._plan_retry, retry=self._should_retry)
        try:
            result: Reply | Rejected = await retrying(self._send_with_adaptation, request)
        except RetryableError as error:
            cause = f"No answer after {retrying.statistics['attempt_number']} attempt(s): {error.cause}"
            self._consecutive_failures += 1
            # All requests in flight can fail in one short outage, which must not stop a server that has replied.
            is_outage = self._queue and self._consecutive_failures >= self.config.concurrency
            if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES and (is_outage or not self._has_replied):
                raise EngineError(f"The server answers nothing. Rerun when that is fixed. {cause}") from None
            return Rejected(cause)
        self._consecutive_failures = 0
        if not self._has_replied and isinstance(result, Reply):
            self._has_replied = True
            self._queue = sorted(((0, *key[1:]), admission) for key, admission in self._queue)
            self._end_warmup()
        elif not self._has_replied and isinstance(result, Rejected):
            self._rejection_count += 1
            if self._rejection_count >= _MAX_CONSECUTIVE_FAILURES:
                self._admit_requests(result)
        return result

    def _should_retry(self, state: tenacity.RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        if not isinstance(error, RetryableError) or error.retry_delay > _MAX_RETRY_DELAY:
            return False
        return state.attempt_number < min(self.config.retries + 1, error.max_attempts)

    def _plan_retry(self, state: tenacity.RetryCallState) -> float:
        """Return and log the seconds until the next attempt. Long delays of concurrent requests share one warning."""
        error: Any = state.outcome and state.outcome.exception()
        delay, level = max(_BACKOFF(state), float(error.retry_delay)), logging.DEBUG
        if delay >= _LONG_RETRY_DELAY and (end_time := time.monotonic() + delay) > self._next_warning_time:
            level, self._next_warning_time = logging.WARNING, end_time + _MIN_WARNING_INTERVAL
        log.log(level, "%s: waiting %.0f s to retry: %s", self.config.name, delay, error.cause)
        return delay

    async def _sleep_until_aborted(self, timeout: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._abort_event.wait(), timeout)

    async def _send_with_adaptation(self, request: Request) -> Reply | Rejected:
        """Make one attempt, and resend at once while the server's errors name a parameter that can be changed."""
        adapter = self._adapters[request.thinking, request.temperature]
        for _ in range(_MAX_ADAPTATIONS):
            body = adapter.build_body(request)
            try:
                return await self._send_body(request, body, adapter)
            except APIStatusError as status_error:
                error, message = status_error, self._connection.redact_error(status_error.message)
            cause = f"HTTP {error.status} from {self._connection.endpoint}: {message}"
            if error.is_retryable:
                raise RetryableError(cause, error.retry_delay)
            if error.is_moderation:
                return Reply("", FILTERED)
            if error.status == 400 and "output limit was reached" in error.message:  # OpenAI, if thinking used it up
                return Reply("", LENGTH, token_counts.estimate_prompt_tokens(request), request.max_tokens)
            if hint := self._connection.get_fatal_status_hint(error.normalized_status):
                raise EngineError(f"{hint}. {cause}")
            if adapter.build_body(request) != body:
                continue  # a concurrent request has already adapted the body
            if smaller_request := reduce_max_tokens(request, error.message):
                request = smaller_request
            elif not adapter.adapt_to_error(request, message):
                break
        return Rejected(cause)

    async def _send_body(self, request: Request, body: dict[str, Any], adapter: RequestAdapter) -> Reply | Rejected:
        """Return the reply to `body` with its caveat. A response that is discarded is charged to the budget."""
        reader = ResponseReader(request, self.requires_exact_usage)
        try:
            reply = await (self._read_stream if body.get("stream") else self._read_response)(reader, body)
            if reply.finish_reason != FILTERED:
                adapter.record_success(request, split_thinking(reply))
        except Exception:
            if reader.is_billable:
                self.on_discarded_reply(reader.build_reply())
            raise
        context_length = reply.system_fingerprint == "fp_ollama" and self._connection.ollama_context_length
        is_overflow = context_length and token_counts.exceeds_context(request, reply, context_length)
        if is_overflow or token_counts.is_prompt_truncated(request, reader.prompt_tokens):
            self.on_discarded_reply(reply)
            word_count = token_counts.count_prompt_words(request)
            problem = f"The server shortened a prompt of {word_count} words to {reply.prompt_tokens} tokens"
            return Rejected(f"{problem}. Raise its context length (in Ollama, OLLAMA_CONTEXT_LENGTH)")
        return reply._replace(caveat=adapter.caveat)

    async def _read_stream(self, reader: ResponseReader, body: dict[str, Any]) -> Reply:
        """Read a stream with the calibration for its request, or as that calibration if there is none yet."""
        key = reader.request.thinking, token_counts.get_length_bucket(reader.request)
        async with self._calibration_locks[key]:
            if key not in self._calibrations:
                reply = await self._read_response(reader, body)
                if reply.finish_reason != FILTERED:
                    self._calibrations[key] = reader
                return reply
        reader.calibration = self._calibrations[key]
        return await self._read_response(reader, body)

    async def _read_response(self, reader: ResponseReader, body: dict[str, Any]) -> Reply:
        if self._abort_error:
            raise self._abort_error.with_traceback(None)
        return await reader.read_reply(self._connection, body)
