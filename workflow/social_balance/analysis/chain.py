"""A triad as a Markov chain over its 729 states, plus one absorbing state per stop reason.

At temperature 0 every probability is 0 or 1, and the same code gives the exact transition map.
"""

from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis.cells import STOP_REASONS
from social_balance.analysis.intervals import Z_SCORE, Floats
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import TRIAD_SIZE, Indices, ObservationIndex, build_complete_ties

TRIAD_TIES = build_complete_ties(TRIAD_SIZE)
# The outcomes of an update are the signs, at index sign + 1, followed by the STOP_REASONS.
_SIGNS = (-1, 0, 1)
SIGN_COUNT = len(_SIGNS)
OUTCOME_COUNT = SIGN_COUNT + len(STOP_REASONS)
SITUATION_COUNT = SIGN_COUNT**3  # a situation is the three signs that a prompt shows

# The chain's states are STATES, followed by the STOP_REASONS.
STATES = np.array(list(product(_SIGNS, repeat=len(TRIAD_TIES))), np.int8)
STATE_COUNT = len(STATES)
_STOP_PADDING = (0, len(STOP_REASONS))
BALANCED, STRUCTURAL, ALL_POSITIVE, ALL_NEGATIVE = np.pad(classify_balance(TRIAD_TIES, STATES), ((0, 0), _STOP_PADDING))
INITIAL = np.pad(STATES.all(axis=1), _STOP_PADDING) / 2 ** len(TRIAD_TIES)  # uniform over the 64 signed states

BOOTSTRAP_SAMPLES = 100
# By the rule of three, an outcome that was not seen in n draws may still have probability 3/n. These 3 pseudo-counts
# are spread over the prompts, for each sign and for any other outcome that some prompt without a neutral tie had.
_UNSEEN_PSEUDO_COUNT = 3
_IS_SIGNED_OUTCOME = np.pad(np.array(_SIGNS) != 0, _STOP_PADDING)
_IS_SIGNED_SITUATION = np.array(list(product(_SIGNS, repeat=3))).all(axis=1)
_SIGNED_PROMPT_COUNT = 48
_ODDS_SMOOTHING = 0.02  # added to both sides of the odds, to keep them finite at rates of 0 and 1


def encode_situation(signs: NDArray[np.integer]) -> Indices:
    """Return the index, from 0 to 26, of each triple of signs."""
    return np.asarray((signs + 1) @ [9, 3, 1], np.intp)


@cache
def _get_prompt_indices(roles: tuple[str, str, str]) -> Indices:
    """Return, as [tie, state], which of the 162 prompts updates the tie in that state."""
    observed_ties = map(ObservationIndex(TRIAD_TIES, roles).get_observed_ties, range(len(TRIAD_TIES)))
    return encode_situation(STATES[:, list(observed_ties)]).T + SITUATION_COUNT * np.arange(len(TRIAD_TIES))[:, None]


class TriadPolicy(NamedTuple):
    """A model's answers to every triad prompt, which determine the triad's dynamics."""

    counts: Floats  # [tie, situation, outcome]: how often each outcome occurred
    roles: tuple[str, str, str]  # the ties that make up a situation, such as ("ij", "jk", "ik")
    sampled: bool = False  # whether `counts` are random draws rather than exact probabilities
    keeps_without_verdict: bool = False  # whether an answer without a verdict leaves the tie unchanged
    adjusted_outcomes: Floats | None = None  # [tie, situation, draw, outcome]: the result of `apply_control_variate`

    @property
    def draws(self) -> int:
        return int(self.counts[0, 0].sum().round())

    @property
    def probabilities(self) -> Floats:
        return np.asarray(self.counts / self.counts.sum(axis=-1, keepdims=True))

    @property
    def best_estimate(self) -> TriadPolicy:
        """This policy with `counts` taken from `adjusted_outcomes`, if it has them."""
        adjusted = self.adjusted_outcomes
        return self if adjusted is None else self._replace(counts=adjusted.sum(axis=2).clip(0))

    def resample_counts(self, rng: np.random.Generator) -> Floats:
        """Return the counts of one bootstrap sample."""
        if self.adjusted_outcomes is None:
            return rng.multinomial(self.draws, self.probabilities).astype(float)
        # Resampling n - 1 of n draws corrects the bootstrap's underestimate of the variance at small n.
        *prompt_shape, draws, _ = self.adjusted_outcomes.shape
        weights = rng.multinomial(draws - 1, np.full(draws, 1 / draws), prompt_shape)
        return np.asarray(np.einsum("tsd,tsdo->tso", weights, self.adjusted_outcomes).clip(0))


