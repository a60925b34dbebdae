"""The Gram matrix of the terms: checked, computed as it is needed, and cached.

Solvers get copies, sums or read-only views. So the certificate can use the same rows, and still
rest on nothing that a solver wrote.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.functions import (
    TILE_COLUMNS,
    Gaussian,
    Kernel,
    Linear,
    Precomputed,
    accurate_on,
)
from svm_cvx.kernels.rounding import negative_eigenvalue_bound

_CACHE_MEGABYTES = 200  # as in scikit-learn's SVC
_FEWEST_ROWS = 4  # a solver needs two terms that can rise and two that can fall

# Writes the rows of K with these numbers into an array.
Fill = Callable[[Array, Array], None]

MAX_CHECKED_ROWS = 10_000  # for the eigenvalues of a kernel that may be indefinite
MAX_FACTORED_ROWS = 5_000  # for any solver that holds K or its factor

_SINGLE = float(np.finfo(np.float32).eps)  # kernels are often computed in single precision
_ASYMMETRY = 16 * _SINGLE  # of the largest entry: a few roundings in single precision
_LARGEST_SIZE = 1e150  # the product of two such sizes is still finite
_NEGLIGIBLE_PIVOT = 4 * EPS  # of the largest diagonal entry; a smaller one is rounding error

SINGLE_ACCURACY = 2e-3  # the noise in a score that such steps can bear

_NOISE = 2**29 / 20  # a value's typical error, relative to the worst case in double precision
_FEWEST_SINGLE = 4_096  # a smaller K is soon in a cache, where precision matters little


def rows_that_fit(options: Mapping[str, Any]) -> int:
    """Return the side of the largest K that fits, given solver options that may set its memory."""
    megabytes: float = _CACHE_MEGABYTES
    if "cache_size" in options:
        megabytes = inputs.as_number("cache_size", options["cache_size"], 0)
    return max(math.isqrt(int(megabytes * 2**20) // np.dtype(float).itemsize), _FEWEST_ROWS)


class RowCache:
    """Room for all n rows of a symmetric K. Memory is used only as they arrive."""

    def __init__(self, n: int, fill: Fill) -> None:
        from svm_cvx.kernels import gram_loops

        self._loops = gram_loops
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

    def blocks(self, rows: Array, sizes: Array) -> Array:
        """Return, end to end, a copy of K[part][:, part] for consecutive parts of these sizes."""
        slots = self._fetch(rows)
        blocks = np.empty(sizes @ sizes)
        first = 0
        for block in _squares(blocks, sizes):
            own = slice(first, first + len(block))
            self._loops.gather(self._values, slots[own], rows[own], block)
            first = own.stop
        return blocks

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


@dataclass(frozen=True)
class CachedValues(Precomputed):
    """A kernel between training rows, given by their numbers, whose values are in a cache."""

    cache: RowCache

    def tile(self, left: Matrix, right: Matrix) -> Array:
        return self.cache.block(right, left[:, 0]).T

    def column_tiles(self, right: Matrix) -> list[Matrix]:
        return [right]  # since nothing is computed, small tiles would save nothing

    def product(self, left: Matrix, columns: list[Matrix], weights: Array) -> Array:
        return np.asarray(self.tile(left, columns[0]) @ weights)


@dataclass(frozen=True, kw_only=True)
class Gram:
    """K, as a kernel and its prepared training rows.

    `eigenvalue_bound` says how far the smallest eigenvalue may lie below zero. `errors` and `sizes`
    bound each entry's rounding and its size, as in `Kernel.rounding`. `source` is the kernel that
    the user named, which differs from `kernel` where K had to be computed whole. With a `cache`,
    each row of K is computed at most once.
    """

    kernel: Kernel
    left: Matrix
    right: Matrix
    errors: Array
    sizes: Array
    source: Kernel
    eigenvalue_bound: float = 0.0
    cache: RowCache | None = None

    @property
    def n_rows(self) -> int:
        """How many rows have kernel values of their own. Several terms may share one."""
        return int(self.right.shape[0])

    def block(self, index: Array) -> Array:
        """Return K[index][:, index]."""
        if self.cache:
            return self.cache.block(index, index)
        return self.kernel.tile(arrays.take(self.left, index), arrays.take(self.right, index))

    def whole(self) -> Array:
        """Return K, which must not be written to."""
        return self.cache.whole() if self.cache else self.kernel.tile(self.left, self.right)

    def product(self, weights: Array, index: Array | None = None) -> Array:
        """Return K[index] @ weights, visiting only the columns with a weight."""
        if self.cache and weights.dtype == np.float64:
            scores = self.cache.product(weights)
            return scores if index is None else scores[index]
        used = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        left = self.left if index is None else arrays.take(self.left, index)
        columns = self.kernel.column_tiles(arrays.take(self.right, used))
        return self.kernel.product(left, columns, weights[used])

    def fill(self, index: Array, values: Array) -> None:
        """Compute K[index], into `values`."""
        # Without a copy, BLAS sees when the two factors are one, and computes half.
        n = len(self.sizes)
        is_whole = len(index) == n and np.array_equal(index, np.arange(n))
        left = self.left if is_whole else arrays.take(self.left, index)
        self.kernel.fill(left, self.right, values)

    def cached(self) -> "Gram":
        """Return the same matrix with a cache, which can grow to hold all of it."""
        return self if self.cache else replace(self, cache=RowCache(len(self.sizes), self.fill))

    def subset(self, index: Array) -> "Gram":
        """Return the Gram matrix of some of the rows. It takes its values from any cache."""
        return replace(
            self,
            left=arrays.take(self.left, index),
            right=arrays.take(self.right, index),
            errors=self.errors[index],
            sizes=self.sizes[index],
            cache=self.cache and self.cache.subset(index),
        )

    def repeated(self, copies: int) -> "Gram":
        """Return the Gram matrix of so many copies of all the rows, end to end."""
        return _of_terms(self, np.tile(np.arange(len(self.sizes)), copies))

    def stacked(self, rows: Array, sizes: Array) -> "StackedGram":
        """Return the Gram matrix of a stack of programs with these rows, so many to each."""
        if self.cache:
            values = self.cache.blocks(rows, sizes)
        else:
            parts = np.split(rows, np.cumsum(sizes[:-1]))
            values = np.concatenate(list(map(self.block, parts)), axis=None)
        return StackedGram(
            kernel=self.kernel,
            left=arrays.take(self.left, rows),
            right=arrays.take(self.right, rows),
            errors=self.errors[rows],
            sizes=self.sizes[rows],
            source=self.source,
            values=arrays.read_only(values),
            counts=sizes,
        )

    def with_factors(self, left: Matrix, right: Matrix) -> "Gram":
        """Return the same matrix from other copies of the prepared rows."""
        return replace(self, left=left, right=right)

    def precise(self, X: Matrix) -> "Gram":
        """Return the Gram matrix of the same rows X, evaluated with the least rounding."""
        kernel = self.kernel.precise()
        return self if kernel is self.kernel else make_gram(kernel, X, np.arange(X.shape[0]))

    @cached_property
    def matrix(self) -> Array:
        """The whole of K."""
        K = self.kernel.tile(self.left, self.right)
        return np.asarray((K + K.T) / 2)

    @cached_property
    def factor(self) -> Array:
        """Features L with L L' = K."""
        return factorise(self.matrix, self.eigenvalue_bound)


