"""The paper's figures, and a heatmap of the balance rate by setting."""

from itertools import batched, chain, product
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from social_balance.analysis.cells import STOP_REASONS, count_stopped_runs, list_triad_sizes
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.schema import Study
from social_balance.networks.balance import BALANCED_TRIAD_TYPES
from social_balance.networks.ties import TRIAD_SIZE, build_complete_ties
from social_balance.report import labels
from social_balance.report.figures import style
from social_balance.report.figures.text_metrics import MEDIUM_FONT, SMALL_FONT, measure_height, measure_width, wrap_text

_TRIAD_LABELS = ["\N{THIN SPACE}".join(triad).replace("N", "−").replace("P", "+") for triad in BALANCED_TRIAD_TYPES]
_TRIAD_AXIS_LABEL = "Balanced triad: signs of the pairs 01, 12 and 02"
_TRIAD_OUTCOMES = {"PPP": "all_positive", "NNN": "all_negative"}
_TRIAD_STYLES = [style.BALANCE_STYLES[_TRIAD_OUTCOMES.get(triad, "factions")] for triad in BALANCED_TRIAD_TYPES]
# Within one stacked bar, the three triads with factions need distinct styles.
_STACKED_STYLES = [(style.GREEN, "////"), ("#66c5ab", "...."), ("#00573f", "||||"), *_TRIAD_STYLES[3:]]
_CELL_BAR_WIDTH = 0.84  # of the stacked bar in a heatmap cell, as a fraction of the cell
_CELL_BAR_HEIGHT, _MAX_LABEL_WIDTH = 0.07, 3.4  # inches
_MAX_SETTING_COLUMNS = 6
_NOTE_FONT = {"fontsize": SMALL_FONT, "style": "italic"}
_NOTE_BACKGROUND = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 0}
_TRAJECTORY_STYLES: dict[str, dict[str, Any]] = {
    "positive_cycles": {"label": "Positive cycles", "color": style.DARK_GRAY, "marker": "o", "linestyle": "-"},
    "positive": {"label": "Positive ties", "color": style.BLUE, "marker": "^", "linestyle": "--"},
    "negative": {"label": "Negative ties", "color": style.ORANGE, "marker": "v", "linestyle": ":"},
}


def _compute_triad_rates(study: Study, triads: pl.DataFrame, balance: pl.DataFrame) -> tuple[list[float], list[str]]:
    """Return the percentage of runs that end in each balanced triad, and notes on stopped runs and omitted settings.

    `balance` holds one model's rows of balance.csv. Settings without a balance rate are omitted.
    """
    rated = balance.drop_nulls("balanced_pct")
    counts, run_count = triads.join(rated, on=SETTING, how="semi"), int(rated["runs"].sum())
    rates = [100 * int(counts.filter(triad=triad)["count"].sum()) / max(run_count, 1) for triad in BALANCED_TRIAD_TYPES]
    notes = labels.describe_losses(study, labels.sum_counts(rated if run_count else balance))
    if 0 < len(rated) < len(balance):
        notes.append(f"{labels.format_count(len(balance) - len(rated), 'setting')} left out")
    return rates, notes


def _format_rate(percentage: float) -> str:
    return f"{percentage:.1f}".removesuffix(".0")


