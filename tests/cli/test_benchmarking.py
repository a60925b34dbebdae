"""`svm-cvx benchmark`."""

import json

import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

import svm_cvx
from svm_cvx.cli.main import app
from tests.support import blobs

QUICK = ["--solver", "ipm", "--solver", "libsvm", "--repeats", "1"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = blobs()
    dump_svmlight_file(X, y, "=one.txt")
    pd.DataFrame(X, columns=list("abcd")).assign(label=y).to_csv("two.csv", index=False)


def run(*arguments):
    return CliRunner().invoke(app, ["benchmark", *arguments], catch_exceptions=False)


def test_it_writes_the_table_the_latex_the_profile_and_the_record(tmp_path):
    outputs = ["--csv", "t.csv", "--latex", "t.tex", "--plot", "p.png", "--record", "r.json"]
    result = run("=one.txt", "two.csv", "-C", "2", *QUICK, *outputs)
    assert result.exit_code == 0, result.output
    assert max(map(len, result.stdout.splitlines())) <= 100
    table = pd.read_csv("t.csv")
    assert list(table["problem"].unique()) == ["'=one.txt", "two.csv"]
    optimum = svm_cvx.solve(svm_cvx.SVCProblem(*blobs(), 2)).objective
    assert list(table["primal_objective"]) == pytest.approx([optimum] * 4, rel=1e-5)
    assert r"\toprule" in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert list(json.loads((tmp_path / "r.json").read_text())["problems"]) == [
        "=one.txt",
        "two.csv",
    ]


def test_json_holds_all_three_parts():
    content = json.loads(run("two.csv", *QUICK, "--json").stdout)
    assert [row["solver"] for row in content["table"]] == ["ipm", "libsvm"]
    assert len(content["summary"]) == 2
    assert content["record"]["options"]["repeats"] == 1


def test_two_files_of_one_name_stay_apart(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/two.csv").write_text((tmp_path / "two.csv").read_text())
    content = json.loads(run("two.csv", "other/two.csv", *QUICK, "--json").stdout)
    assert len(content["record"]["problems"]) == 2


@pytest.mark.parametrize("options", [["--csv", "two.csv"], ["--csv", "x.png", "--plot", "x.png"]])
def test_no_file_of_the_command_is_overwritten(options):
    result = run("two.csv", *options)
    assert (result.exit_code, "overwrite" in result.stderr) == (2, True)


def test_a_faulty_file_is_named(tmp_path):
    (tmp_path / "three.csv").write_text("a,label\n1,x\n2,y\n3,z\n")
    result = run("two.csv", "three.csv")
    assert (result.exit_code, "three.csv" in result.stderr) == (2, True)
