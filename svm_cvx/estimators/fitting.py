"""An estimator's training data as a batch of programs. It needs CVXPY, so `fit` imports it late."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from svm_cvx.core.problem import Problem, argument_names, checked_nu, program_of, state_problem
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Result
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.multiclass import (
    JOINT,
    MULTILABEL,
    REST_AND_ONE,
    Fit,
    OwnClassWeights,
    pairs_of,
)
from svm_cvx.kernels.definiteness import Definiteness
from svm_cvx.kernels.functions import KERNELS_WITH_GAMMA, Precomputed, resolve_gamma
from svm_cvx.kernels.gram import Gram, rows_that_fit
from svm_cvx.models.multiclass import MulticlassProblem
from svm_cvx.models.nu_svc import require_feasible_nu
from svm_cvx.models.svc import SVCProblem, relabelled
from svm_cvx.models.svr import on_target_rows
from svm_cvx.models.table import OWN_PARTS, listing_of
from svm_cvx.pickling import public_class
from svm_cvx.runtime.parallel import is_serial
from svm_cvx.solving.batch import Batch, Member, entries_held, solve_batch
from svm_cvx.solving.request import Request, checked_request

_SOLVE_ARGUMENTS = ("form", "solver", "tol", "time_limit", "reduce", "polish", "solver_options")
_DATA_ARGUMENTS = ("X", "y", "sample_weight", "class_weight")
_LEFT_OUT = -1  # in place of the position of a class that has no weight
# Up to here, pairs share one K. Beyond, they need so little of it that it would cost more.
_FEW_ROWS = 1_000
_THREADED_ENTRIES = 2_000_000  # of X; with fewer, the linear solvers mostly hold Python's lock
# The joint model of two classes has w = w_1 - w_0 and the penalty |w|^2 / 4. So it is the usual
# one, at so many times the costs.
_JOINT_OF_TWO = 2
_COPIES_OF_ROWS = 3  # in a program with a kernel of its own: its X, and the two that this prepares


@dataclass(frozen=True, kw_only=True)
class Split:
    """The programs of one fit. `rows` holds each one's among those of the fit, or None for all."""

    members: list[Member]
    rows: list[Array | None]
    classes: Array | None = None
    class_weight: Array | None = None
    scheme: str = "ovo"

    def solved(self, results: list[Result]) -> Fit:
        """Return the fit that has these results."""
        return Fit(
            classes=self.classes,
            class_weight=self.class_weight,
            scheme=self.scheme,
            rows=self.rows,
            results=results,
        )


def solve_all(estimator: Any, X: Matrix, y: Any, sample_weight: Any) -> Fit:
    """State each problem, and solve them all."""
    request = request_of(estimator)
    n_jobs = getattr(estimator, "n_jobs", None)  # which only a classifier has
    split, batch = batch_of(estimator, X, y, sample_weight, n_jobs)
    return split.solved(solve_batch(batch, request, n_jobs=n_jobs, is_reported=True))


def request_of(estimator: Any) -> Request:
    """Return the estimator's arguments for `solve`."""
    return checked_request(**{name: getattr(estimator, name) for name in _SOLVE_ARGUMENTS})


def batch_of(
    estimator: Any, X: Matrix, y: Any, sample_weight: Any, n_jobs: int | None = None
) -> tuple[Split, Batch]:
    """State the programs. If they are solved one after another, they can share kernel values."""
    is_classifier = isinstance(estimator, ClassifierMixin)
    if is_classifier and not is_lazy(X) and (y.ndim == 2 or len(inputs.distinct(y)) > 2):
        table = (TaggedRows if y.ndim == 2 else LabelledRows)(estimator, X, y, sample_weight)
        split = table.split()
        is_shared = split.scheme != "ovo" or len(y) <= _FEW_ROWS
        if is_shared and table.K and not table.K.is_cheap and is_serial(n_jobs):
            table.share_all_values()
        return split, table.batch(split.members)

    weights = {"class_weight": estimator.class_weight} if is_classifier else {}
    if is_classifier and estimator.multiclass == JOINT:
        weights["C"] = _JOINT_OF_TWO * _joint_arguments(estimator)["C"]
    problem = stated_by(estimator, arrays.in_full(X), y, sample_weight=sample_weight, **weights)
    model = program_of(problem).model
    batch = Batch.of(problem)
    classes = model.classes if is_classifier else None
    return Split(
        members=batch.members, rows=[None], classes=classes, class_weight=model.class_factors
    ), batch


