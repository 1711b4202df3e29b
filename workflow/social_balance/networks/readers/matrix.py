"""Detects and reads an adjacency matrix, in which each row holds one agent's outgoing ties."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from social_balance.exceptions import StudyError
from social_balance.networks.names import make_name_key, normalize_name
from social_balance.networks.readers.base import NO_TIE, Edge, EdgeListing, NetworkFile
from social_balance.networks.readers.edge_list import MAX_TITLE_ROWS, is_header_row
from social_balance.networks.readers.values import MISSING_VALUES, is_negative_or_fraction, parse_number
from social_balance.networks.ties import TRIAD_SIZE, check_size
from social_balance.utils.spreadsheets import Row

_PLACEHOLDER_CELLS = (*MISSING_VALUES, "x", "\N{EM DASH}")
_LAYOUT_HINT = "add 'layout: matrix' or 'layout: edges'"


class Matrix(NamedTuple):
    rows: list[Row]  # without their labels
    sources: list[str]  # the agent of each row
    targets: list[str]  # the agent of each column

    def get_diagonal(self, file: NetworkFile) -> set[str]:
        """Return the distinct diagonal values, with "0" for every form of zero and every code for an absent tie."""
        column = {agent: index for index, agent in enumerate(self.targets)}
        cells = {"".join(row.fields[column[agent] :][:1]) for agent, row in zip(self.sources, self.rows, strict=True)}
        zeros = {cell for cell in cells if parse_number(cell) == 0 or NO_TIE in file.get_meanings(cell)}
        return {"0" if cell in zeros else normalize_name(cell) for cell in cells}


def _make_label_key(label: str) -> str:
    """Undo R's column naming, which turns the agent 7 into V7 or X7, and "Ann Lee" into Ann.Lee."""
    return re.sub(r"^[vx](?=\d+$)", "", make_name_key(label)).replace(".", " ")


def _drop_row_labels(rows: list[Row]) -> list[Row]:
    return [Row(line, fields[1:]) for line, fields in rows]


def _match_labelled_matrix(file: NetworkFile, header: Row, rows: list[Row]) -> Matrix | None:
    """Return the matrix if `header` and the first column of `rows` name the same agents, in any order."""
    size = len(rows)
    if len(header.fields) not in (size, size + 1) or any(len(row.fields) > size + 1 for row in rows):
        return None
    sources = [row.fields[0] for row in rows]
    agent_by_key = {_make_label_key(name): name for name in sources}
    column_keys = [_make_label_key(field) for field in header.fields[-size:]]
    if len(agent_by_key) < size or set(column_keys) != set(agent_by_key) or any(map(is_negative_or_fraction, sources)):
        return None
    matrix = Matrix(_drop_row_labels(rows), sources, [agent_by_key[key] for key in column_keys])
    if parse_number(header.fields[0]) is None:
        return matrix
    # A numeric header could also be a tie, or the first row of an unlabelled symmetric matrix.
    has_constant_diagonal = len(matrix.get_diagonal(file)) == 1
    if len(header.fields) == size:
        return matrix if has_constant_diagonal and any(len(row.fields) > size for row in rows) else None
    if has_constant_diagonal and not file.layout:
        hint = f"If they are labels, leave the first cell empty. Otherwise {_LAYOUT_HINT}"
        raise StudyError(f"{file.filename}, line {header.line}: these numbers could be labels or ties. {hint}")
    return None


def _get_column_labels(file: NetworkFile, rows_above: list[Row], size: int) -> list[str] | None:
    """Return the labels in the last of `rows_above`, or 0, 1, ... if it is a title. Return None if it holds data."""
    fields = rows_above[-1].fields if rows_above else []
    zero_based, one_based = ([str(index + offset) for index in range(size)] for offset in (0, 1))
    if fields in (zero_based, one_based):
        return fields
    if len(fields) >= size and any(file.is_tie_value(field) for field in fields[1:]):
        return None
    return fields if len(set(fields)) == len(fields) == size else zero_based


