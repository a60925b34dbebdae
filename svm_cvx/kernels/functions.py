"""The kernels, and the arguments that name one as they do in SVC."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels.rounding import (
    decay_error,
    expansion_errors,
    feature_lengths,
    gaussian_pair_error,
    gaussian_product_error,
    polynomial_error,
    score_error,
)
from svm_cvx.kernels.values import (
    ABSOLUTE_DIFFERENCES,
    EXPONENTIAL,
    PRODUCTS,
    SQUARED_DIFFERENCES,
    TILE_COLUMNS,
    Formula,
    values_between,
)

_TILE_ROWS = 512  # a tile is then half a megabyte, which stays in the cache between steps

_NARROW = 512  # sparse rows up to this wide are multiplied dense, which is faster
_ADDED_COLUMNS = 2  # that the Gaussian kernel gives a row
FEW_SPARSE_ROWS = 2_000  # up to here a dense copy of narrow rows costs next to nothing
_SPARSE_ENOUGH = 5  # beyond that, rows stay sparse if they store under one entry in this many
_FAR_AWAY = 1e30  # a new row with this gamma |x|^2 has values of 0, and its products could overflow
_ACCURATE = 1e-11  # a mean error in kernel values that leaves room for a gap of 1e-6 at large C

KERNELS = ("linear", "rbf", "poly", "laplacian", "precomputed")
KERNELS_WITH_GAMMA = ("rbf", "poly", "laplacian")

_MAX_DEGREE = 1_000  # a base of 2 overflows soon after
_SQUARABLE = 1e135  # up to here, even the square of an entry's last digit has an inverse
_MEAN_ROUNDING = 4 * EPS  # a deviation this small beside the mean is only its rounding


class Kernel(ABC):
    """k(x, z). `left` and `right` prepare rows once, so that each value is cheap.

    Compiled loops follow its `formula`. `tile` does the same in NumPy, for too few values to repay
    loading them.
    """

    semidefinite = True  # whether every Gram matrix is, by theory
    formula: Any = None

    def left(self, X: Matrix) -> Matrix:
        return _as_stored(X)

    def right(self, X: Matrix) -> Matrix:
        return self.left(X)

    def both_sides(self, X: Matrix) -> tuple[Matrix, Matrix]:
        """Return `left` and `right` of the same rows."""
        prepared = self.left(X)
        return prepared, prepared

    def whole(self, X: Matrix) -> Array:
        """Return the values among the training rows."""
        return self.tile(*self.both_sides(X))

    def references(self, X: Matrix) -> Matrix:
        """Return, for each training row, what must be kept to compare new rows with it."""
        return X

    @abstractmethod
    def tile(self, left: Matrix, right: Matrix) -> Array:
        """Return the kernel's value for each pair of prepared rows."""

    def rounding(self, X: Matrix) -> tuple[Array, Array] | None:
        """Return r and s such that |k_ij| <= s_i s_j and its rounding error is <= r_i r_j.

        None means that the computed values are what defines the problem.
        """
        return None

    def lengths(self, X: Matrix) -> Array:
        """Bound each new row's length in feature space, if theory gives it a place there."""
        rounding = self.precise().rounding(X) if self.semidefinite else None
        return np.full(X.shape[0], np.inf) if rounding is None else feature_lengths(*rounding, 0.0)

    def product_errors(self, X: Matrix, references: Matrix, weight_sizes: Array) -> Array:
        """Bound the rounding in K(X, references) @ weights."""
        count = references.shape[0]
        rounding = self.rounding(arrays.stack([references, X])) if self.semidefinite else None
        if rounding is None:
            return np.full((X.shape[0], 1), np.inf)
        both = np.array(rounding)
        return expansion_errors(both[:, count:, None], both[:, :count], weight_sizes)

    def precise(self) -> "Kernel":
        """Return the same kernel, evaluated with the least rounding at any cost in time."""
        return self

    def extended(self, X: Matrix) -> Array | None:
        """Return the values among these rows in extended precision, if that form has a bound."""
        if not self.formula or self.formula.summand == PRODUCTS:
            return None
        distances = np.zeros((X.shape[0], X.shape[0]), np.longdouble)
        for column in arrays.dense(X).astype(np.longdouble).T:
            differences = np.abs(column[:, None] - column)
            is_squared = self.formula.summand == SQUARED_DIFFERENCES
            distances += differences * differences if is_squared else differences
        return np.asarray(np.exp(self.formula.scale * distances))

    def column_tiles(self, right: Matrix) -> list[Matrix]:
        """Cut prepared rows into the pieces that `product` takes."""
        starts = range(0, right.shape[0], TILE_COLUMNS)
        parts = [right[start : start + TILE_COLUMNS] for start in starts]
        if arrays.is_sparse(right) and right.shape[1] > _NARROW + _ADDED_COLUMNS:
            return parts
        # Column-major tiles are the transposes that the products read.
        return [np.asfortranarray(arrays.dense(part)) for part in parts]

    def product(
        self, left: Matrix, columns: list[Matrix], weights: Array, *, is_long: bool
    ) -> Array:
        """Return K(left, columns) @ weights. If this `is_long` or a part of such work, compiled."""
        is_alike = bool(columns) and arrays.is_sparse(left) == arrays.is_sparse(columns[0])
        if is_long and is_alike and self.formula:
            from svm_cvx.kernels.products import product

            values = values_between(self.formula, arrays.stack(columns), left)
            by_model = np.ascontiguousarray(weights.T)
            return product(values, np.arange(len(weights)), by_model, np.arange(left.shape[0])).T

        result = np.zeros((left.shape[0], weights.shape[1]))
        for start in range(0, len(result), _TILE_ROWS):
            rows = arrays.row_range(left, start, start + _TILE_ROWS)
            total = result[start : start + _TILE_ROWS]
            for number, part in enumerate(columns):
                first = number * TILE_COLUMNS
                total += self.tile(rows, part) @ weights[first : first + TILE_COLUMNS]
        return result


