"""The two bounds with a penalty or variables of the user's own, against plain CVXPY and by hand."""

import math

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, certify, solve
from tests.support import LINE, SIGNS, attempt, blobs, solved_at_once, textbook_optimum

X, Y = blobs(60, 4)
A = np.array([1.0, -2, 0.5, 1])


def lifted(build, *shape, **attributes):
    """Return the arguments of a model whose penalty and constraints share a variable."""
    u = cp.Variable(shape, **attributes)
    return {"penalty": lambda w, b: build(w, u)[0], "constraints": lambda w, b: build(w, u)[1:]}


MODELS = {
    "groups": {"penalty": lambda w, b: 4 * (cp.norm(w[:2]) + cp.norm(w[2:]))},
    "negative": {"penalty": lambda w, b: -20 * cp.sum(w)},
    "linear in b": {"penalty": lambda w, b: 2 * b},
    "kink in b": {"penalty": lambda w, b: cp.abs(b - 3)},
    "domain": {"penalty": lambda w, b: -cp.log(w[0] - 0.5)},
    "with affine rows": {"penalty": lambda w, b: cp.tv(w), "constraints": lambda w, b: [w <= 0.5]},
    "epigraph": lifted(lambda w, t: (5 * t, A @ w <= t, -t <= A @ w)),
    "no price": lifted(lambda w, t: (0, cp.norm(w[:2]) <= t[0], w[2] <= t[1], sum(t) <= 0.5), 2),
    "equality": lifted(lambda w, u: (cp.sum(u), w == 0.3 - u), 4, nonneg=True),
    "bounds": lifted(lambda w, u: (9 * cp.sum_squares(w - u),), 4, bounds=[-0.1, 0.2]),
    "semidefinite": lifted(lambda w, S: (cp.trace(S), S[0, 1] == w[0]), 2, 2, PSD=True),
}


def assert_brackets(proof, optimum):
    slack = 1e-7 * abs(optimum)  # plain CVXPY's own accuracy
    assert proof.dual_objective - slack <= optimum <= proof.primal_objective + slack


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic", "exponential"])
@pytest.mark.parametrize("name", MODELS)
def test_it_is_certified_at_the_optimum_of_plain_cvxpy(name, loss):
    problem = SVCProblem(X + 1, Y, loss=loss, **MODELS[name])
    proof = solved_at_once(problem).certificate
    assert proof.independent
    assert_brackets(proof, textbook_optimum(problem))


@pytest.mark.parametrize("name", MODELS)
def test_the_collapse_finds_the_same_optimum(name):
    long, labels = blobs(1_500, 4)
    problem = SVCProblem(long + 50 * (name == "groups"), labels, C=0.1, **MODELS[name])
    solution = solved_at_once(problem)
    assert solution.attempts[0].rows < 500
    assert_brackets(solution.certificate, textbook_optimum(problem))


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("name", MODELS)
def test_a_wrong_answer_fails_and_its_bounds_stay_true(name, l1_ratio):
    problem = SVCProblem(X, Y, C=2, l1_ratio=l1_ratio, **MODELS[name])
    optimum = textbook_optimum(problem)
    plain = solve(SVCProblem(X, Y, C=2))
    for share in (0.0, 0.5, 1.0):
        proof = certify(problem, w=share * plain.w, b=plain.b, alpha=share * plain.alpha)
        assert not proof.holds
        assert_brackets(proof, optimum)


def test_a_negative_optimum_by_hand():
    """On the line, w = 4 separates with room to spare, and minimises w^2 / 2 - 4 w."""
    solution = solved_at_once(SVCProblem(LINE, SIGNS, penalty=lambda w, b: -4 * w[0]))
    assert solution.certificate.dual_objective <= -8 <= solution.objective < -8 + 1e-6
    assert solution.b_interval == pytest.approx((-11, -5), abs=1e-4)


def test_a_penalty_on_b_decides_b():
    """At so small a C any b in about (-1, 1) is as good for the loss."""
    problem = SVCProblem(LINE, SIGNS, C=1e-3, penalty=lambda w, b: 1e-3 * cp.square(b - 0.5))
    solution = solved_at_once(problem)
    assert solution.b_interval == pytest.approx((0.5, 0.5), abs=1e-3)
    assert not certify(problem, w=solution.w, b=0.0).holds
    assert certify(problem, w=solution.w).holds


