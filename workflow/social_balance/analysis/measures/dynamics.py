"""The exact dynamics of triads and the simple rule nearest to each model, from the probe files."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from social_balance.analysis import chain
from social_balance.analysis.cells import STOP_REASONS, Results, add_missing_columns, get_stop_reason_index
from social_balance.analysis.chain import BALANCED, SIGN_COUNT, STATE_COUNT, TriadChain, TriadPolicy
from social_balance.analysis.intervals import Floats, subtract_intervals
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.near_ties import flip_near_ties
from social_balance.analysis.table import PER_SETTING, Measure, Table, TableRow, define_columns
from social_balance.config.entries.base import AgentConfig, RuleConfig
from social_balance.config.entries.models import ModelConfig
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.exceptions import StudyError
from social_balance.networks.ties import OBSERVED_ROLES, SIGN_NAMES, SIGNS, Indices
from social_balance.simulation.agents import get_rule_roles
from social_balance.simulation.tasks import CONTROL_VARIATE_COLUMNS

_SIGNED_SITUATIONS = np.array(list(product((1, -1), repeat=3)))  # [situation, (first, theirs, yours)]
_SIGNED_INDICES = chain.encode_situation(_SIGNED_SITUATIONS)
_FIRST, _THEIRS, _YOURS = _SIGNED_SITUATIONS.T
_MIN_AGREEMENT = 0.8  # to name a rule; a fair coin reaches it with some rule about once in 20,000 settings

# The name of the rule that copies each tie. The agent is i, the other is j, and the third is k.
_COPY_RULE_NAMES = {
    "ij": "keep",
    "ji": "copy their tie to me",
    "jk": "copy their tie with the third",
    "kj": "copy the third's tie to them",
    "ik": "copy my tie with the third",
    "ki": "copy the third's tie to me",
}


EXACT_TABLE = Table(
    "exact",
    PER_SETTING
    | define_columns(float, "balanced_pct structural_pct all_positive_pct refused_pct ci_low_pct ci_high_pct")
    | {"draws": int}
    | define_columns(float, "limit_balanced_pct limit_refused_pct ever_balanced_pct iterations_to_balance")
    | define_columns(float, "all_negative_pct factions_pct cut_pct filtered_pct no_verdict_pct")
    | define_columns(float, "limit_cut_pct limit_filtered_pct")
    | {"near_ties": int, "near_tie_low_pct": float, "near_tie_high_pct": float},
)
ATTRACTORS_TABLE = Table(
    "attractors",
    {**PER_SETTING, "type": str, "period": int, "states": str}
    | define_columns(float, "basin_pct basin_all_states_pct balanced_pct all_positive_pct all_negative_pct"),
)
RULES_TABLE = Table(
    "rules",
    {**PER_SETTING, "rule": str, "nearest": str}
    | define_columns(float, "agreement_pct heider_pct davis_pct number_dependence_pct no_verdict_pct")
    | define_columns(float, "heider_coin_pct davis_coin_pct heider_constant_pct davis_constant_pct"),
)
SITUATIONS_TABLE = Table(
    "situations",
    {**PER_SETTING, "first": int, "theirs": int, "yours": int}
    | define_columns(float, "positive_pct negative_pct neutral_pct no_verdict_pct")
    | {"heider": str, "davis": str, "cut_pct": float, "filtered_pct": float, "shown": str, "least_probability": float},
)
WORDING_TABLE = Table(
    "wording",
    {**PER_SETTING, "reference": str}
    | define_columns(float, "answers_changed_pct reference_balanced_pct balanced_pct difference_pct")
    | define_columns(float, "reference_no_verdict_pct no_verdict_pct low_pct high_pct"),
)

_SITUATION_COLUMNS = ("first", "theirs", "yours")
_MAX_LISTED_STATES = 12
# The column `{name}_pct` is the probability of the states in the mask of that name.
_STATE_MASKS = {"balanced": BALANCED, "all_positive": chain.ALL_POSITIVE, "all_negative": chain.ALL_NEGATIVE}
_STOP_ATTRACTOR_TYPES = [{"refused": "refusal"}.get(reason, reason) for reason in STOP_REASONS]


def has_verdicts(policy: TriadPolicy) -> bool:
    return bool(policy.counts[:, _SIGNED_INDICES, :SIGN_COUNT].any())


def _compute_number_dependence(policy: TriadPolicy) -> float:
    """Return how much more often two answers to one situation differ when the agents' numbers differ."""
    probabilities = policy.probabilities[:, _SIGNED_INDICES]
    agreement = np.einsum("aso,bso->ab", probabilities, probabilities) / len(_SIGNED_INDICES)  # [tie, tie]
    within, between = agreement.diagonal().mean(), agreement[~np.eye(len(agreement), dtype=bool)].mean()
    if policy.sampled:  # Excludes the pairs of a draw with itself.
        within = (policy.draws * within - 1) / (policy.draws - 1)
    return max(0.0, float(within - between))


