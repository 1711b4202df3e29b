"""GPU discovery, leases and assignment, and the resources that cluster jobs request."""

import json
import os
import random
import re
import subprocess
import sys
import uuid
from itertools import combinations

import pytest

from conftest import ROOT
from social_balance.cache import identity
from social_balance.config.entries.models import LocalModelConfig
from social_balance.engines.base import DeviceAllocation
from social_balance.exceptions import StudyError
from social_balance.workflow import devices
from social_balance.workflow.simulate import JobContext
from support.studies import MOCK_ENTRY, build_rule_entry


@pytest.fixture
def gpu_ids():
    """Four fake device ids, which no real job on this machine can have leased."""
    names = [f"GPU-{uuid.uuid4()}" for _ in range(4)]
    yield names
    for name in names:
        devices._get_lock_path(name).unlink(missing_ok=True)


def make_gpu_entry(project, count, seconds):
    return MOCK_ENTRY | {
        "gpus": count,
        "repeat_check": 0,  # Each batch of requests is recorded as one lease.
        "options": {"hold": seconds, "record": str(project.directory / "leases"), "say": f"Positive {count}."},
    }


def read_leases(project):
    records = map(json.loads, (project.directory / "leases").read_text().splitlines())
    return [(set(device_ids.split(",")), start, end) for device_ids, start, end, _ in records]


def test_never_lease_device_twice(project, gpu_ids):
    project.env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
    project.grid |= {"size": [5], "seed": {"count": 4}}
    project.config |= {"iterations": 1, "cells_per_job": 1}
    project.config["models"] = {"one": make_gpu_entry(project, 1, 2), "two": make_gpu_entry(project, 2, 1)}
    # --resources grants more GPUs than exist, so only the leases separate the jobs.
    project.simulate("--resources", "gpu=8")
    assert sorted(len(device_ids) for device_ids, _, _ in read_leases(project)) == [1] * 4 + [2] * 4
    overlapping = [(a, b) for a, b in combinations(read_leases(project), 2) if a[1] < b[2] and b[1] < a[2]]
    assert overlapping and all(a[0].isdisjoint(b[0]) for a, b in overlapping)


def test_spread_one_model_over_all_devices(project, gpu_ids):
    project.env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
    project.grid |= {"size": [5], "seed": {"count": 8}}
    project.config |= {"iterations": 1, "models": {"one": make_gpu_entry(project, 1, 4)}}
    project.simulate("--resources", "gpu=4")
    assert sorted(device for device_ids, _, _ in read_leases(project) for device in device_ids) == sorted(gpu_ids)


def test_reject_too_few_gpus_before_any_job(project, gpu_ids):
    project.env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
    project.config["models"] = {"small": build_rule_entry("keep"), "big": build_rule_entry("keep", gpus=2)}
    assert "models.big needs gpus: 2" in project.simulate("--resources", "gpu=1", fails=True)
    assert not project.results.exists()


def test_release_lease_of_killed_job(gpu_ids, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(gpu_ids[:2]))
    script = f"from {devices.__name__} import lease_devices\nwith lease_devices(1): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT / "workflow", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        with devices.lease_devices(1):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == gpu_ids[1]
        job.kill()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(gpu_ids[:2]))
    with devices.lease_devices(2) as leased:
        assert leased == gpu_ids[:2]


def test_list_visible_devices(monkeypatch):
    monkeypatch.setattr(devices, "query_installed_gpus", lambda: {"0": ("GPU-aa11", "H100"), "1": ("GPU-bb22", "H100")})
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    assert devices.list_visible_devices() == ["0", "1"]
    assert devices._get_lock_path("1") == devices._get_lock_path("GPU-bb") != devices._get_lock_path("0")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert devices.list_visible_devices() == []  # SLURM allocated none
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1, -1, 0")
    assert devices.list_visible_devices() == ["1"]


def test_assign_free_devices_before_sharing():
    small, other, large = (
        LocalModelConfig(name="small"),
        LocalModelConfig(name="other"),
        LocalModelConfig(name="large", gpus=2),
    )
    sampled = LocalModelConfig(name="small", temperature=1)  # the same weights
    assert JobContext(["a"], [small, sampled]).get_devices(sampled) == DeviceAllocation((0,))
    assert JobContext([], [small, other]).get_devices(other) == DeviceAllocation()
    assert JobContext(["a"], [small, other]).get_devices(other) == DeviceAllocation((0,), 0.45)
    job = JobContext(["a", "b", "c"], [small, large])
    assert [job.get_devices(small), job.get_devices(large)] == [
        DeviceAllocation((2,), 0.9),
        DeviceAllocation((0, 1), 0.9),
    ]


