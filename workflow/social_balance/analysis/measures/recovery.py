"""The effect of events: each run compared with the control's run from the same start."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import CellRuns, Results
from social_balance.analysis.control_noise import (
    ControlNoise,
    count_ties_by_agent,
    estimate_control_noise,
    has_random_answers,
    is_count_above_chance,
)
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import PER_RUN, Measure, Rows, Table, TableRow, compute_percent, define_columns
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import Ties

DIVERGENCE_TABLE = Table(
    "divergence", PER_RUN | define_columns(int, "t ties differing") | define_columns(float, "differing_pct noise_pct")
)
RECOVERY_TABLE = Table(
    "recovery",
    {**PER_RUN, "control": str, "outcome": str}
    | define_columns(int, "last_event recovered_at most_differing last_differing changed_sides")
    | {"balanced": bool, "control_balanced": bool, "balanced_from": int, "no_verdict_pct": float}
    | {"noise_differing": float, "noise_limit": float, "required_seeds": int},
)
SIDES_TABLE = Table("sides", PER_RUN | {"agent": str, "ties": int, "differing": int, "changed_sides": bool})

# The values of the `outcome` column. The first two lines apply if both runs finished.
NEVER_DIFFERED, RECOVERED, STILL_DIFFERS = "never differed", "recovered", "still differs"
UNSETTLED, WITHIN_NOISE, TOO_FEW_SEEDS = "unsettled", "within noise", "too few seeds"
STOPPED, WITHOUT_VERDICT, NO_CONTROL, CONTROL_UNFINISHED = "stopped", "no verdict", "no control", "control unfinished"

# The final states that must equal the control's. A run that agreed and then differed again needs more: one tie that
# is tossed like a coin agrees five times in a row in 3% of runs.
_MIN_AGREEING_STATES, _MIN_AGREEING_STATES_AFTER_RELAPSE = 2, 5
_TOLERANCE = 1e-6  # in ties, for limits that are computed from shares


def _find_true_suffix(flags: NDArray[np.bool_], min_index: int) -> int | None:
    """Return the first index, at least `min_index`, from which all `flags` are true. None if the last is false."""
    return max(min_index, int(np.flatnonzero(~flags).max(initial=-1)) + 1) if flags[-1] else None


def _classify_outcome(counts: NDArray[np.intp], last_event: int, noise: ControlNoise, tie_count: int) -> TableRow:
    """Return `outcome` and `recovered_at`, from the `counts` of ties that differ from the control at each t."""
    if not counts.any():
        return {"outcome": NEVER_DIFFERED}
    if (agrees_from := _find_true_suffix(counts == 0, last_event)) is not None:
        has_relapsed = not np.trim_zeros(counts[last_event:]).all()
        min_length = _MIN_AGREEING_STATES_AFTER_RELAPSE if has_relapsed else _MIN_AGREEING_STATES
        is_lasting = len(counts) - agrees_from >= min_length
        return {"outcome": RECOVERED, "recovered_at": agrees_from} if is_lasting else {"outcome": UNSETTLED}
    if noise.required_seeds:
        return {"outcome": TOO_FEW_SEEDS, "required_seeds": noise.required_seeds}
    return {"outcome": STILL_DIFFERS if counts[-1] > noise.max_share * tie_count + _TOLERANCE else WITHIN_NOISE}


def _describe_affected_agents(
    ties: Ties, differs: NDArray[np.bool_], names: list[str], noise: ControlNoise
) -> Iterator[TableRow]:
    """Yield the values for sides.csv of each agent with a tie that `differs` from the control.

    An agent that changes sides reverses all its ties, while each other agent reverses only its ties with that one.
    """
    degrees, differing = (count_ties_by_agent(ties, mask) for mask in (np.ones_like(differs), differs))
    pairs = np.unique(np.sort([ties.i[differs], ties.j[differs]], axis=0), axis=1)
    has_several_partners = np.bincount(pairs.ravel(), minlength=ties.agent_count) > 1
    changed = (2 * differing - degrees > noise.max_margin + _TOLERANCE) & has_several_partners
    for i in np.flatnonzero(differing).tolist():
        changed_sides = None if noise.required_seeds else changed[i]
        yield {"agent": names[i], "ties": degrees[i], "differing": differing[i], "changed_sides": changed_sides}


def _compare_with_control(runs: CellRuns, control: CellRuns, noise: ControlNoise, study: Study) -> list[pl.DataFrame]:
    """Return the rows of divergence.csv, recovery.csv and sides.csv for one group of runs."""
    last_event = max(event.at for event in study.models[runs.cell.model].events)
    differs = runs.states != control.states
    differing, last_shared_t = differs.sum(axis=2), np.minimum(runs.last_complete_t, control.last_complete_t)
    balanced = classify_balance(runs.ties, runs.states.reshape(-1, len(runs.ties))).balanced.reshape(differing.shape)
    control_balanced = classify_balance(runs.ties, control.states[:, -1]).balanced
    no_verdict = np.c_[runs.no_verdict_counts, control.no_verdict_counts] / (study.iterations * len(runs.ties))
    names, recovery, sides = study.get_initializer(runs.cell.size).get_agent_names(), [], []
    for index, run in enumerate(runs.run_ids.tolist()):
        key = runs.cell._asdict() | {"run": run}
        row = key | {"control": control.cell.model, "last_event": last_event}
        if last_shared_t[index] < study.iterations:
            row["outcome"] = STOPPED
        elif no_verdict[index].max() == 1:
            row["outcome"] = WITHOUT_VERDICT
        else:
            counts, tie_count = differing[index], len(runs.ties)
            agents = list(_describe_affected_agents(runs.ties, differs[index, -1], names, noise))
            sides += [{**key, **agent} for agent in agents]
            row |= _classify_outcome(counts, last_event, noise, tie_count)
            if row["outcome"] != TOO_FEW_SEEDS:
                row["changed_sides"] = sum(agent["changed_sides"] for agent in agents)
            if noise.mean_shares is not None:
                row |= {"noise_differing": noise.mean_shares[-1] * tie_count}
                row |= {"noise_limit": noise.max_share * tie_count}
            row["balanced_from"] = _find_true_suffix(balanced[index], last_event)
            row |= {"most_differing": counts.max(), "last_differing": counts[-1]}
            row |= {"balanced": balanced[index, -1], "control_balanced": control_balanced[index]}
        recovery.append(row | {"no_verdict_pct": 100 * no_verdict[index].mean()})
    run, t = np.nonzero(np.arange(study.iterations + 1) <= last_shared_t[:, None])
    by_t = runs.build_frame(run=runs.run_ids[run], t=t, differing=differing[run, t]).with_columns(ties=len(runs.ties))
    noise_pct = None if noise.mean_shares is None else pl.Series(100 * noise.mean_shares[t])
    divergence = by_t.with_columns(differing_pct=compute_percent("differing", "ties"), noise_pct=noise_pct)
    return [
        DIVERGENCE_TABLE.build_frame(divergence),
        RECOVERY_TABLE.build_frame(recovery),
        SIDES_TABLE.build_frame(sides),
    ]


def _estimate_noise_by_group(results: Results, setting: Setting, control: str | None) -> dict[int, ControlNoise]:
    """Return the control's own divergence by the index of a cell's run group, if its answers are random."""
    study = results.study
    cells = [cell for cell in results.list_cells() if cell.setting == setting._replace(model=control or "")]
    if not cells or not has_random_answers(study, cells[0].model):
        return {}
    first_event = min(event.at for event in study.models[setting.model].events)
    groups = zip(*map(results.read_runs, cells), strict=True)
    return {index: estimate_control_noise(group, first_event) for index, group in enumerate(groups)}


def _clear_chance_flags(recovery: pl.DataFrame, sides: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Withdraw "still differs" and "changed sides" from one setting's runs, if no more have them than by chance."""
    is_noisy = pl.col("noise_limit").is_not_null()
    noisy = recovery.filter(is_noisy)
    if not is_count_above_chance(len(noisy.filter(outcome=STILL_DIFFERS)), len(noisy)):
        replaced = pl.col("outcome").replace(STILL_DIFFERS, WITHIN_NOISE)
        recovery = recovery.with_columns(pl.when(is_noisy).then(replaced).otherwise("outcome"))
    if not is_count_above_chance(len(noisy.filter(pl.col("changed_sides") > 0)), len(noisy)):
        keys = ["seed", "run"]
        recovery = recovery.update(noisy.select(*keys, changed_sides=pl.lit(0, pl.Int64)), on=keys)
        sides = sides.update(noisy.select(*keys, changed_sides=False), on=keys)
    return recovery, sides


