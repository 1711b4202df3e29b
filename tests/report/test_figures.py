"""Tests of the data that the figures plot. Only the legibility checks render them, because rendering is slow."""

import pytest
from matplotlib.figure import Figure

from mocks.entries import FACTION_NETWORKS, FAILED_RUN_COUNT, KNOWN_ENTRIES, build_failing_entry
from social_balance.report.figures.networks import draw_network
from social_balance.report.figures.style import save_figure
from social_balance.report.figures.text_metrics import measure_width, wrap_text
from social_balance.report.registry import FIGURES
from support.legibility import find_legibility_problems
from support.studies import build_rule_entry, build_study, measure_study

MODELS = ["enemies", "keep", "cut", "shrugs", "mute"]
STOPPED_PCT = 100 * FAILED_RUN_COUNT / 64


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    models = {name: KNOWN_ENTRIES[name] for name in MODELS}
    study = build_study(
        tmp_path_factory.mktemp("figures"), models, {"size": [3, "camps"]}, networks=FACTION_NETWORKS, iterations=2
    )
    return measure_study(study, exact=True)


def plot_figure(inputs, name):
    return next(item for item in FIGURES if item.name == name).build_content(inputs)


def plot_network(inputs, model, size):
    (setting,) = (
        setting for setting in inputs["study"].list_settings() if (setting.model, setting.size) == (model, size)
    )
    return draw_network(setting, inputs["cells"], inputs["runs"], inputs["members"])


def get_strings(artists):
    return [artist.get_text() for artist in artists]


def test_heatmap_shows_rates_notes_and_balance_types(inputs):
    triads, camps = plot_figure(inputs, "heatmap").axes
    assert triads.collections[0].get_array().ravel().tolist() == [100, 100 * 5 / 64, 100 - STOPPED_PCT, 100, None]
    assert get_strings(triads.texts) == ["100", "7.8", "60.9\n39% cut", "100\n7% no verdict", "—\n100% no verdict"]

    def get_bar_fractions(axes, model):
        bars = [bar for bar in axes.patches if int(bar.get_y()) == MODELS.index(model)]
        return {bar.get_gid(): bar.get_width() / sum(other.get_width() for other in bars) for bar in bars}

    assert get_bar_fractions(triads, "keep") == pytest.approx(
        {"all_positive": 0.2, "factions": 0.6, "all_negative": 0.2}
    )
    assert [get_bar_fractions(camps, model) for model in ("enemies", "keep", "cut", "mute")] == [
        {"all_negative": 1},
        {"factions": 1},
        {"all_positive": 1},
        {},
    ]


@pytest.mark.parametrize("name", ["figure3", "table2"])
def test_histograms_show_triad_rates(inputs, name):
    panels = dict(zip(MODELS, plot_figure(inputs, name).axes, strict=True))
    heights = {model: list(axes.containers[0].datavalues) for model, axes in panels.items()}
    assert heights == {
        "enemies": [0, 0, 0, 0, 100],
        "keep": [100 / 64] * 5,
        "cut": [0, 0, 0, 100 - STOPPED_PCT, 0],
        "shrugs": [0, 0, 0, 100 * 63 / 64, 100 / 64],
        "mute": [0] * 5,
    }
    notes = [axes.get_xlabel() for axes in panels.values()]
    assert notes == ["", "", "39% cut", "7% no verdict", "100% no verdict"]
    assert len({bar.get_facecolor() for bar in panels["keep"].containers[0]}) == 3


def test_trajectory_matches_its_title(inputs):
    panels = plot_figure(inputs, "figure5").axes
    assert panels[0].get_title() == "enemies\n3 agents, seed 0, run 1\nstable, ends all enemies"
    curves = {line.get_label(): list(line.get_ydata()) for line in panels[0].lines}
    assert curves == {"Positive cycles": [1, 0, 0], "Positive ties": [1, 0, 0], "Negative ties": [5, 6, 6]}
    assert panels[-1].get_title().split("\n")[::2] == ["mute", "no verdict at all"]


def test_circle_shows_tie_signs(inputs):
    figure = plot_network(inputs, "enemies", "camps")
    assert {"Start: balanced, 2 factions", "Iteration 2: balanced, all enemies"} < set(get_strings(figure.texts))
    lines = [[len(lines.get_segments()) for lines in figure.artists[first : first + 4]] for first in (0, 5)]
    assert lines == [[6, 9, 0, 2], [0, 15, 0, 0]]  # positive, negative and other pairs, and the factions' arcs


def plot_custom_network(tmp_path, network):
    study = build_study(
        tmp_path, {"m": build_rule_entry("keep")}, {"size": "net"}, networks={"net": network}, iterations=1
    )
    return plot_network(measure_study(study), "m", "net")


