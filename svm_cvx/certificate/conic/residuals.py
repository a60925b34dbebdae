"""How far a point of a cone program is from each KKT condition."""

import math

import numpy as np

from svm_cvx.certificate.conic.lower import feasible_multipliers
from svm_cvx.core.cone_program import ConePoint, ConeProgram
from svm_cvx.core.cones import Cones, shortest_steps
from svm_cvx.data.arrays import TINY, Array

_FLAT = 1e-3  # of the objective over an unknown's unit, which is the size of a usual slope


def residuals(program: ConeProgram, point: ConePoint, units: Array) -> dict[str, float]:
    """Measure each KKT condition beside the size of its own terms. No bound rests on these."""
    x = point.x
    y = np.nan_to_num(point.y)
    size = abs(program.value(x))
    s = program.c - program.A @ x
    divisors = program.row_sizes(units)
    Px = program.P @ x
    slopes = np.abs(Px) + np.abs(program.q) + np.abs(y) @ program.magnitudes
    # Where no constraint binds, every multiplier is noise, and the objective must give their size.
    slopes += _FLAT * size / units
    moved = np.abs(feasible_multipliers(program, y, np.ones(len(x), bool)) - y) * divisors
    return {
        "stationarity": worst_ratio(np.abs(Px + program.q + y @ program.A), slopes),
        "primal_feasibility": breach_at(program, x, units),
        "dual_feasibility": worst_ratio(moved, np.abs(y * divisors).max(initial=0.0) + size),
        "complementarity": worst_ratio(np.abs(np.bincount(program.owners, y * s)).sum(), size),
    }


def breach_at(program: ConeProgram, x: Array, units: Array) -> float:
    """Return how far the slack is from its cones, as a share of its terms in these units."""
    s = (program.c - program.A @ x) / program.row_sizes(units)
    return worst_ratio(program.by_row(lambda own: _distances(own, s[own.rows])[:, None]), 1.0)


def _distances(cones: Cones, s: Array) -> Array:
    """Return the length of a move that takes each line of s into its cone."""
    if cones.needs is None:
        return np.asarray(np.where(cones.heads, np.maximum(-s, 0.0), np.abs(s))[:, 0])
    exact = np.zeros_like(s)
    is_inside = cones.contains(s, exact)
    if is_inside.all():
        return exact[:, 0]

    def suffices(steps: Array) -> Array:
        return cones.contains(s + steps[:, None] * cones.inward, exact)

    return np.where(is_inside, 0.0, shortest_steps(suffices, np.abs(s).max(axis=1) + TINY)[1])


def worst_ratio(parts: Array | float, wholes: Array | float) -> float:
    """Return the largest ratio. An error of zero is zero beside anything, and NaN is infinite."""
    largest = np.max(np.where(parts == 0, 0.0, np.divide(parts, wholes)), initial=0.0)
    return math.inf if math.isnan(largest) else float(largest)
