"""The factors of each sweep, and the effect of each level on the runs' outcomes."""

from collections.abc import Iterator
from itertools import product
from math import ceil
from typing import Any

import numpy as np

from social_balance.analysis.cells import STOP_REASONS
from social_balance.analysis.differences import combine_bound_tests, run_adjusted_test
from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, add_holm_correction, count_required_pairs
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.measures.balance import COPIED_SEEDS_NOTE
from social_balance.analysis.table import PER_RUN, SETTING, Measure, Table, TableRow, compute_percent, define_columns
from social_balance.config.schema import Study

ENTRIES_TABLE = Table("entries", {"model": str}, allow_extra_columns=True)
EFFECTS_TABLE = Table(
    "effects",
    define_columns(str, "factor level reference outcome")
    | define_columns(float, "difference ci_low ci_high p_holm p_value")
    | {"sweep": str, "size": str, "level_mean": float, "reference_mean": float}
    | {"starts": int, "pairs": int, "dropped_pairs": int, "note": str}
    | define_columns(float, "level_stopped_pct reference_stopped_pct level_no_verdict_pct reference_no_verdict_pct")
    | {"model": str, "conclusion": str, "seeds": int, "required_seeds": int, "bound_low": float, "bound_high": float}
    | {"min_difference": float, "min_setting": str, "max_difference": float, "max_setting": str}
    | {"reversal_p_value": float, "reverses": bool},
)

# The values of the `conclusion` column.
CLEAR, UNCLEAR, NO_EFFECT = "clear", "unclear", "no effect"
TOO_FEW_SEEDS, WITHIN_BOUNDS = "too few seeds", "within bounds"

_OUTCOMES = ("balanced_pct", "balanced_triads_pct", "frustration")
_CONTEXT = ["other_levels", "interaction", "mechanism"]  # the columns that identify one setting of an effect
_BOUNDS = ("bound_low", "bound_high")
_TOLERANCE = 1e-9  # a mean of differences below this is a rounding error

type Sweep = dict[str, dict[str, str]]  # model key or size -> factor -> level


def _collect_sweeps(study: Study) -> dict[tuple[str, str], Sweep]:
    """Return each sweep by the grid axis that it expands, "model" or "size", and its name."""
    members: list[tuple[str, str, Any]] = [("model", model, study.models[model]) for model in study.grid.model]
    members += [("size", str(size), study.network_sweeps.get(str(size))) for size in study.grid.size]
    sweeps: dict[tuple[str, str], Sweep] = {}
    for axis, name, member in members:
        if member and member.sweep:
            sweeps.setdefault((axis, member.sweep), {})[name] = member.levels
    return sweeps


def _join_outcomes(study: Study, runs: pl.DataFrame, factions: pl.DataFrame, balance: pl.DataFrame) -> pl.DataFrame:
    """Return one row per run and outcome, with its `value`, the bounds `low` and `high`, and its maximum, `limit`.

    A run that stopped early is not balanced, and has no value for the other outcomes. Its bounds are 0 and `limit`.
    """
    frustration = {"frustration": pl.col("frustration_high"), "is_bound": pl.col("method") == "bounds"}
    final_states = factions.filter(t=study.iterations).select(*PER_RUN, "balanced_triads_pct", **frustration)
    is_copy = pl.col("note").eq_missing(COPIED_SEEDS_NOTE)
    settings = balance.select(
        *SETTING, "draw_error_pct", is_rated=pl.col("balanced_pct").is_not_null(), is_copy=is_copy
    )
    outcomes = runs.select(
        *PER_RUN,
        balanced_pct=100 * pl.col("balanced").cast(float),
        stopped_pct=100 * pl.any_horizontal(STOP_REASONS).cast(float),
        no_verdict_pct=compute_percent("no_verdict", "updates"),
    )
    outcomes = outcomes.join(final_states, on=list(PER_RUN), how="left").join(settings, on=SETTING)
    outcomes = outcomes.join(factions.group_by("size").agg(pl.max("ties")), on="size", how="left")
    index = [name for name in outcomes.columns if name not in _OUTCOMES]
    outcomes = outcomes.unpivot(_OUTCOMES, index=index, variable_name="outcome")
    is_frustration, is_stopped = pl.col("outcome") == "frustration", pl.col("stopped_pct") > 0
    limit = pl.when(is_frustration).then(pl.col("ties") / 2).otherwise(100.0)
    # `draw_error_pct` is that of the balance rate, so frustration gets at least the largest error of `draws` answers.
    draw_error = pl.col("draw_error_pct") / 100
    draw_error = pl.when(is_frustration).then(draw_error.clip(0.5 / study.draws**0.5)).otherwise(draw_error)
    return outcomes.with_columns(
        limit=limit,
        low=pl.when(is_stopped).then(0).otherwise("value"),
        high=pl.when(is_stopped).then(limit).otherwise("value"),
        draw_error=(draw_error * limit).fill_null(0),
    ).with_columns(pl.when("is_rated").then(pl.col("value", "low", "high")))


