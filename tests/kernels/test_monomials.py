from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import polynomial_kernel

from svm_cvx import SVCProblem
from svm_cvx.kernels.functions import Polynomial
from svm_cvx.kernels.monomials import Monomials
from tests.support import LINE, SIGNS, blobs


def monomials(columns, **kernel):
    return Monomials(kernel=Polynomial(**kernel), columns=columns)


def test_the_order_that_model_files_rely_on():
    features = monomials(2, degree=2, coef0=1.0).of(np.array([[3.0, 5.0]]))
    root = np.sqrt(2)
    np.testing.assert_allclose(features, [[9, 15 * root, 3 * root, 25, 5 * root, 1]])


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("coef0", [0.0, 2.5])
@pytest.mark.parametrize("degree", [1, 2, 5])
def test_their_dot_products_are_the_kernel(degree, coef0, storage):
    X, _ = blobs(700, 4)
    features = monomials(4, gamma=0.3, degree=degree, coef0=coef0).of(storage(X))
    expected = polynomial_kernel(X, degree=degree, gamma=0.3, coef0=coef0)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-9)


@pytest.mark.parametrize("degree", [1, 3, 8])
def test_each_is_within_its_allowance(degree):
    x = np.random.default_rng(0).uniform(1, 2, 500)
    expansion = monomials(1, gamma=0.7, degree=degree)
    for value, feature in zip(x, expansion.of(x[:, None])[:, 0], strict=True):
        squared_ratio = Fraction(feature) ** 2 / (Fraction(0.7) * Fraction(value) ** 2) ** degree
        assert abs(squared_ratio - 1) <= 2 * expansion.error


@pytest.mark.parametrize(
    ("X", "kernel"),
    [(LINE * 1e-120, {}), (LINE, {"gamma": 1e-120}), (LINE, {"coef0": -1e-30})],
    ids=["tiny rows", "tiny gamma", "negative coef0"],
)
def test_none_are_offered_where_they_would_underflow_or_be_imaginary(X, kernel):
    problem = SVCProblem(X, SIGNS, kernel="poly", **{"gamma": 1.0} | kernel)
    assert problem._program.features.monomials is None
