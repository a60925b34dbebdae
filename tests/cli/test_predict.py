import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from libsvm import svmutil
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import svm_cvx
from tests.command import run
from tests.support import data_file

X, SPECIES = load_iris(return_X_y=True)
THREE = np.array(["<=5", "a,b", "Łódź"])[SPECIES]
TWO = np.where(SPECIES == 1, "yes", "no")
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(y, rows=X, name="data.csv"):
    pd.DataFrame(rows, columns=list("abcd")).assign(y=y).to_csv(name, index=False)


def fit_and_predict(*flags, file="data.csv"):
    run("fit", file, "-o", "m.svm", *flags)
    return json.loads(run("predict", "m.svm", file, "--json", "--scores").stdout)


def by_svc(**options):
    return SVC(kernel="linear", tol=1e-9, **options)


@pytest.mark.parametrize(
    ("y", "columns"), [(TWO, ["score"]), (THREE, ["score <=5", "score a,b", "score Łódź"])]
)
def test_the_scores_are_those_of_svc(y, columns):
    write(y)
    run("fit", "data.csv", "-o", "m.svm")
    table = pd.read_csv(io.StringIO(run("predict", "m.svm", "data.csv", "--scores").stdout))
    assert list(table) == ["row", "prediction", *columns]
    expected = by_svc().fit(X, y).decision_function(X)
    np.testing.assert_allclose(table[columns].squeeze(), expected, atol=1e-3)


def test_regression_has_no_scores_to_add():
    write(SPECIES)
    run("fit", "data.csv", "-o", "m.svm", "--task", "regress")
    assert "--scores" in run("predict", "m.svm", "data.csv", "--scores", status=2).stderr


@pytest.mark.parametrize("y", [TWO, THREE])
def test_the_measures_are_those_of_scikit_learn(y):
    write(y[30:], X[30:])
    result = fit_and_predict()
    true, predicted = y[30:], result["predictions"]
    assert result["confusion"]["counts"] == metrics.confusion_matrix(true, predicted).tolist()
    balanced = metrics.balanced_accuracy_score(true, predicted)
    assert result["balanced_accuracy"] == pytest.approx(balanced) != result["accuracy"]
    auc = metrics.roc_auc_score(true, result["scores"]) if y is TWO else None
    assert result["auc"] == auc


def test_the_measures_are_printed():
    Path("data.csv").write_text("x,y\n0,no\n1,no\n3,yes\n4,yes\n")
    Path("new.csv").write_text("x,y\n0,no\n1,no\n3.5,no\n3,yes\n")
    run("fit", "data.csv", "-o", "m.svm")
    assert run("predict", "m.svm", "new.csv").stderr.splitlines() == [
        "Accuracy 75.00% (3 of 4).",
        "Balanced accuracy 83.33%.",
        "AUC 0.6667.",
        "true \\ predicted  no  yes",
        "no                 2    1",
        "yes                0    1",
        "4 of 4 labels are proved to be the exact optimum's.",
    ]


def test_labels_that_the_model_never_saw_give_no_accuracy():
    run("fit", data_file("csv/adult-train.csv.gz"), "-o", "m", "--missing=impute", "--standardize")
    said = run("predict", "m", data_file("csv/adult-test.csv.gz"), "-o", "out.csv").stderr
    assert "never saw the labels '<=50K.', '>50K.'" in said
    assert "ccuracy" not in said


def test_a_few_unseen_labels_count_as_wrong():
    write(THREE[30:100], X[30:100])
    write(THREE, name="new.csv")
    run("fit", "data.csv", "-o", "m.svm")
    said = run("predict", "m.svm", "new.csv").stderr
    assert "never saw the labels 'Łódź'" in said
    assert "(100 of 150)" in said


@pytest.mark.parametrize(
    ("y", "flags", "weights"),
    [
        (THREE, ["<=5=0.01,a,b=3"], {"<=5": 0.01, "a,b": 3}),
        (TWO, ["yes=3", "no=0.5"], {"yes": 3, "no": 0.5}),
        (SPECIES - 1, ["+1=5e-2, -1=2"], {1: 0.05, -1: 2}),
        (TWO, ["balanced"], "balanced"),
    ],
)
def test_a_weight_for_each_class(y, flags, weights):
    write(y)
    result = fit_and_predict(*(f"--class-weight={flag}" for flag in flags))
    expected = by_svc(class_weight=weights).fit(X, y).decision_function(X)
    np.testing.assert_allclose(result["scores"], expected, atol=1e-2)
    run("verify", "m.svm", "data.csv")