class SharedRows(ABC):
    """Rows in memory whose programs share one check and one Gram matrix, where they can."""

    def __init__(self, estimator: Any, X: Matrix, known: Definiteness | None, as_one: bool) -> None:
        """`known` is what a check found of a precomputed X, which then serves for its parts.

        With `as_one`, any kernel is checked on all rows, and only K can score the parts' models.
        """
        self._is_one = as_one or parts_need_no_check(estimator)
        self._estimator = estimator
        self.X = X
        self.whole: Program | None = None  # on all the rows, if its parts need no check
        self._of_parts: dict[str, Any] = {"kernel": Precomputed(known)} if known else {}
        options = estimator.solver_options
        self.cached_rows = rows_that_fit(options if isinstance(options, Mapping) else {})

    @property
    def K(self) -> Gram | None:
        return self.whole.features.K if self.whole else None

    def share_all_values(self) -> None:
        """Compute K once for all programs, if it fits and its values are dear."""
        if self.whole and self.K and not self.K.is_cheap and self.K.n_rows <= self.cached_rows:
            self.whole = self.whole.with_gram(self.K.tabulated(self._order()))

    def _order(self) -> Array | None:
        """Return the rows so that those of a program lie close together."""
        return None

    @abstractmethod
    def split(self, among: Array) -> Split:
        """Return the programs of a fit on these rows."""

    @abstractmethod
    def batch(self, members: list[Member]) -> Batch:
        """Return the batch of these programs, which may be those of several fits."""

    def can_keep(self, members: list[Member]) -> bool:
        """Say whether these programs fit in a cache's memory all at once."""
        if len(members) == 1:
            return True
        sizes = np.array([len(member.signs) for member in members])
        entries = entries_held(self.X, sizes)
        if self._estimator.kernel != "linear" and not self.whole:  # each has its own kernel
            entries *= _COPIES_OF_ROWS
            if not parts_need_no_check(self._estimator):  # and all of its values
                entries += sizes**2
        return bool(entries.sum() <= self.cached_rows**2)


class TargetRows(SharedRows):
    """The rows of a regression. Each fit has one program, with its own offset and tube."""

    def __init__(
        self,
        regressor: Any,
        X: Matrix,
        y: Array,
        weights: Array,
        known: Definiteness | None = None,
        *,
        as_one: bool = False,
    ) -> None:
        super().__init__(regressor, X, known, as_one)
        self._y = y
        self._weights = weights
        if self._is_one:
            self.whole = program_of(stated_by(regressor, X, y, sample_weight=weights))

    def split(self, among: Array) -> Split:
        return Split(members=[Member(among)], rows=[None])

    def batch(self, members: list[Member]) -> Batch:
        return Batch(members=members, state=self._state, n=len(self._y))

    def _state(self, member: Member) -> Problem | Program:
        rows = member.rows
        assert rows is not None
        if self.whole:
            return on_target_rows(self.whole, rows)
        X = training_part(self._estimator, self.X, rows)
        weights = self._weights[rows]
        return stated_by(self._estimator, X, self._y[rows], sample_weight=weights, **self._of_parts)