class Attractor(NamedTuple):
    """A closed communicating class of the chain."""

    states: Indices
    absorption: Floats  # per state of the chain, the probability of ending in this attractor
    stationary: Floats  # the stationary distribution over `states`


class TriadChain:
    """The Markov chain of a triad whose agents all follow `policy`. Runs start from the distribution INITIAL."""

    def __init__(self, policy: TriadPolicy) -> None:
        outcomes = np.take(policy.probabilities.reshape(-1, OUTCOME_COUNT).T, _get_prompt_indices(policy.roles), axis=1)
        signs, stops = outcomes[:SIGN_COUNT], outcomes[SIGN_COUNT:]  # [sign or stop reason, tie, state]
        self._roles, self._no_verdict = policy.roles, stops.sum(axis=0)
        if policy.keeps_without_verdict:
            signs = signs + self._no_verdict * np.eye(SIGN_COUNT)[:, STATES.T + 1]
            stops = np.zeros_like(stops)
        self._stops_by_tie = stops
        # Ties are updated independently, so a transition factors into the first three and the last three ties.
        halves = signs.swapaxes(0, 1).reshape(2, 3, SIGN_COUNT, -1)
        self._factors = [(a[:, None, None] * b[:, None] * c).reshape(27, -1) for a, b, c in halves]

    @cached_property
    def _stop_probabilities(self) -> Floats:
        """[stop reason, state]. As in a simulated run, the first of the STOP_REASONS that any tie meets applies."""
        survival = (1 - self._stops_by_tie.cumsum(axis=0)).clip(0).prod(axis=1)
        return np.asarray(np.diff(1 - survival, axis=0, prepend=0))

    def _propagate_states(self, iterations: int) -> Floats:
        """Return, as [t, state], the probability that a run has not stopped and is in that state."""
        (first, last), history = self._factors, [INITIAL[:STATE_COUNT]]
        for _ in range(iterations):
            history.append(((first * history[-1]) @ last.T).ravel())
        return np.array(history)

    def compute_distribution(self, iterations: int) -> Floats:
        """Return the distribution over the chain's states after `iterations`."""
        history = self._propagate_states(iterations)
        return np.append(history[-1], self._stop_probabilities @ history[:-1].sum(axis=0))

    def compute_balance_rate(self, iterations: int) -> float:
        return float(self._propagate_states(iterations)[-1] @ BALANCED[:STATE_COUNT])

    def compute_no_verdict_rate(self, iterations: int) -> float:
        """Return the fraction of the updates in `iterations` that have no verdict."""
        visits = self._propagate_states(iterations)[:-1].sum(axis=0)
        return float(np.average(self._no_verdict.mean(axis=0), weights=visits))

    def compute_prompt_shares(self, iterations: int) -> Floats:
        """Return, as [tie, situation], the fraction of the updates in `iterations` that each prompt makes."""
        indices, visits = _get_prompt_indices(self._roles), self._propagate_states(iterations)[:-1].sum(axis=0)
        uses = np.bincount(indices.ravel(), np.tile(visits, len(indices)))
        return np.asarray(uses / uses.sum()).reshape(len(indices), SITUATION_COUNT)

    @cached_property
    def matrix(self) -> Floats:
        """The transition matrix, as [from, to]."""
        (first, last), matrix = self._factors, np.eye(len(INITIAL))
        matrix[:STATE_COUNT, :STATE_COUNT] = (first[:, None] * last).reshape(STATE_COUNT, STATE_COUNT).T
        matrix[:STATE_COUNT, STATE_COUNT:] = self._stop_probabilities.T
        return matrix

    def _sum_rewards(self, mask: NDArray[np.bool_], rewards: Floats) -> Floats:
        """Return, per state in `mask`, the expected sum of `rewards` until the chain leaves `mask`."""
        return np.asarray(np.linalg.solve(np.eye(mask.sum()) - self.matrix[np.ix_(mask, mask)], rewards), float)

    @cached_property
    def attractors(self) -> list[Attractor]:
        """All attractors, by descending absorption probability."""
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(edges := self.matrix > 0, connection="strong")
        source, target = np.nonzero(edges)
        closed_labels = np.setdiff1d(np.arange(count), labels[source[labels[source] != labels[target]]])
        absorption = (labels[:, None] == closed_labels).astype(float)
        is_transient = ~absorption.any(axis=1)
        absorption[is_transient] = self._sum_rewards(is_transient, self.matrix[is_transient] @ absorption)
        attractors = []
        for index, states in enumerate(np.flatnonzero(labels == label) for label in closed_labels):
            equations = self.matrix[np.ix_(states, states)].T - np.eye(len(states))
            equations[0] = 1  # One balance equation is redundant, and is replaced by the normalization.
            stationary = np.linalg.solve(equations, np.eye(len(states))[0])
            attractors.append(Attractor(states, absorption[:, index], stationary))
        return sorted(attractors, key=lambda item: (-round(INITIAL @ item.absorption, 12), item.states[0]))

    def compute_limit_distribution(self) -> Floats:
        """Return the long-run fraction of time in each state."""
        distribution = np.zeros(len(INITIAL))
        for states, absorption, stationary in self.attractors:
            distribution[states] = (INITIAL @ absorption) * stationary
        return distribution

    def compute_first_passage(self) -> tuple[float, float]:
        """Return the probability of ever reaching a balanced state, and the mean iterations until then if it does."""
        from scipy.sparse.csgraph import breadth_first_order

        # An extra node has an edge to every balanced state, so that one search finds all their predecessors.
        reversed_edges = np.pad(self.matrix.T > 0, (0, 1))
        reversed_edges[-1, :-1] = BALANCED
        can_reach = np.isin(np.arange(len(INITIAL)), breadth_first_order(reversed_edges, len(INITIAL))[0]) & ~BALANCED
        arrival = self._sum_rewards(can_reach, self.matrix[can_reach] @ BALANCED)
        probability = float(INITIAL @ BALANCED + INITIAL[can_reach] @ arrival)
        return probability, float(INITIAL[can_reach] @ self._sum_rewards(can_reach, arrival)) / probability


