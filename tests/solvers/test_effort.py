"""Warm starts save work, and budgets limit it. Work is counted in steps, never in seconds."""

import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.solvers import ipm
from svm_cvx.solvers.newton import descent
from svm_cvx.studies import path
from tests.support import attempt, blobs, calls_of

BUDGETS = [("cd", {"max_passes": 3}), ("smo", {"max_steps": 1})]


def difficult():
    return SVCProblem(*blobs(1_500, 10), 1.0)


@pytest.mark.parametrize(("solver", "budget"), BUDGETS)
def test_a_budget_stops_the_solver_with_an_honest_gap(solver, budget):
    problem, options = difficult(), {"solver": solver, "reduce": False, "polish": False}
    stopped, full = attempt(problem, **options, solver_options=budget), solve(problem, **options)
    assert (stopped.status, stopped.solver_status) == ("uncertified", "iteration_limit")
    assert stopped.certificate.dual_objective < full.objective < stopped.objective


@pytest.mark.parametrize(("solver", "option"), [("cd", "max_passes"), ("smo", "max_steps")])
@pytest.mark.parametrize("value", [0, -1, "many"])
def test_a_budget_must_be_a_positive_number(solver, option, value):
    with pytest.raises(svm_cvx.InvalidProblemError, match=option):
        solve(SVCProblem(*blobs()), solver=solver, solver_options={option: value})


@pytest.mark.parametrize(("solver", "budget"), BUDGETS)
def test_from_the_optimum_that_budget_is_enough(solver, budget):
    problem = difficult()
    options = {"solver": solver, "reduce": False, "polish": False, "solver_options": budget}
    assert solve(problem, **options, start=solve(problem, tol=1e-10)).status == "certified"


@pytest.mark.parametrize(
    ("model", "options", "holder", "step"),
    [
        ({}, {"solver": "ipm", "reduce": False}, ipm, "NormalEquations"),
        ({}, {"reduce": True}, descent.Descent, "step"),
        ({"loss": "logistic"}, {"solver": "newton"}, descent.Descent, "step"),
    ],
    ids=["ipm", "the collapse's guess", "newton"],
)
def test_a_nearby_start_saves_steps(model, options, holder, step, monkeypatch):
    problem = difficult().replace(**model)
    start, steps = solve(problem.replace(C=1.1)), calls_of(monkeypatch, holder, step)
    cold = solve(problem, **options, polish=False)
    cold_steps = len(steps)
    warm = solve(problem, **options, polish=False, start=start)
    assert len(steps) - cold_steps < cold_steps
    assert warm.objective == pytest.approx(cold.objective, rel=1e-6)


def test_a_path_starts_each_solve_from_the_last(monkeypatch):
    problem, Cs = difficult().replace(loss="logistic"), np.geomspace(1, 2, 6)
    steps = calls_of(monkeypatch, descent.Descent, "step")
    for C in Cs:
        solve(problem.replace(C=C))
    cold_steps = len(steps)
    path.regularization_path(problem, Cs)
    assert len(steps) - cold_steps < 0.7 * cold_steps


def test_cd_stops_where_only_rounding_keeps_its_gap_open():
    """Which problems stall depends on the processor's rounding. About two in five do."""
    options = {"solver": "cd", "tol": 1e-30, "polish": False}
    tables = np.random.default_rng(0).normal(size=(40, 12, 30))
    attempts = (attempt(SVCProblem(X, np.arange(12) % 2), **options) for X in tables)
    assert any(each.solver_status == "stalled" for each in attempts)
