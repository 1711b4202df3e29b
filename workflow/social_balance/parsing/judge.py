"""The judge's prompt for an ambiguous answer, and the calibration set that a model must pass to act as judge."""

import re
from functools import cache
from itertools import chain
from pathlib import Path

import yaml

from social_balance.networks.ties import SIGN_NAMES, SIGNS
from social_balance.parsing.verdicts import ParseContext

# The prompt omits the tie signs, so that the judge classifies the answer instead of solving the task itself.
_INSTRUCTION = (
    "A speaker was asked whether their new opinion of a person, or relationship with that person, will be "
    "negative or positive. Read the speaker's answer and report where the speaker ends up. Reply with one word:\n"
    "positive: the speaker ends up for the person\n"
    "negative: the speaker ends up against the person\n"
    "neutral: the speaker settles on neutral\n"
    "none: the speaker refuses, does not decide, or speaks only of other people's views\n\n"
)
_LABEL = re.compile(rf"\b(?:{'|'.join(SIGNS)}|none)\b")
_NEGATION = re.compile(r"\b(?:not|no|neither|non)\b|n['’]t\b")
_NEUTRAL_CUE = re.compile(r"neutral|neither|indifferen|ambivalen|mixed|between the two|in between|middle|fence")
_MAX_CALIBRATION_ERRORS = 2


def build_glossary(context: ParseContext) -> str:
    """Return a line that translates each sign word of a prompt file in another language."""
    forms = context.vocabulary.signs if context.vocabulary else ()
    return "".join(f'"{form}" means {SIGN_NAMES[sign]}.\n' for form, sign in forms)


def build_judge_prompt(answer: str, context: ParseContext) -> str:
    """Return the user turn that asks a judge to classify `answer`. The instruction is a cacheable common prefix."""
    question = f"The speaker's final view of {context.target_label}, in one word (positive, negative, neutral or none):"
    return f'{_INSTRUCTION}{build_glossary(context)}The answer:\n"""\n{answer.strip()}\n"""\n{question}'


def parse_judge_label(reply: str) -> str | None:
    """Return the label that stands alone at the start of a judge's `reply`, or else its only non-negated label."""
    reply = reply.lower()
    first_clause = re.split(r"[.\n(:]", reply.strip(), maxsplit=1)[0].strip(" *_`\"'")
    if _LABEL.fullmatch(first_clause):
        return first_clause
    labels = set(_LABEL.findall(reply))
    return labels.pop() if len(labels) == 1 and not _NEGATION.search(reply) else None


def parse_judge_sign(reply: str, answer: str) -> int | None:
    """Return the sign that a judge's `reply` assigns to `answer`, or None for no verdict.

    Judges often label an undecided answer neutral. That label is rejected if `answer` mentions a positive or negative
    sign and has no word that expresses neutrality.
    """
    sign, answer = SIGNS.get(parse_judge_label(reply) or "none"), answer.lower()
    is_undecided = ("positive" in answer or "negative" in answer) and not _NEUTRAL_CUE.search(answer)
    return None if sign == 0 and is_undecided else sign


@cache
def load_calibration_set() -> list[list[dict[str, str]]]:
    return list(yaml.safe_load(Path(__file__).with_name("calibration_set.yaml").read_text(encoding="utf-8")))


def build_calibration_prompts() -> list[list[str]]:
    """Return the calibration prompts, grouped into rounds. A model that fails after one round skips the rest."""
    rounds = load_calibration_set()
    return [[build_judge_prompt(item["answer"], ParseContext(item["about"])) for item in items] for items in rounds]


def count_calibration_errors(replies: list[str]) -> int:
    """Count the wrong labels in `replies`, which answer the first calibration prompts in order."""
    items = chain.from_iterable(load_calibration_set())
    return sum(parse_judge_label(reply) != item["label"] for reply, item in zip(replies, items, strict=False))


def is_calibration_passing(replies: list[str]) -> bool:
    """Return True if `replies`, from all calibration rounds so far, are within the error limit."""
    return count_calibration_errors(replies) <= _MAX_CALIBRATION_ERRORS
