"""`CertifiedSVC`: the scikit-learn classifier."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from svm_cvx.estimators.classifier import CertifiedClassifier
from svm_cvx.model.loss_interface import Loss


class CertifiedSVC(CertifiedClassifier):
    """A support vector classifier with a certificate for each of its binary problems.

    Parameters
    ----------
    C, fit_intercept, class_weight, loss, kernel, gamma, degree, coef0, l1_ratio
        As in `SVCProblem`. Gamma and class weights are resolved on all rows, as in `SVC`.
    constraints, penalty
        As in `SVCProblem`. Each binary problem gets them, with auxiliary variables of its own.
    form, solver, tol, time_limit, reduce, polish, solver_options
        As in `solve`, for each binary problem.
    multiclass : "ovo" or "ovr"
        One problem for each pair of classes, as in `SVC`, or for each class against the rest.
    decision_function_shape : "ovr" or "ovo"
        As in `SVC`: a score for each class, or for each pair.
    n_jobs : int, optional
        How many binary problems to solve at once, through joblib.
    break_ties : bool
        As in `SVC`: whether a tie in votes goes to the class with the highest score, and not to the
        first of them.

    Attributes
    ----------
    solutions_ : list of Solution
        One per binary problem. In a pair, the later class is the positive one.
    classes_, class_weight_, coef_, dual_coef_, intercept_, n_support_, support_, support_vectors_
        As in `SVC`. With "ovr", `coef_`, `dual_coef_` and `intercept_` have a row for each class.
    fit_status_ : int
        0 if every problem is certified, and 1 otherwise.

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVC().fit([[0], [1], [3], [5], [9]], list("aabbc"))
    >>> model.predict([[4]]), [solution.status for solution in model.solutions_]
    (array(['b'], dtype='<U1'), ['certified', 'certified', 'certified'])
    """

    _problem_name = "SVCProblem"

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        loss: str | Loss = "hinge",
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        l1_ratio: float = 0.0,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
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
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.loss = loss
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.l1_ratio = l1_ratio
        self.constraints = constraints
        self.penalty = penalty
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
