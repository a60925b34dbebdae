"""Measuring a model written in plain CVXPY, on our `solve` and on CVXPY's own with Clarabel.

Each run gets a new program, since CVXPY keeps what it compiled.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import datasets
import numpy as np
from cells import Cell
from timing import Timer

import svm_cvx

_GRADES = 5
_REPEATS = 3


def measure(cell: Cell, timer: Timer) -> dict[str, Any]:
    """Return the cell's figures. Its model is a key of `_PROGRAMS`."""
    X, y = datasets.load(cell.data)
    state = partial(_PROGRAMS[cell.model], X, np.where(y > 0, 1.0, -1.0), cell.C)
    is_ours = cell.contender == "svm_cvx"
    solve = svm_cvx.solve if is_ours else partial(cp.Problem.solve, solver="CLARABEL")
    runs = [timer.once(partial(solve, state())) for _ in range(_REPEATS)]
    row = {"seconds": statistics.median(seconds for seconds, _ in runs), "status": "done"}
    _, solution = runs[-1]
    if is_ours:
        row |= {"status": solution.status, "gap": solution.certificate.relative_gap}
    return row


def _with_loss(loss: Callable[[Any, Any], Any], X: Any, y: Any, C: float) -> cp.Problem:
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    paid = loss(cp.multiply(y, X @ w + b), w)
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + C * cp.sum(paid)))


def _ordinal(X: Any, y: Any, C: float) -> cp.Problem:
    """The grades are equal shares of the rows, by a noisy linear score."""
    rng = np.random.default_rng(0)
    n, d = X.shape
    scores = X @ rng.normal(size=d) / np.sqrt(d) + rng.normal(size=n) / 2
    grades = np.argsort(np.argsort(scores)) * _GRADES // n
    w, thresholds = cp.Variable(d), cp.Variable(_GRADES - 1)
    low, high = grades < _GRADES - 1, grades > 0
    too_high = cp.pos(1 + X[low] @ w - thresholds[grades[low]])
    too_low = cp.pos(1 - X[high] @ w + thresholds[grades[high] - 1])
    objective = cp.sum_squares(w) / 2 + C * (cp.sum(too_high) + cp.sum(too_low))
    return cp.Problem(cp.Minimize(objective), [cp.diff(thresholds) >= 0])


def _svdd(X: Any, y: Any, C: float) -> cp.Problem:
    """With the squares expanded, as in the gallery. At C = 1 a tenth of the rows lie outside."""
    centre, rho = cp.Variable(X.shape[1]), cp.Variable()
    outside = cp.pos((X**2).sum(axis=1) - 2 * X @ centre - rho)
    return cp.Problem(cp.Minimize(cp.sum_squares(centre) + rho + 10 * C * cp.mean(outside)))


_PROGRAMS: dict[str, Callable[[Any, Any, float], cp.Problem]] = {
    "hinge": partial(_with_loss, lambda m, w: cp.pos(1 - m)),
    "pinball": partial(_with_loss, lambda m, w: cp.maximum(1 - m, 0.3 * (m - 1))),
    "ordinal": _ordinal,
    "svdd": _svdd,
    "robust": partial(_with_loss, lambda m, w: cp.pos(1 - m + 0.2 * cp.norm(w))),
    "logistic": partial(_with_loss, lambda m, w: cp.logistic(-m)),
    "least-squares": partial(_with_loss, lambda m, w: cp.square(1 - m)),
}