def _compare_cells(results: Results, cells: list[Cell], control: str | None) -> Iterator[list[pl.DataFrame]]:
    """Yield the results of `_compare_with_control` for the `cells` of one setting."""
    noise_by_group = _estimate_noise_by_group(results, cells[0].setting, control)
    for cell in cells:
        if control and (control_cell := cell._replace(model=control)) in results.files:
            for index, pair in enumerate(zip(results.read_runs(cell), results.read_runs(control_cell), strict=True)):
                yield _compare_with_control(*pair, noise_by_group.get(index, ControlNoise()), results.study)
        else:
            row = cell._asdict() | {"control": control, "outcome": CONTROL_UNFINISHED if control else NO_CONTROL}
            rows = (row | {"run": run} for runs in results.read_runs(cell) for run in runs.run_ids)
            yield [DIVERGENCE_TABLE.build_frame([]), RECOVERY_TABLE.build_frame(rows), SIDES_TABLE.build_frame([])]


def compute_recovery_tables(results: Results) -> dict[str, Rows]:
    tables: dict[str, list[pl.DataFrame]] = {"divergence": [], "recovery": [], "sides": []}
    controls = results.study.get_controls()
    for setting, cells in groupby(results.list_cells(), lambda cell: cell.setting):
        if setting.model in controls:
            chunks = _compare_cells(results, list(cells), controls[setting.model])
            divergence, recovery, sides = map(pl.concat, zip(*chunks, strict=True))
            for name, frame in zip(tables, (divergence, *_clear_chance_flags(recovery, sides)), strict=True):
                tables[name].append(frame)
    return dict(tables)


_TABLES = [DIVERGENCE_TABLE, RECOVERY_TABLE, SIDES_TABLE]
RECOVERY = Measure("recovery", compute_recovery_tables, _TABLES, is_applicable=Study.get_controls)
