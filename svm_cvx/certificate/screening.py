"""Proving, under L1, which weights are zero at every optimum.

Weight j is if |v_j| < l1_ratio at an optimal alpha. The gap bounds how far every optimal alpha is
from one that we know, and so bounds v. docs/certificate.md has the argument in full.
"""

import math

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.core.losses import ConvexLoss, HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, Matrix
from svm_cvx.data.duplicates import find_duplicates

_MOST_WORK = 1e9  # multiplications in one product of `narrowed`, which then takes under a second
_LEAST_MISS = 1e-14  # of the most that an entry of M u could be; less is rounding


@np.errstate(all="ignore")
def zero_weights_of(program: Program, evaluation: Evaluation) -> Array | None:
    """Mark the weights that are zero at every optimum, unless the gap can tell of none."""
    loss = program.loss
    certificate = evaluation.certificate
    gap = certificate.primal_objective - certificate.dual_objective
    is_at_the_answer = not (program.constraints or isinstance(loss, HardMargin))  # as P must be
    if not (is_at_the_answer and program.rows.in_memory and gap < math.inf):
        return None
    assert isinstance(loss, ConvexLoss)
    if loss.piecewise_linear:
        v, radii = _of_hinge(program, evaluation, gap)
    elif loss.most_curvature < math.inf:
        v, radii = _of_smooth_loss(program, evaluation, gap)
    else:
        return None
    error = rounding.sum_error(program.terms.longest_sum, 0)
    return np.asarray(((1 + error) * (np.abs(v) + radii) < program.penalty.l1)[:-1])


def _v_and_errors(program: Program, alpha: Array) -> Array:
    """Return the sum of alpha s (x, 1), and how far rounding may have moved each entry."""

    def with_sizes(block: Block, alpha: Array) -> Array:
        sizes = np.append(arrays.weighted_sum(arrays.magnitudes(block.X), alpha), alpha.sum())
        return np.array([block.combine(alpha), sizes])

    v, sizes = program.terms.total(with_sizes, alpha)
    return np.array([v, rounding.sum_error(program.terms.longest_sum, 0) * sizes])


def _of_smooth_loss(program: Program, evaluation: Evaluation, gap: float) -> tuple[Array, Array]:
    """Return v at the alpha that the margins give, and how far an optimal v is from it at most.

    With L for the loss's largest curvature, the changes in alpha have a sum of squares over their
    costs of at most 2 L gap. Cauchy and Schwarz's inequality carries that over to each column.
    """
    loss = program.convex_loss
    block = program.terms.as_block()
    alpha = -block.weigh(loss.slopes(evaluation.margins, block.targets))
    v, errors = _v_and_errors(program, alpha)
    # The rounding of the margins moves alpha too, by a length in that same measure.
    rounded = loss.most_curvature * evaluation.margin_error * math.sqrt(block.costs.sum())
    length = math.sqrt(2 * loss.most_curvature * gap) + rounded
    squares = program.terms.total(lambda block: arrays.column_squares(block.X, block.costs))
    return v, errors + length * np.sqrt(np.append(squares, np.inf))


def _of_hinge(program: Program, evaluation: Evaluation, gap: float) -> tuple[Array, Array]:
    """Do the same for the hinge, where a term away from the margin has its alpha at a bound.

    Moving that alpha adds to the gap the term's distance from the margin, for each unit.
    """
    terms = program.terms
    costs = program.costs
    shortfalls = terms.targets - evaluation.margins
    distances = np.abs(shortfalls) - 2 * evaluation.margin_error
    alpha = np.clip(evaluation.answer.alpha, 0.0, costs)
    room = np.minimum(alpha, costs - alpha)
    is_near = (costs > 0) & (distances * costs <= room * program.model.unit)
    alpha = np.where(is_near, alpha, costs * (shortfalls > 0))
    v, radii = _v_and_errors(program, alpha)

    def largest_moves(block: Block, moves: Array) -> Array:
        return np.append(arrays.column_maxima(arrays.scale_rows(block.X, moves)), moves.max())

    moves = np.where(is_near | (costs == 0), 0.0, gap / distances)
    radii += np.max(terms.scan(largest_moves, moves), axis=0)
    if not is_near.any():
        return v, radii

    # Equal rows act only through the sum of their alpha s.
    near, _ = terms.originals(is_near)
    first, groups = find_duplicates(near.X, np.zeros(len(near.signs)))
    rows = arrays.centred(arrays.take(near.X, first), terms.centre)
    rows = arrays.with_columns(rows, np.ones(len(first)))
    known, misses = _known_entries(program, evaluation.answer.weights, gap, v)
    M = arrays.take_columns(rows, known).T
    changes = narrowed(np.bincount(groups, near.costs), M, (misses + radii)[known])
    return v, radii + arrays.weighted_sum(arrays.magnitudes(rows), changes)


def _known_entries(program: Program, w: Array, gap: float, v: Array) -> tuple[Array, Array]:
    """Return the entries of v that an optimum fixes, and how far from them each optimal one is.

    Where a weight is not zero, v is the penalty's slope. Its last entry is the balance of alpha.
    """
    penalty = program.penalty
    slopes = np.append(penalty.l2 * w + penalty.l1 * np.sign(w), 0.0)
    leeway = math.sqrt(2 * penalty.l2 * gap) + gap / np.abs(w)
    leeway = np.append(leeway, 0.0 if program.fit_intercept else np.inf)
    misses = rounding.missed_slopes(v, slopes) + leeway
    return np.flatnonzero(leeway < penalty.l1), misses


def narrowed(ranges: Array, M: Matrix, misses: Array) -> Array:
    """Bound the entries of any u more closely, given |u| <= ranges and |M u| <= misses.

    For any matrix G, u is G M u + (I - G M) u. The second part vanishes where G inverts M. Least
    squares finds a G that keeps both parts small, and no bound rests on its accuracy.
    """
    count = len(ranges)
    if not 0 < M.shape[0] <= _MOST_WORK / count**2 - count:
        return ranges
    M = arrays.dense(M)
    in_units = M * ranges
    scales = misses + _LEAST_MISS * np.abs(in_units).sum(axis=1) + TINY
    system = np.vstack([in_units / scales[:, None], np.eye(count)])
    if not np.isfinite(system).all():
        return ranges
    Q, R = np.linalg.qr(system)
    G = ranges[:, None] * np.linalg.solve(R, Q[: len(M)].T) / scales
    bounds = np.abs(G) @ misses + rounding.left_by_inverse(G, M, ranges)
    return np.asarray(np.fmin(rounding.norm_factor(sum(M.shape)) * bounds, ranges))
