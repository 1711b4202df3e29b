"""Studies stored by earlier releases must rerun without a request and give the same tables.

released-0.1.0.tar.gz was written by commit 19ec3de and released-0.2.0.tar.gz by commit 250aeb9. The second
covers thinking, sampling, memory, conversations, a judge, truncated and filtered answers, and a budget.
Never regenerate either: they stand for the directories that users have.
"""

import json
import tarfile
from contextlib import closing

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from conftest import ROOT
from social_balance import api
from social_balance.cache.migrations import migrate_store
from social_balance.cache.usage_log import UsageLog
from social_balance.config.loading import load_study
from social_balance.paths import Paths
from support.studies import measure_study


def extract_study(version, directory):
    """Extract a release's fixture into `directory` and return its config."""
    with tarfile.open(ROOT / "tests" / "data" / f"released-{version}.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return yaml.safe_load((directory / "study.yaml").read_text())


def read_tables(directory):
    return {path.stem: pl.read_csv(path) for path in directory.glob("tables/*.csv")}


def read_store_lines(directory):
    return sorted(line for path in directory.rglob("*.jsonl") for line in path.read_text().splitlines())


def read_usage(directory):
    with closing(UsageLog(directory / "answers", directory / "results")) as usage_log:
        return sorted(usage_log.read_usage())


def test_rerun_v0_2_study_without_requests(project, server):
    project.config = extract_study("0.2.0", project.directory)
    for entry in project.config["models"].values():
        entry["base_url"] = server.url  # `revision` identifies these models, so the address may change
    expected_tables, expected_lines = read_tables(project.results), read_store_lines(project.directory)
    expected_rows, expected_usage = api.scan_cells(project.results).collect(), read_usage(project.directory)
    expected_provenance = json.loads((project.results / "provenance.json").read_text())
    for path in project.results.glob("batches/*/*.parquet"):
        path.unlink()  # forces every cell to be rebuilt from the store

    project.run("tables", "audit", "provenance")

    assert not server.requests and read_store_lines(project.directory) == expected_lines
    assert_frame_equal(api.scan_cells(project.results).select(expected_rows.columns).collect(), expected_rows)
    tables = read_tables(project.results)
    assert len(expected_tables) == 16
    for name, expected in expected_tables.items():
        assert_frame_equal(tables[name].select(expected.columns), expected)
    assert json.loads((project.results / "provenance.json").read_text())["spent"] == expected_provenance["spent"]
    assert read_usage(project.directory) == expected_usage


def test_read_v0_2_usage_log(tmp_path):
    extract_study("0.2.0", tmp_path)
    paid_tokens = [usage.paid for usage in read_usage(tmp_path)]
    assert list(map(sum, zip(*paid_tokens, strict=True))) == [63_988, 9_397]


def test_replay_v0_1_study_from_migrated_store(tmp_path):
    config = extract_study("0.1.0", tmp_path)
    paths = Paths(tmp_path / "results")
    expected_tables, expected_lines = read_tables(paths.results), read_store_lines(tmp_path)
    # Under `replay`, a missing answer fails the cell and no engine is loaded.
    study = load_study(ROOT / "config.yaml", config | {"store": str(tmp_path / "answers"), "replay": True})

    migrate_store(study, paths)
    measure_study(study)

    assert read_store_lines(tmp_path / "answers") == expected_lines
    tables = read_tables(tmp_path)
    # Since 0.2.0, `factions` no longer counts the runs in which every tie is negative.
    tables["balance"] = tables["balance"].with_columns(pl.col("factions") + pl.col("all_negative"))
    for name in ("balance", "runs", "iterations", "keywords", "stability", "members"):
        assert_frame_equal(tables[name].select(expected_tables[name].columns), expected_tables[name])


@pytest.mark.parametrize(("version", "cell_count"), [("0.1.0", 7), ("0.2.0", 14)])
def test_open_released_cell_files(tmp_path, version, cell_count):
    extract_study(version, tmp_path)
    rows = api.scan_cells(tmp_path / "results").collect()
    assert rows.n_unique(["model", "mechanism"]) == cell_count
    assert len(rows) == cell_count * 3 * 12  # t = 0 to 2, and the ties of 4 agents
    assert rows.filter(pl.col("t") > 0, pl.col("model") != "keep")["answer"].null_count() == 0


def test_open_v0_2_messages_and_audit(tmp_path):
    extract_study("0.2.0", tmp_path)
    assert len(api.scan_messages(tmp_path / "results").collect()) == 7 * 2 * 4  # entries, iterations, speakers
    audit = api.audit(api.scan_cells(tmp_path / "results"))
    assert set(audit["id"]) == set(read_tables(tmp_path / "results")["audit"]["id"])
