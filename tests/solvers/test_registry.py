from dataclasses import replace

import pytest

import svm_cvx
from svm_cvx import InvalidProblemError, SVCProblem, UnsupportedError, solve
from svm_cvx.solvers.registry import SOLVERS
from tests.support import LINE, SIGNS, blobs

PROBLEM = SVCProblem(LINE, SIGNS)


def test_unknown_missing_and_unable_solvers_say_what_to_do():
    with pytest.raises(InvalidProblemError, match="clarabel"):
        solve(PROBLEM, solver="gurobi")
    with pytest.raises(UnsupportedError, match=r"exponential cone.*that can: clarabel"):
        solve(PROBLEM.replace(loss="logistic"), solver="osqp")
    with pytest.raises(UnsupportedError, match="only the primal"):
        solve(PROBLEM, solver="ipm", form="dual")
    SOLVERS["piqp"] = replace(SOLVERS["piqp"], module="no_such_module")
    with pytest.raises(UnsupportedError, match="pip install piqp"):
        solve(PROBLEM, solver="piqp")
    assert not svm_cvx.list_solvers().set_index("solver").loc["piqp", "installed"]


def test_a_registered_cvxpy_solver_gets_its_options_and_joins_comparisons():
    seen = []
    svm_cvx.register_solver("mine", "CLARABEL", options=lambda tol, seconds: seen.append(tol) or {})
    table = svm_cvx.compare(PROBLEM, tol=1e-5).table
    assert list(table[table["solver"] == "mine"]["status"]) == ["certified"] * 3
    assert set(seen) == {1e-5}


@pytest.mark.parametrize(
    "arguments", [("osqp", "OSQP"), ("auto", len), ("mine", 3), ("mine", "NOPE")]
)
def test_bad_registrations_are_refused(arguments):
    with pytest.raises(svm_cvx.SVMError):
        svm_cvx.register_solver(*arguments)


def test_solver_options_are_used_or_refused():
    with pytest.warns(svm_cvx.UncertifiedWarning):
        cut_short = solve(
            SVCProblem(*blobs()),
            solver="osqp",
            form="dual",
            polish=False,
            solver_options={"max_iter": 2},
        )
    assert cut_short.solver_status == "user_limit"
    with pytest.raises(UnsupportedError, match="named solver"):
        solve(PROBLEM, solver_options={"max_iter": 2})
    for solver in ("ipm", "smo", "clarabel", "osqp", "scs", "highs", "piqp"):
        with pytest.raises(InvalidProblemError, match="nonsense"):
            solve(PROBLEM, solver=solver, solver_options={"nonsense": 1})


def test_a_crash_is_an_attempt_and_auto_moves_on():
    def crash(*arguments):
        raise RuntimeError("boom")

    SOLVERS.update({name: replace(SOLVERS[name], run=crash) for name in ("smo", "ipm")})
    attempts = solve(PROBLEM).attempts
    assert [(a.solver, a.status) for a in attempts] == [
        ("smo", "failed"),
        ("ipm", "failed"),
        ("clarabel", "certified"),
    ]
    with pytest.raises(svm_cvx.SolverFailedError, match="boom"):
        solve(PROBLEM, solver="ipm")


def test_a_new_built_in_solver_needs_only_its_entry():
    SOLVERS["twin"] = replace(SOLVERS["ipm"], name="twin")
    problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    table = svm_cvx.compare(problem, forms=["primal"]).table.set_index("solver")
    assert table.loc["twin", "status"] == "certified"
    assert svm_cvx.list_solvers().set_index("solver").loc["twin", "losses"] == "hinge"
