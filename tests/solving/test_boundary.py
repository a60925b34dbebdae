"""The rows on a one-class boundary are inside it, and at most a share nu is flagged."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import svm_cvx
from svm_cvx import CertifiedOneClassSVM, OneClassProblem, certify, solve

RNG = np.random.default_rng(0)
CORNERS = 1.0 * RNG.integers(2, size=(500, 4))
NORMAL = RNG.normal(size=(400, 5))


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-9, 1e-11])
def test_rows_that_all_lie_on_the_boundary_are_not_flagged(tol):
    """The corners of a cube are alike, so at the optimum every one has the same score."""
    model = CertifiedOneClassSVM(nu=0.01, tol=tol).fit(CORNERS)
    assert (model.predict(CORNERS) == 1).all()


@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("solver", ["smo", "ipm", "clarabel"])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_only_rows_at_their_cost_are_flagged_by_the_model_that_was_proved(
    kernel, solver, polish, tol
):
    X = NORMAL[:150] + 2
    problem = OneClassProblem(X, 0.07, kernel=kernel)
    solution = solve(problem, solver=solver, polish=polish, tol=tol)
    flagged = solution.predict(X) == -1
    assert flagged.mean() <= 0.07
    assert (solution.alpha[flagged] >= 0.5).all()
    assert tol > 1e-6 or (solution.alpha[flagged] > 0.999).all()
    np.testing.assert_array_equal(flagged, solution.roles == "outlier")
    w = solution.monomial_weights if kernel == "poly" else solution.w
    assert certify(problem, w=w, b=solution.b, alpha=solution.alpha, tol=tol).holds


def test_no_order_of_the_sum_takes_a_row_across():
    solution = solve(OneClassProblem(NORMAL, 0.05, gamma=0.2), tol=1e-10)
    terms = rbf_kernel(NORMAL, gamma=0.2) * solution.alpha
    assert (solution.roles == "on_boundary").sum() > 30
    for order in (np.arange(400), np.argsort(solution.alpha), np.argsort(-solution.alpha)):
        scores = terms[:, order].cumsum(axis=1)[:, -1] + solution.b
        np.testing.assert_array_equal(scores > 0, solution.roles != "outlier")


def test_an_answer_that_is_not_certified_still_flags_at_most_nu():
    hasty = {"solver": "smo", "polish": False, "solver_options": {"max_steps": 5}}
    with pytest.warns(svm_cvx.UncertifiedWarning):
        solution = solve(OneClassProblem(NORMAL, 0.05), **hasty)
    assert 0.04 <= (solution.predict(NORMAL) == -1).mean() <= 0.05


@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
def test_a_declarations_boundary_rows_are_inside_too(form):
    solution = solve(svm_cvx.declare(OneClassProblem(CORNERS[:80], 0.01), form))
    assert (solution.predict(CORNERS[:80]) == 1).all()
