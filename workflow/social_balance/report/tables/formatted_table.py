"""A table of plain-text cells: its rendering as Markdown, LaTeX and CSV, and fitting it to the width of a page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, batched, groupby
from pathlib import Path

import polars as pl

from social_balance.analysis.table import SETTING, escape_formulas
from social_balance.report.labels import MISSING_VALUE, format_size
from social_balance.report.tables.latex_escaping import FALLBACK_MACRO, escape_latex
from social_balance.utils.files import write_atomically

_ROWS_PER_LATEX_PAGE = 32
_NUMBER = r"([+−-]?\d+(?:\.\d+)?(?:e[+-]\d+)?)"
_NUMBER_WITH_INTERVAL = re.compile(rf"{_NUMBER}(?: \({_NUMBER} to {_NUMBER}\))?")


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", " ".join(text.split()))


def _convert_signed_column(cells: list[str], escaped: list[str]) -> list[list[str | None]]:
    """Convert cells such as "+3.2 (−1.0 to +7.4)" to plain numbers, with two more columns for any interval bounds.

    `escaped` is the column's label and its `cells`, guarded against formulas. Each returned column starts with a label.
    """
    label, *texts = escaped
    matches = list(map(_NUMBER_WITH_INTERVAL.fullmatch, cells))
    if not any(match and re.search("[+−(-]", match[0]) for match in matches):
        return [[*escaped]]
    rows: list[list[str | None]] = [[label, f"{label}, low", f"{label}, high"]]
    for match, text in zip(matches, texts, strict=True):
        numbers = match and [number and number.replace("−", "-").lstrip("+") for number in match.groups()]
        rows.append(numbers or [None if text == MISSING_VALUE else text, None, None])
    return [list(column) for column in zip(*rows, strict=True) if any(column[1:])]


@dataclass
class FormattedTable:
    """A table for display. Every cell is plain text, which each renderer escapes."""

    title: str
    columns: list[tuple[str, ...]]  # each column's labels, one per header level
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    text_columns: int = 1  # the number of leading columns that identify a row; they are left-aligned

    @property
    def labels(self) -> list[str]:
        """Each column's labels on one line."""
        return [" ".join(column) for column in self.columns]

    def get_header_rows(self) -> list[list[tuple[str, int]]]:
        """Return, for each header level, its labels with the number of columns that each spans."""
        depth = max(map(len, self.columns))
        columns = [("",) * (depth - len(column)) + column for column in self.columns]
        groups = (groupby(column[:level] for column in columns) for level in range(1, depth))
        levels = [[(key[-1], len(list(span))) for key, span in level_groups] for level_groups in groups]
        return [*levels, [(column[-1], 1) for column in columns]]

    def render_markdown(self) -> str:
        header, *body = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in [self.labels, *self.rows])
        alignment = "|" + ":--|" * self.text_columns + ":-:|" * (len(self.columns) - self.text_columns)
        grid = ["\n".join([header, alignment, *body])] if body else []
        return "\n\n".join([f"**{_escape_markdown(self.title)}**", *grid, *map(_escape_markdown, self.notes)]) + "\n"

    def render_csv(self) -> str:
        """Render for a spreadsheet: with a byte order mark, numbers as numbers, and no text that runs as a formula."""
        guarded = pl.DataFrame([self.labels, *self.rows], orient="row").select(escape_formulas())
        columns: list[list[str | None]] = []
        for index, column in enumerate(guarded):
            cells = [row[index] for row in self.rows] if index >= self.text_columns else []
            columns += _convert_signed_column(cells, column.to_list())
        return pl.DataFrame(columns, orient="col").write_csv(include_header=False, include_bom=True)

    def render_latex(self) -> str:
        """Render as `table` floats. A float cannot break across pages, so a long table becomes several."""
        first, *others = list(map(list, batched(self.rows, _ROWS_PER_LATEX_PAGE, strict=False))) or [[]]
        continued = (replace(self, title="Continued.", rows=rows, notes=[]) for rows in others)
        floats = "".join(page._render_latex_float() for page in [replace(self, rows=first), *continued])
        macro = FALLBACK_MACRO if r"\unicodeor" in floats else ""
        return "% Needs \\usepackage{booktabs,graphicx}\n" + macro + floats

    def _render_latex_float(self) -> str:
        lines = [r"\begin{table}", r"\centering"]
        if self.rows:
            alignment = "l" * self.text_columns + "c" * (len(self.columns) - self.text_columns)
            lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
            lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
            *group_rows, label_row = self.get_header_rows()
            for row in group_rows:
                cells = (rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(label)}}}" for label, span in row)
                spans = zip(row, accumulate(span for _, span in row), strict=True)
                rules = (rf"\cmidrule(lr){{{end - span + 1}-{end}}}" for (label, span), end in spans if label)
                lines += [" & ".join(cells) + r" \\", "".join(rules)]
            rows = [[label for label, _ in label_row], *self.rows]
            header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in rows)
            lines += [header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"]
        caption = escape_latex(" ".join([self.title, *self.notes]))
        return "\n".join([*lines, rf"\caption{{{caption}}}", r"\end{table}", ""])

    def write_files(self, markdown_path: Path, latex_path: Path) -> None:
        for path, text in ((markdown_path, self.render_markdown()), (latex_path, self.render_latex())):
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")


# All in characters.
_PAGE_WIDTH = 112  # of A4, which is narrower than a desktop window
_COLUMN_GAP = 2
_MAX_WORD_LENGTH = 18  # A longer word may break anywhere. Must match `.long` in page.css.


def _measure_longest_word(text: str) -> int:
    return max(map(len, re.split(r"[ \n]", text)))


def has_long_word(text: str) -> bool:
    return _measure_longest_word(text) > _MAX_WORD_LENGTH


def _measure_columns(table: FormattedTable) -> list[int]:
    """Return each column's width in characters after word wrapping."""
    columns = ([*labels, *(row[index] for row in table.rows)] for index, labels in enumerate(table.columns))
    return [min(max(map(_measure_longest_word, texts)), _MAX_WORD_LENGTH) + _COLUMN_GAP for texts in columns]


def _select_columns(table: FormattedTable, indices: list[int], text_columns: int) -> FormattedTable:
    rows = [[row[index] for index in indices] for row in table.rows]
    return replace(table, columns=[table.columns[index] for index in indices], rows=rows, text_columns=text_columns)


def _fits_page(table: FormattedTable) -> bool:
    return sum(_measure_columns(table)) <= _PAGE_WIDTH


def _drop_constant_columns(table: FormattedTable, axes: Sequence[str]) -> tuple[list[str], FormattedTable]:
    """Drop the key columns of `axes` that have one value. Return phrases with those values, and the table."""
    constants = {}
    for index, (*_, label) in enumerate(table.columns[: table.text_columns]):
        if label.lower() in axes and len({row[index] for row in table.rows}) == 1:
            constants[index] = f"{label.lower()} “{table.rows[0][index]}”"
    remaining = [index for index in range(len(table.columns)) if index not in constants]
    return list(constants.values()), _select_columns(table, remaining, table.text_columns - len(constants))


def _transpose(table: FormattedTable) -> FormattedTable:
    """Exchange rows and columns. The cells of the key columns become the levels of the header."""
    count, labels = table.text_columns, table.labels
    keys = (zip(labels[:count], row, strict=False) for row in table.rows)
    columns = [tuple(format_size(text) if label == "Size" else text for label, text in key) for key in keys]
    rows = [[": ".join(table.columns[index]), *(row[index] for row in table.rows)] for index in range(len(labels))]
    return replace(table, columns=[("",), *(key or ("",) for key in columns)], rows=rows[count:], text_columns=1)


def _split_columns(table: FormattedTable) -> list[FormattedTable]:
    """Split `table` into the fewest and most even tables that fit the page, each of which repeats the key columns."""
    widths = _measure_columns(table)
    # Key columns may take two thirds of the page at most.
    keys = [index for index in range(table.text_columns) if sum(widths[: index + 1]) <= _PAGE_WIDTH * 2 // 3]
    max_width, blocks = _PAGE_WIDTH - sum(widths[: len(keys)]), list[list[int]]()
    # Columns under one top-level header stay together if they fit.
    for _, indices in groupby(range(len(keys), len(widths)), lambda index: table.columns[index][0]):
        group = list(indices)
        blocks += [group] if sum(widths[index] for index in group) <= max_width else [[index] for index in group]

    def fill_pages(width: int) -> list[list[int]]:
        pages: list[list[int]] = [[]]
        for block in blocks:
            if pages[-1] and sum(widths[index] for index in pages[-1] + block) > width:
                pages.append([])
            pages[-1] += block
        return pages

    pages = min(map(fill_pages, range(max_width + 1)), key=len)
    return [_select_columns(table, keys + page, len(keys)) for page in pages]


def fit_to_page(table: FormattedTable) -> tuple[list[str], list[FormattedTable]]:
    """Return phrases with the values that all rows share, and the parts of `table`, each of which fits the page.

    A wide table loses its constant key columns, is then transposed, and is split only if neither suffices.
    """
    for axes in ([], SETTING[1:], SETTING):
        constants, reduced = _drop_constant_columns(table, axes)
        if _fits_page(reduced):
            return constants, [reduced]
    return constants, [transposed] if _fits_page(transposed := _transpose(reduced)) else _split_columns(reduced)
