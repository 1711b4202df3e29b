"""Whether ties and factions follow the agents' attributes, and whether identity or balance wins when they disagree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from social_balance.analysis import attribute_gap as statistics
from social_balance.analysis.cells import CellRuns, Results
from social_balance.analysis.frustration import assign_factions, compute_frustration, find_factions
from social_balance.analysis.intervals import Floats, add_holm_correction
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.measures.drivers import MAX_UPDATES_PER_SETTING, sample_updates
from social_balance.analysis.table import PER_SETTING, Measure, Rows, Table, TableRow, compute_percent, define_columns
from social_balance.config.attribute_values import (
    AttributeValues,
    get_attribute_values,
    get_attributes,
    has_attributes,
    is_drawn_from_seed,
)
from social_balance.config.grid import CONVERSATION, MAX_PROMPTED_SIZE
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell
from social_balance.networks.ties import Indices, Ties, is_dense
from social_balance.simulation.factory import SimulationFactory

_PER_ATTRIBUTE = PER_SETTING | {"attribute": str}

ATTRIBUTES_TABLE = Table(
    "attributes",
    {**_PER_ATTRIBUTE, "t": int}
    | define_columns(float, "gap_pct ci_low_pct ci_high_pct within_pct between_pct")
    | define_columns(float, "shuffled_low_pct shuffled_high_pct p_value")
    | {"runs": int, "interval_over": str},
)
IDENTITY_TABLE = Table(
    "identity",
    {**_PER_ATTRIBUTE, "public": bool, "measure": str, "count": int}
    | define_columns(float, "value_pct ci_low_pct ci_high_pct shuffled_pct p_value p_holm"),
)
GROUPS_TABLE = Table(
    "groups",
    _PER_ATTRIBUTE
    | define_columns(str, "value target_value")
    | define_columns(int, "ties positive")
    | {"positive_pct": float},
)

GAP, MATCH, CONFLICT = "gap", "faction match", "identity wins"  # the values of `measure` in identity.csv

_MIN_PERMUTATIONS, _MAX_PERMUTATIONS = 200, 2000  # including the observed assignment
_MAX_PERMUTED_TIES = 200_000_000  # per setting, beyond which it gets fewer than _MAX_PERMUTATIONS
_PERMUTATIONS_PER_TEST = 40  # so that the smallest p-value passes Holm's correction
_MAX_FACTION_SEARCH_AGENTS = 1000  # The search for more than two factions takes quadratic memory.
_CONFLICT_FEATURE_COUNT = 12  # see `select_conflicts`


@dataclass
class _Counts:
    """The counts behind one statistic: their sum under each permutation, and each jackknife unit's part of it."""

    by_permutation: Any = 0  # row 0 is the observed assignment
    by_unit: dict[int, Floats] = field(default_factory=dict)

    def add_counts(self, by_permutation: Floats, by_unit: Iterable[tuple[int, Floats]]) -> None:
        self.by_permutation = self.by_permutation + by_permutation
        for unit, counts in by_unit:
            self.by_unit[unit] = self.by_unit.get(unit, 0) + counts

    def estimate_values(self, statistic: statistics.Statistic, min_variance: Floats, low: int) -> dict[str, Floats]:
        """Return the values of `statistic`, with intervals that lie between `low` and 100."""
        total, units = self.by_permutation[0], np.array(list(self.by_unit.values()))
        values, margins = statistic(total), statistics.compute_jackknife_margins(statistic, total, units, min_variance)
        return {
            "value_pct": values,
            "ci_low_pct": np.maximum(low, values - margins),
            "ci_high_pct": np.minimum(100, values + margins),
        }


def _summarize_null(values: Floats) -> dict[str, Floats]:
    """Describe the rows of `values` after the first, which come from permuted attributes."""
    null = pl.DataFrame(values[1:], orient="row", nan_to_null=True)
    summaries = {
        "shuffled_pct": null.mean(),
        "shuffled_low_pct": null.quantile(0.025),
        "shuffled_high_pct": null.quantile(0.975),
    }
    return {name: summary.to_numpy()[0] for name, summary in summaries.items()}


