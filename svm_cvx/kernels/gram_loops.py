"""The compiled loops over cached rows of K. Import them only when they are needed."""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.runtime.compiling import compiled


@compiled
def gather(values: Array, slots: Array, columns: Array, block: Array) -> None:
    """Fill `block` with values[slots][:, columns]."""
    for i in range(len(slots)):
        row = values[slots[i]]
        copy = block[i]
        for k in range(len(columns)):
            copy[k] = row[np.uint64(columns[k])]  # unsigned, to spare the test for a negative one


@compiled
def weighted_rows(vectors: Array) -> Array:
    """Return the positions at which any of the vectors is not zero."""
    rows = np.empty(vectors.shape[1], np.int64)
    count = 0
    for k in range(len(rows)):
        is_used = False
        for v in range(len(vectors)):
            is_used |= vectors[v, k] != 0
        rows[count] = k
        count += is_used
    return rows[:count]


@compiled
def add_rows(values: Array, slots: Array, rows: Array, vectors: Array, tile: int) -> Array:
    """Return, for each vector, the sum of vector[rows[i]] * values[slots[i]].

    The terms are added within tiles of so many rows, and then across the tiles.
    """
    count, n = vectors.shape
    totals = np.zeros((count, n))
    partial = np.zeros((count, n))
    for i in range(len(rows)):
        row = values[slots[i]]
        ends_tile = (i + 1) % tile == 0 or i + 1 == len(rows)
        for v in range(count):
            weight = vectors[v, rows[i]]
            for k in range(n):
                partial[v, k] += weight * row[k]
            if ends_tile:
                for k in range(n):
                    totals[v, k] += partial[v, k]
                    partial[v, k] = 0.0
    return totals


@compiled
def add_rows_of_blocks(values: Array, sizes: Array, vectors: Array, tile: int) -> Array:
    """Do the same for square blocks that lie end to end, each with its own part of the vectors."""
    totals = np.zeros(vectors.shape)
    partial = np.zeros(vectors.shape[1])
    for v in range(len(vectors)):
        first = 0
        place = 0
        for n in sizes:
            own = partial[first : first + n]
            total = totals[v, first : first + n]
            for i in range(n):
                weight = vectors[v, first + i]
                if weight != 0:
                    row = values[place + i * n : place + (i + 1) * n]
                    for k in range(n):
                        own[k] += weight * row[k]
                if (i + 1) % tile == 0 or i + 1 == n:
                    for k in range(n):
                        total[k] += own[k]
                        own[k] = 0.0
            first += n
            place += n * n
    return totals
