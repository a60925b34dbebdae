"""With "auto", no answer is worse than the best feasible constant."""

import math

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.core.answer import Answer
from tests.support import attempt, blobs, cancer, fails, replace_solvers

X = blobs(40, 2)[0]
Y = np.arange(40) < 30


def silly(program, form, settings):
    w = np.full(program.rows.d, 50.0)
    alpha = np.minimum(program.costs, 1.0) * (program.signs > 0)
    w = None if program.features.kernel else w
    return Answer(w=w, b=0.0, alpha=alpha, multipliers=program.zero_multipliers())


@pytest.mark.parametrize("run", [silly, fails])
@pytest.mark.parametrize(
    ("model", "b", "objective"),
    [
        ({}, 1, 20),
        ({"kernel": "rbf"}, 1, 20),
        ({"kernel": "poly"}, 1, 20),
        ({"l1_ratio": 1}, 1, 20),
        ({"fit_intercept": False}, 0, 40),
        ({"class_weight": {False: 9}}, -1, 60),
        ({"loss": "squared_hinge"}, 0.5, 30),
        ({"loss": "logistic"}, math.log(3), 30 * math.log(4 / 3) + 10 * math.log(4)),
        ({"constraints": lambda w, b: [b + w[0] <= 0.25]}, 0.25, 35),
        ({"constraints": lambda w, b: [2 * b == -1]}, -0.5, 50),
    ],
)
def test_the_best_constant_stands_in(model, b, objective, run):
    replace_solvers(run)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="stand-in"):
        found = solve(SVCProblem(X, Y, **model), polish=False)
    assert (found.solver, found.attempts[-1].solver) == ("stand-in", "stand-in")
    assert found.objective == pytest.approx(objective)
    np.testing.assert_allclose(found.decision_function(X), b)


def test_it_keeps_the_lower_bound_that_a_solver_proved():
    optimum = solve(SVCProblem(X, Y))
    replace_solvers(lambda *_: Answer(w=np.full(2, 50.0), b=0.0, alpha=optimum.alpha))
    found = attempt(SVCProblem(X, Y), form="primal", solver="auto", polish=False)
    assert found.solver == "stand-in"
    assert found.certificate.dual_objective > 0


@pytest.mark.parametrize("model", [{"constraints": lambda w, b: [w >= 1]}, {"C": math.inf}])
def test_an_infeasible_constant_is_no_answer(model):
    replace_solvers(fails)
    with pytest.raises(svm_cvx.SolverFailedError):
        solve(SVCProblem(*blobs(distance=12), **model))


def test_a_named_solver_keeps_its_own_answer():
    replace_solvers(silly)
    assert attempt(SVCProblem(X, Y), solver="ipm", polish=False).solver == "ipm"


def test_an_answer_better_than_a_constant_is_kept():
    found = attempt(SVCProblem(*blobs()), tol=1e-18)
    assert found.status == "uncertified"
    assert "stand-in" not in {tried.solver for tried in found.attempts}


def test_an_answer_that_meets_its_constraints_but_for_rounding_is_kept():
    rows = np.random.default_rng(0).normal(size=(2, 4))
    limits = lambda w, b: [rows @ w == 0, rows.sum(axis=0) @ w == 0]  # noqa: E731
    found = attempt(SVCProblem(*blobs(), constraints=limits))
    expected = solve(SVCProblem(*blobs(), constraints=lambda w, b: [rows @ w == 0]))
    assert found.status == "uncertified"
    np.testing.assert_allclose(found.w, expected.w, atol=1e-4)


def test_a_hopeless_polynomial_ends_no_worse_than_a_constant():
    X, y = blobs(60, 40, distance=0)
    found = attempt(SVCProblem(100 + X, y, 100, kernel="poly", degree=6, gamma=1))
    assert found.objective <= 6_000 * (1 + 1e-9)


@pytest.mark.parametrize(
    ("limit", "model"),
    [
        (lambda w: cp.norm(w) <= 0, {}),
        (lambda w: cp.norm(w) <= 0, {"penalty": lambda w, b: cp.norm1(w)}),
        (lambda w: cp.sum_squares(w) <= 0, {"loss": "logistic"}),
    ],
)
def test_an_answer_that_lacks_only_a_proof_beats_the_constant(limit, model):
    rows, labels = (part[:300] for part in cancer())
    problem = SVCProblem(rows, labels, constraints=lambda w, b: [limit(w[:2])], **model)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="leaves no room as an equation"):
        found = solve(problem)
    expected = solve(SVCProblem(rows[:, 2:], labels, **model))
    np.testing.assert_allclose(found.w, [0, 0, *expected.w], atol=1e-3)


def test_an_answer_that_plainly_breaks_a_constraint_loses_to_the_constant():
    rows, labels = blobs()
    free = solve(SVCProblem(rows, labels))
    replace_solvers(
        lambda program, *_: Answer(
            w=free.w, b=free.b, alpha=free.alpha, multipliers=program.zero_multipliers()
        )
    )
    found = attempt(SVCProblem(rows, labels, constraints=lambda w, b: [cp.norm(w) <= 0]))
    assert not found.w.any()
