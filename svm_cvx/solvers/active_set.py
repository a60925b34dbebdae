"""Turning a nearly optimal point into an exact one, by solving the KKT system of its active set.

Hinge terms, constraints and the L1 term all have one shape here: a *kink*, which is a row a with
a target t and a multiplier in [low, high]. The multiplier is `high` where a.z < t, `low` where
a.z > t, and free between them where a.z = t. The sets are chosen as in the primal-dual active-set
method of Hintermüller, Ito and Kunisch. A set is solved in the weights or, with a kernel, in the
multipliers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.losses import Penalty
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.kernels.gram import Gram
from svm_cvx.solvers.linear_systems import RowEquations

_PASSES = 8  # from a good point, the right set comes in one or two
_MAX_ENTRIES = 2e7  # of the dense system, whose SVD then takes some seconds
_REFINEMENTS = 4  # each removes several digits of the damping's effect
_ROUNDING = 1e-13  # a singular value or an unknown this far below its usual size counts as zero
_RIDGE = 1e-12  # of K's diagonal; it makes K definite, and refinement then removes its effect
_CHOLESKY_SPEED = 10  # a factorisation takes the cube of its side, over this, in multiplications
Solved = tuple[Array, Array, Array]  # z, the multipliers, and each kink's a.z


@dataclass(frozen=True, kw_only=True)
class Kinks:
    """Rows over z = (w, b). `unit` is the change in a multiplier worth a change of 1 in a.z."""

    A: Matrix
    target: Array
    low: Array
    high: Array
    unit: Array
    multipliers: Array

    def trial(self, values: Array, multipliers: Array) -> Array:
        """Move each multiplier by its shortfall. One that leaves its range belongs at that end."""
        return np.asarray(multipliers + self.unit * (self.target - values))


@dataclass(frozen=True, kw_only=True)
class Quadratic:
    """The smooth part of the objective, around z.

    `hessian` is a matrix or its diagonal. `damping` is added to the diagonal so that it can be
    inverted, and is then iterated away; where it is infinite the unknown is held fixed.
    """

    z: Array
    gradient: Array
    hessian: Array
    damping: Array

    @cached_property
    def inverse_root(self) -> Array:
        """T such that T T' is the inverse of the damped Hessian, or its diagonal."""
        if self.hessian.ndim == 1:
            return np.asarray(1 / np.sqrt(self.hessian + self.damping))
        is_moving = np.isfinite(self.damping)
        moving = np.ix_(is_moving, is_moving)
        lower = np.linalg.cholesky((self.hessian + np.diag(self.damping))[moving])
        root = np.zeros_like(self.hessian)
        root[moving] = solve_triangular(lower, np.eye(len(lower)), lower=True).T
        return root

    def solve(self, kinks: Kinks, free: Array, z: Array, multipliers: Array) -> Solved | None:
        """Put the free kinks, whose rows may be dependent, on their targets. Make z stationary."""
        root = self.inverse_root
        A = kinks.A[free]
        is_diagonal = root.ndim == 1
        columns = np.unique(A.indices) if sp.issparse(A) and is_diagonal else np.arange(len(z))
        if len(free) * len(columns) > _MAX_ENTRIES:
            return None
        # In the coordinates of T the Hessian is the identity, so the step is a projection.
        system = (
            arrays.dense(A[:, columns]) * root[columns] if is_diagonal else arrays.dense(A) @ root
        )
        if not np.isfinite(system).all():
            return None
        U, sigma, Vt = _decompose(system)

        sizes = np.abs(z)
        multipliers = multipliers.copy()
        for _ in range(_REFINEMENTS):
            downhill = multipliers @ kinks.A - self.gradient - _times(self.hessian, z - self.z)
            step = _times(root.T, downhill)
            correction = (kinks.target[free] - A @ z) @ U / sigma - Vt @ step[columns]
            step[columns] += correction @ Vt
            z = z + _times(root, step)
            multipliers[free] += U @ (correction / sigma)

        # An unknown that the active kinks pin to zero comes out as rounding error.
        pins = ((abs(A) > 0).sum(axis=1) == 1) & (kinks.target[free] == 0)
        is_pinned = abs(A).T @ pins > 0
        z = np.where(is_pinned | (np.abs(z) < _ROUNDING * sizes), 0.0, z)
        return z, multipliers, kinks.A @ z


