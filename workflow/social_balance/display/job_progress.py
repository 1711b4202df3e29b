"""A snapshot of a job's progress, and its text form."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from social_balance.config.schema import Study

WAITING, ENDED = "waiting", "ended"
_MAX_LABEL_NAMES = 3


def format_job_label(study: Study, models: Iterable[str]) -> str:
    """Return the display name of a job that runs `models`. Entries of a sweep share the sweep's name."""
    names = sorted({study.models[model].sweep or model for model in models})
    return ", ".join(names) if len(names) <= _MAX_LABEL_NAMES else f"{names[0]} and {len(names) - 1} more"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


class JobProgress(NamedTuple):
    """The counters of one job, or the sum over the jobs with one label."""

    label: str
    state: str = WAITING  # empty while the job generates
    cell_count: int = 0
    finished_cells: int = 0
    failed_cells: int = 0
    completed_requests: int = 0
    planned_requests: int = 0  # an upper bound, which includes the completed requests
    tokens_per_second: float = 0
    usd: float = 0

    def format_fields(self) -> list[str]:
        """Return a phrase for each nonzero counter, such as "3 of 8 cells"."""
        answers = format_count(self.completed_requests, "answer")
        if self.state != ENDED and self.planned_requests > self.completed_requests:
            answers = f"{self.completed_requests:,} of up to {self.planned_requests:,} answers"
        speed = self.tokens_per_second
        fields = [
            (self.cell_count, f"{self.finished_cells:,} of {format_count(self.cell_count, 'cell')}"),
            (self.failed_cells, f"{self.failed_cells:,} failed"),
            (self.completed_requests, answers),
            (self.usd, f"${self.usd:,.{2 if self.usd >= 0.1 else 4}f}"),
            (speed and not self.state, f"{speed:,.{1 if speed < 10 else 0}f} tokens/s"),
            (self.state not in ("", ENDED), self.state),
        ]
        return [text for is_shown, text in fields if is_shown]

    def __str__(self) -> str:
        return ", ".join(self.format_fields())


def merge_progress(jobs: Sequence[JobProgress]) -> JobProgress:
    """Sum the counters of `jobs`. The state is that of a running job, if there is one."""
    labels, states, *counters = zip(*jobs, strict=True)
    state = min(set(states) - {WAITING, ENDED}, default=WAITING if WAITING in states else ENDED)
    return JobProgress(labels[0], state, *map(sum, counters))
