"""Routes each question of a study to the client of its entry."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from social_balance.cache import identity
from social_balance.cache.repeat_checks import OUTCOME_KEY, RepeatCheckLog, build_measured_study, list_answering_entries
from social_balance.cache.schema import CacheKey
from social_balance.cache.store import AnswerStore
from social_balance.config.entries.models import ModelConfig
from social_balance.config.repeatability import Repeatability
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.engines.base import EngineError, Rejected
from social_balance.exceptions import StudyError
from social_balance.generation.agent_client import AgentClient
from social_balance.generation.budget import Budget
from social_balance.generation.client import CachedModel
from social_balance.generation.dispatcher import Dispatcher, JobCallback
from social_balance.generation.event_loop import BackgroundLoop
from social_balance.generation.judge_client import JudgeClient
from social_balance.parsing.corrections import read_corrections
from social_balance.paths import Paths
from social_balance.simulation.exchanges import Answer, Question
from social_balance.utils.files import hash_value

log = logging.getLogger(__name__)

PAUSED = "Generation waits for the repeatability check"


class ModelRouter:
    """Owns the event loop, the budget and the model clients of one job, until `close` is called.

    Without a job, or under `replay: true`, it only reads the store.
    """

    def __init__(self, study: Study, paths: Paths, job: JobCallback | None) -> None:
        self._job = None if study.replay else job
        self.is_replay = study.replay
        self._store_root = Path(study.store)
        # A client's own requests, such as calibrations, must not depend on whether `study` is measured.
        entries = ((key, entry) for key, entry in study.models.items() if isinstance(entry, ModelConfig))
        self._entries = {key: entry.with_repeatability(Repeatability()) for key, entry in entries}
        self.lockfile = identity.ModelLockfile(paths.pins, self._store_root / "pins", writable=self._job is not None)
        self.corrections = read_corrections(study.corrections)
        self._budget = Budget(study, paths)
        self.models: dict[str, CachedModel] = {}  # by the digest of their engine settings
        self.uncached_keys: set[tuple[Path, CacheKey]] = set()  # the cache misses by store, if nothing is generated
        self._model_or_error: dict[str, CachedModel | str] = {}
        self._clients: dict[str, AgentClient] = {}
        self.outcomes: dict[str, Repeatability] = {}  # of the repeatability check, by model key
        self.is_paused = False
        self.loop = BackgroundLoop()

    @property
    def can_generate(self) -> bool:
        return self._job is not None

    @property
    def generated_count(self) -> int:
        return sum(model.store.added_count for model in self.models.values())

    def get_model(self, model_key: str) -> CachedModel:
        """Return the model of an entry. Raise EngineError if it cannot be resolved, which is tried only once."""
        if model_key not in self._model_or_error:
            try:
                self._model_or_error[model_key] = self._open_model(model_key)
            except (EngineError, StudyError) as error:
                self._model_or_error[model_key] = str(error)
        if isinstance(model := self._model_or_error[model_key], str):
            raise EngineError(model)
        return model

    def _open_model(self, model_key: str) -> CachedModel:
        configured, job = self._entries[model_key], self._job
        entry = identity.resolve_model(configured, self.lockfile, lambda: bool(job and job.has_gpu()))
        if entry.local and job:
            log.info("%s: engine %s, revision %s", model_key, entry.engine, entry.revision or "of a directory")
        if (engine_key := hash_value(entry.get_engine_key())) not in self.models:
            stored_identity, dispatcher = identity.get_stored_identity(entry, self.lockfile), None
            store = AnswerStore(self._store_root, entry.get_identity(), stored_identity)
            if job:
                if store.directory.exists():
                    store.write_metadata()
                devices, account = job.get_devices(configured), self._budget.get_account(configured)
                dispatcher = Dispatcher(entry, store, self.loop, job, devices, account)
            self.models[engine_key] = CachedModel(entry, store, dispatcher, self.uncached_keys)
            self.models[engine_key].blocked_cause = PAUSED if self.is_paused else None
        return self.models[engine_key]

    def get_client(self, model_key: str) -> AgentClient:
        if model_key not in self._clients:
            entry, judge = self._entries[model_key], None
            if entry.judge != "none":
                judge_key = entry.named_judge or model_key
                get_model = partial(self._load_model, judge_key)
                judge = JudgeClient(self._entries[judge_key], get_model, is_named=bool(entry.named_judge))
            model = self.get_model(model_key)
            self._clients[model_key] = AgentClient(entry, model, judge, self.corrections, self.is_replay)
        return self._clients[model_key]

    async def _load_model(self, model_key: str) -> CachedModel:
        if model_key not in self._model_or_error:
            await self.loop.call_blocking(partial(self.open_models, [model_key]))
        return self.get_model(model_key)

    def open_models(self, model_keys: Iterable[str]) -> None:
        """Resolve these entries and index their stores, which would block the loop. Errors are raised on first use."""
        for model_key in dict.fromkeys(model_keys):
            with suppress(EngineError):
                self.get_model(model_key)

    @contextmanager
    def pause_generation(self) -> Iterator[None]:
        """Within the block, reject each cache miss with the cause `PAUSED`."""
        self._set_paused(True)
        yield
        self._set_paused(False)
        self._clients.clear()  # a client keeps the errors of its calibrations

    def _set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        for model in self.models.values():
            model.blocked_cause = PAUSED if is_paused else None

    def get_repeat_log(self, model_key: str) -> RepeatCheckLog:
        return RepeatCheckLog(
            self._store_root, self.get_model(model_key).store.model, self._entries[model_key].thinking
        )

    def read_measured_study(self, study: Study, items: Iterable[WorkItem]) -> Study:
        """Open the models of `items`, and return `study` with their stored outcomes of the repeatability check."""
        for model_key, entry in list_answering_entries(study, {item.model for item in items}).items():
            with suppress(EngineError):  # raised again on the model's first use
                outcome = self.get_repeat_log(model_key).read_outcome(model_key)
                if entry.reuses_answers:
                    self.outcomes[model_key] = outcome._replace(draws=study.draws if outcome.is_sampled else 0)
        return build_measured_study(study, self.outcomes)

    async def answer_round(self, questions: list[Question], priority: int = 0) -> list[Answer | Rejected]:
        """Return the result of each question, in order. Only a cache miss creates a task."""
        results: list[Answer | Rejected | asyncio.Task[Answer | Rejected]] = []
        for question in questions:
            try:
                results.append(self.get_client(question.model_key).submit_question(question, priority))
            except EngineError as error:
                results.append(Rejected(str(error)))
        return [await result if isinstance(result, asyncio.Task) else result for result in results]

    async def answer_timed_sample(self, questions: list[Question]) -> list[Answer | Rejected]:
        """Like `answer_round`, but send the first question alone, so that only its time includes loading the model."""
        await self.answer_round(questions[:1])
        return await self.answer_round(questions)

    def answer_questions(self, questions: Iterable[Question]) -> dict[Question, Answer | Rejected]:
        """Answer `questions` synchronously."""
        questions = list(questions)
        self.open_models(question.model_key for question in questions)
        return dict(zip(questions, self.loop.run_coroutine(self.answer_round(questions)), strict=True))

    def describe_model(self, model_key: str) -> dict[str, Any]:
        """Return the identity of an entry's model, without secrets, and the outcome of its repeatability check."""
        description = identity.normalize_identity(self.get_model(model_key).entry.get_identity())
        outcome = self.outcomes.get(model_key, Repeatability())
        return description | ({OUTCOME_KEY: outcome._asdict()} if any(outcome) else {})

    def close(self) -> None:
        """Store the replies that are still in flight, and release all resources."""
        dispatchers = [model.dispatcher for model in self.models.values() if model.dispatcher]
        try:
            self.loop.close(dispatcher.drain_requests() for dispatcher in dispatchers)
        finally:
            for dispatcher in dispatchers:
                dispatcher.close()
            for model in self.models.values():
                model.store.close()
            self._budget.usage_log.close()
