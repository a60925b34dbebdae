import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_info, threadpool_limits

import svm_cvx
from svm_cvx import SVCProblem, solve
from svm_cvx.core.problem import program_of
from svm_cvx.data.duplicates import find_duplicates
from svm_cvx.solving import collapse
from svm_cvx.solving.collapse import distances_at, nearest
from svm_cvx.solving.smoothed_start import SmoothedStart
from tests.support import LINE, SIGNS, blobs

N = 6_000


def shaped(kind):
    rng, (X, y), model = np.random.default_rng(1), blobs(N, 6), {}
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "duplicates":
        X = X[:, :2].round()
    elif kind == "rare noise":  # the optimum is w = 0, with one whole class on the margin
        X, y = rng.normal(size=(N, 6)), rng.random(N) < 0.02
    elif kind == "one positive":
        y = np.arange(N) == 17
    elif kind == "scales":
        X = X * 10.0 ** np.arange(-3, 3) + 1e5
    elif kind == "heavy tails":
        X, model = X * rng.standard_cauchy((N, 1)) ** 2, {"C": 100}
    elif kind == "sparse":
        X, model = sp.csr_array(X * (rng.random(X.shape) < 0.15)), {"C": 30}
    elif kind == "sparse, small C":
        X, model = sp.csr_array(X * (rng.random(X.shape) < 0.15)), {"C": 0.01}
    elif kind == "weights":
        model = {"sample_weight": rng.lognormal(0, 3, N) * (rng.random(N) < 0.7)}
    elif kind in ("separable", "hard"):
        (X, y), model = blobs(N, 6, distance=12), {"C": math.inf if kind == "hard" else 1e5}
    elif kind == "rare columns":  # standardised, and constant in any sample that misses one row
        X = scale(np.column_stack([X, np.eye(N, 8, -1)]))
    elif kind == "nearly constant":
        X = np.column_stack([X, 1 + 1e-15 * rng.normal(size=N) + np.eye(N, 1, -1)[:, 0]])
    elif kind == "tiny C":
        model = {"C": 1e-7}
    return X, y, model


KINDS = ["plain", "sorted", "duplicates", "rare noise", "one positive", "scales", "heavy tails"]
KINDS += ["sparse", "sparse, small C", "weights", "separable", "hard", "tiny C"]
KINDS += ["rare columns", "nearly constant"]
# A whole class is on the margin in the first, and the guess is poor in the others.
WIDENING = [("rare noise", True), ("heavy tails", True), ("scales", False)]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_path_matches_the_whole_problem(kind, intercept):
    X, y, model = shaped(kind)
    problem = SVCProblem(X, y, fit_intercept=intercept, **model)
    fast, whole = solve(problem, reduce=True), solve(problem, reduce=False)
    assert [a.status for a in fast.attempts] == ["certified"]
    assert fast.attempts[0].rows < (N if (kind, intercept) in WIDENING else N / 3)
    assert whole.attempts[0].rows == N
    assert fast.objective == pytest.approx(whole.objective, rel=1e-6)
    assert len(fast.alpha) == len(fast.slack) == len(fast.roles) == N


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_only_rows_that_are_equal_in_every_entry_are_merged(container):
    """The second column is too small beside its largest entry to show in a projection."""
    X = container([[1, 1e-30], [1, 2e-30], [1, 1e-30], [1, 1e-30], [0, 1]])
    first, groups = find_duplicates(X, np.array([1, 1, 1, -1, 1]))
    assert list(first[groups]) == [0, 1, 0, 3, 4]


def test_the_spread_of_a_column_comes_from_every_row():
    X = scale(np.eye(N, 2, -1))
    assert SVCProblem(X, np.arange(N) % 2)._program.terms.column_scale == pytest.approx(
        [1, 1], rel=1e-3
    )


def test_a_bad_guess_costs_rounds_but_not_the_answer(monkeypatch):
    problem = SVCProblem(*blobs(N))
    expected = solve(problem)
    assert expected.attempts[0].rows < 200
    monkeypatch.setattr(
        collapse,
        "smoothed_start",
        lambda *_: SmoothedStart(z=np.array([-1.0, 2, 0, 0, 1]), width=0.01),
    )
    assert solve(problem).objective == pytest.approx(expected.objective, rel=1e-6)


def test_a_large_inseparable_hard_margin_is_refused():
    with pytest.raises(svm_cvx.NotSeparableError):
        solve(SVCProblem(*blobs(N), math.inf))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"kernel": "rbf"}, {"reduce": True}),
        ({"loss": "logistic"}, {"reduce": True}),
        ({}, {"reduce": "yes"}),
        ({}, {"tol": 0}),
        ({}, {"time_limit": -1}),
        ({}, {"polish": "no"}),
        ({}, {"start": [1, 2]}),
    ],
)
def test_options_that_cannot_be_honoured_raise(model, options):
    with pytest.raises(svm_cvx.SVMError, match=next(iter(options))):
        solve(SVCProblem(LINE, SIGNS, **model), **options)


def test_threads_do_not_interfere():
    problem = SVCProblem(*blobs(2_000))
    capped = problem.replace(constraints=lambda w, b: [w[0] <= 0.1])
    tasks = [(p, s) for p in (problem, capped) for s in ("auto", "clarabel", "osqp", "piqp")] * 2

    def objective(task):
        return solve(task[0], solver=task[1]).objective

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        assert list(pool.map(objective, tasks)) == list(map(objective, tasks))
        assert threadpool_info()[: len(before)] == before


def test_equal_rows_with_different_targets_stay_apart():
    rows = np.repeat(np.arange(5.0), 2)[:, None]
    program = program_of(svm_cvx.SVRProblem(rows, np.arange(10.0)))
    split = nearest(program.terms, distances_at(program.terms, np.zeros(2)), 20)
    assert collapse.collapse(program, split).small.terms.n == 20
