"""Writes cell and probe files as Parquet.

docs/reference/cells.md describes the columns. Their names and the metadata keys are written out here, independent of
Python field names, and tests/cache/test_schema.py pins them.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from social_balance.cache.usage_records import METADATA_KEY, UsageRecord, encode_costs
from social_balance.config.work_items import WorkItem
from social_balance.engines.base import chat
from social_balance.networks.ties import Indices
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.history import NO_QUESTION, History
from social_balance.simulation.prompts import Message
from social_balance.simulation.recognition import RECOGNITION_PREFIX
from social_balance.simulation.tasks import CONTROL_VARIATE_COLUMNS, Simulation, TriadProbe
from social_balance.utils.arrow import encode_floats, encode_numbers, encode_strings

_CELL_FORMAT = 1
_SETTING_COLUMNS = ("model", "interaction", "mechanism", "size")
# Characters of text, and rows, per row group. Files are written and read one group at a time, which bounds memory.
_ROW_GROUP_CHARACTERS, _ROW_GROUP_ROWS = 16_000_000, 500_000

type _Columns = dict[str, pa.Array]
type _Messages = dict[int, list[Message]]  # by row index
type _DescribeModel = Callable[[str], dict[str, Any]]


def _encode_exchanges(exchanges: Sequence[tuple[Question, Answer]], indices: Indices) -> _Columns:
    """Return the columns of the prompts and replies. `indices` has each row's index in `exchanges`."""
    return {
        "prompt": encode_strings([question.prompt for question, _ in exchanges], indices),
        "answer": encode_strings([answer.text for _, answer in exchanges], indices),
        "finish_reason": encode_strings([answer.finish_reason for _, answer in exchanges], indices),
        "system": encode_strings([question.system for question, _ in exchanges], indices),
    }


def _encode_verdicts(answers: Sequence[Answer], indices: Indices) -> _Columns:
    """Return the columns that show how each answer was parsed. `indices` has each row's index in `answers`."""
    return {
        "thinking": encode_strings([answer.thinking or None for answer in answers], indices),
        "read_by": encode_strings([answer.verdict.read_by for answer in answers], indices),
        "doubt": encode_strings([answer.verdict.doubt for answer in answers], indices),
        "words": encode_strings([answer.verdict.words for answer in answers], indices),
        "sign_probability": encode_floats([answer.verdict.probability for answer in answers], indices),
    }


def _group_messages_by_row(history: History) -> _Messages:
    """Assign an iteration's messages to its first row, because not every speaker has a row."""
    first_state, messages_by_row = np.r_[0, np.cumsum(history.last_iterations + 1)].tolist(), defaultdict(list)
    for run, messages in enumerate(history.messages):
        for message in messages:
            messages_by_row[(first_state[run] + message.t) * len(history.population.ties)].append(message)
    return messages_by_row


def _serialize_messages(history: History, messages: list[Message]) -> str:
    """Return one iteration's value of the `messages` column: a JSON array with an object per turn."""
    names, turns = history.population.names, []
    for turn, message in enumerate(messages):
        question, answer = history.get_exchange(message.question_index)
        speaker = {"i": message.speaker, "speaker": names[message.speaker], "kind": question.model_key}
        reply = {"answer": answer.text, "finish_reason": answer.finish_reason, "thinking": answer.thinking or None}
        turns.append({"turn": turn, **speaker, "message": message.text, "prompt": question.prompt, **reply})
    return json.dumps(turns)


def _encode_messages(history: History, messages_by_row: _Messages, group: slice) -> pa.DictionaryArray:
    rows = [row for row in messages_by_row if group.start <= row < group.stop]
    indices = np.full(group.stop - group.start, -1)
    indices[np.array(rows, np.intp) - group.start] = range(len(rows))
    return encode_strings([_serialize_messages(history, messages_by_row[row]) for row in rows], indices)


