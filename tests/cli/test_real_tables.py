"""From a messy table to honest scores, probabilities and a deployed model."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold, StratifiedShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from typer.testing import CliRunner

import svm_cvx
from svm_cvx.cli.main import app
from tests.command import run

N = 120
RANDOM = np.random.default_rng(0)
KINDS = RANDOM.choice(3, N, p=[0.5, 0.3, 0.2])
THREE = np.array(["=a", "b", "c"])[KINDS]
TWO = np.where(KINDS == 0, "no", "yes")
X = (RANDOM.standard_t(2, (N, 3)) + 2 * np.eye(3)[KINDS]) * [1, 30, 0.1]
GAPS = np.where(RANDOM.random(X.shape) < 0.2, np.nan, X)
WEIGHTS = RANDOM.integers(1, 5, N)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
STEPS = ["--missing", "impute", "--standardize"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(y, rows=GAPS, **more):
    pd.DataFrame(rows).add_prefix("x").assign(y=y, **more).to_csv("data.csv")


def tune(*flags):
    return json.loads(run("tune", "data.csv", "-o", "m.svm", "--json", *flags).stdout)


def predict(*flags, file="data.csv"):
    return json.loads(run("predict", "m.svm", file, "--json", *flags).stdout)


def theirs(model=SVC, **options):
    last = model(**{"kernel": "linear", "tol": 1e-9} | options)
    return make_pipeline(SimpleImputer(), StandardScaler(), last)


def test_noise_sorted_by_class_scores_no_better_than_chance():
    write(np.repeat(["a", "b"], 100), RANDOM.normal(size=(200, 3)))
    assert tune("--Cs", "0.1,10")["best_score"] < 0.62
    assert tune("--Cs", "0.1,10", "--keep", 1)["best_score"] > 0.95


def test_tune_and_path_fill_and_scale_within_each_fold():
    write(TWO)
    expected = [cross_val_score(theirs(C=C), GAPS, TWO, cv=FOLDS).mean() for C in (0.03, 1)]
    cells = tune("--Cs", "0.03,1", *STEPS)["cells"]
    assert [cell["score"] for cell in cells] == pytest.approx(expected)
    path = run("path", "data.csv", "--Cs", "0.03,1", "--cv", 5, "--json", *STEPS).stdout
    assert [1 - row["cv_error"] for row in json.loads(path)["table"]] == pytest.approx(expected)


@pytest.mark.parametrize("command", ["tune -o m.svm --scoring neg_root_mean_squared_error", "path"])
def test_a_regressions_held_out_error_is_that_of_scikit_learns_pipeline(command):
    """Unlike a count of errors, it shows the least leak."""
    y = X[:, 0] + RANDOM.normal(size=N)
    write(y)
    flags = ["--task", "regress", "--Cs", 1, "--cv", 5, "--kernel", "rbf", "--gamma", "scale"]
    found = json.loads(run(*command.split(), "data.csv", *flags, *STEPS, "--json").stdout)
    error = -found["best_score"] if "best_score" in found else found["table"][0]["cv_error"]
    folds = KFold(5, shuffle=True, random_state=0)
    scoring = "neg_root_mean_squared_error"
    scores = cross_val_score(theirs(SVR, kernel="rbf"), GAPS, y, cv=folds, scoring=scoring)
    assert error == pytest.approx(-scores.mean(), rel=1e-5)


def test_held_out_rows_are_tested_once_and_the_saved_model_has_all_rows():
    write(THREE)
    found = tune("--Cs", 1, "--holdout", 0.25, "--seed", 3, "--scoring", "f1_macro", *STEPS)
    [parts] = StratifiedShuffleSplit(1, test_size=0.25, random_state=3).split(GAPS, THREE)
    train, test = map(np.sort, parts)
    scores = [
        cross_val_score(model, GAPS, THREE, cv=[(train, test)], scoring="f1_macro")[0]
        for model in (theirs(), DummyClassifier())
    ]
    assert list(found["holdout"].values()) == pytest.approx([30, *scores])
    folds = StratifiedKFold(5, shuffle=True, random_state=3)
    searched = cross_val_score(theirs(), GAPS[train], THREE[train], cv=folds, scoring="f1_macro")
    assert found["best_score"] == pytest.approx(searched.mean())
    run("verify", "m.svm", "data.csv")


def test_a_group_stays_in_one_fold():
    """Each patient's rows are nearly alike, and the labels are noise."""
    patients = np.repeat(np.arange(60), 4)
    rows = RANDOM.normal(size=(60, 8))[patients] + RANDOM.normal(0, 0.01, (240, 8))
    write(patients % 2, rows, ward=patients)
    flags = ["--kernel", "rbf", "--gamma", 1, "--Cs", 10, "--label", "y", "--holdout", 0.3]
    leaked = tune(*flags, "--drop", "ward")
    assert min(leaked["best_score"], leaked["holdout"]["score"]) > 0.9
    for cv in (5, "loo"):
        honest = tune(*flags, "--group", "ward", "--cv", cv)
        assert max(honest["best_score"], honest["holdout"]["score"]) < 0.7
    assert predict()["ids"]["ward"] == list(map(str, patients))
    run("verify", "m.svm", "data.csv")