def test_never_oversubscribe_device_memory():
    rng = random.Random(0)
    for _ in range(200):
        device_count = rng.randint(1, 8)
        gpu_counts = {str(model): rng.randint(1, device_count) for model in range(rng.randint(2, 5))}
        allocations = devices.allocate_devices(gpu_counts, device_count)
        assert {model: len(set(allocation.device_ids)) for model, allocation in allocations.items()} == gpu_counts
        assert all(
            sum(allocation.memory_fraction for allocation in allocations.values() if index in allocation.device_ids) < 1
            for index in range(device_count)
        )


def test_resolve_auto_engine_by_node_and_pin_it(tmp_path, monkeypatch):
    def resolve_engine(results, installed):
        monkeypatch.setattr(identity, "find_spec", lambda name: name != "vllm" or installed)
        pins = identity.ModelLockfile(tmp_path / results / "pins", tmp_path / results / "store", writable=True)
        return identity.resolve_model(LocalModelConfig(name=str(tmp_path)), pins, has_gpu=lambda: True).engine

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(StudyError, match="vLLM is not installed"):
        resolve_engine("first", installed=False)
    assert resolve_engine("first", installed=True) == "vllm"
    monkeypatch.delenv("SLURM_JOB_ID")
    assert [resolve_engine(results, installed=False) for results in ("first", "second")] == ["vllm", "transformers"]


@pytest.fixture
def cluster_arguments(project):
    """Snakemake's arguments for a dry run with a mock cluster executor."""
    plugin = project.directory / "plugins" / "snakemake_executor_plugin_remote"
    plugin.mkdir(parents=True)
    (plugin / "__init__.py").write_text(
        "from snakemake.executors.dryrun import Executor\n"
        "from snakemake_interface_executor_plugins.settings import CommonSettings\n"
        "common_settings = CommonSettings(non_local_exec=True, implies_no_shared_fs=False, job_deploy_sources=False)\n"
    )
    project.env["PYTHONPATH"] = f"{plugin.parent}{os.pathsep}{project.env['PYTHONPATH']}"
    return "--dry-run", "--executor", "remote", "--jobs", "9"


def test_plan_cluster_batches_in_dry_run(project, cluster_arguments):
    project.grid |= {"size": [5], "seed": {"count": 6}}
    project.config |= {"jobs_per_model": 3, "models": {"big": build_rule_entry("keep", gpus=2)}}
    output = project.simulate(*cluster_arguments)
    assert output.count("rule simulate:") == 3 and "gpu=2" in output


@pytest.mark.parametrize(
    ("enabled_lines", "gpu_resources", "cpu_resources"),
    [
        (["slurm_partition:", "gpu_model:"], {"gpu": "2", "slurm_partition": "gpu", "gpu_model": "h100"}, {}),
        (
            ["slurm_partition:", "gpu: 0", "slurm_extra:", "default-resources:"],
            {"gpu": "0", "slurm_partition": "gpu", "slurm_extra": "--gpus-per-node=a100-80gb:1"},
            {"slurm_partition": "cpu"},
        ),
    ],
)
def test_request_gpu_partition_only_for_gpu_jobs(
    project, cluster_arguments, enabled_lines, gpu_resources, cpu_resources
):
    profile = (ROOT / "profiles" / "slurm" / "config.yaml").read_text().replace("executor: slurm", "")
    for line in enabled_lines:
        profile = profile.replace(f"# {line}", line)
    (profile_directory := project.directory / "profile").mkdir()
    (profile_directory / "config.yaml").write_text(profile)
    api_model = {"engine": "openai", "name": "x", "base_url": "http://127.0.0.1:1/v1"}
    project.config["models"] = {"big": MOCK_ENTRY | {"gpus": 2}, "keep": build_rule_entry("keep"), "api": api_model}
    output = project.run("cells", "estimate", *cluster_arguments, "--profile", profile_directory)
    requested = {}
    for name, line in re.findall(
        r"log: results/logs/(?:simulate/)?(big|keep|api|estimate)\b.*?resources: (.*?)\n", output, re.S
    ):
        resources = dict(pair.split("=", 1) for pair in line.split(", "))
        assert resources["runtime"] == "240"
        requested[name] = {key: value for key, value in resources.items() if key.startswith(("gpu", "slurm"))}
        if name in ("keep", "api"):
            assert requested[name].pop("gpu", "0") == "0"
    assert requested == {"big": gpu_resources, "estimate": gpu_resources, "keep": cpu_resources, "api": cpu_resources}
