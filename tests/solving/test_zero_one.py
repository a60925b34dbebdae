"""The 0/1 loss, against exhaustive search and published optima."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, certify, solve
from svm_cvx.solvers import registry, scip
from tests.support import LINE, SIGNS, blobs, data_file


def widest_margin(X, y, fit_intercept):
    """Half the squared length of the shortest w, by trying every set of support vectors."""
    A = y[:, None] * np.column_stack([X, np.full(len(y), float(fit_intercept))])
    H, best = np.diag([1.0] * X.shape[1] + [0.0]), []
    for size in range(X.shape[1] + 2):
        for active in itertools.combinations(range(len(y)), size):
            rows = A[list(active)]
            system = np.block([[H, rows.T], [rows, np.zeros((size, size))]])
            z = np.linalg.lstsq(system, np.append(np.zeros(len(H)), np.ones(size)))[0][: len(H)]
            best.append((z @ H @ z / 2, A @ z >= 1 - 1e-9))
    return best


@pytest.mark.parametrize("seed", range(8))
def test_zero_one_matches_exhaustive_search(seed):
    X, y = blobs(12, 2, seed, distance=1.5)
    C, intercept = [0.3, 1, 10, 100][seed % 4], seed % 3 > 0
    weights = np.random.default_rng(seed).uniform(0.5, 2, 12)
    optimum = min(half + C * weights @ ~kept for half, kept in widest_margin(X, y, intercept))
    problem = SVCProblem(X, y, C, loss="zero_one", sample_weight=weights, fit_intercept=intercept)
    solution = solve(problem)
    assert solution.objective == pytest.approx(optimum, rel=1e-7)
    recount = solution.w @ solution.w / 2 + C * weights @ (y * (X @ solution.w + solution.b) < 1)
    assert solution.objective == pytest.approx(recount, rel=1e-12)
    assert not solution.certificate.independent


@pytest.mark.parametrize(
    ("number", "optimum"), list(enumerate([17.028716, 11.508856, 17.976262, 14.500596, 16.083765]))
)
def test_published_zero_one_optima(number, optimum):
    table = np.loadtxt(data_file(f"zero-one/n60d2ATj{number}"), skiprows=2)
    solution = solve(SVCProblem(table[:, 1:], table[:, 0], loss="zero_one"))
    assert solution.objective == pytest.approx(optimum, abs=1e-6)


def test_zero_one_stops_with_both_bounds():
    X, y = blobs(300, 5, distance=1)
    with pytest.warns(svm_cvx.UncertifiedWarning):
        proof = solve(SVCProblem(X, y, loss="zero_one"), time_limit=1).certificate
    assert 0 <= proof.dual_objective < proof.primal_objective < 150
    with pytest.raises(svm_cvx.UnsupportedError, match="2,000 rows"):
        solve(SVCProblem(*blobs(2_001), loss="zero_one"))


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
