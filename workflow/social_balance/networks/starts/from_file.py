"""Initializes runs from the signs in a network file: one run, or one for each wave."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from math import comb
from typing import Any

import numpy as np

from social_balance.exceptions import StudyError
from social_balance.networks.attributes import NodeAttributes
from social_balance.networks.readers.base import NetworkFile
from social_balance.networks.readers.network import Network, get_file_version, read_node_attributes, read_waves
from social_balance.networks.starts.base import NetworkInitializer, RunGroup, WaveTransition, build_single_run
from social_balance.networks.ties import Ties, build_complete_ties, check_size, is_dense
from social_balance.utils.files import hash_file


class FromFile(NetworkFile, NetworkInitializer):
    """An observed network, which is the same for every seed."""

    @classmethod
    def matches_config(cls, keys: dict[str, Any]) -> bool:
        return True

    @classmethod
    def get_key_hint(cls, key: str) -> str:
        return "It needs 'generate' instead of 'path'." if key == "agents" else super().get_key_hint(key)

    def get_initial_networks(self) -> dict[str, Network]:
        """Return the network of each run by wave name: all waves but the last, or else the only one."""
        waves = list(read_waves(self).items())
        return dict(waves[:-1] or waves)

    def build_run_group(self, network: Network) -> RunGroup:
        """Build one run from `network`. With `absent`, untied pairs of its agents get neutral ties."""
        observed = build_single_run(len(network.names), network.signs)
        if not self.absent:
            return observed
        present, all_pairs = np.array(network.present_agents), build_complete_ties(len(network.present_agents))
        ties = Ties(observed.ties.agent_count, present[all_pairs.i], present[all_pairs.j])
        states = np.zeros((1, len(ties)), np.int8)
        states[:, ties.find_indices(observed.ties.i, observed.ties.j)] = observed.states
        return RunGroup(ties, states)

    def count_ties(self, network: Network) -> int:
        return 2 * comb(len(network.present_agents), 2) if self.absent else len(network.signs)

    def get_agent_names(self) -> list[str]:
        return next(iter(read_waves(self).values())).names

    def get_node_attributes(self, seed: int) -> NodeAttributes:
        return read_node_attributes(self)

    def build_run_groups(self, seed: int) -> list[RunGroup]:
        return _build_groups_cached(self, get_file_version(self))

    def count_updates(self) -> int:
        return sum(map(self.count_ties, self.get_initial_networks().values()))

    def describe_networks(self, name: str) -> str:
        first, *others = self.get_initial_networks()
        waves = f" in each of {1 + len(others)} waves, {first} to {others[-1]}" if others else f" in wave {first}"
        absent = ", with absent pairs as neutral ties" if self.absent else ""
        return f"the network “{name}” from its given signs{waves if self.has_waves else ''}{absent}"

    def get_identity(self) -> Any:
        # The parsed names and wave order are included, so that a change in the reader invalidates the cells.
        parsed = {"agent_names": self.get_agent_names(), "wave_names": list(read_waves(self))}
        hashes = {"path": [hash_file(path) for path in self.path]} | (
            {"nodes": hash_file(self.nodes)} if self.nodes else {}
        )
        return self.model_dump() | parsed | hashes

    def validate_network(self, name: str) -> None:
        subject = f"networks.{name}" + (", with 'absent: neutral'," if self.absent else "")
        hint = "Select fewer waves with 'waves: FIRST..LAST'" if self.has_waves else "Keep fewer agents"
        check_size(subject, hint, tie_count=self.count_updates())
        if not self.has_waves and is_dense(len(self.get_agent_names()), self.count_updates()):
            return  # Its triangles are counted by matrix products, and never listed.
        triangle_count = 0
        for network in self.get_initial_networks().values():
            for count in [comb(len(network.present_agents), 3)] if self.absent else _count_triangles_by_agent(network):
                triangle_count += count
                check_size(subject, hint, triangle_count=triangle_count)


def _count_triangles_by_agent(network: Network) -> Iterator[int]:
    """Count each triangle at its lowest agent. The counts are lazy, so that the caller can stop at the limit."""
    higher: list[set[int]] = [set() for _ in network.names]  # each agent's neighbors of higher index
    for tie in network.signs:
        higher[min(tie)].add(max(tie))
    return (sum(len(neighbors & higher[other]) for other in neighbors) for neighbors in higher)


@lru_cache(maxsize=16)
def _build_groups_cached(initializer: FromFile, file_version: object) -> list[RunGroup]:
    return [initializer.build_run_group(network) for network in initializer.get_initial_networks().values()]


class FromWaves(FromFile):
    """Each wave but the last starts a run, which is scored against the next wave.

    If `waves` selects a single wave, it starts the only run, and nothing is scored.
    """

    @classmethod
    def matches_config(cls, keys: dict[str, Any]) -> bool:
        return keys.get("wave") is not None or (isinstance(path := keys.get("path"), list | tuple) and len(path) > 1)

    def get_wave_transitions(self) -> list[WaveTransition]:
        waves = read_waves(self)
        return [WaveTransition(name, later, self.build_run_group(waves[later])) for name, later in pairwise(waves)]

    def validate_network(self, name: str) -> None:
        *earlier, last = read_waves(self).values()
        if not earlier and not self.waves:
            raise StudyError(f"networks.{name}: the column '{self.wave}' has a single wave. Remove the key 'wave'")
        super().validate_network(name)
        check_size(f"The last wave of networks.{name}", "Exclude it with 'waves'", tie_count=self.count_ties(last))
