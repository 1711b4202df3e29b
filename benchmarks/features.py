"""Times each feature on mock models, through `snakemake` and through the Python API, on a small and a large input."""

import random
import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import yaml

from benchmarks.mocks import run_mock_server
from benchmarks.timing import Rows, create_study_directory, read_output, time_module, time_workflow
from social_balance.api import load_table

_ENGINE = {"engine": "custom", "name": "benchmarks.mocks:InstantEngine"}


class Feature(NamedTuple):
    name: str
    config: dict[str, Any]
    table: str  # the table with the feature's results
    targets: tuple[str, ...] = ("tables",)


def _build_config(entry: dict[str, Any], grid: dict[str, Any], **keys: Any) -> dict[str, Any]:
    """Return the config of a study of the entry `m`, which may refer to the other entries."""
    others = {"hater": {"engine": "rule", "name": "negative"}, "reader": _ENGINE}
    grid = {"model": ["m"], "interaction": ["appraisal"], "mechanism": ["influence"], "seed": [0]} | grid
    return {"grid": grid, "models": {"m": entry} | others, "iterations": 5} | keys


def _write_network_file(path: Path, nodes: int, waves: int) -> str:
    """Write a clustered network whose signs are resampled for each wave, and return its path."""
    rng, edges = random.Random(0), nx.powerlaw_cluster_graph(nodes, 4, 0.5, seed=0).edges
    rows = (f"{a},{b},{rng.choice((1, 1, -1))},{wave}\n" for wave in range(waves) for a, b in edges)
    path.write_text("source,target,sign,week\n" + "".join(rows))
    return str(path)


def _list_features(scratch: Path, url: str, scale: int) -> Iterator[Feature]:
    """Yield one study per feature. Its work is proportional to `scale`."""
    groups = {"size": [7], "seed": {"count": scale}}
    sweep = {"prompt": ["llama", "mistral"], "memory": [0, 2], "temperature": [0, 0.7]}
    yield Feature("Sweep with effects", _build_config(_ENGINE | {"vary": sweep}, groups), "effects")

    arms = {"none": [], "shock": [{"at": 2, "flip": [0, 1]}], "troll": [{"at": 2, "agent": 2, "becomes": "hater"}]}
    yield Feature("Events", _build_config(_ENGINE | {"vary": {"events": arms}}, groups | {"size": [12]}), "recovery")

    agent_counts = {"random": 9, "factions": 9, "small_world": 30, "scale_free": 30}
    starts = {generator: {"generate": generator, "agents": agents} for generator, agents in agent_counts.items()}
    yield Feature(
        "Generated starts", _build_config(_ENGINE, groups | {"size": list(starts)}, networks=starts), "networks"
    )

    file = {"path": _write_network_file(scratch / "net.csv", 100 * scale, waves=1), "directed": False}
    yield Feature("Network file", _build_config(_ENGINE, {"size": ["net"]}, networks={"net": file}), "balance")

    file = {"path": _write_network_file(scratch / "waves.csv", 40 * scale, waves=6), "directed": False, "wave": "week"}
    waves = _build_config(_ENGINE, {"size": ["net"]}, networks={"net": file}, iterations=1)
    yield Feature("Waves and prediction", waves, "accuracy")

    yield Feature(
        "Conversation", _build_config(_ENGINE, groups | {"mechanism": ["influence", "conversation"]}), "spoken"
    )

    vague = {"engine": "custom", "name": "benchmarks.mocks:VagueEngine", "judge": "reader"}
    yield Feature("Judge", _build_config(vague, groups | {"size": [12]}), "balance")

    served = {"engine": "openai", "name": "instant", "base_url": url, "price": {"input": 2, "output": 8}}
    yield Feature(
        "Estimate and budget", _build_config(served, groups, budget={"usd": 500}), "balance", ("estimate", "tables")
    )

    triads = _build_config(_ENGINE | {"temperature": 0.7}, {"size": [3]}, draws=10 * scale, iterations=1)
    yield Feature("Exact dynamics", triads, "exact", ("cells", "exact"))


def _time_both_interfaces(scratch: Path, feature: Feature, answers: Path | None = None) -> str:
    """Time `snakemake` and `run_study` in separate directories, each starting with a copy of the store `answers`."""
    shell, notebook = (
        create_study_directory(scratch / interface, feature.config) for interface in ("snakemake", "notebook")
    )
    if answers:
        for directory in shell, notebook:
            shutil.copytree(answers, directory / answers.name)
    snakemake_seconds = sum(time_workflow(shell, target).seconds for target in feature.targets)
    api_seconds = time_module(notebook, "benchmarks.notebook", feature.table, *feature.targets).seconds
    if not load_table(feature.table, shell / "results").equals(load_table(feature.table, notebook / "results")):
        raise SystemExit(f"{feature.name}: snakemake and run_study gave different tables")
    load_times = ", ".join(f"`{name}` {seconds:.2f}" for name, seconds in read_output(notebook).items())
    return f"`snakemake` {snakemake_seconds:.1f}; Python {api_seconds:.1f}, of which {load_times}"


def _time_pack_and_replay(study_directory: Path, scratch: Path) -> str:
    """Pack a study, which only the command can do, and rebuild its tables from the archive."""
    pack_seconds = time_module(
        study_directory, "social_balance.cli", "pack", "study.json", "--output", "study.zip"
    ).seconds
    shutil.unpack_archive(study_directory / "study.zip", scratch / "unpacked")
    config = yaml.safe_load((scratch / "unpacked" / "config.yaml").read_text())
    replay = _time_both_interfaces(
        scratch, Feature("Replay", config, "effects"), scratch / "unpacked" / config["store"]
    )
    return f"`pack` {pack_seconds:.1f}; then from the archive, {replay}"


def benchmark_features(scratch: Path, options: Namespace) -> Rows:
    """Time one run of each feature, from an empty directory to the feature's tables."""
    with run_mock_server() as url:
        for size, scale in ("small", 1), ("large", 15):
            for feature in _list_features(scratch, url, scale):
                yield (
                    f"{feature.name}, {size}, s of one run",
                    _time_both_interfaces(scratch / size / feature.name, feature),
                )
            sweep = scratch / size / "Sweep with effects" / "snakemake"
            yield f"Pack of the sweep, {size}, s of one run", _time_pack_and_replay(sweep, scratch / size / "Pack")
