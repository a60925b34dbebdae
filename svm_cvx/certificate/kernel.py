"""The two bounds for a kernel, where w and v are sums of alpha s times the rows' features.

w takes alpha as it was given, and v takes the feasible alpha. Both need only K (alpha s).
"""

import math
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import (
    Bounds,
    Observer,
    evaluate_terms,
    level_gain,
    shifts_of,
    upper_bound,
)
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance

_ROUNDING_SHARE = 0.1  # of the tolerance; a larger allowance calls for extended precision


def kernel_bounds(
    instance: Instance,
    answer: Answer,
    dual: DualPoint,
    tol: float,
    observe: Observer,
    *,
    precise: bool,
) -> Bounds:
    """Bound the optimum. The scores are summed anew, from values that no solver can change."""
    gram = instance.features.gram(instance.rows)
    block = instance.terms.as_block()
    alpha = dual.alpha(block, answer.alpha)
    weights = np.array([answer.alpha, alpha]) * block.signs  # those of w, then those of v
    weight_sizes = np.abs(weights)
    absolute_weights = weight_sizes @ gram.sizes

    precision: Any = np.float64
    score_errors = rounding.kernel_score_errors(weight_sizes, gram.errors, gram.sizes, precision)
    allowed_error = _ROUNDING_SHARE * tol * instance.task.unit_at(answer)
    if precise or score_errors[0].sum() > allowed_error * len(alpha):
        gram = gram.precise(instance.X)
        precision = np.longdouble
        score_errors = rounding.kernel_score_errors(
            weight_sizes, gram.errors, gram.sizes, precision
        )
    scores = np.asarray(gram.product(np.asarray(weights.T, precision)).T, float)

    w_squared, v_squared = (
        rounding.largest_squared_norm(
            weights=weights[k],
            scores=scores[k],
            score_errors=score_errors[k],
            absolute_weight=absolute_weights[k],
            error=dual.sum_error,
            eigenvalue_bound=gram.eigenvalue_bound,
        )
        for k in range(2)
    )
    if dual.mass_to_move:
        counted = block.costs > 0
        largest_score = (np.abs(scores[1]) + score_errors[1])[counted].max()
        largest_size = gram.sizes[counted].max()
        v_squared += rounding.moved_mass_effect(dual.mass_to_move, largest_score, largest_size)
    margins = block.signs * (scores[0] + answer.b)
    errors = rounding.kernel_margin_errors(score_errors[0], margins)
    shifts = shifts_of(instance, answer)
    values, sums = evaluate_terms(dual.loss, shifts, block, margins, errors, alpha)
    return Bounds(
        lower=sums.dual - dual.sum_error * sums.dual_size - v_squared / 2,
        upper=upper_bound(w_squared / 2, sums, dual.sum_error, level_gain(instance, answer)),
        moved=(sums.feasible_scale - 1) * math.sqrt(abs(w_squared)),
        penalty=w_squared / 2,
        feasible_scale=sums.feasible_scale,
        margins=values.margins,
        observations=[observe(block, values, answer.alpha, answer.slack)],
    )
