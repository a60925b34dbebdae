"""The best beta of a program with totals for a given w, and the best intercept with it.

Lowering every margin costs each term that is short of its target, and gains alpha's total. So the
best drop is where the terms that are short have just that cost: a weighted quantile of the
distances.
"""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import Array

_BALANCED = 1e-12  # a cost this near to the total counts as equal to it, and leaves a flat range


@dataclass(frozen=True, kw_only=True)
class Offsets:
    """An answer with the best b and beta, and how far b could move to either side at no cost."""

    answer: Answer
    leeway: float


def with_best_beta(program: Program, answer: Answer, margins: Array) -> Answer:
    """Return the answer with the best beta for its b, given its margins."""
    assert program.totals
    low, high = _best_drops(margins - program.terms.targets, program.costs, program.totals.total)
    return with_lower_margins(program, answer, (low + high) / 2)


def with_lower_margins(program: Program, answer: Answer, drop: float) -> Answer:
    """Move beta so that every margin falls by `drop`."""
    assert program.totals
    return replace(answer, beta=np.array([answer.beta.sum() - program.totals.direction * drop]))


def best_offsets(program: Program, answer: Answer, margins: Array) -> Offsets:
    """Choose b and beta together. Where a range is best, take its middle, as LIBSVM does."""
    assert program.totals
    if not program.fit_intercept:
        return Offsets(answer=with_best_beta(program, answer, margins), leeway=0.0)

    # Between them, b and beta set a threshold for each sign.
    distances = margins - program.terms.targets
    ranges = [
        _best_drops(distances[group], program.costs[group], program.totals.by_sign)
        for group in program.sign_groups
    ]
    negative, positive = np.mean(ranges, axis=1)
    moved = replace(answer, b=float(answer.b + (negative - positive) / 2))
    return Offsets(
        answer=with_lower_margins(program, moved, (negative + positive) / 2),
        leeway=float(np.ptp(ranges, axis=1).sum() / 4),
    )


def _best_drops(distances: Array, costs: Array, total: float) -> tuple[float, float]:
    """Return the range of best drops. One that has no upper end is given by its lower end."""
    counted = np.flatnonzero(costs)
    order = counted[np.argsort(distances[counted])]
    cost_below = np.cumsum(costs[order])
    ends = np.searchsorted(cost_below, [total * (1 - _BALANCED), total * (1 + _BALANCED)])
    low, high = distances[order[np.minimum(ends, len(order) - 1)]]
    return float(low), float(high)
