"""Leave-one-out, against a separate fit for every row."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm as theirs
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import f1_score, mean_absolute_error, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import svm_cvx
from svm_cvx import CertifiedSearchCV, CertifiedSVC, CertifiedSVR, leave_one_out, svm
from svm_cvx.estimators.search import shared_folds
from tests.command import run
from tests.support import calls_of, data_file

X, THREE = make_blobs(45, 2, centers=3, cluster_std=1.3, random_state=0)
TWO = np.where(THREE == 0, "yes", "no")
TARGETS = X[:, 0] + np.random.default_rng(0).normal(size=45) / 2


def row_by_row(model, rows, y, **options):
    return cross_val_predict(model, rows, y, cv=LeaveOneOut(), **options)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "model",
    [
        {"gamma": 0.5},
        {"gamma": 2.0, "C": 100, "break_ties": True},
        {"gamma": 0.5, "C": 0.05},
        {"kernel": "linear"},
        {"kernel": "poly", "degree": 2, "gamma": 0.3, "coef0": 1.0},
        {"gamma": "scale", "C": 30},
        {"gamma": 0.5, "class_weight": "balanced"},
    ],
    ids=str,
)
def test_the_labels_are_those_of_a_tight_svc(model, y):
    expected = row_by_row(theirs.SVC(**model, tol=1e-9), X, y)
    assert (expected != y).any()
    assert (leave_one_out(svm.SVC(**model), X, y) == expected).all()


@pytest.mark.parametrize(
    "model",
    [
        CertifiedSVC(multiclass="ovr", kernel="rbf", gamma=0.5),
        CertifiedSVC(multiclass="crammer_singer"),
        CertifiedSVC(loss="logistic"),
        CertifiedSVC(loss="squared_hinge", l1_ratio=1),
        CertifiedSVC(kernel=rbf_kernel),
        CertifiedSVC(np.inf, kernel="rbf", gamma=3.0),
        CertifiedSVC(constraints=lambda w, b: [w[0] <= 0]),
        svm.LinearSVC(class_weight={0: 3}),
        svm.NuSVC(nu=0.6),
        make_pipeline(StandardScaler(), CertifiedSVC(kernel="rbf", gamma=1.0)),
    ],
)
def test_any_classifier_gives_what_its_own_fits_do(model):
    rows, y = X[:30], THREE[:30]
    assert (leave_one_out(model, rows, y) == row_by_row(model, rows, y)).all()
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    "model", [{"gamma": 0.5, "epsilon": 0.5}, {"kernel": "linear"}, {"gamma": "scale"}], ids=str
)
def test_regression_predicts_as_a_tight_svr(model):
    expected = row_by_row(theirs.SVR(**model, tol=1e-9), X, TARGETS)
    assert np.allclose(leave_one_out(svm.SVR(**model), X, TARGETS), expected, atol=1e-4)


def test_a_fold_chooses_its_own_epsilon():
    y = X[:20, 0] / 10
    model = CertifiedSVR(100)
    assert (
        len(
            {
                clone(model).fit(X[:20][a], y[a]).solutions_[0].epsilon
                for a, _ in LeaveOneOut().split(y)
            }
        )
        > 1
    )
    assert np.allclose(leave_one_out(model, X[:20], y), row_by_row(model, X[:20], y), atol=1e-7)


def test_gamma_comes_from_each_folds_own_rows():
    """With the far row left out, gamma is thousands of times larger."""
    rows, y = np.vstack([X[:20], [300, 300]]), np.append(TARGETS[:20], 0.0)
    fixed = leave_one_out(svm.SVR(gamma=1 / (2 * rows.var())), rows, y)
    own = leave_one_out(svm.SVR(), rows, y)
    assert np.allclose(own, row_by_row(theirs.SVR(tol=1e-9), rows, y), atol=1e-4)
    assert abs(own[-1] - fixed[-1]) > 0.1


def test_only_the_rows_that_can_matter_are_refitted(monkeypatch):
    model = CertifiedSVC(kernel="rbf", gamma=0.5)
    margins = clone(model).fit(X, TWO).solutions_[0].margins
    batches = calls_of(monkeypatch, shared_folds, "solve_batch")
    leave_one_out(model, X, TWO)
    assert (margins < 0).any() and (margins > 1.001).any()
    matter = np.count_nonzero((margins > 0) & (margins < 1.001))
    assert [len(batch.members) for batch, *_ in batches] == [1, matter]


def test_a_loose_tolerance_is_tightened_until_each_label_is_proved():
    exact = row_by_row(theirs.SVC(kernel="linear", tol=1e-9), X, THREE)

    def careless(problem, tol, time_limit):
        """It uses much of the room that the tolerance leaves."""
        optimum = svm_cvx.solve(problem)
        return {"w": optimum.w, "b": optimum.b + tol, "alpha": optimum.alpha}

    svm_cvx.register_solver("careless", careless)
    loose = CertifiedSVC(tol=0.7, polish=False, solver="careless")
    assert (row_by_row(loose, X, THREE) != exact).any()
    assert (leave_one_out(loose, X, THREE) == exact).all()
    assert (leave_one_out(make_pipeline("passthrough", loose), X, THREE) == exact).all()


@pytest.mark.parametrize("gamma", [0.5, "scale"])
def test_weights_count_and_a_row_of_none_is_still_predicted(gamma):
    weights = np.random.default_rng(0).integers(0, 4, 45)
    model = CertifiedSVC(kernel="rbf", gamma=gamma)
    expected = row_by_row(model, X, THREE, params={"sample_weight": weights})
    assert (leave_one_out(model, X, THREE, sample_weight=weights) == expected).all()


def test_every_kind_of_rows_is_taken():
    model = CertifiedSVC(kernel="rbf", gamma=0.5)
    expected = leave_one_out(model, X, THREE)
    frame = pd.DataFrame(X, index=np.arange(45)[::-1], columns=["a", "b"])
    for rows in (sp.csr_array(X), X.tolist(), frame):
        assert (leave_one_out(model, rows, pd.Series(THREE, frame.index)) == expected).all()
    for options in ({}, {"class_weight": "balanced"}):
        on_values = CertifiedSVC(kernel="precomputed", **options)
        expected = leave_one_out(clone(model).set_params(**options), X, THREE)
        assert (leave_one_out(on_values, rbf_kernel(X, gamma=0.5), THREE) == expected).all()


def test_the_only_row_of_a_class_gets_another_class():
    y = np.append(THREE[:-1], 7)
    model = CertifiedSVC(kernel="rbf", gamma=0.5)
    assert (leave_one_out(model, X, y) == row_by_row(model, X, y)).all()
    with pytest.raises(svm_cvx.InvalidProblemError, match=r"Without row 44: .*class"):
        leave_one_out(model, X, y == 7)


def test_a_foreign_estimator_is_refused_and_a_failing_fit_is_reported():
    with pytest.raises(svm_cvx.InvalidProblemError, match="not SVC"):
        leave_one_out(theirs.SVC(), X, TWO)
    hasty = CertifiedSVR(100, kernel="rbf", gamma=1.0, solver="smo", polish=False)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="45 of 45 rows"):
        leave_one_out(hasty.set_params(time_limit=1e-9), X, TARGETS)


@pytest.mark.parametrize("cv", [LeaveOneOut(), 45], ids=["splitter", "count"])
def test_the_search_spares_the_same_fits(cv, monkeypatch):
    used = calls_of(monkeypatch, shared_folds.SharedFolds, "predictions")
    grid = {"Cs": [0.3, 30], "gammas": [0.1, 3.0], "cv": cv, "refit": False}
    search = CertifiedSearchCV(CertifiedSVC(kernel="rbf"), scoring=["accuracy", "f1"], **grid)
    results = search.fit(X, TWO).cv_results_
    assert len(used) == 4 and not results["n_uncertified"].any()
    for number, cell in enumerate(results["params"]):
        expected = row_by_row(theirs.SVC(**cell, tol=1e-9), X, TWO)
        assert results["mean_test_accuracy"][number] == pytest.approx((expected == TWO).mean())
        f1 = f1_score(TWO, expected, pos_label="yes")
        assert results["mean_test_f1"][number] == pytest.approx(f1)
        by_fold = [results[f"split{k}_test_accuracy"][number] for k in range(45)]
        assert cv == 45 or by_fold == (expected == TWO).tolist()


def test_a_metric_of_scores_gets_every_folds_own():
    search = CertifiedSearchCV(CertifiedSVC(), Cs=[1], cv=LeaveOneOut(), scoring="roc_auc")
    scores = row_by_row(CertifiedSVC(), X, TWO, method="decision_function")
    assert search.fit(X, TWO).best_score_ == pytest.approx(roc_auc_score(TWO, scores))


def test_a_regression_and_the_command_use_it_too(monkeypatch, tmp_path):
    used = calls_of(monkeypatch, shared_folds.SharedFolds, "predictions")
    options = {"Cs": [1], "cv": LeaveOneOut(), "scoring": "neg_mean_absolute_error"}
    search = CertifiedSearchCV(CertifiedSVR(), **options).fit(X, TARGETS)
    expected = row_by_row(theirs.SVR(kernel="linear", tol=1e-9), X, TARGETS)
    assert -search.best_score_ == pytest.approx(mean_absolute_error(TARGETS, expected), rel=1e-4)
    pd.DataFrame(X, columns=["a", "b"]).assign(y=TWO).to_csv(tmp_path / "d.csv", index=False)
    run("tune", tmp_path / "d.csv", "--cv", "loo", "--Cs", "1,10", "-o", tmp_path / "m.svm")
    assert len(used) == 3


def test_sonar_gets_the_labels_of_a_tight_svc():
    table = pd.read_csv(data_file("csv/sonar.csv.gz"))
    rows, y = scale(table.iloc[:, :-1]), table.iloc[:, -1].to_numpy(str)
    expected = row_by_row(theirs.SVC(gamma=1 / 60, tol=1e-9), rows, y)
    assert (leave_one_out(svm.SVC(gamma=1 / 60), rows, y) == expected).all()
