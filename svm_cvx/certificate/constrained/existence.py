"""Proof that linear conditions have a real solution near a given point.

No float may satisfy 3 w = 1, and a small residual shows nothing where rows are nearly parallel.
So residuals are exact rationals here, independent rows are solved to within their residual over
their least singular value, and rows that depend on others are eliminated exactly.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from scipy.linalg import qr, solve_triangular

from svm_cvx.certificate.constrained import allowances
from svm_cvx.data.arrays import Array

MAX_ENTRIES = 4_000_000  # of the dense matrix of the conditions

_DEPENDENT = 1e-10  # a row this close to the span of others is eliminated, not inverted
_INVOLVED = 1e-9  # smaller coefficients in a dependence are rounding, or wait for the next round
_ROUNDS = 5  # of elimination, and of finding the tight rows; each rarely needs more than two
_MAX_OPERATIONS = 300_000  # on rationals in one elimination, which is some seconds
_CHEAP_BITS = 1_000  # of a rational whose arithmetic takes no longer than Python's own overhead
_TIGHT = 1e-6  # a row with less room than this share of the step counts as binding
_RELAXED = 1e-9  # the share of the worst excess that is forgiven while choosing the step
_NNLS_STEPS = 30  # for each unknown; SciPy's 3 is too few on degenerate systems
_LARGEST_EXCESS = 1e300  # a larger rational may have no float


@dataclass(frozen=True, kw_only=True)
class Condition:
    """excess + coefficients . x <= 0 on an unknown step x, or = 0 for an equality."""

    coefficients: dict[int, Fraction]  # the nonzero ones, by unknown
    excess: Fraction
    equality: bool

    @property
    def holds_at_zero(self) -> bool:
        return self.excess == 0 if self.equality else self.excess <= 0

    def after(self, step: dict[int, Fraction]) -> "Condition":
        """Return the condition on a further step."""
        change = sum(value * step[j] for j, value in self.coefficients.items())
        return replace(self, excess=self.excess + change)

    def normalised(self) -> "Condition":
        """Return the same condition with a largest coefficient of size 1."""
        largest = max(map(abs, self.coefficients.values()))
        coefficients = {j: value / largest for j, value in self.coefficients.items()}
        return replace(self, coefficients=coefficients, excess=self.excess / largest)


def solution_near(conditions: list[Condition], unknowns: int) -> Array | None:
    """Return a short step and, below it, how far an exact solution may be from each entry."""
    rows = _with_unknowns(conditions)
    step = np.zeros(unknowns)
    radii = np.zeros(unknowns)
    if rows is None:
        return None
    if all(row.holds_at_zero for row in rows):
        return np.array([step, radii])
    columns = _columns(rows)
    if len(rows) * len(columns) > MAX_ENTRIES or _overflows(rows):
        return None
    A = _matrix(rows, columns)
    step[columns] = _shortest_step(A, rows)
    exact_step = {j: Fraction(step[j]) for j in columns}
    rows = [row.after(exact_step) for row in rows]

    excess = np.array([float(row.excess) for row in rows])
    tight = np.array([row.equality for row in rows]) | (excess >= -_TIGHT * np.abs(step).max())
    for _ in range(_ROUNDS):
        radius = distance_to_solution([row for row, kept in zip(rows, tight, strict=True) if kept])
        if radius is None:
            return None
        change = allowances.largest_change(radius * np.linalg.norm(A, axis=1))
        crossed = ~tight & (excess + change > 0)
        if not crossed.any():
            radii[columns] = radius
            return np.array([step, radii])
        tight |= crossed
    return None


def distance_to_solution(conditions: list[Condition]) -> float | None:
    """Bound the length of a step that meets every condition, by making them all binding."""
    rows = _with_unknowns(conditions)
    for _ in range(_ROUNDS):
        if rows is None:
            return None
        if all(row.holds_at_zero for row in rows):
            return 0.0
        columns = _columns(rows)
        if len(rows) * len(columns) > MAX_ENTRIES:
            return None
        A = _matrix(rows, columns)
        independent, involved, dependent = _dependence(A)
        if not len(dependent):
            return _residual_over_singular_value(A, rows)
        remainders = _eliminate([rows[i] for i in involved], [rows[i] for i in dependent])
        if remainders is None:
            return None
        # The remainders stand for their rows only where the independent ones are binding.
        rows = [replace(rows[i], equality=True) for i in independent]
        rows = _with_unknowns(rows + remainders)
    return None


def _dependence(A: Array) -> tuple[Array, Array, Array]:
    """Guess A's independent rows, those of them that make up the others, and those others."""
    R, order = qr(A.T, mode="r", pivoting=True)
    rank = int(np.count_nonzero(np.abs(R.diagonal()) > _DEPENDENT * abs(R[0, 0])))
    shares = solve_triangular(R[:rank, :rank], R[:rank, rank:])
    is_involved = np.abs(shares).max(axis=1, initial=0.0) > _INVOLVED
    return order[:rank], order[:rank][is_involved], order[rank:]


