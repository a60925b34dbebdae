"""The compiled loops of `smo`. Import them only when they are needed.

Pair steps choose by a maximum, and only a maximum of integers is vectorised. So each candidate gets
a key: its value's bits, made to sort as the value does, with its position in place of the last few.

Free steps hold the other multipliers at their bounds. D is then a quadratic, and one linear solve
finds its top. If a multiplier meets a bound on the way, it stays there and the rest go on. This is
the inner loop of an active-set method, as in Scheinberg's, with one Cholesky factor kept up to
date.

`sums` counts the sums that the multipliers keep: none, one over all, or one for each sign.
"""

import math

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.runtime.compiling import compiled, compiled_sum

_MAGNITUDE = 2**63 - 1  # all of a float's bits but the sign
_POSITION = 2**20 - 1  # the bits of a key that hold a position; no block is that large
_NO_KEY = -(2**63)  # below every key; its position is 0
_FLAT = 1e-14  # a curvature below this share of the largest diagonal entry is rounding error
_TURN = 8  # steps; a turn costs about two more to set up, and a longer one zigzags
_LEAST_DIAGONAL = 1e-200  # stands in for a kernel that is all zero


@compiled
def pair_steps(
    K: Array, low: Array, high: Array, coef: Array, gradient: Array, accuracy: float, limit: int
) -> int:
    """Move pairs of multipliers, which keeps their sum. Returns the steps taken.

    The first of a pair is the most eager to rise, and the second raises D the most. This is the
    second-order rule of Fan, Chen and Lin.
    """
    n = len(coef)
    diagonal, flat = _diagonal(K)
    eager = _NO_KEY
    level = 0.0  # about b. Keys are measured from it, so that they lose no digit that matters.
    for k in range(n):
        if coef[k] < high[k] and (eager == _NO_KEY or gradient[k] > level):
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
            rise = max(level - gradient[k], 0.0) * (coef[k] > low[k])
            curvature = max(own + diagonal[k] - 2.0 * first[k], flat)
            best = max(best, _key(rise * rise / curvature, k))
        j = best & _POSITION
        if not (coef[j] > low[j] and level - gradient[j] > accuracy):
            j = _most_eager_to_fall(low, coef, gradient)
            if j < 0 or not level - gradient[j] > accuracy:
                return step

        to_high = high[i] - coef[i]
        to_low = coef[j] - low[j]
        curvature = max(own + diagonal[j] - 2.0 * first[j], flat)
        change = min((level - gradient[j]) / curvature, to_high, to_low)
        coef[i] = high[i] if change == to_high else coef[i] + change
        coef[j] = low[j] if change == to_low else coef[j] - change
        second = K[j]
        eager = _NO_KEY
        for k in range(n):
            value = gradient[k] - change * (first[k] - second[k])
            gradient[k] = value
            key = _key(value - level, k)
            eager = max(eager, key if coef[k] < high[k] else _NO_KEY)
    return limit


@compiled
def pair_steps_by_sign(
    K: Array, low: Array, high: Array, coef: Array, gradient: Array, accuracy: float, limit: int
) -> int:
    """Do the same where each sign keeps its own sum. The signs take turns of a few steps."""
    own_low = np.empty(len(coef))
    own_high = np.empty(len(coef))
    positive = True
    idle_turns = 0
    steps = 0
    while steps < limit and idle_turns < 2:
        for k in range(len(coef)):  # the other sign is held where it is
            moves = (high[k] > 0) == positive
            own_low[k] = low[k] if moves else coef[k]
            own_high[k] = high[k] if moves else coef[k]
        taken = pair_steps(
            K, own_low, own_high, coef, gradient, accuracy, min(_TURN, limit - steps)
        )
        steps += taken
        idle_turns = 0 if taken else idle_turns + 1
        positive = not positive
    return steps


