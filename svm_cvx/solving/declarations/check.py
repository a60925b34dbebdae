"""The cone program that CVXPY makes of a problem, and its KKT conditions at a solver's point.

    minimise  x'Px / 2 + q.x   subject to  s = c - A x in the cones

Every solver is given this one program. So its point can be checked in one way, and CVXPY cannot
derive the faulty bounds on variables that it passes to some solvers.

This is a check and not a proof. A point that is slightly infeasible bounds nothing, and in a
general program there is no way to repair it.

Each residual is the worse of two measures: beside the size of its own row or column, and by what
it is worth in the objective, to first order.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.conic import CLARABEL
from svm_cvx.core.solution import Certificate, Residuals
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array

_FLAT = 1e-3  # of the objective over the largest unknown, which is the size of a usual slope


class Cones(ABC):
    """`count` cones with `size` entries each, which follow one another in the slack s."""

    def __init__(self, count: int, size: int) -> None:
        self.count = count
        self.size = size

    @abstractmethod
    def constraint(self, s: cp.Expression) -> cp.Constraint:
        """State that the flat vector s lies in these cones."""

    def multipliers(self, solved: cp.Constraint) -> Array:
        """Return that constraint's multipliers, one cone to a row."""
        parts = solved.dual_value if isinstance(solved.dual_value, list) else [solved.dual_value]
        return np.hstack([np.reshape(part, (self.count, -1)) for part in parts])

    @abstractmethod
    def distances(self, s: Array) -> Array:
        """Return how far each row is from its cone, at most: the length of a move into it."""

    def dual_distances(self, y: Array) -> Array:
        """Return how far each row is from the dual cone, which is often the cone itself."""
        return self.distances(y)


class Zero(Cones):
    """s = 0, whose multipliers are free."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return -s == 0

    def distances(self, s: Array) -> Array:
        return np.asarray(np.abs(s[:, 0]))

    def dual_distances(self, y: Array) -> Array:
        return np.zeros(len(y))


class NonNegative(Cones):
    """s >= 0."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return s >= 0

    def distances(self, s: Array) -> Array:
        return np.asarray(np.maximum(-s[:, 0], 0.0))


class SecondOrder(Cones):
    """The first entry is at least the length of the others."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        rows = cp.reshape(s, (self.count, self.size), order="C")
        return cp.SOC(rows[:, 0], rows[:, 1:], axis=1)

    def distances(self, s: Array) -> Array:
        return np.asarray(np.maximum(np.linalg.norm(s[:, 1:], axis=1) - s[:, 0], 0.0))


class Semidefinite(Cones):
    """One matrix, as its triangle with the entries off the diagonal times the root of 2."""

    def __init__(self, side: int) -> None:
        super().__init__(1, side * (side + 1) // 2)
        self._shape = (side, side)
        rows, columns = np.tril_indices(side)
        weights = np.tile(np.where(rows == columns, 1 / 2, 1 / math.sqrt(2)), 2)
        places = np.append(rows * side + columns, columns * side + rows)
        entries = np.tile(np.arange(self.size), 2)
        self._to_matrix = sp.csr_array((weights, (places, entries)), (side**2, self.size))

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.reshape(self._to_matrix @ s, self._shape, order="C") >> 0

    def multipliers(self, solved: cp.Constraint) -> Array:
        return np.atleast_2d(np.ravel(solved.dual_value) @ self._to_matrix)

    def distances(self, s: Array) -> Array:
        eigenvalues = np.linalg.eigvalsh((self._to_matrix @ s[0]).reshape(self._shape))
        return np.atleast_1d(np.linalg.norm(np.minimum(eigenvalues, 0.0)))


class Exponential(Cones):
    """y exp(x / y) <= z."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.ExpCone(s[0::3], s[1::3], s[2::3])

    @np.errstate(all="ignore")
    def distances(self, s: Array) -> Array:
        x, y, z = s.T
        raising_z = np.where(y > 0, y * np.exp(x / y) - z, np.inf)
        lowering_x = np.where((y > 0) & (z > 0), x - y * np.log(z / y), np.inf)
        onto_face = np.maximum(x, 0.0) + np.abs(y) + np.maximum(-z, 0.0)  # where y is 0
        return np.asarray(np.maximum(np.min([raising_z, lowering_x, onto_face], axis=0), 0.0))

    def dual_distances(self, y: Array) -> Array:
        u, v, w = y.T
        return self.distances(np.column_stack([u - v, -u, w]))


class Power(Cones):
    """The product of the two bases to their powers is at least the size of the last entry."""

    def __init__(self, first_powers: Array) -> None:
        super().__init__(len(first_powers), 3)
        self._powers = np.column_stack([first_powers, 1 - first_powers])

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.PowCone3D(s[0::3], s[1::3], s[2::3], self._powers[:, 0])

    def distances(self, s: Array) -> Array:
        bases = np.maximum(s[:, :-1], 0.0)
        excess = np.abs(s[:, -1]) - np.prod(bases**self._powers, axis=1)
        return np.asarray((bases - s[:, :-1]).sum(axis=1) + np.maximum(excess, 0.0))

    def dual_distances(self, y: Array) -> Array:
        return self.distances(np.column_stack([y[:, :-1] / self._powers, y[:, -1]]))


def cones_in(dimensions: Any) -> list[Cones]:
    """Return the cones of CVXPY's `ConeDims`, in Clarabel's order."""
    cones: list[Cones] = [Zero(dimensions.zero, 1), NonNegative(dimensions.nonneg, 1)]
    cones += [SecondOrder(len(list(run)), size) for size, run in itertools.groupby(dimensions.soc)]
    cones += [Semidefinite(side) for side in dimensions.psd]
    cones.append(Exponential(dimensions.exp, 3))
    cones.append(Power(np.array(dimensions.p3d, float)))
    return [part for part in cones if part.count]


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


def conclude_check(check: Check, tol: float) -> Certificate:
    """Return the report on a declaration's KKT conditions, which never holds as a proof."""
    return Certificate(
        primal_objective=check.objective,
        dual_objective=check.dual_objective,
        relative_gap=check.relative_gap,
        holds=False,
        kkt=Residuals(check.kkt),
        w_distance_bound=math.inf,
        independent=False,
        tol=tol,
        worst_rows=(),
        _check_passes=check.error <= tol,
    )
