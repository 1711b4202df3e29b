"""The interface that every engine implements. docs/architecture.md shows how to write a custom engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

Messages = list[dict[str, str]]
Choices = tuple[tuple[str, ...], ...]  # for each choice, its spellings in lower case

# The date that a local model's chat template is given. The real date would change its answers from day to day.
TEMPLATE_DATE = date(2026, 1, 1)

# The values of `Reply.finish_reason`. Engines map a server's own values to these.
STOP = "stop"  # the model ended the reply
LENGTH = "length"  # truncated at `max_tokens`
VERDICT = "verdict"  # stopped by `Request.stop_condition`
FILTERED = "content_filter"  # withheld by the provider


def chat(prompt: str, system: str | None = None) -> Messages:
    """Return the messages of a single-turn chat."""
    user = {"role": "user", "content": prompt}
    return [{"role": "system", "content": system}, user] if system else [user]


class Request(NamedTuple):
    """Chat messages and the parameters for sampling their reply."""

    messages: Messages
    max_tokens: int = 512  # for thinking and answer together
    temperature: float = 0.0
    seed: int = 0
    # Called with the answer so far, without its thinking. If it returns True, the engine may stop generating.
    stop_condition: Callable[[str], bool] | None = None
    thinking: str = "auto"  # as the config key of that name
    spare_tokens: int = 0  # by how much the engine may lower `max_tokens` to fit the model's context
    priority: int = 0  # among requests that are queued for a server, the highest is sent first
    choices: Choices = ()  # a local engine reports their probabilities at the first one that the answer contains

    @property
    def prompt(self) -> str:
        return self.messages[-1]["content"]

    @property
    def system(self) -> str | None:
        return self.messages[0]["content"] if self.messages[0]["role"] == "system" else None


class Reply(NamedTuple):
    """The model's output for one request, with its token usage and its origin."""

    text: str  # the answer, without its thinking
    finish_reason: str = STOP
    prompt_tokens: int = 0
    answer_tokens: int = 0  # includes `thinking_tokens`
    thinking: str = ""
    thinking_tokens: int = 0  # a server may report these without returning the thinking
    model: str = ""  # this and the next two are as the server reported them
    provider: str = ""
    system_fingerprint: str = ""
    shown: str = ""  # the prompt in its chat template, if the engine applies that itself
    caveat: str = ""  # one sentence on how the engine had to deviate from the request
    chosen: int = 0  # the index in `Request.choices` of the first choice that the text contains
    chosen_at: int = 0  # its character offset in the text
    chances: Sequence[float] = ()  # the probability of each choice at that offset
    raw_text: str = ""  # the text as generated, before thinking was split from it, if that differs from `text`


@dataclass(frozen=True)
class Rejected:
    """The result of a request that cannot be answered. The engine can still serve other requests."""

    cause: str


class EngineError(Exception):
    """A failure that a retry would not fix. Raised by an engine, it stops the model. The message says what to do."""


Deliver = Callable[[int, Reply | Rejected], None]


class DeviceAllocation(NamedTuple):
    """The GPUs that a job allocates to one of its models."""

    device_ids: tuple[int, ...] = ()  # indices into the job's visible devices
    memory_fraction: float | None = None  # of each device's memory; None if the job has no other local model


class Engine:
    """Answers batches of requests. A subclass is constructed with its config entry, and loads weights on first use."""

    # The client sets these four attributes before the first request.
    devices = DeviceAllocation()
    requires_exact_usage = False  # True if a budget depends on the token counts of the replies
    # Call this with an attempt that may be billed but is not delivered. It raises if the budget allows no retry.
    on_discarded_reply: Callable[[Reply], None] = staticmethod(lambda reply: None)
    # A local engine calls this once it is loaded, and after each step with the number of new tokens.
    on_step: Callable[[int], None] = staticmethod(lambda token_count: None)

    def generate(self, requests: Sequence[Request], deliver: Deliver) -> None:
        """Call `deliver(index, result)` once per request, as soon as its result is known."""
        raise NotImplementedError

    def submit(self, requests: Sequence[Request], deliver: Deliver) -> None:
        """Accept requests as `generate` does, but optionally leave them queued for `work`."""
        self.generate(requests, deliver)

    def work(self, timeout: float) -> bool:
        """Run one decode step, or wait up to `timeout` seconds for a reply. Return True if requests remain."""
        return False

    def check(self, request: Request) -> Rejected | None:
        """Return why `request` would be rejected, if that is known without loading the weights."""
        return None

    def thinks(self, request: Request) -> bool | None:
        """Return whether the model will think before it answers, or None if only a reply can tell."""
        return None

    def close(self) -> None:
        """Stop any process that the engine started."""


class ContinuousEngine(Engine):
    """An engine with continuous batching: it accepts new requests between the steps of `work`."""

    def submit(self, requests: Sequence[Request], deliver: Deliver) -> None:
        raise NotImplementedError

    def generate(self, requests: Sequence[Request], deliver: Deliver) -> None:
        self.submit(requests, deliver)
        while self.work(1):
            pass


class AsyncEngine(Engine):
    """An engine that waits on the network. Its coroutines and `abort_queued` run on the client's event loop."""

    async def generate_reply(self, request: Request) -> Reply | Rejected:
        """Return the result of one request. Raise EngineError if no further request can be served."""
        raise NotImplementedError

    def abort_queued(self, error: EngineError) -> None:
        """Send nothing more: queued requests, retries and later calls raise `error`. Sent requests still finish."""

    async def close_connections(self) -> None:
        """Close the connections that `generate_reply` opened."""
