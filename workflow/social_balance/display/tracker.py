"""Counts a job's cells, requests, tokens and cost."""

import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence, Sized
from contextlib import suppress
from functools import cache
from pathlib import Path

from social_balance.config.entries.models import ModelConfig
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting, WorkItem
from social_balance.display.job_progress import JobProgress
from social_balance.engines.base import Rejected, Reply
from social_balance.generation.prices import compute_cost_usd, get_price
from social_balance.generation.repeat_check import list_checked_entries
from social_balance.simulation.costs import (
    count_max_generations,
    count_questions_per_iteration,
    uses_shared_triad_prompts,
)
from social_balance.simulation.draws import is_pool_of_probe
from social_balance.simulation.tasks import TRIAD_PROMPT_COUNT, Simulation, Task

_BYTES_PER_TOKEN = 4  # for engines that report no token count
_THROUGHPUT_SAMPLES = 20  # one per second


class RequestPlan:
    """An upper bound on the requests that a job has not yet sent. Seeds with identical prompts count once."""

    def __init__(self, study: Study, items: Sequence[WorkItem]) -> None:
        self._is_shared = cache(
            lambda setting: uses_shared_triad_prompts(study, setting) or study.is_seed_independent(setting)
        )
        self._count_per_iteration = cache(lambda setting: count_questions_per_iteration(study, setting))
        representatives = {self._get_key(item): item for item in items}
        self._unsent = {key: count_max_generations(study, item) for key, item in representatives.items()}
        totals: Counter[Setting] = Counter()
        for key, item in representatives.items():
            totals[item.setting] += self._unsent[key]
        for setting, total in totals.items():
            if is_pool_of_probe(study, setting):
                totals[setting] = min(total, TRIAD_PROMPT_COUNT * study.draws)
        self._check_count = sum(entry.repeat_check for entry in list_checked_entries(study, items).values())
        self._initial_count = totals.total() + self._check_count

    def _get_key(self, item: WorkItem) -> WorkItem | Setting:
        return item.setting if isinstance(item, Cell) and self._is_shared(item.setting) else item

    def limit_iterations(self, item: WorkItem, remaining_iterations: int) -> None:
        """Lower the bound of `item` to what `remaining_iterations` can request."""
        if unsent := self._unsent.get(key := self._get_key(item)):
            self._unsent[key] = min(unsent, remaining_iterations * self._count_per_iteration(item.setting))

    def count_requests(self, sent_count: int = 0) -> int:
        """Return the job's maximum total, given that it has sent `sent_count` requests."""
        # Judge requests and retries of truncated replies are not planned, so `sent_count` can exceed the bound.
        unsent_count = sum(self._unsent.values())
        unsent_count += self._check_count if unsent_count else 0
        return max(sent_count, min(self._initial_count, sent_count + unsent_count))


def _get_downloaded_bytes(model_name: str, since: float) -> int:
    """Return the bytes of the model's files written after the time `since`, or 0 if no download is in progress."""
    if not (constants := sys.modules.get("huggingface_hub.constants")):
        return 0
    with suppress(OSError):  # A file is renamed when it is complete.
        blobs = Path(constants.HF_HUB_CACHE, f"models--{model_name.replace('/', '--')}", "blobs")
        sizes = {path: stat.st_size for path in blobs.iterdir() if (stat := path.stat()).st_mtime > since}
        if any(path.suffix == ".incomplete" for path in sizes):
            return sum(sizes.values())
    return 0