def test_the_edge_of_the_grid_and_the_baseline_are_said():
    write(TWO, X)
    said = run("tune", "data.csv", "-o", "m.svm", "--standardize", "--Cs", "1e-4,1e-3,0.1").stdout
    assert "The best C is the largest, on the grid's edge. Extend --Cs" in said
    commonest = max(np.mean(TWO == "no"), np.mean(TWO == "yes"))
    assert f"the commonest class, scores {commonest:.4g}" in said
    found = tune("--standardize", "--Cs", "1e-4,1,1.0001")
    assert (found["best_params"], found["on_edge"]) == ({"C": 1}, {})


@pytest.mark.parametrize(
    ("flags", "cells", "model"),
    [
        ("--grid nu=0.3,0.5 --grid nu=0.4", None, "a second time"),
        ("--grid nu=0.3,0.5 --nu 0.4", None, "--nu fixes"),
        ("--grid nu=0.3,0.5 --Cs 1", None, "has none"),
        ("--grid epsilon=0.3,0.5", None, "--epsilon does not apply"),
        ("--grid degree=2,3", None, "--degree does not apply"),
        ("--grid depth=2,3", None, "NAME=VALUES"),
        ("--holdout 1.5", None, "--holdout must be"),
        ("--grid nu=0.45,0.55", 2, "CertifiedNuSVC"),
        ("--grid l1-ratio=0,0.5 --grid C=0.1:10:3", 6, "CertifiedSVC"),
        ("--grid kernel=linear,rbf --Cs 1 --gammas 0.1,1", 3, "CertifiedSVC"),
        ("--grid kernel=linear,rbf --Cs 1 --gamma 0.1", 2, "CertifiedSVC"),
        ("--grid degree=2,3 --kernel poly --Cs 1 --gamma 0.1", 2, "CertifiedSVC"),
        ("--grid epsilon=0.1,0.3 --Cs 1 --task regress", 2, "CertifiedSVR"),
    ],
)
def test_a_grid_of_other_options(flags, cells, model):
    write(KINDS % 2, X)
    if cells is None:
        assert model in run("tune", "data.csv", "-o", "m.svm", *flags.split(), status=2).stderr
        return
    found = tune("--standardize", "--plot", "grid.png", *flags.split())
    saved = svm_cvx.load_model("m.svm")[-1]
    assert (len(found["cells"]), type(saved).__name__) == (cells, model)
    assert saved.get_params().items() >= found["best_params"].items()


def test_only_numeric_columns_are_standardised():
    colours = np.where(np.arange(N) % 17, "red", "blue")
    frame = pd.DataFrame({"c": colours, "a": X[:, 0], "b": X[:, 1]})
    frame.assign(y=TWO).to_csv("data.csv")
    run("fit", "data.csv", "-o", "m.svm", "--standardize", "--kernel", "rbf")
    steps = make_column_transformer((OneHotEncoder(), ["c"]), remainder=StandardScaler())
    expected = make_pipeline(steps, SVC(tol=1e-9)).fit(frame, TWO).decision_function(frame)
    np.testing.assert_allclose(predict("--scores")["scores"], expected, atol=1e-4)


