"""What a registered function may ask for and return, and how far `benchmark` times it."""

import json

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import svm_cvx
from svm_cvx import SVCProblem, benchmark, register_solver
from svm_cvx.runtime import clock
from tests.support import LINE, SIGNS, blobs

X, Y = blobs(40, 3)
PLAIN = SVCProblem(LINE, SIGNS)
ALONE = {"polish": False, "reduce": False}


def approaching(heard, *, obeys=True):
    """Its iterate t is 1 + 10^-t times the optimum of PLAIN, so its gap is about twice 10^-t."""

    def function(problem, tol, time_limit, callback, steps=12):
        for t in range(1, steps + 1):
            w, b = np.array([1 + 10.0**-t]), -2 * (1 + 10.0**-t)
            clock.forget_since(clock.now() + 1.0)  # each step takes a second
            heard.append(callback(w, b))
            if heard[-1] and obeys:
                break
        return {"w": w, "b": b, "status": "done"}

    return function


def kernel_descent(problem, tol, time_limit, K, callback=None, epochs=3_000):
    Q = K * np.outer(problem.signs, problem.signs)
    alpha = np.zeros(len(Q))
    for _ in range(epochs):
        for i in range(len(Q)):
            alpha[i] = np.clip(alpha[i] + (1 - Q[i] @ alpha) / Q[i, i], 0, problem.costs[i])
        if callback and callback(alpha=alpha):
            break
    return {"alpha": alpha}


@pytest.mark.parametrize("trace", [False, True])
def test_the_callback_says_when_the_tolerance_is_reached(trace):
    register_solver("mine", approaching(heard := []))
    solution = svm_cvx.solve(PLAIN, solver="mine", tol=1e-3, trace=trace, **ALONE)
    assert heard == [False, False, False, True]
    assert solution.status == "certified" and (solution.history is not None) == trace


@pytest.mark.parametrize(("obeys", "status"), [(True, "done"), (False, "stopped at tol")])
def test_a_race_times_a_function_to_that_point_whether_or_not_it_stops(obeys, status):
    register_solver("mine", approaching(heard := [], obeys=obeys))
    study = benchmark({"line": PLAIN}, solvers=["mine"], tol=1e-3, repeats=1, time_limit=None)
    [row] = study.table.itertuples()
    assert (row.status, row.solver_status, row.iterations) == ("certified", status, 4)
    assert round(row.seconds) == 4 and len(heard) == 8
    assert row.relative_gap == pytest.approx(2e-4, rel=0.01)


def test_our_own_solvers_stop_at_the_same_point():
    problem = SVCProblem(X, Y)
    trace = svm_cvx.solve(problem, solver="ipm", tol=1e-2, trace=True, **ALONE).history
    [row] = benchmark({"p": problem}, solvers=["ipm"], tol=1e-2, repeats=1).table.itertuples()
    assert row.relative_gap == trace["relative_gap"][trace["relative_gap"] <= 1e-2].iloc[0]


def test_a_function_races_itself():
    register_solver("mine", approaching([]))
    options = {"mine": [{"steps": 2}, {"steps": 9}], "smo": {"max_steps": 1_000}}
    study = benchmark(
        {"line": PLAIN}, solvers=["mine", "smo"], tol=1e-3, repeats=1, solver_options=options
    )
    solved = study.summary.set_index("solver")["solved"].to_dict()
    assert solved == {"mine (steps=2)": 0, "mine (steps=9)": 1, "smo": 1}
    assert "mine (steps=9)" in study.to_latex()
    assert json.loads(json.dumps(study.record))["options"]["solver_options"]["smo"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ipm": {}}, "solver_options must be"),
        ({"smo": {"stepz": 1}}, "no option 'stepz'"),
        ({"smo": [{"max_steps": 9}] * 2}, "twice"),
    ],
)
def test_options_that_would_be_lost_are_refused(options, cause):
    with pytest.raises(svm_cvx.InvalidProblemError, match=cause):
        benchmark({"line": PLAIN}, solvers=["smo"], solver_options=options)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_function_of_K_that_returns_alpha_alone_is_certified(kernel):
    register_solver("mine", kernel_descent, forms=["dual"], fit_intercept=False)
    problem = SVCProblem(X, Y, kernel=kernel, fit_intercept=False)
    solution = svm_cvx.solve(problem, solver="mine", trace=True, **ALONE)
    assert solution.status == "certified" and solution.attempts[0].iterations < 3_000
    assert np.allclose(solution.margins, svm_cvx.solve(problem).margins, atol=1e-2)
    with pytest.raises(svm_cvx.UnsupportedError, match="mine cannot solve a problem with an inter"):
        svm_cvx.solve(SVCProblem(X, Y), solver="mine")


def test_K_is_that_of_the_rows_that_count_and_b_follows_from_alpha():
    weights = np.arange(40) % 3
    problem = SVCProblem(X, Y, kernel="rbf", gamma=0.4, sample_weight=weights)
    optimum = svm_cvx.solve(problem)

    def knowing(own, tol, time_limit, K):
        assert np.allclose(K, rbf_kernel(X[weights > 0], gamma=0.4)) and not K.flags.writeable
        assert own.kernel == "precomputed"
        return {"alpha": optimum.alpha[weights > 0]}

    register_solver("mine", knowing)
    solution = svm_cvx.solve(problem, solver="mine", **ALONE)
    assert solution.status == "certified" and solution.b == pytest.approx(optimum.b, abs=1e-6)


def test_alpha_alone_serves_regression_and_explicit_features_but_not_pure_l1():
    def dual(problem, tol, time_limit):
        return {"alpha": svm_cvx.solve(problem).alpha}

    register_solver("mine", dual, problems=[SVCProblem, svm_cvx.SVRProblem])
    for problem in (svm_cvx.SVRProblem(X, X[:, 0] + Y + 50), SVCProblem(X, Y, kernel="rbf")):
        assert svm_cvx.solve(problem, solver="mine", **ALONE).status == "certified"
    with pytest.raises(svm_cvx.SolverFailedError, match="does not follow from alpha"):
        svm_cvx.solve(SVCProblem(X, Y, l1_ratio=1), solver="mine", **ALONE)
