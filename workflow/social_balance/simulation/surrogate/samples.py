"""Collects the examples that a surrogate is fitted to: from the model's own runs, and from the surrogate's states."""

import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from social_balance.networks.paths import PathCounter
from social_balance.networks.ties import ABSENT, Indices, Signs, Ties
from social_balance.simulation.agents import PromptedAgent
from social_balance.simulation.attributes import AttributeState
from social_balance.simulation.exchanges import Question
from social_balance.simulation.history import NO_QUESTION, History
from social_balance.simulation.surrogate.features import FeatureExtractor, Features
from social_balance.simulation.surrogate.plan import FitTarget

_HELD_OUT_MODULUS = 4  # one situation in this many is never fitted
_MAX_CANDIDATES_PER_SAMPLE = 20  # a small or settled group has few distinct situations

get_extractor = lru_cache(32)(FeatureExtractor)


class Sample(NamedTuple):
    """One tie update."""

    features: Features
    verdict: int | None
    is_held_out: bool


def _hash_situation(ties: Ties, tie: int, signs: Signs) -> int:
    """Hash the agents of `tie` and the `signs` that its prompt shows."""
    return zlib.crc32(f"{ties.i[tie]} {ties.j[tie]} ".encode() + signs.tobytes())


def _is_held_out(situation_hash: int) -> bool:
    # A CRC is linear in its input, so its low bits alone would select situations by the parity of their signs.
    return zlib.crc32(str(situation_hash).encode()) % _HELD_OUT_MODULUS == 0


def iter_run_samples(history: History, mechanism: str) -> Iterator[tuple[Question, Sample]]:
    """Yield the first use of each question in the finished runs of a model."""
    ties = history.population.ties
    extractor = get_extractor(ties, mechanism)
    indices, first_uses = np.unique(history.question_indices, return_index=True)
    features = [
        extractor.build_features(history.states[:, t], range(len(ties)), AttributeState(history.attributes, t))
        for t in range(history.iterations)
    ]
    for index, run, t, tie in np.column_stack([indices, *np.unravel_index(first_uses, history.states.shape)]).tolist():
        if index != NO_QUESTION:
            question, answer = history.get_exchange(index)
            signs = history.states[run, t - 1, extractor.paths.get_observed_ties(tie)]
            is_held_out = _is_held_out(_hash_situation(ties, tie, signs))
            yield question, Sample(features[t - 1][run, tie], answer.verdict.sign, is_held_out)


class QuestionSampler:
    """Builds questions about single ties of a group that may be too large to prompt in full.

    A prompt with more than `prompt_agents` agents shows a random selection of its third agents.
    """

    def __init__(self, target: FitTarget, prompt_agents: int | None) -> None:
        self._target, self._max_paths = target, None if prompt_agents is None else prompt_agents - 2
        self._rng, self._seen = np.random.default_rng(0), set[tuple[int, int, int]]()

    def select_ties(self, paths: PathCounter, tie: int) -> Indices:
        """Return, in ascending order, the ties that the prompt about `tie` shows, with that tie and its reverse."""
        path_ties = np.array(paths.find_path_ties(tie))
        if self._max_paths is not None and path_ties.shape[1] > self._max_paths:
            path_ties = np.random.default_rng(tie).choice(path_ties, self._max_paths, replace=False, axis=1)
        selected = np.unique([tie, paths.ties.reverse[tie], *path_ties.ravel().tolist()])
        return np.extract(selected != ABSENT, selected)

    def build_question(
        self, size: str, history: History, state: Signs, tie: int, selected: Indices, t: int = 0
    ) -> tuple[Question, Features]:
        """Return the question about `tie` and its features, as if `state` at `t` had only the `selected` ties."""
        setting, name, all_ties = self._target.setting, self._target.config.name, history.population.ties
        ties = Ties(all_ties.agent_count, all_ties.i[selected], all_ties.j[selected])
        tie, state, attributes = int(selected.searchsorted(tie)), state[selected], AttributeState(history.attributes, t)
        config = self._target.source
        agent = PromptedAgent(name, config, setting._replace(size=size), ties, self._target.study.get_initializer(size))
        agent = agent.bind_attributes(attributes) if history.attributes else agent
        signs = state[None, agent.prompt_builder.get_observed_ties(tie)]
        question = agent.make_update_question(tie, signs, "" if config.deterministic else "surrogate")
        features = FeatureExtractor(ties, setting.mechanism).build_features(
            state[None], range(tie, tie + 1), attributes
        )
        return question, features[0, 0]

    def sample_questions(
        self, runs: Sequence[tuple[str, History]], count: int, is_held_out: bool
    ) -> dict[Question, Features]:
        """Return up to `count` questions that were not sampled before, from the distinct states of `runs`."""
        states = []
        for size, history in runs:
            # A state counts again after an event has changed the attributes that its prompts show.
            changes = [0, *(event.at for event in history.population.events)]
            distinct = {
                (max(at for at in changes if at <= t), state.tobytes()): state
                for run_states in history.states[:, :-1]
                for t, state in enumerate(run_states)
            }
            states += [(size, history, state, t) for (t, _), state in distinct.items()]
        questions: dict[Question, Features] = {}
        for _ in range(_MAX_CANDIDATES_PER_SAMPLE * count):
            size, history, state, t = states[self._rng.integers(len(states))]
            ties, tie = history.population.ties, int(self._rng.integers(len(state)))
            paths = get_extractor(ties, self._target.setting.mechanism).paths
            situation_hash = _hash_situation(ties, tie, state[paths.get_observed_ties(tie)])
            key = situation_hash, history.seed if history.attributes else 0, t
            if _is_held_out(situation_hash) == is_held_out and key not in self._seen:
                self._seen.add(key)
                questions.update([self.build_question(size, history, state, tie, self.select_ties(paths, tie), t)])
                if len(questions) == count:
                    break
        return questions
