"""Small CVXPY programs that propose where a feasible point may be. No bound rests on their word.

They are written in unknowns of size 1 around the answer, since Clarabel's tolerances are absolute.
"""

import math

import cvxpy as cp
import numpy as np

from svm_cvx.core.conic import run_small
from svm_cvx.core.constraints.auxiliary import TYPICAL_B, flattened, typical
from svm_cvx.core.constraints.rescaling import rescaled, rescaled_inside, variable_near
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.core.constraints.violations import excess_of
from svm_cvx.core.program import Program
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array

_BOX = 2.0  # units within which an interior point is sought; this takes in w = 0
_LEAST_SHARE = 1e-3  # of the natural size of w, to stand in where the answer's w is all but zero
# By how many units (w, b) may miss the points at which the auxiliary variables have any values.
_LEEWAYS = (0.0, 1e-7, 1e-4)


def longest_weight(program: Program, size: float) -> float:
    """Return about the largest weight that the penalty allows, at an objective of this size."""
    return math.sqrt(size) if program.penalty.l2 else size


def usual_weight(program: Program, w: Array, size: float) -> float:
    """Return the size of the weights near w, which is never zero."""
    natural = min(longest_weight(program, size), 1 / program.row_length)
    return max(float(np.abs(w).max()), _LEAST_SHARE * natural)


def auxiliary_units(constraints: Constraints, weight: float, size: float) -> list[float]:
    """Return the size of each auxiliary variable, where the weights have this one."""
    w = weight * typical(constraints.w.shape, np.random.default_rng(0))
    return constraints.auxiliary_units(w, TYPICAL_B, size)


def best_auxiliary(program: Program, z: Array, size: float) -> tuple[Array, Array] | None:
    """Propose the u with the least penalty at a centred z = (w, b), and a unit for each entry."""
    constraints = program.centred_constraints
    assert constraints is not None
    if not constraints.u:
        return np.zeros(0), np.zeros(0)
    size = size if 0 < size < math.inf else 1.0
    units = auxiliary_units(constraints, usual_weight(program, z[:-1], size), size)
    u = constraints.auxiliary_in(units)
    holders = [part for part in constraints.named.values() if constraints.has_auxiliary(part)]

    for leeway in _LEEWAYS:
        moved = cp.Constant(z)
        price = 0.0
        region = []
        if leeway:
            step = variable_near(np.zeros(len(z)))
            moved += cp.multiply(leeway * _step_units(program.units_near(z[:-1]), z), step)
            price = cp.norm_inf(step)  # so that no more of the leeway is used than is needed
            region = [price <= 1]
        point = (moved[:-1], moved[-1], u)
        region += [rescaled(part)[0] for part in constraints.placed(holders, *point)]
        objective = rescaled_inside(constraints.penalty_at(*point)) / size + price
        if _solves(cp.Problem(cp.Minimize(objective), region), accurately=not leeway):
            values = flattened(part.value for part in u)
            return values, np.maximum(constraints.by_entry(units), np.abs(values))
    return None


def interior_point(
    constraints: Constraints, z: Array, rows: AffineRows, centre: Array, units: Array
) -> Array | None:
    """Propose a (w, u, b) near z that meets the rows, and lies deep in the other constraints."""
    units = _step_units(units, z)
    step = variable_near(np.zeros(len(z)))
    depth = cp.Variable()
    w_and_u = cp.multiply(units[:-1], step[:-1])
    change = cp.hstack([w_and_u, units[-1] * step[-1] - centre @ w_and_u])

    conditions = constraints.nonlinear_conditions
    if not units[0]:  # only u may move, which cannot deepen the others
        conditions = [part for part in conditions if constraints.has_auxiliary(part)]
    placed = constraints.placed(conditions, *constraints.split(z + change))
    region = [excess_of(rescaled(part)[0]) + depth <= 0 for part in placed]
    region += [step <= _BOX, step >= -_BOX, depth <= 1]
    if len(rows.h):
        lengths = abs(rows.G) @ np.append(units[:-1], 1 + np.abs(centre) @ units[:-1])
        shrink = 1 / np.where(lengths > 0, lengths, 1.0)
        excess = arrays.scale_rows(rows.G, shrink) @ change + shrink * (rows.G @ z - rows.h)
        if rows.equality.any():
            region.append(excess[rows.equality] == 0)
        if not rows.equality.all():
            region.append(excess[~rows.equality] <= 0)
    if not _solves(cp.Problem(cp.Maximize(depth), region)):
        return None
    return np.asarray(z + change.value)


def _step_units(units: Array, z: Array) -> Array:
    """Let each entry but b move by its own size, if it may move at all and that is more."""
    return np.append(np.maximum(units[:-1], np.abs(z[:-1])) * (units[:-1] > 0), units[-1])


def _solves(program: cp.Problem, *, accurately: bool = False) -> bool:
    if not _constants_are_in_domain(program):
        return False
    status = run_small(program)
    return status == cp.OPTIMAL if accurately else status in cp.settings.SOLUTION_PRESENT


@np.errstate(all="ignore")
def _constants_are_in_domain(program: cp.Problem) -> bool:
    """Say whether every part without an unknown has a finite value. CVXPY refuses any other."""

    def is_finite(part: cp.Expression) -> bool:
        if part.variables():
            return all(map(is_finite, part.args))
        return bool(np.isfinite(arrays.dense(part.value)).all())

    return all(
        is_finite(arg) for part in [program.objective, *program.constraints] for arg in part.args
    )
