"""The two bounds under G (w, b) <= h, with multipliers lambda, and with the user's other parts."""

import math

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import Bounds, Observer, linear_pass, lower_bound
from svm_cvx.certificate.constrained.conjugate import Conjugate
from svm_cvx.certificate.constrained.feasible_point import FeasiblePoint, feasible_point
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data.arrays import Array


def constrained_bounds(
    program: Program, answer: Answer, dual: DualPoint, tol: float, observe: Observer
) -> Bounds:
    """Take P at a feasible point near the answer. In D, v loses G' lambda and the sum lambda.h."""
    constraints = program.constraints
    assert constraints is not None
    w = answer.weights
    centre = program.rows.centre
    found = linear_pass(program, answer, dual, observe)
    penalty = rounding.norm_factor(len(w)) * program.penalty.value(w)

    upper = moved = math.inf
    if point := feasible_point(program, answer, penalty + found.sums.paid):
        upper = point.objective + dual.sum_error * point.size
        moved = float(np.linalg.norm(np.abs(point.z[: len(w)] - w) + point.radii[: len(w)]))

    sizes = np.abs(dual.multipliers)
    v = found.v - on_centred_w(dual.multipliers @ constraints.G, centre)
    v_size = found.v_size + on_centred_w(sizes @ abs(constraints.G), -np.abs(centre))
    largest_v = rounding.largest_v(v, v_size, dual.sum_error)
    dual_terms = found.sums.dual - dual.multipliers @ constraints.h
    dual_terms -= dual.sum_error * (found.sums.dual_size + sizes @ np.abs(constraints.h))

    stationary_w = None
    if not constraints.nonaffine_part:
        lower = lower_bound(program.penalty, dual_terms, largest_v)
    elif point:
        conjugate = Conjugate(
            program=program,
            slopes=np.append(v, dual.imbalance),
            v_error=largest_v - np.abs(v),
            imbalance_error=dual.sum_error * found.alpha_sum * constraints.b_in_nonaffine,
            planes=_planes_below_loss(program, answer, dual),
            near=point,
        )
        maximum, stationary_w = conjugate.maximum()
        lower = dual_terms - maximum
    else:  # without a feasible point there is nothing to hold a solver's bound against
        lower = -math.inf
    return Bounds(
        lower=lower,
        upper=upper,
        moved=moved,
        independent=not constraints.nonaffine_part,
        penalty=penalty,
        feasible_scale=found.sums.feasible_scale,
        margins=found.margins,
        observations=found.observations,
        stationary_w=stationary_w,
        size=point.size if point and constraints.penalty is not None else None,
        displacement=_displacement(program, answer, point) if constraints.u else 0.0,
    )


def _planes_below_loss(program: Program, answer: Answer, dual: DualPoint) -> Array | None:
    """Return a row p for each sign, such that the loss is at least p.(w, b, 1) everywhere.

    They are needed only where the penalty alone might not keep w and b within bounds.
    """
    assert program.constraints
    may_fall = program.least_objective < 0 and not program.penalty.l2
    if not (may_fall or program.constraints.b_in_nonaffine):
        return None

    def planes(block: Block, given_alpha: Array) -> Array:
        alpha = dual.alpha(block, given_alpha)
        dual_terms = dual.loss.dual_terms(block, alpha)
        sides = (block.signs < 0, block.signs > 0)
        return np.array([np.append(-block.combine(alpha * s), dual_terms @ s) for s in sides])

    return np.asarray(program.terms.total(planes, answer.alpha))


def _displacement(program: Program, answer: Answer, point: FeasiblePoint | None) -> float:
    """Measure how far the answer is from a (w, b) at which the auxiliary variables have values."""
    if point is None:
        return math.inf
    z = answer.point(program.rows.centre)
    move = np.append(point.z[: len(z) - 1], point.z[-1]) - z
    w_sizes = np.maximum(program.units_near(z[:-1])[:-1], np.abs(z[:-1]))
    sizes = np.append(w_sizes, program.model.unit + abs(z[-1]))
    return float(np.abs(move / sizes).max())


def on_centred_w(on_z: Array, centre: Array) -> Array:
    """Turn coefficients of (w, b) into those of w, once the rows are centred."""
    return np.asarray(on_z[:-1] - on_z[-1] * centre)
