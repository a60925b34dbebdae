"""The other libraries. Each is a function of a tolerance that fits from arrays in memory."""

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC

import svm_cvx

_FOREVER = 10**9
_MAX_DENSE_BYTES = 2e9
_KERNEL_ARGUMENTS = ("kernel", "gamma", "degree", "coef0")


def prepare(name: str, X: Any, y: Any, model: dict[str, Any]) -> Callable[[float], Any]:
    """Return the peer's fit. Any conversion that it needs is done now, outside the timing."""
    C, loss = model["C"], model.get("loss", "hinge")
    if name in ("libsvm", "intelex", "rehline") and sp.issparse(X):
        if 8 * X.shape[0] * X.shape[1] > _MAX_DENSE_BYTES:
            raise MemoryError("it needs X dense")
        # LIBSVM is faster on sparse rows that are mostly zero, and the other two on dense ones.
        X = X if name == "libsvm" and 4 * X.nnz < X.shape[0] * X.shape[1] else X.toarray()
    if name == "skglm":  # it works column by column
        X = sp.csc_matrix(X) if sp.issparse(X) else np.asfortranarray(X)
    kernel = {"kernel": "linear"} | {key: model[key] for key in _KERNEL_ARGUMENTS if key in model}
    l1_ratio = model.get("l1_ratio", 0.0)
    # LogisticRegression has no C from scikit-learn 1.10 on. A weight on each row says the same.
    costs = None if C == 1 else np.full(len(y), C)

    def fit(tol: float) -> Any:
        common = {"tol": tol, "max_iter": _FOREVER}
        if name == "textbook":
            return _textbook(X, y, C, l1=bool(l1_ratio), own_penalty=model.get("penalty"))
        if name == "skglm":
            from skglm import SparseLogisticRegression

            alpha = 1 / (C * len(y))
            return SparseLogisticRegression(alpha, fit_intercept=False, **common).fit(X, y)
        if name == "libsvm":
            return SVC(C=C, tol=tol, cache_size=200, **kernel).fit(X, y)
        if name == "intelex":
            from sklearnex.svm import SVC as IntelSVC

            threads = int(os.environ["OMP_NUM_THREADS"])
            return IntelSVC(C=C, tol=tol, cache_size=200, n_jobs=threads, **kernel).fit(X, y)
        if name == "rehline":
            return _rehline(X, y, common | {"C": C})
        if name in ("lbfgs", "newton-cholesky", "newton-cg"):
            return LogisticRegression(solver=name, **common).fit(X, y, costs)
        common |= {"fit_intercept": False, "random_state": 0}
        if loss == "logistic":
            logistic = LogisticRegression(solver="liblinear", l1_ratio=l1_ratio, **common)
            return logistic.fit(X, y, costs)
        penalty = "l1" if l1_ratio else "l2"
        return LinearSVC(penalty, loss, dual=name == "liblinear", C=C, **common).fit(X, y)

    return fit


def objective(fitted: Any, problem: svm_cvx.SVCProblem, optimum: svm_cvx.Solution) -> float:
    """Return the primal objective of a peer's answer."""
    b = float(np.ravel(getattr(fitted, "intercept_", 0.0))[0])
    if problem.kernel == "linear":
        w = fitted.coef_.toarray() if sp.issparse(fitted.coef_) else fitted.coef_
        return svm_cvx.certify(problem, w=np.ravel(w), b=b, alpha=optimum.alpha).primal_objective
    alpha = np.zeros(len(problem.y))
    alpha[fitted.support_] = np.abs(sp.csr_array(fitted.dual_coef_).toarray()[0])
    return svm_cvx.certify(problem, alpha=alpha, b=b).primal_objective


def _rehline(X: Any, y: Any, common: dict[str, Any]) -> Any:
    from rehline import ReHLine

    model = ReHLine(**common)
    model._U, model._V = -y[None, :], np.ones((1, len(y)))
    model.fit(X)
    return model


def _textbook(X: Any, y: Any, C: float, *, l1: bool, own_penalty: Any) -> Any:
    """The primal as a CVXPY user writes it, on Clarabel at its defaults."""

    w, b, slack = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    constraints = [cp.multiply(y, X @ w + b) >= 1 - slack, slack >= 0]
    penalty = cp.norm1(w) if l1 else cp.sum_squares(w) / 2
    if own_penalty:
        penalty += own_penalty(w, b)
    cp.Problem(cp.Minimize(penalty + C * cp.sum(slack)), constraints).solve("CLARABEL")
    return SimpleNamespace(coef_=w.value, intercept_=b.value)
