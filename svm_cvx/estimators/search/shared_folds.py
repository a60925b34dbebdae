"""Leave-one-out where a fold differs from the whole problem only by its row.

Most folds then need no fit. A row that lies beyond the margin at every optimum can go, and the
optimum stays. And no row fares better for being left out, so one that is wrong stays wrong. The
other folds are one batch, which starts from the whole problem's solution.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.core.custom_loss import CustomLoss
from svm_cvx.core.losses import SlackLoss
from svm_cvx.core.problem import program_in
from svm_cvx.core.scoring import Scorer, bounds_around
from svm_cvx.core.solution import Result
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.estimators.base import Stated
from svm_cvx.estimators.classifiers import CertifiedClassifier, vote
from svm_cvx.estimators.fitting import LabelledRows, TargetRows, request_of
from svm_cvx.estimators.multiclass import JOINT, Ballot, sides_of
from svm_cvx.kernels.functions import KERNELS_WITH_GAMMA
from svm_cvx.kernels.rounding import expansion_errors, score_error
from svm_cvx.models.table import OWN_PARTS
from svm_cvx.solving.batch import Member, solve_batch
from svm_cvx.solving.request import Start

TIGHTEST = 1e-10  # the gap for a label that `tol` leaves open; rounding can fill a smaller one

_TERMS_AT_ONCE = 2**20  # of the folds whose results are held together


def has_own_gamma(estimator: Any) -> bool:
    """Say whether each fold resolves gamma from its own rows."""
    return bool(estimator.gamma == "scale" and estimator.kernel in KERNELS_WITH_GAMMA)


def differs_only_by_its_row(estimator: Any) -> bool:
    """Say whether a fold has this estimator's problems, with nothing resolved from its own rows."""
    parameters = estimator.get_params()
    is_written = any(map(parameters.get, OWN_PARTS)) or callable(parameters.get("loss"))
    if is_written or "nu" in parameters or ("gamma" in parameters and has_own_gamma(estimator)):
        return False
    if not isinstance(estimator, CertifiedClassifier):
        return bool(parameters["C"] != math.inf)  # for which `SVR` finds a finite one
    is_joint = JOINT in (parameters.get("multiclass"), parameters.get("multi_class"))
    return not is_joint and parameters["class_weight"] != "balanced"


def has_a_lone_row(y: Array, weights: Array) -> bool:
    """Say whether some fold loses a whole class."""
    return bool(np.unique(y[weights > 0], return_counts=True)[1].min() == 1)


def may_start(estimator: Any) -> bool:
    """Pure L1 can have many optima, and a start would favour one that the held-out row chose."""
    return bool(getattr(estimator, "l1_ratio", 0.0) < 1)


def place_of(row: int, rows: Array) -> int | None:
    """Return where a row stands among a problem's, unless it is none of them."""
    place = int(rows.searchsorted(row))
    return place if place < len(rows) and rows[place] == row else None


class _Known(NamedTuple):
    """What is known so far of each row's score in each problem of its fold."""

    enclosed: Array  # the scores, and the two bounds on those of an exact optimum
    is_certified: Array


