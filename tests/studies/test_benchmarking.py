"""`benchmark`: its rows, and the figures that follow from them."""

import json
import math
import signal
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import InvalidProblemError, SVCProblem, UnsupportedError, benchmark
from svm_cvx.runtime import clock
from svm_cvx.solvers import custom
from svm_cvx.studies import benchmarking
from svm_cvx.studies.benchmarking import make_record
from tests.support import LINE, SIGNS, blobs

X, Y = blobs()
PROBLEMS = {"hinge": SVCProblem(X, Y), "logistic": SVCProblem(X, Y, loss="logistic")}
LINE_ONLY = {"line": SVCProblem(LINE, SIGNS)}
RIGHT = {"w": [1.0], "b": -2.0, "alpha": [0, 0.5, 0.5, 0]}


def test_each_problem_form_and_solver_is_a_row_with_the_columns_of_compare():
    table = benchmark(
        PROBLEMS, solvers=["ipm", "clarabel"], forms=["primal", "hinge"], repeats=1
    ).table
    assert table[["problem", "form", "solver", "status"]].values.tolist() == [
        ["hinge", "primal", "ipm", "certified"],
        ["hinge", "primal", "clarabel", "certified"],
        ["hinge", "hinge", "clarabel", "certified"],
        ["logistic", "primal", "ipm", "unsupported"],
        ["logistic", "primal", "clarabel", "certified"],
    ]
    assert set(svm_cvx.compare(LINE_ONLY["line"], solvers="ipm").table) < set(table)
    assert list(table["build_seconds"][:2] > 0) == [False, True]


def test_by_default_every_able_solver_runs_on_all_rows():
    table = benchmark(
        {"long": SVCProblem(*blobs(2_100), loss="logistic")}, forms="primal", repeats=1
    ).table
    assert set(table["solver"]) - {"ecos"} == {"clarabel", "scs", "newton"}
    long = {"long": SVCProblem(*blobs(2_100))}
    assert benchmark(long, solvers="ipm", repeats=1).table["rows"][0] == 2_100
    assert benchmark(long, solvers="ipm", repeats=1, reduce=True).table["rows"][0] < 500


