"""Runs simulations concurrently. Each continues as soon as its own answers arrive, which keeps the engine busy."""

import asyncio
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Protocol

from social_balance.cache.repeat_checks import list_answering_entries
from social_balance.config.schema import Study
from social_balance.config.work_items import Probe, WorkItem
from social_balance.engines.base import EngineError, Rejected
from social_balance.generation.repeat_check import RepeatChecker, list_checked_entries
from social_balance.generation.replay import replay_round
from social_balance.generation.router import PAUSED, ModelRouter
from social_balance.generation.surrogate_plans import pin_surrogate_plans
from social_balance.generation.task_driver import replay_task
from social_balance.simulation.costs import count_max_generations, count_transcript_tokens
from social_balance.simulation.draws import has_answer_pool
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.tasks import Task

MAX_ANSWERS_IN_MEMORY = 110_000  # limits a batch of work items, so that more seeds need no more memory
# This many tie updates, or transcript tokens, take the memory of one answer.
_UPDATES_PER_ANSWER, _TOKENS_PER_ANSWER = 25, 1000

type Outcome = tuple[WorkItem, Task | Rejected]


class ProgressCallback(Protocol):
    """Counts the work items of a job and their rounds of questions."""

    def start_job(self, study: Study, items: Sequence[WorkItem]) -> None: ...
    def record_round(self, item: WorkItem, task: Task, questions: Sized) -> None: ...
    def record_outcome(self, item: WorkItem, failed: bool) -> None: ...


async def _run_work_item(item: WorkItem, task: Task, router: ModelRouter, progress: ProgressCallback) -> Outcome:
    is_checked = False

    def has_record(question: Question) -> bool:
        client = router.get_client(question.model_key)
        return client.build_request(question).lookup_key in client.model.store

    async def answer_round(questions: list[Question]) -> list[Answer | Rejected]:
        nonlocal is_checked
        # The check that the longest prompts fit the context loads a tokenizer, so it waits for the first cache miss.
        if not is_checked and not all(map(has_record, questions)):
            is_checked = True
            for question in task.build_longest_questions():
                client = router.get_client(question.model_key)
                if rejected := await client.model.check_request(client.build_request(question)):
                    return [rejected]
            if router.is_paused:
                return [Rejected(PAUSED)]
        progress.record_round(item, task, questions)
        if router.is_replay:
            return await replay_round(router, item, task, questions)
        # The simulation with the most rounds left determines when the job ends, so a server gets its requests first.
        return await router.answer_round(questions, priority=task.count_remaining_batches())

    try:
        return item, await replay_task(task, answer_round) or task
    except EngineError as error:
        return item, Rejected(str(error))


def _split_into_batches(study: Study, items: Sequence[WorkItem]) -> list[list[WorkItem]]:
    """Group work items into batches that fit in memory."""
    batches: list[list[WorkItem]] = []
    batch_size = 0
    for item in items:
        update_count = study.get_initializer(item.setting.size).count_updates() * study.iterations
        answer_size = 1 + count_transcript_tokens(study, item.setting) // _TOKENS_PER_ANSWER
        size = max(count_max_generations(study, item) * answer_size, update_count // _UPDATES_PER_ANSWER)
        if not batches or batch_size + size > MAX_ANSWERS_IN_MEMORY:
            batches.append([])
            batch_size = 0
        batches[-1].append(item)
        batch_size += size
    return batches


def _run_batches(
    study: Study, items: Sequence[WorkItem], router: ModelRouter, progress: ProgressCallback
) -> Iterator[Outcome]:
    factory = SimulationFactory(study)

    async def run_after(item: WorkItem, earlier: list[asyncio.Task[Outcome]]) -> Outcome:
        if earlier:
            await asyncio.wait(earlier)
        return await _run_work_item(item, factory.create_task(item), router, progress)

    async def start_batch(batch: list[WorkItem]) -> Any:
        tasks: dict[WorkItem, asyncio.Task[Outcome]] = {}
        for item in batch:
            # A probe needs only verdicts, so it waits for the complete answers that the cells add to their pool.
            shares_pool = isinstance(item, Probe) and has_answer_pool(study, item.setting)
            earlier = [task for other, task in tasks.items() if other.setting == item.setting] if shares_pool else []
            tasks[item] = asyncio.create_task(run_after(item, earlier))
        return asyncio.as_completed(list(tasks.values()))

    for batch in _split_into_batches(study, items):
        for next_outcome in router.loop.run_coroutine(start_batch(batch)):
            yield router.loop.run_coroutine(next_outcome)


def _run_with_repeat_check(
    study: Study, items: Sequence[WorkItem], router: ModelRouter, progress: ProgressCallback
) -> Iterator[Outcome]:
    """Finish the items that need no new answer, then run the repeatability check if any item is left, then those.

    If a model fails the check, its finished items run again.
    """
    study, pending = router.read_measured_study(study, items), items
    progress.start_job(study, items)
    if router.can_generate and list_checked_entries(study, items):
        paused = set()
        with router.pause_generation():
            for item, outcome in _run_batches(study, items, router, progress):
                if isinstance(outcome, Rejected) and PAUSED in outcome.cause:
                    paused.add(item)
                else:
                    yield item, outcome
        if pending := [item for item in items if item in paused]:
            router.loop.run_coroutine(RepeatChecker(study, router, pending).run_checks())
            previous, study = study, router.read_measured_study(study, items)
            progress.start_job(study, items)
            failed = list_checked_entries(previous, items).keys() - list_checked_entries(study, items)
            affected = {key for key in study.grid.model if failed & list_answering_entries(study, [key]).keys()}
            pending = [item for item in items if item in paused or item.model in affected]
    pin_surrogate_plans(study, pending, router)
    yield from _run_batches(study, pending, router, progress)


def run_work_items(
    study: Study, items: Sequence[WorkItem], router: ModelRouter, progress: ProgressCallback
) -> Iterator[Outcome]:
    """Yield each work item with its finished task, or with the reason that it failed, in the order of completion.

    An item that the store served is yielded again, with a new outcome, if its model then fails the repeatability check.
    """

    def get_explained_fraction(item: WorkItem) -> float:
        return min((entry.explain for entry in study.get_model_members(item.model).values()), default=1)

    # Complete answers are generated first, since they also serve the entries that need only a verdict.
    items = sorted(items, key=get_explained_fraction, reverse=True)
    for item, outcome in _run_with_repeat_check(study, items, router, progress):
        progress.record_outcome(item, failed=isinstance(outcome, Rejected))
        yield item, outcome
