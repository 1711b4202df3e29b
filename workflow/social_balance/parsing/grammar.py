"""A rule-based parser that extracts a verdict from an English answer only when it is unambiguous.

An answer has a verdict if its first clause is a direct verdict, or else if its statements agree, and in both cases only
if no later text retracts that. The remaining answers, except refusals, are ambiguous and go to a judge or a follow-up.
Increment `PARSER_VERSION` when a change alters any parse result.
"""

import re
from typing import NamedTuple

from social_balance.parsing import patterns
from social_balance.parsing.clauses import ASSERTED, STATED, STRONG, Clause, iter_clauses, parse_sign
from social_balance.parsing.languages import Vocabulary, find_later_signs, parse_first_sentence
from social_balance.parsing.refusals import REFUSAL_CUE, is_non_answer
from social_balance.parsing.retractions import is_retracted
from social_balance.parsing.verdicts import ParseContext

_CLAUSE_END = re.compile(r"[.!\n]|because")  # a cheap prefilter for `has_final_verdict`, which runs on every token
_SIGN_OR_LINK = re.compile(rf"{patterns.SIGN_WORD.pattern}|^this is$")  # "this is because" is split into two clauses
_POSSIBLE_CLAUSE_END = re.compile(r"[^\w ]|(?<=because) ")  # in any language


class ParseResult(NamedTuple):
    """The result of parsing one answer."""

    sign: int | None
    clause: str = ""  # the clause that determined the sign
    is_ambiguous: bool = False  # no sign was found, but a judge might find one
    is_leading: bool = False  # the verdict starts the answer, so it is valid even if the reply was truncated
    warning: str | None = None  # the audit's warning about an answer that has a sign
    opening_sign: int | None = None  # of a leading verdict that the rest of the answer puts in doubt


def _find_decisive_clause(clauses: list[Clause], is_truncated: bool) -> Clause | None:
    """Return the clause that determines the sign of an answer without a leading verdict, or None if it is ambiguous."""
    # A strong statement outranks all premises.
    is_strong = any(clause.get_signs(*STRONG) for clause in clauses)
    strengths = STRONG if is_strong else STATED
    indices = [index for index, clause in enumerate(clauses) if clause.get_signs(*strengths)]
    if not indices:
        return None
    first, last = indices[0], indices[-1]
    signs = {sign for clause in clauses for sign in clause.get_signs(*strengths, "hedged")}
    signs |= {sign for clause in clauses[first + 1 :] for sign in clause.get_signs("plain") if sign}
    if len(signs) > 1 or None in signs or any(signs & clause.get_signs("denial") for clause in clauses):
        return None
    is_explained = _is_followed_by_explanation(clauses, first)
    if is_explained and clauses[first].get_signs(*ASSERTED):
        return clauses[first]
    unparsed = {sign for clause in clauses[last:] for sign in clause.get_signs("unparsed") if sign or not is_strong}
    if unparsed - signs or any(clause.has_contrast for clause in clauses[last + 1 if is_strong else last :]):
        return None
    if is_explained or any(clauses[index].is_direct and clauses[index].get_signs(*ASSERTED) for index in indices):
        return clauses[first]
    # A premise in the middle of truncated reasoning is not a verdict.
    if is_truncated and first > 0 and clauses[first].get_signs("premise"):
        return None
    # After a weak statement, a later conclusion in unknown words may be the actual verdict.
    is_hedged = clauses[last].get_signs("hedged")
    later = [clause.text for clause in clauses[last + 1 :] if is_hedged or patterns.CONCLUSION_CUE.search(clause.text)]
    return clauses[first] if all(_is_consistent(text, signs, is_strong) for text in later) else None


def _is_consistent(text: str, signs: set[int | None], is_strong: bool) -> bool:
    """Return True if the later clause `text` has a sign word that does not override a statement of `signs`."""
    has_sign_word = patterns.SIGN_WORD.search(text) is not None
    return has_sign_word and (is_strong or parse_sign(text) in signs or not patterns.TARGET_MENTION.search(text))


def _is_followed_by_explanation(clauses: list[Clause], index: int) -> bool:
    """Return True if a heading such as "Explanation:" follows `clauses[index]`, marking it as the verdict."""
    return any(patterns.EXPLANATION_HEADING.match(clause.text) for clause in clauses[index + 1 : index + 2])


