"""Tracks which files of a results directory are current, and removes the others without deleting a user's file.

`results/.study` holds the hash of the study and the code that wrote the outputs. A run with another hash first
removes those outputs, whatever Snakemake has on record. `results/.outputs` holds their checksums. A file is deleted
only if it still has its recorded checksum. Any other file at an output's path is moved to `results/backup/`.
"""

import atexit
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from social_balance.cache.migrations import migrate_store
from social_balance.config.fingerprints import Fingerprints
from social_balance.config.robustness_design import RobustnessDesign
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.exceptions import StudyError
from social_balance.parsing.corrections import compute_answer_id, read_corrections
from social_balance.paths import Paths
from social_balance.utils.files import hash_file, hash_value, read_json, write_json

MANIFEST_NAME = "manifest.json"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def compute_checksum(path: Path) -> list[int] | None:
    """Return the size and CRC-32 of a file, or None if it does not exist."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    return [len(data), zlib.crc32(data)]


class OutputChecksums:
    """The checksums that the outputs in `directory` had when the workflow wrote them."""

    def __init__(self, paths: Paths, directory: Path) -> None:
        self._paths, self._file = paths, Paths(directory).output_checksums
        self.recorded = {directory / name: checksum for name, checksum in read_json(self._file).items()}

    def back_up_modified_files(self, outputs: Iterable[Path]) -> list[Path]:
        """Move each of `outputs` that differs from its recorded checksum to the backup directory. Return them."""
        directory, backups = self._paths.backup / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}", []
        for path in sorted(outputs):
            if path.is_file() and compute_checksum(path) != self.recorded.get(path):
                backup = directory / path.relative_to(self._paths.results)
                backup.parent.mkdir(parents=True, exist_ok=True)
                backups.append(path.rename(backup))
        return backups

    def record_files(self, outputs: Iterable[Path]) -> None:
        """Save the checksums of those `outputs` that exist."""
        checksums = self.recorded | {path: compute_checksum(path) for path in outputs if not path.is_dir()}
        names = {str(path.relative_to(self._file.parent)): checksum for path, checksum in checksums.items() if checksum}
        write_json(self._file, names)


class BatchIndex:
    """Determines, from the results directory alone, which work items are finished and why others failed.

    A batch is a directory with one file per finished work item, named by its fingerprint, and a manifest that is
    written last. A batch without a valid manifest is ignored, as is a file whose checksum differs from the manifest's.
    Those cells are rebuilt from the store.
    """

    def __init__(self, study: Study, paths: Paths) -> None:
        self.study, self.paths = study, paths
        self.work_items: list[WorkItem] = [*study.list_cells(), *study.list_probes()]
        self._get_fingerprint = Fingerprints(study)
        self.corrections = read_corrections(study.corrections)
        manifests = ((path.parent, read_json(path)) for path in paths.batches.glob(f"*/{MANIFEST_NAME}"))
        self._manifests = {directory: manifest for directory, manifest in manifests if "files" in manifest}
        self._files_by_fingerprint: dict[str, list[Path]] = defaultdict(list)  # oldest batch first
        self._errors: dict[str, str] = {}
        self._is_sampled: dict[str, bool] = {}  # by model hash: the latest outcome of the repeatability check
        self.find_file = cache(self._find_file)
        for directory, manifest in sorted(self._manifests.items(), key=lambda pair: pair[1]["finished"]):
            self._errors |= manifest["errors"]
            self._is_sampled |= manifest.get("sampled", {})
            for fingerprint in manifest["files"]:
                self._files_by_fingerprint[fingerprint].append(directory / f"{fingerprint}.parquet")

    @cached_property
    def design(self) -> RobustnessDesign:
        """The study's robustness audit, whose cells are in batches like any other, but not under cells/."""
        return RobustnessDesign(self.study)

    def fingerprint(self, item: WorkItem) -> str:
        """Return the fingerprint of a work item of the study or of its audit."""
        return self._get_fingerprint(item) if item.model in self.study.models else self.design.get_fingerprint(item)

    def _find_file(self, item: WorkItem) -> Path | None:
        """Return the intact and up-to-date file of `item` in a finished batch, or None."""
        paths = filter(self._has_current_pools, self._files_by_fingerprint[self.fingerprint(item)])
        return next((path for path in paths if self._matches_manifest(path, path) and self._is_corrected(path)), None)

    def list_unfinished(self) -> list[WorkItem]:
        """Return the cells, and then the probes, that the default target still needs."""
        required = self.work_items if self.study.has_exact else self.study.list_cells()
        return [item for item in required if not self.find_file(item)]

    def is_linked(self, item: WorkItem) -> bool:
        """Return True if the file of `item` under cells/ or probes/ is a link to, or a copy of, its batch's file."""
        source, output = self.find_file(item), self.paths.results / item.path
        return bool(source and output.exists() and (output.samefile(source) or self._matches_manifest(output, source)))

    def get_error(self, item: WorkItem) -> str | None:
        """Return the error of the last attempt at `item`, or None if it is finished or was never attempted."""
        return None if self.find_file(item) else self._errors.get(self.fingerprint(item))

    def count_unclear(self, item: WorkItem) -> int:
        """Return the number of answers of a finished `item` that needed a judge and had none."""
        path = self.find_file(item)
        return int(self._manifests[path.parent]["unclear"].get(path.stem, 0)) if path else 0

    def _matches_manifest(self, path: Path, batch_file: Path) -> bool:
        """Return True if `path` has the checksum that the manifest records for `batch_file`."""
        return bool(compute_checksum(path) == self._manifests[batch_file.parent]["files"][batch_file.stem])

    def _has_current_pools(self, batch_file: Path) -> bool:
        """Return True if each model in `batch_file` was sampled, or not, as its repeatability check now requires."""
        sizes = self._manifests[batch_file.parent].get("pool_sizes", {}).get(batch_file.stem, {})
        return all(size == (self.study.draws if self._is_sampled.get(model) else 0) for model, size in sizes.items())

    def _is_corrected(self, batch_file: Path) -> bool:
        """Return True if no answer in `batch_file` has a correction that changed since the file was written.

        Corrections are not part of any fingerprint, so that a correction reruns only the cells that it affects.
        """
        applied = self._manifests[batch_file.parent]["corrections"]
        if not (changed_ids := {name for name, _ in applied.items() ^ self.corrections.items()}):
            return True
        import polars as pl

        exchanges = pl.read_parquet(batch_file, columns=["prompt", "answer"], glob=False).drop_nulls().unique()
        return changed_ids.isdisjoint(compute_answer_id(*exchange) for exchange in exchanges.iter_rows())


