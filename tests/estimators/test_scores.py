"""Prediction for all binary problems at once."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import CertifiedSVC
from svm_cvx.kernels.functions import Gaussian


def five_classes(n=400):
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=n)
    return rng.normal(size=(n, 5)) + np.eye(5)[y], y


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_scores_are_those_of_each_solution(kernel, multiclass, container):
    X, y = five_classes(120)
    X[:, 0] += 0 if kernel == "poly" else 1e3 * (y > 2)  # so that the pairs differ in their centres
    model = CertifiedSVC(kernel=kernel, gamma=0.2, multiclass=multiclass)
    model.set_params(decision_function_shape=multiclass).fit(container(X), y)
    new = container(X + 0.1)
    each = np.column_stack([solution.decision_function(new) for solution in model.solutions_])
    sign = -1 if multiclass == "ovo" else 1
    np.testing.assert_allclose(model.decision_function(new), sign * each, atol=1e-8)


def test_one_row_meets_each_support_vector_once(monkeypatch):
    X, y = five_classes()
    model = CertifiedSVC(kernel="rbf").fit(X, y)
    columns, tile = [], Gaussian.tile
    monkeypatch.setattr(Gaussian, "tile", lambda k, a, b: columns.append(len(b)) or tile(k, a, b))
    model.predict(X[:1])
    assert sum(columns) == len(model.support_)


def test_ties_are_broken_as_in_svc_and_a_file_remembers_how(tmp_path):
    X, y = five_classes()
    new = np.random.default_rng(1).normal(size=(2_000, 5))
    found = {}
    for break_ties in (False, True):
        model = CertifiedSVC(kernel="rbf", break_ties=break_ties).fit(X, y)
        svm_cvx.save_model(model, tmp_path / "model.svm")
        found[break_ties] = svm_cvx.load_model(tmp_path / "model.svm").predict(new).tolist()
        expected = SVC(tol=1e-9, break_ties=break_ties).fit(X, y).predict(new)
        assert found[break_ties] == expected.tolist()
    assert found[False] != found[True]


@pytest.mark.parametrize("model", [{"decision_function_shape": "ovo"}, {"multiclass": "ovr"}])
def test_break_ties_is_refused_where_it_could_do_nothing(model):
    with pytest.raises(svm_cvx.InvalidProblemError, match="break_ties"):
        CertifiedSVC(break_ties=True, **model).fit(*five_classes(30))


def test_a_second_fit_forgets_the_first():
    X, y = five_classes()
    model = CertifiedSVC(kernel="rbf")
    first = model.fit(X, y).predict(X)
    assert (model.fit(X, 4 - y).predict(X) == 4 - first).mean() > 0.9  # all but the tied votes
