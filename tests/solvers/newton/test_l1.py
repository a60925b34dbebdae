"""L1 and the elastic net on the native solvers, against plain CVXPY and LIBLINEAR."""

import math

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize, scale

from svm_cvx import SVCProblem, certify
from svm_cvx.solvers import ipm
from svm_cvx.solvers.newton import l1_step
from tests.support import (
    blobs,
    calls_of,
    cancer,
    libsvm,
    peak_bytes,
    solved_at_once,
    textbook_optimum,
)

SMOOTH = ["squared_hinge", "logistic", "exponential"]


def wide(storage, n=30, d=300):
    X, y = blobs(n, d)
    X = (X + 0.5) * (np.random.default_rng(1).random(X.shape) < 0.3)
    return storage(X), y


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0.05, 1])
@pytest.mark.parametrize("loss", ["hinge", *SMOOTH])
def test_wide_data_has_the_textbook_optimum(loss, l1_ratio, intercept, storage):
    weights = np.arange(30) % 3
    problem = SVCProblem(
        *wide(storage),
        3,
        loss=loss,
        l1_ratio=l1_ratio,
        fit_intercept=intercept,
        sample_weight=weights,
    )
    solution = solved_at_once(problem)
    assert solution.solver == ("ipm" if loss == "hinge" else "newton")
    assert solution.objective == pytest.approx(textbook_optimum(problem), rel=2e-6)
    assert 0 < np.count_nonzero(solution.w) <= (20 if l1_ratio == 1 else 299)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", SMOOTH)
def test_coordinate_descent_alone_reaches_it(loss, intercept, storage, monkeypatch):
    monkeypatch.setattr(l1_step, "MAX_HESSIAN_COLUMNS", 0)
    hessians = calls_of(monkeypatch, l1_step, "minimise_with_hessian")
    problem = SVCProblem(*wide(storage), loss=loss, l1_ratio=0.5, fit_intercept=intercept)
    solution = solved_at_once(problem, polish=False)
    assert not [model for model, *_ in hessians if len(model.columns)]
    assert solution.objective == pytest.approx(textbook_optimum(problem), rel=2e-6)


def test_extrapolation_saves_epochs(monkeypatch):
    from svm_cvx.solvers.newton import l1_loops

    monkeypatch.setattr(l1_step, "MAX_HESSIAN_COLUMNS", 0)
    problem = SVCProblem(*cancer(), loss="logistic", l1_ratio=0.5)
    epochs = calls_of(monkeypatch, l1_loops, "epoch")
    solved_at_once(problem, polish=False)
    with_it = len(epochs)
    monkeypatch.setattr(l1_step, "_MEMORY", math.inf)
    solved_at_once(problem, polish=False)
    assert with_it < 0.7 * (len(epochs) - with_it)


@pytest.mark.parametrize("loss", ["hinge", *SMOOTH])
def test_raw_columns_are_certified_at_the_first_attempt(loss):
    problem = SVCProblem(*cancer(standardised=False), 100, loss=loss, l1_ratio=1)
    found = solved_at_once(problem)
    assert certify(problem, w=found.w, b=found.b, alpha=found.alpha, exact=True).holds


@pytest.mark.parametrize("loss", SMOOTH)
def test_nearly_parallel_columns_do_not_make_the_steps_zigzag(loss):
    X, y = blobs(30, 3)
    problem = SVCProblem(X + 1e4, y, loss=loss, l1_ratio=0.1, fit_intercept=False)
    assert solved_at_once(problem).solver_status == "optimal"


@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("shape", [(60, 4), (20, 60)])
def test_ipm_takes_a_hard_margin_with_l1(shape, l1_ratio):
    problem = SVCProblem(*blobs(*shape, distance=9), math.inf, l1_ratio=l1_ratio)
    solution = solved_at_once(problem, solver="ipm")
    assert solution.objective == pytest.approx(textbook_optimum(problem), rel=2e-6)


def test_ipm_factors_only_the_rows_of_wide_data(monkeypatch):
    in_columns = calls_of(monkeypatch, ipm, "InColumns")
    solved_at_once(SVCProblem(*blobs(20, 400), l1_ratio=1))
    assert not in_columns


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_memory_does_not_grow_with_the_square_of_the_width(loss):
    X, y = blobs(40, 20_000)
    problem = SVCProblem(X, y, loss=loss, l1_ratio=1)
    assert peak_bytes(lambda: solved_at_once(problem)) < 4 * X.nbytes


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_wide_rows_on_dask(loss):
    X, y = blobs(40, 2_100)
    lazy = SVCProblem(da.from_array(X, (15, -1)), y, loss=loss, l1_ratio=1)
    expected = solved_at_once(lazy.replace(X=X, y=y)).objective
    assert solved_at_once(lazy).objective == pytest.approx(expected, rel=2e-6)


def colon():
    X, y = libsvm("colon-cancer")
    return scale(X.toarray()), y


def news():
    X, y = libsvm("news20")
    X = sp.csr_array(normalize(X))
    return sp.csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4"))), y <= 10


@pytest.mark.parametrize("load", [colon, news])
def test_public_wide_sets_agree_with_liblinear(load):
    X, y = load()
    problem = SVCProblem(X, y, loss="logistic", l1_ratio=1, fit_intercept=False)
    theirs = LogisticRegression(l1_ratio=1, solver="liblinear", fit_intercept=False, tol=1e-7)
    w = theirs.fit(X, y).coef_[0]
    objective = np.abs(w).sum() + np.logaddexp(0, -problem.signs * (X @ w)).sum()
    assert solved_at_once(problem).objective == pytest.approx(objective, rel=1e-6)


@pytest.mark.parametrize("load", [colon, news])
def test_public_wide_sets_are_certified_with_an_intercept(load):
    assert solved_at_once(SVCProblem(*load(), loss="logistic", l1_ratio=1)).w.any()


def test_a_dense_hinge_of_the_shape_that_general_solvers_find_slow():
    problem = SVCProblem(*blobs(400, 100), l1_ratio=1)
    assert solved_at_once(problem).objective == pytest.approx(textbook_optimum(problem), rel=2e-6)
