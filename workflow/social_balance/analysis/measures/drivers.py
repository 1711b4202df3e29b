"""Reconstructs what an agent saw before each tie update, and fits logistic regressions of its verdicts on that."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import Results
from social_balance.analysis.intervals import Floats
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import PER_RUN, PER_SETTING, SETTING, Measure, Rows, Table, TableRow, define_columns
from social_balance.config.entries.base import TRIAD_RULES, RuleConfig
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting
from social_balance.networks.ties import ABSENT, OBSERVED_ROLES, SIGN_NAMES, Indices, ObservationIndex, Signs
from social_balance.simulation.agents import PromptedAgent, RuleAgent
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.history import History
from social_balance.simulation.updaters import draw_update_order

# Two-step paths, by the sign of i's tie with the third agent and then that of j's.
PATH_SIGNS = {"paths_pp": (1, 1), "paths_pn": (1, -1), "paths_np": (-1, 1), "paths_nn": (-1, -1)}

UPDATES_TABLE = Table(
    "updates",
    {**PER_RUN, "t": int, "i": int, "j": int, "kind": str, "verdict": int, "earlier": int, "reverse": int}
    | dict.fromkeys(PATH_SIGNS, int)
    | define_columns(int, "paths_neutral first_fact last_fact situation")
    | {"weight": float, "first_path": int, "last_path": int, "same_group": float},
)

MAX_UPDATES_PER_SETTING = 20_000  # a setting with more is sampled at random
_MAX_RULE_TIES = 10_000  # in a cell without a language model; a complete network of 100 agents has 9,900
_MISSING = 2  # the sentinel sign of a tie that does not exist, or of an answer without a verdict

# Each group of terms is also fitted alone. Of two terms with equal values, the full fit keeps the first.
_GROUP_NAMES = ("earlier", "reverse", "paths", "first_fact", "last_fact", "first_path", "last_path", "same_group")
TERM_GROUPS = {name: list(PATH_SIGNS) if name == "paths" else [name] for name in _GROUP_NAMES}
TERMS = [term for terms in TERM_GROUPS.values() for term in terms]

FITS_TABLE = Table(
    "fits",
    {**PER_SETTING, "kind": str, "updates": int, "situations": int}
    | define_columns(float, "no_verdict_pct constant_pct all_pct")
    | {f"{group}_pct": float for group in TERM_GROUPS}
    | define_columns(str, "best note"),
)
DRIVERS_TABLE = Table("drivers", PER_SETTING | {"kind": str, "term": str, "effect_pct": float, "note": str})

_MIN_SITUATIONS = 30
_FOLD_COUNT = 5
_MIN_GAIN_STANDARD_ERRORS = 2.5  # by which the best group's accuracy must exceed that of a constant prediction
_CONSTANT_NOTE = "never varies"


def has_update_features(study: Study, setting: Setting) -> bool:
    """Return True if the updates of `setting` are listed and fitted.

    The exact dynamics cover the 64 triads. A rule's drivers are known, so it is only fitted where that is cheap.
    """
    initializer = study.get_initializer(setting.size)
    if setting.mechanism not in OBSERVED_ROLES or initializer.is_all_triads:
        return False
    members = study.get_members(setting.model).values()
    if any(isinstance(member, RuleConfig) and member.name in TRIAD_RULES for member in members):
        return False  # These rules update a tie several times in one iteration, or not at all.
    if study.get_model_members(setting.model):
        return True
    return setting.size not in study.network_sweeps and initializer.count_updates() <= _MAX_RULE_TIES


class _UpdateBatch(NamedTuple):
    """Selected updates of a group of runs. The first three arrays are [run, t, tie], and the rest are per update."""

    states: Signs
    verdicts: Signs
    turn_indices: Indices | None  # each tie's position in its iteration, under `order: random`
    run: Indices
    t: Indices
    tie: Indices

    def get_visible_signs(self, ties: Indices, updates: Indices | slice = slice(None)) -> Signs:
        """Return the sign of each of `ties` at the time of the corresponding entry of `updates`."""
        run, t = self.run[updates], self.t[updates]
        signs = self.states[run, t - 1, ties]
        if self.turn_indices is not None:
            is_updated = self.turn_indices[run, t, ties] < self.turn_indices[run, t, self.tie[updates]]
            new_signs = self.verdicts[run, t, ties]
            signs = np.where(is_updated & (new_signs != _MISSING), new_signs, signs)
        return np.where(ties == ABSENT, _MISSING, signs).astype(np.int8)


def _find_fact_ties(
    observed: ObservationIndex, tie: Indices, order: Sequence[str], index: int, is_descending: bool
) -> Indices:
    """Return the tie in the first (`index` 0) or last (-1) fact of each update's prompt, or ABSENT if it has none."""
    is_their_tie = [fact for fact in order if fact != "tie"][index] == "their_tie"
    path_ties = np.append(observed.target_ties if is_their_tie else observed.source_ties, ABSENT)
    start, end = observed.offsets[tie], observed.offsets[tie + 1]
    path = end - 1 if bool(index) != is_descending else start
    direct, indirect = observed.direct_ties[tie], np.where(start < end, path_ties[path], ABSENT)
    preferred, fallback = (direct, indirect) if order[index] == "tie" else (indirect, direct)
    return np.where(preferred == ABSENT, fallback, preferred)


