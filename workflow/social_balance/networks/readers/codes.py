"""Converts a file's values to signs, and rejects values and agents that may stand for missing data."""

import re

from social_balance.exceptions import StudyError
from social_balance.networks.names import make_name_key
from social_balance.networks.readers.base import EdgeListing, NetworkFile
from social_balance.networks.readers.values import format_sample, parse_number, parse_sign
from social_balance.networks.ties import SIGNS
from social_balance.utils.spreadsheets import SPREADSHEET_ERROR

# The multi-digit codes that surveys use for a missing answer, such as 77, 98, -99, 997 and 999.9.
_MISSING_CODE = re.compile(r"-?(([5-9])\2+|9+[5-8]|99+\.9+)")
_MISSING_WORDS = r"nan?|n[./\\ ][ad]|\\n|-?inf|null|nil|none|nobody|no.?one|missing|unknown|undefined|blank|empty"
_MISSING_PHRASES = r"no (answer|response)|not (applicable|available)|do(n'?| no)t know|refused|tbd"
_PLACEHOLDER = re.compile(rf"[-.?*_]*|[(<\[]?({_MISSING_WORDS}|{_MISSING_PHRASES})[)>\]]?")
type ValueSigns = dict[str, int | None]  # None for the code of an absent tie
_CODES_HINT = "map each to its meaning, as in 'codes: {1..2: negative, 3: neutral, 4..5: positive, -99: absent}'"


def _resolve_sign(file: NetworkFile, value: str, location: str) -> int | None:
    """Return the sign of `value`, or None if `file.codes` marks it as absent."""
    if len(meanings := file.get_meanings(value)) > 1:
        raise StudyError(f"{location}: 'codes' makes '{value}' both {' and '.join(sorted(meanings))}. Keep one")
    if meanings:
        return SIGNS.get(meanings.pop())
    if not value:
        raise StudyError(f"{location}: the sign or an agent is missing. Each tie needs a source, a target and a sign")
    if file.codes:
        raise StudyError(f"{location}: '{value}' is not under 'codes'. Add it as positive, negative, neutral or absent")
    if (sign := parse_sign(value)) is None:
        raise StudyError(f"{location}: '{value}' is not a sign. Write 1 or -1, or list the values and {_CODES_HINT}")
    return sign


def _find_missing_codes(numbers: set[float]) -> set[float]:
    """Return those of a file's distinct `numbers` that look like codes for a missing answer.

    99 is an ordinary value on a scale of -100..100, as 9 is on -10..10, so each test looks at the other values.
    """
    long_codes = {number for number in numbers if _MISSING_CODE.fullmatch(f"{number:.12g}")}
    short_codes = numbers & {-9, -8, 7, 8, 9}
    magnitudes = {abs(number) for number in numbers - long_codes - short_codes} - {0}
    scale_max = max(magnitudes, default=0)
    # Outliers, as in -1, 1, 99, or in -2, -1, 1, 2, 9.
    suspects = {code for code in long_codes if abs(code) > 3 * max(magnitudes | short_codes | {0})}
    has_every_step = 0 < scale_max <= 5 and magnitudes == set(range(1, int(scale_max) + 1))
    if has_every_step or (0 < scale_max <= 3 and {scale_max, -scale_max} <= numbers):
        suspects |= short_codes
    if {number for number in numbers if 0 < abs(number) <= 10} == {-1, 1} and len(magnitudes) == 2:
        suspects |= numbers - {-1, 0, 1}  # Plain signs with one other magnitude, such as 90 or 32767.
    # A scale with no negative side, as in 35, 80, 100, -99, or in 1, 2, 5, -9, or in 1, 2, 5, -1.
    negatives = {number for number in numbers if number < 0}
    ratings = numbers - negatives - long_codes - {0}
    if negatives <= long_codes | {code for code in (-7, -8, -9) if -code > max(ratings, default=9)}:
        suspects |= negatives
    # Signed scales often end at 10, so ratings up to 8, 9 or 10 must also cover nearly every value.
    top = max(ratings, default=0)
    is_rating_scale = top >= 4 and len(ratings) >= (top - 2 if 8 <= top <= 10 else 3)
    has_single_negative = len(negatives) == 1 and -top not in negatives and len(ratings) == top
    are_codes = has_single_negative or negatives - long_codes <= {-1, -8, -9}
    return suspects | negatives if is_rating_scale and are_codes else suspects


