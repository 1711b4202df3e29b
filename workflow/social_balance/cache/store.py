"""The append-only store of every generated answer.

Cluster nodes share a store, so it uses no database and no file lock. Each writer appends JSON lines to its
own file, and readers skip a line that a crash left incomplete.
"""

import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json, to_json

from social_balance.cache import schema
from social_balance.cache.identity import normalize_identity
from social_balance.cache.migrations import needs_regeneration
from social_balance.cache.offset_index import OffsetIndex, RecordLocation
from social_balance.cache.schema import CacheKey, StoreRecord
from social_balance.engines.base import EngineError, Reply
from social_balance.utils.files import hash_value, read_json, write_json

REPEAT_DRAW_PREFIX = "repeat/"  # such a draw is kept only in memory, since each job must ask it anew
_FSYNC_INTERVAL_NS = 10**9
_MAX_OPEN_FILES = 32


def read_complete_lines(path: str | Path, offset: int) -> Iterator[bytes]:
    """Yield the lines of a file from the byte `offset`, up to one that its writer has not finished."""
    with open(path, "rb") as file:
        file.seek(offset)
        yield from takewhile(lambda line: line.endswith(b"\n"), file)


class AnswerStore:
    """The stored answers of one model. Only their file offsets are kept in memory.

    Answers are written to the directory named by the hash of `identity`. They are also read from every
    directory whose model.json equals `model`, such as that of a copied model or of an equivalent URL.
    One thread may look up answers while others add them.
    """

    def __init__(self, root: Path, identity: dict[str, Any], model: dict[str, Any]) -> None:
        schema.check_format(root)
        self.root, self.model = root, model
        self.directory = root / hash_value(identity)
        models = {path.parent: read_json(path) for path in root.glob("*/model.json")}
        self._directories = {self.directory} | {
            path for path, other in models.items() if other and normalize_identity(other) == model
        }
        self._lock, self._index = threading.Lock(), OffsetIndex()
        self._paths: list[str] = []  # by file id
        self._indexed_bytes: dict[str, int] = {}
        self._just_added: dict[RecordLocation, StoreRecord] = {}  # kept until the first lookup, which saves a read
        self._repetitions: dict[str, list[StoreRecord]] = {}  # by lookup key
        self._first_served = math.inf, ""  # the time and `model` of the earliest answer for which a server named one
        self._readers: dict[str, BinaryIO] = {}
        self._writer: BinaryIO | None = None
        self._writer_id = self._synced_at_ns = self.added_count = 0
        self._sync_thread = ThreadPoolExecutor(1)  # so that no reply waits for the disk
        self._sync: Future[None] | None = None
        self.refresh_index()

    def __contains__(self, lookup_key: str) -> bool:
        return bool(self._index.get_locations(lookup_key))

    @property
    def has_records(self) -> bool:
        return any(self._indexed_bytes.values())

    def find_records(self, lookup_key: str) -> list[StoreRecord]:
        """Return the indexed records of `lookup_key`, the earliest first, so that all readers pick the same one."""
        records = list(self._repetitions.get(lookup_key, ()))
        for location in self._index.get_locations(lookup_key):
            record = self._just_added.pop(location, None) or self._read_record(location, lookup_key)
            if record and record.reply.model in ("", self._first_served[1]):
                records.append(record)
        return sorted(records, key=lambda record: (record.time_ns, record.file)) if len(records) > 1 else records

    def _read_record(self, location: RecordLocation, lookup_key: str) -> StoreRecord | None:
        """Read the record at `location`. Return None if it has another key, whose hash collides in the index."""
        file_id, offset = location
        if (path := self._paths[file_id]) not in self._readers:
            if len(self._readers) == _MAX_OPEN_FILES:
                self._readers.pop(next(iter(self._readers))).close()
            self._readers[path] = open(path, "rb")  # noqa: SIM115
        self._readers[path].seek(offset)
        line = from_json(self._readers[path].readline())
        return schema.parse_record(line, path) if schema.get_lookup_key(line) == lookup_key else None

    def write_metadata(self) -> None:
        """Write format.json and model.json if they are missing or damaged."""
        paths = self.root / "format.json", self.directory / "model.json"
        for path, expected in zip(paths, ({"format": schema.STORE_FORMAT}, self.model), strict=True):
            if read_json(path) != expected:
                write_json(path, expected)

    def add_record(
        self, cache_key: CacheKey, lookup_key: str, reply: Reply, seconds: float, describe_job: Callable[[], Any]
    ) -> None:
        """Append `reply` and flush it, so that it survives a crash of this process.

        `describe_job` returns the job's versions and hardware, which are saved beside its first answer.

        Raises:
            EngineError: The server names another model than in the stored answers.
        """
        key, now = lookup_key if cache_key.has_lookup_limits else cache_key.key, time.time_ns()
        with self._lock:
            if reply.model:
                if (served_model := self._first_served[1]) not in ("", reply.model):
                    raise EngineError(
                        f"The server answered as '{served_model}' before, and now answers as '{reply.model}'. "
                        "Serve the first again, or give the entry a new 'revision' label to use the second"
                    )
                self._first_served = min(self._first_served, (now, reply.model))
            limits = cache_key.max_tokens, cache_key.parser_version
            if cache_key.draw.startswith(REPEAT_DRAW_PREFIX):
                record = StoreRecord(reply, key, *limits, 0.0, str(self.directory / "repetitions"), now)
                self._repetitions.setdefault(lookup_key, []).append(record)
                return
            if not self._writer:
                self.write_metadata()
                new_file = self.directory / f"{uuid.uuid4().hex}.jsonl"
                write_json(new_file.with_suffix(".json"), describe_job())
                self._writer, self._writer_id = open(new_file, "ab"), self._get_file_id(str(new_file))  # noqa: SIM115
            path = self._paths[self._writer_id]
            record = StoreRecord(reply, key, *limits, round(seconds, 4), path, now)
            location = self._writer_id, self._indexed_bytes[path]
            self._indexed_bytes[path] += self._writer.write(to_json(schema.serialize_record(cache_key, record)) + b"\n")
            self._writer.flush()
            self._just_added[location] = record
            self._index.add_location(lookup_key, location)
            self.added_count += 1
            if abs(now - self._synced_at_ns) > _FSYNC_INTERVAL_NS:
                if self._sync:
                    self._sync.result()  # raises if the previous fsync failed
                self._sync, self._synced_at_ns = self._sync_thread.submit(os.fsync, self._writer.fileno()), now

    def refresh_index(self) -> None:
        """Index the lines that other writers have appended."""
        with self._lock:
            for directory in filter(Path.is_dir, self._directories):
                for file in os.scandir(directory):
                    if file.name.endswith(".jsonl") and file.stat().st_size > self._indexed_bytes.get(file.path, 0):
                        self._index_file(file.path)

    def _get_file_id(self, path: str) -> int:
        if path not in self._indexed_bytes:
            self._paths.append(path)
            self._indexed_bytes[path] = 0
        return self._paths.index(path)

    def _index_file(self, path: str) -> None:
        """Index the complete lines that were added to `path`, except damaged ones and those to be regenerated."""
        file_id, is_served = self._get_file_id(path), self.model.get("engine") == "openai"
        for raw_line in read_complete_lines(path, self._indexed_bytes[path]):
            with suppress(ValueError, KeyError, TypeError):
                if not needs_regeneration(line := from_json(raw_line), is_served):
                    time_ns = line["time"]
                    if served_model := line.get("model"):
                        self._first_served = min(self._first_served, (time_ns, served_model))
                    self._index.add_location(schema.get_lookup_key(line), (file_id, self._indexed_bytes[path]))
            self._indexed_bytes[path] += len(raw_line)

    def close(self) -> None:
        """Sync the answers written to disk, and close all files."""
        self._sync_thread.shutdown()
        if self._writer:
            with self._writer:
                os.fsync(self._writer.fileno())
            self._writer = None
        for reader in self._readers.values():
            reader.close()