def _extract_features(batch: _UpdateBatch, agent: PromptedAgent | RuleAgent) -> dict[str, NDArray[np.integer]]:
    """Return the columns of updates.csv that describe the verdict and the ties shown."""
    if isinstance(agent, PromptedAgent):
        builder = agent.prompt_builder
        observed, order, is_descending = builder.observations, builder.get_fact_order(), builder.is_descending
    else:  # A rule agent has no prompt, so the paper's order of facts is assumed.
        observed, order, is_descending = agent.observations, ["tie", "their_tie", "your_tie"], False
    ties, tie, get_signs = observed.ties, batch.tie, batch.get_visible_signs
    path_counts = np.diff(observed.offsets)[tie]
    update = np.repeat(np.arange(len(tie)), path_counts)  # per path, the index of its update
    path = np.arange(len(update)) + (observed.offsets[tie] - (np.cumsum(path_counts) - path_counts))[update]
    yours, theirs = get_signs(observed.source_ties[path], update), get_signs(observed.target_ties[path], update)

    # A Zobrist hash of the facts: the sum of one random code per (agent, sign, sign), where a sign has four values.
    codes = np.random.default_rng(0).integers(2**63, size=(ties.agent_count, 4, 4), dtype=np.uint64)
    third_agent = (ties.i + ties.j)[observed.source_ties[path]] - ties.i[tie][update]
    fact_hash = codes[ties.j[tie], get_signs(observed.direct_ties[tie]), _MISSING]
    np.add.at(fact_hash, update, codes[third_agent, yours, theirs])

    path_masks = {name: (yours == a) & (theirs == b) for name, (a, b) in PATH_SIGNS.items()}
    path_masks["paths_neutral"] = yours * theirs == 0
    # The last element stands for the missing path of an update without third agents.
    products, path_ends = np.append(yours * theirs, np.int8(_MISSING)), np.cumsum(path_counts)
    end_products = [products[np.where(path_counts, index, -1)] for index in (path_ends - path_counts, path_ends - 1)]
    first_path, last_path = end_products[::-1] if is_descending else end_products
    return {
        "verdict": batch.verdicts[batch.run, batch.t, tie],
        "earlier": get_signs(tie),
        "reverse": get_signs(ties.reverse[tie]),
        **{name: np.bincount(update[mask], minlength=len(tie)) for name, mask in path_masks.items()},
        "first_fact": get_signs(_find_fact_ties(observed, tie, order, 0, is_descending)),
        "last_fact": get_signs(_find_fact_ties(observed, tie, order, -1, is_descending)),
        "situation": fact_hash,
        "first_path": first_path,
        "last_path": last_path,
    }


def _compare_attributes(history: History, batch: _UpdateBatch) -> Floats:
    """Return, per update, the mean over the attributes of 1 for equal values and -1 for others. NaN without any."""
    ties, t = history.population.ties, batch.t - 1
    matches = [item.codes[t, ties.i[batch.tie]] == item.codes[t, ties.j[batch.tie]] for item in history.attributes]
    return 2 * np.mean(matches, axis=0) - 1 if matches else np.full(len(t), np.nan)


