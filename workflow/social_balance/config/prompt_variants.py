"""Rewrites prompt templates into the variants of the robustness audit."""

import re
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from social_balance.config.entries.prompted import REVERSED, PromptedAgentConfig
from social_balance.config.grid import CONVERSATION
from social_balance.config.prompt_templates import PromptTemplates, load_prompt_templates, read_template_file
from social_balance.config.work_items import Setting
from social_balance.networks.ties import TRIAD_SIZE
from social_balance.utils.fields import validate_config

BUNDLED_PARAPHRASES = {name: Path(__file__).parent / "paraphrases" / f"{name}.yaml" for name in ("casual", "formal")}

# The grammar would read "Individual I" as a pronoun and "Individual S" as a plural.
_LETTERS = re.sub("[IS]", "", ascii_uppercase)
# Given to any gender, and no English word.
_NAMES = (
    *("Alex", "Sam", "Robin", "Casey", "Jordan", "Morgan", "Taylor", "Jamie", "Riley", "Avery", "Quinn", "Kai"),
    *("Sasha", "Noor", "Yuki", "Ari", "Dana", "Remy", "Kiran", "Eden", "Rowan", "Jesse", "Kim", "Charlie"),
)
_WORDED_KEYS = ("question", "instruction", "triad", "group", "rating")  # the templates that may offer the options
_PLACEHOLDER = re.compile(r"\{\w+\}")

type _Changes = dict[str, Any]


class _ViewerTemplates(PromptTemplates):
    """Templates of a triad in which every agent uses the first two labels for the other two agents.

    No prompt states its reader's own label, so this changes no fact. It reduces the 48 signed prompts to 16.
    """

    def get_label_index(self, agent: int, viewer: int) -> int:
        return agent - (agent > viewer)


def get_paraphrase(config: PromptedAgentConfig, name: str | None, interaction: str) -> _Changes:
    """Return the templates that the paraphrase `name` replaces. A bundled one leaves the user's own templates."""
    templates = load_prompt_templates(config.prompt, interaction)
    if name in config.paraphrases:
        changes = read_template_file(Path(name), interaction)
        return dict(validate_config(PromptTemplates, dict(templates) | changes, f"The paraphrase file {name}"))
    paper = load_prompt_templates("llama", interaction)
    if name not in BUNDLED_PARAPHRASES or templates.signs != paper.signs:
        return {}
    changes = read_template_file(BUNDLED_PARAPHRASES[name], interaction)
    return {key: text for key, text in changes.items() if getattr(templates, key) == getattr(paper, key)}


def reverse_options(templates: PromptTemplates) -> _Changes:
    """Return the templates that offer the two signs as "X or Y", in any language, with "Y or X" instead."""
    positive, negative = (
        "|".join(map(re.escape, forms)) for forms in (templates.signs.positive, templates.signs.negative)
    )
    # Only a conjunction may separate the options, so that no word that explains one option is left with the other.
    noun = rf"(?: \{{interaction\}}| {re.escape(templates.interaction)})?"
    quotes, neutral = r"[\s\"'“”‘’«»*,/]*", re.escape(templates.get_sign_word(0))
    separator = rf"{noun}{quotes}(?:{neutral}{quotes})?\w{{0,6}}?(?: an?| more)?{quotes}"
    pattern = re.compile(rf"({positive})({separator})({negative})|({negative})({separator})({positive})", re.IGNORECASE)

    def reverse_match(match: re.Match[str]) -> str:
        return "".join(filter(None, match.groups()[::-1]))

    texts = {key: getattr(templates, key) for key in _WORDED_KEYS}
    return {key: pattern.sub(reverse_match, text) for key, text in texts.items() if pattern.search(text)}


def _reverse_template(template: str) -> str:
    """Reverse the two placeholders of `template`. If it has words of its own, reverse its lines or sentences."""
    if not re.search(r"\w", _PLACEHOLDER.sub("", template)):
        placeholders = _PLACEHOLDER.findall(template)
        return _PLACEHOLDER.sub(lambda _: placeholders.pop(), template)
    # Each heading stays with the placeholder that follows it.
    match = re.fullmatch(r"([^{}]*\{\w+\})(\s+)([^{}]*\{\w+\})(\s*)", template)
    is_headed = match and all(re.fullmatch(r"(?s)(?:.*[:\uff1a]\s*)?\{\w+\}", match[group]) for group in (1, 3))
    return match.expand(r"\3\2\1\4") if match and is_headed else template


def reverse_facts(templates: PromptTemplates) -> _Changes:
    """Return the templates whose facts can be stated in the opposite order, in that order."""
    texts = {key: getattr(templates, key) for key in ("third", "triad_facts", "group_facts")}
    return {key: changed for key, text in texts.items() if (changed := _reverse_template(text)) != text}


def _format_letters(index: int) -> str:
    """Return A, B, ..., Z, AA, AB, ... for `index` 0, 1, ..."""
    quotient, remainder = divmod(index, len(_LETTERS))
    return (_format_letters(quotient - 1) if quotient else "") + _LETTERS[remainder]


def get_label_kind(templates: PromptTemplates) -> str:
    return "names" if templates.names else "numbers"


def _build_labels(templates: PromptTemplates, kind: str, agent_count: int) -> tuple[str, ...]:
    """Return the value of `names` that labels `agent_count` agents by `kind`."""
    indices = range(agent_count)
    if kind == "numbers":
        return ()
    if kind == "letters":
        is_bare = not any(map(str.isalpha, templates.agent.format(number="")))  # a bare "A" would read as an article
        return tuple(templates.agent.format(number=_format_letters(index + is_bare)) for index in indices)
    if agent_count <= len(_NAMES):
        return _NAMES[:agent_count]
    return tuple(f"{_NAMES[index % len(_NAMES)]} {_format_letters(index // len(_NAMES))}" for index in indices)


def load_agent_templates(config: PromptedAgentConfig, setting: Setting, agent_count: int) -> PromptTemplates:
    """Return the templates of `config` for `agent_count` agents in `setting`, rewritten by any variant."""
    templates = load_prompt_templates(config.prompt, setting.interaction)
    if not (variant := config.variant):
        return templates
    original_kind = get_label_kind(templates)
    templates = templates.model_copy(update=get_paraphrase(config, variant.paraphrase, setting.interaction))
    changes: _Changes = {}
    if variant.option_order == REVERSED:
        changes |= reverse_options(templates)
    if variant.fact_order == REVERSED:
        changes |= reverse_facts(templates)
    if variant.third_order == REVERSED:
        changes["third_order"] = "descending" if templates.third_order == "ascending" else "ascending"
    if variant.labels and variant.labels != original_kind:
        changes["names"] = _build_labels(templates, variant.labels, agent_count)
        # A conversation's messages quote the labels, so all its agents must use the same ones.
        if agent_count == TRIAD_SIZE and setting.mechanism != CONVERSATION:
            return _ViewerTemplates.model_construct(**dict(templates) | changes)
    return templates.model_copy(update=changes)
