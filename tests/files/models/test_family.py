"""Saving, loading and verifying the other models."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone

from svm_cvx import (
    CertifiedNuSVC,
    CertifiedNuSVR,
    CertifiedOneClassSVM,
    CertifiedSVR,
    InvalidProblemError,
    load_model,
    save_model,
)
from svm_cvx.files.models.archive import read_archive
from svm_cvx.files.models.verification import verify_estimator
from tests.family import SQUARED, noisy_plane
from tests.files.models.editing import edited

X, Y = noisy_plane(60)
X += 3
MODELS = {
    "svr": (CertifiedSVR(quantile=0.7), Y),
    "far": (CertifiedSVR(), Y + 1e9),
    "flat": (CertifiedSVR(epsilon=30), Y),
    "squared": (CertifiedSVR(loss=SQUARED), Y),
    "nu_svr": (CertifiedNuSVR(), Y),
    "nu_svc": (
        CertifiedNuSVC(nu=0.7, class_weight={0: 1.2}),
        np.digitize(Y, np.quantile(Y, [0.3, 0.6])),
    ),
    "one_class": (CertifiedOneClassSVM(), None),
}


def saved(name, kernel, folder):
    estimator, y = MODELS[name]
    model = clone(estimator).set_params(kernel=kernel, degree=2).fit(X, y)
    save_model(model, folder / "model.svm")
    return model, y, folder / "model.svm"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_a_model_comes_back_whole_and_verifies(name, kernel, tmp_path):
    model, y, path = saved(name, kernel, tmp_path)
    loaded = load_model(path)
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(loaded.predict(X - 0.5), model.predict(X - 0.5))
    np.testing.assert_array_equal(loaded.dual_coef_, model.dual_coef_)
    np.testing.assert_array_equal(loaded.intercept_, model.intercept_)
    assert loaded.solutions_[0].table.equals(model.solutions_[0].table)
    for exact in (False, True):
        assert all(proof.holds for proof in verify_estimator(loaded, X, y, 1e-6, exact))
    assert read_archive(path)["version"] == 5


@pytest.mark.parametrize(
    ("name", "place", "fault"),
    [
        ("svr", "fit.tube.epsilon", "epsilon"),
        ("svr", "fit.tube.quantile", "quantile"),
        ("svr", "fit.tube.targets", "targets"),
        ("svr", "fit.solutions.0.margins", "margins"),
        ("one_class", "fit.costs", "costs"),
        ("nu_svr", "fit.tube.epsilon", None),
        ("nu_svc", "fit.solutions.0.rho", None),
        ("one_class", "fit.solutions.0.b", None),
    ],
)
def test_verify_notices_a_change(name, place, fault, tmp_path):
    """A change to the point fails its proof, and any other is named."""
    _, y, path = saved(name, "rbf", tmp_path)

    def holds(factor):
        model = load_model(edited(path, place, lambda value: factor * value, tmp_path))
        return all(proof.holds for proof in verify_estimator(model, X, y, 1e-6, False))

    assert holds(1)
    if fault is None:
        assert not holds(1.2)
    else:
        with pytest.raises(InvalidProblemError, match=f"in its {fault}"):
            holds(1.2)


def test_a_loaded_regressor_predicts_without_cvxpy(tmp_path):
    _, _, path = saved("nu_svr", "rbf", tmp_path)
    code = f"import sys, svm_cvx; svm_cvx.load_model({str(path)!r}).predict([[1, 2, 3]]); "
    subprocess.run([sys.executable, "-c", code + "sys.exit('cvxpy' in sys.modules)"], check=True)
