"""The compiled loop of `smo`. Import it only when it is needed."""

import numpy as np

from svm_cvx.model.arrays import Array
from svm_cvx.model.compiling import compiled


@compiled
def pair_steps(
    K: Array,
    low: Array,
    high: Array,
    beta: Array,
    gradient: Array,
    paired: bool,
    accuracy: float,
    limit: int,
) -> int:
    """Move pairs of multipliers, or single ones without an intercept. Returns the steps taken.

    The first of a pair is the most eager to rise, and the second gives the greatest gain.
    """
    n = len(beta)
    diagonal = np.diag(K).copy()
    flat = 1e-14 * max(diagonal.max(), 1e-200)
    for step in range(limit):
        i, j, top, bottom = -1, -1, -np.inf, np.inf
        for k in range(n):
            if gradient[k] > top and beta[k] < high[k]:
                i, top = k, gradient[k]
            if gradient[k] < bottom and beta[k] > low[k]:
                j, bottom = k, gradient[k]
        if not paired:
            if not max(top, -bottom) > accuracy:
                return step
            i = i if top > -bottom else j
            moved = min(max(beta[i] + gradient[i] / max(diagonal[i], flat), low[i]), high[i])
            change, beta[i] = moved - beta[i], moved
            for k in range(n):
                gradient[k] -= change * K[i, k]
            continue
        if not top - bottom > accuracy:
            return step
        gain = 0.0
        for k in range(n):
            rise = top - gradient[k] if beta[k] > low[k] else 0.0
            curvature = max(diagonal[i] + diagonal[k] - 2 * K[i, k], flat)
            if rise * abs(rise) > gain * curvature:
                j, gain = k, rise * rise / curvature
        room_i, room_j = high[i] - beta[i], beta[j] - low[j]
        curvature = max(diagonal[i] + diagonal[j] - 2 * K[i, j], flat)
        change = min((top - gradient[j]) / curvature, room_i, room_j)
        beta[i] = high[i] if change == room_i else beta[i] + change
        beta[j] = low[j] if change == room_j else beta[j] - change
        for k in range(n):
            gradient[k] -= change * (K[i, k] - K[j, k])
    return limit
