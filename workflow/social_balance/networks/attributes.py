"""The names and values of agent attributes, and their random assignment in stated proportions."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from random import Random
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from social_balance.networks.names import make_name_key
from social_balance.utils.fields import parse_list

MAX_VALUE_COUNT = 100  # distinct values of one attribute
_MAX_TEXT_LENGTH = 500  # characters in a name or a value

type NodeAttributes = dict[str, list[str]]  # by attribute name, each agent's value; "" if it has none


def parse_attribute_text(value: Any) -> str:
    """Return a name or a value as one line of text, or raise ValueError if it cannot be part of a sentence."""
    if isinstance(value, bool):
        raise ValueError(f"must be text, got the boolean {str(value).lower()}. Put yes, no, true and false in quotes")
    if (
        not isinstance(value, str | int | float)
        or not 0 < len(text := " ".join(str(value).split())) <= _MAX_TEXT_LENGTH
    ):
        raise ValueError(f"must be text of 1 to {_MAX_TEXT_LENGTH} characters, got {value!r:.60}")
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise ValueError(f"must contain no control character, got {text!r:.60}")
    return text


def check_distinct_texts(texts: Iterable[Any]) -> None:
    """Raise ValueError if two of `texts` are equal apart from their letter case."""
    for key, count in Counter(make_name_key(parse_attribute_text(text)) for text in texts).items():
        if count > 1:
            raise ValueError(f"'{key}' is listed {count} times")


def _parse_shares(value: Any) -> Any:
    check_distinct_texts(labels := value if isinstance(value, dict) else parse_list(value))
    if len(labels) == 1 or len(labels) > MAX_VALUE_COUNT:
        raise ValueError(f"must have 2 to {MAX_VALUE_COUNT} values, as in [Red, Blue], got {len(labels)}")
    if isinstance(value, dict) and any(isinstance(share, bool) for share in value.values()):
        raise ValueError("a share must be a number. Write options as in {values: [Red, Blue], private: true}")
    return value if isinstance(value, dict) else dict.fromkeys(labels, 1)


AttributeText = Annotated[str, BeforeValidator(parse_attribute_text, json_schema_input_type=str | int)]
# Each value with its share of the agents. A list gives equal shares.
Shares = Annotated[
    dict[AttributeText, PositiveFloat],
    BeforeValidator(_parse_shares, json_schema_input_type=dict[str, PositiveFloat] | list[str | int]),
]
NonEmptyShares = Annotated[Shares, Field(min_length=2)]


def draw_values(name: str, shares: dict[str, float], agent_count: int, seed: int) -> list[str]:
    """Return each agent's value of the attribute `name`, in the proportions `shares`, by the largest remainder method.

    The assignment depends on neither the model nor the wording of the values, so entries are compared on equal groups.
    """
    rng, total = Random(f"attribute {make_name_key(name)} {agent_count} {seed}"), sum(shares.values())
    quotas = {label: round(agent_count * share / total, 9) for label, share in shares.items()}
    values = [label for label, quota in quotas.items() for _ in range(int(quota))]
    values += sorted(quotas, key=lambda label: (-(quotas[label] % 1), rng.random()))[: agent_count - len(values)]
    rng.shuffle(values)
    return values
