"""The two bounds under G (w, b) <= h, with multipliers lambda, and with the user's other parts.

No formula gives R*(v) with nonlinear constraints, or with the user's penalty or variables. It is
then a small CVXPY program, in unknowns of size 1 since Clarabel's tolerances are absolute.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import Bounds, Observer, linear_pass, lower_bound
from svm_cvx.certificate.constrained import allowances
from svm_cvx.certificate.constrained.feasible_point import FeasiblePoint, feasible_point
from svm_cvx.certificate.constrained.proposals import auxiliary_units, longest_weight, usual_weight
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.core.answer import Answer
from svm_cvx.core.conic import run_small
from svm_cvx.core.constraints.rescaling import rescaled, rescaled_inside, variable_near
from svm_cvx.core.constraints.system import Auxiliary, Constraints
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data.arrays import Array

_TOLERANCES = (1e-10, 1e-9, 1e-8)  # the tightest at which Clarabel gives a result is used
_SMALL_ALLOWANCE = 1e-7  # of the objective; a larger one is worth another try in other units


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


@dataclass(frozen=True, kw_only=True)
class _Maximum:
    """`value` includes the allowance for the solver's tolerance and for rounding."""

    value: float
    allowance: float
    w: Array


@dataclass(frozen=True, kw_only=True)
class Conjugate:
    """The most that slopes.(w, b) - R(w) - the user's penalty can be, under general constraints."""

    program: Program
    slopes: Array  # v, and the imbalance of the signs
    v_error: Array
    imbalance_error: float
    planes: Array | None  # on (w, b, 1), each below the total loss
    near: FeasiblePoint

    def maximum(self) -> tuple[float, Array]:
        """Return that value, from above, and the w at which it is reached."""
        program = self.program
        near = self.near
        w, b, _ = self._constraints.split(near.z)
        if not 0 < near.size < math.inf or not np.isfinite(self.v_error).all():
            return math.inf, w
        known = self.slopes @ np.append(w, b) - program.penalty.value(w) - near.own_penalty
        best = _Maximum(value=math.inf, allowance=math.inf, w=w)
        # The maximum may lie far from the answer, so the second unit is that of the first result.
        for is_last_resort in (False, False, True):
            w_unit = usual_weight(program, best.w, near.size)
            if is_last_resort:
                w_unit = longest_weight(program, near.size)
            # A maximum that a known point beats is the solver's mistake.
            found = next((found for found in self._maxima(w_unit) if found.value >= known), best)
            best = found if found.allowance < best.allowance else best
            if best.allowance <= _SMALL_ALLOWANCE * near.size:
                break
        return best.value, best.w

    @property
    def _constraints(self) -> Constraints:
        constraints = self.program.centred_constraints
        assert constraints is not None
        return constraints

    def _maxima(self, w_unit: float) -> Iterator[_Maximum]:
        """Yield the maximum at each tolerance for which Clarabel gives a result."""
        penalty = self.program.penalty
        size = self.near.size
        v = self.slopes[:-1]
        imbalance = self.slopes[-1]
        w_near, b_near, u_near = self._constraints.split(self.near.z)
        b_unit = max(abs(b_near), 1.0)
        scaled_w = variable_near(np.abs(w_near) / w_unit)
        scaled_b = variable_near(np.array(1.0))
        w = w_unit * scaled_w
        b = b_unit * scaled_b
        u = self._auxiliary(w_unit, u_near)
        own_penalty = rescaled_inside(self._constraints.penalty_at(w, b, u))

        # The objective gets a unit of its own: beside P its slopes may be so small that the solver
        # would stop wherever it starts.
        own_rise = np.nan_to_num(abs(own_penalty.value - self.near.own_penalty), posinf=0.0)
        steepest = float(np.abs(v).max() + own_rise / w_unit) + penalty.l1 + penalty.l2 * w_unit
        unit = min(size, steepest * w_unit + abs(imbalance) * b_unit)
        objective = (v * w_unit / unit) @ scaled_w + imbalance * b_unit / unit * scaled_b
        objective -= own_penalty / unit
        if penalty.l2:
            objective -= penalty.l2 * w_unit**2 / (2 * unit) * cp.sum_squares(scaled_w)
        if penalty.l1:
            objective -= penalty.l1 * w_unit / unit * cp.norm1(scaled_w)

        program = cp.Problem(cp.Maximize(objective), self._region(w, b, u))
        for tol in _TOLERANCES:
            if (inaccuracy := _solve(program, tol)) is None:
                continue
            allowance = allowances.far_effect(penalty, inaccuracy * unit, w_unit, w.value, size)
            allowance += allowances.slope_effect(penalty, self.v_error, w.value, size)
            allowance += self.imbalance_error * max(abs(b.value), b_unit)
            value = program.solution.opt_val * unit + allowance
            yield _Maximum(value=value, allowance=allowance, w=w.value)

    def _auxiliary(self, w_unit: float, u_near: Auxiliary) -> list[cp.Expression]:
        natural = auxiliary_units(self._constraints, w_unit, self.near.size)
        largest = [float(np.abs(part.value).max()) for part in u_near]
        return self._constraints.auxiliary_in(list(map(max, natural, largest)))

    def _region(self, w: cp.Expression, b: cp.Expression, u: Auxiliary) -> list[cp.Constraint]:
        """Return the general constraints and, where needed, one that keeps the program bounded.

        That one is true of the optimum, with room to spare: its objective is at most P.
        """
        constraints = self._constraints
        placed = constraints.at(w, b, u)
        region = [placed[name] for name in constraints.general]
        if self.planes is not None or not self.program.penalty.l2:
            level = self.program.penalty.expression(w)
            if constraints.penalty is not None:
                level += constraints.penalty_at(w, b, u)
            if self.planes is not None:
                on_w = self.planes[:, :-2]
                on_b, constants = self.planes[:, -2:].T
                level += cp.pos(cp.max(on_w @ w + on_b * b + constants))
            region.append(level <= self.near.objective + self.near.size)
        return [rescaled(constraint)[0] for constraint in region]


def _solve(program: cp.Problem, tol: float) -> float | None:
    """Solve, and estimate how far the value may be off among points within a unit of the result.

    The gap and the residual are measured, since Clarabel's own tests grow lax where its unknowns
    are large. So a result that it calls inaccurate can be used too.
    """
    seen: list[Any] = []
    status = run_small(program, tol, inspect=lambda *given: seen.extend(given))
    if status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        return None
    data, result = seen
    x = np.array(result.x)
    residual = data["c"] + np.array(result.z) @ data["A"]
    if "P" in data:
        residual += data["P"] @ x
    # Its tolerance is relative to its own objective, which leaves out any constant.
    largest = max(abs(program.solution.opt_val), abs(result.obj_val))
    gap = abs(result.obj_val - result.obj_val_dual) + allowances.solver_gap(largest, tol)
    return float(gap + allowances.residual_effect(residual, x))