def _score_theories(probabilities: Floats) -> Floats:
    """Return the percentages of answers that Heider and Davis allow, given `probabilities` [signed situation, sign]."""
    situations, heider = np.arange(len(_SIGNED_INDICES)), _THEIRS * _YOURS
    agreement = probabilities[situations, heider + 1]
    # Davis's theory also allows an enemy's enemy to be an enemy.
    davis = agreement + ((_THEIRS < 0) & (_YOURS < 0)) * probabilities[situations, 1 - heider]
    return np.asarray(100 * np.mean([agreement, davis], axis=1))


def _score_with_baselines(probabilities: Floats) -> dict[str, float]:
    """Return each theory's score for `probabilities`, for a coin, and for the better of the two constant answers."""
    negative, _, positive = (_score_theories(np.tile(row, (len(_SIGNED_INDICES), 1))) for row in np.eye(SIGN_COUNT))
    scores = {"": _score_theories(probabilities), "_coin": (negative + positive) / 2}
    scores["_constant"] = np.maximum(negative, positive)
    return {
        f"{theory}{key}_pct": scores[key][index] for key in scores for index, theory in enumerate(("heider", "davis"))
    }


def compute_rule_agreements(policy: TriadPolicy) -> dict[str, float]:
    """Return, by simple rule, the fraction of the answers to prompts without a neutral tie that follow it."""
    probabilities = policy.probabilities[:, _SIGNED_INDICES].mean(axis=0)
    first, theirs, yours = (_COPY_RULE_NAMES[role] for role in policy.roles)
    rules: dict[str, np.ndarray | int] = {first: _FIRST, "always positive": 1, "always negative": -1}
    rules |= {"product of signs": _THEIRS * _YOURS, theirs: _THEIRS, yours: _YOURS}
    return {name: float(probabilities[range(len(_FIRST)), signs + 1].mean()) for name, signs in rules.items()}


def find_rule(policy: TriadPolicy) -> TableRow:
    """Return the policy's values for rules.csv: its agreement with simple rules, on prompts without a neutral tie."""
    if not has_verdicts(policy):
        return {"no_verdict_pct": 100}
    probabilities, agreement = policy.probabilities[:, _SIGNED_INDICES].mean(axis=0), compute_rule_agreements(policy)
    nearest = max(agreement, key=agreement.__getitem__)
    return {
        "no_verdict_pct": 100 * probabilities[:, SIGN_COUNT:].sum(axis=1).mean(),
        "rule": nearest if agreement[nearest] >= _MIN_AGREEMENT else None,
        "nearest": nearest if agreement[nearest] else None,
        "agreement_pct": 100 * agreement[nearest],
        **_score_with_baselines(probabilities),
        "number_dependence_pct": 100 * _compute_number_dependence(policy),
    }


def _leave_one_draw_out(policy: TriadPolicy, is_removed: bool) -> Floats:
    """Return each outcome's frequency without one draw: of that outcome if `is_removed`, and otherwise of another."""
    return (policy.counts - is_removed) / (policy.draws - 1) if policy.sampled else policy.probabilities


def compute_policy_distance(a: TriadPolicy, b: TriadPolicy) -> float:
    """Return the mean total variation distance: the fraction of answers that must change to turn `a` into `b`.

    Each pair of draws is scored by the direction in which the other draws differ. The mean is then near 0 for two
    samples of one policy, whose plain frequencies would differ by sampling error.
    """
    distances = sum(
        x.probabilities * (1 - y.probabilities) * np.sign(_leave_one_draw_out(x, True) - _leave_one_draw_out(y, False))
        for x, y in ((a, b), (b, a))
    )
    return max(0.0, float(np.asarray(distances)[:, _SIGNED_INDICES].sum(axis=-1).mean() / 2))


def _read_policy(rows: pl.LazyFrame, config: AgentConfig, mechanism: str) -> TriadPolicy:
    """Read the `rows` of the probe of the model that `config` describes."""
    rows = rows.sort("i", "j", *_SITUATION_COLUMNS, "draw")
    outcome = pl.coalesce(pl.col("sign") + 1, SIGN_COUNT + get_stop_reason_index())
    values = rows.select(outcome, pl.col(CONTROL_VARIATE_COLUMNS).fill_null(0)).collect().to_numpy()
    answers = values.reshape(len(chain.TRIAD_TIES), chain.SITUATION_COUNT, -1, values.shape[1]).astype(float)
    outcomes = np.eye(chain.OUTCOME_COUNT)[answers[..., 0].astype(int)]
    counts = outcomes.sum(axis=2)
    if isinstance(config, RuleConfig):  # A rule's probe enumerates its exact probabilities, so it is not a sample.
        return TriadPolicy(counts, get_rule_roles(config.name))
    assert isinstance(config, ModelConfig)
    adjusted = chain.apply_control_variate(outcomes, answers[..., 1:]) if config.temperature else None
    keeps_without_verdict = config.no_verdict == "keep"
    return TriadPolicy(counts, OBSERVED_ROLES[mechanism], not config.deterministic, keeps_without_verdict, adjusted)


