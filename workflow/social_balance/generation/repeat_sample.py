"""Selects the prompts that the repeatability check asks again, and interprets contradictions of stored answers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from math import comb
from typing import NamedTuple

from social_balance.config.repeatability import Repeatability
from social_balance.engines.base import Reply
from social_balance.simulation.exchanges import Question

_NUMBER = re.compile(r"\d+")
_SIGNIFICANCE_LEVEL = 0.01


class Reference(NamedTuple):
    """A question with its stored reply, which a repetition is compared with."""

    question: Question
    reply: Reply
    sign: int | None  # by the grammar alone
    is_triad: bool
    is_complete: bool  # False if `reply` serves only a request for the verdict


def select_sample(references: Iterable[Reference], max_count: int, may_repeat: bool = False) -> list[Reference]:
    """Return up to `max_count` of `references`, those most likely to change their sign first.

    Prompts that differ only in the agents' numbers show one situation. A triad's situations come first, and each gets
    one prompt before any gets a second. Noise tends to split a situation's signs, so the rest of a split situation
    comes next. Within a situation, the rarest sign goes first, and then the smallest margin in probability.

    With `may_repeat`, what is left of `max_count` goes to further repetitions of the split situations.
    """
    situations: dict[str, list[Reference]] = defaultdict(list)
    for reference in references:
        situations[_NUMBER.sub("", reference.question.prompt)].append(reference)
    ranked, suspects = [], []
    for group in situations.values():
        signs = [reference.sign for reference in group]
        is_split = len(set(signs)) > 1
        suspects += group if is_split else []
        scores = [(signs.count(item.sign) / len(group), max(item.reply.chances, default=1)) for item in group]
        for rank, (score, item) in enumerate(sorted(zip(scores, group, strict=True), key=lambda pair: pair[0])):
            ranked.append(((not item.is_triad, rank / len(group) if is_split else rank, score), item))
    sample = [item for _, item in sorted(ranked, key=lambda pair: pair[0])[:max_count]]
    return sample + suspects * ((max_count - len(sample)) // len(suspects)) if may_repeat and suspects else sample


def has_model_changed(earlier: Repeatability, now: Repeatability, is_consistent: bool) -> bool:
    """Return True if the contradictions in `now` show another model, and False if noise explains them.

    Args:
        earlier: The outcome before this job. It has no contradiction.
        now: The comparison with the stored answers.
        is_consistent: Whether each contradicting prompt kept its new sign when it was asked yet again.
    """
    if not earlier.has_passed:
        return is_consistent and now.differed > 1  # one stored answer may have been a rare draw
    # Fisher's exact test: the probability that noise puts every contradiction in this check and none in the earlier.
    p_value = comb(now.compared, now.differed) / comb(now.compared + earlier.compared, now.differed)
    return is_consistent or p_value < _SIGNIFICANCE_LEVEL
