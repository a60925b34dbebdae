"""The warning names the cause that the problem shows, and no other."""

import pytest

import svm_cvx
from svm_cvx import SVCProblem, solve
from tests.support import blobs, fails, replace_solvers

X, Y = blobs()
REMEDIES = ["more time", '"auto"', "standardise", "lower C", "degree", "exact check"]


def remedies(problem, **options):
    with pytest.warns(svm_cvx.UncertifiedWarning) as warnings:
        solve(problem, **options)
    return [remedy for remedy in REMEDIES if remedy in str(warnings[0].message)]


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (SVCProblem(X, Y), []),
        (SVCProblem(X * 1e3, Y), ["standardise"]),
        (SVCProblem(X + 1e5, Y), ["standardise"]),
        (SVCProblem(X * 1e3, Y, kernel="rbf"), []),
        (SVCProblem(X, Y, 1e12), ["lower C"]),
        (SVCProblem(X, Y, kernel="poly", degree=9, gamma=10), ["lower C", "degree"]),
    ],
)
def test_when_every_solver_fails(problem, expected):
    replace_solvers(fails)
    assert remedies(problem) == expected


def test_when_the_time_runs_out():
    assert remedies(SVCProblem(*blobs(2_000, 20)), time_limit=1e-9) == ["more time"]


def test_when_a_named_solver_falls_short():
    options = {"solver": "cd", "solver_options": {"max_passes": 1}, "polish": False}
    assert remedies(SVCProblem(X, Y), **options) == ['"auto"']


def test_when_only_rounding_is_left():
    assert remedies(SVCProblem(X, Y), tol=2e-14) == ["exact check"]
