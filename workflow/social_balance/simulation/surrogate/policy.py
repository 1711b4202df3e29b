"""A surrogate's policy, which is a logistic regression, and the agent that follows it."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.networks.ties import Signs
from social_balance.simulation.agents import RuleAgent
from social_balance.simulation.surrogate.features import FeatureExtractor, Features

_INVERSE_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0, 10_000.0)
_TUNING_STRIDE = 4  # every fourth verdict selects the penalty


class Policy(NamedTuple):
    """The probability of each verdict, as the softmax of linear scores."""

    signs: Signs  # the possible verdicts
    weights: Features  # [sign, feature]
    intercepts: Features  # [sign]
    # A rarer verdict is never drawn. Otherwise the fit of a faultless rule would err somewhere in a million ties.
    min_probability: float = 0

    def compute_probabilities(self, features: Iterable[NDArray[Any]], shape: tuple[int, ...]) -> Features:
        """Return the probabilities as [sign, *shape]. Features are added one at a time, which bounds memory."""
        scores = np.zeros((len(self.signs), *shape), np.float32)
        for weights, feature in zip(self.weights.T, features, strict=False):  # a constant policy has no weights
            for score, weight in zip(scores[1:], weights[1:] - weights[0], strict=True):
                score += weight * feature
        scores += self.intercepts.reshape(-1, *[1] * len(shape))
        odds = np.exp(scores - scores.max(axis=0))
        odds *= odds >= self.min_probability
        return np.asarray(odds / odds.sum(axis=0), np.float32)

    def predict_signs(self, features: Features) -> Signs:
        """Return the most probable verdict for each row of `features`."""
        return self.signs.take(self.compute_probabilities(features.T, features.shape[:1]).argmax(axis=0))


def fit_policy(features: Features, verdicts: Signs, sample_weights: NDArray[np.float64]) -> Policy:
    """Fit a policy, with the L2 penalty that best predicts verdicts left out of the fit. No verdict gives neutral."""
    from sklearn.linear_model import LogisticRegression

    signs, counts = np.unique(verdicts, return_counts=True)
    is_tuning = np.arange(len(verdicts)) % _TUNING_STRIDE == 0
    if len(np.unique(verdicts[~is_tuning])) < 2:
        usual_sign = signs[[counts.argmax()]] if len(signs) else np.zeros(1, np.int8)
        return Policy(usual_sign, np.zeros((1, 0), np.float32), np.zeros(1, np.float32))

    def fit_rows(inverse_penalty: float, rows: NDArray[np.bool_] | slice) -> Any:
        model = LogisticRegression(C=inverse_penalty, solver="newton-cholesky", tol=1e-6)
        with warnings.catch_warnings(action="ignore"):  # separable verdicts make the solver warn and switch to L-BFGS
            return model.fit(features[rows].astype(float), verdicts[rows], sample_weights[rows])

    def compute_tuning_loss(inverse_penalty: float) -> float:
        model = fit_rows(inverse_penalty, ~is_tuning)
        is_verdict = verdicts[is_tuning, None] == model.classes_
        likelihoods = (model.predict_proba(features[is_tuning].astype(float)) * is_verdict).sum(axis=1)
        return float(-np.log(likelihoods + 1e-12) @ sample_weights[is_tuning])

    model = fit_rows(min(_INVERSE_PENALTIES, key=compute_tuning_loss), slice(None))
    # With two verdicts, scikit-learn returns only the scores of the second.
    padding = len(signs) - len(model.intercept_)
    weights, intercepts = np.pad(model.coef_, ((padding, 0), (0, 0))), np.pad(model.intercept_, (padding, 0))
    return Policy(signs, weights.astype(np.float32), intercepts.astype(np.float32), 1 / len(verdicts))


class SurrogateAgent(RuleAgent):
    """Draws each new sign from the result of `get_policy`, which is called only once the simulation runs."""

    def __init__(self, get_policy: Callable[[], Policy], extractor: FeatureExtractor) -> None:
        super().__init__("surrogate", extractor.paths.ties)
        self._get_policy, self._extractor, self.paths = get_policy, extractor, extractor.paths

    def compute_signs(self, state: Signs, ties: range, rng: np.random.Generator) -> Signs:
        policy, shape = self._get_policy(), (len(state), len(ties))
        probabilities = policy.compute_probabilities(
            self._extractor.iter_features(state, ties, self._attributes), shape
        )
        return policy.signs.take((probabilities[:-1].cumsum(axis=0) <= rng.random(shape)).sum(axis=0))
