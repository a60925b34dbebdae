"""What releases 0.1.0 and 0.2.0 stored opens whole, predicts the same and verifies."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import svm_cvx
from svm_cvx import InvalidProblemError, load_model, read_data, save_model
from svm_cvx.files.models.archive import read_archive
from svm_cvx.files.models.verification import verify_estimator
from svm_cvx.former_names import relic_class
from tests.command import run
from tests.files.facts import differences, facts_of
from tests.files.fixtures import write_pickles
from tests.files.models.editing import edited, shift_last

FIXTURES = Path(__file__).parent.parent / "fixtures"
FIRST = FIXTURES / "0.1.0"
SECOND = FIXTURES / "0.2.0"
FIRST_FILES = {path.stem: json.loads(path.read_text()) for path in sorted(FIRST.glob("*.json"))}
SECOND_FILES = json.loads((SECOND / "files.json").read_text())
FILES = {
    f"{folder.name}/{name}": (folder / f"{name}.svm", folder / said["data"])
    for folder, files in ((FIRST, FIRST_FILES), (SECOND, SECOND_FILES))
    for name, said in files.items()
}
PICKLES = {
    f"{folder.name}/{name}": recorded
    for folder in (FIRST, SECOND)
    for name, recorded in pickle.loads((folder / "pickles.pickle").read_bytes()).items()
}

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def assert_as_recorded(item, recorded):
    assert not list(differences(facts_of(item), recorded["facts"]))
    if "rows" not in recorded:
        return
    rows = recorded["rows"]
    if recorded.get("are_named"):
        rows = pd.DataFrame(rows, columns=list("abc"))
    scores = getattr(item, "decision_function", item.predict)(rows)
    np.testing.assert_allclose(scores, recorded["scores"], atol=1e-12)
    assert not list(differences(facts_of(item.predict(rows)), recorded["predictions"]))


def test_the_files_cover_every_version_and_kernel():
    contents = [read_archive(path) for path, _ in FILES.values()]
    assert {content["version"] for content in contents} == {1, 2, 3, 4}
    kernels = {content["classifier"]["parameters"]["kernel"] for content in contents}
    assert kernels == {"linear", "rbf", "poly", "laplacian", "precomputed"}


@pytest.mark.parametrize("name", FIRST_FILES)
def test_a_file_of_the_first_release_says_what_it_said(name):
    model, expected = load_model(FIRST / f"{name}.svm"), FIRST_FILES[name]
    classifier = model[-1] if hasattr(model, "steps") else model
    X = read_data(FIRST / expected["data"], like=model).X
    np.testing.assert_allclose(model.decision_function(X * 0.9), expected["scores"], atol=1e-9)
    assert model.predict(X).tolist() == expected["predictions"]
    assert classifier.get_params().items() >= expected["parameters"].items()
    assert classifier.support_.tolist() == expected["support"]
    assert classifier.dual_coef_.tolist() == expected["dual_coef"]
    assert [solution.objective for solution in classifier.solutions_] == expected["objectives"]
    stored = read_archive(FIRST / f"{name}.svm")["classifier"]["support_vectors"]
    assert facts_of(classifier.support_vectors_) == facts_of(stored)


@pytest.mark.parametrize("name", SECOND_FILES)
def test_a_file_of_the_second_release_says_what_it_said(name):
    assert_as_recorded(load_model(SECOND / f"{name}.svm"), SECOND_FILES[name])


@pytest.mark.parametrize("name", FILES)
def test_a_file_verifies_and_loses_only_a_linear_models_rows_when_saved_again(name, tmp_path):
    path, data = FILES[name]
    model = load_model(path)
    save_model(model, tmp_path / "again.svm")
    assert read_archive(tmp_path / "again.svm")["version"] == 5
    lost = list(differences(facts_of(load_model(tmp_path / "again.svm")), facts_of(model)))
    estimator = model[-1] if hasattr(model, "steps") else model
    assert len(lost) == (estimator.kernel == "linear" and "dask" not in name)
    assert all("support_vectors_: 'missing'" in fact for fact in lost)

    for file in (path, tmp_path / "again.svm"):
        run("verify", file, data, status=2 if "zero-one" in name else 0)
    is_refused = "zero-one" in name or "precomputed" in name
    exact = run("verify", path, data, "--exact", status=2 if is_refused else 0)
    assert is_refused or "in ball arithmetic" in exact.stdout


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_the_files_of_the_first_releases_command_predict_and_verify(name):
    model = load_model(FIRST / f"shapes-{name}.svm")
    data = read_data(FIRST / "shapes.csv", like=model)
    np.testing.assert_array_equal(model.predict(data.X), data.y)
    run("verify", FIRST / f"shapes-{name}.svm", FIRST / "shapes.csv")


def test_a_proof_that_needed_the_slow_form_of_the_kernel_still_verifies():
    """It was fitted on these rows with gamma=1e-4, C=1e6 and multiclass="ovr"."""
    X, y = load_wine(return_X_y=True)
    X = scale(X)
    X[3] *= 300
    model = load_model(FIRST / "wine-outlier.svm")
    assert [proof.holds for proof in verify_estimator(model, X, y, 1e-6, False)] == [True] * 3


@pytest.mark.parametrize(
    ("name", "place", "cause"),
    [
        ("linear-ovo", "solutions.0.predictor.weights", "other weights"),
        ("rbf-hard", "solutions.0.predictor.weights", "other weights"),
        ("poly-text", "solutions.1.predictor.references", "copies of a support vector differ"),
    ],
)
def test_a_file_whose_copies_of_a_fact_differ_does_not_load(name, place, cause, tmp_path):
    with pytest.raises(InvalidProblemError, match=cause):
        load_model(edited(FIRST / f"{name}.svm", place, shift_last, tmp_path))


def test_a_file_without_labels_has_those_that_follow_from_its_pairs():
    (solution,) = load_model(FIRST / "rbf-hard.svm").solutions_
    assert solution.table["label"].isna().all()
    assert solution.table["margin"].min() == pytest.approx(1)
    trees = read_data(FIRST / "three.csv").y
    first_pair = load_model(FIRST / "linear-ovo.svm").solutions_[0]
    assert first_pair.table["label"].tolist() == [tree for tree in trees if tree != "élan"]


class WithoutPrivateClasses(pickle.Unpickler):
    """Opens a pickle as it will be opened once every private class has gone."""

    def find_class(self, module, name):
        if not module.startswith("svm_cvx") or name in (*svm_cvx.__all__, "Attempt"):
            return super().find_class(module, name)
        return relic_class(name)


CHECKED = "0.2.0/Solution, checked"


def test_a_solution_that_was_only_checked_keeps_all_but_that_status():
    recorded = PICKLES[CHECKED]
    opened = pickle.loads(recorded["pickle"])
    for item in (opened, pickle.loads(pickle.dumps(opened))):
        changed = [line.split(":")[0] for line in differences(facts_of(item), recorded["facts"])]
        assert changed == [".status", ".certificate.repr"]
        assert item.status == "uncertified"
        assert "No proof was stored" in repr(item.certificate)
        scores = item.decision_function(recorded["rows"])
        np.testing.assert_allclose(scores, recorded["scores"], atol=1e-12)


@pytest.mark.parametrize("name", [name for name in PICKLES if name != CHECKED])
def test_a_pickle_says_what_it_said(name):
    recorded = PICKLES[name]
    opened = pickle.loads(recorded["pickle"])
    assert_as_recorded(opened, recorded)
    assert_as_recorded(pickle.loads(pickle.dumps(opened)), recorded)
    assert_as_recorded(WithoutPrivateClasses(io.BytesIO(recorded["pickle"])).load(), recorded)


@pytest.mark.parametrize("name", [name for name in PICKLES if "Solution of" in name])
def test_a_pickled_solution_is_certified_on_its_pickled_problem(name):
    solution = pickle.loads(PICKLES[name]["pickle"])
    problem = pickle.loads(PICKLES[name.replace("Solution of ", "")]["pickle"])
    assert svm_cvx.certify(problem, w=solution.w, b=solution.b, alpha=solution.alpha).holds
    assert svm_cvx.solve(problem).objective == pytest.approx(solution.objective, rel=1e-6)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("name", ["linear", "rbf", "rbf, against the rest", "poly", "on Dask"])
def test_a_pickled_estimator_becomes_a_model_file_that_verifies(release, name, tmp_path):
    save_model(pickle.loads(PICKLES[f"{release}/{name}"]["pickle"]), tmp_path / "model.svm")
    y = write_pickles.TWO if name == "on Dask" else write_pickles.TREES
    write_pickles.FRAME.assign(y=y).to_csv(tmp_path / "data.csv", index=False)
    run("verify", tmp_path / "model.svm", tmp_path / "data.csv")


def test_a_pickled_declaration_can_be_changed_and_solved():
    changed = pickle.loads(PICKLES["0.2.0/Declaration, changed"]["pickle"])
    capped = changed.replace(constraints={"cap": changed.variables["w"] <= 0.1})
    assert svm_cvx.solve(capped).objective == pytest.approx(capped.program.solve("CLARABEL"))


def test_the_first_releases_own_pickle_opens():
    stored = pickle.loads((FIRST / "objects.pickle").read_bytes())
    for model, scores in stored["models"]:
        np.testing.assert_allclose(model.decision_function(stored["X"]), scores, atol=1e-12)
    for problem, solution in stored["solved"]:
        again = svm_cvx.solve(problem, start=solution)
        assert again.objective == pytest.approx(solution.objective, rel=1e-6)
        assert list(again.roles) == list(solution.roles)


def test_pickles_open_after_classes_have_moved(tmp_path):
    """A copy of the package has a room, a public class's file and a private class renamed."""
    package = tmp_path / "svm_cvx"
    shutil.copytree(Path(svm_cvx.__file__).parent, package, ignore=shutil.ignore_patterns("__py*"))
    (package / "estimators/classifiers.py").rename(package / "estimators/c_svc.py")
    (package / "core").rename(package / "heart")
    renamed = {
        ".core.": ".heart.",
        "estimators.classifiers": "estimators.c_svc",
        "Predictor": "Model",
    }
    for path in {*package.rglob("*.py"), package / "__init__.pyi"} - {package / "former_names.py"}:
        text = path.read_text()
        for old, new in renamed.items():
            text = text.replace(old, new)
        path.write_text(text)

    old = PICKLES["0.2.0/poly"]
    (tmp_path / "old").write_bytes(old["pickle"])
    (tmp_path / "new").write_bytes(pickle.dumps(pickle.loads(old["pickle"])))
    code = (
        "import pickle\n"
        "for name in ('old', 'new'):\n"
        "    model = pickle.load(open(name, 'rb'))\n"
        f"    print(type(model).__module__, model.predict({old['rows']}).tolist() == "
        f"{old['predictions']!a})"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "svm_cvx.estimators.c_svc True\n" * 2, done.stderr
