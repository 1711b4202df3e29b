"""Custom engines for the tests of the generation client."""

import os
import random
import re
from functools import partial

from mocks.engines import generate_answer
from social_balance.engines.base import ContinuousEngine, Engine, Reply


def build_entry(engine_class, **config):
    return {"engine": "custom", "name": f"{__name__}:{engine_class.__name__}", "repeat_check": 0, **config}


class TruncatingEngine(Engine):
    """Replies with `script(request)`, one token per word, truncated at `max_tokens`. It records its requests."""

    script, requests, batch_sizes = None, [], []

    def __init__(self, entry):
        pass

    @classmethod
    def set_script(cls, script):
        cls.script, cls.requests, cls.batch_sizes = script, [], []

    def generate(self, requests, deliver):
        self.batch_sizes.append(len(requests))
        for index, request in enumerate(requests):
            self.requests.append(request)
            words = TruncatingEngine.script(request).split(" ")
            kept = words[: request.max_tokens]
            deliver(index, Reply(" ".join(kept), "stop" if kept == words else "length", 10, len(kept)))


class ShufflingEngine(ContinuousEngine):
    """Answers one random queued request per step. `options.seed` seeds the order."""

    def __init__(self, entry):
        self.rng, self.queue = random.Random(entry.options["seed"]), []

    def submit(self, requests, deliver):
        self.queue += [(request, partial(deliver, index)) for index, request in enumerate(requests)]

    def thinks(self, request):
        return False

    def work(self, timeout):
        if self.queue:
            request, deliver = self.queue.pop(self.rng.randrange(len(self.queue)))
            text = generate_answer(request.prompt, request.seed if request.temperature else request.system)
            deliver(Reply(text, "stop", 50, 10))
        return bool(self.queue)


class AlwaysBusyEngine(ShufflingEngine):
    """Reports remaining requests even after its last reply."""

    def work(self, timeout):
        super().work(timeout)
        return True


class CrashingEngine(Engine):
    """Ends the process, without any cleanup, after it has delivered `CRASH_AFTER` (a variable) replies."""

    def __init__(self, entry):
        pass

    def generate(self, requests, deliver):
        for index in range(len(requests)):
            if str(index) == os.environ.get("CRASH_AFTER"):
                os._exit(1)
            deliver(index, Reply("Positive."))


class ExplainingEngine(Engine):
    """Generates word by word. The fraction `options.late` of its answers mention trust and end with their verdict."""

    def __init__(self, entry):
        self.late_fraction = entry.options.get("late", 0.2)

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            rng = random.Random(f"{request.prompt}{request.seed}")
            verdict = f"My new opinion is {rng.choice(['positive', 'positive', 'negative'])}."
            filler = "There is much to weigh here. " * 10
            suffix = rng.choice(["", "", "", f"My opinion is positive. {verdict}"])
            is_late = rng.random() < self.late_fraction
            text = f"I value trust. {filler}{verdict}" if is_late else f"{verdict} {filler}{suffix}"
            words, finish_reason = re.findall(r"\S+\s*", text), "stop"
            for count in range(1, len(words) + 1):
                if count == request.max_tokens or (
                    request.stop_condition and request.stop_condition("".join(words[:count]))
                ):
                    words, finish_reason = words[:count], "length" if count == request.max_tokens else "verdict"
                    break
            deliver(index, Reply("".join(words), finish_reason, 100, len(words)))
