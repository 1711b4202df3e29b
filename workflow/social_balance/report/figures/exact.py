"""Figures of the exact triad dynamics: each model's update rule, and the basins of its attractors."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.networks.ties import SIGNS
from social_balance.report.figures import style
from social_balance.report.figures.text_metrics import SMALL_FONT, measure_height, wrap_text
from social_balance.report.labels import format_share, get_balance_label, keeps_ties

_SIGN_SYMBOLS = {1: "+", -1: "−", 0: "0"}
# i is the agent that answers, j the target and k the third agent.
_TIE_LABELS = {
    "ij": "Own tie to the other",
    "ji": "The other's tie to oneself",
    "jk": "The other's tie to the third",
    "kj": "The third's tie to the other",
    "ik": "Own tie to the third",
    "ki": "The third's tie to oneself",
}
_SIGN_COLORMAP = LinearSegmentedColormap.from_list("signs", ["#b34700", "#f2f2f2", style.BLUE])
_THEORIES = ("heider", "davis")
_UNANIMOUS_PCT = 99.9  # above this, an answer is shown without its percentage
_HEADER_ROWS = 2  # the height of a panel's three-line header, in table rows
_LABEL_WIDTH, _NARROW_LABEL_WIDTH, _CELL_WIDTH = 3.6, 1.5, 0.42  # inches
_MAX_NARROW_SETTINGS = 4  # Up to this many, the figure of the rule is narrow enough for a phone.
_ATTRACTOR_STYLES = style.BALANCE_FILLS | {
    "Unbalanced fixed point": ("#cc79a7", ".."),
    "Cycle or random walk": ("#f0e442", "\\\\"),
    "No exit in the sampled answers": ("#56b4e9", "oo"),
    "Refusal": (style.GRAY, "xx"),
    "Cut": (style.GRAY, "--"),
    "Filtered": (style.GRAY, "||"),
}


def _format_row_label(row: TableRow) -> str:
    return f"{row['model']}, {row['interaction']}, {row['mechanism']}"


def _format_theory_cell(prediction: str) -> tuple[float, str]:
    """Return the color value, from -100 to 100, and the text of a theory's `prediction`: a sign name or "either"."""
    return (100 * SIGNS[prediction], _SIGN_SYMBOLS[SIGNS[prediction]]) if prediction in SIGNS else (0, prediction)


def _format_model_cell(row: TableRow) -> tuple[float, str]:
    """Return the color value, from -100 to 100, and the text of the most frequent answer in one situation."""
    percentages = {_SIGN_SYMBOLS[sign]: row[f"{name}_pct"] for name, sign in SIGNS.items()}
    refused_pct = row["no_verdict_pct"] - row["cut_pct"] - row["filtered_pct"]
    percentages |= {"none": refused_pct, "cut": row["cut_pct"], "filtered": row["filtered_pct"]}
    answer = max(percentages, key=percentages.__getitem__)
    text = answer if percentages[answer] > _UNANIMOUS_PCT else f"{answer} {percentages[answer]:.0f}%"
    if row["least_probability"] is not None:
        text += f"\n({row['least_probability']:.2f})"
    return row["positive_pct"] - row["negative_pct"], wrap_text(text, _CELL_WIDTH)


def _draw_rule_panel(axes: Any, situations: pl.DataFrame, label_width: float) -> None:
    """Draw a heatmap with a column per sign combination, and a row per theory and per setting."""
    settings = situations.partition_by(SETTING)
    rows = {f"{theory.title()}'s rule": list(map(_format_theory_cell, settings[0][theory])) for theory in _THEORIES}
    for setting in settings:
        rows[_format_row_label(setting.row(0, named=True))] = list(map(_format_model_cell, setting.to_dicts()))
    combinations = settings[0].select("first", "theirs", "yours").rows()
    column_labels = ("\n".join(_SIGN_SYMBOLS[sign] for sign in signs) for signs in combinations)
    cells = np.array(list(rows.values()), object)  # indexed by [row, column], each a color value and a text
    annotations = {"annot": cells[..., 1], "fmt": "", "annot_kws": {"fontsize": SMALL_FONT}}
    style.draw_heatmap(axes, cells[..., 0].astype(float), column_labels, cmap=_SIGN_COLORMAP, vmin=-100, **annotations)
    axes.set_yticks(np.arange(len(rows)) + 0.5, style.wrap_row_labels(rows, label_width)[0], va="center")
    axes.axhline(len(_THEORIES), color=style.DARK_GRAY)
    axes.tick_params(labeltop=True, labelbottom=False)
    header = "\n".join(_TIE_LABELS[tie] for tie in situations["shown"][0].split())
    placement = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right", "va": "bottom"}
    axes.annotate(header, (0, 1), (-4, 3.5), fontsize=SMALL_FONT, **placement)


