"""Every example prints what the docs show, and the generated pages are current."""

import doctest
import gzip
import importlib
import inspect
import re
import runpy
import shlex
from operator import attrgetter
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

import svm_cvx
from svm_cvx.cli.main import app
from tests.support import data_file

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of code, and the block of its output if one follows.
EXAMPLE = re.compile(
    r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)
COMMAND = re.compile(r"^\$ svm-cvx (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
ALLOWANCES = [
    "certificate.rounding",
    "certificate.conic.rounding",
    "certificate.constrained.allowances",
    "kernels.rounding",
]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def assert_prints(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_page_examples(page, capsys):
    names = {}
    for language, code, shown in EXAMPLE.findall(page.read_text()):
        if language == "python":
            assert "assert " not in code, "an example shows its result by printing it"
            exec(code, names)
            assert_prints(shown, capsys.readouterr().out)
        for command, shown in COMMAND.findall(code):
            result = CliRunner().invoke(app, shlex.split(command))
            assert result.exit_code == 0, result.output
            assert_prints(shown, result.stderr + result.stdout)  # notes come before results


def test_the_gene_lists_are_those_of_the_page(capsys):
    page = (ROOT / "docs/what-the-proof-buys.md").read_text()
    code, shown = re.search(r"```py\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL).groups()
    Path("colon-cancer").write_bytes(
        gzip.decompress(data_file("libsvm/colon-cancer.gz").read_bytes())
    )
    exec(code, {})
    assert_prints(shown, capsys.readouterr().out)


def test_the_models_of_the_page_match_plain_cvxpy():
    names = {}
    for _, code, _ in EXAMPLE.findall((ROOT / "docs/own-model.md").read_text()):
        exec(code, names)
    X, signs = names["X"], names["y"]
    w, b = cp.Variable(30), cp.Variable()
    margins = cp.multiply(signs, X @ w + b)
    hinge = cp.sum(cp.pos(1 - margins))
    distances = np.linalg.norm(X[:, None] - X, axis=2) + np.diag(np.full(len(X), np.inf))
    covariance = np.cov(X.T, X[:, 1] > 0, bias=True)[-1, :-1]
    by_hand = {
        "lasso": hinge + 30 * sum(cp.norm(w[[j, j + 10, j + 20]]) for j in range(10)),
        "capped": hinge + 20 * cp.norm_inf(w),
        "smooth": hinge + 0.1 * cp.sum_squares((X - X[distances.argmin(axis=1)]) @ w),
        "fair": hinge + 1e4 * cp.pos(cp.abs(covariance @ w) - 0.1),
        "robust": cp.sum(cp.pos(1 - margins + 0.2 * cp.norm(w))),
    }
    for name, rest in by_hand.items():
        optimum = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + rest)).solve("CLARABEL")
        assert names[name].objective == pytest.approx(optimum, rel=1e-6), name
        assert names[name].w == pytest.approx(w.value, abs=1e-3), name


@pytest.mark.parametrize(
    "name",
    [n for n in svm_cvx.__all__ if not n.endswith(("Error", "Warning"))]
    + [f"svm.{name}" for name in svm_cvx.svm.__all__],
)
def test_docstring_examples(name):
    names = {"svm_cvx": svm_cvx, "np": np, "Path": Path}
    test = doctest.DocTestParser().get_doctest(
        attrgetter(name)(svm_cvx).__doc__, names, name, None, 0
    )
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run python docs/generate.py"


def test_the_reference_lists_every_method():
    reference = (ROOT / "docs/api.md").read_text()
    classes = {name: getattr(svm_cvx, name) for name in svm_cvx.__all__ if name[0].isupper()}
    methods = [
        [owner, name]
        for owner, cls in classes.items()
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith(("_", "onnx_")) and method.__module__.startswith("svm_cvx")
    ]
    assert ["Declaration", "to_latex"] in methods
    for owner, method in methods:
        assert f"| `{method}(" in reference.split(f"## {owner}\n")[1].split("\n## ")[0]


def test_each_allowance_for_rounding_has_its_derivation():
    functions = {
        name
        for module in (importlib.import_module(f"svm_cvx.{name}") for name in ALLOWANCES)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
    }
    page = (ROOT / "docs/rounding.md").read_text()
    assert set(re.findall(r"^### `(\w+)`", page, re.MULTILINE)) == functions


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert not [n for n in named if not (ROOT / "svm_cvx" / n).exists() and not (ROOT / n).exists()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert links
    assert not [file for file, _ in links if not file.exists()]
    assert not [(file, anchor) for file, anchor in links if anchor and anchor not in anchors(file)]
