"""The repeatability check, which asks prompts again at temperature 0 and compares the signs.

It has two phases. The first compares with answers that were stored earlier, and ends before any new answer is stored.
The second compares with the first new answers of the job. Repetitions are budgeted, but never stored as answers.
"""

import asyncio
import logging
import math
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from social_balance.cache.repeat_checks import list_answering_entries
from social_balance.cache.store import REPEAT_DRAW_PREFIX
from social_balance.cache.usage_log import is_locked
from social_balance.config.entries.models import ModelConfig, ServedModelConfig
from social_balance.config.repeatability import Repeatability
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting, WorkItem
from social_balance.engines.base import EngineError, Rejected, Reply
from social_balance.generation.claims import POLL_INTERVAL
from social_balance.generation.repeat_sample import Reference, has_model_changed, select_sample
from social_balance.generation.requests import Completion
from social_balance.generation.router import ModelRouter
from social_balance.generation.task_driver import replay_task
from social_balance.parsing.verdict_parser import UNCLEAR, VerdictParser
from social_balance.parsing.verdicts import ParseContext, Verdict
from social_balance.simulation.costs import uses_shared_triad_prompts
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.surrogate.plan import list_fit_targets
from social_balance.simulation.tasks import Task

log = logging.getLogger(__name__)

_STORED_FRACTION = 3 / 4  # of `repeat_check`. The rest confirms contradictions, or goes to new answers
_MAX_CONFIRMATIONS = 16
_SURROGATE_CHECK_SIZE = "4"

type _Candidates = dict[Question, bool]  # whether each question is a triad's
type _Repetition = tuple[Reference, Question, Reply]


def list_checked_entries(study: Study, items: Iterable[WorkItem]) -> dict[str, ModelConfig]:
    """Return the entries that a job checks before it generates answers for `items`. `study` must be measured."""
    # Even without a check, a server's first reply shows whether it accepts temperature 0.
    return {
        key: entry
        for key, entry in list_answering_entries(study, {item.model for item in items}).items()
        if entry.deterministic and (entry.repeat_check or isinstance(entry, ServedModelConfig))
    }


def count_max_repetitions(study: Study, items: Sequence[WorkItem]) -> Iterator[tuple[str, WorkItem, int]]:
    """Yield each checked entry's key, the first of its `items`, and the most requests that all its jobs' checks add."""
    first_items, item_counts = {item.model: item for item in reversed(items)}, Counter(item.model for item in items)
    for model_key, entry in list_checked_entries(study, items).items():
        models = [model for model in item_counts if model_key in list_answering_entries(study, [model])]
        item_count = sum(map(item_counts.__getitem__, models))
        job_count = 1 if study.cells_per_job == "auto" else math.ceil(item_count / study.cells_per_job)
        yield model_key, first_items[models[0]], entry.repeat_check * job_count


def _strip_stop_flags(question: Question) -> Question:
    return Question(question.model_key, question.system, question.prompt, question.parse_context, question.draw)


