"""Writes a replication archive: a finished study's config, the inputs that it read, and the answers that it used."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import chdir, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow.parquet as pq
import yaml

from social_balance import __version__
from social_balance.cache import usage_records
from social_balance.cache.repeat_checks import RepeatCheckLog, list_answering_entries, read_measured_study
from social_balance.config.entries.models import LocalModelConfig
from social_balance.config.robustness_design import RobustnessDesign
from social_balance.config.schema import DEFAULT_STORE, Study
from social_balance.config.work_items import Probe, WorkItem
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError
from social_balance.generation.router import ModelRouter
from social_balance.paths import Paths
from social_balance.simulation.surrogate.plan import list_fit_targets
from social_balance.utils.files import hash_value, read_json, write_atomically, write_json
from social_balance.workflow.archive_inputs import export_inputs
from social_balance.workflow.results_directory import BatchIndex
from social_balance.workflow.simulate import JobContext, simulate_items

_README = f"""\
A study of social balance among language-model agents, packed by social-balance {__version__}.

Install that release, and run `social-balance run{{target}}` in this directory.
It rebuilds every table and results/report.html from the answers in {DEFAULT_STORE}/,
with no model, key or network.

To send new requests, remove `replay: true` from config.yaml. A value that could have been a
key reads `hidden-...` there, and must be restored first.
"""
# The key of a variant in the audit depends on the path of its paraphrase, which packing may change.
_MODEL_KEY_COLUMNS = ("model", "kind", "target_kind", "messages")


def _find_finished_files(study: Study, paths: Paths) -> dict[WorkItem, Path]:
    """Return the result file of each finished cell and probe. Raises StudyError if a required one is missing."""
    batch_index = BatchIndex(study, paths)
    if missing := batch_index.list_unfinished():
        cell_count = sum(not isinstance(item, Probe) for item in missing)
        subject = f"{cell_count} of its {len(study.list_cells())} cells are" if cell_count else "its exact dynamics are"
        raise StudyError(
            f"The study is not finished: {subject} missing from {paths.results}. Nothing was written. "
            "Finish it with `social-balance run`, which reuses all stored answers"
        )
    return {item: file for item in batch_index.work_items if (file := batch_index.find_file(item))}


def _find_audit_files(study: Study, paths: Paths) -> list[Path]:
    """Return the file of each cell of the robustness audit, in the design's order, or none if it is unfinished."""
    batch_index = BatchIndex(study, paths)
    files = [file.absolute() for cell in batch_index.design.cells if (file := batch_index.find_file(cell))]
    return files if len(files) == len(batch_index.design.cells) else []


def _copy_answers(files: Iterable[Path], store: Path, destination: Path) -> int:
    """Copy the store records that the cell `files` used, judges' replies included, and return their count."""
    keys_by_job: dict[str, set[int]] = defaultdict(set)
    for file in files:
        for origin in json.loads(pq.read_metadata(file).metadata[usage_records.METADATA_KEY.encode()]).values():
            for source, costs in origin["costs"].items():
                keys_by_job[json.loads(source)["job"]["id"]].update(usage_records.decode_costs(costs)["key"].tolist())
    answer_count = 0
    for path in (path for path in store.glob("*/*.jsonl") if path.stem in keys_by_job):
        (model_directory := destination / path.parent.name).mkdir(parents=True, exist_ok=True)
        with path.open("rb") as lines, (model_directory / path.name).open("wb") as output:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # A crash may have left a partial line.
                    if int(json.loads(line)["key"][:16], 16) in keys_by_job[path.stem]:
                        output.write(line)
                        answer_count += 1
        metadata_files = (path.with_suffix(".json"), path.with_name("model.json"), store / "format.json")
        for metadata in filter(Path.exists, metadata_files):
            shutil.copyfile(metadata, destination / metadata.relative_to(store))
    return answer_count


