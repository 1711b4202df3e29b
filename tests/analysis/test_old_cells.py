"""The Python API on cell files of release 0.1, alone or mixed with current ones."""

import json
import tarfile

import polars as pl
import pytest

from social_balance import api
from support.studies import MOCK_ENTRY, build_study, simulate_study

NEW_COLUMNS = ["thinking", "read_by", "doubt", "words", "sign_probability"]


@pytest.fixture
def old_results(request, tmp_path):
    with tarfile.open(request.config.rootpath / "tests/data/released-0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old" / "results"


def add_current_cell(results, directory, index, **grid):
    """Simulate a cell of the model "new", and insert it at `index` of the saved grid. Return its rows."""
    study = build_study(directory, {"new": MOCK_ENTRY}, {"size": 4} | grid, iterations=1)
    ((cell, file),) = simulate_study(study)[0].files.items()
    cell = cell._replace(mechanism="homophily")  # the only mechanism in the saved grid
    (results / cell.path).parent.mkdir(parents=True)
    file.copy(results / cell.path)
    config = json.loads((results / "config.json").read_text())
    config["grid"]["model"].insert(index, "new")
    (results / "config.json").write_text(json.dumps(config))
    return pl.scan_parquet(file)


def test_open_v0_1_cells(old_results):
    cells = api.scan_cells(old_results).collect()
    assert len(cells) == sum(len(pl.read_parquet(file)) for file in old_results.glob("cells/**/*.parquet"))
    assert cells.drop_nulls("answer").select(NEW_COLUMNS).count().row(0) == (0,) * 5
    audit = api.audit(cells.lazy())
    assert api.audit(cells).equals(audit)
    assert audit["uses"].sum() == cells["answer"].count() > 0
    assert api.audit(api.scan_cells(old_results).filter(doubt="unclear")).is_empty()
    messages = api.scan_messages(old_results).collect()
    assert messages.is_empty() and {"speaker", "message"} < set(messages.columns)


def test_audit_of_v0_1_file_lists_doubtful_answers_first(old_results):
    rows = pl.read_parquet(old_results / "cells/served/opinion/homophily/4/0.parquet").drop_nulls("answer").head(4)
    rows = rows.with_columns(
        sign=pl.Series([1, 0, None, None], dtype=pl.Int8), finish_reason=pl.Series(["stop", "stop", "length", "stop"])
    )
    assert api.audit(rows.lazy())["doubt"].to_list() == ["no verdict", "cut", "neutral", None]


@pytest.mark.parametrize("index", [0, 99])
def test_open_v0_1_cells_mixed_with_current_cells(old_results, tmp_path, index):
    old_audit = api.audit(api.scan_cells(old_results))
    current = add_current_cell(old_results, tmp_path, index)
    cells = api.scan_cells(old_results)
    assert cells.filter(model="new").collect().equals(current.drop("messages").collect())
    audit = api.audit(cells)
    assert audit.filter(model="new").equals(api.audit(current))
    assert sorted(audit.filter(pl.col("model") != "new")["id"]) == sorted(old_audit["id"])


@pytest.mark.parametrize("index", [0, 99])
def test_scan_messages_skips_v0_1_cells(old_results, tmp_path, index):
    add_current_cell(old_results, tmp_path, index, mechanism="conversation")
    messages = api.scan_messages(old_results).collect()
    assert set(messages["model"]) == {"new"} and set(messages["i"]) == {0, 1, 2, 3}


def test_audit_keeps_parse_result_of_answer_in_old_and_current_cell(tmp_path):
    (file,) = simulate_study(build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": 4}, iterations=1))[0].files.values()
    current = pl.scan_parquet(file)
    audit = api.audit(pl.concat([current.drop(NEW_COLUMNS), current], how="diagonal"))
    assert audit.equals(api.audit(current).with_columns(pl.col("uses") * 2))
