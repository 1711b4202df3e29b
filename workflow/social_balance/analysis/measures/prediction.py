"""Scores each run's first iteration against the next observed wave of the network, beside four baselines."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import Results
from social_balance.analysis.differences import combine_bound_tests
from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, Floats, add_holm_correction, run_dyadic_t_test
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import PER_SETTING, Measure, Rows, Table, TableRow, define_columns
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.networks.starts.base import RunGroup, WaveTransition
from social_balance.networks.starts.from_file import FromWaves
from social_balance.networks.ties import ABSENT, Indices, Signs, Ties

PREDICTION_TABLE = Table(
    "prediction",
    {**PER_SETTING, "predictor": str, "wave": str}
    | {"ties": int, "correct": int, "changed": int, "changed_correct": int, "baseline": bool, "next_wave": str}
    | define_columns(int, "seed no_verdict formed ended flipped entered left"),
)
ACCURACY_TABLE = Table(
    "accuracy",
    {**PER_SETTING, "scored": str, "baseline": str, "ties": int, "people": int, "seeds": int, "no_verdict_pct": float}
    | define_columns(float, "correct_pct baseline_pct difference_pct ci_low_pct ci_high_pct p_holm p_value")
    | define_columns(float, "kappa baseline_kappa attainable_pct")
    | {"conclusion": str},
)

NO_CHANGE, CHANCE = "no change", "chance"
# The values of the `conclusion` column.
BETTER, WORSE, UNCLEAR, NO_RESULT = "better", "worse", "unclear", "no result"

_SIGNS = (-1, 0, 1)
_MAX_NO_VERDICT_SHARE = 0.5  # from this share of answers without a verdict, a model has no result


def _get_signs(ties: Ties, state: Signs, i: Indices, j: Indices) -> Signs:
    """Return the sign of each tie i -> j, or 0 where there is none."""
    indices = ties.find_indices(i, j)
    return np.where(indices == ABSENT, 0, state[indices]).astype(np.int8)


def _take_majority(ties: Ties, state: Signs, votes: Signs) -> Signs:
    """Return the sign of each tie's sum of `votes`, which has one sign per entry of `ties.third_agents`."""
    totals = np.bincount(ties.third_agents[0], votes, len(ties))
    return np.where(totals == 0, state, np.sign(totals)).astype(np.int8)


def _predict_by_heider(ties: Ties, state: Signs) -> Signs:
    """Each path i -> k -> j votes with the product of its signs."""
    tie, k = ties.third_agents
    votes = _get_signs(ties, state, ties.i[tie], k) * _get_signs(ties, state, k, ties.j[tie])
    return _take_majority(ties, state, votes)


def _predict_by_status(ties: Ties, state: Signs) -> Signs:
    """A positive tie points up in status and a negative one down. Each k whose status is between i's and j's votes."""
    tie, k = ties.third_agents
    steps = (ties.i[tie], k), (k, ties.j[tie])
    first, second = (np.sign(_get_signs(ties, state, a, b) - _get_signs(ties, state, b, a)) for a, b in steps)
    return _take_majority(ties, state, first * (first == second))


# The baselines. Each keeps a tie's sign where it has no evidence.
PREDICTORS: dict[str, Callable[[Ties, Signs], Signs]] = {
    NO_CHANGE: lambda ties, state: state,
    "reciprocity": lambda ties, state: np.where(ties.reverse == ABSENT, state, state[ties.reverse]),
    "heider": _predict_by_heider,
    "status": _predict_by_status,
}


class _Transition(NamedTuple):
    """The change from one wave to the next. Only the ties that both waves have are scored."""

    is_scored: NDArray[np.bool_]  # per tie of the run; the other arrays are per scored tie
    endpoints: Indices  # [2, tie]
    signs: Signs
    next_signs: Signs
    baselines: dict[str, Signs]  # the predictions, by name in PREDICTORS
    summary: TableRow  # the values of prediction.csv that do not depend on the predictor

    def count_correct(self, predictions: Floats | Signs) -> TableRow:
        is_correct, is_changed = predictions == self.next_signs, self.signs != self.next_signs
        return {**self.summary, "correct": is_correct.sum(), "changed_correct": is_correct[is_changed].sum()}


