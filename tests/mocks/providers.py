"""Mocks of hosted APIs on loopback. Each accepts parameters and formats errors as its provider does."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "sk-not-for-any-file"
ANSWER = "Positive. We share a friend, and that is reason enough for me."
THINKING = "Negative, perhaps? Let me see."
TEMPLATE_TOKENS = 7
COMMON_PARAMETERS = {"model", "messages", "temperature", "top_p", "max_tokens", "stream"}
PENALTIES = {"presence_penalty", "frequency_penalty"}


def build_error(status, message, headers=None, **fields):
    return status, headers or {}, {"error": {"message": message, **fields}}


class Provider(ThreadingHTTPServer):
    """Accepts any parameter and never thinks.

    `fault(body)` may return a finish reason, or a response as (status, headers, payload). A payload that is an iterator
    of bytes is sent as it is.
    """

    request_queue_size = 256
    path, query = "/v1", ""
    key = None
    thinking_token_count = len(THINKING.split())
    chunk_delay = 0  # seconds between the chunks of a stream

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.path}{self.query}"
        self.requests, self.headers, self.answered, self.usages = [], [], [], []
        self.fault = lambda body: None
        self.answer = lambda body: ANSWER
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, request, client_address):
        """Ignore clients that close a stream early."""

    def list_models(self):
        return build_error(404, "Not found")

    def has_key(self, headers):
        return not self.key or headers["Authorization"] == f"Bearer {self.key}"

    def validate_body(self, body):
        return None

    def is_thinking(self, body):
        return False

    def build_thinking(self):
        """Return the message fields that carry the thinking."""
        return {"reasoning_content": THINKING}

    def build_content(self, text):
        return {"content": text}

    def get_identity(self, body):
        return {"model": f"{body['model']}-0125", "system_fingerprint": "fp_1"}

    def prompt_tokens(self, body):
        return sum(len(message["content"].split()) for message in body["messages"]) + TEMPLATE_TOKENS

    def build_usage(self, prompt, answer, thinking):
        details = {"completion_tokens_details": {"reasoning_tokens": thinking}}
        return {"prompt_tokens": prompt, "completion_tokens": answer + thinking} | details

    def should_stream_usage(self, body):
        return body.get("stream_options", {}).get("include_usage")


class OpenAI(Provider):
    """A reasoning model. It reports one invalid parameter at a time, and hides its thinking."""

    key = API_KEY
    parameters = COMMON_PARAMETERS | PENALTIES | {"seed", "stream_options", "max_completion_tokens", "reasoning_effort"}

    def validate_body(self, body):
        unknown = [key for key in body if key not in self.parameters]
        unknown += [f"stream_options.{key}" for key in body.get("stream_options", {}) if key != "include_usage"]
        if unknown:
            return build_error(400, f"Unknown parameter: '{unknown[0]}'.", param=unknown[0], code="unknown_parameter")
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported with this model."
            return build_error(400, f"{message} Use 'max_completion_tokens' instead.", param="max_tokens")
        if self.is_thinking(body) and (unsupported := body.keys() & (PENALTIES | {"top_p"})):
            return build_error(400, f"Unsupported parameter: '{min(unsupported)}' is not supported with this model.")
        if self.is_thinking(body) and body.get("temperature", 1) != 1:
            message = f"Unsupported value: 'temperature' does not support {body['temperature']} with this model."
            return build_error(400, f"{message} Only the default (1) value is supported.", param="temperature")
        return None

    def is_thinking(self, body):
        return body.get("reasoning_effort") != "none"

    def build_thinking(self):
        return {}


class Azure(OpenAI):
    path, query = "/openai/deployments/mine", "?api-version=2024-10-21"

    def has_key(self, headers):
        return headers["api-key"] == self.key

    def validate_body(self, body):
        if unknown := sorted(body.keys() - self.parameters):
            return build_error(400, f"Unrecognized request arguments supplied: {', '.join(unknown)}")
        return super().validate_body(body)


class Anthropic(Provider):
    """Ignores unknown parameters, including `reasoning_effort`, and gives no separate count of its hidden thinking."""

    key = API_KEY

    def validate_body(self, body):
        if "temperature" in body and "top_p" in body:
            return build_error(
                400, "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
            )
        if self.is_thinking(body):
            if "budget_tokens" not in body["thinking"]:
                return build_error(400, "thinking.enabled.budget_tokens: Field required")
            if not 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]:
                return build_error(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
            if body.get("temperature", 1) != 1:
                return build_error(400, "`temperature` may only be set to 1 when thinking is enabled.")
        return None

    def is_thinking(self, body):
        return body.get("thinking", {}).get("type") == "enabled"

    def build_thinking(self):
        return {}

    def build_usage(self, prompt, answer, thinking):
        return {"prompt_tokens": prompt, "completion_tokens": answer + thinking}


class AdaptiveAnthropic(Anthropic):
    """A model that accepts only adaptive thinking."""

    def validate_body(self, body):
        if body.get("thinking", {}).get("type") == "enabled":
            message = '"thinking.type.enabled" is not supported for this model.'
            return build_error(400, f'{message} Use "thinking.type.adaptive" and "output_config.effort".')
        return None

    def is_thinking(self, body):
        return body.get("thinking", {}).get("type") == "adaptive"


class Gemini(Provider):
    key, path = API_KEY, "/v1beta/openai/"
    parameters = COMMON_PARAMETERS | {"stream_options", "reasoning_effort", "presence_penalty"}

    def validate_body(self, body):
        lines = [f'Invalid JSON payload received. Unknown name "{key}": Cannot find field.' for key in body]
        lines = [line for line, key in zip(lines, body, strict=True) if key not in self.parameters]
        if "continuous_usage_stats" in body.get("stream_options", {}):
            lines.append('Invalid JSON payload received. Unknown name "continuous_usage_stats": Cannot find field.')
        return lines and (400, {}, [{"error": {"code": 400, "message": "\n".join(lines)}}])

    def is_thinking(self, body):
        return body.get("reasoning_effort") != "none"

    def build_thinking(self):
        return {}

    def build_usage(self, prompt, answer, thinking):
        return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer + thinking}


class OpenRouter(Provider):
    key, path = API_KEY, "/api/v1"

    def validate_body(self, body):
        has_both = "reasoning" in body and "reasoning_effort" in body
        return has_both and build_error(400, 'Only one of "reasoning" and "reasoning_effort" may be provided', code=400)

    def is_thinking(self, body):
        return body.get("reasoning_effort") != "none"

    def build_thinking(self):
        return {"reasoning": THINKING}

    def get_identity(self, body):
        return super().get_identity(body) | {"provider": "Somebody"}


class DeepSeek(Provider):
    key, path = API_KEY, ""

    def validate_body(self, body):
        if body.get("reasoning_effort") == "none":
            message = "reasoning_effort: unknown variant `none`, expected one of `low`, `medium`, `high`, `max`"
            return build_error(400, f"Failed to deserialize the JSON body into the target type: {message}")
        return None

    def is_thinking(self, body):
        return body.get("thinking", {}).get("type") != "disabled"


class Mistral(Provider):
    key = API_KEY
    parameters = COMMON_PARAMETERS | PENALTIES | {"random_seed", "reasoning_effort"}

    def validate_body(self, body):
        errors = [
            {"type": "extra_forbidden", "loc": ["body", key], "msg": "Extra inputs are not permitted", "input": value}
            for key, value in body.items()
            if key not in self.parameters
        ]
        if body.get("reasoning_effort", "none") not in ("none", "high"):
            errors.append(
                {"type": "enum", "loc": ["body", "reasoning_effort"], "msg": "Input should be 'none' or 'high'"}
            )
        return errors and (422, {}, {"object": "error", "message": {"detail": errors}, "param": None})

    def is_thinking(self, body):
        return body.get("reasoning_effort") == "high"

    def build_thinking(self):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": THINKING}]}]}

    def build_content(self, text):
        return {"content": [{"type": "text", "text": text}]}

    def should_stream_usage(self, body):
        return True


class LlamaCpp(Provider):
    def is_thinking(self, body):
        return body.get("chat_template_kwargs", {}).get("enable_thinking", True)


class SelfServedKimi(Provider):
    def is_thinking(self, body):
        return body.get("chat_template_kwargs", {}).get("thinking", True)


class XAI(Provider):
    """Names a rejected parameter in camelCase."""

    key = API_KEY

    def validate_body(self, body):
        for key, name in {"presence_penalty": "presencePenalty", "frequency_penalty": "frequencyPenalty"}.items():
            if key in body:
                return 400, {}, {"code": "invalid-argument", "error": f"Model m does not support parameter {name}."}
        return None

    def is_thinking(self, body):
        return body.get("reasoning_effort") != "none"


PROVIDERS = [OpenAI, Azure, Anthropic, AdaptiveAnthropic, Gemini, OpenRouter, DeepSeek, Mistral, XAI]
PROVIDERS += [LlamaCpp, SelfServedKimi]


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_payload(self, status, headers, payload):
        if isinstance(payload, Iterator):
            self.send_headers(status, {"Content-Type": "application/json", "Connection": "close"} | headers)
            return self.wfile.writelines(payload)
        data = json.dumps(payload).encode()
        self.send_headers(status, {"Content-Type": "application/json", "Content-Length": len(data)} | headers)
        return self.wfile.write(data)

    def do_GET(self):
        self.send_payload(*self.server.list_models())

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.headers.append(self.headers)
        if self.path != f"{server.path.rstrip('/')}/chat/completions{server.query}":
            return self.send_payload(*build_error(404, f"Cannot POST {self.path}"))
        if not server.has_key(self.headers):
            return self.send_payload(*build_error(401, f"Incorrect API key provided: {self.headers['Authorization']}"))
        if isinstance(fault := server.validate_body(body) or server.fault(body), tuple):
            return self.send_payload(*fault)
        limit, is_thinking = body.get("max_tokens") or body["max_completion_tokens"], server.is_thinking(body)
        thinking_tokens, words = server.thinking_token_count if is_thinking else 0, server.answer(body).split(" ")
        finish_reason = fault or ("length" if thinking_tokens + len(words) > limit else "stop")
        words = words[: limit - thinking_tokens]
        usage = server.build_usage(server.prompt_tokens(body), len(words), thinking_tokens)
        server.answered.append(body)
        server.usages.append(usage)
        thinking = server.build_thinking() if is_thinking else {}
        if body.get("stream"):
            deltas = [thinking, *(server.build_content(f"{word} ") for word in words)]
            return self.send_stream(body, deltas, finish_reason, usage)
        message = server.build_content(" ".join(words))
        message |= {key: value + message[key] if key in message else value for key, value in thinking.items()}
        choices = [{"message": message, "finish_reason": finish_reason}]
        return self.send_payload(200, {}, server.get_identity(body) | {"choices": choices, "usage": usage})

    def send_stream(self, body, deltas, finish_reason, usage):
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"delta": {}, "finish_reason": finish_reason}]})
        chunks += [{"choices": [], "usage": usage}] if self.server.should_stream_usage(body) else []
        self.send_headers(200, {"Content-Type": "text/event-stream", "Connection": "close"})
        with suppress(OSError):
            for chunk in chunks:
                self.wfile.write(f"data: {json.dumps(self.server.get_identity(body) | chunk)}\n\n".encode())
                time.sleep(self.server.chunk_delay)
            self.wfile.write(b": a comment\n\ndata: [DONE]\n\n")