@dataclass(frozen=True, kw_only=True)
class InMultipliers:
    """Terms with a kernel, whose w is implied. Here z and the kinks' rows lack the part for w."""

    z: Array
    g: Array  # the linear term in z
    gram: Gram
    signs: Array
    budget: float  # in multiplications, for one factorisation

    def solve(self, kinks: Kinks, free: Array, z: Array, alpha: Array) -> Solved | None:
        """Put the free terms on their targets, and make A' alpha = g."""
        if len(free) ** 3 / _CHOLESKY_SPEED > self.budget:
            return None
        signed = self.signs * alpha
        if len(free):
            sums = (self.signs[:, None] * kinks.A).T
            scores = self.gram.product(signed, free) + z @ sums[:, free]
            errors = (self.signs * kinks.target)[free] - scores
            lacks = self.g - sums @ signed
            change, shifts = FreeTerms(self.gram.block(free), sums[:, free]).solve(errors, lacks)
            signed[free] += change
            z = z + shifts
        return z, self.signs * signed, self.signs * self.gram.product(signed) + kinks.A @ z


class FreeTerms:
    """The factors of the free terms' block of K, bordered by the sums that their alpha keep."""

    def __init__(self, K: Array, sums: Array) -> None:
        self._K = K
        self._sums = sums
        self._size = K.diagonal().max() or 1.0
        # K can be singular in just the directions that the sums fix. Their squares cure that.
        system = K + self._size * (sums.T @ sums)
        system.flat[:: len(K) + 1] += _RIDGE * self._size
        self._equations = RowEquations(system, sums)

    def solve(self, errors: Array, lacks: Array) -> tuple[Array, Array]:
        """Solve K change + sums' shifts = errors, together with sums change = lacks."""
        sums = self._sums
        change = np.zeros(len(errors))
        shifts = np.zeros(len(sums))
        for _ in range(_REFINEMENTS):
            left = lacks - sums @ change
            right = errors - self._K @ change + (self._size * left - shifts) @ sums
            more, more_shifts = self._equations.solve(right, left)
            change += more
            shifts += more_shifts
        return change, shifts


def join_kinks(parts: list[Kinks]) -> Kinks:
    """Stack several sets of kinks."""
    return Kinks(
        A=arrays.stack([part.A for part in parts]),
        target=np.concatenate([part.target for part in parts]),
        low=np.concatenate([part.low for part in parts]),
        high=np.concatenate([part.high for part in parts]),
        unit=np.concatenate([part.unit for part in parts]),
        multipliers=np.concatenate([part.multipliers for part in parts]),
    )


def constraint_kinks(
    constraints: Constraints, multipliers: Array, column_scale: Array, *, typical_alpha: float
) -> Kinks:
    """Return the affine constraints as kinks."""
    lengths = arrays.squared_norms(constraints.G @ sp.diags_array(1 / column_scale))
    return Kinks(
        A=-constraints.G,
        target=-constraints.h,
        low=np.where(constraints.equality, -np.inf, 0.0),
        high=np.full(len(lengths), np.inf),
        unit=typical_alpha / np.where(lengths > 0, lengths, 1.0),
        multipliers=multipliers,
    )


def l1_kinks(penalty: Penalty, w: Array, v: Array, column_scale: Array) -> Kinks:
    """Return the L1 term as one kink for each weight."""
    d = len(w)
    l1 = np.full(d, penalty.l1)
    return Kinks(
        A=sp.eye_array(d, len(column_scale), format="csr"),
        target=np.zeros(d),
        low=-l1,
        high=l1,
        unit=l1 * column_scale[:d],
        multipliers=np.where(w == 0, np.clip(-v, -l1, l1), -np.sign(w) * l1),
    )


def solve_active_sets(
    model: Quadratic | InMultipliers, kinks: Kinks, values: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield (z, multipliers) for a few active sets in turn, given each kink's a.z at the start."""
    z = model.z
    multipliers = kinks.multipliers
    seen = set()
    for _ in range(_PASSES):
        trial = kinks.trial(values, multipliers)
        at_high = trial > kinks.high
        at_low = (trial < kinks.low) | (kinks.low == kinks.high)
        active_set = at_high.tobytes(), at_low.tobytes()
        if active_set in seen:
            return
        seen.add(active_set)

        multipliers = np.where(at_high, kinks.high, np.where(at_low, kinks.low, multipliers))
        solved = model.solve(kinks, np.flatnonzero(~at_high & ~at_low), z, multipliers)
        if solved is None:
            return
        z, multipliers, values = solved
        yield z, multipliers


def _decompose(system: Array) -> tuple[Array, Array, Array]:
    """Return the truncated SVD of the rows at unit length, with those lengths folded into U."""
    lengths = np.linalg.norm(system, axis=1)
    lengths[lengths == 0] = 1.0
    U, sigma, Vt = np.linalg.svd(system / lengths[:, None], full_matrices=False)
    kept = sigma > _ROUNDING * sigma.max(initial=0.0)
    return U[:, kept] / lengths[:, None], sigma[kept], Vt[kept]


def _times(matrix: Array, vector: Array) -> Array:
    return np.asarray(matrix * vector if matrix.ndim == 1 else matrix @ vector)
