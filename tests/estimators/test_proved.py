"""`is_proved`: the votes, and each kind of estimator against a tight fit of scikit-learn's."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import svm as theirs
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svm_cvx
from svm_cvx import CertifiedNuSVC, CertifiedSVC, svm
from svm_cvx.estimators.multiclass import Ballot, sides_of
from tests.command import run
from tests.support import LINE

X, Y = make_blobs(120, 2, centers=4, cluster_std=3.0, random_state=0)
NEW = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (400, 2))


@pytest.mark.parametrize("break_ties", [False, True])
def test_a_vote_is_sure_only_if_it_is_the_same_at_every_corner(break_ties):
    rng = np.random.default_rng(0)
    ballot = Ballot(sides_of("ovo", np.arange(4)))
    scores, radii = rng.normal(size=(500, 6)), rng.exponential(0.3, (500, 6))
    winners = ballot.winners(scores, break_ties=break_ties)
    corners = (scores + np.array(signs) * radii for signs in product([-1, 1], repeat=6))
    agree = np.all([ballot.winners(c, break_ties=break_ties) == winners for c in corners], axis=0)
    is_sure = ballot.is_sure(winners, scores - radii, scores + radii, break_ties=break_ties)
    assert 100 < agree.sum() < 400
    assert (is_sure <= agree).all() and is_sure.sum() > 0.9 * agree.sum()
    assert break_ties or (is_sure == agree).all()


@pytest.mark.parametrize(
    "model",
    [
        CertifiedSVC(),
        CertifiedSVC(kernel="rbf", break_ties=True),
        CertifiedSVC(kernel="poly", degree=2, coef0=1.0),
        CertifiedSVC(multiclass="ovr", loss="logistic"),
        CertifiedSVC(multiclass="crammer_singer"),
        CertifiedNuSVC(kernel="rbf", nu=0.6, break_ties=True),
        CertifiedNuSVC(kernel="rbf", nu=0.48, multiclass="ovr"),
    ],
    ids=str,
)
def test_a_loose_fit_proves_only_labels_that_a_tight_one_gives(model):
    tight = clone(model).fit(X, Y)
    assert tight.is_proved(NEW).mean() > 0.95
    for tol in (1e-4, 0.3):
        with warnings.catch_warnings(action="ignore"):  # the bounds need no certified answer
            loose = clone(model).set_params(tol=tol, polish=False, solver="scs").fit(X, Y)
        is_proved = loose.is_proved(NEW)
        assert (loose.predict(NEW) == tight.predict(NEW))[is_proved].all()
        assert tol > 1e-4 or is_proved.any()


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "OneClassSVM"])
def test_a_proved_label_is_that_of_scikit_learn_at_a_tight_tolerance(name):
    model = getattr(svm, name)().fit(X, Y)
    is_proved = model.is_proved(NEW)
    assert is_proved.dtype == bool and is_proved.mean() > 0.97
    assert (getattr(theirs, name)(tol=1e-9).fit(X, Y).predict(NEW) == model.predict(NEW))[
        is_proved
    ].all()


def test_a_label_that_depends_on_the_choice_of_b_is_not_proved():
    """At C = 0.01 the optimal boundary is anywhere from x = -9.3 to x = 14.3."""
    model = CertifiedSVC(0.01).fit(LINE, list("aabb"))
    assert model.is_proved([[-9.4], [-9.2], [14.2], [14.4]]).tolist() == [True, False, False, True]


def test_several_labels_get_a_column_each():
    model = CertifiedSVC().fit(LINE, [[0, 0], [0, 1], [1, 1], [1, 1]])
    assert model.is_proved([[2], [4]]).tolist() == [[False, True], [True, True]]


def test_a_precomputed_kernel_proves_no_new_label():
    assert not CertifiedSVC(kernel="precomputed").fit(X @ X.T, Y).is_proved(NEW @ X.T).any()


def test_changed_coefficients_have_no_proof():
    model = svm.LinearSVC().fit(X, Y)
    model.coef_ = -model.coef_
    with pytest.raises(svm_cvx.UnsupportedError, match="was changed"):
        model.is_proved(NEW)


def test_a_search_asks_its_best_pipeline():
    pipeline = make_pipeline(StandardScaler(), CertifiedSVC())
    search = svm_cvx.CertifiedSearchCV(pipeline, Cs=[1.0], cv=2).fit(LINE, [0, 0, 1, 1])
    assert search.is_proved([[2], [100]]).tolist() == [False, True]
    assert not hasattr(svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVR()), "is_proved")


def test_predict_counts_the_proved_labels_and_can_mark_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": LINE[:, 0], "y": list("aabb")}).to_csv("train.csv", index=False)
    pd.DataFrame({"x": [0.5, 2, 4]}).to_csv("new.csv", index=False)
    run("fit", "train.csv", "-o", "m.svm")
    plain = run("predict", "m.svm", "new.csv")
    assert "2 of 3 labels are proved" in plain.stderr and "proved" not in plain.stdout
    run("predict", "m.svm", "new.csv", "--proved", "-o", "out.csv")
    assert pd.read_csv("out.csv")["proved"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--no-proof", "--no-proof"), ("", "sigmoids"), ("--task regress", "regression")],
)
def test_predict_claims_nothing_of_labels_that_have_no_proof(flags, cause, tmp_path):
    data, model = tmp_path / "iris.csv", tmp_path / "m.svm"
    load_iris(as_frame=True).frame.to_csv(data, index=False)
    run("fit", data, "-o", model, *flags.split())
    if not flags:
        calibrated = CalibratedClassifierCV(CertifiedSVC(), ensemble=False)
        svm_cvx.save_model(calibrated.fit(*load_iris(return_X_y=True)), model)
    assert "proved" not in run("predict", model, data).output
    assert cause in run("predict", model, data, "--proved", status=2).output