def compute_code_digest(package_directory: Path = _PACKAGE_DIRECTORY) -> str:
    """Hash every source file of the package. Any edit can change a table, and Snakemake does not track imports."""
    files = (path for path in package_directory.rglob("*.*") if path.is_file() and "__pycache__" not in path.parts)
    return hash_value(sorted(map(str, map(hash_file, files))))


def _find_input_files(value: Any) -> Iterator[str]:
    """Yield every string in the nested config `value` that is the path of an existing file."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_input_files(item)
    elif isinstance(value, str) and os.path.isfile(value):
        yield value


class ResultsDirectory:
    """The results directory during one Snakemake invocation.

    Args:
        batch_index: The finished batches of the study that is about to run.
        outputs: The tables, figures and report files that any study can have at a fixed path.
    """

    def __init__(self, batch_index: BatchIndex, outputs: Iterable[Path]) -> None:
        self._study, self._batch_index = batch_index.study, batch_index
        # Snakemake leaves its working directory before the checksums are saved.
        self._paths = paths = Paths(batch_index.paths.results.absolute())
        self._fixed_outputs = {path.absolute() for path in outputs} | {paths.config, paths.provenance}
        self.work_item_files = {item: paths.results / item.path for item in batch_index.work_items}
        self._initial_hash = read_json(paths.study_hash)
        self._lock = FileLock(paths.lock, blocking=False)

    @cached_property
    def _study_hash(self) -> dict[str, str]:
        fingerprints = list(map(self._batch_index.fingerprint, self.work_item_files))
        inputs = [self._study.to_dict(), fingerprints, self._batch_index.corrections, compute_code_digest()]
        return {"study": hash_value(inputs)}

    def _find_logged_outputs(self, directory_name: str, suffix: str) -> set[Path]:
        """Return the outputs of a wildcard rule. Unlike a user's file beside them, each has a job log."""
        logs = self._paths.logs
        relative_paths = (log.relative_to(logs) for log in logs.glob(f"{directory_name}/**/*.log"))
        return {self._paths.results / path.with_suffix(suffix) for path in relative_paths}

    @cached_property
    def _stale_cell_files(self) -> list[Path]:
        """The cell and probe files that do not match this study. Their batches keep a link to each."""
        current = {path for item, path in self.work_item_files.items() if self._batch_index.is_linked(item)}
        logged = self._find_logged_outputs("cells", ".parquet") | self._find_logged_outputs("probes", ".parquet")
        return [path for path in logged.union(self.work_item_files.values()) - current if path.is_file()]

    @cached_property
    def is_current(self) -> bool:
        """Whether every output in the directory belongs to this study."""
        return self._initial_hash == self._study_hash and not self._stale_cell_files

    def _acquire_lock(self) -> None:
        try:
            self._lock.acquire()  # Unlike Snakemake's lock, this one is released after `kill -9`.
        except Timeout:
            raise StudyError("Another run is using this results directory. Wait for it, or use -d DIRECTORY") from None
        if read_json(self._paths.study_hash) != self._initial_hash:
            raise StudyError("Another study has used this results directory since this run began. Run it again")

    def _list_outputs(self, scheduled: set[Path], recorded: Iterable[Path]) -> set[Path]:
        """Return every path at which a previous run may have written, or this run may write, a derived file."""
        directories = (self._paths.graphml, self._paths.audits, self._paths.figures / "networks")
        logged = self._find_logged_outputs("graphml", ".graphml") | self._find_logged_outputs("audits", ".csv")
        requested = (path for path in scheduled if any(map(path.is_relative_to, directories)))
        return self._fixed_outputs.union(recorded, logged, requested)

    def _check_input_files(self, outputs: Iterable[Path]) -> None:
        """Raise StudyError if the config names one of `outputs` as an input."""
        resolved_outputs = {path.resolve() for path in outputs}
        for name in _find_input_files(self._study.to_dict()):
            if Path(name).resolve() in resolved_outputs:
                raise StudyError(
                    f"The config names {name} as an input, but the workflow writes an output at that path. "
                    "Move the file out of results/ and update the config. Nothing was removed"
                )

    def lock_and_clean(self, scheduled_outputs: Iterable[Path]) -> list[Path]:
        """Lock the directory until this process exits, and remove the outputs of any other study.

        Args:
            scheduled_outputs: The outputs of the jobs that are about to run, which Snakemake will overwrite.

        Returns:
            The new paths of the files that were backed up.

        Raises:
            StudyError: Another run holds the lock, or an input file is at an output's path.
        """
        paths, scheduled = self._paths, {path.absolute() for path in scheduled_outputs}
        self._acquire_lock()
        checksums, partial_checksums = OutputChecksums(paths, paths.results), OutputChecksums(paths, paths.partial)
        outputs, partial_outputs = self._list_outputs(scheduled, checksums.recorded), list(partial_checksums.recorded)
        self._check_input_files([*outputs, *partial_outputs, *self._stale_cell_files])
        migrate_store(self._study, paths)
        replaced = outputs & scheduled if self.is_current else outputs
        backups = checksums.back_up_modified_files(replaced)
        stale = [] if self.is_current else [paths.study_hash, *outputs, *self._stale_cell_files]
        # The `partial` target takes no lock, so its directory has a separate copy of the config.
        if stale or read_json(Paths(paths.partial).config) != self._study.to_dict():
            backups += partial_checksums.back_up_modified_files(partial_outputs)
            stale += partial_outputs
        for path in filterfalse(Path.is_dir, stale):
            path.unlink(missing_ok=True)
        if not self.is_current:
            write_json(paths.study_hash, self._study_hash)
        atexit.register(checksums.record_files, replaced)
        return backups
