"""The tie updater's batches."""

import pytest

from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.updaters import TieUpdater
from support.studies import MOCK_ENTRY, build_rule_entry, build_study


@pytest.mark.parametrize("temperature", [0, 1])
def test_first_question_equals_that_of_first_batch(tmp_path, temperature):
    study = build_study(tmp_path, {"m": MOCK_ENTRY | {"temperature": temperature}}, {"size": 5})
    simulation = SimulationFactory(study).create_simulation(study.list_cells()[0])
    assert TieUpdater(simulation.histories[0]).build_first_question() == next(simulation.run_steps())[0]


def test_large_group_yields_empty_batch_per_iteration(tmp_path):
    study = build_study(tmp_path, {"m": build_rule_entry("keep")}, {"size": 150}, iterations=3)
    (history,) = SimulationFactory(study).create_simulation(study.list_cells()[0]).histories
    assert [(history.t, batch) for batch in TieUpdater(history).run_iterations()] == [(1, []), (2, []), (3, [])]