def _validate_scale(file: NetworkFile, listing: EdgeListing, locations: dict[str, str]) -> None:
    """Raise StudyError unless the values, which are the keys of `locations`, form a signed scale."""
    numbers = {value: parse_number(value) or parse_sign(value) for value in locations}
    missing_codes = _find_missing_codes({number for number in numbers.values() if number is not None})
    if suspects := [value for value, number in numbers.items() if number in missing_codes]:
        cause = f"{format_sample(suspects)} in {listing.value_origin} may stand for a missing answer"
        raise StudyError(f"{locations[suspects[0]]}: {cause}. List the values and {_CODES_HINT}")
    # Without a negative value, the numbers could equally be years, weights or codes.
    numeric_values = {parse_number(value) for value in locations if re.search(r"\d", value)}
    if numeric_values - ({0, 1} if listing.is_sign_column else set()) and -1 not in map(parse_sign, locations):
        cause = f"no value in {listing.value_origin} is negative ({format_sample(locations)})"
        hint = f"If the signs are in another column, name it with 'sign: COLUMN'. If these are codes, {_CODES_HINT}"
        raise StudyError(f"{file.filename} has no clear sign column: {cause}. {hint}")


def resolve_signs(file: NetworkFile, listings: list[EdgeListing]) -> ValueSigns:
    """Map every value in `listings` to its sign, or to None if it is a code for an absent tie."""
    locations: dict[str, str] = {}  # of each value's first occurrence
    for listing in listings:
        for edge in listing.edges:
            if edge.value not in locations:
                locations[edge.value] = f"{listing.filename}, {edge.location}"
    signs = {value: _resolve_sign(file, value, location) for value, location in locations.items()}
    if not file.codes:
        _validate_scale(file, listings[0], locations)
    return signs


def _find_placeholders(file: NetworkFile, listing: EdgeListing) -> set[str]:
    """Return the names in `listing` that stand for a missing agent."""
    sources = {edge.source for edge in listing.edges}
    keys = {name: make_name_key(name) for name in set(listing.list_agents())}
    placeholders = {name for name, key in keys.items() if _PLACEHOLDER.fullmatch(key) or SPREADSHEET_ERROR.match(name)}
    codes = {name for name in keys if _MISSING_CODE.fullmatch(keys[name]) or re.fullmatch(r"[09]|-\d", keys[name])}
    others = [keys[name] for name in keys.keys() - placeholders - codes]
    ids = [int(key) for key in others if key.isdecimal()]
    if len(ids) < len(others):
        # Na and Nan are given names, and NA is a name among two-letter codes such as those of countries.
        placeholders -= {"Na", "Nan", "NA"} if all(len(key) == 2 for key in others) else {"Na", "Nan"}
    for name in codes if others and not any(re.fullmatch(r"-\d+", key) for key in others) else ():
        code = float(keys[name])
        # A non-negative code must lie among text names or far above all other ids. A real agent is declared or,
        # if its id is short and the others are numbers too, holds a tie.
        is_real = name in listing.declared_agents or (name in sources and code < 100 and bool(ids))
        is_outlier = code < 0 or (not is_real and code > 2 * max(ids, default=-1))
        if code < -9 or (is_outlier and file.layout != "edges"):
            placeholders.add(name)
    return placeholders


def validate_agents(file: NetworkFile, listing: EdgeListing) -> None:
    """Raise StudyError at the first edge whose source or target is empty or a placeholder, such as N/A or -99."""
    placeholders = _find_placeholders(file, listing)
    for edge in listing.edges if placeholders else ():
        if found := placeholders & {edge.source, edge.target}:
            hint = "Delete the row or, if this is a real agent, rename it"
            raise StudyError(f"{listing.filename}, {edge.location}: an agent is missing, got '{min(found)}'. {hint}")
