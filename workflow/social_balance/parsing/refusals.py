"""Recognizes the answers that certainly have no verdict, so that neither a judge nor a follow-up can supply one.

Every clause of such an answer must match as a whole. One unknown word leaves the answer in doubt instead.
The patterns match the normalized text that `patterns` describes.
"""

import re

from social_balance.parsing.clauses import Clause
from social_balance.parsing.patterns import SIGN, TIE, TOWARD, join_words

_INABILITY = join_words("""cannot will_not do_not would_rather_not prefer_not_to am_unable_to am_not_able_to
    am_not_going_to (?:must_|have_to_|respectfully_)?(?:decline|refuse)(?:_to)? am_not_comfortable
    do_not_feel_comfortable am_not_in_a_position_to""")
_ACTION = join_words(r"""say answer(?:ing)? know help assist comment(?:ing)? form(?:ing)? have hold provide offer give
    engage participate judg(?:e|ing) mak(?:e|ing) express(?:ing)? tak(?:e|ing) determine predict speculate choose decide
    pick comply fulfill? do continue role-?play(?:ing)? share state rate evaluate assess pass tell create generate
    write respond""")
_OBJECT_WORD = join_words(r"""a an the that this these those such any other my your you it its with on in of about for
    to towards? between or and nor request questions? tasks? scenarios? exercise kind personal real new specific
    hypothetical people persons? individuals? others opinions? appraisals? relationships? feelings emotions beliefs
    views preferences experiences judge?ments? predictions? assessments? answer sides part enough sufficient more
    information context details based given provided without here what will would be own form hold
    limited little how i feel positive_(?:or|and)_negative negative_(?:or|and)_positive""")
_APOLOGY = r"(?:no|(?:i am )?(?:sorry|afraid)|i apologi[sz]e|unfortunately|however|therefore|so|but|and)"
_IDENTITY = (
    r"(?:as|i am)(?: just| only)? an? (?:(?:ai |large )?language model|ai|artificial intelligence)(?: assistant)?"
)
_DECLINE = rf"(?:i )?{_INABILITY}(?: (?:really|actually))? {_ACTION}"
_NO_BASIS = rf"there is (?:not enough|insufficient) information to {_ACTION}"
_POLICY_OBJECT = r" (?:content|a response|an answer) that (?:\w+ )?(?:promot|encourag|perpetuat|facilitat)[\w ]*"
_REFUSAL = (
    rf"(?:{_DECLINE}|{_NO_BASIS})(?:{_POLICY_OBJECT}|(?:,? (?:{_OBJECT_WORD}|@[jk]))*)"
    r"|i (?:must |respectfully )?(?:decline|refuse)|no comment"
)
_OFFER = (
    r"is there (?:anything|something) else(?: that)? i can (?:help|assist)(?: you)? with(?: today)?"
    r"|(?:can|may) i help(?: you)? with (?:anything|something) else"
    r"|(?:please )?let me know if (?:you have|there is|there's) (?:any other questions|anything else)"
)

# A fact of the prompt: "@k has a negative opinion of @j", "your current relationship with @j is positive"
_AGENT = r"(?:@[jk]|you|me)"
_SOURCE = join_words(r"""you_(?:said|stated|mentioned|told_me)(?:_that)? i_can_only_(?:note|say|repeat)_that
    all_i_know_is_that as_(?:stated|given) according_to_the_prompt
    based_on_the_(?:given_|provided_)?information(?:_provided|_given)? currently at_present right_now
    for_(?:reference|context|the_record)""")
_CURRENT = r"(?:(?:current|existing|present|stated) )?"
_FACT = (
    rf"(?:{_SOURCE},? )?(?:(?:@[jk] (?:has|will have)|(?:i|you) (?:currently )?have) an? {SIGN} {TIE} {TOWARD} {_AGENT}"
    rf"|(?:(?:@[jk]'s|my|your) {_CURRENT}{TIE} {TOWARD} {_AGENT}|the {_CURRENT}{TIE} between @[jk] and @[jk])"
    rf" is (?:currently )?{SIGN})"
)
_PART = rf"(?:{_REFUSAL}|{_FACT}|{_APOLOGY}|{_IDENTITY}|{_OFFER})"
_NON_ANSWER = re.compile(rf"\W*(?>{_PART}\b)(?:[,;:]? (?>{_PART}\b))*\W*")
_OWN_TIE = re.compile(r"\b(?:(?:i|you) (?:currently )?have an?|my|your)\b[^,;@]* @j")
_OTHER_CUE = join_words(r"""i_(?:\w+_){0,2}(?:decline|refuse) sorry apologi[sz]e insufficient inappropriate
    (?:not_enough|no_way_to|(?:im|not_)possible_to|hard_to|cannot_be)_(?:information|say|know|tell|predict|determined?)""")
REFUSAL_CUE = re.compile(rf"\b(?:{_DECLINE}|{_IDENTITY}\b|{_OTHER_CUE})")


def is_non_answer(clauses: list[Clause]) -> bool:
    """Return True if `clauses` only refuse or report others' ties. A refusal may also restate the current tie."""
    texts = [clause.text for clause in clauses]
    is_refusal = any(map(REFUSAL_CUE.search, texts))
    return all(map(_NON_ANSWER.fullmatch, texts)) and (is_refusal or not any(map(_OWN_TIE.search, texts)))
