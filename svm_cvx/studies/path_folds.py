"""Solving along a range of C, and scoring each C on the rows that a fold holds out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.data.row_vectors import over_rows
from svm_cvx.errors import InvalidProblemError
from svm_cvx.pipeline.jobs import run_jobs
from svm_cvx.pipeline.solution import Solution
from svm_cvx.pipeline.solve import solve_quietly
from svm_cvx.problems.base import argument_names, data_of, instance_of
from svm_cvx.problems.svc import SVCProblem
from svm_cvx.problems.svr import RegressionProblem, SVRProblem
from svm_cvx.tuning.grid import without_noise

if TYPE_CHECKING:
    from svm_cvx.tuning.metrics import Metrics

WithCost = SVCProblem | RegressionProblem


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The errors and scores by fold and C, and for each C the number of fits not certified."""

    errors: Array
    scores: Array  # NaN without a metric
    uncertified: Array


def folds_of(problem: WithCost, cv: Any, random_state: Any = None) -> list[tuple[Array, Array]]:
    """Return the training and test rows of each fold."""
    from svm_cvx.tuning.folds import make_folds

    rows = instance_of(problem).rows
    rows.require_in_memory("cv needs the rows in memory. Choose C on a sample of them.")
    shuffle = random_state is not None
    has_classes = isinstance(problem, SVCProblem)
    y = problem.signs if isinstance(problem, SVCProblem) else problem.y
    return make_folds(
        cv, problem.X, y, has_classes=has_classes, shuffle=shuffle, random_state=random_state
    )


def cross_validate(
    problem: WithCost,
    Cs: list[float],
    folds: list[tuple[Array, Array]],
    options: dict[str, Any],
    n_jobs: int | None = None,
    metrics: "Metrics | None" = None,
) -> HeldOut:
    """Solve each fold's path, and score it on the rows that the fold holds out."""
    work = partial(_fold, problem, Cs, options, metrics)
    results = np.array(run_jobs(work, folds, n_jobs, len(folds)))
    errors, scores, uncertified = np.moveaxis(results, -1, 0)
    return HeldOut(errors=errors, scores=scores, uncertified=uncertified.sum(axis=0).astype(int))


def best_cost(Cs: list[float], losses: Array) -> float:
    """Return the smallest C with the lowest mean over the folds."""
    means = without_noise(losses.mean(axis=0))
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


def _fold(
    problem: WithCost,
    Cs: list[float],
    options: dict[str, Any],
    metrics: "Metrics | None",
    train: Array,
    test: Array,
) -> list[tuple[float, float, bool]]:
    # A weight of zero drops a row, and the solution still has that row's margin.
    weights = inputs.as_weights(problem.sample_weight, len(problem.y))
    held_out = problem.replace(sample_weight=weights * np.bincount(train, minlength=len(weights)))
    found = {}
    for C, solution in warm_path(held_out, Cs, options):
        if isinstance(problem, SVCProblem):
            error = np.average(misclassified(problem, solution)[test], weights=weights[test])
        else:
            error = rmse_of(solution.margins[test], weights[test])
        score = math.nan
        if metrics:
            estimator = _as_estimator(held_out, C, solution)
            [score] = metrics.of(estimator, problem.X[test], problem.y[test], weights[test])
        found[C] = error, score, not solution.certificate.holds
    return [found[C] for C in Cs]


def _as_estimator(problem: WithCost, C: float, solution: Solution) -> Any:
    """Wrap a solution as the fitted estimator that a scorer expects."""
    from svm_cvx.estimators.base import adopt
    from svm_cvx.estimators.multiclass import Fit
    from svm_cvx.estimators.svc import CertifiedSVC
    from svm_cvx.estimators.svr import CertifiedNuSVR, CertifiedSVR

    fit = Fit(rows=[None], solutions=[solution])
    estimator: Any
    if isinstance(problem, SVCProblem):
        estimator = CertifiedSVC()
        fit = replace(fit, classes=problem.classes, class_weight=data_of(problem).class_factors)
    else:
        estimator = CertifiedSVR() if isinstance(problem, SVRProblem) else CertifiedNuSVR()
    shared = estimator.get_params().keys() & set(argument_names(type(problem)))
    estimator.set_params(**{name: getattr(problem, name) for name in shared} | {"C": C})
    adopt(estimator, fit, problem.X, problem.y, problem.sample_weight)
    return estimator


def rmse_of(residuals: Array, weights: Array) -> float:
    """Return the weighted root mean squared residual."""
    return math.sqrt(over_rows(np.add, weights * residuals**2) / over_rows(np.add, weights))


def misclassified(problem: SVCProblem, solution: Solution) -> Any:
    """Mark the rows that the solution gives the wrong label."""
    return (problem.signs * solution.margins > 0) != (problem.signs > 0)