def test_large_network_is_drawn_as_sorted_matrix(tmp_path):
    figure = plot_custom_network(tmp_path, {"generate": "factions", "agents": 30, "factions": 3, "noise": 0})
    signs = [[None if i == j else 1 if i // 10 == j // 10 else -1 for j in range(30)] for i in range(30)]
    assert figure.axes[0].images[0].get_array().tolist() == signs
    assert get_strings(figure.axes[0].texts) == ["10 agents"] * 6
    assert not find_legibility_problems(figure)


def test_unbalanced_network_shows_third_faction(tmp_path):
    figure = plot_custom_network(tmp_path, {"generate": "factions", "agents": 30, "factions": 3, "noise": 0.05})
    assert "Start: not balanced, grouped to fit most ties" in get_strings(figure.texts)
    assert get_strings(figure.axes[0].texts) == ["10 agents"] * 6


@pytest.mark.filterwarnings("error")  # matplotlib warns of each character that it draws as a box
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("김민준", "김민준"),
        ("The Duchess of " + "W" * 9, "1: The Duchess of " + "W" * 9),
        ("A\U000e0fff", "1: (no font has this name)"),
    ],
)
def test_agent_names_are_complete_in_any_script(tmp_path, name, expected):
    (file := tmp_path / "net.csv").write_text(f"{name},张伟,1\n张伟,王芳,-1\n王芳,{name},-1\n", encoding="utf-8")
    figure = plot_custom_network(tmp_path, {"path": str(file), "directed": False})
    figure_text = "\n".join(get_strings(figure.texts))
    assert expected in figure_text and "张伟" in figure_text
    assert not find_legibility_problems(figure)
    save_figure(figure, tmp_path / "net.png", tmp_path / "net.pdf")


@pytest.mark.parametrize("name", ["Meta-Llama-3.1-70B-Instruct-AWQ-INT4-v01", "W" * 64, "a-" + "m" * 30 + "_b"])
def test_wrap_text_preserves_characters(name):
    assert measure_width([lines := wrap_text(name, 1)]) <= 1
    assert lines.replace("\n", "") == name


def test_legibility_check_detects_each_problem():
    figure = Figure(figsize=(10, 1))
    for x, text, size in [(0.1, "one", 12), (0.11, "two", 12), (0.99, "three", 12), (0.5, "four", 9)]:
        figure.text(x, 0.5, text, fontsize=size)
    assert find_legibility_problems(figure) == ["too small: 'four'", "outside: 'three'", "overlap: 'one' and 'two'"]


def test_eight_long_model_names_are_legible(tmp_path):
    configs = [
        build_failing_entry("stop"),
        build_failing_entry("stop", no_verdict="keep"),
        *[build_rule_entry("homophily")] * 6,
    ]
    models = {f"Meta-Llama-3.1-70B-Instruct-AWQ-INT4-v{index:02}": config for index, config in enumerate(configs)}
    study = build_study(tmp_path, models, {"mechanism": ["homophily", "influence"]}, iterations=1)
    inputs = measure_study(study, exact=True)
    for name in ("heatmap", "figure3", "table2", "figure5", "rule", "basins"):
        assert not find_legibility_problems(plot_figure(inputs, name)), name


def test_basin_widths_sum_by_attractor_type(inputs):
    figure = plot_figure(inputs, "basins")
    (axes,), (legend,) = figure.axes, figure.legends
    type_by_style = {
        (handle.get_facecolor(), handle.get_hatch()): handle.get_label() for handle in legend.legend_handles
    }
    widths = {model: {} for model in MODELS}
    for bar in axes.patches:
        model_widths, attractor_type = (
            widths[MODELS[round(bar.get_center()[1])]],
            type_by_style[bar.get_facecolor(), bar.get_hatch()],
        )
        model_widths[attractor_type] = model_widths.get(attractor_type, 0) + round(bar.get_width() * 64 / 100)
    assert widths == {
        "enemies": {"All enemies": 64},
        "keep": {"All friends": 1, "With factions": 3, "All enemies": 1, "Unbalanced fixed point": 59},
        "cut": {"All friends": 64 - FAILED_RUN_COUNT, "Cut": FAILED_RUN_COUNT},
        "shrugs": {"All friends": 63, "All enemies": 1},
        "mute": {},
    }
    assert get_strings(axes.get_yticklabels())[-1] == "mute, opinion, homophily (100% no verdict)"


def test_rule_figure_labels_observed_ties_per_mechanism(tmp_path):
    models = {"m": build_failing_entry("length"), "heider": build_rule_entry("homophily")}
    study = build_study(tmp_path, models, {"mechanism": ["homophily", "influence", "reciprocal"]}, iterations=1)
    panels = plot_figure(measure_study(study, exact=True), "rule").axes
    headers = {get_strings(axes.get_yticklabels())[2]: axes.texts[-1].get_text().split("\n") for axes in panels}
    assert headers == {
        "m, opinion, homophily": ["Own tie to the other", "The other's tie to the third", "Own tie to the third"],
        "m, opinion, influence": ["Own tie to the other", "The other's tie to the third", "The third's tie to oneself"],
        "m, opinion, reciprocal": [
            "The other's tie to oneself",
            "The other's tie to the third",
            "Own tie to the third",
        ],
    }
    cells = get_strings(panels[0].texts)
    heider, davis, model, agent = (" ".join(cells[first : first + 8]) for first in range(0, 32, 8))
    signs = " ".join(label.replace("\n", "") for label in get_strings(panels[0].get_xticklabels()))
    assert signs == "+++ ++− +−+ +−− −++ −+− −−+ −−−"
    assert heider == agent == "+ − − + + − − +"
    assert (davis, model) == ("+ − − either + − − either", "+ + + + + + + cut")
