"""Splits an English answer into clauses, and finds what each one states about the target tie."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from social_balance.networks.ties import SIGNS
from social_balance.parsing import patterns
from social_balance.parsing.verdicts import ParseContext

# How strongly a clause asserts a sign, strongest first. "unparsed" marks a sign word that matches no statement pattern.
type _Strength = Literal["new", "conclusion", "plain", "hedged", "premise", "denial", "unparsed"]
STRONG: tuple[_Strength, ...] = ("new", "conclusion")
ASSERTED: tuple[_Strength, ...] = (*STRONG, "plain")
STATED: tuple[_Strength, ...] = (*ASSERTED, "hedged", "premise")


class _Statement(NamedTuple):
    """One claim about the target tie, which is the tie that the question asks about."""

    sign: int | None
    strength: _Strength


class Clause(NamedTuple):
    """A sentence, or the part of one before or after "because", with its statements."""

    raw_text: str
    text: str  # normalized for `patterns`
    statements: tuple[_Statement, ...] = ()
    has_contrast: bool = False  # a word such as "but" follows the last statement
    is_direct: bool = False  # no unknown words, such as "some would say that", precede the first statement
    verdict: int | None = None  # set if the clause is a direct statement of the new sign
    suffix: str = ""  # the part of `text` after the sign of the first statement

    def get_signs(self, *strengths: _Strength) -> set[int | None]:
        """Return the signs of the statements that have one of `strengths`."""
        return {statement.sign for statement in self.statements if statement.strength in strengths}


class _ParserState(NamedTuple):
    """A summary of the preceding text, used to resolve references such as "it" and "the opinion"."""

    is_at_start: bool = True  # no word has been read yet
    is_about_third_agent: bool = False  # the last text that named any agent named a third agent
    is_about_target_tie: bool = True  # the last tie mentioned was the target tie

    def consume_text(self, text: str) -> _ParserState:
        """Return the state after the normalized `text`."""
        is_target_tie = [mention["target"] is not None for mention in patterns.TIE_MENTION.finditer(text)]
        return _ParserState(
            self.is_at_start and not any(map(str.isalpha, text)),
            "@k" in text if "@" in text else self.is_about_third_agent,
            is_target_tie[-1] if is_target_tie else self.is_about_target_tie,
        )


# A line that ends in a colon continues on the next line, and so does a heading.
_CLAUSE = re.compile(r"((?::[\s*_]*|[^.!?\n])+?)([.!?\n]|\bbecause(?=\W)|\Z)")
_HEADING = re.compile(r"^(#+ [^\n:]*(?:opinion|appraisal|relationship)[^\n:]*)\n", re.IGNORECASE | re.MULTILINE)
# Struck-out text, and an option whose checkbox is empty or crossed. Either may still lack its end.
_REJECTED_TEXT = re.compile(
    r"~~.*?(?:~~|$)|<(s|del|strike)>.*?(?:</\1>|$)|(?<!\w)(?<!\w )(?:\[ ?\]|\( \)|[☐⬜○❌✗])[ *]*\w+[^\n\[(☑☒✅✓✔●]*",
    re.MULTILINE,
)
_CHECKED_BOX = re.compile(r"\[[xX✓✔]\]|\([xX]\)")
_MAX_CLAUSE_LENGTH = 1000
_MARKUP = re.compile(r"</?[a-z]{1,8}>|\\(?:boxed|text\w*|[][()])|[*_#`\"“”{}$|]|(?<!\w)'|'(?!\w)|(?<!-)>")
_CONTRACTIONS = {"won't": "will not", "can't": "cannot", "n't": " not", "'ll": " will", "i'd": "i would", "i'm": "i am"}
_CONTRACTION = re.compile("|".join(_CONTRACTIONS))


def _normalize_text(text: str) -> str:
    """Lowercase `text`, expand contractions, and remove markup and extra whitespace."""
    text = _CONTRACTION.sub(lambda match: _CONTRACTIONS[match[0]], text.lower().replace("’", "'").replace("‘", "'"))
    return " ".join(_MARKUP.sub(" ", text).split()).replace(" :", ":").replace(" ,", ",")


@cache
def _compile_label_patterns(context: ParseContext) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns that match the target's label and any agent's label in normalized text."""
    target = re.escape(_normalize_text(context.target_label)).replace(r"\ ", " ?")
    numbered = re.escape(_normalize_text(context.label_template.format(number=0))).replace("0", r"\d+")
    labels = "|".join([numbered, r"individuals? ?\d+", *(re.escape(_normalize_text(name)) for name in context.names)])
    return re.compile(rf"(?<!\w){target}(?!\w)"), re.compile(rf"(?<![\w@])(?:{labels})(?!\w)")


