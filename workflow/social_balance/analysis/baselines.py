"""What agents without a language model reach from a study's starts: rule agents, coins and random fixed rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import Results, list_triad_sizes
from social_balance.analysis.intervals import SIGNIFICANCE_LEVEL, Floats
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import SETTING, TableRow
from social_balance.config.entries.base import RULES, AgentConfig, RuleConfig
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.networks.balance import classify_balance
from social_balance.networks.starts.base import RunGroup
from social_balance.networks.ties import ABSENT, OBSERVED_ROLES, ObservationIndex, Signs, Ties
from social_balance.simulation.agents import RuleAgent

COIN, FIXED_RULES = "coin", "fixed random rules"  # the values of the `baseline` column of chance.csv
OUTCOMES = ("balanced", "structural", "all_positive", "all_negative", "factions")

_CHANCE_UPDATE_COUNT = 50_000  # per group of runs, to estimate the rate of the `chance` rule
_COIN_SAMPLE_COUNT = 4000
_MIN_RULE_COUNT, _MAX_RULE_COUNT = 40, 1000
_MAX_SIMULATED_AGENTS = 6
_MAX_RULE_RUNS = 128  # Fewer runs than the study's only widen the null distribution.
_MAX_RULE_OBSERVATIONS = 4_000_000  # per iteration, over all rules and runs


def _classify_outcomes(ties: Ties, states: Signs) -> NDArray[np.bool_]:
    """Return, as [outcome, state], whether each state has each of OUTCOMES."""
    flags = classify_balance(ties, states)
    return np.array([*flags, flags.balanced & ~flags.all_positive & ~flags.all_negative])


def _simulate_rule(rule: str, group: RunGroup, iterations: int, seed: int) -> Signs:
    """Return the final states that a rule agent reaches from the starts of `group`."""
    states = group.states
    if rule == "chance":  # Its result is independent of the start, so many one-step runs give a more precise rate.
        states, iterations = np.tile(states, (max(1, _CHANCE_UPDATE_COUNT // states.size), 1)), 1
    agent, rng = RuleAgent(rule, group.ties), np.random.default_rng([seed, group.ties.agent_count, 1, 1])
    for _ in range(iterations):
        previous, states = states, agent.compute_signs(states, range(len(group.ties)), rng)
        if np.array_equal(previous, states):  # A fixed point.
            break
    return states


def compute_baselines(results: Results) -> Iterator[TableRow]:
    """Yield the rows of baselines.csv: the outcomes of each rule agent from the study's starts, without events."""
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for size, seed in dict.fromkeys((cell.size, cell.seed) for cell in results.list_cells()):
        for group in results.study.get_initializer(size).build_run_groups(seed):
            for rule in RULES:
                flags = _classify_outcomes(group.ties, _simulate_rule(rule, group, results.study.iterations, seed))
                totals[size, rule].update(dict(zip(OUTCOMES, flags.sum(axis=1), strict=True)), runs=flags.shape[1])
    for (size, rule), counts in totals.items():
        yield {"size": size, "rule": rule, **counts, "balanced_pct": 100 * counts["balanced"] / counts["runs"]}


def use_exact_chance(study: Study, baselines: pl.DataFrame) -> pl.DataFrame:
    """Replace the triads' simulated `chance` rows by the exact ones.

    Coin tosses make the 64 states equally likely, so the exact result equals that of `keep` on all 64 starts.
    """
    kept = baselines.filter(pl.col("size").is_in(list_triad_sizes(study)), rule="keep")
    return baselines.update(kept.with_columns(rule=pl.lit("chance")), on=["size", "rule"])


