"""A model file holds each fact once, and `verify` notices a change to any of them."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from svm_cvx import (
    CertifiedNuSVC,
    CertifiedOneClassSVM,
    CertifiedSVC,
    CertifiedSVR,
    InvalidProblemError,
    load_model,
    save_model,
)
from svm_cvx.files.models.archive import read_archive
from tests.command import run
from tests.files.facts import differences, facts_of
from tests.files.models.editing import edited, shift_last
from tests.files.models.test_migration import FILES

RNG = np.random.default_rng(0)
LABELS = np.arange(200) % 5
X = RNG.normal(size=(200, 6)) + 2 * np.eye(6)[LABELS] + 1

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def copies_of_each_row(model, folder):
    """Count each row's first entry among the bytes and the text of the model's file."""
    save_model(model, folder / "model.svm")
    with zipfile.ZipFile(folder / "model.svm") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    return np.array([content.count(x.tobytes()) + content.count(b"%r" % float(x)) for x in X[:, 0]])


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (CertifiedSVC(), LABELS),
        (CertifiedSVC(loss="logistic", multiclass="ovr"), LABELS),
        (CertifiedNuSVC(), LABELS),
        (CertifiedSVR(), LABELS),
        (CertifiedOneClassSVM(kernel="linear"), None),
    ],
)
def test_a_linear_models_file_holds_no_row(model, y, convert, tmp_path):
    assert not copies_of_each_row(model.fit(convert(X), y), tmp_path).any()
    loaded = load_model(tmp_path / "model.svm")
    np.testing.assert_array_equal(loaded.support_, model.support_)
    with pytest.raises(AttributeError, match=r"X\[model.support_\]"):
        _ = loaded.support_vectors_


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf"},
        {"kernel": "rbf", "solver": "clarabel", "polish": False},
        {"kernel": "laplacian", "multiclass": "ovr"},
        {"kernel": "poly", "degree": 2},
    ],
)
def test_a_kernel_models_file_holds_each_support_vector_once(options, tmp_path):
    model = CertifiedSVC(**options).fit(X, LABELS)
    copies = copies_of_each_row(model, tmp_path)
    assert copies.max() == copies[model.support_].min() == 1
    assert "solver" in options or copies.sum() == len(model.support_) < len(X)
    assert not list(differences(facts_of(load_model(tmp_path / "model.svm")), facts_of(model)))


def test_the_file_holds_the_fit_and_not_what_later_parameters_would_give(tmp_path):
    model = CertifiedSVC(multiclass="ovr").fit(X, LABELS % 3)
    before = model.coef_, model.predict(X)
    save_model(model.set_params(multiclass="ovo", C=9), tmp_path / "model.svm")
    loaded = load_model(tmp_path / "model.svm")
    np.testing.assert_equal((loaded.coef_, loaded.predict(X)), before)


def saved_again(name, folder):
    path, data = FILES[name]
    save_model(load_model(path), folder / "model.svm")
    return folder / "model.svm", data


FIRST = "fit.solutions.0"


@pytest.mark.parametrize(
    ("name", "place", "change", "fault"),
    [
        ("0.1.0/linear-ovo", f"{FIRST}.w", shift_last, "NOT certified"),
        ("0.1.0/linear-ovo", f"{FIRST}.alpha.values", lambda alpha: alpha / 2, "NOT certified"),
        ("0.1.0/linear-ovo", f"{FIRST}.margins", shift_last, "its margins"),
        ("0.1.0/linear-ovo", f"{FIRST}.b_interval", lambda _: [50, 60], "range of intercepts"),
        *(
            ("0.1.0/linear-ovo", f"{FIRST}.certificate.{key}", change, "its recorded")
            for key, change in [
                ("primal_objective", lambda upper: upper * (1 - 1e-7)),
                ("dual_objective", lambda lower: lower * (1 + 1e-7)),
                ("dual_objective", lambda lower: lower / 2),
                ("relative_gap", lambda _: 0.0),
                ("w_distance_bound", lambda _: 0.0),
                ("tol", lambda _: 1e-30),
            ]
        ),
        ("0.1.0/linear-ovo", "fit.solutions", lambda solutions: solutions[:2], "damaged"),
        ("0.1.0/linear-ovo", "fit.centre", lambda _: np.full(4, 1e17), "its predictions"),
        ("0.1.0/linear-ovo", "fit.columns", lambda columns: columns + 1, "damaged"),
        ("0.1.0/linear-ovo", "fit.costs", shift_last, "its costs"),
        ("0.1.0/linear-ovo", "fit.piecewise_linear", lambda _: False, "its loss"),
        ("0.1.0/linear-ovo", "fit.classes", np.flip, "labels of the data"),
        ("0.1.0/linear-ovo", "fit.class_weight", shift_last, "its class weights"),
        ("0.1.0/linear-ovo", "fit.labels", np.flip, "its labels"),
        ("0.1.0/linear-ovo", "fit.scheme", lambda _: "crammer_singer", "damaged"),
        ("0.1.0/linear-ovo", "fit.extent", lambda extent: extent / 2, "its extent"),
        ("0.1.0/linear-ovo", "fit.sample_weight", lambda weights: weights / 99, "NOT certified"),
        ("0.1.0/linear-ovo", "parameters.C", lambda C: C / 100, "NOT certified"),
        ("0.1.0/linear-ovo", "parameters.kernel", lambda _: "rbf", "kernel"),
        ("0.1.0/linear-ovr", "fit.feature_names", lambda names: names[::-1], "NOT certified"),
        ("0.1.0/linear-dask", "fit.column_names", lambda _: ["zero", *"cba"], "order of the"),
        ("0.1.0/rbf-narrow", "fit.kernel.gamma", lambda gamma: 2 * gamma, "its gamma"),
        ("0.1.0/rbf-narrow", "fit.kernel.name", lambda _: "laplacian", "its kernel"),
        ("0.1.0/rbf-narrow", "fit.vectors.rows", lambda rows: rows + 1e-8, "its support vectors"),
        ("0.1.0/rbf-narrow", "fit.vectors.numbers", lambda numbers: numbers + 1, "damaged"),
        ("0.1.0/rbf-sparse", "fit.vectors.rows", lambda rows: 2 * rows, "its support vectors"),
        ("0.1.0/rbf-pipeline", "scaler.scale", shift_last, "its scales"),
        ("0.1.0/rbf-pipeline", "scaler.mean", shift_last, "NOT certified"),
        ("0.1.0/poly-text", "fit.encoding.features.4.1", lambda v: v[::-1], "support vectors"),
        ("0.2.0/rbf-ovr", "fit.labels", lambda labels: (labels + 1) % 3, "its weights"),
        ("0.2.0/monomials", "fit.vectors.rows", shift_last, "its support vectors"),
        ("0.2.0/imputer", "imputer.means", shift_last, "its imputed means"),
    ],
)
def test_verify_notices_a_change(name, place, change, fault, tmp_path):
    path, data = saved_again(name, tmp_path)
    run("verify", edited(path, place, lambda same: same, tmp_path), data)
    status = 1 if fault == "NOT certified" else 2
    assert fault in run("verify", edited(path, place, change, tmp_path), data, status=status).output


@pytest.mark.parametrize("is_of_version_1", [True, False])
@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("mean", lambda mean: mean[:-1]),
        ("mean", lambda _: None),
        ("mean", lambda mean: mean * np.nan),
        ("var", np.negative),
        ("scale", np.zeros_like),
        ("scale", lambda _: "wide"),
    ],
)
def test_a_scaler_that_cannot_be_one_is_an_error(key, change, is_of_version_1, tmp_path):
    path, data = saved_again("0.1.0/rbf-pipeline", tmp_path)
    place = f"scaler.{key}"
    if is_of_version_1:
        path, place = FILES["0.1.0/rbf-pipeline"][0], f"scaler.0.{key}"
    assert "damaged" in run("verify", edited(path, place, change, tmp_path), data, status=2).stderr


def test_a_missing_key_is_named(tmp_path):
    path, _ = saved_again("0.1.0/rbf-hard", tmp_path)
    with pytest.raises(InvalidProblemError, match="primal_objective"):
        load_model(edited(path, f"{FIRST}.certificate", lambda _: {}, tmp_path))


def keys_in(value):
    if isinstance(value, list):
        return set().union(*map(keys_in, value))
    if not isinstance(value, dict):
        return set()
    inner = [item for key, item in value.items() if key not in ("parameters", "kkt")]
    return value.keys() | keys_in(inner)


def test_the_manual_names_every_key(tmp_path):
    page = (Path(__file__).parents[3] / "docs/model-files.md").read_text()
    keys = keys_in([read_archive(saved_again(name, tmp_path)[0]) for name in FILES])
    save_model(load_model(FILES["0.1.0/rbf-hard"][0]), tmp_path / "small", proof=False)
    keys |= keys_in(read_archive(tmp_path / "small"))
    assert not keys - set(re.findall(r"`(\w+)`", page))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_hard_margins_infinite_costs_are_stored_and_read_without_a_warning(tmp_path):
    model = CertifiedSVC(np.inf, kernel="rbf", gamma=1.0).fit(X, LABELS % 2)
    save_model(model, tmp_path / "model.svm")
    loaded = load_model(tmp_path / "model.svm")
    np.testing.assert_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_equal(loaded.solutions_[0].mu, model.solutions_[0].mu)
    load_model(FILES["0.1.0/rbf-hard"][0])
