import numpy as np
import pytest
from matplotlib.figure import Figure

import svm_cvx
from tests.support import blobs


def test_each_cell_is_drawn_in_its_place():
    model = svm_cvx.CertifiedSVC(kernel="rbf")
    search = svm_cvx.CertifiedSearchCV(model, Cs=[10, 0.01, 1], gammas=[30, 0.1]).fit(*blobs())
    ax = svm_cvx.plot_search(search, Figure().subplots())
    Cs = [float(label.get_text()) for label in ax.get_xticklabels()]
    gammas = [float(label.get_text()) for label in ax.get_yticklabels()]
    assert (Cs, gammas) == ([0.01, 1, 10], [0.1, 30])
    results = search.cv_results_
    for cell, score in zip(results["params"], results["mean_test_score"], strict=True):
        assert ax.images[0].get_array()[gammas.index(cell["gamma"]), Cs.index(cell["C"])] == score
    [[column, row]] = ax.lines[-1].get_xydata().astype(int)
    assert search.best_params_ == {"C": Cs[column], "gamma": gammas[row]}


def test_an_uncertified_cell_is_crossed_out():
    search = svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVC(), Cs=[1, np.inf])
    with pytest.warns(svm_cvx.UncertifiedWarning):
        search.fit(*blobs(distance=0.5))
    ax = svm_cvx.plot_search(search, Figure().subplots())
    assert ax.lines[0].get_xydata().tolist() == [[1, 0]]


def test_a_search_must_be_fitted_first():
    with pytest.raises(svm_cvx.InvalidProblemError, match="fitted"):
        svm_cvx.plot_search(svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVC()))
