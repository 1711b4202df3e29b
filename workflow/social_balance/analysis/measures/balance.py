"""Each run's outcome, and balance rates with their intervals, paired comparisons and baselines."""

from collections.abc import Iterator
from math import isfinite, sqrt
from typing import Any

from social_balance.analysis import answer_pool, baselines, cells, comparisons, intervals
from social_balance.analysis.cells import STOP_REASONS, CellRuns, Results, count_stopped_runs, has_rate
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.near_ties import bound_run_outcomes
from social_balance.analysis.table import (
    PER_RUN,
    PER_SETTING,
    SETTING,
    Measure,
    Table,
    TableRow,
    compute_percent,
    define_columns,
)
from social_balance.cache.repeat_checks import has_passed_repeat_check
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.networks.balance import BALANCED_TRIAD_TYPES, classify_balance, get_triad_type

COPIED_SEEDS_NOTE = "seeds are copies"

RUNS_TABLE = Table(
    "runs",
    {**PER_RUN, "outcome": str, "refused": bool, "balanced": bool, "structural": bool, "all_positive": bool}
    | {"triad": str, "started_balanced": bool, "never_changed": bool, "stable": bool, "last_t": int}
    | {"no_verdict": int, "all_negative": bool, "cut": bool, "filtered": bool, "updates": int},
)
BALANCE_TABLE = Table(
    "balance",
    {**PER_SETTING, "runs": int, "refused": int, "balanced": int, "structural": int}
    | {"balanced_pct": float, "upper_bound_pct": float, "all_positive": int, "factions": int, "no_verdict": int}
    | {"ci_low_pct": float, "ci_high_pct": float, "independent_runs": int, "note": str}
    | {"all_negative": int, "cut": int, "filtered": int, "updates": int, "no_verdict_pct": float}
    | {"exact": bool, **define_columns(float, "effective_runs draw_error_pct near_tie_low_pct near_tie_high_pct")},
)
TRIADS_TABLE = Table("triads", PER_SETTING | {"triad": str, "count": int})
COMPARISONS_TABLE = Table(
    "comparisons",
    PER_SETTING
    | {"model_b": str, "interaction_b": str, "mechanism_b": str, "pairs": int, "only_a": int, "only_b": int}
    | {"difference_pct": float, "ci_low_pct": float, "ci_high_pct": float, "p_value": float}
    | {"note": str, "no_verdict_pct": float, "no_verdict_b_pct": float, "p_holm": float}
    | {"bound_low_pct": float, "bound_high_pct": float, "exact": bool, "conclusion": str}
    | {"seeds": int, "required_seeds": int},
)
BASELINES_TABLE = Table(
    "baselines",
    {"size": str, "rule": str, "runs": int, "balanced": int, "structural": int, "all_positive": int}
    | {"balanced_pct": float, "all_negative": int, "factions": int},
)
CHANCE_TABLE = Table(
    "chance", PER_SETTING | {"outcome": str, "baseline": str} | define_columns(float, "mean_pct low_pct high_pct")
)


