"""Model files that hold the weights of a polynomial kernel's monomials."""

import numpy as np
import pytest
from typer.testing import CliRunner

from svm_cvx import CertifiedSVC, InvalidProblemError, load_model, save_model
from svm_cvx.cli.main import app
from tests.files.models.editing import edited
from tests.support import cancer


@pytest.fixture
def fitted(tmp_path):
    """A model whose alpha alone is far from the optimum, and its data file."""
    X, y = cancer(standardised=False)
    np.savetxt(tmp_path / "data.csv", np.column_stack([X[:, :5], y]), delimiter=",")
    model = CertifiedSVC(kernel="poly", gamma="auto").fit(X[:, :5], y.astype(float))
    save_model(model, tmp_path / "model.svm")
    return model, tmp_path / "model.svm", tmp_path / "data.csv"


def verify(path, data, *flags):
    return CliRunner().invoke(app, ["verify", str(path), str(data), *flags]).exit_code


def test_it_predicts_as_before(fitted):
    model, path, _ = fitted
    X = cancer(standardised=False)[0][:, :5]
    np.testing.assert_array_equal(load_model(path).decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_it_verifies(fitted, flags):
    assert verify(*fitted[1:], *flags) == 0


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_a_changed_weight_fails_the_proof(fitted, flags, tmp_path):
    path = edited(fitted[1], "fit.solutions.0.w", lambda w: 1.01 * w, tmp_path)
    assert verify(path, fitted[2], *flags) == 1


@pytest.mark.parametrize(
    ("place", "value"), [("fit.kernel.gamma", 0.21), ("fit.centre", np.full(35, 1e30))]
)
def test_a_changed_kernel_is_found_out(fitted, place, value, tmp_path):
    assert verify(edited(fitted[1], place, lambda _: value, tmp_path), fitted[2]) == 2


@pytest.mark.parametrize(("place", "value"), [("fit.kernel.degree", 900), ("fit.kernel", None)])
def test_weights_that_do_not_fit_their_monomials_are_refused(fitted, place, value, tmp_path):
    with pytest.raises(InvalidProblemError, match="not those of its features"):
        load_model(edited(fitted[1], place, lambda _: value, tmp_path))
