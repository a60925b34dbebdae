"""The compiled rounds of `smo` alone, against a CVXPY model of the same program."""

import math

import cvxpy as cp
import numpy as np
import pytest

from svm_cvx.kernels.values import table_of
from svm_cvx.solvers import smo_loops, smo_state
from svm_cvx.solvers.smo_state import REPORT_LENGTH, STATUS, STEPS, Box, Goal, Rows
from svm_cvx.solvers.smo_steps import work_on_block


def program(seed, n=30, rank=35, cost=0.2):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n, rank))
    signs = rng.permutation(np.arange(n) % 2) * 2.0 - 1
    bounds = signs * rng.uniform(cost / 20, cost, n)
    K = features @ features.T
    coef = bounds / 2
    low, high = np.minimum(bounds, 0), np.maximum(bounds, 0)
    return K, Box(low, high, coef, signs - K @ coef, signs, np.zeros(n, bool))


def optimum(K, box, sums):
    coef = cp.Variable(len(K))
    groups = [[], [box.targets != 0], [box.targets < 0, box.targets > 0]][sums]
    constraints = [box.low <= coef, coef <= box.high]
    constraints += [group @ coef == group @ box.coef for group in groups]
    objective = box.targets @ coef - cp.quad_form(coef, K, assume_PSD=True) / 2
    problem = cp.Problem(cp.Maximize(objective), constraints)
    problem.solve("PIQP", eps_duality_gap_abs=1e-12, eps_duality_gap_rel=1e-12)
    return problem.value, coef.value


def goal(sums):
    return Goal(sums, 1e-9, 0.0, 0.0, False, math.nan, 1e6)


def solved(K, box, sums, seconds=math.inf):
    n = len(K)
    numbers, starts = np.arange(n), np.array([[0, 0], [n, n]])
    rows = Rows(starts, numbers, numbers, np.empty(n * n), np.full(n, -1), np.zeros(1, int), n)
    reports, calls = np.zeros((1, REPORT_LENGTH)), 1
    while not smo_loops.run_rounds(table_of(K), rows, box, goal(sums), reports, 0, seconds):
        calls += 1
    assert reports[0, STATUS] == smo_state.CLOSED
    return reports[0], calls


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sums", range(3))
def test_rounds_reach_the_optimum_and_keep_their_sums(seed, sums):
    K, box = program(seed)
    _, expected = optimum(K, box, sums)
    solved(K, box, sums)
    np.testing.assert_allclose(box.coef, expected, atol=1e-6)
    np.testing.assert_allclose(box.gradient, box.targets - K @ box.coef, atol=1e-12)


@pytest.mark.parametrize("sums", range(3))
def test_newton_steps_finish_what_pair_steps_would_take_millions_for(sums):
    K, box = program(0, n=80, rank=10, cost=1e4)
    value, _ = optimum(K, box, sums)
    report, _ = solved(K, box, sums)
    assert report[smo_state.DUAL] == pytest.approx(value, rel=1e-8)
    assert report[STEPS] < 20_000


def test_where_the_work_is_broken_off_changes_nothing():
    K, box = program(0, n=400)
    _, twin = program(0, n=400)
    assert solved(K, box, 1)[1] < solved(K, twin, 1, seconds=0.0)[1]
    np.testing.assert_array_equal(box.coef, twin.coef)


def test_a_block_is_solved_from_python():
    K, box = program(0)
    _, expected = optimum(K, box, 0)
    *_, is_done = work_on_block(K.ravel(), *box[:4], 1e-10, 0.0)
    assert is_done
    np.testing.assert_allclose(box.coef, expected, atol=1e-6)


@pytest.mark.parametrize("side", [-1.0, 1.0])
def test_a_block_holds_a_partner_when_all_violators_are_on_one_side(side):
    """Equal rows are free at exactly b, so they do not violate, but only they can give way."""
    low, high = np.minimum(side, np.zeros(40)), np.maximum(side, np.zeros(40))
    coef, gradient = np.zeros(40), np.full(40, side)
    coef[20:23], gradient[20:23] = side / 2, 0.125
    box = Box(low, high, coef, gradient, gradient, np.zeros(40, bool))
    _, violations, block = smo_loops.look_over(box, goal(1), np.zeros(REPORT_LENGTH), 2)
    assert len(set(block)) == len(block)
    assert {20, 21, 22} & set(block)
    assert violations[block].max() == violations.max()
