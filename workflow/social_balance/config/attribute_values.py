"""Resolves each agent's attribute values in a cell, from the config, the personas file, the network or the seed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.config.entries.attributes import NETWORK, PERSONAS, SEED, Attribute
from social_balance.config.personas import read_personas
from social_balance.config.work_items import Cell, Setting
from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.attributes import MAX_VALUE_COUNT, NodeAttributes, draw_values, parse_attribute_text
from social_balance.networks.names import make_name_key, make_similarity_key
from social_balance.networks.readers.values import MISSING_VALUES
from social_balance.utils.spreadsheets import SPREADSHEET_ERROR

if TYPE_CHECKING:  # The schema imports this module.
    from social_balance.config.schema import Study


class AttributeValues(NamedTuple):
    """One attribute in one cell, which is the same in all of its runs.

    The arrays are indexed by [t, agent]. Row t follows the events at t, so the prompts of iteration t show row t - 1.
    """

    name: str
    labels: list[str]
    codes: NDArray[np.int16]  # indices into `labels`
    is_public: NDArray[np.bool_]  # whether other agents are told the value

    def get_values(self, t: int) -> list[str]:
        """Return each agent's value in state `t`."""
        return [self.labels[code] for code in self.codes[t].tolist()]


def get_attributes(study: Study, model_key: str) -> dict[str, Attribute]:
    """Return the attributes of the agents of `model_key`: its own, then any others that its members define."""
    attributes = dict(own := study.models[model_key].attributes)
    for member_key, member in (study.get_members(model_key) | study.get_answering_models(model_key)).items():
        for name, attribute in member.attributes.items():
            if name not in own and attributes.setdefault(name, attribute) != attribute:
                cause = f"its member '{member_key}' and another define the attribute '{name}' differently"
                raise StudyError(f"models.{model_key}: {cause}. Define it once, in models.{model_key}.attributes")
    return attributes


def has_attributes(study: Study) -> bool:
    """Return True if the agents of any entry in the grid have an attribute."""
    return any(get_attributes(study, model_key) for model_key in study.grid.model)


def list_personas_files(study: Study, model_key: str) -> list[str]:
    """Return the distinct personas files of the members of `model_key`."""
    return list(
        dict.fromkeys(entry.personas for entry in study.get_answering_models(model_key).values() if entry.personas)
    )


def _check_unused_columns(study: Study, cell: Cell, name: str, node_attributes: NodeAttributes) -> None:
    """Raise StudyError if an unused column has exactly the listed values of `name`, which would be drawn."""
    attributes = get_attributes(study, cell.model)
    used_columns, listed = (set(map(make_name_key, texts)) for texts in (attributes, attributes[name].values))
    for column, values in node_attributes.items():
        if column not in used_columns and set(map(make_name_key, set(values))) == listed:
            raise StudyError(
                f"models.{cell.model}.attributes: networks.{cell.size} has no '{name}', but its '{column}' has the "
                f"same values. Rename the attribute to '{column}', or set 'source: seed' to assign it at random"
            )


def _find_given_values(study: Study, cell: Cell, name: str, attribute: Attribute) -> tuple[str, list[str]] | None:
    """Return the origin of the attribute's values, for messages, and each agent's value. Return None to draw them."""
    initializer, key = study.get_initializer(cell.size), make_name_key(name)

    def select_values(values: dict[str, str]) -> list[str]:
        return [values.get(make_name_key(agent), "") for agent in initializer.get_agent_names()]

    if attribute.agents:
        values = {make_name_key(agent): value for agent, value in attribute.agents.items()}
        return f"models.{cell.model}.attributes.{name}.agents", select_values(values)
    columns: list[str] = []
    if attribute.source in (None, PERSONAS):
        tables = {path: read_personas(path).columns for path in list_personas_files(study, cell.model)}
        found = [(path, select_values(table[key])) for path, table in tables.items() if key in table]
        if others := [path for path, values in found if values != found[0][1]]:
            raise StudyError(f"{found[0][0]} and {others[0]} differ in the column '{name}'. Keep it in one of them")
        if found:
            return found[0]
        columns += [column for table in tables.values() for column in table]
    if attribute.source in (None, NETWORK):
        if key in (node_attributes := initializer.get_node_attributes(cell.seed)):
            return f"networks.{cell.size}", node_attributes[key]
        columns += node_attributes
        if attribute.source is None:
            _check_unused_columns(study, cell, name, node_attributes)
    if attribute.values and attribute.source in (None, SEED):
        return None
    origins = {PERSONAS: "a column of the personas file", NETWORK: f"a node attribute at size {cell.size}"}
    origin = origins.get(str(attribute.source), " or ".join(origins.values()))
    hint = suggest_choice(name, columns) if columns else "To assign it at random, list its values, as in [Red, Blue]."
    raise StudyError(f"models.{cell.model}.attributes: '{name}' is not {origin}. {hint}")


