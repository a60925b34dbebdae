import math

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import svm_cvx
from svm_cvx import SVCProblem, certify, solve
from tests.support import LINE, OVERLAP, SIGNS, blobs, cancer

CONSTRAINTS = {
    "sign": lambda w, b: {"sign": w[:2] <= 0},
    "monotone": lambda w, b: {"monotone": cp.diff(w) >= 0.1},
    "tied": lambda w, b: {"tied": w[0] == 2 * w[1], "sum": cp.sum(w) + b == 1},
    "intercept": lambda w, b: [b >= 0.7],
    "ball": lambda w, b: {"ball": cp.norm(w) <= 0.5},
    "diamond": lambda w, b: {"diamond": cp.norm1(w) - 0.3 <= 0, "floor": w[3] >= 0.1},
    "cone": lambda w, b: {"cone": cp.SOC(b, w)},
    "domain": lambda w, b: {"cube": cp.power(-w[:2], 3) <= 8, "cap": w[2] <= 0.1},
    "product": lambda w, b: {"product": cp.sum(cp.log(w / 2)) >= 0},
    "joint": lambda w, b: {"joint": cp.sum_squares(w) + cp.square(b - 1) <= 0.5},
}


def textbook(X, y, constraints, loss="hinge", l1=0.0):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    margins = (y[:, None] * X) @ w + y * b
    paid = cp.pos(1 - margins) if loss == "hinge" else cp.logistic(-margins)
    given = constraints(w, b)
    objective = (1 - l1) / 2 * cp.sum_squares(w) + l1 * cp.norm1(w) + cp.sum(paid)
    limits = list(given.values()) if isinstance(given, dict) else given
    return cp.Problem(cp.Minimize(objective), limits).solve("CLARABEL")


@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.parametrize(
    ("loss", "l1", "reduce"),
    [
        ("hinge", 0, False),
        ("hinge", 0, True),
        ("hinge", 0.5, True),
        ("logistic", 0, False),
        ("logistic", 1, False),
    ],
)
def test_constrained_optimum_matches_plain_cvxpy(name, loss, l1, reduce):
    X, y = blobs(400)
    X[:, 2] += 50 * (name in ("sign", "intercept"))
    problem = SVCProblem(X, y, loss=loss, l1_ratio=l1, constraints=CONSTRAINTS[name])
    solution = solve(problem, reduce=reduce)
    assert solution.objective == pytest.approx(
        textbook(X, y, CONSTRAINTS[name], loss, l1), rel=2e-6
    )
    assert solution.certificate.independent
    answer = {"w": solution.w, "b": solution.b, "alpha": solution.alpha}
    assert certify(problem, **answer, multipliers=solution.multipliers).holds
    free = solve(problem.replace(constraints=None))
    assert not certify(problem, w=free.w, b=free.b).holds


@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
@pytest.mark.parametrize("limit", [lambda w, t: w[0] <= t, lambda w, t: w[0] == t])
def test_a_multiplier_is_the_price_of_its_constraint(form, limit):
    def at(t):
        problem = SVCProblem(*blobs(), 3, constraints=lambda w, b: {"cap": limit(w, t)})
        return solve(problem, form=form, solver="clarabel", tol=1e-9)

    price = (at(0.1 - 1e-5).objective - at(0.1 + 1e-5).objective) / 2e-5
    assert at(0.1).multipliers["cap"] == pytest.approx(price, rel=1e-3)


def test_sign_constraint_on_large_data_values():
    solution = solve(SVCProblem(OVERLAP * 1e7, SIGNS, constraints=lambda w, b: [w <= 0]))
    assert solution.w[0] <= 0
    assert solution.objective == pytest.approx(4)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda w, b: {"up": w >= 1, "down": w <= 0.999},
        lambda w, b: {"up": w == 3, "down": cp.norm(w) <= 1},
        lambda w, b: {"up": cp.power(w, 3) <= 8, "down": w <= -1},
    ],
)
def test_contradictions_raise(constraints):
    with pytest.raises(svm_cvx.InfeasibleError, match=r"'up'.*'down'|'down'.*'up'"):
        solve(SVCProblem(LINE, SIGNS, constraints=constraints))


def test_hard_margin_under_constraints():
    assert solve(
        SVCProblem(LINE, SIGNS, math.inf, constraints=lambda w, b: [w >= 2])
    ).objective == pytest.approx(2)
    with pytest.raises(svm_cvx.InfeasibleError):
        solve(SVCProblem(LINE, SIGNS, math.inf, constraints=lambda w, b: [w <= 0.5]))


def test_the_dual_refuses_a_nonlinear_constraint_by_name():
    with pytest.raises(svm_cvx.UnsupportedError, match="'ball' is not affine"):
        solve(SVCProblem(*blobs(), constraints=CONSTRAINTS["ball"]), form="dual")


def test_constraints_are_frozen_when_the_problem_is_made():
    cap = 0.5
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: [w <= cap])
    cap = 9
    assert solve(problem).w == pytest.approx([0.5])


@pytest.mark.parametrize(
    "options", [{}, {"solver": "clarabel", "polish": False}, {"solver": "clarabel", "form": "dual"}]
)
def test_l1_zeros_are_exact_and_match_liblinear(options):
    X, y = cancer()
    model = {"l1_ratio": 1, "fit_intercept": False}
    problem = SVCProblem(X, y, 0.1, loss="logistic", **model)
    theirs = LogisticRegression(solver="liblinear", tol=1e-10, **model)
    expected = theirs.fit(X, y, sample_weight=np.full(len(y), 0.1)).coef_[0]
    w = solve(problem, **options).w
    np.testing.assert_array_equal(w == 0, expected == 0)
    np.testing.assert_allclose(w, expected, atol=1e-3)


@pytest.mark.parametrize("reduce", [False, True])
@pytest.mark.parametrize("l1_ratio", [0.7, 1])
def test_l1_hinge_has_no_almost_zero_weights(reduce, l1_ratio):
    w = solve(SVCProblem(*cancer(), 0.05, l1_ratio=l1_ratio), reduce=reduce).w
    assert (w == 0).sum() > 5
    assert np.abs(w[w != 0]).min() > 1e-4
