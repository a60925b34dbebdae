"""The optimal intercepts for a given w."""

import numpy as np

from svm_cvx.model.arrays import Array, RowVector
from svm_cvx.model.instance import Answer, Instance
from svm_cvx.model.rows import Block

_AT_BOUND = 1e-6


def optimal_intercepts(
    instance: Instance, answer: Answer, margins: RowVector
) -> tuple[float, float]:
    """Return the range of b over which complementarity holds. A free row pins it to a point."""
    b, limits = answer.b, instance.constraints
    if not (instance.kinked and instance.fit_intercept) or instance.hard:
        return b, b
    if limits and limits.curved_in_b:
        return b, b
    largest = max(instance.rows.scan(lambda _, a: a.max(initial=0.0), answer.alpha, features=False))

    def shifts(block: Block, alpha: Array, margins: Array) -> tuple[float, float]:
        to_margin = block.signs * (1 - margins)
        must_reach = alpha < (1 - _AT_BOUND) * block.costs
        must_not_pass = alpha > _AT_BOUND * np.minimum(block.costs, largest)
        positive = block.signs > 0
        floors = to_margin[(positive & must_reach) | (~positive & must_not_pass)]
        ceilings = to_margin[(positive & must_not_pass) | (~positive & must_reach)]
        return floors.max(initial=-np.inf), ceilings.min(initial=np.inf)

    floors, ceilings = np.array(instance.rows.scan(shifts, answer.alpha, margins, features=False)).T
    if limits:
        on_b, room = limits.on_b, limits.h - limits.G @ np.append(answer.weights, b)
        binding = limits.equality | (
            np.abs(limits.pack(answer.multipliers) * on_b) > _AT_BOUND * largest
        )
        if (binding & (on_b != 0)).any():
            return b, b
        floors = np.append(floors, room[on_b < 0] / on_b[on_b < 0])
        ceilings = np.append(ceilings, room[on_b > 0] / on_b[on_b > 0])
    return b + min(float(floors.max()), 0.0), b + max(float(ceilings.min()), 0.0)


@np.errstate(all="ignore")
def best_intercept(instance: Instance, margins_at_zero: RowVector) -> float:
    """Minimise the loss over b, by bisection on its slope."""
    rows = instance.rows

    def extremes(block: Block, margins: Array) -> Array:
        scores, used = block.signs * margins, block.costs > 0
        classes = [scores[used & (block.signs == sign)] for sign in (-1, 1)]
        return np.array([[s.max(initial=-np.inf), -s.min(initial=np.inf)] for s in classes])

    ends: Array = np.max(rows.scan(extremes, margins_at_zero, features=False), axis=0)
    if instance.hard:
        (top_negative, _), (_, bottom_positive) = ends
        return float(bottom_positive - top_negative) / 2
    loss, low, high = instance.convex_loss, -ends[:, 0].max() - 50, ends[:, 1].max() + 50
    for _ in range(80):
        b = (low + high) / 2
        slope = rows.total(
            lambda block, m, b=b: block.weigh(loss.derivative(m + block.signs * b)) @ block.signs,
            margins_at_zero,
            features=False,
        )
        low, high = (b, high) if slope < 0 else (low, b)
    return float(high)
