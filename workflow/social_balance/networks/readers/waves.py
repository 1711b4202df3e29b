"""Splits a network's edges into waves, sorts them chronologically, and selects those that the config lists."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from itertools import pairwise
from typing import Any

from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.names import normalize_name, strip_leading_zeros
from social_balance.networks.readers.base import Edge, EdgeListing, NetworkFile
from social_balance.networks.readers.values import MISSING_VALUES, RANGE_SEPARATOR, format_sample, parse_number

type SortKey = Callable[[str], Any]

_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%m/%Y", "%d/%b/%Y", "%d/%b/%y", "%b/%Y", "%B/%Y")
_MAX_YEAR_GAP = 50  # between consecutive spans of two-digit years within one century
_MAX_WEEK = 53
_MAX_YEAR_SPAN = 10  # of waves that are read as dates with two-digit years
# Each format applies only if some wave name matches its pattern, which excludes plain sequence numbers.
_SHORT_YEAR_FORMATS = {"%m%y": r"1[0-2]\d\d|\d\d?[.,]9\d", "%y%m%d": r"\d{6}"}


def _normalize_wave_name(label: str) -> str:
    """Return one spelling for labels such as 1, 1.0 and 01."""
    return strip_leading_zeros(normalize_name(label))


def _parse_date(date_format: str, name: str) -> datetime:
    """Parse a date with any separator. One without separators, such as 112020, may have lost its leading zero."""
    text = re.sub(r"[-., ]+", "/", name) if "/" in date_format else name.zfill(len(date_format) + 2)
    return datetime.strptime(text, date_format)


def _extract_integers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def _parse_short_year_date(date_format: str, name: str) -> datetime:
    """Parse a date such as 0121, 01.00 or 000101 from a `name` that has lost its leading and decimal zeros."""
    return datetime.strptime(
        re.sub("[.,]", "", name if len(name) > 2 else f"{name}00").zfill(len(date_format)), date_format
    )


def _get_short_year_sort_keys(names: Collection[str]) -> list[SortKey]:
    """Return a sort key for each reading of `names` as dates with two-digit years that lie close together."""
    keys: list[SortKey] = []
    for date_format, pattern in _SHORT_YEAR_FORMATS.items():
        parse_date = partial(_parse_short_year_date, date_format)
        with suppress(ValueError):
            years = [parse_date(name).year for name in names]
            if max(years) - min(years) < _MAX_YEAR_SPAN and any(re.fullmatch(pattern, name) for name in names):
                keys.append(parse_date)
    return keys


def _get_numeric_sort_keys(names: Collection[str]) -> list[SortKey]:
    """Return a sort key for each plausible reading of `names`, if all of them parse as numbers."""
    if all(re.fullmatch(r"\d{1,4}(19|20)\d\d", name) for name in names):  # 112020 or 15112020
        formats = ["%m%Y"] if max(map(len, names)) <= 6 else ["%d%m%Y", "%m%d%Y"]
        return [parse_number, *(partial(_parse_date, date_format) for date_format in formats)]
    if not all(re.fullmatch(r"0?[1-9]\d*[.,]\d+", name) for name in names):
        return [parse_number]
    if all(re.fullmatch(r"(0?[1-9]|1[0-2])[.,](1[5-9]|20)\d\d", name) for name in names):  # 11.2020
        return [partial(_parse_date, "%m/%Y")]
    majors, minors = zip(*(re.split("[.,]", name) for name in names), strict=True)
    width = max(map(len, minors))
    keys: list[SortKey] = [parse_number]
    if max(map(int, minors)) <= _MAX_WEEK:  # A year and its month or week, as in 2020.9 and 2020.11.
        # Decimal fractions of different lengths would have no trailing zero, as 2020.10 does.
        is_decimal = all(len(minor) == width for minor in minors) or not any(minor[-1] == "0" for minor in minors)
        keys = [*keys, _extract_integers] if is_decimal else [_extract_integers]
    # The larger unit may come last, as in 28.02 or 11.20. A spreadsheet also shortens 11.2020 to 11.202.
    padded = {name: int(minor.ljust(width, "0")) for name, minor in zip(names, minors, strict=True)}
    if width > 1 and max(map(int, majors)) <= _MAX_WEEK and max(padded.values()) - min(padded.values()) < 20:
        keys.append(lambda name: (padded[name], _extract_integers(name)))
    return keys


def _is_numbered_sequence(names: Collection[str]) -> bool:
    """Return True if labels such as T2, 2020-Q1 or 46-49 differ only in integers, the most significant first."""
    if len({re.sub(r"\d+", "0", name.casefold()) for name in names}) > 1:
        return False
    numbers = sorted(map(_extract_integers, names))
    varying = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
    if len(varying) == 1 or (varying and min(varying[0]) >= 1000):
        return True
    # Spans of two-digit years are ordered unless they may cross a century, or be months and years such as 01-21.
    are_spans = all(re.fullmatch(r"\d+ ?[-–] ?\d+", name) for name in names) and all(a <= b for a, b in numbers)
    return are_spans and all(b[0] - a[0] < _MAX_YEAR_GAP and a[1] <= b[1] for a, b in pairwise(numbers))


def _sort_waves(file: NetworkFile, names: Collection[str]) -> list[str]:
    """Sort `names` chronologically. The row order is ignored, since a file may be sorted by agent or as text."""
    date_keys: list[SortKey] = [partial(_parse_date, date_format) for date_format in _DATE_FORMATS]
    date_keys.append(lambda name: datetime.fromisoformat(f"20{name}"))  # 20-11-30
    # The first group with a key that parses every name to a different value decides. Its keys must agree.
    orders: set[tuple[str, ...]] = set()
    numeric_keys = [*_get_numeric_sort_keys(names), *_get_short_year_sort_keys(names)]
    for sort_keys in (numeric_keys, [datetime.fromisoformat], date_keys):
        for sort_key in sort_keys if not orders else ():
            with suppress(ValueError, TypeError):
                if len({sort_key(name) for name in names}) == len(names):
                    orders.add(tuple(sorted(names, key=sort_key)))
    if not orders and _is_numbered_sequence(names) and len(set(map(_extract_integers, names))) == len(names):
        return sorted(names, key=_extract_integers)
    if len(orders) != 1:
        example = f"'waves: [{format_sample(names)}]'"
        raise StudyError(f"{file.filename}: the order of the waves is ambiguous. List them in order, as in {example}")
    return list(orders.pop())


def _select_waves(file: NetworkFile, names: Collection[str]) -> list[str]:
    """Return the wave `names` that `file.waves` lists, in its order, or all of them in chronological order."""

    def resolve_label(label: str) -> str:
        if (name := _normalize_wave_name(label)) not in names:
            hint = suggest_choice(label, names)
            raise StudyError(f"{file.filename} has no wave '{label}', which 'waves' names. {hint}")
        return name

    selected = [] if file.waves else _sort_waves(file, names)
    for item in file.waves:
        first, _, last = item.partition(RANGE_SEPARATOR)
        order = _sort_waves(file, names) if last else [resolve_label(item)]
        start, end = order.index(resolve_label(first)), order.index(resolve_label(last or first))
        if start > end:
            raise StudyError(f"{file.filename}: the range {item} under 'waves' must start with its earlier wave")
        selected += order[start : end + 1]
    if len(set(selected)) < len(selected):
        raise StudyError(f"{file.filename}: 'waves' lists a wave twice, got {', '.join(file.waves)}")
    return selected


def _reject_undeclared_waves(listing: EdgeListing) -> None:
    """Raise StudyError if a file that is read as one wave has several.

    A time column not named "wave" may only record when each tie began, so it counts only if a tie recurs.
    """
    column, edges = listing.time_column, listing.edges
    if column is None or len({edge.wave for edge in edges}) < 2:
        return
    tie_count = len({(edge.source, edge.target) for edge in edges})
    if column.lower() == "wave" or len({(e.source, e.target, e.wave) for e in edges}) > tie_count:
        raise StudyError(f"{listing.filename} has several waves in '{column}'. Add 'wave: {column}' to use them")


def split_waves(file: NetworkFile, listings: list[EdgeListing]) -> dict[str, EdgeListing]:
    """Return the listing of each selected wave, in order. The waves of a list of files are numbered from 1."""
    if not file.wave:
        for listing in listings:
            _reject_undeclared_waves(listing)
        waves = {str(number): listing for number, listing in enumerate(listings, 1)}
        return {name: waves[name] for name in _select_waves(file, waves)}
    edges: dict[str, list[Edge]] = defaultdict(list)
    get_wave_name = cache(_normalize_wave_name)
    for edge in listings[0].edges:
        if edge.wave.lower() in MISSING_VALUES:
            raise StudyError(f"{file.filename}, {edge.location}: the wave is missing, got '{edge.wave}'")
        edges[get_wave_name(edge.wave)].append(edge)
    return {name: listings[0]._replace(edges=edges[name], declared_agents=[]) for name in _select_waves(file, edges)}
