"""A Python function as an agent, and a generated network, in `run_setting`."""

import numpy as np
import pytest

from social_balance.api import run_setting
from social_balance.exceptions import StudyError
from support.studies import build_rule_entry


@pytest.mark.parametrize(
    "size", [3, {"generate": "small_world", "agents": 12}, {"generate": "factions", "agents": 140, "noise": 0.01}]
)
def test_function_equals_built_in_rule(tmp_path, size):
    def apply_influence(signs, i, j, rng):
        return np.sign(signs[i] @ signs[:, j]) or signs[i, j]

    actual, expected = (
        run_setting(model, size=size, iterations=2, results=tmp_path / "results").select("run", "t", "i", "j", "state")
        for model in (apply_influence, build_rule_entry("influence"))
    )
    assert actual.equals(expected) and actual["i"].max() + 1 == (size if size == 3 else size["agents"])


def test_function_is_seeded_by_cell(tmp_path):
    def run_coin(seed):
        rows = run_setting(lambda signs, i, j, rng: rng.choice([-1, 1]), seeds=[seed], results=tmp_path / "results")
        return rows["state"].to_list()

    assert run_coin(0) == run_coin(0) != run_coin(1)


@pytest.mark.parametrize("value", [None, 2, True, "positive"])
def test_reject_return_value_that_is_no_sign(tmp_path, value):
    with pytest.raises(StudyError, match=f"must return 1, -1 or 0, got {value!r}"):
        run_setting(lambda *_: value, results=tmp_path / "results")
