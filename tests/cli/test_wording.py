"""The command speaks of flags, and Python of arguments."""

import ast
import pickle
import re
from pathlib import Path

import pytest
import typer

import svm_cvx
from svm_cvx.cli import wording
from svm_cvx.cli.main import app
from svm_cvx.errors import MARKED
from tests.command import run

PACKAGE = Path(svm_cvx.__file__).parent


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("x,y\n0,a\n1,b\n3,a\n4,b\n")
    Path("tol=1 cv.csv").write_text("x,tol,y\n0,1,a\n1,,b\n")


def library_texts():
    paths = [path for path in PACKAGE.rglob("*.py") if "cli" not in path.relative_to(PACKAGE).parts]
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and node not in docstrings:
                yield node.value


def test_no_message_of_the_library_names_a_flag():
    assert [text for text in library_texts() if re.search(r"--[A-Za-z]|svm-cvx ", text)] == []


def test_the_command_has_words_for_each_mark_and_for_no_other_remedy():
    marks = {mark for text in library_texts() for mark in MARKED.findall(text)}
    assert [mark for mark in marks if wording.in_flags(f"⟦{mark}⟧") == mark] == ["(.*?)"]
    assert wording._REMEDIES.keys() <= marks


def test_python_shows_no_mark_and_a_workers_error_keeps_them():
    with pytest.raises(svm_cvx.InvalidProblemError, match=r"^l1_ratio must be") as caught:
        svm_cvx.SVCProblem([[0], [1]], [0, 1], l1_ratio=2)
    assert "⟦" not in repr(caught.value)
    assert wording.in_flags(pickle.loads(pickle.dumps(caught.value))).startswith("--l1-ratio must")

    Path("keys.csv").write_text("id,x,y\n" + "".join(f"{i},{i % 3},{i % 2}\n" for i in range(30)))
    [note] = svm_cvx.read_data("keys.csv").notes
    assert note.endswith("give the argument keep.")
    assert wording.in_flags(note).endswith("give --keep.")


def test_each_flag_that_a_message_can_name_exists():
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    assert set(wording._FLAGS.values()) <= flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--C -1", "Error: --C must be"),
        ("--C inf", "(--C inf)"),
        ("--l1-ratio 2", "Error: --l1-ratio must be"),
        ("--time-limit 0", "Error: --time-limit must be"),
        ("--missing mean", 'Error: --missing must be "error", "drop" or "impute"'),
        ("--drop z", "--drop names 'z'"),
        ("--solver libsvm --no-intercept", "a problem with --no-intercept"),
        ("--kernel rbf --l1-ratio 1", "Use --kernel linear"),
    ],
)
def test_an_error_names_the_flag(flags, message):
    assert message in run("fit", "data.csv", "-o", "m", *flags.split(), status=2).stderr


def test_the_users_own_words_stay_as_they_are():
    said = run("compare", "tol=1 cv.csv", status=2).stderr
    assert said.startswith("Error: Cannot read tol=1 cv.csv: row 2, column 'tol' is missing.")
    assert "--missing drop, fill them in with --missing impute" in said
    assert "one of: x, tol, y." in run("compare", "tol=1 cv.csv", "--drop", "z", status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("path --kernel rbf --gamma 0.5 --gamma 2", "`svm-cvx tune --gammas`"),
        ("compare -C 1 --C=2", "--C takes one value"),
        ("fit data.csv -o m --intercept --no-intercept", "--intercept takes one value"),
    ],
)
def test_an_option_with_two_values_is_refused(line, message):
    assert message in run(*line.split(), status=2).stderr


def test_an_option_may_repeat_its_value():
    assert "certified" in run("path", "data.csv", "--Cs", 1, "--Cs", 1, "--standardize").stdout