def _compute_log_odds(rates: list[float]) -> Floats:
    return np.asarray(np.log((np.array(rates) + _ODDS_SMOOTHING) / (1 - np.array(rates) + _ODDS_SMOOTHING)))


def estimate_balance_interval(policy: TriadPolicy, iterations: int) -> tuple[float, float]:
    """Return a 95% interval for the balance rate of a sampled `policy`.

    The rate is not linear in the outcome probabilities, so its estimate is biased. A bootstrap measures the bias and
    the variance. It cannot produce an outcome that was never drawn, so the interval also covers the one around the
    rate with pseudo-counts for such outcomes.
    """
    rng, counts, adjusted = np.random.default_rng(0), policy.best_estimate.counts, policy.adjusted_outcomes

    def compute_rate(sample_counts: Floats) -> float:
        return TriadChain(policy._replace(counts=sample_counts)).compute_balance_rate(iterations)

    # An unseen outcome matters most in the prompts that the runs use most.
    weights = (policy.counts == 0) * TriadChain(policy).compute_prompt_shares(iterations)[..., None]
    other_weights = weights * (policy.counts[:, _IS_SIGNED_SITUATION].any(axis=(0, 1)) & ~_IS_SIGNED_OUTCOME)
    if adjusted is not None:  # Token probabilities depend on the text before the sign, and a rare one may reverse them.
        weights = (adjusted.max(axis=2) < 1 / 2) / _SIGNED_PROMPT_COUNT
    additions = (0, weights * _IS_SIGNED_OUTCOME, other_weights)
    estimates = [compute_rate(counts + _UNSEEN_PSEUDO_COUNT * addition) for addition in additions]
    # A rate's variance shrinks toward 0 and 1, but is roughly constant in log odds.
    bootstrap = _compute_log_odds([compute_rate(policy.resample_counts(rng)) for _ in range(BOOTSTRAP_SAMPLES)])
    centers = _compute_log_odds(estimates) + _compute_log_odds(estimates[:1]) - bootstrap.mean()
    limits = centers[:, None] + Z_SCORE * bootstrap.std(ddof=1) * np.array([-1, 1])
    rates = np.clip([*((1 + 2 * _ODDS_SMOOTHING) / (1 + np.exp(-limits.ravel())) - _ODDS_SMOOTHING), *estimates], 0, 1)
    return float(rates.min()), float(rates.max())


def apply_control_variate(outcomes: Floats, variates: Floats) -> Floats | None:
    """Adjust one-hot `outcomes` [..., outcome] by `variates` [..., sign]. Return None if that reduces no variance.

    An answer's control variate is the one-hot encoding of its first sign word, minus the probabilities of the sign
    words at that position. Its mean is 0, so subtracting any multiple of it keeps the outcomes' mean. If the word
    determines the verdict, the adjusted outcome equals the probabilities.
    """
    if not variates.any():
        return None
    words = np.eye(SIGN_COUNT)[variates.argmax(axis=-1)]
    # The variance-minimizing coefficient: 1 if the word is always the verdict, and 0 if the two are independent.
    coefficient = min(1, 1 + np.sum((outcomes[..., :SIGN_COUNT] - words) * variates) / np.sum(variates**2))
    adjusted = outcomes.copy()
    adjusted[..., :SIGN_COUNT] -= coefficient * variates
    return adjusted if coefficient > 0 else None
