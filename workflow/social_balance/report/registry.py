"""The registry of formatted tables and figures.

The Snakefile imports this module, so builder functions are named by strings and imported only when they are called.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from social_balance.analysis.registry import MEASURE_BY_TABLE, TABLES, Inputs, list_measures, list_table_files
from social_balance.analysis.table import Target, is_always_applicable
from social_balance.config.entries.surrogate import list_surrogates
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.paths import Paths
from social_balance.report import applicability as when


@dataclass(frozen=True)
class ReportItem:
    """A formatted table or a figure. A figure's function is in the `figures` package."""

    name: str
    function: str  # "module:function" relative to this package; returns a FormattedTable or a Figure
    inputs: str  # the names of its arguments, separated by spaces: "study", "cells" or a tidy table
    applies: Callable[[Study], bool] = is_always_applicable
    arguments: Sequence[Any] = ()  # passed before the inputs
    default_target: Target = "tables"  # the target that renders it, unless it reads a table of `exact`

    @property
    def caption(self) -> str:
        """The caption of a figure, or "" for a table."""
        return _CAPTIONS[self.name.partition("/")[0]] if self.function.startswith("figures.") else ""

    @property
    def table_names(self) -> list[str]:
        """The tidy tables that it reads."""
        return [name for name in self.inputs.split() if name in TABLES]

    @property
    def target(self) -> Target:
        """The target whose job renders it."""
        is_exact = any(MEASURE_BY_TABLE[name].target == "exact" for name in self.table_names)
        return "exact" if is_exact else self.default_target

    @property
    def label(self) -> str:
        """The path of its first file, relative to the results directory."""
        return str(self.get_files(Paths(Path()))[0])

    def applies_to(self, study: Study) -> bool:
        """Return True if the item, and the measure of every table that it reads, applies to `study`."""
        return self.applies(study) and all(MEASURE_BY_TABLE[name].is_applicable(study) for name in self.table_names)

    def import_function(self) -> Any:
        return resolve_name(f"{__package__}.{self.function}")

    def build_content(self, inputs: Inputs) -> Any:
        """Return the FormattedTable or the Figure. It names the study's surrogates, since it may be saved alone."""
        content = self.import_function()(*self.arguments, *(inputs[name] for name in self.inputs.split()))
        for surrogate, model in list_surrogates(inputs["study"]).items():
            note = f"“{surrogate}” is a surrogate fitted to “{model}”, and not that model."
            if self.caption:
                content.supxlabel(f"{content.get_supxlabel()}\n{note}".strip(), fontsize="small")
            else:
                content.notes.append(note)
        return content

    def get_files(self, paths: Paths) -> list[Path]:
        directory, extensions = (paths.figures, ("png", "pdf")) if self.caption else (paths.tables, ("md", "tex"))
        return [directory / f"{self.name}.{extension}" for extension in extensions]


FORMATTED_TABLES = [
    ReportItem("table1", "tables.paper:build_table1", "study balance", when.has_triads),
    ReportItem("table3", "tables.paper:build_table3", "study keywords balance", when.has_triad_answers),
    ReportItem("table4", "tables.paper:build_table4", "study balance", when.has_larger_groups),
    ReportItem("table5", "tables.paper:build_table5", "study keywords balance", when.has_group_answers),
    ReportItem("stability", "tables.paper:build_stability_table", "stability balance"),
    ReportItem("rates", "tables.rates:build_rates_table", "balance chance"),
    ReportItem(
        "comparisons", "tables.comparisons:build_comparisons_table", "study comparisons", when.has_compared_settings
    ),
    ReportItem("baselines", "tables.supplementary:build_baselines_table", "study baselines"),
    ReportItem(
        "published", "tables.published:build_published_table", "study balance keywords stability", when.has_paper_model
    ),
    ReportItem("thinking", "tables.supplementary:build_thinking_table", "keywords", when.has_language_model),
    ReportItem(
        "talk",
        "tables.comparisons:build_conversation_table",
        "study balance comparisons",
        when.has_compared_conversation,
    ),
    ReportItem("spoken", "tables.supplementary:build_messages_table", "study spoken"),
    ReportItem(
        "degrees", "tables.supplementary:build_balance_degree_table", "study factions balance", when.has_larger_groups
    ),
    ReportItem("kinds", "tables.supplementary:build_kinds_table", "kinds balance", when.has_mixed_group),
    ReportItem("exact", "tables.supplementary:build_exact_table", "study exact rules"),
    ReportItem("wording", "tables.supplementary:build_wording_table", "wording", when.has_probed_variants),
    ReportItem("effects", "tables.experiments:build_effects_table", "effects"),
    ReportItem("scaling", "tables.scaling:build_scaling_table", "scaling"),
    ReportItem("transitions", "tables.scaling:build_transitions_table", "transitions", when.can_show_transition),
    ReportItem("recovery", "tables.experiments:build_recovery_table", "study recovery"),
    ReportItem("accuracy", "tables.experiments:build_accuracy_table", "accuracy"),
    ReportItem("drivers", "tables.experiments:build_drivers_table", "fits drivers", default_target="drivers"),
    ReportItem("identity", "tables.identity:build_identity_table", "identity"),
    ReportItem("surrogates", "tables.surrogates:build_surrogates_table", "surrogates"),
    ReportItem("wordings", "tables.robustness:build_wordings_table", "robustness_summary", default_target="robustness"),
    ReportItem("claims", "tables.robustness:build_claims_table", "robustness_claims", default_target="robustness"),
    *(
        ReportItem(table.name, "tables.common:build_measure_table", table.name, arguments=[table.name, table.title])
        for table in TABLES.values()
        if table.title
    ),
]

