"""`Solution.margins`, `.margin_width` and `.table`, against values derived by hand."""

import math
import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import svm_cvx
from svm_cvx import CertifiedSVC, SVCProblem, solve
from tests.support import LINE, OVERLAP, SIGNS, blobs

LABELS = ["no", "no", "yes", "yes"]


@pytest.mark.parametrize("container", [np.asarray, lambda X: da.from_array(X, (2, 1))])
def test_the_table_of_the_four_points(container):
    table = solve(SVCProblem(container(LINE), LABELS)).table
    assert list(table) == ["label", "margin", "slack", "alpha", "mu", "role"]
    assert table["label"].tolist() == LABELS
    assert table["role"].tolist() == ["outside", "on_margin", "on_margin", "outside"]
    expected = [[2, 0, 0, 1], [1, 0, 0.5, 0.5], [1, 0, 0.5, 0.5], [3, 0, 0, 1]]
    np.testing.assert_allclose(table[["margin", "slack", "alpha", "mu"]], expected, atol=1e-6)


def test_a_misclassified_row_has_a_negative_margin():
    solution = solve(SVCProblem(OVERLAP, SIGNS, 2))
    np.testing.assert_allclose(solution.margins, [1, -2, 1, 1], atol=1e-6)


def test_neither_the_margins_nor_the_table_can_change_the_solution():
    solution = solve(SVCProblem(LINE, SIGNS))
    with pytest.raises(ValueError, match="read-only"):
        solution.margins[0] = 0
    table = solution.table
    table.loc[0, ["margin", "slack"]] = 9.0
    assert solution.table.loc[0, ["margin", "slack"]].tolist() == pytest.approx([2, 0])


@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
def test_the_width_is_the_distance_between_the_classes(unit):
    width = solve(SVCProblem(LINE * unit, SIGNS, math.inf)).margin_width
    assert width == pytest.approx(2 * unit, rel=1e-6, abs=0)


def test_the_width_is_infinite_where_w_is_zero():
    assert solve(SVCProblem(LINE, SIGNS, 0.01, l1_ratio=1)).margin_width == math.inf


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_kernels_width_is_in_feature_space(loss):
    X, y = blobs()
    solution = solve(SVCProblem(X, y, kernel="rbf", gamma=0.3, loss=loss))
    beta = solution.alpha * y
    assert solution.margin_width == pytest.approx(
        2 / (beta @ rbf_kernel(X, gamma=0.3) @ beta) ** 0.5
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_saved_model_keeps_all_three(kernel, tmp_path):
    model = CertifiedSVC(kernel=kernel).fit(LINE, LABELS)
    svm_cvx.save_model(model, tmp_path / "model.svm")
    (before,) = model.solutions_
    for copy in (svm_cvx.load_model(tmp_path / "model.svm"), pickle.loads(pickle.dumps(model))):
        (after,) = copy.solutions_
        assert after.table.equals(before.table)
        assert after.margin_width == before.margin_width
