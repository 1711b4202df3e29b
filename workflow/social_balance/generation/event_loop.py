"""The event loop of a job, which runs in a background thread.

The calling thread stays synchronous, so it may already run a loop of its own, as a notebook does. It also executes all
blocking engine calls. Those therefore never delay an HTTP reply, and Ctrl-C interrupts them but not the loop.
"""

import asyncio
import selectors
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any


class _IdleSelector(selectors.DefaultSelector):
    """Wakes one of `waiters`, the most recent, whenever the loop is about to block and no short call is running."""

    def __init__(self) -> None:
        super().__init__()
        self.waiters: list[asyncio.Event] = []
        self.short_call_count = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0 and self.waiters and not self.short_call_count:
            self.waiters.pop().set()
            timeout = 0
        return super().select(timeout)


class BackgroundLoop:
    """An event loop in a daemon thread, with a queue of blocking calls for the calling thread."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._selector = _IdleSelector()
        self._loop = asyncio.SelectorEventLoop(self._selector)
        self._stop_event = asyncio.Event()
        run_loop = partial(asyncio.run, self._stop_event.wait(), loop_factory=lambda: self._loop)
        self._thread = threading.Thread(target=run_loop, name="generation", daemon=True)
        self._thread.start()

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the loop and return its result. Execute queued blocking calls while waiting."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        future.add_done_callback(lambda _: self._calls.put(lambda: None))
        while not future.done():
            self._calls.get()()
        return future.result()

    async def call_blocking[T](self, function: Callable[[], T], is_long: bool = False) -> T:
        """Run `function` in the calling thread. The loop is not idle until it returns, unless `is_long` is set."""
        future: Future[T] = Future()

        def run_function() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self._selector.short_call_count += not is_long
        self._calls.put(run_function)
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._selector.short_call_count -= not is_long

    async def wait_until_idle(self) -> None:
        """Wait until no other task can run, so that all requests of a round can be handled as one batch."""
        self._selector.waiters.append(event := asyncio.Event())
        await event.wait()

    def close(self, cleanups: Iterable[Coroutine[Any, Any, None]]) -> None:
        """Run `cleanups` concurrently, then cancel all other tasks and stop the thread. Queued calls are dropped."""
        # The first task to fail has raised its error in the calling thread. The others would repeat it.
        self._loop.set_exception_handler(lambda loop, context: None)
        try:
            for future in [asyncio.run_coroutine_threadsafe(cleanup, self._loop) for cleanup in cleanups]:
                future.result()
        finally:
            self._loop.call_soon_threadsafe(self._stop_event.set)
            self._thread.join()
