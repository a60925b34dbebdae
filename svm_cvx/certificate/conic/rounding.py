"""A cone program's sums, each with a bound on its rounding. docs/rounding.md derives them.

As elsewhere, a sum of k terms is charged k eps times their sizes, which is twice what it can err.
"""

import numpy as np

from svm_cvx.core.cone_program import SMALLEST_SIZE, ConePoint, ConeProgram, magnitudes_of
from svm_cvx.data.arrays import EPS, TINY, Array

_SINGLE_OPERATIONS = 8  # roundings outside a sum


def sizes_of(values: Array) -> Array:
    """Return sizes whose products with others cannot underflow."""
    return np.where(values == 0, 0.0, np.maximum(np.abs(values), SMALLEST_SIZE))


def sum_error(terms: Array | int) -> Array:
    """Bound the error of a sum of so many products, as a share of their sizes."""
    return np.asarray((terms + _SINGLE_OPERATIONS) * EPS)


def raised(total: Array | float, terms: Array | int) -> Array:
    """Raise a computed sum of terms that are not negative above the true one."""
    return np.asarray(total * (1 + sum_error(terms)) + TINY)


def slack(program: ConeProgram, x: Array, radii: Array) -> tuple[Array, Array]:
    """Return s = c - A x, and how far from it that of any point within the radii can be."""
    shares = sum_error(np.diff(program.A.indptr))
    errors = shares * (program.magnitudes @ sizes_of(x) + sizes_of(program.c))
    if radii.any():
        errors += (1 + shares) * (program.magnitudes @ sizes_of(radii))
    return program.c - program.A @ x, errors


def objective(program: ConeProgram, x: Array, radii: Array) -> tuple[float, float]:
    """Do the same for the objective."""
    P = magnitudes_of(program.P)
    farthest = sizes_of(np.abs(x) + radii)
    slopes = sizes_of(P @ farthest) + sizes_of(program.q)
    size = slopes @ farthest + abs(program.constant)
    error = sum_error(2 * len(x)) * size + slopes @ radii
    return program.value(x), float(error) if slopes.any() else 0.0


def gradients(program: ConeProgram, point: ConePoint) -> tuple[Array, Array, Array]:
    """Return the objective's gradient g, the residual g + A'y, and a bound on either's error."""
    n = len(point.x)
    gradient = program.P @ point.x + program.q
    sizes = magnitudes_of(program.P) @ sizes_of(point.x) + sizes_of(program.q)
    sizes += sizes_of(point.y) @ program.magnitudes
    terms = np.diff(program.P.indptr) + np.bincount(program.A.indices, minlength=n)
    return gradient, gradient + point.y @ program.A, sum_error(terms) * sizes


def product(y: Array, s: Array, s_errors: Array) -> tuple[float, float]:
    """Return y.s, and a bound on its error."""
    error = sizes_of(y) @ sizes_of(2 * s_errors + sum_error(len(y)) * np.abs(s))
    return float(y @ s), float(error)
