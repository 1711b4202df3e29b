"""The five axes of a study, and the sweeps (`vary`) that expand one entry into several models or sizes."""

import os
import re
from collections import Counter
from itertools import product
from math import prod
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, field_validator

from social_balance.networks.ties import TRIAD_SIZE
from social_balance.utils.fields import AsList, BaseConfig, create_choice_validator, lowercase_keys, parse_list
from social_balance.utils.files import hash_value

Interaction = Literal["relationship", "appraisal", "opinion"]
Mechanism = Literal["homophily", "influence", "reciprocal", "conversation"]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
CONVERSATION = "conversation"  # the only mechanism whose prompts do not state other agents' ties

MAX_SIZE = 1000
MAX_PROMPTED_SIZE = 100  # A language model answers N² prompts of length N in each iteration.
MAX_CELLS = 50_000
MAX_NAME_LENGTH = 64  # characters in a key of `models` or `networks`


def _validate_distinct(values: list[Any], prefix: str = "") -> list[Any]:
    """Return `values`, or raise ValueError starting with `prefix` if the list is empty or has a duplicate."""
    if not values:
        raise ValueError(f"{prefix}must have at least one value.")
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{prefix}'{value}' is listed {count} times")
    return values


def _parse_size(value: Any) -> Any:
    if isinstance(value, str) and not value.strip().lstrip("-").isdecimal():
        return value
    if not isinstance(value, int | str) or not TRIAD_SIZE <= int(value) <= MAX_SIZE:
        raise ValueError(f"must be an integer from {TRIAD_SIZE} to {MAX_SIZE} or a key of networks, got {value}.")
    return int(value)


def _parse_seeds(value: Any) -> Any:
    if isinstance(value, dict):
        return list(range(SeedCount.model_validate(value).count))
    if isinstance(value, int | str):
        raise ValueError(f"a bare {value} is ambiguous: write {{count: {value}}} or [{value}]")
    return parse_list(value)


class SeedCount(BaseConfig):
    count: int = Field(ge=1, le=MAX_CELLS)


class Grid(BaseConfig):
    """Each combination of these axes is one cell."""

    model: Annotated[list[str], AsList]
    """Keys of `models`."""
    interaction: Annotated[list[Annotated[Interaction, create_choice_validator(get_args(Interaction))]], AsList]
    mechanism: Annotated[list[Annotated[Mechanism, create_choice_validator(get_args(Mechanism))]], AsList]
    size: Annotated[list[Annotated[int | str, BeforeValidator(_parse_size)]], AsList]
    """Agent counts, or keys of `networks`."""
    seed: Annotated[list[Seed], BeforeValidator(_parse_seeds, json_schema_input_type=list[int] | SeedCount)]
    """`{count: 10}` for 0 to 9, or a list."""

    @field_validator("*")
    @classmethod
    def _validate_axis(cls, values: list[Any]) -> list[Any]:
        _validate_distinct(values)
        # These values become directory names, which some file systems compare without letter case.
        spellings = {str(value).lower(): value for value in values}
        for value in values:
            if (other := spellings[str(value).lower()]) != value:
                raise ValueError(f"'{value}' and '{other}' differ only in letter case. Rename one of them")
        return values


_SECRET_KEYS = ("base_url", "options")  # their values may hold an API key, so they cannot name a level
_MAX_LEVEL_LENGTH = 24  # characters of a level in an entry's name
_HASH_LENGTH = 6  # characters that distinguish truncated names


def _format_level(key: str, value: Any) -> str:
    if isinstance(value, bool):
        # YAML has already converted an unquoted on or off to a boolean.
        return ("on" if value else "off") if key == "thinking" else str(value).lower()
    return "none" if value is None else str(value)


