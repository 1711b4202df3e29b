"""Runs work items in a job: its GPUs and progress, and the files and manifest of a `simulate` batch."""

import json
import logging
import os
import platform
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from social_balance.cache.repeat_checks import list_answering_entries
from social_balance.config.entries.models import ModelConfig
from social_balance.config.robustness_design import resolve_work_items
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.display.channel import report_progress
from social_balance.display.job_progress import format_job_label
from social_balance.display.tracker import ProgressTracker
from social_balance.engines.base import DeviceAllocation, EngineError, Rejected
from social_balance.generation.router import ModelRouter
from social_balance.generation.runner import run_work_items
from social_balance.parsing.verdict_parser import UNCLEAR
from social_balance.paths import Paths
from social_balance.utils.files import hash_value, write_json
from social_balance.workflow import devices
from social_balance.workflow.cell_files import write_cell_file
from social_balance.workflow.results_directory import MANIFEST_NAME, compute_checksum

logger = logging.getLogger(__name__)


_LIBRARIES = ("social-balance", "vllm", "vllm-cpu", "transformers", "torch", "httpx2", "numpy", "pyarrow")


class JobContext(ProgressTracker):
    """Implements `JobCallback`. The local models among `models` share the GPUs in `leased_gpus`."""

    def __init__(self, leased_gpus: list[str] | None = None, models: Iterable[ModelConfig] = ()) -> None:
        super().__init__()
        self._leased_gpus = leased_gpus or []
        gpu_counts = {hash_value(entry.get_engine_key()): entry.gpus or 1 for entry in models if entry.local}
        self._allocations = devices.allocate_devices(gpu_counts, len(self._leased_gpus))

    def get_devices(self, entry: ModelConfig) -> DeviceAllocation:
        """Return the GPUs allocated to a model."""
        return self._allocations.get(hash_value(entry.get_engine_key()), DeviceAllocation())

    def has_gpu(self) -> bool:
        return bool(devices.list_visible_devices() and devices.query_installed_gpus())

    def describe_environment(self) -> dict[str, Any]:
        """Return the library versions and hardware, for provenance."""
        versions = {"python": platform.python_version()}
        for library in _LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                versions[library] = metadata.version(library)
        gpu_models = sorted({name for _, name in devices.query_installed_gpus().values()}) if self._leased_gpus else []
        hardware = {"platform": platform.platform(), "cores": os.cpu_count(), "devices": self._leased_gpus}
        if "VLLM_BATCH_INVARIANT" in os.environ:
            hardware["batch_invariant"] = os.environ["VLLM_BATCH_INVARIANT"] != "0"
        return {"versions": versions, "hardware": hardware | {"gpu_models": gpu_models}}


@contextmanager
def start_job(study: Study, name: str, model_keys: Sequence[str], leased_gpus: list[str]) -> Iterator[JobContext]:
    """Yield the context of a job for the entries `model_keys`, and report its progress until the block ends."""
    job = JobContext(leased_gpus, (entry for key in model_keys for entry in study.get_language_models(key).values()))
    with report_progress(name, partial(job.get_progress, format_job_label(study, model_keys))):
        yield job


def simulate_items(study: Study, paths: Paths, files: Mapping[WorkItem, Path], job: JobContext) -> int:
    """Write each work item to its path in `files`, and return the number of generated answers.

    Raises:
        EngineError: An item failed. The remaining items are abandoned.
    """
    with closing(ModelRouter(study, paths, job)) as router:
        for item, outcome in run_work_items(study, list(files), router, job):
            if isinstance(outcome, Rejected):
                raise EngineError(outcome.cause)
            write_cell_file(files[item], item, outcome, router.describe_model)
    return router.generated_count


def _get_pool_sizes(study: Study, model_keys: Iterable[str], router: ModelRouter) -> dict[str, int]:
    """Return, by the hash of each model that may be checked, `draws` if it is sampled and otherwise 0."""
    keys = list_answering_entries(study, model_keys).keys() & router.outcomes.keys()
    return {router.get_repeat_log(key).directory.name: router.outcomes[key].draws for key in keys}


def simulate_batch(spec_path: Path, output_directory: Path, paths: Paths) -> None:
    """Run the work items in a job spec. Write each one's Parquet file or error, and then the batch's manifest.

    An item's error does not fail the job.
    """
    start_time, job_spec = time.monotonic(), json.loads(spec_path.read_text())
    planned = job_spec["fingerprints"]
    study, fingerprints = resolve_work_items(Study.from_dict(job_spec["study"]), planned)
    # Sorting puts a probe beside the cells of its setting, which ask the same prompts.
    items = sorted(fingerprints, key=lambda item: item.setting)
    changed = set(planned.values()).difference(fingerprints.values())
    errors = dict.fromkeys(changed, "An input file changed after the run began")
    checksums: dict[str, list[int] | None] = {}
    unclear_counts, pool_sizes, gpus = {}, {}, []
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            gpus = stack.enter_context(devices.lease_devices(job_spec["resources"]["gpus"]))
        except EngineError as error:
            errors = dict.fromkeys(planned.values(), str(error))
        logger.info("%d cell(s) on %s", len(items), f"GPU {','.join(gpus)}" if gpus else "the CPU")
        model_keys = sorted({item.model for item in items}, key=study.grid.model.index)
        job = stack.enter_context(start_job(study, spec_path.stem, model_keys, gpus))
        router = stack.enter_context(closing(ModelRouter(study, paths, job)))
        runnable = [item for item in items if planned[item.path] not in errors]
        for item, outcome in run_work_items(study, runnable, router, job):
            fingerprint = planned[item.path]
            if isinstance(outcome, Rejected):
                errors[fingerprint] = outcome.cause
                checksums.pop(fingerprint, None)
                continue
            path = output_directory / f"{fingerprint}.parquet"
            write_cell_file(path, item, outcome, router.describe_model)
            checksums[fingerprint] = compute_checksum(path)
            unclear_counts[fingerprint] = sum(answer.verdict.doubt == UNCLEAR for _, answer in outcome.iter_exchanges())
            pool_sizes[fingerprint] = _get_pool_sizes(study, [item.model], router)
        # Another job may have failed the check of one of these models meanwhile.
        router.read_measured_study(study, runnable)
        sampled = {model: bool(size) for model, size in _get_pool_sizes(study, model_keys, router).items()}
    for fingerprint, cause in errors.items():
        (output_directory / f"{fingerprint}.error").write_text(cause + "\n", encoding="utf-8")
    timing = {"finished": datetime.now(UTC).isoformat(), "seconds": round(time.monotonic() - start_time, 2)}
    outcomes = {"files": checksums, "errors": errors, "unclear": unclear_counts, "corrections": router.corrections}
    outcomes |= {"pool_sizes": pool_sizes, "sampled": sampled}
    write_json(output_directory / MANIFEST_NAME, timing | outcomes | job.describe_environment())
    logger.info("%d cell(s) done, %d failed, %d answers generated", len(checksums), len(errors), router.generated_count)
