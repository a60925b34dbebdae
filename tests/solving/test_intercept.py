"""The range of optimal intercepts, and the choice of its middle."""

import math

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.core.losses import SquaredHinge
from tests.support import LINE, SIGNS, blobs


class Borrowed(svm_cvx.Loss):
    """The squared hinge, as a loss of the user's own."""

    dual_limit = math.inf
    built_in = SquaredHinge()
    value, derivative = built_in.value, built_in.derivative
    second_derivative, dual = built_in.second_derivative, built_in.dual
    dual_expression = built_in.dual_expression

    def expression(self, margins):
        return cp.square(cp.pos(1 - margins))


@pytest.mark.parametrize(
    "model", [{}, {"C": math.inf}, {"loss": "squared_hinge"}, {"loss": Borrowed()}]
)
@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (lambda b: [], (-11, -5)),
        (lambda b: [b <= -7], (-11, -7)),
        (lambda b: [b == -6], (-6, -6)),
        (lambda b: [cp.square(b) <= 64], (-8, -5)),
    ],
)
def test_the_interval_of_optimal_intercepts(model, limit, expected):
    solution = solve(SVCProblem(LINE, SIGNS, **model, constraints=lambda w, b: [w >= 4, *limit(b)]))
    assert solution.b_interval == pytest.approx(expected, abs=1e-4)
    assert solution.b == pytest.approx(np.mean(expected), abs=1e-4)
    assert solution.solver_status != "iteration_limit"


@pytest.mark.parametrize("C", [1e-5, 1e-7])
@pytest.mark.parametrize(
    ("container", "options"),
    [
        (np.asarray, {"reduce": True}),
        (np.asarray, {"reduce": False}),
        (np.asarray, {"reduce": True, "polish": False}),
        (np.asarray, {"reduce": False, "solver": "clarabel"}),
        (np.asarray, {"reduce": False, "solver": "cd"}),
        (lambda X: da.from_array(X, (700, 4)), {}),
    ],
)
def test_every_route_takes_the_middle_intercept(container, options, C):
    """Every row is inside the margin, so w = C sum of y x, and b is free until one reaches it."""
    X, y = blobs(2_000)
    X += 3
    scores = X @ (C * y @ X)
    interval = (-1 - scores[y < 0]).max(), (1 - scores[y > 0]).min()
    solution = solve(SVCProblem(container(X), y, C), **options)
    assert solution.b_interval == pytest.approx(interval, abs=1e-5)
    assert solution.b == pytest.approx(np.mean(solution.b_interval), abs=1e-12)
    if options.get("polish", True):
        np.testing.assert_array_equal(solution.predict(X) > 0, scores + np.mean(interval) > 0)


def test_with_w_at_zero_a_regressions_intercept_is_a_median():
    """It has as many targets above the tube as below it."""
    y = np.array([0.0, 1.0, 4.0, 9.0])
    solution = svm_cvx.solve(svm_cvx.SVRProblem(np.ones((4, 1)), y, epsilon=0.25))
    assert solution.b_interval == pytest.approx((1.25, 3.75))
    assert solution.b == pytest.approx(2.5)
