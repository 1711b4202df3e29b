"""Assigns each requested work item to a batch: a finished batch that holds it, or a new one."""

import json
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from social_balance.config.entries.models import ModelConfig
from social_balance.config.robustness_design import get_original_key
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.simulation.costs import count_max_generations, uses_shared_triad_prompts
from social_balance.utils.files import hash_value
from social_balance.workflow import devices
from social_balance.workflow.results_directory import BatchIndex
from social_balance.workflow.snakemake_internals import ResourceLimits

_CLUSTER_CORES_PER_GPU = 4
# The files under envs/. Each includes the packages of those before it.
_ENVIRONMENTS = ["analysis.yaml", "transformers.yaml", "vllm.yaml"]


class JobResources(NamedTuple):
    """What a job that generates answers requests from Snakemake."""

    gpus: int
    threads: int
    env: str  # a file name under envs/


@dataclass
class Batch:
    """One new `simulate` job."""

    name: str
    resources: JobResources
    work_items: list[WorkItem] = field(default_factory=list)
    max_requests: int = 0


class BatchPlanner:
    """Creates batches as Snakemake requests files, so that only the requested work items are simulated.

    Attributes:
        run_id: A unique id of this invocation, which is part of each new batch's name.
        batches: The new batches by name.
        batch_directories: The batch directory of each requested work item.
    """

    def __init__(self, study: Study, paths: Paths, get_resource_limits: Callable[[], ResourceLimits]) -> None:
        self._study, self._paths, self._get_limits = study, paths, cache(get_resource_limits)
        self.run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self.batches: dict[str, Batch] = {}
        self.batch_directories: dict[WorkItem, str] = {}
        self._batches_by_engine: dict[str, list[Batch]] = defaultdict(list)
        self._batch_by_prompt_group: dict[object, Batch] = {}
        self._arms = study.get_arms()  # Entries that differ only in their events share a job, and thus their history.
        self._get_engine_key = cache(self._compute_engine_key)

    @cached_property
    def batch_index(self) -> BatchIndex:
        return BatchIndex(self._study, self._paths)

    @cached_property
    def _usable_gpu_count(self) -> int:
        visible_count, limit = len(devices.list_visible_devices()), self._get_limits().gpus
        return visible_count if limit is None else min(visible_count, limit)

    def _list_loaded_models(self, model: str) -> list[ModelConfig]:
        """Return the language models that a job for the entry `model` may load."""
        arms = [] if self._study.replay else self._arms[model]
        return [entry for arm in arms for entry in self._study.get_language_models(arm).values()]

    def _count_gpus(self, model: str) -> int:
        """Return the entry's `gpus`, or else the maximum over its models. A local model defaults to one, if any."""
        if self._study.replay:
            return 0
        if (configured := self._study.models[model].gpus) is not None:
            return configured
        loaded = self._list_loaded_models(model)
        counts = [entry.gpus or 0 for entry in (*loaded, *self._study.get_members(model).values())]
        uses_default = any(entry.local and entry.gpus is None for entry in loaded)
        return max(*counts, int(uses_default and (self._get_limits().is_cluster or self._usable_gpu_count > 0)))

    def _compute_resources(self, model: str) -> JobResources:
        loaded, limits, gpus = self._list_loaded_models(model), self._get_limits(), self._count_gpus(model)
        has_local_model = any(entry.local for entry in loaded)
        if limits.is_cluster:
            threads = _CLUSTER_CORES_PER_GPU * max(gpus, 1) if has_local_model else 1
        elif gpus:  # The result is 0 if there are fewer cores than GPUs, so that no GPU waits for a core.
            threads = limits.cores * gpus // max(self._usable_gpu_count, gpus)
        else:
            threads = limits.cores if has_local_model else 1
        environments = (entry.get_conda_environment(on_gpu=gpus > 0) for entry in loaded)
        return JobResources(gpus, threads, max(environments, key=_ENVIRONMENTS.index, default=_ENVIRONMENTS[0]))

    def _get_max_batches(self, model: str) -> int:
        """Return the number of batches that fill the GPUs. A server gets one, since `concurrency` is per job."""
        if not (gpus := self._count_gpus(model)):
            return 1
        return self._study.jobs_per_model if self._get_limits().is_cluster else max(1, self._usable_gpu_count // gpus)

    def _compute_engine_key(self, model: str) -> str:
        """Return a key that is equal for entries that load the same engines on the same number of GPUs."""
        engines = {hash_value(entry.get_engine_key()) for entry in self._list_loaded_models(model)}
        return hash_value([sorted(engines), self._count_gpus(model)])

    def _create_batch(self, model: str) -> Batch:
        name = f"{model}-{self.run_id}-{len(self.batches)}"
        self.batches[name] = batch = Batch(name, self._compute_resources(model))
        self._batches_by_engine[self._get_engine_key(model)].append(batch)
        return batch

    def _select_batch(self, item: WorkItem) -> Batch:
        """Return the new batch for `item`. With `cells_per_job: auto`, that is the one with the fewest requests."""
        study, model = self._study, get_original_key(item.model)
        variant, item = item.model.removeprefix(model), item._replace(model=model)  # costs as much as its original
        batches = self._batches_by_engine[engine_key := self._get_engine_key(model)]
        if isinstance(study.cells_per_job, int):
            has_capacity = batches and len(batches[-1].work_items) < study.cells_per_job
            return batches[-1] if has_capacity else self._create_batch(model)
        # Items with identical prompts share a batch: the seeds of a triad setting, and the arms of one start.
        seeds_share_prompts = uses_shared_triad_prompts(study, item.setting) or study.is_seed_independent(item.setting)
        group = engine_key, self._arms[model][0], variant, *(item.setting if seeds_share_prompts else item)[1:]
        if group not in self._batch_by_prompt_group:
            can_add_batch = len(batches) < self._get_max_batches(model)
            batch = self._create_batch(model) if can_add_batch else min(batches, key=lambda batch: batch.max_requests)
            batch.max_requests += 1 + count_max_generations(study, item)
            self._batch_by_prompt_group[group] = batch
        return self._batch_by_prompt_group[group]

    def assign_batch(self, item: WorkItem) -> str:
        """Return the directory of the batch that holds `item`. An unfinished item is added to a new batch."""
        if path := self.batch_index.find_file(item):
            self.batch_directories[item] = str(path.parent)
        elif item not in self.batch_directories:
            batch = self._select_batch(item)
            batch.work_items.append(item)
            self.batch_directories[item] = str(self._paths.batches / batch.name)
        return self.batch_directories[item]

    @cached_property
    def estimate_resources(self) -> JobResources:
        """The resources of the `estimate` job, which loads the models one after another."""
        gpus, threads, environments = zip(*map(self._compute_resources, self._study.grid.model), strict=True)
        return JobResources(max(gpus), max(threads), max(environments, key=_ENVIRONMENTS.index))

    def serialize_engine_groups(self) -> str:
        """Return a JSON list of (entries that share an engine, their GPU count)."""
        groups: dict[str, list[str]] = defaultdict(list)
        for model in self._study.grid.model:
            groups[self._get_engine_key(model)].append(model)
        return json.dumps([(models, self._count_gpus(models[0])) for models in groups.values()])

    def serialize_job_spec(self, name: str) -> str:
        """Return the study, work items and resources of the new batch `name` as JSON."""
        batch = self.batches[name]
        fingerprints = {item.path: self.batch_index.fingerprint(item) for item in batch.work_items}
        resources = batch.resources._asdict()
        return json.dumps({"study": self._study.to_dict(), "fingerprints": fingerprints, "resources": resources})

    def get_resources(self, name: str) -> JobResources:
        """Return the resources of the new batch `name`. A cluster job has planned none, and reads its job spec."""
        if name in self.batches:
            return self.batches[name].resources
        return JobResources(**json.loads((self._paths.batches / f"{name}.json").read_text())["resources"])

    def check_gpus(self) -> None:
        """Raise StudyError if a batch needs more GPUs than are usable. Snakemake would silently lower the request."""
        limits = self._get_limits()
        for batch in self.batches.values():
            limit = limits.gpus if limits.is_cluster else self._usable_gpu_count
            if limit is not None and batch.resources.gpus > limit:
                granted = "" if limits.gpus is None else f" and --resources grants {limits.gpus}"
                raise StudyError(
                    f"models.{get_original_key(batch.work_items[0].model)} needs gpus: {batch.resources.gpus}, "
                    f"but this machine has {len(devices.list_visible_devices())} visible GPU(s){granted}. "
                    "Lower 'gpus', or run where there are enough"
                )