def _hash_to_signs(keys: NDArray[np.uint64]) -> Signs:
    """Map each key to a pseudorandom sign: the top bit of SplitMix64's finalizer."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    return 1 - 2 * (((keys ^ keys >> 27) * 0x94D049BB133111EB) >> 63).astype(np.int8)


@lru_cache(16)
def _simulate_fixed_rules(
    ties: Ties, starts: bytes, roles: tuple[str, str, str], iterations: int, rule_count: int, ignores_labels: bool
) -> NDArray[np.intp]:
    """Return, as [outcome, rule], the count of runs from `starts` under rules that give each prompt a random sign.

    With `ignores_labels`, prompts that state the same signs in the same order share one.
    """
    observations, rng = ObservationIndex(ties, roles), np.random.default_rng(0)
    salts = rng.integers(2**64, size=(len(ties), rule_count, 1), dtype=np.uint64)
    weights = rng.integers(2**64, size=(len(observations.target_ties), 1, 1), dtype=np.uint64)
    if ignores_labels:
        first_paths = np.repeat(observations.offsets[:-1], np.diff(observations.offsets))
        salts, weights = salts[:1], weights[np.arange(len(weights)) - first_paths]
    has_direct_tie = (observations.direct_ties != ABSENT)[:, None, None]
    states = np.frombuffer(starts, np.int8).reshape(-1, 1, len(ties)).T  # indexed by [tie, rule, run]
    for _ in range(iterations):
        digits = (states + 1).astype(np.uint8)
        # A prompt's key is a random linear function of the signs that it states.
        paths = (3 * digits[observations.target_ties] + digits[observations.source_ties]) * weights
        sums = np.diff(np.cumulative_sum(paths, axis=0, include_initial=True)[observations.offsets], axis=0)
        states = _hash_to_signs(salts + sums + digits[observations.direct_ties] * has_direct_tie)
    flags = _classify_outcomes(ties, states.reshape(len(ties), -1).T)
    return np.asarray(flags.reshape(len(OUTCOMES), rule_count, -1).sum(axis=2))


def sample_fixed_rule_rates(
    groups: Sequence[RunGroup], mechanism: str, iterations: int, ignores_labels: bool = False
) -> Floats:
    """Return, as [outcome, rule], the rates that random fixed rules reach from the starts in `groups`."""
    starts: dict[Ties, bytes] = defaultdict(bytes)
    for group in groups:
        starts[group.ties] += group.states.tobytes()
    cost = sum(len(group.states) * (len(group.ties) + len(group.ties.third_agents[0])) for group in groups)
    rule_count = min(max(_MAX_RULE_OBSERVATIONS // cost, _MIN_RULE_COUNT), _MAX_RULE_COUNT)
    roles = OBSERVED_ROLES.get(mechanism, OBSERVED_ROLES["homophily"])
    counts = [_simulate_fixed_rules(*item, roles, iterations, rule_count, ignores_labels) for item in starts.items()]
    return np.asarray(np.sum(counts, axis=0) / sum(len(group.states) for group in groups))


def _compute_tail_means(samples: Floats) -> Floats:
    """Return, as [low or high, outcome], the means of the lowest and the highest 5% of `samples` [outcome, sample].

    Unlike quantiles, these limits remain valid for a mean over settings, however the settings depend on each other.
    """
    ordered, tail = np.sort(samples), round(SIGNIFICANCE_LEVEL * samples.shape[1])
    return np.array([ordered[:, :tail].mean(axis=1), ordered[:, -tail:].mean(axis=1)])


def _compute_label_blind_limits(groups: Sequence[RunGroup], mechanism: str, iterations: int) -> Floats:
    """Return, per outcome, the upper limit for rules that ignore the agents' labels. They form camps far more often.

    Many of them end as all friends or all enemies, which the headline names instead of calling it above chance. So
    they set a limit only for factions, and for structural balance where most of it is factions.
    """
    rates = dict(
        zip(OUTCOMES, sample_fixed_rule_rates(groups, mechanism, iterations, ignores_labels=True), strict=True)
    )
    is_counted = {"factions": True, "structural": rates["factions"] > rates["all_positive"]}
    return np.asarray(_compute_tail_means(np.array([rates[name] * is_counted.get(name, 0) for name in OUTCOMES]))[1])


def has_fixed_answers(config: AgentConfig) -> bool:
    """Return True if `config` may favor one answer to each prompt, as a model can at any temperature."""
    return config.deterministic or not isinstance(config, RuleConfig)


def compute_chance_rates(results: Results, rates: pl.DataFrame, baselines: pl.DataFrame) -> Iterator[TableRow]:
    """Yield the rows of chance.csv: for each setting in `rates`, the null distribution of each outcome's rate."""
    study, cells = results.study, results.group_distinct_cells()
    coins = {row["size"]: row for row in use_exact_chance(study, baselines).filter(rule="chance").to_dicts()}

    @cache
    def summarize_null(size: str, mechanism: str, seeds: tuple[int, ...], run_count: int, baseline: str) -> Floats:
        means = np.array([coins[size][outcome] / coins[size]["runs"] for outcome in OUTCOMES])
        hits = np.random.default_rng(0).binomial(run_count, means[:, None], (len(means), _COIN_SAMPLE_COUNT))
        low, high = _compute_tail_means(hits / run_count)
        # In a larger network where no coin reached balance, random rules reach it too rarely to simulate.
        is_small = len(study.get_initializer(size).get_agent_names()) <= _MAX_SIMULATED_AGENTS
        if baseline == FIXED_RULES and (is_small or means.any()):
            groups: list[RunGroup] = []
            for seed in seeds:
                if sum(len(group.states) for group in groups) < _MAX_RULE_RUNS:
                    groups += study.get_initializer(size).build_run_groups(seed)
            samples = sample_fixed_rule_rates(groups, mechanism, study.iterations)
            # With memory, talk or noise an agent is between a fixed rule and a coin, so the limits cover both.
            rule_low, rule_high = _compute_tail_means(samples)
            rule_high = np.maximum(rule_high, _compute_label_blind_limits(groups, mechanism, study.iterations))
            means, low, high = samples.mean(axis=1), np.minimum(low, rule_low), np.maximum(high, rule_high)
        return np.asarray(100 * np.array([means, low, high]).T)

    for *axes, run_count in rates.select(*SETTING, "independent_runs").iter_rows():
        setting = Setting(*axes)
        baseline = FIXED_RULES if any(map(has_fixed_answers, study.get_members(setting.model).values())) else COIN
        seeds = tuple(cell.seed for cell in cells[setting])
        null = summarize_null(setting.size, setting.mechanism, seeds, run_count, baseline)
        for outcome, (mean, low, high) in zip(OUTCOMES, null, strict=True):
            limits = {"mean_pct": mean, "low_pct": low, "high_pct": high}
            yield setting._asdict() | {"outcome": outcome, "baseline": baseline} | limits
