"""The problem as `ipm` sees it, and the linear system of each of its steps.

The L1 term is one more hinge for each weight, since l1 |w| = l1 w + 2 l1 max(0, -w). Such a term
has the weight itself as its margin, so it adds only a diagonal to the normal equations.

A nu model's level is one more column, -s, whose weight has a linear term in the place of a penalty.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.model.terms import Block
from svm_cvx.solvers.native.normal_equations import NormalEquations, RowEquations


class Hinges:
    """The n terms of the data and then, under L1, one for each weight.

    Each has the complementary pair (surplus, alpha). Those from `first_capped` on have a finite
    cost, and so the pair (slack, mu) too. A vector of pairs holds the first kind, then the second.
    """

    def __init__(self, instance: Instance, block: Block) -> None:
        self.has_level = instance.alpha_total is not None
        if self.has_level:
            block = replace(block, X=arrays.with_columns(block.X, -block.signs))
        self.block = block
        self.fit_intercept = instance.fit_intercept
        self.l1 = instance.penalty.l1
        self.n, d = block.X.shape
        on_weights = d if self.l1 else 0
        self.costs = np.append(block.costs, np.full(on_weights, 2 * self.l1))
        self.targets = np.append(np.full(self.n, block.targets), np.zeros(on_weights))
        self.first_capped = self.n if isinstance(instance.loss, HardMargin) else 0
        self.curvature = np.append(np.full(d, instance.penalty.l2), 0.0)  # of the penalty
        self.linear_term = np.append(np.full(d, self.l1), 0.0)
        if instance.alpha_total is not None:
            self.curvature[-2] = 0.0
            self.linear_term[-2] = -instance.alpha_total

    def answer(self, z: Array, alpha: Array) -> Answer:
        """Return the answer at these unknowns, among which any level stands before b."""
        if self.has_level:
            return Answer(w=z[:-2], level=z[-2], b=z[-1], alpha=alpha[: self.n])
        return Answer(w=z[:-1], b=z[-1], alpha=alpha[: self.n])

    def margins(self, z: Array) -> Array:
        """Return each term's margin."""
        margins = self.block.margins(z[:-1], z[-1])
        return np.concatenate([margins, z[:-1]]) if self.l1 else margins

    def combine(self, alpha: Array) -> Array:
        """Return the transpose of `margins`, applied to alpha."""
        combined = self.block.combine(alpha[: self.n])
        if self.l1:
            combined[:-1] += alpha[self.n :]
        combined[-1] *= self.fit_intercept
        return combined

    def fold(self, pairs: Array, sign: float) -> Array:
        """Return each term's first entry, plus `sign` times any second one."""
        count = len(self.costs)
        folded = pairs[:count].copy()
        folded[self.first_capped :] += sign * pairs[count:]
        return folded

    def unfold(self, d_alpha: Array) -> Array:
        """Return the change in the dual half of every pair, since mu falls as alpha rises."""
        return np.concatenate([d_alpha, -d_alpha[self.first_capped :]])


class System(ABC):
    """The two equations of a step, factored once for several right-hand sides.

    curvature dz - combine(d_alpha) = residual
    margins(dz) + d_alpha / weights = shortfalls
    """

    def __init__(self, hinges: Hinges, weights: Array) -> None:
        self.hinges = hinges
        self.weights = weights
        self.diagonal = hinges.curvature.copy()
        if hinges.l1:
            self.diagonal[:-1] += weights[hinges.n :]

    @abstractmethod
    def solve(self, residual: Array, shortfalls: Array) -> tuple[Array, Array]:
        """Return dz and d_alpha."""


class InColumns(System):
    """Eliminates d_alpha, which leaves d + 1 normal equations, as in Ferris and Munson."""

    def __init__(self, hinges: Hinges, weights: Array) -> None:
        super().__init__(hinges, weights)
        matrix = arrays.weighted_gram(hinges.block.X, weights[: hinges.n])
        matrix.flat[:: len(matrix) + 1] += self.diagonal
        self._equations = NormalEquations(matrix, hinges.fit_intercept)

    def solve(self, residual: Array, shortfalls: Array) -> tuple[Array, Array]:
        dz = self._equations.solve(residual + self.hinges.combine(self.weights * shortfalls))
        return dz, self.weights * (shortfalls - self.hinges.margins(dz))


class InRows(System):
    """Eliminates the step in w, which leaves n equations. It is for L1 on wide data."""

    def __init__(self, hinges: Hinges, weights: Array) -> None:
        super().__init__(hinges, weights)
        scaled = arrays.scale_columns(hinges.block.X, 1 / np.sqrt(self.diagonal[:-1]))
        matrix = arrays.dense(scaled @ scaled.T)
        matrix.flat[:: hinges.n + 1] += 1 / weights[: hinges.n]
        self._equations = RowEquations(matrix, hinges.fit_intercept)

    def solve(self, residual: Array, shortfalls: Array) -> tuple[Array, Array]:
        block = self.hinges.block
        on_terms, on_weights = np.split(shortfalls, [self.hinges.n])
        l1_weights = self.weights[self.hinges.n :]
        dw = (residual[:-1] + l1_weights * on_weights) / self.diagonal[:-1]
        signed, db = self._equations.solve(block.signs * on_terms - block.X @ dw, -residual[-1])
        dw += arrays.weighted_sum(block.X, signed) / self.diagonal[:-1]
        return np.append(dw, db), np.append(block.signs * signed, l1_weights * (on_weights - dw))
