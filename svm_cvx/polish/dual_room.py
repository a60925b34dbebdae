"""Leaving room for rounding in pure L1's condition that no entry of v exceeds 1.

If one entry may exceed 1 by some share, the lower bound loses that share of the whole objective.
In a column of large numbers, rounding alone does that. But such a column's weight is tiny, so
drawing its entry of v back from 1 costs the bound next to nothing.
"""

from dataclasses import replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.data import arrays, clock
from svm_cvx.data.arrays import EPS, Array
from svm_cvx.model.instance import Instance
from svm_cvx.model.terms import Block
from svm_cvx.polish.projection import project_and_evaluate
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.normal_equations import MAX_HESSIAN_COLUMNS, NormalEquations

_ROOM = 100 * EPS  # of the size of an entry's terms, which is a few times its least allowance
_NEAR = 1e-3  # an entry this near to 1 is held where it is, so that it is not pushed over
_REFINEMENTS = 3  # the first move is large beside the room, and so is its own rounding


def leave_room(instance: Instance, evaluation: Evaluation, settings: Settings) -> Evaluation:
    """Move alpha the least that balances it and draws v back, and keep that if it proves more."""
    is_pure_l1 = not instance.penalty.l2 and not instance.constraints
    if evaluation.certificate.holds or not is_pure_l1 or not instance.rows.in_memory:
        return evaluation
    loss = instance.convex_loss
    block = instance.terms.as_block(instance.X)
    alpha = loss.clip(block, evaluation.answer.alpha)
    v, v_size = instance.terms.total(_v_and_size, alpha)
    limits = np.maximum(1 - _ROOM * v_size, 0.0)
    columns = np.flatnonzero(np.abs(v) > limits - _NEAR)
    work = len(alpha) * len(columns) ** 2
    if not 0 < len(columns) <= MAX_HESSIAN_COLUMNS or work > clock.work_until(settings.deadline):
        return evaluation

    X = arrays.centred(arrays.take_columns(instance.X, columns), instance.rows.centre[columns])
    block = replace(block, X=X)
    wanted = np.append(np.clip(v, -limits, limits)[columns], 0.0)
    # Each alpha moves in proportion to its distance from its bounds.
    freedom = np.minimum(alpha, loss.ceilings(block.costs) - alpha)
    equations = NormalEquations(arrays.weighted_gram(X, freedom), instance.fit_intercept)
    for _ in range(_REFINEMENTS):
        shift = equations.solve(wanted - block.combine(alpha))
        alpha = loss.clip(block, alpha + freedom * block.margins(shift[:-1], shift[-1]))
    moved = replace(evaluation.answer, alpha=alpha)
    return best_of(evaluation, project_and_evaluate(instance, moved, settings.tol))


def _v_and_size(block: Block, alpha: Array) -> Array:
    return np.array([block.combine(alpha)[:-1], arrays.weighted_sum(abs(block.X), alpha)])
