"""A cone program as a solver should get it: with every number near 1, and written in CVXPY.

A solver's tolerances are absolute. Nothing here is exact, and no bound rests on it.
"""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.cone_program import ConePoint, ConeProgram
from svm_cvx.core.cones import Exponential
from svm_cvx.core.conic import run_small
from svm_cvx.data.arrays import Array, Matrix

_SMALL_Z = 1e-2  # of y, in an exponential cone; a solver copes with a z above that
_MOST_BOOST = 1e8  # of the objective, for an optimum that may be zero


def with_room(
    program: ConeProgram, point: ConePoint, units: Array, *, primal: float, dual: float
) -> tuple[ConeProgram, Array]:
    """Return a program whose optimum lies inside this one's cones, and what to add to its y.

    Near this point, the room in the cones and that in the dual cones cost the given amounts.
    """
    inward = program.by_row(lambda cones: cones.inward)
    sizes = program.row_sizes(units)
    s = program.c - program.A @ point.x
    in_s, in_y = inward * sizes, inward / sizes
    in_s *= primal / (abs(point.y @ in_s) or math.inf)
    in_y *= dual / max(abs(s @ in_y), 1.0)
    return replace(program, c=program.c - in_s, q=program.q + in_y @ program.A), in_y


class Scaled:
    """`problem` is the program in these units, or as it stands without any.

    `size` is that of the optimum, if it is known. A solver that takes no `squares` gets a cone.
    """

    def __init__(
        self,
        program: ConeProgram,
        units: Array | None,
        *,
        size: float = math.inf,
        squares: bool = True,
    ) -> None:
        self._program = program
        self._units = np.ones(len(program.q)) if units is None else units
        self._on_rows = sp.eye_array(len(program.c), format="csr")
        if units is not None:
            self._on_rows = _row_scaling(program, units)
            program = program.in_basis(sp.diags_array(units, format="csr"))
        P, q = program.P, program.q
        slopes = np.abs(q) + P.diagonal()
        self._unit = 1.0
        if units is not None and slopes.any():
            usual = float(np.median(slopes[slopes > 0]))
            self._unit = min(usual, max(size, usual / _MOST_BOOST))

        self._x = cp.Variable(len(q))
        A = self._on_rows @ program.A
        c = self._on_rows @ program.c
        constraints = []
        for cones in program.cones:
            rows = cones.rows.ravel()
            constraints.append(cones.constraint(c[rows] - A[rows] @ self._x))
        objective = q / self._unit @ self._x + self._half_square(P / self._unit, squares)
        self.problem = cp.Problem(cp.Minimize(objective), constraints)

    def point(self) -> ConePoint:
        """Return the point that a solver left in `problem`. A missing multiplier is NaN."""
        y = np.zeros(len(self._program.c))
        for cones, solved in zip(self._program.cones, self.problem.constraints, strict=True):
            y[cones.rows] = cones.multipliers(solved)
        return ConePoint(x=self._units * self._x.value, y=self._unit * (y @ self._on_rows))

    def _half_square(self, P: Matrix, squares: bool) -> cp.Expression | float:
        curved = np.flatnonzero(P.diagonal())
        if not len(curved):
            return 0.0
        if squares:
            return cp.quad_form(self._x, cp.psd_wrap(P / 2))
        P = P[curved][:, curved]
        factor = P.sqrt() if P.nnz == len(curved) else np.linalg.cholesky(P.toarray()).T
        return cp.sum_squares(factor @ self._x[curved]) / 2


def _row_scaling(program: ConeProgram, units: Array) -> Matrix:
    """Return a matrix that takes each cone onto itself, and makes its entries about 1."""
    scaling = sp.diags_array(1 / program.row_sizes(units), format="csr")
    for cones in program.cones:
        if isinstance(cones, Exponential):  # whose z grows by a factor k if x gains y ln(k)
            x, y, z = cones.rows.T
            sizes = program.term_sizes(units)
            k = np.maximum(_SMALL_Z * sizes[y] / sizes[z], 1.0)
            changes = np.append(np.log(k), k - 1), (np.append(x, z), np.append(y, z))
            scaling = scaling + sp.csr_array(changes, scaling.shape) @ scaling
    return scaling


def proposal(
    program: ConeProgram, units: Array, *, size: float = math.inf, tol: float = 1e-10
) -> ConePoint | None:
    """Return what Clarabel finds for a helper program, if it finds any point."""
    scaled = Scaled(program, units, size=size)
    if run_small(scaled.problem, tol) not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        return None
    point = scaled.point()
    return point if np.isfinite(np.append(point.x, point.y)).all() else None
