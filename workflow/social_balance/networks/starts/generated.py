"""Networks that are built from parameters: the random generators, and the paper's complete networks."""

from functools import lru_cache
from itertools import cycle
from math import comb
from operator import not_
from random import Random
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from social_balance.networks.attributes import AttributeText, NodeAttributes, NonEmptyShares, draw_values
from social_balance.networks.names import make_name_key
from social_balance.networks.starts.base import NetworkInitializer, RunGroup
from social_balance.networks.ties import TRIAD_SIZE, Indices, Ties, build_complete_ties, check_size

MAX_AGENTS = 100_000

Probability = Annotated[float, Field(ge=0, le=1)]


class Topology(NamedTuple):
    """How a generator chooses the tied pairs."""

    description: str
    pair_count: int  # at least 1, and the same for every seed
    triangle_count: float  # an upper estimate of the expected number
    is_random: bool
    networkx_call: tuple[Any, ...]  # a generator's name and its arguments after `n`; empty for a complete network


class SampledNetwork(NetworkInitializer):
    """One run that depends only on the seed, so that all entries under `models` start from the same network."""

    agents: int = Field(ge=TRIAD_SIZE, le=MAX_AGENTS)

    @property
    def depends_on_seed(self) -> bool:
        return True

    def get_agent_names(self) -> list[str]:
        return [str(agent) for agent in range(self.agents)]


class GeneratedNetwork(SampledNetwork):
    """An entry with the key `generate`. It samples the tied pairs first, and then their signs."""

    generator_name: ClassVar[str]  # the value of `generate` that selects the class

    generate: str
    """The generator: random, factions, small_world or scale_free."""
    mutual: bool = True
    """Whether both ties of a pair start with the same sign. If false, they are sampled independently."""
    align: dict[AttributeText, NonEmptyShares] = Field({}, max_length=1, exclude_if=not_)
    """An attribute that the agents get from the seed and that the initial signs follow, as in {party: [Red, Blue]}."""
    alignment: Probability = Field(1.0, exclude_if=lambda alignment: alignment == 1)
    """How closely the initial signs follow `align`. At 0, planted factions cut across its groups."""

    def __hash__(self) -> int:
        return hash((self.generate, self.agents))  # The default hash fails on a dict field.

    def model_post_init(self, context: Any) -> None:
        if self.alignment != 1 and not self.align:
            raise ValueError("'alignment' needs 'align', as in {party: [Red, Blue]}")
        for key, value in self:
            if key in ("factions", "neighbours", "attach") and value >= self.agents:
                raise ValueError(f"'{key}' must be less than 'agents' ({self.agents}), got {value}")

    @classmethod
    def matches_config(cls, keys: dict[str, Any]) -> bool:
        return str(keys.get("generate")).strip().lower() == cls.generator_name

    @classmethod
    def get_key_hint(cls, key: str) -> str:
        valid_keys = ", ".join(name for name in cls.model_fields if name != "generate")
        return f"'generate: {cls.generator_name}' takes {valid_keys}."

    def get_topology(self) -> Topology:
        raise NotImplementedError

    def get_node_attributes(self, seed: int) -> NodeAttributes:
        return {
            make_name_key(name): draw_values(name, shares, self.agents, seed) for name, shares in self.align.items()
        }

    def draw_groups(self, seed: int) -> Indices:
        """Return each agent's index among the values of the attribute under `align`."""
        (values,), (labels,) = self.get_node_attributes(seed).values(), map(list, self.align.values())
        return np.array([labels.index(value) for value in values])

    def get_positive_probabilities(self, pairs: Indices, seed: int, rng: Random) -> NDArray[np.float64]:
        """Return, for each row of `pairs`, the probability that a tie starts positive rather than negative."""
        raise NotImplementedError

    def describe_signs(self) -> str:
        raise NotImplementedError

    def describe_networks(self, name: str) -> str:
        topology, subject = self.get_topology(), "each pair" if self.mutual else "each of a pair's two ties"
        signs = self.describe_signs() + "".join(
            f", with an alignment of {self.alignment:g} to {key}" for key in self.align
        )
        return f"the networks “{name}” ({topology.description}) from signs drawn for {subject}, {signs}"

    def build_run_groups(self, seed: int) -> list[RunGroup]:
        return [_sample_network(self, seed)]

    def count_updates(self) -> int:
        return 2 * self.get_topology().pair_count

    def get_identity(self) -> Any:
        # Hashing sorts a dict's keys, but their order determines which agents get which value.
        values = {"values": [*map(list, self.align.values())]} if self.align else {}
        return self.model_dump() | {"generate": self.generator_name} | values

    def validate_network(self, name: str) -> None:
        triangle_count = self.get_topology().triangle_count
        check_size(f"networks.{name}", "Use fewer agents or ties", self.count_updates(), triangle_count, self.agents)