def _split_row_groups(history: History, exchange_ids: NDArray[np.int32], messages_by_row: _Messages) -> list[slice]:
    """Return slices of rows that each hold about `_ROW_GROUP_CHARACTERS` of text, or at most `_ROW_GROUP_ROWS` rows."""
    starts = set(range(0, len(exchange_ids), _ROW_GROUP_ROWS))
    if sum(history.exchange_lengths) > _ROW_GROUP_CHARACTERS:
        row_lengths = np.array([*history.exchange_lengths, 0])[exchange_ids]
        for row, messages in messages_by_row.items():
            row_lengths[row] += sum(history.exchange_lengths[message.question_index] for message in messages)
        starts.update(np.flatnonzero(np.diff(row_lengths.cumsum() // _ROW_GROUP_CHARACTERS, prepend=-1)).tolist())
    return [slice(*bounds) for bounds in pairwise([*sorted(starts), len(exchange_ids)])]


def _encode_runs(history: History) -> Iterator[_Columns]:
    """Yield the row groups of `history`, with a row per run, iteration and tie."""
    population, model_keys = history.population, list(history.population.agents_by_model)
    is_reached = np.arange(history.iterations + 1) <= history.last_iterations[:, None]
    run_by_state, t_by_state = np.nonzero(is_reached)
    verdicts = history.states.copy()
    for iteration, state in history.states_before_events.items():
        verdicts[:, iteration] = state
    has_no_verdict = np.array([*(answer.verdict.sign is None for answer in history.answers), False])
    messages_by_row = _group_messages_by_row(history)
    for group in _split_row_groups(history, history.question_indices[is_reached].ravel(), messages_by_row):
        state, tie = np.divmod(np.arange(group.start, group.stop), len(population.ties))
        index = run, t, tie = run_by_state[state], t_by_state[state], tie
        i, j, exchange_ids = population.ties.i[tie], population.ties.j[tie], history.question_indices[index]
        # Only the exchanges that this group uses are loaded, and `indices` points into those.
        used_ids = np.flatnonzero(np.bincount(exchange_ids[exchange_ids != NO_QUESTION]))
        exchanges = list(map(history.get_exchange, used_ids.tolist()))
        indices = np.where(exchange_ids == NO_QUESTION, NO_QUESTION, used_ids.searchsorted(exchange_ids))
        keys = {"seed": np.full(len(run), history.seed), "run": history.first_run + run, "t": t, "i": i, "j": j}
        yield {
            **{name: encode_numbers(column.astype(np.int32)) for name, column in keys.items()},
            "sign": encode_numbers(verdicts[index], has_no_verdict[exchange_ids]),
            **_encode_exchanges(exchanges, indices),
            "state": encode_numbers(history.states[index], history.refused[index]),
            "kind": encode_strings(model_keys, history.model_indices[t, i]),
            "target_kind": encode_strings(model_keys, history.model_indices[t, j]),
            "source": encode_strings(population.names, i),
            "target": encode_strings(population.names, j),
            **_encode_verdicts([answer for _, answer in exchanges], indices),
            "messages": _encode_messages(history, messages_by_row, group),
        }


def _encode_probe(probe: TriadProbe) -> _Columns:
    """Return the columns of `probe`, with a row per tie, combination of signs and draw."""
    tie, signs, draw = map(np.array, zip(*probe.situations, strict=True))
    indices = np.arange(len(tie)) if probe.answers else np.full(len(tie), NO_QUESTION)
    keys = {"draw": draw, "i": probe.population.ties.i[tie], "j": probe.population.ties.j[tie]}
    verdicts = np.array([sign or 0 for sign in probe.signs], np.int8)
    columns = {
        **{name: encode_numbers(column.astype(np.int32)) for name, column in keys.items()},
        **dict(zip(("first", "theirs", "yours"), map(encode_numbers, signs.astype(np.int8).T), strict=True)),
        "sign": encode_numbers(verdicts, np.array([sign is None for sign in probe.signs])),
        **_encode_exchanges(list(probe.iter_exchanges()), indices),
        **_encode_verdicts(probe.answers, indices),
    }
    control_variates = [answer.verdict.control_variates for answer in probe.answers]
    for index, name in enumerate(CONTROL_VARIATE_COLUMNS):
        columns[name] = encode_floats([values[index] if values else None for values in control_variates], indices)
    return columns


def _build_provenance(task: Simulation | TriadProbe, describe_model: _DescribeModel) -> dict[str, Any]:
    """Return, for each entry that answered, its model, one prompt as the model received it, and its answers' costs."""
    usage_by_model: dict[str, list[UsageRecord]] = defaultdict(list)
    for question, answer in task.iter_exchanges():
        usage_by_model[question.model_key] += answer.usage_records
    provenance = {}
    for model_key, usage in usage_by_model.items():
        exchange = task.get_first_exchange(model_key) if isinstance(task, Simulation) else next(task.iter_exchanges())
        question, answer = exchange
        example = answer.rendered_prompt or chat(question.prompt, question.system)
        provenance[model_key] = {"model": describe_model(model_key), "example": example, "costs": encode_costs(usage)}
        if question.prompt.startswith(RECOGNITION_PREFIX):  # the first exchange of a variant in the robustness audit
            provenance[model_key]["recognition"] = answer.text
    return provenance


def _build_table(item: WorkItem, columns: _Columns) -> pa.Table:
    """Return a table of `columns`, preceded by the constant columns of the item's setting."""
    zeros = np.zeros(len(columns["i"]), np.intp)
    arrays = [*(encode_strings([value], zeros) for value in item.setting), *columns.values()]
    return pa.Table.from_arrays(arrays, [*_SETTING_COLUMNS, *columns])


def write_cell_file(path: Path, item: WorkItem, task: Simulation | TriadProbe, describe_model: _DescribeModel) -> None:
    """Write the finished `task` of `item` to `path`. `describe_model` maps a key of `models` to its identity."""
    groups = [[_encode_probe(task)]] if isinstance(task, TriadProbe) else map(_encode_runs, task.histories)
    tables = (_build_table(item, columns) for columns in chain.from_iterable(groups))
    first, provenance = next(tables), json.dumps(_build_provenance(task, describe_model), default=str)
    # Without Arrow's schema, readers get plain strings, while a row group still stores each string once.
    with pq.ParquetWriter(path, first.schema, compression="zstd", store_schema=False, write_statistics=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
        if isinstance(task, Simulation):
            writer.add_key_value_metadata({key: json.dumps(value) for key, value in task.get_metadata().items()})
        writer.add_key_value_metadata({"social_balance_format": str(_CELL_FORMAT), METADATA_KEY: provenance})
