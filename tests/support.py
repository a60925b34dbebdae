"""Data and independent references that the tests share."""

import os
import warnings
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.preprocessing import scale

import svm_cvx
from svm_cvx.pipeline.plan import make_plans

LINE = np.array([[0.0], [1], [3], [5]])
OVERLAP = np.array([[0.0], [3], [2], [2]])
SIGNS = np.array([-1, -1, 1, 1])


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
    """Every form and installed solver that is not refused up front."""
    table = svm_cvx.list_solvers()
    for row in table[table["installed"]].itertuples():
        for form in row.forms.split(", "):
            try:
                make_plans(problem._instance, form, row.solver, "auto")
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
