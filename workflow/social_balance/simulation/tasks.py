"""The two tasks that compute a result file: the simulation of a cell, and the triad probe.

A task is a generator that yields questions and receives answers. It has no access to an engine, so batching cannot
affect its result.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from social_balance.networks.ties import TRIAD_SIZE, build_complete_ties
from social_balance.simulation.agents import Population, RuleAgent
from social_balance.simulation.exchanges import Answer, Question, Steps
from social_balance.simulation.updaters import TieUpdater

_TRIAD_TIES = range(len(build_complete_ties(TRIAD_SIZE)))
_SIGN_COMBINATIONS = list(product((-1, 0, 1), repeat=3))
TRIAD_PROMPT_COUNT = len(_TRIAD_TIES) * len(_SIGN_COMBINATIONS)
# The columns of a probe file that store `Verdict.control_variates`.
CONTROL_VARIATE_COLUMNS = ("luck_negative", "luck_neutral", "luck_positive")


class Simulation:
    """The task that simulates one cell, with an updater and its history for each run group."""

    def __init__(self, updaters: list[TieUpdater]) -> None:
        self._updaters = updaters
        self.histories = [updater.history for updater in updaters]

    def run_steps(self) -> Steps:
        """Advance all run groups in lockstep, yielding their questions as one batch per step."""
        inputs: dict[Steps, list[Answer] | None] = {updater.run_iterations(): None for updater in self._updaters}
        while True:
            batches = {}
            for generator, group_answers in inputs.items():
                with suppress(StopIteration):
                    batches[generator] = next(generator) if group_answers is None else generator.send(group_answers)
            if not batches:
                return
            answers = iter((yield [question for batch in batches.values() for question in batch]))
            inputs = {generator: [next(answers) for _ in batch] for generator, batch in batches.items()}

    def build_longest_questions(self) -> Iterator[Question]:
        """Yield the longest possible questions, so that context length is checked before any request is sent."""
        for updater in self._updaters:
            yield from updater.build_longest_questions()

    def iter_exchanges(self) -> Iterator[tuple[Question, Answer]]:
        """Yield each question with its answer. Spilled text is not restored."""
        for history in self.histories:
            yield from zip(history.questions, history.answers, strict=True)

    def get_metadata(self) -> dict[str, Any]:
        """Return further keys of the cell file's metadata, with values that JSON can hold."""
        return {}

    def get_first_exchange(self, model_key: str) -> tuple[Question, Answer]:
        """Return the first question for `model_key` and its answer, with any spilled text restored."""
        return next(
            history.get_exchange(index)
            for history in self.histories
            for index, question in enumerate(history.questions)
            if question.model_key == model_key
        )

    def count_remaining_iterations(self) -> int:
        """Return the number of iterations that can still produce a new question."""
        is_mid_iteration = any(updater.count_batches() > 1 for updater in self._updaters)
        return max(history.iterations - history.t for history in self.histories) + is_mid_iteration

    def count_remaining_batches(self) -> int:
        """Return the approximate number of question batches that remain."""
        iterations = max(history.iterations - history.t for history in self.histories)
        return iterations * max(updater.count_batches() for updater in self._updaters)


class Situation(NamedTuple):
    """One query of a probe."""

    tie: int  # the tie to update
    signs: tuple[int, ...]  # the signs of the three observed ties
    draw: int  # the sample number


def _apply_rule(agent: RuleAgent, tie: int, signs: tuple[int, ...], draw: int) -> int:
    """Return the sign that a rule assigns in a `Situation`. The `chance` rule enumerates its two outcomes."""
    if agent.name == "chance":
        return (-1, 1)[draw]
    state = np.zeros((1, len(_TRIAD_TIES)), np.int8)
    state[0, agent.observations.get_observed_ties(tie)] = signs
    return int(agent.compute_signs(state, _TRIAD_TIES, np.random.default_rng(0))[0, tie])


class TriadProbe:
    """The task that collects an agent's verdict on every triad situation: 6 ties x 27 sign combinations.

    If `simulation` is given, it runs first and its full answers are reused. No prompt is then generated twice,
    and a correction applies to both the simulation and the probe. Other prompts stop at the verdict.
    """

    def __init__(self, population: Population, draw_count: int, simulation: Simulation | None) -> None:
        self.population, self._simulation = population, simulation
        (agent,) = population.agents_by_model.values()
        if isinstance(agent, RuleAgent):
            draw_count = 2 if agent.name == "chance" else 1
        self.situations = [Situation(*fields) for fields in product(_TRIAD_TIES, _SIGN_COMBINATIONS, range(draw_count))]
        self.questions: list[Question] = []
        self.answers: list[Answer] = []
        self.signs: list[int | None] = []
        for tie, signs, draw in self.situations:
            if isinstance(agent, RuleAgent):
                self.signs.append(_apply_rule(agent, tie, signs, draw))
            else:
                sample_id = "" if agent.config.deterministic else f"exact/{draw}"
                self.questions.append(agent.make_update_question(tie, [signs], sample_id))

    def run_steps(self) -> Steps:
        """Yield batches of questions until `answers` and `signs` are complete."""
        if not self.questions:
            return
        answers: dict[Question, Answer] = {}
        if self._simulation:
            yield from self._simulation.run_steps()
            (history,) = self._simulation.histories
            answers.update(map(history.get_exchange, range(len(history.answers))))
        self.questions = [item if item in answers else item._replace(verdict_only=True) for item in self.questions]
        if unanswered := [question for question in self.questions if question not in answers]:
            answers.update(zip(unanswered, (yield unanswered), strict=True))
        self.answers = [answers[question] for question in self.questions]
        self.signs = [answer.verdict.sign for answer in self.answers]

    def build_longest_questions(self) -> Iterator[Question]:
        """Yield one question for the context length check. All triad prompts have about the same length."""
        yield from self.questions[:1]

    def iter_exchanges(self) -> Iterator[tuple[Question, Answer]]:
        """Return each question with its answer."""
        return zip(self.questions, self.answers, strict=True)

    def count_remaining_iterations(self) -> int:
        return 0

    def count_remaining_batches(self) -> int:
        return self._simulation.count_remaining_batches() + 1 if self._simulation else 0


type Task = Simulation | TriadProbe
