"""Times whole commands, each in a new directory, startup included."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import polars as pl
import psutil

from social_balance import get_workflow_root, snakefile
from social_balance.api import scan_cells

Rows = Iterator[tuple[str, str]]  # what a benchmark yields: a label and a result


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # the peak, over all its processes together


def format_median(values: list[float], digits: int = 1) -> str:
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"


def format_ratios(numerators: list[float], denominators: list[float]) -> str:
    return format_median([a / b for a, b in zip(numerators, denominators, strict=True)], digits=2)


def time_module(directory: Path, module: str, *arguments: object, python: str = sys.executable) -> Timing:
    env = os.environ | {"PYTHONPATH": str(get_workflow_root())}
    command = [python, "-m", module, *map(str, arguments)]
    peak, start_time = 0, time.monotonic()
    with (directory / "output.log").open("w") as log:
        process = psutil.Popen(command, cwd=directory, env=env, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                )
                process.wait(0.25)
    if process.returncode:
        sys.exit(f"{module} failed:\n{(directory / 'output.log').read_text()[-3000:]}")
    timing = Timing(time.monotonic() - start_time, peak / 1e6)
    print(f"{directory.name}: {timing.seconds:.1f} s, {timing.megabytes:.0f} MB", file=sys.stderr)
    return timing


def read_output(directory: Path) -> Any:
    """Return the JSON output of an alternative implementation."""
    return json.loads((directory / "out.json").read_text())


def create_study_directory(directory: Path, config: dict[str, Any]) -> Path:
    directory.mkdir(parents=True)
    (directory / "study.json").write_text(json.dumps(config))
    return directory


def time_workflow(directory: Path, *targets: str, python: str = sys.executable) -> Timing:
    flags = "--cores", "all", "-s", snakefile(), "--configfile", "study.json"
    return time_module(directory, "snakemake", *targets, *flags, python=python)


def load_final_states(directory: Path) -> dict[str, Any]:
    """Return the product's last state of each run, in the form that the alternatives report."""
    label = pl.concat_str("model", "interaction", "mechanism", "size", "seed", separator="/").alias("label")
    last = scan_cells(directory / "results").filter(pl.col("t") == pl.max("t"))
    runs = last.group_by(label, "run", maintain_order=True).agg("state")
    return dict(runs.group_by("label", maintain_order=True).agg("state").collect().rows())
