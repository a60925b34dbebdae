"""A Newton step under constraints, with any L1 term: a CVXPY problem in d + 1 unknowns.

This is the proximal Newton method of Lee, Sun and Saunders.
"""

import cvxpy as cp
import numpy as np

from svm_cvx.data.arrays import TINY, Array
from svm_cvx.forms.reading import multipliers_of
from svm_cvx.model.answer import Multipliers
from svm_cvx.model.constraints.rescaling import variable_near
from svm_cvx.model.instance import Instance
from svm_cvx.model.programs import run_small
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.native.kinks import (
    Quadratic,
    constraint_kinks,
    join_kinks,
    l1_kinks,
    solve_active_sets,
)

_DAMPING = 1e-9  # of the Hessian's diagonal, which makes it definite and hardly changes the step
_FLAT_DAMPING = 1e-12  # of the objective, for a weight that pure L1 leaves with no curvature at all
_EXACT = 1e-9  # multipliers that meet their own conditions to this share have the right active set


def proximal_step(
    instance: Instance,
    z: Array,
    gradient: Array,
    hessian: Array,
    settings: Settings,
    *,
    objective: float,
    exact: bool,
) -> tuple[Array, Multipliers]:
    """Minimise the quadratic model at z plus the L1 term, under the constraints.

    Returns the new z and the constraints' multipliers. With `exact`, both are refined to
    rounding error, and weights that should be zero are zero.
    """
    diagonal = hessian.diagonal()
    damping = _DAMPING * diagonal + _FLAT_DAMPING * (diagonal == 0) * objective
    moved, multipliers = _minimise_model(
        instance, z, gradient, hessian + np.diag(damping), objective, settings
    )
    if not exact or instance.nonlinear_constraints or settings.expired:
        return moved, multipliers
    if not instance.fit_intercept:
        damping[-1] = np.inf
    model = Quadratic(
        z=moved, gradient=gradient + hessian @ (moved - z), hessian=hessian, damping=damping
    )
    return _refine(instance, model, multipliers)


def _minimise_model(
    instance: Instance,
    z: Array,
    gradient: Array,
    hessian: Array,
    objective: float,
    settings: Settings,
) -> tuple[Array, Multipliers]:
    """Solve for the step in units where the objective and the Hessian's diagonal are 1."""
    units = np.sqrt(objective / hessian.diagonal())
    scaled = variable_near(np.zeros(len(z)))
    step = cp.multiply(units, scaled)
    w = z[:-1] + step[:-1]
    b = z[-1] + step[-1]

    change = (gradient * units / objective) @ scaled
    change += cp.quad_form(scaled, cp.psd_wrap(hessian * np.outer(units, units) / objective)) / 2
    if instance.penalty.l1:
        change += cp.norm1(instance.penalty.l1 / objective * w)
    constraints = instance.centred_constraints
    placed, divisors = constraints.rescaled_at(w, b) if constraints else ({}, {})
    fixed = [] if instance.fit_intercept else [scaled[-1] == 0]
    program = cp.Problem(cp.Minimize(change), [*placed.values(), *fixed])
    status = run_small(program, seconds=settings.seconds_left)
    if status not in cp.settings.SOLUTION_PRESENT:
        raise NoPointError(f"{status} in a Newton step")

    moved = z + step.value
    moved[-1] *= instance.fit_intercept
    found = multipliers_of(placed)
    return moved, {name: objective * value / divisors[name] for name, value in found.items()}


def _refine(
    instance: Instance, model: Quadratic, multipliers: Multipliers
) -> tuple[Array, Multipliers]:
    """Solve the model's active set exactly, or return its point if no set is consistent."""
    constraints = instance.centred_constraints
    penalty = instance.penalty
    diagonal = model.hessian.diagonal()
    column_scale = np.sqrt(np.maximum(diagonal, TINY) / diagonal[-1])
    v = -model.gradient
    parts = []
    if constraints:
        packed = constraints.pack(multipliers)
        parts.append(
            constraint_kinks(constraints, packed, column_scale, typical_alpha=diagonal[-1])
        )
        v = v - packed @ constraints.G
    if penalty.l1:
        is_zero = np.abs(diagonal * model.z + v)[:-1] < penalty.l1
        parts.append(l1_kinks(penalty, np.where(is_zero, 0.0, model.z[:-1]), v[:-1], column_scale))

    kinks = join_kinks(parts)
    for z, found in solve_active_sets(model, kinks):
        projected = np.clip(kinks.trial(z, found), kinks.low, kinks.high)
        if np.abs(projected - found).max(initial=0.0) <= _EXACT * np.abs(found).max(initial=0.0):
            return z, constraints.unpack(found[: len(constraints.h)]) if constraints else {}
    return model.z, multipliers
