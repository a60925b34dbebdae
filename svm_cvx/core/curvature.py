"""Proof that a matrix is semidefinite, and by how much a quadratic objective curves.

It rests on Cholesky's method, as Rump analyses it: if the factorisation of a matrix runs through
in floats, the matrix is within a known distance of a semidefinite one.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigvalsh
from scipy.linalg.lapack import dpotrf

from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError

MAX_COUPLED = 10_000  # unknowns that quadratic forms tie together, whose matrix is held dense

_SCALING_ROUNDINGS = 8  # in forming the matrix that is factored, from a cone's entries
_INDEFINITE = 1e-9  # of the trace; rounding leaves no eigenvalue so far below zero
_ROOM = 4  # times the factorisation's error, for an eigenvalue that can be proved positive


@dataclass(frozen=True, kw_only=True)
class Curvature:
    """P is at least the diagonal matrix `floor`. It holds `shift` more than the user's P, at most.

    `coupled` numbers the unknowns with an entry off the diagonal.
    """

    P: Matrix
    floor: Array
    coupled: Array
    shift: float = 0.0


def factoring_error(side: int) -> float:
    """Bound how far below zero an eigenvalue may be, if a matrix with a unit diagonal factors."""
    return (side + _SCALING_ROUNDINGS) * side * EPS


@np.errstate(all="ignore")
def has_eigenvalues_above(matrix: Array, share: float, radii: Array | None = None) -> bool:
    """Say whether it stays semidefinite without that share of its diagonal, within any radii."""
    radii = np.zeros_like(matrix) if radii is None else radii
    used = np.flatnonzero(matrix.any(axis=0) | radii.any(axis=0))
    if not len(used):
        return True
    roots = np.sqrt(matrix.diagonal()[used])
    unit, radii = (part[np.ix_(used, used)] / roots / roots[:, None] for part in (matrix, radii))
    unit.flat[:: len(used) + 1] -= share + factoring_error(len(used)) + 2 * np.linalg.norm(radii)
    return bool(np.isfinite(unit).all() and not dpotrf(unit)[1])


def curvature_of(P: Matrix) -> Curvature:
    """Prove a symmetric P convex. If rounding leaves that in doubt, raise its diagonal."""
    diagonal = P.diagonal()
    coupled = np.flatnonzero(np.diff(P.indptr) > (diagonal != 0))
    if len(coupled) > MAX_COUPLED:
        raise UnsupportedError(
            f"The objective's quadratic forms tie {len(coupled):,} unknowns together, and the "
            f"limit is {MAX_COUPLED:,}. Write x' A' A x as cp.sum_squares(A @ x)."
        )
    if (diagonal < 0).any() or not diagonal[coupled].all():
        raise _not_convex()
    if not len(coupled):
        return Curvature(P=P, floor=diagonal, coupled=coupled)

    block = arrays.dense(P[coupled][:, coupled])
    roots = np.sqrt(diagonal[coupled])
    [least] = eigvalsh(block / roots / roots[:, None], subset_by_index=(0, 0))
    if least < -_INDEFINITE * len(coupled):
        raise _not_convex()
    lack = max(_ROOM * factoring_error(len(coupled)) - least, 0.0)
    shifts = np.zeros(len(diagonal))
    shifts[coupled] = lack * diagonal[coupled]
    block.flat[:: len(coupled) + 1] += shifts[coupled]
    share = (least + lack) / (1 + lack) / 2
    if not has_eigenvalues_above(block, share):
        raise _not_convex()
    floor = diagonal.copy()
    floor[coupled] *= share
    shifted = sp.csr_array(P + sp.diags_array(shifts))
    return Curvature(P=shifted, floor=floor, coupled=coupled, shift=float(shifts.max()))


def _not_convex() -> InvalidProblemError:
    return InvalidProblemError(
        "The objective is not convex: the matrix of a cp.quad_form has a negative eigenvalue, "
        "which cp.psd_wrap hides from CVXPY."
    )
