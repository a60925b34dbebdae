import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import InvalidProblemError, SVCProblem, solve
from tests.support import OVERLAP, SIGNS, blobs, cancer


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "precomputed", rbf_kernel])
def test_decision_values_match_svc(kernel, sparse):
    (X, y), (new, _) = blobs(120), blobs(30, seed=1)
    theirs = {"kernel": kernel, "coef0": 1.0}
    ours = dict(theirs)
    if kernel == "laplacian":
        theirs["kernel"], ours["gamma"] = laplacian_kernel, "auto"
    if kernel == "precomputed":
        X, new = rbf_kernel(X), rbf_kernel(new, X)
    convert = sp.csr_array if sparse else np.asarray
    solution = solve(SVCProblem(convert(X), y, **ours), tol=1e-9)
    expected = SVC(tol=1e-10, **theirs).fit(X, y)
    assert solution.w is None
    np.testing.assert_allclose(
        solution.decision_function(convert(new)), expected.decision_function(new), atol=2e-5
    )
    assert set(solution.support) == set(expected.support_)


@pytest.mark.parametrize("columns", [40, 2_000])
def test_smo_on_sparse_rows_in_blocks_with_a_small_cache(columns):
    X = sp.random_array((2_500, columns), density=4 / columns, rng=0, format="csr")
    y = X @ np.resize([1, -1], columns) + np.random.default_rng(0).normal(0, 0.3, 2_500) > 0
    problem = SVCProblem(X, y, kernel="rbf", gamma=0.3)
    solution = solve(problem, solver="smo", solver_options={"cache_size": 3})
    expected = SVC(gamma=0.3, tol=1e-7).fit(sp.csr_matrix(X), y)
    np.testing.assert_allclose(
        solution.decision_function(X[:200]), expected.decision_function(X[:200]), atol=1e-3
    )


def test_training_and_prediction_never_hold_the_gram_matrix():
    X, y = blobs(6_000, 3, distance=4)
    solve(SVCProblem(X[:9], y[:9], kernel="rbf"), solver="smo")
    tracemalloc.start()
    try:
        solution = solve(
            SVCProblem(X, y, kernel="rbf"), solver="smo", solver_options={"cache_size": 8}
        )
        assert (solution.predict(np.tile(X, (10, 1))) == np.tile(y, 10)).mean() > 0.95
        assert tracemalloc.get_traced_memory()[1] < 8 * 6_000**2 / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("C", [1e4, 1e6, math.inf])
def test_large_costs_and_offsets_are_certified(C):
    X, y = blobs(100)
    near, far = (solve(SVCProblem(X + shift, y, C, kernel="rbf", gamma=0.2)) for shift in (0, 1e6))
    assert near.objective == pytest.approx(far.objective, rel=2e-6)


@pytest.mark.parametrize("polish", [True, False])
def test_the_allowance_of_the_fast_gaussian_costs_no_second_solver(polish):
    problem = SVCProblem(*cancer(), 1e3, kernel="rbf", gamma=5.0)
    solution = solve(problem, polish=polish)
    assert [(a.solver, a.status) for a in solution.attempts] == [("smo", "certified")]
    assert svm_cvx.certify(problem, alpha=solution.alpha, b=solution.b).holds


def test_indefinite_and_asymmetric_matrices_are_refused():
    with pytest.raises(InvalidProblemError, match="eigenvalue of -1 "):
        SVCProblem([[1, 2], [2, 1]], [0, 1], kernel="precomputed")
    with pytest.raises(InvalidProblemError, match="not symmetric"):
        SVCProblem([[1, 0.5], [0, 1]], [0, 1], kernel="precomputed")
    with pytest.raises(InvalidProblemError, match="indefinite"):
        SVCProblem(*blobs(), kernel="poly", coef0=-3)


def test_a_matrix_off_by_rounding_is_accepted():
    X, y = blobs()
    noisy = X @ X.T * (1 + 1e-15 * np.random.default_rng(0).normal(size=(60, 60)))
    expected = solve(SVCProblem(X, y)).objective
    assert solve(SVCProblem(noisy, y, kernel="precomputed")).objective == pytest.approx(expected)
    single = SVCProblem((X @ X.T).astype(np.float32), y, kernel="precomputed")
    assert solve(single, tol=1e-4).objective == pytest.approx(expected, rel=1e-4)


def test_hard_margin_with_a_kernel():
    assert solve(SVCProblem(OVERLAP, SIGNS, math.inf, kernel="rbf")).slack.max() < 1e-6
    for kernel in ("rbf", "poly"):
        with pytest.raises(svm_cvx.NotSeparableError):
            solve(SVCProblem(OVERLAP, [0, 0, 0, 1], math.inf, kernel=kernel))


def test_too_many_rows_for_a_dense_gram_matrix():
    X, y = blobs(30_000)
    problem = SVCProblem(X, y, kernel="rbf")
    for refused in (
        lambda: solve(problem, solver="clarabel"),
        lambda: svm_cvx.declare(problem, "dual"),
        lambda: solve(problem.replace(loss="logistic"), form="dual"),
    ):
        with pytest.raises(svm_cvx.UnsupportedError, match="5,000 rows"):
            refused()
    with pytest.raises(svm_cvx.UnsupportedError, match="10,000 rows"):
        problem.replace(kernel=rbf_kernel)


@pytest.mark.parametrize("size", [3e307, 1e160, 1e-160, 1e-320])
@pytest.mark.parametrize("given", [np.asarray, sp.csr_array])
def test_a_gamma_that_floats_cannot_hold_is_refused(size, given):
    rows, labels = blobs(20, distance=0)
    with pytest.raises(svm_cvx.InvalidProblemError, match="Standardise X"):
        svm_cvx.SVCProblem(given(size * rows), labels, kernel="rbf")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_a_row_near_the_largest_float_gets_its_score_or_an_error(kernel, classes):
    rows = blobs(30, 3)[0] / 100
    model = svm_cvx.CertifiedSVC(100, kernel=kernel, multiclass="ovr")
    model.fit(rows, np.digitize(rows[:, 0], [0, 0.01][: classes - 1]))
    new = np.array([rows[0], [1.7e308, -1.7e308, 1e308]])
    if kernel in ("poly", "linear"):
        with pytest.raises(svm_cvx.InvalidProblemError, match="row 1 is not finite"):
            model.predict(new)
        return
    near, far = model.decision_function(new)
    np.testing.assert_allclose(near, model.decision_function(rows)[0])
    np.testing.assert_allclose(far, model.intercept_)
