"""The linear system of a Newton step with a kernel, solved in memory that grows only as n.

    (K + diag(1 / curvatures)) u + b = right,    where u adds up to zero if there is a b

Conjugate gradients need only products with K. Their preconditioner takes a low-rank part of K, as
in Cutajar et al., and keeps the sum of u at zero.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS, Gram
from svm_cvx.kernels.low_rank import LowRank, low_rank
from svm_cvx.kernels.single import in_single_precision
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.conjugate_gradients import conjugate_gradients
from svm_cvx.solvers.native.normal_equations import Cholesky, RowEquations

_FEW_TERMS = 700  # up to here a factorisation takes less time than the products would
_TERMS_PER_PRODUCT = 25  # a factorisation takes about as long as one product for so many terms
_MOST_PRODUCTS = 200  # beyond this, a fresh model is worth more
_TERMS_PER_FEATURE = 10  # the preconditioner then costs about what a few products do
_MOST_FEATURES = 1_000  # it is formed anew at each step, at a cost of their square
_FEATURE_ENTRIES = 25_000_000  # 200 MB


class KernelSteps:
    """Solves the system for the terms that have curvature."""

    def __init__(self, gram: Gram, fit_intercept: bool, settings: Settings) -> None:
        self._gram = gram
        self._fit_intercept = fit_intercept
        self._settings = settings
        self._most_factored = _FEW_TERMS
        if len(gram.sizes) <= _FEW_TERMS:  # all rows are needed, and cost less at once
            gram.whole()

    def solve(self, index: Array, curvatures: Array, right: Array, allowed_gap: float) -> Array:
        """Return u for these terms, so accurately that its error adds little more to P - D."""
        if len(index) > self._most_factored:
            u, converged = self._iterative(index, curvatures, right, allowed_gap)
            if converged or len(index) > MAX_FACTORED_ROWS or self._settings.expired:
                return u
            self._most_factored = MAX_FACTORED_ROWS
        matrix = self._gram.block(index)
        matrix.flat[:: len(index) + 1] += 1 / curvatures
        u, _ = RowEquations(matrix, self._fit_intercept).solve(right, total=0.0)
        return u

    def _iterative(
        self, index: Array, curvatures: Array, right: Array, allowed_gap: float
    ) -> tuple[Array, bool]:
        shares = self._fit_intercept * curvatures / curvatures.sum()
        weights = np.zeros(len(self._gram.sizes))
        gram = in_single_precision(self._gram, curvatures.max()) or self._gram

        def less_b(values: Array) -> Array:
            return np.asarray(values - shares @ values)

        def times(u: Array) -> Array:
            weights[index] = u
            return less_b(gram.product(weights, index) + u / curvatures)

        may_factor = len(index) <= MAX_FACTORED_ROWS
        return conjugate_gradients(
            times,
            less_b(right),
            precondition=self._preconditioner(index, curvatures),
            is_small=lambda residual: bool(curvatures @ residual**2 / 2 <= allowed_gap),
            most_steps=len(index) // _TERMS_PER_PRODUCT if may_factor else _MOST_PRODUCTS,
            settings=self._settings,
        )

    def _preconditioner(self, index: Array, curvatures: Array) -> Callable[[Array], Array]:
        """Invert the system with the low-rank K, by Woodbury's identity."""
        roots = 1 / np.sqrt(1 / curvatures + self._low_rank.remainder[index])
        features = self._low_rank.features.take(index, axis=1)
        features *= roots
        inner = Cholesky(np.eye(len(features)) + features @ features.T) if len(features) else None

        def inverse(residual: Array) -> Array:
            scaled = roots * residual
            explained = inner.solve(features @ scaled) @ features if inner else 0.0
            return np.asarray(roots * (scaled - explained))

        if not self._fit_intercept:
            return inverse
        from_b = inverse(np.ones(len(index)))

        def balanced_inverse(residual: Array) -> Array:
            u = inverse(residual)
            return np.asarray(u - u.sum() / from_b.sum() * from_b)

        return balanced_inverse

    @cached_property
    def _low_rank(self) -> LowRank:
        n = len(self._gram.sizes)
        most = min(n // _TERMS_PER_FEATURE, _MOST_FEATURES, _FEATURE_ENTRIES // n)
        return low_rank(self._gram, most, lambda: self._settings.expired)
