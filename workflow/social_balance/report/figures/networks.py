"""Draws a run's first and last state, grouped by faction: a small network on a circle, a large one as a matrix."""

from itertools import accumulate, batched, pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import Normal
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Transform

from social_balance.analysis.cells import Results
from social_balance.analysis.frustration import find_factions
from social_balance.config.work_items import Cell, Setting
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import Indices, Signs, Ties
from social_balance.networks.triangles import get_triangles
from social_balance.report.figures import text_metrics
from social_balance.report.figures.style import BLUE, DARK_GRAY, GRAY, ORANGE, PAGE_WIDTH
from social_balance.report.figures.text_metrics import MEDIUM_FONT, SMALL_FONT, measure_height, measure_width, wrap_text
from social_balance.report.labels import describe_missing_verdicts, format_count, format_setting, get_balance_label

_LINE_STYLES: dict[int, dict[str, Any]] = {
    1: {"label": "Positive", "color": BLUE, "linestyle": "-"},
    -1: {"label": "Negative", "color": ORANGE, "linestyle": "--"},
    0: {"label": "Not mutual, or neutral", "color": GRAY, "linestyle": ":"},
}
# In order of sign. The colors also differ in lightness, so they are distinguishable in grayscale.
_MATRIX_COLORS = {"Negative": "#f09a4e", "Neutral": "#dedede", "Positive": "#005a8e"}
_FACTION_COLOR, _FACTION_LABEL = "#e2e2e2", "Faction, or group"
_MAX_CIRCLE_TIES = 160
_MAX_LABELED_AGENTS = 24  # the number of labels that fit along one side of a matrix
_MAX_MATRIX_SIDE = 150  # squares; smaller squares are invisible in print
_MAX_FACTION_SEARCH_AGENTS = 1000  # above this, the search is slow and small factions are invisible
_NO_FONT_LABEL = "(no font has this name)"
_PANEL_SIZE, _MAX_LABEL_WIDTH, _MARGIN = PAGE_WIDTH / 2, 0.65, 0.1  # inches


class _AgentLabels(NamedTuple):
    """The text that identifies agents in a drawing."""

    by_agent: dict[int, str]
    key_lines: list[str]  # "1: full name" lines, if the labels are numbers that replace long names
    font_families: list[str]


class _Panel(NamedTuple):
    """One state to draw, and where to draw it."""

    transform: Transform  # from inches relative to the panel's center
    ties: Ties
    state: Signs
    agents: Indices  # sorted by faction
    factions: list[slice]  # of `agents`; omits single agents, and a faction that contains all agents


def _build_agent_labels(names: dict[int, str]) -> _AgentLabels:
    """Label agents by name, or by number with a key if any name is long. Truncated names could collide."""
    names = {agent: name if text_metrics.find_font_families(name) else _NO_FONT_LABEL for agent, name in names.items()}
    font_families = text_metrics.find_font_families("".join(names.values()))
    if measure_width(names.values()) <= _MAX_LABEL_WIDTH:
        return _AgentLabels(names, [], font_families)
    numbers = {agent: str(number) for number, agent in enumerate(names, 1)}
    return _AgentLabels(numbers, [f"{numbers[agent]}: {name}" for agent, name in names.items()], font_families)


def _sort_by_faction(agents: Indices, faction_ids: Indices) -> tuple[Indices, list[slice]]:
    """Return the `agents` and `factions` fields of a `_Panel`."""
    sizes = np.unique_counts(faction_ids).counts.tolist()
    bounds = pairwise(accumulate(sizes, initial=0))
    ranges = [slice(start, end) for start, end in bounds if 1 < end - start < len(agents)]
    return agents[np.argsort(faction_ids, kind="stable")], ranges


def _compute_circle_points(angles: Any) -> Any:
    """Return the points on the unit circle at `angles`, given as fractions of a full turn clockwise from the top."""
    return np.column_stack([np.sin(2 * np.pi * angles), np.cos(2 * np.pi * angles)])


