"""The entry point of every Snakemake job. Imports dominate a short job's time, so each command has its own."""

import json
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from social_balance import PRECISION_VARIABLE
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.utils.files import write_json
from social_balance.utils.processes import exit_with_parent

logger = logging.getLogger("social_balance")

PATHS = Paths()
_LONG_RUNNING_COMMANDS = ("simulate", "estimate")


def _iter_estimates(study: Study, model_groups: list[tuple[list[str], int]], includes_audit: bool) -> Iterable[str]:
    """Return the paragraphs of `estimate`. Under --precision, each is computed when it is requested."""
    from social_balance.workflow.estimate import estimate_study

    if not (points := os.environ.get(PRECISION_VARIABLE)):
        return [estimate_study(study, PATHS, model_groups, includes_audit)]
    from social_balance.report.commands.precision import estimate_precision
    from social_balance.report.labels import format_count

    def estimate_enlarged(enlarged: Study) -> str:
        logger.warning("Projecting the cost of %s.", format_count(len(enlarged.grid.seed), "seed"))
        return estimate_study(enlarged, PATHS, model_groups)

    return estimate_precision(study, PATHS, float(points), estimate_enlarged)


def _run_study_command(command: str, study: Study, *arguments: str) -> None:
    """Run a command that takes a study. A `command` that is not listed here is the name of a measure."""
    match command, *arguments:
        case ["download"]:
            from social_balance.workflow.download import download_models

            download_models(study, PATHS)
        case ["estimate", model_groups, *options]:
            for index, text in enumerate(_iter_estimates(study, json.loads(model_groups), "robustness" in options)):
                logger.debug("%s", text)
                print(f"\n{text}" if index else text, flush=True)
        case ["status"]:
            from social_balance.display.console import strip_control_characters
            from social_balance.workflow.status import format_status

            logger.setLevel(logging.WARNING)
            print(strip_control_characters(format_status(study, PATHS)))
        case ["graphml", model, interaction, mechanism, size, seed, run, iteration, output]:
            from social_balance.analysis.graphml import write_graphml

            cell = Cell(model, interaction, mechanism, size, int(seed))
            write_graphml(study, PATHS, cell, int(run), int(iteration), Path(output))
        case ["audit_iteration", cell_file, iteration, output]:
            from social_balance.analysis.measures.audit import write_iteration_audit

            write_iteration_audit(Path(cell_file), int(iteration), Path(output))
        case ["provenance", output, *probe_files]:
            from social_balance.analysis.provenance import collect_provenance

            files = [*(PATHS.results / cell.path for cell in study.list_cells()), *map(Path, probe_files)]
            write_json(Path(output), collect_provenance(study, files))
        case ["partial"]:
            from social_balance.report.partial import write_partial_tables

            write_partial_tables(study, PATHS)
        case ["layout" | "plot", target, worker_count]:
            from social_balance.report.registry import FIGURES, FORMATTED_TABLES, select_items
            from social_balance.report.rendering import render_items

            items = select_items(study, FIGURES if command == "plot" else FORMATTED_TABLES, target)
            if errors := render_items(study, PATHS, items, int(worker_count)):
                raise StudyError("\n".join(f"Could not render {item.label}: {error}" for item, error in errors))
        case ["report"]:
            from social_balance.report.page import write_report

            write_report(study, PATHS)
        case ["incomplete_report", worker_count, *failed_outputs]:
            from social_balance.report.page import write_incomplete_report

            write_incomplete_report(study, PATHS, int(worker_count), failed_outputs)
        case _:
            from social_balance.analysis.registry import run_measure

            run_measure(command, study, PATHS)


class _ProgressFormatter(logging.Formatter):
    """Prefixes INFO records with the time, by which the `social-balance` command recognizes and hides them."""

    def format(self, record: logging.LogRecord) -> str:
        timestamp = f"[{self.formatTime(record, '%H:%M:%S')}] " if record.levelno == logging.INFO else ""
        return timestamp + super().format(record)


def main(command: str, source: str, *arguments: str) -> None:
    """Run `command`. `source` is the path of a job spec for `simulate`, and of the study's JSON file otherwise."""
    # Standard error is the rule's log. Standard output is the terminal, or the cluster's log.
    console_handler, file_handler = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    formatter = _ProgressFormatter if command in _LONG_RUNNING_COMMANDS else logging.Formatter
    console_handler.setFormatter(formatter(f"{Path(source).stem if command == 'simulate' else command}: %(message)s"))
    console_handler.setLevel(logging.INFO)
    file_handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.handlers, logger.propagate = [console_handler, file_handler], False
    logger.setLevel(logging.DEBUG)
    if command in _LONG_RUNNING_COMMANDS:
        exit_with_parent()
    try:
        if command == "simulate":
            from social_balance.workflow.simulate import simulate_batch

            simulate_batch(Path(source), Path(*arguments), PATHS)
        else:
            _run_study_command(command, Study.from_dict(json.loads(Path(source).read_bytes())), *arguments)
    except (StudyError, EngineError, OSError) as error:
        logger.debug("The job failed", exc_info=True)
        logger.error("Error: %s", error)
        sys.exit(1)
