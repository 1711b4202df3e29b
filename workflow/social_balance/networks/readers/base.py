"""The input of every reader (`NetworkFile`) and its output (`EdgeListing`)."""

from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer

from social_balance.exceptions import StudyError
from social_balance.networks.readers.values import matches_code, parse_sign
from social_balance.networks.ties import SIGN_NAMES, SIGN_SPELLINGS, SIGNS
from social_balance.utils.fields import BaseConfig, FilePath, create_choice_validator, parse_list

NO_TIE = "absent"


def _normalize_codes(codes: Any) -> Any:
    """Convert each code to a string, and each meaning such as -1 to its name."""
    if not isinstance(codes, dict):
        return codes
    if any(isinstance(code, bool) for code in codes):
        raise ValueError("a code cannot be a boolean. Put yes, no, true and false in quotes")
    names = {text: SIGN_NAMES[sign] for text, sign in SIGN_SPELLINGS.items()}
    return {str(code): names.get(str(meaning), meaning) for code, meaning in codes.items()}


Meaning = Annotated[str, create_choice_validator((*SIGNS, NO_TIE))]
# A single path is written without a list, and is never split at commas.
_AsPathList = BeforeValidator(lambda path: [path] if isinstance(path, str) else parse_list(path), str | list[str])
_AsWritten = PlainSerializer(lambda paths: paths if len(paths) > 1 else paths[0])


class NetworkFile(BaseConfig):
    """The path of a network file, and the options needed to read it."""

    path: Annotated[list[FilePath], Field(min_length=1), _AsPathList, _AsWritten]
    """An edge list, a matrix, or a Pajek, GraphML, GML or GEXF file. A list gives one file per wave, in order."""
    directed: bool | None = None
    """False: each row is a mutual pair. True: each row is one agent's tie to another."""
    source: str | None = None
    """The column of the agent who holds a tie, by name or by 1-based number."""
    target: str | None = None
    """The column of the other agent."""
    sign: str | None = None
    """The column, or the edge attribute, of the sign."""
    codes: Annotated[dict[str, Meaning], BeforeValidator(_normalize_codes)] = {}
    """The meaning of each value, or of each range such as 1..4: positive, negative, neutral or absent."""
    layout: Annotated[str, create_choice_validator(("edges", "matrix"))] | None = None
    """Needed only for a table that could be either."""
    sheet: str | None = None
    """Needed only for a workbook with several sheets."""
    wave: str | None = None
    """The column, or the edge attribute, that gives each tie's wave."""
    waves: Annotated[list[str], BeforeValidator(lambda value: [str(wave) for wave in parse_list(value)])] = []
    """The waves to use, as an ordered list or as a range such as 1..3. By default, all."""
    absent: Annotated[str, create_choice_validator(("neutral",))] | None = None
    """With 'neutral', every untied pair of a wave's agents gets a neutral tie."""
    nodes: FilePath | None = Field(None, exclude_if=not_)
    """A table with one row per agent and one column per attribute."""

    def __hash__(self) -> int:
        return hash(self.filename)  # The default hash fails on list and dict fields.

    def model_post_init(self, context: Any) -> None:
        """Reject keys that contradict or need each other."""
        if self.waves and not self.has_waves:
            raise ValueError("'waves' needs 'wave', the column that gives each row's wave, or a list under 'path'")
        if self.wave and len(self.path) > 1:
            raise ValueError("a list under 'path' already gives one wave per file. Remove 'wave'")
        if (self.source is None) != (self.target is None):
            raise ValueError("give both 'source' and 'target', or neither")

    @property
    def filename(self) -> str:
        """The path, or all paths joined for a message. The reader of a format always receives a single path."""
        return ", ".join(self.path)

    @property
    def has_waves(self) -> bool:
        return bool(self.wave) or len(self.path) > 1

    def get_meanings(self, value: str) -> set[str]:
        """Return the meanings that `codes` gives to `value`. Overlapping ranges can give several."""
        return {meaning for code, meaning in self.codes.items() if matches_code(value, code)}

    def is_tie_value(self, field: str) -> bool:
        """Return True if `field` is a number, a sign word or one of `codes`."""
        return parse_sign(field) is not None or bool(self.get_meanings(field))

    def reject_keys(self, file_type: str, *keys: str) -> None:
        """Raise StudyError if any of `keys`, which have no effect on `file_type`, is set."""
        for key in keys:
            if getattr(self, key):
                raise StudyError(f"{self.filename} is {file_type}, to which the key '{key}' does not apply. Remove it")


class Edge(NamedTuple):
    """A tie exactly as the file writes it."""

    location: str  # for messages, such as "line 7"
    source: str
    target: str
    value: str
    directed: bool | None = None  # None if the file does not specify it
    wave: str = ""


class EdgeListing(NamedTuple):
    """One file's edges, before their names and values are interpreted."""

    filename: str
    edges: list[Edge]
    declared_agents: list[str]  # from a node list or a matrix's labels, so they may have no edge
    value_origin: str  # for messages, such as "the column 'weight'"
    is_sign_column: bool = False  # whether the file or the config states that the values are signs
    time_column: str | None = None  # the column that `Edge.wave` was read from
    node_attributes: Mapping[str, Mapping[str, Any]] = {}  # by agent and then by attribute name

    def list_agents(self) -> list[str]:
        """Return every name as it is written, with repetitions."""
        return [*self.declared_agents, *(name for edge in self.edges for name in (edge.source, edge.target))]