@lru_cache(maxsize=16)
def _sample_network(generator: GeneratedNetwork, seed: int) -> RunGroup:
    # The RNG is seeded with the size and the seed only. Two entries that differ in `noise` or `positive`
    # therefore get the same pairs, and differ in as few signs as possible.
    rng = Random(f"{generator.agents} {seed}")
    if call := generator.get_topology().networkx_call:
        import networkx as nx

        graph = getattr(nx, call[0])(generator.agents, *call[1:], seed=rng)
        pairs = np.array(sorted(map(sorted, graph.edges)), np.intp)
    else:
        pairs = np.column_stack(np.triu_indices(generator.agents, 1))
    probabilities = generator.get_positive_probabilities(pairs, seed, rng)
    draws = np.fromiter(iter(rng.random, None), float, 2 * len(pairs)).reshape(-1, 2)
    forward, backward = np.where(probabilities > draws.T, 1, -1).astype(np.int8)
    i, j = np.r_[pairs, pairs[:, ::-1]].T
    signs, order = np.r_[forward, forward if generator.mutual else backward], np.lexsort((j, i))
    return RunGroup(Ties(generator.agents, i[order], j[order]), signs[None, order])


class UniformTopology(GeneratedNetwork):
    """A network in which all pairs are equally likely to be tied."""

    density: float = Field(1.0, gt=0, le=1)
    """The fraction of all pairs that are tied."""

    def get_topology(self) -> Topology:
        pair_count = max(1, round(self.density * comb(self.agents, 2)))
        is_random = pair_count < comb(self.agents, 2)
        description = f"{self.agents} agents, with {f'{pair_count:,} random' if is_random else 'all'} pairs tied"
        call = ("gnm_random_graph", pair_count) if is_random else ()
        return Topology(description, pair_count, comb(self.agents, 3) * self.density**3, is_random, call)


class IndependentSigns(GeneratedNetwork):
    """A network whose signs are independent of its topology."""

    positive: Probability = 0.5
    """The probability that a tie starts positive."""

    @property
    def depends_on_seed(self) -> bool:
        return self.get_topology().is_random or 0 < self.positive < 1 or bool(self.align)

    def get_positive_probabilities(self, pairs: Indices, seed: int, rng: Random) -> NDArray[np.float64]:
        if not self.align:
            return np.full(len(pairs), self.positive)
        source_groups, target_groups = self.draw_groups(seed)[pairs.T]
        between_groups = (1 - self.alignment) * self.positive
        return np.asarray(np.where(source_groups == target_groups, between_groups + self.alignment, between_groups))

    def describe_signs(self) -> str:
        return f"positive with probability {self.positive:g}"


class RandomTies(IndependentSigns, UniformTopology):
    """Random ties with random signs: the baseline without structure."""

    generator_name: ClassVar[str] = "random"


