"""The lower bound: what the multipliers give, less what their residual can hide.

Take any point x0, and any y in the dual cones. With d = x - x0 and r = P x0 + q + A'y, every x has

    f(x) = L + r.d + excess(x),   where L = f(x0) - y.s(x0)  and  excess(x) = d'Pd / 2 + y.s(x)

No feasible x has a negative excess. Suppose that |r.d| is at most some rho wherever the excess is
at most H, and that rho < H. Further out, the excess grows at least as fast as r.d can. So no
feasible x has f(x) < L - rho. reach.py finds rho, and docs/certificate.md has the whole argument.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from svm_cvx.certificate.conic import rounding
from svm_cvx.certificate.conic.idle import idle_unknowns
from svm_cvx.certificate.conic.peeling import peel
from svm_cvx.certificate.conic.reach import Region
from svm_cvx.core.cone_program import ConePoint, ConeProgram
from svm_cvx.core.cones import Cones, shortest_steps
from svm_cvx.core.curvature import Curvature
from svm_cvx.data.arrays import TINY, Array

_LEVELS = (1.0, 1e3, 1e6, 1e9)  # of the gap that is asked for; a rough point needs a higher H
_NOISE = 1e-7  # of the largest multiplier, with each in the units of its row
_GOOD_ENOUGH = 0.05  # of H; a smaller rho is not worth another try


@np.errstate(all="ignore")
def lower_bound(
    program: ConeProgram,
    curvature: Curvature,
    point: ConePoint,
    *,
    units: Array,
    gap: float,
    slope_errors: Array | None = None,
) -> float:
    """Bound the optimum from below, aiming to lose less than `gap` to the residual.

    With `slope_errors`, the bound holds for any objective within slope_errors.|x| of this one.
    """
    x = point.x
    slope_errors = np.zeros(len(x)) if slope_errors is None else slope_errors
    has_cost = (program.q != 0) | (curvature.floor > 0) | (slope_errors > 0)
    if not has_cost.any():
        return program.constant
    y = feasible_multipliers(program, point.y, has_cost)
    point = replace(point, y=y)
    bound = _bound(program, curvature, point, units, gap, slope_errors)
    if program.value(x) - bound <= gap:
        return bound
    # The optima may run off along a line that only loose cones feel. Without those, it is idle.
    may_be_idle = (curvature.floor == 0) & (slope_errors == 0)
    kept = binding_rows(program, point, units)
    kept |= ~program.whole_cones(program.magnitudes @ may_be_idle > 0)
    if kept.all():
        return bound
    point = replace(point, y=y[kept])
    return max(bound, _bound(program.of_rows(kept), curvature, point, units, gap, slope_errors))


def binding_rows(program: ConeProgram, point: ConePoint, units: Array) -> Array:
    """Mark the cones whose multipliers are more than a solver's noise."""
    worth = np.abs(point.y) * program.row_sizes(units)
    return program.whole_cones(worth > _NOISE * worth.max(initial=0.0))


def _bound(
    program: ConeProgram,
    curvature: Curvature,
    point: ConePoint,
    units: Array,
    gap: float,
    slope_errors: Array,
) -> float:
    x, y = point.x, point.y
    nothing = np.zeros(len(x))
    s, s_errors = rounding.slack(program, x, nothing)
    value, value_error = rounding.objective(program, x, nothing)
    paid, paid_error = rounding.product(y, s, s_errors)
    gradient, residual, errors = rounding.gradients(program, point)
    region = Region(
        program=program,
        curvature=curvature,
        y=y,
        depths=program.by_row(lambda cones: _depths(cones, y[cones.rows])[:, None]),
        s=s,
        s_errors=s_errors,
        paid=abs(paid) + paid_error,
        gradient=gradient,
        residual=residual,
        errors=errors + slope_errors,
        is_exact=slope_errors == 0,
        units=units,
        idle=cache(lambda columns: idle_unknowns(program, np.array(columns, int))),
    )
    hidden = _most_hidden(region, gap)
    lost = value_error + paid_error + slope_errors @ np.abs(x) + hidden
    return float(np.fmax(value - paid - rounding.raised(lost, len(x)), -np.inf))


def feasible_multipliers(program: ConeProgram, y: Array, has_cost: Array | None = None) -> Array:
    """Move y into the dual cones. Where that fails, zero will do.

    A cone that some unknowns can satisfy at no cost gets zero too, since those can go anywhere.
    """
    if has_cost is None:
        has_cost = (program.q != 0) | (program.P.diagonal() != 0)
    matters = np.isfinite(y)
    if not has_cost.all():
        matters &= peel(program, 1.0 * ~has_cost, np.zeros(len(y), bool))[1]
    y = np.where(matters, y, 0.0)
    return program.by_row(lambda cones: _in_dual(cones, y[cones.rows]))


def _in_dual(cones: Cones, y: Array) -> Array:
    if cones.needs is None:
        return np.asarray(np.where(cones.heads, np.maximum(y, 0.0), y))
    exact = np.zeros_like(y)
    is_inside = cones.dual_contains(y, exact)
    if is_inside.all():
        return y

    def moved(steps: Array) -> Array:
        return np.asarray(y + steps[:, None] * cones.inward)

    sizes = np.abs(y).max(axis=1) + TINY
    _, steps = shortest_steps(lambda steps: cones.dual_contains(moved(steps), exact), sizes)
    return np.where(steps[:, None] < np.inf, moved(np.where(is_inside, 0.0, steps)), 0.0)


def _depths(cones: Cones, y: Array) -> Array:
    """Return how far y can move against the inward direction and stay in its dual cone."""
    if cones.needs is None:
        return np.zeros(len(y))

    def leaves(steps: Array) -> Array:
        """Each cone's test has room for this one rounding."""
        return ~cones.dual_contains(y - steps[:, None] * cones.inward, np.zeros_like(y))

    return shortest_steps(leaves, np.abs(y).max(axis=1) + TINY)[0]


def _most_hidden(region: Region, gap: float) -> float:
    """Return rho, for the lowest H at which it is below H."""
    for level in gap * np.array(_LEVELS):
        least = np.inf
        for hidden in region.bounds_on_residual(level):
            least = np.fmin(least, hidden)
            if least <= _GOOD_ENOUGH * level:
                break
        if least < level:
            return float(least)
    return np.inf
