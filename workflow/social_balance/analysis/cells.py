"""Reads cell files into polars frames and NumPy arrays, and classifies how their runs ended."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.lazy_polars import pl
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting, WorkItem
from social_balance.engines.base import FILTERED, LENGTH
from social_balance.networks.balance import Balance
from social_balance.networks.ties import Indices, Signs, Ties
from social_balance.paths import Paths

# Why an answer without a verdict ended its run, in order of precedence within one iteration. A refusal comes first,
# because a larger max_tokens would not have saved that run.
STOP_REASONS = ("refused", "filtered", "cut")

_NULL_SIGN = 2  # a sentinel next to the signs -1, 0 and 1
_MAX_CHUNK_BYTES = 32_000_000
_ROW_OVERHEAD_BYTES = 100  # in memory, apart from the row's texts, which are dictionary-encoded


def get_stop_reason_index() -> pl.Expr:
    """Return an expression for the index into STOP_REASONS of a row without a verdict."""
    indices = {FILTERED: STOP_REASONS.index("filtered"), LENGTH: STOP_REASONS.index("cut")}
    return pl.col("finish_reason").replace_strict(indices, default=STOP_REASONS.index("refused"), return_dtype=pl.Int8)


def add_missing_columns(rows: pl.LazyFrame, *float_columns: str) -> pl.LazyFrame:
    """Add as nulls the columns that files of earlier releases lack, and any missing `float_columns`."""
    names = ("thinking", "read_by", "doubt", "words", "sign_probability", "messages", *float_columns)
    floats, schema = ("sign_probability", *float_columns), rows.collect_schema()
    missing = (name for name in names if name not in schema)
    return rows.with_columns(pl.lit(None, pl.Float32 if name in floats else pl.String).alias(name) for name in missing)


def scan_cell_files(files: Sequence[Path]) -> pl.LazyFrame:
    """Scan cell files of any mix of releases as one frame with the current columns."""
    schema = add_missing_columns(pl.scan_parquet(files[0], glob=False)).collect_schema()
    return pl.scan_parquet(list(files), glob=False, schema=schema, missing_columns="insert")


def list_triad_sizes(study: Study) -> list[str]:
    """Return the values of the `size` column whose cells run all 64 triad starts."""
    return [str(size) for size in study.grid.size if study.get_initializer(size).is_all_triads]


@lru_cache(8)
def _decode_ties(endpoints: bytes) -> Ties:
    """Build `Ties` from the bytes of a [2, tie] int32 array. Equal networks share one object and its caches."""
    i, j = np.frombuffer(endpoints, np.int32).reshape(2, -1).astype(np.intp)
    return Ties(int(max(i.max(), j.max())) + 1, i, j)


@dataclass(frozen=True)
class CellRuns:
    """The runs of one cell that share their ties. Only a network with waves gives a cell several of these."""

    cell: Cell
    file: Path
    ties: Ties
    run_ids: Indices  # per run, its value in the `run` column
    states: Signs  # [run, t, tie]; valid up to `last_complete_t`
    last_complete_t: Indices  # per run, the last t at which every tie has a sign
    stop_reasons: NDArray[np.str_]  # per run, one of STOP_REASONS, or "" if it finished
    no_verdict_counts: Indices  # per run, the number of updates without a verdict
    row_offsets: Indices  # per run, the index of its first row in the file

    @property
    def finished(self) -> NDArray[np.bool_]:
        """Per run, whether it completed every iteration."""
        return np.asarray(self.last_complete_t == self.states.shape[1] - 1)

    def read_rows(self, run_index: int, *column_names: str) -> pl.DataFrame:
        """Read columns of the cell file for one run, ordered by t and tie."""
        row_count = int(min(self.last_complete_t[run_index] + 2, self.states.shape[1])) * len(self.ties)
        run_rows = pl.scan_parquet(self.file, glob=False).slice(int(self.row_offsets[run_index]), row_count)
        return run_rows.select(column_names).collect()

    @cached_property
    def agent_names(self) -> dict[int, str]:
        """The name of each agent that has a tie, by agent index."""
        first_state = pl.scan_parquet(self.file, glob=False).slice(int(self.row_offsets[0]), len(self.ties))
        endpoints = (first_state.select(columns).unique(columns[0]) for columns in (("i", "source"), ("j", "target")))
        return dict(sorted(row for frame in endpoints for row in frame.collect().rows()))

    def read_model_keys(self) -> NDArray[np.object_]:
        """Return, as [t, agent], the key of each agent's entry, or None if it has no tie.

        Events can change it, identically in every run. The last t is the last that any run reached.
        """
        run_index = int(self.last_complete_t.argmax())
        state_count = int(min(self.last_complete_t[run_index] + 2, self.states.shape[1]))
        model_keys = np.full((state_count, self.ties.agent_count), None)
        for agents, column in ((self.ties.i, "kind"), (self.ties.j, "target_kind")):
            present, first_ties = np.unique(agents, return_index=True)
            rows = (np.arange(state_count)[:, None] * len(self.ties) + first_ties).ravel()
            keys = self.read_rows(run_index, column)[column].gather(rows).to_numpy()
            model_keys[:, present] = keys.reshape(state_count, -1)
        return model_keys

    def build_frame(self, **data: Any) -> pl.DataFrame:
        """Build a frame of the cell's setting and seed, followed by the columns in `data`."""
        row_count = len(next(iter(data.values())))
        cell_columns = {axis: [value] * row_count for axis, value in self.cell._asdict().items()}
        return pl.DataFrame(cell_columns | data, nan_to_null=True)


