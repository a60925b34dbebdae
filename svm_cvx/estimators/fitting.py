"""Solving an estimator's problems. This needs CVXPY, so `fit` imports it when it runs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError, NotSeparableError
from svm_cvx.estimators.multiclass import Fit, sides_of
from svm_cvx.estimators.splitting import split_into_problems
from svm_cvx.pipeline.jobs import is_serial, run_jobs
from svm_cvx.pipeline.solution import Solution
from svm_cvx.pipeline.solve import solve_quietly
from svm_cvx.problems.base import Problem
from svm_cvx.problems.nu import NuSVCProblem
from svm_cvx.solvers.registry import find_solver

_SOLVE_ARGUMENTS = ("form", "tol", "time_limit", "reduce", "polish", "solver_options")


def solve_all(estimator: Any, X: Matrix, y: Any, sample_weight: Any) -> Fit:
    """State each problem, and solve it."""
    options = solve_options(estimator)
    n_jobs = getattr(estimator, "n_jobs", None)  # which only a classifier has
    split = split_into_problems(estimator, X, y, sample_weight, serial=is_serial(n_jobs))
    rows: list[Array | None] = []

    def tasks() -> Iterator[tuple[Array | None, Problem]]:
        for index, problem in split.problems:
            rows.append(index)
            yield index, problem

    work = partial(_solve_part, options, X.shape[0])
    count = 1 if split.classes is None else len(sides_of(estimator.multiclass, split.classes))
    solutions = run_jobs(work, tasks(), n_jobs, count)
    return Fit(
        classes=split.classes, class_weight=split.class_weight, rows=rows, solutions=solutions
    )


def solve_options(estimator: Any) -> dict[str, Any]:
    """Return the estimator's arguments for `solve`. Workers get the solver, not its name."""
    solver = estimator.solver if estimator.solver == "auto" else find_solver(estimator.solver)
    return {name: getattr(estimator, name) for name in _SOLVE_ARGUMENTS} | {"solver": solver}


def _solve_part(
    options: dict[str, Any], total: int, rows: Array | None, problem: Problem
) -> Solution:
    """Solve one problem. A witness is given over all `total` rows, not just its own."""
    try:
        return solve_quietly(problem, **options)
    except NotSeparableError as error:
        if rows is not None:
            error.witness = np.bincount(rows, error.witness, total)
        raise
    except InvalidProblemError as error:
        if rows is None or not isinstance(problem, NuSVCProblem):
            raise
        first, second = problem.classes.tolist()
        raise InvalidProblemError(f"For the classes {first!r} and {second!r}: {error}") from error