def sample_updates(file: Path, cell: Cell, factory: SimulationFactory, fraction: float) -> Iterator[pl.DataFrame]:
    """Yield a random `fraction` of one cell's updates, as one frame per group of runs and model key."""
    cell_rows = pl.read_parquet(file, columns=["run", "t", "state", "sign"], glob=False)
    rng = np.random.default_rng(cell.seed)
    # A history that has not run yet already holds the agents, and each agent's model key at every t.
    for history in factory.create_simulation(cell).histories:
        shape, ties = history.states.shape, history.population.ties
        rows = cell_rows.filter((pl.col("run") - history.first_run).is_between(0, shape[0] - 1))
        run, t = rows.select(pl.col("run") - history.first_run, "t").to_numpy()[:: len(ties)].T
        signs, was_updated = np.zeros((2, *shape), np.int8), np.zeros(shape, bool)
        signs[:, run, t] = rows.select("state", "sign").fill_null(_MISSING).to_numpy().T.reshape(2, -1, len(ties))
        was_updated[run, t] = t[:, None] > 0
        turns = (draw_update_order(history, t).argsort(axis=1) for t in range(history.iterations + 1))
        turn_indices = np.stack(list(turns), axis=1) if history.population.is_sequential else None
        sample = np.array(np.nonzero(was_updated & (rng.random(shape, np.float32) < fraction)))
        model_indices = history.model_indices[sample[1], ties.i[sample[2]]]
        for index, (model_key, agent) in enumerate(history.population.agents_by_model.items()):
            batch = _UpdateBatch(signs[0], signs[1], turn_indices, *sample[:, model_indices == index])
            if len(batch.tie):
                keys = {"run": batch.run + history.first_run, "t": batch.t}
                keys |= {"i": ties.i[batch.tie], "j": ties.j[batch.tie]}
                constants = {name: pl.lit(value) for name, value in (cell._asdict() | {"kind": model_key}).items()}
                features = _extract_features(batch, agent) | {"same_group": _compare_attributes(history, batch)}
                yield pl.DataFrame({**keys, **features}, nan_to_null=True).with_columns(**constants)


def iter_update_frames(results: Results) -> Iterator[pl.DataFrame]:
    """Yield the rows of updates.csv, as one frame per setting."""
    study, factory = results.study, SimulationFactory(results.study)
    sign_columns = "verdict", "earlier", "reverse", "first_fact", "last_fact", "first_path", "last_path"
    signs = pl.col(sign_columns).replace(_MISSING, None)
    for setting, cells in results.group_distinct_cells().items():
        if not has_update_features(study, setting):
            continue
        update_count = study.get_initializer(setting.size).count_updates() * study.iterations * len(cells)
        fraction = min(1, MAX_UPDATES_PER_SETTING / update_count)
        if chunks := [item for cell in cells for item in sample_updates(results.files[cell], cell, factory, fraction)]:
            situation_id = pl.struct("kind", "situation", "same_group").rank("dense")
            updates = pl.concat(chunks).with_columns(signs, situation=situation_id, weight=1 / fraction)
            yield UPDATES_TABLE.build_frame(updates.sort("seed", "run", "t", "i", "j"))


def _fit_classifier(features: Floats, verdicts: Floats, classes: Floats) -> Callable[[Floats], Floats]:
    """Fit a logistic regression. Return a function from rows of features to the probability of each of `classes`."""
    from sklearn.linear_model import LogisticRegression

    one_hot = classes == verdicts[:, None]
    if not features.size or one_hot.any(axis=0).sum() == 1:
        return lambda rows: np.tile(one_hot.mean(axis=0), (len(rows), 1))
    # A deterministic model's verdicts are often perfectly separable. The default L2 penalty keeps the weights finite.
    model = LogisticRegression(solver="newton-cholesky").fit(features, verdicts)
    return lambda rows: model.predict_proba(rows) @ (model.classes_[:, None] == classes)


def _compute_held_out_pct(situations: pl.DataFrame, terms: Sequence[str]) -> float:
    """Return the cross-validated accuracy of a fit on `terms`, in percent."""
    features, verdicts = situations.select("verdict", *terms).to_numpy()[:, 1:], situations["verdict"].to_numpy()
    classes, folds, correct_count = np.unique(verdicts), situations["fold"].to_numpy(), 0
    for is_test in np.unique(folds)[:, None] == folds:
        probabilities = _fit_classifier(features[~is_test], verdicts[~is_test], classes)(features[is_test])
        correct_count += (classes[probabilities.argmax(axis=1)] == verdicts[is_test]).sum()
    return 100 * correct_count / len(verdicts)


