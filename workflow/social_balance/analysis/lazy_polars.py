"""A proxy that imports polars on first attribute access.

The Snakefile imports every measure to list its outputs, and importing polars would slow every Snakemake call. So a
measure imports `pl` from here, and imports scipy inside the function that needs it. The fields of a dataclass or
NamedTuple must not be annotated with `pl`, because those annotations are evaluated at import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["pl"]


class _LazyPolars:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("polars"), name)


if TYPE_CHECKING:
    import polars as pl
else:
    pl = _LazyPolars()
