"""The colors, sizes, panel grids and file formats that all figures share.

Categories differ in pattern as well as in color.
"""

from collections.abc import Iterable
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib import rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from social_balance.report.figures.text_metrics import FONT_FAMILY, MEDIUM_FONT, SMALL_FONT, measure_height, wrap_text
from social_balance.report.labels import BALANCED_OUTCOMES
from social_balance.utils.files import write_atomically

BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"  # positive, negative, factions
GRAY, DARK_GRAY = "#b0b0b0", "#333333"
# The fill color and the hatch pattern of each type of balanced state.
BALANCE_STYLES = {"all_positive": (BLUE, ""), "factions": (GREEN, "////"), "all_negative": (ORANGE, "xxxx")}
BALANCE_FILLS = {BALANCED_OUTCOMES[key].capitalize(): fill for key, fill in BALANCE_STYLES.items()}  # by label
RATE_COLORMAP = LinearSegmentedColormap.from_list("rates", ["#f6f5fa", "#aaa2d2"])  # pale, to keep overlays legible
_HEATMAP_OPTIONS = {"vmax": 100, "cbar": False, "xticklabels": False, "yticklabels": False, "linewidths": 1}
MAX_PANELS = 24  # per printed page
# In inches. When a figure of this size is scaled to the text block of an A4 page, its small font is still 6 points.
PAGE_WIDTH, PAGE_HEIGHT = 7.2, 11
_ROW_LABEL_WIDTH = 2.4  # fits a typical 40-character model name on one line

_RC_PARAMS: dict[Any, Any] = {
    "font.family": FONT_FAMILY,
    **dict.fromkeys(["font.size", "axes.titlesize", "figure.labelsize", "figure.titlesize"], MEDIUM_FONT),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize"], SMALL_FONT),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon", "text.parse_math"], False),
    "axes.titlepad": 4,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.8,
    "figure.constrained_layout.h_pad": 0.05,
    "figure.constrained_layout.w_pad": 0.06,
    **dict.fromkeys(["figure.constrained_layout.hspace", "figure.constrained_layout.wspace"], 0),
    "pdf.fonttype": 42,
    "text.hinting": "no_hinting",  # gives text the same width in PNG and PDF, so one layout fits both
}
rcParams.update(_RC_PARAMS)


def create_grid(row_count: int, column_count: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its 2D array of axes, each `width` by `height` inches, narrowed to fit `PAGE_WIDTH`."""
    size = min(max(column_count * width + 0.8, 4), PAGE_WIDTH), row_count * height + 0.7
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def create_panels(count: int, max_columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and a list of `count` axes, in rows of at most `max_columns`."""
    figure, grid = create_grid(ceil(count / max_columns), min(count, max_columns), width, height, **options)
    for axes in grid.flat[count:]:
        axes.remove()
    return figure, list(grid.flat[:count])


def wrap_row_labels(names: Iterable[str], max_width: float = _ROW_LABEL_WIDTH) -> tuple[list[str], float]:
    """Return `names` wrapped to `max_width` inches, and the row height in inches at which they do not overlap."""
    labels = [wrap_text(name, max_width) for name in names]
    return labels, measure_height(labels) + 0.04


def draw_heatmap(axes: Any, values: Any, column_labels: Iterable[str], **options: Any) -> None:
    """Draw `values`, which are percentages, with `options` for `sns.heatmap`. Missing values stay blank."""
    sns.heatmap(values, ax=axes, **_HEATMAP_OPTIONS, **options)
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, list(column_labels))
    axes.tick_params(length=0)


def add_fill_legend(
    figure: Figure, fills: dict[str, tuple[str, str]] = BALANCE_FILLS, other_handles: Iterable[Any] = (), **options: Any
) -> None:
    """Add a legend of `fills`, which maps each label to a fill color and a hatch pattern, and of `other_handles`."""
    handles = [Patch(fc=color, hatch=hatch, ec="white", label=label) for label, (color, hatch) in fills.items()]
    figure.legend(handles=[*handles, *other_handles], **{"ncols": 4} | options)


_DPI, _MAX_SIDE_PIXELS = 200, 6000


def apply_layout(figure: Figure) -> None:
    """Set the resolution, run the layout engine once and disable it. Layout is slower than drawing."""
    figure.set_dpi(min(_DPI, _MAX_SIDE_PIXELS / max(figure.get_size_inches())))
    FigureCanvasAgg(figure)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def save_figure(figure: Figure, png_path: Path, pdf_path: Path) -> None:
    """Write both files atomically. The PDF omits its creation date, so that it is reproducible."""
    apply_layout(figure)
    for path, metadata in ((png_path, None), (pdf_path, {"CreationDate": None})):
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=figure.dpi, metadata=metadata)
