"""Figures of experiments: sweep effects, recovery from events, wave prediction and verdict drivers."""

from itertools import cycle
from typing import Any

import numpy as np
import polars as pl
import seaborn as sns
from matplotlib.artist import setp
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from social_balance.analysis.measures.effects import CLEAR
from social_balance.analysis.measures.prediction import CHANCE
from social_balance.analysis.measures.recovery import NEVER_DIFFERED, RECOVERED
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.report.figures import style
from social_balance.report.figures.text_metrics import MEDIUM_FONT, SMALL_FONT, measure_height, measure_width, wrap_text
from social_balance.report.labels import EMPTY_NOTE, MISSING_VALUE, format_short_label, format_signed, format_size
from social_balance.report.tables import experiments
from social_balance.report.tables.experiments import BASELINE_LABELS, COMPARED_OUTCOMES, OUTCOME_LABELS

_MIN_ROW_HEIGHT = 0.2  # inches
_EFFECT_COLORMAP = LinearSegmentedColormap.from_list("effects", ["#eb9350", "#f4f4f4", "#5aa9d6"])
_MARKER_STYLES: dict[str, dict[str, Any]] = {
    "clear": {"label": "Clear effect", "marker": "o", "color": style.BLUE},
    "unclear": {"label": "No clear effect", "marker": "o", "color": style.DARK_GRAY, "markerfacecolor": "white"},
    "reversal": {"label": "Settings with opposite effects", "marker": "X", "color": style.ORANGE},
}
_SCORE_MARKERS: dict[str, dict[str, Any]] = {
    "baseline_pct": {"label": "The same answers, shuffled", "marker": "|", "color": "black", "linestyle": ""},
    "attainable_pct": {
        "label": "At best, with no neutral answer",
        "marker": "<",
        "color": style.ORANGE,
        "linestyle": "",
    },
}


def _create_placeholder(text: str = EMPTY_NOTE) -> Figure:
    """Return a figure that shows only `text`, for a study without data to plot."""
    figure = Figure(figsize=(3.6, 0.5))
    figure.text(0.5, 0.5, text, ha="center", va="center")
    return figure


def _classify_effect(row: TableRow) -> str:
    """Return the key of `_MARKER_STYLES` for a row of effects.csv."""
    return "clear" if row["conclusion"] == CLEAR else "unclear"


