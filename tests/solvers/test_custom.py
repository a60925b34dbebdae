"""Registered functions: what they may return and declare, and what they are credited with."""

import math
import traceback

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx
from svm_cvx import InvalidProblemError, SVCProblem, UnsupportedError, compare, solve
from svm_cvx.runtime import clock
from svm_cvx.solving import attempts
from tests.halved import Halved
from tests.support import LINE, SIGNS, attempt, blobs, textbook_optimum

PROBLEM = SVCProblem(*blobs())


def exact(problem, tol, time_limit):
    found = solve(problem, tol=1e-9 if problem.penalty is None else 1e-7)
    return {"w": found.w, "b": found.b}


def rough(problem, tol, time_limit):
    found = solve(problem)
    return {"w": 1.01 * found.w, "b": found.b}


def idle(problem, tol, time_limit):
    return {"w": np.zeros(problem.X.shape[1]), "b": 0.0}


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"loss": "squared_hinge", "sample_weight": np.arange(60) % 3},
        {"l1_ratio": 1.0, "fit_intercept": False},
        {"constraints": lambda w, b: [w <= 0.3]},
        {"kernel": "laplacian"},
    ],
)
def test_w_and_b_alone_are_certified_if_they_are_right(model):
    svm_cvx.register_solver("exact", exact)
    problem = PROBLEM.replace(**model)
    solution = solve(problem, solver="exact", polish=False)
    assert solution.objective == pytest.approx(solve(problem).objective, rel=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_borrowed_multipliers_do_not_make_a_wrong_w_right(kernel):
    svm_cvx.register_solver("idle", idle)
    solution = attempt(PROBLEM.replace(kernel=kernel), solver="idle", polish=False)
    assert solution.status == "uncertified"
    assert solution.objective == pytest.approx(60, rel=1e-6)  # every row pays 1 at w = 0


def test_the_derived_lower_bound_is_the_optimum_and_costs_no_time(monkeypatch):
    """The clock is a counter that only our own solve moves."""
    seconds = [0.0]
    monkeypatch.setattr(clock.time, "perf_counter", lambda: seconds[0])
    make_plans = attempts.make_plans

    def slowly(*arguments):
        seconds[0] += 5
        return make_plans(*arguments)

    monkeypatch.setattr(attempts, "make_plans", slowly)
    svm_cvx.register_solver("idle", idle)
    solution = attempt(PROBLEM, solver="idle", polish=False, time_limit=1)
    assert (seconds[0], solution.seconds, solution.solver) == (
        5,
        pytest.approx(0, abs=1e-6),
        "idle",
    )
    assert solution.certificate.dual_objective == pytest.approx(textbook_optimum(PROBLEM), rel=1e-6)


def test_extra_keys_and_counts_are_kept_and_no_status_is_invented():
    extra = {"iterations": 7, "steps": [0.5, 0.25]}
    svm_cvx.register_solver("chatty", lambda *arguments: exact(*arguments) | extra)
    solution = solve(PROBLEM, solver="chatty")
    (tried,) = solution.attempts
    assert (tried.iterations, tried.extras) == (7, {"steps": [0.5, 0.25]})
    assert solution.solver_status == tried.solver_status == ""


def test_the_polish_is_credited_with_its_own_work():
    svm_cvx.register_solver("rough", rough)
    solution = solve(PROBLEM, solver="rough")
    (tried,) = solution.attempts
    assert (solution.status, tried.polished, tried.iterations) == ("certified", True, None)
    own = svm_cvx.certify(PROBLEM, **rough(PROBLEM, None, None))
    assert tried.solver_gap == pytest.approx(own.relative_gap, rel=1e-2)
    assert "polished from a gap of" in repr(solution)
    unaided = solve(PROBLEM, solver="clarabel")
    assert not unaided.attempts[0].polished
    assert "polished" not in repr(unaided)


@pytest.mark.parametrize(
    "problem", [SVCProblem(*blobs(3_000)), SVCProblem(*blobs(30, 600), l1_ratio=1)]
)
def test_the_solvers_own_gap_is_known_through_a_collapse_or_a_working_set(problem):
    options = {"solver": "ipm", "tol": 1e-4}
    own = solve(problem, **options, polish=False).certificate.relative_gap
    assert solve(problem, **options).attempts[0].solver_gap == pytest.approx(own, rel=1e-6)


def test_a_solution_shows_its_collapse():
    solution = solve(SVCProblem(*blobs(3_000)), solver="clarabel")
    assert f"collapsed to {solution.attempts[0].rows} of 3,000 rows" in repr(solution)


def test_credit_survives_a_model_file(tmp_path):
    svm_cvx.register_solver("rough", rough)
    model = svm_cvx.CertifiedSVC(solver="rough").fit(*blobs())
    svm_cvx.save_model(model, tmp_path / "model.svm")
    assert (
        svm_cvx.load_model(tmp_path / "model.svm").solutions_[0].attempts
        == model.solutions_[0].attempts
    )


def test_compare_gives_a_function_the_whole_problem_and_says_who_got_less():
    svm_cvx.register_solver("exact", exact)
    problem = SVCProblem(*blobs(3_000))
    comparison = compare(problem, solvers=["exact", "ipm"])
    own, other = comparison.table["rows"]
    assert own == 3_000 > other
    assert "exact got all 3,000 rows, but the other solvers got a collapsed" in repr(comparison)
    assert compare(problem, solvers=["exact"], reduce=True).table["rows"][0] < 3_000
    assert "collapsed" not in repr(compare(problem, solvers=["exact", "ipm"], reduce=False))


def test_compare_passes_each_solver_its_own_options():
    svm_cvx.register_solver("counted", lambda *a, steps: exact(*a) | {"iterations": steps})
    options = {"counted": {"steps": 11}, "OSQP": {"max_iter": 2}}
    table = compare(
        PROBLEM, forms="primal", solvers=["counted", "osqp", "piqp"], solver_options=options
    ).table
    assert list(table["iterations"][:2]) == [11, 2]
    assert list(table["status"]) == ["certified", "uncertified", "certified"]
    for wrong in ({"scs": {}}, {"max_iter": 2}, {"ipm": 3}, {"ipm": {"max_iter": 2}}):
        with pytest.raises(InvalidProblemError):
            compare(PROBLEM, solvers=["ipm"], solver_options=wrong)


def test_an_exception_keeps_its_traceback_and_gets_no_advice_on_scaling():
    def broken(problem, tol, time_limit):
        return {}["oops"]

    svm_cvx.register_solver("broken", broken)
    with pytest.raises(svm_cvx.SolverFailedError, match="KeyError") as caught:
        solve(SVCProblem(1e6 * LINE, SIGNS), solver="broken")
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "broken"
    assert "standardise" not in str(caught.value)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [(None, 'dict with "w"'), ({"w": [1, 2]}, "w "), ({"w": [1], "iterations": 0.5}, "whole")],
)
def test_a_bad_result_is_a_failure_with_its_cause(returned, cause):
    svm_cvx.register_solver("bad", lambda *_: returned)
    with pytest.raises(svm_cvx.SolverFailedError, match=cause):
        solve(SVCProblem(LINE, SIGNS), solver="bad")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"loss": "squared_hinge"}, "the squared_hinge loss"),
        ({"loss": Halved()}, "loss"),
        ({"C": math.inf}, "hard margin"),
        ({"l1_ratio": 0.5}, "elastic_net"),
        ({"constraints": lambda w, b: [w >= 0]}, "constraints"),
        ({"penalty": lambda w, b: cp.norm(w)}, "penalty of your own"),
    ],
)
def test_what_was_not_declared_is_refused_by_name(model, cause):
    svm_cvx.register_solver("narrow", exact, losses=["hinge", "logistic"], penalties=["l2", "l1"])
    problem = SVCProblem(LINE, SIGNS, **model)
    with pytest.raises(UnsupportedError, match=f"narrow cannot solve .*{cause}"):
        solve(problem, solver="narrow")
    assert "narrow" not in set(compare(problem, forms="primal").table["solver"])


