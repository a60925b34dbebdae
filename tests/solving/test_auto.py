"""The rules of "auto", as docs/solvers.md states them, read off the record of attempts."""

import time
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.solvers.registry import SOLVERS
from svm_cvx.solving import collapse, plan
from svm_cvx.solving.batch import solve_by_plans
from svm_cvx.solving.request import checked_request
from tests.support import LINE, SIGNS, blobs, fails, replace_solvers

GENERAL = [name for name in ("clarabel", "piqp", "ecos") if SOLVERS[name].installed]
CONIC = [name for name in GENERAL if name != "piqp"]


def sparse(n, d):
    return sp.random_array((n, d), density=3 / d, rng=0, format="csr"), np.arange(n) % 2


def tried(problem, **options):
    """Return every attempt that "auto" makes when each solver fails."""

    replace_solvers(fails)
    program = problem._program
    plans = plan.make_plans(
        program, options.get("form", "auto"), "auto", options.get("reduce", "auto")
    )
    settings = checked_request().settings(program)
    _, outcomes = solve_by_plans(program, plans, settings, began=0)
    return [outcome.attempt for outcome in outcomes]


@pytest.mark.parametrize(
    ("problem", "order"),
    [
        (lambda: SVCProblem(*blobs(1_011)), ["smo", "ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(1_012)), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(), 1e6), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*sparse(2_000, 2_001)), ["smo", "ipm", *GENERAL]),
        (lambda: SVCProblem(*sparse(2_001, 2_001)), ["cd", "ipm", *GENERAL]),
        (lambda: SVCProblem(*sparse(5_000, 20), 0.1), ["cd", "ipm", *GENERAL]),
        (lambda: SVCProblem(*sparse(5_000, 20), 10), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*sparse(4_999, 20), 0.1), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(), kernel="rbf"), ["smo", "ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(2_001, 1), kernel="rbf"), ["smo", "ipm"]),
        (lambda: SVCProblem(*blobs(2_001, 1), kernel="poly"), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(), l1_ratio=1), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(20, 600), l1_ratio=1), ["ipm", *GENERAL]),
        (lambda: SVCProblem(*blobs(20, 600), l1_ratio=1, loss="logistic"), ["newton", *CONIC]),
        (lambda: SVCProblem(*blobs(), constraints=lambda w, b: [w >= 0]), GENERAL),
        (lambda: SVCProblem(*blobs(), loss="squared_hinge"), ["newton", *GENERAL]),
        (lambda: SVCProblem(*blobs(), loss="logistic"), ["newton", *CONIC]),
    ],
)
def test_the_order_of_the_solvers(problem, order):
    assert list(dict.fromkeys(a.solver for a in tried(problem()))) == order


def test_then_come_unit_scale_and_the_other_forms():
    retries = tried(SVCProblem(*blobs()))[2 + len(GENERAL) :]
    assert [(a.form, a.solver, a.unit_scale) for a in retries] == [
        ("primal", "clarabel", True),
        ("primal", "piqp", True),
        ("hinge", "clarabel", False),
        ("dual", "clarabel", False),
    ]


def test_a_named_form_keeps_only_the_solvers_that_have_it():
    attempts = tried(SVCProblem(*blobs()), form="hinge")
    assert {(a.form, a.solver) for a in attempts} == {("hinge", name) for name in GENERAL}


@pytest.mark.parametrize(
    ("n", "d", "collapsed"), [(999, 4, False), (1_000, 4, True), (1_000, 80, False)]
)
def test_when_it_collapses(n, d, collapsed):
    assert (solve(SVCProblem(*blobs(n, d)), solver="ipm").attempts[0].rows < n) == collapsed


@pytest.mark.parametrize("model", [{}, {"l1_ratio": 1}])
def test_the_last_attempt_does_not_depend_on_the_collapse(model, monkeypatch):
    problem, merge = SVCProblem(*blobs(1_200), **model), collapse.collapse
    expected = solve(problem).objective

    def corrupt(*arguments):
        reduced = merge(*arguments)
        small = reduced.small
        return replace(reduced, small=small.with_rows(2 * small.rows.X, costs=small.costs))

    monkeypatch.setattr(collapse, "collapse", corrupt)
    monkeypatch.setattr(collapse.Collapse, "misplaced", lambda *_: (0, 0.0))
    solution = solve(problem)
    assert {a.status for a in solution.attempts[:-1]} == {"uncertified"}
    assert solution.attempts[-1].rows == 1_200
    assert solution.objective == pytest.approx(expected, rel=1e-6)


def test_reduce_true_is_honoured_to_the_end():
    assert max(a.rows for a in tried(SVCProblem(*blobs(1_200)), reduce=True)) < 1_200


def test_smo_gets_all_rows_and_the_next_solver_their_collapse():
    first, second, *_ = tried(SVCProblem(*blobs(1_000)))
    assert (first.solver, first.rows) == ("smo", 1_000)
    assert second.rows < 1_000


@pytest.mark.parametrize(("kernel", "rank"), [("linear", 30), ("rbf", 900)])
def test_smo_gives_way_sooner_where_ipm_is_cheap(kernel, rank):
    program = SVCProblem(*blobs(900, 30), kernel=kernel)._program
    first = next(plan.make_plans(program, "auto", "auto", "auto"))
    assert first.options["max_steps"] == 100_000 + rank**2 / 3


def test_a_stand_in_is_not_credited_to_a_solver():
    def crashes(problem, tol, time_limit):
        time.sleep(time_limit)
        raise RuntimeError("no answer")

    svm_cvx.register_solver("crashes", crashes)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="stand-in"):
        solution = solve(SVCProblem(LINE, SIGNS), solver="crashes", time_limit=0.01)
    assert solution.solver == "stand-in"
    assert [(a.solver, a.status) for a in solution.attempts] == [
        ("crashes", "failed"),
        ("stand-in", "uncertified"),
    ]