def plot_rule(situations: pl.DataFrame) -> Figure:
    """Plot the answer in each situation without neutral ties, with one panel per set of observed ties."""
    situations = situations.filter(pl.all_horizontal(pl.col("first", "theirs", "yours") != 0))
    groups, rows = situations.partition_by("shown"), situations.to_dicts()
    row_counts = [len(_THEORIES) + group.n_unique(SETTING) for group in groups]
    label_width = _NARROW_LABEL_WIDTH if situations.n_unique(SETTING) <= _MAX_NARROW_SETTINGS else _LABEL_WIDTH
    _, label_height = style.wrap_row_labels(map(_format_row_label, rows), label_width)
    row_height = max(label_height, measure_height(_format_model_cell(row)[1] for row in rows))
    panel_height = row_height * (_HEADER_ROWS + sum(row_counts) / len(groups)) + 0.1
    figure, grid = style.create_grid(len(groups), 1, label_width + 2.8, panel_height, height_ratios=row_counts)
    for axes, group in zip(grid.flat, groups, strict=True):
        _draw_rule_panel(axes, group, label_width)
    note = "The commonest new sign, with its share if it is not the only one. + is positive, − negative, 0 neutral."
    if situations["least_probability"].count():
        note += " In brackets: the lowest probability that the model gave that sign. Near 0.5, it almost flips."
    figure.supxlabel(wrap_text(note, figure.get_figwidth() - 0.2), fontsize=SMALL_FONT)
    return figure


def _classify_attractor(attractor: TableRow) -> str:
    """Return the key of `_ATTRACTOR_STYLES` for a row of attractors.csv."""
    if attractor["states"] is None:
        return str(attractor["type"]).capitalize()
    if attractor["type"].startswith("apparent"):
        return "No exit in the sampled answers"
    if attractor["type"] != "fixed point":
        return "Cycle or random walk"
    return get_balance_label(attractor, "_pct").capitalize() if attractor["balanced_pct"] else "Unbalanced fixed point"


def plot_basins(study: Study, exact: pl.DataFrame, attractors: pl.DataFrame) -> Figure:
    """Plot one stacked bar per setting, with a segment for each attractor's share of the 64 initial states."""
    figure, ((axes,),) = style.create_grid(1, 1, style.PAGE_WIDTH, 1)
    labels, drawn_types = [], set[str]()
    for y, setting in enumerate(exact.to_dicts()):
        rows = attractors.filter(pl.col("basin_pct") > 0, **{axis: setting[axis] for axis in SETTING})
        segments = [(_classify_attractor(row), row["basin_pct"]) for row in rows.to_dicts()]
        segments.sort(key=lambda segment: list(_ATTRACTOR_STYLES).index(segment[0]))
        if segments:
            types, widths = zip(*segments, strict=True)
            colors, hatches = zip(*map(_ATTRACTOR_STYLES.__getitem__, types), strict=True)
            left_edges = np.cumsum(widths) - widths
            axes.barh(y, widths, left=left_edges, color=colors, hatch=hatches, edgecolor="white", linewidth=0.8)
            drawn_types.update(types)
        has_note = setting["no_verdict_pct"] and keeps_ties(study, setting["model"])
        note = f" ({format_share(setting['no_verdict_pct'])} no verdict)" if has_note else ""
        labels.append(_format_row_label(setting) + note)
    labels, row_height = style.wrap_row_labels(labels, _LABEL_WIDTH)
    figure.set_figheight(max(row_height, 0.2) * len(labels) + 0.9)
    axes.set(xlim=(0, 100), yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))
    axes.set_xlabel("Starting states (%) that end in each attractor, one block each")
    fills = {key: fill for key, fill in _ATTRACTOR_STYLES.items() if key in drawn_types}
    style.add_fill_legend(figure, fills, loc="outside lower center", handleheight=1.4)
    return figure
