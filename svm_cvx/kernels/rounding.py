"""How far a computed kernel or score can be from the true one. docs/rounding.md derives each."""

import math

import numpy as np

from svm_cvx.data.arrays import EPS, TINY, Array, Matrix, Numbers, longest_row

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


def gaussian_pair_error(exponents: Array, entries: int) -> Array:
    """Bound the error of each such value alone, given the larger gamma |x|^2 of its two rows."""
    exponent_errors = (entries + 5) * EPS * 4 * exponents
    return np.asarray(np.expm1(np.minimum(exponent_errors, _LARGEST_EXPONENT)) + 4 * EPS)


def score_error(terms: Numbers) -> Numbers:
    """Bound the relative error of a new row's score, which is b and so many products."""
    return (terms + 3) * EPS


def expansion_errors(of_rows: Array, of_references: Array, weight_sizes: Array) -> Array:
    """Bound the error of K(rows, references) @ weights, given `Kernel.rounding` of the two."""
    errors, sizes = of_references @ weight_sizes
    return np.asarray(of_rows[0] * errors + score_error(len(weight_sizes)) * of_rows[1] * sizes)


def linear_score_errors(
    magnitudes: Matrix, centre: Array, entry_error: float, w: Array, b: Numbers
) -> Array:
    """Bound the error of each x.w + b, given |X| for the centred rows, for each column of w."""
    sizes = magnitudes @ np.abs(w)
    in_sums = score_error(longest_row(magnitudes)) * (sizes + np.abs(b))
    return np.asarray(in_sums + entry_error * (sizes + np.abs(centre) @ np.abs(w)))


def row_lengths(squares: Array, centre: Array, entry_error: float) -> Array:
    """Bound the length of each centred row, given its computed square.

    Its entries may each be off by the share `entry_error` of their size before the centring.
    """
    lengths = (1 + (len(centre) + 4) * EPS) * np.sqrt(squares + len(centre) * TINY)
    return np.asarray(lengths + 2 * entry_error * (lengths + np.abs(centre).sum()))


def feature_lengths(errors: Array, sizes: Array, eigenvalue_bound: float) -> Array:
    """Bound each row's length in feature space, given the two results of `Kernel.rounding`."""
    return np.asarray(sizes + 2 * errors + math.sqrt(2 * eigenvalue_bound))


def widened(middle: Numbers, radius: Numbers) -> Array:
    """Bound middle + radius from above, where each of the two took a few roundings."""
    return np.asarray(middle + radius + 8 * EPS * (np.abs(middle) + radius))
