"""The exception for invalid user input, and the hint for a misspelled name."""

from collections.abc import Iterable
from difflib import get_close_matches


class StudyError(ValueError):
    """A config, input file or argument is invalid. The message names the cause, so no traceback is shown."""


def suggest_choice(value: object, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest of `choices` to `value`, or lists them all if none is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if closest := get_close_matches(str(value).lower(), by_lowercase, n=1, cutoff=0.5):
        return f"Did you mean '{by_lowercase[closest[0]]}'?"
    return f"Choose from: {', '.join(by_lowercase.values())}." if by_lowercase else "None is defined."