class _EntryCheck:
    """The check of one entry in one job."""

    def __init__(self, model_key: str, entry: ModelConfig, router: ModelRouter) -> None:
        self.model_key, self.entry, self._router = model_key, entry, router
        self.client, self.log = router.get_client(model_key), router.get_repeat_log(model_key)
        self.candidates: _Candidates = {}  # for the second phase
        self._parser = VerdictParser({}, separates_thinking=entry.local)
        self._asked: Counter[Question] = Counter()
        self._compared: dict[Question, Reference] = {}
        self._contradictions: dict[Question, Reply] = {}
        self._refuses_temperature = False

    @property
    def outcome(self) -> Repeatability:
        return Repeatability(len(self._compared), len(self._contradictions), self._refuses_temperature)

    @property
    def _unused_count(self) -> int:
        return self.entry.repeat_check - self._asked.total()

    def count_missing_candidates(self) -> int:
        """Return how many more new answers the second phase can use."""
        is_decided = self.outcome.is_sampled or self.client.model.blocked_cause
        min_count = 0 if self._asked else 1  # one reply shows whether a server refuses temperature 0
        return 0 if is_decided else max(self._unused_count, min_count) - len(self.candidates)

    def add_candidates(self, questions: Iterable[Question], is_triad: bool) -> list[Question]:
        """Add and return this entry's new ratings among `questions`: all of a triad's, or as many as are missing."""
        own = self.filter_ratings(questions)
        new = [question for question in own if question not in self.candidates and question not in self._asked]
        new = new if is_triad and self.entry.repeat_check else new[: max(0, self.count_missing_candidates())]
        self.candidates |= dict.fromkeys(new, is_triad)
        return [own[question] for question in new]

    def filter_ratings(self, questions: Iterable[Question]) -> dict[Question, Question]:
        """Return this entry's questions for a verdict, keyed by their form that asks for a complete answer."""
        own = (question for question in questions if question.model_key == self.model_key and question.parse_context)
        return {_strip_stop_flags(question): question for question in own}

    def _parse_reply(self, question: Question, reply: Reply) -> Verdict:
        return self._parser.parse_reply(question.prompt, question.parse_context, reply)

    def find_references(self, candidates: _Candidates) -> Iterator[Reference]:
        """Yield those of `candidates` that have a stored reply, complete or up to its verdict."""
        for question, is_triad in candidates.items():
            for is_complete in (True, False):
                request = self.client.build_request(question._replace(verdict_only=not is_complete))
                if isinstance(cached := self.client.model.get_cached(request), Completion):
                    self._record_caveat(reply := cached.reply)
                    yield Reference(question, reply, self._parse_reply(question, reply).sign, is_triad, is_complete)
                    break

    def _record_caveat(self, reply: Reply) -> None:
        self._refuses_temperature |= bool(reply.caveat) and isinstance(self.entry, ServedModelConfig)

    async def _ask_again(self, references: Sequence[Reference]) -> list[_Repetition]:
        """Generate a new reply to each of `references`. Skip those that fail, and raise EngineError if most do."""
        stops_early = not any(self._parse_reply(item.question, item.reply).is_retracted for item in references)

        async def generate_reply(reference: Reference, draw: str) -> _Repetition:
            question = reference.question._replace(draw=draw, verdict_only=stops_early or not reference.is_complete)
            question = question._replace(skips_sample=True)
            request = self.client.build_request(question)
            self._record_caveat(reply := request.trim_reply((await self.client.model.generate(request)).reply))
            return reference, question, reply

        tasks = []
        for reference in references:
            self._asked[reference.question] += 1
            draw = f"{REPEAT_DRAW_PREFIX}{self._asked[reference.question]}"
            tasks.append(asyncio.create_task(generate_reply(reference, draw)))
        await asyncio.gather(*tasks, return_exceptions=True)
        failed = [task for task in tasks if isinstance(task.exception(), EngineError)]
        return [task.result() for task in tasks if task not in failed or len(failed) > len(tasks) / 2]

    async def _compare_signs(self, sample: Sequence[Reference]) -> None:
        """Ask `sample` again, and record which prompts get another sign."""
        unclear = []
        for reference, question, reply in await self._ask_again(sample):
            old, new = self._parse_reply(question, reference.reply), self._parse_reply(question, reply)
            self._compared[reference.question] = reference
            if UNCLEAR in (old.doubt, new.doubt) and reply.text != reference.reply.text:
                pair = [
                    reference.question._replace(verdict_only=not reference.is_complete, skips_sample=True),
                    question,
                ]
                unclear.append((reference.question, pair, reply))
            elif old.sign != new.sign:
                self._contradictions[reference.question] = reply
        # A judge's or follow-up's reply is stored, so it is requested only from a model that has shown no change.
        if not self._contradictions:
            results = await asyncio.gather(*(self._router.answer_round(pair) for _, pair, _ in unclear))
            for (question, _, reply), answers in zip(unclear, results, strict=True):
                signs = {answer.verdict.sign for answer in answers if isinstance(answer, Answer)}
                self._contradictions |= {question: reply} if len(signs) > 1 else {}

    async def _confirm_contradictions(self) -> bool:
        """Ask the contradicting prompts yet again, and return True if each keeps its new sign."""
        references = cycle(map(self._compared.__getitem__, self._contradictions))
        repetitions = await self._ask_again(list(islice(references, min(self._unused_count, _MAX_CONFIRMATIONS))))
        return all(
            self._parse_reply(question, reply).sign
            == self._parse_reply(question, self._contradictions[old.question]).sign
            for old, question, reply in repetitions
        )

    def read_recorded_questions(self) -> _Candidates:
        """Return the questions of the model's earlier checks, which the current grid may no longer ask."""
        candidates, adapter = {}, TypeAdapter(ParseContext)
        for prompt in (prompt for record in self.log.read_records() for prompt in record["prompts"]):
            with suppress(ValidationError):
                context = adapter.validate_python(prompt["context"])
                candidates[Question(self.model_key, prompt["system"], prompt["prompt"], context, "")] = prompt["triad"]
        return candidates

    async def check_stored_answers(self, candidates: _Candidates) -> None:
        """Run the first phase. Block the model if it has changed, or if that cannot be ruled out."""
        references = list(self.find_references(candidates))
        if self._refuses_temperature:
            return
        try:
            await self._compare_signs(select_sample(references, math.ceil(_STORED_FRACTION * self.entry.repeat_check)))
            if not self._contradictions:
                return
            # A local model's weights are pinned. Other hardware can move its near ties, which counts as noise.
            is_consistent = not self.entry.local and await self._confirm_contradictions()
            if has_model_changed(self.entry.repeatability, self.outcome, is_consistent):
                raise EngineError(self._describe_change())
        except EngineError as error:
            self.client.model.blocked_cause = self.client.model.blocked_cause or str(error)

    def _describe_change(self) -> str:
        result = self.outcome._replace(refuses_temperature=False).describe_result()
        advice = (
            "Run it with the libraries and hardware in provenance.json, or start a study with another 'store'"
            if self.entry.local
            else f"Serve the earlier model again, or give models.{self.model_key} a new 'revision' label for this one"
        )
        return (
            f"The model contradicts its stored answers: {result}. "
            f"What runs as '{self.entry.name}' seems to have changed, so it was asked no new prompt. {advice}"
        )

    async def check_new_answers(self, may_repeat: bool) -> None:
        """Run the second phase, and record the outcome of both. `may_repeat` is that of `select_sample`."""
        if self.client.model.blocked_cause:
            return
        references = list(self.find_references(self.candidates))
        try:
            if not self.outcome.is_sampled:
                await self._compare_signs(select_sample(references, self._unused_count, may_repeat))
        except EngineError as error:
            self.client.model.blocked_cause = str(error)
            return
        self.log.add_record(self.model_key, outcome := self.outcome, map(self._serialize, self._compared.values()))
        if outcome.is_sampled:
            log.warning("%s: %s, so its answers are treated as samples", self.model_key, outcome.describe_result())
        elif outcome.has_passed:
            log.info("%s: %s", self.model_key, outcome.describe_result())

    def _serialize(self, reference: Reference) -> dict[str, Any]:
        question, contradiction = reference.question, self._contradictions.get(reference.question)
        record = {"system": question.system, "prompt": question.prompt, "triad": reference.is_triad}
        evidence = {"contradiction": contradiction.text} if contradiction else {}
        return record | {"context": to_jsonable_python(question.parse_context)} | evidence


