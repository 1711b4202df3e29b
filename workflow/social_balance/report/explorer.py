"""Packs the data of the report's interactive explorer into compressed blobs within a byte budget.

Texts are read in chunks, because they may not fit in memory at once. The page decompresses each blob on demand.
"""

import base64
import gzip
import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from social_balance.analysis.cells import CellRuns, Results, get_outcome_names, get_stop_reason_index
from social_balance.analysis.measures.conversation import extract_messages
from social_balance.config.attribute_values import AttributeValues, get_attribute_values
from social_balance.config.entries.base import Event
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import SIGN_NAMES
from social_balance.report.labels import format_setting, group_values, join_with_and

_NO_VERDICT = 2  # a sentinel after the signs -1, 0 and 1; equals NO_VERDICT in labels.js
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def _encode_signs(path: Path) -> str:
    """Return one hexadecimal digit per row of a cell file: verdict + 1 in the high two bits, state + 1 in the low."""
    with pq.ParquetFile(path) as file:
        rows = pl.DataFrame(file.read(["sign", "state"], use_threads=False))
    verdicts, states = (column.fill_null(_NO_VERDICT).to_numpy() + 1 for column in rows)
    return bytes(_HEX_DIGITS.take(4 * verdicts + states)).decode()


def _find_stop_rows(groups: list[CellRuns]) -> dict[int, int]:
    """Map each run that stopped early to the cell file row of the answer that determined its outcome."""
    if all(runs.finished.all() for runs in groups):
        return {}
    rows = pl.scan_parquet(groups[0].file, glob=False).select("run", "state", "finish_reason").with_row_index()
    stop_rows = rows.filter(pl.col("state").is_null()).sort(get_stop_reason_index(), "index")
    return dict(stop_rows.group_by("run", maintain_order=True).agg(pl.first("index")).collect().rows())


def _serialize_runs(runs: CellRuns, network: int, stop_rows: dict[int, int]) -> list[dict[str, Any]]:
    """Return each run's outcome, last iteration and location in the cell file. `network` is the index of `runs`."""
    balance = classify_balance(runs.ties, runs.states[:, -1])
    is_uniform = [runs.finished & balance.all_positive, runs.finished & balance.all_negative]
    outcomes = np.select(is_uniform, ["all_positive", "all_negative"], get_outcome_names(runs, balance)).tolist()
    fields = np.column_stack([runs.run_ids, runs.last_complete_t + ~runs.finished, runs.row_offsets]).tolist()
    return [
        {"outcome": outcome, "lastT": last_t, "firstRow": first_row, "stopRow": stop_rows.get(run), "network": network}
        for outcome, (run, last_t, first_row) in zip(outcomes, fields, strict=True)
    ]


def _serialize_attribute(attribute: AttributeValues) -> dict[str, Any]:
    """Return the attribute with one entry of `periods` for the start and for each later state in which it changes."""
    name, labels, codes, is_public = attribute
    has_changed = np.r_[True, (np.diff(codes, axis=0) | np.diff(is_public, axis=0)).any(axis=1)]
    periods = [
        {"t": t, "codes": codes[t].tolist(), "isPublic": is_public[t].tolist()}
        for t in np.flatnonzero(has_changed).tolist()
    ]
    return {"name": name, "labels": labels, "periods": periods}


def _describe_event(event: Event) -> str:
    """Return a sentence that the explorer shows in the iteration of `event`."""
    if event.pair:
        change = "flipped" if event.sign is None else f"set to {SIGN_NAMES[event.sign]}"
        return f"The ties between agents {' and '.join(event.pair)} were {change}."
    if event.becomes:
        return f"From the next iteration, {event.becomes} answers for agent {event.agent}."
    clause = event.describe_attribute_change()
    return f"{clause[0].upper()}{clause[1:]}."


