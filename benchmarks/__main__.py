"""`make bench ARGS="..."`: runs the benchmarks and prints a Markdown table for each."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.conversation import benchmark_conversation
from benchmarks.decoding import benchmark_decoding
from benchmarks.exact import benchmark_exact_dynamics
from benchmarks.features import benchmark_features
from benchmarks.memory import benchmark_memory
from benchmarks.real_model import CONTENDERS, benchmark_model
from benchmarks.scaling import benchmark_scaling
from benchmarks.slow_server import benchmark_server
from benchmarks.workflow_overhead import (
    benchmark_grid,
    benchmark_inspect,
    benchmark_network,
    benchmark_sweep,
    benchmark_targets,
)
from social_balance.workflow import devices

BENCHMARKS = {
    "inspect": benchmark_inspect,
    "grid": benchmark_grid,
    "memory": benchmark_memory,
    "network": benchmark_network,
    "targets": benchmark_targets,
    "sweep": benchmark_sweep,
    "scaling": benchmark_scaling,
    "features": benchmark_features,
    "server": benchmark_server,
    "model": benchmark_model,
    "decoding": benchmark_decoding,
    "exact": benchmark_exact_dynamics,
    "talk": benchmark_conversation,
}


def main() -> None:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--races", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS), help="the benchmarks to run")
    add("--repeats", type=int, default=3, help="runs behind each median")
    add("--inspect-concurrency", type=int, default=8, help="samples that Inspect runs at once")
    add("--large-grid", action="store_true", help="for `grid`: also run ten times the seeds")
    add("--groups", nargs="+", default=["60x3", "60x10", "100x3"], help="for `memory`: AGENTSxSEEDS")
    add("--group-iterations", type=int, default=10, help="for `memory`")
    add = parser.add_argument_group("the benchmarks on a real model").add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a model's name or directory")
    add("--engine", choices=["transformers", "vllm"], default="transformers", help="for all contenders")
    add("--contenders", nargs="+", default=list(CONTENDERS), help="NAME, or NAME@ENGINE for another engine")
    add("--vllm-python", type=os.path.abspath, default=sys.executable, help="for the contenders on vLLM")
    add("--gpus", type=int, default=0, help="per load of the model")
    add("--dtype", default="float32", help="on a GPU, use bfloat16")
    add("--options", type=json.loads, default={}, help="arguments of vllm.LLM, as JSON")
    add("--max-tokens", type=int, default=512, help="of a full explanation")
    add("--message-tokens", type=int, default=80, help="for `talk`")
    add("--interactions", nargs="+", default=["opinion"], help="the grid's axis")
    add("--mechanisms", nargs="+", default=["homophily"], help="the grid's axis")
    add("--sizes", nargs="+", type=int, default=[3, 6, 10], help="the grid's axis")
    add("--seeds", type=int, default=1, help="the number of seeds")
    add("--iterations", type=int, default=1, help="of each run")
    add("--rows", type=int, default=256, help="the reference script's batch size on transformers")
    add("--sample", type=int, default=24, help="prompts for the unbatched loop; 0 skips it")
    add("--temperature", type=float, default=0.7, help="for `exact`")
    add("--draws", type=int, default=8, help="for `exact`: real verdicts per prompt")
    add("--probes", type=int, default=400, help="for `exact`: simulated probes")
    options = parser.parse_args()

    gpu_names = [name for _, name in devices.query_installed_gpus().values()]
    print(f"{platform.platform()}, {os.cpu_count()} cores, GPUs: {', '.join(gpu_names) or 'none'}")
    for name in options.races:
        with TemporaryDirectory() as scratch:
            rows = [f"| {label} | {value} |" for label, value in BENCHMARKS[name](Path(scratch), options)]
        print(
            f"\n| Benchmark: {name} | Median of {options.repeats} (range) |", "|---|---|", *rows, sep="\n", flush=True
        )


main()
