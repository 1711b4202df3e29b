"""Pins each surrogate's plan: which stored runs it is fitted to, and how many agents fit in one prompt."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from tempfile import NamedTemporaryFile

from pydantic_core import to_json

from social_balance.config.grid import MAX_PROMPTED_SIZE
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.engines.base import EngineError, Rejected
from social_balance.generation.requests import Completion
from social_balance.generation.router import ModelRouter
from social_balance.networks.ties import TRIAD_SIZE
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.surrogate.plan import MAX_REAL_ITERATIONS, FitPlan, FitTarget, list_fit_targets
from social_balance.simulation.surrogate.samples import QuestionSampler, get_extractor
from social_balance.simulation.updaters import TieUpdater

_SEARCHED_SIZES = range(TRIAD_SIZE, 31)  # complete groups whose stored runs are looked for, beside the study's sizes
_MAX_STORED_ANSWERS = 20_000
_ALWAYS_FITTING_AGENTS = 20  # about 600 tokens
_PADDING_FRACTION = 0.05  # other ties' prompts can be longer by this much, since labels and sign words vary
_CONTEXT_ERROR = re.compile(r"(?i)context|too (long|large)|max_model_len|HTTP 413|HTTP 4(00|22).*(token|length)")


def _count_stored_iterations(target: FitTarget, size: str, seed: int, router: ModelRouter) -> tuple[int, int]:
    """Return how many iterations of the model's cell have all their answers in the store, and how many answers."""
    study = target.build_study(size, MAX_REAL_ITERATIONS)
    simulation = SimulationFactory(study).create_simulation(target.get_cell(size, seed))
    client = router.get_client(target.config.name)

    def is_stored(question: Question) -> bool:
        return isinstance(
            client.model.get_cached(client.build_request(question._replace(verdict_only=True))), Completion
        )

    # A whole round is slow to build, and most runs are not stored at all.
    if not is_stored(TieUpdater(simulation.histories[0]).build_first_question()):
        return 0, 0
    steps = simulation.run_steps()
    answer_count, questions = 0, next(steps)
    with suppress(StopIteration):
        while all(map(is_stored, questions)):
            questions = [question._replace(verdict_only=True) for question in questions]
            results = router.answer_questions(questions)
            answers = [answer for question in questions if isinstance(answer := results[question], Answer)]
            if len(answers) < len(questions):
                break
            answer_count += len(answers)
            questions = steps.send(answers)
        return min(history.t for history in simulation.histories) - 1, answer_count
    return MAX_REAL_ITERATIONS, answer_count


def _find_stored_runs(target: FitTarget, router: ModelRouter) -> list[tuple[str, int, int]]:
    """Return the model's stored runs, largest groups first. At each size, seeds count from 0 until one is missing."""
    study, runs, answer_count = target.study, [], 0
    unswept_sizes = (size for size in study.grid.size if size not in study.network_sweeps)
    for size in dict.fromkeys(map(str, [target.setting.size, *unswept_sizes, *reversed(_SEARCHED_SIZES)])):
        initializer = study.get_initializer(size)
        is_promptable = initializer.count_updates() < MAX_PROMPTED_SIZE**2
        for seed in count() if is_promptable and answer_count < _MAX_STORED_ANSWERS else ():
            iterations, new_count = _count_stored_iterations(target, size, seed, router)
            if iterations:
                runs.append((size, seed, iterations))
                answer_count += new_count
            if not (iterations and initializer.depends_on_seed and answer_count < _MAX_STORED_ANSWERS):
                break
    return runs


def _exceeds_context(question: Question, router: ModelRouter) -> bool:
    """Return True if the model rejects `question` for its length. A server may reveal that only when it is asked."""
    client, padding = router.get_client(question.model_key), " " * int(_PADDING_FRACTION * len(question.prompt))
    question = question._replace(prompt=padding.replace("    ", ".\n") + question.prompt, verdict_only=True)
    if router.loop.run_coroutine(client.model.check_request(client.build_request(question))):
        return True
    result = None if client.entry.local else router.answer_questions([question])[question]
    if isinstance(result, Rejected) and not _CONTEXT_ERROR.search(result.cause):
        raise EngineError(result.cause)
    return isinstance(result, Rejected)


def _find_prompt_agents(target: FitTarget, router: ModelRouter) -> int | None:
    """Return the most agents in a prompt, halving that number until the longest prompt fits the model's context."""
    size, limit = target.setting.size, target.config.prompt_agents
    factory = SimulationFactory(target.build_study(size, target.study.iterations))
    history = factory.create_simulation(target.get_cell(size, 0)).histories[0]
    paths = get_extractor(history.population.ties, target.setting.mechanism).paths
    tie = int(paths.path_counts.argmax())
    agent_count = min(2 + int(paths.path_counts[tie]), limit or history.population.ties.agent_count)
    while agent_count > _ALWAYS_FITTING_AGENTS:
        sampler = QuestionSampler(target, agent_count)
        selected, t = sampler.select_ties(paths, tie), history.iterations - 1  # a `reveal` event lengthens the prompts
        question, _ = sampler.build_question(size, history, history.states[0, 0], tie, selected, t)
        if not _exceeds_context(question, router):
            break
        limit = agent_count = agent_count // 2
    return limit


def pin_surrogate_plans(study: Study, items: Iterable[WorkItem], router: ModelRouter) -> None:
    """Write the missing plans of the surrogates in `items`. If jobs race, the first one's plan stands."""
    settings = dict.fromkeys(item.setting for item in items) if router.can_generate else {}
    for target in (target for setting in settings for target in list_fit_targets(study, setting)):
        # The fit meets the same engine error, and reports it for each of its cells.
        with suppress(EngineError, FileExistsError):
            if not (path := target.get_plan_path()).exists():
                plan = FitPlan(_find_stored_runs(target, router), _find_prompt_agents(target, router))
                path.parent.mkdir(parents=True, exist_ok=True)
                with NamedTemporaryFile(dir=path.parent, buffering=0) as file:
                    file.write(to_json(plan._asdict()))
                    os.link(file.name, path)