def test_what_was_declared_needs_no_cones():
    t = cp.Variable()
    penalties = ["l2", "own", "constraints"]
    svm_cvx.register_solver("wide", exact, losses=["logistic", Halved], penalties=penalties)
    own = {"penalty": lambda w, b: 5 * t, "constraints": lambda w, b: [cp.norm(w) <= t]}
    problem = PROBLEM.replace(loss="logistic", **own)
    solution = solve(problem, solver="wide", polish=False)
    assert solution.objective == pytest.approx(textbook_optimum(problem), rel=1e-6)
    assert solve(PROBLEM.replace(loss=Halved()), solver="wide").status == "certified"
    assert svm_cvx.list_solvers().set_index("solver").loc["wide", "losses"] == "logistic"


def test_a_function_gets_a_penalty_only_if_it_asks():
    svm_cvx.register_solver("exact", exact)
    with pytest.raises(UnsupportedError, match="penalty of your own"):
        solve(PROBLEM.replace(penalty=lambda w, b: cp.sum(w)), solver="exact")


def test_a_cvxpy_solver_declares_its_problems():
    svm_cvx.register_solver("models", "CLARABEL", problems=[SVCProblem])
    svm_cvx.register_solver("programs", "CLARABEL", problems=[svm_cvx.Declaration])
    with pytest.raises(UnsupportedError, match="this declaration"):
        solve(svm_cvx.declare(PROBLEM, "dual"), solver="models")
    with pytest.raises(UnsupportedError, match="an SVCProblem"):
        solve(PROBLEM, solver="programs")


@pytest.mark.parametrize(
    "declared",
    [{"losses": ["zero_one"]}, {"losses": []}, {"penalties": "l3"}, {"problems": "Declaration"}],
)
def test_a_bad_declaration_is_refused(declared):
    with pytest.raises(InvalidProblemError, match=next(iter(declared))):
        svm_cvx.register_solver("mine", exact, **declared)


@pytest.mark.parametrize("weights", [None, np.arange(60) % 3 + 1.0])
@pytest.mark.parametrize("kind", [SVCProblem, svm_cvx.SVRProblem, svm_cvx.NuSVRProblem])
def test_a_function_sees_the_stated_cost_and_weights(kind, weights):
    seen = []

    def looking(problem, tol, time_limit):
        seen.append(problem)
        found = solve(problem)
        return {"w": found.w, "b": found.b}

    svm_cvx.register_solver("looking", looking, problems=[kind])
    problem = kind(*blobs(), C=100, sample_weight=weights)
    solve(problem, solver="looking")
    solve(problem.replace(C=3), solver="looking")
    assert [given.C for given in seen] == [100, 3]
    for given in seen:
        assert given.sample_weight == (None if weights is None else pytest.approx(weights))
