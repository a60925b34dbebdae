"""Data and independent references that the tests share."""

import os
import tracemalloc
import warnings
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.preprocessing import scale

import svm_cvx
from svm_cvx.solvers.entry import NoPointError
from svm_cvx.solvers.registry import SOLVERS
from svm_cvx.solving.plan import make_plans

LINE = np.array([[0.0], [1], [3], [5]])
OVERLAP = np.array([[0.0], [3], [2], [2]])
PEERS = ("libsvm", "liblinear")
SIGNS = np.array([-1, -1, 1, 1])


MODELS = {
    "hinge": {},
    "no intercept": {"fit_intercept": False},
    "hard margin": {"C": float("inf")},
    "squared hinge": {"loss": "squared_hinge"},
    "logistic": {"loss": "logistic"},
    "0/1 loss": {"loss": "zero_one"},
    "kernel": {"kernel": "rbf"},
    "L1": {"l1_ratio": 1},
    "elastic net": {"l1_ratio": 0.5},
    "constraints": {"constraints": lambda w, b: {"sign": w >= 0, "margin": b <= 9}},
}


def data_file(name):
    if "SVM_CVX_DATA" not in os.environ:
        pytest.skip("SVM_CVX_DATA does not point at the public data sets")
    return Path(os.environ["SVM_CVX_DATA"]) / name


@cache
def libsvm(name):
    return load_svmlight_file(data_file(f"libsvm/{name}.gz"))


def cancer(standardised=True):
    X, y = load_breast_cancer(return_X_y=True)
    return scale(X) if standardised else X, y


def blobs(n=60, d=4, seed=0, distance=2.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % 2) * 2 - 1
    return rng.normal(size=(n, d)) + y[:, None] * distance / 2 / np.sqrt(d), y


def pairs(problem):
    """Every form and installed solver that is not refused up front. The peers have own tests."""
    table = svm_cvx.list_solvers()
    for row in table[table["installed"] & ~table["solver"].isin(PEERS)].itertuples():
        for form in row.forms.split(", "):
            try:
                make_plans(problem._program, form, row.solver, "auto")
            except svm_cvx.UnsupportedError:
                continue
            yield form, row.solver


def attempt(problem, **options):
    """Solve without the warning; None if no point came back."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", svm_cvx.UncertifiedWarning)
        try:
            return svm_cvx.solve(problem, **options)
        except svm_cvx.SolverFailedError:
            return None


def exact_bounds(problem, w, b, alpha):
    """The hinge's dual and primal objectives in rational arithmetic, with alpha made feasible."""
    exact = np.vectorize(Fraction, otypes=[object])
    X, y, costs = exact(problem.X), exact(problem.signs), exact(problem.costs)
    w, alpha = exact(w), np.minimum(np.maximum(exact(alpha), 0), costs)
    primal = w @ w / 2 + costs @ np.maximum(1 - y * (X @ w + Fraction(b)), 0)
    positive, negative = alpha[y > 0].sum(), alpha[y < 0].sum()
    if problem.fit_intercept and positive != negative:
        heavier = y > 0 if positive > negative else y < 0
        alpha[heavier] *= Fraction(min(positive, negative)) / max(positive, negative)
    v = (alpha * y) @ X
    return max(alpha.sum() - v @ v / 2, 0), primal


_LOSSES = {
    "hinge": lambda margins: cp.pos(1 - margins),
    "squared_hinge": lambda margins: cp.square(cp.pos(1 - margins)),
    "logistic": lambda margins: cp.logistic(-margins),
    "exponential": lambda margins: cp.exp(-margins),
}


def textbook_optimum(problem, features=None):
    """The optimum by plain CVXPY, on the problem's X or on these features."""
    X = problem.X if features is None else features
    w, b = cp.Variable(X.shape[1]), cp.Variable() if problem.fit_intercept else 0.0
    margins = sp.diags_array(problem.signs) @ X @ w + problem.signs * b
    objective = (1 - problem.l1_ratio) / 2 * cp.sum_squares(w) + problem.l1_ratio * cp.norm1(w)
    if problem.penalty:
        objective += problem.penalty(w, b)
    constraints = problem.constraints(w, b) if problem.constraints else []
    constraints = list(constraints.values() if isinstance(constraints, dict) else constraints)
    if np.isinf(problem.C):
        constraints.append(margins >= 1)
    else:
        objective += problem.costs @ _LOSSES[problem.loss](margins)
    return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")


def fails(*_):
    raise NoPointError("failed")


def replace_solvers(run):
    """Make every registered solver do this instead, until the test ends."""
    SOLVERS.update({name: replace(entry, run=run) for name, entry in SOLVERS.items()})


def solved_at_once(problem, **options):
    """Solve, and require that the first attempt was certified, so that no fallback hides it."""
    solution = svm_cvx.solve(problem, **options)
    assert [attempt.status for attempt in solution.attempts] == ["certified"]
    return solution


def calls_of(monkeypatch, holder, name):
    """Return a list that gets the positional arguments of each call."""
    calls, original = [], getattr(holder, name)

    def recorded(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(holder, name, recorded)
    return calls


def peak_bytes(work):
    """Run `work` once to compile it, and return the peak memory of a second run."""
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
