"""Reads user-supplied tables (networks, personas, corrections) from delimited text or Excel workbooks."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from social_balance.exceptions import StudyError, suggest_choice

MAX_BYTES = 50_000_000  # after decompression
MAX_LINES = 1_000_000
SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)")
_SAMPLE_LENGTH = 50_000  # characters used to detect the separator
_SEPARATORS = ("\t", ";", "|", ",", " ")  # The first wins on equal scores, since a comma may be a decimal mark.
_COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR.pattern})([#%]|//|sep=.\s*$)")


class Row(NamedTuple):
    line: int  # 1-based
    fields: list[str]  # stripped, and without trailing empty fields


class Sheet(NamedTuple):
    """A table from a text file or a workbook."""

    rows: list[Row]  # without empty rows and comments
    comments: dict[int, str]  # by line number
    separator: str | None  # None for a workbook


def _check_limits(path: str, byte_count: int = 0, line_count: int = 0) -> None:
    if byte_count > MAX_BYTES or line_count > MAX_LINES:
        limit = f"{MAX_BYTES // 10**6} MB" if byte_count else f"{MAX_LINES:,} lines"
        raise StudyError(f"{path} exceeds the limit of {limit}. Keep only the rows that are needed")


def read_bytes(path: str) -> bytes:
    """Read a file of up to MAX_BYTES, decompressing it if `path` ends in .gz."""
    try:
        with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise StudyError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    _check_limits(path, byte_count=len(content))
    return content


def read_text(path: str) -> str:
    """Read a UTF-8 file, with or without a byte-order mark, and normalize its line endings."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'") from None


def get_extension(path: str) -> str:
    """Return the lowercase extension that identifies the format, such as "csv" for ties.CSV.gz."""
    return path.lower().removesuffix(".gz").rpartition(".")[2]


def _strip_fields(raw_fields: Iterable[str]) -> list[str]:
    fields = [field.strip() for field in raw_fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _split_rows(path: str, text: str, separator: str, strict: bool) -> Sheet:
    sheet = Sheet([], {}, separator)
    consumed_lines = 0  # by the rows parsed so far

    def iter_lines() -> Iterator[str]:
        for index, line in enumerate(io.StringIO(text)):
            # Only a row's first line can be a comment. Inside a quoted field, # is text.
            if index == consumed_lines and _COMMENT.match(line):
                sheet.comments[index + 1] = line.strip()
                yield "\n"
            else:
                yield line.rstrip(" \n") + "\n"

    reader = csv.reader(iter_lines(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for raw_fields in reader:
            if fields := _strip_fields(raw_fields):
                sheet.rows.append(Row(consumed_lines + 1, fields))
            consumed_lines = reader.line_num
    except csv.Error as error:
        raise StudyError(f"{path}, line {consumed_lines + 1}: {error}. Check for an unclosed quote") from None
    return sheet


def parse_delimited_text(path: str, text: str, min_columns: int, strict: bool = True) -> Sheet:
    """Split `text` at the separator that gives the most rows at least `min_columns` fields.

    `path` is used in error messages. With `strict`, malformed quoting raises StudyError.
    """
    _check_limits(path, line_count=text.count("\n"))

    def score_separator(separator: str) -> float:
        rows = _split_rows(path, text[:_SAMPLE_LENGTH], separator, strict=False).rows
        fraction = sum(len(row.fields) >= min_columns for row in rows) / max(len(rows), 1)
        # Names and titles contain spaces, so a space wins only where no other separator fits.
        return fraction / 2 if separator == " " else fraction

    return _split_rows(path, text, max(_SEPARATORS, key=score_separator), strict)


def _read_workbook(path: str, sheet_name: str | None) -> Sheet:
    import fastexcel

    content = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_limits(path, byte_count=sum(member.file_size for member in archive.infolist()))
        book = fastexcel.read_excel(content)
        sheets = {key: book.load_sheet(key, header_row=None, skip_rows=0, dtypes="string") for key in book.sheet_names}
        names = [name for name, sheet in sheets.items() if sheet.height]
        if sheet_name is None and len(names) != 1:
            hint = f"Set the key 'sheet', or keep only one of: {', '.join(names)}" if names else "Add the table"
            raise StudyError(f"{path} has {len(names)} non-empty sheets. {hint}")
        if sheet_name is not None and sheet_name not in names:
            raise StudyError(f"{path} has no non-empty sheet '{sheet_name}'. {suggest_choice(sheet_name, names)}")
        table = sheets[sheet_name or names[0]].to_polars()
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        raise StudyError(f"Cannot read {path} as an Excel workbook: {error}") from None
    _check_limits(path, line_count=len(table))
    # Excel stores a date as a timestamp at midnight.
    rows = (_strip_fields((cell or "").removesuffix(" 00:00:00") for cell in row) for row in table.iter_rows())
    return Sheet([Row(line, fields) for line, fields in enumerate(rows, 1) if fields], {}, None)


def read_sheet(path: str, min_columns: int, sheet_name: str | None = None) -> Sheet:
    """Read a delimited text file, or a workbook's `sheet_name`, which defaults to its only non-empty sheet."""
    if get_extension(path) == "xlsx":
        return _read_workbook(path, sheet_name)
    return parse_delimited_text(path, read_text(path), min_columns)


def read_records(
    path: str, is_header: Callable[[set[str]], bool], header_hint: str
) -> list[tuple[int, dict[str, str]]]:
    """Return the line of each row below the header, and its fields by lowercase column name.

    The header is the first row whose names satisfy `is_header`. Rows above it and columns without a name are skipped.
    """
    rows = read_sheet(path, min_columns=2).rows
    for index, (header_line, fields) in enumerate(rows):
        if not is_header(set(header := [field.lower() for field in fields])):
            continue
        if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
            raise StudyError(f"{path}, line {header_line}: the column '{duplicates[0]}' occurs twice")
        if long_lines := [line for line, fields in rows[index + 1 :] if len(fields) > len(header)]:
            raise StudyError(f"{path}, line {long_lines[0]}: more fields than the header has. Put text in quotes")
        pairs = ((line, zip_longest(header, fields, fillvalue="")) for line, fields in rows[index + 1 :])
        return [(line, {name: field for name, field in record if name}) for line, record in pairs]
    raise StudyError(f"{path} needs a header with {header_hint}")


def read_columns(path: str, *names: str) -> list[Row]:
    """Return the columns `names` of each row below the header."""
    records = read_records(path, set(names).issubset, f"the columns {' and '.join(names)}")
    return [Row(line, [record[name] for name in names]) for line, record in records]