@dataclass(frozen=True, kw_only=True)
class Polynomial(Kernel):
    """(gamma x.z + coef0) ** degree; the defaults give the linear kernel."""

    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    @property
    def semidefinite(self) -> bool:  # type: ignore[override]
        return self.coef0 >= 0

    @property
    def formula(self) -> Formula:
        return Formula(PRODUCTS, float(self.gamma), float(self.coef0), int(self.degree))

    def tile(self, left: Matrix, right: Matrix) -> Array:
        base = self.gamma * arrays.dot_products(left, right) + self.coef0
        power = np.ones_like(base)
        for _ in range(self.degree):
            power *= base
        return power

    def rounding(self, X: Matrix) -> tuple[Array, Array]:
        sizes = (self.gamma * arrays.squared_norms(X) + abs(self.coef0)) ** (self.degree / 2)
        return math.sqrt(polynomial_error(self.degree, arrays.longest_row(X))) * sizes, sizes


class Linear(Polynomial):
    """x.z, for a solver that takes even linear features through their Gram matrix."""

    def tile(self, left: Matrix, right: Matrix) -> Array:
        return arrays.dot_products(left, right)


@dataclass(frozen=True, kw_only=True)
class Gaussian(Kernel):
    """exp(-gamma |x - z|^2).

    With a `centre`, the exponent is one matrix product of rows shifted by it. Without one it is
    summed from differences, which is slower but loses no digits when gamma |x|^2 is large.
    """

    gamma: float
    centre: Array | None

    @property
    def formula(self) -> Formula:
        if self.centre is None:
            return Formula(SQUARED_DIFFERENCES, -float(self.gamma), 0.0, EXPONENTIAL)
        return Formula(PRODUCTS, 1.0, 0.0, EXPONENTIAL)

    def left(self, X: Matrix) -> Matrix:
        if self.centre is None:
            return _as_stored(X)
        X, squares = self._centred(X)
        if squares.min(initial=0.0) < -_FAR_AWAY:
            X = arrays.scale_rows(X, 1.0 * (squares >= -_FAR_AWAY))
            squares = np.maximum(squares, -_FAR_AWAY)
        return arrays.with_columns(2 * self.gamma * X, squares, np.ones(len(squares)))

    def right(self, X: Matrix) -> Matrix:
        if self.centre is None:
            return _as_stored(X)
        X, squares = self._centred(X)
        return arrays.with_columns(X, np.ones(len(squares)), squares)

    def both_sides(self, X: Matrix) -> tuple[Matrix, Matrix]:
        if not isinstance(X, np.ndarray) or self.centre is None:
            left = self.left(X)
            return left, left if self.centre is None else self.right(X)
        X, squares = self._centred(X)
        left, right = np.ones((2, len(X), X.shape[1] + _ADDED_COLUMNS))
        np.multiply(X, 2 * self.gamma, out=left[:, :-2])
        right[:, :-2] = X
        left[:, -2] = right[:, -1] = squares
        return left, right

    def tile(self, left: Matrix, right: Matrix) -> Array:
        if self.centre is None:
            exponent = -self.gamma * _distances(left, right, "sqeuclidean")
        else:
            exponent = arrays.dot_products(left, right)
        return np.exp(exponent, out=exponent)

    def rounding(self, X: Matrix) -> tuple[Array, Array]:
        if self.centre is None:
            return _decay_rounding(X)
        centred, squares = self._centred(X)
        entries = arrays.longest_row(centred if np.count_nonzero(self.centre) else X)
        errors = gaussian_product_error(-squares, entries)
        return np.sqrt(errors), np.ones(X.shape[0])

    def product_errors(self, X: Matrix, references: Matrix, weight_sizes: Array) -> Array:
        if self.centre is None:
            return super().product_errors(X, references, weight_sizes)
        # Unlike `rounding`, this lets no far-off row loosen the bounds of the others.
        (new, squares), (old, old_squares) = self._centred(X), self._centred(references)
        entries = max(arrays.longest_row(new), arrays.longest_row(old))
        errors = gaussian_pair_error(-np.minimum(squares, old_squares.min(initial=0.0)), entries)
        errors += score_error(len(old_squares)) * (1 + errors)
        return np.outer(errors, weight_sizes.sum(axis=0))

    def precise(self) -> Kernel:
        return self if self.centre is None else replace(self, centre=None)

    def _centred(self, X: Matrix) -> tuple[Matrix, Array]:
        """Return the rows less the centre, and -gamma times their squared lengths."""
        assert self.centre is not None
        X = _dense_if_narrow(X) if np.count_nonzero(self.centre) else _as_stored(X)
        X = arrays.centred(X, self.centre)
        return X, -self.gamma * arrays.squared_norms(X)