def test_a_weight_of_two_is_a_repeated_row():
    write(np.repeat(TWO, WEIGHTS), np.repeat(X, WEIGHTS, axis=0))
    [repeated] = json.loads(run("fit", "data.csv", "-o", "m.svm", "--json").stdout)["table"]
    write(TWO, X, w=WEIGHTS)
    for command in ("fit -o m.svm", "tune -o m.svm --Cs 1", "path --Cs 1", "compare --solver smo"):
        [row] = json.loads(run(*command.split(), "data.csv", "--weight=w", "--json").stdout)[
            "table"
        ]
        objective = row.get("objective", row.get("primal_objective"))
        assert objective == pytest.approx(repeated["primal_objective"])
    run("verify", "m.svm", "data.csv")
    write(TWO, X, w=WEIGHTS + 1)
    assert "weights of the rows" in run("verify", "m.svm", "data.csv", status=2).stderr
    write(TWO, X)
    assert len(predict()["rows"]) == N


def test_bad_weights():
    write(TWO, X, w=np.where(np.arange(N) == 4, -1, WEIGHTS))
    said = run("fit", "data.csv", "-o", "m.svm", "--weight", "w", status=2).stderr
    assert "row 5, column 'w' holds a weight below zero" in said
    write(TWO, X, w=np.where(np.arange(N) == 4, np.nan, WEIGHTS))
    said = run("fit", "data.csv", "-o", "m.svm", "--weight", "w", *STEPS).stderr
    assert "Dropped 1 rows with no weight" in said
    run("verify", "m.svm", "data.csv")


@pytest.mark.filterwarnings("ignore:Since Pipeline does not appear")
@pytest.mark.parametrize("command", ["fit", "tune --Cs 1"])
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
def test_calibration_is_scikit_learns_and_leaves_the_proved_labels(y, command):
    write(y, w=WEIGHTS)
    run(*command.split(), "data.csv", "-o", "m.svm", "--calibrate", "--weight", "w", *STEPS)
    expected = CalibratedClassifierCV(theirs(), cv=FOLDS, ensemble=False)
    expected.fit(GAPS, y, WEIGHTS, svc__sample_weight=WEIGHTS)
    found = predict("--probabilities")
    np.testing.assert_allclose(found["probabilities"], expected.predict_proba(GAPS), atol=2e-3)
    proved = expected.calibrated_classifiers_[0].estimator
    assert found["predictions"] == proved.predict(GAPS).tolist()
    run("verify", "m.svm", "data.csv")

    svm_cvx.save_model(svm_cvx.load_model("m.svm"), "again.svm")
    again = svm_cvx.load_model("again.svm")
    np.testing.assert_allclose(again.predict_proba(GAPS), found["probabilities"], atol=1e-12)
    assert not hasattr(again.fit(GAPS, y), "predict_proba")


def test_probabilities_need_calibration_or_the_logistic_loss():
    write(TWO, X)
    run("fit", "data.csv", "-o", "m.svm")
    assert "--calibrate" in run("predict", "m.svm", "data.csv", "--probabilities", status=2).stderr
    run("fit", "data.csv", "-o", "m.svm", "--loss", "logistic")
    found = predict("--probabilities", "--scores")
    np.testing.assert_allclose(np.log(found["probabilities"]) @ [-1, 1], found["scores"], atol=1e-6)
    write(np.where(np.arange(N), TWO, "lone"), X)
    assert "'lone' is not" in run("fit", "data.csv", "-o", "m", "--calibrate", status=2).stderr
    said = run("fit", "data.csv", "-o", "m", "--calibrate", "--task=regress", status=2).stderr
    assert "needs --task classify" in said


def test_keys_stand_beside_the_predictions_and_stay_text():
    frame = pd.DataFrame({"id": [f"=B{i}" for i in range(N)], "row": range(N), "x": X[:, 0]})
    frame.assign(y=THREE).to_csv("data.csv", index=False)
    assert "give --keep" in run("fit", "data.csv", "-o", "m.svm", "--calibrate").stderr
    piped = Path("data.csv").read_text()
    printed = CliRunner().invoke(app, ["predict", "m.svm", "-", "--probabilities"], piped).stdout
    table = pd.read_csv(io.StringIO(printed))
    assert list(table)[:5] == ["row", "id", "key row", "prediction", "probability =a"]
    assert table["id"].tolist() == [f"'=B{i}" for i in range(N)]
    assert "'=a" in set(table["prediction"])