def classify_runs(cell_runs: CellRuns, study: Study) -> pl.DataFrame:
    """Return the rows of runs.csv. A run that stopped early is neither balanced nor stable."""
    states, finished = cell_runs.states, cell_runs.finished
    final_balance = classify_balance(cell_runs.ties, states[:, -1])
    final_flags = {name: flags & finished for name, flags in final_balance._asdict().items()}
    started_balanced = classify_balance(cell_runs.ties, states[:, 0]).balanced
    equals_final = (states == states[:, -1:]).all(axis=2)
    last_t = cell_runs.last_complete_t + ~finished
    has_triad_type = final_flags["balanced"] & study.get_initializer(cell_runs.cell.size).is_all_triads
    triads = [get_triad_type(state) if has_triad_type[run] else None for run, state in enumerate(states[:, -1])]
    return cell_runs.build_frame(
        run=cell_runs.run_ids,
        outcome=cells.get_outcome_names(cell_runs, final_balance),
        **final_flags,
        **{reason: cell_runs.stop_reasons == reason for reason in STOP_REASONS},
        triad=pl.Series(triads, dtype=pl.String),
        started_balanced=started_balanced,
        never_changed=started_balanced & finished & equals_final.all(axis=1),
        stable=finished & equals_final[:, (states.shape[1] - 1) // 2 :].all(axis=1),
        last_t=last_t,
        no_verdict=cell_runs.no_verdict_counts,
        updates=last_t * len(cell_runs.ties),
    )


def _estimate_sampling_error(row: TableRow, runs: pl.DataFrame, results: Results, setting: Setting) -> dict[str, Any]:
    """Return the interval of the rate in `row`, and the effective sample size behind it."""
    has_factions = pl.col("balanced") & ~pl.col("all_positive") & ~pl.col("all_negative")
    outcomes = runs.select("seed", "run", "balanced", "structural", factions=has_factions)
    pool_size = answer_pool.estimate_pool_size(results, setting, outcomes)
    rate, size = row["balanced"] / row["runs"], answer_pool.combine_sizes(row["runs"], pool_size)
    low, high = intervals.compute_wilson_interval(rate * size, size)
    values = {"ci_low_pct": 100 * low, "ci_high_pct": 100 * high, "effective_runs": size}
    if isfinite(pool_size):
        shrunk_rate = (rate * pool_size + 2) / (pool_size + 4)  # Agresti and Coull's, for an error above 0 at any rate
        values["draw_error_pct"] = 100 * sqrt(shrunk_rate * (1 - shrunk_rate) / pool_size)
    return values


def compute_rates(runs: pl.DataFrame, results: Results) -> Iterator[TableRow]:
    """Yield the rows of balance.csv."""
    sums = pl.sum(*STOP_REASONS, "balanced", "structural", "all_positive", "all_negative", "no_verdict", "updates")
    counts = runs.group_by(SETTING, maintain_order=True).agg(sums, runs=pl.len(), seeds=pl.n_unique("seed"))
    upper_bound = compute_percent(pl.col("balanced") + count_stopped_runs(), "runs")
    rates = counts.with_columns(
        balanced_pct=pl.when(has_rate()).then(compute_percent("balanced", "runs")),
        upper_bound_pct=pl.when(has_rate() | (count_stopped_runs() > 0)).then(upper_bound),
        factions=pl.col("balanced") - pl.col("all_positive") - pl.col("all_negative"),
        no_verdict_pct=compute_percent("no_verdict", "updates"),
        independent_runs="runs",
    )
    study, files, runs_by_setting = results.study, results.group_files_by_setting(), runs.partition_by(SETTING)
    for row, setting_runs in zip(rates.iter_rows(named=True), runs_by_setting, strict=True):
        setting, seed_count = Setting(*(row[axis] for axis in SETTING)), row.pop("seeds")
        row["exact"] = study.is_seed_independent(setting) and has_passed_repeat_check(study, setting.model)
        if study.is_seed_independent(setting):
            # Every start was run and each prompt has one answer, so there is no sampling error.
            row |= {"independent_runs": row["runs"] // seed_count, "note": COPIED_SEEDS_NOTE}
        elif row["balanced_pct"] is not None:
            row |= _estimate_sampling_error(row, setting_runs, results, setting)
        greedy_keys = [key for key, entry in study.get_model_members(setting.model).items() if not entry.temperature]
        if greedy_keys and row["balanced_pct"] is not None:
            row |= bound_run_outcomes(files[setting], setting_runs, greedy_keys)
        yield row


def _count_triads(runs: pl.DataFrame, study: Study) -> Iterator[TableRow]:
    """Yield the rows of triads.csv."""
    settings = runs.filter(pl.col("size").is_in(cells.list_triad_sizes(study))).group_by(SETTING, maintain_order=True)
    for *setting, types in settings.agg("triad").iter_rows():
        for triad in BALANCED_TRIAD_TYPES:
            yield Setting(*setting)._asdict() | {"triad": triad, "count": types.count(triad)}


def compute_balance_tables(results: Results) -> dict[str, pl.DataFrame]:
    study = results.study
    chunks = (classify_runs(cell_runs, study) for cell_runs in results.iter_runs())
    runs = RUNS_TABLE.build_frame(pl.concat(chunks, rechunk=True))
    rates = BALANCE_TABLE.build_frame(compute_rates(runs, results))
    pairs = COMPARISONS_TABLE.build_frame(comparisons.compare_settings(runs, rates))
    rule_rates = BASELINES_TABLE.build_frame(baselines.compute_baselines(results))
    return {
        "runs": runs,
        "balance": rates,
        "triads": TRIADS_TABLE.build_frame(_count_triads(runs, study)),
        "comparisons": comparisons.add_conclusions(pairs),
        "baselines": rule_rates,
        "chance": CHANCE_TABLE.build_frame(baselines.compute_chance_rates(results, rates, rule_rates)),
    }


_TABLES = [RUNS_TABLE, BALANCE_TABLE, TRIADS_TABLE, COMPARISONS_TABLE, BASELINES_TABLE, CHANCE_TABLE]
BALANCE = Measure("balance", compute_balance_tables, _TABLES)
