"""Code paths of large studies, tested on small ones by lowering the thresholds."""

import csv

import polars as pl
import pyarrow.parquet as pq
import pytest

from social_balance import api
from social_balance.analysis import cells
from social_balance.analysis.measures import audit
from social_balance.cache import offset_index
from social_balance.simulation import history
from social_balance.workflow import cell_files
from support.studies import MOCK_ENTRY, build_study, measure_study, read_cell_rows, simulate_study

REFUSING_ENTRY = MOCK_ENTRY | {"no_verdict": "keep", "options": {"refusals": 0.2}}


@pytest.mark.parametrize("mechanism", ["homophily", "conversation"])
def test_write_equal_cell_with_spilled_texts_and_row_groups(tmp_path, monkeypatch, mechanism):
    models = {"m": MOCK_ENTRY | {"options": {"refusals": 0.01}}}
    study = build_study(tmp_path, models, {"mechanism": mechanism, "size": [3, 5], "seed": [0, 1]}, iterations=3)

    def write_cells():
        results, generated_count = simulate_study(study)
        files = [pq.read_metadata(file) for file in results.files.values()]
        origins = [file.metadata[b"social_balance_origin"] for file in files]
        return read_cell_rows(results), origins, min(file.num_row_groups for file in files), generated_count

    expected, origins, groups, _ = write_cells()
    monkeypatch.setattr(history, "_MAX_CHARACTERS_IN_MEMORY", 0)
    monkeypatch.setattr(cell_files, "_ROW_GROUP_CHARACTERS", 5000)
    monkeypatch.setattr(offset_index, "_MAX_BUFFERED_KEYS", 50)
    actual, actual_origins, actual_groups, generated_count = write_cells()
    assert actual.equals(expected) and actual_origins == origins
    assert groups == 1 < actual_groups and generated_count == 0


def test_compute_equal_tables_from_chunked_cells(tmp_path, monkeypatch):
    models = {"m": REFUSING_ENTRY | {"temperature": 0.7}}
    study = build_study(tmp_path, models, {"size": [3, 5], "seed": [0, 1]}, iterations=2)
    names = "keywords", "noise", "audit"
    expected = list(map(measure_study(study).__getitem__, names))
    assert expected[0]["hits"].sum() and expected[1]["varying_prompts"].sum()
    monkeypatch.setattr(cell_files, "_ROW_GROUP_CHARACTERS", 50_000)
    monkeypatch.setattr(cells, "_MAX_CHUNK_BYTES", 1)
    actual = measure_study(study)
    assert all(actual[name].equals(table) for name, table in zip(names, expected, strict=True))


def test_find_offsets_before_and_after_compaction(monkeypatch):
    monkeypatch.setattr(offset_index, "_MAX_BUFFERED_KEYS", 7)
    index = offset_index.OffsetIndex()
    for number in range(100):
        index.add_location(str(number % 30), (number, 2**39 + number))
    for question in range(30):
        assert sorted(index.get_locations(str(question))) == [
            (number, 2**39 + number) for number in range(question, 100, 30)
        ]
    assert not index.get_locations("another")


def test_keep_doubtful_rows_of_every_setting_in_truncated_audit(tmp_path, monkeypatch, caplog):
    study = build_study(tmp_path, {"m": REFUSING_ENTRY}, {"size": [4, 8], "seed": [0, 1]}, iterations=2)
    expected = measure_study(study)["audit"]
    doubtful = expected.drop_nulls("doubt")
    monkeypatch.setattr(audit, "MAX_AUDIT_ROWS", len(doubtful) + 10)
    with caplog.at_level("INFO"):
        tables = measure_study(study)
    assert tables["audit"].head(-10).equals(doubtful)
    assert tables["audit"].tail(10)["size"].to_list() == 5 * ["4"] + 5 * ["8"]
    totals = tables["audit_coverage"].select("answers", "listed", "left_out").sum().row(0)
    assert totals == (len(expected), len(doubtful) + 10, len(expected) - len(doubtful) - 10)
    assert f"lists {len(doubtful) + 10} of {len(expected)} answers, and leaves out 0 doubtful" in caplog.text

    monkeypatch.setattr(audit, "MAX_AUDIT_BYTES", 10_000)
    truncated = measure_study(study)["audit"]
    assert 7_000 < (tmp_path / "tables" / "audit.csv").stat().st_size <= 10_000
    assert set(truncated.select("size", "doubt").rows()) == set(doubtful.select("size", "doubt").rows())


def test_fit_long_answer_in_spreadsheet_and_correct_it_by_id(tmp_path):
    models = {"m": MOCK_ENTRY | {"options": {"say": f"Positive. {'🙂' * 20_000} The end."}}}
    audit = measure_study(build_study(tmp_path, models, {"size": 4}, iterations=1))["audit"]
    with (tmp_path / "tables" / "audit.csv").open(encoding="utf-8", newline="") as file:
        assert max(len(cell.encode("utf-16-le")) // 2 for row in csv.reader(file) for cell in row) <= 32_767
    assert audit["answer"].str.contains(r"^Positive.*\n\[4,0\d\d characters are left out\]\n.*The end.$").all()
    (tmp_path / "fixed.csv").write_text(f"id,correction\n{audit['id'][0]},negative\n")
    study = build_study(tmp_path, models, {"size": 4}, iterations=1, corrections=str(tmp_path / "fixed.csv"))
    assert read_cell_rows(simulate_study(study)[0]).filter(t=1, sign=-1)["prompt"].unique().to_list() == [
        audit["prompt"][0]
    ]


def test_list_any_answer_with_its_id(tmp_path):
    tables = measure_study(build_study(tmp_path, {"m": REFUSING_ENTRY}, {"size": 5}, iterations=2))
    (file,) = tables["cells"].files.values()
    assert api.audit(pl.scan_parquet(file)).equals(tables["audit"])
    audit.write_iteration_audit(file, 2, tmp_path / "t2.csv")
    second = pl.read_csv(tmp_path / "t2.csv")
    assert second["uses"].sum() == 20 and set(second["id"]) < set(tables["audit"]["id"])
