import numpy as np
import pytest
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from svm_cvx import CertifiedSearchCV, CertifiedSVC
from svm_cvx.estimators.multiclass import probabilities

X, Y = load_iris(return_X_y=True)


@pytest.mark.parametrize("y", [Y, Y == 1])
def test_they_are_those_of_logistic_regression(y):
    ours = CertifiedSVC(loss="logistic", multiclass="ovr", tol=1e-10).fit(X, y)
    theirs = OneVsRestClassifier(LogisticRegression(solver="newton-cholesky", tol=1e-12)).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_pairs_that_agree_with_some_probabilities_give_those_back():
    p = np.random.default_rng(0).dirichlet(np.ones(5), size=20)
    earlier, later = np.triu_indices(5, 1)
    scores = logit(p[:, later] / (p[:, earlier] + p[:, later]))
    np.testing.assert_allclose(probabilities(scores, 5, "ovo"), p, atol=1e-10)


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_rows_far_from_the_data_still_get_probabilities(multiclass):
    model = CertifiedSVC(loss="logistic", multiclass=multiclass).fit(X, Y)
    p = model.predict_proba(1e6 * np.random.default_rng(0).normal(size=(50, 4)))
    assert (p >= 0).all()
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_a_search_has_those_of_its_best_estimator():
    model = CertifiedSVC(loss="logistic")
    search = CertifiedSearchCV(model, Cs=[0.01, 10], scoring="neg_log_loss").fit(X, Y)
    assert search.best_params_ == {"C": 10}
    np.testing.assert_allclose(
        search.predict_proba(X), model.set_params(C=10).fit(X, Y).predict_proba(X)
    )


def test_the_hinge_has_none_but_can_be_calibrated():
    assert not hasattr(CertifiedSVC(), "predict_proba")
    assert not hasattr(CertifiedSearchCV(CertifiedSVC()), "predict_proba")
    calibrated = CalibratedClassifierCV(CertifiedSVC(), ensemble=False).fit(X, Y)
    assert np.mean(calibrated.predict_proba(X).argmax(axis=1) == Y) > 0.9
