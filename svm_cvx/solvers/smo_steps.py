"""The compiled steps of `smo` on one block of terms. Import them only when they are needed.

Pair steps find which multipliers are free, but then converge slowly if K is ill-conditioned. A
Newton step is indifferent to that. The two take turns, and each gets about the same time.

A Newton step holds the other multipliers at their bounds. D is then a quadratic, and one linear
solve finds its top. If a multiplier meets a bound on the way, it stays there and the rest go on.
This is the inner loop of an active-set method, as in Scheinberg's, with one Cholesky factor kept up
to date.

Matrices are flat, row after row. `sums` counts the sums that the multipliers keep: none, one over
all, or one for each sign. *Work* is counted in the entries of K that pair steps read.
"""

import math

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.kernels.products import add_multiple, gather
from svm_cvx.runtime.compiling import compiled, inlined, inner, inner_sum
from svm_cvx.runtime.intrinsics import cholesky, keep_apart, larger, ordered, part, smaller

_POSITION = 2**20 - 1  # the bits of a key that hold a position; no block is that large
_NO_KEY = -(2**63)  # below every key; its position is 0
_FLAT = 1e-14  # a curvature below this share of the largest diagonal entry is rounding error
_TURN = 8  # steps of one sign; a turn costs about one more to set up, and a longer one zigzags
_LEAST_CURVATURE = 1e-214  # stands in for a kernel that is all zero

MOMENT = 5e7  # work between looks at the clock: some hundredths of a second
_SHORTEST_TURN = 0.25  # pair steps for each term of a block, before any Newton step
_STEP_WORK = 40  # of a step, besides its entries
_NEWTON_WORK = 1_500  # of a Newton step on f terms, besides the following
_NEWTON_PER_SQUARE = 3.0  # times f squared, to gather and solve the system
_NEWTON_PER_CUBE = 0.012  # times f cubed, to factor it
_BOUND_PER_SQUARE = 0.6  # times f squared, for each multiplier that meets a bound
_LONGEST_NEWTON = 5e8  # work on bounds, about half a second, after which the rest must wait

_NEWTON_STEPS = 4  # on one block; more would only chase rounding, or multipliers outside it

_FIRST_RIDGE = 1e-13  # of the largest kernel value, which is about that value's own rounding
_RIDGE_GROWTH = 100  # where rounding has left the system indefinite
_LARGEST_RIDGE = 1e-2  # with a larger one, the step would be no better than a pair's


@inner
def newton_work(free: int) -> float:
    """Estimate the work of a Newton step on so many terms, if none meets a bound."""
    return _NEWTON_WORK + (_NEWTON_PER_SQUARE + _NEWTON_PER_CUBE * free) * free * free


@inlined
def solve_block(
    K: Array,
    low: Array,
    high: Array,
    coef: Array,
    gradient: Array,
    sums: int,
    accuracy: float,
    credit: float,
    free: Array,
    room: Array,
) -> tuple[int, float, float, bool]:
    """Work for a moment, or until no term violates by more than `accuracy`.

    `credit` is the work of pair steps that Newton steps have not matched yet. For each of the
    m terms, `free` has room for one entry and `room` for m + 7. Returns the pair steps, all the
    work, the credit, and whether no more can be done.
    """
    m = len(coef)
    steps = 0
    work = 0.0
    newton_steps = 0
    while work < MOMENT and newton_steps < _NEWTON_STEPS:
        count = 0
        for k in range(m):
            free[count] = k
            count += (low[k] < coef[k]) & (coef[k] < high[k])
        price = newton_work(count)
        if steps and credit >= price:
            own = part(free, 0, count)
            bounds_met = _newton_step(K, low, high, coef, gradient, own, sums, room)
            price += _BOUND_PER_SQUARE * bounds_met * count * count
            work += price
            credit = smaller(credit - price, 0.0)
            newton_steps += not bounds_met

        turn = smaller(larger(newton_work(count) - credit, _SHORTEST_TURN * m * m), MOMENT)
        limit = math.floor(turn / (m + _STEP_WORK)) + 2
        taken = _pair_steps(K, low, high, coef, gradient, sums, accuracy, limit, room)
        steps += taken
        work += taken * (m + _STEP_WORK)
        credit += taken * (m + _STEP_WORK)
        if taken < limit:
            return steps, work, credit, True
    return steps, work, credit, newton_steps == _NEWTON_STEPS


@compiled
def work_on_block(
    K: Array, low: Array, high: Array, coef: Array, gradient: Array, accuracy: float, credit: float
) -> tuple[int, float, bool]:
    """Do the same from Python, for multipliers that keep no sum."""
    m = len(coef)
    free = np.empty(m, np.int64)
    room = np.empty(m * (m + 7), np.float64)
    steps, _, credit, is_done = solve_block(
        K, low, high, coef, gradient, 0, accuracy, credit, free, room
    )
    return steps, credit, is_done


