"""The logic behind the Snakefile's input functions and handlers, which keeps the rules declarative."""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from social_balance.cache.migrations import check_stores
from social_balance.config import secrets
from social_balance.config.robustness_design import check_paraphrases, get_original_key, has_prompts
from social_balance.config.work_items import Cell, Probe, WorkItem
from social_balance.display.channel import RESUME_HINT, get_channel
from social_balance.display.job_progress import WAITING, JobProgress, format_count, format_job_label
from social_balance.display.tracker import RequestPlan
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.utils.processes import exit_with_parent
from social_balance.workflow.planner import Batch, BatchPlanner
from social_balance.workflow.results_directory import BatchIndex, ResultsDirectory
from social_balance.workflow.snakemake_internals import SnakemakeAdapter
from social_balance.workflow.validation import check_study

_MAX_LISTED_CAUSES = 10
_JUDGE_ADVICE = (
    "Some answers of {models} were too unclear for the grammar, and have no verdict, since neither a judge nor a "
    "follow-up could resolve them. "
    "To have them read, add a stronger model under 'models' and give the entry `judge: NAME`. "
    "The `audit` target lists them as unclear."
)


class WorkflowContext:
    """The study and its plan during one Snakemake invocation.

    Args:
        workflow: The Snakefile's `workflow` object.
        config: The Snakefile's `config` dict.
        paths: The results directory.
        outputs: The tables, figures and report files that any study can have at a fixed path.
    """

    def __init__(self, workflow: Any, config: dict[str, Any], paths: Paths, outputs: Iterable[Path]) -> None:
        self.snakemake = snakemake = SnakemakeAdapter(workflow)
        self._paths, self._outputs, self._is_audit_requested = paths, outputs, False
        self._channel = get_channel() if snakemake.is_main_process else None
        if self._channel:
            exit_with_parent()
        with self._exit_on_study_error():
            self.study = snakemake.read_study(config)
            check_study(self.study)
            check_paraphrases(self.study)
            check_stores(self.study, paths)
        # The jobs inherit the secrets, which their copy of the study lacks.
        os.environ.update(secrets.get_secret_variables(dict(entry) for entry in self.study.models.values()))
        self.planner = BatchPlanner(self.study, paths, snakemake.get_resource_limits)
        self.cell_files = [str(paths.results / cell.path) for cell in self.study.list_cells()]
        self.probe_files = [str(paths.results / probe.path) for probe in self.study.list_probes()]
        self.python = "python" if snakemake.uses_conda else sys.executable
        self.study_json = json.dumps(self.study.to_dict(), indent=1)
        # A finished batch matches no rule, so Snakemake never deletes or rebuilds one.
        self.new_batch_pattern = rf"[^/]+-{self.planner.run_id}-\d+" if snakemake.is_main_process else r"[^/]+-\d+"

    @contextmanager
    def _exit_on_study_error(self) -> Iterator[None]:
        """Exit with the message of a StudyError, for which Snakemake would print a traceback."""
        try:
            yield
        except StudyError as error:
            if self._channel:
                self._channel.input_error_path.write_text(str(error), encoding="utf-8")
            sys.exit(f"Error: {error}")

    @cached_property
    def _results_directory(self) -> ResultsDirectory:
        """The directory's state before the run. The first access schedules `_prepare_jobs`.

        Only the input functions of rules that write results access it, so `status` and the like take no lock.
        """
        if self.snakemake.is_main_process:
            self.snakemake.add_start_hook(self._prepare_jobs)
            self.snakemake.disable_rate_limit()
        return ResultsDirectory(self.planner.batch_index, self._outputs)

    def _parse_work_item(self, wildcards: Any) -> WorkItem:
        fields: dict[str, Any] = dict(wildcards)
        item = Cell(**fields)._replace(seed=int(fields["seed"])) if "seed" in fields else Probe(**fields)
        if item not in self._results_directory.work_item_files:
            with self._exit_on_study_error():
                raise StudyError(f"{item.label} is not in the study's grid. Is its --configfile given?")
        return item

    def _get_initial_progress(self, batch: Batch) -> JobProgress:
        label = format_job_label(self.study, (get_original_key(item.model) for item in batch.work_items))
        has_variants = any(item.model not in self.study.models for item in batch.work_items)
        study = self.planner.batch_index.design.study if has_variants else self.study
        cell_count = sum(isinstance(item, Cell) for item in batch.work_items)
        request_count = RequestPlan(study, batch.work_items).count_requests()
        return JobProgress(label, WAITING, cell_count, planned_requests=request_count)

    def _prepare_jobs(self) -> None:
        """Check the GPUs, and lock and clean the results directory. This runs before the first job."""
        with self._exit_on_study_error():
            self.planner.check_gpus()
            backups = self._results_directory.lock_and_clean(self.snakemake.list_scheduled_outputs())
        if backups:
            reason = "this run replaces outputs that were edited or have no recorded checksum"
            moved = f"Moved {format_count(len(backups), 'file')} to {self._paths.backup}/"
            print(f"{moved}, since {reason}. One is now {backups[0]}", flush=True)
        if self._channel:
            batches = self.planner.batches
            self._channel.write_plan({name: self._get_initial_progress(batch) for name, batch in batches.items()})

    def invalidate_stale_config(self, _: Any) -> list[str]:
        """Force config.json, and thereby every table, if the outputs are stale. An input function with no files."""
        if not self._results_directory.is_current:
            self.snakemake.force_output(self._paths.config)
        return []

    def get_batch_directory(self, wildcards: Any) -> str:
        """Return the batch that holds a cell or probe, and force the rule if its output does not match."""
        item = self._parse_work_item(wildcards)
        if not self.planner.batch_index.is_linked(item):
            self.snakemake.force_output(self._paths.results / item.path)
        return self.planner.assign_batch(item)

    def list_variant_batches(self, _: Any) -> list[str]:
        """Return the batches that hold the cells of the robustness audit's variants."""
        self._is_audit_requested = True
        with self._exit_on_study_error():
            if not has_prompts(self.study):
                raise StudyError(
                    "The robustness audit varies a prompt, but no entry in grid.model has a language model"
                )
            return sorted(set(map(self.planner.assign_batch, self.planner.batch_index.design.cells)))

    def includes_audit(self) -> bool:
        """Return True if this run requests the robustness audit, or an earlier one finished it."""
        index = self.planner.batch_index
        if self._is_audit_requested or "robustness" in self.snakemake.list_targets():
            return True
        # The log spares a study that was never audited from building the design.
        has_run = (self._paths.logs / "variants.log").exists() and has_prompts(self.study)
        return has_run and all(map(index.find_file, index.design.cells))

    def get_fingerprint(self, wildcards: Any) -> str:
        return self.planner.batch_index.fingerprint(self._parse_work_item(wildcards))

    def list_available_probes(self, _: Any) -> list[str]:
        """Return the files of the probes that are finished or that this run has requested."""
        requested, index = self.planner.batch_directories, self.planner.batch_index
        probes = (probe for probe in self.study.list_probes() if probe in requested or index.is_linked(probe))
        return [str(self._paths.results / probe.path) for probe in probes]

    def _write_summary(self, lines: list[str], footer: str = "") -> None:
        """Pass the summary to the command, which adds a footer itself, or print it under plain `snakemake`."""
        if self._channel:
            self._channel.summary_path.write_text("\n".join(lines), encoding="utf-8")
        elif lines or footer:
            print("\n".join([*lines, footer]).strip(), file=sys.stderr)

    def _build_incomplete_report(self, job_script: str) -> bool:
        """Build the report without its failed tables and figures, and return True if that succeeded.

        Snakemake skips the report's job if one of its inputs has failed.
        """
        paths, outputs = self._paths, self.snakemake.list_failed_outputs()
        failed = [path.name for path in outputs if path.parent in (paths.tables, paths.figures)]
        python = self.snakemake.find_job_python(paths.report) if failed else None
        if not (python and paths.provenance.exists() and all(map(os.path.exists, self.cell_files))):
            return False
        cores = self.snakemake.get_resource_limits().cores
        command = [python, job_script, "incomplete_report", str(paths.config), str(cores), *failed]
        with (paths.logs / "incomplete_report.log").open("wb") as log_file:
            return subprocess.run(command, stderr=log_file).returncode == 0

    def report_failures(self, job_script: str) -> None:
        """Build as much of the report as possible, and summarize the failed cells and probes by model and cause."""
        index, cell_counts, lines = BatchIndex(self.study, self._paths), Counter[tuple[str, str]](), []
        if self._build_incomplete_report(job_script):
            lines.append(f"The report, without the failed parts, is {self._paths.report.absolute()}")
        for item in self.planner.batch_directories:
            if cause := index.get_error(item):
                cell_counts[get_original_key(item.model), cause] += isinstance(item, Cell)
        for (model, cause), count in cell_counts.most_common(_MAX_LISTED_CAUSES):
            lines.append(f"{format_count(count, 'cell') if count else 'The exact dynamics'} of {model} failed: {cause}")
        if len(cell_counts) > _MAX_LISTED_CAUSES:
            lines.append("`social-balance status` lists the other causes.")
        self._write_summary(lines, RESUME_HINT)

    def report_unclear_answers(self) -> None:
        """Advise a judge for the models with answers that could not be parsed."""
        index = BatchIndex(self.study, self._paths) if self.planner.batches else self.planner.batch_index
        unclear = filter(index.count_unclear, self.planner.batch_directories)
        if models := dict.fromkeys(get_original_key(item.model) for item in unclear):
            self._write_summary([_JUDGE_ADVICE.format(models=", ".join(models))])
