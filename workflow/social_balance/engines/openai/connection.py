"""The HTTP connection to one server: its URL, API key and proxy, and its errors, classified and without secrets."""

import ipaddress
import json
import logging
import math
import os
import re
import socket
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit

import httpx2

from social_balance.config.entries.models import ServedModelConfig
from social_balance.config.secrets import redact_text, redact_url
from social_balance.engines.base import EngineError

_OPENAI_URL = httpx2.URL("https://api.openai.com")
_OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}  # and their variables
_MAX_ERROR_LENGTH = 500  # characters
# The names that vLLM, llama.cpp, Ollama, OpenRouter, Mistral and Groq give a model's context length.
_CONTEXT_KEYS = ("max_model_len", "n_ctx", "n_ctx_train", "context_length", "max_context_length", "context_window")

_MODERATION = r"(?i)content.?(filter|policy|management|exists)|moderation|flagged_input|was flagged|data.?inspection"
_OUTAGE = r"(?i)(un|not )available|unreachable|be reached|outage|timed? ?out|is (\w+ )?down"
_OUTAGE += r"|(service|server|internal|upstream|connection) (error|fail)"
_TEMPORARY_FAILURE = r"(?i)temporar|overloaded|(try again|retry) (later|shortly)"
# Some providers report an invalid key or an empty account as 400 or 429.
_INVALID_KEY = r"valid API key|API key not valid|API_KEY_INVALID|Incorrect API key"
_NO_CREDIT = r"insufficient_quota|credit balance is too low"
_RETRYABLE_STATUSES = (408, 409, 429)  # and every 5xx
# Matches "retry-after-ms: 250", "retryDelay: '17s'", "retry after 20 seconds" and "try again in 1m30.5s".
_RETRY_DELAY = r"(?:retry|try again)[ _-]?(?:after|delay|in)([\w-]*)\W+(?:seconds\W+)?((?:\d[\d.]* ?[a-z]* ?)+)"
_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "m": 60, "h": 3600, "": 1}

# At INFO level, httpx2 logs each request's full URL, which may contain a key.
logging.getLogger("httpx2").setLevel(logging.WARNING)


@dataclass
class RetryableError(Exception):
    """A failed attempt that may succeed if it is repeated."""

    cause: str
    retry_delay: float = 0  # the seconds that the server asked to wait
    max_attempts: float = math.inf  # applies if it is lower than `retries` allows


@dataclass
class APIStatusError(Exception):
    """An error response, sent with an HTTP error status or inside a 200 response."""

    status: int
    payload: Any
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def message(self) -> str:
        """The server's explanation, extracted from the lists and objects that providers wrap it in."""
        error = self.payload[0] if isinstance(self.payload, list) and self.payload else self.payload
        error = error.get("error") or error if isinstance(error, dict) else error
        if isinstance(error, dict) and isinstance(message := error.get("message"), str):
            # OpenRouter forwards the upstream provider's error in `metadata`.
            upstream_error = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
            parameter = f"('{error['param']}')" if error.get("param") and str(error["param"]) not in message else None
            return " ".join(str(part) for part in (message, upstream_error, parameter) if part)
        return error if isinstance(error, str) else json.dumps(error)

    @property
    def normalized_status(self) -> int:
        """The status that most providers send for this error."""
        text = str(self.payload)
        return 402 if re.search(_NO_CREDIT, text) else 401 if re.search(_INVALID_KEY, text) else self.status

    @property
    def is_moderation(self) -> bool:
        return self.status in (400, 403) and bool(re.search(_MODERATION, str(self.payload)))

    @property
    def is_retryable(self) -> bool:
        if self.is_moderation and re.search(_OUTAGE, self.message):
            return True
        if self.normalized_status == 400 or self.is_moderation:
            return bool(re.search(_TEMPORARY_FAILURE, self.message))
        # OpenRouter sends 402 with Retry-After while requests in flight reserve all of the credit.
        is_credit_reserved = self.status == 402 and "retry-after" in self.headers
        return self.normalized_status in _RETRYABLE_STATUSES or self.status >= 500 or is_credit_reserved

    @property
    def retry_delay(self) -> float:
        """The longest delay in seconds that a header or the body asks for, or 0."""
        with suppress(ValueError):
            return parsedate_to_datetime(self.headers.get("retry-after", "")).timestamp() - time.time()
        delays = [0.0]
        for suffix, duration in re.findall(_RETRY_DELAY, f"{dict(self.headers)} {self.payload}".lower()):
            default_unit = "ms" if suffix.endswith(("ms", "millis")) else ""
            parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|milli|m|h|)", duration)
            delays.append(sum(float(number) * _UNIT_SECONDS[unit or default_unit] for number, unit in parts))
        return max(delays)


