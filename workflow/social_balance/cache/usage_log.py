"""Records the tokens spent for one results directory. The log is in the store, so deleting results resets nothing."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from social_balance.utils.files import hash_value, read_json, write_json

# The JSON key of each field of JobUsage that holds token counts.
_COUNT_KEYS = {"paid": "paid", "reserved": "held", "in_flight": "in_flight", "priced": "priced"}


class TokenCounts(NamedTuple):
    """A pair of token counts, stored as a JSON array in this order."""

    prompt: int = 0
    answer: int = 0

    def add_counts(self, other: TokenCounts, factor: int = 1) -> TokenCounts:
        """Return `self + factor * other`."""
        return TokenCounts(self.prompt + factor * other.prompt, self.answer + factor * other.answer)


class JobUsage(NamedTuple):
    """One job's token usage for one model."""

    model: str
    paid: TokenCounts = TokenCounts()
    reserved: TokenCounts = TokenCounts()  # the maximum cost of its unfinished requests
    in_flight: TokenCounts = TokenCounts()  # the part of that which a provider may bill if the job is killed now
    priced: TokenCounts = TokenCounts()  # the part of `paid` that `usd` covers
    usd: float = 0.0  # its cost, at the listed price when each reply arrived


def is_locked(path: Path) -> bool:
    """Return True if a running process holds the lock file at `path`."""
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


class UsageLog:
    """The usage of all jobs. A job rewrites one file per model, and holds that file's lock until it exits."""

    def __init__(self, store_directory: Path, results_directory: Path) -> None:
        # A relative path keeps the log valid when the results are moved together with the store.
        relative_path = os.path.relpath(results_directory.resolve(), store_directory.resolve())
        self._directory = store_directory / "spending" / hash_value(relative_path)
        # Hold this between reading all jobs' usage and raising this job's reservation.
        self.lock = FileLock(self._directory / "journal.lock")
        self._files: dict[str, tuple[Path, FileLock]] = {}  # this job's, by model
        self._finished_jobs: dict[Path, JobUsage] = {}

    def write_usage(self, usage: JobUsage) -> None:
        """Replace this job's usage for `usage.model`."""
        if usage.model not in self._files:
            path = self._directory / f"{uuid.uuid4().hex}.json"
            # A custom engine may deliver replies from another thread.
            self._files[usage.model] = path, FileLock(path.with_suffix(".lock"), thread_local=False)
            self._files[usage.model][1].acquire()
        counts = {key: getattr(usage, field) for field, key in _COUNT_KEYS.items()}
        write_json(self._files[usage.model][0], {"model": usage.model, **counts, "usd": usage.usd})

    def read_usage(self) -> Iterator[JobUsage]:
        """Yield every job's usage. A job that has exited reserves nothing, and its requests in flight count as paid."""
        for path in self._directory.glob("[!.]*.json"):
            if path in self._finished_jobs:
                yield self._finished_jobs[path]
                continue
            is_running = is_locked(path.with_suffix(".lock"))
            if data := read_json(path):
                counts = {field: TokenCounts(*data.get(key, ())) for field, key in _COUNT_KEYS.items()}
                usage = JobUsage(data["model"], usd=data.get("usd", 0.0), **counts)
                if not is_running:
                    paid = usage.paid.add_counts(usage.in_flight)
                    usage = self._finished_jobs[path] = JobUsage(usage.model, paid, priced=usage.priced, usd=usage.usd)
                yield usage

    def close(self) -> None:
        for _, lock in self._files.values():
            lock.release()
        self._files.clear()
