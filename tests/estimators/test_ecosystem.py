"""What other libraries hand to an estimator."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC, SVR

import svm_cvx
from svm_cvx import CertifiedSVC, CertifiedSVR, InvalidProblemError
from tests.support import blobs

LINE = np.array([[0.0], [1], [4], [5], [9]])
WORDS = ["aab", "aaab", "aa", "abaa", "bbb", "abbb", "bb", "babb"]


def shared_letters(first, second):
    def counts(words):
        return np.array([[word.count(letter) for letter in "ab01"] for word in words], float)

    return counts(first) @ counts(second).T


def frame_and_labels():
    X, y = blobs(60, 3)
    return pd.DataFrame(X * [1, 5, 25], columns=["a", "b", "c"]), y


@pytest.mark.parametrize("kind", [CertifiedSVC, svm_cvx.CertifiedNuSVC])
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_a_class_of_no_weight_is_never_predicted(kind, multiclass):
    model = kind(kernel="linear", multiclass=multiclass)
    model.fit(LINE, [0, 0, 1, 1, 2], sample_weight=[1, 1, 1, 1, 0])
    assert model.predict(LINE).tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("absent", range(4))
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_a_class_of_no_weight_equals_one_with_no_rows(absent, multiclass):
    X, y = load_iris(return_X_y=True)
    y = np.where(np.arange(150) >= 125, 3, y)
    options = {"kernel": "rbf", "class_weight": "balanced", "multiclass": multiclass, "tol": 1e-10}
    weighted = CertifiedSVC(**options).fit(X, y, sample_weight=y != absent)
    without = CertifiedSVC(**options).fit(X[y != absent], y[y != absent])
    np.testing.assert_allclose(
        weighted.decision_function(X), without.decision_function(X), atol=1e-4
    )
    np.testing.assert_array_equal(weighted.classes_, without.classes_)


def test_one_class_with_weight_is_refused():
    with pytest.raises(InvalidProblemError, match="Every row of class 1 has weight zero"):
        CertifiedSVC().fit(LINE, [0, 0, 1, 1, 2], sample_weight=[1, 1, 0, 0, 0])


def test_bagging_may_miss_a_rare_class():
    X, y = load_iris(return_X_y=True)
    bag = BaggingClassifier(CertifiedSVC(), n_estimators=10, random_state=0).fit(X[:101], y[:101])
    assert min(len(member.classes_) for member in bag.estimators_) == 2
    assert bag.score(X[:100], y[:100]) == 1


def test_class_weight_may_name_a_class_that_a_fold_lacks():
    X, y = blobs(40, 2)
    weights = {-1: 1, 1: 3, 7: 5}
    ours = CertifiedSVC(class_weight=weights).fit(X, y)
    theirs = SVC(kernel="linear", class_weight=weights, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)


def test_a_misspelt_class_weight_is_refused():
    with pytest.raises(InvalidProblemError, match="names 'Yes'"):
        CertifiedSVC(class_weight={"Yes": 2}).fit(LINE[:2], ["no", "yes"])


@pytest.mark.parametrize("kind", [CertifiedSVC, CertifiedSVR])
@pytest.mark.parametrize("lazy", ["training", "test"])
def test_reordered_columns_are_refused_between_pandas_and_dask(kind, lazy):
    frame, y = frame_and_labels()
    on_dask = dd.from_pandas(frame, npartitions=2)
    training, test = (on_dask, frame) if lazy == "training" else (frame, on_dask)
    model = kind().fit(training, y)
    np.testing.assert_allclose(model.predict(test), model.predict(training))
    with pytest.raises(InvalidProblemError, match="same order"):
        model.predict(test[["c", "b", "a"]])


def test_between_two_dask_frames_the_columns_are_matched_by_name():
    frame, y = frame_and_labels()
    on_dask = dd.from_pandas(frame, npartitions=2)
    model = CertifiedSVC().fit(on_dask, y)
    scores = model.decision_function(on_dask[["c", "b", "a"]])
    np.testing.assert_allclose(scores, model.decision_function(frame))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_frames_of_other_libraries(convert):
    frame, y = frame_and_labels()
    expected = svm_cvx.solve(svm_cvx.SVCProblem(frame, y)).decision_function(frame)
    weights = convert(pd.DataFrame({"weight": np.ones(60)}))
    problem = svm_cvx.SVCProblem(convert(frame), pl.Series(y), sample_weight=weights)
    solution = svm_cvx.solve(problem)
    np.testing.assert_allclose(
        solution.decision_function(convert(frame[["c", "b", "a"]])), expected
    )
    model = CertifiedSVC().fit(convert(frame), pl.Series(y))
    np.testing.assert_allclose(model.decision_function(convert(frame)), expected, atol=1e-6)
    search = svm_cvx.CertifiedSearchCV(CertifiedSVC(), Cs=[1], scoring="f1").fit(convert(frame), y)
    np.testing.assert_allclose(search.decision_function(convert(frame)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.DataFrame({"a": [1.0, 2], "name": ["x", "y"]}), r"\['name'\] are not numeric"),
        (pl.DataFrame({"a": [1.0, None]}), "NaN in row 1"),
        (pl.DataFrame({"a": [0.5, 2], "id": [2**60, 2**60 + 1]}), "float64 cannot hold"),
        (pl.LazyFrame({"a": [1.0, 2]}), "Collect"),
    ],
)
def test_faults_of_a_polars_frame_are_named(frame, message):
    with pytest.raises(InvalidProblemError, match=message):
        svm_cvx.SVCProblem(frame, [0, 1])


@pytest.mark.parametrize("labels", ["aabbb", "aabbc"])
def test_labels_of_string_dtype(labels):
    y = np.array(list(labels), dtype=np.dtypes.StringDType())
    assert CertifiedSVC(C=10).fit(LINE, y).predict(LINE).tolist() == list(labels)
    assert CertifiedSVC(C=10).fit(LINE, y).score(LINE, y) == 1
    solution = svm_cvx.solve(svm_cvx.SVCProblem(LINE[:4], y[:4]))
    assert solution.predict(LINE[:4]).tolist() == list("aabb")


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
@pytest.mark.parametrize("y", [[0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 2, 2, 1, 1, 1, 1]])
def test_a_kernel_function_on_strings_gives_the_scores_of_svc(container, y):
    new = ["aaaa", "bbab", "ab"]
    options = {"kernel": shared_letters, "decision_function_shape": "ovo"}
    ours = CertifiedSVC(tol=1e-10, **options).fit(container(WORDS), y)
    theirs = SVC(tol=1e-9, **options).fit(WORDS, y)
    np.testing.assert_allclose(
        ours.decision_function(container(new)), theirs.decision_function(new), atol=1e-4
    )


def test_strings_of_digits_stay_strings():
    words = ["001", "0001", "110", "1110"]
    ours = CertifiedSVR(kernel=shared_letters, tol=1e-10).fit(words, [0, 0.5, 2, 3])
    K = shared_letters(words, words)
    theirs = SVR(kernel="precomputed", tol=1e-9).fit(K, [0, 0.5, 2, 3])
    np.testing.assert_allclose(ours.predict(words), theirs.predict(K), atol=1e-4)


def test_strings_can_be_cross_validated_and_searched():
    y = [0, 0, 0, 0, 1, 1, 1, 1]
    model = CertifiedSVC(kernel=shared_letters)
    assert cross_val_score(model, WORDS, y, cv=2).tolist() == [1, 1]
    search = svm_cvx.CertifiedSearchCV(model, Cs=[1, 10], cv=2).fit(WORDS, y)
    assert search.predict(["aaaa", "bbbb"]).tolist() == [0, 1]


@pytest.mark.parametrize("picture", [svm_cvx.plot_boundary, svm_cvx.plot_kkt])
def test_a_picture_takes_a_fitted_estimator(picture):
    from matplotlib.figure import Figure

    X, y = blobs(30, 2)
    problem = svm_cvx.SVCProblem(X, y)
    model = CertifiedSVC().fit(X, y)
    drawn = [picture(problem, given, Figure().subplots()) for given in (model, model.solutions_[0])]
    marks = [[c.get_offsets().tolist() for c in ax.collections] for ax in drawn]
    assert marks[0] == marks[1] != []
    with pytest.raises(InvalidProblemError, match="fitted estimator"):
        picture(problem, CertifiedSVC())
    with pytest.raises(InvalidProblemError, match="3 binary problems"):
        picture(problem, CertifiedSVC().fit(X, np.arange(30) % 3))
