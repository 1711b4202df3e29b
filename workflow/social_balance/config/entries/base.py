"""The base class of the entries under `models`, their events, and the two that use no language model."""

from collections import Counter
from collections.abc import Sequence
from operator import not_
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field, PositiveInt, field_validator
from pydantic.json_schema import SkipJsonSchema

from social_balance.config.entries.attributes import Attributes
from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.attributes import AttributeText
from social_balance.networks.names import make_name_key, strip_leading_zeros
from social_balance.networks.ties import SIGN_SPELLINGS, SIGNS
from social_balance.utils.fields import AsList, BaseConfig, create_choice_validator, parse_list

AgentName = Annotated[str, BeforeValidator(str, json_schema_input_type=str | int)]
AgentPair = Annotated[tuple[AgentName, AgentName], AsList]

_MAX_LISTED = 30  # agents in an error message
_EVENT_KEYS = [
    {"flip"},
    {"set", "sign"},
    {"agent", "becomes"},
    {"agent", "attribute", "value"},
    {"reveal"},
    {"agent", "reveal"},
]


def _parse_sign(value: Any) -> int | None:
    if value is not None and str(value).lower() not in SIGN_SPELLINGS:
        raise ValueError(f"'{value}' is not a sign. {suggest_choice(value, SIGNS)}")
    return SIGN_SPELLINGS.get(str(value).lower())


class Event(BaseConfig):
    """Changes both ties of a pair, the entry that answers for an agent, or an attribute, after an iteration."""

    at: int = Field(ge=0)
    """The state that the event acts on. 0 is the initial state."""
    flip: AgentPair | None = None
    set: AgentPair | None = None
    sign: Annotated[int | None, BeforeValidator(_parse_sign, json_schema_input_type=int | str | None)] = None
    """For `set`: positive, negative or neutral, or 1, -1 or 0."""
    agent: AgentName | None = None
    becomes: str | None = None
    """The entry that answers for `agent` from then on."""
    attribute: AttributeText | None = Field(None, exclude_if=not_)
    """The attribute of `agent` that changes to `value`."""
    value: AttributeText | None = Field(None, exclude_if=not_)
    reveal: AttributeText | None = Field(None, exclude_if=not_)
    """A private attribute that becomes public: that of `agent`, or by default that of all agents."""

    def model_post_init(self, context: Any) -> None:
        keys = {key for key, value in self if value is not None} - {"at"}
        if keys not in _EVENT_KEYS:
            forms = "'flip', or 'set' and 'sign', or 'agent' and 'becomes', or 'agent', 'attribute' and 'value'"
            raise ValueError(f"an event needs 'at' and either {forms}, or 'reveal'")

    @property
    def pair(self) -> tuple[str, str] | None:
        """The two agents whose ties it changes, if any."""
        return self.flip or self.set

    def describe_attribute_change(self) -> str:
        """Return a clause for an event with `attribute` or `reveal`, or "" for any other."""
        if self.reveal:
            return f"{'every agent' if self.agent is None else f'agent {self.agent}'}'s {self.reveal} was made public"
        return f"agent {self.agent}'s {self.attribute} changed to {self.value}" if self.attribute else ""

    def resolve_agent_indices(self, names: Sequence[str]) -> list[int]:
        """Return the index in `names` of each agent that the event refers to.

        An integer is read as an index only if no agent has an integer name. Otherwise an id that the network
        lacks would select another agent.
        """
        indices = {make_name_key(name): index for index, name in enumerate(names)}
        if not any(key.isdecimal() for key in indices):
            indices |= {str(index): index for index in range(len(names))}
        found = []
        for name in self.pair or [str(self.agent)]:
            if (index := indices.get(key := make_name_key(name), indices.get(strip_leading_zeros(key)))) is None:
                hint = suggest_choice(name, names) if len(names) <= _MAX_LISTED else f"One agent is '{names[0]}'."
                raise StudyError(f"there is no agent '{name}'. {hint}")
            found.append(index)
        return found


Order = Literal["simultaneous", "random"]

HEIDER_RULES = ("homophily", "influence")
RULES = ("keep", "positive", "negative", "chance", *HEIDER_RULES)  # the baselines of every study
IDENTITY_RULE = "identity"
LOCAL_TRIAD, CONSTRAINED_TRIAD = TRIAD_RULES = "local_triad", "constrained_triad"
_RULE_NAMES = (*RULES, IDENTITY_RULE, *TRIAD_RULES)


