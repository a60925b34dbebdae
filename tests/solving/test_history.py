"""`solve(trace=True)`."""

import numpy as np
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.runtime import clock
from svm_cvx.solving import attempts
from tests.support import LINE, SIGNS, attempt, blobs

X, Y = blobs(80, 4)
WIDE, WIDE_Y = blobs(20, 600)
CASES = {
    "ipm": (SVCProblem(X + 1e3, Y, sample_weight=np.arange(80) % 3), "ipm"),
    "ipm, reflected": (SVCProblem(X + 1e3, Y, fit_intercept=False), "ipm"),
    "ipm, wide": (SVCProblem(WIDE, WIDE_Y), "ipm"),
    "ipm, wide and sparse": (SVCProblem(sp.csr_array(WIDE * (WIDE > 2)), WIDE_Y), "ipm"),
    "ipm, kernel": (SVCProblem(X, Y, kernel="rbf"), "ipm"),
    "ipm, monomials": (SVCProblem(X, Y, kernel="poly"), "ipm"),
    "ipm, collapsed": (SVCProblem(*blobs(3_000)), "ipm"),
    "ipm, working set": (SVCProblem(WIDE, WIDE_Y, l1_ratio=1), "ipm"),
    "cd": (SVCProblem(X + 5, Y), "cd"),
    "smo": (SVCProblem(X, Y), "smo"),
    "smo, kernel": (SVCProblem(*blobs(400), kernel="rbf"), "smo"),
    "newton": (SVCProblem(X + 1e3, Y, loss="logistic"), "newton"),
    "newton, wide": (SVCProblem(WIDE, WIDE_Y, loss="logistic"), "newton"),
    "newton, kernel": (SVCProblem(X, Y, 10, loss="logistic", kernel="rbf"), "newton"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_native_solver_reports_true_bounds_that_close(name):
    problem, solver = CASES[name]
    optimum = solve(problem, solver="clarabel").certificate
    solution = solve(problem, solver=solver, trace=True)
    history = solution.history
    own = history[history["stage"] == solver]
    assert len(own) >= 3
    assert (history["dual_objective"] <= optimum.primal_objective).all()
    assert (history["primal_objective"] >= optimum.dual_objective).all()
    assert own["relative_gap"].iloc[-2] < own["relative_gap"].iloc[0]
    assert own["relative_gap"].iloc[-2] < 1e-2  # so the iterates were brought back rightly
    assert history["iteration"].is_monotonic_increasing
    assert history["seconds"].is_monotonic_increasing
    assert history["iteration"].iloc[-1] == solution.attempts[0].iterations
    assert history["relative_gap"].iloc[-1] == solution.certificate.relative_gap


def test_there_is_no_history_unless_it_is_asked_for():
    assert solve(SVCProblem(X, Y)).history is None
    with pytest.raises(svm_cvx.InvalidProblemError, match="trace"):
        solve(SVCProblem(X, Y), trace="yes")


def test_a_cvxpy_solver_gives_its_final_point():
    solution = solve(SVCProblem(X, Y), solver="clarabel", polish=False, trace=True)
    (row,) = solution.history.itertuples()
    assert (row.stage, row.primal_objective) == ("clarabel", solution.objective)
    assert row.iteration == solution.attempts[0].iterations > 3


@pytest.mark.parametrize(
    "problem", [SVCProblem(LINE, SIGNS, loss="zero_one"), svm_cvx.declare(SVCProblem(X, Y), "dual")]
)
def test_other_routes_give_their_result(problem):
    solution = solve(problem, trace=True)
    assert list(solution.history["primal_objective"]) == [solution.objective]


def walker(problem, tol, time_limit, callback=None, steps=4):
    """Walk along the line to its optimum, w = 1 and b = -2, changing one array in place."""
    w = np.zeros(1)
    for step in range(1, steps + 1):
        w[0] = step / steps
        if callback:
            callback(w, -2 * w[0], iteration=10 * step)
    return {"w": w, "b": -2.0}


def test_a_functions_iterates_get_the_bounds_worked_by_hand():
    svm_cvx.register_solver("walker", walker)
    history = solve(SVCProblem(LINE, SIGNS), solver="walker", polish=False, trace=True).history
    assert list(history["iteration"]) == [10, 20, 30, 40]
    np.testing.assert_allclose(history["primal_objective"], [2.28125, 1.125, 0.78125, 0.5])
    np.testing.assert_allclose(history["dual_objective"], 0.5)


def test_the_certificates_time_is_left_out(monkeypatch):
    """The clock is a counter that only the certificates move."""
    seconds = [0.0]
    monkeypatch.setattr(clock.time, "perf_counter", lambda: seconds[0])
    evaluate = attempts.project_and_evaluate

    def slowly(program, answer, tol):
        seconds[0] += 1
        return evaluate(program, answer, tol)

    monkeypatch.setattr(attempts, "project_and_evaluate", slowly)
    solution = solve(SVCProblem(X, Y), solver="ipm", polish=False, trace=True, time_limit=3)
    assert seconds[0] > 5
    np.testing.assert_allclose(solution.history["seconds"], 0, atol=1e-6)


def test_a_long_run_is_thinned_and_keeps_its_end():
    svm_cvx.register_solver("walker", walker)
    options = {"solver_options": {"steps": 5_000}, "polish": False, "trace": True}
    history = solve(SVCProblem(LINE, SIGNS), solver="walker", **options).history
    assert 200 < len(history) < 400
    assert history["iteration"].iloc[-1] == 50_000


def test_the_polish_is_a_stage_of_its_own():
    svm_cvx.register_solver("rough", lambda *_: {"w": [1.1], "b": -2.2})
    history = solve(SVCProblem(LINE, SIGNS), solver="rough", trace=True).history
    assert list(history["stage"]) == ["rough", "result"]
    assert history["relative_gap"][0] > 0.1 > 1e-6 > history["relative_gap"][1]


def test_a_callback_is_passed_only_where_it_is_needed():
    seen = []

    def optional(problem, tol, time_limit, callback="mine"):
        seen.append(callback)
        return {"w": [1.0], "b": -2.0}

    def required(problem, tol, time_limit, callback):
        callback([0.0])
        return {"w": [1.0], "b": -2.0}

    svm_cvx.register_solver("optional", optional)
    svm_cvx.register_solver("required", required)
    line = SVCProblem(LINE, SIGNS)
    attempt(line, solver="optional")
    attempt(line, solver="optional", trace=True, solver_options={"callback": "theirs"})
    assert seen == ["mine", "theirs"]
    assert solve(line, solver="required").attempts[0].iterations == 1