@dataclass(frozen=True, kw_only=True)
class Laplacian(Kernel):
    """exp(-gamma |x - z|_1)."""

    gamma: float

    @property
    def formula(self) -> Formula:
        return Formula(ABSOLUTE_DIFFERENCES, -float(self.gamma), 0.0, EXPONENTIAL)

    def tile(self, left: Matrix, right: Matrix) -> Array:
        return np.exp(-self.gamma * _distances(left, right, "cityblock"))

    def rounding(self, X: Matrix) -> tuple[Array, Array]:
        return _decay_rounding(X)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """Each row of X already holds the kernel's values against the training rows.

    If X is a part of a matrix that has been checked, `known` holds that one's `Definiteness`.
    """

    known: Any = None
    semidefinite = False

    def left(self, X: Matrix) -> Matrix:
        return arrays.dense(X)

    def right(self, X: Matrix) -> Matrix:
        return X

    def references(self, X: Matrix) -> Matrix:
        return np.arange(X.shape[0])

    def whole(self, X: Matrix) -> Array:
        return arrays.dense(X)

    def tile(self, left: Matrix, right: Matrix) -> Array:
        return np.asarray(left[:, right])


@dataclass(frozen=True, kw_only=True)
class Function(Kernel):
    """The user's function of two matrices of rows, as in scikit-learn's SVC."""

    function: Callable[[Any, Any], Any]
    semidefinite = False

    def left(self, X: Matrix) -> Matrix:
        return X

    def whole(self, X: Matrix) -> Array:
        return self.tile(X, X).copy()  # since the function may keep what it returned

    def tile(self, left: Matrix, right: Matrix) -> Array:
        values = np.asarray(arrays.dense(self.function(left, right)), dtype=float)
        expected = (left.shape[0], right.shape[0])
        if values.shape != expected:
            raise InvalidProblemError(
                f"The kernel function returned shape {values.shape}. It must take two matrices "
                f"of rows and return the kernel's value for each pair: here shape {expected}."
            )
        return values


def gaussian_for(X: Matrix, gamma: float, mean: Array) -> Gaussian:
    """Return the fast form of the Gaussian kernel, for rows with this mean."""
    return Gaussian(gamma=gamma, centre=np.zeros_like(mean) if _stays_sparse(X) else mean)


