"""Each exported model is loaded by its real consumer, and must predict as ours does."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from sklearn.datasets import load_diabetes, load_wine
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import svm_cvx
from svm_cvx import (
    CertifiedNuSVC,
    CertifiedNuSVR,
    CertifiedOneClassSVM,
    CertifiedSVC,
    CertifiedSVR,
    InvalidProblemError,
    UnsupportedError,
    export_model,
)

WINE, CULTIVARS = load_wine(return_X_y=True)
DIABETES, PROGRESS = load_diabetes(return_X_y=True, scaled=False)
TASKS = {
    "two classes": (CertifiedSVC, WINE, np.where(CULTIVARS == 1, 7, -2)),
    "five classes": (CertifiedSVC, DIABETES, (PROGRESS // 70).astype(int)),
    "nu, two classes": (CertifiedNuSVC, WINE, 1 * (CULTIVARS == 1)),
    "nu, three classes": (CertifiedNuSVC, WINE, CULTIVARS),
    "regression": (CertifiedSVR, DIABETES, PROGRESS / 100),
    "nu regression": (CertifiedNuSVR, DIABETES, PROGRESS / 100),
    "one class": (CertifiedOneClassSVM, WINE, None),
}
KERNELS = {
    "linear": {},
    "rbf": {},
    "poly": {"degree": 2, "coef0": 1},
    "laplacian": {},
}


def fitted(task, kernel, **options):
    """Return a scaled model, and rows that it was not fitted on."""
    kind, X, y = TASKS[task]
    # Centred rows hold the origin, and then the linear model of one class is zero.
    scaler = StandardScaler(with_mean=y is not None)
    model = make_pipeline(scaler, kind(kernel=kernel, **KERNELS[kernel], **options))
    return model.fit(X[::2], None if y is None else y[::2]), X[1::2]


def by_libsvm(path, rows):
    loaded = svmutil.svm_load_model(str(path))
    rows = [dict(enumerate(row, start=1)) if isinstance(row, np.ndarray) else row for row in rows]
    labels, _, scores = svmutil.svm_predict([], rows, loaded, "-q")
    return np.array(labels), np.array(scores)


def as_svm_scale(path, X):
    """Apply a range file by the formula of svm-scale."""
    marker, limits, *ranges = path.read_text().splitlines()
    lower, upper = map(float, limits.split())
    index, low, high = np.loadtxt(ranges, ndmin=2).T
    assert (marker, index.tolist()) == ("x", list(range(1, X.shape[1] + 1)))
    return lower + (upper - lower) * (X - low) / (high - low)


def by_onnx(model, X, folder):
    [path] = export_model(model, folder / "model.onnx", format="onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"X": X})


def assert_same_predictions(theirs, model, X):
    if hasattr(model, "decision_function"):
        np.testing.assert_array_equal(theirs, model.predict(X))
    else:
        np.testing.assert_allclose(theirs, model.predict(X), atol=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("task", TASKS)
def test_libsvm_predicts_the_same(task, kernel, tmp_path):
    options = {"decision_function_shape": "ovo"} if "classes" in task else {}
    model, X = fitted(task, kernel, **options)
    path, ranges = export_model(model, tmp_path / "m.model", format="libsvm")
    assert ranges.name == "m.model.range"
    labels, scores = by_libsvm(path, as_svm_scale(ranges, X))
    assert_same_predictions(labels, model, X)
    if hasattr(model, "decision_function"):
        shifts = scores.squeeze() - model.decision_function(X)
        if task == "one class":  # its rho is lowered by what svm-scale's six digits can change
            assert 0 < shifts[0] < 1e-5 * model[-1].offset_
            shifts -= shifts[0]
        np.testing.assert_allclose(shifts, 0, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("task", TASKS)
def test_onnx_predicts_the_same(task, kernel, tmp_path):
    model, X = fitted(task, kernel)
    predictions, *scores = by_onnx(model, X, tmp_path)
    assert_same_predictions(predictions, model, X)
    if hasattr(model, "decision_function"):
        np.testing.assert_allclose(scores[0], model.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "rule", [{"multiclass": "ovr"}, {"break_ties": True}, {"decision_function_shape": "ovo"}]
)
def test_onnx_follows_each_decision_rule(rule, kernel, tmp_path):
    model, X = fitted("five classes", kernel, C=30, **rule)
    predictions, scores = by_onnx(model, X, tmp_path)
    assert_same_predictions(predictions, model, X)
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("labels", [["Łódź", "b", "c"], [False, True, True], [0.0, 2.0, 5.0]])
def test_onnx_keeps_labels_of_any_type(labels, tmp_path):
    model = CertifiedSVC().fit(WINE, np.array(labels)[CULTIVARS])
    assert by_onnx(model, WINE, tmp_path)[0].tolist() == model.predict(WINE).tolist()


def test_onnx_imputes_and_names_its_features(tmp_path):
    frame = pd.DataFrame(np.where(np.eye(*WINE.shape), np.nan, WINE), columns=list("abcdefghijklm"))
    model = make_pipeline(SimpleImputer(), StandardScaler(), CertifiedSVC()).fit(frame, CULTIVARS)
    _, scores = by_onnx(model, frame.to_numpy(), tmp_path)
    np.testing.assert_allclose(scores, model.decision_function(frame), atol=1e-10)
    facts = {
        fact.key: json.loads(fact.value)
        for fact in onnx.load(tmp_path / "model.onnx").metadata_props
    }
    assert facts == {"feature_names": list(frame), "classes": [0, 1, 2]}


def test_an_offset_costs_the_gaussian_kernel_no_digits(tmp_path):
    X = StandardScaler().fit_transform(WINE) + 1e7
    model = CertifiedSVC(kernel="rbf", gamma=0.1).fit(X, CULTIVARS)
    np.testing.assert_allclose(
        by_onnx(model, X, tmp_path)[1], model.decision_function(X), atol=1e-7
    )


@pytest.mark.parametrize(
    "model",
    [
        CertifiedSVC(l1_ratio=1, loss="logistic"),
        CertifiedSVC(constraints=lambda w, b: [w >= 0]),
        CertifiedSVC(kernel="rbf", loss="squared_hinge", fit_intercept=False),
    ],
)
def test_models_that_libsvm_cannot_train_it_can_still_run(model, tmp_path):
    X = sp.csr_array(StandardScaler().fit_transform(WINE).clip(0))
    model.fit(X, CULTIVARS.astype(str))
    [path] = export_model(model, tmp_path / "m", format="libsvm")
    np.testing.assert_array_equal(by_libsvm(path, X.toarray())[0], model.predict(X).astype(int))


def test_a_precomputed_kernel(tmp_path):
    X = StandardScaler().fit_transform(WINE)
    model = CertifiedSVC(kernel="precomputed").fit(X[::2] @ X[::2].T, CULTIVARS[::2])
    K = X[1::2] @ X[::2].T
    [path] = export_model(model, tmp_path / "m", format="libsvm")
    rows = [dict(enumerate([1, *values])) for values in K]
    assert_same_predictions(by_libsvm(path, rows)[0], model, K)
    assert_same_predictions(by_onnx(model, K, tmp_path)[0], model, K)


def test_a_model_with_no_support_vector_is_a_constant(tmp_path):
    model = CertifiedSVR(kernel="rbf", epsilon=1_000).fit(DIABETES, PROGRESS)
    [path] = export_model(model, tmp_path / "m", format="libsvm")
    assert not len(model.support_)
    assert_same_predictions(by_libsvm(path, DIABETES)[0], model, DIABETES)
    assert_same_predictions(by_onnx(model, DIABETES, tmp_path)[0], model, DIABETES)


@pytest.mark.parametrize(
    ("model", "labels", "name"),
    [
        (CertifiedSVC(kernel="laplacian"), [0, 1, 2], "the laplacian kernel"),
        (CertifiedSVC(kernel=lambda A, B: A @ B.T), [0, 1, 2], "Python function"),
        (CertifiedSVC(multiclass="ovr"), [0, 1, 2], "against the rest"),
        (CertifiedSVC(break_ties=True), [0, 1, 2], "break_ties"),
        (make_pipeline(SimpleImputer(), CertifiedSVC()), [0, 1, 2], "imputer"),
        (CertifiedSVC(), ["a", "b", "c"], "the label 'a'"),
        (CertifiedSVC(), ["01", "1", "2"], "the label '01'"),
        (CertifiedSVC(), [0, 1, 2**31], "the label 2147483648"),
    ],
)
def test_what_libsvm_cannot_hold_is_refused_by_name(model, labels, name, tmp_path):
    model.fit([[0], [1], [3]], labels)
    (tmp_path / "m").write_text("an earlier model")
    with pytest.raises(UnsupportedError, match=name):
        export_model(model, tmp_path / "m", format="libsvm")
    assert (tmp_path / "m").read_text() == "an earlier model"


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("task", ["two classes", "five classes", "regression"])
def test_onnx_takes_no_rows(task, kernel, tmp_path):
    model, X = fitted(task, kernel)
    some, none = (by_onnx(model, rows, tmp_path) for rows in (X, X[:0]))
    assert [output.shape for output in none] == [output[:0].shape for output in some]


@pytest.mark.parametrize("format", ["libsvm", "onnx"])
def test_no_range_file_of_an_earlier_export_stays(format, tmp_path):
    scaled, _ = fitted("two classes", "linear")
    path, ranges = export_model(scaled, tmp_path / "m", format="libsvm")
    export_model(scaled[-1], path, format=format)
    assert list(tmp_path.iterdir()) == [path]
    ranges.write_text("x\n0 1\n1 0 14\n2 0.10000000000000001 5\n")  # the user's, from svm-scale
    export_model(scaled[-1], path, format=format)
    assert ranges.exists()


def test_bad_arguments_are_named(tmp_path):
    model = CertifiedSVC().fit(WINE, CULTIVARS)
    for given, path, format, message in [
        (model, "m", "pmml", 'format must be "libsvm" or "onnx"'),
        (model, "absent/m", "libsvm", "Cannot write"),
        (CertifiedSVC(), "m", "onnx", "not fitted"),
        (make_pipeline(MinMaxScaler(), model), "m", "onnx", "not fitted"),
        (make_pipeline(Normalizer(), model), "m", "onnx", "StandardScaler"),
    ]:
        with pytest.raises(InvalidProblemError, match=message):
            export_model(given, tmp_path / path, format=format)


def test_an_uncertified_model_leaves_with_a_warning(tmp_path):
    with pytest.warns(svm_cvx.UncertifiedWarning):
        model = CertifiedSVC(tol=1e-16).fit(WINE, CULTIVARS == 1)
    with pytest.warns(svm_cvx.UncertifiedWarning):
        export_model(model, tmp_path / "m", format="libsvm")
