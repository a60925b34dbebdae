"""Polynomial kernels, solved and scored on their monomials."""

import math
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import CertifiedSVC, SVCProblem, certify, solve
from svm_cvx.solving import plan
from tests.support import blobs, cancer, solved_at_once

FOUR = SVCProblem([[10], [20], [30], [40]], [0, 1, 0, 1], 100, kernel="poly", degree=4, gamma=1)


def exact_proof(problem, found):
    return certify(problem, w=found.monomial_weights, b=found.b, alpha=found.alpha, exact=True)


def test_four_points_have_the_optimum_derived_by_hand():
    found = solved_at_once(FOUR)
    assert found.objective == pytest.approx(12_800 / 51, rel=1e-9)
    assert found.w is None
    assert exact_proof(FOUR, found).holds


def test_raw_cancer_with_a_cubic_kernel():
    X, y = cancer(standardised=False)
    problem = SVCProblem(X[:, :5], y, kernel="poly", gamma="auto")
    found = solved_at_once(problem)
    assert found.objective == pytest.approx(48.877, abs=1e-3)
    assert (found.predict(X[:, :5]) == y).mean() > 0.955
    assert exact_proof(problem, found).holds


@pytest.mark.parametrize("coef0", [0, 1])
@pytest.mark.parametrize("distance", [0, 2])
@pytest.mark.parametrize("seed", range(3))
def test_one_feature_of_spread_100(seed, distance, coef0):
    X, y = blobs(600, 1, seed, distance)
    problem = SVCProblem(100 * X, y, 100, kernel="poly", degree=4, gamma=1, coef0=coef0)
    found = solved_at_once(problem)
    assert found.objective <= 100 * 600 * (1 + 1e-6)
    assert exact_proof(problem, found).holds


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic", "exponential"])
def test_on_ordinary_data_alpha_alone_is_still_the_model(loss, intercept, storage):
    X, y = blobs(80, 3)
    kernel = {"degree": 3, "gamma": 0.5, "coef0": 1}
    problem = SVCProblem(storage(X), y, loss=loss, fit_intercept=intercept, kernel="poly", **kernel)
    found = solved_at_once(problem)
    assert len(found.monomial_weights) == 20
    assert certify(problem, alpha=found.alpha, b=found.b).holds
    new, _ = blobs(9, 3, seed=1)
    scores = polynomial_kernel(new, X, **kernel) @ (found.alpha * y) + found.b
    np.testing.assert_allclose(found.decision_function(storage(new)), scores, atol=1e-5)
    square = (found.alpha * y) @ polynomial_kernel(X, **kernel) @ (found.alpha * y)
    assert found.margin_width == pytest.approx(2 / math.sqrt(square), rel=1e-5)


def test_many_rows_are_collapsed():
    X, _ = blobs(30_000, 4)
    y = (X[:, :3] ** 2).sum(axis=1) + X[:, 3] > 3
    X = X[:, :3]
    found = solved_at_once(SVCProblem(X, y, kernel="poly", degree=2, coef0=1))
    assert found.attempts[0].rows < 1_000


def test_every_form_and_solver_agrees_on_them():
    comparison = svm_cvx.compare(FOUR, solvers=["clarabel", "ipm"])
    assert comparison.agree
    assert comparison.table["w_distance"].max() < 1e-9


def test_many_monomials_leave_the_kernel_as_it_is():
    assert solved_at_once(SVCProblem(*cancer(), kernel="poly", degree=4)).monomial_weights is None


def test_a_fair_number_are_used_once_the_kernel_has_fallen_short(monkeypatch):
    monkeypatch.setattr(plan, "_FEW", 0)
    monkeypatch.setattr(plan, "_STIFF", math.inf)
    first, second = solve(FOUR).attempts
    assert (first.solver, first.status, second.status) == ("smo", "uncertified", "certified")


@pytest.mark.parametrize("exact", [False, True])
def test_the_upper_bound_comes_from_the_weights(exact):
    found = solve(FOUR)
    proof = certify(FOUR, w=0 * found.monomial_weights, b=0, alpha=found.alpha, exact=exact)
    assert proof.primal_objective == pytest.approx(400)


def test_weights_of_another_length_are_refused():
    with pytest.raises(svm_cvx.InvalidProblemError, match="each monomial"):
        certify(FOUR, w=[1, 2], b=0)


def test_the_weights_cannot_be_changed_and_survive_a_pickle():
    found = pickle.loads(pickle.dumps(solve(FOUR)))
    np.testing.assert_allclose(FOUR.signs * found.decision_function(FOUR.X), found.margins)
    with pytest.raises(ValueError, match="read-only"):
        found.monomial_weights[0] = 0


@pytest.mark.parametrize("other", [{"C": 50}, {"degree": 2, "coef0": 1}, {"kernel": "rbf"}])
def test_any_earlier_solution_may_be_the_start(other):
    start = solve(FOUR.replace(**other))
    assert solve(FOUR, start=start).objective == pytest.approx(12_800 / 51, rel=1e-6)


def test_inseparable_classes_are_proved_so_on_the_rows_themselves():
    problem = SVCProblem(
        np.arange(4.0)[:, None], [0, 1, 0, 1], math.inf, kernel="poly", degree=2, coef0=1
    )
    with pytest.raises(svm_cvx.NotSeparableError) as raised:
        solve(problem)
    np.testing.assert_allclose(raised.value.witness, [0.25, 0.75, 0.75, 0.25])


def three_classes():
    X, y = blobs(150, 3)
    return X, np.where(np.arange(150) < 20, 0, 1 + (y > 0))


@pytest.mark.parametrize("few", [200, 0], ids=["all on monomials", "only the largest pair"])
def test_a_classifier_scores_as_svc_does(few, monkeypatch):
    monkeypatch.setattr(plan, "_FEW", few)
    X, y = three_classes()
    options = {"kernel": "poly", "degree": 2, "coef0": 1, "decision_function_shape": "ovo"}
    ours = CertifiedSVC(**options).fit(X, y)
    assert sum(s.monomial_weights is not None for s in ours.solutions_) == (3 if few else 1)
    theirs = SVC(**options, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


def test_a_search_scores_as_a_plain_one_does():
    X, y = blobs(90, 3)
    cv = StratifiedKFold(3)
    ours = svm_cvx.CertifiedSearchCV(CertifiedSVC(kernel="poly"), Cs=[1, 9], gammas=[0.5], cv=cv)
    theirs = GridSearchCV(SVC(kernel="poly", gamma=0.5, tol=1e-9), {"C": [1, 9]}, cv=cv)
    scores = [search.fit(X, y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*scores)
