"""Newton steps under L1, at any width. Each moves only a working set of the weights.

The set holds the weights that are not zero, and those that are most eager to leave zero. So it can
double at each step, and memory follows the number of features that the model selects.

A step is found by coordinate descent, as in newGLMNET by Yuan, Ho and Lin. As in skglm, by Bertrand
et al., every few epochs are followed by Anderson's extrapolation.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, Matrix, RowVector
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.linear_systems import MAX_HESSIAN_COLUMNS, SMALL_HESSIAN, hessian_passes
from svm_cvx.solvers.smo_state import EXACT, FEW_FREE

_NEWCOMERS = 100  # at least; a step on fewer weights is all overhead
_FIRST_TRUST = 16.0  # the root mean square change in the margins that one weight may make in a step
_TRUST_GROWTH = 2.0  # after a full step
_TRUST_SHRINKAGE = 0.1  # at most, after one that was cut short
_MOST_TRUST = 1e12  # beyond this the damping is lost in rounding
_ACCURACY = 0.1  # of the worst violation, for coordinate descent; the next step corrects the rest
_FEWEST_EPOCHS = 10  # where a Hessian costs less than these, coordinate descent cannot win
_MOST_EPOCHS = 300  # beyond this, a fresh model is worth more

_MEMORY = 5  # epochs that one extrapolation combines; more make its system singular
_EPOCHS_PER_STEP = 6  # which cost about what the rest of a Newton step does
_REGULARISATION = 1e-10  # of that system's trace

_HESSIAN_ACCURACY = 1e-3  # of the worst violation; more digits cost little beside the Hessian
_STEPS = 100_000  # of the block solver, which is enough for several of its Newton steps
_STEPS_PER_WEIGHT = 1_000  # on top of those; some tens are usual
_ORTHANTS = 4  # that one step may visit; the next step changes any further signs


@dataclass(frozen=True, kw_only=True)
class L1Model:
    """A quadratic around z = (w, b), plus l1 |w|_1. Its w has only the weights in `columns`.

    The Hessian is diag(own) plus the sum over terms of curvature * (x, 1)(x, 1)'.
    """

    columns: Array
    z: Array
    gradient: Array
    own: Array
    curvatures: RowVector
    l1: float
    fit_intercept: bool
    violations: Array  # of the conditions for a minimum, at z


class L1Steps:
    """Coordinate descent takes the steps, until it has once taken longer than a Hessian would."""

    def __init__(self, program: Program, terms: Terms) -> None:
        self._terms = terms
        self._l1 = program.penalty.l1
        self._fit_intercept = program.fit_intercept
        # A column with no spread moves no margin, and any unit serves for it.
        scale = program.terms.column_scale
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
    def _columns(self) -> "Columns":
        return Columns(arrays.centred(self._terms.rows.X, self._terms.centre))


class Columns:
    """A copy of X, stored column by column."""

    def __init__(self, X: Matrix) -> None:
        n, d = X.shape
        if arrays.is_sparse(X):
            by_column = X.tocsc()
            self._storage = by_column.data, by_column.indices, by_column.indptr
        else:
            self._storage = X.ravel(order="F"), None, n * np.arange(d + 1)
        self._random = np.random.default_rng(0)

    def minimise(
        self, model: L1Model, accuracy: float, most_epochs: int, settings: Settings
    ) -> tuple[Array, bool]:
        """Return a better z, and whether no weight violates by more than `accuracy` there."""
        from svm_cvx.solvers.newton.l1_loops import epoch

        weights, b_curvature = self._weights(model)
        w = model.z[:-1].copy()
        scores = np.zeros(len(model.curvatures))
        history: list[tuple[Array, Array]] = []
        worst = np.inf
        for number in range(1, most_epochs + 1):
            if len(history) > _MEMORY:
                w, scores = _extrapolated(model, weights, history)
                history = []
            if not history:
                order = self._random.permutation(len(w))
            worst = epoch(*self._storage, weights, order, model.curvatures, model.l1, w, scores)
            if (worst <= accuracy and number >= _EPOCHS_PER_STEP) or settings.expired:
                break
            history.append((w.copy(), scores.copy()))

        b = model.z[-1] - model.gradient[-1] / b_curvature - weights["mean"] @ (w - model.z[:-1])
        return np.append(w, b), worst <= accuracy

    def _weights(self, model: L1Model) -> tuple[Array, float]:
        """Return each weight's numbers once b is eliminated, and the curvature in b."""
        from svm_cvx.solvers.newton.l1_loops import WEIGHT, moments

        sums, squares = moments(*self._storage, model.columns, model.curvatures)
        b_curvature = model.curvatures.sum() + model.own[-1]
        weights = np.empty(len(sums), WEIGHT)
        weights["column"] = model.columns
        weights["start"] = model.z[:-1]
        weights["own"] = model.own[:-1]
        weights["mean"] = model.fit_intercept * sums / b_curvature
        weights["slope"] = model.gradient[:-1] - weights["mean"] * model.gradient[-1]
        weights["curvature"] = np.maximum(squares - weights["mean"] * sums, 0.0) + model.own[:-1]
        return weights, b_curvature


