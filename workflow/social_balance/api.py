"""The Python API: run a study or one setting, and load results into polars."""

import json
import os
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from social_balance import snakefile
from social_balance.analysis.cells import scan_cell_files
from social_balance.analysis.measures.audit import build_audit
from social_balance.analysis.measures.conversation import extract_messages
from social_balance.analysis.registry import TABLES, read_table
from social_balance.cache.migrations import migrate_store
from social_balance.config import secrets
from social_balance.config.loading import load_study, read_yaml
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import DEFAULT_STORE, Study
from social_balance.config.work_items import Cell, WorkItem
from social_balance.exceptions import StudyError
from social_balance.paths import DEFAULT_CONFIG, Paths
from social_balance.simulation.function_agent import AgentFunction, FunctionConfig
from social_balance.utils.fields import validate_config
from social_balance.workflow.launch import REPORT_TARGETS, run_snakemake
from social_balance.workflow.simulate import simulate_items, start_job
from social_balance.workflow.validation import check_study

# These targets do not clean the results directory, so its tables may belong to another study.
_READ_ONLY_TARGETS = ("status", "estimate", "download", "partial")


def load_table(name: str, results: str | Path = "results") -> pl.DataFrame:
    """Load a tidy table with its declared column types.

    Args:
        name: The table's name, such as "balance" or "runs". docs/reference/tables.md lists them.
        results: The results directory.

    Returns:
        The table. Its `size` column is a string, because a size can be the name of a network.

    Raises:
        StudyError: `name` is not a table, or the study has not written it.
    """
    return read_table(Paths(Path(results)).tables, name)


def _scan_cell_files(results: str | Path) -> pl.LazyFrame:
    # Only the grid is read, because its format is the same in every release.
    grid = json.loads(Paths(Path(results)).config.read_bytes())["grid"]
    cells = (Cell(*values) for values in product(*(grid[axis] for axis in Cell._fields)))
    return scan_cell_files([Path(results, cell.path) for cell in cells])


def scan_cells(results: str | Path = "results") -> pl.LazyFrame:
    """Lazily read the cells of the study that last ran in a results directory.

    Args:
        results: The results directory.

    Returns:
        One row per run, iteration `t` and tie, with the tie's sign, prompt and answer.

    Raises:
        FileNotFoundError: No study has run in `results`, or one of its cells is missing.
    """
    return _scan_cell_files(results).drop("messages", strict=False)


def audit(rows: pl.LazyFrame) -> pl.DataFrame:
    """List the distinct prompts and answers in `rows`, and how each answer was parsed.

    Args:
        rows: The result of `scan_cells`, filtered in any way.

    Returns:
        The columns of audit.csv, including the ids for corrections. No row is omitted and no text is truncated.

    Raises:
        polars.exceptions.ColumnNotFoundError: `rows` lacks a column of `scan_cells`.
    """
    return build_audit(rows)


def scan_messages(results: str | Path = "results") -> pl.LazyFrame:
    """Lazily read the conversations of the study that last ran in a results directory.

    Args:
        results: The results directory.

    Returns:
        One row per message, in the order in which the messages were posted.

    Raises:
        FileNotFoundError: No study has run in `results`, or one of its cells is missing.
    """
    return extract_messages(_scan_cell_files(results))


def run_study(
    config: dict[str, Any] | str | Path, folder: str | Path = ".", target: str = "all", cores: int | str = "all"
) -> dict[str, pl.DataFrame]:
    """Run a study as `social-balance run` does.

    Args:
        config: The config as a dict, or the path of its file. Omitted keys come from the default config.
        folder: The directory to run in. Paths in the config are relative to it.
        target: The target or file to build.
        cores: The maximum number of cores, or "all".

    Returns:
        The study's tidy tables by name. Empty for the targets `status`, `estimate`, `download` and `partial`.

    Raises:
        StudyError: The config or an input file is invalid.
        EngineError: A cell or another job failed. The message has each cause.
    """
    study = load_study(DEFAULT_CONFIG, config if isinstance(config, dict) else read_yaml(config))
    env = secrets.get_secret_variables(dict(entry) for entry in study.models.values())
    # A custom engine that the caller can import must also be importable in the jobs.
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with TemporaryDirectory() as temp_directory:
        config_path = Path(temp_directory, "study.json")
        config_path.write_text(json.dumps(study.to_dict(), ensure_ascii=False), encoding="utf-8")
        arguments = [target, "--snakefile", snakefile(), "--configfile", str(config_path), "--cores", str(cores)]
        if advice := run_snakemake(arguments, Path(folder), target in REPORT_TARGETS, env):
            print(advice)
    if target in _READ_ONLY_TARGETS:
        return {}
    directory = Path(folder, Paths().tables)
    return {name: table.read(directory) for name, table in TABLES.items() if table.get_path(directory).exists()}


def run_setting(
    model: dict[str, Any] | AgentFunction,
    interaction: str = "opinion",
    mechanism: str = "homophily",
    size: int | dict[str, Any] = 3,
    seeds: Iterable[int] = (0,),
    iterations: int = 10,
    results: str | Path = "results",
) -> pl.DataFrame:
    """Simulate one setting in the calling process.

    Args:
        model: An entry as under `models` in the config, or a function `(signs, i, j, rng)` that returns agent i's new
            sign for agent j: 1, -1 or 0. `signs` is the read-only matrix of current signs, with 0 for an absent tie,
            and `rng` is a NumPy generator that is seeded from the cell's seed.
        interaction: A value of `grid.interaction`.
        mechanism: A value of `grid.mechanism`.
        size: The number of agents, or an entry as under `networks`, such as `{"generate": "random", "agents": 200}`.
        seeds: The seeds to run, one cell each.
        iterations: The number of iterations in each run.
        results: A results directory. Answers are stored in `answers/` beside it, which the workflow shares.

    Returns:
        The rows of the setting's cells. Their `model` column is "model". For a network, `size` is "network".

    Raises:
        StudyError: An argument is invalid, or `results` holds a store that must be moved first.
        EngineError: A cell failed.
    """
    paths = Paths(Path(results).absolute())
    store, legacy_store = paths.results.parent / DEFAULT_STORE, paths.results / "store"
    if paths.results.name != "results" and legacy_store.is_dir():
        raise StudyError(
            f"{legacy_store} holds answers, but run_setting now stores them in {store}. Move its contents there "
            "and delete it, so that they are not requested again"
        )
    if isinstance(model, dict) and str(model.get("engine")).lower() == "surrogate":
        raise StudyError(
            "A surrogate needs the entry that it imitates, and its validation table. Use run_study instead"
        )
    networks = {"network": size} if isinstance(size, dict) else {}
    models = {"model": FunctionConfig.model_validate({"function": model}) if callable(model) else model}
    grid = {"model": "model", "interaction": interaction, "mechanism": mechanism, "size": list(networks) or size}
    config = {"grid": grid | {"seed": list(seeds)}, "models": models, "networks": networks, "iterations": iterations}
    study = validate_config(Study, config | {"store": str(store)}, "The setting")
    load_prompt_templates.cache_clear()  # A notebook may have edited a prompt file since the previous call.
    check_study(study)
    migrate_store(study, paths)
    with start_job(study, "setting", study.grid.model, []) as job, TemporaryDirectory() as directory:
        files: dict[WorkItem, Path] = {cell: Path(directory, str(n)) for n, cell in enumerate(study.list_cells())}
        simulate_items(study, paths, files, job)
        return pl.concat(pl.read_parquet(path, glob=False) for path in files.values())
