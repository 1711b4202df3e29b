"""Builds studies for tests, and runs them in this process, which is much faster than Snakemake."""

import time
from pathlib import Path

import polars as pl

from social_balance.analysis.cells import Results
from social_balance.analysis.registry import Inputs, list_measures, write_tables
from social_balance.config.schema import Study
from social_balance.networks.starts.generated import create_complete_initializer
from social_balance.paths import Paths
from social_balance.utils.fields import validate_config
from social_balance.workflow.simulate import JobContext, simulate_items
from social_balance.workflow.validation import check_study

MOCK_ENTRY = {"engine": "custom", "name": "mocks.engines:MockEngine"}
SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
VLLM = Path(__file__).parents[2] / ".venv-vllm" / "bin"
VLLM_ON_CPU = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}


def wait_until(condition, seconds=120, interval=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(interval)


def build_initial_states(agents, seed):
    return create_complete_initializer(agents).build_run_groups(seed)[0].states


def build_rule_entry(name, **keys):
    return {"engine": "rule", "name": name, **keys}


def build_study(directory, models, grid=None, **keys):
    axes = {"model": list(models), "interaction": "opinion", "mechanism": "homophily", "size": 3, "seed": [0]}
    config = {"grid": axes | (grid or {}), "models": models, "store": str(directory / "store"), **keys}
    study = validate_config(Study, config, "The config")
    check_study(study)
    return study


def simulate_study(study, cells=None):
    """Return the results and the number of generated answers."""
    directory = Path(study.store).parent
    files = {cell: directory / cell.path for cell in cells or study.list_cells()}
    for path in files.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    generated_count = simulate_items(study, Paths(directory), files, JobContext())
    return Results(study, files), generated_count


def measure_study(study, exact=False, drivers=False):
    """Simulate and write the tidy tables. Return the mapping by which measures and report items look them up."""
    simulate_study(study, [*study.list_cells(), *(probes := study.list_probes() if exact else [])])
    inputs = Inputs.from_study(study, Paths(Path(study.store).parent), probes)
    for target in ["tables", "audit", *["drivers"] * drivers, *["exact"] * exact]:
        for measure in list_measures(study, target):
            write_tables(measure, inputs)
    return inputs


def read_cell_rows(results):
    return pl.concat(pl.read_parquet(file) for file in results.files.values())