def _draw_circle(figure: Figure, panel: _Panel, labels: _AgentLabels) -> None:
    """Draw the agents on a circle, with a shaded arc behind each faction and a line for each tied pair."""
    transform, ties, state, agents, factions = panel
    count, gaps = len(agents), np.zeros(len(agents) + 1)
    for faction in factions:
        gaps[[faction.start, faction.stop % count]] = max(0.7, count / 12)
    angles = (np.arange(count) + np.cumsum(gaps[:count]) + (1 - gaps[0]) / 2) / (count + gaps.sum())
    labels_fit_nodes = (label_width := measure_width(labels.by_agent.values())) < 0.15
    radius = _PANEL_SIZE / 2 - 0.3 - (0 if labels_fit_nodes else label_width)
    positions = np.zeros((ties.agent_count, 2))
    positions[agents] = radius * _compute_circle_points(angles)

    triangles = get_triangles(ties)
    segments = np.stack([positions[ties.i[triangles.pairs]], positions[ties.j[triangles.pairs]]], axis=1)
    signs, width = triangles.get_pair_signs(state), min(7 / np.sqrt(len(segments)), 1.3)
    for sign, options in _LINE_STYLES.items():
        figure.add_artist(LineCollection(list(segments[signs == sign]), lw=width, transform=transform, **options))
    arcs = [radius * _compute_circle_points(np.linspace(*angles[faction][[0, -1]])) for faction in factions]
    arc_width, node_size = (22, 14) if labels_fit_nodes else (13, 6)
    arc_style: dict[str, Any] = {"colors": _FACTION_COLOR, "linewidths": arc_width, "capstyle": "round", "zorder": 0}
    figure.add_artist(LineCollection(arcs, transform=transform, **arc_style))
    node_style: dict[str, Any] = {"marker": "o", "markersize": node_size, "color": DARK_GRAY, "mfc": "white"}
    figure.add_artist(Line2D(*positions[agents].T, linestyle="", transform=transform, **node_style))
    for agent, angle in zip(agents, angles, strict=True):
        x, y = positions[agent] * (1 if labels_fit_nodes else 1 + 0.12 / radius)
        options = {"ha": "center", "va": "center_baseline", "fontsize": SMALL_FONT, "family": labels.font_families}
        if not labels_fit_nodes:  # radial labels cannot overlap
            alignment = "left" if angle < 0.5 else "right"
            options |= {"ha": alignment, "rotation": 90 - 360 * (angle % 0.5), "rotation_mode": "anchor"}
        figure.text(x, y, labels.by_agent[agent], transform=transform, **options)


def _draw_matrix(figure: Figure, panel: _Panel, labels: _AgentLabels | None) -> None:
    """Draw the adjacency matrix with a frame around each faction. Without `labels`, the axes show faction sizes."""
    transform, ties, state, agents, factions = panel
    count, bin_size = len(agents), ceil(len(agents) / _MAX_MATRIX_SIDE)
    bins, side = np.zeros(ties.agent_count, np.intp), ceil(count / bin_size)
    bins[agents] = np.arange(count) // bin_size
    squares = bins[ties.i] * side + bins[ties.j]
    sign_sums, tie_counts = (np.bincount(squares, weights, side**2).reshape(side, side) for weights in (state, None))
    corners = (transform - figure.transFigure).transform(np.array([[-1, -1], [1, 1]]) * _PANEL_SIZE / 2)
    axes = figure.add_axes((*corners[0], *(corners[1] - corners[0])))
    axes.set_axis_off()
    image, colormap = np.where(tie_counts, np.sign(sign_sums), np.nan), ListedColormap(list(_MATRIX_COLORS.values()))
    extent = 0, side * bin_size, side * bin_size, 0
    axes.imshow(image, colormap, vmin=-1, vmax=1, interpolation="none", aspect="auto", extent=extent)
    spans = [(0, count), *((faction.start, faction.stop) for faction in factions)]
    frames = [[(start, start), (start, end), (end, end), (end, start), (start, start)] for start, end in spans]
    axes.add_collection(LineCollection(frames, colors="black", linewidths=[0.4] + [1.2] * len(factions)))

    padding = _MARGIN + (measure_width(labels.by_agent.values()) if labels else measure_height(["one line"]))
    scale = count / (_PANEL_SIZE - padding - 2 * _MARGIN)  # agents per inch
    if labels:
        ticks = {row + 0.5: labels.by_agent[agent] for row, agent in enumerate(agents)}
    else:
        sizes = {(start + end) / 2: end - start for start, end in spans[1:] or spans}
        ticks = {center: format_count(size, "agent") for center, size in sizes.items()}
        ticks = {key: text for key, text in ticks.items() if (measure_width([text]) + _MARGIN) * scale < sizes[key]}
    font: dict[str, Any] = {"fontsize": SMALL_FONT, "family": labels and labels.font_families}
    for position, text in ticks.items():
        axes.text(-0.04 * scale, position, text, ha="right", va="center", rotation=0 if labels else 90, **font)
        axes.text(position, -0.04 * scale, text, ha="center", va="bottom", rotation=90 if labels else 0, **font)
    axes.set_xlim(-(padding + _MARGIN) * scale, count + _MARGIN * scale)
    axes.set_ylim(count + 2 * _MARGIN * scale, -padding * scale)


def _describe_state(ties: Ties, state: Signs, faction_ids: Indices) -> str:
    """Return a phrase such as "balanced, 2 factions"."""
    if not (flags := classify_balance(ties, state[None])._asdict())["balanced"]:
        return "not balanced, grouped to fit most ties"
    is_uniform = flags["all_positive"] or flags["all_negative"]
    return f"balanced, {get_balance_label(flags) if is_uniform else format_count(len(set(faction_ids)), 'faction')}"


