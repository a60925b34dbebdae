"""An export predicts as the model does, or is refused."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svm_cvx
from svm_cvx import (
    CertifiedNuSVC,
    CertifiedNuSVR,
    CertifiedOneClassSVM,
    CertifiedSVC,
    CertifiedSVR,
    UnsupportedError,
    export_model,
    load_model,
    save_model,
)
from tests.files.exchange.test_export import as_svm_scale, by_libsvm, by_onnx

KINDS = ("svc", "svc, three classes", "nu_svc", "svr", "nu_svr", "one_class")
KERNELS = ("linear", "rbf", "poly", "laplacian", "precomputed")

pytestmark = pytest.mark.filterwarnings("ignore::svm_cvx.UncertifiedWarning")


def exported_predictions(model, X, format, folder):
    if format == "onnx":
        return by_onnx(model, X, folder)[0]
    path, *ranges = export_model(model, folder / "model", format="libsvm")
    if ranges:
        X = np.char.mod("%g", as_svm_scale(ranges[0], X)).astype(float)  # as svm-scale prints
    if getattr(model, "kernel", None) == "precomputed":
        X = [dict(enumerate([1, *values])) for values in X]
    return by_libsvm(path, X)[0]


def random_model(kind, kernel, is_ordinary, rng):
    """Return a fitted model, its training rows with as many new ones, and its targets' spread."""
    n, d = rng.integers(30, 90), rng.integers(1, 6)
    X = rng.normal(size=(2 * n, d))
    signal = X @ rng.normal(size=d) + rng.normal(size=2 * n) / 5
    options = {"kernel": kernel, "degree": int(rng.integers(1, 5)), "coef0": rng.choice([0.0, 1])}
    options |= [{}, {}, {"solver": "clarabel", "polish": False}, {"tol": 1e-2}][rng.integers(4)]
    is_homogeneous = kernel == "poly" and not options["coef0"]
    if kind in ("one_class", "nu_svc") and is_homogeneous:
        options["coef0"] = 1.0  # or w may be zero
    scaler = StandardScaler(with_mean=kind != "one_class" or kernel in ("rbf", "laplacian"))
    X += 3
    spread = 1.0
    if not is_ordinary:
        X = X * 10.0 ** rng.uniform(-2, 2, d) + 10.0 ** rng.uniform(0, 4) * rng.integers(2, size=d)
        spread = 10.0 ** rng.uniform(-3, 3)
        options["gamma"] = rng.choice(["scale", "auto"])
        scaler = [None, None, StandardScaler(with_mean=False), scaler][rng.integers(4)]
    targets = spread * (signal + (0 if is_ordinary else 10.0 ** rng.uniform(0, 6)))
    thirds = np.digitize(signal, np.quantile(signal[:n], [1 / 3, 2 / 3]))
    C = 10.0 ** rng.uniform(-2, 2)
    estimator, y = {
        "svc": (CertifiedSVC(C), thirds % 2),
        "svc, three classes": (CertifiedSVC(C), thirds),
        "nu_svc": (CertifiedNuSVC(0.7), thirds),
        "svr": (CertifiedSVR(C * spread, epsilon=spread / 10), targets),
        "nu_svr": (CertifiedNuSVR(C=C * spread), targets),
        "one_class": (CertifiedOneClassSVM(rng.uniform(0.02, 0.5)), thirds),
    }[kind]
    model = estimator.set_params(**options)
    if kernel == "precomputed":
        X = X @ X[:n].T
    elif scaler:
        model = make_pipeline(scaler, estimator)
    return model.fit(X[:n], y[:n]), X, spread


