"""The numeric parameters that a study varies: as columns of its tables, and as curves through its settings."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from social_balance.analysis.lazy_polars import pl
from social_balance.config.entries.base import RuleConfig
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting

AGENTS = "agents"
_MAX_PAPER_SIZE = 10


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _build_column(values: list[Any], levels: list[str | None]) -> pl.Series:
    """Return `values` if all that exist are numbers, and otherwise the names of the `levels`."""
    is_numeric = all(value is None or _is_number(value) for value in values)
    return pl.Series(values, strict=False) if is_numeric else pl.Series(levels, dtype=pl.String)


def add_parameter_columns(rows: pl.DataFrame, study: Study, with_models: bool = False) -> pl.DataFrame:
    """Append a column for each key that a sweep of networks varies, and `with_models` one of models too.

    A key whose name the table already uses is prefixed, as in `network_positive`.
    """
    if "sweep" in rows.columns:  # Each of its rows spans several values of a parameter.
        return rows
    sizes = list(map(str, study.grid.size))
    levels_by_size = {size: origin.levels for size, origin in study.network_sweeps.items()}
    sources: list[tuple[str, str, dict[str, Any], dict[str, dict[str, str]]]] = [
        ("network", column, {size: study.get_initializer(size) for size in sizes}, levels_by_size)
        for column in ("size", "network")
    ]
    if with_models:
        entries = {model: study.models[model] for model in study.grid.model}
        sources.append(("model", "model", entries, {model: entry.levels for model, entry in entries.items()}))
    for prefix, key_column, configs, levels in (source for source in sources if source[1] in rows.columns):
        for key in dict.fromkeys(key for varied in levels.values() for key in varied):
            values = [getattr(config, key, None) for config in configs.values()]
            column = _build_column(values, [levels.get(name, {}).get(key) for name in configs])
            expression = pl.col(key_column).replace_strict(list(configs), column, default=None)
            if key not in rows.columns:
                rows = rows.with_columns(expression.alias(key))
            elif (prefix, key) != ("network", AGENTS):  # scaling.csv declares this column itself
                rows = rows.with_columns(expression.alias(f"{prefix}_{key}"))
    return rows


def parse_parameter_column(texts: pl.Series) -> pl.Series:
    """Return a column that `add_parameter_columns` wrote as integers or floats, if all its values are."""
    casts = (texts.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
    return next((numbers for numbers in casts if numbers.null_count() == texts.null_count()), texts)


class Curve(NamedTuple):
    """Settings that differ only in one numeric parameter."""

    parameter: str
    sweep: str  # the entry under `models` or `networks` that varies it, or "" for the integers of `grid.size`
    fixed: str  # a label of what its settings share, without the axes that have one value in the study
    values: dict[Setting, float]  # in ascending order


def _list_coordinates(study: Study, setting: Setting) -> Iterable[tuple[str, str, Any, str]]:
    """Yield (sweep, key, value, label) for everything that distinguishes `setting` in the study."""
    entry, initializer = study.models[setting.model], study.get_initializer(setting.size)
    yield "", "model", None, (entry.sweep or setting.model) + (" (surrogate)" if entry.engine == "surrogate" else "")
    for key, level in entry.levels.items():
        yield str(entry.sweep), key, getattr(entry, key, None), f"{key} {level}"
    for axis in ("interaction", "mechanism"):
        yield "", axis, None, getattr(setting, axis) if len(getattr(study.grid, axis)) > 1 else ""
    if setting.size.isdecimal():
        yield "", AGENTS, int(setting.size), f"{setting.size} agents"
        return
    origin = study.network_sweeps.get(setting.size)
    yield "", "size", None, origin.sweep if origin else setting.size
    for key, level in origin.levels.items() if origin else ():
        value = getattr(initializer, key, None)
        yield origin.sweep if origin else "", key, value, f"{value} agents" if key == AGENTS else f"{key} {level}"


def _is_beyond_paper(study: Study, curve: Curve) -> bool:
    """Return False for a curve that the paper's tables already show: through its sizes, with no rule's parameter."""
    is_rule_parameter = curve.sweep and all(isinstance(study.models[key.model], RuleConfig) for key in curve.values)
    return bool(is_rule_parameter) or any(
        not key.size.isdecimal() or int(key.size) > _MAX_PAPER_SIZE for key in curve.values
    )


def list_curves(study: Study) -> list[Curve]:
    """Return every curve that has at least two values of its parameter."""
    points: dict[tuple[str, str, str], dict[Setting, float]] = defaultdict(dict)
    for setting in study.list_settings():
        coordinates = list(_list_coordinates(study, setting))
        for index, (sweep, key, value, _) in enumerate(coordinates):
            if _is_number(value):
                labels = (other[-1] for other in coordinates[:index] + coordinates[index + 1 :])
                points[key, sweep, ", ".join(filter(None, labels))][setting] = value
    curves = (Curve(*key, dict(sorted(values.items(), key=lambda item: item[1]))) for key, values in points.items())
    return [curve for curve in curves if len(set(curve.values.values())) > 1 and _is_beyond_paper(study, curve)]