def _serialize_cell(study: Study, groups: list[CellRuns], stop_rows: dict[int, int]) -> dict[str, Any]:
    """Return the "signs" part of the cell that `groups` belong to. Signs and texts are addressed by cell file row."""
    cell = groups[0].cell
    names, is_mix = study.get_initializer(cell.size).get_agent_names(), len(study.get_members(cell.model)) > 1
    model_configs = {}
    for model_key, config in study.get_model_members(cell.model).items():
        labels = list(map(load_prompt_templates(config.prompt, cell.interaction).get_label, range(len(names))))
        model_configs[model_key] = {"labels": labels, "judge": config.named_judge or model_key, "memory": config.memory}
    return {
        "path": cell.path,
        "model": cell.model,
        "isConversation": study.has_conversation(cell.setting),
        "iterations": study.iterations,
        "names": names,
        "attributes": list(map(_serialize_attribute, get_attribute_values(study, cell))),
        "events": [{"t": event.at, "text": _describe_event(event)} for event in study.models[cell.model].events],
        "waves": [wave.name for wave in study.get_initializer(cell.size).get_wave_transitions()],
        "modelConfigs": model_configs,
        "networks": [
            {
                "i": runs.ties.i.tolist(),
                "j": runs.ties.j.tolist(),
                "models": runs.read_model_keys().tolist() if is_mix else None,
            }
            for runs in groups
        ],
        "runs": [run for index, runs in enumerate(groups) for run in _serialize_runs(runs, index, stop_rows)],
        "encodedSigns": _encode_signs(groups[0].file),
    }


# The cell file columns of each part, in descending order of priority.
COLUMNS_BY_PART = {
    "transcript": ["messages"],
    "answers": ["answer", "finish_reason", "read_by", "doubt", "words"],
    "prompts": ["prompt", "system"],
    "thinking": ["thinking"],
}
_MAX_CHUNK_ROWS = 5000  # each of the paper's cells fits in one chunk
_MAX_CHUNK_BYTES = 20_000_000
_MAX_ROW_GROUP_BYTES = 200_000_000  # uncompressed; a larger part is skipped


def _convert_to_list(integers: pa.Array) -> list[int]:
    """Convert through DLPack, because `to_numpy` imports pandas, which takes longer than packing a small study."""
    return list(np.from_dlpack(integers).tolist())


def _encode_column(texts: pa.Array, split_lines: bool = False) -> dict[str, Any]:
    """Dictionary-encode `texts`: `indices` has each row's index among the distinct texts.

    With `split_lines`, the distinct texts are also dictionary-encoded by line, and `offsets` delimits the lines of
    each. That is much smaller for prompts, which are long and share most lines.
    """
    encoded = texts.dictionary_encode(null_encoding="encode")
    indices = _convert_to_list(encoded.indices)
    if not split_lines:
        return {"values": encoded.dictionary.to_pylist(), "indices": indices}
    lines = pc.split_pattern(encoded.dictionary, "\n")
    return {"lines": _encode_column(lines.flatten()), "offsets": _convert_to_list(lines.offsets), "indices": indices}


def _get_row_group_sizes(file: pq.ParquetFile, part: str) -> list[int]:
    """Return the uncompressed size of `part` in each row group, in bytes."""
    columns = list(map(file.metadata.schema.names.index, COLUMNS_BY_PART[part]))
    row_groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    return [sum(group.column(column).total_uncompressed_size for column in columns) for group in row_groups]


def _can_read_part(file: pq.ParquetFile, part: str) -> bool:
    """Return True if `part` fits in memory. Reading any row decompresses the dictionary of its whole row group."""
    return max(_get_row_group_sizes(file, part)) <= _MAX_ROW_GROUP_BYTES


