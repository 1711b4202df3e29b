"""Benchmarks on mock models, which time the workflow's overhead."""

import random
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

import networkx as nx

from benchmarks.mocks import run_mock_server
from benchmarks.timing import (
    Rows,
    Timing,
    create_study_directory,
    format_median,
    format_ratios,
    load_final_states,
    read_output,
    time_module,
    time_workflow,
)

SETTINGS = {"interaction": ["relationship", "appraisal", "opinion"], "mechanism": ["homophily", "influence"]}


def benchmark_inspect(scratch: Path, options: Namespace) -> Rows:
    """Time the triad grid on a mock server, with the product and with Inspect."""
    product_seconds, inspect_seconds = [], []
    with run_mock_server() as url:
        entry = {"engine": "openai", "name": "instant", "base_url": url}
        config = {"grid": SETTINGS | {"model": ["m"], "size": [3], "seed": {"count": 10}}, "models": {"m": entry}}
        for repeat in range(options.repeats):
            product_directory, inspect_directory = (
                create_study_directory(scratch / f"{name}{repeat}", config) for name in ("ours", "inspect")
            )
            product_seconds.append(time_workflow(product_directory, "tables").seconds)
            inspect_seconds.append(
                time_module(
                    inspect_directory, "benchmarks.inspect_task", "study.json", "out.json", options.inspect_concurrency
                ).seconds
            )
            if load_final_states(product_directory) != read_output(inspect_directory)["final"]:
                raise SystemExit("Inspect and the product reached different states")
    yield "social-balance, s", format_median(product_seconds)
    yield "Inspect, s", format_median(inspect_seconds)
    yield "Ratio", format_ratios(inspect_seconds, product_seconds)


def _build_paper_grid(seeds: int) -> dict[str, Any]:
    models = {name: {"engine": "custom", "name": "benchmarks.mocks:InstantEngine", "revision": name} for name in "abc"}
    return {"grid": SETTINGS | {"size": [3, 6, 10], "seed": {"count": seeds}}, "models": models}


def benchmark_grid(scratch: Path, options: Namespace) -> Rows:
    """Time the paper's grid, and with --large-grid also ten times its seeds."""

    def time_fresh_run(seeds: int, *targets: str) -> list[Timing]:
        directory = create_study_directory(scratch / "grid", _build_paper_grid(seeds))
        timings = [time_workflow(directory, target) for target in targets]
        shutil.rmtree(directory)  # the larger store takes 4 GB
        return timings

    seconds, megabytes = {}, {}
    for seeds in (10, 100) if options.large_grid else (10,):
        runs = [time_fresh_run(seeds, "tables", "tables") for _ in range(options.repeats)]
        seconds[seeds], megabytes[seeds] = [cold.seconds for cold, _ in runs], [cold.megabytes for cold, _ in runs]
        yield f"{54 * seeds:,} cells to tables, s", format_median(seconds[seeds])
        yield "Peak memory, MB", format_median(megabytes[seeds])
        yield "Rerun with nothing to do, s", format_median([rerun.seconds for _, rerun in runs])
    if options.large_grid:
        yield "Ratio of times", format_ratios(seconds[100], seconds[10])
        yield "Ratio of memory", format_ratios(megabytes[100], megabytes[10])
    reports = [time_fresh_run(10, "report")[0].seconds for _ in range(options.repeats)]
    yield "540 cells from nothing to the report, s", format_median(reports)


def benchmark_targets(scratch: Path, options: Namespace) -> Rows:
    """Time each target in turn, on a small and a large study that no other benchmark uses."""
    for name, sizes, seeds in (("small", [3, 5], 2), ("large", [3, 4, 8, 14], 6)):
        config: dict[str, Any] = _build_paper_grid(seeds) | {"iterations": 6}
        config["grid"] |= {
            "model": ["a"] if name == "small" else ["a", "b"],
            "mechanism": ["influence", "reciprocal"],
            "size": sizes,
        }
        order = ["results/cells/a/opinion/influence/3/0.parquet", "status", "tables", "figures", "all"]
        directories = [create_study_directory(scratch / f"{name}{repeat}", config) for repeat in range(options.repeats)]
        for target in order:
            yield (
                f"{name}: {target if '/' not in target else 'one cell'}, s",
                format_median([time_workflow(directory, target).seconds for directory in directories]),
            )


def benchmark_network(scratch: Path, options: Namespace) -> Rows:
    """Time a rule agent on a clustered network with random signs, and on one ten times as large."""
    for nodes in (5_000, 50_000):
        rng, edges = random.Random(0), nx.powerlaw_cluster_graph(nodes, 5, 0.5, seed=0).edges
        (file := scratch / f"{nodes}.csv").write_text("".join(f"{a},{b},{rng.choice((1, 1, -1))}\n" for a, b in edges))
        config = {
            "grid": {"interaction": ["opinion"], "mechanism": ["homophily"], "size": ["net"], "seed": [0]},
            "models": {"m": {"engine": "rule", "name": "homophily"}},
            "networks": {"net": {"path": str(file), "directed": False}},
        }
        timings = [
            time_workflow(create_study_directory(scratch / f"{nodes}-{repeat}", config), "tables")
            for repeat in range(options.repeats)
        ]
        yield (
            f"{nodes:,} nodes and {len(edges):,} ties to tables, s",
            format_median([timing.seconds for timing in timings]),
        )
        yield "Peak memory, MB", format_median([timing.megabytes for timing in timings])


def benchmark_sweep(scratch: Path, options: Namespace) -> Rows:
    """Time a 2 × 3 × 4 sweep over ten seeds, at two sizes, from nothing to the report."""
    events = {
        "control": [],
        "shock": [{"at": 3, "flip": [0, 1]}],
        "peace": [{"at": 3, "set": [0, 1], "sign": "positive"}],
        "troll": [{"at": 3, "agent": 2, "becomes": "hater"}],
    }
    vary = {"prompt": ["llama", "mistral"], "memory": [0, 1, 2], "events": events}
    config = {
        "grid": {
            "model": ["m"],
            "interaction": ["opinion"],
            "mechanism": ["homophily"],
            "size": [3, 6],
            "seed": {"count": 10},
        },
        "models": {
            "m": {"engine": "custom", "name": "benchmarks.mocks:InstantEngine", "vary": vary},
            "hater": {"engine": "rule", "name": "negative"},
        },
    }
    timings = [
        time_workflow(create_study_directory(scratch / f"sweep{repeat}", config), "all")
        for repeat in range(options.repeats)
    ]
    yield "24 entries and 480 cells to the report, s", format_median([timing.seconds for timing in timings])
    yield "Peak memory, MB", format_median([timing.megabytes for timing in timings])
