"""The few array operations on which dense, sparse and lazy data differ."""

import math
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svm_cvx.data.widened import Widened

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a two-dimensional NumPy array or a SciPy CSR array
Numbers: TypeAlias = Any  # a number or, for a stack of programs, an array with one for each
RowVector: TypeAlias = Any  # one entry per row: a NumPy array, or a Dask array for Dask rows

EPS = float(np.finfo(np.float64).eps)  # the gap between 1 and the next float
EXTENDED_EPS = float(np.finfo(np.longdouble).eps)  # which on some processors is no smaller
TINY = float(np.finfo(np.float64).tiny)  # the least positive float that has all its digits

_SMALL = 200_000  # entries up to which a narrow sparse matrix is faster dense
_WELL_FILLED = 4  # provided that it stores at least one entry in this many
_WORTH_COMPILING = 4_000  # non-zeros from which a compiled loop repays its loading
_EXPONENTS = 400  # the square of such a power of two is far from overflow and underflow


def is_lazy(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "__dask_graph__")


def is_sparse(X: Any) -> bool:
    """Say whether X is sparse. SciPy's own test is slow to clear a NumPy array."""
    return type(X) is not np.ndarray and sp.issparse(X)


def read_only(values: Any) -> Any:
    """Return a view of a NumPy array that cannot be written to, and anything else as it is."""
    if isinstance(values, np.ndarray):
        values = values.view()
        values.setflags(write=False)
    return values


def pick(vector: Any, index: Any) -> Any:
    """Return vector[index]. One number, or None, stands for every entry and is returned whole."""
    return vector[index] if isinstance(vector, np.ndarray) else vector


def largest(values: Array) -> float:
    """Return the largest of a vector's entries and 0, or NaN if it holds one.

    On a short vector, finding the place of the largest is several times faster than `max`.
    """
    top = values[values.argmax()] if len(values) else 0.0
    return 0.0 if top < 0 else top


def dense(X: Matrix) -> Array:
    """Return X as a NumPy array."""
    if type(X) is np.ndarray:
        return X
    return np.asarray(X.toarray() if sp.issparse(X) else X)


def compact(X: Matrix) -> Matrix:
    """Return X dense where it is narrow and well filled, and unchanged otherwise."""
    if not is_sparse(X):
        return X
    n, d = X.shape
    return dense(X) if d <= n and n * d <= min(_SMALL, _WELL_FILLED * X.nnz) else X


def stored(X: Matrix) -> int:
    """Count the entries that X stores."""
    return int(X.nnz if is_sparse(X) else X.size)


def longest_row(X: Matrix) -> int:
    """Count the terms in the longest dot product of a row with a vector."""
    return int(np.diff(X.indptr).max(initial=0) if is_sparse(X) else X.shape[1])


def in_full(X: Matrix) -> Matrix:
    """Return widened rows as an array, and any others as they are."""
    return X[:] if isinstance(X, Widened) else X


def magnitudes(X: Matrix) -> Matrix:
    """Return |X|, entry by entry."""
    if isinstance(X, np.ndarray):
        return np.abs(X)
    if isinstance(X, Widened):
        return X.then(np.abs)
    return X if X.data.min(initial=0.0) >= 0 else with_entries(X, np.abs(X.data))


