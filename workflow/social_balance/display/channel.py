"""Passes progress and messages from Snakemake and its jobs to the `social-balance` command.

The channel is a directory that the command names in an environment variable. It is inside the study's
directory, so that cluster nodes can write to it.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from social_balance.display.job_progress import ENDED, JobProgress
from social_balance.utils.files import read_json, write_json

logger = logging.getLogger(__name__)

CHANNEL_VARIABLE = "SOCIAL_BALANCE_CHANNEL"
RESUME_HINT = "Every answer that arrived is stored. The same command runs only what is missing."
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 5, 300
_INTERVAL_FRACTION = 1 / 5  # of the elapsed time


class LogThrottle:
    """Limits progress lines to one per interval, which grows from 5 seconds to 5 minutes."""

    def __init__(self) -> None:
        self._start_time = self._last_time = time.monotonic()

    def should_log(self) -> bool:
        """Return True, and start the next interval, if the current interval has elapsed."""
        now = time.monotonic()
        interval = max(_MIN_INTERVAL_SECONDS, _INTERVAL_FRACTION * (now - self._start_time))
        if now - self._last_time < min(interval, _MAX_INTERVAL_SECONDS):
            return False
        self._last_time = now
        return True


class ProgressChannel:
    """The files through which the processes of one run communicate."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._plan_path = directory / "plan.json"
        self.stdout_path = directory / "stdout.txt"  # of Snakemake and its local jobs
        self.stderr_path = directory / "stderr.txt"
        self.events_path = directory / "events.jsonl"  # written by the logger plugin
        self.summary_path = directory / "summary.txt"  # the causes of failed cells, or advice after a success
        self.input_error_path = directory / "input_error.txt"  # the message of a StudyError
        self._jobs: dict[str, JobProgress] = {}

    def write_plan(self, jobs: dict[str, JobProgress]) -> None:
        write_json(self._plan_path, jobs)

    def write_progress(self, job_name: str, progress: JobProgress) -> None:
        # A cluster job can outlive the command, which deletes the directory.
        with suppress(OSError):
            if self._directory.is_dir():
                write_json(self._directory / "jobs" / f"{job_name}.json", {job_name: progress})

    def read_progress(self) -> list[JobProgress]:
        """Return the latest progress of each planned job."""
        ended = {name for name, job in self._jobs.items() if job.state == ENDED}
        updates = [path for path in self._directory.glob("jobs/[!.]*.json") if path.stem not in ended]
        for path in updates if self._jobs else [self._plan_path, *updates]:
            self._jobs |= {name: JobProgress(*fields) for name, fields in read_json(path).items()}
        return list(self._jobs.values())

    @contextmanager
    def forward_warnings(self, job_name: str) -> Iterator[None]:
        """Copy warnings to the command's console if this job's stdout goes elsewhere, as on a cluster."""
        with ExitStack() as stack:
            with suppress(OSError):
                if not os.path.samestat(os.fstat(1), self.stdout_path.stat()):
                    handler = stack.enter_context(closing(logging.FileHandler(self.stdout_path, encoding="utf-8")))
                    handler.setLevel(logging.WARNING)
                    handler.setFormatter(logging.Formatter("{job}: {message}", style="{", defaults={"job": job_name}))
                    package_logger = logging.getLogger("social_balance")
                    package_logger.addHandler(handler)
                    stack.callback(package_logger.removeHandler, handler)
            yield


def get_channel() -> ProgressChannel | None:
    """Return the channel of the command that started this process, or None under plain `snakemake`."""
    return ProgressChannel(Path(os.environ[CHANNEL_VARIABLE])) if CHANNEL_VARIABLE in os.environ else None


@contextmanager
def report_progress(job_name: str, get_progress: Callable[[], JobProgress]) -> Iterator[None]:
    """Write the job's progress to the channel every second, and to the log at throttled intervals."""
    channel, throttle, stop_event = get_channel(), LogThrottle(), threading.Event()

    def write_updates() -> None:
        while not stop_event.is_set():
            progress = get_progress()
            if channel:
                channel.write_progress(job_name, progress)
            if throttle.should_log():
                logger.info("%s", progress)
            stop_event.wait(1)

    thread = threading.Thread(target=write_updates, daemon=True)
    thread.start()
    try:
        with channel.forward_warnings(job_name) if channel else ExitStack():
            yield
    finally:
        stop_event.set()
        thread.join()
        if channel:
            channel.write_progress(job_name, get_progress()._replace(state=ENDED, tokens_per_second=0))
