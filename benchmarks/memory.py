"""Measures each job's peak memory and the size of audit.csv, for large groups on the mock engine."""

import re
import shutil
from argparse import Namespace
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import Rows, create_study_directory, time_workflow
from social_balance.api import load_table

_LISTED_JOBS = 3


def _record_peak_memory(peaks: dict[str, dict[int, int]]) -> None:
    """Update `peaks` (bytes by job and process id) from Linux's high-water mark, which misses no peak between polls."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            arguments, status = process.cmdline(), Path(f"/proc/{process.pid}/status").read_text()
            if (
                len(arguments) > 2
                and arguments[1].endswith("job.py")
                and (match := re.search(r"VmHWM:\s*(\d+)", status))
            ):
                peaks[arguments[2]][process.pid] = 1024 * int(match[1])


def _measure_job_megabytes(directory: Path) -> dict[str, float]:
    """Run the target `all`, and return each job's peak summed over its processes. Shared pages count for each."""
    peaks: dict[str, dict[int, int]] = defaultdict(dict)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(time_workflow, directory, "all")
        while wait([future], 0.1).not_done:
            _record_peak_memory(peaks)
        future.result()
    return {job: sum(by_process.values()) / 1e6 for job, by_process in peaks.items()}


def benchmark_memory(scratch: Path, options: Namespace) -> Rows:
    """Run each study once. The store takes 1.1 GB of disk for each seed of 100 agents."""
    for study in options.groups:
        agents, seeds = map(int, study.split("x"))
        grid = {"interaction": ["opinion"], "mechanism": ["homophily"], "size": [agents], "seed": {"count": seeds}}
        models = {"m": {"engine": "custom", "name": "benchmarks.mocks:InstantEngine"}}
        directory = create_study_directory(
            scratch / study, {"grid": grid, "models": models, "iterations": options.group_iterations}
        )
        largest = sorted(_measure_job_megabytes(directory).items(), key=lambda pair: -pair[1])[:_LISTED_JOBS]
        jobs = ", ".join(f"{job} {megabytes:,.0f}" for job, megabytes in largest)
        yield f"{agents} agents and {seeds} seeds, the largest jobs of one run, MB", jobs
        listed, answers = load_table("audit_coverage", directory / "results").select("listed", "answers").sum().row(0)
        size = (directory / "results" / "tables" / "audit.csv").stat().st_size / 1e6
        yield "Its audit.csv", f"{size:.0f} MB, with {listed:,} of {answers:,} answers"
        shutil.rmtree(directory)