class RepeatChecker:
    """Checks the entries of `items`, which all need new answers, and stores the outcomes. `study` must be measured."""

    def __init__(self, study: Study, router: ModelRouter, items: Sequence[WorkItem]) -> None:
        self._study, self._router, self._factory, self._items = study, router, SimulationFactory(study), items
        self._checks = []
        for model_key, entry in list_checked_entries(study, items).items():
            with suppress(EngineError):  # its work items fail with this error
                self._checks.append(_EntryCheck(model_key, entry, router))

    def _create_task(self, item: WorkItem) -> Task:
        """Return the task of `item`. For a surrogate, return a small cell of the model that it imitates."""
        if self._study.get_model_members(item.model) or not (targets := list_fit_targets(self._study, item.setting)):
            return self._factory.create_task(item)
        factory = SimulationFactory(targets[0].build_study(_SURROGATE_CHECK_SIZE, iterations=1))
        return factory.create_task(targets[0].get_cell(_SURROGATE_CHECK_SIZE, seed=0))

    def _list_checks(self, model_key: str) -> list[_EntryCheck]:
        entries = list_answering_entries(self._study, [model_key])
        return [check for check in self._checks if check.model_key in entries]

    def _pick_item_per_setting(self, items: Iterable[WorkItem]) -> dict[WorkItem, bool]:
        """Return the first of each setting's `items`, triads first, and whether each is a triad."""
        first_items: dict[Setting, WorkItem] = {}
        for item in items:
            first_items.setdefault(item.setting, item)
        pairs = [(item, uses_shared_triad_prompts(self._study, setting)) for setting, item in first_items.items()]
        return dict(sorted(pairs, key=lambda pair: not pair[1]))

    def _list_stored_candidates(self, check: _EntryCheck) -> _Candidates:
        """Return questions that may have stored answers: those of earlier checks, and each setting's first."""
        if not (check.client.model.store.has_records and check.entry.repeat_check):
            return {}
        study, candidates = self._study, check.read_recorded_questions()
        cells = (Cell(*setting, study.grid.seed[0]) for setting in study.list_settings())
        model_keys = [key for key in study.grid.model if check in self._list_checks(key)]
        items = (item for item in (*cells, *self._items) if item.model in model_keys)
        for item, is_triad in self._pick_item_per_setting(items).items():
            if not is_triad and len(candidates) >= check.entry.repeat_check:
                break
            for question in check.filter_ratings(next(self._create_task(item).run_steps(), [])):
                if check.client.build_request(question).lookup_key in check.client.model.store:
                    candidates[question] = is_triad
        return candidates

    async def _collect_candidates(self, item: WorkItem, is_triad: bool) -> None:
        """Run `item` until the checks of its members have enough new answers. A triad adds its whole first round."""
        checks = [check for check in self._list_checks(item.model) if not check.outcome.is_sampled]

        def needs_candidates() -> bool:
            return any(check.count_missing_candidates() > 0 for check in checks)

        async def answer_round(questions: list[Question]) -> list[Answer | Rejected]:
            added = [question for check in checks for question in check.add_candidates(questions, is_triad)]
            if needs_candidates() and not is_triad:
                return await self._router.answer_round(questions)
            await self._router.answer_round(added)
            return [Rejected("The check has its candidates")]

        if checks and (is_triad or needs_candidates()):
            await replay_task(self._create_task(item), answer_round)

    async def _run_phases(self, sample: list[Question]) -> None:
        await asyncio.gather(
            *(check.check_stored_answers(self._list_stored_candidates(check)) for check in self._checks)
        )
        if sample:
            await self._router.answer_timed_sample(sample)
            for check in self._checks:
                check.add_candidates(sample, is_triad=False)
        else:
            items = self._pick_item_per_setting(self._items)
            await asyncio.gather(*map(self._collect_candidates, items, items.values(), strict=True))
        await asyncio.gather(*(check.check_new_answers(may_repeat=not sample) for check in self._checks))

    async def run_checks(self, sample: Iterable[Question] = ()) -> None:
        """Run all checks, and wait for those of other jobs on the same models, so that all jobs use one outcome.

        With a `sample`, the second phase answers only those questions, and asks each again at most once.
        """
        directories = {check.log.directory for check in self._checks}
        locks = [FileLock(directory / f"{uuid.uuid4().hex}.lock") for directory in directories]
        try:
            for lock in locks:
                lock.acquire()
            await self._run_phases(list(sample))
        finally:
            for lock in locks:
                lock.release()
        for path in [path for directory in directories for path in directory.glob("*.lock")]:
            while is_locked(path):
                await asyncio.sleep(POLL_INTERVAL)
            path.unlink(missing_ok=True)
