"""Farkas's witness that A z >= target has no solution: weights u >= 0 with u A = 0, u.target = 1.

Floats propose the weights. They count only once an exact witness is shown to lie beside them.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from statistics import median_low

import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.constrained.existence import (
    MAX_ENTRIES,
    Condition,
    distance_to_solution,
    nonnegative_solution,
)
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.centring import halves
from svm_cvx.runtime import clock

ExactRows = Callable[[Array], Array]  # gives rows of A by number, as an array of Fractions

_PLAUSIBLE = 1e-10  # a proposal with a larger relative residual is not worth exact arithmetic
_NOISE = (1e-9, 0.0)  # shares of the largest weight to drop, first as rounding, then none
_PROPOSALS = 4  # after the first has failed; each leaves out one more row
_COLLINEAR = 1e-12  # relative singular values below this come from rounding in the data
_HALF_MISSED = 0.5  # weights that miss u.target = 1 by this much propose nothing
_DENSE_WORK = 4  # times entries times rank: the multiplications of a least squares or an SVD
_RATIONAL_WORK = 30_000  # multiplications that take as long as the exact proof does for one entry
_SECONDS = (0.01, 1e9)  # the time limit for HiGHS should be neither zero nor infinite


def as_fractions(X: Matrix) -> Array:
    """Return the entries as the rational numbers that they are."""
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(arrays.dense(X)))


def find_witness(
    A: Matrix, target: Array, centre: Array, deadline: float, exact_rows: ExactRows | None = None
) -> Array | None:
    """Return proven weights, or None. A's last column goes with b, and the others with w.

    `centre` is an offset of those columns. `exact_rows` is needed where A itself is rounded. The
    deadline, on the clock of `clock.now`, limits the search on large problems.
    """
    centred = A
    if centre.any():
        centred = A - sp.csr_array(A[:, [-1]]) @ sp.csr_array([np.append(centre, 0.0)])
    for proposal in _proposals(A, centred, target, centre, deadline):
        for noise in _NOISE:
            weights = np.where(proposal > noise * proposal.max(), proposal, 0.0)
            support = np.flatnonzero(weights)
            rounded = _used(A[support])
            if _RATIONAL_WORK * math.prod(rounded.shape) > clock.work_until(deadline):
                return None
            rows = exact_rows(support) if exact_rows else as_fractions(rounded)
            if _is_near_exact(rows, target[support], weights[support]):
                return weights
    return None


def _proposals(
    A: Matrix, centred: Matrix, target: Array, centre: Array, deadline: float
) -> Iterator[Array]:
    """Yield the plain proposal, and then some that allow for what may have spoiled it."""
    first = _propose(centred, target, deadline)
    if first is None:
        return
    yield first
    if _DENSE_WORK * math.prod(A.shape) * min(A.shape) > clock.work_until(deadline):
        return

    if math.prod(A.shape) <= MAX_ENTRIES:
        extra = _rounding_columns(arrays.dense(A), arrays.dense(centred), centre)
        centred = arrays.with_columns(centred, extra)
    # Two rows that differ only in their last digits look like a witness, and can hide a true one.
    remaining = np.arange(len(target))
    for _ in range(_PROPOSALS):
        weights = _propose(centred[remaining], target[remaining], deadline)
        if weights is None:
            return
        yield np.bincount(remaining, weights, len(target))
        remaining = np.delete(remaining, weights.argmax())


def _propose(A: Matrix, target: Array, deadline: float) -> Array | None:
    """Solve for the weights in floating point."""
    from scipy.optimize import linprog

    if not (target > 0).any():
        return None
    system = arrays.with_columns(A, target)
    maxima = arrays.column_maxima(system)
    system = (system @ sp.diags_array(1 / np.where(maxima, maxima, 1.0))).T
    goal = np.append(np.zeros(A.shape[1]), 1.0)

    support = np.arange(len(target))
    if math.prod(system.shape) > MAX_ENTRIES:  # a sparse linear program narrows it down first
        options = {"time_limit": float(np.clip(deadline - clock.now(), *_SECONDS))}
        found = linprog(np.zeros(len(target)), A_eq=system, b_eq=goal, options=options)
        if found.x is None:
            return None
        support = np.flatnonzero(found.x > 0)
    system = system[:, support]
    equations = np.flatnonzero(abs(system).sum(axis=1) + goal)
    system = arrays.dense(system[equations])
    goal = goal[equations]
    if _DENSE_WORK * system.size * min(system.shape) > clock.work_until(deadline):
        return None

    weights = nonnegative_solution(system, goal)
    if weights is None:
        return None
    # One step of iterative refinement, on the weights that are not zero.
    kept = weights > 0
    system = system[:, kept]
    correction = np.linalg.lstsq(system, goal - system @ weights[kept])[0]
    weights = np.maximum(weights[kept] + correction, 0.0)
    if not np.abs(system @ weights - goal).max() < min(_PLAUSIBLE * weights.sum(), _HALF_MISSED):
        return None
    return np.bincount(support[kept], weights / maxima[-1], len(target))


def _is_near_exact(rows: Array, target: Array, weights: Array) -> bool:
    """Prove that exact weights differ from these by less than the smallest of them."""
    exact_weights = as_fractions(weights)
    exact_target = as_fractions(target)
    with_b = rows[rows[:, -1] != 0]
    if len(with_b):
        # Adding a multiple of b's equation to another changes no solution. It removes a column's
        # offset, and turns a standardised one-hot column back into mostly zeros.
        offsets = [median_low(column) for column in (with_b[:, :-1] / with_b[:, -1:]).T]
        rows = rows - np.outer(rows[:, -1], [*offsets, 0])
    equations = [_equation(column, column @ exact_weights) for column in rows.T]
    distance = distance_to_solution([*equations, _equation(exact_target, Fraction(0))])
    near = distance is not None and distance < weights.min()
    return bool(near and exact_target @ exact_weights > 0)


def _equation(column: Array, excess: Fraction) -> Condition:
    coefficients = {i: entry for i, entry in enumerate(column) if entry}
    return Condition(coefficients=coefficients, excess=excess, equality=True)


def _used(rows: Matrix) -> Matrix:
    """Leave out the columns in which sparse rows have nothing, except b's."""
    return rows[:, np.union1d(rows.indices, [rows.shape[1] - 1])] if sp.issparse(rows) else rows


def _rounding_columns(A: Array, centred: Array, centre: Array) -> Array:
    """Return what is left of each combination of columns that nearly vanishes.

    A column such as a total of others differs from their sum by rounding. An exact witness must
    cancel that difference too, which floats see only once it is a column of its own.
    """
    maxima = arrays.column_maxima(centred)
    maxima = np.where(maxima, maxima, 1.0)
    _, values, directions = np.linalg.svd(centred / maxima, full_matrices=False)
    combinations = directions[values < _COLLINEAR * values[0]] / maxima
    combinations[:, -1] -= combinations[:, :-1] @ centre
    # The sums are compensated, after Ogita, Rump and Oishi, since nearly every digit cancels.
    total = np.zeros((len(A), len(combinations)))
    lost = np.zeros_like(total)
    for column, factors in zip(A.T, combinations.T, strict=True):
        for term in (np.outer(p, q) for p in halves(column) for q in halves(factors)):
            rounded = total + term
            taken = rounded - total
            lost += (total - (rounded - taken)) + (term - taken)
            total = rounded
    return total + lost