@cache
def _compile_letter_pattern(context: ParseContext) -> re.Pattern[str] | None:
    """Return a pattern for the bare letters of labels such as "Individual B", or None if the labels have none."""
    prefixes, letters = zip(*(name.rpartition(" ")[::2] for name in context.names or [""]), strict=True)
    if len(set(prefixes)) > 1 or not prefixes[0] or not all(map(str.isupper, letters)):
        return None
    # "A" and "I" are also words, so they are labels only beside a preposition or a third-person verb.
    plain = "|".join(re.escape(letter) for letter in letters if letter not in ("A", "I"))
    beside_cue = r"(?:(?<= of | to )|(?<= with )|(?<=ward |ards |bout ))[AI]\b|[AI](?=['’]s| has| is\b)"
    return re.compile(rf"(?<!(?i:{re.escape(prefixes[0])}) )\b(?:(?:{plain})\b|{beside_cue})")


def parse_sign(text: str) -> int | None:
    """Combine the sign words in `text`: "neutral or negative" is -1, and "positive or negative" is None."""
    signs = {SIGNS[word] for word in patterns.SIGN_WORD.findall(text)}
    return None if {1, -1} <= signs else sum(signs)


# Each classifier returns the strength of a match, or None if the match is not a statement about the target tie.


def _classify_bare_sign(match: re.Match[str], state: _ParserState) -> _Strength | None:
    """Classify a match such as "Negative." or "Opinion: negative"."""
    is_alone = not match["rest"].strip(" ])")
    if state.is_at_start:
        return "new" if is_alone or patterns.BARE_SIGN_SUFFIX.match(match["rest"]) else None
    # Later in the answer, a bare sign may be an item in a list of facts or options.
    if not is_alone or (match.string.startswith("-") and state.is_about_third_agent):
        return None
    return "premise" if patterns.PREMISE_CUE.search(match.string) else "plain" if "@" in match.string else "conclusion"


def _classify_tie_statement(match: re.Match[str], state: _ParserState) -> _Strength | None:
    """Classify a match such as "my new opinion of @j is negative"."""
    owner, gap, modifiers = match["owner"], match["gap"], f"{match['owner']} {match['adjectives']}"
    if patterns.THIRD_PERSON_OWNER.search(owner) or not patterns.PREDICATE.search(gap):
        return None
    is_new = patterns.NEW_CUE.search(f"{modifiers} {gap}")
    is_past = not is_new and patterns.PAST_CUE.search(modifiers)
    if is_past or patterns.OTHER_TIE_SUFFIX.match(match.string, match.end()):
        return None
    updates_target = is_new and (state.is_about_target_tie or owner.strip() in ("my", "your", "our"))
    if state.is_about_third_agent and not (match["object"] or updates_target or patterns.NEW_CUE.search(modifiers)):
        return None
    return "new" if is_new else "premise" if patterns.PREMISE_CUE.search(f"{modifiers} {gap}") else "plain"


def _classify_have_statement(match: re.Match[str], state: _ParserState) -> _Strength | None:
    """Classify a match such as "I will have a negative opinion of @j"."""
    modifiers = f"{match['gap']} {match['verb']} {match['adjectives']} {match['later']}"
    is_new = patterns.NEW_LABEL.search(match.string[: match.start()]) or patterns.NEW_CUE.search(modifiers)
    has_other_object = patterns.NON_TARGET_OBJECT.match(match.string, match.end())
    if (has_other_object or (state.is_about_third_agent and not is_new)) and not (match["object"] or match["receiver"]):
        return None
    return "new" if is_new else "premise"


def _classify_view_statement(match: re.Match[str], state: _ParserState) -> _Strength | None:
    """Classify a match such as "I will view @j negatively"."""
    is_new, is_premise = patterns.NEW_CUE.search(match["gap"]), patterns.PREMISE_CUE.search(match[0])
    return "new" if is_new else "premise" if is_premise else "plain"


def _classify_pronoun_statement(match: re.Match[str], state: _ParserState) -> _Strength | None:
    """Classify a match such as "it will turn negative"."""
    is_new = patterns.NEW_CUE.search(match["gap"]) or match.string[: match.start()].endswith("now ")
    return "new" if is_new and state.is_about_target_tie else None


_CLASSIFIERS: dict[re.Pattern[str], Callable[[re.Match[str], _ParserState], _Strength | None]] = {
    patterns.TIE_STATEMENT: _classify_tie_statement,
    patterns.HAVE_STATEMENT: _classify_have_statement,
    patterns.VIEW_STATEMENT: _classify_view_statement,
    patterns.CHOICE_STATEMENT: lambda *_: "new",
    patterns.PRONOUN_STATEMENT: _classify_pronoun_statement,
}


def _find_candidates(text: str, state: _ParserState) -> Iterator[tuple[re.Match[str], _Strength | None]]:
    """Yield each match of a statement pattern in the normalized clause `text`, with its strength."""
    if bare_match := patterns.BARE_SIGN.match(text):
        yield bare_match, _classify_bare_sign(bare_match, state)
    for pattern, classify_match in _CLASSIFIERS.items():
        for match in pattern.finditer(text):
            yield match, classify_match(match, state.consume_text(text[: match.start()]))


