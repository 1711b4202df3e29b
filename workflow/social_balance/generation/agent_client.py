"""Turns one entry's questions into generation requests, and their completions into answers."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial

from social_balance.cache.schema import CacheKey
from social_balance.config.entries.models import ModelConfig
from social_balance.config.fingerprints import PARSER_VERSION
from social_balance.engines.base import LENGTH, EngineError, Rejected, Reply
from social_balance.generation.circuit_breaker import TruncationCircuitBreaker
from social_balance.generation.client import CachedModel
from social_balance.generation.follow_up_client import FollowUpClient, build_calibration_questions
from social_balance.generation.judge_client import JudgeClient
from social_balance.generation.label_client import Usage
from social_balance.generation.requests import Completion, GenerationRequest
from social_balance.parsing import grammar
from social_balance.parsing.corrections import Corrections
from social_balance.parsing.verdict_parser import CORRECTED, UNCLEAR, VerdictParser, add_probabilities, get_sign_words
from social_balance.parsing.verdicts import ParseContext, Verdict
from social_balance.simulation.early_stopping import SAMPLE_SIZE
from social_balance.simulation.exchanges import Answer, Question

type Result = Answer | Rejected

# Earlier parsers stopped answers without checking for retractions, and did not trim them under `explain: false`.
_FIRST_GUARDED_VERSION = 3
_SAMPLE_PRIORITY = 2**31  # every verdict-only question waits for the sample


class AgentClient:
    """Answers the questions of one entry under `models`.

    Without a `judge`, which is `judge: none`, it asks no follow-up either. If `is_replay` is True, an answer stays
    unclear if its judge's reply or its follow-up is not stored, as in an archive of an earlier release.
    """

    def __init__(
        self,
        entry: ModelConfig,
        model: CachedModel,
        judge: JudgeClient | None,
        corrections: Corrections,
        is_replay: bool = False,
    ) -> None:
        self.entry, self.model, self._judge, self._is_replay = entry, model, judge, is_replay
        self.follow_ups = FollowUpClient(entry, model, lambda question: model.generate(self.build_request(question)))
        self._parser = VerdictParser(corrections, separates_thinking=entry.local)
        self._breaker = TruncationCircuitBreaker(entry)
        self._extra_tokens = entry.extra_tokens
        # Simulations that ask the same question share its task, or its cache hit within one iteration of the loop.
        self._tasks: dict[Question, asyncio.Task[Result]] = {}
        self._recent_hits: dict[Question, Answer] = {}
        self._sample_check: asyncio.Task[tuple[bool, Usage] | Rejected] | None = None

    def build_request(self, question: Question, priority: int = 0) -> GenerationRequest:
        entry, context = self.entry, question.parse_context
        max_tokens = entry.max_tokens if context else entry.message_tokens
        key = CacheKey(question.system, question.prompt, question.draw, entry.temperature, entry.thinking, max_tokens)
        max_total_tokens, is_usable = max_tokens + self._extra_tokens, partial(self._is_usable, question)
        choices = get_sign_words(context.vocabulary) if context else ()
        request = GenerationRequest(
            key, key.lookup_key, max_total_tokens, entry.local, is_usable, choices=choices, priority=priority
        )
        # An earlier release's stopped answer is replaced only after a retraction, and only if that is possible.
        reason = question.full_answer_reason
        accepts_stopped = question.verdict_only or reason == "sample" or (reason and self._is_replay)
        if not (context and accepts_stopped):
            return request
        is_legacy = (reason or not entry.explain) and self._has_legacy_answer(request.lookup_key)
        if not (question.verdict_only or is_legacy):
            return request
        return request._replace(
            cache_key=key._replace(parser_version=PARSER_VERSION),
            stop_condition=partial(grammar.has_final_verdict, context=context),
            get_prefix=partial(_find_verdict_prefix, context=context) if entry.explain or not is_legacy else None,
        )

    def _has_legacy_answer(self, lookup_key: str) -> bool:
        """Return True if the store has an earlier release's verdict-only answer under `lookup_key`."""
        records = self.model.store.find_records(lookup_key)
        return any((record.parser_version or _FIRST_GUARDED_VERSION) < _FIRST_GUARDED_VERSION for record in records)

    def submit_question(self, question: Question, priority: int) -> Answer | asyncio.Task[Result]:
        """Return the answer at once on a cache hit, and otherwise a task that generates it.

        A verdict-only question is answered in full if the entry's sample of complete answers has a retraction.

        Raises:
            EngineError: The entry has been stopped, because its first replies were unusable.
        """
        if not question.verdict_only or question.skips_sample or self._is_legacy_question(question):
            return self._submit_checked(question, priority)
        self._sample_check = self._sample_check or asyncio.create_task(self._check_sample(question.model_key))
        task = asyncio.Task(
            self._answer_after_check(question, priority), loop=asyncio.get_running_loop(), eager_start=True
        )
        return answer if task.done() and isinstance(answer := task.result(), Answer) else task

    def _is_legacy_question(self, question: Question) -> bool:
        key = CacheKey(question.system, question.prompt, question.draw, self.entry.temperature, self.entry.thinking)
        return self._has_legacy_answer(key.lookup_key)

    async def _check_sample(self, model_key: str) -> tuple[bool, Usage] | Rejected:
        """Return whether any complete answer in the entry's fixed sample retracts its verdict, and its usage."""
        questions = build_calibration_questions(self.entry)[:SAMPLE_SIZE]
        sample = [question._replace(model_key=model_key, full_answer_reason="sample") for question in questions]
        results = await asyncio.gather(*(self._await_result(question, _SAMPLE_PRIORITY) for question in sample))
        answers = [result for result in results if isinstance(result, Answer)]
        if len(answers) < len(results) and not self._is_replay:
            return next(result for result in results if isinstance(result, Rejected))
        usage = tuple(dict.fromkeys(record for answer in answers for record in answer.usage_records))
        return any(answer.verdict.is_retracted for answer in answers), usage

    async def _answer_after_check(self, question: Question, priority: int) -> Result:
        assert self._sample_check
        if isinstance(outcome := await self._sample_check, Rejected):
            if not self.model.dispatcher:
                await self._await_result(question, priority)  # so that a dry run counts its cache miss too
            return outcome
        has_retracted, usage = outcome
        result = await self._await_result(question.require_full_answer() if has_retracted else question, priority)
        return result._replace(sample_usage=usage) if isinstance(result, Answer) else result

    async def _await_result(self, question: Question, priority: int) -> Result:
        try:
            result = self._submit_checked(question, priority)
        except EngineError as error:
            return Rejected(str(error))
        return result if isinstance(result, Answer) else await result

    def _submit_checked(self, question: Question, priority: int) -> Answer | asyncio.Task[Result]:
        if shared := self._tasks.get(question) or self._recent_hits.get(question):
            return shared
        request = self.build_request(question, priority)
        is_sampling = self.model.dispatcher is not None and not self._breaker.has_passed
        is_sampled = is_sampling and self._breaker.add_sample(request)
        if not is_sampled and isinstance(completion := self.model.get_cached(request), Completion):
            reply = request.trim_reply(completion.reply)
            verdict = self._parser.parse_reply(question.prompt, question.parse_context, reply)
            if not (self._judge and verdict.doubt == UNCLEAR):
                if not self._recent_hits:
                    asyncio.get_running_loop().call_soon(self._recent_hits.clear)
                answer = self._recent_hits[question] = _build_answer(question, reply, verdict, completion.usage_records)
                return answer
        # An eager start saves a pass through the loop, but the breaker must have its whole sample before any result.
        coroutine = self._generate_answer(question, request, is_sampled)
        task = asyncio.Task(coroutine, loop=asyncio.get_running_loop(), eager_start=not is_sampling)
        if not task.done():
            self._tasks[question] = task
        return task

    async def _generate_answer(self, question: Question, request: GenerationRequest, is_sampled: bool) -> Result:
        reply = None
        try:
            try:
                reply, usage_records = await self.model.generate(request, self._breaker)
            finally:
                if is_sampled:
                    await self._breaker.record_sample(request, reply)
            reply = request.trim_reply(reply)
            verdict = self._parser.parse_reply(question.prompt, question.parse_context, reply)
            if verdict.doubt == UNCLEAR:
                with suppress(EngineError) if self._is_replay else nullcontext():
                    resolved, usage = await self._resolve_answer(question, reply.text)
                    verdict, usage_records = resolved._replace(opening_sign=verdict.opening_sign), usage_records + usage
            return _build_answer(question, reply, verdict, usage_records)
        except EngineError as error:
            return Rejected(str(error))
        finally:
            self._tasks.pop(question, None)

    async def _resolve_answer(self, question: Question, answer: str) -> tuple[Verdict, Usage]:
        """Return the verdict of the unclear `answer` from the judge or, if that does not qualify, from a follow-up."""
        if not (self._judge and question.parse_context):
            return Verdict(None, doubt=UNCLEAR), ()
        verdict, judge_usage = await self._judge.judge_answer(answer, question.parse_context)
        if verdict:
            return verdict, judge_usage
        verdict, usage = await self.follow_ups.resolve_answer(question, answer)
        return verdict, judge_usage + usage

    def _is_usable(self, question: Question, reply: Reply) -> bool:
        verdict = self._parser.parse_reply(question.prompt, question.parse_context, reply)
        has_opening_verdict = verdict.opening_sign is not None and reply.finish_reason == LENGTH
        return verdict.sign is not None or has_opening_verdict or verdict.doubt in (None, CORRECTED)


def _find_verdict_prefix(text: str, context: ParseContext) -> str | None:
    """Return `text` up to its leading verdict, or None if it has none or goes on to retract it."""
    prefix = grammar.truncate_at_verdict(text, context)
    return prefix if prefix in (None, text) or grammar.parse_verdict(text, context).opening_sign is None else None


def _build_answer(question: Question, reply: Reply, verdict: Verdict, usage_records: Usage) -> Answer:
    verdict = add_probabilities(verdict, reply, question.parse_context)
    return Answer(reply.text, verdict, reply.finish_reason, reply.thinking, reply.shown, usage_records)
