"""The exact path, against breakpoints found by hand and against separate solves."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale

import svm_cvx
from svm_cvx import SVCProblem, regularization_path
from tests.command import run
from tests.support import LINE, SIGNS, blobs, cancer, data_file

CHANGES = ["to_outside", "to_margin", "to_inside"]


def table_of(name):
    table = pd.read_csv(data_file(f"csv/{name}.csv.gz"))
    return table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1]


def many_duplicates():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 3, (400, 3)).astype(float)
    return rows, rows.sum(axis=1) + rng.normal(size=400) > 3.5


def require_separate_solves(problem, count, decades=(-4, 3)):
    path = regularization_path(problem, "exact")
    assert (path.table["status"] == "certified").all()
    for C in 10 ** np.random.default_rng(0).uniform(*decades, count):
        read, solved = path.at(C), svm_cvx.solve(problem.replace(C=C), tol=1e-8)
        assert (read.solver, read.status) == ("path", "certified")
        assert read.objective == pytest.approx(solved.objective, rel=1e-7)
        assert np.allclose(read.margins, solved.margins, atol=1e-3)
    return path


def test_the_breakpoints_of_four_points_are_those_found_by_hand():
    """With all inside, w = 7 C, and the outer two meet their margins when 5 w = 2.

    They leave at w = 2 C = 0.4, which empties the margin. The inner two meet theirs at w = 1.
    """
    path = regularization_path(SVCProblem(LINE, SIGNS), "exact")
    assert path.table["C"].tolist() == pytest.approx([2 / 35, 0.2, 0.5], rel=1e-8)
    assert path.table[CHANGES].values.tolist() == [
        [(), (0, 3), ()],
        [(0, 3), (), ()],
        [(), (1, 2), ()],
    ]
    assert [solution.w[0] for solution in path.solutions] == pytest.approx([0.4, 0.4, 1])
    weights = [path.at(C).w[0] for C in (1e-12, 0.01, 0.3, 1e9, np.inf)]
    assert weights == pytest.approx([7e-12, 0.07, 0.6, 1, 1])
    assert path.at(0.3).b_interval == pytest.approx((-1.6, -1.0))


@pytest.mark.parametrize(
    ("name", "model"),
    [("esl_mixture", {"kernel": "rbf", "gamma": 1.0}), ("sonar", {}), ("duplicates", {})],
)
def test_it_matches_separate_solves_at_200_values_of_C(name, model):
    rows, y = many_duplicates() if name == "duplicates" else table_of(name)
    require_separate_solves(SVCProblem(scale(rows) if name == "sonar" else rows, y, **model), 200)


@pytest.mark.parametrize("seed", range(24))
def test_ties_weights_and_every_kernel_are_ordinary_input(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(6, 80))
    rows = rng.integers(0, 4, (n, rng.integers(1, 5))) + [0.0, 1e6][seed % 8 == 0]
    y = np.append([False, True], rows[2:, 0] - rows[:, 0].min() + rng.normal(size=n - 2) > 2)
    model = {"kernel": ["linear", "rbf", "linear", "poly"][seed % 4], "gamma": 0.3}
    weights = np.append([1, 1], rng.integers(0, 3, n - 2)) if seed % 3 else None
    problem = SVCProblem(rows, y, sample_weight=weights, fit_intercept=seed % 8 != 2, **model)
    path = require_separate_solves(problem, 5, (-5, 2))
    assert "Rounding" not in repr(path)


def test_alpha_is_a_straight_line_between_breakpoints_and_the_changes_are_true():
    problem = SVCProblem(*blobs(50, 3), kernel="rbf", class_weight={1: 2.0})
    path = regularization_path(problem, "exact")
    Cs = path.table["C"].to_numpy()
    sets = {}
    for k, changes in enumerate(path.table[CHANGES].values[:-1]):
        sets |= {row: place for place, rows in enumerate(changes) for row in rows}
        middle = problem.replace(C=(Cs[k] + Cs[k + 1]) / 2)
        alpha = svm_cvx.solve(middle, tol=1e-9).alpha
        ends = path.solutions[k : k + 2]
        assert np.allclose((ends[0].alpha + ends[1].alpha) / 2, alpha, atol=1e-5 * middle.C)
        found = 1 * (alpha > 1e-9 * middle.costs) + (alpha > (1 - 1e-9) * middle.costs)
        assert all(found[row] == place for row, place in sets.items())
    assert len(Cs) > 50


def test_a_class_that_lies_on_the_margin_at_every_C_has_no_breakpoint():
    """The one positive row is the mean of the negative ones, so w is always zero."""
    path = regularization_path(SVCProblem([[-1], [0], [1], [-2], [2]], [0, 1, 0, 0, 0]), "exact")
    assert path.table.empty
    assert (path.at(7).objective, path.at(7).b) == pytest.approx((14, -1))


def test_where_rounding_ends_it_that_is_said_and_a_solver_goes_on():
    rows, y = cancer(standardised=False)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="Rounding ends the exact path"):
        path = regularization_path(SVCProblem(100 * rows[:150], y[:150]), "exact")
    assert "Rounding ends this path" in repr(path)
    assert (path.table["status"] == "certified").all()
    assert path.at(1.0).solver != "path"


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ({"loss": "logistic"}, {}, "hinge loss"),
        ({"l1_ratio": 0.5}, {}, "no l1_ratio"),
        ({}, {"cv": 2}, "takes no cv"),
        ({}, {"solver": "osqp"}, "takes no cv"),
        ({}, {"time_limit": 1}, "takes no cv"),
    ],
)
def test_what_it_cannot_honour_is_refused(model, options, cause):
    with pytest.raises(svm_cvx.UnsupportedError, match=cause):
        regularization_path(SVCProblem(LINE, SIGNS, **model), "exact", **options)


def test_too_many_distinct_rows_are_refused():
    with pytest.raises(svm_cvx.UnsupportedError, match="at most 5,000 distinct rows"):
        regularization_path(SVCProblem(*blobs(5_001)), "exact")


def test_a_pickle_keeps_the_whole_path_and_names_no_inner_class():
    path = regularization_path(SVCProblem(*blobs(30), kernel="rbf"), "exact")
    stored = pickle.dumps(path)
    assert b"homotopy" not in stored and b"exact_path" not in stored
    opened = pickle.loads(stored)
    assert opened.table.equals(path.table) and len(opened.solutions) == len(path.table)
    assert opened.at(0.77).solver == "path"
    assert np.allclose(opened.at(0.77).alpha, path.at(0.77).alpha)


def test_a_list_of_Cs_has_any_other_C_too_but_its_pickle_holds_no_rows():
    path = regularization_path(SVCProblem(LINE, SIGNS), [0.01, 1])
    assert path.at(1) is path.solutions[1]
    assert path.at(0.3).w == pytest.approx([0.6])
    opened = pickle.loads(pickle.dumps(path))
    assert opened.at(0.01).w == pytest.approx([0.07])
    with pytest.raises(svm_cvx.UnsupportedError, match="pickled without its data"):
        opened.at(0.3)


def test_the_picture_draws_w_and_alpha_as_they_are_between_the_breakpoints():
    path = regularization_path(SVCProblem(LINE, SIGNS), "exact")
    [line] = svm_cvx.plot_path(path, show="w").lines
    Cs, w = line.get_data()
    assert np.allclose(w, np.maximum(0.4, 2 * Cs)) and len(Cs) > 100
    lines = svm_cvx.plot_path(path, show="alpha").lines
    assert [line.get_ydata()[-1] for line in lines] == pytest.approx([0, 1, 1, 0], abs=1e-7)
    with pytest.raises(svm_cvx.UnsupportedError, match="no w"):
        svm_cvx.plot_path(regularization_path(SVCProblem(LINE, SIGNS, kernel="rbf"), [1]), show="w")


def test_the_command_prints_the_breakpoints(tmp_path):
    pd.DataFrame({"x": LINE[:, 0], "y": SIGNS}).to_csv(tmp_path / "d.csv", index=False)
    assert "to_margin" in run("path", tmp_path / "d.csv", "--Cs", "exact").stdout
    found = json.loads(run("path", tmp_path / "d.csv", "--Cs", "exact", "--json").stdout)
    assert [row["to_margin"] for row in found["table"]] == [[0, 3], [], [1, 2]]
