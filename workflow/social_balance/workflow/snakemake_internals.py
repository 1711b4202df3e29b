"""Every use of Snakemake's private API. pyproject.toml pins the minor version that this is tested with."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from social_balance.config.loading import load_study, replace_merged_entries
from social_balance.config.schema import Study
from social_balance.paths import DEFAULT_CONFIG, find_local_config

_DEFAULT_RATE_LIMIT = 100, 1  # jobs, seconds
# The SLURM plugin's resources that select GPU nodes. `slurm_extra` does so if it mentions GPUs.
_GPU_RESOURCES = ("gpu", "gpu_model", "gres", "constraint", "slurm_partition")


class ResourceLimits(NamedTuple):
    """The executor type and the resources that Snakemake may use."""

    is_cluster: bool
    cores: int
    gpus: int | None  # None means no limit


class SnakemakeAdapter:
    """Wraps the Snakefile's `workflow` object."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_main_process = bool(workflow.is_main_process)  # False inside a cluster job
        self.uses_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)

    def read_study(self, config: dict[str, Any]) -> Study:
        """Return the study in the Snakefile's `config`, with omitted keys taken from the default config."""
        workflow, settings, local_config = self._workflow, self._workflow.config_settings, None
        if workflow.modifier.is_main_snakefile():  # Neither the command line nor ./config.yaml applies to a module.
            config = replace_merged_entries(config, list(settings.configfiles), dict(settings.config))
            local_config = find_local_config(Path(workflow.main_snakefile), bool(workflow.configfiles))
        return load_study(DEFAULT_CONFIG, config, list(workflow.configfiles), local_config).restore_secrets()

    def get_resource_limits(self) -> ResourceLimits:
        """Return the resource limits. Call this after the Snakefile is parsed, when the executor is known."""
        gpu_limit = self._workflow.global_resources.get("gpu")
        cores = self._workflow.resource_settings.cores or 1
        # A dry run replaces the executor. Only `use_threads` shows that the original was a cluster executor.
        is_cluster_dry_run = self._workflow.dryrun and self._workflow.execution_settings.use_threads
        return ResourceLimits(self._workflow.non_local_exec or is_cluster_dry_run, cores, gpu_limit and gpu_limit.value)

    def restrict_gpu_resources(self, rule_proxy: Any, get_gpu_count: Callable[[Any], int]) -> None:
        """Apply a rule's GPU-related `set-resources` only to the jobs for which `get_gpu_count(wildcards)` is not 0.

        The other jobs get the value in `default-resources`, if any. A profile cannot express this, because
        `set-resources` applies to all jobs of a rule.
        """
        rule, settings = rule_proxy.rule, self._workflow.resource_settings

        def evaluate_resource(
            override: Any, wildcards: Any, input: Any, attempt: int, threads: int, rulename: str, async_run: Any
        ) -> Any:
            resource = override if get_gpu_count(wildcards) else settings._parsed_default_resources.get(override.name)
            arguments = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            return resource and resource.evaluate(wildcards, **arguments, async_run=async_run).value

        for name, override in settings._parsed_overwrite_resources.get(rule.name, {}).items():
            if name in _GPU_RESOURCES or (name == "slurm_extra" and "gpu" in str(override.raw)):
                rule.resources[name] = partial(evaluate_resource, override)

    def disable_rate_limit(self) -> None:
        """Remove the default limit of 100 jobs per second from a local run. Call this from an input function."""
        settings = self._workflow.scheduling_settings
        limit = settings and settings.max_jobs_per_timespan  # `--report` has no scheduling settings.
        if limit and (limit.max_jobs, limit.timespan) == _DEFAULT_RATE_LIMIT and not self._workflow.non_local_exec:
            settings.max_jobs_per_timespan = None

    def list_targets(self) -> list[str]:
        """Return the rules and files that the command line requests."""
        return list(self._workflow.dag_settings.targets)

    def force_output(self, path: Path) -> None:
        """Rebuild `path` regardless of its timestamp and metadata. Call this from an input function."""
        self._workflow.dag.forcefiles.add(str(path))

    def list_scheduled_outputs(self) -> list[Path]:
        """Return the outputs of the jobs that are about to run. Call this from a start hook."""
        return [Path(path) for job in self._workflow.dag.needrun_jobs() for path in job.output]

    def list_failed_outputs(self) -> list[Path]:
        """Return the outputs of the failed jobs, or none if the user interrupted the run. Call this from `onerror`."""
        scheduler = self._workflow.scheduler
        is_interrupted = scheduler.running or scheduler._user_kill
        return [] if is_interrupted else [Path(file) for job in scheduler.failed for file in job.output]

    def find_job_python(self, output: Path) -> str | None:
        """Return the interpreter of the job that writes `output`, or None if no target needs `output`."""
        job = next((job for job in self._workflow.dag.jobs if str(output) in job.output), None)
        return job and (f"{job.conda_env.address}/bin/python" if self.uses_conda else sys.executable)

    def add_start_hook(self, hook: Callable[[], None]) -> None:
        """Call `hook` before the first job, which excludes dry runs. Call this from an input function.

        `onstart` is no substitute: a module cannot set it, and an including Snakefile would replace it.
        """
        user_handler = self._workflow._onstart

        def handle_start(log: Any) -> None:
            hook()
            user_handler(log)

        self._workflow._onstart = handle_start