@inner
def _pair_steps(
    K: Array,
    low: Array,
    high: Array,
    coef: Array,
    gradient: Array,
    sums: int,
    accuracy: float,
    limit: int,
    room: Array,
) -> int:
    """Move pairs of multipliers, which keeps their sum. Returns the steps taken.

    The first of a pair is the most eager to rise, and the second raises D the most. This is the
    second-order rule of Fan, Chen and Lin. If each sign keeps its own sum, the signs take turns.
    """
    keep_apart()
    n = len(coef)
    diagonal = part(room, 0, n)
    # The bounds, which hold a term where it is while the other sign has its turn.
    floor = part(room, n, n)
    ceiling = part(room, 2 * n, n)
    flat = _LEAST_CURVATURE
    for k in range(n):
        diagonal[k] = K[k * n + k]
        flat = larger(flat, _FLAT * diagonal[k])
    if not sums:
        return _single_steps(K, low, high, coef, gradient, flat, accuracy, limit)

    steps = 0
    idle_turns = 0
    positive = False
    while steps < limit and idle_turns < sums:
        positive = not positive
        eager = _NO_KEY
        for k in range(n):
            moves = (sums < 2) | ((high[k] > 0) == positive)
            floor[k] = low[k] if moves else coef[k]
            ceiling[k] = high[k] if moves else coef[k]
            eager = larger(eager, _key(gradient[k], k) if coef[k] < ceiling[k] else _NO_KEY)

        idle_turns += 1
        for _ in range(limit - steps if sums < 2 else smaller(limit - steps, _TURN)):
            i = eager & _POSITION
            first = part(K, i * n, n)
            own = diagonal[i]
            level = gradient[i]  # about b. Keys are measured from it, and so keep what matters.
            best = _NO_KEY
            for k in range(n):
                rise = (level - gradient[k]) * (coef[k] > floor[k])
                curvature = larger(own + diagonal[k] - 2.0 * first[k], flat)
                best = larger(
                    best, _key(rise * rise / curvature, k) if rise > accuracy else _NO_KEY
                )
            if eager == _NO_KEY:
                break

            j = best & _POSITION
            change = 0.0
            if best != _NO_KEY:
                to_high = high[i] - coef[i]
                to_low = coef[j] - low[j]
                curvature = larger(own + diagonal[j] - 2.0 * first[j], flat)
                change = smaller((level - gradient[j]) / curvature, smaller(to_high, to_low))
                coef[i] = high[i] if change == to_high else coef[i] + change
                coef[j] = low[j] if change == to_low else coef[j] - change
                steps += 1
                idle_turns = 0
            second = part(K, j * n, n)
            eager = _NO_KEY
            for k in range(n):
                value = gradient[k] - change * (first[k] - second[k])
                gradient[k] = value
                eager = larger(eager, _key(value - level, k) if coef[k] < ceiling[k] else _NO_KEY)
            # A turn's first choice is made by rough keys, and may have missed a more eager term.
            if best == _NO_KEY and not gradient[eager & _POSITION] > level:
                break
    return steps


@inlined
def _single_steps(
    K: Array,
    low: Array,
    high: Array,
    coef: Array,
    gradient: Array,
    flat: float,
    accuracy: float,
    limit: int,
) -> int:
    """Move the most eager multiplier alone, as is possible without an intercept."""
    n = len(coef)
    for step in range(limit):
        eager = _NO_KEY
        for k in range(n):
            can_move = coef[k] < high[k] if gradient[k] > 0 else coef[k] > low[k]
            eager = larger(eager, _key(abs(gradient[k]) * can_move, k))
        if eager <= _key(accuracy, n):
            return step
        i = eager & _POSITION
        moved = smaller(larger(coef[i] + gradient[i] / larger(K[i * n + i], flat), low[i]), high[i])
        add_multiple(gradient, coef[i] - moved, part(K, i * n, n))
        coef[i] = moved
    return limit


@inner
def _key(value: float, position: int) -> int:
    """Return an integer that sorts as the value does, with a position in its last few bits."""
    return ordered(value) & ~_POSITION | position  # type: ignore[no-any-return]


