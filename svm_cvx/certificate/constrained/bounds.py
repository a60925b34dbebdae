"""The two bounds under the user's constraints and penalty.

Affine constraints G (w, b) <= h enter D in closed form, with their multipliers lambda. Anything
else is left to own_part.py.
"""

import math
from dataclasses import replace

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import (
    Bounds,
    LinearPass,
    Observer,
    linear_pass,
    lower_bound,
    shifts_of,
)
from svm_cvx.certificate.constrained.feasible_point import (
    hard_margin_rows,
    onto_constraints,
    paid_within,
)
from svm_cvx.certificate.constrained.own_part import OwnPart, planes_below_loss
from svm_cvx.certificate.constrained.polyhedron import Enclosure
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import Array


def constrained_bounds(
    program: Program, answer: Answer, dual: DualPoint, tol: float, observe: Observer
) -> Bounds:
    """Take P at a feasible point near the answer. That never rests on its multipliers."""
    w = answer.weights
    found = linear_pass(program, answer, dual, observe)
    penalty = rounding.norm_factor(len(w)) * program.penalty.value(w)
    bounds = Bounds(
        lower=-math.inf,
        upper=math.inf,
        moved=math.inf,
        penalty=penalty,
        feasible_scale=found.sums.feasible_scale,
        margins=found.margins,
        observations=found.observations,
    )
    if not np.isfinite(np.append(w, answer.b)).all():
        return bounds
    hard, is_hard = hard_margin_rows(program, answer)

    if program.nonaffine_part:
        own = OwnPart(program, answer, float(penalty + found.sums.paid), hard)
        planes = planes_below_loss(program, answer, dual, shifts_of(program, answer))
        lower, stationary_w = own.lower(planes, tol)
        point, penalties = own.feasible() or (None, math.inf)
        bounds = replace(bounds, stationary_w=stationary_w, diagonal_shift=own.shift)
    else:
        lower = _lower_by_multipliers(program, dual, found)
        point = onto_constraints(program, answer, hard)
        longest = np.abs(point.middle[:-1]) + point.radii[:-1] if point else w
        penalties = float(rounding.norm_factor(len(w)) * program.penalty.value(longest))
    has_variables = bool(program.constraints and program.constraints.u)
    if point is None:
        return replace(bounds, lower=lower, displacement=math.inf if has_variables else 0.0)

    paid = paid_within(program, point, is_hard)
    size = float(penalty + abs(penalties - penalty) + paid)
    return replace(
        bounds,
        lower=lower,
        upper=penalties + paid + dual.sum_error * size,
        moved=float(np.linalg.norm(np.abs(point.middle[:-1] - w) + point.radii[:-1])),
        size=size if program.own_penalty is not None and size < math.inf else None,
        displacement=_displacement(program, answer, point) if has_variables else 0.0,
    )


def _lower_by_multipliers(program: Program, dual: DualPoint, found: LinearPass) -> float:
    """In D, v loses G' lambda, and the dual terms lose lambda.h."""
    constraints = program.constraints
    assert constraints is not None
    centre = program.rows.centre
    sizes = np.abs(dual.multipliers)
    v = found.v - on_centred_w(dual.multipliers @ constraints.G, centre)
    v_size = found.v_size + on_centred_w(sizes @ abs(constraints.G), -np.abs(centre))
    dual_terms = found.sums.dual - dual.multipliers @ constraints.h
    dual_terms -= dual.sum_error * (found.sums.dual_size + sizes @ np.abs(constraints.h))
    largest_v = rounding.largest_v(v, v_size, dual.sum_error)
    return float(lower_bound(program.penalty, dual_terms, largest_v))


def _displacement(program: Program, answer: Answer, point: Enclosure) -> float:
    """Measure how far the answer is from a (w, b) at which the auxiliary variables have values."""
    z = answer.point(program.rows.centre)
    w_sizes = np.maximum(program.units_near(z[:-1])[:-1], np.abs(z[:-1]))
    sizes = np.append(w_sizes, program.model.unit + abs(z[-1]))
    return float(np.abs((point.middle - z) / sizes).max())


def on_centred_w(on_z: Array, centre: Array) -> Array:
    """Turn coefficients of (w, b) into those of w, once the rows are centred."""
    return np.asarray(on_z[:-1] - on_z[-1] * centre)
