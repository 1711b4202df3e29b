"""Parses answers to a prompt file that defines its own sign words, such as one in another language.

There is no grammar for such a language, so only a simple verdict in the first sentence is accepted. That sentence
may contain only known words. Negations and hedges are unknown words, so they send the answer to the judge.
"""

import re
from functools import cache
from typing import NamedTuple

from social_balance.config.prompt_templates import PromptTemplates
from social_balance.networks.ties import SIGNS

# Chinese and Japanese have no spaces between words, so each of their characters counts as a word.
_CJK_RANGES = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK_RANGES}]|[^\W_{_CJK_RANGES}]+")
_PLACEHOLDER = re.compile(r"\{\w+\}")
# The escapes are full-width, Arabic and Devanagari punctuation.
_QUESTION_MARKS = "?\uff1f\u061f"
_TERMINATORS = rf".!\n\u3002\uff01\u0964{_QUESTION_MARKS}"
_CLAUSE_SEPARATOR = re.compile(r"[,;(–—\uff0c\uff1b\uff08\u3001\u060c]")
_COLON = re.compile(r"[:\uff1a]")
# The first sentence starts at the first letter. A line that ends in a colon continues on the next line.
_FIRST_SENTENCE = re.compile(rf"[\W\d_]*+((?:{_COLON.pattern}[\s*_]*|[^{_TERMINATORS}])*+)(.?)", re.DOTALL)


class Vocabulary(NamedTuple):
    """The lowercase words that a simple verdict may contain in a prompt file's language."""

    signs: tuple[tuple[str, int], ...]  # every form of every sign word, with its sign
    allowed_words: frozenset[str]
    question_words: frozenset[str]  # in the question but not in the facts, so they distinguish verdict from premise
    reason_words: tuple[str, ...]  # start an explanation, like "because"


def _split_words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))


@cache
def build_vocabulary(templates: PromptTemplates) -> Vocabulary | None:
    """Return the vocabulary of `templates`, or None if they use the English sign words, which the grammar parses."""
    forms = templates.signs.model_dump()
    if all(forms[name] == (name,) for name in SIGNS):
        return None
    # Use only the clause that names the target. Other clauses may contain a negation: "even if you are not sure".
    clauses = re.split(rf"[{_TERMINATORS}]|{_CLAUSE_SEPARATOR.pattern}", templates.question)
    main_clause = next(clause for clause in clauses if "{whom}" in clause)
    question_words, fact_words = (_split_words(_PLACEHOLDER.sub(" ", text)) for text in (main_clause, templates.mine))
    linking_words = _split_words(" ".join([*templates.verdict_words, templates.interaction]))
    return Vocabulary(
        signs=tuple((form.lower(), sign) for name, sign in SIGNS.items() for form in forms[name]),
        allowed_words=question_words | linking_words,
        question_words=question_words - fact_words - linking_words,
        reason_words=tuple(word.lower() for word in templates.reason_words),
    )


@cache
def _compile_sign_pattern(vocabulary: Vocabulary) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(dict(vocabulary.signs), key=len, reverse=True))))


def parse_first_sentence(text: str, target: str, vocabulary: Vocabulary, is_complete: bool) -> tuple[int, str] | None:
    """Return the sign and the text of the first sentence, if it is a simple verdict on the agent labeled `target`.

    If `is_complete` is False, `text` is a prefix of the answer, and the sentence must have a terminator.
    """
    match = _FIRST_SENTENCE.match(text)
    assert match  # the pattern also matches the empty string
    sentence, terminator = match.groups()
    if (terminator in _QUESTION_MARKS) if terminator else not is_complete:
        return None
    sign_pattern = _compile_sign_pattern(vocabulary)
    signs = {dict(vocabulary.signs)[form] for form in sign_pattern.findall(sentence.lower())}
    if len(signs) != 1:
        return None
    prefix, suffix = sign_pattern.split(sentence.lower(), maxsplit=1)
    clause_end = "|".join([_CLAUSE_SEPARATOR.pattern, *map(re.escape, vocabulary.reason_words)])
    target_pattern = " ?".join(map(re.escape, target.lower().replace(" ", ""))) + r"(?!\d)"
    words = _split_words(re.sub(target_pattern, " ", f"{prefix} {re.split(clause_end, suffix, maxsplit=1)[0]}"))
    is_verdict = not _split_words(prefix) or _COLON.search(prefix) or words & vocabulary.question_words
    return (signs.pop(), sentence.strip()) if is_verdict and words <= vocabulary.allowed_words else None


def find_later_signs(text: str, target: str, vocabulary: Vocabulary) -> set[int]:
    """Return the signs of the simple verdicts after the first sentence of `text`, which may have any label.

    An example is "Respuesta final: negativa". A label with a number is another agent's, and does not count.
    """
    sentences = [match[1] + match[2] for match in _FIRST_SENTENCE.finditer(text)][1:]
    parts = (_COLON.split(sentence) for sentence in sentences)
    unlabeled = [last for *labels, last in parts if not re.search(r"\d", "".join(labels).replace(target, ""))]
    verdicts = (parse_first_sentence(sentence, target, vocabulary, is_complete=True) for sentence in unlabeled)
    return {sign for sign, _ in filter(None, verdicts)}
