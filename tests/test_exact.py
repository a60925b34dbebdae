"""The exact check: against hand-derived optima, rational arithmetic and plain formulas."""

import math
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import xlogy
from sklearn.metrics.pairwise import pairwise_kernels

import svm_cvx
from svm_cvx import SVCProblem, certify, exact, solve
from svm_cvx.core.losses import Logistic
from svm_cvx.runtime.parallel import reporting_to
from svm_cvx.solving import exact_check
from tests.support import LINE, SIGNS, blobs, exact_bounds

OPTIMUM = {"w": [1.0], "b": -2.0, "alpha": [0, 0.5, 0.5, 0]}
FORMULAS = {
    "hinge": (lambda m: np.maximum(1 - m, 0), lambda u: u),
    "squared_hinge": (lambda m: np.maximum(1 - m, 0) ** 2, lambda u: u - u**2 / 4),
    "logistic": (lambda m: np.logaddexp(0, -m), lambda u: -xlogy(u, u) - xlogy(1 - u, 1 - u)),
    "exponential": (lambda m: np.exp(-m), lambda u: u - xlogy(u, u)),
}


@pytest.mark.parametrize("C", [1, math.inf])
def test_an_exact_optimum_has_no_gap_at_all(C):
    proof = certify(SVCProblem(LINE, SIGNS, C), **OPTIMUM, tol=1e-300, exact=True)
    assert (proof.dual_objective, proof.primal_objective, proof.holds) == (0.5, 0.5, True)
    assert "in ball arithmetic" in repr(proof)


@pytest.mark.parametrize("seed", range(10))
def test_the_bounds_are_the_nearest_floats_outside_the_rational_ones(seed):
    rng, (X, y) = np.random.default_rng(seed), blobs(20, 3, seed)
    problem = SVCProblem(X + 1e6 * (seed % 2), y, 0.3, fit_intercept=seed != 2)
    found = solve(problem)
    answer = {"w": found.w, "b": found.b, "alpha": found.alpha + 1e-9 * rng.normal(size=20)}
    dual, primal = exact_bounds(problem, **answer)
    proof = certify(problem, **answer, exact=True)
    assert proof.dual_objective <= dual < math.nextafter(proof.dual_objective, math.inf)
    assert proof.primal_objective >= primal > math.nextafter(proof.primal_objective, 0)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian", "poly"])
@pytest.mark.parametrize("loss", FORMULAS)
def test_both_objectives_match_their_formulas_away_from_the_optimum(loss, kernel, container):
    rng, (X, y) = np.random.default_rng(0), blobs(12, 3)
    X[rng.random(X.shape) < 0.3] = 0
    shape = {"gamma": 0.3, "degree": 2, "coef0": 0.5}
    costs, b = rng.uniform(0.5, 2, 12), 0.1
    alpha = rng.uniform(0, 1, 12)
    alpha *= 0.4 / np.where(y > 0, alpha @ (y > 0), alpha @ (y < 0))
    K = pairwise_kernels(X, metric=kernel, filter_params=True, **shape)
    value, dual_term = FORMULAS[loss]
    half = (alpha * y) @ K @ (alpha * y) / 2
    problem = SVCProblem(container(X), y, sample_weight=costs, loss=loss, kernel=kernel, **shape)
    proof = certify(problem, alpha=alpha, b=b, exact=True)
    assert proof.primal_objective == pytest.approx(half + costs @ value(y * (K @ (alpha * y) + b)))
    assert proof.dual_objective == pytest.approx(costs @ dual_term(alpha / costs) - half)
    assert not proof.holds


@pytest.mark.parametrize(
    ("l1_ratio", "alpha", "lower", "upper"),
    [
        (1.0, 0.5, 1.0, 1.0),
        (1.0, 1.0, 1.0, 1.0),  # v = 2, so alpha is halved
        (0.5, 0.5, 0.75, 0.75),
        (0.5, 0.25, 0.5, 0.75),
    ],
)
def test_l1_bounds_derived_by_hand(l1_ratio, alpha, lower, upper):
    answer = OPTIMUM | {"alpha": [0, alpha, alpha, 0]}
    proof = certify(SVCProblem(LINE, SIGNS, l1_ratio=l1_ratio), **answer, exact=True)
    assert (proof.dual_objective, proof.primal_objective) == (lower, upper)


