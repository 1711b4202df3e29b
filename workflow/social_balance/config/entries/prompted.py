"""The prompting, sampling and parsing options of a language model, and their resolution for an agent or a prompt."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, PrivateAttr, TypeAdapter
from pydantic.json_schema import SkipJsonSchema

from social_balance.config.entries.base import AgentConfig
from social_balance.config.personas import read_system_prompts
from social_balance.config.repeatability import Repeatability
from social_balance.utils.fields import AsList, FilePath, create_choice_validator, parse_choice
from social_balance.utils.files import hash_file

NoVerdict = Literal["refuse", "keep"]
_THINKING_LEVELS = ("auto", "off", "on", "low", "medium", "high")
_BOOL_ADAPTER = TypeAdapter(bool)


def _parse_thinking(value: Any) -> str:
    # YAML converts an unquoted on or off to a boolean.
    return parse_choice({"true": "on", "false": "off"}.get(str(value).strip().lower(), value), _THINKING_LEVELS)


def _parse_explain(value: Any) -> bool | float:
    # 0 and 1 become false and true, so that both spellings have the same fingerprint.
    with suppress(ValueError):
        return _BOOL_ADAPTER.validate_python(value)
    with suppress(ValueError, TypeError):
        if 0 <= (fraction := float(value)) <= 1:
            return fraction if 0 < fraction < 1 else bool(fraction)
    raise ValueError(f"'{value}' is not true, false or a share between 0 and 1, such as 0.05")


def _parse_judge(value: Any) -> Any:
    return {"auto": "auto", "true": "auto", "none": "none", "false": "none"}.get(str(value).strip().lower(), value)


ORIGINAL, REVERSED = "original", "reversed"


class Variant(NamedTuple):
    """One variant of a prompt in the robustness audit: each factor's level, or None where it does not apply."""

    paraphrase: str | None = None  # ORIGINAL, a bundled paraphrase, or one of the entry's `paraphrases`
    labels: str | None = None  # "numbers", "letters" or "names"
    option_order: str | None = None  # this and the following are ORIGINAL or REVERSED
    fact_order: str | None = None
    third_order: str | None = None
    attribute_labels: str | None = None


class PromptedAgentConfig(AgentConfig):
    """An agent's prompts, and how its replies are sampled and parsed."""

    operational_keys: ClassVar[set[str]] = AgentConfig.operational_keys | {"paraphrases", "repeat_check"}

    prompt: FilePath = "llama"
    """`llama`, `mistral`, or the path of a prompt file."""
    paraphrases: Annotated[list[FilePath], AsList] = []
    """Prompt files that reword `prompt`, which the `robustness` target adds to its variants."""
    temperature: float = Field(0.0, ge=0, le=10)
    max_tokens: int = Field(512, ge=1, le=131_072)
    thinking: Annotated[str, BeforeValidator(_parse_thinking, bool | Literal[_THINKING_LEVELS])] = "auto"
    """`auto` keeps the model's default. Also: off, on, low, medium, high."""
    thinking_tokens: int = Field(8192, ge=0, le=262_144)
    """The maximum tokens added to `max_tokens` for thinking, or for a reply truncated before its verdict."""
    explain: Annotated[bool | float, BeforeValidator(_parse_explain)] = True
    """True, false, or the fraction of prompts that are answered in full. The others stop at their verdict."""
    reuse: bool = True
    """False generates a new answer for every update, even at temperature 0."""
    repeat_check: int = Field(64, ge=0, le=10_000)
    """At temperature 0: the most prompts that a job asks twice, to check that the model repeats itself. 0 skips it."""
    judge: Annotated[str, BeforeValidator(_parse_judge)] = "auto"
    """The judge of ambiguous answers: `auto` (this model, or else a follow-up, if it passes calibration), `none`
    (neither), or another entry."""
    no_verdict: Annotated[NoVerdict, create_choice_validator(get_args(NoVerdict))] = "refuse"
    """`refuse` ends the run; `keep` leaves the tie as it was."""
    memory: int | None = Field(None, ge=0, le=100)
    """How many earlier iterations an agent remembers. By default: no earlier ties, and the whole conversation."""
    message_tokens: int = Field(80, ge=1, le=8192)
    """The maximum tokens of a message in a conversation."""
    persona: str | None = None
    """A system prompt for all agents."""
    personas: FilePath | None = None
    """The path of a file with one system prompt for each agent."""
    # Set on an entry that the robustness audit derived: its variant, and the entry that answers its prompts.
    variant: SkipJsonSchema[Variant | None] = Field(None, exclude=True)
    variant_of: SkipJsonSchema[str | None] = Field(None, exclude=True)
    _repeatability: Repeatability = PrivateAttr(Repeatability())  # measured, so no config can set it

    def model_post_init(self, context: Any) -> None:
        if self.persona and self.personas:
            raise ValueError("must set either 'persona' or 'personas', not both.")

    @property
    def repeatability(self) -> Repeatability:
        return self._repeatability

    def with_repeatability(self, repeatability: Repeatability) -> Self:
        """Return a copy that carries the outcome of the repeatability check."""
        entry = self.model_copy()
        entry._repeatability = repeatability
        return entry

    @property
    def reuses_answers(self) -> bool:
        """True if the config asks for one answer per prompt, which the repeatability check may overrule."""
        return self.temperature == 0 and self.reuse

    @property
    def deterministic(self) -> bool:
        return self.reuses_answers and not self._repeatability.is_sampled

    @property
    def memoryless(self) -> bool:
        return super().memoryless and not self.memory

    @property
    def named_judge(self) -> str | None:
        return None if self.judge in ("auto", "none") else self.judge

    @property
    def explains_sample(self) -> bool:
        return 0 < self.explain < 1

    def get_explained_fraction(self, in_triad: bool) -> float:
        """Return the fraction of prompts to answer in full. A triad has too few to sample, so it uses all or none."""
        return float(bool(self.explain) if in_triad else self.explain)

    def get_fingerprint_data(self) -> dict[str, Any]:
        # The fingerprint adds the templates themselves, which differ by interaction.
        return super().get_fingerprint_data() | {"prompt": None, "personas": hash_file(self.personas)}


def hash_prompt(prompt: str) -> int:
    """Return the 64-bit rank of `prompt` in every sample of prompts."""
    return int.from_bytes(blake2b(prompt.encode(), digest_size=8).digest())


def is_in_explanation_sample(prompt: str, fraction: float) -> bool:
    """Return True if `prompt` is in a sample of `fraction` of all prompts.

    Only the prompt's hash decides, so a larger sample contains a smaller one, and all entries sample alike.
    """
    if fraction in (0, 1):
        return bool(fraction)
    return hash_prompt(prompt) < fraction * 2**64


def get_system_prompts(entry: PromptedAgentConfig, agents: Sequence[str]) -> list[str | None]:
    """Return the system prompt of each of `agents`, which a personas file identifies by name."""
    return [*read_system_prompts(entry.personas, agents)] if entry.personas else [entry.persona] * len(agents)
