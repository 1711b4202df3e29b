"""The base class and field types of the config, with errors that name the key, the value and the fix."""

import os
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from social_balance.exceptions import StudyError, suggest_choice

_MAX_REPORTED_ERRORS = 20


class BaseConfig(BaseModel):
    """An immutable mapping of the config. It accepts keys in any letter case and rejects unknown ones."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,  # every job imports all config classes, and uses few
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in (data := lowercase_keys(data)):
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {cls.get_key_hint(key)}")
        return data

    @classmethod
    def get_key_hint(cls, key: str) -> str:
        """Return the sentence that follows the error for the unknown `key`."""
        return suggest_choice(key, cls.model_fields)


def lowercase_keys(data: dict[Any, Any]) -> dict[str, Any]:
    """Return `data` with lowercase keys. Raise StudyError if two keys differ only in letter case."""
    lowercased: dict[str, Any] = {}
    for key, value in data.items():
        if str(key).lower() in lowercased:
            raise StudyError(f"duplicate key '{key}'")
        lowercased[str(key).lower()] = value
    return lowercased


def parse_choice(value: Any, choices: Iterable[str]) -> str:
    """Return the one of `choices` that `value` spells in any letter case, or raise ValueError."""
    if (choice := str(value).strip().lower()) not in choices:
        raise ValueError(f"'{value}' is not valid. {suggest_choice(value, choices)}")
    return choice


def create_choice_validator(choices: tuple[str, ...]) -> BeforeValidator:
    """Return a validator that applies `parse_choice`."""
    return BeforeValidator(lambda value: parse_choice(value, choices))


def parse_list(value: Any) -> Any:
    """Convert `3` to `[3]`, `"a, b"` to `["a", "b"]` and None to `[]`. Do not use it on free text."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


AsList = BeforeValidator(parse_list)


def _expand_path(path: str) -> str:
    """Expand `~` and environment variables, as a shell does."""
    path = os.path.expanduser(os.path.expandvars(path))
    if unset := re.search(r"\$\{?\w+", path):
        raise ValueError(f"the environment variable {unset[0]} is not set")
    return path


FilePath = Annotated[str, AfterValidator(_expand_path)]


def validate_config[T: BaseConfig](config_class: type[T], data: Any, source: str) -> T:
    """Parse `data` as `config_class`, or raise StudyError with one line per error. `source` names the input."""
    try:
        return config_class.model_validate(data)
    except ValidationError as validation_error:
        lines = [f"{source} is not valid:"]
        for error in validation_error.errors()[:_MAX_REPORTED_ERRORS]:
            key = ".".join(part for part in error["loc"] if isinstance(part, str) and part != "[key]")
            message = error["msg"].removeprefix("Value error, ")
            if error["type"] not in ("value_error", "missing"):
                message += f" (got {error['input']!r:.60})"
            separator = " " if message.startswith("must ") else ": "
            lines.append(f"  {key}{separator}{message}" if key else f"  {message}")
        raise StudyError("\n".join(lines)) from None
