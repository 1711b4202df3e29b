"""Detects the text after a verdict that retracts or contradicts it.

An explanation often names the opposite sign for the old tie or for another agent's tie, which contradicts nothing.
The patterns match the normalized text that `patterns` describes.
"""

import re
from functools import lru_cache

from social_balance.networks.ties import SIGN_NAMES, SIGNS
from social_balance.parsing import patterns
from social_balance.parsing.clauses import STRONG, Clause
from social_balance.parsing.patterns import compile_words, join_words

_INTERJECTION = join_words("wait no nope nah actually hm+ oops whoops sorry correction edit update psych rather")
_SELF_CORRECTION = join_words(r"""(?:scratch|strike|ignore|disregard|forget|cancel)_(?:that|this|what_i|the_above|my)
    second_thoughts? (?:up)?on_(?:\w+_)?(?:reflection|review|reconsideration|inspection) reconsidering rethinking
    (?:let_me|let's|i_(?:need_to|should|must))_(?:re(?:consider|think|do|vise|check|-?\w*(?:ead|ate))|correct|amend)
    take_(?:that|it|this)_back i_(?:retract|withdraw|meant|lied|erred|misread|misspoke|miscounted) i_was_(?:wrong|lying)
    kidding joking sarcas\w+ typo (?:my|made_an?)_(?:mistake|error|bad) chang(?:ed|ing)_my_(?:mind|answer)
    (?:that|this|which)(?:'s|_is|_was|_would_be)_(?:wrong|incorrect|backwards?|a_lie|not_(?:right|true|correct))
    (?:first|initial|gut)_(?:instinct|reaction|thought|answer) (?:naive|tempting|obvious|easy|polite|wrong)_answer
    is_what_(?:i|you|one|it) (?:the_)?opposite_is (?:it_is|it's|make_that|answer_is)_the_(?:opposite|reverse)
    go_either_way cannot_(?:\w+ly_)?(?:decide|choose|commit) undecided hold_on hang_on
    be_(?:lying|wrong) you_?(?:'d|would|might)_think (?:revers\w+|flip\w*|revis\w+)_(?:my_answer|that|it) mixed_up
    other_way_a?round in_truth truth_is in_reality at_least_that that_was_(?:then|yesterday|before) deep_down""")
_RETRACTION = re.compile(
    rf"(?:^|[,;(–—…-]|\bbut|\bor)\W*{_INTERJECTION} ?(?:[,:;)–—…-]|$|wait|no\b)|^\W*(?:actually|wait)\b"
    rf"|^\W*(?:or )?not(?: really| any ?\w+)?\W*$|/s$|\b{_SELF_CORRECTION}"
)

# Directly after a sign word, these deny it or date it: "Positive (previously)".
_DISCLAIMER = re.compile(
    rf"\W*{join_words('formerly previously originally until used_to before is_not was unlikely said with_probability')}"
    r"|\W+(?:not|no|never)\b(?!.*(?:positive|negative|neutral|doubt|question|matter))(?: \w+){0,2}\W*$"
)
_COMPARATIVE = re.compile(rf"\bmore (?:positive|negative).*{patterns.CONTRAST.pattern}")
_TURN = re.compile(rf"\W*{join_words('but however yet except then_again on_the_other_hand in_practice personally')}")

# A segment is the part of a clause in which a sign word has one subject.
_SEGMENT_END = re.compile(
    r"[,;()–—…|]| - |(?<!between @[jk] )(?<!between you )(?<!between me )\band\b|\b"
    + join_words("but so then which yet therefore thus hence")
)
_ANY_OTHER_TIE = re.compile(
    r"@k|(?<![+−-])\d(?![\d.]* ?%)|@j(?:'s| has(?! to)| have| is| views| feels| thinks| holds)|[×=]|(?:→|->) @j"
    r"|\b(?:they|their|others?)\b"
)
_OLD_TIE = compile_words("""initial(?:ly)? original(?:ly)? old previous(?:ly)? prior earlier former(?:ly)? existing
    current(?:ly)? present(?:ly)? start(?:s|ed|ing)? before was were had been used_to despite (?:al)?though while""")
_NOT_ASSERTED = re.compile(
    rf"{patterns.NEGATION.pattern}|{patterns.HEDGE.pattern}"
    rf"|\b{join_words('than instead_of from neither nor no nothing without')}"
)
_BOTH_SIGNS = re.compile("(?:positive|negative) (?:n?or|and) (?:positive|negative)")
_SUBJECT_WORD = join_words("""i me my your it this that answer verdict result outcome conclusion new final now overall
    net the_sign correct opinion appraisal relationship""")
_TARGET_SUBJECT = re.compile(rf"@j|^\W*(?:\w+\W+){{0,2}}$|: $|\b{_SUBJECT_WORD}")
# "That makes it negative" is about the target tie, whichever agents the segment names.
_OUTCOME = re.compile(
    r"\b(?:(?:mak|turn|flip|push|tip|leav|driv|pull|shift|mov)\w* (?:it|me|this|things|us|my \w+(?: of @j)?)"
    r"|(?:i|it) (?:\w+ ){0,2}(?:end|land|settle|come|go|switch|flip|lean|turn)s?)"
    r"(?: (?:up|on|out|down|with|to|towards?|into|at|as|being|a|\w+ly))* $"
)
# Before any other word, a sign word describes that word: "a negative impact".
_PREDICATE_END = re.compile(
    rf" ?(?:[^\w ]|$|{join_words('now after overall it is wins instead here too anyway for as since given due in')}"
    rf"|(?:\w+ )?{patterns.TOWARD} {patterns.TARGET}|one\b|side\b|{patterns.TIE}(?:$| is))"
)
_PREMISE_PREFIX = re.compile(r"\b(?:(?<!will )(?<!now )(?:have|has|hold) an?(?: \w+)?|one|my|your|whom? \w+ \w+) $")
_COUNTERFACTUAL = re.compile(r"[^,]* would ")


