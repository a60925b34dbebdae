"""A Newton step with the user's constraints or penalty: a CVXPY problem with no rows of X.

This is the proximal Newton method of Lee, Sun and Saunders.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from svm_cvx.core.answer import Multipliers
from svm_cvx.core.conic import run_small
from svm_cvx.core.constraints.rescaling import rescaled_inside, variable_near
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import TINY, Array
from svm_cvx.forms.reading import multipliers_of
from svm_cvx.solvers.active_set import (
    Quadratic,
    constraint_kinks,
    join_kinks,
    l1_kinks,
    solve_active_sets,
)
from svm_cvx.solvers.entry import NoPointError, Settings

_DAMPING = 1e-9  # of the Hessian's diagonal, which makes it definite and hardly changes the step
_FLAT_DAMPING = 1e-12  # of the objective, for a weight that pure L1 leaves with no curvature at all
_EXACT = 1e-9  # multipliers that meet their own conditions to this share have the right active set


@dataclass(frozen=True, kw_only=True)
class Step:
    """Where a step ends, with the constraints' multipliers and the user's penalty there."""

    z: Array
    multipliers: Multipliers
    own_penalty: float = 0.0


def proximal_step(
    program: Program,
    z: Array,
    gradient: Array,
    hessian: Array,
    settings: Settings,
    *,
    objective: float,
    exact: bool,
) -> Step:
    """Minimise the quadratic model at z plus L1 and the user's penalty, under the constraints.

    With `exact`, a step among affine constraints is refined to rounding error, and weights that
    should be zero are zero.
    """
    diagonal = hessian.diagonal()
    damping = _DAMPING * diagonal + _FLAT_DAMPING * (diagonal == 0) * objective
    step = _minimise_model(program, z, gradient, hessian + np.diag(damping), objective, settings)
    if not exact or program.nonaffine_part or settings.expired:
        return step
    if not program.fit_intercept:
        damping[-1] = np.inf
    model = Quadratic(
        z=step.z, gradient=gradient + hessian @ (step.z - z), hessian=hessian, damping=damping
    )
    refined, multipliers = _refine(program, model, step.multipliers)
    return Step(z=refined, multipliers=multipliers)


def _minimise_model(
    program: Program,
    z: Array,
    gradient: Array,
    hessian: Array,
    objective: float,
    settings: Settings,
) -> Step:
    """Solve for the step in units where the objective and the Hessian's diagonal are 1."""
    units = np.sqrt(objective / hessian.diagonal())
    scaled = variable_near(np.zeros(len(z)))
    step = cp.multiply(units, scaled)
    w = z[:-1] + step[:-1]
    b = z[-1] + step[-1]

    change = (gradient * units / objective) @ scaled
    change += cp.quad_form(scaled, cp.psd_wrap(hessian * np.outer(units, units) / objective)) / 2
    if program.penalty.l1:
        change += cp.norm1(program.penalty.l1 / objective * w)
    constraints = program.centred_constraints
    assert constraints is not None
    u = constraints.auxiliary_in(constraints.auxiliary_units(w.value, float(b.value), objective))
    placed, divisors = constraints.rescaled_at(w, b, u)
    smooth_and_l1 = change
    if constraints.penalty is not None:
        change = change + rescaled_inside(constraints.penalty_at(w, b, u)) / objective
    fixed = [] if program.fit_intercept else [scaled[-1] == 0]
    quadratic = cp.Problem(cp.Minimize(change), [*placed.values(), *fixed])
    status = run_small(quadratic, seconds=settings.seconds_left)
    if status not in cp.settings.SOLUTION_PRESENT:
        raise NoPointError(f"{status} in a Newton step")

    moved = z + step.value
    moved[-1] *= program.fit_intercept
    found = multipliers_of(placed)
    multipliers = {name: objective * value / divisors[name] for name, value in found.items()}
    if constraints.penalty is None:
        return Step(z=moved, multipliers=multipliers)
    # The solver's own value, since its point may lie just outside the penalty's domain.
    own_penalty = objective * float(quadratic.solution.opt_val - smooth_and_l1.value)
    return Step(z=moved, multipliers=multipliers, own_penalty=own_penalty)


def _refine(
    program: Program, model: Quadratic, multipliers: Multipliers
) -> tuple[Array, Multipliers]:
    """Solve the model's active set exactly, or return its point if no set is consistent."""
    constraints = program.centred_constraints
    penalty = program.penalty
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
    for z, found in solve_active_sets(model, kinks, kinks.A @ model.z):
        projected = np.clip(kinks.trial(kinks.A @ z, found), kinks.low, kinks.high)
        if np.abs(projected - found).max(initial=0.0) <= _EXACT * np.abs(found).max(initial=0.0):
            return z, constraints.unpack(found[: len(constraints.h)]) if constraints else {}
    return model.z, multipliers
