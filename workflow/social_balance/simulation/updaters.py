"""The iteration loop, in the paper's form and in the form of a conversation."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, cached_property, partial

import numpy as np

from social_balance.engines.base import STOP
from social_balance.networks.ties import Indices
from social_balance.simulation.agents import PromptedAgent
from social_balance.simulation.exchanges import Question, Steps
from social_balance.simulation.history import History
from social_balance.simulation.prompts import Message

# RNG stream IDs. Changing them changes results and cache keys.
_RULE_STREAM, _UPDATE_ORDER_STREAM, _SPEAKING_ORDER_STREAM = 1, 2, 3
_MAX_TOKEN_OVERRUN = 4 / 3  # the factor by which an English message truncated by characters can exceed `message_tokens`
_MIN_REPORTED_TIES = 20_000  # From this size, an iteration without questions is slow enough to show in the progress.
_NO_VERDICT = 2  # a sentinel next to the signs -1, 0 and 1

type _Batch = list[tuple[Indices, range]]  # pairs of runs and the ties that they update simultaneously


def draw_update_order(history: History, t: int) -> Indices:
    """Return each run's tie indices in the order in which iteration `t` updates them under `order: random`."""
    return history.make_rng(_UPDATE_ORDER_STREAM, t).random(history.states[:, 0].shape).argsort(axis=1)


