"""The config class of one attribute under an entry's `attributes`."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from social_balance.networks.attributes import AttributeText, Shares, check_distinct_texts
from social_balance.utils.fields import BaseConfig, create_choice_validator, parse_list

SEED, PERSONAS, NETWORK = SOURCES = ("seed", "personas", "network")


class Attribute(BaseConfig):
    """A trait of every agent, such as a party."""

    values: Shares = {}
    """The possible values: a list for equal shares, or each value with its share."""
    agents: dict[AttributeText, AttributeText] = {}
    """Each agent's value, by its number or name."""
    source: Annotated[str, create_choice_validator(SOURCES)] | None = None
    """By default the personas file or the network, if either has the attribute, and otherwise the seed."""
    private: bool = False
    """True tells each agent its own value only."""
    swap: bool = False
    """True keeps the groups and exchanges their labels. More than two labels are rotated."""

    def model_post_init(self, context: Any) -> None:
        check_distinct_texts(self.agents)
        if self.agents and self.source:
            raise ValueError("must set either 'agents' or 'source', not both.")
        if self.source == SEED and not self.values:
            raise ValueError("'source: seed' needs 'values', as in [Red, Blue]")

    def get_fingerprint_data(self) -> dict[str, Any]:
        # Hashing sorts a dict's keys, but their order determines which agents get which value.
        return self.model_dump() | {"values": list(self.values.items())}


def _expand_attribute(value: Any) -> Any:
    """Convert a list of values, a mapping of shares or None to the long form. "private" can be a value's name."""
    keys = {str(key).lower() for key in value} if isinstance(value, dict) else None
    is_long_form = keys is not None and (keys & {"values", "agents", "source"} or keys <= Attribute.model_fields.keys())
    return value if is_long_form or isinstance(value, Attribute) else {"values": value}


def _expand_attributes(value: Any) -> Any:
    """Convert a list of names, whose values are in a file, to a mapping."""
    check_distinct_texts(names := value if isinstance(value, dict) else parse_list(value))
    return value if isinstance(value, dict) else dict.fromkeys(names)


_AsAttribute = BeforeValidator(_expand_attribute, json_schema_input_type=Attribute | Shares | None)
_AttributeMapping = dict[AttributeText, Annotated[Attribute, _AsAttribute]]
Attributes = Annotated[_AttributeMapping, BeforeValidator(_expand_attributes, _AttributeMapping | list[str])]


def swap_labels(attributes: dict[str, Attribute]) -> dict[str, Attribute]:
    """Return `attributes` with the same groups under exchanged labels."""
    return {name: attribute.model_copy(update={"swap": not attribute.swap}) for name, attribute in attributes.items()}