def _build_transition(group: RunGroup, wave: WaveTransition) -> _Transition:
    ties, (state,), (next_state,) = group.ties, group.states, wave.next_network.states
    next_indices = wave.next_network.ties.find_indices(ties.i, ties.j)
    is_scored = next_indices != ABSENT
    before, after = state[is_scored], next_state[next_indices[is_scored]]
    is_changed = before != after
    summary = {"wave": wave.name, "next_wave": wave.next_name, "ties": is_scored.sum(), "changed": is_changed.sum()}
    summary |= {"formed": np.count_nonzero(after[before == 0]), "ended": np.count_nonzero(before[after == 0])}
    summary |= {"flipped": (before * after < 0).sum(), "left": np.count_nonzero(state[~is_scored])}
    summary["entered"] = np.count_nonzero(next_state) - np.count_nonzero(after)
    baselines = {name: predict(ties, state)[is_scored] for name, predict in PREDICTORS.items()}
    return _Transition(is_scored, np.array([ties.i, ties.j])[:, is_scored], before, after, baselines, summary)


def _read_predictions(file: Path, transitions: Sequence[_Transition]) -> list[Floats]:
    """Return, per transition, the verdicts of iteration 1 before any event. A missing verdict is NaN."""
    verdicts = pl.scan_parquet(file, glob=False).filter(t=1).select("run", pl.col("sign").cast(float)).collect()
    runs = zip(verdicts.partition_by("run"), transitions, strict=True)
    return [run["sign"].to_numpy()[transition.is_scored] for run, transition in runs]


class _Score(NamedTuple):
    """A predictor's results per tie, as means over the seeds."""

    correct: Floats
    chance: Floats  # the probability of a correct sign if the predictions are shuffled among ties of one earlier sign

    def compute_kappa(self, mask: NDArray[np.bool_]) -> float | None:
        """Return Cohen's kappa for the ties in `mask`, or None if chance alone gets them all right."""
        correct, chance = self.correct[mask].mean(), self.chance[mask].mean()
        return (correct - chance) / (1 - chance) if chance < 1 else None


def _score_predictions(predictions: Floats | Signs, signs: Signs, next_signs: Signs) -> _Score:
    """Score `predictions` [seed, tie]. Chance is conditional on `signs`, so copying or reversing them is no skill."""
    chance = np.zeros(len(signs))
    for sign, next_sign in product(np.unique(signs), _SIGNS):
        chance[(signs == sign) & (next_signs == next_sign)] = (predictions[:, signs == sign] == next_sign).mean()
    return _Score((predictions == next_signs).mean(axis=0), chance)


def _test_difference(differences: Floats, missing: Floats, endpoints: Indices) -> TableRow:
    """Test `differences` per tie. The upper bound counts the `missing` share of each tie's verdicts as correct."""
    lows, highs = 100 * differences, 100 * (differences + missing)
    lower, upper = run_dyadic_t_test(lows, endpoints), run_dyadic_t_test(highs, endpoints)
    if not lower or not upper:
        return {}
    low, high, p_value = combine_bound_tests(lower, upper, lows.mean(), highs.mean())
    return {"ci_low_pct": max(low, -100), "ci_high_pct": min(high, 100), "p_value": p_value}


def _compare_with_baselines(
    transitions: Sequence[_Transition], predictions: Floats, can_be_neutral: bool
) -> Iterator[TableRow]:
    """Yield the rows of accuracy.csv for `predictions` [seed, tie]. Seeds add no people, so they are averaged."""
    fields = ("endpoints", "signs", "next_signs")
    endpoints, signs, next_signs = (np.hstack([getattr(item, field) for item in transitions]) for field in fields)
    model, missing = _score_predictions(predictions, signs, next_signs), np.isnan(predictions).mean(axis=0)
    baselines = {
        name: _score_predictions(np.hstack([item.baselines[name] for item in transitions])[None], signs, next_signs)
        for name in PREDICTORS
    }
    baselines[CHANCE] = _Score(model.chance, model.chance)
    attainable = np.where((next_signs != 0) | can_be_neutral, 1, model.correct)
    subsets = {"all": np.ones(len(signs), bool), "changed": signs != next_signs}
    subsets |= {} if next_signs.all() else {"signed": next_signs != 0}
    for (subset, mask), (name, baseline) in product(subsets.items(), baselines.items()):
        if not mask.any():
            continue
        row = {"scored": subset, "baseline": name, "ties": mask.sum(), "people": len(np.unique(endpoints[:, mask]))}
        row |= {"seeds": len(predictions), "no_verdict_pct": 100 * missing[mask].mean()}
        if missing.mean() >= _MAX_NO_VERDICT_SHARE:
            yield row | {"conclusion": NO_RESULT}
            continue
        differences = model.correct - baseline.correct
        if subset != "all":
            # Selecting ties by their next sign rewards any predictor that often changes ties or avoids the neutral
            # sign, so only the gains over chance are compared. A baseline that is below chance is replaced by chance.
            gains = baseline.correct - baseline.chance
            differences = model.correct - model.chance - (gains if gains[mask].mean() > 0 else 0)
        row |= {"correct_pct": 100 * model.correct[mask].mean(), "baseline_pct": 100 * baseline.correct[mask].mean()}
        row |= {"kappa": model.compute_kappa(mask), "baseline_kappa": baseline.compute_kappa(mask)}
        row |= {"attainable_pct": 100 * attainable[mask].mean(), "difference_pct": 100 * differences[mask].mean()}
        # "No change" is wrong on every changed tie by definition, so that comparison is not tested.
        is_tested = (name, subset) != (NO_CHANGE, "changed")
        yield {**row, **(_test_difference(differences[mask], missing[mask], endpoints[:, mask]) if is_tested else {})}