def _split_by_condition(study: Study, balance: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Map the heading of each condition, which is a pair of interaction and mechanism, to its rows of `balance`."""
    return {
        f"{interaction.title()}\n{mechanism}": balance.filter(interaction=interaction, mechanism=mechanism)
        for interaction, mechanism in product(study.grid.interaction, study.grid.mechanism)
    }


def _choose_column_count(item_count: int, max_columns: int) -> int:
    """Return the column count that spreads `item_count` items evenly over the fewest rows."""
    return ceil(item_count / ceil(item_count / max_columns))


def _plot_stacked_triads(study: Study, triads: pl.DataFrame, groups: dict[str, pl.DataFrame]) -> Figure:
    """Plot a stacked bar per model instead of a histogram. `groups` maps each panel title to rows of balance.csv."""
    models, y_positions = study.grid.model, range(len(study.grid.model))
    column_count = _choose_column_count(len(groups), 3)
    names, row_height = style.wrap_row_labels(models, min(_MAX_LABEL_WIDTH, style.PAGE_WIDTH - 1.6 * column_count))
    width = min(4.2, (style.PAGE_WIDTH - measure_width(names) - 0.2) / column_count)
    tables = [[rows.filter(model=model) for model in models] for rows in groups.values()]
    results = [[_compute_triad_rates(study, triads, rows) for rows in panel_tables] for panel_tables in tables]
    notes = [[wrap_text(", ".join(parts), width - 0.25) for _, parts in result] for result in results]
    row_height = max(row_height, measure_height(chain(*notes)) + 0.04)
    size = width + measure_width(names) / column_count, row_height * len(models) + 0.6
    figure, panels = style.create_panels(len(groups), column_count, *size, sharey=True)
    for axes, title, result, panel_notes in zip(panels, groups, results, notes, strict=True):
        rates = np.array([model_rates for model_rates, _ in result]).T  # indexed by [triad, model]
        left_edges = np.cumsum(rates, axis=0) - rates
        for label, (color, hatch), rate, left in zip(_TRIAD_LABELS, _STACKED_STYLES, rates, left_edges, strict=True):
            axes.barh(y_positions, rate, left=left, color=color, hatch=hatch, edgecolor="white", lw=0, label=label)
        for y, note in enumerate(panel_notes):
            axes.text(100, y, note, ha="right", va="center", bbox=_NOTE_BACKGROUND, **_NOTE_FONT)
        axes.set(title=title, xlim=(0, 100), ylim=(len(models) - 0.4, -0.6), xlabel="Runs (%)")
        axes.tick_params(axis="y", length=0)
    panels[0].set_yticks(y_positions, names)
    legend_entries = panels[0].get_legend_handles_labels()
    figure.legend(*legend_entries, title=_TRIAD_AXIS_LABEL, loc="outside upper center", ncols=len(BALANCED_TRIAD_TYPES))
    return figure


def _draw_triad_bars(draw_bars: Any, rates: list[float], balance: pl.DataFrame) -> None:
    """Draw a histogram of `rates` with `draw_bars`, which is the `bar` or `barh` method of an axes."""
    colors, hatches = zip(*_TRIAD_STYLES, strict=True)
    bars = draw_bars(_TRIAD_LABELS, rates, color=colors, hatch=hatches, edgecolor="white", linewidth=0)
    if balance["balanced_pct"].count():
        bars[0].axes.bar_label(bars, fmt=_format_rate, fontsize=SMALL_FONT, padding=1, in_layout=False)


def plot_triads_by_model(study: Study, triads: pl.DataFrame, balance: pl.DataFrame) -> Figure:
    """Plot the paper's Figure 3: a histogram of final balanced triads for each model."""
    balance, models = balance.filter(pl.col("size").is_in(list_triad_sizes(study))), study.grid.model
    if len(models) > labels.MAX_DETAILED_MODELS:
        return _plot_stacked_triads(study, triads, {"": balance})
    titles = [wrap_text(model, 2, MEDIUM_FONT) for model in models]
    height = 1.7 + measure_height(titles, MEDIUM_FONT)
    figure, panels = style.create_panels(len(models), _choose_column_count(len(models), 3), 2.4, height, sharey=True)
    for axes, model, title in zip(panels, models, titles, strict=True):
        rates, notes = _compute_triad_rates(study, triads, rows := balance.filter(model=model))
        _draw_triad_bars(axes.bar, rates, rows)
        axes.set(title=title, ylim=(0, 112), yticks=range(0, 101, 25))
        axes.set_xlabel(wrap_text(", ".join(notes), 2), **_NOTE_FONT)
        axes.spines.left.set_bounds(0, 100)
    figure.supxlabel(_TRIAD_AXIS_LABEL)
    figure.supylabel("Runs (%)")
    style.add_fill_legend(figure, loc="outside upper center")
    return figure


def plot_triads_by_setting(study: Study, triads: pl.DataFrame, balance: pl.DataFrame) -> Figure:
    """Plot the paper's Table 2: a histogram per setting. Bars are horizontal so that six columns fit on a page."""
    groups = _split_by_condition(study, balance.filter(pl.col("size").is_in(list_triad_sizes(study))))
    if len(models := study.grid.model) > labels.MAX_DETAILED_MODELS or len(groups) > _MAX_SETTING_COLUMNS:
        return _plot_stacked_triads(study, triads, groups)
    settings = [rows.filter(model=model) for model in models for rows in groups.values()]
    results = [_compute_triad_rates(study, triads, rows) for rows in settings]
    notes = [wrap_text("\n".join(parts), 0.9) for _, parts in results]
    names, label_height = style.wrap_row_labels(models, 1.1)
    size = 1.5 + measure_width(names) / len(groups), max(label_height, 0.8) + measure_height(notes) + 0.1
    figure, grid = style.create_grid(len(models), len(groups), *size, sharey=True)
    for axes, rows, (rates, _), note in zip(grid.flat, settings, results, notes, strict=True):
        axes.axvspan(0, 100, color=style.GRAY, alpha=0.15, linewidth=0)
        _draw_triad_bars(axes.barh, rates, rows)
        axes.set(xlim=(0, 140), xticks=[], ylim=(len(BALANCED_TRIAD_TYPES) - 0.5, -0.5))
        axes.set_xlabel(note, loc="left", labelpad=2, **_NOTE_FONT)
        axes.tick_params(length=0)
        axes.spines.bottom.set_visible(False)
    for axes, title in zip(grid[0], groups, strict=True):
        axes.set_title(title, loc="left")
    for axes, name in zip(grid[:, 0], names, strict=True):
        axes.set_ylabel(name, rotation=0, ha="right", va="center", fontsize=SMALL_FONT, labelpad=8)
    note = "Runs (%) in each balanced triad; grey reaches to 100%\nSigns are those of the pairs 01, 12 and 02"
    figure.supxlabel(note)
    style.add_fill_legend(figure, loc="outside upper center")
    return figure


def _select_examples(study: Study, runs: pl.DataFrame) -> list[dict[str, Any]]:
    """Select one stable and one unstable run, preferring triads that became balanced, as the paper does."""
    is_larger, is_uniform = ~pl.col("size").is_in(list_triad_sizes(study)), pl.any_horizontal(_TRIAD_OUTCOMES.values())
    sort_keys = count_stopped_runs(), is_larger, ~pl.col("balanced"), "started_balanced", is_uniform
    ranked = runs.sort(sort_keys, maintain_order=True)
    examples = ranked.filter(count_stopped_runs() == 0).unique("stable", keep="first", maintain_order=True)
    return (examples.sort("stable", descending=True) if len(examples) else ranked.head(1)).to_dicts()


def _describe_outcome(study: Study, run: TableRow) -> str:
    """Return a phrase such as "stable, ends all enemies" for a row of runs.csv."""
    if run["outcome"] in STOP_REASONS:
        return str(run["outcome"])
    if run["no_verdict"] == run["updates"]:
        return "no verdict at all"
    summary = f"{'stable' if run['stable'] else 'unstable'}, ends "
    summary += labels.get_balance_label(run) if run["balanced"] else "unbalanced"
    return ", ".join([summary, *labels.describe_missing_verdicts(study, run)])


def _format_example_title(study: Study, run: TableRow) -> str:
    run_suffix = f", run {run['run']}" if run["size"] in list_triad_sizes(study) or run["run"] else ""
    run_label = f"{labels.format_size(run['size'])}, seed {run['seed']}{run_suffix}"
    return "\n".join([labels.format_short_label(study, run, without="size"), run_label, _describe_outcome(study, run)])


def plot_trajectories(study: Study, runs: pl.DataFrame, iterations: pl.DataFrame) -> Figure:
    """Plot the paper's Figure 5: the counts of ties and positive cycles over time, in example runs of each model."""
    by_model = [_select_examples(study, rows) for rows in runs.partition_by("model")]
    if is_compact := len(by_model) > labels.MAX_DETAILED_MODELS:
        examples, column_count, height = [candidates[0] for candidates in by_model[: style.MAX_PANELS]], 4, 0.95
    else:
        examples = list(chain(*by_model))
        column_count, height = (2, 1.7) if len(by_model) <= 4 else (3, 1.1)
    font_size, width = MEDIUM_FONT if column_count == 2 else SMALL_FONT, (style.PAGE_WIDTH - 0.3) / column_count - 0.3
    titles = [wrap_text(_format_example_title(study, run), width, font_size) for run in examples]
    figure, panels = style.create_panels(len(examples), column_count, 3.3, height + measure_height(titles, font_size))
    for axes, example, title in zip(panels, examples, titles, strict=True):
        rows = iterations.filter(**{key: example[key] for key in (*SETTING, "seed", "run")})
        for column, line_style in _TRAJECTORY_STYLES.items():
            points = rows["t"].to_numpy(), rows[column].to_numpy()
            axes.plot(*points, markersize=3.5 if is_compact else 5, mew=0, clip_on=False, **line_style)
        axes.axvspan(study.iterations // 2, study.iterations, color=style.GRAY, alpha=0.2, lw=0, label="Last half")
        axes.set_title(title, fontsize=font_size, pad=6)
        y_limit = len(build_complete_ties(TRIAD_SIZE)) if example["size"] in list_triad_sizes(study) else None
        axes.set(xlim=(0, study.iterations), ylim=(0, y_limit))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(6 if column_count == 2 else 3, integer=True))
    figure.supxlabel("Iteration")
    figure.supylabel("Count")
    note = f"The first {style.MAX_PANELS} of {len(by_model)} models" if len(by_model) > style.MAX_PANELS else None
    legend_entries = panels[0].get_legend_handles_labels()
    figure.legend(*legend_entries, title=note, loc="outside upper center", ncols=2 * min(len(panels), 2))
    return figure


def _format_cell_text(study: Study, row: TableRow, max_width: float) -> str:
    """Return a heatmap cell's text: the balance rate, then notes on stopped runs and missing verdicts."""
    rate = labels.MISSING_VALUE if row["balanced_pct"] is None else _format_rate(row["balanced_pct"])
    return wrap_text("\n".join([rate, *labels.describe_losses(study, row)]), max_width)


def _draw_cell_bar(axes: Any, row: TableRow, left: float, top: float, height: float) -> None:
    """Draw a stacked bar that splits the balanced runs in `row` by type of balanced state."""
    for balance_type, (color, hatch) in style.BALANCE_STYLES.items() if row["balanced_pct"] else []:
        if width := _CELL_BAR_WIDTH * row[balance_type] / row["balanced"]:
            fill: dict[str, Any] = {"facecolor": color, "hatch": hatch, "edgecolor": "white", "linewidth": 0.5}
            axes.add_artist(Rectangle((left, top), width, height, gid=balance_type, in_layout=False, **fill))
            left += width


def _draw_heatmap_panel(axes: Any, study: Study, groups: dict[str, pl.DataFrame], width: float, height: float) -> None:
    """Draw a column per item of `groups` and a row per model, with cells of `width` by `height` inches."""
    rates = np.column_stack([rows["balanced_pct"].cast(pl.Float64).to_numpy() for rows in groups.values()])
    style.draw_heatmap(axes, rates, groups, cmap=style.RATE_COLORMAP, vmin=0)
    bar_height = _CELL_BAR_HEIGHT / height  # as a fraction of the cell
    for x, rows in enumerate(groups.values()):
        for y, row in enumerate(rows.to_dicts()):
            position, text = (x + 0.5, y + 0.5 - bar_height / 2), _format_cell_text(study, row, width)
            axes.text(*position, text, ha="center", va="center", fontsize=SMALL_FONT, in_layout=False)
            _draw_cell_bar(axes, row, x + (1 - _CELL_BAR_WIDTH) / 2, y + 1 - 1.3 * bar_height, bar_height)


def plot_balance_heatmap(study: Study, balance: pl.DataFrame) -> Figure:
    """Plot the balance rate of every setting, with a panel per size, a row per model and a column per condition."""
    models, sizes, headings = study.grid.model, list(map(str, study.grid.size)), _split_by_condition(study, balance)
    panel_columns = _choose_column_count(len(headings), _MAX_SETTING_COLUMNS)
    contents = list(product(sizes, batched(headings, panel_columns, strict=False)))
    # Many models make panels tall, so they are then placed side by side as far as the page width allows.
    max_panels_per_row = max(1, 4 // panel_columns) if len(models) > labels.MAX_DETAILED_MODELS else 1
    panels_per_row = _choose_column_count(len(contents), max_panels_per_row)
    column_count = panel_columns * panels_per_row
    names, label_height = style.wrap_row_labels(models, min(_MAX_LABEL_WIDTH, style.PAGE_WIDTH - 0.92 * column_count))
    cell_width = min(1.3, (style.PAGE_WIDTH - measure_width(names) - 0.15 * panels_per_row) / column_count)
    text_height = measure_height(_format_cell_text(study, row, cell_width) for row in balance.to_dicts())
    cell_height = max(label_height, text_height + _CELL_BAR_HEIGHT + 0.06)
    titles, separator = {}, " " if panels_per_row == 1 else "\n"
    for size in sizes:
        run_count = labels.format_count(max(balance.filter(size=size)["independent_runs"]), "run")
        detail = "(all 64 starting states)" if size in list_triad_sizes(study) else f"({run_count} a setting)"
        titles[size] = wrap_text(labels.format_size(size) + separator + detail, cell_width * panel_columns, MEDIUM_FONT)
    width = cell_width * panel_columns + measure_width(names) / panels_per_row
    height = cell_height * len(models) + measure_height(titles.values()) + 0.45
    figure, panels = style.create_panels(len(contents), panels_per_row, width, height, sharey=True)
    for axes, (size, panel_headings) in zip(panels, contents, strict=True):
        groups = _split_by_condition(study, balance.filter(size=size))
        _draw_heatmap_panel(axes, study, {key: groups[key] for key in panel_headings}, cell_width, cell_height)
        axes.set_title(titles[size], loc="left")
    panels[0].set_yticks(np.arange(len(models)) + 0.5, names)
    figure.suptitle("Balanced runs (%)", fontsize=MEDIUM_FONT + 1)
    style.add_fill_legend(figure, title="Of the balanced runs", loc="outside lower center")
    return figure