@compiled
def single_steps(
    K: Array, low: Array, high: Array, coef: Array, gradient: Array, accuracy: float, limit: int
) -> int:
    """Move the most eager multiplier alone, as is possible without an intercept."""
    diagonal, flat = _diagonal(K)
    for step in range(limit):
        eager = _key(0.0, 0)
        for k in range(len(coef)):
            to_rise = gradient[k] * (coef[k] < high[k])
            to_fall = -gradient[k] * (coef[k] > low[k])
            eager = max(eager, _key(max(to_rise, to_fall), k))
        if eager <= _key(accuracy, _POSITION):
            return step
        i = eager & _POSITION
        moved = min(max(coef[i] + gradient[i] / max(diagonal[i], flat), low[i]), high[i])
        change = moved - coef[i]
        coef[i] = moved
        row = K[i]
        for k in range(len(coef)):
            gradient[k] -= change * row[k]
    return limit


@compiled
def _most_eager_to_fall(low: Array, coef: Array, gradient: Array) -> int:
    """Return the position of the least gradient among terms that can fall, or -1 if none can."""
    found = -1
    for k in range(len(coef)):
        if coef[k] > low[k] and (found < 0 or gradient[k] < gradient[found]):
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


@compiled
def violations_of(
    low: Array, high: Array, coef: Array, gradient: Array, paired: bool
) -> tuple[float, float, Array]:
    """Return b, the worst violation, and how far each term wants to move.

    That is negative where a bound holds the term. b is the free terms' mean gradient or, with none,
    the middle of what the others allow.
    """
    n = len(coef)
    free = 0
    total = 0.0
    top = -np.inf
    bottom = np.inf
    for k in range(n):
        can_rise = coef[k] < high[k]
        can_fall = coef[k] > low[k]
        top = max(top, gradient[k] if can_rise else -np.inf)
        bottom = min(bottom, gradient[k] if can_fall else np.inf)
        free += can_rise & can_fall
        total += gradient[k] if can_rise & can_fall else 0.0

    if not paired:
        b = 0.0
    elif free:
        b = total / free
    elif top == -np.inf or bottom == np.inf:
        b = bottom if top == -np.inf else top
    else:
        b = (top + bottom) / 2

    violations = np.empty(n)
    for k in range(n):
        to_rise = gradient[k] - b if coef[k] < high[k] else -np.inf
        to_fall = b - gradient[k] if coef[k] > low[k] else -np.inf
        violations[k] = max(to_rise, to_fall)
    return b, max(top - b, b - bottom), violations


@compiled
def choose_block(
    low: Array,
    high: Array,
    coef: Array,
    gradient: Array,
    violations: Array,
    b: float,
    kept: Array,
    newcomers: int,
) -> Array:
    """Return the numbers of some terms that violate, followed by `kept`.

    Up to `newcomers` are chosen on each side of b. The candidates are dealt into that many hands,
    and each hand gives its worst. That needs no sort, and spreads the choice where many are tied.
    One more hand takes a free term, since violators on only one side of b would have no partner.
    """
    is_kept = np.zeros(len(violations), np.bool_)
    for k in kept:
        is_kept[k] = True
    worst = np.full(2 * newcomers + 1, -1)
    for k in range(len(coef)):
        if low[k] < coef[k] < high[k]:
            worst[-1] = -1 if is_kept[k] else k
            is_kept[k] = True
            break
    above = 0
    below = 0
    for k in range(len(violations)):
        if violations[k] > 0 and not is_kept[k]:
            if gradient[k] > b:
                hand = above
                above = above + 1 if above + 1 < newcomers else 0
            else:
                hand = newcomers + below
                below = below + 1 if below + 1 < newcomers else 0
            if worst[hand] < 0 or violations[k] > violations[worst[hand]]:
                worst[hand] = k

    block = np.empty(len(worst) + len(kept), np.int64)
    count = 0
    for k in worst:
        if k >= 0:
            block[count] = k
            count += 1
    for k in kept:
        block[count] = k
        count += 1
    return block[:count]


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
    coef: Array,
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
        position[p] = coef[free[p]]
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
        change = position[p] - coef[free[p]]
        coef[free[p]] = position[p]
        row = K[free[p]]
        for k in range(len(coef)):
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
