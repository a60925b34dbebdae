"""The compiled passes of `smo` over all its terms. Import them only when they are needed."""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.data.compiling import compiled


@compiled
def violations_of(
    low: Array, high: Array, beta: Array, gradient: Array, paired: bool
) -> tuple[float, float, Array]:
    """Return b, the worst violation, and how far each term wants to move.

    That is negative where a bound holds the term. b is the free terms' mean gradient or, with none,
    the middle of what the others allow.
    """
    n = len(beta)
    free = 0
    total = 0.0
    top = -np.inf
    bottom = np.inf
    for k in range(n):
        can_rise = beta[k] < high[k]
        can_fall = beta[k] > low[k]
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
        to_rise = gradient[k] - b if beta[k] < high[k] else -np.inf
        to_fall = b - gradient[k] if beta[k] > low[k] else -np.inf
        violations[k] = max(to_rise, to_fall)
    return b, max(top - b, b - bottom), violations


@compiled
def choose_block(
    low: Array,
    high: Array,
    beta: Array,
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
    for k in range(len(beta)):
        if low[k] < beta[k] < high[k]:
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
