"""From an answer to its certificate: a feasible dual point, bounds, residuals and a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import Bounds, kernel_bounds, linear_bounds
from svm_cvx.certificate.constrained.bounds import constrained_bounds
from svm_cvx.certificate.constrained.projection import projected
from svm_cvx.certificate.dual_point import DualPoint, feasible_dual_point
from svm_cvx.certificate.joint import joint_bounds
from svm_cvx.certificate.residuals import Diagnosis, diagnose, observe_block
from svm_cvx.certificate.zero import attains_zero
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Certificate, Residuals
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Numbers, RowVector
from svm_cvx.data.centring import shift_intercept

# The answer itself must be feasible, and not merely lie near a point that is.
_FEASIBILITY = (
    "stationarity_b",
    "stationarity_rho",
    "stationarity_epsilon",
    "stationarity_beta",
    "primal_feasibility",
    "dual_feasibility",
    "constraint_feasibility",
)
_NEGATIVE_GAP = -1e-12  # bounds that cross by more than this show that something is wrong
_EXACT = 1e-9  # no solver's tolerance leaves residuals this small by chance
_SMALLEST_OBJECTIVE = 1e-280  # below this, underflow voids the allowances for rounding


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """An answer with its certificate, and by-products that later steps can use."""

    answer: Answer
    certificate: Certificate
    margins: RowVector
    penalty: float
    dual: DualPoint | None = None  # what made alpha feasible
    margin_error: float = 0.0
    feasible_scale: float = 1.0
    has_proof: bool = True  # or else only the residuals tell a good answer from a bad one
    unpolished: "Evaluation | None" = None  # the solver's own answer, if this is another

    @cached_property
    def error(self) -> float:
        """The least tolerance at which the certificate would hold."""
        if not self.has_proof:
            return max(self.certificate.kkt.values())
        return float(certificate_error(self.certificate.relative_gap, self.certificate.kkt))

    def polished_from(self, own: "Evaluation") -> "Evaluation":
        """Return this evaluation, with a note of the solver's own answer if that was replaced."""
        return self if self.answer is own.answer else replace(self, unpolished=own)


@dataclass(frozen=True, kw_only=True)
class Proofs:
    """The bounds and the residuals of a program, or of each program in a stack."""

    answer: Answer  # as it was judged
    dual: DualPoint | None  # the joint model has a repair of its own
    bounds: Bounds
    diagnosis: Diagnosis
    tol: float
    modulus: float  # of the penalty's strong convexity
    least_objective: float
    zero_is_exact: bool
    diagonal_shift: float

    @property
    def errors(self) -> Numbers:
        """The least tolerance at which each certificate would hold."""
        gaps = relative_gap(self.bounds.lower, self.bounds.upper)
        return certificate_error(gaps, self.diagnosis.kkt)

    @cached_property
    def distances(self) -> Numbers:
        """A bound on the distance from each w to the optimal one."""
        distances = w_distance_bound(self.bounds.lower, self.bounds.upper, self.modulus)
        return np.fmin(distances + self.bounds.moved, math.inf)

    def certificate(self, number: Any, worst_rows: tuple[int, ...]) -> Certificate:
        """Return the certificate of one program of a stack or, given (), of the only one."""
        lower = float(self.bounds.lower[number])
        upper = float(self.bounds.upper[number])
        return conclude(
            lower=lower,
            upper=upper,
            independent=True,
            w_distance_bound=float(self.distances[number]),
            kkt={name: float(values[number]) for name, values in self.diagnosis.kkt.items()},
            worst_rows=worst_rows,
            tol=self.tol,
            least_objective=self.least_objective,
            zero_is_exact=self.zero_is_exact,
            diagonal_shift=self.diagonal_shift,
        )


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


def project_and_evaluate(program: Program, answer: Answer, tol: float) -> Evaluation:
    """Certify a solver's answer, after moving it onto any constraint that it breaks."""
    if program.constraints:
        answer = projected(program, program.constraints, answer)
    evaluation = evaluate(program, answer, tol)
    if not 1 < evaluation.feasible_scale < math.inf:
        return evaluation
    rescaled = evaluate(program, answer.rescaled(evaluation.feasible_scale), tol)
    spoils_it = evaluation.certificate.holds and not rescaled.certificate.holds
    return evaluation if spoils_it else rescaled


