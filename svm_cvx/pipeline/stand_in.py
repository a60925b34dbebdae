"""Answers that no solver gave, which stand in where the solvers' own are worse."""

import math
from dataclasses import dataclass

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.data.arrays import Array
from svm_cvx.data.training import totals_by_sign
from svm_cvx.model.answer import Answer
from svm_cvx.model.constraints.system import Constraints
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.model.term_loss import ConvexLoss
from svm_cvx.model.terms import CLASS_TARGET, Block
from svm_cvx.polish.intercept import best_intercept

STAND_IN = "stand-in"  # in place of a solver's name
CONSTANT = "constant"  # in place of its status

_SIGNS = np.array([-1.0, 1.0])
_ROUNDING = 1e-9  # an objective this near to the constant's may only hold a larger allowance


@dataclass(frozen=True, kw_only=True)
class Constant:
    """The answer w = 0 with this b, and a little less than its objective."""

    b: float
    objective: float


def as_answer(instance: Instance, z: Array, status: str, rivals: list[Evaluation]) -> Answer:
    """Return z = (w, b), for centred rows, with the multipliers of the best lower bound.

    A kernel's w is its alpha, so there z must be a constant, and alpha is zero.
    """
    alpha = instance.terms.zeros()
    multipliers = instance.zero_multipliers()
    if rivals and not instance.features.kernel and isinstance(instance.loss, ConvexLoss):
        best = max(rivals, key=lambda rival: rival.certificate.dual_objective)
        if best.certificate.dual_objective > 0:
            alpha = best.answer.alpha
            multipliers = dict(best.answer.multipliers)
    answer = Answer(w=z[:-1], b=z[-1], alpha=alpha, multipliers=multipliers, status=status)
    return instance.features.own_answer(answer.uncentred(instance.rows.centre))


def best_constant(instance: Instance) -> Constant | None:
    """Return the best answer with w = 0, or None if no such answer can serve.

    The search of the 0/1 loss starts from a constant by itself.
    """
    loss = instance.loss
    if not isinstance(loss, ConvexLoss) or isinstance(loss, HardMargin):
        return None
    # At w = 0 the terms of one sign all have the same margin, so two terms stand for them all.
    costs = instance.terms.total(lambda part: totals_by_sign(part.signs, part.costs), read_X=False)
    block = Block(X=np.zeros((2, 1)), signs=_SIGNS, targets=CLASS_TARGET, costs=costs)
    b = 0.0
    if instance.fit_intercept:
        b = best_intercept(instance.with_terms(block), np.zeros(2))
        b = _nearest_feasible(instance.constraints, b) if instance.constraints else b
    with np.errstate(all="ignore"):
        paid = float(loss.paid(block, b * _SIGNS).sum())
    return Constant(b=b, objective=paid * (1 - _ROUNDING))


def objective_in_use(instance: Instance, evaluation: Evaluation) -> float:
    """Return P or, for an answer that meets its constraints only within `tol`, its own objective.

    Such an answer may have no exactly feasible point nearby, and still serve far better.
    """
    certificate = evaluation.certificate
    violation = certificate.kkt.get("constraint_feasibility", math.inf)
    if certificate.primal_objective < math.inf or violation > certificate.tol:
        return certificate.primal_objective

    def paid(block: Block, margins: Array) -> float:
        return float(instance.convex_loss.paid(block, margins).sum())

    return evaluation.penalty + float(instance.terms.total(paid, evaluation.margins, read_X=False))


def _nearest_feasible(constraints: Constraints, b: float) -> float:
    """Move b to where the affine constraints allow it at w = 0."""
    slopes = constraints.on_b
    involved = slopes != 0
    limits = constraints.h[involved] / slopes[involved]
    is_ceiling = ((slopes > 0) | constraints.equality)[involved]
    is_floor = ((slopes < 0) | constraints.equality)[involved]
    return float(limits[is_ceiling].min(initial=limits[is_floor].max(initial=b)))
