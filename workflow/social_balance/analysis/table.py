"""Defines tidy tables, whose CSV files are safe to open in a spreadsheet, and the measures that compute them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal

from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.parameters import add_parameter_columns
from social_balance.config.entries.surrogate import list_surrogates
from social_balance.config.schema import Study
from social_balance.config.work_items import Probe, Setting
from social_balance.utils.files import write_atomically

type Columns = dict[str, type]  # each type is str, int, float or bool
type TableRow = Mapping[str, Any]
type Rows = pl.DataFrame | Iterable[TableRow] | Iterable[pl.DataFrame]

SETTING = list(Setting._fields)
PER_SETTING: Columns = dict.fromkeys(SETTING, str)
PER_RUN: Columns = PER_SETTING | {"seed": int, "run": int}

_DECIMALS = 6
# A spreadsheet evaluates text with this prefix as a formula, unless an apostrophe precedes it. Text that already has
# such apostrophes gets one more, so that reading a file back is lossless.
_FORMULA_PREFIX = r"'*(?:\s*[=+\-@]|[\t\r])"


def define_columns(dtype: type, names: str) -> Columns:
    """Declare several columns of one type, as in `define_columns(int, "runs balanced")`."""
    return dict.fromkeys(names.split(), dtype)


def escape_formulas() -> pl.Expr:
    """Return an expression for all string columns, with an apostrophe before any value that looks like a formula."""
    return pl.col(pl.String).str.replace(f"^({_FORMULA_PREFIX})", "'$1")


def compute_percent(numerator: str | pl.Expr, denominator: str | pl.Expr) -> pl.Expr:
    """Return an expression for 100 * numerator / denominator, which is null if the denominator is 0."""
    numerator, denominator = (pl.col(term) if isinstance(term, str) else term for term in (numerator, denominator))
    return pl.when(denominator > 0).then(100 * numerator / denominator)


@dataclass(frozen=True)
class Table:
    """The name and the typed columns of one CSV file."""

    name: str
    columns: Columns
    title: str | None = None  # a table with a title is also rendered as Markdown and LaTeX, and shown in the report
    allow_extra_columns: bool = False  # whether undeclared string columns may follow

    def get_path(self, directory: Path) -> Path:
        return directory / f"{self.name}.csv"

    def build_frame(self, data: Rows) -> pl.DataFrame:
        """Return `data` with this table's columns and types. A column that a mapping lacks is null."""
        return pl.concat(list(self._iter_frames(data)) or [pl.DataFrame(schema=self.columns)])

    def _iter_frames(self, data: Rows) -> Iterator[pl.DataFrame]:
        """Yield `data` as frames with this table's schema. Consecutive mappings become one frame."""
        items: Iterable[Any] = [data] if isinstance(data, pl.DataFrame) else data
        for are_mappings, group in groupby(items, lambda item: isinstance(item, Mapping)):
            for chunk in [self._convert_mappings(list(group))] if are_mappings else group:
                casts = (pl.col(name).cast(dtype) for name, dtype in self._get_schema(chunk.columns).items())
                yield chunk.select(casts).fill_nan(None)

    def _get_schema(self, names: Iterable[str]) -> Columns:
        return self.columns | {name: str for name in names if self.allow_extra_columns and name not in self.columns}

    def _convert_mappings(self, mappings: list[TableRow]) -> pl.DataFrame:
        names = dict.fromkeys(name for row in mappings for name in row)
        schema = self._get_schema(names)
        if unknown := names.keys() - schema:
            raise KeyError(f"The table '{self.name}' has no column '{min(unknown)}'. Declare it in the Table's columns")
        columns: dict[str, list[Any]] = {}
        for name, dtype in schema.items():
            columns[name] = [None if (value := row.get(name)) is None else dtype(value) for row in mappings]
        return pl.DataFrame(columns, schema)

    def write(self, data: Rows, directory: Path, study: Study | None = None) -> None:
        """Write the CSV file atomically. Frames are written one at a time, so the table need not fit in memory.

        With `study`, the parameters that it varies follow as further columns, and so does a label for surrogates.
        """
        formatting, chunks = (escape_formulas(), pl.col(pl.Float64).round(_DECIMALS)), self._iter_frames(data)
        imitated = list_surrogates(study) if study else {}
        with write_atomically(self.get_path(directory)) as temporary_path, temporary_path.open("wb") as file:
            for index, chunk in enumerate(chain([next(chunks, self.build_frame([]))], chunks)):
                rows = add_parameter_columns(chunk, study, with_models=self.name == "scaling") if study else chunk
                if imitated and "model" in self.columns and not self.allow_extra_columns:
                    rows = rows.with_columns(surrogate_of=pl.col("model").replace_strict(imitated, default=None))
                rows.with_columns(formatting).write_csv(file, include_header=not index)

    def read(self, directory: Path) -> pl.DataFrame:
        """Read the CSV file with the declared types, and undo `escape_formulas`."""
        strings = pl.scan_csv(self.get_path(directory), glob=False, infer_schema=False)

        def parse_column(name: str) -> pl.Expr:
            if (dtype := self.columns.get(name, str)) is str:
                return pl.col(name).str.replace(f"^'({_FORMULA_PREFIX})", "$1")
            return pl.col(name) == "true" if dtype is bool else pl.col(name).cast(dtype)

        return strings.select(map(parse_column, strings.collect_schema())).collect(engine="streaming")


Target = Literal["tables", "exact", "audit", "drivers", "robustness"]


def is_always_applicable(study: Study) -> bool:
    return True


@dataclass(frozen=True)
class Measure:
    """One step from a study's results to tidy tables.

    Attributes:
        name: The name of its Snakemake rule, job command and log.
        function: Takes one argument per entry of `inputs`, and returns the rows of each of `tables` by table name.
        tables: The tables that it writes.
        inputs: Each is "study" (the `Study`), "paths", "cells" or "probes" (their `Results`), or the name of an
            earlier measure's table (a polars frame). Under the `partial` target, some cells are missing.
        target: The Snakemake target that requests it.
        is_applicable: Returns a true value if the study has anything to measure. If not, no job is started.
    """

    name: str
    function: Callable[..., Mapping[str, Rows]]
    tables: Sequence[Table]
    inputs: Sequence[str] = ("cells",)
    target: Target = "tables"
    is_applicable: Callable[[Study], object] = is_always_applicable

    def list_probes(self, study: Study) -> list[Probe]:
        """Return the probes that it reads. For a study without triads, only the `exact` target requests any."""
        return study.list_probes() if "probes" in self.inputs and (study.has_exact or self.target == "exact") else []
