"""Sends attempts to one engine and stores their replies.

One task moves each attempt through three stages: it claims the prompt, reserves budget, and calls the engine. It
handles all waiting attempts as one batch, so an attempt costs only one future.
"""

import asyncio
import errno
import logging
import time
from collections import deque
from collections.abc import Callable, Sized
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from pkgutil import resolve_name
from traceback import format_exception
from typing import Any, Protocol

from social_balance.cache.schema import CacheKey
from social_balance.cache.store import AnswerStore
from social_balance.cache.usage_log import TokenCounts
from social_balance.config.entries.models import ModelConfig
from social_balance.config.secrets import redact_text
from social_balance.engines.base import AsyncEngine, DeviceAllocation, Engine, EngineError, Rejected, Reply, Request
from social_balance.engines.thinking import is_empty_reply, split_thinking
from social_balance.generation.budget import BudgetAccount
from social_balance.generation.claims import POLL_INTERVAL, PromptClaims
from social_balance.generation.event_loop import BackgroundLoop
from social_balance.generation.requests import GenerationRequest
from social_balance.utils.files import hash_value

log = logging.getLogger(__name__)

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_EMPTY_REPLY_MESSAGE = "The engine returned an empty reply, which was not stored. Rerun to request it again"
_STEP_TIMEOUT = 0.01  # seconds for which an engine's `work` may wait for a reply


class JobCallback(Protocol):
    """The job that generates: it counts the requests, from any thread, and knows its hardware."""

    def record_requests(self, entry: ModelConfig, requests: Sized) -> None: ...
    def record_tokens(self, entry: ModelConfig, token_count: int) -> None: ...
    def record_result(self, entry: ModelConfig, result: Reply | Rejected) -> None: ...
    def has_gpu(self) -> bool: ...
    def get_devices(self, entry: ModelConfig) -> DeviceAllocation: ...
    def describe_environment(self) -> dict[str, Any]: ...


@dataclass(slots=True)
class _Attempt:
    request: GenerationRequest
    engine_request: Request
    reservation: TokenCounts | None = None


def _replace_surrogates(reply: Reply) -> Reply:
    """Replace any unpaired surrogate, which a server may send but a UTF-8 file cannot hold."""
    if reply.text.isascii() and reply.thinking.isascii() and reply.raw_text.isascii():
        return reply
    texts = reply.text, reply.thinking, reply.raw_text
    text, thinking, raw_text = (text.encode(errors="replace").decode() for text in texts)
    return reply._replace(text=text, thinking=thinking, raw_text=raw_text)


