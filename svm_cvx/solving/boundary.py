"""Placing the boundary of one class, so that the rows which lie on it count as inside.

At the optimum those rows have a score of exactly 0. A solver's inaccuracy, and then rounding, would
put each on either side. So rho is lowered until it clears them all, before the answer is certified.
"""

from dataclasses import replace

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.totals import with_best_beta
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array

_TRACE = 1e-6  # an alpha this near to its cost, as a share of it, is at the cost
_SURELY_FREE = 0.5  # one below this share of its cost is not, however low its row's score is


def with_boundary_inside(program: Program, evaluation: Evaluation) -> Answer:
    """Return the answer with a rho that flags at most a share nu, and no row on the boundary.

    The best rho for this w does the first. Only a certified answer's alpha can tell the second.
    """
    answer = with_best_beta(program, evaluation.answer, evaluation.margins)
    scores = evaluation.margins - (answer.beta - evaluation.answer.beta)
    inside = scores >= 0
    if evaluation.certificate.holds:
        inside |= has_room(program, answer, scores)
    return clear_of(program, answer, scores, inside)


def has_room(program: Program, answer: Answer, scores: Array) -> Array:
    """Mark the rows whose alpha is below its cost, which at the optimum are not outside."""
    # An interior-point solver leaves a trace of room in every alpha, and less at a lower score.
    trace = np.clip(-scores / program.model.unit_at(answer), _TRACE, _SURELY_FREE)
    return np.asarray(answer.alpha < (1 - trace) * program.costs)


def clear_of(program: Program, answer: Answer, scores: Array, inside: Array) -> Answer:
    """Lower rho below the marked rows, and on until rounding can take no row across it."""
    errors = 2 * _score_errors(program, answer)  # of these scores, and of any later ones
    edge = float((scores - errors).min(where=inside, initial=0.0))
    others = np.flatnonzero(~inside)
    for row in others[np.argsort(-(scores + errors)[others])]:
        if scores[row] + errors[row] < edge:
            break
        edge = min(edge, float(scores[row] - errors[row]))
    return replace(answer, beta=answer.beta + edge, slack=None)


def _score_errors(program: Program, answer: Answer) -> Array:
    """Bound the rounding in each row's score, in whichever order its terms are added."""
    program = program.as_answered(answer)
    if answer.w is not None:
        magnitudes = arrays.magnitudes(program.rows.X)
        in_entries = program.features.entry_error * (magnitudes @ np.abs(answer.w))
        return np.asarray(rounding.margin_errors(magnitudes, answer.w, answer.beta[0]) + in_entries)
    gram = program.gram
    sizes = np.abs(answer.alpha)
    [errors] = rounding.kernel_score_errors(sizes[None], gram.errors, gram.sizes, np.float64)
    # That bound is for sums in tiles. One long sum passes through values of about rho at each step.
    return np.asarray(errors + np.count_nonzero(sizes) * EPS * abs(answer.beta[0]))
