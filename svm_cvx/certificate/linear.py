"""The two bounds for linear features, from one pass over the centred rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import (
    Bounds,
    Observer,
    Shifts,
    TermSums,
    evaluate_terms,
    level_gain,
    shifts_of,
    upper_bound,
)
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix, RowVector
from svm_cvx.data.centring import shift_intercept
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.penalty import Penalty
from svm_cvx.model.terms import Block

_ROUNDING_SHARE = 0.25  # of the tolerance; a larger allowance calls for extended precision


@dataclass(frozen=True, kw_only=True)
class LinearPass:
    """What the pass finds."""

    margins: RowVector
    sums: TermSums
    v: Array  # the sum of alpha s x, at the feasible alpha
    v_size: Array  # the sum of alpha |x|
    alpha_sum: float
    observations: list[Any]


def linear_bounds(
    instance: Instance, answer: Answer, dual: DualPoint, tol: float, observe: Observer
) -> Bounds:
    """Bound the optimum of a problem without constraints."""
    w = answer.weights
    found = linear_pass(instance, answer, dual, observe)
    penalty = rounding.norm_factor(len(w)) * instance.penalty.value(w)
    dual_terms = found.sums.dual - dual.sum_error * found.sums.dual_size

    v_error: Any = 0.0
    if entry_error := instance.features.entry_error:
        offsets = found.alpha_sum * np.abs(instance.rows.centre)
        v_error = rounding.entry_errors(found.v_size, offsets, entry_error)

    if dual.mass_to_move:
        v_error = v_error + dual.mass_to_move * instance.terms.column_maxima
        dual_terms -= dual.mass_to_move * float(np.abs(instance.terms.targets).max())
    largest_v = rounding.largest_v(found.v, found.v_size, dual.sum_error)
    lower = lower_bound(instance.penalty, dual_terms, largest_v + v_error)
    allowance = lower_bound(instance.penalty, dual_terms, np.abs(found.v)) - lower
    size = _size(instance, dual_terms, lower)
    if allowance > _ROUNDING_SHARE * tol * size:  # the terms of v cancel
        largest_v = _largest_extended_v(instance, answer, dual, found)
        lower = lower_bound(instance.penalty, dual_terms, largest_v + v_error)

    return Bounds(
        lower=lower,
        upper=upper_bound(penalty, found.sums, dual.sum_error, level_gain(instance, answer)),
        moved=float((found.sums.feasible_scale - 1) * np.linalg.norm(w)),
        penalty=penalty,
        feasible_scale=found.sums.feasible_scale,
        margins=found.margins,
        observations=found.observations,
    )


def lower_bound(penalty: Penalty, dual_terms: float, largest_v: Array) -> float:
    """Return D. R* grows with each |v_j|, so it is taken at their upper bounds."""
    factor = rounding.norm_factor(len(largest_v))
    if penalty.l2:
        return dual_terms - factor * penalty.conjugate(largest_v)
    # For pure L1, R* is 0 if no |v_j| exceeds 1, and alpha is shrunk until that is so. The dual
    # terms are concave and not negative at 0, so they shrink no faster than alpha.
    return float(dual_terms / np.maximum(1.0, factor * largest_v.max()))


def linear_pass(
    instance: Instance, answer: Answer, dual: DualPoint, observe: Observer
) -> LinearPass:
    """Recompute the margins and v from the rows."""
    w = answer.weights
    b = shift_intercept(answer.b, w, instance.rows.centre)
    margin_errors = partial(
        _margin_errors, w, b, instance.rows.centre, instance.features.entry_error
    )
    work = partial(_pass_block, w, b, margin_errors, shifts_of(instance, answer), dual, observe)
    margins, summaries = instance.terms.map_blocks(work, answer.alpha, answer.slack)
    sums, v, v_size, alpha_sums, observations = zip(*summaries, strict=True)
    return LinearPass(
        margins=margins,
        sums=reduce(add, sums),
        v=reduce(add, v),
        v_size=reduce(add, v_size),
        alpha_sum=sum(alpha_sums),
        observations=list(observations),
    )


def _size(instance: Instance, dual_terms: float, lower: float) -> float:
    """Return about the size of the optimum. Only a classifier's dual terms are sure to show it."""
    return abs(dual_terms if instance.is_classifier else lower)


def _margin_errors(
    w: Array, b: float, centre: Array, entry_error: float, magnitudes: Matrix
) -> Array:
    errors = rounding.margin_errors(magnitudes, w, b)
    if entry_error:
        sizes = np.abs(w)
        errors += rounding.entry_errors(magnitudes @ sizes, np.abs(centre) @ sizes, entry_error)
    return errors


def _pass_block(
    w: Array,
    b: float,
    margin_errors: Callable[[Matrix], Array],
    shifts: Shifts | None,
    dual: DualPoint,
    observe: Observer,
    block: Block,
    given_alpha: Array,
    slack: Array | None,
) -> tuple[Array, tuple[TermSums, Array, Array, float, Any]]:
    magnitudes = arrays.magnitudes(block.X)
    margins = block.margins(w, b)
    errors = margin_errors(magnitudes)
    alpha = dual.alpha(block, given_alpha)
    values, sums = evaluate_terms(dual.loss, shifts, block, margins, errors, alpha)
    v = arrays.weighted_sum(block.X, alpha * block.signs)
    v_size = arrays.weighted_sum(magnitudes, alpha)
    observation = observe(block, values, given_alpha, slack)
    return values.margins, (sums, v, v_size, alpha.sum(), observation)


def _largest_extended_v(
    instance: Instance, answer: Answer, dual: DualPoint, found: LinearPass
) -> Array:
    """Bound |v| again, from sums in extended precision."""

    def v_and_imbalance(block: Block, given_alpha: Array) -> Array:
        weights = (dual.alpha(block, given_alpha) * block.signs).astype(np.longdouble)
        return np.append(weights @ block.X, [np.abs(weights).sum(), weights.sum()])

    sums = instance.terms.total(v_and_imbalance, answer.alpha)
    v = sums[:-2].astype(float)
    alpha_sum, imbalance = sums[-2:]
    longest_sum = instance.rows.longest_sum
    missed = abs(float(imbalance))
    if instance.total_is_prescribed:  # then `mass_to_move` covers it
        missed = 0.0
    elif instance.alpha_total is not None:
        missed += max(float(alpha_sum - instance.alpha_total), 0.0) + EPS * found.alpha_sum
    balance = 0.0
    if instance.fit_intercept:
        balance = rounding.balance_error(missed, found.alpha_sum, longest_sum)
    return rounding.largest_extended_v(v, found.v_size, balance, longest_sum)
