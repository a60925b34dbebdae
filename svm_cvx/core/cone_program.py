"""The cone program, which is what CVXPY makes of any convex problem, and the way there and back.

    minimise  x'Px / 2 + q.x + constant   subject to  s = c - A x in the cones

The multipliers y of s lie in the dual cones.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core import cones as kinds
from svm_cvx.core.cones import Cones
from svm_cvx.core.conic import CLARABEL, as_solved
from svm_cvx.core.curvature import Curvature, curvature_of
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, powers_of_two
from svm_cvx.errors import InvalidProblemError

SMALLEST_SIZE = 1e-140  # no product of two such sizes underflows, even times EPS
_SWEEPS = 12  # of balancing rows against columns; the first few do nearly all of it
_MOST_SWEEPS = 300  # in which a unit can fall to the square of tiny given ones
_SETTLED = 0.95  # a further sweep in which every unit keeps this share is the last


@dataclass(frozen=True, kw_only=True)
class ConePoint:
    """The unknowns, and the multipliers of the cones."""

    x: Array
    y: Array


@dataclass(frozen=True, kw_only=True)
class ConeProgram:
    """Its matrices are compressed by rows, and store no zeros."""

    P: Matrix
    q: Array
    constant: float = 0.0
    A: Matrix
    c: Array
    cones: list[Cones]

    @cached_property
    def magnitudes(self) -> Matrix:
        return magnitudes_of(self.A)

    @cached_property
    def owners(self) -> Array:
        """Each row's cone, where the cones are numbered through all the kinds."""
        owners = np.zeros(len(self.c), int)
        first = 0
        for cones in self.cones:
            owners[cones.rows] = first + np.arange(len(cones.rows))[:, None]
            first += len(cones.rows)
        return owners

    @cached_property
    def is_equality(self) -> Array:
        return self.by_row(lambda cones: isinstance(cones, kinds.Zero)) > 0

    @cached_property
    def is_linear(self) -> Array:
        """Whether each row is an equality or an inequality on its own."""
        return self.by_row(lambda cones: cones.needs is None) > 0

    @property
    def needs(self) -> frozenset[str]:
        """The cones that a solver must have."""
        return frozenset(cones.needs for cones in self.cones if cones.needs)

    def by_row(self, of: Callable[[Cones], Any]) -> Array:
        """Gather what a function gives for each kind of cones: by entry, or by cone and entry."""
        values = np.zeros(len(self.c))
        for cones in self.cones:
            values[cones.rows] = of(cones)
        return values

    def whole_cones(self, marked: Array) -> Array:
        """Mark every row of each cone that has a marked row."""
        return np.asarray(np.bincount(self.owners, marked)[self.owners] > 0)

    def value(self, x: Array) -> float:
        """Return the objective. This is no proof, and has no allowance."""
        return float(x @ (self.P @ x) / 2 + self.q @ x + self.constant)

    @cached_property
    def balanced_units(self) -> Array:
        """A unit for each unknown, in which the rows and the columns are alike in size."""
        return self.units_beside([], [])

    def units_beside(self, settled: Any, given: Any) -> Array:
        """Return such units, where the unknowns with these numbers have the given ones."""
        in_rows = np.maximum(np.diff(self.A.indptr) + (self.c != 0), 1)
        in_columns = np.bincount(self.A.indices, minlength=len(self.q))
        # The others start from their usual size, unless they may be logarithms.
        is_exponential = self.by_row(lambda cones: isinstance(cones, kinds.Exponential))
        usual = np.median(given) if len(given) else 1.0
        units = np.where(is_exponential @ self.magnitudes > 0, 1.0, usual)
        units[settled] = given
        for sweep in range(_MOST_SWEEPS if len(settled) else _SWEEPS):
            before = units
            totals = self.row_sizes(units, in_rows) ** -2 @ self._squares
            units = np.sqrt(np.divide(in_columns, totals, out=units**2, where=totals > 0))
            units[settled] = given
            if sweep >= _SWEEPS:  # a chain of cones could go on raising its units for ever
                units = np.minimum(units, before)
                if (units > _SETTLED * before).all():
                    break
        return units

    def units_at(self, x: Array) -> Array:
        """Return a power of two near each unknown, or near its likes if it happens to be small."""
        sizes = np.abs(x) / self.balanced_units
        typical = np.mean(np.sqrt(sizes)) ** 2 if sizes.any() else 1.0  # which no outlier sets
        return powers_of_two(np.maximum(np.abs(x), typical * self.balanced_units))

    def row_sizes(self, units: Array, counts: Array | int = 1) -> Array:
        """Return the size of each row's terms, in as far as its cone allows them to differ."""
        sizes = self.term_sizes(units, counts)
        return self.by_row(lambda cones: cones.scaling(sizes[cones.rows]))

    def term_sizes(self, units: Array, counts: Array | int = 1) -> Array:
        """Return the size of each row's terms. An empty row takes the least in its cone."""
        sizes = np.sqrt((self._squares @ units**2 + self.c**2) / counts)
        if sizes.all():
            return np.asarray(sizes)
        least = np.full(len(sizes), np.inf)
        np.minimum.at(least, self.owners[sizes > 0], sizes[sizes > 0])
        least[least == np.inf] = 1.0
        return np.asarray(np.where(sizes > 0, sizes, least[self.owners]))

    @cached_property
    def _squares(self) -> Matrix:
        return arrays.with_entries(self.A, self.A.data**2)

    def of_rows(self, kept: Array) -> "ConeProgram":
        """Return the program with the marked rows alone, which make whole cones."""
        places = np.cumsum(kept) - 1
        cones = [own.among(kept[own.rows[:, 0]], places) for own in self.cones]
        rows = np.flatnonzero(kept)
        return replace(self, A=self.A[rows], c=self.c[rows], cones=_present(cones))

    def in_steps_from(self, x: Array, columns: Array) -> "ConeProgram":
        """Return the program for a step from x in these unknowns, with the cones it changes."""
        moved = ConeProgram(
            P=self.P[columns][:, columns],
            q=(self.q + self.P @ x)[columns],
            constant=self.value(x),
            A=self.A[:, columns],
            c=self.c - self.A @ x,
            cones=self.cones,
        )
        return moved.of_rows(self.whole_cones(np.diff(moved.A.indptr) > 0))

    def with_rows(
        self, A: Matrix, c: Array, kind: type[Cones] = kinds.NonNegative
    ) -> "ConeProgram":
        """Return the program with the further rows A x <= c, or A x = c."""
        added = kind(len(self.c) + np.arange(len(c))[:, None])
        matrix = sp.vstack([self.A, sp.csr_array(A)], format="csr")
        return replace(self, A=matrix, c=np.append(self.c, c), cones=_present([*self.cones, added]))

    def within(self, columns: Array, limits: Array) -> "ConeProgram":
        """Return the program in which these unknowns are at most so large in size."""
        chosen = sp.eye_array(len(self.q), format="csr")[columns]
        return self.with_rows(sp.vstack([chosen, -chosen]), np.tile(limits, 2))

    def with_unknowns(self, costs: Array, columns: Matrix = None) -> "ConeProgram":
        """Return the program with further unknowns, which have these costs and columns of A."""
        columns = sp.csr_array((len(self.c), len(costs)) if columns is None else columns)
        P = sp.block_diag([self.P, sp.csr_array((len(costs), len(costs)))], format="csr")
        A = sp.hstack([self.A, columns], format="csr")
        return replace(self, P=P, q=np.append(self.q, costs), A=A)

    def in_basis(self, T: Matrix) -> "ConeProgram":
        """Return the program in the unknowns z for which x = T z. Its entries are rounded."""
        return replace(self, P=sp.csr_array(T.T @ self.P @ T), q=self.q @ T, A=self.A @ T)

    def minimising(self, q: Array) -> "ConeProgram":
        """Return the program with this linear objective in the place of its own."""
        return replace(self, P=sp.csr_array((len(q), len(q))), q=q, constant=0.0)


