"""The follow-up that asks an agent which verdict its own answer gave, and its calibration rule."""

import re
from collections import Counter
from dataclasses import dataclass, field

from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.judge import build_glossary
from social_balance.parsing.verdicts import ParseContext

FOLLOW_UP = "follow-up"  # the value of `Verdict.read_by`, and the `draw` of a follow-up's cache key
FOLLOWED_UP, UNCALIBRATED = "followed up", "followed up without calibration"  # the audit's doubts
ANSWERS_PER_SIGN = 8  # the most plain answers of each sign that calibration asks about
_REPORT = re.compile(
    r"\W*(?:(?:(?:my|the) )?(?:final )?(?:verdict|answer|opinion|decision|it|i)(?: is| was| said| chose|:)\W+)?"
    r"(?P<label>positive|negative|neutral|undecided|none)(?![ \t]*[\w/?]|, (?:positive|negative|neutral))"
)


def build_follow_up_prompt(context: ParseContext) -> str:
    """Return the user turn that follows an answer. It asks for a report of that answer, not for a new decision."""
    return (
        f"{build_glossary(context)}What was your final verdict on {context.target_label} in the answer that you just "
        "gave? If that answer declined or did not decide, say undecided. "
        "Reply with one word: positive, negative, neutral or undecided."
    )


def parse_follow_up_label(reply: str, context: ParseContext) -> str | None:
    """Return a sign's English name, "none" for undecided, or None if `reply` does not start by reporting one.

    A weak model often repeats its answer instead, so a sign word in any other sentence does not count.
    """
    result = parse_verdict(reply, context)
    if result.opening_sign is not None:
        return None
    text = re.sub(rf" (?:on|of|for|about|with) {re.escape(context.target_label.lower())}(?!\w)", "", reply.lower())
    if match := _REPORT.match(text):
        return match["label"].replace("undecided", "none")
    return SIGN_NAMES[result.sign] if context.vocabulary and result.sign is not None else None


def get_plain_sign(answer: str, context: ParseContext) -> int | None:
    """Return the sign of `answer` if it is positive or negative, and the grammar reads it without any warning."""
    result = parse_verdict(answer, context)
    return None if result.warning else result.sign


@dataclass
class Calibration:
    """How a model's follow-ups compare with its plain answers."""

    answer_counts: Counter[int] = field(default_factory=Counter)  # by sign
    error_count: int = 0

    @property
    def is_finished(self) -> bool:
        """True if no further answer can change `has_passed`."""
        return self.error_count > 1 or self.answer_counts.total() == 2 * ANSWERS_PER_SIGN

    @property
    def has_passed(self) -> bool:
        """One error is allowed only in a full sample. A model without any plain answer cannot fail."""
        return self.error_count <= self.answer_counts.total() // (2 * ANSWERS_PER_SIGN)
