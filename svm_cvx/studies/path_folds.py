"""Solving along a range of C, and scoring each C on the rows that a fold holds out."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.data.row_vectors import over_rows
from svm_cvx.errors import InvalidProblemError, UncertifiedWarning
from svm_cvx.kernels.arguments import KERNELS_WITH_GAMMA
from svm_cvx.pipeline.solution import Solution
from svm_cvx.pipeline.solve import solve_quietly
from svm_cvx.problems.base import arguments_of, instance_of
from svm_cvx.problems.svc import SVCProblem
from svm_cvx.problems.svr import RegressionProblem, SVRProblem
from svm_cvx.tuning.grid import without_noise

WithCost = SVCProblem | RegressionProblem


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """For each C, what the held-out rows say of it."""

    errors: Array
    deviations: Array  # of the folds' errors
    scores: Array | None  # by the user's own metric
    uncertified: Array  # the number of fits that are not certified


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The steps of a Pipeline that made a problem's rows of X, and that each fold fits anew."""

    steps: list[tuple[str, Any]]
    X: Any


def cross_validate(
    problem: WithCost,
    Cs: list[float],
    options: dict[str, Any],
    *,
    scoring: Any = None,
    preprocessing: Preprocessing | None = None,
    **folding: Any,
) -> HeldOut:
    """Search over the Cs. `folding` has the arguments cv, n_jobs and random_state of the search."""
    from sklearn.pipeline import Pipeline

    from svm_cvx.tuning.search import CertifiedSearchCV

    instance_of(problem).rows.require_in_memory(
        "cv needs the rows in memory. Choose C on a sample of them."
    )
    if isinstance(scoring, list | tuple | set | dict):
        raise InvalidProblemError("A path takes one metric. CertifiedSearchCV takes several.")
    estimator, y = _as_estimator(problem, options)
    gammas = [problem.gamma] if problem.kernel in KERNELS_WITH_GAMMA else None
    X = problem.X
    if preprocessing and preprocessing.steps:
        estimator = Pipeline([*preprocessing.steps, ("svm", estimator)])
        X = preprocessing.X
    has_classes = isinstance(problem, SVCProblem)
    metric = "accuracy" if has_classes else "neg_root_mean_squared_error"
    metrics = metric if scoring is None else {"score": metric, "own": scoring}
    search = CertifiedSearchCV(
        estimator, Cs=Cs, gammas=gammas, scoring=metrics, refit=False, **folding
    )
    with warnings.catch_warnings(action="ignore", category=UncertifiedWarning):  # they are counted
        results = search.fit(X, y, problem.sample_weight).cv_results_
    return HeldOut(
        errors=(1.0 if has_classes else 0.0) - results["mean_test_score"],
        deviations=results["std_test_score"],
        scores=results.get("mean_test_own"),
        uncertified=results["n_uncertified"],
    )


def best_cost(Cs: list[float], losses: Array) -> float:
    """Return the smallest C with the lowest loss."""
    means = without_noise(losses)
    if np.isnan(means).all():
        raise InvalidProblemError("The metric is undefined on some fold. Use fewer folds.")
    _, C = min((mean, C) for mean, C in zip(means, Cs, strict=True) if not np.isnan(mean))
    return C


def warm_path(
    problem: WithCost, Cs: list[float], options: dict[str, Any]
) -> Iterator[tuple[float, Solution]]:
    """Solve from the smallest C up, each time starting from the last solution."""
    solution = None
    for C in sorted(set(Cs)):
        solution = solve_quietly(problem.replace(C=C), start=solution, **options)
        yield C, solution


def _as_estimator(problem: WithCost, options: dict[str, Any]) -> tuple[Any, Array]:
    """Return the estimator that states the problem, and its y."""
    from sklearn.utils.multiclass import type_of_target

    from svm_cvx.estimators.svc import CertifiedSVC
    from svm_cvx.estimators.svr import CertifiedNuSVR, CertifiedSVR

    kinds = {SVCProblem: CertifiedSVC, SVRProblem: CertifiedSVR, RegressionProblem: CertifiedNuSVR}
    kind = next(kind for stated, kind in kinds.items() if isinstance(problem, stated))
    arguments = arguments_of(type(problem), vars(problem))
    shared = arguments.keys() & kind().get_params()
    estimator = kind(**{name: arguments[name] for name in shared}, **options)
    if not isinstance(problem, SVCProblem) or type_of_target(problem.y) == "binary":
        return estimator, problem.y
    # A problem takes any two labels, such as 0.5 and 1.5, and scikit-learn does not.
    if isinstance(weights := problem.class_weight, dict):
        labels = zip((-1, 1), problem.classes.tolist(), strict=True)
        estimator.class_weight = {sign: weights.get(label, 1.0) for sign, label in labels}
    return estimator, np.where(problem.signs > 0, 1, -1)


def rmse_of(residuals: Array, weights: Array) -> float:
    """Return the weighted root mean squared residual."""
    return math.sqrt(over_rows(np.add, weights * residuals**2) / over_rows(np.add, weights))


def misclassified(problem: SVCProblem, solution: Solution) -> Any:
    """Mark the rows that the solution gives the wrong label."""
    return (problem.signs * solution.margins > 0) != (problem.signs > 0)
