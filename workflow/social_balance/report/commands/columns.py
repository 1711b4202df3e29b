"""Aligns rows of text in columns for a terminal."""

from collections.abc import Sequence


def format_columns(rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """Return `rows` as indented lines, with the first `text_columns` aligned left and the others right."""
    cells = [[" ".join(str(value).split()) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    specs = [f"{'<' if index < text_columns else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join(f"  {'  '.join(map(format, row, specs, strict=True))}".rstrip() for row in cells)
