"""LIBSVM and LIBLINEAR as entries. The conformance suite says which models each takes."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import SVCProblem, UnsupportedError, compare, solve
from svm_cvx.runtime import clock
from tests.support import PEERS, attempt, blobs, fails, replace_solvers, textbook_optimum

X, Y = blobs(80, 4)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_libsvm_gives_the_answer_of_scikit_learn(kernel):
    weights = 1.0 + np.arange(80) % 3
    problem = SVCProblem(X, Y, 2, kernel=kernel, gamma=0.3, sample_weight=weights)
    ours = attempt(problem, solver="libsvm", polish=False, solver_options={"tol": 0.1})
    theirs = SVC(C=2, kernel=kernel, gamma=0.3, tol=0.1).fit(X, Y, weights)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)
    assert (ours.status, ours.attempts[0].iterations) == ("uncertified", theirs.n_iter_[0])


def test_libsvm_gets_the_matrix_of_a_kernel_that_it_lacks():
    problem = SVCProblem(X, Y, kernel="laplacian", sample_weight=np.arange(80) % 3)
    solution = solve(problem, solver="libsvm", polish=False)
    assert solution.objective == pytest.approx(solve(problem).objective, rel=1e-6)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_liblinear_reaches_the_optimum_on_sparse_rows_with_long_indices(loss):
    rows = sp.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    problem = SVCProblem(rows, Y, 0.5, loss=loss, fit_intercept=False, class_weight={1: 2})
    solution = solve(problem, solver="liblinear", polish=False)
    assert solution.objective == pytest.approx(textbook_optimum(problem), rel=1e-6)


@pytest.mark.parametrize(
    ("solver", "model", "cause"),
    [("liblinear", {}, "would penalise"), ("libsvm", {"C": math.inf}, "hard margin")],
)
def test_another_problem_is_refused_with_the_reason(solver, model, cause):
    with pytest.raises(UnsupportedError, match=cause):
        solve(SVCProblem(X, Y, **model), solver=solver)


def test_they_run_only_when_named_and_then_on_all_rows():
    problem = SVCProblem(*blobs(2_100), 0.01)
    assert not set(PEERS) & set(compare(SVCProblem(X, Y)).table["solver"])
    assert solve(problem, solver="libsvm").attempts[0].rows == 2_100
    assert compare(problem, solvers=["libsvm"]).table["rows"][0] == 2_100
    replace_solvers(fails)
    assert not set(PEERS) & {tried.solver for tried in attempt(problem).attempts}


@pytest.mark.parametrize("name", PEERS)
def test_a_registration_under_their_name_wins(name):
    svm_cvx.register_solver(name, "CLARABEL")
    assert solve(SVCProblem(X, Y, l1_ratio=0.5), solver=name).status == "certified"
    assert name in set(compare(SVCProblem(X, Y)).table["solver"])


def test_a_time_limit_stops_libsvm():
    table = compare(SVCProblem(*blobs(500, 20), 1e4), solvers="libsvm", time_limit=1e-3).table
    assert list(table.loc[0, ["solver_status", "status"]]) == ["time_limit", "uncertified"]


def test_a_first_limit_that_was_too_cautious_is_raised(monkeypatch):
    monkeypatch.setattr(clock, "work_until", lambda deadline: 1.0)
    solution = solve(SVCProblem(X, Y), solver="libsvm", time_limit=60)
    assert solution.attempts[0].iterations == SVC(kernel="linear", tol=1e-5).fit(X, Y).n_iter_[0]


def test_a_bad_option_is_named():
    with pytest.raises(svm_cvx.InvalidProblemError, match="cache_size"):
        solve(SVCProblem(X, Y), solver="libsvm", solver_options={"cache_size": -1})
