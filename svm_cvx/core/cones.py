"""The cones of a cone program, each with a test of membership that rounding cannot fool.

A test gets a box around each point, and says yes only if the whole box lies in the cone.
docs/rounding.md derives the allowances.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.conic import EXPONENTIAL, POWER, SECOND_ORDER, SEMIDEFINITE
from svm_cvx.core.curvature import has_eigenvalues_above
from svm_cvx.data.arrays import EPS, TINY, Array

_FUNCTION_ERROR = 8 * EPS  # of a logarithm or a power, with the few operations around it

# The steps that a search tries, as powers of two of the point's own size.
_SHORTEST, _LONGEST = -100.0, 20.0
_HALVINGS = 10  # which find the exponent to within an eighth


def box_around(middle: Array, radii: Array) -> tuple[Array, Array]:
    """Return the lowest and the highest corner, rounded outwards."""
    is_point = radii == 0
    low = np.where(is_point, middle, np.nextafter(middle - radii, -np.inf))
    high = np.where(is_point, middle, np.nextafter(middle + radii, np.inf))
    return low, high


def longest_tail(low: Array, high: Array) -> Array:
    """Bound the length of every vector in each row's box."""
    largest = np.maximum(-low, high)
    return np.asarray(np.hypot.reduce(largest, axis=1) * (1 + 2 * largest.shape[1] * EPS))


def logarithm_errors(*arguments: Array) -> Array:
    """Bound the error of a sum of these logarithms, and the relative error of its exponential."""
    return np.asarray(_FUNCTION_ERROR * (1 + sum(np.abs(np.log(a + TINY)) for a in arguments)))


class Cones(ABC):
    """Cones of one kind and size. `rows` has a line for each, with its entries' places in s.

    A cone's *heads* are the entries that are never negative, and the rest are its *tail*. Every
    method takes and gives a line for each cone.
    """

    needs: ClassVar[str | None] = None  # of a solver, beyond quadratic programs

    def __init__(self, rows: Array) -> None:
        self.rows = rows

    @property
    def heads(self) -> Array:
        return np.asarray(np.arange(self.rows.shape[1]) == 0)

    @property
    def easing(self) -> Array:
        """The sign of a change in each entry that never leaves the cone, or 0 if there is none."""
        return 1.0 * self.heads

    @property
    def inward(self) -> Array:
        """A direction into the interior of the cone, and of its dual."""
        return 1.0 * self.heads

    def among(self, kept: Array, places: Array) -> "Cones":
        """Return the kept cones, whose rows have moved to these places."""
        return type(self)(places[self.rows[kept]])

    @np.errstate(all="ignore")
    def contains(self, s: Array, radii: Array) -> Array:
        """Say whether every point within these radii of s lies in the cone."""
        is_finite = np.isfinite(s + radii).all(axis=1)
        return np.asarray(is_finite & self._contains(*box_around(s, radii)))

    def dual_contains(self, y: Array, radii: Array) -> Array:
        """Say the same of the dual cone, which is often the cone itself."""
        return self.contains(y, radii)

    def tail_limit(self, heads: Array) -> Array:
        """Bound each entry of the tail from above, given bounds on the heads."""
        return np.asarray(heads.sum(axis=1))

    def scaling(self, sizes: Array) -> Array:
        """Return divisors near these sizes of the entries that map the cone onto itself."""
        return np.broadcast_to(sizes.max(axis=1, keepdims=True), sizes.shape)

    @abstractmethod
    def constraint(self, s: cp.Expression) -> cp.Constraint:
        """State that the flat vector s lies in these cones."""

    def multipliers(self, solved: cp.Constraint) -> Array:
        """Return that constraint's multipliers."""
        parts = solved.dual_value if isinstance(solved.dual_value, list) else [solved.dual_value]
        return np.hstack([np.reshape(part, (len(self.rows), -1)) for part in parts]).astype(float)

    @abstractmethod
    def _contains(self, low: Array, high: Array) -> Array: ...


class Zero(Cones):
    """s = 0, whose multipliers are free."""

    @property
    def heads(self) -> Array:
        return np.array([False])

    def dual_contains(self, y: Array, radii: Array) -> Array:
        return np.asarray(np.isfinite(y[:, 0]))

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return -s == 0

    def _contains(self, low: Array, high: Array) -> Array:
        return np.asarray((low[:, 0] == 0) & (high[:, 0] == 0))


