"""The linear systems of Newton-like steps, solved by factors or by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from svm_cvx.data.arrays import TINY, Array
from svm_cvx.solvers.entry import Settings

MAX_HESSIAN_COLUMNS = 2_000  # wider problems are solved by products with X
SMALL_HESSIAN = 200  # columns, up to which a Hessian costs less than Python's time for products

_BLOCKED_SPEED = 5  # a dense matrix product does this many times the multiplications of X @ w
_FIRST_RIDGE = 1e-14  # of the diagonal: a few dozen roundings
_RIDGE_GROWTH = 100  # so that seven tries reach the size of the diagonal itself


def hessian_passes(n: int, d: int, entries: float, is_sparse: bool) -> float:
    """Estimate the cost of forming and factoring the system, in products with X' X."""
    forming = entries**2 / n / 2 / (1 if is_sparse else _BLOCKED_SPEED)
    factoring = d**3 / 6 / _BLOCKED_SPEED
    return (forming + factoring) / max(2 * entries, 1)


class NormalEquations:
    """A positive definite system. Without an intercept, the last unknown is held at zero."""

    def __init__(self, matrix: Array, fit_intercept: bool) -> None:
        self._size = len(matrix) if fit_intercept else len(matrix) - 1
        self._cholesky = Cholesky(matrix[: self._size, : self._size])

    def solve(self, right: Array) -> Array:
        """Return the solution for one right-hand side."""
        solution = np.zeros(len(right))
        solution[: self._size] = self._cholesky.solve(right[: self._size])
        return solution


class RowEquations:
    """M u + sums' shifts = right and sums u = totals, for a positive definite M.

    Each row of `sums` goes with a variable that has no penalty, such as b, and those are the
    shifts.
    """

    def __init__(self, matrix: Array, sums: Array) -> None:
        self._cholesky = Cholesky(matrix)
        self._sums = sums
        self._from_shifts = self._cholesky.solve(sums.T).T if len(sums) else sums
        # Where the terms are too few to tell the shifts apart, this matrix is singular.
        pulls = self._from_shifts @ sums.T
        self._inverse = 1 / pulls if pulls.size <= 1 and pulls.all() else np.linalg.pinv(pulls)

    def solve(self, right: Array, totals: Any) -> tuple[Array, Array]:
        """Return u and the shifts."""
        u = self._cholesky.solve(right)
        shifts = self._inverse @ (self._sums @ u - totals)
        return u - shifts @ self._from_shifts, shifts


class Cholesky:
    """The factor of a matrix that is positive definite, but for rounding."""

    def __init__(self, matrix: Array) -> None:
        self._factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        ridge = _FIRST_RIDGE
        while failed and ridge < 1:
            lifted = matrix + np.diag(ridge * matrix.diagonal() + TINY)
            self._factor, failed = dpotrf(lifted, lower=True, clean=False)
            ridge *= _RIDGE_GROWTH

    def solve(self, right: Array) -> Array:
        """Return the solution for one right-hand side."""
        solution: Array = dpotrs(self._factor, right, lower=True)[0]
        return solution


def conjugate_gradients(
    times: Callable[[Array], Array],
    right: Array,
    *,
    precondition: Callable[[Array], Array],
    is_small: Callable[[Array], bool],
    most_steps: int,
    settings: Settings,
) -> tuple[Array, bool]:
    """Solve times(x) = right until the residual is small. Says too whether that was reached."""
    solution = np.zeros(len(right))
    residual = right.copy()
    direction = precondition(residual)
    square = residual @ direction
    for _ in range(most_steps):
        if settings.expired:
            break
        image = times(direction)
        curvature = direction @ image
        if not (square > 0 and curvature > 0):  # only rounding error is left
            break
        solution += square / curvature * direction
        residual -= square / curvature * image
        if is_small(residual):
            break
        preconditioned = precondition(residual)
        previous_square = square
        square = residual @ preconditioned
        direction = preconditioned + square / previous_square * direction
    return solution, is_small(residual)
