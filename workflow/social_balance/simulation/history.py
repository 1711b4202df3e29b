"""The recorded states, questions, answers and messages of a group of runs."""

import marshal
import os
import weakref
import zlib
from collections.abc import Sequence
from functools import cached_property
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np

from social_balance.config.attribute_values import AttributeValues
from social_balance.networks.ties import ABSENT, Indices, Signs, Ties
from social_balance.simulation.agents import Population, PromptedAgent
from social_balance.simulation.attributes import AttributeState
from social_balance.simulation.exchanges import Answer, Question, Steps
from social_balance.simulation.prompts import Message

NO_QUESTION = -1  # the question index of a tie that no question updated
_MAX_CHARACTERS_IN_MEMORY = 2_000_000  # prompt and answer text beyond this many characters goes to the spill file


class SpillFile:
    """An append-only temporary file, created on first use and deleted with this object or its process.

    It bounds memory use: the prompts of one 100-agent cell total about 1 GB.
    """

    @cached_property
    def _file(self) -> BinaryIO:
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def write_texts(self, texts: tuple[str, ...]) -> tuple[int, int]:
        """Append `texts` as one compressed record and return its byte offset and length."""
        location = self._file.tell(), self._file.write(zlib.compress(marshal.dumps(texts), level=1))
        self._file.flush()
        return location

    def read_texts(self, offset: int, length: int) -> tuple[str, ...]:
        """Return the record that `write_texts` stored at `offset`."""
        # pread leaves the file position unchanged, so the main thread can read while the simulation thread writes.
        return tuple(marshal.loads(zlib.decompress(os.pread(self._file.fileno(), length, offset))))


def find_pair_ties(ties: Ties, pair: list[int]) -> Indices:
    """Return the indices of the existing ties between the two agents in `pair`, in either direction."""
    indices = ties.find_indices(np.array(pair), np.array(pair[::-1]))
    return np.extract(indices != ABSENT, indices)


class History:
    """The mutable state that an updater writes and that a cell file is built from.

    Arrays are indexed by [run, t, tie] unless noted otherwise.
    """

    def __init__(
        self,
        population: Population,
        initial_states: Signs,
        iterations: int,
        seed: int,
        first_run: int,
        file: SpillFile,
        attributes: Sequence[AttributeValues] = (),
    ) -> None:
        self.population, self.iterations, self.seed = population, iterations, seed
        self.attributes = attributes
        self.first_run = first_run  # the cell-wide number of this group's run 0
        self.t = 0  # the current iteration
        shape = len(initial_states), iterations + 1, len(population.ties)
        self.states = np.zeros(shape, np.int8)  # a tie without a verdict keeps its previous sign
        self.states[:, 0] = initial_states
        self.states_before_events: dict[int, Signs] = {}  # by t: the states after the updates and before the events
        self.question_indices = np.full(shape, NO_QUESTION, np.int32)  # indices into `questions` and `answers`
        self.refused = np.zeros(shape, bool)
        self.last_iterations = np.zeros(len(initial_states), np.intp)  # by run: the last iteration that has a state
        self.model_indices = np.tile(population.model_indices, (iterations + 1, 1))  # indexed by [t, agent]
        # Spilled questions and answers have empty text fields. `get_exchange` restores them.
        self.questions: list[Question] = []
        self.answers: list[Answer] = []
        self.messages: list[list[Message]] = [[] for _ in initial_states]  # by run
        self.exchange_lengths: list[int] = []  # the character count of each exchange in the finished iterations
        self._spill_file, self._characters_in_memory = file, 0
        self._spill_offsets: dict[int, tuple[int, int]] = {}  # the offset and length by question index
        # Reassignments to another model are the same in every run, so all of them are recorded in advance.
        for event in population.events:
            if event.becomes:
                first_t = event.at + 1 if event.at else 0  # row 0 shows the models that answer in iteration 1
                agents = event.resolve_agent_indices(population.names)
                self.model_indices[first_t:, agents] = list(population.agents_by_model).index(event.becomes)
        self.apply_tie_events(np.arange(len(initial_states)))

    def apply_tie_events(self, runs: Indices) -> None:
        """Apply the current iteration's `flip` and `set` events to `runs`, and show the agents any new attributes."""
        events = [event for event in self.population.events if event.at == self.t]
        if self.attributes and (self.t == 0 or any(event.attribute or event.reveal for event in events)):
            state, agents = AttributeState(self.attributes, self.t), self.population.agents_by_model
            bound_agents = {model_key: agent.bind_attributes(state) for model_key, agent in agents.items()}
            self.population = self.population._replace(agents_by_model=bound_agents)
        for event in events:
            if event.pair:
                self.states_before_events.setdefault(self.t, self.states[:, self.t].copy())
                ties = find_pair_ties(self.population.ties, event.resolve_agent_indices(self.population.names))
                index = runs[:, None], self.t, ties
                self.states[index] = -self.states[index] if event.sign is None else event.sign

    def make_rng(self, stream_id: int, t: int) -> np.random.Generator:
        """Return the generator for `stream_id` in iteration `t`. All models get the same random numbers."""
        entropy = [self.seed, self.population.ties.agent_count, t, stream_id]
        return np.random.default_rng([*entropy, self.first_run] if self.first_run else entropy)

    def get_sample_id(self, agent: PromptedAgent, run: int, suffix: int | str) -> str:
        """Return the cache key component of one sampled answer, or "" if `agent` is deterministic.

        The ID omits the model key, so that a treatment arm matches its control until its first event.
        """
        return "" if agent.config.deterministic else f"{self.seed}/{self.first_run + run}/{self.t}/{suffix}"

    def add_question(self, question: Question) -> int:
        """Queue `question` and return its index."""
        self.questions.append(question)
        return len(self.questions) - 1

    def request_answers(self) -> Steps:
        """Yield the unanswered questions, if any, and record the answers that are sent back."""
        if unanswered := self.questions[len(self.answers) :]:
            self.answers += yield unanswered

    def finish_iteration(self) -> None:
        """Record the lengths of the new exchanges, and spill their text once the memory limit is reached."""
        for index in range(len(self.exchange_lengths), len(self.answers)):
            question, answer = self.questions[index], self.answers[index]
            self.exchange_lengths.append(length := len(question.prompt) + len(answer.text) + len(answer.thinking))
            if self._characters_in_memory < _MAX_CHARACTERS_IN_MEMORY:
                self._characters_in_memory += length + len(answer.rendered_prompt)
            else:
                texts = question.prompt, answer.text, answer.thinking, answer.rendered_prompt
                self._spill_offsets[index] = self._spill_file.write_texts(texts)
                self.questions[index] = question._replace(prompt="")
                self.answers[index] = answer._replace(text="", thinking="", rendered_prompt="")

    def get_exchange(self, index: int) -> tuple[Question, Answer]:
        """Return the question at `index` and its answer, with any spilled text restored."""
        question, answer = self.questions[index], self.answers[index]
        if index not in self._spill_offsets:
            return question, answer
        prompt, text, thinking, rendered_prompt = self._spill_file.read_texts(*self._spill_offsets[index])
        answer = answer._replace(text=text, thinking=thinking, rendered_prompt=rendered_prompt)
        return question._replace(prompt=prompt), answer
