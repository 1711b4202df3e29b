"""The parser's input context and its result. Importing this module does not compile the grammar."""

from typing import NamedTuple, Self

from social_balance.config.prompt_templates import PromptTemplates
from social_balance.parsing.languages import Vocabulary, build_vocabulary


class ParseContext(NamedTuple):
    """The agent labels and sign words that a prompt uses, which the parser needs to interpret its answer."""

    target_label: str  # the label of the agent that the question asks about
    label_template: str = "Individual {number}"  # the label format of numbered agents
    names: tuple[str, ...] = ()  # the labels of all agents, if the prompt file names them
    vocabulary: Vocabulary | None = None  # None for English

    @classmethod
    def from_templates(cls, templates: PromptTemplates, target: int) -> Self:
        """Return the context of a question about agent number `target`."""
        return cls(templates.get_label(target), templates.agent, templates.names, build_vocabulary(templates))


class Verdict(NamedTuple):
    """The sign parsed from an answer, with the details that the audit table reports."""

    sign: int | None
    read_by: str = "grammar"  # "grammar", "judge", "follow-up" or "correction"
    doubt: str | None = None  # the audit's reason to review this answer
    words: str = ""  # the clause that determined the sign, or the reply to a follow-up
    probability: float | None = None  # the model's probability of this sign, if a single word determined it
    # Per sign: 1 if it is the answer's first sign word, else 0, minus its probability. The expected value is 0.
    control_variates: tuple[float, ...] = ()
    opening_sign: int | None = None  # of a leading verdict that the rest of the answer puts in doubt

    @property
    def is_retracted(self) -> bool:
        """True if stopping the answer at its leading verdict would have given another result."""
        return self.opening_sign not in (None, self.sign)
