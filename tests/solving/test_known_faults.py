"""Small inputs on which other tools go wrong. The answers are derived from the KKT conditions."""

import math

import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, solve
from tests.support import LINE, OVERLAP, SIGNS, attempt, cancer, pairs

CORNERS = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
CASES = {
    "labels 0 and 1": (SVCProblem(LINE, [0, 0, 1, 1]), [1], -2, 0.5),
    "text labels": (SVCProblem(LINE, list("aabb")), [1], -2, 0.5),
    "labels in a column": (SVCProblem(LINE, SIGNS[:, None]), [1], -2, 0.5),
    "no free support vector": (SVCProblem(LINE, SIGNS, 0.01), [0.07], -0.175, 0.03755),
    "b from bound vectors": (SVCProblem(OVERLAP, SIGNS, 2), [1], -1, 6.5),
    "alpha not unique": (SVCProblem(CORNERS, SIGNS), [1, 0], 0, 0.5),
    "large scale": (SVCProblem(OVERLAP * 1e7, SIGNS), [1e-7], -1, 3),
    "large offset": (SVCProblem(OVERLAP + 10_001, SIGNS, 2), [1], -10_002, 6.5),
    "two points": (SVCProblem([[-1], [1]], [-1, 1]), [1], 0, 0.5),
}
# Solvers that may say "uncertified" on a case. Every other one must certify it in every form.
MAY_FALL_SHORT = {"large scale": {"cd", "highs", "osqp", "smo"}}


@pytest.mark.parametrize("name", CASES)
def test_right_answer_or_none_claimed(name):
    problem, w, b, objective = CASES[name]
    solution = solve(problem)
    assert solution.objective == pytest.approx(objective, rel=1e-6)
    np.testing.assert_allclose(solution.w, w, atol=1e-6 * max(w))
    assert solution.b == pytest.approx(b, rel=1e-6, abs=1e-6)
    short = set()
    for form, solver in pairs(problem):
        named = attempt(problem, form=form, solver=solver, time_limit=60)
        if named and named.status == "certified":
            assert named.objective == pytest.approx(objective, rel=1e-6)
        else:
            short.add(solver)
    assert short <= MAY_FALL_SHORT.get(name, set())


def test_intercept_interval_and_roles():
    assert solve(CASES["no free support vector"][0]).b_interval == pytest.approx((-1, 0.65))
    overlap = solve(SVCProblem(OVERLAP, SIGNS, 2))
    assert overlap.b_interval == pytest.approx((-1, -1))
    assert list(overlap.roles) == ["on_margin", "misclassified", "on_margin", "on_margin"]
    roles = solve(SVCProblem([*LINE, [9]], [*SIGNS, 1], 0.2)).roles
    assert list(roles) == ["on_margin", "inside", "inside", "on_margin", "outside"]
    np.testing.assert_allclose(overlap.mu + overlap.alpha, 2)


def test_solvers_agree_where_alpha_is_not_unique():
    assert svm_cvx.compare(CASES["alpha not unique"][0]).agree


def test_a_row_of_weight_zero_keeps_its_place():
    X = np.vstack([[9], LINE])
    solution = solve(SVCProblem(X, [-1, *SIGNS], sample_weight=[0, 1, 1, 1, 1]))
    assert list(solution.support) == [2, 3]
    np.testing.assert_allclose(solution.decision_function(X), [7, -2, -1, 1, 3])


def test_raw_breast_cancer():
    X, y = cancer(standardised=False)
    assert solve(SVCProblem(X, y), tol=1e-8).objective == pytest.approx(48.87572571, rel=1e-8)
    assert solve(SVCProblem(*cancer()), tol=1e-8).objective == pytest.approx(26.52545516, rel=1e-8)
    assert solve(SVCProblem(X, y, math.inf)).objective == pytest.approx(2.9213e8, rel=1e-4)


def test_separability_is_decided_by_a_witness():
    with pytest.raises(svm_cvx.NotSeparableError):
        solve(SVCProblem(OVERLAP, SIGNS, math.inf))
    with pytest.raises(svm_cvx.NotSeparableError):
        solve(SVCProblem(LINE + 1, SIGNS, math.inf, fit_intercept=False))
    barely = solve(SVCProblem([[0], [1], [1 + 2**-20], [2]], SIGNS, math.inf))
    assert barely.w == pytest.approx([2**21])
