"""The audit, the benchmark and the pictures, on the other models."""

import warnings

import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.svm import SVR, LinearSVR, NuSVC, NuSVR, OneClassSVM

from svm_cvx import InvalidProblemError, audit, benchmark, plot_boundary, plot_kkt, solve
from tests.family import KINDS, RBF, noisy_plane, plain_optimum, problem_of, some_weights

MODELS = {
    "svr": SVR(epsilon=0.3, C=0.7),
    "nu_svr": NuSVR(nu=0.4, C=0.7),
    "nu_svc": NuSVC(nu=0.6),
    "one_class": OneClassSVM(nu=0.3),
}


def axes():
    return Figure().subplots()


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("model", [{"kernel": "linear"}, RBF])
def test_an_audit_tells_a_careful_fit_from_a_hasty_one(kind, model):
    weights = some_weights(80)
    problem = problem_of(kind, 80, sample_weight=weights, **model)
    y = getattr(problem, "y", None)
    audits = []
    for options in ({"tol": 1e-9}, {"max_iter": 3}):
        with warnings.catch_warnings(action="ignore"):
            fitted = clone(MODELS[kind]).set_params(**model, **options).fit(problem.X, y, weights)
        audits.append(audit(fitted, problem.X, y, weights))
    careful, hasty = audits
    assert careful.solution.objective == pytest.approx(plain_optimum(problem)[0], rel=1e-7)
    assert abs(careful.suboptimality) < 1e-5
    assert careful.w_distance < 1e-2 < hasty.w_distance
    assert hasty.suboptimality > 1e-3
    assert hasty.changed_predictions > careful.changed_predictions
    assert hasty.broken


def test_an_audit_finds_the_intercept_that_liblinear_penalises():
    X, y = noisy_plane()
    found = audit(LinearSVR(epsilon=0.2, tol=1e-10, max_iter=10**6).fit(X, y), X, y)
    assert found.problem.X.shape == (50, 4)
    assert abs(found.suboptimality) < 1e-6


def test_an_audit_of_regression_needs_y():
    X, y = noisy_plane()
    with pytest.raises(InvalidProblemError, match="Pass the y"):
        audit(SVR().fit(X, y), X)


def test_a_benchmark_takes_them_all_and_tells_their_targets_apart():
    problems = {kind: problem_of(kind) for kind in KINDS}
    problems["other"] = problems["svr"].replace(y=problems["svr"].y + 1)
    study = benchmark(problems, solvers=["clarabel"], forms=["dual"], repeats=1)
    assert list(study.table["status"]) == ["certified"] * 6
    assert list(study.table["rows"]) == [50] * 6
    assert study.record["problems"]["svr"]["sha256"] != study.record["problems"]["other"]["sha256"]


@pytest.mark.parametrize("kind", ["svr", "nu_svr"])
@pytest.mark.parametrize("d", [1, 3])
def test_the_tube_is_drawn_at_epsilon_from_the_fit(kind, d):
    problem = problem_of(kind, d=d, **RBF)
    solution = solve(problem)
    ax = plot_boundary(problem, solution, axes())
    low, high, fit = ax.lines
    x = fit.get_xdata()
    np.testing.assert_allclose(fit.get_ydata(), solution.predict(x[:, None]) if d == 1 else x)
    np.testing.assert_allclose(high.get_ydata() - low.get_ydata(), 2 * solution.epsilon)
    assert legend_of(ax)[0] == "tube"


@pytest.mark.parametrize("kind", ["one_class", "nu_svc"])
@pytest.mark.parametrize("model", [{}, RBF])
@pytest.mark.parametrize("d", [1, 2])
def test_the_boundary_and_the_margins_are_drawn_where_they_are(kind, model, d):
    problem = problem_of(kind, d=d, **model)
    solution = solve(problem)
    ax = plot_boundary(problem, solution, axes(), show_width=True)
    [contours] = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    expected = [0] if kind == "one_class" else [-solution.rho, 0, solution.rho]
    for path, score in zip(contours.get_paths(), expected, strict=True):
        found = solution.decision_function(path.vertices[:, :d])
        np.testing.assert_allclose(found, score, atol=1e-2 * solution.rho)
    assert ("outlier" in legend_of(ax)) == (kind == "one_class")


@pytest.mark.parametrize("kind", KINDS)
def test_the_kkt_picture_marks_only_a_wrong_answer(kind):
    problem = problem_of(kind)
    solution = solve(problem, tol=1e-9)
    assert legend_of(plot_kkt(problem, solution, axes()))[-1] == "violations (0)"
    wrong = plot_kkt(problem, ax=axes(), w=solution.w, b=solution.b, alpha=solution.alpha[::-1])
    assert legend_of(wrong)[-1] != "violations (0)"
