"""The two bounds for the joint model of all classes.

    P = |w|^2 / 2 + sum of cost * hinge(own score - best rival's score)      at any (w, b)
    D = sum of alpha - |v|^2 / 2,   where v_j = sum_i tau_ij x_i             at any feasible alpha

A row's tau is its total alpha at its own class, and -alpha at each rival. Alpha is feasible if it
is not negative, each row's total is at most its cost, and with intercepts each class's tau adds up
to zero. Think of alpha as flowing from a row's class to its rival: what enters a class must leave.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import Bounds, evaluate_terms, upper_bound
from svm_cvx.certificate.residuals import observe_rivals
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.terms import ONE, Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array
from svm_cvx.data.centring import shift_intercept

_BALANCING_STEPS = 30  # of Newton's method, of which five or so are usual


@dataclass(frozen=True, kw_only=True)
class _Products:
    """What the rows say of the answer's w, and of v at the feasible alpha."""

    scores: Array  # a column for each class
    errors: Array  # of a row's scores, at most
    w_squared: float  # these three are from above
    v_squared: float
    longest_row: float
    stationary_w: Array | None  # v at the answer's own alpha


def joint_bounds(program: Program, answer: Answer, *, precise: bool) -> Bounds:
    """Bound the optimum."""
    classes = answer.alpha.shape[1]
    alpha = feasible_alpha(program, answer.alpha)
    error, mass = balanced_within(program, alpha)
    if program.features.kernel:
        found = _with_kernel(program, answer, alpha, error, precise)
    else:
        found = _with_weights(program, answer, alpha, classes)

    is_own = program.is_own
    of_rivals = np.where(is_own, -np.inf, found.scores)
    best_rival = of_rivals.max(axis=1)
    margins = found.scores[is_own] - best_rival
    errors = rounding.kernel_margin_errors(2 * found.errors, margins)
    block = program.terms.as_block()
    loss = program.convex_loss
    values, sums = evaluate_terms(loss, None, block, margins, errors, alpha.sum(axis=1))

    v_squared = rounding.squared_after_moving(found.v_squared, mass, found.longest_row)
    behind = np.where(is_own, 0.0, best_rival[:, None] - found.scores)
    return Bounds(
        lower=sums.dual - error * sums.dual_size - mass - v_squared / 2,
        upper=upper_bound(found.w_squared / 2, sums, error, np.zeros(0)),
        moved=0.0,
        penalty=found.w_squared / 2,
        feasible_scale=1.0,
        margins=margins,
        observations=[observe_rivals(program, answer, values, behind)],
        stationary_w=found.stationary_w,
    )


def feasible_alpha(program: Program, given: Array) -> Array:
    """Shrink alpha into its range and, with intercepts, until it balances but for rounding."""
    alpha = np.maximum(given, 0.0)
    totals = alpha.sum(axis=1)
    shares = np.divide(program.costs, totals, out=np.ones(len(alpha)), where=totals > program.costs)
    alpha *= shares[:, None]
    if program.fit_intercept:
        alpha *= _balancing_factors(program.is_own.T @ alpha)[program.model.labels]
    return np.asarray(alpha)


def _balancing_factors(flows: Array) -> Array:
    """Return a factor from 0 to 1 for the flow from each class to each. No bound rests on them.

    The least change that balances the flows cuts each by the fall in a potential along it.
    """
    best = np.ones_like(flows)
    least = math.inf
    potential = np.zeros(len(flows))
    for _ in range(_BALANCING_STEPS):
        falls = potential[:, None] - potential
        factors = 1 - np.clip(falls, 0.0, 1.0)
        kept = flows * factors
        excess = kept.sum(axis=1) - kept.sum(axis=0)
        imbalance = np.abs(excess).sum()
        if imbalance < least:
            best, least = factors, imbalance
        if not EPS * flows.sum() < imbalance < math.inf:
            break
        links = flows * ((falls >= 0) & (falls <= 1))
        links = links + links.T
        potential += np.linalg.lstsq(np.diag(links.sum(axis=1)) - links, excess)[0]
    return best


def balanced_within(program: Program, alpha: Array) -> tuple[float, float]:
    """Bound a sum's relative error, and how much alpha must still go for an exact balance."""
    error = rounding.sum_error(sum(alpha.shape), 0)
    if not program.fit_intercept:
        return error, 0.0
    excess = -alpha.sum(axis=0, dtype=np.longdouble)
    np.add.at(excess, program.model.labels, alpha.sum(axis=1, dtype=np.longdouble))
    imbalance = float(np.abs(excess).sum())
    return error, rounding.flow_to_cancel(imbalance, float(alpha.sum()), *alpha.shape)


def _with_weights(program: Program, answer: Answer, alpha: Array, classes: int) -> _Products:
    w = answer.weights
    b = shift_intercept(answer.b, w, program.rows.centre)
    tau = program.coefficients(alpha)
    given_tau = program.coefficients(answer.alpha)
    scores = np.empty(alpha.shape)
    sums = np.zeros((3, *w.shape))  # v, the size of its terms, and v at the given alpha

    def on_block(block: Block) -> tuple[Array, float]:
        span = slice(block.start, block.start + len(block.signs))
        magnitudes = arrays.magnitudes(block.X)
        scores[span] = block.X @ w.T + b
        sums[0] += tau[span].T @ block.X
        sums[1] += np.abs(tau[span].T) @ magnitudes
        sums[2] += given_tau[span].T @ block.X
        longest = np.max(magnitudes @ np.ones(w.shape[1]), where=block.costs > 0, initial=0.0)
        return rounding.class_score_errors(magnitudes, w, b).max(axis=1), float(longest)

    errors, lengths = program.terms.map_blocks(on_block)
    error = rounding.sum_error(program.terms.longest_sum + classes, 0)
    largest_v = rounding.largest_v(sums[0], sums[1], error)
    factor = rounding.norm_factor(w.size)
    return _Products(
        scores=scores,
        errors=errors,
        w_squared=factor * np.vdot(w, w),
        v_squared=factor * np.vdot(largest_v, largest_v),
        longest_row=np.max(lengths),  # the sum of a row's sizes is at least its length
        stationary_w=sums[2],
    )


def _with_kernel(
    program: Program, answer: Answer, alpha: Array, error: float, precise: bool
) -> _Products:
    gram = program.with_finest_kernel().gram if precise else program.gram
    precision: Any = np.longdouble if precise else np.float64
    weights = np.hstack([program.coefficients(answer.alpha), program.coefficients(alpha)]).T
    scores = np.asarray(gram.product(np.asarray(weights.T, precision)).T, float)
    errors = rounding.kernel_score_errors(
        np.abs(weights), gram.product_errors, gram.sizes, precision
    )
    if precise:
        errors += rounding.narrowing_errors(scores)
    squares = rounding.largest_squared_norm(
        weights=weights,
        scores=scores,
        score_errors=errors,
        sizes=gram.sizes,
        error=error,
        eigenvalue_bound=gram.eigenvalue_bound,
        programs=ONE,
    )
    classes = alpha.shape[1]
    with_b = scores[:classes].T + answer.b
    largest_size = gram.sizes[program.costs > 0].max()
    w_squared, v_squared = rounding.norm_factor(classes) * np.abs(squares).reshape(2, -1).sum(1)
    return _Products(
        scores=with_b,
        errors=rounding.kernel_margin_errors(errors[:classes].T, with_b).max(axis=1),
        w_squared=w_squared,
        v_squared=v_squared,
        longest_row=math.sqrt(largest_size**2 + 2 * gram.eigenvalue_bound),
        stationary_w=None,
    )
