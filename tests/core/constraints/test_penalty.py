"""`penalty=` and auxiliary variables: how they are read, declared and passed on."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

import svm_cvx
from svm_cvx import InvalidProblemError, SVCProblem, UnsupportedError, solve
from tests.support import blobs, pairs, textbook_optimum

X, Y = blobs(60, 4)


def groups(w, b):
    return 3 * (cp.norm(w[:2]) + cp.norm(w[2:]))


def soft_bound():
    t = cp.Variable(name="t", nonneg=True)
    return {"penalty": lambda w, b: 2 * t, "constraints": lambda w, b: {"cap": w <= 0.2 + t}}


@pytest.mark.parametrize(
    ("penalty", "cause"),
    [
        (3.0, "penalty must be a function"),
        (lambda w: 0, "penalty function failed"),
        (lambda w, b: None, "not a CVXPY expression"),
        (lambda w, b: w >= 0, "not a CVXPY expression"),
        (lambda w, b: cp.abs(w), "must be a scalar"),
        (lambda w, b: -cp.norm(w), "not a real convex"),
        (lambda w, b: np.nan * cp.sum(w), "NaN"),
        (lambda w, b: cp.Parameter(nonneg=True) * cp.norm(w), "parameters"),
        (lambda w, b: cp.Variable(name="on", boolean=True), "'on' has the attribute boolean"),
    ],
)
def test_a_bad_penalty_is_refused_with_its_cause(penalty, cause):
    with pytest.raises(InvalidProblemError, match=cause):
        SVCProblem(X, Y, penalty=penalty)


def test_a_problem_hidden_in_a_penalty_is_refused():
    with pytest.raises(UnsupportedError, match="indicator"):
        SVCProblem(X, Y, penalty=lambda w, b: cp.transforms.indicator([w >= 0]))


@pytest.mark.parametrize("model", [{"kernel": "rbf"}, {"loss": "zero_one"}])
def test_a_model_without_convex_weights_refuses_it(model):
    with pytest.raises(UnsupportedError, match="penalty"):
        SVCProblem(X, Y, penalty=groups, **model)


def test_what_needs_a_formula_refuses_it_by_name():
    problem = SVCProblem(X, Y, penalty=groups)
    with pytest.raises(UnsupportedError, match="dual of a penalty of your own"):
        svm_cvx.declare(problem, "dual")
    with pytest.raises(UnsupportedError, match="ipm cannot solve a problem with a penalty"):
        solve(problem, solver="ipm")
    with pytest.raises(UnsupportedError, match="second-order cone"):
        solve(problem, solver="osqp")


@pytest.mark.parametrize(
    "model", [{"penalty": groups}, {"penalty": lambda w, b: cp.square(b - 1)}, soft_bound()]
)
def test_every_form_and_solver_finds_the_optimum_of_plain_cvxpy(model):
    problem = SVCProblem(X + 3, Y, C=4, **model)
    optimum = textbook_optimum(problem)
    assert {form for form, _ in pairs(problem)} == {"primal", "hinge"}
    for form, solver in pairs(problem):
        solution = solve(problem, form=form, solver=solver, tol=1e-5)
        assert solution.objective == pytest.approx(optimum, rel=1e-5), (form, solver)


def test_the_declaration_holds_the_penalty_and_its_variables():
    problem = SVCProblem(X, Y, **soft_bound())
    primal = svm_cvx.declare(problem, "primal")
    assert list(primal.variables) == ["w", "b", "slack", "t"]
    assert str(primal).startswith("minimise    ½‖w‖² + 2 t + Σᵢ cᵢ ξᵢ")
    assert primal.program.solve("CLARABEL") == pytest.approx(textbook_optimum(problem), rel=1e-7)


def test_the_users_own_variable_is_left_alone_and_its_attribute_is_no_constraint_of_theirs():
    t = cp.Variable(nonneg=True)
    problem = SVCProblem(X, Y, penalty=lambda w, b: t, constraints=lambda w, b: {"cap": w <= t})
    solution = solve(problem)
    assert t.value is None
    assert list(solution.multipliers) == ["cap"]
    parts = {"w": solution.w, "b": solution.b, "alpha": solution.alpha}
    assert svm_cvx.certify(problem, **parts, multipliers=solution.multipliers).holds


def test_a_rounded_exponent_is_restored_in_a_penalty():
    problem = SVCProblem(X, Y, penalty=lambda w, b: 30 * cp.sum(cp.power(cp.abs(w), 1.0004)))
    solution = solve(problem)
    w = solution.w
    stated = w @ w / 2 + 30 * (np.abs(w) ** 1.0004).sum() + solution.slack.sum()
    assert solution.objective == pytest.approx(stated, rel=1e-9)


def test_each_binary_problem_of_a_classifier_gets_it():
    iris, labels = load_iris(return_X_y=True)
    model = svm_cvx.CertifiedSVC(**soft_bound()).fit(iris, labels)
    last_pair = SVCProblem(iris[50:], labels[50:], **soft_bound())
    assert model.solutions_[-1].objective == pytest.approx(textbook_optimum(last_pair), rel=1e-6)


def test_cross_validation_and_searches_keep_it():
    def crushing(w, b):
        return 1e4 * cp.norm(w)

    assert cross_val_score(svm_cvx.CertifiedSVC(penalty=groups), X, Y, cv=3).mean() > 0.7
    search = svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVC(penalty=crushing), Cs=[0.1, 1], cv=2)
    assert np.abs(search.fit(X, Y).best_estimator_.coef_).max() < 1e-6
    path = svm_cvx.regularization_path(SVCProblem(X, Y, penalty=groups), [0.1, 1], cv=2)
    at_one = textbook_optimum(SVCProblem(X, Y, penalty=groups))
    assert path.solutions[-1].objective == pytest.approx(at_one, rel=1e-6)


def test_a_model_with_a_penalty_pickles_and_is_refused_as_a_model_file(tmp_path):
    model = svm_cvx.CertifiedSVC(penalty=groups).fit(X, Y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).coef_, model.coef_)
    with pytest.raises(InvalidProblemError, match="penalty is a Python callable"):
        svm_cvx.save_model(model, tmp_path / "model.svm")


@pytest.mark.parametrize(("columns", "first"), [(20, "newton"), (250, "clarabel")])
def test_a_smooth_loss_on_wide_rows_goes_to_clarabel_whole(columns, first):
    problem = SVCProblem(*blobs(30, columns), loss="logistic", penalty=groups)
    assert [attempt.solver for attempt in solve(problem).attempts] == [first]
