"""The Gram matrix of the terms, computed as it is needed.

Only the kernel's own loops write values. So the certificate can use those that a solver asked for,
and still rest on nothing that a solver worked out.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import EPS, EXTENDED_EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.definiteness import definiteness_of, least_eigenvalue_bound, shifted, symmetric
from svm_cvx.kernels.functions import Gaussian, Kernel, Linear, Precomputed, accurate_on
from svm_cvx.kernels.rounding import feature_lengths
from svm_cvx.kernels.values import TABLE, TILE_COLUMNS, RowCache, Values, table_of, values_between
from svm_cvx.runtime import clock

_CACHE_MEGABYTES = 200  # as in scikit-learn's SVC
_FEWEST_ROWS = 4  # a solver needs two terms that can rise and two that can fall

MAX_CHECKED_ROWS = 10_000  # for a kernel that may be indefinite
MAX_FACTORED_ROWS = 5_000  # for any solver that holds K or its factor

_LARGEST_SIZE = 1e150  # the product of two such sizes is still finite
_NEGLIGIBLE_PIVOT = 4 * EPS  # of the largest diagonal entry; a smaller one is rounding error
_NARROW = 32  # with up to so many entries in a row, a value is computed about as fast as it is read

_MOST_EXTENDED = 2e7  # operations in extended precision, which take a tenth of a second
_EXTENDED_EXPONENTIAL = 10  # of them
_TIMED_COLUMNS = 1_024  # against one tile of rows, which takes under a few milliseconds

_NOISE = 2**29 / 20  # a value's typical error in float32, relative to the worst case in float64


def rows_that_fit(options: Mapping[str, Any]) -> int:
    """Return the side of the largest K that fits, given solver options that may set its memory."""
    megabytes: float = _CACHE_MEGABYTES
    if "cache_size" in options:
        megabytes = inputs.as_number("cache_size", options["cache_size"], 0)
    return max(math.isqrt(int(megabytes * 2**20) // np.dtype(float).itemsize), _FEWEST_ROWS)


@dataclass(frozen=True, kw_only=True)
class Gram:
    """K among some terms, whose rows have these `numbers` among the rows X of the data.

    `errors` and `sizes` bound each entry's rounding and its size, as in `Kernel.rounding`.
    `eigenvalue_bound` says how far the smallest eigenvalue may lie below zero, and `shift` is what
    was added to the diagonal.
    """

    kernel: Kernel
    X: Matrix
    values: Values
    numbers: Array
    errors: Array
    sizes: Array
    owners: Array | None = None  # each term's place in `numbers`, if terms share their rows
    starts: Array | None = None  # of the programs of a stack, with zero in K between any two
    eigenvalue_bound: float = 0.0
    shift: float = 0.0
    cache: RowCache | None = None
    single: Values | None = None  # the same in float32, if products are to use them
    extended: Array | None = None  # or K among the rows in extended precision, likewise
    deadline: float = math.inf  # after which a long product raises `OutOfTimeError`
    # The last weights and their product, since moving b alone is certified with the same ones.
    _last: list[Array] = field(default_factory=list)

    @cached_property
    def n_rows(self) -> int:
        """How many rows have kernel values of their own."""
        return len(self.numbers)

    @property
    def is_table(self) -> bool:
        return self.values.formula.summand == TABLE

    @property
    def is_cheap(self) -> bool:
        """Whether keeping a value saves little of the time that computing it takes."""
        return self.values.longest <= _NARROW

    @property
    def lengths(self) -> Array:
        """A bound on the length of each term's features."""
        return feature_lengths(self.errors, self.sizes, self.eigenvalue_bound)

    def between(self, rows: Array, columns: Array) -> Array:
        """Return K[rows][:, columns]."""
        from svm_cvx.kernels import products

        return products.block(self.values, self._numbers_of(rows), self._numbers_of(columns))

    def block(self, index: Array) -> Array:
        """Return K[index][:, index]."""
        return self.between(index, index)

    def product(self, weights: Array, index: Array | None = None) -> Array:
        """Return K[index] @ weights, in the precision of `weights`."""
        vectors = weights.T.reshape(-1, len(weights))
        if self.owners is None:
            totals = self._product_by_rows(vectors, index)
        else:
            by_row = np.zeros((len(vectors), self.n_rows), weights.dtype)
            for sums, vector in zip(by_row, vectors, strict=True):
                np.add.at(sums, self.owners, vector)
            rows, places = (None, self.owners) if index is None else self._rows_of(index)
            totals = self._product_by_rows(by_row, rows)[:, places]
        return totals.T if weights.ndim == 2 else totals[0]

    def cached(self) -> "Gram":
        """Return the same matrix with a cache, which can grow to hold all of it."""
        return self if self.cache else replace(self, cache=RowCache(self.n_rows))

    def tabulated(self, order: Array | None = None) -> "Gram":
        """Return the same matrix with all its values computed, for any part of it to look up.

        Rows that are looked up together should be near each other in the `order` of the table.
        """
        if self.is_table and self.n_rows == self.values.width:
            return self
        from svm_cvx.kernels import products

        numbers = self.numbers if order is None else self.numbers[order]
        table = table_of(products.block(self.values, numbers, numbers))
        places = np.arange(self.n_rows) if order is None else order.argsort()
        return replace(
            self, X=arrays.take(self.X, numbers), values=table, numbers=places, cache=None
        )

    def subset(self, index: Array) -> "Gram":
        """Return the Gram matrix of some of the terms, which are those of one program."""
        rows, owners = (index, None) if self.owners is None else self._rows_of(index)
        return self._among(index, numbers=self.numbers[rows], owners=owners, starts=None)

    def stacked(self, index: Array, sizes: Array) -> "Gram":
        """Return the Gram matrix of a stack of programs with these terms, so many to each."""
        starts = np.concatenate([[0], sizes.cumsum()])
        return self._among(index, numbers=self.numbers[index], owners=None, starts=starts)

    def repeated(self, copies: int) -> "Gram":
        """Return the Gram matrix of so many copies of all the rows, end to end."""
        owners = np.arange(copies * self.n_rows) % self.n_rows
        return replace(self, owners=owners, errors=self.errors[owners], sizes=self.sizes[owners])

    def in_single_precision(self) -> "Gram":
        """Return a K whose products are over twice as fast, and hold `single_noise`."""
        return replace(self, single=self.values.in_float32(), cache=None, _last=[])

    def score_rounding(self, weights: Array) -> float:
        """Bound what the rounding of the values changes in any score, for these weights."""
        return float(np.abs(weights) @ self.errors * self.errors.max())

    def single_noise(self, largest_weight: float) -> float:
        """Estimate what single precision would change in a score, for weights of this size."""
        is_one_product = isinstance(self.kernel, Gaussian) and self.kernel.centre is not None
        if self.is_table or not is_one_product:
            return math.inf
        return float(np.mean(self.errors**2) * _NOISE * math.sqrt(self.n_rows) * largest_weight)

    @cached_property
    def seconds_for_a_row(self) -> float:
        """What each row with a weight adds to a product, as timed on a part. 0 for a small K."""
        n = self.n_rows
        if self.is_table or self.cache or n <= _TIMED_COLUMNS:
            return 0.0
        from svm_cvx.kernels import products

        weights = np.ones((1, TILE_COLUMNS))
        columns = self.numbers[:_TIMED_COLUMNS]
        seconds = math.inf
        for _ in range(2):  # the first may meet a cold cache, or a busy machine
            began = clock.now()
            products.product(self.values, columns[:TILE_COLUMNS], weights, columns)
            seconds = min(seconds, clock.now() - began)
        return seconds / TILE_COLUMNS * n / _TIMED_COLUMNS

    @cached_property
    def precise(self) -> "Gram":
        """The same matrix, evaluated and checked with the least rounding."""
        if self.eigenvalue_bound:
            bound = least_eigenvalue_bound(self.matrix)
            return replace(self, eigenvalue_bound=min(bound, self.eigenvalue_bound))
        kernel = self.kernel.precise()
        if kernel is self.kernel:
            return self
        return make_gram(kernel, arrays.take(self.X, self.numbers))

    @cached_property
    def finest(self) -> "Gram":
        """The same again, whose products take values in extended precision if it is small."""
        precise = self.precise
        is_small = self.n_rows**2 * (self.X.shape[1] + _EXTENDED_EXPONENTIAL) <= _MOST_EXTENDED
        if not is_small or EXTENDED_EPS == EPS:
            return precise
        table = precise.kernel.extended(arrays.take(self.X, self.numbers))
        return replace(precise, extended=table, cache=None, _last=[])

    @property
    def product_errors(self) -> Array:
        """What `errors` is for the values that products take."""
        return self.errors * (1.0 if self.extended is None else math.sqrt(EXTENDED_EPS / EPS))

    @cached_property
    def matrix(self) -> Array:
        """The whole of K."""
        K = self.block(np.arange(len(self.sizes)))
        return np.asarray((K + K.T) / 2)

    @cached_property
    def factor(self) -> Array:
        """Features L with L L' = K."""
        return factorise(self.matrix, self.eigenvalue_bound and self.precise.eigenvalue_bound)

    def _among(self, index: Array, *, numbers: Array, owners: Any, starts: Any) -> "Gram":
        bound = self.eigenvalue_bound
        if bound:  # a row that one program has k times weighs k times as much in an eigenvalue
            parts = [numbers] if starts is None else np.split(numbers, starts[1:-1])
            bound *= max(np.bincount(part).max(initial=1) for part in parts)
        return Gram(
            kernel=self.kernel,
            X=self.X,
            values=self.values,
            numbers=numbers,
            errors=self.errors[index],
            sizes=self.sizes[index],
            owners=owners,
            starts=starts,
            eigenvalue_bound=bound,
            shift=self.shift,
            single=self.single,
            deadline=self.deadline,
        )

    def _numbers_of(self, index: Array) -> Array:
        return np.asarray(self.numbers[index if self.owners is None else self.owners[index]])

    def _rows_of(self, index: Array) -> tuple[Array, Array]:
        """Return the distinct rows of these terms, and each term's place among them."""
        assert self.owners is not None
        owners = self.owners[index]
        is_used = np.zeros(self.n_rows, bool)
        is_used[owners] = True
        return is_used.nonzero()[0], (is_used.cumsum() - 1)[owners]

    def _product_by_rows(self, vectors: Array, index: Array | None) -> Array:
        """Multiply each of the vectors with K, visiting only the rows with a weight."""
        from svm_cvx.kernels import products

        used = np.logical_or.reduce(vectors).nonzero()[0]
        weights = vectors.take(used, axis=1)
        if self.extended is not None:
            table = self.extended[used] if index is None else self.extended[np.ix_(used, index)]
            totals = products.in_tiles(
                weights.astype(np.longdouble), table.__getitem__, table.shape[1]
            )
            return totals.astype(vectors.dtype)
        is_double = vectors.dtype == np.float64
        if self.cache and is_double:
            totals = products.from_cache(self.cache, self.values, self.numbers, used, weights)
            return totals if index is None else totals[:, index]

        rows = self.numbers[used]
        values = self.single or self.values
        columns = self.numbers if index is None else self.numbers[index]
        spans_table = self.is_table and self.starts is None and 2 * len(columns) > values.width
        if is_double and spans_table:
            table = values.left.entries.reshape(-1, values.width)
            return products.of_whole_rows(table, rows, weights)[:, columns]
        if index is not None or not is_double:
            return products.product(values, rows, weights, columns, self.deadline)

        last = self._last[:]
        if last and np.array_equal(vectors, last[0]):
            return last[1].copy()
        if self.starts is None:
            totals = products.product(values, rows, weights, columns, self.deadline)
        else:
            starts = np.array([used.searchsorted(self.starts), self.starts]).T.copy()
            alike = products.of_alike_blocks(values, rows, weights, columns, starts)
            totals = (
                products.of_blocks(values, rows, weights, columns, starts)
                if alike is None
                else alike
            )
        self._last[:] = vectors.copy(), totals.copy()
        return totals


