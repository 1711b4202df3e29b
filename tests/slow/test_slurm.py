"""The SLURM profile, on a real SLURM on loopback with four fake GPUs."""

import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from conftest import ROOT
from support.studies import SMALL_MODEL, VLLM, VLLM_ON_CPU, wait_until

pytestmark = pytest.mark.slow

SLURM_CONFIG_DIRECTORY = Path("/etc/slurm")  # the plugin drops SLURM_CONF, so this must be the default path
SLURM_CONFIG = """\
ClusterName=social-balance-test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={state}/munge.socket
StateSaveLocation={state}
SlurmdSpoolDir={state}/spool
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MinJobAge=86400
KillWait=2
ReturnToService=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=32 RealMemory=512000 Gres=gpu:h100:4
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def list_jobs():
    return run_command("squeue", "--noheader", "--states=all", "--sort=i", "--format=%i %T %l").splitlines()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert not (SLURM_CONFIG_DIRECTORY / "slurm.conf").exists(), "This machine has a SLURM config; it is left alone"
    state = tmp_path_factory.mktemp("slurm")
    for index in range(4):
        os.mknod(state / f"gpu{index}", 0o20600, os.makedev(1, 3))
    (state / "key").write_bytes(os.urandom(128))
    (SLURM_CONFIG_DIRECTORY / "slurm.conf").write_text(
        SLURM_CONFIG.format(host=socket.gethostname().split(".")[0], state=state)
    )
    (SLURM_CONFIG_DIRECTORY / "gres.conf").write_text(f"Name=gpu Type=h100 File={state}/gpu[0-3]\n")
    files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    daemons = [
        subprocess.Popen(
            ["munged", "--foreground", "--force", *(f"--{flag}={state / name}" for flag, name in files.items())]
        )
    ]
    try:
        wait_until((state / "munge.socket").exists)
        daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
        wait_until(lambda: "idle" in run_command("sinfo"), interval=1)
        yield
    finally:
        run_command("scancel", "--partition=gpu")
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(60)
        for name in ("slurm.conf", "gres.conf"):
            (SLURM_CONFIG_DIRECTORY / name).unlink()


@pytest.fixture
def profile(cluster, project):
    """The shipped profile, with its optional lines uncommented."""
    shutil.copytree(ROOT / "profiles" / "slurm", directory := project.directory / "profile")
    text = (directory / "config.yaml").read_text().replace("/scratch/me", str(project.directory.parent))
    for line in ("slurm_partition:", "gpu_model:", "config:", "  - store", "slurm-status-command:"):
        text = text.replace(f"# {line}", line)
    overrides = {"slurm-init-seconds-before-status-checks": 2, "seconds-between-status-checks": 2}
    overrides["slurm-keep-successful-logs"] = True
    (directory / "config.yaml").write_text(text + yaml.safe_dump(overrides))
    project.env |= {"PYTHONPATH": f"{ROOT / 'tests'}:{ROOT / '.venv-slurm'}", "CUDA_VISIBLE_DEVICES": None}
    return "--profile", directory, "--cores", "32"


def test_resubmit_only_failed_cell_of_540(project, server, profile):
    project.grid |= {"interaction": ["relationship", "appraisal", "opinion"], "mechanism": ["homophily", "influence"]}
    project.grid |= {"size": [3, 6, 10], "seed": {"count": 10}}
    served = {"engine": "openai", "base_url": server.url}
    project.config["models"] = {
        name: served | {"name": name, "gpus": gpus} for name, gpus in (("a", 2), ("b", 1), ("c", 0))
    }
    server.answer = lambda body: "Positive."
    rejected = {}

    def reject_one_prompt(body):
        prompt = body["messages"][0]["content"]
        is_candidate = body["model"] == "b" and prompt.count("\n") > 8 and "negative" in prompt.split("\n")[1]
        return is_candidate and rejected.setdefault("prompt", prompt) == prompt and (400, {}, {"error": "too long"})

    server.fault, previous_count = reject_one_prompt, len(list_jobs())
    project.run("tables", *profile, fails=True, timeout=1200)
    assert len(project.read_cells()) == 539 and len(list_jobs()) == previous_count + 5
    device_ids = [
        json.loads((batch / "manifest.json").read_text())["hardware"]["devices"]
        for batch in sorted(project.list_batches())
    ]
    assert list(map(len, device_ids)) == [2, 2, 1, 1, 0]

    server.fault, batches = lambda body: None, project.list_batches()
    project.run("tables", *profile, timeout=1200)
    (new_batch,) = project.list_batches() - batches
    assert len(project.read_cells()) == 540 and len(list_jobs()) == previous_count + 6
    assert len(list(new_batch.glob("*.parquet"))) == 1
    assert "Nothing to be done" in project.run("tables", *profile)
    assert len(list_jobs()) == previous_count + 6 and (project.directory.parent / "answers").is_dir()


def test_resume_cancelled_job_with_longer_time_limit(project, server, served, profile):
    project.grid["size"], served["concurrency"] = [8], 1
    server.fault = lambda body: time.sleep(0.2)
    run = project.start("cells", *profile)
    wait_until(lambda: len(server.answered) >= 10)
    job = list_jobs()[-1].split()[0]
    run_command("scancel", job)
    # The second attempt really runs out of time: SLURM counts that in whole minutes.
    wait_until(lambda: list_jobs()[-1].split()[0] != job and "RUNNING" in list_jobs()[-1], interval=0.5)
    server.fault = lambda body: time.sleep(5)
    run_command("scontrol", "update", f"JobId={list_jobs()[-1].split()[0]}", "TimeLimit=1")
    wait_until(lambda: any("TIMEOUT" in line for line in list_jobs()), seconds=200, interval=1)
    server.fault = lambda body: None
    output = run.communicate(timeout=300)[0]
    assert run.returncode == 0, output
    assert list_jobs()[-1].split()[1:] == ["COMPLETED", "12:00:00"]
    assert len(project.read_cells()) == 1 and len(server.requests) <= len(set(server.answered)) + 2


def test_run_real_model_offline(project, profile):
    project.python, project.grid["size"] = VLLM / "python", [4]  # as on a cluster: vLLM and the plugin together
    entry = {"name": SMALL_MODEL, "explain": False, "options": {"enforce_eager": True, "max_model_len": 1024}}
    entry |= {"engine": "vllm", "gpus": 0}  # A job that leased one of the fake GPUs would fail.
    project.config |= {"iterations": 1, "models": {"real": entry}}
    project.run("download")
    project.env |= VLLM_ON_CPU | {"HF_HUB_OFFLINE": "1"}
    project.run("cells", *profile, "--set-threads", "simulate=2", timeout=900)
    (cell,) = project.read_cells().values()
    assert cell["sign"].null_count() == 0 and cell["answer"].count() == 12
    log = next(project.directory.glob(".snakemake/slurm_logs/**/*.log")).read_text()
    assert "engine vllm" in log and "0 of 1 cell, loading the model" in log and "12 answers generated" in log
