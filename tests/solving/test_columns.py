"""The working set of columns for the hinge with L1."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.solvers import ipm
from svm_cvx.solving import columns
from tests.support import blobs, calls_of, solved_at_once, textbook_optimum


def widths_seen(monkeypatch):
    calls = calls_of(monkeypatch, ipm, "iterate")
    return lambda: [block.X.shape[1] for _, block, *_ in calls]


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_the_solver_sees_few_columns_and_the_optimum_is_of_all(l1_ratio, storage, monkeypatch):
    X, y = blobs(30, 1_000)
    X[:, ::7] += 1e4
    problem, widths = SVCProblem(storage(X), y, l1_ratio=l1_ratio), widths_seen(monkeypatch)
    solution = solved_at_once(problem)
    assert max(widths()) < 300
    expected = textbook_optimum(problem, X - X.mean(axis=0))
    assert solution.objective == pytest.approx(expected, rel=2e-6)


def test_a_poor_first_set_grows_until_it_is_right(monkeypatch):
    problem, widths = SVCProblem(*blobs(30, 1_000), l1_ratio=1), widths_seen(monkeypatch)
    start = columns.smoothed_start

    def at_zero(*arguments, **options):
        found = start(*arguments, **options)
        return type(found)(z=0 * found.z, width=2.0)

    monkeypatch.setattr(columns, "smoothed_start", at_zero)
    monkeypatch.setattr(columns, "_NEWCOMERS", 2)
    assert solved_at_once(problem).objective == pytest.approx(textbook_optimum(problem), rel=2e-6)
    assert len(widths()) > 2
    assert widths() == sorted(set(widths()))


def test_rows_are_collapsed_beside_it(monkeypatch):
    rng = np.random.default_rng(0)
    X = sp.random_array((6_000, 6_000), density=0.001, rng=rng, format="csr")
    signal, y = blobs(6_000, 3)
    widths = widths_seen(monkeypatch)
    solution = solved_at_once(SVCProblem(sp.hstack([signal, X]), y, 0.05, l1_ratio=1))
    assert max(widths()) < 200
    assert solution.attempts[0].rows < 1_000
    np.testing.assert_array_equal(np.flatnonzero(solution.w), [0, 1, 2])


def test_no_weight_at_all():
    solution = solved_at_once(SVCProblem(*blobs(30, 600), 1e-4, l1_ratio=1))
    assert not solution.w.any()
    assert solution.objective == pytest.approx(30e-4)


def test_reduce_false_keeps_every_column(monkeypatch):
    widths = widths_seen(monkeypatch)
    solved_at_once(SVCProblem(*blobs(30, 600), l1_ratio=1), reduce=False)
    assert widths() == [600]


def test_a_hard_margin_keeps_every_column(monkeypatch):
    widths = widths_seen(monkeypatch)
    solved_at_once(SVCProblem(*blobs(30, 600), math.inf, l1_ratio=1))
    assert widths() == [600]


def test_a_registered_function_gets_every_column():
    def own(problem, tol, time_limit):
        shapes.append(problem.X.shape)
        found = solve(problem)
        return {"w": found.w, "b": found.b, "alpha": found.alpha}

    shapes = []
    svm_cvx.register_solver("own", own)
    solve(SVCProblem(*blobs(30, 600), l1_ratio=1), solver="own")
    assert shapes == [(30, 600)]
