"""Newton steps under the ridge penalty, where the Hessian in (w, b) would be large."""

import math

import numpy as np

from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.linear_systems import (
    MAX_HESSIAN_COLUMNS,
    SMALL_HESSIAN,
    NormalEquations,
    conjugate_gradients,
    hessian_passes,
)

_ACCURACY = 0.1  # a rough direction is enough, since the next step corrects it
_FEWEST_PRODUCTS = 20  # where a factorisation costs less than these, they cannot win
_MOST_PRODUCTS = 300  # beyond this, a fresh gradient is worth more
# The preconditioner is the ridge plus this share of the terms' diagonal, after Hsia et al.
# The whole diagonal would scatter the many eigenvalues that wide data leaves at the ridge's.
_DIAGONAL_SHARE = 1e-3


class RidgeSteps:
    """Conjugate gradients take the steps, until they once take longer than a Hessian would."""

    def __init__(self, program: Program, terms: Terms) -> None:
        self._terms = terms
        self._fit_intercept = program.fit_intercept
        self._longest_b_step = program.convex_loss.longest_b_step
        self._may_factor = terms.d <= MAX_HESSIAN_COLUMNS
        self._products = _MOST_PRODUCTS
        if self._may_factor:
            self._products = min(math.ceil(_direct_passes(terms)), _MOST_PRODUCTS)
        self._factors = False

    def goal(
        self, z: Array, gradient: Array, own: Array, curvatures: RowVector, settings: Settings
    ) -> Array:
        """Return a z at which the quadratic model is nearly least."""
        own = own.copy()
        # Where no term has any curvature, this caps the step in b at one margin.
        in_b = self._terms.total(lambda _, curvatures: curvatures.sum(), curvatures, read_X=False)
        own[-1] = max(abs(gradient[-1]) / self._longest_b_step - in_b, 0.0) + arrays.TINY
        if self._factors:
            return z + self._direct(gradient, own, curvatures)
        step, converged = self._iterative(gradient, own, curvatures, settings)
        self._factors = self._may_factor and not converged
        return z + step

    def learn(self, length: float) -> None:
        """The ridge bounds every step, so no damping needs to be learned."""

    def _direct(self, gradient: Array, own: Array, curvatures: Array) -> Array:
        hessian = self._terms.total(lambda part, h: arrays.weighted_gram(part.X, h), curvatures)
        hessian.flat[:: len(own) + 1] += own
        return -NormalEquations(hessian, self._fit_intercept).solve(gradient)

    def _iterative(
        self, gradient: Array, own: Array, curvatures: RowVector, settings: Settings
    ) -> tuple[Array, bool]:
        terms = self._terms
        if terms.rows.in_memory and 0 < 2 * np.count_nonzero(curvatures) < terms.n:
            terms = terms.select(curvatures > 0)
            curvatures = curvatures[curvatures > 0]

        def block_diagonal(block: Block, curvatures: Array) -> Array:
            return np.append(arrays.column_squares(block.X, curvatures), curvatures.sum())

        def hessian_times(p: Array) -> Array:
            def block_product(block: Block, curvatures: Array) -> Array:
                return block.combine(curvatures * block.margins(p[:-1], p[-1]))

            product = own * p + terms.total(block_product, curvatures)
            product[-1] *= self._fit_intercept
            return np.asarray(product)

        diagonal = own + _DIAGONAL_SHARE * terms.total(block_diagonal, curvatures)
        small = _ACCURACY**2 * (gradient @ (gradient / diagonal))
        return conjugate_gradients(
            hessian_times,
            -gradient,
            precondition=lambda residual: residual / diagonal,
            is_small=lambda residual: bool(residual @ (residual / diagonal) <= small),
            most_steps=self._products,
            settings=settings,
        )


def suits_ridge_steps(terms: Terms) -> bool:
    """Say whether these steps should beat forming the Hessian each time."""
    if terms.d <= SMALL_HESSIAN or terms.d > MAX_HESSIAN_COLUMNS or not terms.rows.in_memory:
        return terms.d > MAX_HESSIAN_COLUMNS
    return _direct_passes(terms) >= _FEWEST_PRODUCTS


def _direct_passes(terms: Terms) -> float:
    X = terms.rows.X
    return hessian_passes(terms.n, terms.d, arrays.stored(X), arrays.is_sparse(X))
