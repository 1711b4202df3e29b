"""The conda environments agree with pyproject.toml and .python-version."""

import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from conftest import ROOT


def load_dependencies(name):
    return yaml.safe_load((ROOT / "envs" / f"{name}.yaml").read_text())["dependencies"]


@pytest.mark.parametrize("name", ["analysis", "transformers", "vllm"])
def test_environment_uses_project_python_version(name):
    assert f"python={(ROOT / '.python-version').read_text().strip()}" in load_dependencies(name)


def test_analysis_environment_has_every_job_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {Requirement(line).name for line in project["dependencies"] + project["optional-dependencies"]["openai"]}
    installed = {Requirement(line).name for line in load_dependencies("analysis")[-1]["pip"]}
    assert {name for name in required - installed if not name.startswith("snakemake")} == set()