def is_drawn_from_seed(study: Study, setting: Setting, name: str) -> bool:
    """Return True if the seed decides which agents have which value of the attribute `name`."""
    attribute, cell = get_attributes(study, setting.model)[name], Cell(*setting, study.grid.seed[0])
    given = _find_given_values(study, cell, name, attribute)
    is_generated = study.get_initializer(setting.size).depends_on_seed
    return given is None or (is_generated and given[0] == f"networks.{setting.size}")


def has_random_attributes(study: Study, setting: Setting) -> bool:
    """Return True if any attribute of `setting` differs by seed."""
    return any(is_drawn_from_seed(study, setting, name) for name in get_attributes(study, setting.model))


def _normalize_values(origin: str, name: str, values: list[str], agents: Sequence[str], listed: list[str]) -> list[str]:
    """Return `values` with one spelling per value. Raise StudyError if one is missing or not among any `listed`."""
    spellings = {make_name_key(label): label for label in listed}
    labels, similar = {}, dict[str, str]()
    for value in sorted(set(values)):
        if (key := make_name_key(value)) not in spellings:
            agent = agents[values.index(value)]
            if key in MISSING_VALUES or SPREADSHEET_ERROR.match(value):
                detail = f", got '{value}'. If that is a value, list it under 'attributes'" if key else ""
                raise StudyError(f"{origin} has no '{name}' for agent '{agent}'{detail}")
            subject = f"{origin}: the '{name}' of agent '{agent}'"
            if listed:
                hint = f"{suggest_choice(value, listed)} To ignore the file's values, set 'source: seed'"
                raise StudyError(f"{subject} is '{value}', which is not a listed value. {hint}")
            try:
                spellings[key] = parse_attribute_text(value)
            except ValueError as error:
                raise StudyError(f"{subject} {error}") from None
            if (other := similar.setdefault(make_similarity_key(value), value)) != value:
                raise StudyError(f"{origin}: '{other}' and '{value}' may be the same '{name}'. Use one spelling")
            if len(spellings) > MAX_VALUE_COUNT:
                raise StudyError(f"{origin}: '{name}' has more than {MAX_VALUE_COUNT} values. Merge them into groups")
        labels[value] = spellings[key]
    return [labels[value] for value in values]


def _resolve_attribute(study: Study, cell: Cell, name: str, attribute: Attribute) -> AttributeValues:
    agents, listed = study.get_initializer(cell.size).get_agent_names(), list(attribute.values)
    if given := _find_given_values(study, cell, name, attribute):
        values = _normalize_values(given[0], name, given[1], agents, listed)
    else:
        values = draw_values(name, attribute.values, len(agents), cell.seed)
    labels = listed or sorted(set(values))
    code_by_label = {label: code for code, label in enumerate(labels)}
    codes = np.tile(np.array([code_by_label[value] for value in values], np.int16), (study.iterations + 1, 1))
    is_public = np.full(codes.shape, not attribute.private)
    for event in sorted(study.models[cell.model].events, key=lambda event: event.at):
        if make_name_key(event.attribute or event.reveal or "") == make_name_key(name):
            selected = slice(None) if event.agent is None else event.resolve_agent_indices(agents)
            keys, key = list(map(make_name_key, labels)), make_name_key(event.value or "")
            if event.reveal:
                is_public[event.at :, selected] = True
            elif key in keys:
                codes[event.at :, selected] = keys.index(key)
            else:
                cause = f"'{event.value}' is not a value of '{name}'. {suggest_choice(event.value, labels)}"
                raise StudyError(f"models.{cell.model}.events: {cause} List any new value under 'attributes'")
    return AttributeValues(name, labels[1:] + labels[:1] if attribute.swap else labels, codes, is_public)


def get_attribute_values(study: Study, cell: Cell) -> list[AttributeValues]:
    """Return every attribute of the agents of `cell`, in every state. The list is empty if they have none."""
    return [_resolve_attribute(study, cell, *item) for item in get_attributes(study, cell.model).items()]