def _export_pins(study: Study, paths: Paths, config: dict[str, Any]) -> None:
    """Write the pins of the study's models to the store of the packed `config`.

    A model directory is pinned by its content hash. If its path is absolute, which can reveal a user's name, the
    pins and `config` get a relative path instead.
    """
    pins, new_names = [], dict[str, str]()
    with closing(ModelRouter(study, paths, job=None)) as router:
        for model_key in {key for model in study.grid.model for key in study.get_language_models(model)}:
            if content_hash := (cached_model := router.get_model(model_key)).store.model.get("files"):
                pins.append({"asked": {"packed": cached_model.entry.name}, "resolved": content_hash})
    for model_key, entry in config["models"].items():
        if isinstance(study.models[model_key], LocalModelConfig) and (path := Path(entry["name"])).is_absolute():
            entry["name"] = new_names.setdefault(entry["name"], f"./models/{len(new_names) + 1}/{path.name}")
    for pin in [*router.lockfile.loaded_pins, *pins]:
        query = {key: new_names.get(value, value) for key, value in pin["asked"].items()}
        write_json(config["store"] / "pins" / f"{hash_value(query)}.json", pin | {"asked": query})


def _export_repeat_checks(study: Study, paths: Paths, store: Path) -> None:
    """Write each entry's outcome of the repeatability check in the measured `study` to `store`."""
    with closing(ModelRouter(study, paths, job=None)) as router:
        for model_key, entry in list_answering_entries(study, study.grid.model).items():
            log = RepeatCheckLog(store, router.get_model(model_key).store.model, entry.thinking)
            log.add_record(model_key, entry.repeatability)


def _list_plan_paths(study: Study) -> list[Path]:
    """Return the file that pins each surrogate's fit. Its name is a fingerprint, which packing may change."""
    targets = (target for setting in study.list_settings() for target in list_fit_targets(study, setting))
    return [target.get_plan_path() for target in targets]


def _verify_replay(study: Study, files: dict[WorkItem, Path]) -> None:
    """Raise StudyError unless replaying the packed `study` reproduces each of the original result `files`."""
    items = [item for item in files if study.get_answering_models(item.model)]
    with TemporaryDirectory() as directory:
        replayed = {item: Path(directory, f"{index}.parquet") for index, item in enumerate(items)}
        try:
            simulate_items(study, Paths(Path(directory)), replayed, JobContext())
        except EngineError as error:
            raise StudyError(
                "The store lacks some of the study's answers. Nothing was written. Set 'store' to the directory "
                "that the study ran with, or delete results/ and run the study again"
            ) from error
        for item, path in replayed.items():
            columns = [name for name in pq.read_schema(path).names if name not in _MODEL_KEY_COLUMNS]
            if not pq.read_table(path, columns=columns).equals(pq.read_table(files[item], columns=columns)):
                raise StudyError(
                    f"The stored answers do not reproduce {item.label}: two jobs may have answered one prompt "
                    "differently. Nothing was written. Delete results/ and run the study again, which reuses them"
                )


def pack_study(study: Study, paths: Paths, archive: Path) -> int:
    """Write the finished `study` to the zip file `archive`, and return the number of answers in it."""
    files, audit_files = _find_finished_files(study, paths), _find_audit_files(study, paths)
    all_files = [*files.values(), *audit_files]
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        answer_count = _copy_answers(all_files, Path(study.store), directory / DEFAULT_STORE)
        config = export_inputs(study, all_files, directory)
        _export_pins(study, paths, config)
        _export_repeat_checks(read_measured_study(study, files.values()), paths, directory / DEFAULT_STORE)
        config = json.loads(json.dumps(config, default=lambda path: path.relative_to(directory).as_posix()))
        files = {item: file.absolute() for item, file in files.items()}
        plans = list(map(read_json, _list_plan_paths(study)))
        with chdir(directory):
            packed = Study.from_dict(config)
            for path, plan in zip(_list_plan_paths(packed), plans, strict=True):
                write_json(path, plan)
            if audit_files:
                design = RobustnessDesign(packed)
                packed, files = design.study, files | dict(zip(design.cells, audit_files, strict=True))
            _verify_replay(packed, files)
        (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")
        (directory / "README.txt").write_text(_README.format(target=" --target robustness" if audit_files else ""))
        with write_atomically(archive) as partial_archive, ZipFile(partial_archive, "w", ZIP_DEFLATED) as zip_file:
            for path in sorted(filter(Path.is_file, directory.rglob("*"))):
                zip_file.write(path, path.relative_to(directory))
    return answer_count
