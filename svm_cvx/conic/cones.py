"""The cones of a cone program. Each class stands for several cones of one size, one to a row.

A distance is from above: it is the length of one move that reaches the cone.
"""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import Array


class Cones(ABC):
    """`count` cones with `size` entries each, which follow one another in the slack s."""

    def __init__(self, count: int, size: int) -> None:
        self.count = count
        self.size = size

    @abstractmethod
    def constraint(self, s: cp.Expression) -> cp.Constraint:
        """State that the flat vector s lies in these cones."""

    def multipliers(self, solved: cp.Constraint) -> Array:
        """Return that constraint's multipliers, one cone to a row."""
        parts = solved.dual_value if isinstance(solved.dual_value, list) else [solved.dual_value]
        return np.hstack([np.reshape(part, (self.count, -1)) for part in parts])

    @abstractmethod
    def distances(self, s: Array) -> Array:
        """Return how far each row is from its cone."""

    def dual_distances(self, y: Array) -> Array:
        """Return how far each row is from the dual cone, which is often the cone itself."""
        return self.distances(y)


class Zero(Cones):
    """s = 0, whose multipliers are free."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return -s == 0

    def distances(self, s: Array) -> Array:
        return np.asarray(np.abs(s[:, 0]))

    def dual_distances(self, y: Array) -> Array:
        return np.zeros(len(y))


class NonNegative(Cones):
    """s >= 0."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return s >= 0

    def distances(self, s: Array) -> Array:
        return np.asarray(np.maximum(-s[:, 0], 0.0))


class SecondOrder(Cones):
    """The first entry is at least the length of the others."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        rows = cp.reshape(s, (self.count, self.size), order="C")
        return cp.SOC(rows[:, 0], rows[:, 1:], axis=1)

    def distances(self, s: Array) -> Array:
        return np.asarray(np.maximum(np.linalg.norm(s[:, 1:], axis=1) - s[:, 0], 0.0))


class Semidefinite(Cones):
    """One matrix, as its triangle with the entries off the diagonal times the root of 2."""

    def __init__(self, side: int) -> None:
        super().__init__(1, side * (side + 1) // 2)
        self._shape = (side, side)
        rows, columns = np.tril_indices(side)
        weights = np.tile(np.where(rows == columns, 1 / 2, 1 / math.sqrt(2)), 2)
        places = np.append(rows * side + columns, columns * side + rows)
        entries = np.tile(np.arange(self.size), 2)
        self._to_matrix = sp.csr_array((weights, (places, entries)), (side**2, self.size))

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.reshape(self._to_matrix @ s, self._shape, order="C") >> 0

    def multipliers(self, solved: cp.Constraint) -> Array:
        return np.atleast_2d(np.ravel(solved.dual_value) @ self._to_matrix)

    def distances(self, s: Array) -> Array:
        eigenvalues = np.linalg.eigvalsh((self._to_matrix @ s[0]).reshape(self._shape))
        return np.atleast_1d(np.linalg.norm(np.minimum(eigenvalues, 0.0)))


class Exponential(Cones):
    """y exp(x / y) <= z."""

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.ExpCone(s[0::3], s[1::3], s[2::3])

    @np.errstate(all="ignore")
    def distances(self, s: Array) -> Array:
        x, y, z = s.T
        raising_z = np.where(y > 0, y * np.exp(x / y) - z, np.inf)
        lowering_x = np.where((y > 0) & (z > 0), x - y * np.log(z / y), np.inf)
        onto_face = np.maximum(x, 0.0) + np.abs(y) + np.maximum(-z, 0.0)  # where y is 0
        return np.asarray(np.maximum(np.min([raising_z, lowering_x, onto_face], axis=0), 0.0))

    def dual_distances(self, y: Array) -> Array:
        u, v, w = y.T
        return self.distances(np.column_stack([u - v, -u, w]))


class Power(Cones):
    """The product of the two bases to their powers is at least the size of the last entry."""

    def __init__(self, first_powers: Array) -> None:
        super().__init__(len(first_powers), 3)
        self._powers = np.column_stack([first_powers, 1 - first_powers])

    def constraint(self, s: cp.Expression) -> cp.Constraint:
        return cp.PowCone3D(s[0::3], s[1::3], s[2::3], self._powers[:, 0])

    def distances(self, s: Array) -> Array:
        bases = np.maximum(s[:, :-1], 0.0)
        excess = np.abs(s[:, -1]) - np.prod(bases**self._powers, axis=1)
        return np.asarray((bases - s[:, :-1]).sum(axis=1) + np.maximum(excess, 0.0))

    def dual_distances(self, y: Array) -> Array:
        return self.distances(np.column_stack([y[:, :-1] / self._powers, y[:, -1]]))


def cones_in(dimensions: Any) -> list[Cones]:
    """Return the cones of CVXPY's `ConeDims`, in Clarabel's order."""
    cones: list[Cones] = [Zero(dimensions.zero, 1), NonNegative(dimensions.nonneg, 1)]
    cones += [SecondOrder(len(list(run)), size) for size, run in itertools.groupby(dimensions.soc)]
    cones += [Semidefinite(side) for side in dimensions.psd]
    cones.append(Exponential(dimensions.exp, 3))
    cones.append(Power(np.array(dimensions.p3d, float)))
    return [part for part in cones if part.count]
