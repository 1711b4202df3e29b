"""Sums over the two-step paths around each tie: by matrix products on a dense network, and by an index otherwise."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from social_balance.networks.ties import ABSENT, Indices, ObservationIndex, Ties

_MAX_ROW_PRODUCTS = 16  # for up to this many ties, a dot product per tie is faster than one matrix product


class PathCounter:
    """The paths that the updates of `ties` observe under `roles`, which has the form of `OBSERVED_ROLES`' values.

    A path of the tie i -> j is a third agent k for whom both the target tie (between j and k) and the source tie
    (between i and k) exist. On a dense network, memory grows with the number of ties and not with that of paths.
    """

    def __init__(self, ties: Ties, roles: tuple[str, str, str]) -> None:
        self.ties, self.roles = ties, roles

    @cached_property
    def observations(self) -> ObservationIndex:
        """The index of every path. For a complete network of 1,000 agents, it would need tens of gigabytes."""
        return ObservationIndex(self.ties, self.roles)

    def _orient_matrices(self, target: NDArray[Any], source: NDArray[Any]) -> list[NDArray[Any]]:
        """Return two adjacency matrices as [j, k] and [i, k], transposing one whose role starts at k."""
        return [
            matrix.T if role[0] == "k" else matrix
            for matrix, role in zip((target, source), self.roles[1:], strict=True)
        ]

    @cached_property
    def _path_ties(self) -> list[Indices]:
        """The index of the target tie by [j, k], and that of the source tie by [i, k]. Either may be ABSENT."""
        return list(map(np.ascontiguousarray, self._orient_matrices(self.ties.index_matrix, self.ties.index_matrix)))

    def find_path_ties(self, tie: int) -> tuple[Indices, Indices]:
        """Return the target ties and the source ties of the paths of `tie`, in the order of the third agents."""
        if not self.ties.is_dense:
            span = slice(*self.observations.offsets[tie : tie + 2])
            return self.observations.target_ties[span], self.observations.source_ties[span]
        target_ties, source_ties = self._path_ties[0][self.ties.j[tie]], self._path_ties[1][self.ties.i[tie]]
        has_both = (target_ties != ABSENT) & (source_ties != ABSENT)
        return target_ties[has_both], source_ties[has_both]

    def get_observed_ties(self, tie: int) -> Indices:
        """Return the direct tie, if it exists, followed by the target and the source tie of each path."""
        direct_tie = tie if self.roles[0] == "ij" else self.ties.reverse[tie]
        pairs = np.column_stack(self.find_path_ties(tie)).ravel()
        return pairs if direct_tie == ABSENT else np.concatenate(([direct_tie], pairs))

    def sum_products(self, target_values: NDArray[Any], source_values: NDArray[Any], ties: range) -> NDArray[np.int32]:
        """Return, as [run, tie in `ties`], the sum over a tie's paths of the product of their two ties' values.

        The values are signs or booleans, indexed by [run, tie].
        """
        if not self.ties.is_dense:
            index = self.observations
            offsets = index.offsets[ties.start : ties.stop + 1]
            paths = slice(offsets[0], offsets[-1])
            products = target_values[:, index.target_ties[paths]] * source_values[:, index.source_ties[paths]]
            prefix_sums = np.cumulative_sum(products, axis=1, dtype=np.int32, include_initial=True)
            return np.diff(prefix_sums[:, offsets - offsets[0]])
        sums, span = np.empty((len(target_values), len(ties)), np.int32), slice(ties.start, ties.stop)
        if len(ties) <= _MAX_ROW_PRODUCTS:
            for column, (target_ties, source_ties) in enumerate(map(self.find_path_ties, ties)):
                sums[:, column] = (target_values[:, target_ties] * source_values[:, source_ties]).sum(axis=1)
            return sums
        for run, values in enumerate(zip(target_values, source_values, strict=True)):
            target, source = self._orient_matrices(*map(self.ties.build_matrix, values))
            sums[run] = (source @ target.T).take(self.ties.flat_indices[span])
        return sums

    @cached_property
    def path_counts(self) -> NDArray[np.int32]:
        """The number of paths of each tie."""
        ones = np.ones((1, len(self.ties)), np.int8)
        return self.sum_products(ones, ones, range(len(self.ties))).ravel()

    def find_end_paths(self, is_last: bool) -> tuple[Indices, Indices]:
        """Return the target tie and the source tie of each tie's first or last path. Both are ABSENT if it has none."""
        if self.ties.is_dense:
            order = slice(None, None, -1 if is_last else 1)
            targets, sources = (indices[:, order] for indices in self._path_ties)
            has_target, has_source = targets != ABSENT, sources != ABSENT
            first_by_pair = np.array([(has_target & row).argmax(axis=1) for row in has_source])
            k = first_by_pair.take(self.ties.flat_indices)
            target_ties, source_ties = targets[self.ties.j, k], sources[self.ties.i, k]
        else:
            index = self.observations
            paths = index.offsets[1:] - 1 if is_last else index.offsets[:-1]
            target_ties, source_ties = (
                np.append(ties, ABSENT)[paths] for ties in (index.target_ties, index.source_ties)
            )
        return np.where(self.path_counts, target_ties, ABSENT), np.where(self.path_counts, source_ties, ABSENT)
