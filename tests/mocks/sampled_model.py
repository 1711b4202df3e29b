"""Mock models whose sign probabilities are known."""

import random
from itertools import product

import numpy as np

from social_balance.analysis.chain import OUTCOME_COUNT, SIGN_COUNT, TriadPolicy, apply_control_variate
from social_balance.engines.base import Engine, Reply
from social_balance.networks.ties import OBSERVED_ROLES

BIASED_CONFIG = {"engine": "custom", "name": "mocks.sampled_model:BiasedEngine"}

_SITUATIONS = np.array(list(product((-1, 0, 1), repeat=3)))
_PREFIX_COUNT = 8  # the distinct texts that may precede the sign word
_ONE_HOT = np.eye(OUTCOME_COUNT)


class BiasedEngine(Engine):
    """Answers "positive" with probability 0.95 to any prompt, and reports that probability."""

    def __init__(self, config):
        pass

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            choice = 0 if request.temperature and random.Random(request.seed).random() < 0.05 else 2
            text = f"New opinion: {request.choices[choice][0]}. It feels right."
            deliver(index, Reply(text, chosen=choice, chosen_at=13, chances=(0.05, 0, 0.95)))


class SampledModel:
    """A triad policy with known probabilities, from which probes can be simulated.

    Args:
        heider_logit: The logit in favor of Heider's rule.
        prefix_noise: The standard deviation of the logit over the texts that precede the sign word.
        no_verdict_rate: The fraction of answers without a verdict, whatever their first sign word.
        retraction_rate: The fraction of answers that start with "negative" but have a positive verdict.
    """

    def __init__(self, heider_logit, prefix_noise=0.0, no_verdict_rate=0.0, retraction_rate=0.0):
        rng, heider_signs = np.random.default_rng(0), _SITUATIONS[:, 1] * _SITUATIONS[:, 2]
        logits = heider_logit * heider_signs[:, None] + prefix_noise * rng.normal(size=(6, 27, _PREFIX_COUNT))
        weights = np.exp(np.stack([-logits / 2, np.full_like(logits, -6), logits / 2], axis=-1))
        self.word_probabilities = weights / weights.sum(axis=-1, keepdims=True)
        self.prefix_probabilities = rng.dirichlet(np.ones(_PREFIX_COUNT), (6, 27))
        verdicts = _ONE_HOT[:SIGN_COUNT].copy()
        verdicts[0] += retraction_rate * (_ONE_HOT[2] - _ONE_HOT[0])
        self.outcomes_by_word = (1 - no_verdict_rate) * verdicts + no_verdict_rate * _ONE_HOT[SIGN_COUNT]
        counts = np.einsum(
            "tsb,tsbw,wo->tso", self.prefix_probabilities, self.word_probabilities, self.outcomes_by_word
        )
        self.true_policy = TriadPolicy(counts, OBSERVED_ROLES["homophily"], keeps_without_verdict=True)

    def simulate_probe(self, draws, rng):
        """Return the policy that a probe with `draws` answers per prompt would estimate."""

        def sample_indices(probabilities):
            return (rng.random((6, 27, draws, 1)) > probabilities.cumsum(axis=-1)[..., :-1]).sum(axis=-1)

        prefixes = sample_indices(self.prefix_probabilities[:, :, None])
        probabilities = np.take_along_axis(self.word_probabilities, prefixes[..., None], axis=2)
        words = sample_indices(probabilities)
        outcomes = _ONE_HOT[sample_indices(self.outcomes_by_word[words])]
        adjusted = apply_control_variate(outcomes, np.eye(SIGN_COUNT)[words] - probabilities)
        return self.true_policy._replace(counts=outcomes.sum(axis=2), sampled=True, adjusted_outcomes=adjusted)