def _residual_over_singular_value(A: Array, rows: list[Condition]) -> float | None:
    least = allowances.least_singular_value(A)
    if not least > 0 or _overflows(rows):
        return None
    return allowances.longest_residual([row.excess for row in rows]) / least


def _overflows(rows: list[Condition]) -> bool:
    return max(abs(row.excess) for row in rows) > _LARGEST_EXCESS


def nonnegative_solution(A: Array, goal: Array) -> Array | None:
    """Return the x >= 0 that brings A x nearest to `goal`, or None if the search does not end."""
    from scipy.optimize import nnls

    try:
        return np.asarray(nnls(A, goal, maxiter=_NNLS_STEPS * A.shape[1])[0])
    except RuntimeError:
        return None


def _eliminate(basis: list[Condition], others: list[Condition]) -> list[Condition] | None:
    """Return what exact Gaussian elimination by the basis leaves of each other row."""
    pivots: list[tuple[int, Condition]] = []
    remainders = []
    operations = 0
    for number, row in enumerate(basis + others):
        coefficients = dict(row.coefficients)
        excess = row.excess
        for column, pivot in pivots:
            if multiple := coefficients.get(column, 0) / pivot.coefficients[column]:
                for j, value in pivot.coefficients.items():
                    coefficients[j] = coefficients.get(j, 0) - multiple * value
                excess -= multiple * pivot.excess
                operations += len(pivot.coefficients) * _cost_with(multiple)
        if operations > _MAX_OPERATIONS:
            return None
        left = {j: value for j, value in coefficients.items() if value}
        reduced = replace(row, coefficients=left, excess=excess)
        if number >= len(basis):
            remainders.append(reduced)
        elif left:
            pivots.append((max(left, key=lambda j: abs(left[j])), reduced))
    return remainders


def _cost_with(number: Fraction) -> int:
    """Count an operation on a long rational as several, since cancelling takes quadratic time."""
    return 1 + (number.denominator.bit_length() // _CHEAP_BITS) ** 2


def _shortest_step(A: Array, rows: list[Condition]) -> Array:
    """Estimate the shortest step, by Lawson and Hanson's least-distance programming."""
    excess = np.array([float(row.excess) for row in rows])
    twice = [i for i, row in enumerate(rows) if row.equality]
    A = np.vstack([A, -A[twice]])
    excess = np.append(excess, -excess[twice])
    worst = excess.max()
    if not worst > 0:  # it underflowed
        return np.zeros(A.shape[1])
    # A row with very much more room than that cannot bind, and would swamp the others.
    system = np.vstack([-A.T, np.maximum(excess, -worst / _RELAXED) / worst - _RELAXED])
    goal = np.eye(1, len(system), len(system) - 1)[0]
    weights = nonnegative_solution(system, goal)
    if weights is None:
        return np.zeros(A.shape[1])
    residual = system @ weights - goal
    if not residual[-1] < -_RELAXED:  # no short step exists, or rounding hides it
        return np.zeros(A.shape[1])
    return np.asarray(-worst * residual[:-1] / residual[-1])


def _with_unknowns(conditions: Iterable[Condition]) -> list[Condition] | None:
    """Return the conditions that a step can affect, or None if one of the others is broken."""
    rows = []
    for condition in conditions:
        if condition.coefficients:
            rows.append(condition.normalised())
        elif not condition.holds_at_zero:
            return None
    return rows


def _columns(rows: list[Condition]) -> list[int]:
    return sorted({j for row in rows for j in row.coefficients})


def _matrix(rows: list[Condition], columns: list[int]) -> Array:
    position = {j: k for k, j in enumerate(columns)}
    A = np.zeros((len(rows), len(columns)))
    for i, row in enumerate(rows):
        A[i, [position[j] for j in row.coefficients]] = list(map(float, row.coefficients.values()))
    return A