def _describe_situations(policy: TriadPolicy, rows: pl.LazyFrame, config: AgentConfig) -> Iterator[TableRow]:
    """Yield, per situation, the percentage of each outcome and the sign that Heider's and Davis's theories predict."""
    min_probabilities = {}
    if isinstance(config, ModelConfig) and not config.temperature:
        minimums = rows.group_by(_SITUATION_COLUMNS).agg(pl.min("sign_probability")).collect()
        min_probabilities = {row[:-1]: row[-1] for row in minimums.rows()}
    for first, theirs, yours in product(SIGNS.values(), repeat=3):
        pcts = 100 * policy.probabilities[:, chain.encode_situation(np.array([first, theirs, yours]))].mean(axis=0)
        stop_pcts = dict(zip(STOP_REASONS, pcts[SIGN_COUNT:], strict=True))
        heider = SIGN_NAMES[theirs * yours] if theirs * yours else None
        row: dict[str, Any] = {"first": first, "theirs": theirs, "yours": yours, "shown": " ".join(policy.roles)}
        row |= {f"{name}_pct": pcts[sign + 1] for name, sign in SIGNS.items()}
        row |= {f"{reason}_pct": stop_pcts[reason] for reason in ("cut", "filtered")}
        row["least_probability"] = min_probabilities.get((first, theirs, yours))
        davis = "either" if theirs == yours == -1 else heider
        yield row | {"no_verdict_pct": sum(stop_pcts.values()), "heider": heider, "davis": davis}


def _compute_rates(policy: TriadPolicy, observed_chain: TriadChain, iterations: int) -> dict[str, Any]:
    """Return the policy's values for exact.csv.

    Rates after `iterations` use the best estimate. Long-run values use `observed_chain`, the chain of the counted
    verdicts: token probabilities are never exactly 0, so their chain has no fixed point.
    """
    best_chain = TriadChain(policy.best_estimate)
    final, limit = 100 * best_chain.compute_distribution(iterations), 100 * observed_chain.compute_limit_distribution()
    row: dict[str, Any] = {"draws": policy.draws if policy.sampled else None}
    row["no_verdict_pct"] = 100 * best_chain.compute_no_verdict_rate(iterations)
    for index, reason in enumerate(STOP_REASONS, STATE_COUNT):
        row |= {f"{reason}_pct": final[index], f"limit_{reason}_pct": limit[index]}
    # As in balance.csv, there is no rate if no update has a verdict or no run finishes.
    if not has_verdicts(policy):
        return row
    ever_balanced, mean_iterations = observed_chain.compute_first_passage()
    row |= {"ever_balanced_pct": 100 * ever_balanced, "iterations_to_balance": mean_iterations}
    if not final[:STATE_COUNT].any():
        return row
    if policy.sampled:
        low, high = chain.estimate_balance_interval(policy, iterations)
        row |= {"ci_low_pct": 100 * low, "ci_high_pct": 100 * high}
    row |= {f"{name}_pct": final @ mask for name, mask in _STATE_MASKS.items()}
    row["factions_pct"] = final @ (BALANCED & ~chain.ALL_POSITIVE & ~chain.ALL_NEGATIVE)
    return row | {"structural_pct": final @ chain.STRUCTURAL, "limit_balanced_pct": limit @ BALANCED}


def _measure_near_ties(policy: TriadPolicy, rows: pl.LazyFrame, iterations: int) -> TableRow:
    """Return the near-tie columns of exact.csv, which only a policy with one answer per prompt has."""
    if policy.draws > 1:
        return {}
    probabilities = rows.sort("i", "j", *_SITUATION_COLUMNS).select("sign_probability").collect().to_numpy()
    return flip_near_ties(policy, probabilities.reshape(policy.counts.shape[:2]), iterations)


def _format_states(states: list[int]) -> str:
    """Format each state as six characters: N for a negative tie, 0 for a neutral one and P for a positive one."""
    return " ".join("".join("N0P"[sign + 1] for sign in chain.STATES[state]) for state in states)


