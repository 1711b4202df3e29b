"""Decides, from the validation that each fit recorded, whether a surrogate can stand for its model."""

import json
from collections.abc import Iterator
from typing import Any

from social_balance.analysis import intervals
from social_balance.analysis.cells import Results
from social_balance.analysis.table import PER_SETTING, SETTING, Measure, Table, TableRow, define_columns
from social_balance.config.entries.surrogate import list_surrogates
from social_balance.config.work_items import Setting
from social_balance.simulation.surrogate.fit import RUN_MEASURES
from social_balance.simulation.surrogate.task import VALIDATION_KEY

MAX_RUN_DIFFERENCE_PCT = 15  # in each of RUN_MEASURES
_MIN_FINISHED_RUNS = 3

NO_VERDICT, NO_BETTER = "the model gave no verdict", "no better than the baseline"
TOO_FEW_VERDICTS = "too few held-out verdicts differ from the baseline's"
TOO_FEW_RUNS, RUNS_DISAGREE = "too few real runs finished", "its runs disagree with the model's"

SURROGATES_TABLE = Table(
    "surrogates",
    PER_SETTING
    | define_columns(str, "kind imitates")
    | define_columns(int, "stored asked fitted group_agents prompt_agents held_out verdicts")
    | define_columns(float, "agreement_pct ci_low_pct ci_high_pct baseline_pct p_value")
    | define_columns(int, "run_agents runs finished_runs")
    | {f"{name}_{source}_pct": float for name in RUN_MEASURES for source in ("model", "surrogate")}
    | {"valid": bool, "note": str},
)


def assess_validation(validation: dict[str, Any]) -> TableRow:
    """Return the columns of surrogates.csv from `stored` on. `note` names the first test that the surrogate fails."""
    row = {name: value for name, value in validation.items() if name in SURROGATES_TABLE.columns}
    if not (count := validation["verdicts"]):
        return row | {"valid": False, "note": NO_VERDICT}
    right, majority_right, both_right = (validation[name] for name in ("right", "majority_right", "both_right"))
    low, high = intervals.compute_wilson_interval(right, count)
    row |= {"agreement_pct": 100 * right / count, "ci_low_pct": 100 * low, "ci_high_pct": 100 * high}
    row["baseline_pct"] = 100 * majority_right / count
    row["p_value"] = intervals.compute_mcnemar_p_value(right - both_right, majority_right - both_right)
    for source, shares in validation.get("shares", {}).items():
        row |= {f"{name}_{source}_pct": 100 * share for name, share in shares.items()}
    min_p_value = intervals.compute_mcnemar_p_value(count - majority_right, 0)  # that of a surrogate without errors
    if right > majority_right and min_p_value >= intervals.SIGNIFICANCE_LEVEL:
        return row | {"valid": False, "note": TOO_FEW_VERDICTS}
    if right <= majority_right or row["p_value"] >= intervals.SIGNIFICANCE_LEVEL:
        return row | {"valid": False, "note": NO_BETTER}
    if validation["finished_runs"] < _MIN_FINISHED_RUNS:
        return row | {"valid": False, "note": TOO_FEW_RUNS}
    difference = max(abs(row[f"{name}_model_pct"] - row[f"{name}_surrogate_pct"]) for name in RUN_MEASURES)
    return row | ({"valid": False, "note": RUNS_DISAGREE} if difference > MAX_RUN_DIFFERENCE_PCT else {"valid": True})


def iter_surrogate_rows(results: Results) -> Iterator[TableRow]:
    from pyarrow.parquet import read_metadata

    imitated = list_surrogates(results.study)
    for setting, files in results.group_files_by_setting().items():
        validations = json.loads(read_metadata(files[0]).metadata.get(VALIDATION_KEY.encode(), "{}"))
        for model_key, validation in validations.items():
            keys = setting._asdict() | {"kind": model_key, "imitates": imitated[model_key]}
            yield {**keys, **assess_validation(validation)}


def list_invalid_settings(inputs: Any) -> set[Setting]:
    """Return the settings that have a surrogate which failed its validation. `inputs` is the registry's `Inputs`."""
    rows = inputs["surrogates"].filter(valid=False).select(SETTING).rows() if list_surrogates(inputs["study"]) else []
    return {Setting(*row) for row in rows}


SURROGATES = Measure(
    "surrogates",
    lambda results: {"surrogates": iter_surrogate_rows(results)},
    [SURROGATES_TABLE],
    is_applicable=list_surrogates,
)
