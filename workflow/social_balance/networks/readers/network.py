"""Builds one network per wave from the edges of a file, or of a list of files."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from social_balance.exceptions import StudyError
from social_balance.networks.attributes import NodeAttributes
from social_balance.networks.names import make_name_key, make_similarity_key, normalize_name
from social_balance.networks.readers.base import Edge, EdgeListing, NetworkFile
from social_balance.networks.readers.codes import ValueSigns, resolve_signs, validate_agents
from social_balance.networks.readers.formats import read_listing
from social_balance.networks.readers.nodes import NodeTable, build_node_table, read_node_table
from social_balance.networks.readers.waves import split_waves
from social_balance.networks.ties import TRIAD_SIZE, TieSigns, check_size

_AGENT_COLUMNS = ("agent", "id", "node", "name", "label")  # of a `nodes` file, in order of precedence


class Network(NamedTuple):
    """The ties of a file, or of one of its waves."""

    names: list[str]  # by agent index, which is the same in every wave
    signs: TieSigns
    directed: bool
    present_agents: list[int]  # the indices of this wave's agents, sorted


def _validate_matrix_sizes(listings: list[EdgeListing]) -> None:
    """Raise StudyError if a matrix identifies agents by position alone, and another one has other agents."""
    matrices = [listing for listing in listings if listing.value_origin == "the matrix"]
    for earlier, later in pairwise(matrices):
        smaller, larger = sorted([earlier.declared_agents, later.declared_agents], key=len)
        if smaller != larger and larger == [str(index) for index in range(len(larger))]:
            raise StudyError(f"{earlier.filename} and {later.filename} differ in size or labels. Label both matrices")


def _index_agents(file: NetworkFile, raw_names: Iterable[str]) -> tuple[list[str], dict[str, int]]:
    """Return the sorted agent names, and the agent index of each of `raw_names`.

    Sorting keeps the prompts independent of the row order. Integer names come first, in numeric order.
    """
    spellings: dict[str, list[str]] = defaultdict(list)  # by name key
    for raw_name in dict.fromkeys(raw_names):
        spellings[make_name_key(raw_name)].append(raw_name)
    names = [min(map(normalize_name, variants), key=str.casefold) for variants in spellings.values()]
    similar: dict[str, str] = {}
    for name in names:
        if (other := similar.setdefault(make_similarity_key(name), name)) != name:
            raise StudyError(f"{file.filename}: '{other}' and '{name}' may be the same agent. Use one spelling")
    names.sort(key=lambda name: (len(name) if name.isdecimal() else 1e9, name.casefold()))
    return names, {raw_name: index for index, name in enumerate(names) for raw_name in spellings[make_name_key(name)]}


def _is_directed(file: NetworkFile, edge: Edge) -> bool:
    directed = edge.directed if file.directed is None else file.directed
    if directed is None:
        raise StudyError(f"{file.filename} does not say if ties are mutual. Add 'directed: false' or 'directed: true'")
    return directed


def _collect_signs(file: NetworkFile, listing: EdgeListing, indices: dict[str, int], signs: ValueSigns) -> TieSigns:
    """Return the sign of every directed tie in `listing`. `indices` maps its names to agent indices."""
    ties: dict[tuple[int, int], tuple[int, str]] = {}  # sign and location
    for edge in listing.edges:
        source, target = indices[edge.source], indices[edge.target]
        if (sign := signs[edge.value]) is None:
            continue
        if source == target:
            raise StudyError(f"{listing.filename}, {edge.location}: '{edge.source}' is tied to itself. Remove the row")
        directed = _is_directed(file, edge)
        for tie in [(source, target)] if directed else [(source, target), (target, source)]:
            first_sign, first_location = ties.setdefault(tie, (sign, edge.location))
            if first_sign != sign:
                cause = f"the tie of '{edge.source}' and '{edge.target}' has another sign at {first_location}"
                hints = "" if directed else ". If each agent has its own view, add 'directed: true'"
                hints += "" if file.has_waves else ". If the rows are of different times, add 'wave: COLUMN'"
                raise StudyError(f"{listing.filename}, {edge.location}: {cause}{hints}")
        check_size(listing.filename, "Keep fewer agents", tie_count=len(ties))
    return {tie: ties[tie][0] for tie in sorted(ties)}


def _read_listings(file: NetworkFile) -> list[EdgeListing]:
    return [read_listing(file.model_copy(update={"path": [path]})) for path in file.path]


@lru_cache(maxsize=64)
def _read_waves_cached(file: NetworkFile, file_version: object) -> dict[str, Network]:
    listings = _read_listings(file)
    value_signs = resolve_signs(file, listings)
    for listing in listings:
        validate_agents(file, listing)
    _validate_matrix_sizes(listings)
    waves = split_waves(file, listings)
    agents = {wave: listing.list_agents() for wave, listing in waves.items()}
    names, indices = _index_agents(file, chain(*agents.values()))
    signs = {wave: _collect_signs(file, listing, indices, value_signs) for wave, listing in waves.items()}
    if len(names) < TRIAD_SIZE or not all(signs.values()):
        raise StudyError(f"{file.filename} needs at least 3 agents and a tie{' per wave' if file.has_waves else ''}")
    directed = any(_is_directed(file, edge) for listing in waves.values() for edge in listing.edges)
    present = {wave: sorted({indices[name] for name in agents[wave]}) for wave in waves}
    return {wave: Network(names, signs[wave], directed, present[wave]) for wave in waves}


def read_nodes_file(path: str) -> NodeTable:
    """Read the file under the key `nodes`."""
    return read_node_table(path, _AGENT_COLUMNS, "the column id, and a column for each attribute")


@lru_cache(maxsize=16)
def _read_node_attributes_cached(file: NetworkFile, file_version: object) -> NodeAttributes:
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    # An agent keeps the values of the first wave that gives them.
    for listing in reversed(_read_listings(file)):
        rows = ((listing.filename, agent, values) for agent, values in listing.node_attributes.items())
        for name, values in build_node_table(rows).columns.items():
            columns[name] |= values
    columns |= read_nodes_file(file.nodes).columns if file.nodes else {}
    keys = [make_name_key(name) for name in next(iter(read_waves(file).values())).names]
    return {name: [values.get(key, "") for key in keys] for name, values in columns.items()}


def read_node_attributes(file: NetworkFile) -> NodeAttributes:
    """Return the node attributes of a GraphML, GML or GEXF file, and the columns of the file under `nodes`."""
    return _read_node_attributes_cached(file, get_file_version(file))


def get_file_version(file: NetworkFile) -> object:
    """Return a cache key that changes when a file is edited, as a notebook may do between two studies."""
    paths = filter(None, [*file.path, file.nodes])
    try:
        return tuple((status.st_ino, status.st_mtime_ns, status.st_size) for status in map(os.stat, paths))
    except OSError:  # The reader reports a missing file.
        return None


def read_waves(file: NetworkFile) -> dict[str, Network]:
    """Return the selected waves by name, in order. A single file without `wave` is the only wave, "1"."""
    return _read_waves_cached(file, get_file_version(file))
