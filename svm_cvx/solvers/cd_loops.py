"""The compiled loop of `cd`. Import it only when it is needed."""

from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.runtime.compiling import compiled
from svm_cvx.runtime.intrinsics import prefetch

# A term's numbers lie side by side, so that a visit fetches them from memory together.
TERM = np.dtype([("sign", "f8"), ("target", "f8"), ("cost", "f8"), ("squared_length", "f8")])
# What carries over from one call to the next. `b` is the multiplier of the imbalance.
STATE = np.dtype([("b", "f8"), ("imbalance", "f8"), ("worst_violation", "f8"), ("seed", "i8")])

_OVER_RELAXATION = 1.35  # any value below 2 converges, and one above 1 usually does so sooner
_LEAST_CURVATURE = 1e-300  # for a row of zeros, whose alpha then goes straight to a bound
_MULTIPLIER = 48_271  # Park and Miller's generator, which costs one multiplication
_MODULUS_BITS = 31
_MODULUS = 2**_MODULUS_BITS - 1
_AHEAD = 3  # visits; that is about how long memory takes to answer
_LINE = 8  # entries in a line of the cache
_LINES = 3  # of a row, after which the processor fetches ahead by itself


@compiled
def epochs(
    data: Array,
    indices: Array,
    indptr: Array,
    terms: Array,
    balance_weight: float,
    alpha: Array,
    w: Array,
    state: Any,
    order: Array,
    active: int,
    accuracy: float,
    budget: int,
) -> tuple[int, int, bool]:
    """Pass over the first `active` terms of `order` until none violates by more than `accuracy`.

    Terms that sit firmly at a bound are moved past `active`. Returns `active`, the visits made,
    and whether it finished within the budget.
    """
    b = state.b
    imbalance = state.imbalance
    seed = state.seed
    visits = 0
    worst = np.inf
    while visits < budget and worst > accuracy:
        for position in range(active):  # the Fisher-Yates shuffle
            seed = seed * _MULTIPLIER % _MODULUS
            other = position + (seed * (active - position) >> _MODULUS_BITS)
            order[position], order[other] = order[other], order[position]
        visits += active + 1
        firm = state.worst_violation  # of the last epoch
        worst = 0.0
        k = 0
        while k < active:
            # Terms come in random order, so waiting for memory is most of the cost.
            prefetch(indptr, order[min(k + 2 * _AHEAD, active - 1)])
            soon = order[min(k + _AHEAD, active - 1)]
            for offset in range(0, _LINES * _LINE, _LINE):
                prefetch(data, indptr[soon] + offset)
                prefetch(indices, indptr[soon] + offset)
            prefetch(terms, soon)
            prefetch(terms, soon + 1)  # a term can straddle two lines
            prefetch(alpha, soon)

            i = order[k]
            term = terms[i]
            # Unsigned indices spare Numba its test for negative ones.
            first = np.uint64(indptr[i])
            last = np.uint64(indptr[i + 1])
            score = b + balance_weight * imbalance
            for p in range(first, last):
                score += data[p] * w[np.uint64(indices[p])]
            shortfall = term.target - term.sign * score

            blocked = alpha[i] <= 0.0 if shortfall < 0 else alpha[i] >= term.cost
            if blocked and abs(shortfall) > firm:
                active -= 1
                order[k] = order[active]
                order[active] = i
                continue
            k += 1
            if blocked:
                continue

            worst = max(worst, abs(shortfall))
            curvature = max(term.squared_length + balance_weight, _LEAST_CURVATURE)
            moved = alpha[i] + _OVER_RELAXATION * shortfall / curvature
            moved = min(max(moved, 0.0), term.cost)
            change = (moved - alpha[i]) * term.sign
            alpha[i] = moved
            imbalance += change
            for p in range(first, last):
                w[np.uint64(indices[p])] += change * data[p]
        b += balance_weight * imbalance
        worst = max(worst, balance_weight * abs(imbalance))
        state.worst_violation = worst
    state.b = b
    state.imbalance = imbalance
    state.seed = seed
    return active, visits, worst <= accuracy


@compiled
def row_squares(data: Array, indptr: Array) -> Array:
    """Return the squared length of each row."""
    squares = np.empty(len(indptr) - 1)
    for i in range(len(squares)):
        total = 0.0
        for p in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += data[p] * data[p]
        squares[i] = total
    return squares