def _read_stop_reasons(file: Path, run_count: int) -> NDArray[np.str_]:
    """Return each run's entry of STOP_REASONS, or "" if it finished."""
    final_rows = pl.scan_parquet(file, glob=False).filter(pl.col("state").is_null())
    run, reason_index = final_rows.group_by("run").agg(get_stop_reason_index().min()).collect()
    indices = np.full(run_count, len(STOP_REASONS))
    indices[run.to_numpy()] = reason_index.to_numpy()
    return np.array([*STOP_REASONS, ""], np.str_).take(indices)


def _iter_sign_columns(file: Path) -> Iterator[tuple[NDArray[Any], ...]]:
    """Yield for each row group the arrays that `read_runs` needs, which omit the repeated endpoints.

    pyarrow opens a small file five times as fast as polars.
    """
    from pyarrow import OSFile, parquet

    with OSFile(str(file)) as source:
        reader = parquet.ParquetFile(source, pre_buffer=False)
        for index in range(reader.num_row_groups):
            rows = reader.read_row_group(index, ["run", "t", "i", "j", "sign", "state"], use_threads=False)
            run, t, i, j, sign, state = (column.fill_null(_NULL_SIGN).to_numpy() for column in pl.DataFrame(rows))
            is_start, is_null = t == 0, state == _NULL_SIGN
            starts = np.column_stack([run[is_start], i[is_start], j[is_start]]).astype(np.int32, copy=False)
            yield run, np.where(is_null, 0, state), starts, run[is_null], run[sign == _NULL_SIGN]


