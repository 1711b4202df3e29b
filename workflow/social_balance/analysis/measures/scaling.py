"""How runs end as a function of size and of other numeric parameters, and where that changes abruptly."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from social_balance.analysis.cells import CellRuns, Results
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.parameters import AGENTS, Curve, list_curves
from social_balance.analysis.table import PER_RUN, PER_SETTING, SETTING, Measure, Rows, Table, TableRow, define_columns
from social_balance.analysis.transitions import MIN_LEVELS, find_transition
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.networks.balance import classify_balance

OUTCOMES = ("positive_pct", "balanced_triads_pct")  # of the last state; each is tested for a transition

SCALING_TABLE = Table(
    "scaling",
    PER_SETTING
    | define_columns(int, "agents runs stopped")
    | define_columns(float, "positive_pct positive_min_pct positive_max_pct")
    | define_columns(float, "balanced_triads_pct balanced_triads_min_pct balanced_triads_max_pct")
    | {"structural_triads_pct": float, "reached_balance": int, "time_to_balance": float},
)
TRANSITIONS_TABLE = Table(
    "transitions",
    define_columns(str, "parameter sweep fixed outcome")
    | define_columns(float, "estimate ci_low ci_high before_pct after_pct p_value")
    | {"levels": int}
    | define_columns(float, "first_value last_value first_pct last_pct")
    | {"note": str},
)


def _find_first_balanced(runs: CellRuns) -> pl.DataFrame:
    """Return each run's first t with a balanced state, which is infinite if it has none."""
    first_t = np.full(len(runs.states), np.inf)
    for t in range(runs.states.shape[1]):
        if (is_pending := np.isinf(first_t) & (t <= runs.last_complete_t)).any():
            first_t[is_pending] = np.where(classify_balance(runs.ties, runs.states[is_pending, t]).balanced, t, np.inf)
    return runs.build_frame(run=runs.run_ids, first_t=first_t)


def _summarize_settings(study: Study, runs: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of scaling.csv. A run that stopped early has no last state."""
    first_t = pl.col("first_t").sort().gather((pl.len() - 1) // 2).first()  # by which half of the runs had balanced
    agent_counts = {str(size): len(study.get_initializer(size).get_agent_names()) for size in study.grid.size}
    return runs.group_by(SETTING, maintain_order=True).agg(
        pl.mean(*OUTCOMES, "structural_triads_pct"),
        pl.min(*OUTCOMES).name.replace("_pct", "_min_pct"),
        pl.max(*OUTCOMES).name.replace("_pct", "_max_pct"),
        agents=pl.first("size").replace_strict(agent_counts),
        runs=pl.len(),
        stopped=pl.col("positive_pct").null_count(),
        reached_balance=pl.col("first_t").is_finite().sum(),
        time_to_balance=pl.when(first_t.is_finite()).then(first_t),
    )


def _test_curve(
    study: Study, curve: Curve, outcome: str, seeds: dict[Setting, pl.DataFrame], test_count: int
) -> TableRow:
    """Return a row of transitions.csv. `seeds` has each setting's outcomes by seed. Size is tested on a log scale."""
    observed = {
        value: seeds[key][outcome].drop_nulls().to_numpy() for key, value in curve.values.items() if key in seeds
    }
    observed = {value: sample for value, sample in observed.items() if len(sample)}
    values, samples, is_size = np.array(list(observed), float), list(observed.values()), curve.parameter == AGENTS
    row: dict[str, Any] = {"parameter": curve.parameter, "sweep": curve.sweep or None, "fixed": curve.fixed}
    row |= {"outcome": outcome, "levels": len(values)}
    if samples:
        row |= {"first_value": values[0], "last_value": values[-1]}
        row |= {"first_pct": samples[0].mean(), "last_pct": samples[-1].mean()}
    is_exact = all(map(study.is_seed_independent, curve.values))
    if isinstance(found := find_transition(np.log(values) if is_size else values, samples, is_exact, test_count), str):
        return row | {"note": found}
    location = dict(zip(("estimate", "ci_low", "ci_high"), np.exp(found[:3]) if is_size else found[:3], strict=True))
    return row | location | {"before_pct": found.before, "after_pct": found.after, "p_value": found.p_value}


def _test_curves(study: Study, runs: pl.DataFrame) -> Iterator[TableRow]:
    """Yield the rows of transitions.csv. The runs of one seed are averaged, so each seed is one observation."""
    means = runs.group_by(*SETTING, "seed", maintain_order=True).agg(pl.mean(*OUTCOMES))
    seeds = {Setting(*key): group for key, group in means.partition_by(SETTING, as_dict=True).items()}
    curves = list_curves(study)
    test_count = len(OUTCOMES) * sum(len(curve.values) >= MIN_LEVELS for curve in curves)
    return (_test_curve(study, curve, outcome, seeds, test_count) for curve in curves for outcome in OUTCOMES)


def compute_scaling_tables(results: Results, iterations: pl.DataFrame) -> dict[str, Rows]:
    study, groups = results.study, (runs for cell in results.list_distinct_cells() for runs in results.read_runs(cell))
    last_states = iterations.filter(t=study.iterations).select(*PER_RUN, *OUTCOMES, "structural_triads_pct")
    runs = pl.concat(map(_find_first_balanced, groups)).join(last_states, list(PER_RUN), "left", maintain_order="left")
    return {"scaling": _summarize_settings(study, runs), "transitions": _test_curves(study, runs)}


_TABLES = [SCALING_TABLE, TRANSITIONS_TABLE]
SCALING = Measure("scaling", compute_scaling_tables, _TABLES, ["cells", "iterations"], is_applicable=list_curves)