@pytest.mark.parametrize("command", ["tune -o m.svm --Cs 1", "path --Cs 1", "compare --solver smo"])
def test_every_command_applies_the_weights(command):
    write(TWO)
    line = [*command.split(), "data.csv", "--json", "--class-weight", "yes=3,no=3"]
    [row] = json.loads(run(*line).stdout)["table"]
    expected = svm_cvx.solve(svm_cvx.SVCProblem(X, TWO, C=3)).objective
    assert row.get("objective", row.get("primal_objective")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("yes=1,no=1,maybe=2", "names 'maybe', but the labels are ['no', 'yes']"),
        ("yes", "needs LABEL=WEIGHT"),
        ("yes=1,yes=2", "twice"),
        ("yes=-1", "--class-weight['yes'] must be a number above 0"),
    ],
)
def test_bad_class_weights(text, message):
    write(TWO)
    assert message in run("fit", "data.csv", "-o", "m", "--class-weight", text, status=2).stderr


def test_a_row_with_an_empty_cell_gets_the_prediction_of_scikit_learns_pipeline():
    write(TWO[::2], GAPS[::2])
    write(TWO[1::2], GAPS[1::2], "new.csv")
    run("fit", "data.csv", "-o", "m.svm", "--missing", "impute", "--standardize")
    result = json.loads(run("predict", "m.svm", "new.csv", "--scores", "--json").stdout)
    theirs = make_pipeline(SimpleImputer(), StandardScaler(), by_svc()).fit(GAPS[::2], TWO[::2])
    np.testing.assert_allclose(result["scores"], theirs.decision_function(GAPS[1::2]), atol=1e-3)
    loaded = svm_cvx.load_model("m.svm")
    np.testing.assert_allclose(loaded.decision_function(GAPS[1::2]), result["scores"])
    assert "is missing" in run("predict", "m.svm", "new.csv", "--missing=error", status=2).stderr


def test_an_imputing_model_is_verified_with_its_means():
    write(np.where(np.arange(150) == 3, "", TWO), np.column_stack([X[:, 0], GAPS[:, 1:]]))
    run("tune", "data.csv", "-o", "m.svm", "--missing", "impute", "--Cs", "1,2")
    run("verify", "m.svm", "data.csv", "--exact")
    model = svm_cvx.load_model("m.svm")
    model[0].statistics_[0] += 0.1  # of a column that had no gap
    svm_cvx.save_model(model, "m.svm")
    assert "imputed means" in run("verify", "m.svm", "data.csv", status=2).stderr


@pytest.mark.parametrize("rows", [GAPS, pd.DataFrame(GAPS, columns=list("abcd"))])
def test_an_imputing_pipeline_from_python(rows):
    model = make_pipeline(SimpleImputer(), svm_cvx.CertifiedSVC()).fit(rows, TWO)
    svm_cvx.save_model(model, "m.svm")
    write(TWO, GAPS)
    result = json.loads(run("predict", "m.svm", "data.csv", "--json").stdout)
    assert result["predictions"] == model.predict(rows).tolist()
    run("verify", "m.svm", "data.csv")


def test_a_folder_partitioned_by_the_label_on_dask():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=1 * (SPECIES == 0))
    frame.to_parquet("parts", partition_cols=["y"])
    flags = ["--scheduler", "threads", "--class-weight", "1=2"]
    assert fit_and_predict(*flags, file="parts")["accuracy"] == 1
    run("verify", "m.svm", "parts")