def factorise(K: Array, eigenvalue_bound: float = 0.0) -> Array:
    """Return L with L L' = K by pivoted Cholesky, leaving out what is only rounding error."""
    negligible = _NEGLIGIBLE_PIVOT * K.diagonal().max() + eigenvalue_bound
    lower, order, rank, _ = dpstrf(K, tol=negligible, lower=True)
    factor = np.zeros((len(K), max(rank, 1)))
    factor[order - 1, :rank] = np.tril(lower[:, :rank])
    return factor


def make_gram(kernel: Kernel, X: Matrix, weights: Array | None = None) -> Gram:
    """Prepare K. Where theory does not make it semidefinite, check it on the rows with a weight."""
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
    numbers = np.arange(n)
    if rounding is not None:
        errors, sizes = rounding
        if not arrays.largest(sizes) < _LARGEST_SIZE:
            raise InvalidProblemError(
                "The kernel overflows on X. Scale X, or lower gamma or degree."
            )
        if kernel.semidefinite:
            values = values_between(kernel.formula, *kernel.both_sides(X))
            return Gram(
                kernel=kernel, X=X, values=values, numbers=numbers, errors=errors, sizes=sizes
            )

    K = symmetric(kernel.whole(X))
    used = numbers if weights is None else weights.nonzero()[0]
    checked = getattr(kernel, "known", None) or definiteness_of(K, used)
    K = shifted(K, checked.shift) if checked.shift else K
    if rounding is None:  # the values define the problem, and only their mean or shift rounds them
        sizes = np.sqrt(np.maximum(K.max(axis=1), -K.min(axis=1)))
        errors = math.sqrt(EPS) * sizes
    elif checked.shift:
        sizes = np.hypot(sizes, math.sqrt(checked.shift))
        errors = np.hypot(errors, math.sqrt(EPS) * sizes)
    return Gram(
        kernel=Precomputed() if isinstance(kernel, Precomputed) else kernel,
        X=X,
        values=table_of(K),
        numbers=numbers,
        errors=errors,
        sizes=sizes,
        eigenvalue_bound=checked.eigenvalue_bound,
        shift=checked.shift,
    )


def linear_gram(X: Matrix) -> Gram:
    """Prepare X X', for a solver that works on dot products."""
    return make_gram(Linear(), X)
