"""Each loop stops at the deadline. The clock here moves only when a chosen step is taken."""

import math

import pytest
import scipy.sparse as sp

from svm_cvx import SVCProblem
from svm_cvx.certificate.infeasibility import farkas
from svm_cvx.core.terms import Block
from svm_cvx.kernels.gram import Gram
from svm_cvx.runtime import clock
from svm_cvx.solvers import active_set, ipm, smo
from svm_cvx.solvers.newton import descent, l1_loops, l1_step
from tests.support import attempt, blobs, calls_of, fails, replace_solvers


def ticking(monkeypatch, holder, name):
    """Make each call take a second."""
    calls = calls_of(monkeypatch, holder, name)
    monkeypatch.setattr(clock, "now", lambda: float(len(calls)))
    return calls


@pytest.mark.parametrize(
    ("shape", "model", "holder", "step", "afterwards"),
    [
        ((300, 20), {"l1_ratio": 1}, ipm, "_step", 0),
        ((30, 900), {"l1_ratio": 1}, descent.Descent, "step", 0),
        ((30, 900), {"l1_ratio": 1}, ipm, "_step", 0),
        ((30, 300), {"l1_ratio": 1, "loss": "logistic"}, smo.BlockSolver, "_step_until", 0),
        # The certificate takes one more product with K, or with X.
        ((900, 20), {"kernel": "rbf", "loss": "logistic", "C": 1e3}, Gram, "product", 2),
        ((900, 600), {"loss": "logistic"}, Block, "combine", 6),
    ],
)
def test_no_step_follows_the_deadline(shape, model, holder, step, afterwards, monkeypatch):
    steps = ticking(monkeypatch, holder, step)
    found = attempt(SVCProblem(*blobs(*shape), **model), time_limit=3)
    assert found.status == "uncertified"
    assert 3 <= len(steps) <= 3 + afterwards


def test_coordinate_descent_stops_within_a_newton_step(monkeypatch):
    monkeypatch.setattr(l1_step, "MAX_HESSIAN_COLUMNS", 0)
    epochs = ticking(monkeypatch, l1_loops, "epoch")
    attempt(SVCProblem(*blobs(30, 300), l1_ratio=1, loss="logistic"), time_limit=3)
    assert len(epochs) == 3


@pytest.mark.parametrize(("seconds", "searched"), [(0.01, False), (math.inf, True)])
def test_a_witness_is_sought_only_if_there_is_time(seconds, searched, monkeypatch):
    searches = []
    monkeypatch.setattr(farkas, "nonnegative_solution", lambda *system: searches.append(system))
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    attempt(SVCProblem(*blobs(1_000, 200, distance=20), math.inf), time_limit=seconds)
    assert bool(searches) == searched


@pytest.mark.parametrize(("seconds", "polished"), [(0.01, False), (math.inf, True)])
def test_an_active_set_is_solved_only_if_there_is_time(seconds, polished, monkeypatch):
    systems = calls_of(monkeypatch, active_set, "_refined")
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    problem = SVCProblem(*blobs(1_200, 2), 1e3, kernel="rbf", gamma=1e4)
    options = {"solver": "smo", "solver_options": {"max_steps": 3_000}, "tol": 1e-12}
    attempt(problem, **options, time_limit=seconds)
    assert bool(systems) == polished


def tried(problem, **options):
    replace_solvers(fails)
    return {tried.solver for tried in attempt(problem, **options).attempts}


@pytest.mark.parametrize(("seconds", "started"), [(1, False), (None, True)])
def test_a_general_solver_starts_only_if_there_is_time(seconds, started, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    problem = SVCProblem(*blobs(1_500, 400), loss="logistic")
    assert ("clarabel" in tried(problem, time_limit=seconds)) == started


def test_without_a_limit_no_fallback_of_hours_starts():
    X = sp.random_array((9_000, 9_000), density=1e-3, rng=0, format="csr")
    problem = SVCProblem(X, blobs(9_000, 1)[1], loss="logistic")
    assert tried(problem) == {"newton", "stand-in"}
