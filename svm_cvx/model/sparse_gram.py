"""The weighted Gram matrix of sparse rows, compiled. Import it only when it is needed."""

import numpy as np
from numba import njit

from svm_cvx.model.arrays import Array, Matrix


def sparse_gram(X: Matrix, weights: Array) -> Array:
    """Return the sum over rows of weight * (x, 1)(x, 1)'."""
    gram = np.zeros((X.shape[1] + 1, X.shape[1] + 1))
    _accumulate(X.data, X.indices, X.indptr, weights, gram)
    return gram


@njit(cache=True, nogil=True)
def _accumulate(data: Array, indices: Array, indptr: Array, weights: Array, gram: Array) -> None:
    d = len(gram) - 1
    for i in range(len(weights)):
        if weights[i] == 0.0:
            continue
        # Unsigned indices spare Numba its test for negative ones.
        end = np.uint64(indptr[i + 1])
        for p in range(np.uint64(indptr[i]), end):
            entry = weights[i] * data[p]
            row = gram[indices[p]]
            for q in range(p, end):
                row[np.uint64(indices[q])] += entry * data[q]
            row[d] += entry
        gram[d, d] += weights[i]
    for j in range(d + 1):
        for k in range(j):
            gram[j, k] = gram[k, j] = gram[j, k] + gram[k, j]
