"""Rows of a Gram matrix, computed when they are first needed and then kept.

Solvers get copies, sums or read-only views. So the certificate can use the same rows, and still
rest on nothing that a solver wrote.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array
from svm_cvx.kernels.functions import TILE_COLUMNS

_CACHE_MEGABYTES = 200  # as in scikit-learn's SVC
_FEWEST_ROWS = 4  # a solver needs two terms that can rise and two that can fall

# Writes the rows of K with these numbers into an array.
Fill = Callable[[Array, Array], None]


def rows_that_fit(options: Mapping[str, Any]) -> int:
    """Return the side of the largest K that fits, given solver options that may set its memory."""
    megabytes = inputs.as_number("cache_size", options.get("cache_size", _CACHE_MEGABYTES), 0)
    return max(math.isqrt(int(megabytes * 2**20) // np.dtype(float).itemsize), _FEWEST_ROWS)


class RowCache:
    """Room for all n rows of a symmetric K. Memory is used only as they arrive."""

    def __init__(self, n: int, fill: Fill) -> None:
        from svm_cvx.kernels import cache_loops

        self._loops = cache_loops
        self._n = n
        self._fill = fill
        self._slots = np.full(n, -1)  # where each row is kept, if it is
        self._values = np.empty((n, n))
        self._count = 0

    def block(self, rows: Array, columns: Array) -> Array:
        """Return a copy of K[rows][:, columns]."""
        block = np.empty((len(rows), len(columns)))
        self.copy(rows, columns, block)
        return block

    def whole(self) -> Array:
        """Return K, as a view that cannot be written to if its rows are kept in order."""
        rows = np.arange(self._n)
        if np.count_nonzero(self._fetch(rows) != rows):
            return self.block(rows, rows)
        return np.asarray(arrays.read_only(self._values))

    def copy(self, rows: Array, columns: Array, block: Array) -> None:
        """Write K[rows][:, columns] into `block`."""
        self._loops.gather(self._values, self._fetch(rows), columns, block)

    def compute(self, rows: Array) -> None:
        """Make sure that these rows are kept."""
        self._fetch(rows)

    def product(self, weights: Array) -> Array:
        """Return K @ weights, summed in the same tiles as `Kernel.product` takes."""
        vectors = np.ascontiguousarray(weights.T).reshape(-1, self._n)
        used = self._loops.weighted_rows(vectors)
        totals = self._loops.add_rows(self._values, self._fetch(used), used, vectors, TILE_COLUMNS)
        return totals.reshape(weights.T.shape).T

    def subset(self, index: Array) -> "RowCache":
        """Return a cache for K[index][:, index], which takes its rows from this one."""

        def fill(rows: Array, values: Array) -> None:
            self.copy(index[rows], index, values)

        return RowCache(len(index), fill)

    def _fetch(self, rows: Array) -> Array:
        """Return the slots of these rows, after computing those that are missing."""
        slots = self._slots[rows]
        missing = rows[slots < 0]
        if not len(missing):
            return slots
        missing = np.unique(missing)  # a row may be named twice, and there is room for it once
        end = self._count + len(missing)
        self._fill(missing, self._values[self._count : end])
        self._slots[missing] = np.arange(self._count, end)
        self._count = end
        return self._slots[rows]
