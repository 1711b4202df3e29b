"""Lets only one of the jobs that share a store send a given prompt to a model at a time.

Each job appends to a `.claims` file of its own: a prompt's key once to claim it, and once more to release it. The job
holds a lock beside that file. The operating system frees the lock when the process dies, which voids all its claims.
"""

import asyncio
import uuid
from pathlib import Path

from filelock import FileLock

from social_balance.cache.store import read_complete_lines
from social_balance.cache.usage_log import is_locked

POLL_INTERVAL = 0.05  # seconds between reads of other jobs' claims and reservations, and the longest delay of a release


class PromptClaims:
    """One job's exclusive claims on the prompts of one model."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / f"{uuid.uuid4().hex}.claims"
        self._job_lock = FileLock(self._path.with_suffix(".lock"), thread_local=False)
        self._directory_lock = FileLock(directory / "directory.lock", thread_local=False)
        self._claimed: set[str] = set()
        self._unwritten: list[str] = []
        self._other_jobs: dict[Path, tuple[int, set[str]]] = {}  # the bytes read of each file, and its claimed keys

    def acquire_claims(self, keys: list[str]) -> list[str]:
        """Claim those of `keys` that no running job has claimed, and return them."""
        with self._directory_lock:
            if not self._job_lock.is_locked:
                self._job_lock.acquire()
            self._read_other_claims()
            for _, other_keys in self._other_jobs.values():
                keys = [key for key in keys if key not in other_keys]
            self._claimed.update(keys)
            self._unwritten += keys
            self._write_changes()
        return keys

    def release_claim(self, key: str) -> None:
        """Release `key`, if this job has claimed it."""
        if key in self._claimed:
            self._claimed.remove(key)
            if not self._unwritten:
                asyncio.get_running_loop().call_later(POLL_INTERVAL, self._write_changes)
            self._unwritten.append(key)

    def _read_other_claims(self) -> None:
        """Update the claimed keys of each other running job, and delete the files of jobs that have died."""
        previous, self._other_jobs = self._other_jobs, {}
        for path in set(self._path.parent.glob("*.claims")) - {self._path}:
            if not is_locked(path.with_suffix(".lock")):
                _delete_job_files(path)
                continue
            offset, keys = previous.get(path, (0, set()))
            for line in read_complete_lines(path, offset):
                keys ^= {line[:-1].decode()}
                offset += len(line)
            self._other_jobs[path] = offset, keys

    def _write_changes(self) -> None:
        # Closing the file publishes the lines to the other nodes of a network file system.
        with self._path.open("a") as file:
            file.write("\n".join([*self._unwritten, ""]))
        self._unwritten = []

    def close(self) -> None:
        """Release all claims."""
        if self._job_lock.is_locked:
            with self._directory_lock:
                _delete_job_files(self._path)
                self._job_lock.release()


def _delete_job_files(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
