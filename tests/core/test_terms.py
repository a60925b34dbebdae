"""The core takes any targets, though a classifier's are all 1.

The terms here are those of regression with a tube: two for each row, with signs s = +1 and -1 and
targets s y - epsilon. Plain CVXPY states the same problem as regression, and knows of no terms.
"""

from dataclasses import replace
from functools import cache

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from svm_cvx import SVCProblem
from svm_cvx.certificate.evaluation import evaluate
from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import program_of
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.registry import SOLVERS
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.attempts import Workbench
from svm_cvx.solving.collapse import collapse, distances_at, nearest
from svm_cvx.solving.intercept import best_intercept, optimal_intercepts
from svm_cvx.solving.polish import polish

EPSILON = 0.3
C = 0.5
SETTINGS = Settings(tol=1e-6, polish=False)


@cache
def regression(n):
    """A fifth of the rows repeat others with another response, so they may not be merged."""
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 3))
    X[: n // 5] = X[-(n // 5) :]
    return X, X @ [2, -1, 0.5] + 3 + rng.normal(size=n)


def tube(n, container=np.asarray, **model):
    X, y = regression(n)
    signs = np.repeat([1.0, -1.0], n)
    program = program_of(SVCProblem(container(np.vstack([X, X])), signs, C, **model))
    targets = program.terms.rows.align("targets", signs * np.tile(y, 2) - EPSILON)
    return replace(program, terms=replace(program.terms, targets=targets))


@cache
def optimum(n, power=1, kernel=False, l1=0.0):
    X, y = regression(n)
    if kernel:
        values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=0.5))
        X = vectors * np.sqrt(np.maximum(values, 0))
    w = cp.Variable(X.shape[1])
    b = cp.Variable()
    outside = cp.pos(cp.abs(y - X @ w - b) - EPSILON)
    loss = cp.sum(outside) if power == 1 else cp.sum_squares(outside)
    penalty = (1 - l1) * cp.sum_squares(w) / 2 + l1 * cp.norm1(w)
    tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    return cp.Problem(cp.Minimize(penalty + C * loss), []).solve("CLARABEL", **tight)


def plan(solver, **options):
    return Plan(form=SOLVERS[solver].forms[0], solver=SOLVERS[solver], **options)


def assert_certifies(evaluation, expected):
    proof = evaluation.certificate
    assert proof.holds
    assert proof.dual_objective <= expected * (1 + 1e-9)
    assert proof.primal_objective >= expected * (1 - 1e-9)
    assert max(proof.kkt["complementarity_margin"], proof.kkt["complementarity_slack"]) < 1e-5


@pytest.mark.parametrize(
    ("solver", "model", "reference"),
    [
        ("ipm", {}, {}),
        ("cd", {}, {}),
        ("smo", {}, {}),
        ("smo", {"kernel": "rbf", "gamma": 0.5}, {"kernel": True}),
        ("ipm", {"kernel": "rbf", "gamma": 0.5}, {"kernel": True}),
        ("newton", {"loss": "squared_hinge"}, {"power": 2}),
        ("newton", {"loss": "squared_hinge", "l1_ratio": 0.5}, {"power": 2, "l1": 0.5}),
    ],
)
def test_each_native_solver_is_certified_without_polish(solver, model, reference):
    evaluation = Workbench(tube(60, **model)).solve(plan(solver), SETTINGS)
    assert evaluation.answer.status == "optimal"
    assert_certifies(evaluation, optimum(60, **reference))


@pytest.mark.parametrize("container", [np.asarray, lambda X: da.from_array(X, (2_500, 3))])
def test_the_collapse_keeps_few_terms_and_the_optimum(container):
    [outcome] = Workbench(tube(4_000, container)).try_plans([plan("ipm", collapse=True)], SETTINGS)
    assert_certifies(outcome.evaluation, optimum(4_000))
    assert outcome.attempt.rows < 400


def test_equal_rows_with_different_targets_stay_apart():
    program = tube(60)
    split = nearest(program.terms, distances_at(program.terms, np.zeros(4)), 120)
    assert collapse(program, split).small.terms.n == 120


@pytest.mark.parametrize("model", [{}, {"kernel": "rbf", "gamma": 0.5}])
def test_the_polish_makes_a_rough_answer_exact(model):
    program = tube(60, **model)
    rough = evaluate(program, run_solver(program, plan("ipm"), Settings(tol=1e-2)), 1e-9)
    assert not rough.certificate.holds
    assert_certifies(polish(program, rough, Settings(tol=1e-9)), optimum(60, kernel=bool(model)))


def test_any_answer_brackets_the_optimum():
    program = tube(60)
    best = run_solver(program, plan("ipm"), SETTINGS)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        noise = 10.0 ** rng.uniform(-4, 0)
        alpha = best.alpha + noise * rng.normal(size=120)
        answer = Answer(w=best.w + noise * rng.normal(size=3), b=best.b + noise, alpha=alpha)
        proof = evaluate(program, answer, 1e-6).certificate
        assert proof.dual_objective <= optimum(60) <= proof.primal_objective
        assert not proof.holds


def test_with_w_at_zero_the_intercept_is_a_median():
    """It has as many responses above the tube as below it."""
    program = tube(60)
    _, y = regression(60)
    middle = np.sort(np.append(y - EPSILON, y + EPSILON))[59:61]
    assert middle[0] - 1e-12 <= best_intercept(program, np.zeros(120)) <= middle[1] + 1e-12
    answer = Answer(w=np.zeros(3), b=middle.mean(), alpha=None)
    margins = program.terms.margins(answer.w, answer.b)
    assert optimal_intercepts(program, answer, margins) == pytest.approx(middle)
