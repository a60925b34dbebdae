"""The arguments kernel, gamma, degree and coef0, with the meaning that they have in SVC."""

import math
import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels import functions as kernels

KERNELS = ("linear", "rbf", "poly", "laplacian", "precomputed")
KERNELS_WITH_GAMMA = ("rbf", "poly", "laplacian")

_MAX_DEGREE = 1_000  # a base of 2 overflows soon after
_SQUARABLE = 1e135  # up to here, even the square of an entry's last digit has an inverse
_MEAN_ROUNDING = 4 * EPS  # a deviation this small beside the mean is only its rounding


def resolve_kernel(
    kernel: Any, gamma: Any, degree: Any, coef0: Any, X: Matrix, weights: Array | None
) -> kernels.Kernel | None:
    """Return the kernel that the arguments name, or None for the linear one."""
    if not (isinstance(gamma, str) and gamma in ("scale", "auto")):
        inputs.as_number('gamma, unless "scale" or "auto",', gamma, 0)
    if not isinstance(degree, numbers.Integral) or not 0 <= int(degree) <= _MAX_DEGREE:
        raise InvalidProblemError(
            f"degree must be a whole number from 0 to {_MAX_DEGREE}, not {degree!r}."
        )
    coef0 = inputs.as_number("coef0", coef0, -math.inf)
    if callable(kernel):
        return kernels.Function(function=kernel)
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise InvalidProblemError(
            f"Unknown kernel {kernel!r}. Use one of {', '.join(KERNELS)}, or a function."
        )
    if kernel == "linear":
        return None
    if kernel == "precomputed":
        return kernels.Precomputed()
    gamma = resolve_gamma(gamma, X, weights)
    if kernel == "poly":
        return kernels.Polynomial(gamma=gamma, degree=int(degree), coef0=coef0)
    if kernel == "laplacian":
        return kernels.Laplacian(gamma=gamma)
    return kernels.gaussian_for(X, gamma, mean=_shares(X, weights) @ X)


@np.errstate(over="ignore", invalid="ignore")
def resolve_gamma(gamma: str | float, X: Matrix, weights: Array | None) -> float:
    """Return gamma as a number; "scale" uses the variance of all entries, rows being weighted."""
    d: int = X.shape[1]
    if gamma != "scale":
        return 1 / d if gamma == "auto" else float(gamma)
    shares = _shares(X, weights)
    mean = float((shares @ X).sum()) / d
    if sp.issparse(X):
        entries = np.diff(X.indptr)
        variance = np.repeat(shares, entries) @ (X.data - mean) ** 2 / d
        variance += shares @ (d - entries) * np.square(mean) / d
    else:
        variance = shares @ arrays.squared_norms(X - mean) / d
    if not _SQUARABLE**-2 < variance < _SQUARABLE**2:
        _require_squarable(X)
    varies = variance > np.square(_MEAN_ROUNDING * mean)
    return 1 / (d * float(variance)) if varies else 1.0


def _require_squarable(X: Matrix) -> None:
    largest = float(abs(X).max())
    if largest and not 1 / _SQUARABLE < largest < _SQUARABLE:
        raise InvalidProblemError(
            f'X has entries of about {largest:.0e}, so gamma="scale", the inverse of their '
            "variance, is outside float64's range. Standardise X."
        )


def _shares(X: Matrix, weights: Array | None) -> Array:
    return np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
