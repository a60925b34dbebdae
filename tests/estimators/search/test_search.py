"""`CertifiedSearchCV` against `GridSearchCV(SVC)`, which shares none of its code."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import svm_cvx
from svm_cvx import CertifiedSearchCV, CertifiedSVC, InvalidProblemError
from svm_cvx.estimators.search import trials
from svm_cvx.kernels import products
from svm_cvx.kernels.values import TABLE
from tests.support import blobs

CS, GAMMAS = [8, 0.5, 200], [0.02, 0.7]
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def three_classes(n=150):
    rng = np.random.default_rng(1)
    y = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    return rng.normal(size=(n, 4)) + 1.2 * np.eye(4)[y], np.array(list("abc"))[y]


def searches(model=None, gammas=GAMMAS, **options):
    model = {"kernel": "rbf"} | (model or {})
    options = {"cv": FOLDS} | options
    grid = {"C": CS} | ({"gamma": gammas} if gammas else {})
    ours = CertifiedSearchCV(CertifiedSVC(**model), Cs=CS, gammas=gammas, **options)
    return ours, GridSearchCV(SVC(tol=1e-9, **model), grid, **options)


def assert_same_scores(ours, theirs):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert ours.cv_results_.keys() == theirs.cv_results_.keys() | {"n_uncertified"}
    for name in theirs.cv_results_:
        if "_test_" in name and not name.startswith("rank"):
            np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-9)
    assert not ours.cv_results_["n_uncertified"].any()


@parametrize_with_checks(
    [
        CertifiedSearchCV(CertifiedSVC(), Cs=[0.1, 1], cv=2),
        CertifiedSearchCV(CertifiedSVC(kernel="rbf"), Cs=[1, 10], gammas=["scale", 0.1], cv=2),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "gammas", "options"),
    [
        ({}, GAMMAS, {}),
        ({}, ["scale", "auto"], {}),
        ({"kernel": "linear"}, None, {}),
        ({"kernel": "poly", "degree": 2, "coef0": 1.0}, GAMMAS, {}),
        ({"class_weight": "balanced"}, GAMMAS, {"scoring": "balanced_accuracy"}),
        ({"break_ties": True}, GAMMAS, {}),
        ({}, GAMMAS, {"scoring": ["f1_macro", "accuracy"], "refit": "f1_macro"}),
        ({}, GAMMAS, {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.3, random_state=0)}),
        ({}, GAMMAS, {"n_jobs": 2}),
    ],
)
def test_every_cell_scores_as_in_a_plain_search(model, gammas, options):
    X, y = three_classes()
    ours, theirs = (search.fit(X, y) for search in searches(model, gammas, **options))
    assert_same_scores(ours, theirs)
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize("container", [sp.csr_array, pd.DataFrame])
def test_a_scorer_of_decision_values_on_two_classes(container):
    X, y = blobs(400)
    assert_same_scores(*(s.fit(container(X), y) for s in searches(scoring="roc_auc")))


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_weights_count_in_the_fits_and_in_the_scores(scoring):
    X, y = three_classes()
    weights = 1.0 + np.arange(len(y)) % 4
    found = [search.fit(X, y, sample_weight=weights) for search in searches(scoring=scoring)]
    assert_same_scores(*found)


def test_a_precomputed_kernel_is_cut_on_both_axes():
    X, y = three_classes()
    found = searches({"kernel": "precomputed"}, None)
    assert_same_scores(*(search.fit(rbf_kernel(X), y) for search in found))


def test_groups_go_to_a_splitter():
    X, y = three_classes()
    groups = np.arange(len(y)) % 7
    assert_same_scores(*(s.fit(X, y, groups=groups) for s in searches(cv=GroupKFold(3))))


def test_a_number_of_folds_keeps_each_group_together():
    """Each row has a twin and a random label, so only a leak between folds could score well."""
    X, y = (np.repeat(part, 2, axis=0) for part in blobs(60, distance=0))
    search = CertifiedSearchCV(CertifiedSVC(kernel="rbf"), Cs=[100], gammas=[50])
    leaked = search.fit(X, y).best_score_  # four twins in five are in training, so about 0.9
    assert search.fit(X, y, groups=np.arange(120) // 2).best_score_ < 0.7 < leaked


@pytest.mark.parametrize("cv", [LeaveOneOut(), 24])
def test_leave_one_out(cv):
    X, y = blobs(24)
    ours, _ = searches(cv=cv)
    _, theirs = searches(cv=LeaveOneOut())
    expected = theirs.fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.fit(X, y).cv_results_["mean_test_score"], expected)


def test_a_fold_may_lack_a_class():
    X, y = three_classes(60)
    y[0] = "d"
    assert_same_scores(*(s.fit(X, y) for s in searches(cv=[(np.arange(9, 60), np.arange(9))])))


def test_in_a_pipeline_and_in_nested_cross_validation():
    X, y = load_wine(return_X_y=True)
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), search), X, y, cv=3)
        for search in searches()
    )
    np.testing.assert_allclose(ours, theirs)


def test_the_seed_decides_the_folds_and_a_pickle_keeps_the_model():
    X, y = three_classes()
    first, again, other = (searches(cv=3)[0].set_params(random_state=s) for s in (0, 0, 1))
    scores = [s.fit(X, y).cv_results_["split0_test_score"].tolist() for s in (first, again, other)]
    assert scores[0] == scores[1] != scores[2]
    assert pickle.loads(pickle.dumps(first)).predict(X).tolist() == first.predict(X).tolist()


def test_a_dear_kernel_value_is_computed_once_for_each_gamma(monkeypatch):
    X, y = load_wine(return_X_y=True)
    sizes, block = [], products.block

    def counted(values, rows, columns):
        sizes.append(len(rows) * len(columns) * (values.formula.summand != TABLE))
        return block(values, rows, columns)

    monkeypatch.setattr(products, "block", counted)
    searches(refit=False)[0].fit(np.tile(scale(X), 4), y)
    assert sum(sizes) == len(GAMMAS) * len(y) ** 2


def test_a_small_cache_bounds_the_memory_and_changes_no_score():
    X, y = blobs(3_000)
    model = CertifiedSVC(kernel="rbf", solver="smo")
    search = CertifiedSearchCV(model, Cs=[0.1, 1], gammas=[0.1], cv=2, refit=False)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    search.set_params(estimator__solver_options={"cache_size": 2})
    tracemalloc.start()
    search.fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(y) ** 2 / 6
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


def test_uncertified_fits_are_counted_by_cell():
    search = CertifiedSearchCV(CertifiedSVC(), Cs=[1, np.inf], cv=3)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="3 of 6 fits"):
        search.fit(*blobs(distance=0.5))
    assert search.cv_results_["n_uncertified"].tolist() == [0, 3]
    assert search.best_params_ == {"C": 1}

    search = CertifiedSearchCV(CertifiedSVC(tol=1e-17, solver="smo"), Cs=[1], cv=3, refit=False)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="3 of 3 fits"):
        assert search.fit(*blobs()).best_score_ > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "at least one C"),
        ({"Cs": [1, -1]}, "Each C"),
        ({"gammas": []}, "at least one gamma"),
        ({"gammas": ["wide"]}, "Each gamma"),
        ({"estimator": CertifiedSVC(), "gammas": [1]}, "'linear' has no gamma"),
        ({"estimator": SVC()}, "must be a CertifiedSVC"),
        ({"cv": 61}, "number of rows, which is 60"),
        ({"cv": 1}, "from 2"),
        ({"cv": GroupKFold(2)}, "groups"),
        ({"cv": [([0], [1])]}, "only one class"),
        ({"scoring": "acuracy"}, "Unknown scoring"),
        ({"scoring": ["f1", "accuracy"]}, "refit must be"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_bad_search_is_refused_before_any_work(options, message, monkeypatch):
    monkeypatch.setattr(trials, "solve_batch", lambda *_, **__: pytest.fail("work began"))
    search = CertifiedSearchCV(**{"estimator": CertifiedSVC(kernel="rbf")} | options)
    with pytest.raises(InvalidProblemError, match=message):
        search.fit(*blobs())


def test_a_scorer_that_needs_probabilities_is_refused_and_not_scored_as_nan():
    ours, _ = searches(scoring=make_scorer(log_loss, response_method="predict_proba"))
    with pytest.raises(InvalidProblemError, match="predict_proba"):
        ours.fit(*blobs())
