"""Builds the prompts of tie updates and of conversations."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from string import Formatter
from typing import NamedTuple

import numpy as np

from social_balance.config.prompt_templates import PromptTemplates
from social_balance.networks.ties import TRIAD_SIZE, Indices, ObservationIndex, Signs, Ties

# A sentence states one tie. Its integer ID encodes the tie, the prompted agent's role in that tie, and the sign:
# (tie * len(_ROLES) + role) * _SIGN_COUNT + sign + 1
_THIRD_PARTY, _SOURCE, _TARGET = _ROLES = range(3)
_SIGN_COUNT = 3
_FACTS_SENTINEL = "\0facts\0"

type ObservedSigns = Signs | Sequence[Sequence[int]]


def _order_agents(sentences: Iterable[str], templates: PromptTemplates) -> Iterable[str]:
    """Return `sentences`, which ascend by agent index, in the `third_order` of `templates`."""
    return reversed(list(sentences)) if templates.third_order == "descending" else sentences


class PromptBuilder:
    """Builds the update prompts of one setting. Prompts share most sentences, so formatted sentences are cached."""

    def __init__(self, templates: PromptTemplates, observations: ObservationIndex, is_triad: bool) -> None:
        self._templates, self.observations = templates, observations
        self.is_descending = templates.third_order == "descending"
        self._facts_template = templates.triad_facts if is_triad else templates.group_facts
        self._prompt_template = templates.triad if is_triad else templates.group
        self._sources, self._targets = observations.ties.i.tolist(), observations.ties.j.tolist()
        self._get_sentence = lru_cache(2**16)(self._format_sentence)
        self._get_sentence_pair = lru_cache(2**16)(self._format_sentence_pair)
        self._get_prompt_parts = cache(self._split_prompt_template)
        self._get_base_sentence_ids = cache(self._compute_base_sentence_ids)
        self.get_observed_ties = cache(observations.get_observed_ties)

    def _compute_base_sentence_ids(self, tie: int) -> Indices:
        """Return the sentence IDs of the prompt for `tie` with all signs 0. Adding the signs gives the actual IDs."""
        observed, ties, agent = self.get_observed_ties(tie), self.observations.ties, self._sources[tie]
        roles = np.where(ties.i[observed] == agent, _SOURCE, np.where(ties.j[observed] == agent, _TARGET, _THIRD_PARTY))
        return np.asarray((observed * len(_ROLES) + roles) * _SIGN_COUNT + 1, np.intp)

    def _split_prompt_template(self, target: int, attributes: str = "") -> list[str]:
        """Return the text around `{facts}` in the prompts about the label index `target`. Joining is faster."""
        fields = self._templates.format_question(target) | {"attributes": attributes}
        return self._prompt_template.format(facts=_FACTS_SENTINEL, **fields).split(_FACTS_SENTINEL)

    def _format_sentence(self, sentence_id: int) -> str:
        (tie, role), sign = divmod(sentence_id // _SIGN_COUNT, len(_ROLES)), sentence_id % _SIGN_COUNT - 1
        templates, source, target = self._templates, self._sources[tie], self._targets[tie]
        # Labels depend on the viewer only in a triad, where the third party is the one remaining agent.
        viewer = (sum(range(TRIAD_SIZE)) - source - target, source, target)[role]
        who, whom = (templates.get_label(templates.get_label_index(agent, viewer)) for agent in (source, target))
        return (templates.mine if role == _SOURCE else templates.theirs).format(
            who=who,
            whom=templates.you if role == _TARGET else whom,
            sign=templates.get_sign_word(sign),
            interaction=templates.interaction,
        )

    def _format_sentence_pair(self, theirs: int, yours: int) -> str:
        """Format the two ties that involve one third agent, given the sentence IDs `theirs` and `yours`."""
        return self._templates.third.format(their_tie=self._get_sentence(theirs), your_tie=self._get_sentence(yours))

    def _format_facts(self, sentence_ids: list[int]) -> str:
        """Format one state: the direct tie, if it exists, and then a sentence pair per third agent."""
        direct_tie = self._get_sentence(sentence_ids.pop(0)) if len(sentence_ids) % 2 else ""
        pairs = _order_agents(map(self._get_sentence_pair, sentence_ids[::2], sentence_ids[1::2]), self._templates)  # noqa: B912
        return self._facts_template.format(tie=direct_tie, thirds="\n".join(pairs)).strip()

    def get_fact_order(self) -> list[str]:
        """Return the placeholders `tie`, `their_tie` and `your_tie` in the order in which a prompt states them."""
        template = self._facts_template.replace("{thirds}", self._templates.third)
        return [name for _, name, _, _ in Formatter().parse(template) if name]

    def build_prompt(self, tie: int, signs: ObservedSigns, attributes: str = "") -> str:
        """Return the prompt that asks for the new sign of `tie`.

        `signs` has one row per state, oldest first and the current state last. Its columns are the ties in
        `get_observed_ties(tie)`. `attributes` are the sentences about the agents' attributes, if any.
        """
        sentence_ids = self._get_base_sentence_ids(tie) + np.asarray(signs, np.intp)
        *past_facts, facts = map(self._format_facts, sentence_ids.tolist())
        if past_facts:
            facts = self._templates.now.format(facts=facts)
        for age, text in enumerate(reversed(past_facts), 1):
            facts = self._templates.earlier.format(facts=text, ago=self._templates.format_rounds_ago(age)) + facts
        target = self._templates.get_label_index(self._targets[tie], self._sources[tie])
        if attributes and "{attributes}" in self._prompt_template:
            return facts.join(self._split_prompt_template(target, attributes)).strip()
        facts = f"{attributes}\n{facts}" if attributes else facts
        return facts.join(self._get_prompt_parts(target)).strip()


# Higher than the average for English, so a message within its token limit is rarely truncated by characters.
_MAX_CHARACTERS_PER_TOKEN = 6
_COMPLETE_SENTENCES = re.compile(r".*(?:[.!?](?= |$)|[。！？])")  # noqa: RUF001
_DOUBLE_QUOTES = re.compile('["“”]')


class Message(NamedTuple):
    """One agent's message in one iteration of one run."""

    t: int
    speaker: int
    text: str  # as shown to other agents; empty if the reply had no usable text
    question_index: int  # the index into `History.questions` and `History.answers`


