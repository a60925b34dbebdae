"""An estimator's training data as a batch of programs. It needs CVXPY, so `fit` imports it late."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin

from svm_cvx.core.problem import (
    Problem,
    argument_names,
    checked_nu,
    program_of,
    state_problem,
)
from svm_cvx.core.solution import Solution
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.errors import InvalidProblemError, NotSeparableError
from svm_cvx.estimators.multiclass import REST_AND_ONE, Fit, sides_of
from svm_cvx.kernels.functions import KERNELS_WITH_GAMMA, resolve_gamma
from svm_cvx.kernels.gram import Gram, rows_that_fit
from svm_cvx.models.nu_svc import NuSVCProblem, require_feasible_nu
from svm_cvx.models.svc import SVCProblem, relabelled
from svm_cvx.models.svr import RegressionProblem, on_target_rows
from svm_cvx.models.table import listing_of
from svm_cvx.pickling import public_class
from svm_cvx.runtime.parallel import is_serial, run_jobs
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solving.solve import solve_quietly

_DATA_ARGUMENTS = ("X", "y", "sample_weight", "class_weight")
_LEFT_OUT = -1  # in place of the position of a class that has no weight

# Up to here, pairs share one K. Beyond, each needs so little of it that copying would cost more.
_FEW_ROWS = 300
_COPIES_OF_ROWS = 3  # that a problem holds: its X, and the two that its kernel prepares

_SOLVE_ARGUMENTS = ("form", "tol", "time_limit", "reduce", "polish", "solver_options")


@dataclass(frozen=True, kw_only=True)
class Subproblems:
    """Each problem comes with its row numbers, or None for all. They are built one at a time."""

    problems: Iterator[tuple[Array | None, Problem]]
    classes: Array | None = None
    class_weight: Array | None = None


def split_into_problems(
    estimator: Any, X: Matrix, y: Any, sample_weight: Any, *, serial: bool = False
) -> Subproblems:
    """State the problems. If they are solved in `serial`, they can share kernel values."""
    if not isinstance(estimator, ClassifierMixin):
        problem = stated_by(estimator, X, y, sample_weight=sample_weight)
        return Subproblems(problems=iter([(None, problem)]))
    if is_lazy(X) or len(inputs.distinct(y)) <= 2:
        weights = {"sample_weight": sample_weight, "class_weight": estimator.class_weight}
        problem = stated_by(estimator, X, y, **weights)
        return Subproblems(
            classes=program_of(problem).model.classes,
            class_weight=program_of(problem).model.class_factors,
            problems=iter([(None, problem)]),
        )
    table = LabelledRows(estimator, X, y, sample_weight)
    if serial and (estimator.multiclass == "ovr" or len(y) <= _FEW_ROWS):
        table.share_all_values()
    return table.split()


class LabelledRows:
    """Rows in memory, of any number of classes. Gamma is resolved on all of them."""

    def __init__(self, classifier: Any, X: Matrix, y: Array, sample_weight: Any) -> None:
        self.X = inputs.as_matrix(X)
        self.y = y
        self.classes = inputs.distinct(y)
        self.labels = np.searchsorted(self.classes, y)
        self.weights = inputs.as_weights(sample_weight, len(y))
        self._classifier = classifier
        options = classifier.solver_options
        self._cached_rows = rows_that_fit(options if isinstance(options, Mapping) else {})
        totals = np.bincount(self.labels, self.weights)
        if np.count_nonzero(totals) < 2:
            self._class_factors(totals, self.classes)  # which names a class of no weight

        self._model = model_of(classifier)
        if classifier.gamma == "scale" and classifier.kernel in KERNELS_WITH_GAMMA:
            self._model["gamma"] = resolve_gamma(classifier.gamma, self.X, self.weights)
        self._whole: SVCProblem | None = None
        self.gram: Gram | None = None
        if "C" in self._model and parts_need_no_check(classifier):
            first_class = self.labels == np.flatnonzero(totals)[0]
            self._whole = SVCProblem(self.X, first_class, sample_weight=self.weights, **self._model)
            self.gram = program_of(self._whole).features.K

    def share_all_values(self) -> None:
        """Let all problems take their kernel values from one cache, if it can hold K."""
        if self.gram and len(self.y) <= self._cached_rows:
            self.gram = self.gram.cached()

    def can_keep(self, among: Array) -> bool:
        """Say whether all the problems of these rows fit in a cache's memory, with their own K."""
        counts = np.bincount(self.labels[among])
        sides = sides_of(self._classifier.multiclass, counts)
        sizes = np.array([len(among) if k is None else counts[k] + counts[j] for k, j in sides])
        row_entries = _COPIES_OF_ROWS * arrays.stored(self.X) / len(self.y)
        entries = row_entries * sizes.sum()
        if self._model["kernel"] != "linear":
            entries += sizes @ sizes
        return len(sides) == 1 or bool(entries <= self._cached_rows**2)

    def split(self, among: Array | None = None) -> Subproblems:
        """State the problems of all rows, or of some. Row numbers then count within `among`.

        A class whose rows all have weight zero is left out, as if it had no rows.
        """
        numbers = np.arange(len(self.y)) if among is None else among
        totals = np.bincount(self.labels[numbers], self.weights[numbers])
        present = np.flatnonzero(totals)
        classes = self.classes[present]
        positions = np.full(len(totals), _LEFT_OUT)
        positions[present] = np.arange(len(present))
        labels = positions[self.labels[numbers]]
        factors = self._class_factors(totals[present], classes)
        weights = self.weights[numbers] * factors[labels]
        if "nu" in self._model:
            self._require_feasible_nu(totals[present] * factors, classes)

        def problems() -> Iterator[tuple[Array | None, Problem]]:
            for negative, positive in sides_of(self._classifier.multiclass, classes):
                if negative is None:
                    yield None, self._problem(among, labels == positive, REST_AND_ONE, weights)
                    continue
                index = ((labels == negative) | (labels == positive)).nonzero()[0]
                is_positive = labels[index] == positive
                pair = classes[[negative, positive]]
                yield index, self._problem(numbers[index], is_positive, pair, weights[index])

        return Subproblems(classes=classes, class_weight=factors, problems=problems())

    def _require_feasible_nu(self, totals: Array, classes: Array) -> None:
        """Check the most uneven problem first, so that the nu which an error names suits all."""
        nu = checked_nu(self._model["nu"], self.X)
        if self._classifier.multiclass == "ovr":
            classes = classes[[totals.argmin()] * 2]
            totals = np.array([totals.min(), totals.sum() - totals.min()])
        require_feasible_nu(nu, totals, classes)

    def _class_factors(self, totals: Array, classes: Array) -> Array:
        class_weight = self._classifier.class_weight
        if isinstance(class_weight, dict) and len(classes) < len(self.classes):
            absent = set(self.classes.tolist()) - set(classes.tolist())  # as from a fold
            class_weight = {k: weight for k, weight in class_weight.items() if k not in absent}
        return inputs.class_factors(class_weight, classes, totals)

    def _problem(
        self, rows: Array | None, is_positive: Array, classes: Array, weights: Array
    ) -> Any:
        if self._whole is None:
            X = self.X if rows is None else training_part(self._classifier, self.X, rows)
            y = classes.take(is_positive)
            return stated_by(self._classifier, X, y, sample_weight=weights, **self._model)
        whole = program_of(self._whole)
        whole = whole.with_gram(self.gram) if self.gram else whole
        part = whole if rows is None else whole.subset(rows)
        return relabelled(part, arrays.read_only(2.0 * is_positive - 1.0), weights, classes)