def test_the_warm_up_and_the_building_are_kept_out_of_the_median(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(clock.time, "perf_counter", lambda: seconds[0])
    durations, as_problem = [5, 1, 4, 2], custom._as_problem

    def slowly_built(program):
        seconds[0] += 0.5
        return as_problem(program)

    def mine(*_):
        seconds[0] += durations.pop(0)
        return RIGHT

    monkeypatch.setattr(custom, "_as_problem", slowly_built)
    svm_cvx.register_solver("mine", mine)
    row = benchmark(LINE_ONLY, solvers="mine").table.loc[0]
    assert not durations
    assert [row["seconds"], row["build_seconds"]] == pytest.approx([2, 0.5])


def test_one_bad_repeat_is_enough_to_fall_short():
    answers = [RIGHT, RIGHT, RIGHT | {"w": [2.0]}, RIGHT]
    svm_cvx.register_solver("moody", lambda *_: answers.pop())
    assert benchmark(LINE_ONLY, solvers="moody").table["status"][0] == "uncertified"


def test_a_crash_and_a_timeout_are_rows_that_count_as_unsolved():
    calls = []
    svm_cvx.register_solver("crash", lambda *_: calls.append("crash") or 1 / 0)
    svm_cvx.register_solver("late", lambda *_: calls.append("late") or time.sleep(0.06) or RIGHT)
    study = benchmark(LINE_ONLY, solvers=["crash", "late"], time_limit=0.05)
    assert calls == ["crash", "late"]
    assert list(study.table["status"]) == ["failed", "certified"]
    assert study.table["timed_out"][1]
    assert list(study.summary["solved"]) == [0, 0]
    assert len(svm_cvx.plot_profile(study).get_lines()) == 2


def test_a_problem_with_no_solution_is_a_row():
    problems = {"hard": SVCProblem(X, Y, math.inf)} | LINE_ONLY
    table = benchmark(problems, solvers="ipm").table
    assert list(table["status"]) == ["failed", "certified"]
    assert "cannot be separated" in table["solver_status"][0]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer signal")
def test_a_function_that_never_returns_is_stopped(monkeypatch):
    def endless(*_):
        while True:
            try:
                time.sleep(1)
            except Exception:
                continue

    monkeypatch.setattr(benchmarking, "_GRACE", 0.0)
    svm_cvx.register_solver("endless", endless)
    handler = signal.getsignal(signal.SIGALRM)
    row = benchmark(LINE_ONLY, solvers="endless", time_limit=0.05).table.loc[0]
    assert (row["status"], row["timed_out"]) == ("failed", True)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_declarations_and_registered_functions_run_in_parallel():
    svm_cvx.register_solver("mine", lambda *_: RIGHT)
    problems = LINE_ONLY | {"declared": svm_cvx.declare(LINE_ONLY["line"], "primal")}
    study = benchmark(problems, solvers=["mine", "piqp"], forms="primal", repeats=1, n_jobs=2)
    assert list(study.table["status"]) == ["certified", "certified", "unsupported", "certified"]


@pytest.mark.parametrize(
    ("problems", "options", "error"),
    [
        ({}, {}, InvalidProblemError),
        ([PROBLEMS["hinge"]], {}, InvalidProblemError),
        ({"pair": (X, Y)}, {}, InvalidProblemError),
        (PROBLEMS, {"repeats": 0}, InvalidProblemError),
        (PROBLEMS, {"forms": ["duel"]}, InvalidProblemError),
        (PROBLEMS, {"solvers": ["gurobi"]}, InvalidProblemError),
        (PROBLEMS, {"reduce": "yes"}, InvalidProblemError),
        (PROBLEMS, {"solvers": ["liblinear"]}, UnsupportedError),
    ],
)
def test_bad_arguments_are_refused(problems, options, error):
    with pytest.raises(error):
        benchmark(problems, **options)


@pytest.fixture
def race():
    """`fast` wins one problem and fails the other, where `slow` is the only one left."""
    table = pd.DataFrame(
        {
            "problem": ["z_1", "z_1", "a&b", "a&b"],
            "form": "primal",
            "solver": ["slow", "fast", "slow", "fast"],
            "status": ["certified", "certified", "certified", "uncertified"],
            "seconds": [0.39, 0.09, 0.09, 0.001],
            "timed_out": False,
        }
    )
    return svm_cvx.Benchmark(table=table, record={"options": {"time_limit": 9.99}})


def test_shifted_geometric_means_by_hand(race):
    summary = race.summary
    assert summary[["solver", "solved"]].values.tolist() == [["slow", 2], ["fast", 1]]
    means = [math.sqrt(0.4 * 0.1) - 0.01, math.sqrt(0.1 * 10) - 0.01]
    np.testing.assert_allclose(summary["shifted_geometric_mean"], means)
    np.testing.assert_allclose(summary["ratio"], [1, 0.99 / 0.19])


def test_the_profile_by_hand(race):
    slow, fast = svm_cvx.plot_profile(race).get_lines()
    np.testing.assert_allclose(slow.get_xydata()[:2], [[1, 0.5], [0.39 / 0.09, 1]])
    assert set(fast.get_ydata()) == {0.5}


def test_the_latex_table_is_pivoted_and_keeps_names_as_text(race, tmp_path):
    assert race.to_latex(tmp_path / "table.tex").splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Problem & slow & fast \\",
        r"\midrule",
        r"z\_1 & 0.39 & \textbf{0.09} \\",
        r"a\&b & \textbf{0.09} & -- \\",
        r"\midrule",
        r"Solved & 2 & 1 \\",
        r"Shifted geometric mean & \textbf{0.19} & 0.99 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert (tmp_path / "table.tex").read_text() == race.to_latex()


def test_the_record_is_json_with_versions_and_options():
    record = json.loads(
        json.dumps(benchmark(LINE_ONLY, solvers=["libsvm", "osqp"], tol=1e-5).record)
    )
    assert {"python", "svm_cvx", "scikit-learn", "osqp"} < set(record["versions"])
    assert record["versions"]["numpy"] == np.__version__
    assert (record["options"]["tol"], record["options"]["repeats"]) == (1e-5, 3)
    assert record["hardware"]["cores"] >= 1


def test_the_hash_follows_the_data_and_not_its_storage():
    def digest(*arguments, **options):
        record = make_record({"p": SVCProblem(*arguments, **options)}, [], {})
        return record["problems"]["p"]["sha256"]

    rows = X * (X > 0)
    stored = [rows, np.asfortranarray(rows), sp.csc_array(rows), da.from_array(rows, (25, -1))]
    assert len({digest(version, Y) for version in stored}) == 1
    others = [
        digest(np.nextafter(rows, 9), Y),
        digest(rows, -Y),
        digest(rows, Y, class_weight={1: 2}),
    ]
    assert len({digest(rows, Y), *others}) == 4
