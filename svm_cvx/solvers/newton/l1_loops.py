"""The compiled loop of coordinate descent under L1. Import it only when it is needed.

Columns lie end to end in `data`, from `starts[j]` to `starts[j + 1]`. Dense ones have `rows=None`,
and the compiler then drops the branches for sparse ones.
"""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.runtime.compiling import compiled, compiled_sum

# A weight's numbers in the quadratic model. `mean` is its column's, weighted by the curvatures.
WEIGHT = np.dtype(
    [("column", "i8"), *((name, "f8") for name in ("start", "slope", "own", "curvature", "mean"))]
)


@compiled
def epoch(
    data: Array,
    rows: Array | None,
    starts: Array,
    weights: Array,
    order: Array,
    curvatures: Array,
    l1: float,
    w: Array,
    scores: Array,
) -> float:
    """Minimise the model in each weight in turn, and return the worst violation that was met.

    `scores` holds X (w - start), and is kept up to date. The intercept follows each move, which
    is the same as centring the columns, and leaves them sparse.
    """
    total = curvatures.sum()
    shift = 0.0
    for k in range(len(w)):
        shift += weights[k].mean * (w[k] - weights[k].start)

    worst = 0.0
    for k in order:
        weight = weights[k]
        first = starts[weight.column]
        last = starts[weight.column + 1]
        slope = weight.slope + weight.own * (w[k] - weight.start) - total * weight.mean * shift
        slope += _weighted_dot(data, rows, first, last, curvatures, scores)
        pull = weight.curvature * w[k] - slope
        moved = (pull - min(max(pull, -l1), l1)) / weight.curvature  # the soft threshold
        change = moved - w[k]
        if change != 0.0:
            worst = max(worst, abs(change) * weight.curvature)
            w[k] = moved
            shift += weight.mean * change
            _add(data, rows, first, last, change, scores)
    return worst


@compiled_sum
def moments(
    data: Array, rows: Array | None, starts: Array, columns: Array, curvatures: Array
) -> Array:
    """Return, for each of these columns, the sums of curvature * x and of curvature * x^2."""
    sums = np.empty((2, len(columns)))
    for k in range(len(columns)):
        first = np.uint64(starts[columns[k]])
        linear = 0.0
        square = 0.0
        for p in range(first, np.uint64(starts[columns[k] + 1])):
            weighted = data[p] * curvatures[p - first if rows is None else np.uint64(rows[p])]
            linear += weighted
            square += weighted * data[p]
        sums[0, k] = linear
        sums[1, k] = square
    return sums


@compiled_sum
def _weighted_dot(
    data: Array, rows: Array | None, first: int, last: int, curvatures: Array, scores: Array
) -> float:
    total = 0.0
    entries = data[first:last]
    for p in range(len(entries)):
        # Unsigned indices spare Numba its test for negative ones.
        i = np.uint64(p if rows is None else rows[np.uint64(first + p)])
        total += entries[p] * curvatures[i] * scores[i]
    return total


@compiled
def _add(
    data: Array, rows: Array | None, first: int, last: int, multiple: float, scores: Array
) -> None:
    entries = data[first:last]
    for p in range(len(entries)):
        i = np.uint64(p if rows is None else rows[np.uint64(first + p)])
        scores[i] += multiple * entries[p]