@inner
def _newton_step(
    K: Array,
    low: Array,
    high: Array,
    coef: Array,
    gradient: Array,
    free: Array,
    sums: int,
    room: Array,
) -> int:
    """Solve for the free multipliers. Returns how many of them met a bound."""
    keep_apart()
    n = len(coef)
    f = len(free)
    position = part(room, 0, f)
    slope = part(room, f, f)
    direction = part(room, 2 * f, f)
    members = part(room, 3 * f, 2 * f)  # 1 in the row of a term's sum, until it meets its bound
    images = part(room, 5 * f, 2 * f)
    factor = part(room, 7 * f, f * f)
    largest = 0.0
    for p in range(f):
        k = free[p]
        largest = larger(largest, K[k * n + k])
        members[f + p] = (sums == 2) & (high[k] > 0)
        members[p] = smaller(sums, 1) - members[f + p]
        position[p] = coef[k]
        slope[p] = gradient[k]

    # Among multipliers that keep their sum, a constant in every entry changes no step. It is
    # added, because the matrix can be singular in just that direction.
    ridge = _FIRST_RIDGE
    while True:
        gather(K, n, free, free, factor)
        for p in range(f):
            add_multiple(part(factor, p * f, f), largest, part(members, 0 if members[p] else f, f))
            factor[p * f + p] += ridge * largest
        if f and cholesky(factor, f):
            break
        ridge *= _RIDGE_GROWTH
        if not f or ridge > _LARGEST_RIDGE:
            return 0

    stopped = 0
    while stopped < f - smaller(sums, 1) and _BOUND_PER_SQUARE * stopped * f * f < _LONGEST_NEWTON:
        _find_direction(factor, slope, members, sums, images, direction)
        length = 1.0
        blocking = -1
        bound = 0.0
        for p in range(f):
            end = high[free[p]] if direction[p] > 0 else low[free[p]]
            if abs(end - position[p]) < length * abs(direction[p]):
                length = (end - position[p]) / direction[p]
                blocking = p
                bound = end
        for p in range(f):
            moved = position[p] + length * direction[p]
            position[p] = smaller(larger(moved, low[free[p]]), high[free[p]])
            slope[p] *= 1 - length
        if blocking < 0:
            break
        position[blocking] = bound
        slope[blocking] = members[blocking] = members[f + blocking] = 0.0
        _leave_out(factor, f, blocking)
        stopped += 1

    for p in range(f):
        add_multiple(gradient, coef[free[p]] - position[p], part(K, free[p] * n, n))
        coef[free[p]] = position[p]
    return stopped


@inlined
def _find_direction(
    factor: Array, slope: Array, members: Array, sums: int, images: Array, direction: Array
) -> None:
    """Solve R'R d = slope - b, with a b for each sum that keeps it, and take b off `slope`."""
    f = len(slope)
    _remove_means(slope, members, sums)  # the nearer b is to zero, the fewer digits cancel below
    _forward(factor, slope, direction)
    overlap = 0.0
    for g in range(sums):
        image = part(images, g * f, f)
        _forward(factor, part(members, g * f, f), image)
        first_square = _dot(part(images, 0, f), images)
        if g and first_square:  # Gram-Schmidt, so that the first sum stays kept
            overlap = _dot(image, images) / first_square
            add_multiple(image, -overlap, images)
        square = _dot(image, image)
        if square:
            b = _dot(image, direction) / square
            add_multiple(direction, -b, image)
            add_multiple(slope, -b, part(members, g * f, f))
            add_multiple(slope, b * overlap, members)
    for p in range(f - 1, -1, -1):
        known = _dot(part(direction, p + 1, f - p - 1), part(factor, p * f + p + 1, f - p - 1))
        direction[p] = (direction[p] - known) / factor[p * f + p]
    _remove_means(direction, members, sums)  # a nearly singular system magnifies a sum's rounding


@inner
def _remove_means(vector: Array, members: Array, sums: int) -> None:
    for g in range(sums):
        own = part(members, g * len(vector), len(vector))
        count = _dot(own, own)
        if count:
            add_multiple(vector, -_dot(vector, own) / count, own)


@inner
def _forward(factor: Array, right: Array, solution: Array) -> None:
    """Solve R' x = right."""
    keep_apart()
    f = len(solution)
    for p in range(f):
        solution[p] = right[p]
    for p in range(f):
        solution[p] /= factor[p * f + p]
        later = f - p - 1
        add_multiple(part(solution, p + 1, later), -solution[p], part(factor, p * f + p + 1, later))


@inlined
def _leave_out(factor: Array, f: int, position: int) -> None:
    """Turn a term's row and column into the identity's. Givens rotations absorb its row."""
    spare = part(factor, position * f, f)
    for p in range(position + 1, f):
        row = part(factor, p * f + p, f - p)
        rest = part(spare, p, f - p)
        length = math.sqrt(row[0] * row[0] + rest[0] * rest[0])
        cosine = row[0] / length
        sine = rest[0] / length
        for k in range(f - p):
            entry = row[k]
            row[k] = cosine * entry + sine * rest[k]
            rest[k] = cosine * rest[k] - sine * entry
        rest[0] = 0.0
    for p in range(position):
        factor[p * f + position] = 0.0
    spare[position] = 1.0


@inner_sum
def _dot(first: Array, second: Array) -> float:
    """Multiply a vector with the first entries of another."""
    keep_apart()
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total