def model_of(estimator: Any) -> dict[str, Any]:
    """Return the arguments that an estimator and its problem have in common, but for weights."""
    names = argument_names(public_class(listing_of(estimator).problem))
    return {name: getattr(estimator, name) for name in names if name not in _DATA_ARGUMENTS}


def stated_by(estimator: Any, X: Matrix, y: Any, **arguments: Any) -> Problem:
    """Return the one problem that an estimator states on these rows."""
    kind = public_class(listing_of(estimator).problem)
    return state_problem(kind, X, y, **(model_of(estimator) | arguments))


def training_part(estimator: Any, X: Matrix, rows: Array) -> Matrix:
    """Return some rows to train on. A precomputed kernel keeps only their columns."""
    part = arrays.take(X, rows)
    return part[:, rows] if estimator.kernel == "precomputed" else part


def parts_need_no_check(estimator: Any) -> bool:
    """Say whether a part of a checked problem is a problem too.

    A kernel that may be indefinite has its eigenvalues checked, which is far cheaper pair by pair.
    Constraints and a penalty hold CVXPY variables, which problems solved at once cannot share.
    """
    kernel = estimator.kernel
    has_variables = any(getattr(estimator, name, None) for name in ("constraints", "penalty"))
    if callable(kernel) or kernel == "precomputed" or has_variables:
        return False
    return kernel != "poly" or inputs.as_number("coef0", estimator.coef0, -np.inf) >= 0


class TargetRows:
    """What `LabelledRows` is for a classifier."""

    def __init__(self, regressor: Any, X: Matrix, y: Array, weights: Array) -> None:
        self._regressor = regressor
        self._whole = cast(RegressionProblem, stated_by(regressor, X, y, sample_weight=weights))
        self.gram = program_of(self._whole).features.K

    def share_all_values(self) -> None:
        """Let all folds take their kernel values from one cache, if it can hold K."""
        options = self._regressor.solver_options
        if self.gram and len(self.gram.sizes) <= rows_that_fit(options or {}):
            self.gram = self.gram.cached()

    def can_keep(self, among: Array) -> bool:
        """A fold has one problem, which can be kept for every C."""
        return True

    def split(self, among: Array) -> Subproblems:
        """State the problem of these rows."""
        whole = self._whole
        if parts_need_no_check(self._regressor):
            program = program_of(whole)
            part: Any = on_target_rows(
                program.with_gram(self.gram) if self.gram else program, among
            )
        else:
            X = training_part(self._regressor, whole.X, among)
            part = whole.replace(
                X=X, y=whole.y[among], sample_weight=program_of(whole).model.weights[among]
            )
        return Subproblems(problems=iter([(None, part)]))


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