@pytest.mark.parametrize(("w", "b", "upper"), [(0.25, -0.5, 0.5), (1, 100, math.inf), (2, -4, 2)])
def test_the_hard_margin_is_judged_at_a_feasible_point(w, b, upper):
    problem = SVCProblem(LINE, SIGNS, math.inf)
    proof = certify(problem, **OPTIMUM | {"w": [w], "b": b}, exact=True)
    assert (proof.primal_objective, proof.holds) == (upper, False)
    assert proof.w_distance_bound >= abs(w - 1)


def test_an_equality_that_no_float_meets_is_met_by_a_rational():
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: {"third": 3 * w == 1})
    answer = {
        "w": [1 / 3],
        "b": -0.75,
        "alpha": [0.2, 1, 1, 0.2],
        "multipliers": {"third": [8 / 9]},
    }
    optimum = Fraction(1, 18) + Fraction(5, 3)
    proof = certify(problem, **answer, exact=True)
    assert proof.primal_objective >= optimum > math.nextafter(proof.primal_objective, 0)
    assert certify(problem, w=[1 / 3], b=-0.75, exact=True).holds


def test_mending_a_constraint_does_not_multiply_its_rounding_by_an_offset():
    """Raising w by 7e-17 to make it 4/3 moves every score by 0.008, unless b follows it."""
    offset, w = 3 * 2**45, 4 / 3
    X = np.array([[0], [1], [2.5], [5]]) + offset
    problem = SVCProblem(X, SIGNS, 1e3, constraints=lambda w, b: {"c": 3 * w == 4})
    b = float(Fraction(-7, 3) - Fraction(w) * offset)
    answer = {"w": [w], "b": b, "alpha": np.zeros(4), "multipliers": {"c": [0]}}
    unmoved = exact_bounds(problem, answer["w"], b, answer["alpha"])[1]
    assert certify(problem, **answer, exact=True).primal_objective == pytest.approx(unmoved)


@pytest.mark.parametrize("loss", FORMULAS)
def test_an_objective_beyond_the_largest_float_is_infinite(loss):
    proof = certify(
        SVCProblem(LINE, SIGNS, loss=loss), w=[-1e308], b=0, alpha=[1e308] * 4, exact=True
    )
    assert (proof.primal_objective, proof.holds) == (math.inf, False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_derived_w_that_overflows_is_an_error():
    with pytest.raises(svm_cvx.InvalidProblemError, match="overflows"):
        certify(SVCProblem(LINE, SIGNS), alpha=[1e308] * 4, exact=True)


class Renamed(Logistic):
    """It keeps the name "logistic", but may change any method."""


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ({"loss": "zero_one"}, "zero_one loss"),
        ({"loss": Renamed()}, "custom 'logistic' loss"),
        ({"X": LINE @ LINE.T, "kernel": "precomputed"}, "precomputed kernel"),
        ({"kernel": lambda A, B: A @ B.T}, "callable kernel"),
        ({"kernel": "poly", "degree": 0, "coef0": -1}, "coef0 < 0"),
        ({"X": da.from_array(LINE, 2)}, "Dask data"),
    ],
)
def test_the_rest_is_refused_by_name(model, name):
    with pytest.raises(svm_cvx.UnsupportedError, match=name):
        certify(SVCProblem(**{"X": LINE, "y": SIGNS} | model), alpha=np.ones(4), exact=True)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_size_limit_is_stated(kernel, monkeypatch):
    monkeypatch.setattr(exact, "MAX_PRODUCTS", 7)
    with pytest.raises(svm_cvx.UnsupportedError, match="multiplications; its limit is 7"):
        certify(SVCProblem(LINE, SIGNS, kernel=kernel), alpha=np.ones(4), b=0, exact=True)


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(exact_check, "find_spec", lambda name: None)
    with pytest.raises(svm_cvx.UnsupportedError, match='extra "exact"'):
        certify(SVCProblem(LINE, SIGNS), **OPTIMUM, exact=True)


def test_progress_is_reported_row_by_row():
    seen = []
    with reporting_to(lambda done, total: seen.append((done, total))):
        certify(SVCProblem(LINE, SIGNS), **OPTIMUM, exact=True)
    assert seen[-5:] == [(done, 4) for done in range(5)]
