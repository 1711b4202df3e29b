"""Partitioning agents into any number of factions."""

import numpy as np
import pytest

from social_balance.analysis.frustration import find_factions
from social_balance.networks.ties import build_complete_ties


@pytest.mark.parametrize("agent_count", [12, 36])
@pytest.mark.parametrize("faction_count", [1, 2, 3, 4])
@pytest.mark.parametrize("flipped_ties", [[], [0, 17, 40]])
def test_find_factions_recovers_planted_partition(agent_count, faction_count, flipped_ties):
    ties = build_complete_ties(agent_count)
    same_faction = ties.i % faction_count == ties.j % faction_count
    state = np.where(same_faction, 1, -1).astype(np.int8)
    state[flipped_ties] *= -1
    labels = find_factions(ties, state)
    assert ((labels[ties.i] == labels[ties.j]) == same_faction).all()
