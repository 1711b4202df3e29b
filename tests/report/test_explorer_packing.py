"""Tests of the data that the explorer keeps within a byte budget. tests/slow/test_explorer.py has browser tests."""

import pytest

from social_balance.report import explorer
from social_balance.report.explorer import pack_explorer_data
from support.explorer_page import render_explorer_page
from support.studies import MOCK_ENTRY, build_study, simulate_study


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    grid = {"size": [4, 14], "seed": [0, 1, 2]}
    return simulate_study(build_study(tmp_path_factory.mktemp("packing"), {"m": MOCK_ENTRY}, grid, iterations=4))[0]


def get_cell_labels(part, packed):
    return {blob.cell_label for blob in packed.blobs if blob.part == part}


def test_signs_and_first_seeds_have_priority(results):
    all_labels = {cell.label for cell in results.list_cells()}
    observed_cases = set()
    for max_bytes in range(80_000, 200_000, 6000):
        packed = pack_explorer_data(results, max_bytes)
        signs, answers, prompts = (get_cell_labels(part, packed) for part in ("signs", "answers", "prompts"))
        assert prompts <= answers <= signs and (signs == all_labels or not answers)
        assert "m/opinion/homophily/14/0" in prompts or not any(label.endswith("/1") for label in answers)
        assert bool(packed.omissions) == (get_cell_labels("thinking", packed) != all_labels)
        observed_cases.add((bool(signs), bool(answers), bool(packed.omissions)))
    assert observed_cases >= {(False, False, True), (True, True, True), (True, True, False)}


@pytest.mark.parametrize("max_bytes", [0, 50_000, 82_000, 100_000, 130_000])
def test_page_size_is_within_budget(results, max_bytes):
    assert (
        len(render_explorer_page(results, max_bytes).encode())
        <= len(render_explorer_page(results, 0).encode()) + max_bytes
    )


def test_oversized_row_groups_are_omitted_and_listed(results, monkeypatch):
    monkeypatch.setattr(explorer, "_MAX_ROW_GROUP_BYTES", 100_000)
    packed = pack_explorer_data(results, 10**7)
    assert packed.omissions == ["m, opinion, homophily, 14 agents: the prompts of seeds 0, 1 and 2."]
    assert len(get_cell_labels("answers", packed)) == 6
