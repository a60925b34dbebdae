"""Model files that hold the weights of a polynomial kernel's monomials."""

import json
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

from svm_cvx import CertifiedSVC, InvalidProblemError, load_model, save_model
from svm_cvx.cli.main import app
from svm_cvx.files.archive import read_archive, write_archive
from tests.support import blobs, cancer


@pytest.fixture
def fitted(tmp_path):
    """A model whose alpha alone is far from the optimum, and its data file."""
    X, y = cancer(standardised=False)
    np.savetxt(tmp_path / "data.csv", np.column_stack([X[:, :5], y]), delimiter=",")
    model = CertifiedSVC(kernel="poly", gamma="auto").fit(X[:, :5], y.astype(float))
    save_model(model, tmp_path / "model.svm")
    return model, tmp_path / "model.svm", tmp_path / "data.csv"


def version_of(path):
    return json.loads(zipfile.ZipFile(path).read("model.json"))["version"]


def verify(path, data, *flags):
    return CliRunner().invoke(app, ["verify", str(path), str(data), *flags]).exit_code


def change_predictor(path, change):
    content = read_archive(path)
    change(content["solutions"][0]["predictor"])
    write_archive(content, path)


def test_only_such_a_file_is_version_2(fitted, tmp_path):
    save_model(CertifiedSVC(kernel="rbf").fit(*blobs()), tmp_path / "rbf.svm")
    assert (version_of(fitted[1]), version_of(tmp_path / "rbf.svm")) == (2, 1)


def test_it_predicts_as_before(fitted):
    model, path, _ = fitted
    X = cancer(standardised=False)[0][:, :5]
    np.testing.assert_array_equal(load_model(path).decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_it_verifies(fitted, flags):
    assert verify(*fitted[1:], *flags) == 0


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_a_changed_weight_fails_the_proof(fitted, flags):
    change_predictor(fitted[1], lambda stored: stored.update(weights=1.01 * stored["weights"]))
    assert verify(*fitted[1:], *flags) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["monomials"][1].update(gamma=0.21),
        lambda stored: stored.update(centre=stored["centre"] + 1e30),
    ],
    ids=["gamma", "centre"],
)
def test_a_changed_predictor_is_found_out(fitted, change):
    change_predictor(fitted[1], change)
    assert verify(*fitted[1:]) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["monomials"][1].update(degree=900),
        lambda stored: stored.pop("monomials"),
    ],
    ids=["degree", "no monomials"],
)
def test_weights_that_do_not_fit_their_monomials_are_refused(fitted, change):
    change_predictor(fitted[1], change)
    with pytest.raises(InvalidProblemError, match="damaged"):
        load_model(fitted[1])
