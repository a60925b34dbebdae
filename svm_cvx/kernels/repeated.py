"""The Gram matrix of terms that share rows, as the two terms of a row do in regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.kernels.gram import Gram


@dataclass(frozen=True, kw_only=True)
class RepeatedGram(Gram):
    """K[owners][:, owners]. Each kernel value is computed and cached once, by `distinct`.

    `errors` and `sizes` have an entry for each term. The prepared rows are those of `distinct`.
    """

    distinct: Gram
    owners: Array  # each term's row

    @property
    def once(self) -> Gram:
        return self.distinct

    def block(self, index: Array) -> Array:
        rows = self.owners[index]
        if self.cache:
            self.cache.compute(np.unique(rows))
        return self.distinct.block(rows)

    def whole(self) -> Array:
        return self.block(np.arange(len(self.owners)))

    def product(self, weights: Array, index: Array | None = None) -> Array:
        by_row = np.zeros((len(self.distinct.sizes), *weights.shape[1:]), weights.dtype)
        np.add.at(by_row, self.owners, weights)
        if index is None:
            return np.asarray(self.distinct.product(by_row)[self.owners])
        rows, places = self._rows_of(index)
        return np.asarray(self.distinct.product(by_row, rows)[places])

    def fill(self, index: Array, values: Array) -> None:
        by_row = np.empty((len(index), len(self.distinct.sizes)))
        self.distinct.fill(self.owners[index], by_row)
        values[:] = by_row[:, self.owners]

    def cached(self) -> Gram:
        return repeated(self.distinct.cached(), self.owners)

    def subset(self, index: Array) -> Gram:
        rows, places = self._rows_of(index)
        return repeated(self.distinct.subset(rows), places)

    def with_factors(self, left: Matrix, right: Matrix) -> Gram:
        return repeated(self.distinct.with_factors(left, right), self.owners)

    def precise(self, X: Matrix) -> Gram:
        _, first_terms = np.unique(self.owners, return_index=True)
        return repeated(self.distinct.precise(arrays.take(X, first_terms)), self.owners)

    @cached_property
    def matrix(self) -> Array:
        return np.asarray(self.distinct.matrix[np.ix_(self.owners, self.owners)])

    @cached_property
    def factor(self) -> Array:
        return np.asarray(self.distinct.factor[self.owners])

    def _rows_of(self, index: Array) -> tuple[Array, Array]:
        """Return the distinct rows of these terms, and each term's place among them."""
        return np.unique(self.owners[index], return_inverse=True)


def repeated(distinct: Gram, owners: Array) -> RepeatedGram:
    """Return the Gram matrix of terms with these rows. Every row must have a term."""
    return RepeatedGram(
        distinct=distinct,
        owners=owners,
        errors=distinct.errors[owners],
        sizes=distinct.sizes[owners],
        kernel=distinct.kernel,
        left=distinct.left,
        right=distinct.right,
        source=distinct.source,
        eigenvalue_bound=distinct.eigenvalue_bound,
        cache=distinct.cache,
    )


def twice(gram: Gram) -> RepeatedGram:
    """Return the Gram matrix of all the rows, followed by all of them again."""
    return repeated(gram, np.tile(np.arange(len(gram.sizes)), 2))
