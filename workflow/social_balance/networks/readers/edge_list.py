"""Reads an edge list, a table with one row per tie: finds its header and its columns, and converts its rows."""

import re
from collections.abc import Iterable

from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.readers.base import Edge, EdgeListing, NetworkFile
from social_balance.networks.readers.values import SIGN_WORDS, is_negative_or_fraction, parse_number, parse_sign
from social_balance.utils.spreadsheets import Row, Sheet, parse_delimited_text

_SOURCE_NAMES = ("source", "from", "fromnodeid", "src", "sender", "ego", "node1", "i", "u")
_TARGET_NAMES = ("target", "to", "tonodeid", "dst", "receiver", "alter", "node2", "j", "v")
_SIGN_COLUMN_NAMES = ("sign", "rating", "value", "score", "weight")
_TIME_NAMES = ("wave", "week", "month", "year", "period", "round", "date", "time")
_GEPHI_IS_DIRECTED = {"directed": True, "undirected": False}
MAX_TITLE_ROWS = 50  # above a header
_YEAR = re.compile(r"(1[5-9]|20)\d\d")


def _normalize_column_name(name: str) -> str:
    """Remove the case, spaces and underscores of a column name."""
    return re.sub(r"[\s_]", "", name.casefold())


def find_column(header: list[str], names: Iterable[str]) -> int | None:
    """Return the index of the first of `names` that `header` contains, or None."""
    normalized = [_normalize_column_name(field) for field in header]
    return next((normalized.index(name) for name in map(_normalize_column_name, names) if name in normalized), None)


def _get_configured_column(file: NetworkFile, key: str, header: list[str], column_count: int = 0) -> int:
    """Return the index of the column that the config `key` gives by name, or by a number up to `column_count`."""
    name: str = getattr(file, key)
    if (index := find_column(header, [name])) is not None:
        return index
    if name.isdecimal() and 1 <= int(name) <= column_count:
        return int(name) - 1
    hint = suggest_choice(name, filter(None, header)) if header or not column_count else f"Use 1 to {column_count}."
    raise StudyError(f"{file.filename} has no column '{name}', which the key '{key}' names. {hint}")


def find_sign_column(file: NetworkFile, header: list[str], location: str, column_count: int = 0) -> int | None:
    """Return the index of the configured column, else of "sign", else of the only one in _SIGN_COLUMN_NAMES."""
    if file.sign:
        return _get_configured_column(file, "sign", header, column_count)
    candidates = [field for field in header if _normalize_column_name(field) in _SIGN_COLUMN_NAMES]
    if len(candidates) > 1 and sum(_normalize_column_name(field) == "sign" for field in candidates) != 1:
        raise StudyError(f"{location}: the sign column could be {' or '.join(candidates)}. Set 'sign: COLUMN'")
    return find_column(header, _SIGN_COLUMN_NAMES)


def find_time_column(file: NetworkFile, header: list[str], column_count: int = 0) -> int | None:
    """Return the index of the configured wave column, or else of a column whose name suggests waves."""
    return _get_configured_column(file, "wave", header, column_count) if file.wave else find_column(header, _TIME_NAMES)


def _is_tie_row(file: NetworkFile, row: Row) -> bool:
    column = int(file.sign) - 1 if file.sign and file.sign.isdecimal() else 2
    return 0 <= column < len(row.fields) and file.is_tie_value(row.fields[column])


def is_header_row(file: NetworkFile, row: Row) -> bool:
    """Return True if `row` has the configured column names, or conventional names for source and target."""
    configured = [name for name in (file.source, file.target, file.sign, file.wave) if name and not name.isdecimal()]
    if configured and all(find_column(row.fields, [name]) is not None for name in configured):
        return True
    has_endpoints = None not in (find_column(row.fields, _SOURCE_NAMES), find_column(row.fields, _TARGET_NAMES))
    return has_endpoints and not _is_tie_row(file, row)


def _find_first_tie(file: NetworkFile, rows: list[Row]) -> int:
    """Return the index of the first data row, in a file that has no recognized header."""
    first = next((index for index, row in enumerate(rows) if _is_tie_row(file, row)), None)
    if first is None:
        hint = "Name other columns with 'source', 'target' and 'sign', and map other values with 'codes'"
        line = rows[0].line if rows else 1
        raise StudyError(f"{file.filename}, line {line}: expected rows of source, target and sign. {hint}")
    agents = {name for row in rows[first + 1 :] for name in row.fields[:2]}
    has_numeric_ids = all(name.isdecimal() for name in agents)

    def is_title_row(row: Row) -> bool:
        # A title names no agent of the rows below, but may parse as a tie, as "Class survey 2024" does.
        if agents & set(row.fields[:2]) or (len(row.fields) > 1 and "".join(row.fields[:2]).isdecimal()):
            return False
        ends_in_year = len(row.fields) == 3 and bool(_YEAR.fullmatch(row.fields[2]))
        return not _is_tie_row(file, row) or has_numeric_ids or ends_in_year

    return next((index for index, row in enumerate(rows[: first + 1]) if not is_title_row(row)), first + 1)


