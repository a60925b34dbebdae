"""`audit`: how far a fitted scikit-learn model is from the optimum of its own problem."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.certificate.judge import judge
from svm_cvx.certificate.report import Certificate
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.model import arrays, inputs
from svm_cvx.model.arrays import Array, Matrix
from svm_cvx.model.instance import Answer
from svm_cvx.model.problem import SVCProblem
from svm_cvx.pipeline.solution import Solution, weight_distance
from svm_cvx.pipeline.solve import solve_quietly, warn_if_uncertified
from svm_cvx.studies.tables import Study

if TYPE_CHECKING:
    import pandas as pd

_TOL = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Study):
    """The result of `audit`.

    Attributes
    ----------
    problem : SVCProblem
        What the estimator really states. A penalised intercept is the last column of its X.
    solution : Solution
        That problem's optimum.
    certificate : Certificate
        Of the estimator's answer.
    suboptimality : float
        By what fraction the estimator's objective exceeds the optimum.
    changed_predictions : int
        The rows that the optimum labels differently.
    w_distance : float
    broken : tuple of str
        The KKT conditions whose residual exceeds 1e-6.
    table : pandas.DataFrame

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> X, y = [[0], [1], [3], [5]], [0, 0, 1, 1]
    >>> svm_cvx.audit(SVC(kernel="linear").fit(X, y), X, y).broken
    ()
    """

    problem: SVCProblem
    solution: Solution
    certificate: Certificate
    suboptimality: float
    changed_predictions: int
    w_distance: float
    broken: tuple[str, ...]
    table: "pd.DataFrame"

    def _summary(self) -> str:
        return f"The estimator states {self.problem!r}."


def audit(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> Audit:
    """Compare a fitted binary SVC, LinearSVC or LogisticRegression with its problem's optimum.

    Parameters
    ----------
    estimator
        It may be the last step of a Pipeline.
    X, y, sample_weight
        What it was fitted on.

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> X, y = [[0], [1], [3], [5]], [0, 0, 1, 1]
    >>> svm_cvx.audit(LinearSVC().fit(X, y), X, y).problem
    SVCProblem(4 x 2, C=1, loss='squared_hinge', kernel='linear', fit_intercept=False)
    """
    import pandas as pd
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import Pipeline
    from sklearn.svm import SVC, LinearSVC

    if isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    if not isinstance(estimator, SVC | LinearSVC | LogisticRegression) or hasattr(estimator, "Cs"):
        raise UnsupportedError(
            f"audit takes an SVC, LinearSVC or LogisticRegression, not {type(estimator).__name__}."
        )
    X = _training_rows(estimator, X, y)
    state = _state_svc if isinstance(estimator, SVC) else _state_linear
    problem, given = state(estimator, X, y, sample_weight)
    solution = solve_quietly(problem, tol=_TOL / 100)
    if solution.certificate.relative_gap > _TOL:
        warn_if_uncertified(solution, stacklevel=3)
    alpha = solution.alpha if given.alpha is None else given.alpha
    judged = judge(problem._instance, Answer(given.w, given.b, alpha), _TOL)

    proof, signs = judged.certificate, problem.signs
    findings: dict[str, Any] = {
        "suboptimality": proof.primal_objective / solution.objective - 1,
        "changed_predictions": int(
            np.sum((signs * judged.margins > 0) != (signs * solution._margins > 0))
        ),
        "w_distance": weight_distance(signs, judged.answer, judged.margins, solution),
    }
    broken = tuple(name for name, residual in proof.kkt.items() if residual > _TOL)
    row = {"estimator": type(estimator).__name__, "objective": proof.primal_objective}
    row |= {"optimal_objective": solution.objective, **findings, "broken": ", ".join(broken)}
    return Audit(problem, solution, proof, **findings, broken=broken, table=pd.DataFrame([row]))


def _training_rows(estimator: Any, X: Any, y: Any) -> Matrix:
    if not hasattr(estimator, "classes_"):
        raise InvalidProblemError("The estimator is not fitted. Call fit(X, y) before audit.")
    if len(estimator.classes_) != 2:
        raise UnsupportedError(f"audit takes two classes, and this has {len(estimator.classes_)}.")
    names, fitted = inputs.column_names(X), getattr(estimator, "feature_names_in_", None)
    X = inputs.as_matrix(X)
    same_labels = np.array_equal(
        inputs.distinct(inputs.as_labels(y, X.shape[0])), estimator.classes_
    )
    same_names = names is None or fitted is None or names == tuple(fitted)
    if X.shape[1] != estimator.n_features_in_ or not same_labels or not same_names:
        raise InvalidProblemError("X and y must have the columns and labels that it was fitted on.")
    return X


def _state_svc(svc: Any, X: Matrix, y: Any, weights: Any) -> tuple[SVCProblem, Answer]:
    if svc.kernel == "sigmoid":
        raise UnsupportedError("The sigmoid kernel is indefinite, so there is no optimum to audit.")
    problem = SVCProblem(
        X,
        y,
        svc.C,
        sample_weight=weights,
        class_weight=dict(zip(svc.classes_.tolist(), svc.class_weight_, strict=True)),
        kernel=svc.kernel,
        gamma=svc._gamma or "scale",
        degree=svc.degree,
        coef0=svc.coef0,
    )
    alpha = np.zeros(X.shape[0])
    alpha[_support(svc, problem)] = np.abs(arrays.dense(svc.dual_coef_)[0])
    w = arrays.dense(svc.coef_)[0] if svc.kernel == "linear" else None
    return problem, Answer(w, float(svc.intercept_[0]), alpha)


def _support(svc: Any, problem: SVCProblem) -> Array:
    """Find the support vectors' rows. LIBSVM can number them without the rows of weight zero."""
    signs, vectors = np.sign(arrays.dense(svc.dual_coef_)[0]), svc.support_vectors_
    for numbers in (np.flatnonzero(problem.costs), np.arange(len(problem.costs))):
        if svc.shape_fit_[0] == len(problem.costs) and svc.support_.max() < len(numbers):
            rows = numbers[svc.support_]
            same = not vectors.shape[0] or not abs(problem.X[rows] - vectors).sum()
            if same and np.array_equal(problem.signs[rows], signs):
                return np.asarray(rows)
    raise InvalidProblemError("These are not the rows that the SVC was fitted on, in their order.")


