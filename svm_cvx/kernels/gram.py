"""The Gram matrix of the training rows: checked, and held whole only when that is asked for."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpstrf

from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.cache import RowCache
from svm_cvx.kernels.functions import Kernel, Linear, Precomputed
from svm_cvx.kernels.rounding import negative_eigenvalue_bound

MAX_CHECKED_ROWS = 10_000  # for the eigenvalues of a kernel that may be indefinite
MAX_FACTORED_ROWS = 5_000  # for any solver that holds K or its factor

_SINGLE = float(np.finfo(np.float32).eps)  # kernels are often computed in single precision
_ASYMMETRY = 16 * _SINGLE  # of the largest entry: a few roundings in single precision
_LARGEST_SIZE = 1e150  # the product of two such sizes is still finite
_NEGLIGIBLE_PIVOT = 4 * EPS  # of the largest diagonal entry; a smaller one is rounding error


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
    def once(self) -> "Gram":
        """The same matrix, with each row once even if several terms share it."""
        return self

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
            f'With kernel="precomputed", X must be the square Gram matrix, not of shape {X.shape}.'
        )
    if not kernel.semidefinite and n > MAX_CHECKED_ROWS:
        raise UnsupportedError(
            f"This kernel must be checked for negative eigenvalues, which needs its dense Gram "
            f"matrix. The limit is {MAX_CHECKED_ROWS:,} rows, and there are {n:,}. Use fewer rows, "
            'or "rbf", "laplacian" or "poly" with coef0 >= 0.'
        )
    left = kernel.left(X)
    right = kernel.right(kernel.references(X))
    rounding = kernel.rounding(X)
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
