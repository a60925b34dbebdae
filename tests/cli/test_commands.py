import importlib.metadata
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale
from typer.testing import CliRunner

import svm_cvx
from svm_cvx.cli.main import app
from tests.command import run
from tests.support import blobs, data_file


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = blobs(40, 2)
    labels = pd.Series(y).map({-1: "=1+1", 1: "[red]x\x1b[2J"})
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": labels}).to_csv("two.csv", index=False)


def test_the_demonstration_fits_100_columns_and_ends_in_a_verdict():
    lines = run("compare").stdout.splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[-1].startswith("All three forms agree: the optimum is 26.52545")


@pytest.mark.parametrize(
    "command", ["compare", "fit", "tune", "predict", "verify", "audit", "path", "solvers"]
)
def test_each_command_has_help(command):
    assert command in run("--help").stdout
    assert "--json" in run(command, "--help").stdout


def test_compare_options_and_json():
    arguments = ["--C", 0.1, "--form", "dual", "--solver", "scs", "--solver", "osqp", "--json"]
    result = json.loads(run("compare", "two.csv", *arguments).stdout)
    assert [(row["form"], row["solver"]) for row in result["table"]] == [
        ("dual", "scs"),
        ("dual", "osqp"),
    ]
    assert result["agree"]
    assert "C=0.1" in result["problem"]
    for impossible in (["--tol", 1e-16], ["--time-limit", 1e-9]):
        assert (
            "No agreement" in run("compare", "--solver", "clarabel", *impossible, status=1).stdout
        )


