"""Searches over a Pipeline and a `grid`, against `GridSearchCV` over scikit-learn's own models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import f1_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

import svm_cvx
from svm_cvx import CertifiedNuSVC, CertifiedNuSVR, CertifiedSearchCV, CertifiedSVC, CertifiedSVR

RANDOM = np.random.default_rng(0)
CLASSES = np.arange(90) % 3
X = (RANDOM.normal(size=(90, 4)) + 1.5 * np.eye(4)[CLASSES]) * [1, 10, 100, 1]
TARGETS = X[:, 0] + X[:, 1] / 10 + RANDOM.normal(size=90)
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
CS = [0.1, 3]


def piped(estimator, step=None):
    return Pipeline([("step", step or StandardScaler()), ("svm", estimator)])


def assert_same(ours, theirs, atol=1e-9):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    means = [search.cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*means, atol=atol)
    assert ours.best_params_ == theirs.best_params_


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("scoring", [None, "f1_macro"])
@pytest.mark.parametrize(
    ("step", "grid"),
    [
        (None, {}),
        (PCA(whiten=True), {"step__n_components": np.array([1, 3])}),
        (None, {"step": [MinMaxScaler(), StandardScaler()], "svm__class_weight": [None, {0: 3}]}),
    ],
)
def test_a_pipeline_scores_as_in_scikit_learn(step, grid, scoring, n_jobs):
    shared = {"cv": FOLDS, "scoring": scoring}
    model = piped(CertifiedSVC(kernel="rbf"), step)
    ours = CertifiedSearchCV(
        model, Cs=CS, gammas=["scale", 0.7], grid=grid, n_jobs=n_jobs, **shared
    )
    whole = grid | {"svm__C": CS, "svm__gamma": ["scale", 0.7]}
    theirs = GridSearchCV(piped(SVC(tol=1e-9), step), whole, **shared)
    assert_same(ours.fit(X, CLASSES), theirs.fit(X, CLASSES))
    again = pickle.loads(pickle.dumps(ours))
    np.testing.assert_array_equal(again.predict(X), theirs.predict(X))
    assert again.get_params()["grid"].keys() == grid.keys()
    assert svm_cvx.plot_search(ours).get_xlabel() == "C"


@pytest.mark.parametrize(
    ("ours", "theirs", "grid"),
    [
        (CertifiedSVR(), SVR(kernel="linear", tol=1e-9), {"epsilon": [0.1, 1.5], "C": CS}),
        (CertifiedNuSVR(), NuSVR(kernel="linear", tol=1e-9), {"nu": [0.21, 0.71], "C": CS}),
    ],
)
def test_a_grid_of_a_regression(ours, theirs, grid):
    rows = StandardScaler().fit_transform(X)
    ours = CertifiedSearchCV(ours, grid=grid, cv=KFold(3)).fit(rows, TARGETS)
    assert_same(ours, GridSearchCV(theirs, grid, cv=KFold(3)).fit(rows, TARGETS), atol=1e-4)


def test_nu_is_searched_without_a_c_and_an_infeasible_one_scores_nothing():
    y = CLASSES == 0
    grid = {"svm__nu": [0.31, 0.51]}
    ours = CertifiedSearchCV(piped(CertifiedNuSVC(kernel="linear")), grid=grid, cv=FOLDS)
    theirs = GridSearchCV(piped(NuSVC(kernel="linear", tol=1e-9)), grid, cv=FOLDS)
    assert_same(ours.fit(X, y), theirs.fit(X, y))
    assert svm_cvx.plot_search(ours).get_xlabel() == "nu"
    with pytest.warns(svm_cvx.UncertifiedWarning, match="largest nu that works"):
        ours.set_params(grid={"svm__nu": [0.9, 0.51]}).fit(X, y)
    assert np.isnan(ours.cv_results_["mean_test_score"][0])
    assert ours.best_params_ == {"svm__nu": 0.51}


def test_only_a_kernel_that_has_a_gamma_is_tried_with_each():
    grid = {"svm__kernel": ["linear", "rbf"]}
    ours = CertifiedSearchCV(piped(CertifiedSVC()), Cs=[1], gammas=[0.1, 1], grid=grid, cv=FOLDS)
    parts = [{"svm__kernel": ["linear"]}, {"svm__kernel": ["rbf"], "svm__gamma": [0.1, 1]}]
    theirs = GridSearchCV(
        piped(SVC(tol=1e-9)), [part | {"svm__C": [1]} for part in parts], cv=FOLDS
    )
    assert_same(ours.fit(X, CLASSES), theirs.fit(X, CLASSES))
    assert ours.cv_results_["param_svm__gamma"].tolist() == [None, 0.1, 1]


def test_the_steps_are_fitted_once_for_each_fold_and_on_its_training_rows():
    seen = []

    class Spy(StandardScaler):
        def fit(self, X, y=None):
            seen.append(X.copy())
            return super().fit(X)

    model = piped(CertifiedSVC(kernel="rbf"), Spy())
    grid = {"svm__loss": ["hinge", "squared_hinge"]}
    CertifiedSearchCV(model, Cs=CS, gammas=[0.1, 1], grid=grid, cv=FOLDS).fit(X, CLASSES)
    expected = [X[train] for train, _ in FOLDS.split(X, CLASSES)] + [X]
    assert [rows.tolist() for rows in seen] == [rows.tolist() for rows in expected]


def test_selecting_among_noise_scores_no_better_than_chance():
    noise = RANDOM.normal(size=(60, 3_000))
    y = np.arange(60) % 2
    search = CertifiedSearchCV(piped(CertifiedSVC(), SelectKBest(k=20)), Cs=[1])
    assert search.fit(noise, y).best_score_ < 0.7
    leaked = SelectKBest(k=20).fit_transform(noise, y)
    assert CertifiedSearchCV(CertifiedSVC(), Cs=[1]).fit(leaked, y).best_score_ > 0.85


FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "t": np.where(X[:, 2] > 70, "high", "low")})
BY_COLUMN = make_column_transformer(
    (OneHotEncoder(sparse_output=False), ["t"]), remainder=StandardScaler()
)
TEXTS = [" ".join(f"w{j}{int(x > 0.7)}" for j, x in enumerate(row / X.std(axis=0))) for row in X]


@pytest.mark.parametrize(
    ("rows", "step"),
    [(FRAME, BY_COLUMN.set_output(transform="pandas")), (TEXTS, TfidfVectorizer())],
)
def test_the_steps_may_take_anything_and_the_weights_reach_the_last(rows, step):
    weights = 1.0 + CLASSES

    def scorer(model, X, y, sample_weight=None):
        return model.score(X, y) + 1e-3 * model["svm"].C

    shared = {"cv": FOLDS, "scoring": scorer}
    ours = CertifiedSearchCV(piped(CertifiedSVC(), step), Cs=CS, **shared)
    theirs = GridSearchCV(piped(SVC(kernel="linear", tol=1e-9), step), {"svm__C": CS}, **shared)
    theirs.fit(rows, CLASSES, svm__sample_weight=weights)
    assert_same(ours.fit(rows, CLASSES, weights), theirs)
    assert ours.predict(rows).tolist() == theirs.predict(rows).tolist()


def test_leave_one_out_pools_a_pipelines_predictions():
    rows, y = FRAME[:30], CLASSES[:30] == 0
    search = CertifiedSearchCV(
        piped(CertifiedSVC(), BY_COLUMN), Cs=[3], cv=LeaveOneOut(), scoring="f1"
    )
    theirs = piped(SVC(kernel="linear", C=3, tol=1e-9), BY_COLUMN)
    expected = f1_score(y, cross_val_predict(theirs, rows, y, cv=LeaveOneOut()))
    assert search.fit(rows, y).best_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (piped(SVC()), {}, "or a Pipeline that ends in one, not SVC"),
        (piped(CertifiedSVC()), {"grid": {"loss": ["hinge"]}}, "grid does not fit.*'loss'"),
        (CertifiedSVC(), {"grid": {"loss": "hinge"}}, "a list of values"),
        (CertifiedSVC(), {"grid": {"C": [1]}, "Cs": [1]}, "given already"),
        (CertifiedSVC(), {"grid": {"C": [-1]}}, "Each C"),
        (CertifiedNuSVC(), {"Cs": [1]}, "has no C"),
        (piped(CertifiedSVC(kernel="precomputed")), {}, "before a precomputed kernel"),
    ],
)
def test_what_cannot_be_searched_is_named(model, options, message):
    with pytest.raises(svm_cvx.SVMError, match=message):
        CertifiedSearchCV(model, **options).fit(X, CLASSES)


def test_leave_one_out_pools_for_a_scorer_that_copies_rows_of_text():
    def scorer(model, X, y):
        return f1_score(y, model.predict(X.copy()))

    model = piped(CertifiedSVC(), BY_COLUMN)
    scores = [
        CertifiedSearchCV(model, Cs=[3], cv=LeaveOneOut(), scoring=scoring)
        .fit(FRAME[:30], CLASSES[:30] == 0)
        .best_score_
        for scoring in (scorer, "f1")
    ]
    assert scores[0] == pytest.approx(scores[1])
