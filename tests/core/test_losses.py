import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.core.losses import LOSSES, Logistic
from tests.halved import Halved
from tests.support import LINE, SIGNS, blobs, cancer

GOOD = Logistic()


@pytest.mark.parametrize("name", ["squared_hinge", "logistic", "exponential"])
def test_built_in_losses_pass_the_check_of_custom_ones(name):
    loss, margins = LOSSES[name], np.linspace(-3.05, 3.05, 30)
    assert solve(SVCProblem(LINE, SIGNS, loss=type(loss)())).status == "certified"
    for function, slope in (
        (loss.value, loss.derivative),
        (loss.derivative, loss.second_derivative),
    ):
        estimate = (function(margins + 1e-6) - function(margins - 1e-6)) / 2e-6
        np.testing.assert_allclose(slope(margins), estimate, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"value": lambda _, m: GOOD.value(m) - 1e-3}, "value must be non-negative"),
        ({"derivative": lambda _, m: -GOOD.derivative(m)}, "must not increase"),
        ({"dual_limit": 0.9}, "steeper than dual_limit"),
        ({"second_derivative": lambda _, m: -np.ones_like(m)}, "second_derivative must be"),
        ({"dual": lambda _, u: GOOD.dual(u) + 1e-6}, "would not be a lower bound"),
        ({"dual": lambda _, u: GOOD.dual(u) - 1e-6}, "must equal value"),
        ({"expression": lambda _, m: -GOOD.expression(m)}, "expression convex"),
        ({"dual_expression": lambda _, u: -GOOD.dual_expression(u)}, "dual_expression concave"),
        ({"expression": lambda _, m: 2 * GOOD.expression(m)}, "expression and value differ"),
        ({"dual_expression": lambda _, u: 2 * GOOD.dual_expression(u)}, "and dual differ"),
        ({"expression": lambda _, m: GOOD.expression(m) + cp.Variable()}, "no variable or param"),
        ({"dual_expression": lambda _, u: cp.Parameter(2) + u}, "no variable or parameter"),
        ({"expression": lambda _, m: cp.sum(GOOD.expression(m))}, "one entry for each"),
        ({"expression": lambda _, m: GOOD.expression(m) + cp.pos(m - 500)}, "must not increase"),
        ({"expression": lambda _, m: GOOD.expression(m) - 1e-14 * m}, "at large margins"),
        ({"expression": lambda _, m: GOOD.expression(m) + 1e-9 * cp.inv_pos(m + 500)}, "defined"),
    ],
)
def test_each_fault_of_a_custom_loss_is_named(changes, fault):
    with pytest.raises(svm_cvx.InvalidProblemError, match=fault):
        SVCProblem(LINE, SIGNS, loss=type("Faulty", (Logistic,), changes)())


def test_logistic_and_squared_hinge_match_scikit_learn():
    X, y = cancer()
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    ours = solve(SVCProblem(X, y, loss="logistic"))
    np.testing.assert_allclose(
        [*ours.w, ours.b], [*logistic.coef_[0], *logistic.intercept_], atol=1e-8
    )
    squared = LinearSVC(fit_intercept=False, tol=1e-12, dual=False).fit(X, y)
    ours = solve(SVCProblem(X, y, loss="squared_hinge", fit_intercept=False))
    np.testing.assert_allclose(ours.w, squared.coef_[0], atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "exponential"])
def test_large_margins_do_not_overflow(loss):
    X = np.array([[-1e6], [-1], [1], [1e6]])
    assert solve(SVCProblem(X, SIGNS, 1e4, loss=loss)).status == "certified"
    assert solve(SVCProblem(*cancer(False), loss=loss)).status == "certified"


def test_wide_smooth_problems_use_conjugate_gradients():
    X, y = blobs(40, 2_100)
    ours = solve(SVCProblem(X, y, loss="logistic"), solver="newton")
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(
        ours.w, theirs.coef_[0], atol=ours.certificate.w_distance_bound + 1e-8
    )


def test_a_new_built_in_loss_needs_only_its_class(monkeypatch):
    monkeypatch.setitem(LOSSES, "halved", Halved())
    problem = SVCProblem(*blobs(), 2, loss="halved")
    comparison = svm_cvx.compare(problem, solvers=["newton", "clarabel"])
    assert comparison.agree
    expected = solve(SVCProblem(*blobs(), 1, loss="logistic")).objective
    assert comparison.table["primal_objective"].tolist() == pytest.approx([expected] * 3)
    assert "halved" in svm_cvx.list_solvers().set_index("solver").loc["newton", "losses"]
    assert "ln(1 + exp(" in str(svm_cvx.declare(problem, "primal"))
    with pytest.raises(svm_cvx.UnsupportedError, match="halved"):
        svm_cvx.certify(problem, w=np.zeros(4), exact=True)


def test_a_users_loss_is_never_given_nan_for_a_dropped_row():
    class Strict(Halved):
        def dual(self, u):
            return super().dual(np.asarray_chkfinite(u))

    problem = SVCProblem(LINE, SIGNS, loss=Strict(), sample_weight=[0, 1, 1, 1])
    assert solve(problem).status == "certified"