class LabelledRows(SharedRows):
    """Rows of any number of classes. Gamma is resolved on all of them."""

    def __init__(
        self,
        classifier: Any,
        X: Matrix,
        y: Array,
        sample_weight: Any,
        known: Definiteness | None = None,
        *,
        as_one: bool = False,
    ) -> None:
        # Only programs on the very same rows can do without a float64 copy of them.
        is_by_pairs = classifier.multiclass == "ovo" and type(self) is LabelledRows
        rows = inputs.as_rows(arrays.in_full(X) if is_by_pairs else X)
        super().__init__(classifier, rows, known, as_one)
        self.classes = inputs.distinct(y)
        self.labels = np.searchsorted(self.classes, y)
        self.weights = inputs.as_weights(sample_weight, len(y))
        totals = np.bincount(self.labels, self.weights)
        if np.count_nonzero(totals) < 2:
            self._class_factors(totals, self.classes)  # which names a class of no weight

        self._model = model_of(classifier) | self._of_parts
        if classifier.gamma == "scale" and classifier.kernel in KERNELS_WITH_GAMMA:
            self._model["gamma"] = resolve_gamma(classifier.gamma, self.X, self.weights)
        if classifier.multiclass == JOINT:
            self._joint = {name: self._model[name] for name in _joint_arguments(classifier)}
        elif "C" in self._model and self._is_one:
            first_class = self.labels == np.flatnonzero(totals)[0]
            whole = SVCProblem(self.X, first_class, sample_weight=self.weights, **self._model)
            self.whole = program_of(whole)

    def split(self, among: Array | None = None) -> Split:
        """A class whose rows all have weight zero is left out, as if it had no rows."""
        numbers = np.arange(len(self.labels)) if among is None else among
        totals = np.bincount(self.labels[numbers], self.weights[numbers])
        present = np.flatnonzero(totals)
        classes = self.classes[present]
        positions = np.full(len(totals), _LEFT_OUT)
        positions[present] = np.arange(len(present))
        labels = positions[self.labels[numbers]]
        factors = self._class_factors(totals[present], classes)
        is_own_only = isinstance(self._estimator.class_weight, OwnClassWeights) and len(classes) > 2
        weights = self.weights[numbers] * (1.0 if is_own_only else factors[labels])
        scheme = self._estimator.multiclass if len(classes) > 2 else "ovo"
        if self._estimator.multiclass == JOINT and scheme != JOINT:
            weights *= _JOINT_OF_TWO
        if "nu" in self._model:
            self._require_feasible_nu(totals[present] * factors, classes)

        rows: list[Array | None]
        if scheme == JOINT:
            kept = np.flatnonzero(labels != _LEFT_OUT)
            rows = [None if len(kept) == len(labels) else kept]
            own = among if rows[0] is None else numbers[kept]
            members = [Member(own, labels[kept], weights[kept], classes)]
        elif scheme == "ovr":
            rows = [None] * len(classes)
            members = []
            for position, factor in enumerate(factors):
                is_own = labels == position
                own = np.where(is_own, factor * weights, weights) if is_own_only else weights
                members.append(Member(among, 2.0 * is_own - 1, own, REST_AND_ONE))
        else:
            pairs = pairs_of(len(classes))
            index, sizes = _rows_of_pairs(labels, pairs)
            bounds = [0, *sizes.cumsum().tolist()]
            signs = 2.0 * (labels[index] == pairs[:, 1].repeat(sizes)) - 1
            vectors = (index, numbers[index], signs, weights[index])
            rows, *parts = ([vector[a:b] for a, b in pairwise(bounds)] for vector in vectors)
            members = list(map(Member, *parts, classes[pairs]))
        return Split(
            members=members, rows=rows, classes=classes, class_weight=factors, scheme=scheme
        )

    def batch(self, members: list[Member]) -> Batch:
        return Batch(
            members=members,
            state=self._state,
            n=len(self.labels),
            whole=self.whole,
            may_use_threads=gains_from_threads(self._estimator, self.X),
        )

    def _state(self, member: Member) -> Problem | Program:
        rows, signs, weights, classes = member
        if self.whole:
            part = self.whole if rows is None else self.whole.subset(rows)
            return relabelled(part, arrays.read_only(signs), weights, classes)
        X = self.X if rows is None else training_part(self._estimator, self.X, rows)
        if len(classes) > 2:  # then `signs` holds the position of each row's class
            return MulticlassProblem(X, classes[signs], sample_weight=weights, **self._joint)
        y = classes.take(signs > 0)
        return stated_by(
            self._estimator, arrays.in_full(X), y, sample_weight=weights, **self._model
        )

    def _order(self) -> Array | None:
        is_by_pairs = self._estimator.multiclass == "ovo" and len(self.classes) > 2
        return self.labels.argsort(kind="stable") if is_by_pairs else None

    def _require_feasible_nu(self, totals: Array, classes: Array) -> None:
        """Check the most uneven problem first, so that the nu which an error names suits all."""
        nu = checked_nu(self._model["nu"], self.X)
        if self._estimator.multiclass == "ovr":
            classes = classes[[totals.argmin()] * 2]
            totals = np.array([totals.min(), totals.sum() - totals.min()])
        require_feasible_nu(nu, totals, classes)

    def _class_factors(self, totals: Array, classes: Array) -> Array:
        class_weight = self._estimator.class_weight
        if isinstance(class_weight, dict) and len(classes) < len(self.classes):
            absent = set(self.classes.tolist()) - set(classes.tolist())  # as from a fold
            class_weight = {k: weight for k, weight in class_weight.items() if k not in absent}
        return inputs.class_factors(class_weight, classes, totals)