def magnitudes_of(matrix: Matrix) -> Matrix:
    """Return the entries' sizes, raised so far that an error bound in them covers underflow."""
    return arrays.with_entries(matrix, np.maximum(np.abs(matrix.data), SMALLEST_SIZE))


def best_by_row(rows: Array, scores: Array) -> Array:
    """Return the place of each row's entry with the highest score, in the order of the rows."""
    order = np.lexsort((-scores, rows))
    return np.asarray(order[np.diff(rows[order], prepend=-1) > 0])


def _present(cones: Iterable[Cones]) -> list[Cones]:
    return [own for own in cones if len(own.rows)]


class Compiled:
    """A CVXPY problem as a cone program, which always minimises.

    Its matrices are those that Clarabel would get. So CVXPY cannot derive the faulty bounds on
    variables that it passes to some other solvers.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self.variables: list[cp.Variable] = problem.variables()
        self.sense = 1.0 if isinstance(problem.objective, cp.Minimize) else -1.0
        # A marker adds a row for each entry of a variable, which shows that entry's column.
        markers = [variable == 0 for variable in self.variables]
        marked = cp.Problem(problem.objective, [*problem.constraints, *markers])
        with warnings.catch_warnings():  # of exponents that CVXPY has exactly, in many cones
            warnings.filterwarnings("ignore", ".* is being approximated")
            data, self._chain, self._inverse = marked.get_problem_data(
                CLARABEL, ignore_dpp=True, solver_opts={}
            )
        A = sp.csr_array(data["A"])
        A.eliminate_zeros()
        q = np.asarray(data["c"], float)
        P = sp.csr_array(data.get("P", (len(q), len(q))))
        P = sp.csr_array((P + P.T) / 2)
        P.eliminate_zeros()

        numbers = np.arange(A.shape[0], dtype=float)
        at_zero = self._invert(np.zeros(len(q)), numbers, 0.0)
        rows = [np.ravel(at_zero.dual_vars[m.id], order="F").astype(int) for m in markers]
        self._entries = {v.id: A[own] for v, own in zip(self.variables, rows, strict=True)}
        self._markers = [marker.id for marker in markers]

        c = np.asarray(data["b"], float)
        constant = self.sense * float(at_zero.opt_val)
        is_open = c == np.inf  # as in x <= inf, which says nothing
        is_open[: data["dims"].zero] = is_open[data["dims"].zero + data["dims"].nonneg :] = False
        if not all(np.isfinite(part).all() for part in (A.data, c[~is_open], P.data, q, constant)):
            raise InvalidProblemError("The program holds NaN or infinity.")
        self.curvature: Curvature = curvature_of(P)
        cones = _cones_in(data["dims"])
        whole = ConeProgram(P=self.curvature.P, q=q, constant=constant, A=A, c=c, cones=cones)
        whole, self._rotation = _rotated(whole)
        self._kept = ~is_open
        self._kept[np.concatenate([np.zeros(0, int), *rows])] = False
        self.program = whole.of_rows(self._kept)

    def columns(self, *variables: cp.Variable) -> Array:
        """Return the unknowns that hold these variables' entries, column by column."""
        parts = [self._entries[variable.id].indices for variable in variables]
        return np.concatenate([np.zeros(0, int), *parts])

    def holding(self, values: Iterable[tuple[cp.Variable, Any]]) -> Array:
        """Return unknowns that hold these values of some variables, and are otherwise zero."""
        x = np.zeros(len(self.program.q))
        for variable, value in values:
            entries = self._entries[variable.id]
            flat = np.ravel(value.toarray() if sp.issparse(value) else value, order="F")
            x[entries.indices] = flat[np.diff(entries.indptr) > 0]
        return x

    def values(self, point: ConePoint) -> Any:
        """Return CVXPY's `Solution` of the problem: its variables' values, and its multipliers."""
        y = np.zeros(len(self._kept))
        y[self._kept] = point.y
        program = self.program
        found = self._invert(point.x, y @ self._rotation, program.value(point.x) - program.constant)
        for marker in self._markers:
            del found.dual_vars[marker]
        return found

    def _invert(self, x: Array, y: Array, value: float) -> Any:
        return self._chain.invert(as_solved(x, y, value), self._inverse)


