"""The `partial` target: tables from the cells that are finished so far, marked with the missing seeds."""

import logging
from dataclasses import replace
from pathlib import Path

import polars as pl

from social_balance.analysis.cells import Results
from social_balance.analysis.registry import Inputs, list_measures, write_tables
from social_balance.analysis.table import PER_SETTING, SETTING, Table
from social_balance.cache.repeat_checks import read_measured_study
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.report.registry import FORMATTED_TABLES, get_all_outputs, select_items
from social_balance.utils.files import write_json
from social_balance.workflow.results_directory import BatchIndex, OutputChecksums

logger = logging.getLogger(__name__)

MISSING_CELLS = Table("missing", PER_SETTING | {"seed": int, "why": str})
_MAX_LISTED_SETTINGS = 10


def _add_missing_seeds(table: Table, inputs: Inputs, missing_seeds: pl.DataFrame) -> None:
    """Rewrite `table` with a `missing_seeds` column, if it aggregates over the seeds of each setting."""
    if "seed" in table.columns or not table.columns.keys() >= set(SETTING):
        return
    # A table that covers every setting with a finished cell also gets a row for each setting without one.
    join_type = "left" if len(inputs["balance"].join(inputs[table.name], on=SETTING, how="anti")) else "full"
    frame = inputs[table.name].join(missing_seeds, SETTING, join_type, coalesce=True, maintain_order="left_right")
    replace(table, allow_extra_columns=True).write(frame, inputs.table_directory)


def write_partial_tables(study: Study, paths: Paths) -> None:
    """Write the tidy and the formatted tables of the finished cells to `paths.partial`."""
    batch_index, directory = BatchIndex(study, paths), paths.partial
    files: dict[WorkItem, Path] = {cell: file for cell in study.list_cells() if (file := batch_index.find_file(cell))}
    cells = Results(study := read_measured_study(study, files.values()), files)
    table_names = [path.name for path in get_all_outputs(paths) if path.parent == paths.tables]
    outputs = [directory / name for name in (*table_names, "missing.csv", paths.config.name)]
    checksums = OutputChecksums(paths, directory)
    for backup in checksums.back_up_modified_files(outputs):
        logger.warning("Moved a file that was edited or has no recorded checksum to %s", backup)
    for path in outputs:
        path.unlink(missing_ok=True)
    if not cells.files:
        raise StudyError("No cell is finished yet. The `status` target says why")
    write_json(Paths(directory).config, study.to_dict())
    inputs = Inputs(directory, {"study": study, "paths": paths, "cells": cells, "probes": Results(study, {})})
    measures = [*list_measures(study, "tables"), *list_measures(study, "drivers")]
    for measure in measures:
        write_tables(measure, inputs)

    unfinished = [cell for cell in study.list_cells() if cell not in cells.files]
    rows = (cell._asdict() | {"why": batch_index.get_error(cell) or "pending"} for cell in unfinished)
    missing = MISSING_CELLS.build_frame(rows)
    MISSING_CELLS.write(missing, directory)
    seeds = missing.group_by(SETTING, maintain_order=True).agg(missing_seeds=pl.col("seed").cast(str).str.join(" "))
    examples = "; ".join(f"{'/'.join(row[:-1])} seed {row[-1]}" for row in seeds.head(_MAX_LISTED_SETTINGS).rows())
    counts = f"{len(unfinished)} of {len(study.list_cells())}"
    note = f"Partial: {counts} cells are missing, such as {examples}. See missing.csv."
    for item in select_items(study, FORMATTED_TABLES, "tables", "drivers"):
        formatted_table = item.build_content(inputs)
        formatted_table.notes += [note] if unfinished else []
        formatted_table.write_files(*(directory / file.name for file in item.get_files(paths)))
    # This comes last, because the table builders cannot handle the rows of settings without a cell.
    for table in (table for measure in measures for table in measure.tables):
        _add_missing_seeds(table, inputs, seeds)
    checksums.record_files(outputs)
    logger.info("%d of %d cells are in the tables under %s", len(cells.files), len(study.list_cells()), directory)