def _create_legend_handles(is_circle: bool) -> list[Any]:
    if is_circle:
        lines = [Line2D([], [], **options) for options in _LINE_STYLES.values()]
        return [*lines, Patch(color=_FACTION_COLOR, label=_FACTION_LABEL)]
    squares = [Patch(color=color, label=label) for label, color in reversed(_MATRIX_COLORS.items())]
    return [*squares, Patch(fill=False, edgecolor="black", label=_FACTION_LABEL)]


def _format_matrix_note(agent_count: int) -> str:
    """Return the note that explains what one square of the matrix shows."""
    note = "A square is the tie of its row's agent to its column's, and is white where there is none."
    if (size := ceil(agent_count / _MAX_MATRIX_SIDE)) > 1:
        note = f"A square has the commoner sign of the ties from {size:,} agents to {size:,}, or is white for none."
    return f"{note}\nThe report's explorer names the agents." if agent_count > _MAX_LABELED_AGENTS else note


def _split_into_columns(lines: list[str]) -> list[str]:
    """Distribute `lines` over as many text columns as fit the page width, from 2 to 4."""
    row_count = ceil(len(lines) / max(2, min(4, int(PAGE_WIDTH / (measure_width(lines) + 3 * _MARGIN)))))
    wrapped_lines = (wrap_text(line, _PANEL_SIZE - 3 * _MARGIN) for line in lines)
    return ["\n".join(column) for column in batched(wrapped_lines, row_count, strict=False)]


def draw_network(setting: Setting, cells: Results, outcomes: pl.DataFrame, members: pl.DataFrame) -> Figure:
    """Draw the first and last state of run 0 of the first seed of `setting`.

    Artists are placed manually, because a layout engine would double the time.
    """
    cell = Cell(*setting, cells.study.grid.seed[0])
    runs, outcome = cells.read_runs(cell)[0], outcomes.filter(**cell._asdict(), run=0).row(0, named=True)
    title = ", ".join([format_setting(outcome), f"seed {cell.seed}", *describe_missing_verdicts(cells.study, outcome)])
    agents = np.array(list(runs.agent_names))
    labels = _build_agent_labels(runs.agent_names) if len(agents) <= _MAX_LABELED_AGENTS else None
    is_circle = labels is not None and len(runs.ties) <= _MAX_CIRCLE_TIES
    title = wrap_text(title, PAGE_WIDTH - 2 * _MARGIN, MEDIUM_FONT + 1)
    note = "" if is_circle else _format_matrix_note(len(agents))
    key_columns = _split_into_columns(labels.key_lines) if labels and labels.key_lines else []
    # Fonts for other scripts have taller lines, hence the factor of 1.25.
    footer_height = 0.3 + measure_height([note], MEDIUM_FONT) + 1.25 * measure_height(key_columns)
    height = footer_height + _PANEL_SIZE + measure_height([title], MEDIUM_FONT + 1) + 0.3
    figure = Figure(figsize=(PAGE_WIDTH, height))
    for center_x, t in ((_PANEL_SIZE / 2, 0), (3 * _PANEL_SIZE / 2, runs.states.shape[1] - 1)):
        transform = Affine2D().translate(center_x, footer_height + _PANEL_SIZE / 2) + figure.dpi_scale_trans
        if t > runs.last_complete_t[0]:
            stop_note = f"{outcome['outcome'].capitalize()} at iteration {outcome['last_t']}"
            figure.text(0, 0, stop_note, ha="center", transform=transform)
            continue
        state, faction_ids = runs.states[0, t], members.filter(**cell._asdict(), run=0, t=t)["faction"].to_numpy()
        heading = f"{f'Iteration {t}' if t else 'Start'}: {_describe_state(runs.ties, state, faction_ids)}"
        figure.text(0, _PANEL_SIZE / 2 + 0.05, heading, ha="center", transform=transform)
        if len(agents) <= _MAX_FACTION_SEARCH_AGENTS:
            faction_ids = find_factions(Ties(len(agents), *agents.searchsorted([runs.ties.i, runs.ties.j])), state)
        panel = _Panel(transform, runs.ties, state, *_sort_by_faction(agents, faction_ids))
        if labels and is_circle:
            _draw_circle(figure, panel, labels)
        else:
            _draw_matrix(figure, panel, labels)
    figure.suptitle(title, y=1 - 0.05 / height, fontsize=MEDIUM_FONT + 1)
    handles = _create_legend_handles(is_circle)
    legend = figure.legend(handles=handles, title=note, loc="lower center", ncols=len(handles), borderaxespad=0)
    for index, column in enumerate(key_columns):
        position = index / len(key_columns) + 2 * _MARGIN / PAGE_WIDTH, footer_height / height
        figure.text(*position, column, va="top", fontsize=SMALL_FONT, family=labels and labels.font_families)
    # A path effect renders glyphs as outlines. Embedding a font would take most of the time to write each PDF.
    for text in [*figure.texts, *legend.findobj(Text), *(text for axes in figure.axes for text in axes.texts)]:
        text.set_path_effects([Normal()])
    return figure
