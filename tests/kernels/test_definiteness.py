"""Kernel matrices that must be checked: what the check costs, and those that rounding spoiled."""

import pickle

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import CertifiedSVC, InvalidProblemError, SVCProblem
from svm_cvx.kernels import definiteness
from tests.support import blobs, calls_of, cancer


def in_float32():
    X, y = cancer()
    return X.astype("f4") @ X.astype("f4").T, y


def in_four_places():
    X, y = blobs(300, 2)
    return rbf_kernel(X).round(4), y


@pytest.mark.parametrize("rounded", [in_float32, in_four_places])
def test_a_rounded_matrix_is_certified_for_about_its_least_shift(rounded, tmp_path):
    K, y = rounded()
    model = CertifiedSVC(kernel="precomputed").fit(K, y)
    [solution] = model.solutions_
    shift = solution.certificate.diagonal_shift
    exact = (K.astype(float) + K.T) / 2
    least = -np.linalg.eigvalsh(exact)[0]
    assert solution.status == "certified"
    assert least <= shift <= 2.01 * least
    assert "added to" in repr(solution)
    assert "added to" in repr(solution.certificate)

    mended = exact + shift * np.eye(len(y))
    peer = SVC(kernel="precomputed", tol=1e-9).fit(mended, y)
    np.testing.assert_allclose(model.decision_function(K), peer.decision_function(K), atol=1e-3)
    svm_cvx.save_model(model, tmp_path / "model.svm")
    for kept in (svm_cvx.load_model(tmp_path / "model.svm"), pickle.loads(pickle.dumps(model))):
        assert kept.solutions_[0].certificate.diagonal_shift == shift


def test_a_matrix_with_all_its_digits_is_not_shifted_even_at_a_large_cost():
    X, y = blobs(400, 2)
    solution = svm_cvx.solve(SVCProblem(rbf_kernel(X), y, 1e5, kernel="precomputed"))
    assert solution.status == "certified"
    assert not solution.certificate.diagonal_shift


@pytest.mark.parametrize("places", [1, 4])
def test_rounding_does_not_excuse_an_indefinite_kernel(places):
    X, y = blobs(300)
    with pytest.raises(InvalidProblemError, match="indefinite"):
        SVCProblem(sigmoid_kernel(X).round(places), y, kernel="precomputed")


def test_a_whole_search_factors_its_matrix_once(monkeypatch):
    X, _ = blobs(240)
    y = np.arange(240) % 3
    calls = calls_of(monkeypatch, definiteness, "dpotrf")
    search = svm_cvx.CertifiedSearchCV(CertifiedSVC(kernel="precomputed"), Cs=[1, 9], refit=False)
    scores = search.fit(rbf_kernel(X), y).cv_results_["mean_test_score"]
    assert len(calls) == 2  # a corner, and the whole
    search.set_params(estimator__kernel="rbf", gammas=[1 / 4]).fit(X, y)
    np.testing.assert_array_equal(scores, search.cv_results_["mean_test_score"])
