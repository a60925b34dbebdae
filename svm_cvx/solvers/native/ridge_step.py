"""Newton steps under the ridge penalty, where the Hessian in (w, b) would be large."""

import math
from functools import cached_property

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.model.instance import Instance
from svm_cvx.model.terms import Block, Terms
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.conjugate_gradients import conjugate_gradients
from svm_cvx.solvers.native.normal_equations import (
    MAX_HESSIAN_COLUMNS,
    SMALL_HESSIAN,
    NormalEquations,
    RowEquations,
    hessian_passes,
)

_ACCURACY = 0.1  # a rough direction is enough, since the next step corrects it
_FEWEST_PRODUCTS = 20  # where a factorisation costs less than these, they cannot win
_MOST_PRODUCTS = 300  # beyond this, a fresh gradient is worth more
# The preconditioner is the ridge plus this share of the terms' diagonal, after Hsia et al.
# The whole diagonal would scatter the many eigenvalues that wide data leaves at the ridge's.
_DIAGONAL_SHARE = 1e-3


class RidgeSteps:
    """Conjugate gradients take the steps, until they have once taken longer than a direct solve.

    That solve is in the smaller of n and d.
    """

    def __init__(self, instance: Instance, terms: Terms) -> None:
        self._terms = terms
        self._fit_intercept = instance.fit_intercept
        self._may_factor = terms.rows.in_memory and min(terms.n, terms.d) <= MAX_HESSIAN_COLUMNS
        self._products = _MOST_PRODUCTS
        if self._may_factor:
            self._products = min(math.ceil(direct_passes(terms)), _MOST_PRODUCTS)
        self._factors = self._products < _FEWEST_PRODUCTS

    def goal(
        self, z: Array, gradient: Array, own: Array, curvatures: RowVector, settings: Settings
    ) -> Array:
        """Return a z at which the quadratic model is nearly least."""
        if self._factors:
            return z + self._direct(gradient, own, curvatures)
        step, converged = self._iterative(gradient, own, curvatures, settings)
        self._factors = self._may_factor and not converged
        return z + step

    def learn(self, length: float) -> None:
        """The ridge bounds every step, so no damping needs to be learned."""

    def _direct(self, gradient: Array, own: Array, curvatures: Array) -> Array:
        if self._terms.d <= self._terms.n:
            hessian = arrays.weighted_gram(self._X, curvatures) + np.diag(own)
            return -NormalEquations(hessian, self._fit_intercept).solve(gradient)
        # With u = curvature * the change in each score, the step in w is -(gradient + X' u) / own.
        curved = np.flatnonzero(curvatures > arrays.TINY)
        if not len(curved):
            return np.append(-gradient[:-1] / own[:-1], -np.sign(gradient[-1]))
        matrix = self._dot_products[np.ix_(curved, curved)] / own[0]
        matrix.flat[:: len(curved) + 1] += 1 / curvatures[curved]
        equations = RowEquations(matrix, self._fit_intercept)
        u = np.zeros(len(curvatures))
        right = -(self._X @ gradient[:-1])[curved] / own[0]
        u[curved], minus_db = equations.solve(right, total=-gradient[-1])
        dw = -(gradient[:-1] + arrays.weighted_sum(self._X, u)) / own[0]
        return np.append(dw, -minus_db)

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

        from_terms = terms.total(block_diagonal, curvatures)
        own = np.append(own[:-1], max(abs(gradient[-1]) - from_terms[-1], 0.0) + arrays.TINY)
        diagonal = own + _DIAGONAL_SHARE * from_terms
        small = _ACCURACY**2 * (gradient @ (gradient / diagonal))
        return conjugate_gradients(
            hessian_times,
            -gradient,
            precondition=lambda residual: residual / diagonal,
            is_small=lambda residual: bool(residual @ (residual / diagonal) <= small),
            most_steps=self._products,
            settings=settings,
        )

    @cached_property
    def _X(self) -> Matrix:
        return arrays.centred(self._terms.rows.X, self._terms.centre)

    @cached_property
    def _dot_products(self) -> Array:
        return arrays.dense(self._X @ self._X.T)


def direct_passes(terms: Terms) -> float:
    """Estimate what a direct solve on rows in memory costs, in products with the Hessian."""
    X = terms.rows.X
    smaller, larger = sorted(X.shape)
    return hessian_passes(larger, smaller, arrays.stored(X), arrays.is_sparse(X))


def suits_ridge_steps(terms: Terms) -> bool:
    """Say whether these steps should beat forming the Hessian in (w, b) each time."""
    if not terms.rows.in_memory:
        return terms.d > MAX_HESSIAN_COLUMNS
    is_wide = terms.d > min(max(terms.n, SMALL_HESSIAN), MAX_HESSIAN_COLUMNS)
    return is_wide or (terms.d > SMALL_HESSIAN and direct_passes(terms) >= _FEWEST_PRODUCTS)
