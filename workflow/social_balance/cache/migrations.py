"""Migrates what earlier releases stored: the store's location, and answers that were stored wrongly."""

import re
import shutil
from pathlib import Path

from filelock import FileLock

from social_balance.cache.schema import Line, check_format
from social_balance.config.schema import DEFAULT_STORE, Study
from social_balance.engines.base import VERDICT, Reply
from social_balance.engines.thinking import is_empty_reply, split_thinking
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.utils.files import write_atomically

# Release 0.2.0 took everything before the last of these for thinking, even an answer that preceded it.
_V0_2_CLOSING_MARKER = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]")


def needs_regeneration(line: Line, is_served: bool) -> bool:
    """Return True if release 0.2.0 or earlier stored a wrong answer in `line` that its text cannot repair.

    Later lines have a `version`, so an answer is regenerated at most once.
    """
    if "version" in line:
        return False
    reply = split_thinking(Reply(line["text"], line["finish_reason"], thinking=line.get("thinking", "")))
    if reply.finish_reason == VERDICT and reply.text.strip() != line["text"].strip():
        return True  # generation was stopped at a draft verdict in thinking that had not been recognized
    if is_empty_reply(reply):
        return is_served or bool(reply.thinking)  # a local model that writes nothing has refused
    return "thinking" in line and bool(_V0_2_CLOSING_MARKER.search(line["thinking"]))


def check_stores(study: Study, paths: Paths) -> None:
    """Raise StudyError if `store` is a missing results/store, or if it or a store to migrate has a newer format."""
    store = Path(study.store)
    if store.parts[-2:] == ("results", "store") and not store.exists():
        raise StudyError(
            f"store: {store} does not exist. A run moves results/store to {store.parent.parent / DEFAULT_STORE}, "
            "so set 'store' to that directory to reuse its answers"
        )
    check_format(store)
    check_format(paths.results / "store")


def _copy_file(source: Path, destination: Path) -> None:
    """Copy `source` atomically, unless `destination` is already as long."""
    if not destination.exists() or destination.stat().st_size < source.stat().st_size:
        with write_atomically(destination) as temporary_path:
            shutil.copy2(source, temporary_path)


def migrate_store(study: Study, paths: Paths) -> None:
    """Move results/store of release 0.1.0 to the default store, so that deleting the results loses no answer.

    The results' pins are copied to the store as well. The move can be interrupted and resumed at any point.
    """
    store, old_store = Path(study.store), paths.results / "store"
    check_stores(study, paths)
    for pin in paths.pins.glob("*.json"):
        if not (store / "pins" / pin.name).exists():
            _copy_file(pin, store / "pins" / pin.name)
    if not old_store.is_dir() or store.resolve() != (paths.results.parent / DEFAULT_STORE).resolve():
        return
    with FileLock(paths.results / ".moving"):
        # Other studies may use the target of a symlink, so that is copied and kept.
        is_symlink, is_same_directory = old_store.is_symlink(), old_store.resolve() == store.resolve()
        for file in [] if is_same_directory else list(filter(Path.is_file, old_store.rglob("*"))):
            _copy_file(file, store / file.relative_to(old_store))
            if not is_symlink:
                file.unlink()
        if is_symlink:
            old_store.unlink()
        elif old_store.is_dir() and not is_same_directory:
            shutil.rmtree(old_store)
