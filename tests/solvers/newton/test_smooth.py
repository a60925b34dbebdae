"""`newton` on wide data and with kernels, where no Hessian in (w, b) is affordable."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from svm_cvx import SVCProblem
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.solvers.newton import in_multipliers, ridge_step
from svm_cvx.solvers.newton.in_multipliers import low_rank
from tests.support import blobs, calls_of, libsvm, peak_bytes, solved_at_once, textbook_optimum

SMOOTH = ["squared_hinge", "logistic", "exponential"]


def features_of(K):
    values, vectors = np.linalg.eigh(K)
    return vectors * np.sqrt(values.clip(0))


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", SMOOTH)
def test_few_rows_need_no_hessian_in_the_columns(loss, intercept, storage, monkeypatch):
    X, y = blobs(25, 400)
    hessians = calls_of(monkeypatch, arrays, "weighted_gram")
    problem = SVCProblem(storage(X), y, loss=loss, fit_intercept=intercept)
    solution = solved_at_once(problem, polish=False)
    assert not hessians
    assert solution.objective == pytest.approx(textbook_optimum(problem), rel=2e-6)


def test_few_rows_with_columns_of_very_different_sizes():
    X, y = blobs(25, 400)
    X[:, :3] *= 1e6
    solved_at_once(SVCProblem(X, y, loss="logistic"))


def badly_scaled():
    rng = np.random.default_rng(0)
    X = sp.random_array((4_000, 2_100), density=0.005, rng=rng, format="csr")
    y = X @ rng.normal(size=2_100) + rng.normal(size=4_000) > 0
    return sp.csr_array(X * 10 ** rng.uniform(0, 3, 2_100)), y


def test_the_preconditioner_saves_products(monkeypatch):
    problem = SVCProblem(*badly_scaled(), 0.1, loss="logistic", fit_intercept=False)
    products = calls_of(monkeypatch, Block, "combine")
    solved_at_once(problem, polish=False)
    with_it = len(products)
    monkeypatch.setattr(ridge_step, "_DIAGONAL_SHARE", 1e-300)
    solved_at_once(problem, polish=False)
    assert with_it < 0.5 * (len(products) - with_it)


def test_conjugate_gradients_give_way_to_a_hessian_where_they_crawl(monkeypatch):
    X, y = blobs(900, 600)
    X = X @ (np.geomspace(1, 1e3, 600)[:, None] * np.linalg.qr(X[:600])[0])
    hessians = calls_of(monkeypatch, ridge_step, "NormalEquations")
    solution = solved_at_once(SVCProblem(X, y, 1e-3, loss="logistic"), polish=False)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    theirs.fit(X, y, sample_weight=np.full(len(y), 1e-3))
    assert hessians
    np.testing.assert_allclose(
        solution.w, theirs.coef_[0], atol=solution.certificate.w_distance_bound
    )


def test_raw_word_counts():
    X, y = libsvm("news20")
    solved_at_once(SVCProblem(X[:3_000], y[:3_000] <= 10, loss="squared_hinge"))


@pytest.mark.parametrize("direct", [True, False], ids=["factored", "conjugate gradients"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [0.01, 100])
@pytest.mark.parametrize("loss", SMOOTH)
def test_a_kernel_has_the_optimum_of_its_features(loss, C, intercept, direct, monkeypatch):
    if not direct:
        monkeypatch.setattr(in_multipliers, "_FEW_TERMS", 0)
        monkeypatch.setattr(in_multipliers, "MAX_FACTORED_ROWS", 0)
    X, y = blobs()
    problem = SVCProblem(X, y, C, loss=loss, kernel="rbf", gamma=0.3, fit_intercept=intercept)
    expected = textbook_optimum(problem, features_of(rbf_kernel(X, gamma=0.3)))
    assert solved_at_once(problem, polish=False).objective == pytest.approx(expected, rel=2e-6)


def test_a_kernel_that_is_the_same_for_all_rows():
    problem = SVCProblem(np.zeros((4, 1)), [0, 0, 1, 1], 10, loss="exponential", kernel="rbf")
    assert solved_at_once(problem, polish=False).objective == pytest.approx(40)


def test_the_squared_hinge_with_a_kernel_has_few_support_vectors():
    solution = solved_at_once(SVCProblem(*blobs(distance=6), loss="squared_hinge", kernel="rbf"))
    np.testing.assert_array_equal(solution.alpha > 0, solution.margins < 1)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_a_kernel_beyond_a_dense_gram_matrix_needs_a_small_part_of_one(loss):
    n = 5_200
    problem = SVCProblem(*blobs(n, 2), loss=loss, kernel="rbf")
    assert peak_bytes(lambda: solved_at_once(problem)) < 8 * n * n / 4


def test_the_low_rank_part_and_its_remainder_have_the_diagonal_of_k():
    X, y = blobs(300, 2)
    gram = SVCProblem(X, y, kernel="rbf", gamma=0.2)._program.features.K
    found = low_rank(gram, 150, lambda: False)
    approximation = found.features.T @ found.features
    np.testing.assert_allclose(approximation.diagonal() + found.remainder, 1)
    assert np.abs(approximation - rbf_kernel(X, gamma=0.2)).max() < 1e-3
