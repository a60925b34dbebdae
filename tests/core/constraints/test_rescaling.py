"""A rescaled constraint is the same constraint, since a solver's bound is taken on it."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from svm_cvx.core.constraints.rescaling import rescaled

P = 1e4 * np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 1]])
CONVEX = {
    "norm": cp.norm,
    "norm1": cp.norm1,
    "norm_inf": cp.norm_inf,
    "pnorm": lambda x: cp.pnorm(x, 3),
    "nuclear": lambda x: cp.normNuc(cp.diag(x)),
    "sigma_max": lambda x: cp.sigma_max(cp.diag(x)),
    "lambda_max": lambda x: cp.lambda_max(cp.diag(x)),
    "lambda_sum_largest": lambda x: cp.lambda_sum_largest(cp.diag(x), 2),
    "abs": lambda x: cp.abs(x - 3),
    "max": cp.max,
    "min": lambda x: -cp.min(x),
    "maximum": lambda x: cp.maximum(x, 2),
    "minimum": lambda x: -cp.minimum(x, 2),
    "sum_largest": lambda x: cp.sum_largest(x, 2),
    "geo_mean": lambda x: -cp.geo_mean(x, [1, 2, 3]),
    "rel_entr": lambda x: cp.rel_entr(x[0], 5 * x[1]),
    "kl_div": lambda x: cp.kl_div(x[0], 5 * x[1]),
    "sum_squares": cp.sum_squares,
    "quad_over_lin": lambda x: cp.quad_over_lin(x[:2], 1e3 * x[2]),
    "quad_form": lambda x: cp.quad_form(x, P),
    "wrapped quad_form": lambda x: cp.quad_form(x, cp.psd_wrap(P)),
    "sparse quad_form": lambda x: cp.quad_form(x, sp.csr_array(P)),
    "concave quad_form": lambda x: -cp.quad_form(x, -P),
    "matrix_frac": lambda x: cp.matrix_frac(x, cp.diag(1e3 * x)),
    "power": lambda x: cp.power(cp.abs(x), 1.5),
    "inv_pos": cp.inv_pos,
    "sqrt": lambda x: -cp.sqrt(x),
    "log": lambda x: -cp.log(cp.sqrt(x)),
    "log_det": lambda x: -cp.log_det(cp.diag(x)),
    "entr": lambda x: -cp.entr(x),
    "huber": lambda x: cp.huber(x, 2),
    "log1p": lambda x: -cp.log1p(x),
}


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
@pytest.mark.parametrize("name", CONVEX)
def test_the_value_is_kept_and_cvxpy_can_still_solve_it(name, size):
    x, rng = cp.Variable(3), np.random.default_rng(0)
    x.value = rng.uniform(0.5, 1.5, 3)
    function = CONVEX[name](size * x)
    original = function <= function.value
    scaled, divisor = rescaled(original)
    assert 1 / 32 <= np.abs(scaled.args[0].value).max() <= 32
    x.value = rng.uniform(0.1, 9, 3)
    for before, after in zip(original.args, scaled.args, strict=True):
        np.testing.assert_allclose(divisor * after.value, before.value, rtol=1e-9)
    cp.Problem(cp.Minimize(0), [scaled]).get_problem_data(cp.CLARABEL)
