"""A changed declaration gives its own model however it is typed, and says what it cannot know."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import svm_cvx
from svm_cvx import OneClassProblem, SVCProblem, SVRProblem, UnsupportedError, declare, solve
from tests.family import GAMMA, KINDS, RBF, noisy_plane, problem_of, some_weights
from tests.support import LINE, SIGNS, blobs, cancer

X, Y = blobs(40, 3)
X += 1  # so that b is far from 0
NEW_ROWS = blobs(10, 3, seed=1)[0] + 2
PLAIN_ROWS = ("slack", "roles", "support", "mu", "margin_width")


def assert_same_model(found, expected):
    scores = expected.decision_function(NEW_ROWS)
    atol = 1e-3 * np.abs(scores).max()
    np.testing.assert_allclose(found.decision_function(NEW_ROWS), scores, atol=atol)


def assert_lacks(solution, *names):
    for name in names:
        assert not hasattr(solution, name)
        with pytest.raises(UnsupportedError, match=f"has no {name}"):
            getattr(solution, name)


def assert_cannot_predict(solution):
    assert solution.status == "certified"
    assert_lacks(solution, "margins", "roles")
    for method in (solution.predict, solution.decision_function):
        with pytest.raises(UnsupportedError, match="cannot know"):
            method(NEW_ROWS)


def test_the_dual_typed_as_it_prints():
    dual = declare(SVCProblem(LINE, SIGNS), "dual")
    alpha, v = dual.variables.values()
    typed = solve(dual.replace(constraints={"v": v == (SIGNS[:, None] * LINE).T @ alpha}))
    np.testing.assert_allclose([*typed.w, typed.b], [1, -2], atol=1e-5)
    assert typed.roles.tolist() == ["outside", "on_margin", "on_margin", "outside"]


@pytest.mark.parametrize("change", ["objective", "balance"])
def test_a_scaled_dual_with_a_kernel(change):
    dual = declare(SVCProblem(LINE @ LINE.T, SIGNS, kernel="precomputed"), "dual")
    if change == "objective":
        changed = dual.replace(10 * dual.program.objective.expr)
    else:
        changed = dual.replace(constraints={"balance": SIGNS @ dual.variables["alpha"] / 4 == 0})
    assert solve(changed).b == pytest.approx(-2, abs=1e-4)


def retyped(declaration, rng):
    """The same program with each constraint renamed and scaled, and each equality turned round."""
    constraints = dict.fromkeys(declaration.constraints)
    for name, constraint in declaration.constraints.items():
        excess = cp.multiply(rng.uniform(0.2, 5, constraint.shape), constraint.expr)
        is_equality = isinstance(constraint, cp.constraints.Equality)
        constraints[f"my {name}"] = -excess == 0 if is_equality else excess <= 0
    objective = declaration.program.objective
    turned = cp.Maximize if isinstance(objective, cp.Minimize) else cp.Minimize
    return declaration.replace(turned(3 - 7 * objective.expr), constraints)


PROBLEMS = {
    **{f"{kind}, linear": problem_of(kind, 31) for kind in KINDS},
    **{
        f"{kind}, rbf": problem_of(kind, 30, sample_weight=some_weights(30), **RBF)
        for kind in KINDS
    },
    "hinge": SVCProblem(X, Y),
    "rbf": SVCProblem(X, Y, **RBF),
    "no intercept": SVCProblem(X, Y, fit_intercept=False),
    "logistic": SVCProblem(X, Y, loss="logistic"),
    "elastic net": SVCProblem(X, Y, l1_ratio=0.5),
    "L1": SVCProblem(X, Y, l1_ratio=1),
    "constraints": SVCProblem(X, Y, constraints=lambda w, b: [w <= 0.5, b >= -0.2]),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
def test_signs_scales_and_names_change_no_model(form, name):
    problem = PROBLEMS[name]
    declared = declare(problem, "primal" if (form, name) == ("hinge", "logistic") else form)
    found = solve(retyped(declared, np.random.default_rng(0)), tol=1e-7)
    assert_same_model(found, solve(problem, tol=1e-9))


@pytest.mark.parametrize("kernel", [{}, RBF])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_a_dual_with_another_objective_gives_the_model_of_its_own_primal(kernel, scale):
    """Doubling the quadratic term doubles C, and a square of each alpha squares the loss."""
    K = rbf_kernel(X, gamma=GAMMA) if kernel else X @ X.T
    dual = declare(SVCProblem(X, Y, **kernel), "dual")
    alpha = dual.variables["alpha"]
    square = cp.quad_form(alpha, cp.psd_wrap(K * np.outer(Y, Y)))
    without_v = {} if kernel else {"v": None}

    doubled = dual.replace(scale * (cp.sum(alpha) - square), without_v)
    assert_same_model(solve(doubled), solve(SVCProblem(X, Y, 2, **kernel)))
    objective = dual.program.objective.expr - cp.sum_squares(alpha) / 4
    squared = solve(dual.replace(scale * objective, {"upper": None}))
    assert_same_model(squared, solve(SVCProblem(X, Y, loss="squared_hinge", **kernel)))
    assert_lacks(squared, *PLAIN_ROWS)


def test_a_regressions_dual_is_scaled_by_its_targets():
    rows, y = noisy_plane(30)
    dual = declare(SVRProblem(rows, y), "dual")
    changed = dual.replace(5 * (dual.program.objective.expr - cp.sum_squares(dual.variables["v"])))
    assert_same_model(solve(changed), solve(SVRProblem(rows, y, 3)))


def test_a_balance_of_two_inequalities_and_a_total_for_each_class():
    dual = declare(SVCProblem(X, Y), "dual")
    alpha = dual.variables["alpha"]
    split = dual.replace(constraints={"balance": Y @ alpha >= 0, "too": Y @ alpha <= 0})
    assert_same_model(solve(split), solve(SVCProblem(X, Y)))

    problem = svm_cvx.NuSVCProblem(X, Y, 0.63)
    dual = declare(problem, "dual")
    totals = {f"class {k}": cp.sum(dual.variables["alpha"][k == Y]) == 12.6 for k in (-1, 1)}
    by_class = solve(dual.replace(constraints={"balance": None, "total": None} | totals))
    assert_same_model(by_class, solve(problem))
    assert by_class.rho == pytest.approx(solve(problem).rho, rel=1e-4)


def test_a_dual_whose_scores_are_not_those_of_its_kernel_does_not_predict():
    dual = declare(SVCProblem(X, Y, **RBF), "dual")
    alpha = dual.variables["alpha"]
    another_kernel = cp.sum(alpha) - cp.sum_squares((Y[:, None] * X).T @ alpha) / 2
    free_feature = {"feature": (Y * X[:, 0]) @ alpha == 0}
    for changed in (dual.replace(another_kernel), dual.replace(constraints=free_feature)):
        solution = solve(changed)
        assert_cannot_predict(solution)
        assert np.isnan(solution.b)
        assert svm_cvx.compare(changed, solvers=["clarabel"]).agree
        assert solve(SVCProblem(X, Y, **RBF), start=solution).status == "certified"


@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
def test_one_class_changed_into_svdd_does_not_predict_as_one_class(form):
    declared = declare(OneClassProblem(X + 3, 0.1, kernel="linear"), form)
    squares = ((X + 3) ** 2).sum(axis=1)
    if form == "dual":
        alpha, v = declared.variables.values()
        svdd = declared.replace(squares @ alpha - cp.sum_squares(v) / 4)
    else:
        w, rho, by_row = declared.variables.values()
        distances = squares - 2 * declared.margins + cp.sum_squares(w)
        if form == "primal":
            svdd = declared.replace(4 * rho + cp.sum(by_row), {"margin": distances <= rho + by_row})
        else:
            svdd = declared.replace(4 * rho + cp.sum(cp.pos(distances - rho)), {"margins": None})
    solution = pickle.loads(pickle.dumps(solve(svdd)))
    assert_cannot_predict(solution)
    assert {"score", "margin", "role"}.isdisjoint(solution.table)


def test_the_robust_svm_has_its_own_slacks():
    rows, y = cancer()
    primal = declare(SVCProblem(rows, y), "primal")
    w, _, slack = primal.variables.values()
    margin = primal.margins - 0.2 * cp.norm(w) >= 1 - slack
    robust = pickle.loads(pickle.dumps(solve(primal.replace(constraints={"margin": margin}))))
    own = np.maximum(1 - robust.margins + 0.2 * np.linalg.norm(robust.w), 0)
    np.testing.assert_allclose(robust.slack, own, atol=1e-5)
    assert_lacks(robust, "roles", "support", "mu", "margin_width")
    assert list(robust.table) == ["label", "margin", "slack", "alpha"]


def test_a_primal_predicts_only_while_a_rows_score_is_plain():
    primal = declare(SVCProblem(X, Y), "primal")
    w, b, slack = primal.variables.values()
    u, t = cp.Variable(3), cp.Variable()

    def solved(margins, **more):
        objective = primal.program.objective.expr + cp.sum_squares(u)
        return solve(primal.replace(objective, {"margin": margins >= 1 - slack, **more}))

    for margins in (X @ w - b, X**2 @ w + b, X @ w + b + X**2 @ u, X @ w + t):
        assert_cannot_predict(solved(cp.multiply(Y, margins)))
    for plain in (
        solved(cp.multiply(Y, X @ w + b), fair=cp.abs((Y - 0.5) @ (X @ w)) <= 30),
        solved(primal.margins - 0.2 * t, length=cp.norm(w) <= t),
        solved(primal.margins + X**2 @ u, privileged=X**2 @ u >= 0),
    ):
        np.testing.assert_allclose(plain.decision_function(X), X @ plain.w + plain.b)


def test_a_change_that_leaves_the_rows_alone_keeps_their_roles():
    primal = declare(SVCProblem(X, Y), "primal")
    w = primal.variables["w"]
    found = solve(primal.replace(5 * (primal.program.objective.expr + w[0]), {"cap": w <= 0.6}))
    expected = solve(SVCProblem(X, Y, penalty=lambda w, b: w[0], constraints=lambda w, b: w <= 0.6))
    assert found.roles.tolist() == expected.roles.tolist()
    np.testing.assert_allclose(found.mu, expected.mu, atol=1e-3)
