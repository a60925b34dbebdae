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


@compiled
def multiply(data: Array, indices: Array, indptr: Array, other: Array, product: Array) -> None:
    """Fill `product` with the rows times the dense matrix `other`."""
    for i in range(len(product)):
        p = indptr[i]
        end = indptr[i + 1]
        for k in range(product.shape[1]):
            product[i, k] = 0.0
        while p + 4 <= end:  # four at a time, to store the row less often
            values = data[p], data[p + 1], data[p + 2], data[p + 3]
            row_0 = np.uint64(indices[p])
            row_1 = np.uint64(indices[p + 1])
            row_2 = np.uint64(indices[p + 2])
            row_3 = np.uint64(indices[p + 3])
            for k in range(product.shape[1]):
                first_pair = values[0] * other[row_0, k] + values[1] * other[row_1, k]
                second_pair = values[2] * other[row_2, k] + values[3] * other[row_3, k]
                product[i, k] += first_pair + second_pair
            p += 4
        for q in range(p, end):
            value = data[q]
            row = np.uint64(indices[q])
            for k in range(product.shape[1]):
                product[i, k] += value * other[row, k]