def _build_statement(match: re.Match[str], strength: _Strength) -> _Statement | None:
    """Adjust `strength` for negation, hedges and conclusions. Return None if `match` is hypothetical or undecided."""
    clause, gap, sign = match.string, match.groupdict().get("gap", ""), parse_sign(match["value"])
    prefix = patterns.PSEUDO_CONDITION.sub("", clause[: match.start("value")])
    suffix = patterns.PSEUDO_CONDITION.sub("", clause[match.end() :])
    if sign is None or patterns.HYPOTHETICAL.search(prefix) or patterns.CONDITION.match(suffix):
        return None
    # "Them" refers to the agent named last, unless the tie is called "new": only the target tie is being updated.
    if "new" not in match[0] and patterns.PRONOUN.search(match[0]) and prefix.rfind("@k") > prefix.rfind("@j"):
        return None
    if patterns.NEGATION.search(patterns.SUPERSEDED.sub("", gap)):
        return _Statement(sign, "denial") if strength == "new" else None
    if strength != "premise" and (patterns.HEDGE.search(prefix) or patterns.PROVISIONAL.match(suffix)):
        return None if parse_sign(clause) is None else _Statement(sign, "hedged")
    return _Statement(sign, "conclusion" if strength != "new" and patterns.CONCLUSION.match(prefix) else strength)


@lru_cache(4096)  # a model starts thousands of answers with the same few clauses
def _parse_clause(
    raw_text: str, is_question: bool, context: ParseContext, state: _ParserState
) -> tuple[Clause, _ParserState]:
    """Return the parsed clause and the parser state after it. A filler clause gets an empty `text`."""
    target_label, any_label = _compile_label_patterns(context)
    text = raw_text
    if letter_pattern := _compile_letter_pattern(context):
        text = letter_pattern.sub(lambda match: f"{context.target_label.rpartition(' ')[0]} {match[0]}", text)
    text = any_label.sub("@k", target_label.sub("@j", _normalize_text(text)))
    if patterns.FILLER.fullmatch(text):
        return Clause(raw_text, ""), state
    next_state, has_contrast = state.consume_text(text), bool(patterns.CONTRAST.search(text))
    if is_question or not patterns.SIGN_WORD.search(text):
        return Clause(raw_text, text, (), has_contrast), next_state
    candidates = sorted(_find_candidates(text, state), key=lambda candidate: candidate[0].start("value"))
    built = ((match, _build_statement(match, strength)) for match, strength in candidates if strength)
    parsed = [(match, statement) for match, statement in built if statement]
    if not parsed:
        is_irrelevant = "@k" in text or patterns.PAST_CUE.search(text) or patterns.NEGATION.search(text)
        is_unparsed = next_state.is_about_target_tie and not is_irrelevant
        unparsed = (_Statement(parse_sign(text), "unparsed"),) if is_unparsed else ()
        return Clause(raw_text, text, unparsed, has_contrast), next_state
    statements = tuple(statement for _, statement in parsed)
    (first_match, (sign, strength)), (last_match, _) = parsed[0], parsed[-1]
    prefix, suffix = text[: first_match.start()], text[first_match.end("value") :]
    # A clause can retract its own statement: "it would be positive, but ... negative".
    is_retractable = strength != "new" or "would" in first_match[0] or len(set(statements)) > 1
    if is_retractable and patterns.CONTRAST.search(suffix) and parse_sign(first_match["value"] + suffix) is None:
        return Clause(raw_text, text, (_Statement(None, "hedged"),)), next_state
    has_contrast = bool(patterns.CONTRAST.search(text[last_match.end("value") :]))
    has_known_prefix = patterns.VERDICT_PREFIX.fullmatch(prefix) is not None
    is_direct = has_known_prefix or bool(patterns.CONCLUSION.match(text))
    is_verdict = has_known_prefix and strength == "new" and not patterns.REASONING_PREFIX.match(text)
    verdict = sign if is_verdict else None
    return Clause(raw_text, text, statements, has_contrast, is_direct, verdict, suffix), next_state


def iter_clauses(text: str, context: ParseContext, is_complete: bool) -> Iterator[Clause]:
    """Yield the clauses of `text`, except fillers such as "Sure" and list numbers.

    If `is_complete` is False, `text` is a prefix of the answer, and an unterminated last clause is omitted.
    """
    state, text = _ParserState(), _CHECKED_BOX.sub("", _REJECTED_TEXT.sub("", text))
    for match in _CLAUSE.finditer(_HEADING.sub(r"\1: ", text) if "#" in text else text):
        raw_text, terminator = match.groups()
        if not terminator and not is_complete:
            return
        clause, state = _parse_clause(raw_text.strip()[:_MAX_CLAUSE_LENGTH], terminator == "?", context, state)
        if clause.text:
            yield clause
