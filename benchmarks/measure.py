"""Measuring one cell. This runs in a process of its own."""

import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import cluster
import cvxpy as cp
import datasets
import everyday
import family
import linear
import numpy as np
import peers
import programs
from cells import Cell
from timing import Timer

import svm_cvx

TOL = 1e-6

_GAMMAS = {"a9a": 1 / 123, "magic": 0.1}
_GROUP_SIZE = 5
_GROUP_STRENGTH = 100.0
_PATH = np.geomspace(1e-3, 1e2, 50)
_FIT = """
import svm_cvx
from sklearn.datasets import load_breast_cancer
svm_cvx.CertifiedSVC(kernel="rbf").fit(*load_breast_cancer(return_X_y=True))
"""


def measure(cell: Cell, announce: Callable[[bool], None], quick: bool) -> dict[str, Any]:
    """Return the cell's figures. `announce(True)` starts the clock of the time cap."""
    warnings.simplefilter("ignore")
    if cell.contender == "dask":
        return cluster.measure(*map(int, cell.data.split("-")[1].split("x")))
    timer = Timer(announce, quick=quick)
    if cell.part == "limits":
        return family.with_time_limit(cell, timer)
    if cell.part in ("everyday", "loo", "large", "threads"):
        return everyday.measure(cell, timer)
    if cell.part == "family":
        return family.measure(cell, timer)
    if cell.part == "linear":
        return linear.measure(cell, timer)
    if cell.part == "programs":
        return programs.measure(cell, timer)
    X, y = datasets.load(cell.data)
    model = _arguments(cell, X)

    if cell.part == "forms" or cell.contender == "collapsed-clarabel":
        return _named_solver(cell, partial(svm_cvx.SVCProblem, X, y, **model), timer)
    if cell.contender == "svm_cvx":
        ours = partial(_solve, X, y, model)
        first, solution = timer.once(ours)
        row = {"seconds": timer.median(ours, first)}
        row |= {"status": solution.status, "solver_status": solution.solver_status}
        row |= {"gap": solution.certificate.relative_gap}
        if cell.part == "growth":
            tracemalloc.start()
            ours()
            row |= {"peak_mb": tracemalloc.get_traced_memory()[1] / 1e6, "data_mb": X.nbytes / 1e6}
        if cell.model == "rbf-logistic":  # of the whole process, which Linux counts in KiB
            row |= {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6}
        return row
    if chore := _chore(cell.contender, X, y, model):
        return {"seconds": timer.seconds(chore), "status": "done"}

    # LIBLINEAR penalises an intercept, so it is given the problem without one.
    model |= {"fit_intercept": False} if cell.contender.startswith("liblinear") else {}
    fit = peers.prepare(cell.contender, X, y, model)
    problem = svm_cvx.SVCProblem(X, y, **model)
    optimum = svm_cvx.solve(problem, tol=TOL / 50)
    loosest = 3 if cell.contender in ("libsvm", "intelex") else 1
    for tol in 10.0 ** -np.arange(loosest, 11):
        first, fitted = timer.once(partial(fit, tol))
        gap = peers.objective(fitted, problem, optimum) / optimum.objective - 1
        if gap <= TOL:
            seconds = timer.median(partial(fit, tol), first)
            return {"seconds": seconds, "status": "reached", "gap": gap, "peer_tol": tol}
        if cell.contender == "textbook":
            break
    return {"status": "never reached", "gap": gap}


def _arguments(cell: Cell, X: Any) -> dict[str, Any]:
    if cell.model == "constrained":
        group = X[:, 10] + X[:, 11] > 0
        covariance = (group - group.mean()) @ X / len(X)
        return {
            "C": cell.C,
            "constraints": lambda w, b: {
                "fair above": covariance @ w <= 0.01,
                "fair below": covariance @ w >= -0.01,
                "signs": w[:10] <= 0,
            },
        }
    gamma = _GAMMAS.get(cell.data, 1 / X.shape[1])
    known: dict[str, dict[str, Any]] = {
        "no-intercept": {"fit_intercept": False},
        "rbf": {"kernel": "rbf", "gamma": gamma},
        "rbf-logistic": {"kernel": "rbf", "gamma": gamma, "loss": "logistic"},
        "quadratic": {"kernel": "poly", "gamma": gamma, "degree": 2, "coef0": 1.0},
        "group-lasso": {"penalty": _group_lasso},
        "l1-hinge": {"l1_ratio": 1.0},
        "l1-logistic": {"l1_ratio": 1.0, "loss": "logistic", "fit_intercept": False},
        "l1-squared_hinge": {"l1_ratio": 1.0, "loss": "squared_hinge", "fit_intercept": False},
    }
    return {"C": cell.C, **known.get(cell.model, {"loss": cell.model})}


def _group_lasso(w: Any, b: Any) -> Any:
    groups = (w[start : start + _GROUP_SIZE] for start in range(0, w.size, _GROUP_SIZE))
    return _GROUP_STRENGTH * sum(map(cp.norm, groups))


def _solve(X: Any, y: Any, model: dict[str, Any]) -> svm_cvx.Solution:
    return svm_cvx.solve(svm_cvx.SVCProblem(X, y, **model), tol=TOL)


def _named_solver(cell: Cell, state: Callable[[], Any], timer: Timer) -> dict[str, Any]:
    """Time one form on one solver with `svm_cvx.benchmark`, and add up all the steps."""
    options: dict[str, Any] = {"forms": "primal", "solvers": "clarabel", "reduce": True}
    if cell.part == "forms":
        form, solver = cell.contender.split("/")
        options = {"forms": form, "solvers": solver, "time_limit": 5, "repeats": 1}
    _, study = timer.once(partial(svm_cvx.benchmark, {cell.data: state()}, tol=TOL, **options))
    row = study.table.loc[0]
    steps = row[["build_seconds", "seconds", "certificate_seconds"]].sum()
    return {
        "seconds": timer.seconds(state) + steps,
        "status": row["status"],
        "solver_status": row["solver_status"],
        "gap": row["relative_gap"],
    }


def _chore(name: str, X: Any, y: Any, model: dict[str, Any]) -> Callable[[], Any] | None:
    if name.startswith("import-"):
        code = "from svm_cvx import solve" if name == "import-svm_cvx" else "import cvxpy"
        return partial(subprocess.check_call, [sys.executable, "-c", code])
    w, problem = np.ones(X.shape[1]), svm_cvx.SVCProblem(X, y)
    return {
        "X@w": lambda: X @ w,
        "warm-path": lambda: svm_cvx.regularization_path(problem, _PATH),
        "cold-path": lambda: [svm_cvx.solve(problem.replace(C=C)) for C in _PATH],
        "first-fit": _fit_with_nothing_compiled,
        "later-fit": partial(subprocess.check_call, [sys.executable, "-c", _FIT]),
    }.get(name)


def _fit_with_nothing_compiled() -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.check_call([sys.executable, "-c", _FIT], env=environment)
