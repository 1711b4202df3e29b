import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml
from hypothesis import settings

from mocks.engines import MockChatServer
from social_balance.api import load_table

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


class Project:
    """A directory in which the workflow is run through the `snakemake` command."""

    def __init__(self, directory, python=sys.executable):
        self.directory, self.results, self.python = directory, directory / "results", python
        directory.mkdir(exist_ok=True)
        self.grid = {"interaction": ["opinion"], "mechanism": ["homophily"], "size": [3], "seed": [0]}
        self.config = {"grid": self.grid, "iterations": 2}
        self.env = {"PYTHONPATH": str(ROOT / "tests"), "CUDA_VISIBLE_DEVICES": ""}

    def start(self, *arguments, wrapper=(), more_configs=(), **options):
        if self.config:
            (self.directory / "study.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        command = [*wrapper, self.python, "-m", "snakemake", *arguments, "-s", ROOT / "Snakefile"]
        command += ["-d", self.directory, "--configfile", self.directory / "study.yaml", *more_configs]
        command += [] if "--cores" in arguments else ["--cores", "2"]
        env = {name: value for name, value in (os.environ | self.env).items() if value is not None}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        return subprocess.Popen(command, env=env, text=True, start_new_session=True, **output)

    def run(self, *arguments, fails=False, timeout=240, **options):
        process = self.start(*arguments, **options)
        try:
            output = process.communicate(timeout=timeout)[0]
        finally:
            process.kill()
        assert bool(process.returncode) == fails, output
        return output

    def simulate(self, *arguments, **options):
        return self.run("cells", *arguments, **options)

    def load_table(self, name):
        return load_table(name, self.results)

    def read_cells(self):
        root = self.results / "cells"
        return {str(path.relative_to(root).with_suffix("")): pl.read_parquet(path) for path in root.rglob("*.parquet")}

    def list_batches(self):
        return {path.parent for path in self.results.glob("batches/*/manifest.json")}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a study")


@pytest.fixture
def server():
    with MockChatServer() as running:
        yield running
        running.shutdown()


@pytest.fixture
def served(project, server):
    """The entry of the project's one model, which `server` answers for."""
    entry = {"engine": "openai", "name": "fake", "base_url": server.url, "repeat_check": 0}
    project.config["models"] = {"served": entry}
    return entry