class TaggedRows(LabelledRows):
    """Rows with several labels, each of which is a column of 0 and 1, and has its own problem."""

    def __init__(self, classifier: Any, X: Matrix, y: Array, sample_weight: Any) -> None:
        if classifier.multiclass == JOINT:
            raise InvalidProblemError(
                "The joint model gives each row one class, and y has several labels for a row. Use "
                '⟦multiclass="ovr"⟧.'
            )
        weights = inputs.as_weights(sample_weight, len(y))
        inputs.require_weight(weights.sum())
        self._tags = y != 0
        self._totals = np.column_stack([weights @ ~self._tags, weights @ self._tags])
        if not self._totals.all():
            label, side = np.argwhere(self._totals == 0)[0]
            raise InvalidProblemError(
                f"{('Every', 'No')[side]} row that counts has label {label}, counting from 0, so "
                "there is nothing to tell apart. Drop that column of y."
            )
        super().__init__(classifier, X, self._tags[:, 0], weights)

    def split(self, among: Array | None = None) -> Split:
        """Class weights are those of 0 and 1, in each label's problem."""
        members = []
        for tags, totals in zip(self._tags.T, self._totals, strict=True):
            weights = self.weights
            if self._estimator.class_weight is not None:
                weights = weights * self._class_factors(totals, REST_AND_ONE).take(tags)
            members.append(Member(None, 2.0 * tags - 1, weights, REST_AND_ONE))
        count = len(members)
        return Split(
            members=members, rows=[None] * count, classes=np.arange(count), scheme=MULTILABEL
        )


def _joint_arguments(classifier: Any) -> dict[str, Any]:
    """Return the classifier's arguments for the joint model, and refuse those that it lacks."""
    arguments = model_of(classifier)
    shared = argument_names(MulticlassProblem)
    for name, value in arguments.items():
        if name not in shared and value != getattr(SVCProblem, name, None):
            raise InvalidProblemError(
                f'⟦multiclass="{JOINT}"⟧ has the hinge loss, a cost C and the plain penalty on w, '
                f'so it cannot take ⟦{name}={value!r}⟧. Use ⟦multiclass="ovr"⟧.'
            )
    arguments["C"] = inputs.as_number("C", arguments["C"], 0)
    return {name: value for name, value in arguments.items() if name in shared}


def _rows_of_pairs(labels: Array, pairs: Array) -> tuple[Array, Array]:
    """Return the rows of each pair of classes in their order, end to end, and their counts."""
    by_class = labels.argsort(kind="stable")
    bounds = labels[by_class].searchsorted(np.arange(pairs.max() + 2))

    # Each side of each pair is one run of `by_class`, and the runs are copied end to end.
    sides = pairs.ravel()
    counts = bounds[sides + 1] - bounds[sides]
    shifts = bounds[sides] - (counts.cumsum() - counts)
    rows = by_class[np.arange(counts.sum()) + shifts.repeat(counts)]

    # Offsets keep the pairs apart, so that one sort puts the rows of each in order.
    sizes = counts[::2] + counts[1::2]
    offsets = (len(labels) * np.arange(len(pairs))).repeat(sizes)
    return np.sort(rows + offsets) - offsets, sizes


def gains_from_threads(estimator: Any, X: Matrix) -> bool:
    """Say whether its fits call none of the user's code, and spend little time in Python's."""
    given = (getattr(estimator, name, None) for name in ("kernel", "loss", *OWN_PARTS))
    if not all(argument is None or isinstance(argument, str) for argument in given):
        return False
    return estimator.kernel not in ("linear", "poly") or arrays.stored(X) > _THREADED_ENTRIES


def model_of(estimator: Any) -> dict[str, Any]:
    """Return the arguments that an estimator and its problem have in common, but for weights."""
    names = argument_names(public_class(listing_of(estimator.__class__).problem))
    return {name: getattr(estimator, name) for name in names if name not in _DATA_ARGUMENTS}


def stated_by(estimator: Any, X: Matrix, y: Any, **arguments: Any) -> Problem:
    """Return the one problem that an estimator states on these rows."""
    kind = public_class(listing_of(estimator.__class__).problem)
    return state_problem(kind, X, y, **(model_of(estimator) | arguments))


def training_part(estimator: Any, X: Matrix, rows: Array) -> Matrix:
    """Return some rows to train on. A precomputed kernel keeps only their columns."""
    part = arrays.take(X, rows)
    return arrays.take_columns(part, rows) if estimator.kernel == "precomputed" else part


def parts_need_no_check(estimator: Any) -> bool:
    """Say whether a part of a checked problem is a problem too.

    A kernel that may be indefinite has its eigenvalues checked, which is far cheaper pair by pair.
    Constraints and a penalty hold CVXPY variables, which problems solved at once cannot share, and
    those on the scores must get each part's own rows.
    """
    kernel = estimator.kernel
    has_variables = any(getattr(estimator, name, None) for name in OWN_PARTS)
    has_function = callable(kernel) or callable(getattr(estimator, "loss", None))
    if has_function or kernel == "precomputed" or has_variables:
        return False
    return kernel != "poly" or inputs.as_number("coef0", estimator.coef0, -np.inf) >= 0
