"""The cone program that CVXPY makes of a problem, and the way back from a point of it.

    minimise  x'Px / 2 + q.x   subject to  s = c - A x in the cones

Every solver is given this one program. So its point can be checked in one way, and CVXPY cannot
derive the faulty bounds on variables that it passes to some solvers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.conic.cones import Cones, cones_in
from svm_cvx.data.arrays import Array
from svm_cvx.model.programs import CLARABEL


@dataclass(frozen=True, kw_only=True)
class ConePoint:
    """The unknowns, and the multipliers of the cones."""

    x: Array
    y: Array


class ConeProgram:
    """With `quadratic` false, P is zero and any square has become a cone."""

    def __init__(self, problem: cp.Problem, *, quadratic: bool) -> None:
        unsolved = cp.Problem(problem.objective, problem.constraints)  # which has no cached state
        options = {"use_quad_obj": quadratic}
        data, self._chain, self._inverse = unsolved.get_problem_data(CLARABEL, solver_opts=options)
        self.q = np.asarray(data["c"], float)
        self.P = sp.csr_array(data.get("P", (len(self.q), len(self.q))))
        self.A = sp.csr_array(data["A"])
        self.c = np.asarray(data["b"], float)
        self._cones = cones_in(data["dims"])

        self._x = cp.Variable(len(self.q))
        objective = self.q @ self._x
        if self.P.nnz:
            objective += cp.quad_form(self._x, cp.psd_wrap(self.P / 2))
        constraints = [
            cones.constraint(self.c[span] - self.A[span] @ self._x) for cones, span in self.blocks()
        ]
        self.for_solver = cp.Problem(cp.Minimize(objective), constraints)

    def blocks(self) -> Iterator[tuple[Cones, slice]]:
        """Yield each run of cones, with its entries in s and y."""
        start = 0
        for cones in self._cones:
            span = slice(start, start + cones.count * cones.size)
            yield cones, span
            start = span.stop

    def solved_point(self) -> ConePoint:
        """Return the point that a solver left in `for_solver`. A missing multiplier is NaN."""
        pairs = zip(self._cones, self.for_solver.constraints, strict=True)
        parts = [cones.multipliers(solved).ravel() for cones, solved in pairs]
        return ConePoint(x=self._x.value, y=np.concatenate([np.zeros(0), *parts]).astype(float))

    def in_users_terms(self, point: ConePoint, value: float) -> Any:
        """Return CVXPY's `Solution` of the first problem, for a point with this objective here."""
        as_from_clarabel = SimpleNamespace(
            status="Solved", x=point.x, z=point.y, obj_val=value, solve_time=0.0, iterations=0
        )
        return self._chain.invert(as_from_clarabel, self._inverse)