class Factions(UniformTopology):
    """Planted factions, with positive ties within and negative ties between them. Without noise, it is balanced."""

    generator_name: ClassVar[str] = "factions"

    factions: int = Field(2, ge=2)
    """The number of factions. Their sizes differ by at most one agent."""
    noise: Probability = 0.0
    """The probability that a tie starts with the opposite sign."""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        for name, shares in self.align.items():
            if self.alignment and len(shares) != self.factions:
                raise ValueError(f"'factions' must be {len(shares)}, one per value of '{name}', got {self.factions}")

    def _draw_factions(self, seed: int, rng: Random) -> Indices:
        """Return each agent's faction. Of each group, `alignment` is in its own and the rest is spread evenly."""
        # Shuffling keeps an agent's faction independent of its position in the prompts.
        rng.shuffle(ranks := list(range(self.agents)))
        factions = np.array(ranks) % self.factions
        if self.align:
            groups, next_factions = self.draw_groups(seed), cycle(range(self.factions))
            for group in np.unique(groups):
                members = sorted(np.flatnonzero(groups == group), key=ranks.__getitem__)
                aligned_count = round(self.alignment * len(members))
                factions[members] = [group] * aligned_count + [next(next_factions) for _ in members[aligned_count:]]
        return factions

    def get_positive_probabilities(self, pairs: Indices, seed: int, rng: Random) -> NDArray[np.float64]:
        source_factions, target_factions = self._draw_factions(seed, rng)[pairs.T]
        return np.asarray(np.where(source_factions == target_factions, 1 - self.noise, self.noise))

    def describe_signs(self) -> str:
        return f"following {self.factions} planted factions and reversed with probability {self.noise:g}"


class SmallWorld(IndependentSigns):
    """A Watts–Strogatz network: a ring lattice with some pairs rewired at random."""

    generator_name: ClassVar[str] = "small_world"

    neighbours: int = Field(4, ge=2, multiple_of=2)
    """Each agent's degree on the ring, with half of its ties on either side."""
    rewire: Probability = 0.1
    """The probability that one endpoint of a pair moves to a random agent."""

    def get_topology(self) -> Topology:
        agents, degree = self.agents, self.neighbours
        description = f"Watts–Strogatz, with {agents} agents, {degree} neighbours and rewiring {self.rewire:g}"
        # The larger of the counts without rewiring and with every pair rewired.
        triangle_count = max(agents * comb(degree // 2, 2), comb(agents, 3) * (degree / (agents - 1)) ** 3)
        is_random, call = self.rewire > 0 and degree < agents - 1, ("watts_strogatz_graph", degree, self.rewire)
        return Topology(description, agents * degree // 2, triangle_count, is_random, call)


class ScaleFree(IndependentSigns):
    """A Barabási–Albert network: agents join by preferential attachment, so the first ones become hubs."""

    generator_name: ClassVar[str] = "scale_free"

    attach: int = Field(2, ge=1)
    """The number of earlier agents that each new agent is tied to."""

    def get_topology(self) -> Topology:
        description = f"Barabási–Albert, with {self.agents} agents who each attach to {self.attach}"
        newcomers, call = self.agents - self.attach, ("barabasi_albert_graph", self.attach)
        return Topology(description, newcomers * self.attach, newcomers * comb(self.attach, 2), newcomers > 1, call)


class RandomSigns(SampledNetwork):
    """A complete network whose signs depend on its size and the seed alone. The class name is in the fingerprint."""

    def build_run_groups(self, seed: int) -> list[RunGroup]:
        ties = build_complete_ties(self.agents)
        # NumPy guarantees the raw bit stream across releases, but not the output of its distributions.
        bits = np.random.PCG64([self.agents, seed]).random_raw((1, len(ties))) & 1
        return [RunGroup(ties, np.where(bits, 1, -1).astype(np.int8))]

    def describe_networks(self, name: str) -> str:
        return f"complete networks of {self.agents} agents from random signs"


class AllTriads(NetworkInitializer):
    """One run for each of the 64 sign assignments to a triad's six ties. The class name is in the fingerprint."""

    is_all_triads: ClassVar[bool] = True

    def get_agent_names(self) -> list[str]:
        return [str(agent) for agent in range(TRIAD_SIZE)]

    def build_run_groups(self, seed: int) -> list[RunGroup]:
        ties = build_complete_ties(TRIAD_SIZE)
        bits = np.arange(2 ** len(ties))[:, None] >> np.arange(len(ties))[::-1] & 1
        return [RunGroup(ties, np.where(bits, 1, -1).astype(np.int8))]

    def describe_networks(self, name: str) -> str:
        return "triads from all 64 signed states"


def create_complete_initializer(agent_count: int) -> NetworkInitializer:
    """Return the initializer for an integer `grid.size`."""
    return AllTriads() if agent_count == TRIAD_SIZE else RandomSigns(agents=agent_count)
