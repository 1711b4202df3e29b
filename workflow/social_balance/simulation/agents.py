"""The two types of agent that update ties: a prompted language model and a fixed rule."""

from collections.abc import Sequence
from copy import copy
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from social_balance.config.entries.base import Event, RuleConfig
from social_balance.config.entries.prompted import PromptedAgentConfig, get_system_prompts, is_in_explanation_sample
from social_balance.config.prompt_variants import load_agent_templates
from social_balance.config.work_items import Setting
from social_balance.networks.paths import PathCounter
from social_balance.networks.starts.base import NetworkInitializer
from social_balance.networks.ties import OBSERVED_ROLES, Indices, ObservationIndex, Signs, Ties
from social_balance.parsing.verdicts import ParseContext
from social_balance.simulation.attributes import AttributeState
from social_balance.simulation.draws import get_pool_size, select_draw
from social_balance.simulation.exchanges import Question
from social_balance.simulation.prompts import ConversationPromptBuilder, ObservedSigns, PromptBuilder

_CONSTANT_RULE_SIGNS = {"positive": 1, "negative": -1}


class PromptedAgent:
    """Builds the questions for all agents that share one language model entry."""

    def __init__(
        self, model_key: str, config: PromptedAgentConfig, setting: Setting, ties: Ties, initializer: NetworkInitializer
    ) -> None:
        self.model_key, self.config = config.variant_of or model_key, config  # A variant is answered by its original.
        self._pool_size = get_pool_size(config, setting.mechanism, initializer)
        self.system_prompts = get_system_prompts(config, initializer.get_agent_names())  # one per agent
        self._is_triad = initializer.is_triad
        self._explained_fraction = config.get_explained_fraction(initializer.is_triad)
        self._templates = load_agent_templates(config, setting, len(initializer.get_agent_names()))
        self._mechanism = setting.mechanism
        self._ties, self._sources, self._targets = ties, ties.i.tolist(), ties.j.tolist()
        self._get_parse_context = cache(partial(ParseContext.from_templates, self._templates))
        self._attributes: AttributeState | None = None

    @cached_property
    def prompt_builder(self) -> PromptBuilder:
        observations = ObservationIndex(self._ties, OBSERVED_ROLES[self._mechanism])
        return PromptBuilder(self._templates, observations, self._is_triad)

    @cached_property
    def conversation(self) -> ConversationPromptBuilder:
        return ConversationPromptBuilder(self._templates, self._ties)

    def bind_attributes(self, attributes: AttributeState) -> Self:
        """Return a copy whose prompts state `attributes`."""
        bound = copy(self)
        bound._attributes = attributes
        if self._mechanism in OBSERVED_ROLES:
            bound.prompt_builder = self.prompt_builder  # All seeds share its index and its sentences.
        else:
            format_attributes = partial(attributes.format_sentences, self._templates)
            bound.conversation = ConversationPromptBuilder(self._templates, self._ties, format_attributes)
        return bound

    def _format_attributes(self, tie: int) -> str:
        """Return the attribute sentences for the prompt about `tie`: of its source, its target and each third agent."""
        if self._attributes is None:
            return ""
        source, target, observations = self._sources[tie], self._targets[tie], self.prompt_builder.observations
        paths = observations.source_ties[observations.offsets[tie] : observations.offsets[tie + 1]]
        endpoint_sums = (self._ties.i[paths] + self._ties.j[paths]).tolist()
        third_agents = sorted((total - source for total in endpoint_sums), reverse=self.prompt_builder.is_descending)
        return self._attributes.format_sentences(self._templates, source, [target, *third_agents])

    def make_rating_question(self, tie: int, prompt: str, sample_id: str = "") -> Question:
        """Wrap `prompt` in a question whose answer sets the new sign of `tie`."""
        source, draw = self._sources[tie], select_draw(sample_id, self._pool_size)
        context = self._get_parse_context(self._templates.get_label_index(self._targets[tie], source))
        verdict_only = not is_in_explanation_sample(prompt, self._explained_fraction)
        return Question(self.model_key, self.system_prompts[source], prompt, context, draw, verdict_only)

    def make_update_question(self, tie: int, signs: ObservedSigns, sample_id: str = "") -> Question:
        """Return the paper's question about `tie`. See `PromptBuilder.build_prompt` for `signs`."""
        prompt = self.prompt_builder.build_prompt(tie, signs, self._format_attributes(tie))
        return self.make_rating_question(tie, prompt, sample_id)


def get_rule_roles(rule_name: str) -> tuple[str, str, str]:
    """Return the ties that a rule observes when i rates j given a third agent k, under any mechanism."""
    return ("ij", "kj", "ik") if rule_name == "influence" else ("ij", "jk", "ik")


class RuleAgent:
    """Computes new signs directly from the network state. A positive `temperature` gives heat-bath updates."""

    def __init__(self, name: str, ties: Ties, temperature: float = 0) -> None:
        self.name, self.temperature = name, temperature
        self.paths = PathCounter(ties, get_rule_roles(name))
        self._attributes = AttributeState((), 0)

    @property
    def observations(self) -> ObservationIndex:
        return self.paths.observations

    def bind_attributes(self, attributes: AttributeState) -> Self:
        """Return a copy that sees `attributes`. Most rules ignore them."""
        bound = copy(self)
        bound._attributes = attributes
        return bound

    def compute_signs(self, state: Signs, ties: range, rng: np.random.Generator) -> Signs:
        """Return the new signs of `ties` for each run in `state`, which is indexed by [run, tie]."""
        current_signs = state[:, ties.start : ties.stop]
        if self.name == "keep":
            return current_signs
        if self.name in _CONSTANT_RULE_SIGNS:
            return np.full_like(current_signs, _CONSTANT_RULE_SIGNS[self.name])
        if self.name == "chance":
            return np.where(rng.random(current_signs.shape) < 0.5, 1, -1).astype(np.int8)
        totals = self.paths.sum_products(state, state, ties)
        if not self.temperature:
            return np.where(totals == 0, current_signs, np.sign(totals)).astype(np.int8)
        probabilities = (1 + np.tanh(totals / self.temperature)) / 2  # equals 1 / (1 + exp(-2ξ/T)), without overflow
        return np.where(rng.random(totals.shape) < probabilities, 1, -1).astype(np.int8)


class IdentityAgent(RuleAgent):
    """With probability `weight`, likes its own group and dislikes any other. Otherwise it follows `homophily`."""

    def __init__(self, config: RuleConfig, ties: Ties) -> None:
        super().__init__("homophily", ties)
        self._config = config

    def compute_signs(self, state: Signs, ties: range, rng: np.random.Generator) -> Signs:
        balance_signs, span = super().compute_signs(state, ties, rng), slice(ties.start, ties.stop)
        sources, targets = self.paths.ties.i[span], self.paths.ties.j[span]
        identity_signs = self._attributes.compute_identity_signs(self._config.attribute, sources, targets)
        follows_identity = (rng.random(balance_signs.shape) < self._config.weight) & (identity_signs != 0)
        return np.where(follows_identity, identity_signs, balance_signs)


class Population(NamedTuple):
    """The agents of one setting on one set of ties."""

    ties: Ties
    names: Sequence[str]
    agents_by_model: dict[str, PromptedAgent | RuleAgent]  # by model key
    model_indices: Indices  # each agent's index into `agents_by_model`, before any event
    events: Sequence[Event]  # in chronological order
    is_sequential: bool  # True under `order: random`, where ties are updated one by one
