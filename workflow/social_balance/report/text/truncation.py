"""Shortens long lists of names or sentences."""

from collections.abc import Iterable

from social_balance.report.labels import join_with_and

_MAX_NAMES = 3


def join_truncated(names: Iterable[str]) -> str:
    names = list(names)
    is_short = len(names) <= _MAX_NAMES + 1
    return join_with_and(names if is_short else [*names[:_MAX_NAMES], f"{len(names) - _MAX_NAMES} more"])


def limit_sentences(sentences: list[str], limit: int = 3) -> list[str]:
    """Return the first `limit` of `sentences`, and a pointer to the table if there are more."""
    return sentences if len(sentences) <= limit else [*sentences[:limit], "The report's tables hold the rest."]
