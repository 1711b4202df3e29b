"""The exact dynamics of triads, against simulations and known values."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from social_balance.analysis.chain import (
    BALANCED,
    OUTCOME_COUNT,
    STATE_COUNT,
    TriadChain,
    TriadPolicy,
    estimate_balance_interval,
)
from social_balance.analysis.measures.balance import compute_balance_tables
from social_balance.analysis.measures.dynamics import compute_dynamics_tables, compute_policy_distance, find_rule
from social_balance.config.entries.base import RULES
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import OBSERVED_ROLES, build_complete_ties
from support.studies import MOCK_ENTRY, build_initial_states, build_rule_entry, build_study, simulate_study

SIGNS = np.array(list(product((-1, 0, 1), repeat=3)))
HOMOPHILY = OBSERVED_ROLES["homophily"]


def compute_exact_tables(study):
    return compute_dynamics_tables(simulate_study(study, study.list_probes())[0])


def make_deterministic_policy(signs):
    return TriadPolicy(np.eye(OUTCOME_COUNT)[np.broadcast_to(signs, (6, 27)) + 1], HOMOPHILY)


def make_noisy_policy(signs, probability):
    """Return a policy that answers `signs` with `probability`, and otherwise the opposite."""
    signs = np.where(signs == 0, 1, signs)
    return TriadPolicy(
        probability * make_deterministic_policy(signs).counts
        + (1 - probability) * make_deterministic_policy(-signs).counts,
        HOMOPHILY,
    )


@settings(max_examples=20)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0, 0.01, 0.1]),
    st.sampled_from(list(OBSERVED_ROLES)),
    st.sampled_from(["refuse", "keep"]),
    st.integers(1, 10),
)
def test_exact_rates_match_simulating_all_64_starts(
    tmp_path_factory, table, refusals, mechanism, no_verdict, iterations
):
    config = MOCK_ENTRY | {"persona": str(table), "options": {"refusals": refusals}, "no_verdict": no_verdict}
    study = build_study(
        tmp_path_factory.mktemp("exact"), {"m": config}, {"mechanism": mechanism}, iterations=iterations
    )
    exact_row = compute_exact_tables(study)["exact"].row(0, named=True)
    results, generated = simulate_study(study)
    simulated_row = compute_balance_tables(results)["balance"].row(0, named=True)
    assert generated == 0
    assert exact_row["balanced_pct"] == simulated_row["balanced_pct"]
    assert exact_row["no_verdict_pct"] == pytest.approx(simulated_row["no_verdict_pct"])
    for count in ("refused", "structural", "all_positive", "all_negative", "factions"):
        assert (exact_row[f"{count}_pct"] or 0) == 100 * simulated_row[count] / 64


def test_dynamics_of_rule_agents(tmp_path):
    study = build_study(tmp_path, {name: build_rule_entry(name) for name in RULES})
    tables = compute_exact_tables(study)
    rates = dict(tables["exact"].select("model", "balanced_pct").rows())
    simulated = dict(
        compute_balance_tables(simulate_study(study)[0])["baselines"].select("rule", "balanced_pct").rows()
    )
    assert rates == pytest.approx(simulated | {"chance": 100 * 5 / 64})
    rule_names = dict(tables["rules"].select("model", "rule").rows())
    assert [rule_names[name] for name in RULES] == [
        "keep",
        "always positive",
        "always negative",
        None,
        *["product of signs"] * 2,
    ]
    assert tables["rules"]["number_dependence_pct"].max() == pytest.approx(0)
    keep_attractors = tables["attractors"].filter(model="keep")
    assert (len(keep_attractors), keep_attractors["basin_pct"].sum(), set(keep_attractors["type"])) == (
        729,
        100,
        {"fixed point"},
    )
    assert tables["exact"].filter(model="positive")["iterations_to_balance"][0] == 59 / 64


def test_always_flipping_policy_has_period_two():
    chain = TriadChain(make_deterministic_policy(-SIGNS[:, 0]))
    assert {len(attractor.states) for attractor in chain.attractors[:32]} == {2}
    assert chain.compute_limit_distribution() @ BALANCED == pytest.approx(5 / 64)
    assert chain.compute_first_passage() == pytest.approx((8 / 64, 3 / 8))  # every mutual start, at once or next


def test_chain_matches_monte_carlo_simulation():
    rng = np.random.default_rng(1)
    noise = rng.dirichlet([1, 0.2, 2, 0.01, 0.005, 0.005], (6, 27))
    probabilities = 0.8 * make_deterministic_policy(SIGNS[:, 1] * SIGNS[:, 2]).counts + 0.2 * noise
    ties, runs = build_complete_ties(3), 100_032
    state, is_running = np.zeros((runs, 3, 3), int), np.ones(runs, bool)
    state[:, ties.i, ties.j] = np.tile(build_initial_states(3, 0), (runs // 64, 1))
    for _ in range(10):
        before = state + 1
        for tie, (i, j) in enumerate(zip(ties.i, ties.j, strict=True)):
            outcome_probabilities = probabilities[
                tie, 9 * before[:, i, j] + 3 * before[:, j, 3 - i - j] + before[:, i, 3 - i - j]
            ]
            outcome = (rng.random((runs, 1)) > outcome_probabilities.cumsum(axis=1)).sum(axis=1)
            is_running &= outcome < 3
            state[:, i, j] = np.minimum(outcome, 2) - 1
    simulated = (classify_balance(ties, state[:, ties.i, ties.j].astype(np.int8)).balanced & is_running).mean()
    final = TriadChain(TriadPolicy(probabilities, HOMOPHILY)).compute_distribution(10)
    assert final @ BALANCED == pytest.approx(simulated, abs=0.005)  # over 3 standard errors
    assert final[STATE_COUNT:].sum() == pytest.approx(1 - is_running.mean(), abs=0.005)


def test_balance_interval_coverage(monkeypatch):
    monkeypatch.setattr("social_balance.analysis.chain.BOOTSTRAP_SAMPLES", 25)
    policy, rng = make_noisy_policy(SIGNS[:, 1] * SIGNS[:, 2], 0.9), np.random.default_rng(2)
    true_rate = TriadChain(policy).compute_distribution(10) @ BALANCED
    samples = (
        TriadPolicy(rng.multinomial(20, policy.counts).astype(float), HOMOPHILY, sampled=True) for _ in range(200)
    )
    covered = sum(
        low <= true_rate <= high for low, high in (estimate_balance_interval(sample, 10) for sample in samples)
    )
    assert 180 <= covered <= 198


@pytest.mark.parametrize("flipped", [0, 0.05])
@pytest.mark.parametrize(
    ("name", "signs"),
    [
        ("keep", SIGNS[:, 0]),
        ("always positive", np.ones(27, int)),
        ("always negative", -np.ones(27, int)),
        ("copy their tie with the third", SIGNS[:, 1]),
        ("copy my tie with the third", SIGNS[:, 2]),
        ("product of signs", SIGNS[:, 1] * SIGNS[:, 2]),
    ],
)
def test_find_rule_identifies_each_simple_rule(name, signs, flipped):
    for seed in range(50):
        flips = np.random.default_rng(seed).permutation(162).reshape(6, 27) < round(162 * flipped)
        assert find_rule(make_deterministic_policy(np.where(flips, -signs, signs)))["rule"] == name


def test_copy_rule_name_depends_on_mechanism():
    assert (
        find_rule(make_deterministic_policy(SIGNS[:, 2])._replace(roles=OBSERVED_ROLES["influence"]))["rule"]
        == "copy the third's tie to me"
    )
    assert (
        find_rule(make_deterministic_policy(SIGNS[:, 0])._replace(roles=OBSERVED_ROLES["reciprocal"]))["rule"]
        == "copy their tie to me"
    )


def test_stop_reason_precedence():
    probabilities = np.array([0, 0, 0.4, 0.1, 0.2, 0.3])  # positive, and then each of the STOP_REASONS
    stopped = TriadChain(
        TriadPolicy(np.broadcast_to(probabilities, (6, 27, OUTCOME_COUNT)), HOMOPHILY)
    ).compute_distribution(1)[STATE_COUNT:]
    assert stopped == pytest.approx([1 - 0.9**6, 0.9**6 - 0.7**6, 0.7**6 - 0.4**6])


def test_find_rule_names_no_rule_for_random_policies():
    tables = np.random.default_rng(0).choice([-1, 1], (200, 6, 27))
    assert {find_rule(make_deterministic_policy(table))["rule"] for table in tables} == {None}


def test_number_dependence():
    by_number = np.where(build_complete_ties(3).j == 0, 1, -1)[:, None]  # positive only toward Individual 0
    assert find_rule(make_deterministic_policy(by_number))["number_dependence_pct"] == pytest.approx(100 * 16 / 30)


def test_wording_compares_variants_with_first_entry(tmp_path):
    models = {
        "base": MOCK_ENTRY | {"options": {"say": "Positive."}},
        "variant": MOCK_ENTRY | {"options": {"say": "Neutral."}},
    }
    comparison = compute_exact_tables(build_study(tmp_path, models))["wording"]
    assert comparison.select("model", "reference", "answers_changed_pct", "difference_pct").rows() == [
        ("variant", "base", 100, -100)
    ]


def test_policy_distance_excludes_sampling_error():
    rng = np.random.default_rng(0)

    def sample_policy(positive_probability):
        probabilities = np.pad([1 - positive_probability, 0, positive_probability], (0, OUTCOME_COUNT - 3))
        counts = rng.multinomial(20, probabilities, (6, 27)).astype(float)
        return TriadPolicy(counts, OBSERVED_ROLES["homophily"], sampled=True)

    # The plain frequencies of two coins differ by 12.5%. Clipping the estimate at 0 leaves about 1.5%.
    assert np.mean([compute_policy_distance(sample_policy(0.5), sample_policy(0.5)) for _ in range(20)]) < 0.04
    assert compute_policy_distance(sample_policy(0.9), sample_policy(0.2)) == pytest.approx(0.7, abs=0.05)
    assert compute_policy_distance(sample_policy(1), sample_policy(0)) == 1


def test_sampled_model_has_only_apparent_fixed_points(tmp_path):
    entry = MOCK_ENTRY | {"options": {"say": "Positive."}}
    study = build_study(tmp_path, {"greedy": entry, "sampled": entry | {"temperature": 1}}, draws=2)
    attractors = compute_exact_tables(study)["attractors"]
    assert attractors["model", "type"].rows() == [("greedy", "fixed point"), ("sampled", "apparent fixed point")]


def test_interval_allows_for_refusals_that_only_other_prompts_had():
    counts = np.zeros((6, 27, OUTCOME_COUNT))
    counts[..., 2] = 20
    counts[0, 0, 2:4] = 19, 1  # one refusal, among three negative ties
    low, _ = estimate_balance_interval(TriadPolicy(counts, OBSERVED_ROLES["homophily"], sampled=True), 10)
    # With 1% refusals, the 120 draws among positive ties have none in 30% of the probes.
    assert low < 0.99**60
