"""`compare A B`: the config difference, the pairing of runs, and studies of earlier releases."""

import tarfile
from zipfile import ZipFile

import polars as pl
import pytest

from conftest import ROOT
from mocks.planted_rules import make_planted_config
from social_balance.analysis import replication
from social_balance.analysis.stored_study import open_study
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.report.commands.comparison import compare_studies
from social_balance.workflow import archive
from support.stored_studies import write_results
from support.studies import MOCK_ENTRY, build_rule_entry, build_study


def write_study(directory, models, **grid):
    write_results(build_study(directory, models, grid, iterations=2), directory)
    return directory


def compare(a, b, tmp_path):
    """Return the printed text and the table's rows for the balance rate."""
    text = "\n".join(compare_studies(a, b, tmp_path / "table.csv"))
    return text, pl.read_csv(tmp_path / "table.csv").filter(outcome="balanced").to_dicts()


def test_pair_triads_across_seeds_and_entry_names(tmp_path):
    a = write_study(tmp_path / "a", {"old": build_rule_entry("positive")}, seed=[0, 1, 2])
    b = write_study(tmp_path / "b", {"new": build_rule_entry("keep")}, seed=[7, 8])
    text, (row,) = compare(a, b / "results", tmp_path)
    assert "models.old|new.name: positive → keep" in text and "grid.seed: 0 to 2 → [7, 8]" in text
    assert (row["pairs"], row["only_a"], row["only_b"], row["ci_low_pct"]) == (64, 59, 0, None)
    assert row["conclusion"] == "different" and row["same_end_pct"] == 100 / 64


@pytest.mark.parametrize(("first_seed", "pair_count"), [(0, 20), (12, 8), (20, None)])
def test_pair_only_equal_starts(tmp_path, first_seed, pair_count):
    a = write_study(tmp_path / "a", {"m": build_rule_entry("positive")}, size=6, seed=list(range(20)))
    seeds = list(range(first_seed, first_seed + 20))
    _, (row,) = compare(a, write_study(tmp_path / "b", {"m": build_rule_entry("keep")}, size=6, seed=seeds), tmp_path)
    assert row["pairs"] == pair_count and row["conclusion"] == "different"
    assert 0 < row["ci_low_pct"] < row["difference_pct"] == row["ci_high_pct"] == 100


@pytest.mark.parametrize("first_seed", [0, 12])
def test_compare_outcomes_behind_equal_balance_rates(tmp_path, first_seed):
    settings = []
    for name, seeds in (("positive", range(12)), ("negative", range(first_seed, first_seed + 12))):
        with open_study(write_study(tmp_path / name, {"m": build_rule_entry(name)}, size=5, seed=[*seeds])) as stored:
            settings.append(replication.read_settings(stored))
    assert replication.compare_results(*settings, {"m": "m"})["difference_pct"].to_list() == [0]
    table = replication.compare_results(*settings, {"m": "m"}, replication.OTHER_OUTCOMES)
    assert table.select("outcome", "difference_pct", "conclusion").rows() == [
        ("structural", 100, "different"),
        ("all_positive", 100, "different"),
        ("factions", 0, "unclear"),
        ("all_negative", -100, "different"),
    ]


def test_give_no_difference_without_finished_run(tmp_path):
    grid, refusing = {"size": 4, "seed": list(range(30))}, MOCK_ENTRY | {"options": {"say": "No."}, "judge": "none"}
    a = write_study(tmp_path / "a", {"m": build_rule_entry("positive")}, **grid)
    text, (row,) = compare(a, write_study(tmp_path / "b", {"m": refusing}, **grid), tmp_path)
    assert row["conclusion"] == "no rate" and row["difference_pct"] is None and "30 (30 stopped)" in text


def test_archive_equals_its_study(tmp_path, monkeypatch):
    (directory := tmp_path / "study").mkdir()
    monkeypatch.chdir(directory)
    (directory / "words.yaml").write_text("# A comment\ninstruction: Say positive or negative.\n")
    (directory / "ties.csv").write_text("A,B,1\nB,C,-1\nA,C,-1\n")
    models, networks = {"m": make_planted_config("keep", prompt="words.yaml")}, {"path": "ties.csv", "directed": False}
    study = build_study(directory, models, {"size": [4, "net"]}, networks={"net": networks}, iterations=2)
    files = write_results(study, directory)
    monkeypatch.setattr(archive, "_find_finished_files", lambda study, paths: files)
    archive.pack_study(study, Paths(), packed := tmp_path / "study.zip")
    monkeypatch.chdir(tmp_path)
    with ZipFile(packed) as zip_file:
        zip_file.extractall(tmp_path / "unpacked")
    files_before = set((tmp_path / "unpacked").rglob("*"))
    for other in (directory, tmp_path / "unpacked"):
        text, rows = compare(packed, other, tmp_path)
        assert "The configs are equal" in text and [row["same_end_pct"] for row in rows] == [100, 100]
    assert set((tmp_path / "unpacked").rglob("*")) == files_before
    (directory / "words.yaml").write_text("instruction: Say negative or positive.\n")
    assert "models.m.prompt: inputs/1/words.yaml (content " in compare(packed, directory, tmp_path)[0]


def test_compare_released_studies(tmp_path):
    for version in ("0.1.0", "0.2.0"):
        with tarfile.open(ROOT / "tests" / "data" / f"released-{version}.tar.gz") as tar_file:
            tar_file.extractall(tmp_path / version, filter="data")
    text, (row,) = compare(tmp_path / "0.1.0", tmp_path / "0.2.0", tmp_path)
    assert (row["model"], row["pairs"]) == ("sampled", 1) and "6 settings of A" in text and "13 settings of B" in text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no directory or archive"), ("config.yaml", "must be a study's"), (".", "no results")],
)
def test_reject_what_is_no_study(tmp_path, name, cause):
    (tmp_path / "config.yaml").write_text("iterations: 2\n")
    with pytest.raises(StudyError, match=cause):
        compare(tmp_path / name, tmp_path / name, tmp_path)
