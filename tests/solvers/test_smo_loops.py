"""The compiled steps of `smo`, each alone against a CVXPY model of the same block."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import cholesky

from svm_cvx.solvers import smo_loops


def block(seed, n=30):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n, n + 5))
    signs = rng.permutation(np.arange(n) % 2) * 2.0 - 1
    return features @ features.T, signs, rng.uniform(0.01, 0.2, n)


def optimum(K, signs, low, high, total):
    coef = cp.Variable(len(K))
    constraints = [low <= coef, coef <= high] + ([] if total is None else [cp.sum(coef) == total])
    problem = cp.Problem(cp.Maximize(signs @ coef - cp.quad_form(coef, K) / 2), constraints)
    problem.solve("PIQP", eps_duality_gap_abs=1e-12, eps_duality_gap_rel=1e-12)
    return coef.value


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("paired", [True, False])
def test_small_steps_reach_the_optimum(seed, paired):
    K, signs, costs = block(seed)
    low, high = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    coef, gradient = np.zeros(len(K)), signs.copy()
    steps = smo_loops.pair_steps if paired else smo_loops.single_steps
    assert steps(K, low, high, coef, gradient, 1e-10, 10**6) < 10**6
    np.testing.assert_allclose(coef, optimum(K, signs, low, high, 0 if paired else None), atol=1e-6)
    np.testing.assert_allclose(gradient, signs - K @ coef, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("paired", [True, False])
def test_a_newton_step_is_exact_on_the_multipliers_that_stay_free(seed, paired):
    K, signs, costs = block(seed)
    low, high = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    coef = (low + high) / 2
    total, gradient, free = coef.sum(), signs - K @ coef, np.arange(len(K))
    system = smo_loops.free_system(K, high, free, int(paired), 1e-13)
    factor = np.ascontiguousarray(cholesky(system))
    met = smo_loops.free_steps(K, low, high, coef, gradient, free, factor, int(paired))
    held = (coef == low) | (coef == high)
    assert 0 < met == held.sum() < len(K)
    rest = np.where(held, coef, low - 10), np.where(held, coef, high + 10)
    np.testing.assert_allclose(coef, optimum(K, signs, *rest, total if paired else None), atol=1e-6)
    np.testing.assert_allclose(gradient, signs - K @ coef, atol=1e-12)


@pytest.mark.parametrize("side", [-1.0, 1.0])
def test_a_block_holds_a_partner_when_all_violators_are_on_one_side(side):
    """Equal rows are free at exactly b, so they do not violate, but only they can give way."""
    low, high = np.minimum(side, np.zeros(40)), np.maximum(side, np.zeros(40))
    coef, gradient = np.zeros(40), np.full(40, side)
    coef[20:23], gradient[20:23] = side / 2, 0.1
    b, _, violations = smo_loops.violations_of(low, high, coef, gradient, True)
    vectors = low, high, coef, gradient
    block = smo_loops.choose_block(*vectors, violations, b, np.zeros(0, int), 2)
    assert len(set(block)) == len(block)
    part = [vector[block] for vector in vectors]
    assert smo_loops.pair_steps(np.eye(len(block)), *part, 1e-3, 1) == 1


def test_keys_sort_as_their_values_do():
    values = np.sort(np.outer([-1, 1], np.geomspace(1e-300, 1e300, 41)).ravel())
    keys = [smo_loops._key(value, position) for position, value in enumerate(values[::-1])]
    assert keys == sorted(keys, reverse=True)
