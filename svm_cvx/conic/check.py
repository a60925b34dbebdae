"""The KKT conditions of a cone program, recomputed from a solver's point.

This is a check and not a proof. A point that is slightly infeasible bounds nothing, and in a
general program there is no way to repair it.

Each residual is the worse of two measures: beside the size of its own row or column, and by what
it is worth in the objective, to first order.
"""

import math
from dataclasses import dataclass

import numpy as np

from svm_cvx.conic.program import ConePoint, ConeProgram
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array

_FLAT = 1e-3  # of the objective over the largest unknown, which is the size of a usual slope


@dataclass(frozen=True, kw_only=True)
class Check:
    """The two objectives as the user's problem states them, and how well the conditions hold."""

    objective: float
    dual_objective: float
    relative_gap: float
    kkt: dict[str, float]

    @property
    def error(self) -> float:
        """The least tolerance at which the check passes."""
        return max(self.relative_gap, *self.kkt.values())


@np.errstate(all="ignore")
def check(program: ConeProgram, point: ConePoint) -> Check:
    """Measure stationarity, the feasibility of both points, complementarity and the gap."""
    x = point.x
    y = point.y
    A = program.A
    Px = program.P @ x
    value = x @ Px / 2 + program.q @ x
    dual_value = -x @ Px / 2 - program.c @ y
    objective = float(program.in_users_terms(point, value).opt_val)
    dual_objective = float(program.in_users_terms(point, dual_value).opt_val)
    size = max(abs(objective), abs(dual_objective))

    gradient = Px + program.q + y @ A
    # Where no constraint binds, every multiplier is noise, and the objective must give their size.
    least_slope = _FLAT * size / (_largest(x) or 1.0)
    column_sizes = arrays.column_maxima(A) * _largest(y) + np.abs(program.q) + np.abs(Px)
    column_sizes += least_slope
    row_sizes = arrays.column_maxima(A.T.tocsr()) * _largest(x) + np.abs(program.c)
    y_size = _largest(y) + least_slope
    cones = _by_cone(program, program.c - A @ x, y, row_sizes)

    def residual(errors: Array, sizes: Array | float, prices: Array) -> float:
        return max(_ratio(errors, sizes), _ratio(errors @ prices, size))

    return Check(
        objective=objective,
        dual_objective=dual_objective,
        relative_gap=_ratio(abs(value - dual_value), size),
        kkt={
            "stationarity": residual(np.abs(gradient), column_sizes, np.abs(x)),
            "primal_feasibility": residual(cones["distance"], cones["size"], cones["y"]),
            "dual_feasibility": residual(cones["dual_distance"], y_size, cones["s"]),
            "complementarity": _ratio(np.abs(cones["product"]).sum(), size),
        },
    )


def _by_cone(program: ConeProgram, s: Array, y: Array, row_sizes: Array) -> dict[str, Array]:
    """Return an entry for each cone. "s" and "y" are the lengths of its parts of those."""
    names = ("distance", "dual_distance", "size", "s", "y", "product")
    parts = [np.zeros((len(names), 0))]
    for cones, span in program.blocks():
        own_s, own_y, sizes = (v[span].reshape(cones.count, -1) for v in (s, y, row_sizes))
        measures = [
            cones.distances(own_s),
            cones.dual_distances(own_y),
            sizes.max(axis=1),
            np.linalg.norm(own_s, axis=1),
            np.linalg.norm(own_y, axis=1),
            (own_s * own_y).sum(axis=1),
        ]
        parts.append(np.array(measures))
    return dict(zip(names, np.hstack(parts), strict=True))


def _largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0))


def _ratio(parts: Array | float, wholes: Array | float) -> float:
    """Return the largest ratio. An error of zero is zero beside anything, and NaN is infinite."""
    largest = np.max(np.where(parts == 0, 0.0, np.divide(parts, wholes)), initial=0.0)
    return math.inf if math.isnan(largest) else float(largest)