def _extrapolated(
    model: L1Model, weights: Array, history: list[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Return the mixture of the epochs whose moves cancel best, unless the last is better."""
    ws, scores = map(np.array, zip(*history, strict=True))
    moves = np.diff(ws, axis=0)
    system = moves @ moves.T
    system += _REGULARISATION * system.trace() * np.eye(len(system))
    shares = np.linalg.solve(system, np.ones(len(system)))
    shares /= shares.sum()

    def value(point: tuple[Array, Array]) -> float:
        w, point_scores = point
        step = w - weights["start"]
        centred = point_scores - weights["mean"] @ step
        square = model.curvatures @ centred**2 + weights["own"] @ step**2
        l1_change = (np.abs(w) - np.abs(weights["start"])).sum()
        return float(weights["slope"] @ step + square / 2 + model.l1 * l1_change)

    return min(history[-1], (shares @ ws[1:], shares @ scores[1:]), key=value)


def minimise_with_hessian(model: L1Model, terms: Terms, settings: Settings) -> Array:
    """Return a better z.

    While no weight changes sign, the L1 term is linear and the signs are bounds. That is the
    problem that `smo` solves on each block, by coordinate steps and Newton steps in turn.
    """
    size = len(model.columns) + model.fit_intercept
    hessian = terms.total(partial(_block_hessian, model.columns), model.curvatures)[:size, :size]
    hessian.flat[:: size + 1] += model.own[:size]
    # In these units the Hessian's diagonal is 1.
    units = 1 / np.sqrt(hessian.diagonal())
    hessian *= units
    hessian *= units[:, None]
    # The block solver's tolerances are absolute, so the worst violation is made about 1 too.
    worst = (model.violations[:size] * units).max()
    start = model.z[:size] / units / worst
    slopes = model.gradient[:size] * units / worst
    is_weight = np.arange(size) < len(model.columns)
    l1 = model.l1 * units * is_weight / worst

    steps_left = _STEPS + _STEPS_PER_WEIGHT * size
    step = np.zeros(size)
    signs = np.zeros(size)
    for _ in range(_ORTHANTS):
        previous = signs
        signs = is_weight * np.where(step != -start, np.sign(start + step), -np.sign(slopes))
        if previous.any() and not ((signs != previous) & (np.abs(slopes) > l1)).any():
            break
        low = np.where(is_weight & (signs >= 0), -start, -np.inf)
        high = np.where(is_weight & (signs <= 0), -start, np.inf)
        gradient = -slopes - l1 * signs
        steps_left -= _minimise_in_box(hessian, low, high, step, gradient, steps_left, settings)
        slopes = -gradient - l1 * signs

    z = model.z.copy()
    z[:size] = (start + step) * worst * units
    return np.asarray(z)


def _block_hessian(columns: Array, block: Block, curvatures: Array) -> Array:
    if not arrays.is_sparse(block.X) or 2 * len(columns) <= block.X.shape[1]:
        return arrays.weighted_gram(arrays.take_columns(block.X, columns), curvatures)
    # Copying most of a sparse X would cost more than the columns that are not needed.
    with_b = np.append(columns, -1)
    return np.asarray(arrays.weighted_gram(block.X, curvatures)[np.ix_(with_b, with_b)])


def _minimise_in_box(
    hessian: Array,
    low: Array,
    high: Array,
    step: Array,
    gradient: Array,
    most_steps: int,
    settings: Settings,
) -> int:
    """Move `step` and its negated gradient, first roughly and then exactly if that is cheap."""
    from svm_cvx.solvers.smo_steps import work_on_block

    flat = np.ascontiguousarray(hessian).reshape(-1)
    steps = 0
    credit = 0.0
    is_done = False
    while not is_done and steps < most_steps and not settings.expired:
        taken, credit, is_done = work_on_block(
            flat, low, high, step, gradient, _HESSIAN_ACCURACY, credit
        )
        steps += taken
    if np.count_nonzero((low < step) & (step < high)) <= FEW_FREE and not settings.expired:
        steps += work_on_block(flat, low, high, step, gradient, EXACT, math.inf)[0]
    settings.ledger.count(steps)
    return steps