def _iter_batches(file: pq.ParquetFile, part: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield each record batch of `part` with the index of its first row."""
    rows_by_size = _MAX_CHUNK_BYTES * file.metadata.num_rows // sum(_get_row_group_sizes(file, part)) + 1
    batch_size, first_row = min(_MAX_CHUNK_ROWS, rows_by_size), 0
    for batch in file.iter_batches(batch_size, columns=COLUMNS_BY_PART[part], use_threads=False):
        yield first_row, batch
        first_row += len(batch)


def _iter_messages(file: pq.ParquetFile) -> Iterator[tuple[Any, ...]]:
    """Yield (run, t, speaker, text) per non-empty message, by row group: the column also contains the prompts."""
    for index in range(file.metadata.num_row_groups):
        rows = pl.DataFrame(file.read_row_group(index, [*Cell._fields, "run", "t", "messages"]))
        messages = extract_messages(rows.lazy()).filter(pl.col("message") != "")
        yield from messages.select("run", "t", "i", "message").collect().rows()


def _iter_chunks(file: pq.ParquetFile, part: str) -> Iterator[tuple[int, Any, int]]:
    """Yield (first row, JSON data, bytes read) for each chunk of consecutive rows. A transcript is one chunk."""
    if part == "transcript":
        yield 0, list(_iter_messages(file)), sum(_get_row_group_sizes(file, part))
        return
    for first_row, batch in _iter_batches(file, part):
        columns = {name: _encode_column(batch[name], split_lines=name == "prompt") for name in batch.schema.names}
        yield first_row, columns, batch.nbytes


def _read_answers(file: pq.ParquetFile, rows: list[int]) -> dict[int, dict[str, Any]]:
    """Map each of `rows` to the values of its "answers" columns."""
    return {
        row: batch.slice(row - first_row, 1).to_pylist()[0]
        for first_row, batch in _iter_batches(file, "answers")
        for row in rows
        if 0 <= row - first_row < len(batch)
    }


_STATIC_BYTES = 80_000  # an upper bound on the explorer's controls and scripts, which a page without runs omits
_MAX_TIES, _MAX_ROWS = 250_000, 6_000_000  # per cell; beyond these, each step would stall the page for seconds
_BLOB_TAG_BYTES = 120  # the HTML around one blob, excluding its cell label
_MAX_BYTES_READ = 1_000_000_000  # limits build time: repetitive text compresses well, but must still be read
_PART_LABELS = {part: f"the {part}" for part in COLUMNS_BY_PART} | {"thinking": "any thinking"}


class Blob(NamedTuple):
    """One part of one cell, starting at row `first_row` of the cell file."""

    cell_label: str
    part: str  # "signs", "stop_answers", or a key of `COLUMNS_BY_PART`
    first_row: int
    data: str  # base64-encoded gzipped JSON


class SettingOption(NamedTuple):
    """One option of the explorer's setting selector."""

    key: str  # the label of its cells without the seed
    label: str
    seeds: list[int]


class ExplorerData(NamedTuple):
    """The context of the explorer.html template."""

    settings: list[SettingOption]
    blobs: list[Blob]
    omissions: list[str]  # one sentence per setting whose data is incomplete
    has_duplicate_seeds: bool  # True if seeds were skipped because they repeat the first seed's runs


class _BlobPacker:
    """Collects blobs until `max_bytes` is used up, and records what each cell omits."""

    def __init__(self, results: Results, max_bytes: int) -> None:
        self._results, self._free_bytes, self._bytes_read = results, max_bytes, 0
        self.blobs: list[Blob] = []
        self.omissions: dict[Cell, str] = {}

    def add_blob(self, cell: Cell, part: str, first_row: int, data: Any, min_free: float = 0) -> bool:
        """Add `data` and return True, unless that would leave fewer than `min_free` bytes free."""
        encoded = base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0))
        free_bytes = self._free_bytes - len(encoded) - len(cell.label.encode()) - _BLOB_TAG_BYTES
        if fits := free_bytes >= min_free:
            self._free_bytes = free_bytes
            self.blobs.append(Blob(cell.label, part, first_row, encoded.decode()))
        return fits

    def add_signs(self, cells: list[Cell]) -> dict[Cell, list[int]]:
        """Add the signs of each cell that fits. Return those cells, each with the rows that stopped its runs."""
        included, rejected_sizes = {}, set()
        tie_counts = {
            size: self._results.study.get_initializer(size).count_updates() for size in {cell.size for cell in cells}
        }
        for cell in cells:
            if tie_counts[cell.size] > min(_MAX_TIES, _MAX_ROWS // (self._results.study.iterations + 1)):
                self.omissions[cell] = f"all {tie_counts[cell.size]:,} ties (too many for a browser)"
                continue
            if self._free_bytes > 0 and cell.size not in rejected_sizes:
                stop_rows = _find_stop_rows(groups := self._results.read_runs(cell))
                if self.add_blob(cell, "signs", 0, _serialize_cell(self._results.study, groups, stop_rows)):
                    included[cell] = list(stop_rows.values())
                    continue
            rejected_sizes.add(cell.size)
            self.omissions[cell] = "everything"
        return included

    def _add_cell_texts(self, cell: Cell, file: pq.ParquetFile, min_free: float) -> bool:
        """Add the parts of `cell` in priority order. Return False if one of them exceeded the budget."""
        omitted_parts, fits = [], True
        for part in COLUMNS_BY_PART:
            if part == "transcript" and not self._results.study.has_conversation(cell.setting):
                continue
            if not fits or not _can_read_part(file, part):
                omitted_parts.append(_PART_LABELS[part])
                continue
            for first_row, data, byte_count in _iter_chunks(file, part):
                self._bytes_read += byte_count
                fits = self._bytes_read < _MAX_BYTES_READ and self.add_blob(cell, part, first_row, data, min_free)
                if not fits:
                    omitted_parts.append(f"the later {part}" if first_row else _PART_LABELS[part])
                    break
        if omitted_parts:
            self.omissions[cell] = join_with_and(omitted_parts)
        return fits

    def add_texts(self, cells: list[Cell]) -> None:
        """Add the texts of `cells` seed by seed, and stop after the first seed that does not fit completely.

        Within a seed, each cell gets an equal share of the free bytes. Small cells go first and pass on their surplus.
        """
        is_full = False
        for _, group in groupby(cells, lambda cell: cell.seed):
            seed_cells = sorted(group, key=lambda cell: self._results.files[cell].stat().st_size)
            if is_full:
                self.omissions |= dict.fromkeys(seed_cells, "the texts")
                continue
            for index, cell in enumerate(seed_cells):
                min_free = self._free_bytes - self._free_bytes / (len(seed_cells) - index)
                with pq.ParquetFile(self._results.files[cell], pre_buffer=False) as file:
                    is_full |= not self._add_cell_texts(cell, file, min_free)


def _format_seeds(seeds: list[int]) -> str:
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {join_with_and(seeds)}"


def _describe_omissions(cells: list[Cell], omissions: dict[Cell, str]) -> Iterator[str]:
    """Yield one sentence per setting that lists what is omitted for which seeds."""
    for setting, group in groupby(filter(omissions.__contains__, cells), lambda cell: cell.setting):
        seeds_by_omission = group_values((omissions[cell], cell.seed) for cell in group)
        phrases = (f"{omission} of {_format_seeds(seeds)}" for omission, seeds in seeds_by_omission.items())
        yield f"{format_setting(setting._asdict())}: {'; '.join(phrases)}."


def pack_explorer_data(results: Results, max_bytes: int) -> ExplorerData:
    """Pack as much of `results` as fits in `max_bytes` of HTML.

    The priority is: signs, then the answers that stopped runs, then other texts. Earlier seeds go first.
    """
    study, cells = results.study, results.list_distinct_cells()
    packer = _BlobPacker(results, max_bytes - _STATIC_BYTES)
    included = packer.add_signs(sorted(cells, key=lambda cell: study.grid.seed.index(cell.seed)))
    for cell, stop_rows in included.items():
        with pq.ParquetFile(results.files[cell]) as file:
            if stop_rows and _can_read_part(file, "answers"):
                packer.add_blob(cell, "stop_answers", 0, _read_answers(file, stop_rows))
    packer.add_texts([cell for cell in included if study.get_model_members(cell.model)])
    seeds = group_values((cell.setting, cell.seed) for cell in cells if cell in included)
    options = [SettingOption("/".join(setting), format_setting(setting._asdict()), seeds[setting]) for setting in seeds]
    omissions = list(_describe_omissions(cells, packer.omissions))
    return ExplorerData(options, packer.blobs, omissions, has_duplicate_seeds=len(cells) < len(results.list_cells()))
