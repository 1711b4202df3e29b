"""The features from which a surrogate predicts the verdict on a tie."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from social_balance.networks.paths import PathCounter
from social_balance.networks.ties import ABSENT, OBSERVED_ROLES, Indices, Signs, Ties
from social_balance.simulation.attributes import AttributeState

type Features = NDArray[np.float32]  # the last axis runs over features

_LABEL_COUNT = 5  # the values of an attribute that have features of their own, since a model may favor one of them


class FeatureExtractor:
    """Computes the features of `ties`, from the paths that the prompts of `mechanism` show."""

    def __init__(self, ties: Ties, mechanism: str) -> None:
        self.paths = PathCounter(ties, OBSERVED_ROLES[mechanism])

    @cached_property
    def _end_paths(self) -> list[tuple[Indices, Indices]]:
        return [self.paths.find_end_paths(is_last) for is_last in (False, True)]

    def iter_features(self, state: Signs, ties: range, attributes: AttributeState) -> Iterator[NDArray[Any]]:
        """Yield one feature at a time, as an array that broadcasts to [run, tie in `ties`].

        Every feature lies between -1 and 1 at any group size.
        """
        span = slice(ties.start, ties.stop)

        def get_signs(indices: Indices) -> Signs:
            return np.asarray(state[:, indices[span]] * (indices[span] != ABSENT), np.int8)

        current, reverse = state[:, span], get_signs(self.paths.ties.reverse)
        path_count = np.maximum(self.paths.path_counts[span], 1).astype(np.float32)
        # A single fact can weigh more in a short prompt than in a long one.
        brevity = 1 / np.sqrt(path_count)
        yield from (brevity, np.abs(current))
        for direct in (current, reverse):
            yield from (direct, direct * brevity)

        ones, is_negative = np.ones_like(state), (state < 0).astype(np.int8)
        products, yours, theirs, common_enemies = (
            self.paths.sum_products(target_values, source_values, ties).astype(np.float32)
            for target_values, source_values in [(state, state), (ones, state), (state, ones), (is_negative,) * 2]
        )
        # The last sum is Davis's, for whom a common enemy implies nothing.
        for total in (products, yours, theirs, products - common_enemies):
            yield from (total / path_count, np.sign(total), np.tanh(total * brevity))

        for target_ties, source_ties in self._end_paths:
            their_sign, your_sign = get_signs(target_ties), get_signs(source_ties)
            for sign in (their_sign, your_sign, their_sign * your_sign):
                yield from (sign, sign * brevity, sign * current)

        sources, targets = self.paths.ties.i[span], self.paths.ties.j[span]
        for attribute in attributes.attributes:
            identity_signs = attributes.compute_identity_signs(attribute.name, sources, targets)
            yield from (identity_signs, identity_signs * current)
            own_codes, target_codes = (attribute.codes[attributes.t, agents] for agents in (sources, targets))
            # Labels are sorted and padded, because their codes and their count can differ between networks.
            for code in [*np.argsort(attribute.labels), *[ABSENT] * _LABEL_COUNT][:_LABEL_COUNT]:
                yield from (own_codes == code, (target_codes == code) & (identity_signs != 0))

    def build_features(self, state: Signs, ties: range, attributes: AttributeState) -> Features:
        """Return all features, as [run, tie in `ties`, feature]."""
        return np.stack(np.broadcast_arrays(*self.iter_features(state, ties, attributes)), -1, dtype=np.float32)
