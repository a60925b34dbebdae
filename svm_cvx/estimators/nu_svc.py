"""`CertifiedNuSVC`: the scikit-learn classifier with nu in the place of C."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.estimators.classifier import CertifiedClassifier
from svm_cvx.estimators.multiclass import score_factor


class CertifiedNuSVC(CertifiedClassifier):
    """A nu-support vector classifier with a certificate for each of its binary problems.

    As in `NuSVC`, each problem's scores and coefficients are divided by its rho, which puts the
    margins at 1. `solutions_` holds the certified answers, from before that division.

    Parameters
    ----------
    nu, class_weight, kernel, gamma, degree, coef0
        As in `NuSVCProblem`. Every binary problem must admit this nu.
    form, solver, tol, time_limit, reduce, polish, solver_options
        As in `solve`, for each binary problem.
    multiclass, decision_function_shape, n_jobs, break_ties
        As in `CertifiedSVC`, whose attributes it has too.

    Examples
    --------
    >>> model = svm_cvx.CertifiedNuSVC(nu=0.25).fit([[0], [1], [3], [5]], list("aabb"))
    >>> model.decision_function([[1], [3]]).round(6)
    array([-1.,  1.])
    """

    _problem_name = "NuSVCProblem"

    def __init__(
        self,
        nu: float = 0.5,
        *,
        class_weight: Any = None,
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        form: str = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        reduce: bool | Literal["auto"] = "auto",
        polish: bool = True,
        solver_options: Mapping[str, Any] | None = None,
        multiclass: str = "ovo",
        decision_function_shape: str = "ovr",
        n_jobs: int | None = None,
        break_ties: bool = False,
    ) -> None:
        self.nu = nu
        self.class_weight = class_weight
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.form = form
        self.solver = solver
        self.tol = tol
        self.time_limit = time_limit
        self.reduce = reduce
        self.polish = polish
        self.solver_options = solver_options
        self.multiclass = multiclass
        self.decision_function_shape = decision_function_shape
        self.n_jobs = n_jobs
        self.break_ties = break_ties

    def _scores(self, X: Any) -> Array:
        scores = super()._scores(X)
        return np.asarray(scores * list(map(score_factor, self.solutions_)))