def evaluate(program: Program, answer: Answer, tol: float, *, precise: bool = False) -> Evaluation:
    """Certify an answer, using nothing of the solver's but its point.

    With `precise`, a kernel is evaluated with the least rounding, at any cost in time.
    """
    if not isinstance(program.loss, ConvexLoss):
        return evaluate_count(program, answer, tol)
    proofs = prove(program, answer, tol, precise=precise)
    worst_rows = proofs.diagnosis.worst_rows(0, program.terms.n, program.rows.n)
    return Evaluation(
        answer=proofs.answer,
        certificate=proofs.certificate((), worst_rows),
        margins=proofs.bounds.margins,
        penalty=float(proofs.bounds.penalty),
        dual=proofs.dual,
        margin_error=float(proofs.diagnosis.margin_error),
        feasible_scale=proofs.bounds.feasible_scale,
        has_proof=program.is_standard,
    )


@np.errstate(all="ignore")
def prove(program: Program, answer: Answer, tol: float, *, precise: bool = False) -> Proofs:
    """Bound the optimum of a convex program, or of each in a stack, and measure the residuals."""
    program = program.as_answered(answer)
    answer = program.as_stored(answer)
    dual = None if program.is_joint else feasible_dual_point(program, answer)
    bounds = _bounds(program, answer, dual, tol, precise)
    diagnosis = diagnose(program, answer, bounds, tol)

    # An overflow leaves NaN, which proves nothing. Nor does a dual point that was not repaired.
    is_zero = bool(program.model.y_range) and attains_zero(program, answer)
    upper = np.where(is_zero, 0.0, np.fmin(bounds.upper, math.inf))
    least_objective = program.least_objective
    is_bound = program.is_standard & (bounds.lower > least_objective)
    lower = np.where(is_bound, bounds.lower, least_objective)
    return Proofs(
        answer=answer,
        dual=dual,
        bounds=replace(bounds, lower=lower, upper=upper, observations=[]),
        diagnosis=diagnosis,
        tol=tol,
        modulus=program.penalty.l2,
        least_objective=least_objective,
        zero_is_exact=is_zero,
        diagonal_shift=program.features.K.shift if program.features.K else bounds.diagonal_shift,
    )


def _bounds(
    program: Program, answer: Answer, dual: DualPoint | None, tol: float, precise: bool
) -> Bounds:
    if dual is None:
        return joint_bounds(program, answer, precise=precise)
    bounds_of = linear_bounds
    if program.features.kernel:
        bounds_of = partial(kernel_bounds, precise=precise)
    elif program.constraints:
        bounds_of = constrained_bounds
    return bounds_of(program, answer, dual, tol, partial(observe_block, dual.loss))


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


def conclude(
    *,
    lower: float,
    upper: float,
    independent: bool,
    w_distance_bound: float,
    kkt: Mapping[str, float],
    worst_rows: tuple[int, ...],
    tol: float,
    least_objective: float = 0.0,
    zero_is_exact: bool = False,
    diagonal_shift: float = 0.0,
) -> Certificate:
    """Return the certificate, which holds if its `certificate_error` is at most `tol`.

    An upper bound of 0 closes the gap only with `zero_is_exact`, since it may be an underflow.
    """
    if not independent and lower > upper:  # a known point beats the solver's bound
        lower = least_objective
    gap = 0.0 if zero_is_exact and lower == upper == 0 else float(relative_gap(lower, upper))
    return Certificate(
        primal_objective=upper,
        dual_objective=lower,
        relative_gap=gap,
        holds=bool(certificate_error(gap, kkt) <= tol),
        kkt=Residuals(kkt),
        w_distance_bound=w_distance_bound,
        independent=independent,
        tol=tol,
        worst_rows=worst_rows,
        diagonal_shift=diagonal_shift,
    )


def relative_gap(lower: Numbers, upper: Numbers) -> Numbers:
    """Return the gap over the larger bound in size, which is P unless a bound is negative."""
    size = np.maximum(abs(upper), -lower)
    is_usable = (size > _SMALLEST_OBJECTIVE) & (size < math.inf)
    return np.divide(upper - lower, size, out=np.full(size.shape, math.inf), where=is_usable)[()]


def certificate_error(gap: Numbers, kkt: Mapping[str, Numbers]) -> Numbers:
    """Return the least tolerance at which the certificate holds."""
    worst = np.maximum.reduce([gap, *[kkt[name] for name in _FEASIBILITY if name in kkt]])
    return np.where(gap >= _NEGATIVE_GAP, worst, math.inf)[()]


def is_exact(kkt: Mapping[str, Numbers]) -> Any:
    """Say whether the residuals show that an answer's active set is solved already."""
    return np.maximum.reduce(list(kkt.values())) < _EXACT


def w_distance_bound(lower: Numbers, upper: Numbers, modulus: float) -> Numbers:
    """Bound |w - w*| at the point that gave `upper`, since P is strongly convex in w."""
    gaps = np.maximum(upper - lower, 0.0)
    return np.sqrt(2 * gaps / modulus) if modulus else gaps + math.inf