def _classify_attractor(triad_chain: TriadChain, states: Indices, is_sampled: bool) -> dict[str, Any]:
    """Return the `type`, `period` and `states` of the attractor that consists of `states`.

    No number of draws shows that a sampled model never leaves a state, so its fixed points and cycles are "apparent".
    """
    if states[0] >= STATE_COUNT:
        return {"type": _STOP_ATTRACTOR_TYPES[states[0] - STATE_COUNT]}
    if np.count_nonzero(triad_chain.matrix[states]) > len(states):
        return {"type": "random walk", "states": _format_states(states[:_MAX_LISTED_STATES].tolist())}
    cycle = [int(states[0])]
    while len(cycle) < len(states):
        cycle.append(int(triad_chain.matrix[cycle[-1]].argmax()))
    name = ("apparent " if is_sampled else "") + ("cycle" if len(cycle) > 1 else "fixed point")
    return {"type": name, "period": len(cycle), "states": _format_states(cycle)}


def _describe_attractors(policy: TriadPolicy, triad_chain: TriadChain) -> Iterator[TableRow]:
    if policy.keeps_without_verdict and not has_verdicts(policy):
        return  # Every state would be a fixed point, although the model chose none of them.
    for states, absorption, stationary in triad_chain.attractors:
        if absorption[:STATE_COUNT].any():
            row = {f"{name}_pct": 100 * (stationary @ mask[states]) for name, mask in _STATE_MASKS.items()}
            row["basin_pct"] = 100 * (chain.INITIAL @ absorption)
            row["basin_all_states_pct"] = 100 * absorption[:STATE_COUNT].mean()
            yield row | _classify_attractor(triad_chain, states, policy.sampled)


def _bound_difference(a: TableRow, b: TableRow) -> dict[str, Any]:
    """Return the difference of two rows of exact.csv, and the range that sampling error and stopped runs allow."""
    if a["balanced_pct"] is None or b["balanced_pct"] is None:
        return {}
    estimates = ((row["balanced_pct"], row["ci_low_pct"], row["ci_high_pct"]) for row in (a, b))
    low, high = subtract_intervals(*(values if None not in values else values[:1] * 3 for values in estimates))
    stopped_a, stopped_b = (sum(row[f"{reason}_pct"] for reason in STOP_REASONS) for row in (a, b))
    limits = {"low_pct": max(-100, low - stopped_b), "high_pct": min(100, high + stopped_a)}
    return {"difference_pct": a["balanced_pct"] - b["balanced_pct"], **limits}


def _compare_variants(study: Study, policies: dict[Setting, TriadPolicy], exact: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of wording.csv: each entry against the first in the grid that has the same engine and name."""
    references: dict[tuple[str, ...], Setting] = {}
    rows = []
    for setting, policy in policies.items():
        model = study.models[setting.model].model_dump(include={"engine", "name"}).values()
        if (reference := references.setdefault((*model, setting.interaction, setting.mechanism), setting)) != setting:
            row = setting._asdict() | {"reference": reference.model}
            row["answers_changed_pct"] = 100 * compute_policy_distance(policy, policies[reference])
            variant, first = (exact.filter(**key._asdict()).row(0, named=True) for key in (setting, reference))
            for column in ("balanced_pct", "no_verdict_pct"):
                row |= {column: variant[column], f"reference_{column}": first[column]}
            rows.append(row | _bound_difference(variant, first))
    return WORDING_TABLE.build_frame(rows)


def compute_dynamics_tables(probes: Results) -> dict[str, pl.DataFrame]:
    if not probes.files:
        raise StudyError("No model of this study has exact dynamics: memory, random order, events and mixes have none")
    study, policies = probes.study, {}
    rates, attractors, rules, situations = [], [], [], []
    for probe, file in probes.files.items():
        rows = add_missing_columns(pl.scan_parquet(file, glob=False), *CONTROL_VARIATE_COLUMNS)
        policies[probe.setting] = policy = _read_policy(rows, config := study.models[probe.model], probe.mechanism)
        triad_chain, key = TriadChain(policy), probe.setting._asdict()
        near_ties = _measure_near_ties(policy, rows, study.iterations)
        rates.append({**key, **_compute_rates(policy, triad_chain, study.iterations), **near_ties})
        attractors += [{**key, **row} for row in _describe_attractors(policy, triad_chain)]
        rules.append({**key, **find_rule(policy)})
        situations += [{**key, **row} for row in _describe_situations(policy, rows, config)]
    frames = {"exact": EXACT_TABLE.build_frame(rates), "attractors": ATTRACTORS_TABLE.build_frame(attractors)}
    frames |= {"rules": RULES_TABLE.build_frame(rules), "situations": SITUATIONS_TABLE.build_frame(situations)}
    return frames | {"wording": _compare_variants(study, policies, frames["exact"])}


_TABLES = [EXACT_TABLE, ATTRACTORS_TABLE, RULES_TABLE, SITUATIONS_TABLE, WORDING_TABLE]
DYNAMICS = Measure("dynamics", compute_dynamics_tables, _TABLES, inputs=["probes"], target="exact")
