"""From an answer to its certificate: a feasible dual point, bounds, residuals and a verdict."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import kernel_bounds, linear_bounds
from svm_cvx.certificate.constrained.bounds import constrained_bounds
from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.certificate.residuals import diagnose, observe_block
from svm_cvx.certificate.verdict import certificate_error, conclude, w_distance_bound
from svm_cvx.certificate.zero import attains_zero
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss
from svm_cvx.core.program import Program
from svm_cvx.core.report import Certificate
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.data import arrays
from svm_cvx.data.arrays import RowVector
from svm_cvx.data.centring import shift_intercept


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """An answer with its certificate, and by-products that later steps can use."""

    answer: Answer
    certificate: Certificate
    margins: RowVector
    penalty: float
    margin_error: float = 0.0
    feasible_scale: float = 1.0
    has_proof: bool = True  # or else only the residuals tell a good answer from a bad one
    unpolished: "Evaluation | None" = None  # the solver's own answer, if this is another

    @property
    def error(self) -> float:
        """The least tolerance at which the certificate would hold."""
        if not self.has_proof:
            return max(self.certificate.kkt.values())
        return certificate_error(self.certificate.relative_gap, self.certificate.kkt)

    def polished_from(self, own: "Evaluation") -> "Evaluation":
        """Return this evaluation, with a note of the solver's own answer if that was replaced."""
        return self if self.answer is own.answer else replace(self, unpolished=own)


def best_of(*evaluations: Evaluation) -> Evaluation:
    """Return the first of those with the least certificate error."""
    return min(evaluations, key=lambda evaluation: evaluation.error)


def kernel_rounding_is_at_fault(evaluation: Evaluation) -> bool:
    """The residuals hold no allowance, so where they are small, rounding is what widens the gap."""
    certificate = evaluation.certificate
    if certificate.holds or evaluation.answer.w is not None or not evaluation.has_proof:
        return False
    return max(certificate.kkt.values()) <= certificate.tol


def evaluate_given(program: Program, answer: Answer, tol: float) -> Evaluation:
    """Certify an answer that may not be moved to make room for a kernel's rounding."""
    quick = evaluate(program, answer, tol)
    if not kernel_rounding_is_at_fault(quick):
        return quick
    return best_of(quick, evaluate(program, answer, tol, precise=True))


@np.errstate(all="ignore")
def evaluate(program: Program, answer: Answer, tol: float, *, precise: bool = False) -> Evaluation:
    """Certify an answer, using nothing of the solver's but its point.

    With `precise`, a kernel is evaluated with the least rounding, at any cost in time.
    """
    if not isinstance(program.loss, ConvexLoss):
        return evaluate_count(program, answer, tol)
    program = program.as_answered(answer)
    answer = program.as_stored(answer)
    dual = feasible_dual_point(program, answer)
    bounds_of = linear_bounds
    if program.features.kernel:
        bounds_of = partial(kernel_bounds, precise=precise)
    elif program.constraints:
        bounds_of = constrained_bounds
    bounds = bounds_of(program, answer, dual, tol, partial(observe_block, dual.loss))
    # An overflow leaves NaN, which proves nothing.
    upper = math.inf if math.isnan(bounds.upper) else bounds.upper
    if is_zero := attains_zero(program, answer):
        upper = 0.0
    least_objective = program.least_objective
    # Only a standard program's dual point was made feasible.
    is_bound = program.is_standard and bounds.lower > least_objective
    lower = float(bounds.lower) if is_bound else least_objective
    distance = w_distance_bound(lower, upper, program.penalty.l2)

    diagnosis = diagnose(program, answer, dual, bounds, tol)
    certificate = conclude(
        lower=lower,
        upper=upper,
        independent=bounds.independent,
        w_distance_bound=float(distance + bounds.moved) if distance < math.inf else math.inf,
        kkt=diagnosis.kkt,
        worst_rows=diagnosis.worst_rows,
        tol=tol,
        least_objective=least_objective,
        zero_is_exact=is_zero,
    )
    return Evaluation(
        answer=answer,
        certificate=certificate,
        margins=bounds.margins,
        penalty=bounds.penalty,
        margin_error=diagnosis.margin_error,
        feasible_scale=bounds.feasible_scale,
        has_proof=program.is_standard,
    )


@np.errstate(all="ignore")
def evaluate_count(program: Program, answer: Answer, tol: float) -> Evaluation:
    """Certify the 0/1 loss: an exact count from above, and the solver's bound from below."""
    w = answer.weights
    # y (x.w + b) - 1 is y (b + (w, -y).(x, 1)), and that sum is rounded once, which keeps its sign.
    distances = np.array(
        [
            y * shift_intercept(answer.b, np.append(w, -y), np.append(x, 1.0))
            for x, y in zip(arrays.dense(program.rows.X), program.signs, strict=True)
        ]
    )
    penalty = program.penalty.value(w)
    objective = penalty + program.costs @ ~(distances >= 0)
    certificate = conclude(
        lower=answer.bound,
        upper=float(objective * rounding.count_factor(program.terms.n, program.rows.d)),
        independent=False,
        w_distance_bound=math.inf,
        kkt={},
        worst_rows=(),
        tol=tol,
    )
    margins = CLASS_TARGET + distances
    return Evaluation(answer=answer, certificate=certificate, margins=margins, penalty=penalty)
