"""The interface of a network initializer."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import ConfigDict

from social_balance.networks.attributes import NodeAttributes
from social_balance.networks.ties import TRIAD_SIZE, Signs, Ties
from social_balance.utils.fields import BaseConfig


class RunGroup(NamedTuple):
    """Runs that have the same ties, and so can be simulated as one array."""

    ties: Ties
    states: Signs  # [run, tie]


def build_single_run(agent_count: int, signs: dict[tuple[int, int], int]) -> RunGroup:
    """Build a group of one run from `signs`, which must be sorted by source and target index."""
    i, j = np.array(list(signs), np.intp).T
    return RunGroup(Ties(agent_count, i, j), np.array([list(signs.values())], np.int8))


class WaveTransition(NamedTuple):
    """The wave that a run starts from, and the observed wave that follows it."""

    name: str
    next_name: str
    next_network: RunGroup  # one run, with the same agent indices but possibly other ties


def _add_vary_property(schema: dict[str, Any]) -> None:
    """Add `vary` to an entry's JSON schema. It is no field, because sweeps are expanded before validation."""
    schema["properties"]["vary"] = {"type": "object", "description": "Keys with several values."}
    schema["anyOf"] = [{"required": schema.pop("required", [])}, {"required": ["vary"]}]


class NetworkInitializer(BaseConfig):
    """Provides the agents, ties and initial signs of a cell's runs. Each value of `grid.size` resolves to one.

    The fields of a subclass are the keys of its entry under `networks`.
    """

    model_config = ConfigDict(json_schema_extra=_add_vary_property)

    is_all_triads: ClassVar[bool] = False  # whether the runs are the paper's 64 triads

    @classmethod
    def matches_config(cls, keys: dict[str, Any]) -> bool:
        """Return True if an entry under `networks` with these lowercase `keys` selects this class."""
        return False

    @property
    def depends_on_seed(self) -> bool:
        """Whether the runs depend on the seed."""
        return False

    def get_agent_names(self) -> list[str]:
        """Return the agent names by index. They are the same in every run and seed."""
        raise NotImplementedError

    def get_node_attributes(self, seed: int) -> NodeAttributes:
        """Return the attributes that the network gives its agents, by the `make_name_key` of their names."""
        return {}

    @property
    def is_triad(self) -> bool:
        """Whether there are exactly three agents, for whom the paper uses a different prompt layout."""
        return len(self.get_agent_names()) == TRIAD_SIZE

    def build_run_groups(self, seed: int) -> list[RunGroup]:
        """Return the runs of one cell. Runs are numbered from 0 across all groups."""
        raise NotImplementedError

    def get_wave_transitions(self) -> list[WaveTransition]:
        """Return, for each run, the wave that its state 1 is scored against. The list is empty without waves."""
        return []

    def describe_networks(self, name: str) -> str:
        """Return a phrase that completes "We started ..." in the methods paragraph. `name` is the entry's key."""
        raise NotImplementedError

    def count_updates(self) -> int:
        """Return the approximate number of tie updates per iteration, over all runs of a cell."""
        return sum(group.states.size for group in self.build_run_groups(0))

    def get_identity(self) -> Any:
        """Return everything that determines the runs, for the cell fingerprint."""
        return type(self).__name__, self.model_dump()

    def validate_network(self, name: str) -> None:
        """Raise StudyError if the entry `name` is unusable or exceeds a size limit."""