def test_a9a_agrees_on_the_fast_path():
    result = json.loads(run("compare", data_file("libsvm/a9a.gz"), "--json").stdout)
    assert max(row["rows"] for row in result["table"]) < 3_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare nowhere.txt", "No such file"),
        ("compare --C -1", "C must be"),
        ("compare --solver nope", "Unknown solver"),
        ("compare --label y", "needs a FILE"),
        ("compare two.csv --C inf", "cannot be separated"),
        ("compare two.csv --gamma 2", "does not apply"),
        ("compare two.csv --plot x.doc", "--plot needs"),
        ("fit two.csv -o two.csv", "overwrite"),
        ("fit two.csv -o absent/model.svm", "folder that exists"),
        ("predict two.csv two.csv", "not an svm_cvx model"),
        ("path two.csv --Cs 1:2", "FIRST:LAST:COUNT"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    assert message in run(*arguments.split(), status=2).stderr.splitlines()[-1]


def test_solvers_lists_the_registry():
    assert re.search(r"osqp .* hinge, squared_hinge", run("solvers").stdout)
    assert {"ipm", "clarabel"} < {
        row["solver"] for row in json.loads(run("solvers", "--json").stdout)
    }


def test_labels_stay_text_and_pictures_are_drawn(tmp_path):
    fitted = run("fit", "two.csv", "-o", "model.svm", "--kernel", "rbf", "--plot", "fit.png").stdout
    assert "[red]x\\x1b[2J" in fitted
    assert "'=1+1" in run("predict", "model.svm", "two.csv").stdout
    assert (
        "=1+1" in json.loads(run("predict", "model.svm", "two.csv", "--json").stdout)["predictions"]
    )
    assert (
        "best C"
        in run("path", "two.csv", "--cv", 3, "--Cs", "0.1:10:3", "--plot", "path.svg").stdout
    )
    run("compare", "two.csv", "--solver", "piqp", "--plot", "compare.pdf")
    assert all(
        (tmp_path / name).stat().st_size > 5_000 for name in ("fit.png", "path.svg", "compare.pdf")
    )


def test_verify_fails_on_other_data():
    run("fit", "two.csv", "-o", "model.svm")
    table = pd.read_csv("two.csv")
    table.assign(a=table["a"] * 1.1).to_csv("moved.csv", index=False)
    assert "NOT certified" in run("verify", "model.svm", "moved.csv", status=1).stdout
    table[1:].to_csv("short.csv", index=False)
    run("verify", "model.svm", "short.csv", status=2)


@pytest.mark.parametrize(
    ("name", "columns", "layout", "rows", "accuracy"),
    [
        ("Skin_NonSkin.txt", "", "", 245_057, 0.92),
        ("bank.csv", "", "", 4_521, 0.88),
        ("banknote_authentication.csv", "", "", 1_372, 0.98),
        ("breast-cancer-wisconsin.data", "--drop 1", "--missing drop", 683, 0.96),
        ("esl_mixture.csv", "", "", 200, 0.7),
        ("magic04.data", "", "", 19_020, 0.78),
        ("penguins.csv", "--label species", "--missing drop", 333, 0.99),
        ("winequality-red.csv", "", "", 1_599, 0.55),
        ("wisc_bc_data.csv", "--label diagnosis --drop id", "", 569, 0.98),
    ],
)
def test_public_tables_through_fit_verify_and_predict(name, columns, layout, rows, accuracy):
    file = data_file(f"csv/{name}.gz")
    fitted = run("fit", file, "-o", "model.svm", "--standardize", *columns.split(), *layout.split())
    assert ("One-hot" in fitted.stderr) == (name in ("bank.csv", "penguins.csv"))
    run("verify", "model.svm", file, *layout.split())
    result = json.loads(run("predict", "model.svm", file, "--json", *layout.split()).stdout)
    assert len(result["predictions"]) == rows
    assert result["accuracy"] > accuracy


def test_a1a_with_its_wider_test_file():
    train, test = data_file("libsvm/a1a.gz"), data_file("libsvm/a1a.t.gz")
    run("fit", train, "-o", "model.svm", "--kernel", "rbf", "--gamma", "auto")
    run("verify", "model.svm", train)
    result = run("predict", "model.svm", test)
    assert len(pd.read_csv(io.StringIO(result.stdout))) == 30_956
    assert "25,875 of 30,956" in result.stderr


def test_the_version_is_the_installed_one():
    assert svm_cvx.__version__ == importlib.metadata.version("svm_cvx")
    assert run("--version").stdout == f"svm-cvx {svm_cvx.__version__}\n"


def test_a_standardised_one_hot_table_is_certified_at_once_and_exactly():
    file = data_file("csv/adult-train.csv.gz")
    run("fit", file, "--missing", "drop", "--standardize", "-o", "adult.svm")
    (attempt,) = svm_cvx.load_model("adult.svm")[-1].solutions_[0].attempts
    assert attempt.status == "certified"
    assert attempt.rows < 3_000
    result = json.loads(
        run("verify", "adult.svm", file, "--missing=drop", "--exact", "--json").stdout
    )
    assert result["exact"]
    table = pd.read_csv(file, header=None, skipinitialspace=True, na_values="?").dropna()
    y = table.pop(14)
    X = np.hstack(
        [
            scale(table.select_dtypes("number")),
            pd.get_dummies(table.select_dtypes(exclude="number")),
        ]
    )
    optimum = svm_cvx.solve(svm_cvx.SVCProblem(X, y)).objective
    assert result["table"][0]["primal_objective"] == pytest.approx(optimum, abs=2e-4)


def test_a_table_whose_one_hot_columns_are_standardised_too_is_certified_at_once():
    data = svm_cvx.read_data(data_file("csv/adult-train.csv.gz"), missing="drop")
    solution = svm_cvx.solve(svm_cvx.SVCProblem(scale(data.X), data.y))
    assert [attempt.status for attempt in solution.attempts] == ["certified"]
    assert solution.objective == pytest.approx(10508.6406, abs=2e-4)


@pytest.mark.parametrize("line", ["fit", "fit data.csv", "predict m.svm", "export m.svm"])
def test_a_missing_argument_is_named(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 2
    assert "Missing" in result.output
