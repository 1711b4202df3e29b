"""Opens the finished cells of a study directory, a results directory or an archive, of any release."""

from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from social_balance.analysis.cells import Results
from social_balance.config.entries import select_config_class
from social_balance.config.loading import read_yaml
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.engines.base import Rejected
from social_balance.exceptions import StudyError
from social_balance.generation.router import ModelRouter
from social_balance.generation.runner import run_work_items
from social_balance.paths import Paths
from social_balance.utils.fields import validate_config
from social_balance.utils.files import read_json
from social_balance.workflow.cell_files import write_cell_file
from social_balance.workflow.simulate import JobContext

MAX_ARCHIVE_BYTES = 20 * 10**9  # after decompression


class StoredStudy(NamedTuple):
    """A study's finished cells, and the directory that the paths in its config are relative to."""

    results: Results
    directory: Path


def _parse_saved_config(config: dict[str, Any], source: Path) -> Study:
    """Parse a saved config. Release 0.1.0 saved every engine's keys in each entry, and the unused entries too."""
    if isinstance(models := config.get("models"), dict) and "replay" not in config:
        config = config | {"models": {}}
        for name, entry in models.items():
            fields = select_config_class(entry).model_fields
            config["models"][name] = {key: value for key, value in entry.items() if key in fields}
            if entry.get("memory") == 0:  # its default, which is now null
                config["models"][name].pop("memory", None)
    return validate_config(Study, config, str(source))


def open_results(paths: Paths) -> Results:
    """Return the finished cells of the study that last ran in `paths`. Raise StudyError if there are none."""
    if not (config := read_json(paths.config)):
        raise StudyError(f"No study has run in {paths.results.absolute()}. Run one with `social-balance run`")
    study = _parse_saved_config(config, paths.config)
    files = {cell: (paths.results / cell.path).absolute() for cell in study.list_cells()}
    if not (finished := {cell: file for cell, file in files.items() if file.exists()}):
        raise StudyError(f"{paths.results.absolute()} has no finished cell. Run the study with `social-balance run`")
    return Results(study, dict(finished.items()))


def _replay_archive(directory: Path, output_directory: Path, source: Path) -> Results:
    """Rebuild the cells of the archive unpacked in `directory`. No request is sent, and `directory` is only read."""
    config = read_yaml(directory / "config.yaml")
    if config.get("replay") is not True:
        raise StudyError(f"{source} has no results, and is not an archive. Run its study with `social-balance run`")
    study, files = _parse_saved_config(config, source), dict[WorkItem, Path]()
    with chdir(directory), closing(ModelRouter(study, Paths(output_directory), job=None)) as router:
        for cell, outcome in run_work_items(study, study.list_cells(), router, JobContext()):
            if isinstance(outcome, Rejected):
                raise StudyError(f"Cannot replay {source}: {outcome.cause}")
            files[cell] = output_directory / f"{len(files)}.parquet"
            write_cell_file(files[cell], cell, outcome, router.describe_model)
    return Results(study, {cell: files[cell] for cell in study.list_cells()})


def _extract_archive(archive: Path, destination: Path) -> Path:
    """Extract `archive`, and return the directory of its study, which a zip tool may have nested in another."""
    try:
        with ZipFile(archive) as zip_file:
            if sum(member.file_size for member in zip_file.infolist()) > MAX_ARCHIVE_BYTES:
                raise StudyError(f"{archive} exceeds the limit of {MAX_ARCHIVE_BYTES // 10**9} GB. Unpack it first")
            zip_file.extractall(destination)
    except BadZipFile as error:
        raise StudyError(f"{archive} must be a study's directory or an archive from `pack`: {error}") from None
    nested = [path for path in destination.glob("[!_.]*/") if path.name not in ("answers", "results", "inputs")]
    return nested[0] if len(nested) == 1 and not (destination / "config.yaml").exists() else destination


@contextmanager
def open_study(source: Path) -> Iterator[StoredStudy]:
    """Yield the study in `source`, which is not modified. An archive is replayed into a temporary directory."""
    if not source.exists():
        raise StudyError(f"There is no directory or archive {source}")
    with TemporaryDirectory() as temp_directory:
        directory = _extract_archive(source, Path(temp_directory, "archive")) if source.is_file() else source.resolve()
        if Paths(directory).config.exists() and (directory / "cells").is_dir():
            yield StoredStudy(open_results(Paths(directory)), directory.parent)
        elif (paths := Paths(directory / "results")).config.exists():
            yield StoredStudy(open_results(paths), directory)
        elif (directory / "config.yaml").exists():
            yield StoredStudy(_replay_archive(directory, Path(temp_directory), source), directory)
        else:
            raise StudyError(f"{source} has neither results/config.json nor an archive's config.yaml")