class AgentConfig(BaseConfig):
    """One entry under `models`: what controls the agents of a cell, and the events that they undergo."""

    # Keys that cannot change a result. Every other key is in the fingerprint, so a new one cannot be forgotten.
    operational_keys: ClassVar[set[str]] = {"gpus", "vary", "sweep", "levels"}

    engine: str
    order: Annotated[Order, create_choice_validator(get_args(Order))] = "simultaneous"
    """`random` updates one tie at a time, each once per iteration."""
    events: Annotated[list[Event], AsList] = []
    """Interventions: a pair is flipped or set, another entry takes over an agent, or an attribute changes."""
    attributes: Attributes = Field({}, exclude_if=not_)
    """Traits that the prompts state, by name, as in {party: [Red, Blue]}."""
    gpus: int | None = Field(None, ge=0, le=64)
    """GPUs per job. By default a local model uses one, if one is available."""
    vary: dict[str, list[Any] | dict[Any, Any]] = {}
    """Keys with several values. Every combination becomes an entry."""
    # Set on an entry that `vary` generated: the original entry's name, and the level of each varied key.
    sweep: SkipJsonSchema[str | None] = None
    levels: SkipJsonSchema[dict[str, str]] = {}

    @field_validator("engine", mode="before")
    @classmethod
    def _normalize_engine(cls, engine: Any) -> str:
        return str(engine).strip().lower()

    @classmethod
    def get_key_hint(cls, key: str) -> str:
        from social_balance.config.entries import CONFIG_CLASSES

        if engines := [engine for engine, config_class in CONFIG_CLASSES.items() if key in config_class.model_fields]:
            return f"It does not apply to this engine, only to: {', '.join(engines)}."
        return suggest_choice(key, {field for other in CONFIG_CLASSES.values() for field in other.model_fields})

    @property
    def shares(self) -> dict[str, int]:
        """The entries of a mix, with their shares of the agents. Empty for any other entry."""
        return {}

    @property
    def deterministic(self) -> bool:
        """True if equal prompts always get equal answers."""
        return True

    @property
    def memoryless(self) -> bool:
        """True if all agents follow one policy that depends only on the current state."""
        return self.order == "simultaneous" and not (self.events or self.shares or self.attributes)

    def get_fingerprint_data(self) -> dict[str, Any]:
        """Return every value that can change a result, with each file's hash instead of its path."""
        attributes = [(name, attribute.get_fingerprint_data()) for name, attribute in self.attributes.items()]
        return self.model_dump(exclude=self.operational_keys) | ({"attributes": attributes} if attributes else {})


class RuleConfig(AgentConfig):
    """Agents that follow a known rule, as a baseline or as part of a mix."""

    engine: Literal["rule"]
    name: Annotated[Literal[_RULE_NAMES], create_choice_validator(_RULE_NAMES)]  # type: ignore[valid-type]
    temperature: float = Field(0.0, ge=0, exclude_if=not_)
    """For `homophily` and `influence`: a sum of products ξ gives a positive sign with probability 1/(1 + e^(−2ξ/T))."""
    propensity: float | None = Field(None, ge=0, le=1, exclude_if=lambda propensity: propensity is None)
    """For `local_triad`: the probability that a triad with one negative pair becomes all positive."""
    weight: float = Field(1.0, ge=0, le=1, exclude_if=lambda weight: weight == 1)
    """For `identity`: the probability that an update follows the attribute. Otherwise it follows `homophily`."""
    attribute: AttributeText | None = Field(None, exclude_if=not_)
    """For `identity`: the attribute that it follows. By default, the first."""

    def model_post_init(self, context: Any) -> None:
        if self.name != IDENTITY_RULE and (self.weight != 1 or self.attribute):
            raise ValueError(f"'weight' and 'attribute' apply only to the rule '{IDENTITY_RULE}', got '{self.name}'")
        if self.temperature and self.name not in HEIDER_RULES:
            raise ValueError(f"'temperature' applies only to the rules homophily and influence, not to {self.name}")
        if self.name == LOCAL_TRIAD and self.propensity is None:
            raise ValueError(f"the rule {LOCAL_TRIAD} needs 'propensity', a probability from 0 to 1")
        if self.name != LOCAL_TRIAD and self.propensity is not None:
            raise ValueError(f"'propensity' applies only to the rule {LOCAL_TRIAD}, not to {self.name}")
        if self.name in TRIAD_RULES and self.order == "random":
            raise ValueError(f"the rule {self.name} always updates one random pair at a time. Remove 'order'")

    @classmethod
    def get_key_hint(cls, key: str) -> str:
        return "Did you mean 'propensity'?" if key == "p" else super().get_key_hint(key)

    @property
    def deterministic(self) -> bool:
        return not self.temperature and self.name not in ("chance", *TRIAD_RULES) and self.weight in (0, 1)

    @property
    def memoryless(self) -> bool:
        """A probe enumerates a rule's outcomes, which requires a deterministic rule or a fair coin."""
        return super().memoryless and (self.deterministic or self.name == "chance")


def _parse_shares(value: Any) -> Any:
    return value if isinstance(value, dict) else Counter(map(str, parse_list(value)))


_AsShares = BeforeValidator(_parse_shares, json_schema_input_type=dict[str, PositiveInt] | list[str])


class MixConfig(AgentConfig):
    """A population that is divided among other entries."""

    engine: Literal["mix"]
    agents: Annotated[dict[str, PositiveInt], Field(min_length=1), _AsShares]
    """Other entries and their shares of the population, in order."""

    @property
    def shares(self) -> dict[str, int]:
        return self.agents

    def get_fingerprint_data(self) -> dict[str, Any]:
        # Hashing sorts a dict's keys, but here their order determines which entry controls which agents.
        return super().get_fingerprint_data() | {"agents": list(self.agents.items())}