_CAPTIONS = {
    "heatmap": "Balanced runs in each setting.",
    "figure3": "Which balanced triads each model ends in.",
    "table2": "Which balanced triads each setting ends in.",
    "figure5": "Ties and positive cycles in example runs. A stable run does not change in the shaded half.",
    "networks": "A run's first and last state",
    "rule": "The answer in each situation of a triad, under what Heider's and Davis's theories expect.",
    "basins": "The attractors in which the 64 starting states end.",
    "effects": "Each value of a varied option against its first, with 95% intervals.",
    "scaling": "How runs end, against each varied parameter: the mean and the range of the runs. "
    "The right panel shows the iteration by which half of the runs had been balanced.",
    "recovery": "Ties that differ from the same run without events: the mean, and the middle half of the runs. "
    "Above each panel, by size, are the runs that recovered, of those that ever differed.",
    "prediction": "How well each model and baseline predicts the next wave.",
    "robustness": "Specification curve: balanced runs under each wording, with dots that mark what makes up the "
    "wording. The dashed line is the mean, and the band its 95% interval.",
    "identity": "The share of positive ties within groups less the share between them. By chance alone, about 1 "
    "dot in 20 falls outside the hatched band.",
    "drivers": "What predicts a verdict, and the effect of each fact. A blank marks a fact that never varies or "
    "repeats another.",
}


# `select_items` expands this into one item per setting.
NETWORK_FIGURE = ReportItem("networks", "figures.networks:draw_network", "cells runs members")
# Snakemake's own report takes each figure's caption from workflow/report/NAME.rst.
FIGURES = [
    ReportItem("heatmap", "figures.paper:plot_balance_heatmap", "study balance"),
    ReportItem("figure3", "figures.paper:plot_triads_by_model", "study triads balance", when.has_triads),
    ReportItem("table2", "figures.paper:plot_triads_by_setting", "study triads balance", when.has_triads),
    ReportItem("figure5", "figures.paper:plot_trajectories", "study runs iterations"),
    ReportItem("rule", "figures.exact:plot_rule", "situations"),
    ReportItem("basins", "figures.exact:plot_basins", "study exact attractors"),
    ReportItem("effects", "figures.experiments:plot_effects", "effects"),
    ReportItem("scaling", "figures.scaling:plot_scaling", "study scaling transitions"),
    ReportItem("recovery", "figures.experiments:plot_recovery", "study recovery divergence"),
    ReportItem("prediction", "figures.experiments:plot_prediction", "study accuracy"),
    ReportItem("drivers", "figures.experiments:plot_drivers", "study fits drivers"),
    ReportItem("identity", "figures.identity:plot_gaps", "study attributes identity"),
    ReportItem(
        "robustness",
        "figures.robustness:plot_specification_curves",
        "study robustness robustness_summary",
        default_target="robustness",
    ),
    NETWORK_FIGURE,
]


def list_network_figures(study: Study, settings: Iterable[Setting]) -> list[ReportItem]:
    """Return a figure for each of `settings` but the triads. Its only argument is its setting."""
    drawn = (setting for setting in settings if not study.get_initializer(setting.size).is_all_triads)
    return [replace(NETWORK_FIGURE, name=f"networks/{'-'.join(setting)}", arguments=[setting]) for setting in drawn]


def select_items(study: Study, items: Iterable[ReportItem], *targets: str) -> list[ReportItem]:
    """Return those `items` that `targets` render for `study`, with a network figure for each setting but the triads."""
    selected = [item for target in targets for item in items if item.target == target and item.applies_to(study)]
    if NETWORK_FIGURE in selected:
        selected.remove(NETWORK_FIGURE)
        selected += list_network_figures(study, study.list_settings())
    return selected


def get_table_outputs(study: Study, target: Target, paths: Paths) -> list[Path]:
    """Return the files of the tidy and the formatted tables that `target` writes for `study`."""
    files = [table.get_path(paths.tables) for measure in list_measures(study, target) for table in measure.tables]
    return files + [file for item in select_items(study, FORMATTED_TABLES, target) for file in item.get_files(paths)]


def get_all_outputs(paths: Paths) -> list[Path]:
    """Return every table, figure and report file that any study can have, and the directory of network figures."""
    items = (item for item in [*FORMATTED_TABLES, *FIGURES] if item != NETWORK_FIGURE)
    files = [file for item in items for file in item.get_files(paths)]
    return [*list_table_files(TABLES, paths), *files, paths.figures / NETWORK_FIGURE.name, paths.report, paths.findings]
