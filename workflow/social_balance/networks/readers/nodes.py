"""Reads tables with one row per agent, such as a personas file or a network's node list."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from social_balance.exceptions import StudyError
from social_balance.networks.names import make_name_key
from social_balance.utils.spreadsheets import read_records


class NodeTable(NamedTuple):
    """Text columns by agent. The keys of both mappings are results of `make_name_key`."""

    rows: dict[str, tuple[str, str]]  # by agent: its location for error messages, and its name as written
    columns: dict[str, dict[str, str]]  # by column and then by agent


def build_node_table(rows: Iterable[tuple[str, str, Mapping[str, object]]]) -> NodeTable:
    """Build a table from the location, the agent and the values by column of each of `rows`."""
    table = NodeTable({}, defaultdict(dict))
    for location, agent, values in rows:
        if (key := make_name_key(agent)) in table.rows:
            raise StudyError(f"{location}: agent '{agent}' already has a row")
        table.rows[key] = location, agent
        for column, value in values.items():
            # igraph saves every number as a float.
            text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
            table.columns[make_name_key(column)][key] = "" if value is None else text
    return table._replace(columns=dict(table.columns))


def read_node_table(path: str, agent_columns: Sequence[str], header_hint: str) -> NodeTable:
    """Read a spreadsheet whose agents are named in the first of `agent_columns` that its header has."""
    rows = []
    for line, record in read_records(
        path, lambda names: len(names) > 1 and bool(names & {*agent_columns}), header_hint
    ):
        agent = record.pop(next(column for column in agent_columns if column in record))
        rows.append((f"{path}, line {line}", agent, record))
    return build_node_table(rows)