class ConversationPromptBuilder:
    """Builds the message and rating prompts for one set of ties, and sanitizes the generated messages.

    An agent sees only its outgoing ties and its neighbors' messages. `format_attributes(agent, targets)` returns the
    sentences about the attributes of `agent` and of the agents that it has a tie to.
    """

    def __init__(
        self, templates: PromptTemplates, ties: Ties, format_attributes: Callable[[int, list[int]], str] | None = None
    ) -> None:
        self._templates, self._targets, self._format_attributes = templates, ties.j.tolist(), format_attributes
        self._tie_offsets = np.searchsorted(ties.i, np.arange(ties.agent_count + 1)).tolist()
        self._labels = [templates.get_label(agent) for agent in range(ties.agent_count)]
        self._speaker_prefix = re.compile(rf"(?:^|\n)\W*({'|'.join(map(re.escape, self._labels))})[*_ ]*:[*_]*")

    def get_outgoing_ties(self, agent: int) -> range:
        """Return the indices of the ties from `agent` to other agents."""
        return range(self._tie_offsets[agent], self._tie_offsets[agent + 1])

    def extract_message(self, agent: int, reply: str, is_truncated: bool, max_tokens: int) -> str:
        """Reduce `reply` to one unquoted transcript line that cannot impersonate another agent.

        A model may add a preamble, prefix its own label, or write lines for other agents. Only the segment labeled
        with `agent` is kept, or else the text before any label. A truncated message ends at its last full sentence.
        """
        segments = self._speaker_prefix.split(reply)  # text, label, text, label, text, ...
        index = next((index for index in range(2, len(segments), 2) if segments[index - 1] == self._labels[agent]), 0)
        text = " ".join(_DOUBLE_QUOTES.sub("", segments[index]).split())
        max_length = max_tokens * _MAX_CHARACTERS_PER_TOKEN
        if (is_truncated and index == len(segments) - 1) or len(text) > max_length:
            return match[0] if (match := _COMPLETE_SENTENCES.match(text[:max_length])) else text[:max_length]
        return text

    def filter_visible_messages(self, agent: int, messages: Iterable[Message]) -> list[Message]:
        """Return the non-empty messages posted by `agent` or by an agent that it has a tie to."""
        speakers = {agent, *(self._targets[tie] for tie in self.get_outgoing_ties(agent))}
        return [message for message in messages if message.speaker in speakers and message.text]

    def format_context(self, agent: int, signs: Sequence[int], messages: Sequence[Message]) -> str:
        """Fill the `room` template with the transcript of `messages` and the `signs` of the agent's outgoing ties."""
        templates, labels = self._templates, self._labels
        lines = (templates.message.format(who=labels[message.speaker], text=message.text) for message in messages)
        format_tie = partial(templates.mine.format, interaction=templates.interaction)
        targets = [self._targets[tie] for tie in self.get_outgoing_ties(agent)]
        sign_words = zip(targets, map(templates.get_sign_word, signs), strict=True)
        sentences = (format_tie(whom=labels[target], sign=word) for target, word in sign_words)
        ties = " ".join(_order_agents(sentences, templates))
        transcript = "\n".join(lines) or templates.silence
        attributes = self._format_attributes(agent, targets) if self._format_attributes else ""
        if attributes and "{attributes}" not in templates.room:
            ties = f"{attributes} {ties}"
        fields = {"topic": templates.topic, "transcript": transcript, "who": labels[agent], "attributes": attributes}
        return templates.room.format(**fields, ties=ties)

    def build_message_prompt(self, context: str) -> str:
        """Return the prompt that asks for a message, given the result of `format_context`."""
        return self._templates.post.format(room=context).strip()

    def build_rating_prompt(self, context: str, tie: int) -> str:
        """Return the prompt that asks for the new sign of `tie`, given the result of `format_context`."""
        question_fields = self._templates.format_question(self._targets[tie])
        return self._templates.rating.format(room=context, **question_fields).strip()
