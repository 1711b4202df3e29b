"""Locates a model's files, in a local directory or on the Hugging Face Hub.

A complete cached download is used without any request, so a compute node needs no network.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, get_cached_repo_tree, hf_hub_download, snapshot_download, try_to_load_from_cache

from social_balance.engines.base import EngineError

# A model's Python files are always downloaded, but run only with the option `trust_remote_code`.
_METADATA_PATTERNS = ["*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt", "*.py"]
_IGNORED_PATTERNS = ["*/*", "consolidated*"]  # the same weights in other formats


@contextmanager
def _translate_hub_errors(name: str) -> Iterator[None]:
    """Convert the Hub's exceptions to an EngineError that states the fix."""
    try:
        yield
    except errors.GatedRepoError:
        hint = f"Accept its licence at https://huggingface.co/{name}, then run `hf auth login`"
        raise EngineError(f"{name} is gated. {hint}") from None
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        raise EngineError(
            f"Cannot download {name}. Check its 'name' and 'revision'; a private model needs `hf auth login`. "
            f"If this machine is offline, run the `download` target on one that is not. Cause: {error}"
        ) from None


def resolve_commit(name: str, revision: str | None) -> str | None:
    """Return the commit hash that `revision` refers to, or None if `name` is a local directory."""
    if Path(name).is_dir():
        return None
    with _translate_hub_errors(name):
        config_path = try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(config_path, str):
            config_path = hf_hub_download(name, "config.json", revision=revision)
    return Path(config_path).parent.name


def _list_missing_weights(directory: Path) -> list[str]:
    """Return the names of the model's weight files, a single one or its shards, that `directory` lacks."""
    expected_files = {"model.safetensors"}
    if (index_path := directory / "model.safetensors.index.json").exists():
        expected_files = set(json.loads(index_path.read_bytes())["weight_map"].values())
    return sorted(name for name in expected_files if not (directory / name).exists())


def download_model(name: str, revision: str | None, weights: bool) -> str:
    """Return a directory with the model's config and tokenizer, and with its weights if `weights` is true.

    Missing files are downloaded, so an interrupted download is resumed.
    """
    if Path(name).is_dir():
        return name
    patterns = [*_METADATA_PATTERNS, "*.safetensors"] if weights else _METADATA_PATTERNS
    options: dict[str, Any] = {"revision": revision, "allow_patterns": patterns, "ignore_patterns": _IGNORED_PATTERNS}
    # Only the repository's cached file listing can show that a snapshot is complete.
    with suppress(errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
        get_cached_repo_tree(name, revision=revision)
        return str(snapshot_download(name, local_files_only=True, **options))
    with _translate_hub_errors(name):
        directory = str(snapshot_download(name, **options))  # offline, this returns the cached snapshot unchecked
        if weights and (missing_files := _list_missing_weights(Path(directory))):
            raise FileNotFoundError(f"the download lacks {', '.join(missing_files)}")
        return directory
