"""Kernel values in the one form that compiled loops read: prepared rows, or a table."""

from typing import NamedTuple

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix

# What is summed over the columns of two rows. A table holds the values themselves.
PRODUCTS, SQUARED_DIFFERENCES, ABSOLUTE_DIFFERENCES, TABLE = range(4)
EXPONENTIAL = -1  # in the place of a degree

TILE_COLUMNS = 128  # a score is added up within tiles of so many terms, and then across them

_NO_INDICES: Array = arrays.read_only(np.zeros(0, np.int64))


class Formula(NamedTuple):
    """A value is (scale * sum + shift) ** degree, or the exponential of that base."""

    summand: int
    scale: float = 1.0
    shift: float = 0.0
    degree: int = 1


class Flat(NamedTuple):
    """The entries of a matrix, row after row. A dense one has no indices."""

    entries: Array
    indices: Array
    pointers: Array


class Values(NamedTuple):
    """K[i, j], between row i of `left` and row j of `right`. A table is its `left`."""

    formula: Formula
    left: Flat
    right: Flat
    width: int  # of the rows, or of the table
    longest: int  # the most entries that a row stores, which in a table count as none

    def in_float32(self) -> "Values":
        """Return the same rows, rounded."""
        left, right = (
            flat._replace(entries=arrays.read_only(flat.entries.astype(np.float32)))
            for flat in (self.left, self.right)
        )
        return self._replace(left=left, right=right)


def values_between(formula: Formula, left: Matrix, right: Matrix) -> Values:
    """Return the values of prepared rows, which are both dense or both sparse."""
    flat = _flat(left)
    other = flat if right is left else _flat(right)
    return Values(formula, flat, other, left.shape[1], arrays.longest_row(right))


def table_of(K: Array) -> Values:
    """Return values that are looked up in this matrix."""
    flat = _flat(K)
    return Values(Formula(TABLE), flat, flat, K.shape[1], 0)


def _flat(X: Matrix) -> Flat:
    """Each array is of one type and read-only, so that the loops are compiled once."""
    if isinstance(X, np.ndarray):
        return Flat(arrays.read_only(X.ravel()), _NO_INDICES, _NO_INDICES)
    parts = (X.data.ravel(), X.indices.astype(np.int64), X.indptr.astype(np.int64))
    return Flat(*map(arrays.read_only, parts))


class RowCache:
    """Room for all n rows of a K. Memory is used only as they arrive."""

    def __init__(self, n: int, rows: int | None = None) -> None:
        """A stack's programs use one cache in turn, and have so many `rows` in all."""
        self.table = np.empty(n * n)
        self.slots = np.full(rows or n, -1)  # where each row is kept, if it is
        self.count = np.zeros(1, np.int64)