def check_random_model(kind, kernel, is_ordinary, seed, folder):
    """Return the formats that held it."""
    rng = np.random.default_rng([seed, KINDS.index(kind), KERNELS.index(kernel)])
    try:
        model, X, spread = random_model(kind, kernel, is_ordinary, rng)
    except svm_cvx.InvalidProblemError as error:
        assert "w is zero" in str(error)
        return []
    save_model(model, folder / "model.svm")
    held = []
    for format in ("onnx",) if kernel == "laplacian" else ("onnx", "libsvm"):
        try:
            theirs = exported_predictions(load_model(folder / "model.svm"), X, format, folder)
        except UnsupportedError:
            assert not is_ordinary
            continue
        atol = 1e-3 * spread if "svr" in kind else 0
        np.testing.assert_allclose(theirs, model.predict(X), rtol=0, atol=atol, err_msg=format)
        held.append(format)
    return held


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_ordinary_model_is_never_refused_and_predicts_the_same(kind, kernel, tmp_path):
    held = [check_random_model(kind, kernel, True, seed, tmp_path) for seed in range(3)]
    assert any(held)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_offset_and_scaled_data_predicts_the_same_or_is_refused(kind, kernel, tmp_path):
    held = [check_random_model(kind, kernel, False, seed, tmp_path) for seed in range(5)]
    assert any(held)


@pytest.mark.parametrize("format", ["onnx", "libsvm"])
def test_a_polynomial_far_from_the_origin(format, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2)) + 300
    y = X.sum(axis=1) + rng.normal(scale=0.5, size=100) + 1e5
    model = CertifiedSVR(kernel="poly").fit(X, y)
    theirs = exported_predictions(model, X, format, tmp_path)
    np.testing.assert_allclose(theirs, model.predict(X), rtol=0, atol=1e-4)
    assert np.std(theirs - y) < np.std(y) / 2

    cubic = CertifiedSVC(kernel="poly", gamma=10).fit(X - 270, y > np.median(y))
    theirs = exported_predictions(cubic, X - 270, format, tmp_path)
    np.testing.assert_array_equal(theirs, cubic.predict(X - 270))


@pytest.mark.parametrize("format", ["onnx", "libsvm"])
def test_a_classifier_with_pairs_both_on_monomials_and_on_the_kernel(format, tmp_path):
    X = np.random.default_rng(0).normal(size=(90, 20))
    y = np.arange(90) % 3
    X[y == 2] *= 40  # which makes its pairs stiff
    model = CertifiedSVC(kernel="poly", degree=2, gamma=0.1, coef0=1).fit(X, y)
    assert {solution.monomial_weights is None for solution in model.solutions_} == {True, False}
    np.testing.assert_array_equal(
        exported_predictions(model, X[::-1] + 1, format, tmp_path), model.predict(X[::-1] + 1)
    )


@pytest.mark.parametrize("format", ["onnx", "libsvm"])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("options", [{}, {"solver": "clarabel"}, {"tol": 1e-10}, {"tol": 1e-2}])
def test_one_class_flags_the_same_rows(options, scaled, format, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 5))
    estimator = CertifiedOneClassSVM(nu=0.05, **options)
    model = (make_pipeline(StandardScaler(), estimator) if scaled else estimator).fit(X)
    assert (np.abs(model.decision_function(X)) < 1e-2).sum() > 20
    np.testing.assert_array_equal(
        exported_predictions(model, X, format, tmp_path), model.predict(X)
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rows_that_svm_scale_would_blur_are_refused(kernel, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2)) + 1e5
    model = make_pipeline(StandardScaler(with_mean=False), CertifiedSVC(kernel=kernel))
    model.fit(X, 1 * (X[:, 0] > 1e5))
    with pytest.raises(UnsupportedError, match=r'svm-scale prints 6 digits.*format="onnx"'):
        export_model(model, tmp_path / "model", format="libsvm")
    np.testing.assert_array_equal(by_onnx(model, X, tmp_path)[0], model.predict(X))


@pytest.mark.parametrize("format", ["onnx", "libsvm"])
def test_a_sum_that_is_all_rounding_is_refused(format, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = CertifiedSVC(1e14, kernel="rbf", gamma=1e-14, solver="smo").fit(X, np.arange(40) % 2)
    with pytest.raises(UnsupportedError, match="cancel"):
        export_model(model, tmp_path / "model", format=format)
