"""The questions that a simulation yields, and the answers that it is sent."""

from collections.abc import Generator
from typing import Any, Literal, NamedTuple

from social_balance.parsing.verdicts import ParseContext, Verdict


class Question(NamedTuple):
    """One prompt for one entry under `models`. Equal questions get the same answer."""

    model_key: str  # the key of that entry
    system: str | None
    prompt: str
    parse_context: ParseContext | None  # whom the verdict must be about; None asks for a message, which has no verdict
    draw: str  # identifies an independent sample; empty if one answer serves all equal prompts
    verdict_only: bool = False  # whether generation stops at a leading verdict
    # Why a question that needs only a verdict is answered in full: to look for retractions, or because one was found.
    full_answer_reason: Literal["sample", "retraction"] | None = None
    skips_sample: bool = False  # whether it may stop without its entry's sample being checked for retractions

    def require_full_answer(self) -> Question:
        """Return this verdict-only question as it is asked of a model that retracts verdicts."""
        return self._replace(verdict_only=False, full_answer_reason="retraction")


class Answer(NamedTuple):
    """A model's reply to a question, with its parsed verdict."""

    text: str
    verdict: Verdict
    finish_reason: str = ""
    thinking: str = ""
    rendered_prompt: str = ""  # the prompt in its chat template, if the engine reports it
    usage_records: tuple[Any, ...] = ()  # a UsageRecord for each generation behind the answer, kept for provenance
    sample_usage: tuple[Any, ...] = ()  # that of the entry's sample, if this decided whether the answer could stop


# Yields a round of questions, and is sent their answers in the same order.
Steps = Generator[list[Question], list[Answer]]
