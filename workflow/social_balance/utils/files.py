"""Helpers for stored files: the hashes that name them, and atomic writes that never leave a partial file."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b, file_digest
from pathlib import Path
from typing import Any

from social_balance.exceptions import StudyError


@contextmanager
def write_atomically(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and move it to `path` if the block succeeds.

    Without `overwrite`, an existing `path` is kept, so the first of several concurrent writers wins.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        if overwrite:
            temporary_path.replace(path)
        else:
            with suppress(FileExistsError):
                os.link(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any, overwrite: bool = True) -> None:
    """Write `value` to `path` atomically."""
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1, default=str) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dict if the file is missing or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def hash_value(value: Any) -> str:
    """Return a 24-character hash of `value` as JSON. The order of a dict's keys does not matter.

    Hashes name stored files, so the algorithm must not change.
    """
    return blake2b(json.dumps(value, sort_keys=True, default=str).encode(), digest_size=12).hexdigest()


def hash_file(path: str | Path | None) -> str | None:
    """Return a 24-character hash of a file's content, or None if `path` is None."""
    if not path:
        return None
    try:
        with open(path, "rb") as file:
            return file_digest(file, lambda: blake2b(digest_size=12)).hexdigest()
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}") from None
