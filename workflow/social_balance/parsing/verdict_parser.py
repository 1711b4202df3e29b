"""Turns a reply into a verdict: the user's correction or else the grammar's parse, and its token probabilities."""

from functools import cache

from social_balance.engines.base import FILTERED, LENGTH, Choices, Reply
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing import grammar
from social_balance.parsing.corrections import Corrections, compute_answer_id
from social_balance.parsing.languages import Vocabulary
from social_balance.parsing.verdicts import ParseContext, Verdict

CORRECTED = "corrected"
UNCLEAR = "unclear"  # the doubt of an answer that only a judge or a follow-up can resolve
_DOUBT_BY_FINISH_REASON = {LENGTH: "cut", FILTERED: "filtered"}


class VerdictParser:
    """Parses the replies of one entry. `separates_thinking` is True if its engine never leaves thinking in the text."""

    def __init__(self, corrections: Corrections, separates_thinking: bool) -> None:
        self._corrections, self._separates_thinking = corrections, separates_thinking

    def parse_reply(self, prompt: str, context: ParseContext | None, reply: Reply) -> Verdict:
        """Return the verdict in `reply` about the target of `context`.

        If `context` is None, the reply is a message. It has no sign, and has a doubt if it must not be posted.
        """
        result = grammar.parse_verdict(reply.text, context) if context else grammar.ParseResult(None)
        if self._corrections and (key := compute_answer_id(prompt, reply.text)) in self._corrections:
            return Verdict(self._corrections[key], "correction", CORRECTED, opening_sign=result.opening_sign)
        is_answer, doubt = self._is_answer_text(reply), _DOUBT_BY_FINISH_REASON.get(reply.finish_reason)
        if context is None:
            return Verdict(None, doubt=None if is_answer else doubt)
        if result.sign is not None and (is_answer or result.is_leading):
            return Verdict(result.sign, doubt=result.warning, words=result.clause)
        if result.opening_sign is not None and reply.finish_reason != FILTERED:
            return Verdict(None, doubt=UNCLEAR, opening_sign=result.opening_sign)
        return Verdict(None, doubt=doubt or (UNCLEAR if result.is_ambiguous else "no verdict"))

    def _is_answer_text(self, reply: Reply) -> bool:
        """Return False if the text was filtered, or may be thinking that was truncated before its closing marker."""
        if reply.finish_reason != LENGTH:
            return reply.finish_reason != FILTERED
        return bool(reply.text.strip() and (self._separates_thinking or reply.thinking or reply.thinking_tokens))


_SIGNS = (-1, 0, 1)


@cache
def get_sign_words(vocabulary: Vocabulary | None) -> Choices:
    """Return the word forms of each sign, in the order negative, neutral, positive."""
    forms = vocabulary.signs if vocabulary else [(name, sign) for sign, name in SIGN_NAMES.items()]
    return tuple(tuple(form for form, form_sign in forms if form_sign == sign) for sign in _SIGNS)


def _is_sign_word_decisive(reply: Reply, context: ParseContext) -> bool:
    """Return True if replacing the first sign word with its opposite reverses the verdict."""
    forms, text = get_sign_words(context.vocabulary), grammar.truncate_at_verdict(reply.text, context) or reply.text
    prefix, suffix = text[: reply.chosen_at], text[reply.chosen_at :]
    length = max((len(form) for form in forms[reply.chosen] if suffix.lower().startswith(form)), default=0)
    opposite = 0 if reply.chosen else -1
    reversed_text = prefix + forms[opposite][0] + suffix[length:]
    return length > 0 and grammar.parse_verdict(reversed_text, context).sign == _SIGNS[opposite]


def add_probabilities(verdict: Verdict, reply: Reply, context: ParseContext | None) -> Verdict:
    """Return `verdict` with `probability` and `control_variates` set, if `reply` has sign word probabilities."""
    if not context or not reply.chances or reply.chosen_at >= len(reply.text):
        return verdict
    if verdict.read_by == "grammar" and verdict.sign == _SIGNS[reply.chosen] and _is_sign_word_decisive(reply, context):
        verdict = verdict._replace(probability=reply.chances[reply.chosen])
    variates = tuple((index == reply.chosen) - probability for index, probability in enumerate(reply.chances))
    return verdict._replace(control_variates=variates)
