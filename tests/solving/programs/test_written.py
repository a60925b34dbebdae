"""A loss that is a function, and terms on the scores: in problems, estimators and searches."""

import cloudpickle
import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import (
    CertifiedSVC,
    CertifiedSVR,
    InvalidProblemError,
    SVCProblem,
    SVRProblem,
    UnsupportedError,
    certify,
    solve,
)
from tests.support import blobs

X, Y = blobs(60, 3)
NEW_ROWS, _ = blobs(15, 3, seed=1)
HEIGHT = X @ [1, -2, 0.5] + np.sin(3 * X[:, 0]) + 50
THREE = np.digitize(HEIGHT, np.quantile(HEIGHT, [0.3, 0.6]))
KERNELS = {
    "linear": {},
    "rbf": {"kernel": "rbf", "gamma": 0.5},
    "poly": {"kernel": "poly", "degree": 2, "coef0": 1.0},
    "laplacian": {"kernel": "laplacian"},
    "callable": {"kernel": lambda A, B: (A @ B.T + 1) ** 2},
}
BUILT_IN = {
    "hinge": lambda m: cp.pos(1 - m),
    "squared_hinge": lambda m: cp.square(cp.pos(1 - m)),
    "logistic": lambda m: cp.logistic(-m),
}


def pinball(m):
    return cp.maximum(1 - m, (m - 1) / 2)


def universum(f, X, y):
    return 2 * cp.norm1(f(NEW_ROWS[:5]))


def monotone(f, X, y):
    return {"rising": f(X[:8] + np.array([1, 0, 0])) <= f(X[:8])}


def by_plain_cvxpy(kernel, on_scores):
    """Return the optimum, and the scores at the new rows, on features that factor K."""
    rows = np.vstack([X, NEW_ROWS, X[:8] + np.array([1, 0, 0])])
    values, vectors = np.linalg.eigh(rbf_kernel(rows, gamma=0.5))
    features = rows if kernel == "linear" else vectors * np.sqrt(np.maximum(values, 0))
    w, b = cp.Variable(features.shape[1]), cp.Variable()

    def f(Z):
        return features[[np.abs(rows - z).sum(axis=1).argmin() for z in Z]] @ w + b

    objective = cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(Y, f(X))))
    objective += on_scores.get("score_penalty", lambda *_: 0)(f, X, Y)
    named = on_scores.get("score_constraints", lambda *_: {})(f, X, Y)
    optimum = cp.Problem(cp.Minimize(objective), list(named.values())).solve("CLARABEL")
    return optimum, f(NEW_ROWS).value


@pytest.mark.parametrize("loss", BUILT_IN)
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_loss_in_one_line_gives_the_built_in_model(kernel, loss):
    known = SVCProblem(X, Y, 2, loss=loss, sample_weight=np.arange(60) % 3, **KERNELS[kernel])
    problem = known.replace(loss=BUILT_IN[loss])
    solution, expected = solve(problem), solve(known)
    assert solution.certificate.independent
    assert solution.objective == pytest.approx(expected.objective, rel=2e-6)
    assert solution.margins == pytest.approx(expected.margins, abs=2e-3)
    scores = solution.decision_function(NEW_ROWS)
    assert scores == pytest.approx(expected.decision_function(NEW_ROWS), abs=2e-3)
    answer = {"alpha": solution.alpha} if KERNELS[kernel] else {"w": solution.w}
    assert certify(problem, **answer, b=solution.b).holds
    assert not certify(problem, **answer, b=solution.b + 0.5).holds


def test_it_takes_a_precomputed_kernel_and_sparse_rows():
    expected = solve(SVCProblem(X, Y, loss=pinball, **KERNELS["rbf"])).decision_function(NEW_ROWS)
    given = solve(SVCProblem(rbf_kernel(X, gamma=0.5), Y, loss=pinball, kernel="precomputed"))
    sparse = solve(SVCProblem(sp.csr_array(X), Y, loss=pinball, **KERNELS["rbf"]))
    scores = given.decision_function(rbf_kernel(NEW_ROWS, X, gamma=0.5))
    assert scores == pytest.approx(expected, abs=1e-3)
    assert sparse.decision_function(NEW_ROWS) == pytest.approx(expected, abs=1e-3)


