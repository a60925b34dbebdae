"""Cached rows of K, and tiles that are computed in threads."""

import os
import threading
from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import svm_cvx
from svm_cvx.kernels import functions
from svm_cvx.kernels.functions import Gaussian
from svm_cvx.kernels.gram import make_gram
from tests.support import blobs


def gaussian_gram(X, gamma):
    return make_gram(Gaussian(gamma=gamma, centre=np.zeros(X.shape[1])), X, np.arange(len(X)))


def test_a_cache_and_its_subsets_give_the_kernels_values_in_any_order():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    K, gram = np.exp(-0.3 * cdist(X, X, "sqeuclidean")), gaussian_gram(X, 0.3).cached()
    index = rng.permutation(300)[:200]
    for part, expected in ((gram.subset(index), K[np.ix_(index, index)]), (gram, K)):
        n = len(expected)
        block = rng.permutation(n)[:40]
        weights = rng.normal(size=(n, 2)) * (rng.random((n, 2)) < 0.5)
        np.testing.assert_allclose(part.block(block), expected[np.ix_(block, block)], atol=1e-13)
        np.testing.assert_allclose(part.product(weights), expected @ weights, atol=1e-12)
        np.testing.assert_allclose(part.whole(), expected, atol=1e-13)


def test_a_solver_cannot_change_the_values_that_the_certificate_reads():
    gram = gaussian_gram(blobs()[0], 0.3).cached()
    with pytest.raises(ValueError, match="read-only"):
        gram.whole()[0, 0] = 7
    gram.block(np.arange(5))[:] = 7
    assert gram.whole().max() < 1.001


@pytest.mark.parametrize("seed", range(5))
def test_each_value_is_within_the_allowance_of_its_two_rows(seed, monkeypatch):
    monkeypatch.setattr(functions, "_ACCURATE", np.inf)  # keep the rough form of the kernel
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.normal(size=(8, 3)) * np.geomspace(1e-2, 1e4, 8)[:, None], 3, axis=0)
    X += rng.normal(size=X.shape) * 0.3
    gram = gaussian_gram(X, 0.5)
    exact = np.vectorize(Fraction, otypes=[object])(X)
    exponents = ((exact[:, None] - exact[None]) ** 2).sum(axis=2) / 2
    errors = np.abs(gram.whole() - np.exp(-exponents.astype(float)))
    allowed = np.outer(gram.errors, gram.errors)
    assert (errors <= allowed).all()
    assert errors.max() > 1e4 * allowed.min()  # so one allowance for all rows would not do


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("allowed", [1, 2])
def test_a_large_fit_uses_the_threads_that_are_allowed(allowed, monkeypatch):
    problem = svm_cvx.SVCProblem(*blobs(3_000), kernel="rbf")
    expected = svm_cvx.solve(problem).objective
    others, tile = set(), Gaussian.tile

    def recording(*arguments):
        others.add(threading.current_thread() is not threading.main_thread())
        return tile(*arguments)

    monkeypatch.setattr(functions, "_THREADED_WORK", 0)
    monkeypatch.setattr(Gaussian, "tile", recording)
    with threadpool_limits(allowed):
        assert svm_cvx.solve(problem).objective == pytest.approx(expected, rel=1e-6)
    assert any(others) == (allowed > 1)