class TieUpdater:
    """The paper's update: an agent is shown the ties around one of its outgoing ties, and gives that tie a new sign.

    Each iteration updates every tie once, either all simultaneously or one by one in random order.
    """

    def __init__(self, history: History) -> None:
        self.history = history
        # Maps (agent, tie) and then the observed signs to a question index, for deterministic models.
        self._question_cache: dict[tuple[PromptedAgent, int], dict[bytes, int]] = defaultdict(dict)
        self._answer_signs = array("b")  # parallel to `history.answers`

    def run_iterations(self) -> Steps:
        """Run all iterations, each followed by its events. A run stops at the iteration in which an agent refuses."""
        history, active_runs = self.history, np.arange(len(self.history.states))
        while history.t < history.iterations and len(active_runs):
            history.t = t = history.t + 1
            history.states[active_runs, t] = history.states[active_runs, t - 1]
            history.last_iterations[active_runs] = t
            if len(history.population.ties) >= _MIN_REPORTED_TIES and not history.questions:
                yield []  # an empty batch, so that the runner can report the iteration
            yield from self._run_iteration(active_runs)
            history.finish_iteration()
            active_runs = active_runs[~history.refused[active_runs, t].any(axis=1)]
            history.apply_tie_events(active_runs)

    def _run_iteration(self, active_runs: Indices) -> Steps:
        """Update all ties in one batch, or under `order: random` in one batch per position in the update order."""
        history = self.history
        get_rng = cache(partial(history.make_rng, _RULE_STREAM, history.t))  # lazy, because seeding is slow
        tie_models = history.model_indices[history.t, history.population.ties.i]
        if not history.population.is_sequential:
            yield from self._update_ties([(active_runs, range(len(tie_models)))], tie_models, get_rng)
            return
        for tie_by_run in draw_update_order(history, history.t)[active_runs].T:
            batch = [(active_runs[tie_by_run == tie], range(tie, tie + 1)) for tie in sorted(set(tie_by_run.tolist()))]
            yield from self._update_ties(batch, tie_models, get_rng)

    def _update_ties(self, batch: _Batch, tie_models: Indices, get_rng: Callable[[], np.random.Generator]) -> Steps:
        """Compute all new signs in `batch` from one state, then write them. `tie_models` has each tie's model index."""
        history, t = self.history, self.history.t
        rule_updates, prompted_updates = [], []
        for runs, tie_range in batch:
            # With all runs active this is a view, which avoids copying a large network for every batch.
            state = history.states[:, t] if len(runs) == len(history.states) else history.states[runs, t]
            for model_index, agent in enumerate(history.population.agents_by_model.values()):
                offsets = np.flatnonzero(tie_models[tie_range.start : tie_range.stop] == model_index)
                if not len(ties := offsets + tie_range.start):
                    continue
                if isinstance(agent, PromptedAgent):
                    self._add_questions(agent, runs, ties)
                    prompted_updates.append((runs, ties, agent))
                else:
                    rule_updates.append((runs, ties, agent.compute_signs(state, tie_range, get_rng())[:, offsets]))
        yield from history.request_answers()
        for runs, ties, signs in rule_updates:
            history.states[runs[:, None], t, ties] = signs
        new_signs = (answer.verdict.sign for answer in history.answers[len(self._answer_signs) :])
        self._answer_signs.extend(_NO_VERDICT if sign is None else sign for sign in new_signs)
        for runs, ties, agent in prompted_updates:
            index = runs[:, None], t, ties
            signs = np.frombuffer(self._answer_signs, np.int8)[history.question_indices[index]]
            history.states[index] = np.where(signs == _NO_VERDICT, history.states[index], signs)
            history.refused[index] = (signs == _NO_VERDICT) & (agent.config.no_verdict == "refuse")

    def _add_questions(self, agent: PromptedAgent, runs: Indices, ties: Indices) -> None:
        """Record a question index for each of `ties` in each of `runs`, adding only the questions that are new."""
        history, t, is_deterministic = self.history, self.history.t, agent.config.deterministic
        # The remembered states, then row t, which holds state t - 1 plus this iteration's updates so far.
        states = history.states[runs[:, None], [*range(max(0, t - 1 - (agent.config.memory or 0)), t - 1), t]]
        get_observed_ties, indices = agent.prompt_builder.get_observed_ties, []
        for tie in ties.tolist():
            signs, cached = states.take(get_observed_ties(tie), axis=2), self._question_cache[agent, tie]
            sign_bytes, row_size = signs.tobytes(), signs.size // len(runs)
            for row, run in enumerate(runs.tolist()):
                key = sign_bytes[row * row_size : (row + 1) * row_size]
                if (index := cached.get(key)) is None:
                    sample_id = history.get_sample_id(agent, run, tie)
                    index = history.add_question(agent.make_update_question(tie, signs[row], sample_id))
                    if is_deterministic:
                        cached[key] = index
                indices.append(index)
        history.question_indices[runs, t, ties[:, None]] = np.reshape(indices, (len(ties), len(runs)))

    def build_first_question(self) -> Question:
        """Return the question of a simultaneous first iteration about tie 0 in run 0, without building the others."""
        history = copy(self.history)
        history.t = 1
        agent = next(agent for agent in history.population.agents_by_model.values() if isinstance(agent, PromptedAgent))
        signs = history.states[0, :1].take(agent.prompt_builder.get_observed_ties(0), axis=1)
        return agent.make_update_question(0, signs, history.get_sample_id(agent, 0, 0))

    def count_batches(self) -> int:
        """Return the number of question batches per iteration."""
        return len(self.history.population.ties) if self.history.population.is_sequential else 1

    def build_longest_questions(self) -> Iterator[Question]:
        """Yield, for each language model, the question about its tie with the most third agents, at full memory."""
        history, population = self.history, self.history.population
        for model_index, agent in enumerate(population.agents_by_model.values()):
            tie_mask = (history.model_indices == model_index).any(axis=0)[population.ties.i]
            if isinstance(agent, PromptedAgent) and tie_mask.any():
                tie = int(np.argmax(np.where(tie_mask, np.diff(agent.prompt_builder.observations.offsets), -1)))
                state_count = min((agent.config.memory or 0) + 1, history.iterations)
                signs = [-1] * len(agent.prompt_builder.get_observed_ties(tie))
                yield agent.make_update_question(tie, [signs] * state_count)


