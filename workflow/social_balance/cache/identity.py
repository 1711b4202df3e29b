"""Resolves a config entry to one exact model, and computes the identity that its answers are stored under.

The dictionary keys in this module are hashed into file names, so renaming one makes stored answers unreachable.
"""

import os
import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from social_balance.config.entries.models import LocalModelConfig, ModelConfig
from social_balance.config.secrets import redact_config
from social_balance.engines.base import EngineError
from social_balance.utils.files import hash_file, hash_value, read_json, write_json

_LOOPBACK = re.compile(r"//(localhost|\[::1\])(?=[:/]|$)", re.IGNORECASE)


class ModelLockfile:
    """Pins the revision, engine and dtype that were first resolved for a model, so that a study never mixes weights.

    Each pin is saved in the store, whose answers cannot be found without it, and in the results directory,
    whose copy takes precedence in a shared store. Unless it is `writable`, nothing is resolved or saved.
    """

    def __init__(self, results_pins: Path, store_pins: Path, writable: bool) -> None:
        self._directories, self.writable = (results_pins, store_pins), writable
        self.loaded_pins: list[dict[str, Any]] = []  # the pins that a read-only lockfile has read

    def resolve_pin(self, query: dict[str, Any], compute_value: Callable[[], Any]) -> Any:
        """Return the value pinned for `query`. If there is none, pin `compute_value()`, or return None if read-only."""
        paths = [directory / f"{hash_value(query)}.json" for directory in self._directories]
        pin = next((pin for pin in map(read_json, paths) if "resolved" in pin), None)
        if not pin and (damaged := [str(path) for path in paths if path.exists()]):
            raise EngineError(
                f"{' and '.join(damaged)}: damaged. It pinned the revision, engine or dtype of {query.get('name')}. "
                "Delete it to resolve them again; to keep the old ones, set them as in the store's model.json"
            )
        if not self.writable:
            self.loaded_pins += [pin] if pin else []
            return pin and pin["resolved"]
        if not pin:
            write_json(paths[-1], {"asked": query, "resolved": compute_value()}, overwrite=False)
            pin = read_json(paths[-1])  # another job may have written it first
        for path in paths:
            if "resolved" not in read_json(path):
                write_json(path, pin)
        return pin["resolved"]


def resolve_revision(config: LocalModelConfig, lockfile: ModelLockfile) -> str | None:
    """Return the pinned commit of a Hugging Face model, or None for a model directory."""

    def fetch_commit() -> str | None:
        if not find_spec("transformers"):
            raise EngineError("A local model needs the package's `transformers` or `vllm` extra")
        from social_balance.engines import hub

        return hub.resolve_commit(config.name, config.revision)

    commit: str | None = lockfile.resolve_pin({"name": config.name, "revision": config.revision}, fetch_commit)
    return commit


def resolve_model(config: ModelConfig, lockfile: ModelLockfile, has_gpu: Callable[[], bool]) -> ModelConfig:
    """Return `config` with its pinned engine, dtype and revision. Only a local model has any."""
    if not isinstance(config, LocalModelConfig):
        return config

    def can_run_vllm() -> bool:
        return bool(find_spec("vllm") and (has_gpu() or resolve_name("vllm.platforms").current_platform.is_cpu()))

    commit = resolve_revision(config, lockfile)
    query = {"name": config.name, "engine": config.engine, "dtype": config.dtype, "on_cpu": config.gpus == 0}
    runtime = lockfile.resolve_pin(
        query, lambda: config.select_runtime(can_run_vllm, has_gpu(), "SLURM_JOB_ID" in os.environ)
    )
    return config.apply_runtime(runtime or {}, commit)


def normalize_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """Return `identity` with its secrets redacted and any loopback host spelled 127.0.0.1."""
    identity = redact_config(identity)
    if url := identity.get("base_url"):
        identity["base_url"] = _LOOPBACK.sub("//127.0.0.1", url)
    return identity


def get_stored_identity(config: ModelConfig, lockfile: ModelLockfile) -> dict[str, Any]:
    """Return the content of model.json for a resolved `config`. A model directory is identified by its content."""
    identity = normalize_identity(config.get_identity())
    content_hash = None
    if isinstance(config, LocalModelConfig) and (files := config.files):
        # Hashing the weights is slow, so the hash is pinned for as long as their sizes and mtimes are unchanged.
        query = {"name": config.name, "files": identity["files"]}
        content_hash = lockfile.resolve_pin(query, lambda: hash_value({path.name: hash_file(path) for path in files}))
    if config.local and not (content_hash or lockfile.writable):
        # An archive has no model directory, only a pin with that directory's hash.
        content_hash = lockfile.resolve_pin({"packed": config.name}, lambda: None)
    return identity | ({"name": None, "files": content_hash} if content_hash else {})
