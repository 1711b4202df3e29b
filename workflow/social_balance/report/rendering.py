"""Renders formatted tables and figures in worker processes, so that one item's failure or crash affects no other."""

import logging
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

from social_balance.analysis.registry import Inputs
from social_balance.config.schema import Study
from social_balance.paths import Paths
from social_balance.report.registry import ReportItem
from social_balance.utils.processes import exit_with_parent

logger = logging.getLogger(__name__)

type _ItemError = tuple[ReportItem, str]

# Forked workers inherit the tasks, so only an item's label and an error message cross the process boundary.
_tasks: dict[str, Callable[[], None]] = {}


def _write_item(item: ReportItem, inputs: Inputs, paths: Paths) -> None:
    if item.caption:
        from social_balance.report.figures.style import save_figure

        save_figure(item.build_content(inputs), *item.get_files(paths))
    else:
        item.build_content(inputs).write_files(*item.get_files(paths))


def _run_task(label: str) -> str | None:
    """Render the item with this `label`. Return the error message if it fails."""
    try:
        _tasks[label]()
    except Exception as error:
        logger.debug("Rendering %s failed", label, exc_info=True)
        return f"{type(error).__name__}: {error}"
    return None


def _run_tasks(labels: list[str], worker_count: int) -> dict[str, str | None]:
    """Return each task's error message or None, by label."""
    futures, pool = {}, ProcessPoolExecutor(min(worker_count, len(labels)), get_context("fork"), exit_with_parent)
    with pool, suppress(BrokenProcessPool):
        for label in labels:
            futures[label] = pool.submit(_run_task, label)
    errors = {label: future.result() for label, future in futures.items() if not future.exception()}
    if len(labels) == 1:
        return errors or {labels[0]: "Its worker process crashed, or was killed for lack of memory"}
    # A crashed worker breaks the whole pool, so each unfinished task is retried in a pool of its own.
    return {label: errors[label] if label in errors else _run_tasks([label], 1)[label] for label in labels}


def render_items(study: Study, paths: Paths, items: list[ReportItem], worker_count: int) -> list[_ItemError]:
    """Write the files of all `items`. Return the items that failed, each with its error message."""
    inputs = Inputs.from_study(study, paths)
    for item in items:
        _tasks[item.label] = partial(_write_item, item, inputs, paths)
        # Workers inherit the imported libraries. A failed import is repeated and reported by the worker.
        with suppress(Exception):
            item.import_function()
    errors = _run_tasks([item.label for item in items], worker_count) if items else {}
    return [(item, error) for item in items if (error := errors[item.label])]
