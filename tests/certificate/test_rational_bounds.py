"""No false certificate, as judged in exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from svm_cvx import SVCProblem, certify, solve
from tests.support import LINE, SIGNS, attempt, exact_bounds, pairs


@st.composite
def problems(draw, scales, costs, relative_offsets):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.sampled_from([(4, 1), (12, 2), (30, 3), (40, 8), (6, 40)]))
    y = rng.permutation(np.arange(n) % 2)
    X = rng.normal(size=(n, d)) + draw(st.sampled_from([0, 1, 5])) * y[:, None]
    if draw(st.booleans()):
        X[n // 2 :] = X[rng.integers(0, n // 2, n - n // 2)]
    shared = draw(st.booleans())
    sizes = 10 ** rng.uniform(-scales, scales, 1 if shared else d)
    offsets = rng.choice([-1, 1], d) * 10 ** rng.uniform(0, 6 if relative_offsets else 9, d)
    X = X * sizes + draw(st.booleans()) * offsets * (sizes if relative_offsets else 1)
    return SVCProblem(X, y, 10 ** rng.uniform(-costs, costs), fit_intercept=rng.random() < 0.8)


def check_bounds(problem, solution):
    dual, primal = exact_bounds(problem, solution.w, solution.b, solution.alpha)
    proof = solution.certificate
    assert proof.primal_objective >= primal
    assert proof.dual_objective <= dual
    if proof.holds:
        assert primal - dual <= Fraction(proof.tol) * primal


@pytest.mark.parametrize(("form", "solver"), list(pairs(SVCProblem(LINE, SIGNS))))
def test_no_false_certificate(form, solver):
    statuses = []

    @settings(max_examples=12, derandomize=True, deadline=None, database=None)
    @given(problem=problems(6, 6, False), polish=st.booleans())
    def check(problem, polish):
        solution = attempt(problem, form=form, solver=solver, polish=polish, time_limit=0.15)
        if solution:
            check_bounds(problem, solution)
            statuses.extend([solution.status] * (solution.solver == solver))

    solve(SVCProblem(LINE, SIGNS), form=form, solver=solver)  # so that no compiling is on the clock
    check()
    # A solver may fail on such problems, but one that always does has shown nothing.
    assert len(statuses) >= 4
    assert "certified" in statuses


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(problem=problems(6, 6, False), reduce=st.booleans())
def test_no_false_certificate_from_auto(problem, reduce):
    check_bounds(problem, attempt(problem, reduce=reduce, time_limit=2))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(problem=problems(3, 4, True))
def test_default_solve_certifies_badly_scaled_problems(problem):
    solution = solve(problem)
    assert solution.status == "certified"
    check_bounds(problem, solution)


@pytest.mark.parametrize("shape", [(6, 40), (20, 60), (30, 3)])
def test_contradictory_duplicates_far_from_the_origin_without_an_intercept(shape):
    """Their multipliers are about C, and must cancel in v to nearly every digit."""
    n, d = shape
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = 300 * (rng.normal(size=shape) + 10 ** rng.uniform(0, 6, d))
        X[n // 2 :] = X[rng.integers(0, n // 2, n // 2)]
        problem = SVCProblem(X, rng.permutation(np.arange(n) % 2), 3e3, fit_intercept=False)
        solution = solve(problem)
        assert solution.status == "certified"
        check_bounds(problem, solution)


def test_margins_that_are_one_only_in_floating_point():
    rng, false_in_exact = np.random.default_rng(0), 0
    for _ in range(60):
        X = (LINE + rng.normal(0, 0.01, LINE.shape)) * 1e6
        problem, w = SVCProblem(X, SIGNS, 1e6), 2 / (X[2] - X[1])
        answer = {"w": w, "b": -1 - w[0] * X[1, 0], "alpha": np.array([0, 1, 1, 0]) * w**2 / 2}
        dual, primal = exact_bounds(problem, **answer)
        if primal - dual > Fraction(1e-6) * primal:
            false_in_exact += 1
            assert not certify(problem, **answer).holds
    assert false_in_exact > 5
