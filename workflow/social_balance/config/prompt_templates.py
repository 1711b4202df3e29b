"""Loads prompt templates: the paper's two built-in sets, or a user's file that overrides some of them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, StringConstraints

from social_balance.config.grid import Interaction
from social_balance.config.loading import read_yaml
from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.ties import SIGN_NAMES
from social_balance.utils.fields import AsList, BaseConfig, create_choice_validator, lowercase_keys, validate_config

BUILT_IN_PROMPTS = {path.stem: path for path in (Path(__file__).parent / "prompts").glob("*.yaml")}

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Words = Annotated[tuple[Word, ...], AsList]
ThirdOrder = Literal["ascending", "descending"]


def _require_placeholders(*required: str, optional: Sequence[str] = ()) -> AfterValidator:
    """Return a validator for a template that has every `required` placeholder, and no other than the `optional`."""

    def validate_template(template: str) -> str:
        allowed, used = [*required, *optional], []
        for _, name, format_spec, conversion in Formatter().parse(template):
            if name is not None and (name not in allowed or format_spec or conversion):
                hint = suggest_choice(name, allowed)
                raise ValueError(f"{{{name}}} is not a valid placeholder here, or has a format specifier. {hint}")
            used.append(name)
        if missing := [name for name in required if name not in used]:
            raise ValueError(f"the placeholder {{{missing[0]}}} is missing")
        return template

    return AfterValidator(validate_template)


def _validate_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if len({name.strip().lower() for name in names} - {"", "you"}) < len(names):
        raise ValueError("each agent needs a distinct name, other than 'you'")
    return names


class SignWords(BaseConfig):
    """The forms of each sign's word. A prompt uses the first, and an answer may use any."""

    positive: Words = Field(min_length=1)
    negative: Words = Field(min_length=1)
    neutral: Words = Field(min_length=1)

    def model_post_init(self, context: Any) -> None:
        forms = [form.lower() for form in (*self.positive, *self.negative, *self.neutral)]
        if duplicates := [form for form in forms if forms.count(form) > 1]:
            raise ValueError(f"'{duplicates[0]}' is listed twice. Each word may denote only one sign")


class PromptTemplates(BaseConfig):
    """The templates of one interaction. docs/reference/config.md describes each."""

    names: Annotated[tuple[str, ...], AfterValidator(_validate_names)]
    you: Word
    interaction: Word
    signs: SignWords
    agent: Annotated[str, _require_placeholders("number")]
    mine: Annotated[str, _require_placeholders("sign", "whom", optional=["interaction"])]
    theirs: Annotated[str, _require_placeholders("who", "sign", "whom", optional=["interaction"])]
    question: Annotated[str, _require_placeholders("whom", optional=["interaction"])]
    instruction: Annotated[str, _require_placeholders(optional=["interaction", "whom"])]
    third: Annotated[str, _require_placeholders("their_tie", "your_tie")]
    third_order: Annotated[ThirdOrder, create_choice_validator(get_args(ThirdOrder))]
    triad_facts: Annotated[str, _require_placeholders("tie", "thirds")]
    group_facts: Annotated[str, _require_placeholders("tie", "thirds")]
    triad: Annotated[str, _require_placeholders("facts", "question", optional=["instruction", "attributes"])]
    group: Annotated[str, _require_placeholders("facts", "question", optional=["instruction", "attributes"])]
    earlier: Annotated[str, _require_placeholders("facts", optional=["ago"])]
    now: Annotated[str, _require_placeholders("facts")]
    one_round: str
    rounds: Annotated[str, _require_placeholders("number")]
    my_attribute: Annotated[str, _require_placeholders("value", optional=["attribute", "who"])]
    their_attribute: Annotated[str, _require_placeholders("who", "value", optional=["attribute"])]
    verdict_words: Words
    reason_words: Words
    topic: str
    room: Annotated[str, _require_placeholders("transcript", "who", "ties", optional=["topic", "attributes"])]
    silence: str
    message: Annotated[str, _require_placeholders("who", "text")]
    post: Annotated[str, _require_placeholders("room")]
    rating: Annotated[str, _require_placeholders("room", "question", optional=["instruction"])]

    def get_label_index(self, agent: int, viewer: int) -> int:
        """Return the argument of `get_label` for `agent` in the prompts of the agent `viewer`."""
        return agent

    def get_label(self, agent: int) -> str:
        """Return what the prompts call the agent with index `agent`."""
        return self.names[agent] if self.names else self.agent.format(number=agent)

    def format_question(self, target: int) -> dict[str, str]:
        """Return the `question` about the agent `target`, and the `instruction` that follows it."""
        fields = {"whom": self.get_label(target), "interaction": self.interaction}
        return {"question": self.question.format(**fields), "instruction": self.instruction.format(**fields)}

    def get_sign_word(self, sign: int) -> str:
        return str(getattr(self.signs, SIGN_NAMES[sign])[0])

    def format_rounds_ago(self, round_count: int) -> str:
        """Return the value of the `{ago}` placeholder, such as "2 rounds"."""
        return self.one_round if round_count == 1 else self.rounds.format(number=round_count)


def read_template_file(path: Path, interaction: str) -> dict[str, Any]:
    """Return the keys that the prompt file at `path` sets. The section of `interaction` overrides its top level."""
    data = lowercase_keys(read_yaml(path))
    sections = {name: data.pop(name, None) or {} for name in get_args(Interaction)}
    if not isinstance(sections[interaction], dict):
        raise StudyError(f"{path}: '{interaction}' must be a mapping of the form 'key: text'")
    return data | lowercase_keys(sections[interaction])


@cache
def load_prompt_templates(prompt: str, interaction: str) -> PromptTemplates:
    """Merge the templates of `prompt` over `llama`."""
    path = BUILT_IN_PROMPTS.get(prompt.lower(), Path(prompt))
    if not path.is_file():
        hint = suggest_choice(prompt, BUILT_IN_PROMPTS)
        raise StudyError(f"prompt must be a built-in name or a file, got '{prompt}'. {hint}")
    defaults = {"interaction": interaction} | read_template_file(BUILT_IN_PROMPTS["llama"], interaction)
    return validate_config(PromptTemplates, defaults | read_template_file(path, interaction), f"The prompt file {path}")
