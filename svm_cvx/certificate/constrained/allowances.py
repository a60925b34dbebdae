"""The allowances that constraints need. docs/rounding.md derives each function."""

from fractions import Fraction

import numpy as np
from scipy.linalg import svdvals

from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix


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


def least_singular_value(A: Array) -> float:
    """Bound from below the least singular value of the exact matrix that A was rounded from."""
    return float(svdvals(A)[-1] - sum(A.shape) * EPS * np.linalg.norm(A))


def longest_residual(excesses: list[Fraction]) -> float:
    """Bound the length of a vector of rationals that is not zero."""
    largest = max(map(abs, excesses))
    length = np.linalg.norm([float(excess / largest) for excess in excesses])
    return float((1 + len(excesses) * EPS) * length * np.nextafter(float(largest), np.inf))
