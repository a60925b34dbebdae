"""The allowances that constraints need. docs/rounding.md derives each function."""

from fractions import Fraction
from typing import Any

import numpy as np
from scipy.linalg import svdvals

from svm_cvx.core.losses import Penalty
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix

_NONLINEAR_ROUNDINGS = 16  # in CVXPY's value of a nonlinear constraint; an estimate
_GAP_UNDERSTATED = 10.0  # Clarabel's measure of its gap is looser than the true one by less
_CONE_TEST_ERROR = 1e-12  # thousands of roundings, for a norm, a logarithm or an eigenvalue


def excess_errors(G: Matrix, z: Array, h: Array) -> Array:
    """Bound the error of each computed entry of G z - h."""
    roundings = arrays.longest_row(G) + 2  # subtracting h, and adding this allowance
    return np.asarray(roundings * EPS * (abs(G) @ np.abs(z) + np.abs(h)))


def step_errors(start: Array, step: Array) -> Array:
    """Bound the error of start + step. An entry that does not move is covered elsewhere."""
    return np.asarray(EPS * (np.abs(start) + np.abs(step)) * (step != 0))


def largest_change(computed_change: Array) -> Array:
    """Raise a computed sum of non-negative terms far above any rounding in it."""
    return 2 * computed_change


def nonlinear_errors(sizes: Array) -> Array:
    """Estimate the error of a nonlinear constraint's value, given the sizes of its terms."""
    return _NONLINEAR_ROUNDINGS * EPS * sizes


def probe_steps(z: Array, radii: Array) -> Array:
    """Return a step that changes a penalty about as much as rounding and the radii can."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(z))
    return np.asarray(signs * (radii + _NONLINEAR_ROUNDINGS * EPS * np.abs(z)))


def least_singular_value(A: Array) -> float:
    """Bound from below the least singular value of the exact matrix that A was rounded from."""
    return float(svdvals(A)[-1] - sum(A.shape) * EPS * np.linalg.norm(A))


def longest_residual(excesses: list[Fraction]) -> float:
    """Bound the length of a vector of rationals that is not zero."""
    largest = max(map(abs, excesses))
    length = np.linalg.norm([float(excess / largest) for excess in excesses])
    return float((1 + len(excesses) * EPS) * length * np.nextafter(float(largest), np.inf))


def solver_gap(value: float, tol: float) -> float:
    """Estimate how far Clarabel's maximum of a program of size 1 may be below the true one."""
    return _GAP_UNDERSTATED * tol * (1 + abs(value))


def residual_effect(residual: Array, x: Array) -> float:
    """Estimate how much a solver's residual of stationarity hides, among unknowns of size 1."""
    return float(np.abs(residual) @ (np.abs(x) + 1))


def search_length(w: Array, size: float) -> float:
    """Estimate how far from w, in the 1-norm, a maximum may lie where the penalty is pure L1."""
    return 2 * max(size, float(np.abs(w).sum()))


def far_effect(penalty: Penalty, error: float, unit: float, w: Array, size: float) -> float:
    """Estimate the error of a maximum that is right to `error` only within `unit` of w."""
    slope = 2 * error / unit
    if penalty.l2:
        return error + 2 * slope**2 / penalty.l2
    return error + slope * search_length(w, size)


def slope_effect(penalty: Penalty, v_error: Array, w: Array, size: float) -> float:
    """Bound how much a maximum of v.w - R(w) that is taken at w can rise when v is off."""
    if penalty.l2:
        return float(v_error @ np.abs(w) + v_error @ v_error / (2 * penalty.l2))
    return float(search_length(w, size) * v_error.max())


def ray_errors(sizes: Any) -> Any:
    """Return what is added to the radius around a dual ray, for rounding in the tests of it."""
    return _CONE_TEST_ERROR * sizes
