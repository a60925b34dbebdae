"""Searches and paths against scores that are worked out from plain refits."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.svm import SVC, SVR

import svm_cvx
from svm_cvx import CertifiedSearchCV, CertifiedSVC, CertifiedSVR, SVCProblem, SVRProblem
from tests.family import noisy_plane
from tests.support import blobs

X, Y = blobs(30, 2, distance=1.5)
LABELS = np.where(Y > 0, "yes", "no")
ROWS, TARGETS = noisy_plane(25)
WEIGHTS = np.arange(30) % 4


def left_out(model, X, y, method="predict", weights=None):
    params = {} if weights is None else {"sample_weight": weights}
    return cross_val_predict(model, X, y, cv=LeaveOneOut(), method=method, params=params)


def searched(model, X, y, scoring, weights=None, cv=None):
    search = CertifiedSearchCV(model, Cs=[1], cv=cv or LeaveOneOut(), scoring=scoring)
    return search.fit(X, y, weights).best_score_


def along_path(problem, scoring):
    return svm_cvx.regularization_path(problem, [1], cv=LeaveOneOut(), scoring=scoring).table


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("scoring", "method", "metric"),
    [
        (None, "predict", metrics.accuracy_score),
        ("f1", "predict", metrics.f1_score),
        ("balanced_accuracy", "predict", metrics.balanced_accuracy_score),
        ("roc_auc", "decision_function", metrics.roc_auc_score),
        ("average_precision", "decision_function", metrics.average_precision_score),
        ("d2_brier_score", "predict_proba", metrics.d2_brier_score),
    ],
)
def test_leave_one_out_scores_all_predictions_together(scoring, method, metric, weights):
    model = CertifiedSVC(loss="logistic")
    responses = left_out(model, X, Y > 0, method, weights)
    responses = responses[:, 1] if method == "predict_proba" else responses
    expected = metric(Y > 0, responses, sample_weight=weights)
    assert searched(model, X, LABELS, scoring, weights) == pytest.approx(expected, abs=1e-6)
    table = along_path(SVCProblem(X, LABELS, loss="logistic", sample_weight=weights), scoring)
    found = table["cv_score"] if scoring else 1 - table["cv_error"]
    assert found[0] == pytest.approx(expected, abs=1e-6)


def test_separable_rows_have_a_perfect_f1():
    rows, labels = blobs(20, distance=12)
    assert searched(CertifiedSVC(), rows, labels, "f1", cv=20) == 1


def test_leave_one_out_has_a_true_rmse_and_r2():
    fitted = left_out(SVR(kernel="linear", tol=1e-9), ROWS, TARGETS)
    rmse = metrics.root_mean_squared_error(TARGETS, fitted)
    found = searched(CertifiedSVR(), ROWS, TARGETS, "neg_root_mean_squared_error")
    assert found == pytest.approx(-rmse, rel=1e-4)
    r2 = metrics.r2_score(TARGETS, fitted)
    assert searched(CertifiedSVR(), ROWS, TARGETS, None) == pytest.approx(r2, rel=1e-4)
    table = along_path(SVRProblem(ROWS, TARGETS), "r2")
    assert (table["cv_error"][0], table["cv_score"][0]) == pytest.approx((rmse, r2), rel=1e-4)


def test_a_function_is_pooled_too_unless_it_reads_the_model():
    model = CertifiedSVC()
    expected = metrics.f1_score(Y > 0, left_out(model, X, Y > 0))
    found = searched(model, X, Y > 0, lambda fit, X, y: metrics.f1_score(y, fit.predict(X)))
    assert found == pytest.approx(expected)
    sizes = [
        clone(model).fit(X[train], Y[train]).n_support_.sum() for train, _ in LeaveOneOut().split(X)
    ]
    assert searched(model, X, Y, lambda fit, X, y: fit.n_support_.sum()) == pytest.approx(
        np.mean(sizes)
    )


def test_a_class_of_one_row_is_simply_missed():
    rows, labels = (part[45:101] for part in load_iris(return_X_y=True))
    expected = metrics.f1_score(
        labels, left_out(SVC(kernel="linear"), rows, labels), average="macro"
    )
    assert searched(CertifiedSVC(), rows, labels, "f1_macro") == pytest.approx(expected)


@pytest.mark.parametrize("names", [("no", "yes"), (1, 2), (-1, 1)])
@pytest.mark.parametrize(
    "scoring", ["f1", "precision", "recall", "jaccard", "average_precision", "neg_brier_score"]
)
def test_the_second_class_is_the_positive_one(scoring, names):
    model, cv = CertifiedSVC(loss="logistic"), StratifiedKFold(3)
    expected = GridSearchCV(model, {"C": [1]}, cv=cv, scoring=scoring).fit(X, 1 * (Y > 0))
    labels = np.take(names, Y > 0)
    assert searched(model, X, labels, scoring, cv=cv) == pytest.approx(expected.best_score_)


def test_a_row_of_no_weight_is_not_scored_even_by_a_metric_without_weights():
    targets = np.where(np.arange(25) == 3, 1e6, TARGETS)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        found = searched(CertifiedSVR(), ROWS, targets, "neg_max_error", 1 * (targets < 1e6), cv=3)
    assert found > -100


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("task", ["two", "three", "regression"])
def test_folds_may_repeat_rows(task, kernel):
    y = {"two": Y, "three": np.arange(30) % 3, "regression": X[:, 0] ** 2}[task]
    draws = np.random.default_rng(0).integers(30, size=(3, 40))
    folds = [(train, np.setdiff1d(np.arange(30), train)) for train in draws]
    ours, theirs = (CertifiedSVR, SVR) if task == "regression" else (CertifiedSVC, SVC)
    expected = GridSearchCV(theirs(kernel=kernel, gamma=0.5, tol=1e-9), {"C": [0.5, 8]}, cv=folds)
    gammas = [0.5] if kernel == "rbf" else None
    search = CertifiedSearchCV(ours(kernel=kernel), Cs=[0.5, 8], gammas=gammas, cv=folds)
    np.testing.assert_allclose(
        search.fit(X, y).cv_results_["mean_test_score"],
        expected.fit(X, y).cv_results_["mean_test_score"],
        atol=1e-4,
    )


def test_a_path_shuffles_sorted_rows():
    x = np.linspace(0, 10, 60)[:, None]
    path = svm_cvx.regularization_path(
        SVRProblem(x, np.sin(x[:, 0]), kernel="rbf", gamma=1), [1], cv=3
    )
    assert path.table["cv_error"][0] < 0.2


@pytest.mark.parametrize("unit", [2.0**-10, 2.0**-30, 2.0**20])
def test_the_default_search_fits_targets_of_any_size(unit):
    search = CertifiedSearchCV(CertifiedSVR(), cv=3).fit(ROWS, unit * TARGETS)
    grid = {"C": 2.0 ** np.arange(-5, 6, 2)}
    folds = KFold(3, shuffle=True, random_state=0)
    at_unit_size = GridSearchCV(SVR(kernel="linear"), grid, cv=folds).fit(ROWS, TARGETS)
    assert search.best_score_ > at_unit_size.best_score_ - 0.02 > 0.5


def test_each_fold_chooses_epsilon_from_its_own_targets():
    model, small = CertifiedSVR(), 1e-3 * TARGETS
    expected = GridSearchCV(model, {"C": [1]}, cv=3).fit(ROWS, small)
    found = searched(model, ROWS, small, None, cv=list(KFold(3).split(ROWS)))
    assert found == pytest.approx(expected.best_score_, rel=1e-5)


@pytest.mark.parametrize("given", [np.asarray, pd.DataFrame, sp.csr_array])
@pytest.mark.parametrize("convert", [lambda X: X.copy(), sp.csr_array])
def test_a_function_that_converts_the_rows_is_still_pooled(given, convert):
    rows, labels = blobs(20, distance=12)

    def f1(fit, X, y):
        return metrics.f1_score(y, fit.predict(convert(X)))

    assert searched(CertifiedSVC(), given(rows), labels > 0, f1) == 1


def test_a_function_that_asks_about_other_rows_gets_each_folds_own_model():
    rows, labels = blobs(20, distance=12)
    assert searched(CertifiedSVC(), rows, labels, lambda fit, X, y: fit.score(-X, y)) == 0
