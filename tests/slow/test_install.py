"""Runs a real model from a conda environment, a wheel and a git URL."""

import os
import subprocess
from zipfile import ZipFile

import pytest
import yaml

from conftest import ROOT
from support.studies import SMALL_MODEL

pytestmark = pytest.mark.slow

UV = ROOT / ".venv-uv" / "bin" / "uv"


def test_default_study_runs_under_conda(project):
    project.config = {"iterations": 10}  # otherwise the default config
    project.env["PATH"] = f"{ROOT / '.venv-conda' / 'bin'}:{os.environ['PATH']}"
    prefix = ROOT / ".venv-conda" / "rules"
    assert "Activating conda environment" in project.run("--sdm", "conda", "--conda-prefix", prefix, timeout=3000)
    assert (project.results / "report.html").exists() and project.load_table("balance")["refused"].sum() == 0


@pytest.mark.parametrize(("source", "python_version"), [("wheel", "3.15"), ("git", "3.14")])
def test_install_init_run_and_pack(tmp_path, source, python_version):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_command(*command, cwd=tmp_path):
        return subprocess.check_output(command, cwd=cwd, env=env, text=True, timeout=1500)

    run_command(UV, "venv", "--quiet", "--python", python_version, "env")
    bin_directory, package = tmp_path / "env" / "bin", f"git+file://localhost{ROOT}"
    if source == "wheel":
        run_command(UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT)
        package = next(tmp_path.glob("*.whl")).as_uri()
    run_command(UV, "pip", "install", "--quiet", "--python", "env", f"social-balance[transformers] @ {package}")
    run_command(bin_directory / "social-balance", "init", "original")
    grid = {"interaction": ["opinion"], "mechanism": ["homophily"], "size": [4], "seed": [0]}
    study = {"grid": grid, "iterations": 2, "models": {"real": {"name": SMALL_MODEL, "explain": False}}}
    (tmp_path / "original" / "config.yaml").write_text(yaml.safe_dump(study))
    original, replica = tmp_path / "original", tmp_path / "replica"
    output = run_command(bin_directory / "social-balance", "run", cwd=original)
    assert "4 agents" in output and output.endswith(f"{original / 'results' / 'report.html'}\n")
    assert "Nothing to be done" in run_command(bin_directory / "snakemake", "--dry-run", "--cores", "all", cwd=original)
    assert "1 done, 0 failed" in run_command(bin_directory / "social-balance", "status", cwd=original)
    run_command(bin_directory / "social-balance", "pack", "-o", "original.zip", cwd=original)

    with ZipFile(original / "original.zip") as archive:
        archive.extractall(replica)
    run_command(UV, "pip", "uninstall", "--quiet", "--python", "env", "torch", "transformers", "huggingface_hub")
    run_command(bin_directory / "social-balance", "run", cwd=replica)
    tables = [
        {path.name: path.read_text() for path in directory.glob("results/tables/*")}
        for directory in (original, replica)
    ]
    assert tables[0] == tables[1] and "balance.csv" in tables[0]
