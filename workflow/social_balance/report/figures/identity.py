"""The figure of the in-group gap over time, and of identity against balance."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from social_balance.analysis.measures.attributes import CONFLICT
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.report.figures import style
from social_balance.report.figures.text_metrics import SMALL_FONT, measure_height, wrap_text
from social_balance.report.labels import format_share, format_short_label

_MAX_PANELS = 12
_MAX_COLUMNS = 3
_GAP_LINE: dict[str, Any] = {"color": style.BLUE, "marker": "o", "markersize": 3}
_INTERVAL_BAND: dict[str, Any] = {"facecolor": style.BLUE, "alpha": 0.2, "linewidth": 0}
_SHUFFLED_BAND: dict[str, Any] = {"facecolor": "none", "edgecolor": style.GRAY, "hatch": "////", "linewidth": 0.5}
_EVENT_LINE: dict[str, Any] = {"color": style.ORANGE, "linestyle": "--", "linewidth": 0.9}


def _format_title(study: Study, summaries: pl.DataFrame) -> str:
    row: TableRow = summaries.row(0, named=True)
    lines = [format_short_label(study, row), row["attribute"] + ("" if row["public"] else ", private")]
    for share in summaries.filter("public", measure=CONFLICT)["value_pct"].drop_nulls():
        lines[1] += f": wins {format_share(share)} of conflicts with the network"
    return "\n".join(lines)


def plot_gaps(study: Study, attributes: pl.DataFrame, identity: pl.DataFrame) -> Figure:
    """Plot the gap at each iteration, with a panel for each setting and attribute."""
    gaps, summaries = (frame.partition_by(*SETTING, "attribute") for frame in (attributes, identity))
    column_count = min(len(gaps), _MAX_COLUMNS)
    width = (style.PAGE_WIDTH - 0.8) / max(column_count, 2) * (1 if column_count > 1 else 1.6)
    titles = [wrap_text(_format_title(study, rows), width - 0.2) for rows in summaries[:_MAX_PANELS]]
    figure, panels = style.create_panels(len(titles), column_count, width, 2 + measure_height(titles), sharey=True)
    for axes, rows, title in zip(panels, gaps, titles, strict=False):
        axes.axhline(0, color=style.DARK_GRAY, linewidth=0.5)
        axes.fill_between(*rows.select("t", "shuffled_low_pct", "shuffled_high_pct").to_numpy().T, **_SHUFFLED_BAND)
        axes.fill_between(*rows.select("t", "ci_low_pct", "ci_high_pct").to_numpy().T, **_INTERVAL_BAND)
        axes.plot(*rows.select("t", "gap_pct").to_numpy().T, clip_on=False, **_GAP_LINE)
        for event in study.models[rows["model"][0]].events:
            axes.axvline(event.at, **_EVENT_LINE)
        axes.set_title(title, fontsize=SMALL_FONT)
        axes.set_xlim(0, study.iterations)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels[0].set_ylim(min(-20, panels[0].get_ylim()[0]), 105)
    figure.supylabel("Positive ties, within less\nbetween groups (points)", multialignment="center")
    figure.supxlabel("Iteration")
    handles = [Line2D([], [], label="Gap", **_GAP_LINE), Patch(label="95% interval", **_INTERVAL_BAND)]
    handles.append(Patch(label="95% of shuffled groups", **_SHUFFLED_BAND))
    if any(study.models[rows["model"][0]].events for rows in gaps[:_MAX_PANELS]):
        handles.append(Line2D([], [], label="Event", **_EVENT_LINE))
    truncation_note = f"The first {len(panels)} of {len(gaps)}" if len(gaps) > len(panels) else None
    figure.legend(handles=handles, title=truncation_note, loc="outside upper center", ncols=4)
    return figure
