"""Parses single values of a network file: numbers, signs and codes."""

import re
from collections.abc import Collection

from social_balance.networks.names import make_name_key
from social_balance.networks.ties import SIGNS

RANGE_SEPARATOR = ".."  # in a range of codes or waves, such as 1..4
SIGN_WORDS = SIGNS | {"+": 1, "pos": 1, "-": -1, "neg": -1}
MISSING_VALUES = ("", "na", "n/a", "nan", ".")  # lowercase
_NUMBER = re.compile(r"([+-]?)(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?")


def _normalize_value(value: str) -> str:
    return value.casefold().replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def parse_number(value: str) -> float | None:
    """Parse a number with a decimal point or a decimal comma. Return None for any other text."""
    value = _normalize_value(value).replace(",", ".")
    return float(value) if _NUMBER.fullmatch(value) and value.count(".") < 2 else None


def parse_sign(value: str) -> int | None:
    """Return the sign of a number or of a word such as "positive", or None for any other text."""
    if number := _NUMBER.fullmatch(_normalize_value(value)):
        return 0 if not number[2].strip("0.,") else -1 if number[1] == "-" else 1
    return SIGN_WORDS.get(_normalize_value(value))


def matches_code(value: str, code: str) -> bool:
    """Return True if `value` equals `code`, or lies in a range such as 1..4."""
    first, _, last = code.partition(RANGE_SEPARATOR)
    low, high, number = parse_number(first.strip()), parse_number((last or first).strip()), parse_number(value)
    if low is None or high is None or number is None:
        return make_name_key(code) == make_name_key(value)
    return low <= number <= high


def is_negative_or_fraction(field: str) -> bool:
    """Return True for a number that is plausible as a matrix cell but not as an agent name."""
    number = parse_number(field)
    return number is not None and (number < 0 or not number.is_integer())


def format_sample(items: Collection[str], max_count: int = 5) -> str:
    """Join the first `max_count` items for an error message."""
    return ", ".join(list(items)[:max_count]) + (", ..." if len(items) > max_count else "")