@np.errstate(over="ignore", invalid="ignore")
def accurate_on(kernel: Kernel, X: Matrix) -> tuple[Kernel, tuple[Array, Array] | None]:
    """Return the kernel in its precise form if its own is too rough on X, and its `rounding`."""
    rounding = kernel.rounding(X)
    if rounding is None or rounding[0] @ rounding[0] < _ACCURATE * X.shape[0]:
        return kernel, rounding
    precise = kernel.precise()
    return precise, rounding if precise is kernel else precise.rounding(X)


def _dense_if_narrow(X: Matrix) -> Matrix:
    return X if isinstance(X, np.ndarray) or X.shape[1] > _NARROW else arrays.dense(X)


def _as_stored(X: Matrix) -> Matrix:
    return X if isinstance(X, np.ndarray) or _stays_sparse(X) else arrays.dense(X)


def _stays_sparse(X: Matrix) -> bool:
    n, d = X.shape
    return bool(
        arrays.is_sparse(X)
        and (d > _NARROW or (n > FEW_SPARSE_ROWS and _SPARSE_ENOUGH * X.nnz < n * d))
    )


def _decay_rounding(X: Matrix) -> tuple[Array, Array]:
    differences = min(2 * arrays.longest_row(X), X.shape[1])  # the most that are not zero
    return np.full(X.shape[0], math.sqrt(decay_error(differences))), np.ones(X.shape[0])


def _distances(left: Matrix, right: Matrix, metric: str) -> Array:
    from scipy.spatial.distance import cdist

    if arrays.is_sparse(left) and arrays.is_sparse(right):
        used = np.union1d(left.indices, right.indices)
        left = left[:, used]
        right = right[:, used]
    return np.asarray(cdist(arrays.dense(left), arrays.dense(right), metric))


def resolve_kernel(
    kernel: Any, gamma: Any, degree: Any, coef0: Any, X: Matrix, weights: Array | None
) -> Kernel | None:
    """Return the kernel that the arguments name, or None for the linear one."""
    if not (isinstance(gamma, str) and gamma in ("scale", "auto")):
        inputs.as_number('gamma, unless "scale" or "auto",', gamma, 0)
    if not isinstance(degree, numbers.Integral) or not 0 <= int(degree) <= _MAX_DEGREE:
        raise InvalidProblemError(
            f"⟦degree⟧ must be a whole number from 0 to {_MAX_DEGREE}, not {degree!r}."
        )
    coef0 = inputs.as_number("coef0", coef0, -math.inf)
    if isinstance(kernel, Precomputed):
        return kernel
    if callable(kernel):
        return Function(function=kernel)
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise InvalidProblemError(
            f"Unknown kernel {kernel!r}. Use one of {', '.join(KERNELS)}, or a function."
        )
    if kernel == "linear":
        return None
    if kernel == "precomputed":
        return Precomputed()
    gamma = resolve_gamma(gamma, X, weights)
    if kernel == "poly":
        return Polynomial(gamma=gamma, degree=int(degree), coef0=coef0)
    if kernel == "laplacian":
        return Laplacian(gamma=gamma)
    return gaussian_for(X, gamma, mean=_shares(X, weights) @ X)


@np.errstate(over="ignore", invalid="ignore")
def resolve_gamma(gamma: str | float, X: Matrix, weights: Array | None) -> float:
    """Return gamma as a number; "scale" uses the variance of all entries, rows being weighted."""
    d: int = X.shape[1]
    if gamma != "scale":
        return 1 / d if gamma == "auto" else float(gamma)
    shares = _shares(X, weights)
    mean = float((shares @ X).sum()) / d
    if sp.issparse(X):
        entries = np.diff(X.indptr)
        variance = np.repeat(shares, entries) @ (X.data - mean) ** 2 / d
        variance += shares @ (d - entries) * np.square(mean) / d
    else:
        variance = shares @ arrays.squared_norms(X - mean) / d
    if not _SQUARABLE**-2 < variance < _SQUARABLE**2:
        _require_squarable(X)
    varies = variance > np.square(_MEAN_ROUNDING * mean)
    return 1 / (d * float(variance)) if varies else 1.0


def _require_squarable(X: Matrix) -> None:
    largest = float(abs(X).max())
    if largest and not 1 / _SQUARABLE < largest < _SQUARABLE:
        raise InvalidProblemError(
            f'X has entries of about {largest:.0e}, so ⟦gamma="scale"⟧, the inverse of their '
            "variance, is outside float64's range. Standardise X."
        )


def _shares(X: Matrix, weights: Array | None) -> Array:
    return np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
