"""A finding of the report's first screen. `overview` puts them in order."""

from collections.abc import Sequence
from typing import NamedTuple


class Finding(NamedTuple):
    """A question that the study asked, and its answer."""

    question: str
    sentences: Sequence[str]  # with commands and config keys between backticks