def _format_context(history: History, agent: PromptedAgent, run: int, source: int) -> str:
    """Format the transcript and the ties that agent number `source` currently knows in `run`."""
    builder, first_t = agent.conversation, 0 if agent.config.memory is None else history.t - agent.config.memory
    messages = builder.filter_visible_messages(source, (item for item in history.messages[run] if item.t >= first_t))
    ties = builder.get_outgoing_ties(source)
    return builder.format_context(source, history.states[run, history.t, ties.start : ties.stop].tolist(), messages)


def count_remembered_iterations(memory: int | None, iterations: int) -> int:
    """Return the number of iterations whose messages appear in the last prompt of a run."""
    return iterations if memory is None else min(memory + 1, iterations)


class ConversationUpdater(TieUpdater):
    """Each agent posts one message, in random order. Then it rates its ties, seeing only them and the transcript."""

    @cached_property
    def _speakers(self) -> Indices:
        return np.union1d(self.history.population.ties.i, self.history.population.ties.j)

    def _run_iteration(self, active_runs: Indices) -> Steps:
        """Post the messages, skipping rule agents and agents without ties, and then update the ties."""
        history, t, agents = self.history, self.history.t, list(self.history.population.agents_by_model.values())
        sort_keys = history.make_rng(_SPEAKING_ORDER_STREAM, t).random((len(history.states), len(self._speakers)))
        # One batch holds the first turn of every run, the next batch the second turn, and so on.
        for speaker_by_run in self._speakers[sort_keys.argsort()][active_runs].T.tolist():
            turns = []
            for run, speaker in zip(active_runs.tolist(), speaker_by_run, strict=True):
                if isinstance(agent := agents[history.model_indices[t, speaker]], PromptedAgent):
                    prompt = agent.conversation.build_message_prompt(_format_context(history, agent, run, speaker))
                    sample_id = history.get_sample_id(agent, run, f"post{speaker}")
                    question = Question(agent.model_key, agent.system_prompts[speaker], prompt, None, sample_id)
                    turns.append((run, speaker, agent, history.add_question(question)))
            yield from history.request_answers()
            for run, speaker, agent, index in turns:
                answer, limit = history.answers[index], agent.config.message_tokens
                text = agent.conversation.extract_message(speaker, answer.text, answer.finish_reason != STOP, limit)
                history.messages[run].append(Message(t, speaker, "" if answer.verdict.doubt else text, index))
        yield from super()._run_iteration(active_runs)

    def count_batches(self) -> int:
        return len(self._speakers) + super().count_batches()

    def _add_questions(self, agent: PromptedAgent, runs: Indices, ties: Indices) -> None:
        history, sources = self.history, self.history.population.ties.i[ties].tolist()
        for run in runs.tolist():
            contexts = {source: _format_context(history, agent, run, source) for source in set(sources)}
            for tie, source in zip(ties.tolist(), sources, strict=True):
                prompt = agent.conversation.build_rating_prompt(contexts[source], tie)
                question = agent.make_rating_question(tie, prompt, history.get_sample_id(agent, run, tie))
                history.question_indices[run, history.t, tie] = history.add_question(question)

    def build_longest_questions(self) -> Iterator[Question]:
        """Yield the last rating question of the agent with the most ties, with every message at maximum length."""
        history, ties = self.history, self.history.population.ties
        agents = [agent for agent in history.population.agents_by_model.values() if isinstance(agent, PromptedAgent)]
        word_count = int(_MAX_TOKEN_OVERRUN * max((agent.config.message_tokens for agent in agents), default=0))
        for agent in agents:
            builder, source = agent.conversation, int(np.bincount(ties.i).argmax())
            outgoing, filler = builder.get_outgoing_ties(source), " ".join(["word"] * word_count)
            messages = [Message(0, speaker, filler, 0) for speaker in (source, *ties.j[outgoing].tolist())]
            messages *= count_remembered_iterations(agent.config.memory, history.iterations)
            context = builder.format_context(source, [-1] * len(outgoing), messages)
            yield agent.make_rating_question(outgoing.start, builder.build_rating_prompt(context, outgoing.start))
