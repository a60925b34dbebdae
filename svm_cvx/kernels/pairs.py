"""Kernel values that pairs of classes have in common: those between two rows of the same class."""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.kernels.cache import RowCache
from svm_cvx.kernels.gram import Gram


@dataclass(frozen=True, kw_only=True)
class _Side:
    """One class of a pair."""

    own: Gram  # of the class alone, with its cache
    positions: Array  # of its rows in the pair
    other_rows: Matrix  # those of the other class, prepared
    other_positions: Array


class ClassCaches:
    """A cache for each class's own block of K, for as many classes as fit in one cache's memory."""

    def __init__(self, gram: Gram, labels: Array, cached_rows: int) -> None:
        self._gram = gram
        self._labels = labels
        self._cached_rows = cached_rows
        self._own: dict[int, Gram] = {}
        entries_left = cached_rows**2
        for label, count in enumerate(np.bincount(labels).tolist()):
            if count**2 <= entries_left:
                self._own[label] = gram.subset(np.flatnonzero(labels == label)).cached()
                entries_left -= count**2

    def pair(self, rows: Array) -> Gram:
        """Return the Gram matrix of these rows, which are all those of two classes, in order."""
        gram = self._gram.subset(rows)
        labels = self._labels[rows]
        first, second = int(labels.min()), int(labels.max())
        if len(rows) > self._cached_rows or not {first, second} <= self._own.keys():
            return gram
        sides = [
            _Side(
                own=self._own[label],
                positions=np.flatnonzero(labels == label),
                other_rows=self._own[other].right,
                other_positions=np.flatnonzero(labels == other),
            )
            for label, other in ((first, second), (second, first))
        ]

        def fill(index: Array, values: Array) -> None:
            for side, label in zip(sides, (first, second), strict=True):
                wanted = np.flatnonzero(labels[index] == label)
                if len(wanted):
                    values[wanted] = _rows_of(side, np.searchsorted(side.positions, index[wanted]))

        return replace(gram, cache=RowCache(len(rows), fill))


def _rows_of(side: _Side, members: Array) -> Array:
    """Return the pair's rows of K for some members of one class."""
    own = side.own
    assert own.cache
    across = np.empty((len(members), len(side.other_positions)))
    own.kernel.fill(arrays.take(own.left, members), side.other_rows, across)
    values = np.empty((len(members), len(side.positions) + len(side.other_positions)))
    values[:, side.positions] = own.cache.block(members, np.arange(len(side.positions)))
    values[:, side.other_positions] = across
    return values