class NonNegative(Cones):
    """s >= 0."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return s >= 0

    def _contains(self, low: Array, high: Array) -> Array:
        return np.asarray(low[:, 0] >= 0)


class SecondOrder(Cones):
    """The first entry is at least the length of the others."""

    needs = SECOND_ORDER

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        lines = cp.reshape(s, self.rows.shape, order="C")
        return cp.SOC(lines[:, 0], lines[:, 1:], axis=1)

    def _contains(self, low: Array, high: Array) -> Array:
        return np.asarray(low[:, 0] >= longest_tail(low[:, 1:], high[:, 1:]))


class Power(Cones):
    """u^p v^(1 - p) is at least the length of the tail, where u and v are the heads."""

    needs: ClassVar[str] = POWER

    def __init__(self, rows: Array, p: Array | float = 0.5) -> None:
        super().__init__(rows)
        self.p = np.broadcast_to(p, len(rows))
        self._powers = np.column_stack([self.p, 1 - self.p])

    @property
    def heads(self) -> Array:
        return np.arange(self.rows.shape[1]) < 2

    def among(self, kept: Array, places: Array) -> Cones:
        return type(self)(places[self.rows[kept]], self.p[kept])

    def dual_contains(self, y: Array, radii: Array) -> Array:
        divisors = np.hstack([self._powers, np.ones_like(y[:, 2:])])
        return self.contains(y / divisors, (radii + _FUNCTION_ERROR * np.abs(y)) / divisors)

    @np.errstate(all="ignore")
    def tail_limit(self, heads: Array) -> Array:
        mean = self._mean(heads) * (1 + logarithm_errors(*heads.T))
        return np.asarray(np.fmin(mean, heads.sum(axis=1)))

    def scaling(self, sizes: Array) -> Array:
        mean = self._mean(sizes[:, :2])[:, None]
        common = np.maximum(mean, sizes[:, 2:].max(axis=1, keepdims=True))
        return np.asarray(common * np.hstack([sizes[:, :2] / mean, np.ones_like(sizes[:, 2:])]))

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.PowCone3D(s[0::3], s[1::3], s[2::3], self.p)

    def _mean(self, heads: Array) -> Array:
        return np.asarray(np.prod(heads**self._powers, axis=1))

    def _contains(self, low: Array, high: Array) -> Array:
        heads = low[:, :2]
        mean = self._mean(heads) * (1 - logarithm_errors(*heads.T))
        return np.asarray(
            (heads >= 0).all(axis=1) & (mean >= longest_tail(low[:, 2:], high[:, 2:]))
        )


class Rotated(Power):
    """u v is at least the squared length of the tail. Solvers take it as a second-order cone."""

    needs = SECOND_ORDER

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        lines = cp.reshape(s, self.rows.shape, order="C")
        difference = (lines[:, :1] - lines[:, 1:2]) / 2
        return cp.SOC(
            (lines[:, 0] + lines[:, 1]) / 2, cp.hstack([difference, lines[:, 2:]]), axis=1
        )

    def multipliers(self, solved: cp.Constraint) -> Array:
        y = super().multipliers(solved)
        return np.column_stack([(y[:, 0] + y[:, 1]) / 2, (y[:, 0] - y[:, 1]) / 2, y[:, 2:]])


class Exponential(Cones):
    """x <= y ln(z / y)."""

    needs = EXPONENTIAL

    @property
    def heads(self) -> Array:
        return np.array([False, True, True])

    @property
    def easing(self) -> Array:
        return np.array([-1.0, 0.0, 1.0])

    @property
    def inward(self) -> Array:
        return np.array([-1.0, 1.0, 1.0])

    def dual_contains(self, y: Array, radii: Array) -> Array:
        u, v, w = y.T
        first = (radii[:, 0] + radii[:, 1]) * (1 + 2 * EPS) + EPS * np.abs(u - v)
        return self.contains(
            np.column_stack([u - v, -u, w]), np.column_stack([first, radii[:, ::2]])
        )

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.ExpCone(s[0::3], s[1::3], s[2::3])

    def _contains(self, low: Array, high: Array) -> Array:
        """The right side is concave in y, so the two ends of y's range decide."""
        z = low[:, 2]
        inside = (low[:, 1] >= 0) & (z >= 0)
        for y in (low[:, 1], high[:, 1]):
            limit = y * (np.log(z) - np.log(y) - logarithm_errors(y, z))
            inside &= high[:, 0] <= np.where(y > 0, limit, 0.0)
        return np.asarray(inside)


class Semidefinite(Cones):
    """A matrix, as its triangle with the entries off the diagonal times the root of 2."""

    needs = SEMIDEFINITE

    def __init__(self, rows: Array) -> None:
        super().__init__(rows)
        size = rows.shape[1]
        side = math.isqrt(2 * size)
        self._shape = (side, side)
        self._down, self._across = down, across = np.tril_indices(side)
        weights = np.tile(np.where(down == across, 1 / 2, 1 / math.sqrt(2)), 2)
        places = np.append(down * side + across, across * side + down)
        entries = np.tile(np.arange(size), 2)
        self._to_matrix = sp.csr_array((weights, (places, entries)), (side**2, size))

    @property
    def heads(self) -> Array:
        return np.asarray(self._down == self._across)

    def scaling(self, sizes: Array) -> Array:
        roots = np.sqrt(sizes[:, self.heads])
        divisors = roots[:, self._down] * roots[:, self._across]
        return np.asarray(divisors * (sizes / divisors).max(axis=1, keepdims=True))

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.reshape(self._to_matrix @ s, self._shape, order="C") >> 0

    def multipliers(self, solved: cp.Constraint) -> Array:
        return np.atleast_2d(np.ravel(solved.dual_value) @ self._to_matrix)

    def _contains(self, low: Array, high: Array) -> Array:
        [corner], [widths] = low, high - low  # each matrix is a `Cones` of its own
        matrix, radii = ((self._to_matrix @ v).reshape(self._shape) for v in (corner, widths))
        return np.atleast_1d(has_eigenvalues_above(matrix, 0.0, radii))


def shortest_steps(suffices: Callable[[Array], Array], sizes: Array) -> tuple[Array, Array]:
    """Return for each cone a step that does not suffice, or 0, and a slightly longer one that does.

    That one is infinite if none was found. `sizes` are those of the cones' points.
    """
    low = np.full(len(sizes), _SHORTEST)
    high = np.full(len(sizes), _LONGEST)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_enough = suffices(sizes * 2**middle)
        low = np.where(is_enough, low, middle)
        high = np.where(is_enough, middle, high)
    too_short = np.where(low > _SHORTEST, sizes * 2**low, 0.0)
    return too_short, np.where(high < _LONGEST, sizes * 2**high, np.inf)