def is_loopback(host: str) -> bool:
    """Return True if `host` is this machine, in any spelling that the resolver accepts."""
    if f".{host.rstrip('.')}".endswith(".localhost"):
        return True
    with suppress(OSError):
        addresses = [ipaddress.ip_address(info[4][0]) for info in socket.getaddrinfo(host, None)]
        return any(address.is_loopback or address.is_unspecified for address in addresses)
    return False


def _parse_json(text: str) -> Any:
    """Return the decoded JSON value, or `text` itself if it is not JSON."""
    with suppress(ValueError):
        return json.loads(text)
    return text


class Connection:
    """Sends chat requests to one server.

    OpenAI's SDK is not used, because it sends the OPENAI_* environment variables to every host.
    """

    def __init__(self, model_config: ServedModelConfig) -> None:
        self.config = model_config
        parts = urlsplit(model_config.base_url)
        self._base_path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self._url = httpx2.URL(parts._replace(path=f"{self._base_path}/chat/completions", fragment="").geturl())
        # A proxy would receive the prompts and the key, and cannot reach this machine's loopback interface anyway.
        proxies = urllib.request.getproxies()
        self._is_direct = not proxies or is_loopback(self._url.host)
        self.endpoint = redact_url(model_config.base_url)  # for messages
        proxy_url = proxies.get(self._url.scheme) or proxies.get("all")
        if proxy_url and not self._is_direct and not urllib.request.proxy_bypass(parts.netloc):
            self.endpoint += f" through the proxy {proxy_url.rpartition('@')[2]}"
        self._is_openai = self._url.origin == _OPENAI_URL.origin
        self._key_variable = model_config.api_key_env or (_OPENAI_KEY_VARIABLE if self._is_openai else None)
        self._api_key = self._read_api_key(self._key_variable) if self._key_variable else ""
        self._has_connected = self._has_received_json = False
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=model_config.concurrency)
        self.client = httpx2.AsyncClient(
            headers=self._build_headers(),
            # ResponseReader times the whole request. This timeout expires first, to identify an unreachable server.
            timeout=httpx2.Timeout(None, connect=model_config.timeout / 2),
            limits=limits,
            # An explicit transport disables the proxy variables, but not SSL_CERT_FILE.
            transport=httpx2.AsyncHTTPTransport(limits=limits) if self._is_direct else None,
            follow_redirects=True,
            event_hooks={"request": [self._check_origin]},
        )

    def _read_api_key(self, variable: str) -> str:
        if not (api_key := os.environ.get(variable, "").strip()):
            raise EngineError(f"Set {variable} to the API key for {self.endpoint}. It is unset or empty")
        if not re.fullmatch(r"[!-~]+", api_key):
            raise EngineError(f"{variable} must hold only the API key, but has a space or a line break in it")
        return api_key

    def _build_headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        if self._is_openai:
            headers |= {header: value for header, name in _OPENAI_HEADERS.items() if (value := os.getenv(name))}
        if self._api_key and (self._base_path.startswith("/openai") or "api-version" in self._url.params):
            headers["api-key"] = self._api_key  # Azure
        return headers

    async def _check_origin(self, request: httpx2.Request) -> None:
        """Reject a redirect to another origin, which would receive the key and any secret option."""
        if request.url.origin != self._url.origin:
            target = self.redact_error(f"{request.url.scheme}://{request.url.netloc.decode()}")
            raise EngineError(f"{self.endpoint} redirects to {target}. If you trust that host, put it in base_url")

    def redact_error(self, error: object) -> str:
        """Return an error's text without the key, options and URL path, which servers may echo."""
        text = str(error).replace(self._api_key, "[key]") if self._api_key else str(error)
        if redact_url(self.config.base_url) != self.config.base_url:
            for part in filter(None, (self._base_path, self._url.query.decode())):
                text = text.replace(part, "[hidden]")
        text = redact_text(text, {"base_url": self.config.base_url, "options": self.config.options})
        return text[:_MAX_ERROR_LENGTH] or type(error).__name__

    def get_fatal_status_hint(self, status: int) -> str | None:
        """Return what the user must change if no request can succeed after `status`, or else None."""
        if status in (401, 403) and not self._key_variable:
            return f"No key was sent. Set api_key_env: by default, {_OPENAI_KEY_VARIABLE} goes to {_OPENAI_URL} alone"
        return {
            401: f"Set {self._key_variable} to a valid key, or name another variable in api_key_env",
            402: "Check the account's credit",
            403: f"Check that the key in {self._key_variable} may use {self.config.name}",
            404: f"Check that base_url ends in /v1 and that the server has a model named {self.config.name}",
            405: "Check that base_url ends in /v1",
            407: "Check the proxy's credentials, or add the server's host to NO_PROXY",
        }.get(status)

    @cached_property
    def context_length(self) -> int | None:
        """The model's context length in tokens, if GET /models lists it. The first access blocks on that request."""
        return self._fetch_context_length(f"{self._base_path}/models", "data")

    @cached_property
    def ollama_context_length(self) -> int | None:
        """The context length that Ollama has loaded the model with. It is listed only after a reply."""
        return self._fetch_context_length(f"{self._base_path.removesuffix('/v1')}/api/ps", "models")

    def _fetch_context_length(self, path: str, list_key: str) -> int | None:
        """Return this model's context length from the list of models under `list_key` in the JSON at `path`."""
        url, deadline = self._url.copy_with(path=path), time.monotonic() + self.config.timeout
        with (
            suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError),
            httpx2.Client(transport=httpx2.HTTPTransport() if self._is_direct else None) as client,
            client.stream("GET", url, headers=self._build_headers(), timeout=self.config.timeout) as response,
        ):
            body = b"".join(takewhile(lambda _: time.monotonic() < deadline, response.iter_bytes()))
            models, names = json.loads(body)[list_key], (self.config.name, f"{self.config.name}:latest")
            (model,) = [model for model in models if model.get("id", model.get("name")) in names] or models
            fields = (model.get("meta") or {}) | model
            return min(int(fields[key]) for key in _CONTEXT_KEYS if isinstance(fields.get(key), int))
        return None

    @asynccontextmanager
    async def post_request(self, body: dict[str, Any]) -> AsyncIterator[AsyncIterator[Any]]:
        """Send `body`, and yield an iterator over the response's chunks. An unstreamed response is one chunk.

        Leaving the block before the last chunk closes the connection.
        """
        try:
            async with self.client.stream("POST", self._url, json=body) as response:
                self._has_connected = True
                if not response.is_success:
                    await response.aread()
                    raise APIStatusError(response.status_code, _parse_json(response.text), response.headers)
                yield self._iterate_chunks(response)
        except httpx2.HTTPError as error:
            cause = self.redact_error(error)
            is_unreachable = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            if is_unreachable and not self._has_connected:
                raise EngineError(f"No server at {self.endpoint}. Start it, or correct base_url. {cause}") from None
            raise RetryableError(f"{cause} ({self.endpoint})") from None

    async def _iterate_chunks(self, response: httpx2.Response) -> AsyncIterator[Any]:
        content_type = response.headers.get("content-type", "")
        if "event-stream" in content_type:
            async for event in httpx2.EventSource(response):
                if event.data.strip() not in ("", "[DONE]"):
                    yield self._parse_chunk(event.data)
        elif "html" in content_type and not self._has_received_json:
            raise EngineError(f"{self.endpoint} returns HTML and is not a chat API. Check that base_url ends in /v1")
        else:
            await response.aread()
            yield self._parse_chunk(response.text)

    def _parse_chunk(self, text: str) -> Any:
        if isinstance(chunk := _parse_json(text), dict):
            self._has_received_json = True
            # A server that has already sent status 200 puts its error in the body.
            if error := chunk.get("error"):
                code = error.get("code") if isinstance(error, dict) else None
                raise APIStatusError(code if isinstance(code, int) else 500, chunk)
        return chunk
