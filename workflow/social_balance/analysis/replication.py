"""Compares the runs of two studies, setting by setting, on their equal starts."""

from collections.abc import Sequence
from contextlib import chdir
from hashlib import blake2b
from itertools import product
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from social_balance.analysis import comparisons, intervals
from social_balance.analysis.cells import CellRuns, Results, count_stopped_runs
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.measures.balance import BALANCE_TABLE, RUNS_TABLE, classify_runs, compute_rates
from social_balance.analysis.stored_study import StoredStudy
from social_balance.analysis.table import PER_SETTING, SETTING, Table, TableRow, define_columns
from social_balance.cache.repeat_checks import read_measured_study
from social_balance.config.work_items import Setting
from social_balance.networks.ties import Signs

NO_RATE, UNPAIRED_NOTE = "no rate", "no equal starts"
BALANCED, OTHER_OUTCOMES = "balanced", ("structural", "all_positive", "factions", "all_negative")

REPLICATION_TABLE = Table(
    "replication",
    PER_SETTING
    | {"model_b": str, "outcome": str}
    | define_columns(int, "runs_a runs_b stopped_a stopped_b pairs seeds only_a only_b")
    | define_columns(float, "balanced_a_pct balanced_b_pct difference_pct ci_low_pct ci_high_pct")
    | define_columns(float, "bound_low_pct bound_high_pct same_end_pct p_value p_holm")
    | {"exact": bool, "conclusion": str, "required_seeds": int, "note": str},
)


class SettingRuns(NamedTuple):
    """One setting of one study."""

    runs: pl.DataFrame  # its rows of runs.csv, with the hashes `start` and `end` of each run's first and last state
    rate: TableRow  # its row of balance.csv
    has_fixed_starts: bool  # whether every seed has the same starts


def _hash_states(cell_runs: CellRuns, states: Signs) -> list[str]:
    ties = np.array([cell_runs.ties.i, cell_runs.ties.j]).tobytes()
    return [blake2b(ties + state.tobytes(), digest_size=12).hexdigest() for state in states]


def read_settings(stored: StoredStudy) -> dict[Setting, SettingRuns]:
    """Return the runs and the rate of each setting that has a finished cell."""
    files = stored.results.files
    results = Results(study := read_measured_study(stored.results.study, files.values()), files)
    frames, hashes = [], {"start": list[str](), "end": list[str]()}
    with chdir(stored.directory):
        for cell_runs in results.iter_runs():
            frames.append(classify_runs(cell_runs, study))
            final_states = cell_runs.states[np.arange(len(cell_runs.states)), cell_runs.last_complete_t]
            hashes["start"] += _hash_states(cell_runs, cell_runs.states[:, 0])
            hashes["end"] += _hash_states(cell_runs, final_states)
        runs = RUNS_TABLE.build_frame(pl.concat(frames, rechunk=True))
        rates = BALANCE_TABLE.build_frame(compute_rates(runs, results)).with_columns(stopped=count_stopped_runs())
    groups = runs.hstack(pl.DataFrame(hashes)).partition_by(SETTING, as_dict=True)
    settings = {Setting(*(rate[axis] for axis in SETTING)): rate for rate in rates.iter_rows(named=True)}
    return {
        setting: SettingRuns(groups[setting], rate, not study.get_initializer(setting.size).depends_on_seed)
        for setting, rate in settings.items()
    }


def match_models(a: list[str], b: list[str]) -> dict[str, str]:
    """Map entries of A to entries of B by name. If one entry of each study is left over, those two are matched."""
    only_a, only_b = [key for key in a if key not in b], [key for key in b if key not in a]
    renamed = {only_a[0]: only_b[0]} if len(only_a) == len(only_b) == 1 else {}
    return {key: key for key in a if key in b} | renamed


def _pair_runs(a: SettingRuns, b: SettingRuns) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the runs of both that have equal starts, row by row and under A's seeds and run numbers."""
    runs_b = b.runs
    if a.has_fixed_starts and b.has_fixed_starts:  # A seed then only numbers a replicate, so any two can be paired.
        seeds_a, seeds_b = set(a.runs["seed"]), set(b.runs["seed"])
        renumbered = dict(zip(sorted(seeds_b - seeds_a), sorted(seeds_a - seeds_b), strict=False))
        runs_b = runs_b.with_columns(pl.col("seed").replace(renumbered))
    keys, occurrence = ["seed", "start", "occurrence"], pl.row_index().over("seed", "start")  # Two waves may be equal.
    runs_a, runs_b = a.runs.with_columns(occurrence=occurrence), runs_b.with_columns(occurrence=occurrence)
    runs_a, runs_b = runs_a.join(runs_b, keys, "semi").sort(keys), runs_b.join(runs_a, keys, "semi").sort(keys)
    return runs_a, runs_b.with_columns(runs_a["run"])


