"""`smo` on programs that it does not take whole, where it must succeed without any fallback."""

import numpy as np
import pytest

import svm_cvx

KINDS = ["SVCProblem", "SVRProblem", "NuSVCProblem", "NuSVRProblem", "OneClassProblem"]


def problem_of(seed):
    """A table as surveys give them: few distinct values, sorted rows, and a weak signal."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(1_300, 2_200), rng.integers(2, 7)
    X = rng.normal(size=(n, d))
    X = np.round(X * rng.choice([1, 3, 1e3]))
    X /= X.std()
    X[:, 0] *= rng.choice([1, 30])
    z = X[:, 1] + rng.choice([0.3, 3]) * rng.normal(size=n)
    order = np.argsort(z) if seed % 2 else np.arange(n)
    X, z = X[order], z[order]
    kind = KINDS[seed % len(KINDS)]
    y = () if kind == "OneClassProblem" else (z if "SVR" in kind else z > rng.choice([0, 0.5]),)
    own = {"nu": 0.55} if kind == "NuSVCProblem" else {}
    if kind == "NuSVCProblem":
        y = (X[:, 0] + X[:, 0].std() * rng.normal(size=n) / 3 > 0,)
    if kind in ("SVCProblem", "SVRProblem"):
        own = {"C": rng.choice([0.1, 1, 30]), "fit_intercept": bool(seed % 3)}
    return getattr(svm_cvx, kind)(X, *y, kernel=str(rng.choice(["rbf", "laplacian"])), **own)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_and_shrinking_reach_the_optimum(seed):
    options = {"cache_size": 8} if seed % 4 == 0 else None
    solution = svm_cvx.solve(problem_of(seed), solver="smo", solver_options=options)
    assert solution.solver_status == "optimal"
    assert solution.attempts[0].solver_gap <= 1e-6


def test_a_few_bad_terms_among_very_many_mild_ones_are_not_passed_over():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4_000, 3)) * [1, 1, 300]
    y = X[:, 0] + rng.normal(size=4_000) > 0.1
    solution = svm_cvx.solve(svm_cvx.SVCProblem(X, y, kernel="rbf"), solver="smo", polish=False)
    assert solution.solver_status == "optimal"
