"""A failed figure, formatted table or tidy table does not prevent the report, and the next run retries it."""

import json
import os
import re
import subprocess
import sys

import pytest

from conftest import ROOT
from social_balance.analysis.registry import MEASURES
from social_balance.api import run_study
from social_balance.engines.base import EngineError
from social_balance.paths import Paths
from social_balance.report.page import write_incomplete_report, write_report
from social_balance.report.registry import FORMATTED_TABLES
from support.pages import build_report
from support.studies import build_rule_entry, build_study

# Every output is renamed into place, so an audit hook can make one file fail in whichever process writes it.
FAULT_INJECTOR = """
import os, signal, sys

def inject_fault(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) in os.environ.get("RAISE_FOR", "").split():
        raise ValueError("injected fault")
    if event == "os.rename" and os.path.basename(arguments[1]) in os.environ.get("CRASH_FOR", "").split():
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(inject_fault)
"""
GRID = {"model": ["m"], "interaction": ["opinion"], "mechanism": ["homophily"], "size": [4], "seed": [0]}
CONFIG = {"grid": GRID, "models": {"m": build_rule_entry("positive")}, "iterations": 2}


@pytest.fixture
def injector_directory(tmp_path):
    (directory := tmp_path / "injector").mkdir()
    (directory / "sitecustomize.py").write_text(FAULT_INJECTOR)
    return directory


def list_failed_files(html):
    notice = re.search(r'<aside id="failures">.*?</aside>', html, re.DOTALL)
    return re.findall(r"<code>(\S+\.\w+)</code>", notice[0]) if notice else []


def test_snakemake_builds_report_without_failed_items_and_retries_them(project, injector_directory):
    project.config = CONFIG | {"grid": GRID | {"mechanism": ["homophily", "influence"]}}
    (user_file := project.results / "figures" / "networks" / "notes.txt").parent.mkdir(parents=True)
    user_file.write_text("keep me")
    crashed = "m-opinion-influence-4.png"
    faults = {"RAISE_FOR": "heatmap.png table4.tex", "CRASH_FOR": crashed}
    project.env |= faults | {"PYTHONPATH": str(injector_directory)}
    project.run(fails=True)
    html = (project.results / "report.html").read_text()
    assert list_failed_files(html) == ["tables/table4.md", "figures/heatmap.png", f"figures/networks/{crashed}"]
    assert 'id="table-rates"' in html and 'id="table-table4"' not in html
    downloads = set(re.findall(r'download="(.*?)"', html))
    assert {"figure5.png", "m-opinion-homophily-4.png"} <= downloads and not {"heatmap.png", crashed} & downloads
    log = (project.results / "logs" / "plot.log").read_text()
    assert "figures/heatmap.png: ValueError: injected fault" in log and f"{crashed}: Its worker process crashed" in log

    project.env |= dict.fromkeys(faults)
    project.run("report")
    html = (project.results / "report.html").read_text()
    assert not list_failed_files(html) and 'id="table-table4"' in html and f'download="{crashed}"' in html
    assert user_file.read_text() == "keep me"


def test_command_exits_nonzero_with_report_after_tidy_table_fails(tmp_path, injector_directory):
    (tmp_path / "study.yaml").write_text(json.dumps(CONFIG))
    python_path = os.pathsep.join(map(str, [injector_directory, ROOT / "workflow"]))
    env = os.environ | {"PYTHONPATH": python_path, "RAISE_FOR": "stability.csv audit.csv"}
    command = [sys.executable, "-m", "social_balance.cli", "run", "study.yaml"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode == 1 and "injected fault" in result.stderr and "report.html" in result.stderr
    html = (tmp_path / "results" / "report.html").read_text()
    expected = ["stability.csv", "audit.csv", "audit_coverage.csv", "stability.md"]
    assert list_failed_files(html) == [f"tables/{name}" for name in expected]
    assert 'id="table-table4"' in html and (tmp_path / "results" / "tables" / "table4.tex").exists()


def test_run_study_raises_with_report_after_measure_crashes(tmp_path, injector_directory, monkeypatch):
    monkeypatch.syspath_prepend(injector_directory)
    monkeypatch.setenv("CRASH_FOR", "keywords.csv")
    with pytest.raises(EngineError, match="keywords"):
        run_study(CONFIG, tmp_path, "report")
    assert "tables/keywords.csv" in list_failed_files((tmp_path / "results" / "report.html").read_text())
    monkeypatch.delenv("CRASH_FOR")
    assert "keywords" in run_study(CONFIG, tmp_path, "report")
    assert not list_failed_files((tmp_path / "results" / "report.html").read_text())


def test_report_omits_only_what_depends_on_each_failed_measure(tmp_path, monkeypatch):
    monkeypatch.setattr("social_balance.report.page.render_items", lambda *_: [])  # The blank figures suffice.
    models = {"m": build_rule_entry("keep", vary={"events": {"control": [], "shock": [{"at": 1, "flip": [0, 1]}]}})}
    study = build_study(tmp_path, models, {"size": [3, 4]}, iterations=2)
    report = build_report(study)
    for measure in MEASURES.values():
        files = [file for table in measure.tables if (file := table.get_path(tmp_path / "tables")).exists()]
        if not files or measure.target == "audit":
            continue
        contents = {file: file.read_bytes() for file in files}
        for file in files:
            file.unlink()
        write_incomplete_report(study, Paths(tmp_path), 1, [])
        html = report.read_text()
        assert {f"tables/{file.name}" for file in files} <= set(list_failed_files(html))
        assert ("ended split into camps (chance:" in html) == (measure.name not in ("balance", "factions"))
        assert "A balance rate divides by all runs" in html and 'id="explorer"' in html
        for file, content in contents.items():
            file.write_bytes(content)


def test_report_survives_a_fault_that_a_table_shares_with_the_text(tmp_path, monkeypatch):
    def raise_error(*_):
        raise ValueError("injected fault")

    study = build_study(tmp_path, {"m": build_rule_entry("keep")}, {"size": [4]}, iterations=1)
    report = build_report(study)
    for module in ("tables.supplementary", "text.findings"):
        monkeypatch.setattr(f"social_balance.report.{module}.average_first_and_last", raise_error)
    # Real workers would deadlock, because they are forked and this process has already started the threads of polars.
    errors = [(item, "injected fault") for item in FORMATTED_TABLES if item.name == "degrees"]
    monkeypatch.setattr("social_balance.report.page.render_items", lambda *_: errors)
    with pytest.raises(ValueError, match="injected fault"):
        write_report(study, Paths(tmp_path))
    write_incomplete_report(study, Paths(tmp_path), 1, [])
    html = report.read_text()
    assert list_failed_files(html) == ["tables/degrees.md"] and 'id="table-rates"' in html