class SharedFolds:
    """The folds of one estimator, at any C. They share one check and all kernel values."""

    def __init__(self, stated: Stated, voter: Any) -> None:
        """`voter` is the user's estimator, which says how a classifier's scores become a label."""
        estimator, X, y, weights = stated
        kind = LabelledRows if isinstance(estimator, CertifiedClassifier) else TargetRows
        self._table = kind(estimator, arrays.in_full(X), y, weights, as_one=True)
        self._table.share_all_values()
        self._split = self._table.split(np.flatnonzero(weights))
        assert self._table.whole
        self._loss = self._table.whole.loss
        self._estimator = estimator
        self._voter = voter
        self._y = y
        self._request = request_of(estimator)
        self._whole: list[Result] = []

    def predictions(self, C: float) -> tuple[Array, Array]:
        """Return each row's held-out prediction, and whether it rests on certified fits alone."""
        members = self._split.members
        starts = list(map(Start, self._whole))
        tol = self._request.tol
        self._whole = self._solve(members, C, tol, starts)
        whole_is_certified = [result.certified for result in self._whole]
        known = _Known(
            enclosed=self._enclosed(self._whole, members, None),
            is_certified=np.tile(whole_is_certified, (len(self._y), 1)),
        )
        is_stale = np.zeros(known.is_certified.shape, bool)  # whether the fold has other optima
        for number, member in enumerate(members):
            own = known.enclosed[:, member.rows, number]
            is_stale[member.rows, number] = ~self._is_idle(member, own)
        self._loosen(is_stale, known.enclosed)

        classes = self._split.classes
        if classes is None:
            self._refit(is_stale, known, C, tol)
            return known.enclosed[0, :, 0], known.is_certified[:, 0]
        votes = partial(vote, self._voter, Ballot(sides_of(self._split.scheme, classes)))
        self._refit(is_stale & self._is_open(known.enclosed, votes), known, C, tol)
        if tol > TIGHTEST:
            has_bounds = np.isfinite(known.enclosed).all(axis=0)
            self._refit(has_bounds & self._is_open(known.enclosed, votes), known, C, TIGHTEST)
        winners, is_proved = votes(*known.enclosed)
        return classes[winners], is_proved | known.is_certified.all(axis=1)

    def _is_idle(self, member: Member, enclosed: Array) -> Array:
        """Mark a problem's rows that pay nothing near any optimum, whose folds have its optima."""
        if not isinstance(self._loss, SlackLoss):
            return np.zeros(enclosed.shape[1], bool)
        _, lower, upper = enclosed
        if member.signs is not None:
            return np.asarray(np.where(member.signs > 0, lower, -upper) > CLASS_TARGET)
        epsilon = self._whole[0].solution.epsilon
        y = self._y[member.rows]
        is_idle = np.maximum(upper - y, y - lower) < epsilon
        if self._estimator.epsilon == "auto":  # which a fold chooses from its own targets
            for place in np.flatnonzero(is_idle).tolist():
                fold = program_in(self._table.batch([]).state(_without(member, place)))
                is_idle[place] = fold.model.epsilon == epsilon
        return np.asarray(is_idle)

    def _loosen(self, is_stale: Array, enclosed: Array) -> None:
        """Keep only what holds in a stale fold too: a margin that is negative cannot rise."""
        _, lower, upper = enclosed
        signs = np.zeros(is_stale.shape)
        # A loss of the user's may be level at a negative margin.
        if self._split.classes is not None and not isinstance(self._loss, CustomLoss):
            for number, member in enumerate(self._split.members):
                signs[member.rows, number] = member.signs
        stays_below = (signs > 0) & (upper < 0)
        stays_above = (signs < 0) & (lower > 0)
        upper[is_stale & ~stays_below] = np.inf
        lower[is_stale & ~stays_above] = -np.inf

    def _is_open(self, enclosed: Array, votes: Callable[..., tuple[Array, Array]]) -> Array:
        """Mark the scores that could still change a label. A vote needs only their signs."""
        _, lower, upper = enclosed
        _, is_proved = votes(*enclosed)
        is_by_votes = self._split.scheme == "ovo" and not self._voter.break_ties
        may_matter = (lower <= 0) & (upper >= 0) if is_by_votes else np.ones(lower.shape, bool)
        return np.asarray(may_matter & ~is_proved[:, None])

    def _refit(self, wanted: Array, known: _Known, C: float, tol: float) -> None:
        """Solve the marked folds. A solve for a tighter gap counts only if it came closer."""
        numbers, rows = np.nonzero(wanted.T)  # so that the folds of a problem stand together
        step = _TERMS_AT_ONCE // len(self._y) + 1
        for first in range(0, len(rows), step):
            places = rows[first : first + step], numbers[first : first + step]
            members, starts = map(list, zip(*map(self._fold, *places), strict=True))
            results = self._solve(members, C, tol, starts)
            found = self._enclosed(results, members, places[0])[:, 0]
            former = known.enclosed[:, *places]
            is_closer = found[2] - found[1] <= former[2] - former[1]
            known.enclosed[:, *places] = np.where(is_closer, found, former)
            if tol == self._request.tol:
                known.is_certified[places] = [result.certified for result in results]

    def _fold(self, row: int, number: int) -> tuple[Member, Start]:
        member = self._split.members[number]
        assert member.rows is not None
        place = place_of(row, member.rows)
        return member if place is None else _without(member, place), Start(
            self._whole[number], place
        )

    def _solve(
        self, members: list[Member], C: float, tol: float, starts: list[Start]
    ) -> list[Result]:
        batch = replace(self._table.batch(members), C=C)
        request = replace(self._request, tol=tol)
        n_jobs = getattr(self._estimator, "n_jobs", None)
        return solve_batch(
            batch, request, starts if may_start(self._estimator) else None, n_jobs=n_jobs
        )

    def _enclosed(self, results: list[Result], members: list[Member], rows: Array | None) -> Array:
        """Return the scores and their bounds: of all rows, or of one of these for each result."""
        if self._table.K and all(result.has_kernel for result in results):
            return self._by_shared_kernel(results, members, rows)
        X = self._table.X
        parts = [X] * len(results) if rows is None else [X[row : row + 1] for row in rows]
        return np.concatenate(list(map(_by_predictor, results, parts)), axis=-1)

    def _by_shared_kernel(
        self, results: list[Result], members: list[Member], rows: Array | None
    ) -> Array:
        """K was checked on all rows, so this bounds a held-out score with any kernel."""
        K = self._table.K
        assert K
        weights = np.zeros((len(results), K.n_rows))
        for own, result, member in zip(weights, results, members, strict=True):
            own[member.rows] = result.alpha if member.signs is None else result.alpha * member.signs
        every_row = np.arange(K.n_rows)
        if rows is None:
            products, index = K.product(weights.T), every_row[:, None]
        else:
            products, index = np.vecdot(weights, K.between(rows, every_row))[None], rows[None]

        b = np.array([result.b for result in results])
        reaches = [reach for result in results for reach in result.reaches]
        doubts = K.lengths[index] * [reach.distance for reach in reaches]
        rounding = np.array([K.errors, K.sizes])
        doubts += expansion_errors(rounding[:, index], rounding, np.abs(weights.T))
        scores = products + b
        return np.array([scores, *bounds_around(scores, doubts + score_error(0) * abs(b), reaches)])


def _by_predictor(result: Result, X: Matrix) -> Array:
    return np.concatenate(list(Scorer([result.predictor]).enclosed(X, result.reaches)), axis=1)


def _without(member: Member, place: int) -> Member:
    """Return the same program without the row at this place."""
    rows, signs, weights = (
        None if vector is None else arrays.without(vector, place) for vector in member[:3]
    )
    return Member(rows, signs, weights, member.classes)