def factorise(K: Array, eigenvalue_bound: float = 0.0) -> Array:
    """Return L with L L' = K by pivoted Cholesky, leaving out what is only rounding error."""
    negligible = _NEGLIGIBLE_PIVOT * K.diagonal().max() + eigenvalue_bound
    lower, order, rank, _ = dpstrf(K, tol=negligible, lower=True)
    factor = np.zeros((len(K), max(rank, 1)))
    factor[order - 1, :rank] = np.tril(lower[:, :rank])
    return factor


def make_gram(kernel: Kernel, X: Matrix, used: Array) -> Gram:
    """Prepare K. Where theory does not make it semidefinite, check it on the rows `used`."""
    n = X.shape[0]
    if isinstance(kernel, Precomputed) and X.shape != (n, n):
        raise InvalidProblemError(
            'With ⟦kernel="precomputed"⟧, X must be the square Gram matrix, not of shape '
            f"{X.shape}."
        )
    if not kernel.semidefinite and n > MAX_CHECKED_ROWS:
        raise UnsupportedError(
            f"This kernel must be checked for negative eigenvalues, which needs its dense Gram "
            f"matrix. The limit is {MAX_CHECKED_ROWS:,} rows, and there are {n:,}. Use fewer rows, "
            'or "rbf", "laplacian" or "poly" with coef0 >= 0.'
        )
    kernel, rounding = accurate_on(kernel, X)
    left = kernel.left(X)
    right = kernel.right(kernel.references(X))
    if rounding is not None:
        errors, sizes = rounding
        if not sizes.max() < _LARGEST_SIZE:
            raise InvalidProblemError(
                "The kernel overflows on X. Scale X, or lower gamma or degree."
            )
        if kernel.semidefinite:
            return Gram(
                kernel=kernel, left=left, right=right, errors=errors, sizes=sizes, source=kernel
            )

    K = _symmetric(kernel.tile(left, right))
    if rounding is None:  # the values define the problem, and only taking their mean rounds them
        sizes = np.sqrt(np.abs(K).max(axis=1))
        errors = math.sqrt(EPS) * sizes
    return Gram(
        kernel=Precomputed(),
        left=K,
        right=np.arange(n),
        errors=errors,
        sizes=sizes,
        source=kernel,
        eigenvalue_bound=_checked_eigenvalues(K[np.ix_(used, used)]),
    )


