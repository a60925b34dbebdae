"""Files that release 0.1.0 wrote open whole, and `verify` notices a change to any fact in one."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from typer.testing import CliRunner

from svm_cvx import InvalidProblemError, load_model, read_data, save_model
from svm_cvx.cli.main import app
from svm_cvx.files.archive import read_archive, write_archive
from svm_cvx.files.verification import verify_estimator

FOLDER = Path(__file__).parent / "fixtures/version-1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.svm"))

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def said(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def verify(path, name, *options):
    command = ["verify", str(path), str(FOLDER / said(name)["data"]), *options]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return ["sparse", value.toarray()] if sp.issparse(value) else value


def test_the_fixtures_cover_every_kernel_and_scheme():
    parameters = [said(name)["parameters"] for name in NAMES]
    assert {p["kernel"] for p in parameters} == {
        "linear",
        "rbf",
        "poly",
        "laplacian",
        "precomputed",
    }
    assert {p["multiclass"] for p in parameters} == {"ovo", "ovr"}


@pytest.mark.parametrize("name", NAMES)
def test_a_file_says_what_it_said_when_it_was_written(name):
    model, expected = load_model(FOLDER / f"{name}.svm"), said(name)
    classifier = model[-1] if hasattr(model, "steps") else model
    X = read_data(FOLDER / expected["data"], like=model).X
    np.testing.assert_allclose(model.decision_function(X * 0.9), expected["scores"], atol=1e-9)
    assert model.predict(X).tolist() == expected["predictions"]
    assert classifier.get_params() == expected["parameters"] | {
        "break_ties": False,
        "penalty": None,
    }
    assert classifier.support_.tolist() == expected["support"]
    assert classifier.dual_coef_.tolist() == expected["dual_coef"]
    assert [solution.objective for solution in classifier.solutions_] == expected["objectives"]


@pytest.mark.parametrize("name", NAMES)
def test_saving_it_again_loses_and_renames_nothing(name, tmp_path):
    save_model(load_model(FOLDER / f"{name}.svm"), tmp_path / "again.svm")
    before, after = (
        read_archive(path) for path in (FOLDER / f"{name}.svm", tmp_path / "again.svm")
    )
    np.testing.assert_equal(plain(after), plain(before))


@pytest.mark.parametrize("exact", [[], ["--exact"]])
@pytest.mark.parametrize("name", NAMES)
def test_it_verifies(name, exact):
    result = verify(FOLDER / f"{name}.svm", name, *exact)
    if name == "zero-one" or (exact and name == "precomputed"):
        assert result.exit_code == 2
        assert ("0/1 loss" if name == "zero-one" else "precomputed kernel") in result.stderr
    else:
        assert result.exit_code == 0, result.output
        assert ("in ball arithmetic" in result.stdout) == bool(exact)


def shift_last(values):
    """Change the last entry. In a row of three.csv, that is a column of zeros."""
    values = values.copy()
    values.flat[-1] += 1
    return values


def changed(name, place, change, tmp_path):
    content = read_archive(FOLDER / f"{name}.svm")
    *parents, last = [int(key) if key.isdigit() else key for key in place.split(".")]
    holder = content
    for key in parents:
        holder = holder[key]
    holder[last] = change(holder[last])
    write_archive(content, tmp_path / "changed.svm")
    return tmp_path / "changed.svm"


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("linear-ovo", "solutions.2.predictor.weights", shift_last),
        ("linear-ovo", "solutions.2.predictor.classes", np.flip),
        ("linear-ovo", "solutions.2.predictor.centre", lambda centre: centre + 1e17),
        ("linear-ovo", "solutions.2.predictor.columns", lambda columns: columns + 1),
        ("linear-ovo", "solutions.2.w", shift_last),
        ("linear-ovo", "solutions.2.margins", shift_last),
        ("linear-ovo", "solutions.2.costs", shift_last),
        ("linear-ovo", "solutions.2.kinked", lambda _: False),
        ("linear-ovo", "solutions.2.b_interval", lambda _: [50, 60]),
        ("linear-ovo", "solutions.2.certificate.primal_objective", lambda p: p * (1 - 1e-7)),
        ("linear-ovo", "solutions.2.certificate.dual_objective", lambda d: d * (1 + 1e-7)),
        ("linear-ovo", "solutions.2.certificate.dual_objective", lambda d: d / 2),
        ("linear-ovo", "solutions.2.certificate.relative_gap", lambda _: 0.0),
        ("linear-ovo", "solutions.2.certificate.w_distance_bound", lambda _: 0.0),
        ("linear-ovo", "solutions.2.certificate.tol", lambda _: 1e-30),
        ("linear-ovo", "solutions", lambda solutions: solutions[:2]),
        ("linear-ovo", "classifier.classes", np.flip),
        ("linear-ovo", "classifier.class_weight", shift_last),
        ("linear-ovo", "classifier.dual_coef", shift_last),
        ("linear-ovo", "classifier.support", np.flip),
        ("linear-ovo", "classifier.n_support", shift_last),
        ("linear-ovo", "classifier.support_vectors", shift_last),
        ("linear-ovo", "classifier.sample_weight", lambda weights: 0.01 * weights),
        ("linear-ovo", "classifier.parameters.C", lambda C: C / 100),
        ("linear-ovo", "classifier.parameters.kernel", lambda _: "rbf"),
        ("linear-ovr", "classifier.feature_names_in", np.flip),
        ("linear-dask", "solutions.0.predictor.feature_names", lambda _: ["zero", "c", "b", "a"]),
        ("rbf-narrow", "solutions.0.predictor.kernel.1.gamma", lambda gamma: 2 * gamma),
        ("rbf-narrow", "solutions.0.predictor.kernel.0", lambda _: "laplacian"),
        ("rbf-narrow", "solutions.0.predictor.references", lambda X: X + 1e-8),
        ("rbf-pipeline", "solutions.0.predictor.weights", np.negative),
        ("rbf-pipeline", "scaler.0.scale", shift_last),
        ("rbf-pipeline", "scaler.0.mean", shift_last),
        ("rbf-sparse", "classifier.support_vectors", lambda X: 2 * X),
        ("poly-text", "solutions.1.predictor.references", shift_last),
        ("poly-text", "encoding.features.4.1", lambda categories: categories[::-1]),
        ("precomputed", "classifier.rows.0", np.flip),
    ],
)
def test_verify_notices_a_change(name, place, change, tmp_path):
    assert verify(changed(name, place, lambda same: same, tmp_path), name).exit_code == 0
    assert verify(changed(name, place, change, tmp_path), name).exit_code in (1, 2)


@pytest.mark.parametrize("name", ["linear-ovo", "rbf-hard"])
def test_a_file_whose_predictor_is_not_its_certified_point_does_not_load(name, tmp_path):
    with pytest.raises(InvalidProblemError, match="other weights"):
        load_model(changed(name, "solutions.0.predictor.weights", shift_last, tmp_path))


def test_a_missing_key_is_named(tmp_path):
    without = changed("rbf-hard", "solutions.0", lambda s: s | {"certificate": {}}, tmp_path)
    with pytest.raises(InvalidProblemError, match="primal_objective"):
        load_model(without)


def test_a_file_without_labels_has_the_rest_of_the_table():
    (solution,) = load_model(FOLDER / "rbf-hard.svm").solutions_
    assert solution.table["label"].isna().all()
    assert solution.table["margin"].min() == pytest.approx(1)


def test_verify_notices_changed_labels(tmp_path):
    data = read_data(FOLDER / said("rbf-hard")["data"])
    signs = np.where(data.y == np.unique(data.y)[1], 1, -1)
    for stored, exit_code in ((signs, 0), (-signs, 2)):
        path = changed("rbf-hard", "solutions.0", lambda s, y=stored: s | {"signs": y}, tmp_path)
        assert verify(path, "rbf-hard").exit_code == exit_code


def test_a_proof_that_needed_the_slow_form_of_the_kernel_still_verifies():
    """Release 0.1.0 fitted these rows with gamma=1e-4, C=1e6 and multiclass="ovr"."""
    X, y = load_wine(return_X_y=True)
    X = scale(X)
    X[3] *= 300
    model = load_model(FOLDER.parent / "version-1-outlier.svm")
    assert [proof.holds for proof in verify_estimator(model, X, y, 1e-6, False)] == [True] * 3