@pytest.mark.parametrize(
    "model",
    [
        {"penalty": lambda w, b: cp.square(b - 1)},
        {"penalty": lambda w, b: cp.abs(b - 1)},
        {"constraints": lambda w, b: [cp.square(b - 1) <= 0.25]},
        {"penalty": lambda w, b: cp.huber(b - 1)},
    ],
)
@pytest.mark.parametrize("residue", [1e-16, 1e-15, 1e-12])
def test_b_may_be_drawn_towards_one_on_rows_whose_mean_is_nearly_zero(model, residue):
    problem = SVCProblem(X - X.mean(axis=0) + residue, Y, **model)
    assert_brackets(solved_at_once(problem).certificate, textbook_optimum(problem))


def test_the_hard_margin_pays_its_penalty_after_any_rescaling():
    problem = SVCProblem(LINE, SIGNS, C=math.inf, penalty=lambda w, b: cp.exp(5 * w[0]))
    assert solved_at_once(problem).objective == pytest.approx(0.5 + math.exp(5), rel=1e-6)
    assert certify(problem, w=[0.5], b=-1).primal_objective >= 0.5 + math.exp(5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_an_auxiliary_variable_changes_nothing(unit):
    model = lifted(lambda w, t: (5 * t / unit, A @ w <= t / unit, -t / unit <= A @ w))
    problem = SVCProblem(X, Y, **model)
    optimum = textbook_optimum(SVCProblem(X, Y, penalty=lambda w, b: 5 * cp.abs(A @ w)))
    assert_brackets(solved_at_once(problem).certificate, optimum)
    # Here t is 0, and a unit taken from that would hide that it may grow.
    stuck = solve(SVCProblem(X, Y, constraints=lambda w, b: [A @ w == 0]))
    assert_brackets(certify(problem, w=stuck.w, b=stuck.b, alpha=stuck.alpha), optimum)


def test_a_maximum_far_beyond_the_unit_of_w_is_not_missed():
    rows, labels = blobs(12, 2)
    problem = SVCProblem(rows * [1e8, 1e-3], labels, C=1e-3, penalty=lambda w, b: cp.norm(w))
    solution = solve(problem)
    at_zero = certify(problem, w=np.zeros(2), b=0.0, alpha=solution.alpha)
    assert at_zero.dual_objective <= solution.objective


def test_the_upper_bound_is_the_objective_of_the_answer_with_its_best_auxiliary_values():
    w = np.array([1.0, 1, 1, 1])
    loss = np.maximum(1 - Y * (X @ w), 0).sum()
    proof = certify(SVCProblem(X, Y, **MODELS["epigraph"]), w=w, b=0.0)
    assert 0 <= proof.primal_objective - (2 + 5 * 0.5 + loss) < 1e-7


def test_an_answer_that_no_auxiliary_values_suit_is_not_feasible():
    plain = solve(SVCProblem(X, Y))
    problem = SVCProblem(X, Y, **MODELS["no price"])
    proof = certify(problem, w=plain.w, b=plain.b)
    assert proof.kkt["constraint_feasibility"] > 0.1
    assert proof.primal_objective >= textbook_optimum(problem) > plain.objective


@pytest.mark.parametrize(
    "model",
    [{"penalty": lambda w, b: -100 * b}, {"penalty": lambda w, b: -1.001 * w[0], "l1_ratio": 1.0}],
)
def test_an_unbounded_problem_gets_no_lower_bound_and_says_why(model):
    with pytest.warns(svm_cvx.UncertifiedWarning, match="may be unbounded"):
        assert solve(SVCProblem(LINE, SIGNS, **model)).certificate.dual_objective == -math.inf


def test_a_penalty_that_falls_for_ever_however_slowly_has_no_point():
    with pytest.raises(svm_cvx.SolverFailedError, match="may be unbounded"):
        solve(SVCProblem(LINE, SIGNS, penalty=lambda w, b: -1e-12 * cp.Variable()))


@pytest.mark.parametrize("size", [lambda w: w[0], cp.norm])
def test_a_contradiction_through_an_auxiliary_variable_is_proved(size):
    model = lifted(lambda w, t: (0, size(w) <= t, t <= 1, w[0] >= 2))
    with pytest.raises(svm_cvx.InfeasibleError):
        solve(SVCProblem(X, Y, **model))


def test_an_auxiliary_variable_can_make_constraints_consistent():
    model = lifted(lambda w, t: (t, w[0] >= 2, w[0] <= 1 + t))
    assert attempt(SVCProblem(X, Y, **model)).status == "certified"


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_rows_on_dask(loss):
    problem = SVCProblem(X, Y, loss=loss, **MODELS["kink in b"])
    on_dask = solve(problem.replace(X=da.from_array(X, (25, -1))))
    assert_brackets(on_dask.certificate, textbook_optimum(problem))
