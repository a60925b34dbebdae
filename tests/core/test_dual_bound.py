"""The certificate of a user's loss rests on the values of its expression, and on no formula."""

import cvxpy as cp
import numpy as np
import pytest
from flint import arb

import svm_cvx
from svm_cvx import SVCProblem, certify, solve
from svm_cvx.core.custom_loss import BELOW_STEEPEST, dual_bound
from svm_cvx.core.losses import LOSSES, Logistic
from tests.halved import Halved
from tests.support import LINE, SIGNS, attempt, blobs

SHARES = np.concatenate([np.geomspace(1e-200, 0.5, 40), 1 - np.geomspace(BELOW_STEEPEST, 0.5, 20)])
DUALS = {
    "logistic": (SHARES, lambda u: -u * u.log() - (1 - u) * (-u).log1p()),
    "exponential": (np.geomspace(1e-200, 1e12, 60), lambda u: u - u * u.log()),
    "squared_hinge": (np.geomspace(1e-200, 1e12, 60), lambda u: u - u * u / 4),
    "hinge": (SHARES, lambda u: u),
}


def values_of(loss):
    return lambda margins: (loss.value(margins), np.zeros_like(margins))


@pytest.mark.parametrize("name", DUALS)
def test_the_bound_is_true_and_close_and_a_wrong_slope_only_loosens_it(name):
    loss = LOSSES[name]
    slopes, dual = DUALS[name]
    exact = [dual(arb(u)) for u in slopes]
    close = dual_bound(values_of(loss), loss.derivative, slopes)
    assert all(arb(bound) <= value for bound, value in zip(close, exact, strict=True))
    np.testing.assert_allclose(close, [float(value) for value in exact], rtol=1e-10, atol=1e-10)
    for wrong in (lambda m: loss.derivative(m + 3), lambda m: 0 * m, lambda m: -np.exp(m)):
        loose = dual_bound(values_of(loss), wrong, slopes)
        assert not any(arb(bound) > value for bound, value in zip(loose, exact, strict=True))


def test_a_slope_that_the_loss_never_has_proves_nothing():
    hinge = LOSSES["hinge"]
    assert dual_bound(values_of(hinge), hinge.derivative, np.array([0, 1.5])).tolist() == [
        0,
        -np.inf,
    ]


class TwoBends(svm_cvx.Loss):
    """The logistic loss and a second one at -200. Its dual pretends that the second is further."""

    dual_limit = 2.0
    one = Logistic()

    def value(self, m):
        return self.one.value(m) + self.one.value(m + 200)

    def derivative(self, m):
        return self.one.derivative(m) + self.one.derivative(m + 200)

    def second_derivative(self, m):
        return self.one.second_derivative(m) + self.one.second_derivative(m + 200)

    def dual(self, u):
        return self.one.dual(np.minimum(u, 1)) - 101 * np.maximum(u - 1, 0)

    def expression(self, m):
        return cp.logistic(-m) + cp.logistic(-m - 200)

    def dual_expression(self, u):
        return cp.Constant(self.dual(u.value)) if u.is_constant() else u


def test_a_dual_that_is_wrong_only_far_away_gives_no_false_bound():
    X = np.array([[1.0], [300.0], [-1.0]])
    problem = SVCProblem(
        X, [1, 0, 0], loss=TwoBends(), sample_weight=[1, 1e-3, 1], fit_intercept=False
    )
    grid = np.linspace(-2, 2, 400_001)
    objectives = (
        grid**2 / 2 + TwoBends().value(np.outer(grid, X[:, 0] * [1, -1, -1])) @ problem.costs
    )
    optimum = objectives.min()
    for u in np.linspace(1, 2, 11):
        proof = certify(problem, w=[0.7], alpha=[0.34, 1e-3 * u, 0.34])
        assert proof.dual_objective <= optimum
    problem = problem.replace(X=X * [[1], [3], [1]], sample_weight=[1, 5e-4, 1])
    objectives = grid**2 / 2 + TwoBends().value(np.outer(grid, [1, -900, 1])) @ problem.costs
    found = solve(problem)
    assert found.margins[1] < -190
    assert found.certificate.dual_objective <= objectives.min()
    assert found.objective == pytest.approx(objectives.min(), rel=1e-6)


def test_a_value_that_is_too_low_only_far_away_gives_no_false_bound():
    class Capped(Halved):
        def value(self, margins):
            return super().value(np.maximum(margins, -150))

    proof = certify(SVCProblem(LINE, SIGNS, loss=Capped()), w=[0.0], b=1000.0)
    assert proof.primal_objective == pytest.approx(1000)


@pytest.mark.parametrize("model", [{}, {"kernel": "rbf"}, {"l1_ratio": 1}, {"C": 1e4}])
def test_rows_far_on_the_wrong_side_leave_the_proof_tight(model):
    X, y = blobs(200)
    X[0] *= -300
    problem = SVCProblem(X, y, loss=Halved(), **model)
    found = attempt(problem, tol=1e-8)
    assert found.status == "certified"
    same = solve(problem.replace(loss="logistic", C=problem.C / 2), tol=1e-8)
    assert found.objective == pytest.approx(same.objective, rel=2e-8)


@pytest.mark.parametrize("C", [1, 1e4, 1e8, 1e12])
@pytest.mark.parametrize(
    "expression",
    [
        lambda m: cp.logistic(m) - m,
        lambda m: (2 * cp.logistic(m) - 2 * m) / 2,
        lambda m: (cp.logistic(-m) + 1e6) - 1e6,
        lambda m: cp.log_sum_exp(cp.vstack([0 * m, m]), axis=0) - m,
    ],
)
def test_an_expression_whose_terms_cancel_gives_no_false_bound(expression, C):
    plain = SVCProblem(*blobs(distance=8), C, loss="logistic")
    truth = solve(plain, tol=1e-11).certificate
    loss = type("Cancelling", (Logistic,), {"expression": lambda _, m: expression(m)})()
    proof = attempt(plain.replace(loss=loss)).certificate
    assert proof.dual_objective <= truth.primal_objective
    assert truth.dual_objective <= proof.primal_objective


def test_mild_cancelling_is_still_certified():
    loss = type("Mild", (Logistic,), {"expression": lambda _, m: cp.logistic(m) - m})()
    assert solve(SVCProblem(*blobs(distance=8), 100, loss=loss)).status == "certified"
