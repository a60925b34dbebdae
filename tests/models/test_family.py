"""What the four other problem classes accept, and how they refuse the rest."""

import pickle
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest

from svm_cvx import InvalidProblemError, NuSVCProblem, SVRProblem, UnsupportedError, certify, solve
from tests.family import KINDS, RBF, noisy_plane, plain_optimum, problem_of
from tests.support import peak_bytes

X, Y = noisy_plane(12)
LABELS = np.arange(12) < 3


@pytest.mark.parametrize("nu", [0, -0.1, 1.01, np.nan, True, "half"])
@pytest.mark.parametrize("kind", ["nu_svr", "nu_svc", "one_class"])
def test_nu_outside_its_range(kind, nu):
    with pytest.raises(InvalidProblemError, match="nu must be a number above 0 and at most 1"):
        problem_of(kind, nu=nu)


@pytest.mark.parametrize(("positives", "shown"), [(3, 0.5), (4, 0.666666), (1, 0.166666)])
def test_an_infeasible_nu_names_the_largest_that_works(positives, shown):
    labels = np.arange(12) < positives
    with pytest.raises(InvalidProblemError, match=f"the largest nu that works is {shown}\\. "):
        NuSVCProblem(X, labels, nu=0.7)
    assert solve(NuSVCProblem(X, labels, nu=shown, **RBF)).status == "certified"


def test_the_largest_nu_works_though_its_float_is_a_little_larger():
    rows, _ = noisy_plane(100)
    problem = NuSVCProblem(rows, np.arange(100) < 40, nu=0.8)
    solution = solve(problem)
    assert Fraction(0.8) > Fraction(4, 5)
    assert certify(problem, w=solution.w, b=solution.b, alpha=solution.alpha, exact=True).holds
    np.testing.assert_allclose(solution.alpha[:40], 1, atol=1e-6)


def test_balanced_classes_admit_any_nu():
    assert solve(NuSVCProblem(X, LABELS, nu=1, class_weight="balanced")).status == "certified"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"epsilon": -0.1}, "epsilon must be a number of at least 0"),
        ({"epsilon": np.inf}, "epsilon must be"),
        ({"quantile": 0}, "quantile.* between 0 and 1"),
        ({"quantile": 1}, "quantile.* between 0 and 1"),
        ({"C": np.inf}, "C, which for regression is finite"),
        ({"loss": "hinge"}, "must be epsilon_insensitive or squared"),
        ({"y": ["1.5"] * 12}, "Regression needs numbers in y, but row 0 has '1.5'"),
        ({"y": np.array([1.0] * 11 + ["high"], object)}, "row 11 has 'high'"),
        ({"y": [1.0] * 11 + [np.nan]}, "y is nan in row 11"),
        ({"y": np.full(12, 2**53 + 1)}, "float64 would round"),
        ({"y": Y[:5]}, "y must have length 12"),
        ({"sample_weight": np.zeros(12)}, "Every row has weight zero"),
    ],
)
def test_bad_arguments_of_regression(model, message):
    with pytest.raises(InvalidProblemError, match=message):
        SVRProblem(X, **{"y": Y} | model)


def test_what_has_no_meaning_is_refused():
    with pytest.raises(UnsupportedError, match="a kernel model has none"):
        SVRProblem(X, Y, kernel="rbf", l1_ratio=0.5)
    with pytest.raises(UnsupportedError, match="needs its rows in memory"):
        problem_of("nu_svr", container=da.from_array)


@pytest.mark.parametrize("kind", ["svr", "nu_svr"])
def test_another_cost_is_the_problem_stated_anew(kind):
    changed = solve(problem_of(kind).replace(C=5)).objective
    assert changed == pytest.approx(plain_optimum(problem_of(kind, C=5))[0], rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", [{}, RBF])
def test_a_weight_is_a_repeated_row(kind, model):
    weights = np.random.default_rng(0).integers(0, 3, 50)
    problem = problem_of(kind, sample_weight=weights, **model)
    rows = np.repeat(np.arange(50), weights)
    data = {"X": problem.X[rows]} | ({} if kind == "one_class" else {"y": problem.y[rows]})
    repeated = solve(problem.replace(sample_weight=None, **data), tol=1e-8)
    scores = solve(problem, tol=1e-8).decision_function(problem.X)
    np.testing.assert_allclose(scores, repeated.decision_function(problem.X), atol=1e-5)


def test_a_long_regression_does_not_copy_its_rows():
    rows, y = noisy_plane(100_000, 60)
    solve(SVRProblem(rows[:3000], y[:3000]))
    assert peak_bytes(lambda: solve(SVRProblem(rows, y))) < rows.nbytes


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_problem_and_solution_are_whole(kind):
    problem = problem_of(kind, **RBF)
    solution = pickle.loads(pickle.dumps(solve(problem)))
    assert solution.table.equals(solve(pickle.loads(pickle.dumps(problem))).table)


def test_the_default_tube_follows_the_spread_of_small_targets():
    rows, targets = [[0], [1], [2], [3]], np.array([-1.0, -1, 1, 1])
    problem = SVRProblem(rows, targets)
    assert problem.epsilon == 0.1
    small = problem.replace(y=5 + 1e-3 * targets)
    assert small.epsilon == 2e-4
    assert pickle.loads(pickle.dumps(small)).replace(y=1e-200 * targets).epsilon == 2e-201
    assert small.replace(sample_weight=[1, 0, 4.5, 4.5]).epsilon == 1.2e-4
    assert small.replace(epsilon=0.1).replace(y=1e-3 * targets).epsilon == 0.1
    assert problem.replace(y=np.full(4, 0.3)).epsilon == 0.1
