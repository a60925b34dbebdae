"""Directions along which nothing changes, such as a shift of every class's intercept.

No box can hold the optima along such a line. But any point can slide along it until one chosen
unknown is back where it started, so that unknown may count as fixed. Floats propose each direction,
and rationals test it.
"""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from scipy.sparse.linalg import lsqr

from svm_cvx.core.cone_program import ConeProgram
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, powers_of_two

_MOST_DIRECTIONS = 100
_MOST_RATIONALS = 2_000_000  # products in the tests of all directions, which take some seconds
_STEPS = 300  # of LSQR, which needs few where all rows are alike, as those of an SVM are
_VANISHED = 1e-9  # of a vector of usual length 1
_LARGEST_DENOMINATOR = 100_000  # of an entry that floats can still tell from its neighbours


def idle_unknowns(program: ConeProgram, columns: Array) -> Array:
    """Return those of these unknowns that may count as fixed. None of them may have a square."""
    # Those whose entries are all 1 or -1 are the usual ones, and are far quicker to search alone.
    sizes = program.magnitudes[:, columns]
    is_plain = ~np.isin(np.arange(len(columns)), sizes.indices[sizes.data != 1])
    found = _idle_among(program, columns[is_plain])
    return found if len(found) or is_plain.all() else _idle_among(program, columns)


def _idle_among(program: ConeProgram, columns: Array) -> Array:
    M = sp.vstack([program.A[:, columns], program.q[None, columns]], format="csr")
    M.eliminate_zeros()
    M = M[np.flatnonzero(np.diff(M.indptr))]
    if not 0 < M.nnz <= _MOST_RATIONALS:
        return columns if not M.nnz else columns[:0]
    scales = powers_of_two(program.balanced_units[columns])
    balanced = arrays.scale_columns(M, scales)
    balanced = arrays.scale_rows(balanced, arrays.squared_norms(balanced) ** -0.5)
    lengths = powers_of_two(np.sqrt(arrays.squared_norms(balanced.T.tocsr()) + _VANISHED))
    basis = _null_space(arrays.scale_columns(balanced, 1 / lengths), _MOST_RATIONALS // M.nnz)
    if not len(basis):
        return columns[:0]

    # Each direction moves its own pivot, and leaves those of the others alone.
    pivots = qr(basis, mode="r", pivoting=True)[1][: len(basis)]
    directions = np.linalg.solve(basis[:, pivots], basis)
    directions[:, pivots] = np.eye(len(pivots))
    is_idle = [_changes_nothing(M, direction, scales / lengths) for direction in directions]
    return np.asarray(columns[pivots[is_idle]])


def _null_space(M: Matrix, most: int) -> Array:
    """Estimate an orthonormal basis, by projecting random vectors until one adds nothing."""
    rng = np.random.default_rng(0)
    basis = np.zeros((0, M.shape[1]))
    while len(basis) < min(most, _MOST_DIRECTIONS):
        v = rng.normal(size=M.shape[1])
        v -= lsqr(M, M @ v, atol=0, btol=0, conlim=0, iter_lim=_STEPS)[0]
        v -= basis @ v @ basis
        length = np.linalg.norm(v)
        if not (length > _VANISHED and np.linalg.norm(M @ v) < _VANISHED * length):
            break
        basis = np.vstack([basis, v / length])
    return basis


def _changes_nothing(M: Matrix, direction: Array, scales: Array) -> bool:
    """Say whether M is exactly 0 along the simple fractions near a direction in these units."""
    d = [
        Fraction(entry).limit_denominator(_LARGEST_DENOMINATOR) * Fraction(scale)
        for entry, scale in zip(direction.tolist(), scales.tolist(), strict=True)
    ]
    products = [
        Fraction(a) * d[j] for a, j in zip(M.data.tolist(), M.indices.tolist(), strict=True)
    ]
    return not any(sum(products[start:end]) for start, end in pairwise(M.indptr.tolist()))
