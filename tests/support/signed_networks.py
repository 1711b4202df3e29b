"""Builds small signed networks from dicts of (i, j) -> sign, and draws random ones for property tests."""

from itertools import combinations

import numpy as np
from hypothesis import strategies as st

from social_balance.networks.ties import Ties


def build_network(signs):
    i, j = np.array(sorted(signs)).T
    return Ties(max(i.max(), j.max()) + 1, i, j), np.array([signs[tie] for tie in sorted(signs)], np.int8)


def add_reverse_ties(signs):
    return signs | {(j, i): sign for (i, j), sign in signs.items()}


@st.composite
def draw_network(draw, max_agents):
    """Draw planted factions with some ties missing and a few changed, so that all outcomes occur."""
    agents = draw(st.integers(3, max_agents))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    faction = rng.integers(draw(st.integers(1, 4)), size=agents)
    density, noise = draw(st.sampled_from([0.4, 1])), draw(st.sampled_from([0, 0.05, 0.5]))
    pairs = [pair for pair in combinations(range(agents), 2) if rng.random() < density or pair == (0, 1)]
    signs = add_reverse_ties(
        {(i, j): (1 if faction[i] == faction[j] else -1) * (-1 if rng.random() < noise else 1) for i, j in pairs}
    )
    for tie in list(signs)[1:]:
        if rng.random() < noise / 4:
            signs[tie] = int(rng.integers(-1, 2))
        elif rng.random() < noise / 4:
            del signs[tie]
    return signs
