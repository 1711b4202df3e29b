"""Shows a run's progress: as progress bars on a terminal, and as throttled log lines elsewhere."""

import re
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import groupby

from rich.columns import Columns
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, Progress, Task, TaskProgressColumn, TextColumn
from rich.text import Text

from social_balance.display.channel import LogThrottle
from social_balance.display.job_progress import ENDED, WAITING, JobProgress, merge_progress

_MAX_VISIBLE_MODELS = 6
_SPEED_WINDOW_SECONDS = 300
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Remove control characters, so that text from a server or a file cannot send terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub("", text)


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds))).removeprefix("0:")


def _format_details(task: Task) -> list[str]:
    """Return a phrase for each counter of a model and, once its request rate is known, for the time left."""
    progress: JobProgress = task.fields["progress"]
    if not progress.state and task.speed and task.remaining:
        return [*progress.format_fields(), f"up to {_format_duration(task.remaining / task.speed)} left"]
    return progress.format_fields()


class ProgressDisplay(Progress):
    """One task per model, over its completed and planned requests.

    Args:
        builds_report: Whether tables and figures are built after the simulations.
    """

    def __init__(self, builds_report: bool) -> None:
        self._builds_report = builds_report
        self._start_time, self._throttle = time.monotonic(), LogThrottle()
        self._model_tasks: dict[str, Task] = {}
        self._visible_tasks: list[Task] = []
        self._footer = "starting"
        console = Console(force_jupyter=False, force_terminal=sys.stdout.isatty())
        super().__init__(
            TextColumn("{task.description}", style="bold", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            console=console,
            auto_refresh=False,
            speed_estimate_period=_SPEED_WINDOW_SECONDS,
            transient=True,
            redirect_stdout=False,
            get_time=time.monotonic,
            disable=not console.is_interactive,
        )

    @property
    def _elapsed(self) -> str:
        return _format_duration(time.monotonic() - self._start_time)

    def get_renderables(self) -> Iterable[RenderableType]:
        """Yield a bar and a line of counters for each model, then the elapsed time."""
        for task in self._visible_tasks:
            yield self.make_tasks_table([task])
            yield Padding.indent(Columns(map(Text, _format_details(task)), padding=(0, 2)), 2)
        yield Text(f"{self._elapsed} {self._footer}", "cyan")

    def print_line(self, line: str) -> None:
        """Print a permanent line above the progress bars."""
        if self.disable:
            print(strip_control_characters(line), flush=True)
        else:
            self.console.print(Text(strip_control_characters(line)), soft_wrap=True)

    def print_elapsed_time(self) -> None:
        if self._builds_report:
            self.print_line(f"[{self._elapsed}] finished")

    def _update_task(self, progress: JobProgress) -> Task:
        """Update the task of a model, and print its final counters when it ends."""
        if progress.label not in self._model_tasks:
            task_id = self.add_task(progress.label, progress=None)
            self._model_tasks[progress.label] = self.tasks[task_id]
        task = self._model_tasks[progress.label]
        if progress.state == ENDED and progress != task.fields["progress"] and str(progress):
            self.print_line(f"{progress.label}: {progress}")
        task.total = progress.planned_requests or None  # update(total=...) would discard the speed samples.
        self.update(task.id, completed=progress.completed_requests, progress=progress)
        return task

    def show_jobs(self, jobs: Sequence[JobProgress], steps: str) -> None:
        """Show the progress of `jobs`, summed by label. `steps` is Snakemake's job count, such as "3 of 9 steps"."""
        models = [merge_progress(list(group)) for _, group in groupby(sorted(jobs), lambda job: job.label)]
        tasks = {model: self._update_task(model) for model in models}
        active = sorted((model for model in models if model.state != ENDED), key=lambda model: model.state == WAITING)
        self._visible_tasks = [tasks[model] for model in active[:_MAX_VISIBLE_MODELS]]
        if hidden := active[_MAX_VISIBLE_MODELS:]:
            self._footer = f"{len(hidden)} more: {merge_progress(hidden)}"
        elif active:
            self._footer = ""
        elif steps:
            self._footer = f"tables and figures, {steps}" if self._builds_report else steps
        self.refresh()
        if self.disable and (active or self._builds_report) and self._throttle.should_log():
            parts = [f"{task.description}: {', '.join(_format_details(task))}" for task in self._visible_tasks]
            self.print_line(f"[{self._elapsed}] {'; '.join(filter(None, [*parts, self._footer]))}")
