"""Moving a solver's answer onto the affine constraints that it breaks. No bound rests on this."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.program import Program
from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, Matrix

_ROUNDS = 5  # each adds the constraints that the last move broke
_BROKEN = 1e-13  # a violation below this share of a constraint's terms is rounding error
_ZERO_UNIT = 1e-6  # of its usual unit, for a weight that L1 made zero, so that others move first
_CANCELLED = 1e-9  # a weight that shrinks to this share of its size or its step was meant to be 0


def projected(program: Program, constraints: Constraints, answer: Answer) -> Answer:
    """Move (w, b) the least that satisfies the affine constraints that it breaks."""
    z = np.append(answer.weights, answer.b)
    units = program.units_near(answer.weights)
    if program.penalty.l1:
        units[:-1] *= np.where(answer.weights == 0, _ZERO_UNIT, 1.0)
    active = np.zeros(len(constraints.h), bool)
    for _ in range(_ROUNDS):
        violations, sizes = constraints.affine_violations(z)
        broken = violations > _BROKEN * sizes
        if not broken.any():
            break
        active |= broken
        z = _onto_rows(constraints.G[np.flatnonzero(active)], constraints.h[active], z, units)
    return replace(answer, w=z[:-1], b=float(z[-1]))


def _onto_rows(G: Matrix, h: Array, z: Array, units: Array) -> Array:
    """Return the point with G z = h that is nearest to z in these units."""
    from scipy.sparse.linalg import lsqr

    system = G @ sp.diags_array(units)
    lengths = np.sqrt(np.maximum(arrays.squared_norms(system), TINY))
    residual = (h - G @ z) / lengths
    size = np.abs(residual).max()
    step = lsqr(arrays.scale_rows(system, 1 / lengths), residual / size, atol=0, btol=0)[0]
    moved = z + size * units * step
    return np.where(np.abs(moved) <= _CANCELLED * np.maximum(np.abs(z), size * units), 0.0, moved)
