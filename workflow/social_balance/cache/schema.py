"""The store's schema: the cache key and the JSONL line of one answer.

Stored key names and the order in which a cache key is hashed are written out here, independent of Python
field names. Changing one makes existing answers unreachable; tests/cache/test_schema.py pins them all.
"""

from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from social_balance.config.fingerprints import RECORD_VERSION
from social_balance.engines.base import Reply
from social_balance.engines.thinking import split_thinking
from social_balance.exceptions import StudyError
from social_balance.utils.files import hash_value, read_json

STORE_FORMAT = 1  # in format.json; an older release refuses a store with a higher one
# The `max_tokens` that is hashed into every lookup key. It must not follow the config's default.
_LOOKUP_MAX_TOKENS = 512

Line = dict[str, Any]

# The JSON key of each field of CacheKey, in field order.
_REQUEST_KEYS = ("system", "prompt", "draw", "temperature", "thinking_level", "max_tokens", "cut_by_reader")
# The JSON keys of Reply's fields, in field order: those that every line has, and those that are omitted if empty.
_REQUIRED_KEYS = ("text", "finish_reason", "prompt_tokens", "answer_tokens")
_OPTIONAL_KEYS = (
    *("thinking", "thinking_tokens", "model", "provider", "system_fingerprint", "shown", "caveat"),
    *("chosen", "chosen_at", "chances", "raw_text"),
)
_LINE_KEYS = ("key", "version", "time", "seconds", *_REQUEST_KEYS, *_REQUIRED_KEYS)
_REPLY_KEYS, _EMPTY_REPLY = _REQUIRED_KEYS + _OPTIONAL_KEYS, Reply("")


def check_format(store_directory: Path) -> None:
    """Raise StudyError unless `store_directory` is absent or is a store that this release can read."""
    if store_directory.exists() and not store_directory.is_dir():
        raise StudyError(f"store must be a directory, got the file {store_directory}")
    if (store_format := read_json(store_directory / "format.json").get("format", STORE_FORMAT)) != STORE_FORMAT:
        raise StudyError(
            f"The answer store {store_directory} has the newer format {store_format}; this release reads format "
            f"{STORE_FORMAT}. Upgrade social-balance, or set 'store' to another directory. Nothing was changed."
        )


@cache
def _hash_decoding(temperature: float, thinking_level: str, max_tokens: int, parser_version: int | None) -> str:
    decoding = {"temperature": temperature, "max_tokens": max_tokens, "cut_by_reader": parser_version}
    return hash_value(decoding if thinking_level == "auto" else decoding | {"thinking": thinking_level})


class CacheKey(NamedTuple):
    """Everything that determines a model's reply."""

    system: str | None
    prompt: str
    draw: str  # distinguishes independent samples of one prompt; empty where the reply is shared
    temperature: float
    thinking: str = "auto"
    max_tokens: int = _LOOKUP_MAX_TOKENS
    parser_version: int | None = None  # the version of the parser that may stop generation at the verdict

    def _hash_with_limits(self, max_tokens: int, parser_version: int | None) -> str:
        decoding = _hash_decoding(self.temperature, self.thinking, max_tokens, parser_version)
        parts = decoding, self.system or "", self.prompt, self.draw
        return blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()

    @property
    def key(self) -> str:
        """The hash of all fields."""
        return self._hash_with_limits(self.max_tokens, self.parser_version)

    @property
    def has_lookup_limits(self) -> bool:
        """True if `key` equals `lookup_key`."""
        return self.max_tokens == _LOOKUP_MAX_TOKENS and self.parser_version is None

    @property
    def lookup_key(self) -> str:
        """The hash that is shared by all keys that differ only in where generation stops. The store indexes it."""
        return self._hash_with_limits(_LOOKUP_MAX_TOKENS, None)


class StoreRecord(NamedTuple):
    """A stored reply, with the limits under which it was generated."""

    reply: Reply
    key: str
    max_tokens: int
    parser_version: int | None
    seconds: float
    file: str
    time_ns: int

    @property
    def has_thinking(self) -> bool:
        return bool(self.reply.thinking or self.reply.thinking_tokens)


def serialize_record(cache_key: CacheKey, record: StoreRecord) -> Line:
    """Return the line that stores `record`."""
    reply, optional_values = record.reply, record.reply[len(_REQUIRED_KEYS) :]
    values = record.key, RECORD_VERSION, record.time_ns, record.seconds, *cache_key, *reply[: len(_REQUIRED_KEYS)]
    line = dict(zip(_LINE_KEYS, values, strict=True))
    if any(optional_values):
        line |= {name: value for name, value in zip(_OPTIONAL_KEYS, optional_values, strict=True) if value}
        if line.get("raw_text") == reply.text:
            del line["raw_text"]
    return line


def parse_record(line: Line, file: str) -> StoreRecord:
    """Return the record of a line in `file`.

    Thinking is split from the answer on every read, so that a parser fix repairs stored answers.
    """
    reply = split_thinking(Reply._make(map(line.get, _REPLY_KEYS, _EMPTY_REPLY, strict=True)))
    seconds = line.get("seconds", 0.0)
    return StoreRecord(reply, line["key"], line["max_tokens"], line["cut_by_reader"], seconds, file, line["time"])


def get_lookup_key(line: Line) -> str:
    """Return the key under which a line is indexed."""
    if line["max_tokens"] == _LOOKUP_MAX_TOKENS and line["cut_by_reader"] is None:
        return str(line["key"])
    thinking_level = line.get("thinking_level", "auto")
    return CacheKey(line["system"], line["prompt"], line["draw"], line["temperature"], thinking_level).lookup_key