class ProgressTracker:
    """The counters of one job, updated by the runner and the model clients. All methods are thread-safe."""

    def __init__(self) -> None:
        self._lock, self._start_time = threading.Lock(), time.time()
        self._plan: RequestPlan | None = None
        self._is_loading: dict[str, bool] = {}  # by the name of each model that has had a request
        self._cell_count = 0
        self._has_failed: dict[Cell, bool] = {}  # of each cell that has ended
        self._sent_requests = self._completed_requests = 0
        self._decoded_tokens = self._reply_tokens = 0
        self._token_samples: deque[tuple[float, int]] = deque(maxlen=_THROUGHPUT_SAMPLES)  # (time, total tokens)
        self._usd = 0.0
        self._iteration = ""  # of a large simulation that sends no request

    def start_job(self, study: Study, items: Sequence[WorkItem]) -> None:
        """Register all the work items that the job will run."""
        with self._lock:
            self._plan = RequestPlan(study, items)
            self._cell_count = sum(isinstance(item, Cell) for item in items)

    def record_round(self, item: WorkItem, task: Task, questions: Sized) -> None:
        """Record that `task` has yielded a round of `questions`."""
        with self._lock:
            # The questions at t = 0 are a surrogate's fit, which no iteration bounds.
            if self._plan and questions and isinstance(task, Simulation) and task.histories[0].t:
                self._plan.limit_iterations(item, task.count_remaining_iterations())
            if not questions and isinstance(task, Simulation):
                self._iteration = f"iteration {task.histories[0].t} of {task.histories[0].iterations}"

    def record_outcome(self, item: WorkItem, failed: bool) -> None:
        """Record that a work item has finished or failed."""
        with self._lock:
            if isinstance(item, Cell):
                self._has_failed[item] = failed
            self._iteration = ""
            if self._plan:
                self._plan.limit_iterations(item, 0)

    def record_requests(self, entry: ModelConfig, requests: Sized) -> None:
        """Record that `requests` were sent to the engine of `entry`."""
        with self._lock:
            self._is_loading.setdefault(entry.name, entry.local)
            self._sent_requests += len(requests)

    def record_tokens(self, entry: ModelConfig, token_count: int) -> None:
        """Record a step of a local engine that generated `token_count` tokens."""
        with self._lock:
            self._is_loading[entry.name] = False
            self._decoded_tokens += token_count

    def record_result(self, entry: ModelConfig, result: Reply | Rejected) -> None:
        """Record the result of a request."""
        with self._lock:
            self._is_loading[entry.name] = False
            if isinstance(result, Rejected):
                self._sent_requests -= 1
                return
            self._completed_requests += 1
            self._reply_tokens += result.answer_tokens or 1 + len(result.text) // _BYTES_PER_TOKEN
            if price := get_price(entry):
                self._usd += compute_cost_usd(price, result.prompt_tokens, result.answer_tokens)

    def _get_state(self) -> str:
        """Describe what the job is doing, or return "" while it generates."""
        if not self._is_loading:
            return self._iteration or ("" if self._has_failed else "starting")
        if loading_models := [name for name, is_loading in self._is_loading.items() if is_loading]:
            byte_count = sum(_get_downloaded_bytes(name, self._start_time) for name in loading_models)
            return f"downloading, {byte_count / 1e6:,.0f} MB so far" if byte_count else "loading the model"
        return "" if self._completed_requests or self._decoded_tokens else "waiting for the first answer"

    def get_progress(self, label: str) -> JobProgress:
        """Return a snapshot of the counters. Throughput is averaged over the last 20 calls."""
        with self._lock:
            # Local engines report tokens at each step, and other engines only in their replies.
            now, token_count = time.monotonic(), max(self._decoded_tokens, self._reply_tokens)
            self._token_samples.append((now, token_count))
            oldest_time, oldest_count = self._token_samples[0]
            throughput = (token_count - oldest_count) / max(1, now - oldest_time)
            planned_count = self._plan.count_requests(self._sent_requests) if self._plan else self._sent_requests
            failed_count = sum(self._has_failed.values())
            cell_counts = self._cell_count, len(self._has_failed) - failed_count, failed_count
            request_counts = self._completed_requests, planned_count
            return JobProgress(label, self._get_state(), *cell_counts, *request_counts, throughput, self._usd)