def _iter_square_candidates(file: NetworkFile, rows: list[Row]) -> Iterator[Matrix]:
    """Yield each way to read `rows`, below any titles, as a square with labels on at most one side."""
    for start in range(min(MAX_TITLE_ROWS, len(rows) - TRIAD_SIZE + 1)):
        size, width = len(rows) - start, len(rows[start].fields)
        # The last row is one field short if the diagonal is empty.
        if width not in (size, size + 1) or width - len(rows[-1].fields) not in (0, 1):
            continue
        body, labels = rows[start:], _get_column_labels(file, rows[:start], size)
        if labels is None or any(len(row.fields) != width for row in body[:-1]):
            continue
        row_labels = [row.fields[0] for row in body]
        has_header = start > 0 and len(rows[start - 1].fields) >= size
        if width == size:
            yield Matrix(body, labels, labels)
        elif len(set(row_labels)) == size and parse_number(row_labels[0]) is None and not has_header:
            yield Matrix(_drop_row_labels(body), row_labels, row_labels)


def _is_matrix(file: NetworkFile, candidate: Matrix) -> bool:
    """Distinguish a matrix from a short edge list with numeric ids, which can also be square."""
    cells = {field for row in candidate.rows for field in row.fields}
    if not all(cell.lower() in _PLACEHOLDER_CELLS or file.is_tie_value(cell) for cell in cells):
        return False
    endpoints, diagonal = [row.fields[:2] for row in candidate.rows], candidate.get_diagonal(file)
    if file.layout or any(is_negative_or_fraction(field) for pair in endpoints for field in pair):
        return True
    if not all(len(set(pair)) == 2 and all(normalize_name(field).isdecimal() for field in pair) for pair in endpoints):
        return len(diagonal) == 1
    # The codes of an edge list would not also cover its agent ids.
    if diagonal == {"0"} and not (file.codes and all(file.get_meanings(cell) for cell in cells - {"0"})):
        raise StudyError(f"{file.filename} could be a matrix or an edge list, so {_LAYOUT_HINT}")
    return diagonal == {"0"}


def find_matrix(file: NetworkFile, rows: list[Row]) -> Matrix | None:
    """Return the matrix in `rows`, or None if they are an edge list."""
    if file.source and not file.layout:
        return None
    for index, header in enumerate(rows[:-TRIAD_SIZE][:MAX_TITLE_ROWS]):
        if matrix := _match_labelled_matrix(file, header, rows[index + 1 :]):
            return matrix
    if not file.layout and any(is_header_row(file, row) for row in rows[:MAX_TITLE_ROWS]):
        return None
    matrix = next((square for square in _iter_square_candidates(file, rows) if _is_matrix(file, square)), None)
    if file.layout and not matrix:
        raise StudyError(f"{file.filename} is not a square matrix with the same labels, if any, on rows and columns")
    return matrix


def read_matrix(file: NetworkFile, matrix: Matrix) -> EdgeListing:
    """Convert each off-diagonal cell to an edge. Zero and empty cells are skipped, unless `file.codes` maps them."""
    file.reject_keys("a matrix", "source", "sign", "wave")
    if len(diagonal := matrix.get_diagonal(file)) > 1:
        values = " and ".join(f"'{value}'" for value in sorted(diagonal)[:2])
        raise StudyError(f"{file.filename}: the diagonal has {values}. Self-loops are not allowed, so set it to 0")
    distinct_cells = {field for row in matrix.rows for field in row.fields}
    blanks = {cell for cell in distinct_cells if cell.lower() in MISSING_VALUES or parse_number(cell) == 0}
    skipped = {cell for cell in blanks if not file.get_meanings(cell)}
    cells: dict[tuple[str, str], tuple[int, str]] = {}  # line and value, by source and target
    for source, (line, fields) in zip(matrix.sources, matrix.rows, strict=True):
        for target, value in zip(matrix.targets, fields, strict=False):
            if value not in skipped and source != target:
                cells[source, target] = line, value
        check_size(file.filename, "Keep fewer agents", tie_count=len(cells))
    is_symmetric = all(cells.get(pair[::-1], (0, ""))[1] == value for pair, (_, value) in cells.items())
    # If no tie is reciprocated, as in a triangular matrix, only the config can say whether ties are mutual.
    directed = False if is_symmetric else True if any(pair[::-1] in cells for pair in cells) else None
    edges = [Edge(f"line {line}", *pair, value, directed) for pair, (line, value) in cells.items()]
    return EdgeListing(file.filename, edges, matrix.sources, "the matrix")