def _compare_unpaired(a: TableRow, b: TableRow) -> dict[str, Any]:
    """Compare two rows of balance.csv as independent samples, over every outcome that stopped runs could have had."""

    def get_limits(rate: TableRow, column: str) -> tuple[float, float, float]:
        if rate["ci_low_pct"] is None:
            return (rate[column],) * 3
        limits = intervals.compute_wilson_interval(round(rate[column] * rate["runs"] / 100), rate["runs"])
        return rate[column], *intervals.widen_test(
            intervals.TTestResult(100 * limits[0], 100 * limits[1], 0), rate[column], rate["draw_error_pct"]
        )[:2]

    low, high = a["balanced_pct"] - b["upper_bound_pct"], a["upper_bound_pct"] - b["balanced_pct"]
    row = {"difference_pct": a["balanced_pct"] - b["balanced_pct"], "bound_low_pct": low, "bound_high_pct": high}
    row |= {"note": UNPAIRED_NOTE, "exact": a["exact"] and b["exact"]}
    if a["ci_low_pct"] is None and b["ci_low_pct"] is None:
        return row
    ci_low, _ = intervals.subtract_intervals(get_limits(a, "balanced_pct"), get_limits(b, "upper_bound_pct"))
    _, ci_high = intervals.subtract_intervals(get_limits(a, "upper_bound_pct"), get_limits(b, "balanced_pct"))
    # The distance from zero, as a multiple of the margin on that side.
    ratio = low / (low - ci_low) if low > 0 else -high / (ci_high - high) if high < 0 else 0
    p_value = 2 * NormalDist().cdf(-intervals.Z_SCORE * ratio)
    return row | {"ci_low_pct": ci_low, "ci_high_pct": ci_high, "p_value": p_value}


def _compare_setting(a: SettingRuns, b: SettingRuns) -> dict[str, Any]:
    row: dict[str, Any] = {"model_b": b.rate["model"]}
    for side, rate in (("a", a.rate), ("b", b.rate)):
        row |= {f"runs_{side}": rate["independent_runs"], f"balanced_{side}_pct": rate["balanced_pct"]}
        row[f"stopped_{side}"] = rate["stopped"] * rate["independent_runs"] // rate["runs"]
    if None in (a.rate["balanced_pct"], b.rate["balanced_pct"]):
        return row
    runs_a, runs_b = _pair_runs(a, b)
    outcomes_a, outcomes_b = map(comparisons.RunOutcomes.from_frame, (runs_a, runs_b))
    if not (paired := comparisons.compare_runs(outcomes_a, outcomes_b, a.rate, b.rate)):
        return row | _compare_unpaired(a.rate, b.rate)
    row |= {name: value for name, value in paired.items() if name in REPLICATION_TABLE.columns}
    # The rates are those of the paired runs, so that they add up to the difference.
    for side, runs in (("a", runs_a), ("b", runs_b)):
        row[f"balanced_{side}_pct"] = 100 * runs["balanced"].to_numpy().mean()
    return row | {"same_end_pct": 100 * (runs_a["end"] == runs_b["end"]).to_numpy().mean()}


def _select_outcome(setting: SettingRuns, outcome: str) -> SettingRuns:
    """Return `setting` with the runs that have `outcome` in place of the balanced ones."""
    rate, is_factions = dict(setting.rate), pl.col("balanced") & ~pl.col("all_positive") & ~pl.col("all_negative")
    if rate["balanced_pct"] is not None:
        change = 100 * (rate[outcome] - rate["balanced"]) / rate["runs"]
        rate |= {column: rate[column] + change for column in ("balanced_pct", "upper_bound_pct")}
    runs = setting.runs.with_columns(balanced=is_factions if outcome == "factions" else pl.col(outcome))
    return SettingRuns(runs, rate, setting.has_fixed_starts)


def compare_results(
    a: dict[Setting, SettingRuns],
    b: dict[Setting, SettingRuns],
    models: dict[str, str],
    outcomes: Sequence[str] = (BALANCED,),
) -> pl.DataFrame:
    """Return a row of REPLICATION_TABLE for each setting that both have and each of `outcomes`.

    `models` maps A's entries to B's. Holm's correction is over the returned rows.
    """
    rows = []
    for setting, outcome in product(a, outcomes):
        if not (other := b.get(setting._replace(model=models.get(setting.model, "")))):
            continue
        # The error of a pool of shared answers is known only for the balance rate.
        if outcome == BALANCED or all(side.rate["draw_error_pct"] is None for side in (a[setting], other)):
            row = _compare_setting(_select_outcome(a[setting], outcome), _select_outcome(other, outcome))
            rows.append(setting._asdict() | row | {"outcome": outcome})
    table = comparisons.add_conclusions(REPLICATION_TABLE.build_frame(rows))
    has_rate = pl.col("difference_pct").is_not_null()
    return table.with_columns(conclusion=pl.when(has_rate).then("conclusion").otherwise(pl.lit(NO_RATE)))