def squared_norms(X: Matrix) -> Array:
    """Return the squared length of each row."""
    if isinstance(X, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", X, X))
    squares = X.then(np.square) if isinstance(X, Widened) else with_entries(X, X.data * X.data)
    return np.asarray(squares @ np.ones(X.shape[1]))


def scale_rows(X: Matrix, factors: Array) -> Matrix:
    """Return diag(factors) X."""
    if is_sparse(X):
        return with_entries(X, X.data * np.repeat(factors, np.diff(X.indptr)))
    return X * factors[:, None]


def scale_columns(X: Matrix, factors: Array) -> Matrix:
    """Return X diag(factors)."""
    return with_entries(X, X.data * factors[X.indices]) if is_sparse(X) else X * factors


def take(X: Matrix, index: Array) -> Matrix:
    """Return the rows with these numbers."""
    return X.take(index, axis=0) if isinstance(X, np.ndarray) and X.flags.c_contiguous else X[index]


def without(values: Array, place: int) -> Array:
    """Return all entries but one. `np.delete` takes several times as long."""
    return np.concatenate([values[:place], values[place + 1 :]])


def take_columns(X: Matrix, index: Array) -> Matrix:
    """Return the columns with these numbers."""
    return X[:, index] if is_sparse(X) else X.take(index, axis=1)


def row_range(X: Matrix, start: int, stop: int) -> Matrix:
    """Return consecutive rows, without SciPy's slow general slicing."""
    if isinstance(X, np.ndarray | Widened):
        return X[start:stop]
    pointers = X.indptr[start : stop + 1]
    entries = slice(pointers[0], pointers[-1])
    shape = (len(pointers) - 1, X.shape[1])
    return sp.csr_array((X.data[entries], X.indices[entries], pointers - pointers[0]), shape)


def stack(parts: list[Matrix]) -> Matrix:
    """Join matrices top to bottom; the result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(is_sparse(part) for part in parts):
        return sp.vstack([sp.csr_array(part) for part in parts], format="csr")
    return np.vstack(parts)


def with_columns(X: Matrix, *columns: Array) -> Matrix:
    """Return X with further columns on its right."""
    if isinstance(X, np.ndarray):
        return np.column_stack([X, *columns])
    return sp.hstack([X, sp.csr_array(np.column_stack(columns))], format="csr")


def centred(X: Matrix, centre: Array) -> Matrix:
    """Subtract `centre` from every row; sparse columns with a zero centre stay sparse."""
    if not np.count_nonzero(centre):
        return X
    if is_sparse(X):
        return X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(centre[None, :])
    return X.then(partial(centred, centre=centre)) if isinstance(X, Widened) else X - centre


def pooled_moments(counts: list[int], means: Array, deviations: Array) -> tuple[Array, Array]:
    """Return each column's mean and variance over several chunks, from each chunk's moments."""
    mean = means[0] + np.average(means - means[0], axis=0, weights=counts)  # exact if all agree
    return mean, np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=counts)


def column_moments(X: Matrix) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, which for a constant one are exact."""
    if not is_sparse(X):
        deviations = X - X[0]
        mean = np.ones(len(X)) @ deviations / len(X)
        deviations -= mean
        return X[0] + mean, np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / len(X))
    n, d = X.shape
    absent = n - np.bincount(X.indices, minlength=d)
    origin = np.where(absent, 0.0, dense(row_range(X, 0, 1))[0])
    mean = origin + np.bincount(X.indices, X.data - origin[X.indices], d) / n
    squares = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, d) + absent * mean**2
    return mean, np.sqrt(squares / n)


def column_squares(X: Matrix, weights: Array) -> Array:
    """Return the sum over rows of weight * x squared, column by column."""
    return np.asarray(weights @ (with_entries(X, X.data**2) if is_sparse(X) else X * X))


def column_maxima(X: Matrix) -> Array:
    """Return each column's largest magnitude."""
    if not is_sparse(X):
        return np.asarray(np.abs(X).max(axis=0, initial=0.0))
    maxima = np.zeros(X.shape[1])
    np.maximum.at(maxima, X.indices, np.abs(X.data))
    return maxima


def weighted_sum(X: Matrix, weights: Array) -> Array:
    """Return the sum over rows of weight * x, for a vector of weights or for each of several."""
    if weights.ndim == 2:  # a matrix product would first copy X, which costs more for so few
        return np.array([weighted_sum(X, vector) for vector in weights])
    if isinstance(X, np.ndarray):
        return np.asarray(weights @ X)
    if X.nnz < _WORTH_COMPILING:  # SciPy's product would first build a transpose
        products = X.data * np.repeat(weights, np.diff(X.indptr))
        return np.asarray(np.bincount(X.indices, products, X.shape[1]), float)
    from svm_cvx.data.sparse_loops import add_rows

    total = np.zeros(X.shape[1])
    add_rows(X.data, X.indices, X.indptr, weights, total)
    return total


def dot_products(left: Matrix, right: Matrix) -> Array:
    """Return the dot product of each row of `left` with each row of `right`."""
    return dense(left @ right.T)


def weighted_gram(X: Matrix, weights: Array) -> Array:
    """Return the sum over rows of weight * (x, 1)(x, 1)', for weights >= 0."""
    d = X.shape[1]
    if is_sparse(X) and X.nnz >= _WORTH_COMPILING:
        from svm_cvx.data.sparse_loops import add_gram

        gram = np.zeros((d + 1, d + 1))
        add_gram(X.data, X.indices, X.indptr, weights, gram)
        return gram
    if not weights.all():
        used = np.flatnonzero(weights > 0)
        X = take(X, used)
        weights = weights[used]
    roots = np.sqrt(weights)
    scaled = scale_rows(X, roots)
    gram = np.empty((d + 1, d + 1))
    gram[:d, :d] = dense(scaled.T @ scaled)
    gram[d, :d] = gram[:d, d] = scaled.T @ roots
    gram[d, d] = weights.sum()
    return gram


def with_entries(X: Matrix, entries: Array) -> Matrix:
    """Return a sparse matrix with other values in the same places."""
    return sp.csr_array((entries, X.indices, X.indptr), shape=X.shape)


def powers_of_two(sizes: Array) -> Array:
    """Return the nearest power of two to each size, by which a product is exact."""
    return np.asarray(2.0 ** np.round(np.log2(sizes)))


def power_of_two_near(size: float) -> float:
    """Return a unit by which floats divide without rounding. It is 1 if `size` is no guide."""
    if not 0 < size < math.inf:
        return 1.0
    return float(2.0 ** min(max(round(math.log2(size)), -_EXPONENTS), _EXPONENTS))
