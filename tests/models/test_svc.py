import dataclasses
import math
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from svm_cvx import InvalidProblemError, SVCProblem, UnsupportedError, solve
from tests.support import LINE, SIGNS, blobs

HOLED = [[0, 1], [1, 1], [3, np.nan], [np.inf, 2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": HOLED}, "NaN in row 2, column 1"),
        ({"X": sp.coo_array(np.array(HOLED)[::-1])}, "infinity in row 0, column 0"),
        ({"X": pd.DataFrame(HOLED, columns=["a", "b"])}, r"column 1 \('b'\)"),
        ({"X": pd.DataFrame({"a": list("wxyz")})}, r"\['a'\] are not numeric"),
        ({"X": LINE.ravel()}, "reshape"),
        ({"X": LINE * 1j}, "complex"),
        ({"X": [], "y": []}, "empty"),
        ({"X": np.zeros((4, 0))}, "empty"),
        ({"y": [1, 1, 1, 1]}, "only one class"),
        ({"y": [0, 1, 2, 2]}, "3 classes"),
        ({"y": [0, 1, 1]}, "length 4"),
        ({"y": [0, 1, np.nan, 1]}, "row 2"),
        ({"y": ["a", None, "b", "b"]}, "row 1"),
        ({"C": 0}, "C must be"),
        ({"C": math.nan}, "C must be"),
        ({"sample_weight": [1, -1, 1, 1]}, r"sample_weight\[1\]"),
        ({"sample_weight": [0, 0, 1, 1]}, "class -1 has weight zero"),
        ({"class_weight": {1: 0}}, "class_weight"),
        ({"class_weight": {7: 1}}, "names 7"),
        ({"loss": "huber"}, "Unknown loss"),
        ({"kernel": "sigmoid"}, "Unknown kernel"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"kernel": "rbf", "gamma": -1}, "gamma"),
        ({"constraints": lambda w, b: {"far": cp.norm(w) >= 1}}, "'far' is not convex"),
        ({"constraints": lambda w, b: {"own": w <= cp.Parameter()}}, "'own' has CVXPY param"),
        ({"constraints": lambda w, b: [w[5] >= 0]}, "length 1"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises(InvalidProblemError, match=message):
        SVCProblem(**{"X": LINE, "y": SIGNS} | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel": "rbf", "l1_ratio": 0.5},
        {"kernel": "rbf", "constraints": lambda w, b: [w >= 0]},
        {"loss": "logistic", "C": math.inf},
        {"loss": "zero_one", "kernel": "rbf"},
    ],
)
def test_meaningless_combinations_are_refused(arguments):
    with pytest.raises(UnsupportedError):
        SVCProblem(LINE, SIGNS, **arguments)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        sp.csr_matrix,
        sp.csc_array,
        sp.dok_array,
        sp.lil_matrix,
    ],
)
def test_containers_give_one_answer(convert):
    X, y = blobs()
    X += [0, 0, 1e7, 0]
    solution = solve(SVCProblem(convert(X), pd.Series(y).map({-1: "no", 1: "yes"})))
    expected = solve(SVCProblem(X, y))
    np.testing.assert_allclose(solution.w, expected.w, atol=1e-7)
    assert list(solution.predict(convert(X)) == "yes") == list(expected.predict(X) == 1)


def test_problem_is_frozen_and_shares_but_never_changes_the_data():
    X, y = blobs()
    before, problem = X.copy(), SVCProblem(X, y)
    solve(problem)
    assert np.shares_memory(problem.X, X)
    assert X.flags.writeable
    np.testing.assert_array_equal(X, before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.C = 2
    assert (problem.replace(C=10).costs[0], problem.costs[0]) == (10, 1)


@pytest.mark.parametrize(
    "model", [{}, {"kernel": "rbf"}, {"loss": "exponential"}, {"loss": "zero_one"}]
)
def test_a_weight_is_a_repeated_row(model):
    X, y = blobs(16)
    counts = np.arange(16) % 3
    model = model | {"class_weight": "balanced"}
    weighted = solve(SVCProblem(X, y, sample_weight=counts, **model))
    repeated = solve(SVCProblem(X.repeat(counts, axis=0), y.repeat(counts), **model))
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-8)
    np.testing.assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-5
    )


@pytest.mark.parametrize("options", [{}, {"solver": "cd"}, {"solver": "clarabel", "form": "dual"}])
def test_wide_sparse_data_stays_sparse(options):
    X = sp.random_array((300, 100_000), density=1e-4, rng=0, format="csr")
    problem = SVCProblem(X, np.arange(300) % 2)
    solve(SVCProblem(LINE, SIGNS), **options)
    tracemalloc.start()
    try:
        assert solve(problem, **options).status == "certified"
        assert tracemalloc.get_traced_memory()[1] < 8 * 300 * 100_000 / 2
    finally:
        tracemalloc.stop()


def test_frames_are_scored_by_column_name():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcd"))
    solution = solve(SVCProblem(frame, y))
    np.testing.assert_allclose(
        solution.decision_function(frame[list("dcba")]), X @ solution.w + solution.b
    )
    with pytest.raises(InvalidProblemError, match="lacks"):
        solution.predict(frame[["a"]])


def test_heavy_libraries_are_imported_late():
    script = "import sys, svm_cvx; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pandas", "sklearn", "numba", "matplotlib", "dask", "pyarrow"} & set(loaded)
