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
    from svm_cvx.tuning.held_out import Responses
    from svm_cvx.tuning.metrics import Metrics

WithCost = SVCProblem | RegressionProblem


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """For each C, what the held-out rows say of it."""

    errors: Array
    deviations: Array  # of the folds' errors
    scores: Array  # NaN without a metric
    uncertified: Array  # the number of fits that are not certified


@dataclass(frozen=True, kw_only=True)
class _Trial:
    error: float
    scores: list[float]
    responses: "Responses | None"
    certified: bool


def folds_of(
    problem: WithCost, cv: Any, *, shuffle: bool, random_state: Any = None
) -> list[tuple[Array, Array]]:
    """Return the training and test rows of each fold."""
    from svm_cvx.tuning.folds import make_folds, usable_folds

    rows = instance_of(problem).rows
    rows.require_in_memory("cv needs the rows in memory. Choose C on a sample of them.")
    has_classes = isinstance(problem, SVCProblem)
    y = problem.signs if isinstance(problem, SVCProblem) else problem.y
    folds = make_folds(
        cv, problem.X, y, has_classes=has_classes, shuffle=shuffle, random_state=random_state
    )
    return usable_folds(folds, y, _weights_of(problem), has_classes=has_classes)


def cross_validate(
    problem: WithCost,
    Cs: list[float],
    folds: list[tuple[Array, Array]],
    options: dict[str, Any],
    n_jobs: int | None = None,
    metrics: "Metrics | None" = None,
) -> HeldOut:
    """Solve each fold's path, and score it on the rows that the fold holds out."""
    from svm_cvx.tuning.folds import are_pooled

    pooled = are_pooled(folds)
    work = partial(_fold, problem, Cs, options, metrics, pooled)
    by_cost = list(zip(*run_jobs(work, folds, n_jobs, len(folds)), strict=True))
    weights = _weights_of(problem)
    held_out = np.concatenate([test for _, test in folds])
    fold_weights = np.array([weights[test].sum() for _, test in folds])

    def error_of(errors: Array) -> float:
        if not pooled:
            return float(errors.mean())
        if isinstance(problem, SVCProblem):
            return float(np.average(errors, weights=fold_weights))
        return rmse_of(errors, fold_weights)

    def score_of(trials: tuple[_Trial, ...]) -> float:
        by_fold = np.array([trial.scores for trial in trials])
        if not (metrics and pooled):
            return float(by_fold.mean())
        responses = [trial.responses for trial in trials if trial.responses]
        rows = (problem.X[held_out], problem.y[held_out], weights[held_out])
        return metrics.pooled(responses, by_fold, *rows)[0]

    errors = np.array([[trial.error for trial in trials] for trials in by_cost])
    return HeldOut(
        errors=np.array([error_of(by_fold) for by_fold in errors]),
        deviations=errors.std(axis=1),
        scores=np.array([score_of(trials) for trials in by_cost]),
        uncertified=np.array([sum(not t.certified for t in trials) for trials in by_cost]),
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


def _fold(
    problem: WithCost,
    Cs: list[float],
    options: dict[str, Any],
    metrics: "Metrics | None",
    pooled: bool,
    train: Array,
    test: Array,
) -> list[_Trial]:
    # A weight of zero drops a row, and the solution still has that row's margin.
    weights = _weights_of(problem)
    held_out = problem.replace(sample_weight=weights * np.bincount(train, minlength=len(weights)))
    found = {}
    for C, solution in warm_path(held_out, Cs, options):
        if isinstance(problem, SVCProblem):
            error = np.average(misclassified(problem, solution)[test], weights=weights[test])
        else:
            error = rmse_of(solution.margins[test], weights[test])
        scores = [math.nan]
        responses = None
        if metrics:
            estimator = _as_estimator(held_out, C, solution)
            rows = (problem.X[test], problem.y[test], weights[test])
            scores, responses = metrics.of_fold(estimator, *rows, pooled=pooled)
        certified = solution.certificate.holds
        found[C] = _Trial(error=error, scores=scores, responses=responses, certified=certified)
    return [found[C] for C in Cs]


def _weights_of(problem: WithCost) -> Array:
    return inputs.as_weights(problem.sample_weight, len(problem.y))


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