def linear_gram(X: Matrix) -> Gram:
    """Prepare X X', for a solver that works on dot products."""
    return make_gram(Linear(), X, np.arange(X.shape[0]))


def _symmetric(K: Array) -> Array:
    if not np.isfinite(K).all():
        i, j = np.argwhere(~np.isfinite(K))[0]
        raise InvalidProblemError(f"The kernel is {K[i, j]} between rows {i} and {j}.")
    skew = np.abs(K - K.T)
    i, j = np.unravel_index(skew.argmax(), K.shape)
    if skew[i, j] > _ASYMMETRY * np.abs(K).max():
        raise InvalidProblemError(
            f"The kernel matrix is not symmetric: K[{i}, {j}] = {K[i, j]:.9g} but "
            f"K[{j}, {i}] = {K[j, i]:.9g}. If (K + K.T) / 2 is what you mean, pass that."
        )
    return np.asarray((K + K.T) / 2)


def _checked_eigenvalues(K: Array) -> float:
    values = np.linalg.eigvalsh(K)
    if values[0] < -len(K) * _SINGLE * np.abs(K).max():
        raise InvalidProblemError(
            f"The kernel matrix is indefinite: its smallest eigenvalue is {values[0]:.6g} (the "
            f"largest is {values[-1]:.6g}), so the problem is not convex. Use a positive "
            "semidefinite kernel, or clip the negative eigenvalues to zero."
        )
    return negative_eigenvalue_bound(values)


@dataclass(frozen=True, kw_only=True)
class _GramOfTerms(Gram):
    """K[owners][:, owners]. Each kernel value is computed and cached once, by `distinct`.

    `errors` and `sizes` have an entry for each term. The prepared rows are those of `distinct`.
    """

    distinct: Gram
    owners: Array  # each term's row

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
        return _of_terms(self.distinct.cached(), self.owners)

    def subset(self, index: Array) -> Gram:
        rows, places = self._rows_of(index)
        return _of_terms(self.distinct.subset(rows), places)

    def with_factors(self, left: Matrix, right: Matrix) -> Gram:
        return _of_terms(self.distinct.with_factors(left, right), self.owners)

    def _rows_of(self, index: Array) -> tuple[Array, Array]:
        """Return the distinct rows of these terms, and each term's place among them."""
        return np.unique(self.owners[index], return_inverse=True)


@dataclass(frozen=True, kw_only=True)
class StackedGram(Gram):
    """A block for each program of a stack, and zero between them. No solver can write to them."""

    values: Array  # the blocks, end to end
    counts: Array  # of each program's terms

    def blocks(self) -> list[Array]:
        """Return each program's own K."""
        return _squares(self.values, self.counts)

    def product(self, weights: Array, index: Array | None = None) -> Array:
        from svm_cvx.kernels.gram_loops import add_rows_of_blocks

        assert index is None
        vectors = np.ascontiguousarray(weights.T).reshape(-1, len(weights))
        totals = add_rows_of_blocks(self.values, self.counts, vectors, TILE_COLUMNS)
        return totals.reshape(weights.T.shape).T

    def subset(self, index: Array) -> Gram:
        """Return the Gram matrix of some of one program's rows."""
        return Gram(**{part.name: getattr(self, part.name) for part in fields(Gram)}).subset(index)


def _squares(values: Array, sides: Array) -> list[Array]:
    """Return views of the square matrices that lie end to end in `values`."""
    spans = zip(sides.tolist(), np.cumsum(sides**2).tolist(), strict=True)
    return [values[end - n * n : end].reshape(n, n) for n, end in spans]


def _of_terms(distinct: Gram, owners: Array) -> _GramOfTerms:
    """Return the Gram matrix of terms with these rows. Every row must have a term."""
    return _GramOfTerms(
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


def in_single_precision(gram: Gram, largest_weight: float) -> Gram | None:
    """Return a K that is several times as fast, if its noise is small for weights of this size."""
    n = gram.n_rows
    is_one_product = isinstance(gram.kernel, Gaussian) and gram.kernel.centre is not None
    if gram.cache or n < _FEWEST_SINGLE or not is_one_product:
        return None
    typical_error = np.mean(gram.errors**2) * _NOISE
    if not typical_error * math.sqrt(n) * largest_weight <= SINGLE_ACCURACY:
        return None
    return gram.with_factors(gram.left.astype("f4"), gram.right.astype("f4"))
