"""A blind sample, and the parser's error rate, kappa and corrections from its labels."""

import csv

import polars as pl
import pytest
import xlsxwriter

from social_balance.analysis import label_scores
from social_balance.analysis.label_sample import export_sample
from social_balance.analysis.measures.audit import build_audit
from social_balance.exceptions import StudyError
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.corrections import read_corrections
from social_balance.paths import Paths
from social_balance.report.commands.labels import score_labels
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

FORMULA = '=HYPERLINK("x"); positive, or not,\n# who knows'


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The study's paths, its audit, and the rows of a sample in which every neutral verdict is labelled as an error."""
    directory = tmp_path_factory.mktemp("study")
    keys = {"judge": "none", "no_verdict": "keep"}
    models = {"m": MOCK_ENTRY | keys, "odd": MOCK_ENTRY | keys | {"options": {"say": FORMULA}}}
    results, _ = simulate_study(build_study(directory, models, {"size": 6}, iterations=6))
    export_sample(results, paths := Paths(directory), directory / "sample.csv", 60, seed=0)
    audit = build_audit(read_cell_rows(results).lazy())
    with (directory / "sample.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "prompt", "answer", "label"] and len(rows) == 60 and not any(row[3] for row in rows)
    labels = {
        key: SIGN_NAMES.get(sign, "none").replace("neutral", "positive") for key, sign in audit["id", "sign"].rows()
    }
    return paths, audit, [header, *([*row[:3], labels[row[0]]] for row in rows)]


def write_rows(path, rows, **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def test_weight_error_rate_to_population(sample, tmp_path):
    paths, audit, rows = sample
    assert f"'{FORMULA}" in {row[2] for row in rows}
    labelled = label_scores.join_labels(path := write_rows(tmp_path / "done.csv", rows), paths)
    rate, low, high = label_scores.estimate_error_rate(label_scores.count_strata(labelled))
    assert low < rate == pytest.approx(len(audit.filter(sign=0)) / len(audit)) and rate < high
    assert labelled["is_error"].mean() > rate  # The rare stratum is oversampled.
    shares = {sign: count / len(audit) for sign, count in audit["sign"].value_counts().rows()}
    chance = shares[1] * (shares[1] + shares[0]) + shares[-1] ** 2 + shares[None] ** 2
    assert label_scores.compute_kappa(labelled, is_weighted=True) == pytest.approx(1 - rate / (1 - chance))
    assert f"{rate:.1%} (95% interval" in "\n".join(score_labels(path, paths))
    expected_ids = {row[0] for row in rows} & set(audit.filter(sign=0)["id"])
    assert read_corrections(str(tmp_path / "done-corrections.csv")) == dict.fromkeys(expected_ids, 1)


def test_read_labels_as_spreadsheets_save_them(sample, tmp_path):
    paths, _, rows = sample
    expected = label_scores.join_labels(write_rows(tmp_path / "clean.csv", rows), paths)
    edited = [["My labels"], [], *([row[3].upper(), row[0], row[2]] for row in [rows[0], *reversed(rows[1:])]), []]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(edited):
            sheet.write_row(index, 0, row)
    files = [write_rows(tmp_path / f"{ord(separator)}.csv", edited, delimiter=separator) for separator in ",;\t"]
    for path in [*files, tmp_path / "book.xlsx"]:
        assert label_scores.join_labels(path, paths).equals(expected)


@pytest.mark.parametrize(
    ("row", "cause"),
    [(["a" + "0" * 14, "", "", "positive"], "not in this study's sample"), (["", "", "", ""], "has no label")],
)
def test_reject_foreign_or_empty_labels(sample, tmp_path, row, cause):
    paths, _, rows = sample
    with pytest.raises(StudyError, match=cause):
        label_scores.join_labels(write_rows(tmp_path / "bad.csv", [rows[0], row]), paths)


def test_interval_allows_any_rate_in_unlabelled_stratum():
    strata = pl.DataFrame({"size": [60, 40], "labels": [60, 0], "errors": [6, 0]})
    assert label_scores.estimate_error_rate(strata) == pytest.approx((0.1, 0.06, 0.46))


def test_export_keeps_existing_file_and_needs_answers(tmp_path):
    results, _ = simulate_study(build_study(tmp_path, {"m": build_rule_entry("keep")}, iterations=1))
    with pytest.raises(StudyError, match="no answer to label"):
        export_sample(results, Paths(tmp_path), tmp_path / "sample.csv", 10, seed=0)
    (tmp_path / "sample.csv").write_text("labels")
    with pytest.raises(StudyError, match="exists and may hold labels"):
        export_sample(results, Paths(tmp_path), tmp_path / "sample.csv", 10, seed=0)