def test_libsvms_layout_of_a_precomputed_kernel():
    numbers = np.arange(1, 76)[:, None]
    dump_svmlight_file(np.hstack([numbers, X[::2] @ X[::2].T]), SPECIES[::2], "train")
    dump_svmlight_file(np.hstack([numbers + 75, X[1::2] @ X[::2].T]), SPECIES[1::2], "test")
    run("fit", "train", "-o", "m.svm", "--kernel", "precomputed")
    run("verify", "m.svm", "train")
    result = json.loads(run("predict", "m.svm", "test", "--json").stdout)
    assert result["predictions"] == by_svc().fit(X[::2], SPECIES[::2]).predict(X[1::2]).tolist()
    said = run("fit", "test", "-o", "m.svm", "--kernel", "precomputed", status=2).stderr
    assert "row 1 does not start with 0:1" in said


def test_any_label_can_be_printed_whatever_the_terminals_encoding():
    write(THREE)
    run("fit", "data.csv", "-o", "m.svm")
    command = [sys.executable, "-m", "svm_cvx", "predict", "m.svm", "data.csv"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert done.stdout.decode().splitlines()[-1] == "150,Łódź"


@pytest.mark.parametrize("zero_based", [False, True])
def test_an_exported_model_reads_the_file_that_it_was_fitted_on(zero_based):
    dump_svmlight_file(X, SPECIES, "data", zero_based=zero_based)
    ours = fit_and_predict("--kernel", "rbf", file="data")["predictions"]
    run("export", "m.svm", "-o", "m.model", "--format", "libsvm")
    y, rows = svmutil.svm_read_problem("data")
    assert svmutil.svm_predict(y, rows, svmutil.svm_load_model("m.model"), "-q")[0] == ours


def test_export_to_onnx():
    write(THREE, GAPS)
    ours = fit_and_predict("--missing", "impute", "--standardize")["predictions"]
    run("export", "m.svm", "-o", "m.onnx")
    columns = {name: GAPS[:, [j]] for j, name in enumerate("abcd")}
    assert onnxruntime.InferenceSession("m.onnx").run(None, columns)[0].tolist() == ours
    assert "Choose --format" in run("export", "m.svm", "-o", "m.txt", status=2).stderr
    said = run("export", "m.svm", "-o", "m.txt", "--format", "libsvm", status=2).stderr
    assert said.endswith("cannot hold the imputer of missing cells. Use --format onnx.\n")


def test_verify_gives_no_measures_of_rows_that_it_could_not_confirm():
    write(SPECIES)
    write(SPECIES[::-1], name="other.csv")
    run("fit", "data.csv", "-o", "m.svm", "--task", "regress")
    assert "RMSE" in run("verify", "m.svm", "data.csv").stdout
    assert "RMSE" not in run("verify", "m.svm", "other.csv", status=1).stdout


def test_imputing_keeps_many_categories_sparse(monkeypatch):
    frame = pd.DataFrame(
        {"a": GAPS[:, 2], "t": np.where(np.isnan(GAPS[:, 0]), "", THREE), "y": TWO}
    )
    frame.to_csv("data.csv", index=False)
    expected = fit_and_predict("--missing", "impute")["scores"]
    monkeypatch.setattr("svm_cvx.files.tables.encode._DENSE_ENTRIES", 0)
    assert svm_cvx.read_data("data.csv", missing="impute").X.format == "csr"
    np.testing.assert_allclose(
        fit_and_predict("--missing", "impute")["scores"], expected, atol=1e-4
    )
    run("verify", "m.svm", "data.csv")


def test_a_model_with_an_imputer_and_no_labels_is_verified():
    write(TWO, GAPS)
    run(
        "fit", "data.csv", "-o", "m.svm", "--missing", "impute", "--task", "outliers", "--drop", "y"
    )
    assert "certified" in run("verify", "m.svm", "data.csv").stdout


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_model_without_a_class_of_no_weight_is_saved_and_verified(kernel):
    write(SPECIES)
    model = svm_cvx.CertifiedSVC(kernel=kernel).fit(X, SPECIES, sample_weight=SPECIES != 1)
    svm_cvx.save_model(model, "m.svm")
    run("verify", "m.svm", "data.csv")
    run("export", "m.svm", "-o", "m.onnx")
    predictions, _ = onnxruntime.InferenceSession("m.onnx").run(None, {"X": X})
    assert predictions.tolist() == model.predict(X).tolist()
