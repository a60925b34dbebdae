"""Newton steps under L1, at any width. Each moves only a working set of the weights.

The set holds the weights that are not zero, and those that are most eager to leave zero. So it can
double at each step, and memory follows the number of features that the model selects.
"""

import math
from functools import cached_property

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, RowVector
from svm_cvx.model.instance import Instance
from svm_cvx.model.terms import Terms
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.l1_columns import Columns
from svm_cvx.solvers.native.l1_hessian import minimise_with_hessian
from svm_cvx.solvers.native.l1_model import L1Model
from svm_cvx.solvers.native.normal_equations import (
    MAX_HESSIAN_COLUMNS,
    SMALL_HESSIAN,
    hessian_passes,
)

_NEWCOMERS = 100  # at least; a step on fewer weights is all overhead
_FIRST_TRUST = 16.0  # the root mean square change in the margins that one weight may make in a step
_TRUST_GROWTH = 2.0  # after a full step
_TRUST_SHRINKAGE = 0.1  # at most, after one that was cut short
_MOST_TRUST = 1e12  # beyond this the damping is lost in rounding
_ACCURACY = 0.1  # of the worst violation, for coordinate descent; the next step corrects the rest
_FEWEST_EPOCHS = 10  # where a Hessian costs less than these, coordinate descent cannot win
_MOST_EPOCHS = 300  # beyond this, a fresh model is worth more


class L1Steps:
    """Coordinate descent takes the steps, until it has once taken longer than a Hessian would."""

    def __init__(self, instance: Instance, terms: Terms) -> None:
        self._terms = terms
        self._l1 = instance.penalty.l1
        self._fit_intercept = instance.fit_intercept
        # A column with no spread moves no margin, and any unit serves for it.
        scale = instance.terms.column_scale
        self._scale = np.append(np.where(scale > 0, scale, 1.0), 1.0)
        self._is_ill_conditioned = False
        self._trust = _FIRST_TRUST

    def learn(self, length: float) -> None:
        """Trust the model less after a step that had to be cut short, and more after a full one."""
        factor = _TRUST_GROWTH if length == 1 else max(length, _TRUST_SHRINKAGE)
        self._trust = min(factor * self._trust, _MOST_TRUST)

    def goal(
        self, z: Array, gradient: Array, own: Array, curvatures: RowVector, settings: Settings
    ) -> Array:
        """Return a z at which the quadratic model plus the L1 term is nearly least."""
        violations = self._violations(z, gradient)
        eagerness = violations / self._scale
        columns = self._working_set(z[:-1], eagerness[:-1])
        unknowns = np.append(columns, len(z) - 1)
        # Levenberg and Marquardt's damping bounds a step along which the model is flat.
        damping = eagerness.max() / self._trust * self._scale[unknowns] ** 2
        model = L1Model(
            columns=columns,
            z=z[unknowns],
            gradient=gradient[unknowns],
            own=own[unknowns] + damping + TINY,
            curvatures=curvatures,
            l1=self._l1,
            fit_intercept=self._fit_intercept,
            violations=violations[unknowns],
        )
        goal = z.copy()
        if model.violations.any():
            goal[unknowns] = self._minimise(model, settings)
        return goal

    def _violations(self, z: Array, gradient: Array) -> Array:
        """Return how far each slope is from one that the L1 term would balance."""
        at_zero = np.maximum(np.abs(gradient) - self._l1, 0.0)
        violations = np.where(z == 0, at_zero, np.abs(gradient + self._l1 * np.sign(z)))
        violations[-1] = abs(gradient[-1])
        return violations

    def _working_set(self, w: Array, eagerness: Array) -> Array:
        is_selected = w != 0
        selected = int(np.count_nonzero(is_selected))
        size = selected + max(selected, _NEWCOMERS)
        priority = np.where(is_selected, np.inf, eagerness)
        if not self._terms.rows.in_memory and size > MAX_HESSIAN_COLUMNS:
            size = MAX_HESSIAN_COLUMNS
            priority = priority if selected < size else eagerness
        columns = np.flatnonzero(priority)
        if len(columns) <= size:
            return columns
        return np.sort(columns[np.argpartition(priority[columns], -size)[-size:]])

    def _minimise(self, model: L1Model, settings: Settings) -> Array:
        terms = self._terms
        width = len(model.columns)
        if width > MAX_HESSIAN_COLUMNS:
            epochs = _MOST_EPOCHS
        elif width <= SMALL_HESSIAN or self._is_ill_conditioned or not terms.rows.in_memory:
            epochs = 0
        else:
            entries = arrays.stored(terms.rows.X) * width / terms.d
            is_sparse = arrays.is_sparse(terms.rows.X)
            epochs = math.ceil(hessian_passes(terms.n, width, entries, is_sparse))
        if epochs < _FEWEST_EPOCHS:
            return minimise_with_hessian(model, terms, settings)
        accuracy = _ACCURACY * model.violations.max()
        z, converged = self._columns.minimise(model, accuracy, epochs, settings)
        self._is_ill_conditioned |= not converged
        return z

    @cached_property
    def _columns(self) -> Columns:
        return Columns(arrays.centred(self._terms.rows.X, self._terms.centre))
