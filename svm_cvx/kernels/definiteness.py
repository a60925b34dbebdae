"""Checking a kernel matrix that theory does not make symmetric and semidefinite.

If Cholesky's method runs to its end on K + s I, no eigenvalue of K is much below -s. A matrix
that needs more than float64's own rounding explains is mended, by adding that to its diagonal.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import eigvalsh, issymmetric
from scipy.linalg.lapack import dpotrf

from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, TINY, Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels.rounding import cholesky_error, negative_eigenvalue_bound
from svm_cvx.runtime.parallel import interruptible

_SINGLE = float(np.finfo(np.float32).eps)  # kernels are often computed in single precision
_ASYMMETRY = 16 * _SINGLE  # of the largest entry: a few roundings in single precision
_FIRST_SHIFT = 1 / 16  # of the bound on the factorisation's error, which is far from tight
_CHARGED = 1e-10  # of the largest entry; a shift up to here is left to the gap
_LARGEST_SHIFT = 0.01  # of the mean diagonal entry; more would make it another kernel
_PLACES = range(1, 8)  # decimals, beyond which single precision explains as much
_CORNER = 4  # so small a share of the rows shows most of the shift, for a 64th of the work
_SMALL = 100  # rows, which are factored in no time
_LONG = 2_000  # rows, from which Ctrl-C should not have to wait for it


@dataclass(frozen=True, kw_only=True)
class Definiteness:
    """With `shift` on its diagonal, no eigenvalue of a matrix is below -`eigenvalue_bound`."""

    shift: float = 0.0
    eigenvalue_bound: float = 0.0


def symmetric(K: Array) -> Array:
    """Return K or, if rounding has left it slightly skew, its mean with its transpose."""
    if not np.isfinite(K).all():
        i, j = np.argwhere(~np.isfinite(K))[0]
        raise InvalidProblemError(f"The kernel is {K[i, j]} between rows {i} and {j}.")
    if issymmetric(K):
        return np.ascontiguousarray(K.T if K.flags.f_contiguous else K)
    mean = np.ascontiguousarray(K.T) / 2
    mean += K / 2
    skew = np.abs(K - mean)
    i, j = np.unravel_index(skew.argmax(), K.shape)
    if 2 * skew[i, j] > _ASYMMETRY * max(K.max(), -K.min()):
        raise InvalidProblemError(
            f"The kernel matrix is not symmetric: K[{i}, {j}] = {K[i, j]:.9g} but "
            f"K[{j}, {i}] = {K[j, i]:.9g}. If (K + K.T) / 2 is what you mean, pass that."
        )
    return np.asarray(mean)


def definiteness_of(K: Array, used: Array) -> Definiteness:
    """Prove a symmetric K nearly semidefinite on the rows `used`, or mend it, or refuse it."""
    part = K if len(used) == len(K) else K[np.ix_(used, used)]
    largest = max(part.max(), -part.min())
    if not largest:
        return Definiteness()

    n = len(part)
    trace = float(np.abs(part.diagonal()).sum())
    first = max(_FIRST_SHIFT * cholesky_error(n, trace), EPS * largest, TINY)
    shift = _least_shift(part, first, most=max(_explained_shift(part, largest, trace), first))
    bound = float(shift + cholesky_error(n, trace + n * shift))
    if shift <= max(_CHARGED * largest, first):
        return Definiteness(eigenvalue_bound=bound)
    return Definiteness(shift=bound)


def shifted(K: Array, shift: float) -> Array:
    """Return a copy with `shift` added to its diagonal."""
    copy = K.copy()
    copy.flat[:: len(K) + 1] += shift
    return copy


def least_eigenvalue_bound(K: Array) -> float:
    """Bound the same more tightly, at some ten times the cost."""
    return negative_eigenvalue_bound(interruptible(partial(np.linalg.eigvalsh, K)))


def _least_shift(K: Array, shift: float, *, most: float) -> float:
    """Double the shift until it is enough. A corner of K needs no more, and fails sooner."""
    if len(K) > _SMALL:
        side = len(K) // _CORNER
        shift = _least_shift(K[:side, :side], shift, most=most)
    while not _is_definite(K, shift):
        if shift >= most:
            raise _indefinite(K)
        shift = min(2 * shift, most)
    return shift


def _is_definite(K: Array, shift: float) -> bool:
    factorise = partial(dpotrf, shifted(K, shift).T, lower=True, clean=False, overwrite_a=True)
    factor, failure = interruptible(factorise) if len(K) > _LONG else factorise()
    return not failure and bool(np.isfinite(factor.diagonal()).all())


def _explained_shift(K: Array, largest: float, trace: float) -> float:
    """Return the most that rounding each entry, to float32 or to its decimals, can take."""
    sample = K[:_SMALL]
    places = next((p for p in _PLACES if np.allclose(sample, sample.round(p), _SINGLE, 0)), np.inf)
    in_decimals = min(len(K) * 10.0**-places / 2, _LARGEST_SHIFT * trace / len(K))
    return float(max(len(K) * _SINGLE * largest, in_decimals))


def _indefinite(K: Array) -> InvalidProblemError:
    [least] = eigvalsh(K, subset_by_index=(0, 0))
    return InvalidProblemError(
        f"The kernel matrix is indefinite: it has an eigenvalue of {least:.6g} or less, beside "
        f"diagonal entries of up to {arrays.largest(K.diagonal()):.6g}. Rounding cannot explain "
        "that, so the problem is not convex. Use a positive semidefinite kernel with all its "
        "digits, or clip the negative eigenvalues to zero."
    )
