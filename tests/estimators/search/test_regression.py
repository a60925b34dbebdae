"""The search and the path over C, for regression."""

from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone, is_regressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.svm import SVR, NuSVR

from svm_cvx import (
    CertifiedNuSVR,
    CertifiedOneClassSVM,
    CertifiedSearchCV,
    CertifiedSVR,
    InvalidProblemError,
    UnsupportedError,
    plot_path,
    regularization_path,
)
from tests.family import RBF, noisy_plane, problem_of

FOLDS = KFold(3, shuffle=True, random_state=0)
CS = [8, 0.1, 1]
NU = 0.41  # where nu times the rows is even, b need not be unique


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(CertifiedSVR, SVR), (partial(CertifiedNuSVR, nu=NU), partial(NuSVR, nu=NU))],
)
@pytest.mark.parametrize(
    ("kernel", "gammas", "scoring"),
    [
        ("linear", None, None),
        ("rbf", [0.1, "scale"], "neg_mean_absolute_error"),
        ("precomputed", None, None),
    ],
)
def test_a_search_scores_as_a_plain_one(ours, theirs, kernel, gammas, scoring):
    X, y = noisy_plane(90)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    search = CertifiedSearchCV(ours(kernel=kernel), Cs=CS, gammas=gammas, cv=3, scoring=scoring)
    grid = {"C": CS} | ({"gamma": gammas} if gammas else {})
    plain = GridSearchCV(theirs(kernel=kernel, tol=1e-9), grid, cv=FOLDS, scoring=scoring).fit(X, y)
    found = search.fit(X, y).cv_results_
    np.testing.assert_allclose(
        found["mean_test_score"], plain.cv_results_["mean_test_score"], atol=1e-4
    )
    assert search.best_params_ == plain.best_params_
    assert search.score(X, y) == pytest.approx(plain.score(X, y), abs=1e-4)
    assert is_regressor(search)
    assert not hasattr(search, "decision_function")


def test_groups_stay_in_one_fold():
    X, y = noisy_plane(60)
    groups = np.arange(60) // 5
    search = CertifiedSearchCV(CertifiedSVR(), Cs=[1], cv=3).fit(X, y, groups=groups)
    folds = GroupKFold(3, shuffle=True, random_state=0)
    expected = cross_val_score(SVR(kernel="linear", tol=1e-9), X, y, groups=groups, cv=folds)
    assert search.best_score_ == pytest.approx(expected.mean(), abs=1e-4)


def test_tiny_targets_do_not_make_every_cell_tie():
    X, y = noisy_plane(60)
    options = {"Cs": [1e-12, 1e-8], "cv": 3, "scoring": "neg_mean_squared_error"}
    search = CertifiedSearchCV(CertifiedSVR(epsilon=0), **options).fit(X, 1e-8 * y)
    assert search.best_params_ == {"C": 1e-8}


def test_a_model_without_labels_is_refused():
    with pytest.raises(InvalidProblemError, match="One class has no labels"):
        CertifiedSearchCV(CertifiedOneClassSVM()).fit(*noisy_plane())


@pytest.mark.parametrize(("kind", "theirs"), [("svr", SVR(epsilon=0.3)), ("nu_svr", NuSVR(nu=NU))])
@pytest.mark.parametrize("model", [{"kernel": "linear"}, RBF])
def test_a_path_cross_validates_the_root_mean_squared_error(kind, theirs, model):
    problem = problem_of(kind, 90, **model, **({"nu": NU} if kind == "nu_svr" else {}))
    path = regularization_path(problem, CS, cv=3, random_state=0, scoring="r2")
    for row in path.table.itertuples():
        plain = clone(theirs).set_params(C=row.C, tol=1e-9, **model)
        scoring = ["neg_root_mean_squared_error", "r2"]
        held_out = cross_validate(plain, problem.X, problem.y, cv=FOLDS, scoring=scoring)
        assert row.cv_error == pytest.approx(-held_out[f"test_{scoring[0]}"].mean(), abs=1e-3)
        assert row.cv_score == pytest.approx(held_out["test_r2"].mean(), abs=1e-3)
        residuals = plain.fit(problem.X, problem.y).predict(problem.X) - problem.y
        assert row.rmse == pytest.approx(np.sqrt(np.mean(residuals**2)), abs=1e-3)
    assert plot_path(path, Figure().subplots()).get_ylabel() == "root mean squared error"


def test_a_path_needs_a_C():
    with pytest.raises(UnsupportedError, match="OneClassProblem has none"):
        regularization_path(problem_of("one_class"), [1])
