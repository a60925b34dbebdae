"""From the rows of a regression to its terms: one for each side of the tube."""

import math
from dataclasses import dataclass

import numpy as np

from svm_cvx.core.program import Regression
from svm_cvx.core.terms import Terms
from svm_cvx.data.arrays import Array, power_of_two_near
from svm_cvx.data.rows import TrainingRows, end_to_end
from svm_cvx.models.parts import priced

_USUAL_EPSILON = 0.1  # as in LIBSVM, whose guide takes the targets to be of about unit size
_WIDEST_TUBE = 0.2  # of the standard deviation, so that targets from half that size get the usual
_SAMPLED = 1_000  # targets of each block, which tell their spread well enough for a unit


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Where the targets lie, as `Regression` holds it."""

    lowest: float
    highest: float
    offset: float  # which the terms subtract, since far-off targets would lose their digits
    unit: float


def survey(data: TrainingRows, *, may_shift: bool) -> Survey:
    """Look at the targets of the rows that count. Only the two ends are exact."""

    def ends_and_sample(X: None, start: int, y: Array, weights: Array) -> Array:
        y = y[weights > 0]
        return np.array([y.min(), y.max(), *y[:: len(y) // _SAMPLED + 1]]) if len(y) else y

    y = np.concatenate(data.rows.scan(ends_and_sample, data.y, data.weights, read_X=False))
    middle = float(np.partition(y, len(y) // 2)[len(y) // 2])
    deviations = np.abs(y - middle)
    spread = np.median(deviations) or deviations.mean() or abs(middle)
    return Survey(
        lowest=float(y.min()),
        highest=float(y.max()),
        offset=middle if may_shift else 0.0,
        unit=power_of_two_near(float(spread)),
    )


def usual_epsilon(data: TrainingRows) -> float:
    """Return the default epsilon, which is narrower for targets that would all fit in the tube."""
    epsilon = min(_USUAL_EPSILON, _WIDEST_TUBE * _deviation_of(data) or _USUAL_EPSILON)
    return float(f"{epsilon:.2g}")  # which prints well, and hides the order of the sums


def _deviation_of(data: TrainingRows) -> float:
    """Return the weighted standard deviation of the targets."""
    found = survey(data, may_shift=True)
    middle = found.offset
    reach = max(found.highest - middle, middle - found.lowest)
    if not 0 < reach < math.inf:
        return reach

    def moments(X: None, start: int, y: Array, weights: Array) -> Array:
        counted = weights > 0
        scaled = (y[counted] - middle) / reach  # whose squares cannot overflow
        return np.array([weights[counted] @ scaled**power for power in range(3)])

    by_block = data.rows.scan(moments, data.y, data.weights, read_X=False)
    total, first, second = np.sum(by_block, axis=0)
    return reach * math.sqrt(max(second / total - (first / total) ** 2, 0.0))


def tube_terms(data: TrainingRows, task: Regression, C: float) -> Terms:
    """Return the terms that pay above the tube, and then those that pay below it."""
    n = data.rows.n
    rows = data.rows.twice()
    # Workers get these three numbers, and not the task with all its y.
    offset = task.offset
    epsilon = task.epsilon
    quantile = task.quantile

    def signs_of_block(X: None, start: int, y: Array) -> Array:
        return np.where(start + np.arange(len(y)) < n, 1.0, -1.0)

    def targets_of(X: None, start: int, y: Array, signs: Array) -> Array:
        return np.asarray(signs * (y - offset) - epsilon)

    def weights_of(X: None, start: int, weights: Array, signs: Array) -> Array:
        return np.asarray(2 * np.where(signs > 0, quantile, 1 - quantile) * weights)

    y = end_to_end(data.y, data.y)
    signs = rows.map(signs_of_block, y, read_X=False)
    terms = Terms(
        rows=rows,
        signs=signs,
        targets=rows.map(targets_of, y, signs, read_X=False),
        costs=rows.map(weights_of, end_to_end(data.weights, data.weights), signs, read_X=False),
    )
    return priced(terms, C)