class _AttributeAnalysis:
    """Accumulates the counts of one attribute over the cells of one setting.

    `unit` is what the jackknife leaves out: "seeds", "runs" or "agents".
    """

    def __init__(self, study: Study, unit: str, permutation_count: int, is_random: bool) -> None:
        self._unit, self._permutation_count, self._is_random = unit, permutation_count, is_random
        self._gaps, self._matches, self._conflicts = _Counts(), _Counts(), _Counts()
        self._run_counts, self._value_pairs = np.zeros(study.iterations + 1, int), list[pl.DataFrame]()

    def start_cell(self, cell: Cell, attribute: AttributeValues) -> None:
        """Draw the permutations for `cell`. Groups that are the same in every seed are permuted alike in all."""
        self._seed, self._attribute, agents = cell.seed, attribute, np.arange(attribute.codes.shape[1])
        rng = np.random.default_rng(cell.seed if self._is_random else 0)
        self._permutations = np.vstack(
            [agents, rng.permuted(np.tile(agents, (self._permutation_count - 1, 1)), axis=1)]
        )
        # States between two changes of a value share one pass over the permutations.
        self._period_codes, self._period_by_t = np.unique(attribute.codes, axis=0, return_inverse=True)

    def _add_ties(self, counts: _Counts, run: int, endpoints: Indices, features: Floats, period: int) -> None:
        codes = self._period_codes[period]
        sums = statistics.sum_by_group(endpoints, features, codes[self._permutations])
        if self._unit == "agents":
            counts.add_counts(sums, enumerate(statistics.sum_by_agent(endpoints, features, codes)))
        else:
            counts.add_counts(sums, [(run if self._unit == "runs" else self._seed, sums[0])])

    def add_states(self, runs: CellRuns) -> None:
        """Count the positive ties in every state that a run reached."""
        endpoints, run_count = np.array([runs.ties.i, runs.ties.j]), len(runs.run_ids)
        is_reached = np.arange(len(self._run_counts)) <= runs.last_complete_t[:, None]
        self._run_counts += is_reached.sum(axis=0)
        batches = np.split(np.arange(run_count), run_count if self._unit == "runs" else 1)
        for batch, period in product(batches, range(len(self._period_codes))):
            mask = (is_reached[batch] & (self._period_by_t == period))[..., None]
            positives = ((runs.states[batch] > 0) & mask).sum(axis=0, dtype=np.float32)
            features = np.r_[positives, np.broadcast_to(mask.sum(axis=0, dtype=np.float32), positives.shape)]
            self._add_ties(self._gaps, runs.run_ids[batch[0]], endpoints, features, period)

    def add_final_states(self, runs: CellRuns, factions: dict[int, Indices]) -> None:
        """Count the ties between values, and compare the groups with the `factions` of each finished run."""
        agents, values = np.union1d(runs.ties.i, runs.ties.j), pl.Series(self._attribute.get_values(-1))
        codes = self._attribute.codes[-1][self._permutations[:, agents]]
        for run, labels in factions.items():
            counts = np.c_[100 * statistics.compute_adjusted_rand(labels[agents], codes), np.ones(len(codes))]
            self._matches.add_counts(counts, [({"seeds": self._seed, "runs": run}.get(self._unit, 0), counts[0])])
        positives = (runs.states[runs.finished, -1] > 0).sum(axis=0)
        pairs = pl.DataFrame({"value": values[runs.ties.i], "target_value": values[runs.ties.j], "positive": positives})
        self._value_pairs.append(_sum_by_value_pair(pairs.with_columns(ties=len(factions))))

    def add_updates(self, updates: pl.DataFrame) -> None:
        """Count the verdicts of `updates`, by the sign that balance expects and by the tie's earlier sign.

        If an event reveals the attribute, only updates that were told the target's value count.
        """
        if (is_public := self._attribute.is_public[:-1]).any():
            updates = updates.filter(is_public[updates["t"].to_numpy() - 1, updates["j"].to_numpy()])
        updates = updates.with_columns(period=self._period_by_t[updates["t"].to_numpy() - 1])
        batch = pl.col("run") if self._unit == "runs" else pl.lit(0)
        for (run, period), rows in updates.group_by(batch, "period"):
            stratum = 3 * (rows["balance"].to_numpy() > 0) + rows["earlier"].to_numpy() + 1
            one_hot = (np.arange(_CONFLICT_FEATURE_COUNT // 2)[:, None] == stratum).astype(np.float32)
            features = np.r_[one_hot * (rows["verdict"].to_numpy() + 1) / 2, one_hot]  # A neutral verdict counts half.
            self._add_ties(self._conflicts, run, rows.select("i", "j").to_numpy().T.astype(np.intp), features, period)

    def build_gap_frame(self) -> pl.DataFrame:
        """Return the columns of attributes.csv from `t` on, with the gap as `value_pct`."""
        total, gaps = self._gaps.by_permutation[0], statistics.compute_gaps(self._gaps.by_permutation)
        columns = self._gaps.estimate_values(statistics.compute_gaps, statistics.compute_gap_variances(total), -100)
        columns["between_pct"], columns["within_pct"] = 100 * statistics.compute_positive_shares(total)
        p_values = [statistics.compute_permutation_p_values(direction * gaps) for direction in (1, -1)]
        columns |= _summarize_null(gaps) | {"p_value": np.minimum(1, 2 * np.minimum(*p_values))}
        frame = pl.DataFrame(columns, nan_to_null=True).with_row_index("t")
        return frame.with_columns(runs=self._run_counts, interval_over=pl.lit(self._unit))

    def iter_summaries(self, last_gap: TableRow) -> Iterator[TableRow]:
        """Yield the columns of identity.csv from `public` on. `last_gap` is the last row of `build_gap_frame`."""
        keys = {"public": self._attribute.is_public[:-1].any()}
        yield {**keys, **last_gap, "measure": GAP, "count": last_gap["runs"]}
        if self._matches.by_unit:
            summary = _summarize_statistic(self._matches, statistics.compute_positive_shares, 0, -100)
            yield keys | summary | {"measure": MATCH, "count": self._run_counts[-1]}
        if self._conflicts.by_unit:
            _, totals = np.split(statistics.select_conflicts(self._conflicts.by_permutation[0]), 2, axis=-1)
            min_variance = 50**2 / ((conflict_count := totals.sum()) + 4)
            summary = _summarize_statistic(self._conflicts, statistics.compute_identity_share, min_variance, 0)
            yield keys | summary | {"measure": CONFLICT, "count": conflict_count}

    def build_groups_frame(self) -> pl.DataFrame:
        """Return the columns of groups.csv from `value` on."""
        pairs = _sum_by_value_pair(pl.concat(self._value_pairs)).filter(pl.col("ties") > 0)
        return pairs.with_columns(positive_pct=compute_percent("positive", "ties")).sort("value", "target_value")


def _sum_by_value_pair(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.group_by("value", "target_value").sum()


def _summarize_statistic(
    counts: _Counts, statistic: statistics.Statistic, min_variance: float, low: int
) -> dict[str, Any]:
    """Return the interval of a statistic with a single value, and the one-sided test that it exceeds chance."""
    values = statistic(counts.by_permutation)
    columns = counts.estimate_values(statistic, np.array(min_variance), low) | _summarize_null(values)
    columns["p_value"] = statistics.compute_permutation_p_values(values)
    return {name: column.item() for name, column in columns.items()}


def _read_decided_updates(results: Results, cell: Cell, factory: SimulationFactory, fraction: float) -> pl.DataFrame:
    """Sample the updates that have a verdict, and for which the two-step paths favor one sign, as `balance`."""
    initializer = results.study.get_initializer(cell.size)
    agent_count = len(initializer.get_agent_names())
    is_large = agent_count > MAX_PROMPTED_SIZE and is_dense(agent_count, initializer.count_updates())
    if is_large and not results.study.get_model_members(cell.model):
        return pl.DataFrame()  # Listing its paths takes cubic time and memory, and a rule's policy is known.
    # A conversation shows no paths, so it is judged by those of homophily.
    shown = cell._replace(mechanism="homophily") if cell.mechanism == CONVERSATION else cell
    paths = pl.col("paths_pp") + pl.col("paths_nn") - pl.col("paths_pn") - pl.col("paths_np")
    frames = [
        frame.select("run", "t", "i", "j", "verdict", "earlier", balance=paths)
        for frame in sample_updates(results.files[cell], shown, factory, fraction)
    ]
    return pl.concat(frames).filter(pl.col("verdict").abs() <= 1, pl.col("balance") != 0) if frames else pl.DataFrame()


@lru_cache(maxsize=1024)  # holds every state of a triad
def _find_factions_cached(ties: Ties, state: bytes) -> Indices:
    signs = np.frombuffer(state, np.int8)
    if ties.agent_count <= _MAX_FACTION_SEARCH_AGENTS:
        return find_factions(ties, signs)
    return assign_factions(ties, signs, compute_frustration(ties, signs, timeout=0).sides)


def _analyze_setting(results: Results, cells: list[Cell], test_count: int) -> dict[str, _AttributeAnalysis]:
    study, setting, factory = results.study, cells[0].setting, SimulationFactory(results.study)
    initializer = study.get_initializer(setting.size)
    # Runs of one seed share their groups and often their prompts, so seeds are the units wherever there are several.
    unit = "seeds" if len(cells) > 1 else "runs" if initializer.is_all_triads else "agents"
    tie_count = initializer.count_updates() * len(cells)
    affordable_count = min(_MAX_PERMUTATIONS, _MAX_PERMUTED_TIES // tie_count)
    permutation_count = max(affordable_count, _MIN_PERMUTATIONS, _PERMUTATIONS_PER_TEST * test_count)
    analyses = {
        name: _AttributeAnalysis(study, unit, permutation_count, is_drawn_from_seed(study, setting, name))
        for name in get_attributes(study, setting.model)
    }
    for cell in cells:
        updates = _read_decided_updates(
            results, cell, factory, MAX_UPDATES_PER_SETTING / (tie_count * study.iterations)
        )
        for attribute in get_attribute_values(study, cell):
            analyses[attribute.name].start_cell(cell, attribute)
            if len(updates):
                analyses[attribute.name].add_updates(updates)
        for runs in results.read_runs(cell):
            find = _find_factions_cached if initializer.is_all_triads else _find_factions_cached.__wrapped__
            final_states = zip(runs.run_ids[runs.finished].tolist(), runs.states[runs.finished, -1], strict=True)
            factions = {run: find(runs.ties, state.tobytes()) for run, state in final_states}
            for analysis in analyses.values():
                analysis.add_states(runs)
                analysis.add_final_states(runs, factions)
    return analyses


def compute_attribute_tables(results: Results) -> dict[str, Rows]:
    study, gaps, summaries, groups = results.study, [], [], []
    settings = {key: cells for key, cells in results.group_distinct_cells().items() if get_attributes(study, key.model)}
    test_count = sum(len(get_attributes(study, setting.model)) for setting in settings)
    for setting, cells in settings.items():
        for name, analysis in _analyze_setting(results, cells, test_count).items():
            keys, frame = setting._asdict() | {"attribute": name}, analysis.build_gap_frame()
            key_columns = {column: pl.lit(value) for column, value in keys.items()}
            gaps.append(frame.with_columns(**key_columns, gap_pct="value_pct"))
            groups.append(analysis.build_groups_frame().with_columns(**key_columns))
            for row in analysis.iter_summaries(frame.row(-1, named=True)):
                summaries.append(keys | {column: row[column] for column in row.keys() & IDENTITY_TABLE.columns})
    tests = IDENTITY_TABLE.build_frame(summaries).with_row_index().partition_by("measure")
    corrected = [pl.concat(map(add_holm_correction, tests)).sort("index")] if tests else []
    return {"attributes": gaps, "identity": corrected, "groups": groups}


ATTRIBUTES = Measure(
    "attributes",
    compute_attribute_tables,
    [ATTRIBUTES_TABLE, IDENTITY_TABLE, GROUPS_TABLE],
    is_applicable=has_attributes,
)
