"""Replays pending work items from the store, without generating, to find the requests that they still need."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.cache.repeat_checks import build_measured_study
from social_balance.config.repeatability import Repeatability
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Probe, Setting, WorkItem
from social_balance.engines.base import Rejected
from social_balance.generation.repeat_check import count_max_repetitions
from social_balance.generation.router import ModelRouter
from social_balance.generation.task_driver import replay_task
from social_balance.parsing.verdicts import Verdict
from social_balance.paths import Paths
from social_balance.simulation import costs
from social_balance.simulation.agents import RuleAgent
from social_balance.simulation.draws import is_pool_of_probe
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.history import History
from social_balance.simulation.surrogate.plan import list_fit_targets
from social_balance.simulation.tasks import Simulation

_RULES = ("keep", "homophily", "influence", "positive", "negative")
_MAX_SAMPLE_COUNT = 2000  # stored answers per question type that are kept in memory

type RuleSigns = list[int]  # the sign that each of the rules gives. Empty for a question outside a run's ratings.
type Samples = dict[Question, Answer]
type Result = Answer | Rejected  # a stored answer, or a cache miss


class QuestionType(NamedTuple):
    """A class of questions with about equal costs: one entry's complete ratings, bare verdicts or messages."""

    model_key: str
    has_verdict: bool
    verdict_only: bool


def classify_question(question: Question) -> QuestionType:
    return QuestionType(question.model_key, question.parse_context is not None, question.verdict_only)


def count_uncached_requests(
    study: Study, paths: Paths, items: Sequence[WorkItem], failing_keys: Iterable[str] = ()
) -> dict[WorkItem, int]:
    """Replay each work item as far as the store allows, and return the most requests that it adds to earlier items'.

    The entries in `failing_keys` are counted as if they were going to fail the repeatability check.
    """
    counts: dict[WorkItem, int] = {}
    counted, last_round = set[Setting | WorkItem](), list[Question]()
    full_pools = set[Setting]()  # whose missing answers are all counted

    async def answer_round(questions: list[Question]) -> list[Result]:
        last_round[:] = questions
        return await router.answer_round(questions)

    with closing(ModelRouter(study, paths, job=None)) as router:
        measured = router.read_measured_study(study, items)
        failures = dict.fromkeys(failing_keys, Repeatability(compared=1, differed=1, draws=study.draws))
        factory = SimulationFactory(study := build_measured_study(measured, failures))
        for item in items:
            setting, counts[item] = item.setting, 0
            key = setting if isinstance(item, Cell) and study.is_seed_independent(setting) else item
            if key in counted or setting in full_pools or not costs.count_max_generations(study, item):
                continue
            counted.add(key)
            task, initial_count = factory.create_task(item), len(router.uncached_keys)
            if not router.loop.run_coroutine(replay_task(task, answer_round)):
                continue
            has_other_members = list(study.get_members(item.model)) != [item.model]
            if list_fit_targets(study, setting):
                counts[item] = costs.count_max_generations(study, item)
                continue
            if is_pool_of_probe(study, setting):
                full_pools.add(setting)
                results = router.answer_questions(factory.create_probe(Probe(*setting[:3])).questions)
                counts[item] = sum(isinstance(result, Rejected) for result in results.values())
                continue
            if has_other_members or not costs.uses_shared_triad_prompts(study, setting):
                later_count = task.count_remaining_iterations() * costs.count_questions_per_iteration(study, setting)
                counts[item] = min(later_count, costs.count_max_generations(study, item))
            elif isinstance(item, Cell) or not last_round[0].verdict_only:
                # Until its runs have ended, a triad may need a complete answer to any of its prompts.
                router.answer_questions(factory.create_probe(Probe(*setting[:3])).questions)
            counts[item] += len(router.uncached_keys) - initial_count
    for _, item, count in count_max_repetitions(measured, [item for item in items if counts[item]]):
        counts[item] += count
    return counts