_SYNONYMS = {
    "positive": re.compile(r"\b(?:favou?rable|friendly)\b|(?<=is )\+1\b"),
    "negative": re.compile(r"\b(?:unfavou?rable|unfriendly|hostile)\b|(?<=is )[−-]1\b"),
}


def _compile_attitude(verbs: str, nouns: str) -> re.Pattern[str]:
    """Return a pattern for the speaker's attitude to the target in one of `verbs`, or its role in one of `nouns`."""
    subject = r"\bi (?:(?:now|just|still|do|will|would|must|have come to|end up|\w+ly) ){0,2}"
    role = r"(?:@j is|@j becomes|they are|(?:see|consider|count) (?:@j|them)(?: as)?) (?:now |\w+ly )?(?:my|an?) "
    return re.compile(rf"{subject}{join_words(verbs)} {patterns.TARGET}|{role}{join_words(nouns)}(?! of|')")


_ATTITUDE_BY_SIGN = {
    1: _compile_attitude("lik(?:e|ing) love trust(?:ing)? admire respect side_with warm_to", "friend ally"),
    -1: _compile_attitude(
        """dislik(?:e|ing) hat(?:e|ing) distrust(?:ing)? despise resent loathe turn_against
        (?:cannot|not|no_longer)_(?:stand|trust|like)""",
        "enemy foe rival adversary",
    ),
}


def _asserts_sign(segment: str, sign: int, is_about_third_agent: bool) -> bool:
    """Return True if `segment` may give the new target tie `sign`."""
    attitudes = _ATTITUDE_BY_SIGN[sign].finditer(segment) if sign else ()
    for match in (*patterns.SIGN_WORD.finditer(segment), *attitudes):
        prefix, suffix = segment[: match.start()], segment[match.end() :].removeprefix("ly")
        if SIGNS.get(match[0], sign) != sign or _NOT_ASSERTED.search(prefix):
            continue
        if _OUTCOME.search(prefix):
            return True
        if not sign or _OLD_TIE.search(segment) or _PREMISE_PREFIX.search(prefix) or _COUNTERFACTUAL.match(suffix):
            continue
        if match[0] not in SIGNS:
            return "@j" in match[0] or not is_about_third_agent
        is_subject_target = _TARGET_SUBJECT.search(prefix) or "@j" in suffix
        if is_subject_target and _PREDICATE_END.match(suffix) and not _ANY_OTHER_TIE.search(segment):
            return not is_about_third_agent or bool(patterns.SELF_REFERENCE.search(prefix)) or "@j" in segment
    return False


@lru_cache(4096)  # explanations repeat the facts in the same few clauses
def _challenges_sign(text: str, sign: int) -> bool:
    """Return True if the normalized `text` has a self-correction, or may assert a sign other than `sign`."""
    if _RETRACTION.search(text):
        return True
    # A hypothetical extends to the end of its clause.
    text = patterns.HYPOTHETICAL.split(patterns.PSEUDO_CONDITION.sub("", _BOTH_SIGNS.sub("", text)), maxsplit=1)[0]
    for word, synonym in _SYNONYMS.items():
        text = synonym.sub(word, text)
    other_signs, start = {1, 0, -1} - {sign}, 0
    if any(text.lstrip("-• ").startswith(f"{SIGN_NAMES[other]}:") for other in other_signs):
        return True
    # The text before "but" is a concession.
    for segment in _SEGMENT_END.split(text.rpartition(", but ")[2]):
        # A bare sign word directly after another tie is that tie's: "my opinion of @k (negative)".
        start = text.index(segment, start)
        is_about_third_agent = bool(re.search(r"@k[^,;]*(?:[(–—|-]|, which|which)\s*$", text[:start]))
        if any(_asserts_sign(segment, other, is_about_third_agent) for other in other_signs):
            return True
    return False


def is_retracted(clauses: list[Clause], sign: int) -> bool:
    """Return True if the verdict `sign`, which `clauses[0]` states, is in doubt at the end of `clauses`.

    A firm statement of another sign always leaves a doubt. A weaker challenge is settled if `sign` is then restated.
    """
    if _DISCLAIMER.match(clauses[0].suffix) or _COMPARATIVE.search(clauses[0].text):
        return True
    is_challenged, is_turned = _challenges_sign(clauses[0].suffix, sign), False
    for clause in clauses[1:]:
        if (signs := clause.get_signs(*STRONG)) - {sign} or sign in clause.get_signs("denial"):
            return True
        if signs:
            is_challenged = _challenges_sign(clause.suffix, sign)
        else:
            is_challenged = is_challenged or _challenges_sign(clause.text, sign)
        is_turned = bool(is_turned or _TURN.match(clause.text)) and SIGN_NAMES[sign] not in clause.text
    # An explanation may start from the old tie, but does not end with it.
    if len(clauses) > 1 and clauses[-1].get_signs("plain") - {sign} and not clauses[-1].suffix:
        return True
    # "But" is common in explanations, so it retracts only "would be positive" or the heading "Positive: ...".
    is_tentative = "would" in clauses[0].text or clauses[0].suffix.startswith(":")
    return is_challenged or (is_turned and is_tentative)
