"""Scalers and probabilities, in a model file and in each export, against the model in memory."""

import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import clone, preprocessing as scalers
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import dump_svmlight_file, load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import svm_cvx
from svm_cvx import CertifiedNuSVC, CertifiedSVC, export_model, load_model, save_model
from tests.command import run

WINE, CULTIVARS = load_wine(return_X_y=True)
X = np.column_stack([WINE[:, :5], WINE[:, 5].round()])  # the last has ties
NEW = X * np.random.default_rng(0).uniform(0.5, 1.6, X.shape)
NEW[::2, -1] = X[::2, -1]

AFFINE = [
    scalers.StandardScaler(with_mean=False),
    scalers.StandardScaler(with_std=False),
    scalers.MinMaxScaler((-1, 2)),
    scalers.MaxAbsScaler(),
    scalers.RobustScaler(quantile_range=(10, 90)),
    scalers.RobustScaler(with_centering=False),
]
CLIPPED = [scalers.MinMaxScaler(clip=True), scalers.MaxAbsScaler(clip=True)]
QUANTILES = scalers.QuantileTransformer(n_quantiles=20)
BEYOND_ONNX = [
    scalers.PowerTransformer(),
    scalers.PowerTransformer("box-cox", standardize=False),
    scalers.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
]
CURVED = [QUANTILES, *BEYOND_ONNX]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(*steps):
    return make_pipeline(*steps, CertifiedSVC(kernel="rbf")).fit(X, CULTIVARS)


def by_onnx(model, rows):
    export_model(model, "m.onnx", format="onnx")
    return onnxruntime.InferenceSession("m.onnx").run(None, {"X": rows})


def by_command(*flags):
    pd.DataFrame(X).add_prefix("x").assign(y=CULTIVARS).to_csv("data.csv", index=False)
    run("predict", "m.svm", "data.csv", "-o", "out.csv", *flags)
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("scaler", AFFINE + CLIPPED + CURVED, ids=repr)
def test_every_scaler_is_saved_whole(scaler):
    model = fitted(SimpleImputer(), scaler)
    save_model(model, "m.svm")
    again = load_model("m.svm")
    np.testing.assert_array_equal(again.decision_function(NEW), model.decision_function(NEW))
    assert repr(again) == repr(model)
    assert vars(again[1]).keys() == vars(model[1]).keys()
    assert by_command()["prediction"].tolist() == model.predict(X).tolist()
    run("verify", "m.svm", "data.csv")


@pytest.mark.parametrize("scaler", [*AFFINE, *CLIPPED, QUANTILES], ids=repr)
def test_a_scaler_is_inside_the_onnx_model(scaler):
    model = fitted(scaler)
    for rows in (X, NEW):
        np.testing.assert_allclose(
            by_onnx(model, rows)[1], model.decision_function(rows), atol=1e-9
        )


def test_what_skl2onnx_cannot_write_faithfully_is_refused():
    constant = make_pipeline(clone(QUANTILES), CertifiedSVC()).fit(
        X * [0, 1, 1, 1, 1, 1], CULTIVARS
    )
    for model in (constant, *map(fitted, BEYOND_ONNX)):
        with pytest.raises(svm_cvx.UnsupportedError, match="skl2onnx"):
            export_model(model, "m.onnx", format="onnx")


def test_a_skl2onnx_that_cannot_be_imported_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(svm_cvx.UnsupportedError, match=r'could not be imported.*extra "onnx"'):
        export_model(fitted(AFFINE[0]), "m.onnx", format="onnx")


@pytest.mark.parametrize("scaler", AFFINE, ids=repr)
def test_a_scaler_that_shifts_and_stretches_becomes_a_range_file(scaler):
    model = fitted(scaler)
    export_model(model, "m", format="libsvm")
    _, low, high = np.loadtxt("m.range", skiprows=2).T
    np.testing.assert_allclose((NEW - low) / (high - low), model[0].transform(NEW), atol=1e-12)


@pytest.mark.parametrize("scaler", CLIPPED + CURVED, ids=repr)
def test_any_other_is_refused_for_libsvm(scaler):
    with pytest.raises(svm_cvx.UnsupportedError, match="only shifts and stretches"):
        export_model(fitted(scaler), "m", format="libsvm")


def test_sparse_rows_are_made_dense_for_a_scaler_that_needs_it():
    model = fitted(scalers.MinMaxScaler())
    save_model(model, "m.svm")
    dump_svmlight_file(X, CULTIVARS, "data.txt", zero_based=False)
    run("verify", "m.svm", "data.txt")


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_the_logistic_losss_probabilities_are_in_the_onnx_model(classes, multiclass):
    rows = scalers.scale(X)
    y = pd.qcut(X[:, 0], classes, labels=False)
    model = CertifiedSVC(loss="logistic", multiclass=multiclass).fit(rows, y)
    for far in (1, 1e4):
        labels, _, chances = by_onnx(model, far * rows)
        np.testing.assert_allclose(chances, model.predict_proba(far * rows), atol=1e-9)
        assert labels.tolist() == model.predict(far * rows).tolist()
    assert by_onnx(model, rows[:0])[2].shape == (0, classes)


def calibrated(model):
    return CalibratedClassifierCV(model, cv=3, ensemble=False)


CALIBRATED = {
    "alone": lambda y: calibrated(CertifiedSVC(C=0.01, class_weight={0: 5})),
    "around": lambda y: calibrated(make_pipeline(scalers.StandardScaler(), CertifiedNuSVC())),
    "last": lambda y: make_pipeline(
        scalers.RobustScaler(), calibrated(CertifiedSVC(multiclass="ovr"))
    ),
    "frozen": lambda y: CalibratedClassifierCV(FrozenEstimator(CertifiedSVC().fit(X, y))),
}


@pytest.mark.parametrize("y", [CULTIVARS, CULTIVARS % 2], ids=["three", "two"])
@pytest.mark.parametrize("name", CALIBRATED)
def test_scikit_learns_calibration_survives_the_file_and_the_export(name, y):
    model = CALIBRATED[name](y).fit(X, y)
    save_model(model, "m.svm")
    again = load_model("m.svm")
    np.testing.assert_array_equal(again.predict_proba(NEW), model.predict_proba(NEW))
    labels, _, chances = by_onnx(again, NEW)
    np.testing.assert_allclose(chances, model.predict_proba(NEW), atol=1e-9)
    assert labels.tolist() == again.predict(NEW).tolist() == model.predict(NEW).tolist()
    printed = by_command("--probabilities")
    assert printed["prediction"].tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(
        printed.filter(like="probability"), model.predict_proba(X), atol=1e-12
    )
    with pytest.raises(svm_cvx.UnsupportedError, match="cannot hold the calibration"):
        export_model(model, "m", format="libsvm")


@pytest.mark.parametrize("options", [{}, {"ensemble": False, "method": "isotonic"}])
def test_another_calibration_is_refused(options):
    model = CalibratedClassifierCV(CertifiedSVC(), **options).fit(X, CULTIVARS)
    with pytest.raises(svm_cvx.InvalidProblemError, match='"sigmoid" and ensemble=False'):
        save_model(model, "m.svm")


@pytest.mark.parametrize("y", [CULTIVARS, CULTIVARS % 2], ids=["three", "two"])
def test_a_missing_cell_without_an_imputer_gets_no_label(y):
    model = CertifiedSVC(kernel="rbf").fit(X, y)
    with pytest.raises(Exception, match="A cell is missing"):
        by_onnx(model, np.where(np.eye(*X.shape), np.nan, X))
