"""`regularization_path`: one problem over a range of C, scored on the rows that folds hold out."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from svm_cvx.core.problem import Problem, arguments_of, program_of
from svm_cvx.core.solution import Solution, is_support, length_of_w
from svm_cvx.data.arrays import Array
from svm_cvx.data.rows import over_rows
from svm_cvx.errors import InvalidProblemError, NotKnownError, UncertifiedWarning, UnsupportedError
from svm_cvx.estimators.search.grid import checked_costs, without_noise
from svm_cvx.kernels.functions import KERNELS_WITH_GAMMA
from svm_cvx.models.svc import SVCProblem
from svm_cvx.models.svr import RegressionProblem
from svm_cvx.models.table import listing_of
from svm_cvx.pickling import public_class
from svm_cvx.runtime.parallel import counted
from svm_cvx.solving.advice import warn_if_uncertified
from svm_cvx.solving.request import checked_request
from svm_cvx.solving.solve import solve_quietly
from svm_cvx.studies.exact_path import CHANGES, ExactPath
from svm_cvx.studies.tables import Study

if TYPE_CHECKING:
    import pandas as pd

WithCost = SVCProblem | RegressionProblem

EXACT = "exact"
# Rounding ends most paths with a kernel somewhere. Beyond this C few look, and it needs no warning.
_USUAL_END = 1e4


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

    from svm_cvx.estimators.search.search_cv import CertifiedSearchCV

    program_of(problem).rows.require_in_memory(
        "⟦cv⟧ needs the rows in memory. Choose C on a sample of them."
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

    kind = public_class(listing_of(problem.__class__).estimator)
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


@dataclass(frozen=True, eq=False, repr=False)
class RegularizationPath(Study):
    """The result of `regularization_path`.

    Attributes
    ----------
    table : pandas.DataFrame
        `C`, `objective`, `relative_gap`, `status`, `support_vectors`, `margin` (1 / |w|) and
        `errors` (training rows misclassified). With `cv`, also `cv_error`, its standard deviation
        `cv_std` over the folds, and `cv_uncertified`, the number of fold fits not certified.
        With `scoring`, also the mean `cv_score`. Regression has the training `rmse` in the place of
        `errors`, and its `cv_error` is a root mean squared error too.
        The exact path has a row for each breakpoint. Its `to_outside`, `to_margin` and `to_inside`
        name the rows of X whose alpha, from there on, is 0, between its bounds, or at its cost.
    solutions : sequence of Solution
        One for each row of the table, which has the Cs in the order that they were given.
    best_C : float or None
        The smallest C with the lowest `cv_error`, or with `scoring` the highest `cv_score`.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.regularization_path(problem, [0.01, 1]).table["support_vectors"].tolist()
    [4, 2]
    >>> svm_cvx.regularization_path(problem, "exact").at(0.25).w.round(6)
    array([0.5])
    """

    table: "pd.DataFrame"
    solutions: Sequence[Solution]
    best_C: float | None
    _problem: WithCost | None = None  # the pickle of a list of Cs holds no rows, and so lacks it
    _options: dict[str, Any] | None = None

    def at(self, C: float) -> Solution:
        """Return the solution at any C, or warn that it is not certified.

        On the exact path it lies between those of two breakpoints, and no solver runs. Otherwise a
        solver starts from the solution at the next smaller C of the table.
        """
        [C] = checked_costs([C])
        solution = self._read_off(C) or self._solved(C)
        warn_if_uncertified(solution, stacklevel=3)
        return solution

    def _read_off(self, C: float) -> Solution | None:
        if not isinstance(self.solutions, ExactPath):
            return next(iter(compress(self.solutions, self.table["C"] == C)), None)
        solution = self.solutions.at(C) if self.solutions.end > C else None
        return solution if solution and solution.certificate.holds else None

    def _solved(self, C: float) -> Solution:
        problem: Problem | None = self._problem
        options = self._options or {}
        if isinstance(self.solutions, ExactPath):
            problem, options = self.solutions.problem, {"tol": self.solutions.tol}
        if problem is None:
            raise NotKnownError(
                f"This path was pickled without its data, and has no solution at C = {C:g}. Use "
                "solve(problem.replace(C=C))."
            )
        below = self.table["C"].where(self.table["C"] < C)
        start = self.solutions[below.argmax()] if below.count() else None
        return solve_quietly(problem.replace(C=C), start=start, **options)

    def _summary(self) -> str:
        if isinstance(self.solutions, ExactPath) and self.solutions.end < math.inf:
            return f"Rounding ends this path at C = {self.solutions.end:g}."
        return "" if self.best_C is None else f"The best C by cross-validation is {self.best_C:g}."


def regularization_path(
    problem: WithCost,
    Cs: Iterable[float] | Literal["exact"],
    cv: Any = None,
    n_jobs: int | None = None,
    *,
    form: str = "auto",
    solver: str = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    scoring: Any = None,
    random_state: Any = 0,
) -> RegularizationPath:
    """Solve a problem at each C, from the smallest up, each solve starting from the last.

    Parameters
    ----------
    problem : SVCProblem, SVRProblem or NuSVRProblem
    Cs : list of float, or "exact"
        "exact" finds every breakpoint of a classifier with the hinge and the ridge, on at most
        5,000 distinct rows. Between two of them, alpha and w are straight lines in C. It takes no
        further argument but `tol`. If rounding ends it before its last breakpoint, it says so when
        it is printed, and warns if that is below C = 10,000.
    cv : int or scikit-learn splitter, optional
        Folds for choosing `best_C`, as in `CertifiedSearchCV`. Errors are weighted by
        `sample_weight`.
    n_jobs : int, optional
        How many folds to run at once, through joblib. It needs `cv`.
    form, solver, tol, time_limit
        As in `solve`, for each solve.
    scoring : scikit-learn scorer or its name, optional
        What chooses `best_C`, in place of the share of errors. It needs `cv`.
    random_state : int, RandomState or None
        Shuffles the rows into a number of folds. Any other `cv` has its own order.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [6], [7], [8]], [0, 0, 0, 1, 1, 1]
    >>> svm_cvx.regularization_path(svm_cvx.SVCProblem(X, y), [1, 10], cv=3).best_C
    1.0
    """
    options = {"form": form, "solver": solver, "tol": tol, "time_limit": time_limit}
    search = {"cv": cv, "n_jobs": n_jobs, "scoring": scoring, "random_state": random_state}
    return path_of(problem, Cs, options, search)


def path_of(
    problem: WithCost,
    Cs: Iterable[float] | Literal["exact"],
    options: dict[str, Any],
    search: dict[str, Any],
    preprocessing: Preprocessing | None = None,
) -> RegularizationPath:
    """Return the path, given the `options` of each solve and the arguments of the `search`."""
    import pandas as pd

    model = program_of(problem).model
    if program_of(problem).is_joint:
        raise UnsupportedError(
            "A path takes two classes. For the joint model, vary C with CertifiedSearchCV, or "
            "solve problem.replace(C=C) with the last solution as start."
        )
    if not isinstance(problem, WithCost):
        raise UnsupportedError(f"A path runs over C, and a {model.name} has none.")
    _require_cv(**search)
    if isinstance(Cs, str) and Cs == EXACT:
        return _exact_path(problem, options, search["cv"])
    values = checked_costs(Cs)
    held_out = None
    if search["cv"] is not None:  # first, so that bad folds are refused before the long work
        held_out = cross_validate(problem, values, options, preprocessing=preprocessing, **search)
    found = dict(counted(warm_path(problem, values, options), len(set(values))))
    solutions = [found[C] for C in values]
    for solution in solutions:
        warn_if_uncertified(solution, stacklevel=4)
    table = pd.DataFrame(_row(problem, C, found[C]) for C in values)
    if held_out is None:
        return RegularizationPath(table, solutions, None, problem, options)

    table = table.assign(cv_error=held_out.errors, cv_std=held_out.deviations)
    if held_out.scores is not None:
        table = table.assign(cv_score=held_out.scores)
    table = table.assign(cv_uncertified=held_out.uncertified)
    best_C = best_cost(values, held_out.errors if held_out.scores is None else -held_out.scores)
    return RegularizationPath(table, solutions, best_C, problem, options)


def _exact_path(problem: WithCost, options: dict[str, Any], cv: Any) -> RegularizationPath:
    import pandas as pd

    request = checked_request(**options)
    if cv is not None or request != checked_request(tol=request.tol):
        raise UnsupportedError(
            "The exact path follows the optimum itself, and so takes no ⟦cv⟧, ⟦form⟧, ⟦solver⟧ or "
            "⟦time_limit⟧. For those, list the ⟦Cs⟧."
        )
    path = ExactPath(problem, request.tol)
    rows = [_row(problem, C, solution) | changes for C, solution, changes in path.follow()]
    if path.end < _USUAL_END:
        warnings.warn(
            f"Rounding ends the exact path at C = {path.end:g}, beyond which its points are not "
            "certified, and `at` runs a solver. Standardised columns may let it go on.",
            UncertifiedWarning,
            stacklevel=4,
        )
    columns = [*rows[0]] if rows else [*_row(problem, 1.0, path.at(1.0)), *CHANGES]
    return RegularizationPath(pd.DataFrame(rows, columns=columns), path, None)


def _require_cv(cv: Any, *, n_jobs: int | None, scoring: Any, random_state: Any) -> None:
    """Refuse the options that would have no effect."""
    if cv is None and n_jobs not in (None, 1):
        raise UnsupportedError(
            "⟦n_jobs⟧ runs folds at once, so it needs ⟦cv⟧. A path itself is serial."
        )
    if cv is None and scoring is not None:
        raise UnsupportedError("⟦scoring⟧ scores the rows that a fold holds out, so it needs ⟦cv⟧.")
    if random_state not in (0, None):
        from svm_cvx.estimators.search.folds import require_count_to_shuffle

        require_count_to_shuffle(cv)


def _row(problem: WithCost, C: float, solution: Solution) -> dict[str, Any]:
    fit: dict[str, float]
    if isinstance(problem, SVCProblem):
        wrong = misclassified(problem, solution) & (problem.costs > 0)
        fit = {"errors": int(over_rows(np.add, wrong))}
    else:
        fit = {"rmse": rmse_of(solution.margins, problem.costs)}
    length = length_of_w(solution)
    return {
        "C": C,
        "objective": solution.objective,
        "relative_gap": solution.certificate.relative_gap,
        "status": solution.status,
        "support_vectors": int(over_rows(np.add, is_support(solution))),
        "margin": 1 / length if length else math.inf,
        **fit,
    }
