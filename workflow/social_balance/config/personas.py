"""Reads a personas file: each agent's system prompt and attribute values."""

from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from social_balance.exceptions import StudyError
from social_balance.networks.names import make_name_key
from social_balance.networks.readers.nodes import NodeTable, build_node_table, read_node_table
from social_balance.utils.spreadsheets import get_extension, read_text

PERSONA = "persona"  # the column of the system prompts


def read_personas(path: str) -> NodeTable:
    """Read a table with the column `agent`, or a JSON object from each agent to its persona or to its columns."""
    if get_extension(path) != "json":
        return read_node_table(path, ["agent"], "the columns agent and persona")
    try:
        agents = TypeAdapter(dict[str, str | dict[str, str | bool | int | float | None]]).validate_json(read_text(path))
    except ValidationError:
        raise StudyError(f"{path} must hold a JSON object that maps each agent to its persona") from None
    rows = ((path, agent, {PERSONA: row} if isinstance(row, str) else row) for agent, row in agents.items())
    return build_node_table(rows)


def read_system_prompts(path: str, agents: Sequence[str]) -> list[str | None]:
    """Return the persona of each of `agents`. All are None if the file holds only attributes."""
    table = read_personas(path)
    if table.columns and PERSONA not in table.columns:
        return [None] * len(agents)
    personas = table.columns.get(PERSONA, {})
    if missing := [agent for agent in agents if not personas.get(make_name_key(agent))]:
        raise StudyError(f"{path} has no persona for agent '{missing[0]}'")
    return [personas[make_name_key(agent)] for agent in agents]
