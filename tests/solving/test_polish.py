"""Answers that lack only their last digits: L1 on large columns, and a kernel at large C."""

import numpy as np
import pytest
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import SVCProblem, certify
from svm_cvx.solvers import active_set
from tests.support import attempt, blobs, calls_of, data_file, libsvm, solved_at_once


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_pure_l1_on_a_column_of_billions(loss):
    X, y = blobs(300, 4)
    X[:, 0] = 1e11 * (X[:, 0] + 3)
    problem = SVCProblem(X, y, loss=loss, l1_ratio=1)
    found = solved_at_once(problem)
    assert certify(problem, w=found.w, b=found.b, alpha=found.alpha, exact=True).holds


def test_pure_l1_on_many_rows_of_raw_columns():
    X, y = blobs(20_000, 4)
    solved_at_once(SVCProblem(np.round(300 * X), y, l1_ratio=1), polish=False, reduce=False)


# A constant answer pays 2 for each row of the small class, of which there are 50 and 171.
@pytest.mark.parametrize(
    ("label", "optimum"), [("Rad.Flow", 5126.9683), ("Fpv.Close", 100), ("Fpv.Open", 342)]
)
def test_pure_l1_on_the_raw_shuttle_data(label, optimum):
    data = svm_cvx.read_data(data_file("csv/shuttle.csv.gz"))
    found = solved_at_once(SVCProblem(data.X, data.y == label, l1_ratio=1))
    assert found.objective == pytest.approx(optimum, rel=1e-6)


def test_a_narrow_kernel_at_a_large_cost():
    X, y = libsvm("svmguide1")
    model = {"kernel": "rbf", "gamma": 8, "C": 2**15}
    found = solved_at_once(SVCProblem(X, y, **model))
    theirs = SVC(**model, tol=1e-6).fit(X.toarray(), y)
    np.testing.assert_allclose(
        found.decision_function(X), theirs.decision_function(X.toarray()), atol=5e-3
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_the_polish_of_a_kernel_copes_with_repeated_rows(intercept, monkeypatch):
    X, y = blobs(40, 2)
    problem = SVCProblem(
        np.tile(X, (2, 1)), np.tile(y, 2), 2**15, kernel="rbf", gamma=2, fit_intercept=intercept
    )
    systems = calls_of(monkeypatch, active_set, "FreeTerms")
    found = attempt(
        problem,
        solver="piqp",
        solver_options={"eps_abs": 1e-3, "eps_duality_gap_rel": 1e-4, "eps_rel": 1e-4},
    )
    assert systems
    assert found.status == "certified"