class DryRun:
    """Replays `items` from the store. `router` must be one that generates nothing.

    Each missing answer is predicted by the rule that best fits the entry's stored answers, with as many deviations as
    those have. Runs therefore converge, and prompts repeat, about as they will with the model.

    Attributes:
        samples: The stored answers that the items use, and `extra_samples`.
        next_questions: The unanswered questions that the items are certain to ask.
    """

    def __init__(self, study: Study, router: ModelRouter, items: Iterable[WorkItem], extra_samples: Samples) -> None:
        self.factory, self._router = SimulationFactory(study), router
        self.samples: dict[QuestionType, Samples] = defaultdict(dict)
        self.next_questions: dict[QuestionType, set[Question]] = defaultdict(set)
        self._sample_signs: dict[Question, RuleSigns] = {}
        self._predictions: dict[object, Answer] = {}
        self._get_fit = cache(self._fit_rule)
        for item in items:
            # A probe's answers belong to no run and so cannot be compared with the rules. Prefer a cell's.
            excluded = set(self.next_questions) if isinstance(item, Probe) else set()
            self._replay_item(item, partial(self._add_sample, excluded))
        for question, answer in extra_samples.items():
            self.samples[classify_question(question)][question] = answer

    def _replay_item(self, item: WorkItem, handle_result: Callable[[Question, Result, RuleSigns], Result]) -> None:
        """Replay `item`, passing each stored answer or cache miss through `handle_result`."""
        task = self.factory.create_task(item)
        has_prompted_agents = self.factory.study.get_model_members(item.model)  # a surrogate asks only for its fit
        histories = task.histories if isinstance(task, Simulation) and has_prompted_agents else []
        agents = {history: [RuleAgent(name, history.population.ties) for name in _RULES] for history in histories}

        @cache
        def apply_rules(history: History, t: int) -> NDArray[np.int8]:
            """Return each rule's signs in iteration `t`, indexed by run, tie and rule."""
            state, rng = history.states[:, t], np.random.default_rng(0)
            return np.dstack([agent.compute_signs(state, range(state.shape[1]), rng) for agent in agents[history]])

        async def answer_round(questions: list[Question]) -> list[Result]:
            if not (questions or has_prompted_agents):
                return [Rejected("The fit has ended")]
            signs: dict[Question, RuleSigns] = {}
            for history in histories:
                indices = history.question_indices[:, history.t]
                is_unanswered = indices >= len(history.answers)
                unanswered = (history.questions[index] for index in indices[is_unanswered].tolist())
                signs.update(zip(unanswered, apply_rules(history, history.t)[is_unanswered].tolist(), strict=True))
            results = zip(questions, await self._router.answer_round(questions), strict=True)
            return [handle_result(question, result, signs.get(question, [])) for question, result in results]

        self._router.loop.run_coroutine(replay_task(task, answer_round))

    def _add_sample(self, excluded: set[QuestionType], question: Question, result: Result, signs: RuleSigns) -> Result:
        question_type = classify_question(question)
        if isinstance(result, Rejected):
            if question_type not in excluded:
                self.next_questions[question_type].add(question)
        elif len(self.samples[question_type]) < _MAX_SAMPLE_COUNT:
            self.samples[question_type][question] = result
            self._sample_signs[question] = signs or self._sample_signs.get(question, [])
        return result

    def find_uncached_questions(self, item: WorkItem) -> list[Question]:
        """Return the questions that `item` would generate answers for, after all items passed here before it."""
        uncached = []

        def predict_missing(question: Question, result: Result, signs: RuleSigns) -> Answer:
            if isinstance(result, Answer):
                return result
            client = self._router.get_client(question.model_key)
            directory, cache_key = client.model.store.directory, client.build_request(question).cache_key
            # A complete answer also serves a request for its verdict.
            if (key := (directory, hash(cache_key._replace(parser_version=None)))) not in self._predictions:
                key = directory, hash(cache_key)
            if key not in self._predictions:
                self._predictions[key] = self._predict_answer(question, signs)
                uncached.append(question)
            return self._predictions[key]

        self._replay_item(item, predict_missing)
        return uncached

    def _fit_rule(self, question_type: QuestionType) -> tuple[int, list[int | None], list[Answer]]:
        """Return the index of the best rule, each sample's deviating sign (None if it agrees), and the samples."""
        # Complete answers and bare verdicts follow the same rule.
        other_type = question_type._replace(verdict_only=not question_type.verdict_only)
        samples = self.samples[question_type] | self.samples.get(other_type, {})
        pairs = [(answer.verdict.sign, self._sample_signs.get(question)) for question, answer in samples.items()]
        cases = [(sign, signs) for sign, signs in pairs if sign is not None and signs]
        rule = max(range(len(_RULES)), key=lambda rule: sum(sign == signs[rule] for sign, signs in cases))
        deviations = [None if sign == signs[rule] else sign for sign, signs in cases]
        return rule, deviations or [None], list(samples.values()) or [Answer("", Verdict(None))]

    def _predict_answer(self, question: Question, signs: RuleSigns) -> Answer:
        """Return a likely answer. It always has a verdict, since a refusal would end a run and hide its later cost."""
        rule, deviations, samples = self._get_fit(classify_question(question))
        rng = random.Random(f"{question.system}{question.prompt}{question.draw}")
        if (sign := rng.choice(deviations)) is None:
            sign = signs[rule] if signs else 1
        sample = rng.choice(samples)
        # Messages must differ, or the prompts that quote them would appear to repeat.
        text = sample.text if question.parse_context else f"{rng.getrandbits(16):x} {sample.text}"
        verdict = Verdict(sign, opening_sign=(-sign or 1) if sample.verdict.is_retracted else None)
        return Answer(text, verdict, sample.finish_reason)