@dataclass
class Dispatcher:
    """The engine of one model in one job. `entry` is resolved to an exact model."""

    entry: ModelConfig
    store: AnswerStore
    loop: BackgroundLoop
    job: JobCallback
    devices: DeviceAllocation
    account: BudgetAccount

    def __post_init__(self) -> None:
        self._claims = PromptClaims(self.store.root / "claims" / hash_value(self.store.model))
        self._futures: dict[str, asyncio.Future[None]] = {}  # of all unfinished attempts, by lookup key
        self._unclaimed: dict[str, _Attempt] = {}
        self._unreserved: deque[_Attempt] = deque()
        self._submitted: dict[str, _Attempt] = {}  # to a blocking engine
        self._delivered: deque[str] = deque()  # the keys of `_submitted` that have a result
        self._server_tasks: set[asyncio.Task[None]] = set()
        self._task: asyncio.Task[None] | None = None
        self._wakeup = asyncio.Event()
        self._failure: Exception | None = None
        self._rejections: dict[CacheKey, str] = {}  # these requests are not sent again in this job
        self._last_event_time = 0.0  # when the engine became busy or last replied

    @cached_property
    def _engine(self) -> Engine:
        try:
            engine_class = resolve_name(self.entry.engine_class)
        except (ImportError, AttributeError) as error:
            raise EngineError(
                f"Engine '{self.entry.engine}' cannot be imported: {error}. Run `make setup` (for vLLM, "
                "`make setup VLLM=1`), or install the package's extra of that name"
            ) from None
        engine: Engine = engine_class(self.entry)
        engine.devices, engine.requires_exact_usage = self.devices, bool(self.account.limits)
        engine.on_discarded_reply = partial(self.account.charge_discarded, self.entry)
        engine.on_step = partial(self.job.record_tokens, self.entry)
        return engine

    async def call_engine[T](self, function: Callable[[Engine], T], is_long: bool = False) -> T | None:
        """Run `function` on the engine in the calling thread. Return None if the engine fails or has already failed."""

        def call_unless_failed() -> T | None:
            try:
                return None if self._failure else function(self._engine)
            except Exception as error:
                self._set_failure(error)
                return None

        return await self.loop.call_blocking(call_unless_failed, is_long)

    def submit_attempt(self, request: GenerationRequest, max_tokens: int) -> asyncio.Future[None]:
        """Return a future for the end of the next attempt at the prompt. Equal prompts share that attempt.

        Raises:
            EngineError: The engine has failed or has rejected `request`, or the budget did not cover it.
        """
        self._raise_if_failed()
        if self._rejections and request.cache_key in self._rejections:
            raise EngineError(self._rejections[request.cache_key])
        if (key := request.lookup_key) not in self._futures:
            self._futures[key] = asyncio.Future()
            self._task = self._task or asyncio.create_task(self._dispatch_attempts())
            self._wakeup.set()
        elif request.stop_condition or not (key in self._unclaimed and self._unclaimed[key].request.stop_condition):
            return self._futures[key]
        # A request for a complete answer replaces an unclaimed one for the verdict, since its reply serves both.
        self._unclaimed[key] = _Attempt(request, request.to_engine_request(max_tokens))
        return self._futures[key]

    def _finish_attempt(self, key: str) -> None:
        self._claims.release_claim(key)
        if not (future := self._futures.pop(key)).cancelled():
            future.set_result(None)

    async def _dispatch_attempts(self) -> None:
        while self._futures:
            await self.loop.wait_until_idle()
            self._wakeup.clear()
            try:
                self._claim_prompts()
                batch = self._reserve_budget()
                if isinstance(self._engine, AsyncEngine):
                    for attempt in batch:
                        self._server_tasks.add(task := asyncio.create_task(self._send_to_server(self._engine, attempt)))
                        task.add_done_callback(self._server_tasks.discard)
                elif batch or self._submitted:
                    await self._step_engine(batch)
                    continue
            except Exception as error:
                self._abort_requests(error)
            # Other jobs release claims and reservations without notice, so those are polled.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wakeup.wait(), POLL_INTERVAL)
        self._task = None

    def _claim_prompts(self) -> None:
        """Claim the prompts that no other job has claimed, and finish the attempts that are no longer needed."""
        keys = list(self._unclaimed)
        if keys and not self._failure:
            keys = self._claims.acquire_claims(keys)
            self.store.refresh_index()
        for key in keys:
            # Another job may have stored a reply since the attempt was submitted.
            attempt, records = self._unclaimed.pop(key), self.store.find_records(key)
            missing_limit = attempt.request.select_attempts(records) if records else 0
            if isinstance(missing_limit, int) and missing_limit <= attempt.engine_request.max_tokens:
                self._unreserved.append(attempt)
            else:
                self._finish_attempt(key)

    def _reserve_budget(self) -> list[_Attempt]:
        """Return the claimed attempts that the budget covers now. Reject all of them if it never will."""
        if not self._unreserved:
            return []
        try:
            self._raise_if_failed()
            reservations = self.account.reserve_tokens(self.entry, (item.engine_request for item in self._unreserved))
        except Exception as error:
            if not isinstance(error, EngineError):
                self._set_failure(error)
            while self._unreserved:
                request = self._unreserved.popleft().request
                self._rejections[request.cache_key] = str(error)
                self._finish_attempt(request.lookup_key)
            return []
        batch = [self._unreserved.popleft() for _ in reservations]
        for attempt, reservation in zip(batch, reservations, strict=True):
            attempt.reservation = reservation
        if not (self._submitted or self._server_tasks):
            self._last_event_time = time.monotonic()
        if batch:
            self.job.record_requests(self.entry, batch)
        return batch

    async def _send_to_server(self, engine: AsyncEngine, attempt: _Attempt) -> None:
        try:
            self._raise_if_failed()
            result = await engine.generate_reply(attempt.engine_request)
        except Exception as error:
            self._abort_requests(error)
            result = Rejected(str(self._failure))
        try:
            self._record_result(attempt, result)
        except Exception as error:
            self._abort_requests(error)
        self._finish_attempt(attempt.request.lookup_key)
        if self._unreserved:
            self._wakeup.set()

    async def _step_engine(self, batch: list[_Attempt]) -> None:
        """Submit `batch` to a blocking engine, and step that until the loop has work to do."""
        undelivered = dict(enumerate(batch))
        self._submitted |= {attempt.request.lookup_key: attempt for attempt in batch}

        def deliver_result(index: int, result: Reply | Rejected) -> None:
            """Store `result` in the delivering thread, so that it survives a crash of the engine."""
            if not (attempt := undelivered.pop(index, None)):
                raise EngineError(f"The engine called deliver({index}, ...) twice, or for an index outside its batch")
            try:
                self._record_result(attempt, result)
            finally:
                self._delivered.append(attempt.request.lookup_key)

        def run_steps(engine: Engine) -> bool:
            if batch:
                engine.submit([attempt.engine_request for attempt in batch], deliver_result)
            deadline = time.monotonic() + POLL_INTERVAL
            while engine.work(_STEP_TIMEOUT):
                if self._delivered or self._wakeup.is_set() or time.monotonic() > deadline:
                    return True
            return False

        is_busy = await self.call_engine(run_steps, is_long=True)
        while self._delivered:
            del self._submitted[key := self._delivered.popleft()]
            self._finish_attempt(key)
        while self._submitted and not is_busy:
            key, attempt = self._submitted.popitem()
            self._finish_attempt(key)
            self._record_result(attempt, Rejected("The engine returned without calling `deliver` for a request"))

    def _record_result(self, attempt: _Attempt, result: Reply | Rejected) -> None:
        """Charge `result` to the budget, and store it if it is a valid reply."""
        self.account.settle_request(self.entry, attempt.engine_request, attempt.reservation, result)
        self.job.record_result(self.entry, result)
        key, max_tokens = attempt.request.cache_key, attempt.engine_request.max_tokens
        if isinstance(result, Rejected):
            self._rejections[key] = redact_text(result.cause, dict(self.entry))
            return
        reply = split_thinking(_replace_surrogates(result))
        if is_empty_reply(reply) and not (reply.thinking or self.entry.local):
            self._rejections[key] = _EMPTY_REPLY_MESSAGE
            return
        if max_tokens != key.max_tokens:
            key = key._replace(max_tokens=max_tokens)
        previous_time, self._last_event_time = self._last_event_time, time.monotonic()
        seconds = self._last_event_time - previous_time
        self.store.add_record(key, attempt.request.lookup_key, reply, seconds, self.job.describe_environment)

    def _set_failure(self, error: Exception) -> None:
        """Keep the first error. As an EngineError it stops only this model; a full disk stops the job."""
        if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
            self._failure = error
        elif not self._failure:
            config = dict(self.entry)
            log.debug("The engine stopped\n%s", redact_text("".join(format_exception(error)), config))
            message = str(error) if isinstance(error, EngineError) else f"{type(error).__name__}: {error}"
            self._failure = EngineError(redact_text(message, config))

    def _raise_if_failed(self) -> None:
        if self._failure:
            raise copy(self._failure)  # one instance would collect the traceback of every request

    def _abort_requests(self, error: Exception) -> None:
        self._set_failure(error)
        if isinstance(engine := vars(self).get("_engine"), AsyncEngine):
            engine.abort_queued(EngineError(str(self._failure)))

    async def drain_requests(self) -> None:
        """Send no further request, and wait until the replies that a server is already generating are stored."""
        self._failure = self._failure or EngineError("The job has ended")
        if isinstance(engine := vars(self).get("_engine"), AsyncEngine):
            self._abort_requests(self._failure)
            if self._server_tasks:
                log.info("Storing the replies in flight before exiting. Ctrl-C discards them")
                await asyncio.wait(self._server_tasks)
            await engine.close_connections()

    def close(self) -> None:
        """Release the engine and the claims. Call this after the event loop has stopped."""
        if "_engine" in vars(self):
            self._engine.close()
        self.account.flush_usage()
        self._claims.close()