def _pair_runs(outcomes: pl.DataFrame, axis: str, sweep: Sweep, factor: str, *levels: str) -> pl.DataFrame:
    """Join the runs at two `levels` of `factor` that have the same seed, run and other factors."""

    def select_level(level: str) -> pl.DataFrame:
        labels = {
            name: ", ".join(f"{key} “{value}”" for key, value in member.items() if key != factor)
            for name, member in sweep.items()
            if member[factor] == level
        }
        return outcomes.filter(pl.col(axis).is_in(labels)).with_columns(other_levels=pl.col(axis).replace(labels))

    keys, (level, reference) = ["outcome", *_CONTEXT, "seed", "run"], map(select_level, levels)
    pairs = level.join(reference, keys, "full", coalesce=True, suffix="_reference").sort(keys)
    return pairs.with_columns(
        pl.col("is_copy") & pl.col("is_copy_reference"),
        difference=pl.col("value") - pl.col("value_reference"),
        bound_low=pl.col("low") - pl.col("high_reference"),
        bound_high=pl.col("high") - pl.col("low_reference"),
        limit=pl.max_horizontal("limit", "limit_reference"),
        draw_error=(pl.col("draw_error") ** 2 + pl.col("draw_error_reference") ** 2).sqrt(),
    )


def _average_by_start(pairs: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Average `columns` over the pairs that share a seed and a start, which are not independent."""
    # A start whose pairs are all copies is the same in every seed, so a null seed merges them.
    seed = pl.when(~pl.col("is_copy").all().over("seed", "run")).then("seed")
    starts = pairs.drop_nulls(columns).with_columns(seed).group_by("seed", "run", maintain_order=True)
    return starts.agg(pl.mean(*columns))


def _estimate_effect(pairs: pl.DataFrame) -> dict[str, Any]:
    """Estimate the effect from the `pairs` of one outcome. Each start is one observation."""
    if pairs["difference"].count() == 0:
        return {"starts": 0, "pairs": 0, "dropped_pairs": len(pairs), "note": "no pair has this outcome"}
    has_missing_cells = pairs["is_rated"].has_nulls() or pairs["is_rated_reference"].has_nulls()
    if is_exact := pairs.drop_nulls("difference")["is_copy"].all():
        pairs = pairs.unique([*_CONTEXT, "run"], keep="first", maintain_order=True)
    complete, starts = pairs.drop_nulls("difference"), _average_by_start(pairs, "value", "value_reference")
    level, reference = (starts[name].to_numpy() for name in ("value", "value_reference"))
    lows, highs = _average_by_start(pairs, "bound_low", "bound_high").select("bound_low", "bound_high").to_numpy().T
    row: dict[str, Any] = {"level_mean": level.mean(), "reference_mean": reference.mean()}
    row |= {"starts": len(starts), "pairs": len(complete), "dropped_pairs": len(pairs) - len(complete)}
    row |= {"difference": (level - reference).mean(), "seeds": complete["seed"].n_unique()}
    if (lows != highs).any():
        # The complete pairs are not a fair sample, and their mean can lie outside what all pairs allow.
        row["difference"] = np.clip(row["difference"], lows.mean(), highs.mean())
        row |= {"bound_low": lows.mean(), "bound_high": highs.mean()}
    if not is_exact:
        # Settings may share their stored answers, so their draw errors are averaged as if fully correlated.
        limit, draw_error = complete["limit"].to_numpy().max(), complete["draw_error"].to_numpy().mean()
        lower, upper = (run_adjusted_test(values, limit, draw_error) for values in (lows, highs))
        row["ci_low"], row["ci_high"], row["p_value"] = combine_bound_tests(lower, upper, lows.mean(), highs.mean())
    is_bound = pairs["outcome"][0] == "frustration" and (complete["is_bound"] | complete["is_bound_reference"]).any()
    notes = {COPIED_SEEDS_NOTE: is_exact, "no start differed": not is_exact and np.array_equal(level, reference)}
    notes |= {"upper bounds": is_bound, "some cells are unfinished": has_missing_cells}
    return row | {"note": "; ".join(note for note in notes if notes[note]) or None}


def _is_zero_within_bounds(effect: TableRow) -> bool:
    low, high = (effect["difference"] if (bound := effect.get(name)) is None else bound for name in _BOUNDS)
    return bool(low <= _TOLERANCE and high >= -_TOLERANCE)


def _compare_settings(pairs: pl.DataFrame) -> TableRow:
    """Return the smallest and the largest effect among the settings in `pairs`, and test a reversal between them."""
    settings = pairs.group_by(_CONTEXT, maintain_order=True).agg(pl.mean("difference")).drop_nulls()
    if len(settings) < 2:
        return {}
    varied, p_values = [name for name in _CONTEXT if settings[name].n_unique() > 1], []
    row: dict[str, Any] = {}
    ranked = settings.sort("difference", maintain_order=True)
    for side, setting in {"min": ranked.row(0, named=True), "max": ranked.row(-1, named=True)}.items():
        effect = _estimate_effect(pairs.filter(**{name: setting[name] for name in _CONTEXT}))
        row |= {
            f"{side}_difference": effect["difference"],
            f"{side}_setting": ", ".join(setting[name] for name in varied),
        }
        has_direction = (effect["difference"] > 0) == (side == "max") and not _is_zero_within_bounds(effect)
        p_values.append(effect.get("p_value", 0.0) if has_direction else 1.0)
    # Both extremes must be significant, and each was selected from the settings other than the opposite extreme.
    return row | {"reversal_p_value": min(1.0, max(p_values) * (len(settings) - 1))}


def _estimate_effects(study: Study, outcomes: pl.DataFrame) -> Iterator[TableRow]:
    """Yield the rows of effects.csv: each level of each factor against the factor's first level."""
    for (axis, name), sweep in _collect_sweeps(study).items():
        fixed_axis = "size" if axis == "model" else "model"
        for value, factor in product(map(str, getattr(study.grid, fixed_axis)), next(iter(sweep.values()))):
            reference, *other_levels = dict.fromkeys(levels[factor] for levels in sweep.values())
            # Frustration counts ties, so it is not comparable between networks with different numbers of agents.
            names = _OUTCOMES[:-1] if (axis, factor) == ("size", "agents") else _OUTCOMES
            for level in other_levels:
                pairs = _pair_runs(outcomes.filter(**{fixed_axis: value}), axis, sweep, factor, level, reference)
                row: dict[str, Any] = {"factor": factor, "level": level, "reference": reference, "sweep": name}
                row |= {"size": name} | {fixed_axis: value}
                for rate in ("stopped_pct", "no_verdict_pct"):  # A difference in these can be mistaken for an effect.
                    row |= {f"level_{rate}": pairs[rate].mean(), f"reference_{rate}": pairs[f"{rate}_reference"].mean()}
                for outcome in names:
                    selected = pairs.filter(outcome=outcome)
                    yield {**row, "outcome": outcome, **_estimate_effect(selected), **_compare_settings(selected)}


def _draw_conclusion(effect: TableRow, required_starts: int) -> TableRow:
    """Return the columns `conclusion` and `required_seeds` for a row that has its corrected p-value."""
    if effect["difference"] is None:
        return {}
    if effect["bound_low"] is not None and _is_zero_within_bounds(effect):
        return {"conclusion": WITHIN_BOUNDS}
    if effect["p_holm"] is None:
        return {"conclusion": NO_EFFECT if _is_zero_within_bounds(effect) else CLEAR}
    if effect["p_holm"] < SIGNIFICANCE_LEVEL:
        return {"conclusion": CLEAR}
    required_seeds = ceil(required_starts * effect["seeds"] / effect["starts"])
    is_too_few = required_seeds > effect["seeds"]
    return {"conclusion": TOO_FEW_SEEDS, "required_seeds": required_seeds} if is_too_few else {"conclusion": UNCLEAR}


def compute_effect_tables(study: Study, *tables: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Compute entries.csv and effects.csv from the `tables` runs, factions and balance."""
    entries = ENTRIES_TABLE.build_frame({"model": model} | study.models[model].levels for model in study.grid.model)
    sweep_names = pl.Series([study.models[model].sweep for model in study.grid.model], dtype=pl.String)
    effects = add_holm_correction(EFFECTS_TABLE.build_frame(_estimate_effects(study, _join_outcomes(study, *tables))))
    reversals = add_holm_correction(effects.select(p_value="reversal_p_value"))
    effects = effects.with_columns(reverses=reversals["p_holm"] < SIGNIFICANCE_LEVEL)
    required_starts = count_required_pairs(max(1, effects["p_value"].count()))
    rows = ({**row, **_draw_conclusion(row, required_starts)} for row in effects.iter_rows(named=True))
    return {"entries": entries.with_columns(sweep=sweep_names), "effects": EFFECTS_TABLE.build_frame(rows)}


_TABLES, _INPUTS = [ENTRIES_TABLE, EFFECTS_TABLE], ["study", "runs", "factions", "balance"]
EFFECTS = Measure("effects", compute_effect_tables, _TABLES, _INPUTS, is_applicable=_collect_sweeps)