def _state_linear(model: Any, X: Matrix, y: Any, weights: Any) -> tuple[SVCProblem, Answer]:
    # What scikit-learn has retired holds the word "deprecated". From 1.10, alpha stands for 1 / C.
    given = {name: value for name, value in model.get_params().items() if value != "deprecated"}
    C = given["C"] if "C" in given else 1 / model.alpha if model.alpha else math.inf
    penalty = given.get("penalty", "")
    if penalty is None or math.inf == C or given.get("multi_class") == "crammer_singer":
        raise UnsupportedError("audit needs a penalty, a finite C and the ordinary binary loss.")
    l1_ratio = {"l1": 1.0, "l2": 0.0}.get(penalty, getattr(model, "l1_ratio", None) or 0.0)
    w, b = arrays.dense(model.coef_)[0], float(np.ravel(model.intercept_)[0])
    free_intercept = model.fit_intercept
    if free_intercept and getattr(model, "solver", "liblinear") == "liblinear":
        # LIBLINEAR treats the intercept as one more weight, and penalises it.
        scaling = float(given.get("intercept_scaling", 1.0))
        X = arrays.with_columns(X, np.full(X.shape[0], scaling))
        w, b, free_intercept = np.append(w, b / scaling), 0.0, False
    problem = SVCProblem(
        X,
        y,
        C,
        fit_intercept=free_intercept,
        sample_weight=weights,
        class_weight=model.class_weight,
        loss=getattr(model, "loss", "logistic"),
        l1_ratio=l1_ratio,
    )
    return problem, Answer(w, b, None)