@dataclass(frozen=True)
class Results:
    """A study and the files of its finished cells, or of its finished probes."""

    study: Study
    files: Mapping[WorkItem, Path]

    @classmethod
    def locate_files(cls, study: Study, paths: Paths, items: Iterable[WorkItem]) -> Results:
        return cls(study, {item: paths.results / item.path for item in items})

    def list_cells(self) -> list[Cell]:
        return [item for item in self.files if isinstance(item, Cell)]

    def group_distinct_cells(self) -> dict[Setting, list[Cell]]:
        """Return each setting's cells. Where the seeds are copies of each other, only the first is included."""
        groups = {setting: list(group) for setting, group in groupby(self.list_cells(), lambda cell: cell.setting)}
        return {key: group[:1] if self.study.is_seed_independent(key) else group for key, group in groups.items()}

    def list_distinct_cells(self) -> list[Cell]:
        return [cell for group in self.group_distinct_cells().values() for cell in group]

    def group_files_by_setting(self) -> dict[Setting, list[Path]]:
        groups: dict[Setting, list[Path]] = {}
        for item, file in self.files.items():
            groups.setdefault(item.setting, []).append(file)
        return groups

    def iter_runs(self) -> Iterator[CellRuns]:
        """Yield the runs of every cell. Cells are read one at a time, so memory does not grow with the study."""
        return (cell_runs for cell in self.list_cells() for cell_runs in self.read_runs(cell))

    def read_runs(self, cell: Cell) -> list[CellRuns]:
        """Read the states of one cell's runs, grouping consecutive runs that have the same ties."""
        file, iterations = self.files[cell], self.study.iterations
        run, state, starts, stopped_runs, no_verdict_runs = map(np.concat, zip(*_iter_sign_columns(file), strict=True))
        boundaries = np.arange(run[-1] + 2, dtype=run.dtype)
        offsets, start_offsets = run.searchsorted(boundaries), starts[:, 0].searchsorted(boundaries)
        state_counts, run_count = np.diff(offsets) // np.diff(start_offsets), len(offsets) - 1
        last_t = state_counts - 1 - (np.bincount(stopped_runs, minlength=run_count) > 0)
        reasons = _read_stop_reasons(file, run_count) if len(stopped_runs) else np.full(run_count, "")
        missing_counts = np.bincount(no_verdict_runs, minlength=run_count)

        groups = []
        for key, group in groupby(range(run_count), lambda n: starts[slice(*start_offsets[n : n + 2]), 1:].T.tobytes()):
            ties, ids = _decode_ties(key), np.array(list(group))
            states = np.zeros((len(ids), iterations + 1, len(ties)), np.int8)
            is_reached = np.arange(iterations + 1) < state_counts[ids, None]
            states[is_reached] = state[offsets[ids[0]] : offsets[ids[-1] + 1]].reshape(-1, len(ties))
            per_run = last_t[ids], reasons[ids], missing_counts[ids], offsets[ids]
            groups.append(CellRuns(cell, file, ties, ids, states, *per_run))
        return groups


def scan_chunks(files: Iterable[Path]) -> Iterator[pl.LazyFrame]:
    """Yield every row once, in chunks of bounded size and in unspecified order.

    Small files are combined, and a large one is split by row group. polars' streaming engine is not used, because it
    holds at least one chunk per core.
    """
    from pyarrow.parquet import read_metadata

    pending_files: list[Path] = []
    pending_bytes = 0
    for file in files:
        metadata = read_metadata(file)
        row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        file_bytes = sum(group.total_byte_size + _ROW_OVERHEAD_BYTES * group.num_rows for group in row_groups)
        if file_bytes > _MAX_CHUNK_BYTES:
            row_counts = [group.num_rows for group in row_groups]
            offsets = accumulate(row_counts[:-1], initial=0)
            yield from map(scan_cell_files([file]).slice, offsets, row_counts, strict=True)
            continue
        if pending_bytes + file_bytes > _MAX_CHUNK_BYTES:
            yield scan_cell_files(pending_files)
            pending_files, pending_bytes = [], 0
        pending_files.append(file)
        pending_bytes += file_bytes
    if pending_files:
        yield scan_cell_files(pending_files)


def get_outcome_names(cell_runs: CellRuns, final_balance: Balance) -> list[str]:
    """Return each run's value of the `outcome` column. `final_balance` classifies each run's last state."""
    conditions = [~cell_runs.finished, final_balance.structural, final_balance.balanced]
    return list(np.select(conditions, [cell_runs.stop_reasons, "structural", "clustering"], "unbalanced").tolist())


def count_stopped_runs() -> pl.Expr:
    """Return an expression for the number of a setting's runs that ended early, for any reason."""
    return pl.sum_horizontal(STOP_REASONS)


def has_rate() -> pl.Expr:
    """Return an expression for whether a setting has a finished run and an update with a verdict."""
    return (count_stopped_runs() < pl.col("runs")) & (pl.col("no_verdict") < pl.col("updates"))
