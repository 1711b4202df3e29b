"""How balanced each state is, and its factions."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import groupby
from typing import Any

import numpy as np

from social_balance.analysis.cells import CellRuns, Results
from social_balance.analysis.frustration import Frustration, assign_factions, compute_frustration
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import PER_RUN, PER_SETTING, Measure, Table, compute_percent, define_columns
from social_balance.analysis.triangles import run_permutation_test, summarize_states
from social_balance.config.schema import Study
from social_balance.networks.balance import classify_balance
from social_balance.networks.starts.base import RunGroup
from social_balance.networks.ties import ABSENT, Indices, Signs, Ties
from social_balance.networks.triangles import get_triangles

_BOUNDS = define_columns(int, "frustration frustration_low frustration_high") | {"method": str}
_PERMUTATION_TEST = define_columns(float, "balanced_triads_pct shuffled_pct shuffled_p_value")
_CENSUS = define_columns(int, "triangles_ppp triangles_ppn triangles_pnn triangles_nnn")
_PER_MODEL_PAIR = PER_SETTING | {"t": int, "kind": str, "target_kind": str}
_PER_STATE = PER_RUN | {"t": int}

ITERATIONS_TABLE = Table(
    "iterations",
    _PER_STATE
    | define_columns(float, "balanced_triads_pct structural_triads_pct mutual_pct positive_pct")
    | define_columns(int, "positive negative positive_cycles"),
)
_FACTION_COUNTS = {"ties": int, "factions": int, "balanced": bool}
FACTIONS_TABLE = Table("factions", _PER_STATE | _FACTION_COUNTS | _BOUNDS | _PERMUTATION_TEST)
MEMBERS_TABLE = Table("members", _PER_STATE | {"agent": str, "faction": int})
KINDS_TABLE = Table("kinds", _PER_MODEL_PAIR | define_columns(int, "ties positive negative") | {"positive_pct": float})
NETWORKS_TABLE = Table(
    "networks",
    {"network": str, "nodes": int, "ties": int, **_BOUNDS, "positive": int, "negative": int, "balanced": bool}
    | {**_CENSUS, **_PERMUTATION_TEST, "seed": int, "run": int},
)

_SOLVER_TIME_FRACTION = 0.25  # of the remaining time, per state, so that one hard state cannot use all of it
_MIN_SOLVER_SECONDS = 0.2


@dataclass
class _StateAnalyzer:
    """Computes the frustration and factions of states, which share `remaining_seconds` of solver time."""

    shuffles: int
    remaining_seconds: float
    time_fraction: float = _SOLVER_TIME_FRACTION
    _cache: dict[bytes, tuple[dict[str, Any], Frustration, Indices]] = field(default_factory=dict)

    def _analyze_state(self, ties: Ties, state: Signs) -> tuple[dict[str, Any], Frustration, Indices]:
        """Return the state's permutation test and balance, its frustration, and each agent's faction label."""
        key = blake2b(ties.i.tobytes() + ties.j.tobytes() + state.tobytes()).digest()
        if key not in self._cache:
            row: dict[str, Any] = dict(run_permutation_test(ties, state, self.shuffles))
            row["balanced"] = classify_balance(ties, state[None]).balanced[0]
            timeout = self.remaining_seconds * self.time_fraction if self.remaining_seconds > _MIN_SOLVER_SECONDS else 0
            start_time, frustration = time.monotonic(), compute_frustration(ties, state, timeout)
            self.remaining_seconds -= time.monotonic() - start_time
            labels = assign_factions(ties, state, frustration.sides)
            used_labels = np.unique(labels[np.r_[ties.i, ties.j]])  # An agent without ties is not a faction.
            self._cache[key] = row | {"factions": len(used_labels)}, frustration, used_labels.searchsorted(labels) + 1
        return self._cache[key]

    def describe_state(self, ties: Ties, state: Signs, ties_per_edge: int = 1) -> tuple[dict[str, Any], Indices]:
        """Return the state's values for factions.csv, and each agent's faction, numbered from 1."""
        row, frustration, labels = self._analyze_state(ties, state)
        lower, upper = math.ceil(frustration.lower / ties_per_edge), frustration.upper // ties_per_edge
        row = row | ({"frustration": upper, "method": "exact"} if lower == upper else {"method": "bounds"})
        return row | {"frustration_low": lower, "frustration_high": upper, "ties": len(ties) // ties_per_edge}, labels

    def describe_network(self, ties: Ties, state: Signs, ties_per_edge: int) -> dict[str, Any]:
        """Return an initial state's values for networks.csv, with tie counts divided by `ties_per_edge`."""
        row, _ = self.describe_state(ties, state, ties_per_edge)
        del row["factions"]
        row |= {"positive": (state > 0).sum() // ties_per_edge, "negative": (state < 0).sum() // ties_per_edge}
        (census,) = get_triangles(ties).count_types(get_triangles(ties).get_pair_signs(state[None]))
        return row | dict(zip(_CENSUS, census, strict=True), nodes=len(np.union1d(ties.i, ties.j)))


def _summarize_iterations(runs: CellRuns) -> pl.DataFrame:
    """Return the rows of iterations.csv: one per complete state."""
    run, t = np.nonzero(np.arange(runs.states.shape[1]) <= runs.last_complete_t[:, None])
    summary = summarize_states(runs.ties, runs.states[run, t])
    return runs.build_frame(run=runs.run_ids[run], t=t, **summary)


def _count_tie_signs(runs: CellRuns) -> Iterator[pl.DataFrame]:
    """Yield, per t, the counts of the signs in the finished runs for each pair of source and target model keys."""
    model_keys, states = runs.read_model_keys(), runs.states[runs.finished]
    for t in range(states.shape[1]):
        # An event can change an agent's model. If no run finished, later iterations repeat the last known model keys.
        keys = pl.Series(model_keys[min(t, len(model_keys) - 1)].tolist(), dtype=pl.String)
        counts = {"positive": (states[:, t] > 0).sum(axis=0), "negative": (states[:, t] < 0).sum(axis=0)}
        ties = pl.DataFrame({"kind": keys.gather(runs.ties.i), "target_kind": keys.gather(runs.ties.j), **counts})
        sums = ties.with_columns(t=t, ties=len(states)).group_by("t", "kind", "target_kind", maintain_order=True).sum()
        yield runs.build_frame(**sums.to_dict())


def _sum_by_model_pair(tie_counts: list[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of kinds.csv, from the results of `_count_tie_signs`."""
    sums = pl.concat(tie_counts).group_by(*_PER_MODEL_PAIR, maintain_order=True).sum()
    return sums.with_columns(positive_pct=compute_percent("positive", "ties"))


def _is_mutual(group: RunGroup) -> bool:
    return bool((group.ties.reverse != ABSENT).all() and (group.states == group.states[:, group.ties.reverse]).all())


def _describe_networks(study: Study, run_analyzer: _StateAnalyzer) -> Iterator[dict[str, Any]]:
    """Yield a row for each initial state of each entry under `networks`: per run, and per seed if it is random.

    Each entry has its own time limit. Those of a sweep instead reuse what `run_analyzer` found for the runs' starts.
    """
    for name in (size for size in map(str, study.grid.size) if size in study.networks):
        start, is_swept = study.get_initializer(name), name in study.network_sweeps
        analyzer = run_analyzer if is_swept else _StateAnalyzer(study.shuffles, study.frustration_seconds)
        seeds = study.grid.seed if start.depends_on_seed else study.grid.seed[:1]
        for seed in seeds:
            groups = start.build_run_groups(seed)
            ties_per_edge = 2 if all(map(_is_mutual, groups)) else 1
            states = [(group.ties, state) for group in groups for state in group.states]
            analyzer.time_fraction = 1 if len(seeds) == len(states) == 1 and not is_swept else _SOLVER_TIME_FRACTION
            for run, (ties, state) in enumerate(states):
                key = {"network": name, "seed": seed if start.depends_on_seed else None, "run": run}
                yield key | analyzer.describe_network(ties, state, ties_per_edge)


def _analyze_setting(groups: Iterable[CellRuns], study: Study, analyzer: _StateAnalyzer) -> dict[str, pl.DataFrame]:
    """Return one setting's part of each table except networks.csv."""
    iterations, tie_counts, factions, members = [], list[pl.DataFrame](), [], []
    for runs in groups:
        iterations.append(_summarize_iterations(runs))
        if len(study.get_members(runs.cell.model)) > 1:
            tie_counts += _count_tie_signs(runs)
        start, cell = study.get_initializer(runs.cell.size), runs.cell._asdict()
        names = start.get_agent_names()
        agents = [] if start.is_all_triads else np.union1d(runs.ties.i, runs.ties.j).tolist()
        for run, finished, states in zip(runs.run_ids.tolist(), runs.finished, runs.states, strict=True):
            for t in (0, study.iterations) if finished else (0,):
                key, (row, labels) = cell | {"run": run, "t": t}, analyzer.describe_state(runs.ties, states[t])
                factions.append(key | row)
                members += [key | {"agent": names[agent], "faction": labels[agent]} for agent in agents]
    return {
        "iterations": ITERATIONS_TABLE.build_frame(pl.concat(iterations)),
        "factions": FACTIONS_TABLE.build_frame(factions),
        "members": MEMBERS_TABLE.build_frame(members),
        "kinds": KINDS_TABLE.build_frame(_sum_by_model_pair(tie_counts) if tie_counts else []),
    }


def compute_faction_tables(results: Results) -> dict[str, pl.DataFrame]:
    study, analyzer = results.study, _StateAnalyzer(results.study.shuffles, results.study.frustration_seconds)
    # Rows as dicts take far more memory than frames, so they are converted after each setting.
    settings = groupby(results.iter_runs(), lambda runs: runs.cell.setting)
    chunks = [_analyze_setting(group, study, analyzer) for _, group in settings]
    tables = {name: pl.concat(chunk[name] for chunk in chunks) for name in chunks[0]}
    return tables | {"networks": NETWORKS_TABLE.build_frame(_describe_networks(study, analyzer))}


_TABLES = [ITERATIONS_TABLE, FACTIONS_TABLE, MEMBERS_TABLE, KINDS_TABLE, NETWORKS_TABLE]
FACTIONS = Measure("factions", compute_faction_tables, _TABLES)
