"""Times a server with long-tailed latency: the product, the reference script, and a lower bound for any schedule."""

import random
import threading
import time
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from benchmarks.mocks import run_mock_server
from benchmarks.timing import (
    Rows,
    create_study_directory,
    format_median,
    format_ratios,
    load_final_states,
    read_output,
    time_module,
    time_workflow,
)
from benchmarks.workflow_overhead import SETTINGS
from social_balance.api import scan_cells

CONNECTIONS = 64
_MEDIAN_DELAY, _MAX_DELAY = 0.1, 3.0  # seconds


class _LatencyModel:
    """Log-normal delays that are fixed per prompt, so that every contender gets the same ones."""

    def __init__(self, seed: int) -> None:
        self._seed, self._connections = seed, threading.Semaphore(CONNECTIONS)
        self.timestamps: list[float] = []

    def get_delay(self, prompt: str) -> float:
        return min(_MAX_DELAY, _MEDIAN_DELAY * random.Random(f"{self._seed}{prompt}").lognormvariate(0, 1))

    def delay_reply(self, prompt: str) -> None:
        self.timestamps.append(time.monotonic())
        with self._connections:
            time.sleep(self.get_delay(prompt))
        self.timestamps.append(time.monotonic())

    def pop_duration(self) -> float:
        """Return the seconds from the first request to the last reply, and reset the timestamps."""
        timestamps, self.timestamps = self.timestamps, []
        return max(timestamps) - min(timestamps)


def _compute_lower_bound(directory: Path, delays: _LatencyModel) -> float:
    """Return the larger of the total latency divided by the connections, and the slowest run's critical path."""
    rows = scan_cells(directory / "results").drop_nulls("prompt").sort("t")
    first_uses = rows.unique(["interaction", "mechanism", "seed", "prompt"], keep="first").collect()
    slowest: dict[tuple[object, ...], dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for *run, t, prompt in first_uses.select("interaction", "mechanism", "seed", "t", "prompt").rows():
        slowest[tuple(run)][t] = max(slowest[tuple(run)][t], delays.get_delay(prompt))
    total_delay = sum(map(delays.get_delay, first_uses["prompt"].unique()))
    return max(total_delay / CONNECTIONS, *(sum(run.values()) for run in slowest.values()))


def benchmark_server(scratch: Path, options: Namespace) -> Rows:
    """Time 18 runs of 5 agents. Each repeat uses different delays."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for repeat in range(options.repeats):
        delays = _LatencyModel(repeat)
        with run_mock_server(delays.delay_reply) as url:
            entry = {"engine": "openai", "name": "slow", "base_url": url, "concurrency": CONNECTIONS}
            config = {"grid": SETTINGS | {"model": ["m"], "size": [5], "seed": {"count": 3}}, "models": {"m": entry}}
            product_directory, script_directory = (
                create_study_directory(scratch / f"{name}{repeat}", config) for name in ("ours", "careful")
            )
            seconds["social-balance, whole command"].append(time_workflow(product_directory, "cells").seconds)
            seconds["social-balance, at the server"].append(delays.pop_duration())
            seconds["Reference script"].append(
                time_module(script_directory, "benchmarks.reference_script", "study.json", "out.json", 0).seconds
            )
        seconds["Lower bound"].append(_compute_lower_bound(product_directory, delays))
        if load_final_states(product_directory) != read_output(script_directory)["final"]:
            raise SystemExit("The reference script and the product reached different states")
    for name, values in seconds.items():
        yield f"{name}, s", format_median(values)
    command, at_server, script, bound = seconds.values()
    yield "Ratio of the time at the server to the lower bound", format_ratios(at_server, bound)
    yield "Ratio of the whole command to the lower bound", format_ratios(command, bound)
    yield "Ratio of the reference script to the whole command", format_ratios(script, command)