def test_a_loss_that_rises_again_gives_the_least_squares_machine():
    K = rbf_kernel(X, gamma=0.5)
    system = np.block([[K + np.eye(60), np.ones((60, 1))], [np.ones(60), 0]])
    *weights, b = np.linalg.solve(system, np.append(Y, 0))
    model = CertifiedSVC(loss=lambda m: cp.square(1 - m) / 2, **KERNELS["rbf"]).fit(X, Y)
    expected = rbf_kernel(NEW_ROWS, X, gamma=0.5) @ weights + b
    assert model.decision_function(NEW_ROWS) == pytest.approx(expected, abs=1e-4)
    attributes = rbf_kernel(NEW_ROWS, model.support_vectors_, gamma=0.5) @ model.dual_coef_[0]
    assert attributes + model.intercept_ == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_in_regression_it_is_a_function_of_the_residuals(kernel):
    known = CertifiedSVR(epsilon=0.0, quantile=0.8, kernel=kernel).fit(X, HEIGHT)
    written = CertifiedSVR(loss=lambda r: cp.maximum(1.6 * r, -0.4 * r), kernel=kernel).fit(
        X, HEIGHT
    )
    assert written.solutions_[0].objective == pytest.approx(known.solutions_[0].objective, rel=2e-6)
    assert np.ptp(written.predict(NEW_ROWS) - known.predict(NEW_ROWS)) < 1e-2
    assert written.solutions_[0].margins == pytest.approx(HEIGHT - written.predict(X))
    with pytest.raises(svm_cvx.SVMError, match="whole loss"):
        SVRProblem(X, HEIGHT, loss=cp.abs, epsilon=0.5)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda m: cp.sqrt(m), "not a real convex function"),
        (lambda m: cp.sum(cp.pos(1 - m)), "one entry for each margin"),
        (lambda m: np.maximum(0, 1 - m), "loss"),
        (lambda m: cp.pos(cp.Variable() - m), "no variable or parameter"),
        (lambda m: cp.loggamma(m), "loggamma"),
    ],
)
def test_a_bad_loss_is_refused(loss, cause):
    with pytest.raises((InvalidProblemError, UnsupportedError), match=cause):
        SVCProblem(X, Y, loss=loss)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "on_scores",
    [
        {"score_penalty": universum},
        {"score_constraints": monotone},
        {
            "score_penalty": lambda f, X, y: cp.sum_squares(cp.diff(f(X))),
            "score_constraints": monotone,
        },
    ],
    ids=["Universum", "monotone", "Laplacian and monotone"],
)
def test_terms_on_the_scores_give_the_model_of_plain_cvxpy(kernel, on_scores):
    optimum, scores = by_plain_cvxpy(kernel, on_scores)
    model = CertifiedSVC(**KERNELS[kernel], **on_scores).fit(X, Y)
    [solution] = model.solutions_
    assert solution.objective == pytest.approx(optimum, rel=2e-6)
    assert optimum > 1.01 * solve(SVCProblem(X, Y, **KERNELS[kernel])).objective
    assert ("rising" in solution.multipliers) == ("score_constraints" in on_scores)
    for item in (model, solution, cloudpickle.loads(cloudpickle.dumps(model))):
        assert item.decision_function(NEW_ROWS) == pytest.approx(scores, abs=3e-3)
    assert hasattr(model, "dual_coef_") == (kernel == "linear")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_in_regression_the_scores_are_the_predictions(kernel):
    def capped(f, X, y):
        return [f(np.vstack([X, NEW_ROWS])) <= np.median(y)]

    model = CertifiedSVR(kernel=kernel, score_constraints=capped).fit(X, HEIGHT)
    assert model.predict(np.vstack([X, NEW_ROWS])).max() == pytest.approx(np.median(HEIGHT))


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
@pytest.mark.parametrize(
    "own", [{"loss": pinball}, {"score_penalty": universum}], ids=["loss", "further rows"]
)
def test_several_classes_predict_by_each_problems_own_model(multiclass, own, tmp_path):
    model = CertifiedSVC(multiclass=multiclass, **KERNELS["rbf"], **own).fit(X, THREE)
    by_problem = np.array([part.decision_function(X) for part in model.solutions_]).T
    if multiclass == "ovr":
        assert model.decision_function(X) == pytest.approx(by_problem)
    else:
        votes = np.where(by_problem > 0, [1, 2, 2], [0, 0, 1])
        has_winner = np.array([len(set(row)) == 2 for row in votes])
        assert (model.predict(X) == np.median(votes, axis=1))[has_winner].all()
    assert (cloudpickle.loads(cloudpickle.dumps(model)).predict(X) == model.predict(X)).all()
    with pytest.raises(svm_cvx.SVMError, match="pickle"):
        svm_cvx.save_model(model, tmp_path / "model.svm")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_each_fold_gets_its_own_rows_and_so_noise_stays_noise(kernel):
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(60, 80)), np.arange(60) % 2
    seen = []

    def fit_the_labels(f, X, y):
        seen.append(len(X))
        return 100 * cp.sum_squares(f(X) - (2 * y - 1))

    model = CertifiedSVC(kernel=kernel, score_penalty=fit_the_labels)
    assert cross_val_score(model, noise, labels, cv=3).mean() < 0.7
    grid = {"gammas": [0.01]} if kernel == "rbf" else {}
    search = svm_cvx.CertifiedSearchCV(model, Cs=[1, 10], cv=3, refit=False, **grid)
    assert search.fit(noise, labels).cv_results_["mean_test_score"].max() < 0.7
    problem = SVCProblem(noise, labels, kernel=kernel, score_penalty=fit_the_labels)
    assert set(seen) == {40, 60}
    path = svm_cvx.regularization_path(problem, [1, 10], cv=3)
    assert path.table["cv_error"].min() > 0.3


def test_a_search_scores_a_written_loss_as_scikit_learn_does():
    model = CertifiedSVC(kernel="rbf", loss=BUILT_IN["hinge"])
    search = svm_cvx.CertifiedSearchCV(model, Cs=[0.5, 4], gammas=[0.5], cv=KFold(3)).fit(X, Y)
    expected = [cross_val_score(SVC(C=C, gamma=0.5), X, Y, cv=KFold(3)).mean() for C in (0.5, 4)]
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda f, X, y: [f(X[:, :2]) >= 0], "3 columns, not 2"),
        (lambda f, X, y: [cp.abs(f(X)) >= 1], "not convex"),
        (lambda w, b: [w >= 0], "f, X, y"),
    ],
)
def test_bad_terms_on_the_scores_are_refused(function, cause):
    with pytest.raises(InvalidProblemError, match=cause):
        SVCProblem(X, Y, kernel="rbf", score_constraints=function)


def test_contradictory_scores_are_proved_so():
    def contradictory(f, X, y):
        return [f(X[:8]) >= 1, f(X[:8]) <= 0]

    with pytest.raises(svm_cvx.InfeasibleError, match="proved"):
        solve(SVCProblem(X, Y, kernel="rbf", score_constraints=contradictory))
