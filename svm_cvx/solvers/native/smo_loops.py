"""The compiled steps of `smo` within one block. Import them only when they are needed.

Only a maximum of integers is vectorised. So each candidate gets a key: its value's bits, made to
sort as the value does, with its position in place of the last few.
"""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.data.compiling import compiled

_MAGNITUDE = 2**63 - 1  # all of a float's bits but the sign
_POSITION = 2**20 - 1  # the bits of a key that hold a position; no block is that large
_NO_KEY = -(2**63)  # below every key; its position is 0
_FLAT = 1e-14  # a curvature below this share of the largest diagonal entry is rounding error
_TURN = 8  # steps; a turn costs about two more to set up, and a longer one zigzags
_LEAST_DIAGONAL = 1e-200  # stands in for a kernel that is all zero


@compiled
def pair_steps(
    K: Array, low: Array, high: Array, beta: Array, gradient: Array, accuracy: float, limit: int
) -> int:
    """Move pairs of multipliers, which keeps their sum. Returns the steps taken.

    The first of a pair is the most eager to rise, and the second raises D the most. This is the
    second-order rule of Fan, Chen and Lin.
    """
    n = len(beta)
    diagonal, flat = _diagonal(K)
    eager = _NO_KEY
    level = 0.0  # about b. Keys are measured from it, so that they lose no digit that matters.
    for k in range(n):
        if beta[k] < high[k] and (eager == _NO_KEY or gradient[k] > level):
            eager = k
            level = gradient[k]

    for step in range(limit):
        if eager == _NO_KEY:
            return step
        i = eager & _POSITION
        first = K[i]
        own = diagonal[i]
        level = gradient[i]
        best = _NO_KEY
        for k in range(n):
            rise = max(level - gradient[k], 0.0) * (beta[k] > low[k])
            curvature = max(own + diagonal[k] - 2.0 * first[k], flat)
            best = max(best, _key(rise * rise / curvature, k))
        j = best & _POSITION
        if not (beta[j] > low[j] and level - gradient[j] > accuracy):
            j = _most_eager_to_fall(low, beta, gradient)
            if j < 0 or not level - gradient[j] > accuracy:
                return step

        to_high = high[i] - beta[i]
        to_low = beta[j] - low[j]
        curvature = max(own + diagonal[j] - 2.0 * first[j], flat)
        change = min((level - gradient[j]) / curvature, to_high, to_low)
        beta[i] = high[i] if change == to_high else beta[i] + change
        beta[j] = low[j] if change == to_low else beta[j] - change
        second = K[j]
        eager = _NO_KEY
        for k in range(n):
            value = gradient[k] - change * (first[k] - second[k])
            gradient[k] = value
            key = _key(value - level, k)
            eager = max(eager, key if beta[k] < high[k] else _NO_KEY)
    return limit


@compiled
def pair_steps_by_sign(
    K: Array, low: Array, high: Array, beta: Array, gradient: Array, accuracy: float, limit: int
) -> int:
    """Do the same where each sign keeps its own sum. The signs take turns of a few steps."""
    own_low = np.empty(len(beta))
    own_high = np.empty(len(beta))
    positive = True
    idle_turns = 0
    steps = 0
    while steps < limit and idle_turns < 2:
        for k in range(len(beta)):  # the other sign is held where it is
            moves = (high[k] > 0) == positive
            own_low[k] = low[k] if moves else beta[k]
            own_high[k] = high[k] if moves else beta[k]
        taken = pair_steps(
            K, own_low, own_high, beta, gradient, accuracy, min(_TURN, limit - steps)
        )
        steps += taken
        idle_turns = 0 if taken else idle_turns + 1
        positive = not positive
    return steps


@compiled
def single_steps(
    K: Array, low: Array, high: Array, beta: Array, gradient: Array, accuracy: float, limit: int
) -> int:
    """Move the most eager multiplier alone, as is possible without an intercept."""
    diagonal, flat = _diagonal(K)
    for step in range(limit):
        eager = _key(0.0, 0)
        for k in range(len(beta)):
            to_rise = gradient[k] * (beta[k] < high[k])
            to_fall = -gradient[k] * (beta[k] > low[k])
            eager = max(eager, _key(max(to_rise, to_fall), k))
        if eager <= _key(accuracy, _POSITION):
            return step
        i = eager & _POSITION
        moved = min(max(beta[i] + gradient[i] / max(diagonal[i], flat), low[i]), high[i])
        change = moved - beta[i]
        beta[i] = moved
        row = K[i]
        for k in range(len(beta)):
            gradient[k] -= change * row[k]
    return limit


@compiled
def _most_eager_to_fall(low: Array, beta: Array, gradient: Array) -> int:
    """Return the position of the least gradient among terms that can fall, or -1 if none can."""
    found = -1
    for k in range(len(beta)):
        if beta[k] > low[k] and (found < 0 or gradient[k] < gradient[found]):
            found = k
    return found


@compiled
def _diagonal(K: Array) -> tuple[Array, float]:
    """Return K's diagonal, and the least curvature that is not rounding error."""
    diagonal = np.empty(len(K))
    largest = _LEAST_DIAGONAL
    for k in range(len(K)):
        diagonal[k] = K[k, k]
        largest = max(largest, K[k, k])
    return diagonal, _FLAT * largest


@compiled
def _key(value: float, position: int) -> int:
    bits = int(np.float64(value).view(np.int64))
    ordered = bits ^ (bits >> 63 & _MAGNITUDE)
    return ordered & ~_POSITION | position