def _cones_in(dimensions: Any) -> list[Cones]:
    """Return the cones of CVXPY's `ConeDims`, whose rows are in Clarabel's order."""
    end = 0

    def starts_of(sizes: Any) -> Array:
        nonlocal end
        ends = end + np.cumsum(sizes, dtype=int)
        end = ends[-1] if len(ends) else end
        return np.asarray(ends - np.asarray(sizes, int))[:, None]

    cones: list[Cones] = [kinds.Zero(starts_of(np.ones(dimensions.zero)))]
    cones.append(kinds.NonNegative(starts_of(np.ones(dimensions.nonneg))))
    sizes = np.array(dimensions.soc, int)
    starts = starts_of(sizes)
    cones += [kinds.SecondOrder(starts[sizes == size] + np.arange(size)) for size in set(sizes)]
    for side in dimensions.psd:
        size = side * (side + 1) // 2
        cones.append(kinds.Semidefinite(starts_of([size]) + np.arange(size)))
    cones.append(kinds.Exponential(starts_of(np.full(dimensions.exp, 3)) + np.arange(3)))
    rows = starts_of(np.full(len(dimensions.p3d), 3)) + np.arange(3)
    return _present([*cones, kinds.Power(rows, np.array(dimensions.p3d, float))])


def _rotated(program: ConeProgram) -> tuple[ConeProgram, Matrix]:
    """Undo CVXPY's way to write u v >= |z|^2, which is |(u - v, 2 z)| <= u + v.

    That hides a small u beside a large v. The sum and the difference of the first two rows are
    taken wherever they round nothing. Returns also the matrix that did so.
    """
    rotation = sp.eye_array(len(program.c), format="csr")
    if kinds.SecondOrder.needs not in program.needs:
        return program, rotation
    rows = sp.hstack([program.A, program.c[:, None]], format="csr")
    same = np.arange(len(program.c))
    cones = []
    for own in program.cones:
        if not isinstance(own, kinds.SecondOrder) or own.rows.shape[1] < 3:
            cones.append(own)
            continue
        first, second = rows[own.rows[:, 0]], rows[own.rows[:, 1]]
        mirrors = (np.diff(first.indptr) > 0) & (np.diff((abs(first) - abs(second)).indptr) == 0)
        chosen = own.rows[mirrors]
        cones += [own.among(~mirrors, same), kinds.Rotated(chosen)]
        u, v = chosen[:, :2].T
        changes = np.repeat([1.0, 1.0, -2.0], len(u))
        places = np.concatenate([u, v, v]), np.concatenate([v, u, v])
        rotation = rotation + sp.csr_array((changes, places), rotation.shape)
    A = sp.csr_array(rotation @ program.A)
    A.eliminate_zeros()
    return replace(program, A=A, c=rotation @ program.c, cones=_present(cones)), rotation