def _parse_levels(key: str, values: Any) -> dict[str, Any]:
    """Return the values of the varied `key` by level name. Free text or an existing path is never split at commas."""
    if not isinstance(values, dict):
        is_text = isinstance(values, str) and (key == "persona" or os.path.exists(os.path.expanduser(values)))
        values = [values] if is_text else parse_list(values)
        if key in _SECRET_KEYS or any(isinstance(value, list | dict) for value in values):
            raise ValueError(f"{key}: give each level a name, as in {{first: ..., second: ...}}")
    names = _validate_distinct([_format_level(key, name) for name in values], f"{key}: ")
    return dict(zip(names, values.values() if isinstance(values, dict) else values, strict=True))


def _slugify_level(level: str) -> str:
    """Return `level` as part of a directory name. Of a path, only the last component is kept."""
    return re.sub(r"[^A-Za-z0-9.]+", "_", PurePath(level).name.removesuffix(".yaml")).strip("_")[:_MAX_LEVEL_LENGTH]


def _expand_sweep(sweep_name: str, entry: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the entries that `entry["vary"]` generates, by name and in the order of the levels."""
    if not isinstance(varied := entry.pop("vary"), dict):
        raise ValueError("must be a mapping of the form 'key: [levels]'")
    factors = {key: _parse_levels(key, values) for key, values in lowercase_keys(varied).items()}
    if "vary" in factors:
        raise ValueError("'vary' cannot be varied itself")
    if (entry_count := prod(map(len, factors.values()))) > MAX_CELLS:
        raise ValueError(f"its {entry_count:,} entries are more than the limit of {MAX_CELLS:,} cells")
    names = {levels: "-".join([sweep_name, *map(_slugify_level, levels)]) for levels in product(*factors.values())}
    name_counts = Counter(name.lower() for name in names.values())
    entries = {}
    for levels, name in names.items():
        if name_counts[name.lower()] > 1 or len(name) > MAX_NAME_LENGTH:
            name = f"{name[: MAX_NAME_LENGTH - _HASH_LENGTH - 1]}-{hash_value([sweep_name, levels])[:_HASH_LENGTH]}"
        level_by_key = dict(zip(factors, levels, strict=True))
        values = {key: factors[key][level] for key, level in level_by_key.items()}
        entries[name] = entry | values | {"sweep": sweep_name, "levels": level_by_key}
    return entries


def expand_sweeps(section: str, entries: dict[Any, Any], axis: list[Any]) -> tuple[dict[Any, Any], list[Any]]:
    """Return the `entries` of the config's `section` and their `axis` of the grid, with each sweep expanded.

    A generated entry replaces one of the same name that the config never mentions, such as an unused default.
    """
    expanded: dict[Any, Any] = {}
    generated: dict[str, list[str]] = {}
    for name, entry in entries.items():
        if not (isinstance(entry, dict) and lowercase_keys(entry).get("vary")):
            expanded.setdefault(name, entry)
            continue
        try:
            new_entries = _expand_sweep(str(name), lowercase_keys(entry))
        except ValueError as error:
            raise ValueError(f"{section}.{name}.vary: {error}") from None
        mentioned = entries.keys() & re.findall(r"[\w.-]+", str([axis, *entries.values()]))
        if conflicts := new_entries.keys() & mentioned.union(*generated.values()):
            raise ValueError(f"{section}.{name}.vary generates the entry '{min(conflicts)}', which already exists")
        expanded |= new_entries
        generated[str(name)] = list(new_entries)
    return expanded, [key for name in axis for key in generated.get(str(name), [name])]


class NetworkLevels(BaseConfig):
    """The origin of an entry under `networks` that `vary` generated."""

    sweep: str
    """The name of the original entry."""
    levels: dict[str, str]
    """The level of each varied key."""


def expand_network_sweeps(
    networks: dict[Any, Any], sizes: list[Any]
) -> tuple[dict[Any, Any], list[Any], dict[Any, Any]]:
    """Return the expanded `networks` and `grid.size`, and the fields of `NetworkLevels` for each generated entry."""
    expanded, sizes = expand_sweeps("networks", networks, sizes)
    generated = (name for name, entry in expanded.items() if entry is not networks.get(name))
    return expanded, sizes, {name: {key: expanded[name].pop(key) for key in ("sweep", "levels")} for name in generated}
