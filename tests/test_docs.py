"""Every example in the docs and docstrings runs, and the generated pages are current."""

import doctest
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

import svm_cvx
from svm_cvx.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_page_examples(page):
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"^\$ svm-cvx (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(app, shlex.split(command, comments=True))
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "name", [n for n in svm_cvx.__all__ if not n.endswith(("Error", "Warning"))]
)
def test_docstring_examples(name):
    names = {"svm_cvx": svm_cvx, "np": np, "Path": Path}
    test = doctest.DocTestParser().get_doctest(getattr(svm_cvx, name).__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run python docs/generate.py"


def test_links_lead_somewhere():
    links = [
        p.parent / link for p in PAGES for link in re.findall(r"\]\(([\w./-]+)[#)]", p.read_text())
    ]
    assert links
    assert not [link for link in links if not link.exists()]
