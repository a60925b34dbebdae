"""What a command imports, and what compiling costs. Each check needs a process of its own."""

import os
import subprocess
import sys

import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

from svm_cvx.cli.main import app

# A compilation is made to take an hour by the clock beneath ours.
FIRST_FIT = """
import sys, time
from numba.core import event
import svm_cvx

hours, real = [], time.perf_counter
time.perf_counter = lambda: real() + 3600 * len(hours)

class Slow(event.Listener):
    def on_start(self, _): hours.append(1)
    def on_end(self, _): pass

event.register("numba:compile", Slow())
sys.stderr.isatty = lambda: sys.argv[1] == "terminal"
problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 1, 0, 1])
solution = svm_cvx.solve(problem, solver="cd", time_limit=1800)
print(bool(hours), solution.solver_status, solution.seconds + solution.attempts[0].seconds < 1800)
"""


def packages_imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "svm_cvx", *map(str, arguments)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    return {line.split("|")[-1].strip().split(".")[0] for line in lines}


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["tune", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    imported = packages_imported(*arguments)
    assert "typer" in imported
    assert not imported & {"scipy", "pandas", "sklearn", "cvxpy", "numba", "matplotlib", "pyarrow"}


@pytest.mark.parametrize(("kernel", "columns"), [("linear", 40), ("rbf", 40), ("rbf", 2_000)])
def test_predict_needs_neither_cvxpy_nor_numba(kernel, columns, tmp_path):
    rows, model = str(tmp_path / "rows.txt"), str(tmp_path / "model.svm")
    X = sp.random_array((2_500, columns), density=4 / columns, rng=0, format="csr")
    dump_svmlight_file(X, [0, 1] * 1_250, rows)
    assert not CliRunner().invoke(app, ["fit", rows, "--kernel", kernel, "-o", model]).exit_code
    imported = packages_imported("predict", model, rows)
    assert "sklearn" in imported
    assert not imported & {"cvxpy", "numba"}


def test_compiling_is_announced_on_a_terminal_happens_once_and_is_not_timed(tmp_path):
    def fit(stderr, cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        command = [sys.executable, "-c", FIRST_FIT, stderr]
        done = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
        return done.stdout.strip(), done.stderr.count("compiling")

    assert fit("terminal", "first") == ("True optimal True", 1)
    assert fit("terminal", "first") == ("False optimal True", 0)
    assert fit("pipe", "second") == ("True optimal True", 0)
