"""Each loop stops at the deadline. The clock here moves only when a chosen step is taken."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import SVCProblem
from svm_cvx.certificate.infeasibility import farkas
from svm_cvx.core.terms import Block
from svm_cvx.kernels import products
from svm_cvx.kernels.gram import Gram
from svm_cvx.runtime import clock
from svm_cvx.solvers import active_set, ipm, smo_steps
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
        ((30, 300), {"l1_ratio": 1, "loss": "logistic"}, smo_steps, "work_on_block", 0),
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
    systems = calls_of(monkeypatch, active_set, "FreeTerms")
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


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        (svm_cvx.OneClassProblem, {}),
        (svm_cvx.NuSVCProblem, {}),
        (svm_cvx.NuSVRProblem, {}),
        (svm_cvx.SVRProblem, {}),
        (SVCProblem, {}),
        (SVCProblem, {"loss": "logistic"}),
    ],
)
def test_the_certificate_too_fits_in_the_time_and_its_bounds_hold(kind, model, monkeypatch):
    """Here a million kernel values take a second, and all of K would take sixteen."""
    X, y = blobs(4_000)
    problem = kind(*[X, y][: 1 if kind is svm_cvx.OneClassProblem else 2], kernel="rbf", **model)
    optimum = svm_cvx.solve(problem).objective
    values, of_blocks = [], products.of_blocks

    def counted(kernel, rows, weights, columns, starts):
        values.append(len(rows) * len(columns))
        return of_blocks(kernel, rows, weights, columns, starts)

    monkeypatch.setattr(products, "of_blocks", counted)
    monkeypatch.setattr(products, "_PIECE_WORK", 10**6)
    monkeypatch.setattr("svm_cvx.kernels.gram._CACHE_MEGABYTES", 4)
    monkeypatch.setattr(clock, "now", lambda: sum(values) / 1e6)
    hurried = attempt(problem.replace(), time_limit=1)
    assert clock.now() < 3
    assert hurried.status == "uncertified"
    assert -math.inf < hurried.certificate.dual_objective <= optimum <= hurried.objective < math.inf
    assert np.isfinite(hurried.decision_function(X[:9])).all()