def _compute_marginal_effects(situations: pl.DataFrame, terms: Sequence[str]) -> dict[str, float]:
    """Return each term's mean effect on the probability of a positive verdict, in points. Neutral counts as half."""
    features, verdicts = situations.select(terms).to_numpy(), situations["verdict"].to_numpy()
    classes, effects = np.unique(verdicts), {}
    predict = _fit_classifier(features, verdicts, classes)
    for index, term in enumerate(terms):
        # A sign moves from -1 to 1, which is about two standard deviations, so a path count moves by two as well.
        center, step = (features[:, index], features[:, index].std()) if term in PATH_SIGNS else (0, 1)
        low, high = features.copy(), features.copy()
        low[:, index], high[:, index] = center - step, center + step
        effects[term] = 100 * float(((predict(high) - predict(low)) @ classes).mean()) / 2
    return effects


def _select_situations(updates: pl.DataFrame) -> pl.DataFrame:
    """Return the first verdict in each distinct situation. All situations of one pair of agents share a fold."""
    distinct = updates.drop_nulls("verdict").unique("situation", keep="first", maintain_order=True)
    pair_id = pl.struct(low=pl.min_horizontal("i", "j"), high=pl.max_horizontal("i", "j")).rank("dense")
    return distinct.select(pl.col("verdict", *TERMS).fill_null(0).cast(float), fold=pair_id % _FOLD_COUNT)


def _find_redundant_terms(situations: pl.DataFrame) -> dict[str, str]:
    """Return a note for each term that is constant or equals an earlier term."""
    notes = {}
    for index, term in enumerate(TERMS):
        if situations[term].n_unique() == 1:
            notes[term] = _CONSTANT_NOTE
        elif duplicates := [other for other in TERMS[:index] if situations[other].equals(situations[term])]:
            notes[term] = f"same as {duplicates[0]}"
    return notes


def fit_verdicts(updates: pl.DataFrame) -> tuple[TableRow, list[TableRow]]:
    """Return the row of fits.csv and the rows of drivers.csv, for the updates of one model key in one setting."""
    situations = _select_situations(updates)
    fit: dict[str, Any] = {"updates": len(updates), "situations": len(situations)}
    fit["no_verdict_pct"] = 100 * updates["verdict"].null_count() / len(updates) if len(updates) else None
    if len(situations) < _MIN_SITUATIONS or situations["fold"].n_unique() == 1:
        return fit | {"note": "too few situations" if len(situations) else "no verdict"}, []
    if situations["verdict"].n_unique() == 1:
        return fit | {"note": f"always {SIGN_NAMES[int(situations['verdict'][0])]}"}, []
    notes = _find_redundant_terms(situations)
    terms = [term for term in TERMS if term not in notes]
    groups = {name: group for name, group in TERM_GROUPS.items() if set(map(notes.get, group)) != {_CONSTANT_NOTE}}
    accuracy = {name: _compute_held_out_pct(situations, group) for name, group in groups.items()}
    # The constant prediction is not cross-validated: a fold's majority is anticorrelated with that of the other folds.
    constant_pct = 100 * int(situations["verdict"].unique_counts().sort()[-1]) / len(situations)
    standard_error = (constant_pct * (100 - constant_pct) / len(situations)) ** 0.5
    threshold = constant_pct + _MIN_GAIN_STANDARD_ERRORS * standard_error
    fit |= {f"{name}_pct": value for name, value in accuracy.items()}
    fit |= {"constant_pct": constant_pct, "all_pct": _compute_held_out_pct(situations, terms)}
    fit["best"] = max((name for name in accuracy if accuracy[name] > threshold), key=accuracy.__getitem__, default=None)
    effects = _compute_marginal_effects(situations, terms) if terms else {}
    listed = [term for term in TERMS if term != "same_group" or updates[term].count()]
    return fit, [{"term": term, "effect_pct": effects.get(term), "note": notes.get(term)} for term in listed]


def compute_driver_tables(results: Results) -> dict[str, Rows]:
    fits, drivers = [], []
    for updates in (group for chunk in iter_update_frames(results) for group in chunk.partition_by("kind")):
        key, (fit, effects) = updates.select(*SETTING, "kind").row(0, named=True), fit_verdicts(updates)
        fits.append({**key, **fit})
        drivers += [{**key, **effect} for effect in effects]
    # The updates are computed again while they are written, so that only one setting's are in memory at a time.
    return {"updates": iter_update_frames(results), "fits": fits, "drivers": drivers}


def _has_updates(study: Study) -> bool:
    return any(has_update_features(study, setting) for setting in study.list_settings())


_TABLES = [UPDATES_TABLE, FITS_TABLE, DRIVERS_TABLE]
DRIVERS = Measure("drivers", compute_driver_tables, _TABLES, target="drivers", is_applicable=_has_updates)
