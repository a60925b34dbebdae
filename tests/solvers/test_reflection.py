"""Without an intercept, `ipm` must cope with columns that it cannot centre."""

import numpy as np
import pytest

from svm_cvx import SVCProblem, solve
from svm_cvx.solvers.ipm import gathering_offsets
from tests.support import blobs


def far_rows(n, offset, seed=0):
    X, y = blobs(n, 6, seed)
    return X * 10.0 ** np.arange(-3, 3) + offset * np.array([1, -1, 1, 1, -2, 1]), y


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize("offset", [1e5, 1e6, 1e7])
@pytest.mark.parametrize("seed", range(3))
def test_ipm_alone_certifies_far_columns_without_an_intercept(seed, offset, reduce):
    problem = SVCProblem(*far_rows(3_000, offset, seed), fit_intercept=False)
    solution = solve(problem, solver="ipm", reduce=reduce)
    assert [attempt.status for attempt in solution.attempts] == ["certified"]


def test_the_reflection_keeps_dot_products_and_leaves_one_far_column():
    X, _ = far_rows(200, 1e5)
    reflect = gathering_offsets(X)
    w = np.arange(1.0, 7.0)
    np.testing.assert_allclose(reflect(X) @ reflect(w), X @ w, rtol=1e-12)
    np.testing.assert_allclose(reflect(reflect(w)), w, rtol=1e-12)
    assert np.count_nonzero(np.abs(reflect(X).mean(axis=0)) > 1) == 1


def test_a_lone_far_column_needs_no_reflection():
    X, _ = blobs(200, 3)
    assert gathering_offsets(X + np.array([0, 1e6, 0])) is None
