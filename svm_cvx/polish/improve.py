"""The polish: an exact solve near the answer, then a slight rescaling, then a rebalanced alpha."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.data.arrays import EPS, Array
from svm_cvx.model.instance import Instance
from svm_cvx.model.levels import best_offsets
from svm_cvx.model.terms import Block
from svm_cvx.polish.active_set import refinements
from svm_cvx.polish.dual_room import leave_room
from svm_cvx.polish.projection import project_and_evaluate
from svm_cvx.solvers.entry import NoPointError, Settings

_CERTIFIED_CANDIDATES = 3  # an answer that holds already is not worth a longer search
_EXACT = 1e-9  # an answer whose KKT residuals are all below this has its active set solved already
_GOOD_ENOUGH = 100  # an error this many times below both tol and the solver's ends the search
# From a few roundings up to a share that would cost more than any usual tolerance.
_LENGTHENINGS = np.append(0.0, np.geomspace(1e-15, 1e-3, 25))


@np.errstate(all="ignore")
def polish(instance: Instance, evaluation: Evaluation, settings: Settings) -> Evaluation:
    """Return the best of the answer and its refinements, by their certificates."""
    if settings.expired:  # each refinement would cost a certificate
        return evaluation
    tol = settings.tol
    if not evaluation.certificate.holds and instance.alpha_total is not None:
        offsets = best_offsets(instance, evaluation.answer, evaluation.margins)
        moved = project_and_evaluate(instance, replace(offsets.answer, slack=None), tol)
        evaluation = best_of(evaluation, moved)
    if not evaluation.certificate.holds:  # at a large C, rounding alone may be the cause
        lengthened = rescale(instance, evaluation, tol)
        lengthened = leave_room(instance, lengthened, settings)
        evaluation = lengthened if lengthened.certificate.holds else evaluation
    if evaluation.certificate.holds and max(evaluation.certificate.kkt.values()) < _EXACT:
        return evaluation
    best = evaluation
    most = _CERTIFIED_CANDIDATES if evaluation.certificate.holds else None
    goal = min(tol, evaluation.error) / _GOOD_ENOUGH
    with suppress(np.linalg.LinAlgError, NoPointError):
        for answer in islice(refinements(instance, evaluation, settings), most):
            candidate = rescale(instance, project_and_evaluate(instance, answer, tol), tol)
            best = _combine(instance, best, candidate, tol)
            if settings.expired:
                return best
            if candidate.error < goal:
                break
    best = leave_room(instance, rescale(instance, best, tol), settings)
    return _rebalance(instance, best, tol)


@np.errstate(all="ignore")
def rescale(instance: Instance, evaluation: Evaluation, tol: float) -> Evaluation:
    """Lengthen (w, b) slightly, so that terms on the margin do not pay C times a rounding error.

    That raises every margin only in a classifier.
    """
    if not instance.is_classifier or not tol < evaluation.error < math.inf:
        return evaluation
    answer = evaluation.answer
    loss = instance.convex_loss
    # Besides the certificate's allowance, a rescaled w and b are themselves rounded.
    error = evaluation.margin_error + 2 * EPS * abs(answer.b)
    if answer.w is not None:
        error += EPS * float(np.abs(answer.w) @ np.abs(instance.rows.centre))

    def paid_at_each_factor(block: Block, margins: Array) -> Array:
        lowest = margins - error
        return np.array([loss.paid(block, (1 + share) * lowest).sum() for share in _LENGTHENINGS])

    paid = instance.terms.total(paid_at_each_factor, evaluation.margins, read_X=False)
    share = _LENGTHENINGS[np.argmin(paid + (1 + _LENGTHENINGS) ** 2 * evaluation.penalty)]
    if not share:
        return evaluation
    return best_of(evaluation, project_and_evaluate(instance, answer.rescaled(1 + share), tol))


def _combine(instance: Instance, first: Evaluation, second: Evaluation, tol: float) -> Evaluation:
    """Return the better answer or, if neither holds, one's hyperplane with the other's alpha."""
    best = best_of(first, second)
    upper = min(first, second, key=lambda evaluation: evaluation.certificate.primal_objective)
    lower = max(first, second, key=lambda evaluation: evaluation.certificate.dual_objective)
    if best.certificate.holds or upper is lower or upper.answer.w is None:
        return best
    mixed = replace(upper.answer, alpha=lower.answer.alpha, multipliers=lower.answer.multipliers)
    return best_of(best, project_and_evaluate(instance, mixed, tol))


def _rebalance(instance: Instance, evaluation: Evaluation, tol: float) -> Evaluation:
    """Where the gap is closed but alpha is infeasible, take the alpha that gave the lower bound.

    If a constraint alone holds w in place, alpha is all rounding error, and balances no better.
    """
    if evaluation.certificate.holds or not evaluation.certificate.relative_gap <= tol:
        return evaluation
    answer = evaluation.answer
    dual = feasible_dual_point(instance, answer)
    alpha = instance.terms.map(dual.alpha, answer.alpha, read_X=False)
    multipliers = dict(answer.multipliers)
    if instance.constraints:
        multipliers |= instance.constraints.unpack(dual.multipliers)
    balanced = replace(answer, alpha=alpha, multipliers=multipliers)
    return best_of(evaluation, project_and_evaluate(instance, balanced, tol))