def _find_commented_header(file: NetworkFile, sheet: Sheet, first_row: Row) -> Row | None:
    """Return the last comment above `first_row` that has a name for each of its columns."""
    for line in reversed([line for line in sheet.comments if line < first_row.line][-MAX_TITLE_ROWS:]):
        text = sheet.comments[line].lstrip("#%/ \t")
        for row in parse_delimited_text(file.filename, text, min_columns=3, strict=False).rows:
            has_names = is_header_row(file, row) or find_column(row.fields[2:], _SIGN_COLUMN_NAMES) is not None
            if has_names and len(row.fields) == len(first_row.fields):
                return Row(line, row.fields)
    return None


def _has_row_numbers(header: Row, rows: list[Row]) -> bool:
    """Detect the first column of R's write.table, which numbers the rows and has no name."""
    numbers = {row.fields[0] for row in rows if len(row.fields) > len(header.fields) and row.fields[0].isdecimal()}
    return len(header.fields) >= 3 and len(numbers) == len(rows)


def _has_column_numbers(rows: list[Row]) -> bool:
    """Detect pandas' default header 0, 1, 2. As a tie, its 2 would be the only value other than -1, 0 and 1."""
    is_numbered = len(rows) > 1 and rows[0].fields[:3] == ["0", "1", "2"]
    return is_numbered and all(parse_number("".join(row.fields[2:3])) in (-1, 0, 1) for row in rows[1:])


def _split_header(file: NetworkFile, sheet: Sheet) -> tuple[Row, list[Row]]:
    """Return the header, which has no fields if the file has none, and the data rows. Titles are dropped."""
    rows = sheet.rows[1:] if not file.codes and _has_column_numbers(sheet.rows) else sheet.rows
    header_index = next((index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if is_header_row(file, row)), None)
    if header_index is None and rows and (comment := _find_commented_header(file, sheet, rows[0])):
        return comment, rows
    start = _find_first_tie(file, rows) if header_index is None else header_index + 1
    if not (data_rows := rows[start:]):
        raise StudyError(f"{file.filename} needs at least 3 agents and a tie")
    no_header = Row(data_rows[0].line, [])
    header = rows[start - 1] if start else no_header
    # A title such as "Class survey 2024" contains a number, and column names do not.
    if header_index is None and any(file.is_tie_value(field) for field in header.fields) and all(header.fields):
        return no_header, data_rows
    if _has_row_numbers(header, data_rows):
        return Row(header.line, ["", *header.fields]), data_rows
    is_header = header_index is not None or len(header.fields) == len(data_rows[0].fields)
    return header if is_header else no_header, data_rows


def _find_columns(file: NetworkFile, header_row: Row, rows: list[Row]) -> tuple[int, int, int, int | None]:
    """Return the source, target, sign and time columns, from the config, else the header, else their position."""
    header, location = header_row.fields, f"{file.filename}, line {header_row.line}"
    width = len(header) or max(len(row.fields) for row in rows)
    source, target = (find_column(header, names) for names in (_SOURCE_NAMES, _TARGET_NAMES))
    if file.source:
        source, target = (_get_configured_column(file, key, header, width) for key in ("source", "target"))
    sign, time = find_sign_column(file, header, location, width), find_time_column(file, header, width)
    if source is None or target is None:
        if len(header) > 3 and (not header[0] or (sign != 2 and not (file.wave and {sign, time} == {2, 3}))):
            hint = "Name them with 'source', 'target' and 'sign'. A matrix needs the same labels on both sides"
            raise StudyError(f"{location}: cannot tell which columns hold the ties. {hint}")
        source, target = [column for column in range(max(width, 3)) if column != sign][:2]
    if sign is None:
        assigned = (source, target, time if file.wave else None)
        unassigned = [column for column in range(width) if column not in assigned and (not header or header[column])]
        if not unassigned:
            raise StudyError(f"{location}: there is no sign column. Each tie needs a source, a target and a sign")
        if header and len(unassigned) > 1:
            candidates = " or ".join(header[column] for column in unassigned)
            raise StudyError(f"{location}: the sign column could be {candidates}. Set 'sign: COLUMN'")
        sign = unassigned[0]
    used = [source, target, sign, *([time] if file.wave else [])]
    if len(set(used)) < len(used):
        raise StudyError(f"{location}: 'source', 'target', 'sign' and 'wave' must be different columns")
    return source, target, sign, None if time == sign else time


