"""Claims that go with an answer: a solver's bound, the intercept, the record, an audit."""

import math
import time
from dataclasses import replace

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import SVCProblem, certify, solve
from svm_cvx.model.losses import SquaredHinge
from svm_cvx.solvers import registry, scip
from tests.support import LINE, SIGNS, blobs


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("unit", [1e5, 1e-5])
@pytest.mark.parametrize("seed", range(4))
def test_the_zero_one_optimum_does_not_depend_on_units(seed, unit, tol):
    X, y = blobs(16, 2, seed, distance=1.5)
    optimum = solve(SVCProblem(X, y, 10, loss="zero_one")).objective / unit**2
    proof = solve(SVCProblem(X * unit, y, 10 / unit**2, loss="zero_one"), tol=tol).certificate
    assert proof.dual_objective <= optimum * (1 + 1e-12)
    assert proof.primal_objective == pytest.approx(optimum, rel=tol, abs=0)


def test_a_zero_one_bound_above_a_known_answer_is_dropped(monkeypatch):
    def boasting(*arguments):
        found = scip.run(*arguments)
        return replace(found, bound=1.5 * found.bound)

    monkeypatch.setitem(registry.SOLVERS, "scip", replace(scip.ENTRY, run=boasting))
    problem = SVCProblem(LINE, SIGNS, loss="zero_one")
    with pytest.warns(svm_cvx.UncertifiedWarning):
        assert solve(problem).certificate.dual_objective == 0
    assert not certify(problem, w=[1.2], b=-2.4).holds


class Borrowed(svm_cvx.Loss):
    """The squared hinge, as a loss of the user's own."""

    dual_limit = math.inf
    value, derivative = SquaredHinge.value, SquaredHinge.derivative
    second_derivative, dual = SquaredHinge.second_derivative, SquaredHinge.dual
    dual_expression = SquaredHinge.dual_expression

    def expression(self, margins):
        return cp.square(cp.pos(1 - margins))


@pytest.mark.parametrize(
    "model", [{}, {"C": math.inf}, {"loss": "squared_hinge"}, {"loss": Borrowed()}]
)
@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (lambda b: [], (-11, -5)),
        (lambda b: [b <= -7], (-11, -7)),
        (lambda b: [b == -6], (-6, -6)),
        (lambda b: [cp.square(b) <= 64], (-8, -5)),
    ],
)
def test_the_interval_of_optimal_intercepts(model, limit, expected):
    solution = solve(SVCProblem(LINE, SIGNS, **model, constraints=lambda w, b: [w >= 4, *limit(b)]))
    assert solution.b_interval == pytest.approx(expected, abs=1e-4)
    assert solution.b == pytest.approx(np.mean(expected), abs=1e-4)


@pytest.mark.parametrize("C", [1e-5, 1e-7])
@pytest.mark.parametrize(
    ("container", "options"),
    [
        (np.asarray, {"reduce": True}),
        (np.asarray, {"reduce": False}),
        (np.asarray, {"reduce": True, "polish": False}),
        (np.asarray, {"reduce": False, "solver": "clarabel"}),
        (np.asarray, {"reduce": False, "solver": "cd"}),
        (lambda X: da.from_array(X, (700, 4)), {}),
    ],
)
def test_every_route_takes_the_middle_intercept(container, options, C):
    """Every row is inside the margin, so w = C sum of y x, and b is free until one reaches it."""
    X, y = blobs(2_000)
    X += 3
    scores = X @ (C * y @ X)
    interval = (-1 - scores[y < 0]).max(), (1 - scores[y > 0]).min()
    solution = solve(SVCProblem(container(X), y, C), **options)
    assert solution.b_interval == pytest.approx(interval, abs=1e-5)
    assert solution.b == pytest.approx(np.mean(solution.b_interval), abs=1e-12)
    if options.get("polish", True):
        np.testing.assert_array_equal(solution.predict(X) > 0, scores + np.mean(interval) > 0)


def test_a_stand_in_is_not_credited_to_a_solver():
    def crashes(problem, tol, time_limit):
        time.sleep(time_limit)
        raise RuntimeError("no answer")

    svm_cvx.register_solver("crashes", crashes)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="stand-in"):
        solution = solve(SVCProblem(LINE, SIGNS), solver="crashes", time_limit=0.01)
    assert solution.solver == "stand-in"
    assert [(a.solver, a.status) for a in solution.attempts] == [
        ("crashes", "failed"),
        ("stand-in", "uncertified"),
    ]


def mixed_table():
    X, y = blobs(200)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(town=[f"t{i % 41}" for i in range(200)])
    return frame.mask(np.eye(200, 5, dtype=bool) & (frame.columns == "a")), y


@pytest.mark.parametrize("nested", [False, True])
def test_audit_refuses_a_step_that_transformed_its_training_rows_differently(nested):
    frame, y = mixed_table()
    encoder = TargetEncoder()
    step = make_column_transformer((encoder, ["town"])) if nested else encoder
    pipeline = make_pipeline(step, LogisticRegression()).fit(frame[["town"]], y)
    with pytest.raises(svm_cvx.UnsupportedError, match="fit_transform"):
        svm_cvx.audit(pipeline, frame[["town"]], y)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_audit_takes_ordinary_steps(sparse_threshold):
    frame, y = mixed_table()
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler(), PCA(3)), list("abcd")),
        (OneHotEncoder(), ["town"]),
        sparse_threshold=sparse_threshold,
    )
    pipeline = make_pipeline(columns, "passthrough", LogisticRegression(tol=1e-10, max_iter=999))
    assert svm_cvx.audit(pipeline.fit(frame, y), frame, y).suboptimality < 1e-8


def test_audit_does_not_read_gamma_zero_as_scale():
    X, y = blobs()
    with pytest.raises(svm_cvx.UnsupportedError, match="gamma=0"):
        svm_cvx.audit(SVC(gamma=0.0).fit(X, y), X, y)
    linear = SVC(kernel="linear", gamma=0.0, tol=1e-9).fit(X, y)
    assert svm_cvx.audit(linear, X, y).suboptimality < 1e-5