def _draw_forest_plot(axes: Any, rows: pl.DataFrame) -> None:
    """Draw each row's difference and confidence interval, with a dotted line between factors."""
    axes.axvline(0, color=style.GRAY, linewidth=0.8)
    for y, row in enumerate(rows.to_dicts()):
        if y and row["factor"] != rows["factor"][y - 1]:
            axes.axhline(y - 0.5, color=style.GRAY, linewidth=0.4, linestyle=":")
        if row["difference"] is None:
            axes.text(0, y, MISSING_VALUE, ha="center", va="center")
            continue
        marker_style = _MARKER_STYLES[_classify_effect(row)]
        if row["ci_low"] is not None:
            axes.hlines(y, row["ci_low"], row["ci_high"], color=marker_style["color"], linewidth=1.2)
        axes.plot(row["difference"], y, **marker_style)
        if row["reverses"]:
            axes.plot(
                [row["min_difference"], row["max_difference"]], [y, y], linestyle="", **_MARKER_STYLES["reversal"]
            )
    x_limit = max(1, *map(abs, axes.get_xlim()))
    axes.set(xlim=(-x_limit, x_limit), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines.left.set_visible(False)


def plot_effects(table: pl.DataFrame) -> Figure:
    """Plot effects.csv as forest plots, with a row of panels per sweep and size, and a column per outcome."""
    table = table.with_columns(contrast=pl.format("{}: {} against {}", "factor", "level", "reference"))
    if not (groups := table.partition_by("sweep", "size", "model")):
        return _create_placeholder()
    row_counts = [group["contrast"].n_unique() for group in groups]
    row_height = max(_MIN_ROW_HEIGHT, style.wrap_row_labels(table["contrast"])[1])
    titles = [wrap_text(experiments.format_sweep(group.row(0, named=True)), 4, MEDIUM_FONT) for group in groups]
    size = 2.4, row_height * float(np.mean(row_counts)) + measure_height(titles, MEDIUM_FONT) + 0.4
    figure, grid = style.create_grid(len(groups), len(OUTCOME_LABELS), *size, sharey="row", height_ratios=row_counts)
    for panels, group, title in zip(grid, groups, titles, strict=True):
        contrasts = group.select("contrast", "factor").unique(maintain_order=True)
        for axes, (outcome, label) in zip(panels, OUTCOME_LABELS.items(), strict=True):
            rows = contrasts.join(group.filter(outcome=outcome), on="contrast", how="left", maintain_order="left")
            _draw_forest_plot(axes, rows)
            axes.set_xlabel(label.replace(" (", "\n(") if group is groups[-1] else "")
        panels[0].set_yticks(range(len(rows)), style.wrap_row_labels(rows["contrast"])[0])
        panels[1].set_title(title)
    drawn_keys = set(map(_classify_effect, table.drop_nulls("difference").to_dicts()))
    drawn_keys |= {"reversal"} if table["reverses"].any() else set()
    handles = [Line2D([], [], linestyle="", **options) for key, options in _MARKER_STYLES.items() if key in drawn_keys]
    legend_title = "Lines are 95% intervals" if table["ci_low"].count() else None
    figure.legend(handles=handles, title=legend_title, loc="outside lower center", ncols=len(_MARKER_STYLES))
    return figure


def _draw_divergence(axes: Any, rows: pl.DataFrame, **line_style: Any) -> None:
    """Draw the mean percentage of ties that differ from the control, with an interquartile band and the noise."""
    points = {"x": rows["t"].to_numpy(), "y": rows["differing_pct"].to_numpy()}
    band = {"errorbar": ("pi", 50), "err_kws": {"alpha": 0.15, "linewidth": 0}}
    sns.lineplot(**points, markersize=4, mew=0, clip_on=False, ax=axes, **band, **line_style)
    if rows["noise_pct"].count():
        noise = rows.group_by("t").agg(pl.mean("noise_pct")).sort("t")
        axes.plot(noise["t"], noise["noise_pct"], color=line_style["color"], linestyle=":")


def _format_arm_title(study: Study, arm: pl.DataFrame) -> str:
    differed = arm.select(pl.sum_horizontal(*COMPARED_OUTCOMES) - pl.col(NEVER_DIFFERED)).to_series()
    counts = ", ".join(f"{recovered} of {total}" for recovered, total in zip(arm[RECOVERED], differed, strict=True))
    return f"{format_short_label(study, arm.row(0, named=True), without='size')}\nrecovered: {counts}"


def plot_recovery(study: Study, runs: pl.DataFrame, divergence: pl.DataFrame) -> Figure:
    """Plot divergence from the control over time: a panel per model, interaction and mechanism, and a line per size."""
    counts = experiments.count_recoveries(study, runs).filter(pl.col("runs") > 0)
    divergence = experiments.select_distinct_runs(study, divergence)
    if not (arms := counts.partition_by("model", "interaction", "mechanism")):
        return _create_placeholder("No run with events has a control.")
    colors, markers = cycle([style.BLUE, style.GREEN, style.DARK_GRAY]), cycle("os^Dv")
    line_styles = {str(size): dict[str, Any](color=next(colors), marker=next(markers)) for size in study.grid.size}
    column_count, height = (4, 1) if len(arms) > 3 else (3, 1.8)
    title_width = (style.PAGE_WIDTH - 0.6) / column_count - 0.15
    titles = [wrap_text(_format_arm_title(study, arm), title_width) for arm in arms[: style.MAX_PANELS]]
    figure, panels = style.create_panels(len(titles), column_count, 2.6, height + measure_height(titles), sharey=True)
    for axes, arm, title in zip(panels, arms, titles, strict=False):
        for row in arm.to_dicts():
            _draw_divergence(axes, divergence.filter(**{key: row[key] for key in SETTING}), **line_styles[row["size"]])
        for event in study.models[row["model"]].events:
            axes.axvline(event.at, color=style.ORANGE, linestyle="--", linewidth=0.9)
        axes.set_title(title, fontsize=SMALL_FONT)
        axes.set_xlim(0, study.iterations)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels[0].set_ylim(0, max(1, panels[0].get_ylim()[1]))
    figure.supylabel("Ties that differ from\nthe control (%)", multialignment="center")
    figure.supxlabel("Iteration")
    labels = {size: wrap_text(format_size(size), 1.1, MEDIUM_FONT) for size in line_styles}
    handles: list[Line2D | Patch] = [
        Line2D([], [], markersize=3, label=labels[size], **options) for size, options in line_styles.items()
    ]
    handles.append(Patch(color=style.DARK_GRAY, alpha=0.15, linewidth=0, label="Middle half of the runs"))
    handles.append(Line2D([], [], color=style.ORANGE, linestyle="--", label="Event"))
    if has_noise := divergence["noise_pct"].count():
        handles.append(Line2D([], [], color=style.DARK_GRAY, linestyle=":", label="Two runs without events"))
    truncation_note = f"The first {len(panels)} of {len(arms)}" if len(arms) > len(panels) else None
    figure.legend(handles=handles, title=truncation_note, loc="outside upper center", ncols=2 if has_noise else 4)
    return figure


def plot_prediction(study: Study, accuracy: pl.DataFrame) -> Figure:
    """Plot next-wave accuracy of models and baselines: a row per network, with panels for all and for changed ties."""
    if not (groups := accuracy.drop_nulls("correct_pct").partition_by("size")):
        return _create_placeholder("No model gave enough verdicts to be scored.")
    bar_counts = [len(group.unique(SETTING)) + len(BASELINE_LABELS) - 1 for group in groups]
    names, row_height = style.wrap_row_labels(format_short_label(study, row, "size") for row in accuracy.to_dicts())
    size = 2.5 + measure_width(names) / 2, max(_MIN_ROW_HEIGHT, row_height) * float(np.mean(bar_counts)) + 0.8
    figure, grid = style.create_grid(len(groups), 2, *size, sharey="row", height_ratios=bar_counts)
    title_templates = {"all": "{}: all {:,} ties", "changed": "{}: the {:,} that changed"}
    for panels, group in zip(grid, groups, strict=True):
        for axes, (scored, title_template) in zip(panels, title_templates.items(), strict=True):
            if (rows := group.filter(scored=scored)).is_empty():
                axes.set_title("No tie changed")
                axes.set_axis_off()
                continue
            models = rows.filter(baseline=CHANCE)
            baselines = rows.filter(pl.col("baseline") != CHANCE).unique("baseline", maintain_order=True)
            labels = [format_short_label(study, model, without="size") for model in models.to_dicts()]
            labels += [BASELINE_LABELS[name] for name in baselines["baseline"]]
            colors = [style.BLUE] * len(models) + [style.GRAY] * len(baselines)
            bars = axes.barh(range(len(labels)), [*models["correct_pct"], *baselines["baseline_pct"]], color=colors)
            for y, bar in enumerate(bars):
                axes.text(118, y, f"{bar.get_width():.1f}", ha="right", va="center", size=SMALL_FONT)
            axes.plot(models["baseline_pct"], range(len(models)), **_SCORE_MARKERS["baseline_pct"])
            attainable = models["attainable_pct"].to_numpy()
            axes.plot(
                np.where(attainable < 100, attainable, np.nan), range(len(models)), **_SCORE_MARKERS["attainable_pct"]
            )
            axes.set_yticks(range(len(labels)), style.wrap_row_labels(labels)[0])
            axes.set(xlim=(0, 118), xticks=range(0, 101, 25), ylim=(len(labels) - 0.4, -0.6))
            axes.set_title(wrap_text(title_template.format(rows["size"][0], rows["ties"][0]), 2.1, MEDIUM_FONT))
            axes.spines.bottom.set_bounds(0, 100)
            axes.tick_params(axis="y", length=0)
    figure.supxlabel("Ties of the next wave predicted rightly (%)")
    handles = [Line2D([], [], **options) for key, options in _SCORE_MARKERS.items() if (accuracy[key] < 100).any()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(_SCORE_MARKERS))
    return figure


def _draw_annotated_heatmap(axes: Any, frame: pl.DataFrame, labels: dict[str, str], is_signed: bool) -> None:
    """Draw effects if `is_signed`, and otherwise accuracies, each with its value."""
    colors = {"cmap": _EFFECT_COLORMAP, "vmin": -100} if is_signed else {"cmap": style.RATE_COLORMAP, "vmin": 50}
    style.draw_heatmap(axes, values := frame.to_numpy(), labels.values(), **colors)
    setp(axes.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    for y, x in np.argwhere(~np.isnan(values)):
        text = format_signed(values[y, x], 0) if is_signed else f"{values[y, x]:.0f}"
        axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=SMALL_FONT, in_layout=False)


def plot_drivers(study: Study, fits: pl.DataFrame, terms: pl.DataFrame) -> Figure:
    """Plot each setting's held-out accuracy by predictor set, next to the effect of each term."""
    if (table := experiments.join_term_effects(fits, terms).drop_nulls("all_pct")).is_empty():
        return _create_placeholder("No verdicts could be fitted. The table says why.")
    fit_labels, term_labels = experiments.select_driver_labels(fits)
    labels, row_height = style.wrap_row_labels(format_short_label(study, row) for row in table.to_dicts())
    rows = table.head(int((style.PAGE_HEIGHT - 1.2) / row_height))
    size = 2.4 + measure_width(labels) / 2, row_height * len(rows) + 0.5
    width_ratios = [0.85 * len(fit_labels), len(term_labels)]  # effects are signed, so they need wider cells
    figure, ((left, right),) = style.create_grid(1, 2, *size, sharey=True, width_ratios=width_ratios)
    _draw_annotated_heatmap(left, rows.select(f"{fit}_pct" for fit in fit_labels), fit_labels, is_signed=False)
    _draw_annotated_heatmap(right, rows.select(*term_labels), term_labels, is_signed=True)
    left.set_yticks(np.arange(len(rows)) + 0.5, labels[: len(rows)])
    left.set_title("Held-out verdicts right (%)")
    right.set_title("Effect on a positive verdict (points)")
    if len(table) > len(rows):
        figure.suptitle(f"The first {len(rows)} of {len(table)}. The table has them all.")
    return figure