def _parse_konect_direction(file: NetworkFile, sheet: Sheet) -> bool | None:
    """Return whether KONECT's first line declares a directed network, or None if there is no such line."""
    match = re.match(r"%\s*(sym|asym|bip)\b", sheet.comments.get(1, ""))
    if match and match[1] == "bip":
        raise StudyError(f"{file.filename} is a two-mode network ('% bip'). Ties must lie within one set of agents")
    return match[1] == "asym" if match else None


def _is_split_decimal(value: str, next_field: str, has_extra_field: bool) -> bool:
    """Detect a number such as -0,5 that a comma separator has split into a neutral tie and an extra field."""
    is_zero = value == "-0" or (value == "0" and has_extra_field and not _YEAR.fullmatch(next_field))
    return is_zero and bool(re.fullmatch(r"\d{1,6}", next_field))


def _reject_numeric_cells(file: NetworkFile, rows: list[Row], endpoints: tuple[int, int]) -> None:
    """Raise StudyError if an agent is a number such as -1 or 0.42, which suggests a malformed matrix."""
    lines = {fields[column]: line for line, fields in reversed(rows) for column in endpoints if column < len(fields)}
    if name := min(filter(is_negative_or_fraction, lines), key=lines.__getitem__, default=None):
        hint = "If it is one, add 'layout: edges'. A matrix must be square, numeric, and labelled alike on both sides"
        raise StudyError(f"{file.filename}, line {lines[name]}: '{name}' is not a likely agent name. {hint}")


def read_edge_list(file: NetworkFile, sheet: Sheet) -> EdgeListing:
    """Convert each data row of `sheet` to an edge."""
    konect_directed = _parse_konect_direction(file, sheet)
    header_row, rows = _split_header(file, sheet)
    header = header_row.fields
    source_column, target_column, sign_column, time_column = _find_columns(file, header_row, rows)
    # Gephi's Type column says whether a tie is directed.
    indices = source_column, target_column, sign_column, find_column(header, ["type"]), time_column
    if not file.layout and not file.source and find_column(header, _SOURCE_NAMES) is None:
        _reject_numeric_cells(file, rows, (source_column, target_column))
    comment_prefixes = {re.split(r"[\s,;|]", comment)[0] for comment in sheet.comments.values()} - {"#", "%"}
    has_numbered_columns = any(name and name.isdecimal() for name in (file.sign, file.wave))
    expected_width = len(header) or (float("inf") if has_numbered_columns else 3)
    edges = []
    for line, fields in rows:
        cells: dict[int | None, str] = dict(enumerate(fields))
        source, target, value, edge_type, wave = (cells.get(column, "") for column in indices)
        location, next_field = f"{file.filename}, line {line}", cells.get(sign_column + 1, "")
        if sheet.separator == "," and _is_split_decimal(value, next_field, len(fields) > expected_width):
            raise StudyError(f"{location}: {value},{next_field} may have a decimal comma. Use ';', or add a header")
        if not file.sign and edge_type.lower() in SIGN_WORDS and parse_sign(edge_type) != parse_sign(value):
            raise StudyError(f"{location}: the type '{edge_type}' contradicts the sign {value}. Set 'sign: COLUMN'")
        if target in comment_prefixes:
            raise StudyError(f"{location}: a row that starts with {target} is read as a comment. Quote the name")
        directed = _GEPHI_IS_DIRECTED.get(edge_type.lower(), konect_directed)
        edges.append(Edge(f"line {line}", source, target, value, directed, wave))
    # A third and last column that holds only 1 can only mean that every tie is positive.
    has_only_ones = not header and all(len(row.fields) == 3 and parse_number(row.fields[2]) == 1 for row in rows)
    names = {column: name for column, name in enumerate(header) if name}
    sign_name = names.get(sign_column, str(sign_column + 1))
    is_sign_column = bool(file.sign) or sign_name.lower() == "sign" or has_only_ones
    time_name = None if time_column is None else names.get(time_column, str(time_column + 1))
    return EdgeListing(file.filename, edges, [], f"the column '{sign_name}'", is_sign_column, time_name)
