"""Compiled sums over CSR rows, which skip rows of weight zero. Import only when needed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from svm_cvx.runtime.compiling import compiled

Array = NDArray[Any]


@compiled
def add_rows(data: Array, indices: Array, indptr: Array, weights: Array, total: Array) -> None:
    """Add weight * x for each row to `total`."""
    for i in range(len(weights)):
        weight = weights[i]
        if weight != 0.0:
            # Unsigned indices spare Numba its test for negative ones.
            for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                total[np.uint64(indices[p])] += weight * data[p]


@compiled
def add_gram(data: Array, indices: Array, indptr: Array, weights: Array, gram: Array) -> None:
    """Fill a zeroed `gram` with the sum over rows of weight * (x, 1)(x, 1)'."""
    d = len(gram) - 1
    for i in range(len(weights)):
        if weights[i] == 0.0:
            continue
        end = np.uint64(indptr[i + 1])
        for p in range(np.uint64(indptr[i]), end):
            entry = weights[i] * data[p]
            j = np.uint64(indices[p])
            for q in range(p, end):
                gram[j, np.uint64(indices[q])] += entry * data[q]
            gram[j, d] += entry
        gram[d, d] += weights[i]
    for row in range(d + 1):
        for column in range(row):
            gram[row, column] = gram[column, row] = gram[row, column] + gram[column, row]
