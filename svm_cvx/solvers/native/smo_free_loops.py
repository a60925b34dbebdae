"""The compiled Newton step of `smo` on the free multipliers. Import it only when it is needed.

With the other multipliers held at their bounds, D is a quadratic, and one linear solve finds its
top. If a multiplier meets a bound on the way, it stays there and the rest go on. This is the inner
loop of an active-set method, as in Scheinberg's, and keeps one Cholesky factor up to date.

`sums` counts the sums that the multipliers keep: none, one over all, or one for each sign.
"""

import math

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.data.compiling import compiled, compiled_sum


@compiled
def free_system(K: Array, high: Array, free: Array, sums: int, ridge: float) -> Array:
    """Return K among the free terms, plus `ridge` times its largest entry on the diagonal.

    Among multipliers that keep their sum, a constant in every entry changes no step. It is added,
    because the matrix can be singular in just that direction.
    """
    largest = 0.0
    for i in free:
        largest = max(largest, K[i, i])
    constant = largest if sums else 0.0
    groups = _groups(high, free, sums)
    system = np.empty((len(free), len(free)))
    for p in range(len(free)):
        row = K[free[p]]
        for q in range(len(free)):
            system[p, q] = row[np.uint64(free[q])] + constant * (groups[p] == groups[q])
        system[p, p] += ridge * largest
    return system


@compiled
def free_steps(
    K: Array,
    low: Array,
    high: Array,
    beta: Array,
    gradient: Array,
    free: Array,
    factor: Array,
    sums: int,
) -> int:
    """Move the free multipliers, given an upper triangular factor of `free_system`.

    Returns how many of them met a bound.
    """
    count = len(free)
    position = np.empty(count)
    slope = np.empty(count)
    groups = _groups(high, free, sums)
    moves = np.zeros((2, count))  # 1 in the row of a term's group, until it meets its bound
    for p in range(count):
        moves[groups[p], p] = 1.0
        position[p] = beta[free[p]]
        slope[p] = gradient[free[p]]

    stopped = 0
    while stopped < count - min(sums, 1):
        direction = _direction(factor, slope, moves[:sums])
        length = 1.0
        blocking = -1
        bound = 0.0
        for p in range(count):
            end = high[free[p]] if direction[p] > 0 else low[free[p]]
            if abs(end - position[p]) < length * abs(direction[p]):
                length = (end - position[p]) / direction[p]
                blocking = p
                bound = end
        for p in range(count):
            moved = position[p] + length * direction[p]
            position[p] = min(max(moved, low[free[p]]), high[free[p]])
            slope[p] *= 1 - length
        if blocking < 0:
            break
        position[blocking] = bound
        slope[blocking] = 0.0
        moves[groups[blocking], blocking] = 0.0
        _leave_out(factor, blocking)
        stopped += 1

    for p in range(count):
        change = position[p] - beta[free[p]]
        beta[free[p]] = position[p]
        row = K[free[p]]
        for k in range(len(beta)):
            gradient[k] -= change * row[k]
    return stopped


@compiled
def _groups(high: Array, free: Array, sums: int) -> Array:
    """Return the number of the sum that each free term is in."""
    groups = np.zeros(len(free), np.int64)
    for p in range(len(free)):
        groups[p] = sums == 2 and high[free[p]] > 0
    return groups


@compiled_sum
def _direction(factor: Array, slope: Array, moves: Array) -> Array:
    """Solve R'R d = slope - b, with a b for each row of `moves` that keeps that row's sum.

    Those b are taken off `slope`.
    """
    _remove_means(slope, moves)  # the nearer b is to zero, the fewer digits cancel below
    direction = _forward(factor, slope)
    members = moves.copy()
    images = np.empty_like(moves)
    for g in range(len(moves)):
        image = _forward(factor, moves[g])
        if g and _dot(images[0], images[0]):  # Gram-Schmidt, so that the first sum stays kept
            overlap = _dot(image, images[0]) / _dot(images[0], images[0])
            _subtract(image, overlap, images[0])
            _subtract(members[g], overlap, members[0])
        for p in range(len(image)):
            images[g, p] = image[p]
        if _dot(image, image):
            b = _dot(image, direction) / _dot(image, image)
            _subtract(direction, b, image)
            _subtract(slope, b, members[g])
    for p in range(len(slope) - 1, -1, -1):
        known = _dot(factor[p, p + 1 :], direction[p + 1 :])
        direction[p] = (direction[p] - known) / factor[p, p]
    _remove_means(direction, moves)  # a nearly singular system magnifies the rounding in a sum
    return direction


@compiled
def _remove_means(vector: Array, moves: Array) -> None:
    for g in range(len(moves)):
        count = _dot(moves[g], moves[g])
        if count:
            _subtract(vector, _dot(vector, moves[g]) / count, moves[g])


@compiled
def _forward(factor: Array, right: Array) -> Array:
    """Solve R' x = right."""
    solution = right.copy()
    for p in range(len(right)):
        solution[p] /= factor[p, p]
        _subtract(solution[p + 1 :], solution[p], factor[p, p + 1 :])
    return solution


@compiled
def _leave_out(factor: Array, position: int) -> None:
    """Turn a term's row and column into the identity's. Givens rotations absorb its row."""
    spare = factor[position]
    for p in range(position + 1, len(factor)):
        length = math.sqrt(factor[p, p] ** 2 + spare[p] ** 2)
        cosine = factor[p, p] / length
        sine = spare[p] / length
        row = factor[p, p:]
        rest = spare[p:]
        for k in range(len(row)):
            entry = row[k]
            row[k] = cosine * entry + sine * rest[k]
            rest[k] = cosine * rest[k] - sine * entry
        spare[p] = 0.0
    for p in range(position):
        factor[p, position] = 0.0
    factor[position, position] = 1.0


@compiled_sum
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@compiled
def _subtract(vector: Array, multiple: float, other: Array) -> None:
    for k in range(len(vector)):
        vector[k] -= multiple * other[k]
