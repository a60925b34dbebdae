"""Data and oracles for regression, the nu models and one class. None of it knows of terms."""

from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from svm_cvx import NuSVCProblem, NuSVRProblem, OneClassProblem, SVRProblem
from tests.support import data_file, libsvm

SQUARED = "squared_epsilon_insensitive"
GAMMA = 0.4
RBF = {"kernel": "rbf", "gamma": GAMMA}
KINDS = ("svr", "squared", "nu_svr", "nu_svc", "one_class")


def noisy_plane(n=50, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, X @ np.resize([2, -1, 0.5], d) + 3 + rng.normal(size=n)


def some_weights(n):
    return np.random.default_rng(n).choice([0, 0.5, 1, 2], n)


def problem_of(kind, n=50, d=3, container=np.asarray, **model):
    X, y = noisy_plane(n, d)
    model = {"kernel": "linear"} | model
    if kind == "one_class":
        return OneClassProblem(container(X + 3), **{"nu": 0.3} | model)
    if kind == "nu_svc":
        return NuSVCProblem(container(X), y > 3, **{"nu": 0.6} | model)
    if kind == "nu_svr":
        return NuSVRProblem(container(X), y, **{"nu": 0.4, "C": 0.7} | model)
    loss = {"loss": SQUARED} if kind == "squared" else {}
    return SVRProblem(container(X), y, **{"C": 0.7, "epsilon": 0.3} | loss | model)


def plain_optimum(problem):
    """Solve the model as its paper states it. Returns the objective and the training scores."""
    X = problem.X
    if problem.kernel == "rbf":
        values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=GAMMA))
        X = vectors * np.sqrt(np.maximum(values, 0))
    c = np.ones(X.shape[0]) if problem.sample_weight is None else problem.sample_weight
    w, b, level = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(nonneg=True)
    scores = X @ w + b * getattr(problem, "fit_intercept", True)
    l1 = getattr(problem, "l1_ratio", 0)
    objective = (1 - l1) * cp.sum_squares(w) / 2 + (l1 * cp.norm1(w) if l1 else 0)
    constraints = []
    match problem:
        case OneClassProblem():
            scores = X @ w - level
            objective += c @ cp.pos(-scores) - problem.nu * c.sum() * level
        case NuSVCProblem():
            margins = cp.multiply(2.0 * problem.y - 1, scores)
            objective += c @ cp.pos(level - margins) - problem.nu * c.sum() * level
        case NuSVRProblem():
            outside = cp.pos(cp.abs(problem.y - scores) - level)
            objective += problem.C * (c @ outside + problem.nu * c.sum() * level)
        case SVRProblem():
            for sign, share in ((1, problem.quantile), (-1, 1 - problem.quantile)):
                outside = cp.pos(sign * (problem.y - scores) - problem.epsilon)
                paid = cp.square(outside) if problem.loss == SQUARED else outside
                objective += 2 * share * problem.C * c @ paid
            objective += problem.penalty(w, b) if problem.penalty else 0
            constraints = problem.constraints(w, b) if problem.constraints else []
    tight = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL", **tight), scores.value


def assert_brackets(proof, optimum):
    assert proof.holds
    assert proof.dual_objective <= optimum + 1e-8 * abs(optimum)
    assert proof.primal_objective >= optimum - 1e-8 * abs(optimum)


@cache
def public(name, standardised=True):
    if name == "svmguide1":
        X, y = libsvm(name)
        X = X.toarray()
    else:
        table = pd.read_csv(data_file(f"csv/{name}.csv.gz"))
        X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    return scale(X) if standardised else X, y
