"""Adding a measure as docs/architecture.md describes, and the cost of importing the registry."""

import json
import re
import shutil
import subprocess
import sys

import polars as pl

from support.studies import build_rule_entry


def test_registry_imports_no_large_library():
    code = "import sys, social_balance.analysis.registry; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules and not {"polars", "scipy", "sklearn", "pyarrow", "networkx"} & set(modules)


def test_documented_measure_gets_rule_tables_and_log(request, tmp_path):
    root = request.config.rootpath
    manual = (root / "docs" / "architecture.md").read_text()
    (example,) = re.findall(r"```python\n(# analysis/measures/turnover.py\n.*?)```", manual, re.DOTALL)
    for directory in ("workflow", "profiles", "envs"):
        shutil.copytree(root / directory, tmp_path / directory)
    shutil.copy(root / "Snakefile", tmp_path)
    package = tmp_path / "workflow" / "social_balance" / "analysis"
    (package / "measures" / "turnover.py").write_text(example)
    source = (package / "registry.py").read_text()
    (package / "registry.py").write_text(source.replace('["balance", ', '["balance", "turnover", '))
    grid = {"model": "m", "interaction": "opinion", "mechanism": "homophily", "size": 3, "seed": [0]}
    config = {"grid": grid, "models": {"m": build_rule_entry("positive")}, "iterations": 2}
    (tmp_path / "config.yaml").write_text(json.dumps(config))

    command = [sys.executable, "-m", "snakemake", "tables", "--cores", "2"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    assert process.returncode == 0, process.stderr
    tables = tmp_path / "results" / "tables"
    assert pl.read_csv(tables / "turnover.csv")["changes"].sum() == 64 * 6 / 2  # Each negative tie flips once.
    assert "| m | opinion | homophily | 3 | 0 | 0 | 6 |" in (tables / "turnover.md").read_text()
    assert (tmp_path / "results" / "logs" / "turnover.log").exists()
