"""Measuring a cell of regression, a nu model or one class. We certify at 1e-6.

LIBSVM runs at scikit-learn's defaults. Without an intercept, a peer gets the loosest tolerance at
which its objective is within 1e-6 of the optimum.
"""

from functools import partial
from typing import Any

import datasets
import numpy as np
from cells import Cell
from sklearn import svm
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from timing import Timer

import svm_cvx

_TOL = 1e-6
_EPSILON = 0.1
_FOREVER = 10**9
_WARM_UP_ROWS = 700  # enough to load every compiled loop
_ESTIMATORS = {
    "svc": (svm_cvx.CertifiedSVC, svm.SVC),
    "svr": (svm_cvx.CertifiedSVR, svm.SVR),
    "nu_svr": (svm_cvx.CertifiedNuSVR, svm.NuSVR),
    "nu_svc": (svm_cvx.CertifiedNuSVC, svm.NuSVC),
    "one_class": (svm_cvx.CertifiedOneClassSVM, svm.OneClassSVM),
}


def measure(cell: Cell, timer: Timer) -> dict[str, Any]:
    """Return the cell's figures. Its model is a kernel and a key of `_ESTIMATORS`."""
    kernel, name = cell.model.split("-", 1)
    X, y = datasets.load_family(cell.data)
    is_ours = cell.contender == "svm_cvx"
    if name == "svr-no-intercept" and not is_ours:
        return _to_the_same_gap(cell, X, y, timer)
    if name == "svr-no-intercept":
        model = svm_cvx.CertifiedSVR(fit_intercept=False)
    else:
        model = _ESTIMATORS[name][not is_ours](kernel=kernel)
    if "svr" in name:
        model.set_params(C=cell.C)
    few = slice(None, None, len(y) // _WARM_UP_ROWS)
    clone(model).fit(X[few], y[few])
    seconds = timer.seconds(partial(model.fit, X, y))
    if not is_ours:
        return {"seconds": seconds, "status": "done"}
    proof = model.solutions_[0].certificate
    return {"seconds": seconds, "status": model.solutions_[0].status, "gap": proof.relative_gap}


def with_time_limit(cell: Cell, timer: Timer) -> dict[str, Any]:
    """Return how long a whole fit takes with a limit of one second."""
    kernel, name = cell.model.split("-")
    X, y = datasets.load_family(cell.data)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    model = _ESTIMATORS[name][0](kernel=kernel, time_limit=1)
    seconds = timer.seconds(partial(model.fit, X, y if "svr" in name else y > 0))
    [solution] = model.solutions_
    return {"seconds": seconds, "status": solution.status, "gap": solution.certificate.relative_gap}


def _to_the_same_gap(cell: Cell, X: Any, y: Any, timer: Timer) -> dict[str, Any]:
    problem = svm_cvx.SVRProblem(X, y, cell.C, epsilon=_EPSILON, fit_intercept=False)
    optimum = svm_cvx.solve(problem, tol=_TOL / 50)
    for tol in 10.0 ** -np.arange(1, 11):
        fit = partial(_linear_peer, cell.contender, X, y, C=cell.C, tol=tol, max_iter=_FOREVER)
        first, w = timer.once(fit)
        objective = svm_cvx.certify(problem, w=w, b=0, alpha=optimum.alpha).primal_objective
        gap = objective / optimum.objective - 1
        if gap <= _TOL:
            seconds = timer.median(fit, first)
            return {"seconds": seconds, "status": "reached", "gap": gap, "peer_tol": tol}
    return {"status": "never reached", "gap": gap}


def _linear_peer(name: str, X: Any, y: Any, **common: Any) -> Any:
    if name == "liblinear":
        model = svm.LinearSVR(epsilon=_EPSILON, fit_intercept=False, random_state=0, **common)
        return model.fit(X, y).coef_
    from rehline import ReHLine

    model = ReHLine(**common)
    signs = np.array([[1.0], [-1.0]])
    model._U = -signs * np.ones(len(y))
    model._V = signs * y - _EPSILON
    model.fit(X)
    return model.coef_
