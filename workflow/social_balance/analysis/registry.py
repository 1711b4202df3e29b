"""Lists all measures and runs them. The Snakemake rules, `partial`, `load_table` and the report use this list."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from social_balance.analysis.cells import Results
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.parameters import parse_parameter_column
from social_balance.analysis.table import Measure, Target
from social_balance.cache.repeat_checks import read_measured_study
from social_balance.config.schema import Study
from social_balance.config.work_items import Probe, WorkItem
from social_balance.exceptions import StudyError, suggest_choice
from social_balance.paths import Paths

# The modules in `measures/`. Each defines a `Measure`, under the module's name in upper case. A measure comes after
# those whose tables it reads. Jobs start in this order, so the slow ones come early.
_MODULES = ["balance", "factions", "stability", "keywords", "early_stopping", "conversation", "dynamics", "audit"]
_MODULES += ["effects", "attributes", "scaling", "surrogates", "recovery", "prediction", "drivers", "robustness"]
_MEASURES: list[Measure] = [resolve_name(f"{__package__}.measures.{name}:{name.upper()}") for name in _MODULES]
MEASURES = {measure.name: measure for measure in _MEASURES}
TABLES = {table.name: table for measure in MEASURES.values() for table in measure.tables}
MEASURE_BY_TABLE = {table.name: measure for measure in MEASURES.values() for table in measure.tables}


def list_measures(study: Study, target: Target) -> list[Measure]:
    """Return the measures that `target` runs for `study`."""
    return [measure for measure in MEASURES.values() if measure.target == target and measure.is_applicable(study)]


def read_table(directory: Path, name: str) -> pl.DataFrame:
    """Read the tidy table `name`. Raise StudyError if the name is unknown or the file does not exist."""
    if name not in TABLES:
        raise StudyError(f"There is no table '{name}'. {suggest_choice(name, TABLES)}")
    if not TABLES[name].get_path(directory).exists():
        advice = f"Run the target '{MEASURE_BY_TABLE[name].target}', which writes it if it applies to the study"
        raise StudyError(f"{directory} has no table '{name}'. {advice}")
    rows, table = TABLES[name].read(directory), TABLES[name]
    parameters = [] if table.allow_extra_columns else rows.drop(table.columns, strict=False).get_columns()
    return rows.with_columns(map(parse_parameter_column, parameters))


def list_table_files(names: Iterable[str], paths: Paths) -> list[Path]:
    """Return the CSV paths of `names`, skipping the names that are not tables."""
    return [TABLES[name].get_path(paths.tables) for name in names if name in TABLES]


@dataclass
class Inputs:
    """The named inputs of measures, formatted tables and figures. A table is read on first access."""

    table_directory: Path
    cached_values: dict[str, Any]

    @classmethod
    def from_study(cls, study: Study, paths: Paths, probes: Iterable[Probe] = ()) -> Self:
        """Return the inputs for all cells of `study`, and for `probes`. Its study has the repeatability outcomes."""
        items: list[WorkItem] = [*study.list_cells(), *study.list_probes()]
        study = read_measured_study(study, (paths.results / item.path for item in items))
        cells = Results.locate_files(study, paths, study.list_cells())
        probe_results = Results.locate_files(study, paths, probes)
        return cls(paths.tables, {"study": study, "paths": paths, "cells": cells, "probes": probe_results})

    def __getitem__(self, name: str) -> Any:
        if name not in self.cached_values:
            rows, table = read_table(self.table_directory, name), TABLES[name]
            # The columns of varied parameters are for users, and no measure expects them.
            self.cached_values[name] = rows if table.allow_extra_columns else rows.select(*table.columns)
        return self.cached_values[name]


def write_tables(measure: Measure, inputs: Inputs) -> None:
    """Compute a measure, and write its tables to `inputs.table_directory`."""
    rows_by_table = measure.function(*(inputs[name] for name in measure.inputs))
    for table in measure.tables:
        table.write(rows_by_table[table.name], inputs.table_directory, inputs["study"])


def run_measure(name: str, study: Study, paths: Paths) -> None:
    write_tables(MEASURES[name], Inputs.from_study(study, paths, MEASURES[name].list_probes(study)))
