"""Mock models: an in-process engine, and a server that implements OpenAI's chat API."""

import json
import os
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from social_balance.engines.base import Engine, EngineError, Reply


def generate_answer(prompt, seed=None, refusals=0.0):
    """Return an arbitrary but deterministic answer. The fraction `refusals` of all prompts get no verdict."""
    rng = random.Random(f"{prompt}{seed}")
    if rng.random() < refusals:
        return "I would rather not say."
    sign = rng.choice(["positive", "positive", "positive", "negative", "negative", "neutral"])
    return f"New opinion: {sign}. {rng.choice(['It eases my Cognitive  dissonance.', 'We recognitive.'])}"


class MockEngine(Engine):
    """Answers with `generate_answer`.

    Options:
        refusals: The fraction of answers without a verdict.
        say: A constant answer.
        fail: The message of an EngineError to raise.
        hold: Seconds to sleep before each batch.
        record: A file to which each batch's devices, start time, end time and size are appended.
    """

    def __init__(self, entry):
        self.options = entry.options

    def generate(self, requests, deliver):
        options, start_time = self.options, time.time()
        if "fail" in options:
            raise EngineError(options["fail"])
        time.sleep(options.get("hold", 0))
        for index, request in enumerate(requests):
            seed = request.seed if request.temperature else request.system
            text = options.get("say") or generate_answer(request.prompt, seed, options.get("refusals", 0))
            deliver(index, Reply(text, "stop", len(request.prompt.split()), len(text.split())))
        if "record" in options:
            with open(options["record"], "a") as file:
                batch = [os.environ["CUDA_VISIBLE_DEVICES"], start_time, time.time(), len(requests)]
                file.write(json.dumps(batch) + "\n")


class MockChatServer(ThreadingHTTPServer):
    """A chat server on loopback. `fault(body)` may return (status, headers, payload), "drop" or "hang"."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.answered, self.keys, self.paths = [], [], set(), set()
        self.models = []
        self.fault = lambda body: None
        self.answer = lambda body: generate_answer(body["messages"][-1]["content"], body.get("seed"))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Ignore connection errors, since tests kill their clients."""


class MockChatHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send_payload(self, status, headers, payload):
        data = payload.encode() if isinstance(payload, str) else json.dumps(payload).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def do_HEAD(self):
        """Mock the model hub, where every model is missing or gated."""
        is_gated = "gated" in self.path
        self.send_response(403 if is_gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if is_gated else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        if self.path.endswith("/v1/models"):
            self.send_payload(200, {}, {"data": self.server.models})
        else:
            self.do_HEAD()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.paths.add(self.path)
        self.server.keys.add(self.headers["Authorization"])
        fault = self.server.fault(body)
        if fault in ("drop", "hang"):
            time.sleep(2 * (fault == "hang"))
            self.close_connection = True
            return
        if fault:
            self.send_payload(*fault)
            return
        text = self.server.answer(body)
        self.server.answered.append(body["messages"][-1]["content"])
        if body.get("stream"):
            deltas = [({"content": word + " "}, None) for word in text.split(" ")] + [({}, "stop")]
            events = [
                json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
                for delta, reason in deltas
            ]
            self.send_payload(
                200,
                {"Content-Type": "text/event-stream"},
                "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]),
            )
        else:
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self.send_payload(200, {}, {"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 10}})
