"""The compiled kernel values, against ball arithmetic and SciPy, and every way to a product."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from flint import arb, ctx
from scipy.spatial.distance import cdist

import svm_cvx
from svm_cvx.core import scoring
from svm_cvx.data.arrays import EPS, EXTENDED_EPS, TINY
from svm_cvx.kernels import functions, products
from svm_cvx.kernels.functions import Gaussian, Laplacian, Polynomial
from svm_cvx.kernels.gram import make_gram
from svm_cvx.kernels.values import EXPONENTIAL, PRODUCTS, Formula, values_between
from tests.support import blobs, calls_of


def gaussian_gram(X, gamma):
    return make_gram(Gaussian(gamma=gamma, centre=np.zeros(X.shape[1])), X)


def exponentials(x):
    values = values_between(Formula(PRODUCTS, 1.0, 0.0, EXPONENTIAL), np.ones((1, 1)), x[:, None])
    return products.block(values, np.arange(1), np.arange(len(x)))[0]


def test_the_exponential_is_within_its_bound_by_ball_arithmetic():
    rng = np.random.default_rng(0)
    halfway = -np.log(2) * (np.arange(1020) + 0.5)  # where the series is furthest out
    x = np.concatenate(
        [halfway, np.nextafter(halfway, 0), -rng.uniform(0, 707, 5_000), -rng.random(5_000)]
    )
    x = np.append(x, -np.geomspace(1e-300, 1, 500))
    with ctx.workprec(120):
        errors = [abs(arb(e) / arb(t).exp() - 1) for t, e in zip(x, exponentials(x), strict=True)]
    assert EPS / 2 < max(float(error.upper()) for error in errors) < 3 * EPS


def test_the_exponential_at_its_ends():
    x = np.array([0.0, 1e-12, 800.0, -708.3, -709.5, -1e300, -np.inf, np.nan])
    found = exponentials(x)
    np.testing.assert_array_equal(found[:3], 1.0)
    np.testing.assert_allclose(found[3:], np.exp(x[3:]), rtol=0, atol=TINY)


KERNELS = {
    "rbf": (lambda d: Gaussian(gamma=0.3, centre=np.zeros(d)), "sqeuclidean"),
    "precise": (lambda d: Gaussian(gamma=0.3, centre=None), "sqeuclidean"),
    "laplacian": (lambda d: Laplacian(gamma=0.3), "cityblock"),
    "poly": (lambda d: Polynomial(gamma=0.3, degree=3, coef0=1.0), None),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("columns", "density"), [(3, 1), (70, 1), (900, 0.004), (900, 0.08)])
def test_every_way_to_a_block_or_a_product_gives_the_kernels_values(name, columns, density):
    rng = np.random.default_rng(0)
    rows = sp.random_array((203, columns), density=density, rng=rng, format="csr")
    rows /= np.sqrt(columns * density)
    X = rows.toarray()
    make, metric = KERNELS[name]
    K = np.exp(-0.3 * cdist(X, X, metric)) if metric else (0.3 * X @ X.T + 1) ** 3
    gram = make_gram(make(columns), rows if density < 1 else X)
    assert (gram.values.left.entries.size < X.size) == (density < 1)

    index = rng.permutation(203)[:150]
    twice = np.tile(np.arange(203), 2)
    tabulated = gram.tabulated(rng.permutation(203))
    for part, own in [
        *((whole, np.arange(203)) for whole in (gram, gram.cached(), tabulated, gram.finest)),
        *((whole.subset(index), index) for whole in (gram, tabulated)),
        (tabulated.subset(index[:40]), index[:40]),
        (gram.cached().repeated(2), twice),
        (gram.repeated(2).subset(2 * index), twice[2 * index]),
    ]:
        expected = K[np.ix_(own, own)]
        some = rng.permutation(len(own))[:37]
        weights = rng.normal(size=(len(own), 2)) * (rng.random((len(own), 2)) < 0.7)
        everything = np.arange(len(own))
        np.testing.assert_allclose(part.between(some, everything), expected[some], atol=1e-13)
        np.testing.assert_allclose(part.product(weights), expected @ weights, atol=1e-11)
        longer = part.product(weights[:, 0].astype(np.longdouble), some)
        np.testing.assert_allclose(longer, expected[some] @ weights[:, 0], atol=1e-11)

    blocks = K[np.ix_(index, index)] * np.equal(*np.meshgrid(*[np.arange(150) < 9] * 2))
    for whole in (gram, tabulated):
        stack = whole.stacked(index, np.array([9, 141]))
        np.testing.assert_allclose(stack.product(np.ones(150)), blocks.sum(axis=1), rtol=1e-12)


def test_single_precision_is_within_its_estimate():
    X, signs = blobs(3_000, 10)
    gram = gaussian_gram(X, 0.1)
    errors = np.abs(gram.in_single_precision().product(signs * 1.0) - gram.product(signs * 1.0))
    assert 0 < errors.mean() < gram.single_noise(1.0)


def test_a_solver_cannot_change_what_the_certificate_reads():
    gram = gaussian_gram(blobs()[0], 0.3)
    weights = np.ones(60)
    expected = gram.product(weights).copy()
    gram.product(weights)[:] = 7
    gram.block(np.arange(5))[:] = 7
    np.testing.assert_array_equal(gram.product(weights), expected)
    weights[0] = 2
    assert (gram.product(weights) > expected).all()


@pytest.mark.parametrize("seed", range(5))
def test_each_value_is_within_the_allowance_of_its_two_rows(seed, monkeypatch):
    monkeypatch.setattr(functions, "_ACCURATE", np.inf)  # keep the rough form of the kernel
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.normal(size=(8, 3)) * np.geomspace(1e-2, 1e4, 8)[:, None], 3, axis=0)
    X += rng.normal(size=X.shape) * 0.3
    gram = gaussian_gram(X, 0.5)
    exact = np.vectorize(Fraction, otypes=[object])(X)
    exponents = ((exact[:, None] - exact[None]) ** 2).sum(axis=2) / 2
    errors = np.abs(gram.block(np.arange(24)) - np.exp(-exponents.astype(float)))
    allowed = np.outer(gram.errors, gram.errors)
    assert (errors <= allowed).all()
    assert errors.max() > 1e4 * allowed.min()  # so one allowance for all rows would not do


@pytest.mark.skipif(EXTENDED_EPS == EPS, reason="this processor has no extended precision")
@pytest.mark.parametrize(("C", "gamma"), [(1e7, 1e-9), (1e8, 1e-5), (1e9, 1e-7), (1e10, 1e-3)])
def test_extended_values_prove_a_huge_cost_with_a_flat_kernel(C, gamma):
    problem = svm_cvx.SVCProblem(*blobs(), C, kernel="rbf", gamma=gamma)
    solution = svm_cvx.solve(problem)
    answer = {"alpha": solution.alpha, "b": solution.b}
    proof = svm_cvx.certify(problem, **answer)
    exact = svm_cvx.certify(problem, **answer, exact=True)
    assert proof.holds
    assert proof.dual_objective <= exact.dual_objective
    assert proof.primal_objective >= exact.primal_objective


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("width", [4, 900])
def test_a_long_prediction_is_compiled_and_gives_the_same_scores(kernel, width, monkeypatch):
    X = sp.random_array((150, width), density=3 / width, rng=0, format="csr")
    model = svm_cvx.CertifiedSVC(kernel=kernel).fit(X, np.arange(150) % 3)
    calls = calls_of(monkeypatch, products, "product")
    expected = model.decision_function(X)
    assert not calls
    monkeypatch.setattr(scoring, "_WORTH_COMPILED", 0)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-12)
    assert calls


@pytest.mark.skipif(EXTENDED_EPS == EPS, reason="this processor has no extended precision")
@pytest.mark.parametrize("seed", range(5))
def test_a_tiny_rho_is_derived_as_finely_as_it_was_proved(seed):
    problem = svm_cvx.NuSVCProblem(*blobs(8, seed=seed), kernel="rbf", gamma=1e-10)
    solution = svm_cvx.solve(problem)
    again = svm_cvx.certify(problem, alpha=solution.alpha, b=solution.b, exact=True)
    assert again.primal_objective <= solution.objective
