"""The best level of a nu model for a given w, and the best intercept with it.

Raising the level costs each term that is short of its target, and gains `alpha_total`. So the best
level is where the terms that are short have just that cost: a weighted quantile of the distances.
"""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import Array

_BALANCED = 1e-12  # a cost this near to the total counts as equal to it, and leaves a flat range


@dataclass(frozen=True, kw_only=True)
class Offsets:
    """An answer with the best b and level, and how far b could move to either side at no cost."""

    answer: Answer
    leeway: float


def with_best_level(program: Program, answer: Answer, margins: Array) -> Answer:
    """Return the answer with the best level for its b, given its margins less its present level."""
    assert program.alpha_total
    distances = margins - program.terms.targets
    low, high = _best_rises(distances, program.costs, program.alpha_total)
    return replace(answer, level=answer.level + (low + high) / 2)


def best_offsets(program: Program, answer: Answer, margins: Array) -> Offsets:
    """Choose b and the level together. Where a range is best, take its middle, as LIBSVM does."""
    if not program.fit_intercept:
        return Offsets(answer=with_best_level(program, answer, margins), leeway=0.0)
    # Between them, b and the level set a threshold for each sign.
    distances = margins - program.terms.targets
    ranges = [
        _best_rises(distances[group], program.costs[group], program.total_by_sign)
        for group in program.sign_groups
    ]
    negative, positive = np.mean(ranges, axis=1)
    b = answer.b + (negative - positive) / 2
    level = answer.level + (negative + positive) / 2
    leeway = np.ptp(ranges, axis=1).sum() / 4
    return Offsets(answer=replace(answer, b=float(b), level=float(level)), leeway=float(leeway))


def _best_rises(distances: Array, costs: Array, total: float) -> tuple[float, float]:
    """Return the range of best rises. One that has no upper end is given by its lower end."""
    counted = np.flatnonzero(costs)
    order = counted[np.argsort(distances[counted])]
    cost_below = np.cumsum(costs[order])
    ends = np.searchsorted(cost_below, [total * (1 - _BALANCED), total * (1 + _BALANCED)])
    low, high = distances[order[np.minimum(ends, len(order) - 1)]]
    return float(low), float(high)
