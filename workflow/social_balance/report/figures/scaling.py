"""Plots how runs end against size and each other numeric parameter."""

from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from social_balance.analysis.parameters import AGENTS, Curve, list_curves
from social_balance.analysis.table import SETTING
from social_balance.config.schema import Study
from social_balance.report.figures import style
from social_balance.report.figures.text_metrics import SMALL_FONT, measure_height, wrap_text
from social_balance.report.labels import group_values

_PANEL_TITLES = {
    "positive_pct": "Positive ties (%)",
    "balanced_triads_pct": "Balanced triads (%)",
    "time_to_balance": "Iterations to balance",
}
_COLORS = (style.BLUE, style.ORANGE, style.GREEN, style.DARK_GRAY, "#cc79a7")
_MARKERS = "os^Dv<>PX"
_MAX_ROWS, _MAX_CURVES, _MAX_LOG_TICKS, _LEGEND_COLUMNS = 4, len(_MARKERS), 5, 3
_PANEL_HEIGHT = 1.9  # inches
_TRANSITION_STYLE: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}


def _draw_curve(panels: Any, curve: Curve, scaling: pl.DataFrame, transitions: pl.DataFrame, **line_style: Any) -> None:
    """Draw `curve` in each panel: its means, the range of its runs, and the interval of any transition."""
    settings = pl.DataFrame(list(curve.values), SETTING, orient="row")
    rows, x = settings.join(scaling, SETTING, "left", maintain_order="left"), list(curve.values.values())
    found = transitions.filter(parameter=curve.parameter, fixed=curve.fixed).drop_nulls("estimate")
    for axes, outcome in zip(panels, _PANEL_TITLES, strict=True):
        axes.plot(x, rows[outcome].to_numpy(), markersize=3.5, clip_on=False, **line_style)
        if outcome.endswith("_pct"):
            lows, highs = (rows[outcome.replace("_pct", f"_{end}_pct")].to_numpy() for end in ("min", "max"))
            axes.vlines(x, lows, highs, color=line_style["color"], linewidth=0.6)
        for low, high in found.filter(outcome=outcome).select("ci_low", "ci_high").rows():
            axes.axvspan(low, high, color=line_style["color"], **_TRANSITION_STYLE)


def _draw_row(figure: SubFigure, curves: list[Curve], study: Study, *tables: pl.DataFrame) -> None:
    """Draw the curves of one parameter, with their legend below."""
    panels, parameter, shown = (
        figure.subplots(1, len(_PANEL_TITLES), sharex=True),
        curves[0].parameter,
        curves[:_MAX_CURVES],
    )
    for curve, color, marker, label in zip(shown, cycle(_COLORS), _MARKERS, _wrap_labels(shown), strict=False):
        _draw_curve(panels, curve, *tables, color=color, marker=marker, label=label)
    for axes, title in zip(panels, _PANEL_TITLES.values(), strict=True):
        axes.set_title(title, pad=7)  # leaves room for the markers at 100
        axes.set(xlabel=parameter, ylim=(0, study.iterations if axes is panels[-1] else 100))
    if parameter == AGENTS:
        sizes = sorted({size for curve in shown for size in curve.values.values()})
        ticks = sizes[:: ceil(len(sizes) / _MAX_LOG_TICKS)]
        panels[0].set(xscale="log", xticks=ticks, xticklabels=[f"{size:,}" for size in ticks])
        panels[0].minorticks_off()
    panels[-1].yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if all(np.isnan(line.get_ydata()).all() for line in panels[-1].lines):
        panels[-1].text(0.5, 0.5, "Most runs never\nreached balance", ha="center", transform=panels[-1].transAxes)
    range_style: dict[str, Any] = {"color": style.DARK_GRAY, "marker": "|", "markersize": 8, "linestyle": ""}
    handles = [*panels[0].lines, Line2D([], [], label="Range of the runs", **range_style)]
    if any(axes.patches for axes in panels):
        handles.append(Patch(color=style.DARK_GRAY, label="Transition", **_TRANSITION_STYLE))
    note = f"The first {len(shown)} of {len(curves)}. The table has them all." if len(curves) > len(shown) else None
    figure.legend(handles=handles, title=note, loc="outside lower center", ncols=_LEGEND_COLUMNS, fontsize=SMALL_FONT)


def _wrap_labels(curves: list[Curve]) -> list[str]:
    return [wrap_text(curve.fixed, style.PAGE_WIDTH / _LEGEND_COLUMNS - 0.6) for curve in curves]


def plot_scaling(study: Study, scaling: pl.DataFrame, transitions: pl.DataFrame) -> Figure:
    """Plot a row of panels per varied parameter, with a line per curve."""
    groups = list(group_values(((curve.sweep, curve.parameter), curve) for curve in list_curves(study)).values())
    heights = []
    for curves in groups[:_MAX_ROWS]:
        labels = _wrap_labels(curves[:_MAX_CURVES])
        heights.append(_PANEL_HEIGHT + (measure_height(labels) + 0.05) * ((len(labels) + 1) // _LEGEND_COLUMNS + 1))
    figure = Figure(figsize=(style.PAGE_WIDTH, sum(heights)), layout="constrained")
    for row, curves in zip(
        figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat, groups, strict=False
    ):
        _draw_row(row, curves, study, scaling, transitions)
    if len(groups) > len(heights):
        figure.suptitle(f"The first {len(heights)} of {len(groups)} parameters. The table has them all.")
    return figure
