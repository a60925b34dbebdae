import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import svm_cvx
from svm_cvx.cli import output
from svm_cvx.runtime.parallel import counted
from tests.command import run
from tests.support import data_file, libsvm


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)


def test_tune_finds_what_a_plain_search_finds_and_saves_a_proof():
    options = ["--Cs", "0.1,10", "--gammas", "0.01,1", "--cv", 3, "--seed", 4, "--json"]
    options += ["--scoring", "f1_macro", "--kernel", "rbf", "--standardize", "--plot", "grid.png"]
    found = json.loads(run("tune", "wine.csv", "-o", "wine.svm", *options).stdout)
    X, y = load_wine(return_X_y=True)
    folds = StratifiedKFold(3, shuffle=True, random_state=4)
    grid = {"svc__C": [0.1, 10], "svc__gamma": [0.01, 1]}
    pipeline = make_pipeline(StandardScaler(), SVC(tol=1e-9))
    plain = GridSearchCV(pipeline, grid, cv=folds, scoring="f1_macro").fit(X, y)
    best = {name.removeprefix("svc__"): value for name, value in plain.best_params_.items()}
    scores = pd.DataFrame(found["cells"])["score"]
    np.testing.assert_allclose(scores, plain.cv_results_["mean_test_score"])
    assert found["best_params"] == best
    assert svm_cvx.load_model("wine.svm")[-1].get_params().items() >= best.items()
    assert Path("grid.png").read_bytes().startswith(b"\x89PNG")
    run("verify", "wine.svm", "wine.csv")


def test_leave_one_out():
    pd.read_csv("wine.csv")[::9].to_csv("few.csv", index=False)
    assert "over 20 folds" in run("tune", "few.csv", "-o", "m.svm", "--Cs", 1, "--cv", "loo").stdout


def test_the_example_of_the_practical_guide():
    options = ["--kernel", "rbf", "--standardize", "-o", "guide.svm"]
    run("tune", data_file("libsvm/svmguide1.gz"), *options)
    printed = run("predict", "guide.svm", data_file("libsvm/svmguide1.t.gz")).stdout
    predicted = [float(line.split(",")[1]) for line in printed.splitlines()[1:]]
    assert (libsvm("svmguide1.t")[1] == predicted).mean() > 0.965


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--Cs", ""], "--Cs"),
        (["--gammas", "1"], "has no gamma"),
        (["--cv", 179], "number of rows"),
        (["--cv", "half"], "--cv needs"),
        (["--cv", "loo", "--seed", 3], "--seed"),
        (["--scoring", "best"], "Unknown scoring"),
        (["--kernel", "rbf", "--gamma", 1, "--gammas", "1,2"], "Give one"),
        (["--plot", "wine.csv"], "wine.csv"),
    ],
)
def test_a_bad_search_is_one_line_and_writes_nothing(options, message):
    result = run("tune", "wine.csv", "-o", "wine.svm", *options, status=2)
    assert message in result.stderr.splitlines()[-1]
    assert not Path("wine.svm").exists()


def test_the_path_takes_a_scorer_and_a_seed():
    table = pd.read_csv("wine.csv").query("target > 0")
    table.to_csv("two.csv", index=False)
    options = ["--Cs", "0.001,1", "--cv", 3, "--scoring", "roc_auc", "--seed", 1, "--json"]
    found = pd.DataFrame(json.loads(run("path", "two.csv", *options).stdout)["table"])
    problem = svm_cvx.SVCProblem(table.drop(columns="target"), table["target"])
    path = svm_cvx.regularization_path(problem, [0.001, 1], 3, scoring="roc_auc", random_state=1)
    np.testing.assert_allclose(found["cv_score"], path.table["cv_score"])


def test_piped_progress_is_an_occasional_line(monkeypatch, capsys):
    seconds = [0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    with output.working("Searching"):
        for _ in counted(range(200), 200):
            seconds[0] += 1
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Searching: 3 of 200 after 2 s."
    assert [int(line.split()[-2]) for line in lines] == [2, 4, 8, 16, 32, 64, 124, 184]
