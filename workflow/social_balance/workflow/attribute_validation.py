"""Validates a study's attributes, and the files, events and rules that refer to them."""

from collections.abc import Iterable
from itertools import product

from social_balance.config.attribute_values import get_attribute_values, get_attributes, list_personas_files
from social_balance.config.entries.base import IDENTITY_RULE, RuleConfig
from social_balance.config.personas import PERSONA, read_personas
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell
from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.names import make_name_key
from social_balance.networks.readers.network import read_nodes_file
from social_balance.networks.starts.from_file import FromFile


def _check_names(rows: Iterable[tuple[str, str]], agents: Iterable[str]) -> None:
    """Check that each of `rows`, a location and a name, names one of `agents`."""
    agent_by_key = {make_name_key(agent): agent for agent in agents}
    for location, name in rows:
        if make_name_key(name) not in agent_by_key:
            first, *_, last = agent_by_key.values()
            raise StudyError(f"{location}: there is no agent '{name}'. The agents range from '{first}' to '{last}'")


def _check_personas_file(study: Study, path: str, agents: list[str]) -> None:
    """Check that every column is used by an entry, and that attribute values belong to one of `agents`."""
    table, names = (
        read_personas(path),
        [PERSONA, *(name for entry in study.models.values() for name in entry.attributes)],
    )
    if unknown := sorted(table.columns.keys() - set(map(make_name_key, names))):
        hint = f"To show it to the agents, add 'attributes: [{unknown[0]}]' to the entry. Otherwise delete the column"
        raise StudyError(
            f"{path} has the unknown column '{unknown[0]}', besides agent and {', '.join(dict.fromkeys(names))}. {hint}"
        )
    # A file of personas alone may serve a larger group too: a misspelled name leaves an agent without a persona.
    if table.columns.keys() - {PERSONA}:
        _check_names(table.rows.values(), agents)


def _check_references(study: Study, model_key: str) -> None:
    """Check that the attributes that events and identity rules name exist, and that a revealed one is private."""
    attributes = get_attributes(study, model_key)

    def find_attribute(location: str, name: str) -> str:
        for candidate in attributes:
            if make_name_key(candidate) == make_name_key(name):
                return candidate
        raise StudyError(f"{location}: there is no attribute '{name}'. {suggest_choice(name, attributes)}")

    for event in study.models[model_key].events:
        if name := event.attribute or event.reveal:
            is_private = attributes[find_attribute(f"models.{model_key}.events", name)].private
            if event.reveal and not is_private:
                raise StudyError(f"models.{model_key}.events: '{name}' is already public. Give it 'private: true'")
    for member_key, member in study.get_members(model_key).items():
        if isinstance(member, RuleConfig) and member.name == IDENTITY_RULE:
            if not attributes:
                raise StudyError(f"models.{model_key} needs 'attributes' for the rule '{IDENTITY_RULE}' to follow")
            if member.attribute:
                find_attribute(f"models.{member_key}.attribute", member.attribute)


def check_attributes(study: Study) -> None:
    """Raise StudyError unless every agent has a valid value of every attribute, at every size."""
    initializers = [study.get_initializer(size) for size in study.grid.size]
    agents = [name for initializer in initializers for name in initializer.get_agent_names()]
    for path in {path: None for model_key in study.grid.model for path in list_personas_files(study, model_key)}:
        _check_personas_file(study, path, agents)
    for initializer in initializers:
        if isinstance(initializer, FromFile) and initializer.nodes:
            rows = read_nodes_file(initializer.nodes).rows.values()
            _check_names([] if initializer.waves else rows, initializer.get_agent_names())  # Other waves have others.
    for model_key in study.grid.model:
        _check_references(study, model_key)
        for name, attribute in get_attributes(study, model_key).items():
            _check_names(((f"models.{model_key}.attributes.{name}", agent) for agent in attribute.agents), agents)
    for model_key, size in product(study.grid.model, map(str, study.grid.size)):
        grid = study.grid
        get_attribute_values(study, Cell(model_key, grid.interaction[0], grid.mechanism[0], size, grid.seed[0]))
