"""How far a computed kernel can be from the true one. docs/rounding.md derives each function."""

import math

import numpy as np

from svm_cvx.data.arrays import EPS, TINY, Array

_LARGEST_EXPONENT = 700  # exp overflows soon after, and any such error is hopeless anyway


def polynomial_error(degree: int, entries: int) -> float:
    """Bound the error of a polynomial kernel's value, relative to the sizes of its two rows."""
    return degree * (entries + 4) * EPS / 2


def monomial_error(degree: int) -> float:
    """Bound the relative error of a monomial: its products, and two for its coefficient."""
    return (degree + 3) * EPS / 2


def gaussian_product_error(exponents: Array, entries: int) -> Array:
    """Bound the error of a Gaussian kernel whose exponent is one matrix product.

    Given gamma |x|^2 for each row, it returns e. The error of K_ij is at most sqrt(e_i e_j).
    """
    largest = float(exponents.max())
    exponent_error = (entries + 5) * EPS * 4 * largest
    worst_error = math.expm1(min(exponent_error, _LARGEST_EXPONENT))
    if largest <= 1 / 4:
        return np.full(len(exponents), worst_error + 4 * EPS)
    return np.asarray(worst_error / largest * np.maximum(exponents, 1 / 4) + 4 * EPS)


def decay_error(entries: int) -> float:
    """Bound the error of exp(-gamma * distance), where the distance is summed from differences."""
    return (entries + 16) * EPS / 4


def cholesky_error(n: int, trace: float) -> float:
    """Bound how far below zero an eigenvalue can lie, if Cholesky's method ran to its end."""
    return (n + 8) * (1.001 * EPS / 2 * trace + n * TINY)


def negative_eigenvalue_bound(eigenvalues: Array) -> float:
    """Bound how far the least eigenvalue lies below zero, given the computed ones in order."""
    return max(0.0, float(4 * EPS * eigenvalues[-1] - eigenvalues[0]))
