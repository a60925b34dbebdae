"""The dual bound under constraints that are not affine. It rests on a small CVXPY solve."""

import math

import cvxpy as cp
import numpy as np

from svm_cvx.model.arrays import Array
from svm_cvx.model.instance import Instance
from svm_cvx.model.programs import run_small


def curved_conjugate(
    instance: Instance, v: Array, v_largest: Array, pull: float, near: Array, objective: float
) -> tuple[float, Array]:
    """Return the most that v.w + pull b - R(w) can be under the curved constraints, and where.

    `near` and `objective`, the answer's w and P, set the units in which the solver works.
    """
    constraints, penalty = instance.centred_constraints, instance.penalty
    if constraints is None or not 0 < objective < math.inf or not np.isfinite(v_largest).all():
        return math.inf, near
    length = max(float(np.abs(near).max()), 1e-3 * min(math.sqrt(objective), 1 / instance.size))
    w, b = length * cp.Variable(len(v)), cp.Variable()
    placed = constraints.at(w, b)
    limits = [placed[name] for name in constraints.curved]
    if not penalty.l2:
        limits.append(cp.norm1(w) <= 2 * objective)  # true of the optimum, and keeps this bounded
    program = cp.Problem(
        cp.Maximize((v @ w + pull * b - penalty.expression(w)) / objective), limits
    )
    for tol in (1e-10, 1e-9, 1e-8):
        if run_small(program, tol) == cp.OPTIMAL:
            allowance = 10 * tol * (1 + abs(program.value)) * objective
            rounding = (v_largest - np.abs(v)) @ np.abs(w.value)
            return float(program.value * objective + allowance + 2 * rounding), w.value
    return math.inf, near
