"""Mock engines and a mock server that answer at once in 150 words, so that only the caller's overhead is timed."""

import json
import re
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import sumprod

from social_balance.config.entries.models import CustomModelConfig
from social_balance.engines.base import Deliver, Engine, Reply, Request
from social_balance.networks.ties import SIGN_NAMES, SIGNS

_STATED_SIGN = re.compile(r"ha(?:ve|s) a (positive|negative|neutral) ")
_SENTENCE = "I weigh what each of them thinks of the others before I decide on this"


def generate_answer(prompt: str) -> str:
    """Return an answer with a pseudorandom sign, so that no run converges and few prompts repeat."""
    number = zlib.adler32(prompt.encode()) * 2654435761 >> 16
    explanation = " ".join(f"{_SENTENCE} {number + n}." for n in range(9))
    return f"My new opinion is {'positive' if number & 64 else 'negative'}. {explanation}"


def generate_heider_answer(prompt: str) -> str:
    """Return the sign of the summed products of the stated paths, or the stated direct tie if that sum is 0."""
    direct, *others = (SIGNS[word] for word in _STATED_SIGN.findall(prompt))
    total = sumprod(others[::2], others[1::2]) or direct
    return f"My new opinion is {SIGN_NAMES[(total > 0) - (total < 0)]}."


class InstantEngine(Engine):
    def __init__(self, entry: CustomModelConfig) -> None:
        self.name = entry.revision

    def generate(self, requests: Sequence[Request], deliver: Deliver) -> None:
        for index, request in enumerate(requests):
            deliver(index, Reply(generate_answer(f"{self.name}{request.prompt}")))


class VagueEngine(InstantEngine):
    """Its answers are too unclear for the grammar, so each needs a judge."""

    def generate(self, requests: Sequence[Request], deliver: Deliver) -> None:
        for index, request in enumerate(requests):
            deliver(index, Reply(generate_answer(request.prompt).replace("My new opinion is", "All told, things look")))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.delay_reply(prompt := body["messages"][-1]["content"])
        message = {"role": "assistant", "content": self.server.answer_prompt(prompt)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        data = json.dumps(
            {"id": "0", "object": "chat.completion", "created": 0, "model": "instant", "choices": [choice]}
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    delay_reply: Callable[[str], None]
    answer_prompt: Callable[[str], str]


@contextmanager
def run_mock_server(
    delay_reply: Callable[[str], None] = lambda prompt: None, answer_prompt: Callable[[str], str] = generate_answer
) -> Iterator[str]:
    """Serve on a loopback port and yield the base URL. `delay_reply` is called with each prompt before its reply."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.delay_reply, server.answer_prompt = delay_reply, answer_prompt
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
