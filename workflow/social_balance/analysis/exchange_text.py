"""Formats the prompt and the answer of one tie update, for the command that the explorer names."""

from pathlib import Path

from social_balance.analysis.cells import scan_cell_files
from social_balance.analysis.lazy_polars import pl
from social_balance.exceptions import StudyError

_HEADINGS = {"system": "System prompt", "prompt": "Prompt", "thinking": "Thinking", "answer": "Answer"}


def format_exchange(cell_file: Path, run: int, t: int, i: int, j: int) -> str:
    """Return the texts behind the tie from agent index `i` to `j`. It needs only `cell_file`, and no config."""
    try:
        rows = scan_cell_files([cell_file]).filter(run=run, t=t, i=i, j=j).select(*_HEADINGS).collect()
    except OSError, pl.exceptions.PolarsError:
        raise StudyError(f"{cell_file} is not a cell file. Run this in the directory that holds results/") from None
    if rows["prompt"].count() == 0:
        raise StudyError(f"{cell_file} has no prompt at run = {run}, t = {t}, i = {i} and j = {j}")
    texts = rows.row(0, named=True)
    return "\n\n".join(f"{heading}:\n{texts[column]}" for column, heading in _HEADINGS.items() if texts[column])
