"""The specification curve of the robustness audit."""

from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.entries.prompted import ORIGINAL, REVERSED
from social_balance.config.schema import Study
from social_balance.report.figures import style
from social_balance.report.figures.text_metrics import MEDIUM_FONT, SMALL_FONT, wrap_text
from social_balance.report.labels import MISSING_VALUE, format_short_label

_MAX_SETTINGS = 6  # those with the widest range are drawn
_REVERSED_LABELS = {
    "option_order": "Options reversed",
    "fact_order": "Facts reversed",
    "third_order": "Third agents reversed",
    "attribute_labels": "Group labels swapped",
}
_MAX_LABEL_LENGTH = 20  # characters of a paraphrase's path
_MEAN_LINE: dict[str, Any] = {"color": style.DARK_GRAY, "linewidth": 0.8, "linestyle": "--"}
_INTERVAL_BAND: dict[str, Any] = {"color": style.GRAY, "alpha": 0.3, "linewidth": 0}
_LEVEL_HEIGHT, _CURVE_HEIGHT = 0.15, 1.2  # inches


def _list_levels(variants: pl.DataFrame) -> list[tuple[str, str, str]]:
    """Return the factor, level and label of each row under the curve."""
    levels = []
    for name in variants["paraphrase"].drop_nulls().unique(maintain_order=True):
        short = name if len(name) <= _MAX_LABEL_LENGTH else f"…{name[-_MAX_LABEL_LENGTH:]}"
        levels.append(("paraphrase", name, "Original words" if name == ORIGINAL else f"Paraphrase: {short}"))
    levels += [
        ("labels", name, f"Labels: {name}") for name in variants["labels"].drop_nulls().unique(maintain_order=True)
    ]
    return levels + [
        (factor, REVERSED, label) for factor, label in _REVERSED_LABELS.items() if variants[factor].count()
    ]


def _draw_curve(axes: Any, variants: pl.DataFrame, summary: TableRow) -> None:
    """Draw a bar per variant, split by how its runs balanced, and the mean over variants with its interval."""
    if summary["ci_low_pct"] is not None:
        axes.axhspan(summary["ci_low_pct"], summary["ci_high_pct"], **_INTERVAL_BAND)
        axes.axhline(summary["mean_pct"], **_MEAN_LINE)
    x, bottom = np.arange(len(variants)), np.zeros(len(variants))
    for outcome, (color, hatch) in style.BALANCE_STYLES.items():
        heights = variants[f"{outcome}_pct"].fill_null(0).to_numpy()
        axes.bar(x, heights, 0.7, bottom, color=color, hatch=hatch, edgecolor="white", linewidth=0)
        bottom = bottom + heights
    for index, (number, rate) in enumerate(variants.select("variant", "balanced_pct").rows()):
        text = MISSING_VALUE if rate is None else f"{rate:.0f}"
        axes.text(
            index,
            102,
            text,
            ha="center",
            va="bottom",
            size=SMALL_FONT,
            weight="normal" if number else "bold",
        )
    axes.set(ylim=(0, 116), yticks=[0, 50, 100], xticks=[], xlim=(-0.6, len(variants) - 0.4), ylabel="Balanced (%)")


def _draw_levels(axes: Any, variants: pl.DataFrame, levels: list[tuple[str, str, str]]) -> None:
    """Mark each variant's levels under its bar, and shade the original's column."""
    original = variants["variant"].index_of(0) or 0
    axes.axvspan(original - 0.45, original + 0.45, color=style.GRAY, alpha=0.4, linewidth=0)
    for y, (factor, level, _) in enumerate(levels):
        x = (variants[factor] == level).arg_true().to_numpy()
        axes.axhline(y, color=style.GRAY, linewidth=0.3)
        axes.plot(x, np.full(len(x), y), "o", color=style.DARK_GRAY, markersize=4)
    axes.set_yticks(range(len(levels)), [label for _, _, label in levels])
    axes.set_xticks([original], ["Original"])
    axes.set(ylim=(len(levels) - 0.5, -0.5), xlim=(-0.6, len(variants) - 0.4))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def plot_specification_curves(study: Study, table: pl.DataFrame, summary: pl.DataFrame) -> Figure:
    """Plot each setting's variants in the order of their balance rates, above the levels of their factors."""
    widest = summary.sort(pl.col("min_pct") - pl.col("max_pct"), nulls_last=True, maintain_order=True)
    rows, levels = widest.head(_MAX_SETTINGS).to_dicts(), _list_levels(table)
    column_count = min(2, len(rows))
    row_count, heights = ceil(len(rows) / column_count), [_CURVE_HEIGHT, _LEVEL_HEIGHT * len(levels)]
    size = 4.2, sum(heights) / 2 + 0.3
    figure, grid = style.create_grid(2 * row_count, column_count, *size, height_ratios=heights * row_count)
    for index in range(row_count * column_count):
        curve, marks = grid[index // column_count * 2 :, index % column_count][:2]
        if index >= len(rows):
            curve.remove()
            marks.remove()
            continue
        variants = table.filter(**{axis: rows[index][axis] for axis in SETTING}).sort("balanced_pct", "variant")
        _draw_curve(curve, variants, rows[index])
        _draw_levels(marks, variants, levels)
        curve.set_title(wrap_text(format_short_label(study, rows[index]), 5 / column_count - 0.1, MEDIUM_FONT))
        if index % column_count:
            curve.set_ylabel("")
            marks.set_yticks([])
    if len(rows) < len(summary):
        figure.suptitle(f"The {len(rows)} of {len(summary)} settings with the widest range")
    handles = Line2D([], [], label="Mean over wordings", **_MEAN_LINE), Patch(label="95% interval", **_INTERVAL_BAND)
    style.add_fill_legend(figure, other_handles=handles, loc="outside lower center", ncols=3)
    return figure