MESSY = pd.DataFrame(
    {
        "name": [f"n{i}" for i in range(N)],
        "scores": np.nan_to_num(GAPS[:, 0], nan=-200),
        "colour": np.array(["amber", "AMBER", "aMber", "Łódź", " blue", "", "NA", "-200"])[
            np.arange(N) % 8
        ],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 1].round(), "D"),
        "grade": KINDS + np.arange(N) % 2,
        "x": GAPS[:, 2],
    }
)


@pytest.mark.parametrize("kernel", ["linear", "laplacian"])
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
def test_onnx_takes_the_tables_own_columns(y, kernel):
    MESSY.assign(y=y).to_csv("data.csv")
    flags = ["--calibrate", "--na-values", "-200", "--categorical", "grade", "--kernel", kernel]
    run("fit", "data.csv", "-o", "m.svm", *flags, *STEPS)
    run("export", "m.svm", "-o", "m.onnx")
    new = MESSY.replace({"AMBER": "Amber", " blue": "green"}).astype({"grade": float})
    session = onnxruntime.InferenceSession("m.onnx")
    for table in (MESSY, new):
        table.to_csv("new.csv")
        found = predict("--scores", "--probabilities", file="new.csv")
        days = (table["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
        table = table.assign(day=days, scores_=table["scores"]).astype({"grade": str})
        columns = {given.name: table[[given.name]].to_numpy() for given in session.get_inputs()}
        assert list(columns) == ["scores_", "colour", "day", "grade", "x"]
        labels, scores, probabilities = session.run(None, columns)
        assert labels.tolist() == found["predictions"]
        np.testing.assert_allclose(scores, found["scores"], atol=1e-9)
        np.testing.assert_allclose(probabilities, found["probabilities"], atol=1e-9)


def test_onnx_takes_a_column_of_vectors_whole():
    pd.DataFrame({"e": list(X), "y": X[:, 0]}).to_parquet("data.parquet")
    run("fit", "data.parquet", "-o", "m.svm", "--task", "regress", "--standardize")
    run("export", "m.svm", "-o", "m.onnx")
    [predictions] = onnxruntime.InferenceSession("m.onnx").run(None, {"e": X})
    np.testing.assert_allclose(predictions, predict(file="data.parquet")["predictions"], atol=1e-9)


def test_a_precomputed_kernel_is_held_out_and_calibrated_by_its_columns_too():
    rows = StandardScaler().fit_transform(X)
    flags = ["--Cs", 1, "--holdout", 0.3, "--calibrate", "--scoring", "roc_auc"]
    found = []
    for table, kernel in ((rows, "linear"), (rows @ rows.T, "precomputed")):
        write(TWO, table)
        score = tune(*flags, "--kernel", kernel)["holdout"]["score"]
        found.append([score, *np.ravel(predict("--probabilities")["probabilities"])])
    np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize("command", ["tune -o m.svm --scoring neg_root_mean_squared_error", "path"])
def test_a_fold_does_not_know_the_categories_that_only_its_held_out_rows_have(command):
    towns = np.where(np.arange(N) % 3, "common", [f"rare {i}" for i in range(N)])
    frame = pd.DataFrame({"town": towns, "x": np.tanh(X[:, 0])})
    y = X[:, 0].clip(-5, 5)
    frame.assign(y=y).to_csv("data.csv")
    flags = ["--task", "regress", "--Cs", 1, "--cv", 5, "--kernel", "rbf", "--gamma", "scale"]
    found = json.loads(run(*command.split(), "data.csv", *flags, "--json").stdout)
    error = -found["best_score"] if "best_score" in found else found["table"][0]["cv_error"]
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((encoder, ["town"]), remainder="passthrough")
    folds = KFold(5, shuffle=True, random_state=0)
    scoring = "neg_root_mean_squared_error"
    scores = cross_val_score(
        make_pipeline(steps, SVR(tol=1e-9)), frame, y, cv=folds, scoring=scoring
    )
    assert error == pytest.approx(-scores.mean(), rel=1e-5)


def test_a_column_that_has_the_name_of_an_argument_keeps_it_in_notes_and_errors():
    pd.DataFrame({"cv": MESSY["name"], "tol": MESSY["day"], "y": TWO}).to_csv("data.csv")
    said = run("fit", "data.csv", "-o", "m.svm").stderr
    assert "keys: 1, cv. To use one as a feature, give --keep." in said
    assert "1970 in: tol." in said
    write(TWO, X)
    assert run("predict", "m.svm", "data.csv", status=2).stderr.endswith(": tol.\n")
