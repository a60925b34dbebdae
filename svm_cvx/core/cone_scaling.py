"""A cone program as a solver should get it: with every number near 1, and written in CVXPY.

A solver's tolerances are absolute. Nothing here is exact, and no bound rests on it.
"""

import math

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.cone_program import ConePoint, ConeProgram
from svm_cvx.core.conic import run_small
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix

_SWEEPS = 12  # of balancing rows against columns; the first few do nearly all of it
_MOST_BOOST = 1e8  # of the objective, for an optimum that may be zero


def balanced_units(program: ConeProgram, known: tuple[Array, Array] | None = None) -> Array:
    """Return a unit for each unknown in which the rows and the columns are alike in size.

    `known` has the numbers of any unknowns whose units are settled, and those units.
    """
    squares = _squares(program.A)
    in_rows = np.maximum(np.diff(squares.indptr) + (program.c != 0), 1)
    in_columns = np.bincount(squares.indices, minlength=len(program.q))
    units = np.ones(len(program.q))
    settled, given = known or ([], [])
    units[settled] = given
    for _ in range(_SWEEPS):
        sizes = _row_divisors(program, np.sqrt((squares @ units**2 + program.c**2) / in_rows))
        totals = sizes**-2 @ squares
        units = np.sqrt(np.divide(in_columns, totals, out=units**2, where=totals > 0))
        units[settled] = given
    return units


def units_at(program: ConeProgram, x: Array) -> Array:
    """Return a power of two near each unknown, or near its likes if it happens to be small."""
    units = balanced_units(program)
    sizes = np.abs(x) / units
    typical = np.mean(np.sqrt(sizes)) ** 2 if sizes.any() else 1.0  # which no outlier sets
    return np.asarray(2.0 ** np.round(np.log2(np.maximum(np.abs(x), typical * units))))


def row_sizes(program: ConeProgram, units: Array) -> Array:
    """Return the size of each row's terms, in as far as its cone allows them to differ."""
    return _row_divisors(program, np.sqrt(_squares(program.A) @ units**2 + program.c**2))


def _squares(A: Matrix) -> Matrix:
    return sp.csr_array((A.data**2, A.indices, A.indptr), A.shape)


def _row_divisors(program: ConeProgram, sizes: Array) -> Array:
    if not sizes.all():  # an empty row takes the size of its cone
        of_cones = np.bincount(program.owners, sizes)[program.owners]
        sizes = np.where(sizes > 0, sizes, np.where(of_cones > 0, of_cones, 1.0))
    return program.by_row(lambda cones: cones.scaling(sizes[cones.rows]))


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
        self._divisors = np.ones(len(program.c)) if units is None else row_sizes(program, units)
        in_units = sp.diags_array(self._units)
        P = sp.csr_array(in_units @ program.P @ in_units)
        q = self._units * program.q
        slopes = np.abs(q) + P.diagonal()
        self._unit = 1.0
        if units is not None and slopes.any():
            usual = float(np.median(slopes[slopes > 0]))
            self._unit = min(usual, max(size, usual / _MOST_BOOST))

        self._x = cp.Variable(len(q))
        A = arrays.scale_rows(sp.csr_array(program.A @ in_units), 1 / self._divisors)
        c = program.c / self._divisors
        constraints = []
        for cones in program.cones:
            rows = cones.rows.ravel()
            constraints.append(cones.constraint(c[rows] - A[rows] @ self._x))
        objective = q / self._unit @ self._x + self._half_square(P / self._unit, squares)
        self.problem = cp.Problem(cp.Minimize(objective), constraints)

    def point(self) -> ConePoint:
        """Return the point that a solver left in `problem`. A missing multiplier is NaN."""
        y = np.zeros(len(self._divisors))
        for cones, solved in zip(self._program.cones, self.problem.constraints, strict=True):
            y[cones.rows] = cones.multipliers(solved)
        return ConePoint(x=self._units * self._x.value, y=self._unit * y / self._divisors)

    def _half_square(self, P: Matrix, squares: bool) -> cp.Expression | float:
        curved = np.flatnonzero(P.diagonal())
        if not len(curved):
            return 0.0
        if squares:
            return cp.quad_form(self._x, cp.psd_wrap(P / 2))
        P = P[curved][:, curved]
        factor = P.sqrt() if P.nnz == len(curved) else np.linalg.cholesky(P.toarray()).T
        return cp.sum_squares(factor @ self._x[curved]) / 2


def proposal(
    program: ConeProgram, units: Array, *, size: float = math.inf, tol: float = 1e-10
) -> ConePoint | None:
    """Return what Clarabel finds for a helper program, if it finds any point."""
    scaled = Scaled(program, units, size=size)
    if run_small(scaled.problem, tol) not in cp.settings.SOLUTION_PRESENT:
        return None
    point = scaled.point()
    return point if np.isfinite(np.append(point.x, point.y)).all() else None