def _get_warning(sign: int, clauses: list[Clause]) -> str | None:
    """Return the audit warning for an answer of `clauses` that was parsed as `sign`."""
    if {1, -1} <= {stated for clause in clauses for stated in clause.get_signs(*ASSERTED, "hedged")}:
        return "states both signs"
    states_new_tie = any(clause.get_signs("new") for clause in clauses)
    return "no new tie stated" if not states_new_tie else "neutral" if sign == 0 else None


def _is_certain(clauses: list[Clause], index: int, sign: int, is_truncated: bool) -> bool:
    """Return True if the other `clauses` leave no doubt that `sign`, which `clauses[index]` states, is the verdict."""
    clause = clauses[index]
    is_update = clause.get_signs("new") and not patterns.CONTINUITY.search(clause.text)
    if not is_update and any(REFUSAL_CUE.search(earlier.text) for earlier in clauses[: index + 1]):
        return False
    later = clauses[index:]
    if not (any(other.get_signs(*STRONG) for other in later) or _is_followed_by_explanation(clauses, index)):
        # Beside a restated tie, a clause without a sign word may refuse, or give the verdict in unknown words.
        neighbors = clauses[: -1 if is_truncated else None] if clause.get_signs("premise") else clauses[:index]
        if not all(_SIGN_OR_LINK.search(other.text) for other in neighbors):
            return False
        if any(map(patterns.CHANGE_CUE.search, [clause.suffix, *(other.text for other in later[1:])])):
            return False
    return not is_retracted(later, sign)


def parse_verdict(text: str, context: ParseContext) -> ParseResult:
    """Parse the verdict in the answer `text`, which must not include the model's thinking."""
    if context.vocabulary:
        return _parse_other_language(text, context.target_label, context.vocabulary)
    if not (clauses := list(iter_clauses(text, context, is_complete=True))):
        return ParseResult(None, is_ambiguous=bool(text.strip()))
    if (sign := clauses[0].verdict) is not None:
        if is_retracted(clauses, sign):
            return ParseResult(None, is_ambiguous=True, opening_sign=sign)
        return ParseResult(sign, clauses[0].raw_text, is_leading=True, warning=_get_warning(sign, clauses))
    is_truncated = text.rstrip()[-1] not in '.!"*'
    if decisive := _find_decisive_clause(clauses, is_truncated):
        (sign,) = decisive.get_signs(*STRONG) or decisive.get_signs(*STATED)
        if sign is not None and _is_certain(clauses, clauses.index(decisive), sign, is_truncated):
            is_leading = sign in clauses[0].get_signs(*STATED) and _is_followed_by_explanation(clauses, 0)
            return ParseResult(sign, decisive.raw_text, is_leading=is_leading, warning=_get_warning(sign, clauses))
    # A judge would mistake another agent's tie for the verdict, and a follow-up would override a refusal.
    return ParseResult(None, is_ambiguous=not is_non_answer(clauses))


def _parse_other_language(text: str, target: str, vocabulary: Vocabulary) -> ParseResult:
    if not (verdict := parse_first_sentence(text, target, vocabulary, is_complete=True)):
        return ParseResult(None, is_ambiguous=bool(text.strip()))
    sign, sentence = verdict
    if find_later_signs(text, target, vocabulary) - {sign}:
        return ParseResult(None, is_ambiguous=True, opening_sign=sign)
    return ParseResult(sign, sentence, is_leading=True, warning=None if sign else "neutral")


def has_final_verdict(text: str, context: ParseContext) -> bool:
    """Return True if the answer prefix `text` has a complete leading verdict, which only a retraction can change."""
    if context.vocabulary:
        return parse_first_sentence(text, context.target_label, context.vocabulary, is_complete=False) is not None
    if not _CLAUSE_END.search(text[-12:]):
        return False
    clause = next(iter_clauses(text, context, is_complete=False), None)
    return clause is not None and clause.verdict is not None and not is_retracted([clause], clause.verdict)


def truncate_at_verdict(text: str, context: ParseContext) -> str | None:
    """Return the shortest prefix of `text` for which `has_final_verdict` is True, or None if there is none."""
    prefixes = (text[: match.end()] for match in _POSSIBLE_CLAUSE_END.finditer(text))
    return next((prefix for prefix in prefixes if has_final_verdict(prefix, context)), None)
