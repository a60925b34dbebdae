"""`audit`: how far a fitted scikit-learn model is from the optimum of its own problem."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.certificate.evaluation import evaluate
from svm_cvx.certificate.report import Certificate
from svm_cvx.data.arrays import Array
from svm_cvx.errors import UnsupportedError
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import OneClass, Regression
from svm_cvx.pipeline.advice import warn_if_uncertified
from svm_cvx.pipeline.row_views import row_margins
from svm_cvx.pipeline.solution import Solution, answer_in_terms
from svm_cvx.pipeline.solve import solve_quietly
from svm_cvx.problems.base import Problem, instance_of
from svm_cvx.studies.distance import weight_distance
from svm_cvx.studies.foreign_models import as_in_training, state_libsvm, state_linear, training_rows
from svm_cvx.studies.tables import Study

if TYPE_CHECKING:
    import pandas as pd

_TOL = 1e-6  # the default of `solve`
_MOVED = 1e-3  # of the targets' spread, by which a prediction counts as changed
_OPTIMUM_TOL = _TOL / 100  # so that our own gap hardly counts against the estimator


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Study):
    """The result of `audit`.

    Attributes
    ----------
    problem : SVCProblem or another problem
        What the estimator really states. A penalised intercept is the last column of its X.
    solution : Solution
        That problem's optimum.
    certificate : Certificate
        Of the estimator's answer.
    suboptimality : float
        By what fraction the estimator's objective exceeds the optimum.
    changed_predictions : int
        The rows that the optimum labels differently. In regression, those whose prediction it moves
        by more than a thousandth of the targets' spread.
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

    problem: Problem
    solution: Solution
    certificate: Certificate
    suboptimality: float
    changed_predictions: int
    w_distance: float
    broken: tuple[str, ...]
    table: "pd.DataFrame"

    def _summary(self) -> str:
        return f"The estimator states {self.problem!r}."


def audit(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Audit:
    """Compare a fitted scikit-learn model with its problem's optimum.

    Parameters
    ----------
    estimator
        A two-class SVC, NuSVC, LinearSVC or LogisticRegression, or an SVR, NuSVR, LinearSVR or
        OneClassSVM. It may be the last step of a Pipeline. A copy of each earlier step is fitted
        again, to check that `transform` gives the rows that `fit_transform` gave.
    X, y, sample_weight
        What it was fitted on. One class needs no y.

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> X, y = [[0], [1], [3], [5]], [0, 0, 1, 1]
    >>> svm_cvx.audit(LinearSVC().fit(X, y), X, y).problem
    SVCProblem(4 x 2, C=1, loss='squared_hinge', kernel='linear', fit_intercept=False)
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import Pipeline
    from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

    if isinstance(estimator, Pipeline):
        for name, step in estimator.steps[:-1]:
            X = X if step in (None, "passthrough") else as_in_training(name, step, X, y)
        estimator = estimator[-1]
    by_libsvm = isinstance(estimator, SVC | NuSVC | SVR | NuSVR | OneClassSVM)
    is_linear = isinstance(estimator, LinearSVC | LinearSVR | LogisticRegression)
    if not (by_libsvm or is_linear) or hasattr(estimator, "Cs"):
        raise UnsupportedError(
            "audit takes an SVC, LinearSVC or LogisticRegression, or a NuSVC, SVR, NuSVR, "
            f"LinearSVR or OneClassSVM, not {type(estimator).__name__}."
        )
    X = training_rows(estimator, X, y)
    state = state_libsvm if by_libsvm else state_linear
    problem, given = state(estimator, X, y, sample_weight)
    return audit_answer(problem, given, type(estimator).__name__)


def audit_answer(problem: Problem, given: Answer, name: str) -> Audit:
    """Compare an answer in terms, which `name` gave, with the optimum."""
    import pandas as pd

    instance = instance_of(problem)
    solution = solve_quietly(problem, tol=_OPTIMUM_TOL)
    if solution.certificate.relative_gap > _TOL:
        warn_if_uncertified(solution, stacklevel=4)
    if given.alpha is None:
        given = replace(given, alpha=answer_in_terms(instance, solution).alpha)
    theirs = evaluate(instance, given, _TOL)
    proof = theirs.certificate
    stated = instance.task.stated(theirs.answer)
    margins = row_margins(instance.task, instance.terms.targets, theirs.answer, theirs.margins)
    findings: dict[str, Any] = {
        "suboptimality": _excess(proof.primal_objective, solution.objective),
        "changed_predictions": _count_changed(instance, stated, margins, solution),
        "w_distance": weight_distance(instance, stated, margins, solution),
    }
    broken = tuple(name for name, residual in proof.kkt.items() if residual > _TOL)
    row = {
        "estimator": name,
        "objective": proof.primal_objective,
        "optimal_objective": solution.objective,
        **findings,
        "broken": ", ".join(broken),
    }
    return Audit(
        problem=problem,
        solution=solution,
        certificate=proof,
        **findings,
        broken=broken,
        table=pd.DataFrame([row]),
    )


def _excess(objective: float, optimum: float) -> float:
    """Return the share of the optimum's size by which an objective exceeds it."""
    if not optimum:
        return math.inf if objective else 0.0
    return (objective - optimum) / abs(optimum)


def _count_changed(instance: Instance, stated: Answer, margins: Array, solution: Solution) -> int:
    if isinstance(instance.task, Regression):
        return int((np.abs(margins - solution.margins) > _MOVED * instance.task.unit).sum())
    if isinstance(instance.task, OneClass):
        return int(((margins + stated.b > 0) != (solution.margins + solution.b > 0)).sum())
    return int(((instance.signs * margins > 0) != (instance.signs * solution.margins > 0)).sum())