def _can_be_neutral(study: Study, setting: Setting, predictions: Floats) -> bool:
    """Return True if a prompt of `setting` offers the neutral sign or, for rules, if any of `predictions` is one."""
    entries = study.get_model_members(setting.model).values()
    for templates in (load_prompt_templates(entry.prompt, setting.interaction) for entry in entries):
        # A sentence that names the neutral sign without both others forbids it, as in the paper's Mistral prompt.
        sentences = re.split(r"[.?!\u3002\uff1f\uff01]", " ".join(templates.format_question(0).values()).lower())
        if any(all(templates.get_sign_word(sign).lower() in text for sign in _SIGNS) for text in sentences):
            return True
    return not entries and bool((predictions == 0).any())


def _add_conclusions(accuracy: pl.DataFrame) -> pl.DataFrame:
    direction = pl.when(pl.col("difference_pct") > 0).then(pl.lit(BETTER)).otherwise(pl.lit(WORSE))
    is_clear = pl.col("p_holm") < SIGNIFICANCE_LEVEL
    tested = pl.when(is_clear).then(direction).when(~is_clear).then(pl.lit(UNCLEAR))
    return add_holm_correction(accuracy).with_columns(pl.col("conclusion").fill_null(tested))


def _build_transitions(study: Study, size: str) -> list[_Transition]:
    initializer = study.get_initializer(size)
    waves = initializer.get_wave_transitions()
    return list(map(_build_transition, initializer.build_run_groups(0), waves, strict=True)) if waves else []


def compute_prediction_tables(results: Results) -> dict[str, Rows]:
    transitions_by_size = {size: _build_transitions(results.study, size) for size in map(str, results.study.grid.size)}
    scores, accuracy = [], []
    for setting, cells in results.group_distinct_cells().items():
        if not (transitions := transitions_by_size[setting.size]):
            continue
        key, predictions = setting._asdict(), [_read_predictions(results.files[cell], transitions) for cell in cells]
        for cell, cell_predictions in zip(cells, predictions, strict=True):
            row = cell._asdict() | {"predictor": setting.model, "baseline": False}
            for transition, signs in zip(transitions, cell_predictions, strict=True):
                counts = transition.count_correct(signs)
                scores.append({**row, **counts, "no_verdict": np.isnan(signs).sum()})
        for name in PREDICTORS:
            row = key | {"predictor": name, "baseline": True, "no_verdict": 0}
            scores += [{**row, **item.count_correct(item.baselines[name])} for item in transitions]
        verdicts = np.array(list(map(np.concatenate, predictions)))
        comparisons = _compare_with_baselines(transitions, verdicts, _can_be_neutral(results.study, setting, verdicts))
        accuracy += [{**key, **comparison} for comparison in comparisons]
    return {"prediction": scores, "accuracy": _add_conclusions(ACCURACY_TABLE.build_frame(accuracy))}


def _has_waves(study: Study) -> bool:
    return any(isinstance(study.get_initializer(size), FromWaves) for size in study.grid.size)


_TABLES = [PREDICTION_TABLE, ACCURACY_TABLE]
PREDICTION = Measure("prediction", compute_prediction_tables, _TABLES, is_applicable=_has_waves)
