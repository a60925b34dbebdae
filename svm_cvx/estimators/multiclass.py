"""Which problems a classifier has: their votes, probabilities and layout in scikit-learn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit, softmax

from svm_cvx.core.scoring import Predictor, Scorer, Sides
from svm_cvx.core.solution import Result, Solution, joint_coefficients, record_of
from svm_cvx.data.arrays import TINY, Array, Matrix
from svm_cvx.kernels.rounding import score_error, widened

Rows = Sequence[Array | None]  # each problem's row numbers, or None for all

# The schemes besides "ovo" and "ovr": one problem for all classes, and one for each column of y.
JOINT = "crammer_singer"
MULTILABEL = "multilabel"

REST_AND_ONE = np.array([False, True])  # the labels of a problem of one class against the rest
CONFIDENCE_DIVISOR = 3  # as in SVC; a confidence below a third breaks ties and overturns no vote

LEAST_OF_A_PAIR = 1e-7  # LIBSVM's floor on a pair's probability, which keeps the coupling regular
_FARTHEST = 1e100  # stands for an infinite score, whose product with zero would be NaN
_FEW_CLASSES = 50  # up to here a dense product counts the votes faster than a sparse one
_ENTRIES_AT_ONCE = 2**22  # of the rows' linear systems; 32 MB

# A fit in memory is pooled if its problems have more rows in all than these two, of which the
# second counts for each problem. A smaller one holds a few megabytes at most, or is quick to solve.
_LEAST_POOLED = 50_000
_ROWS_POOLED = 100


class OwnClassWeights(dict[Any, float]):
    """LIBLINEAR's class weights, each of which counts only in that class's own problem."""


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The solved problems. What prediction needs is derived from them when it is first used."""

    classes: Array | None = None
    class_weight: Array | None = None
    scheme: str = "ovo"  # which it is for two classes, whatever was asked
    rows: Rows
    results: list[Result]
    entry: dict[str, Any] | None = None  # if it is held as plain data

    @cached_property
    def solutions(self) -> list[Solution]:
        return [result.solution for result in self.results]

    @cached_property
    def sides(self) -> Sides:
        assert self.classes is not None
        return sides_of(self.scheme, self.classes)

    @cached_property
    def ballot(self) -> "Ballot":
        return Ballot(self.sides)

    @property
    def predictors(self) -> list[Predictor]:
        """One for each score."""
        return [own for result in self.results for own in result.predictor.by_score()]

    @cached_property
    def only_predictor(self) -> Predictor:
        """That of a model without classes."""
        return self.results[0].predictor

    @property
    def used(self) -> list[Array]:
        """The training rows that each predictor with a kernel refers to."""
        pairs = zip(self.results, self.rows, strict=True)
        used = [result.used(rows) for result, rows in pairs if result.has_kernel]
        return used * len(self.sides) if self.scheme == JOINT else used

    @property
    def factors(self) -> Array:
        """What turns each predictor's scores into the estimator's."""
        if self.classes is None or self.scheme == JOINT:
            return np.ones(np.size(self.results[0].b))
        return np.array(list(map(score_factor, self.results)))

    @property
    def orientation(self) -> float:
        """SVC counts the earlier class of a pair as positive, except with just two classes."""
        return -1.0 if self.scheme == "ovo" and len(self.results) > 1 else 1.0

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.predictors, self.used, None if self.classes is None else self.sides)

    def enclosed(self, X: Matrix) -> Iterator[Array]:
        """Yield, for each chunk of rows, the estimator's scores and the bounds on any optimum's."""
        reaches = [reach for result in self.results for reach in result.reaches]
        chunks = self.scorer.enclosed(X, reaches)
        if self.classes is None or not self.results[0].rho:
            return chunks
        changes = np.transpose([record_of(result.solution).vicinity.rho for result in self.results])
        rho = np.array([result.rho for result in self.results])
        return (_over_rho(chunk, self.factors, rho, changes) for chunk in chunks)

    def is_worth_pooling(self, rows: int) -> bool:
        """Say whether a fit on so many rows is large, beside the time that pooling it takes."""
        if self.classes is None:
            return False
        for_each_row = len(self.classes) - (self.scheme == "ovo")  # multipliers
        least = _LEAST_POOLED + _ROWS_POOLED * len(self.results)
        return for_each_row > 1 and rows * for_each_row > least


@dataclass(frozen=True, kw_only=True)
class SupportVectors:
    """`support_`, `n_support_` and `dual_coef_`, as in SVC."""

    numbers: Array
    class_counts: Array
    coefficients: Array


def sides_of(scheme: str, classes: Array) -> Sides:
    """Return each score's negative class (None for the rest) and positive class, by position."""
    if scheme == MULTILABEL or (len(classes) > 2 and scheme != "ovo"):
        return [(None, k) for k in range(len(classes))]
    return list(combinations(range(len(classes)), 2))


def pairs_of(classes: int) -> Array:
    """Return the sides of all pairs as an array, in the same order."""
    places = np.arange(classes)
    return np.array((places[:, None] < places).nonzero()).T


def score_factor(result: Result) -> float:
    """NuSVC divides each problem's scores by its rho, which is positive near any optimum."""
    return 1 / result.rho if result.rho and result.rho > 0 else 1.0


@np.errstate(all="ignore")
def _over_rho(enclosed: Array, factors: Array, rho: Array, changes: Array) -> Array:
    """Divide the scores by our rho, and their bounds by any that an optimum can have."""
    scores, lower, upper = enclosed
    least = np.maximum(-widened(-rho, np.maximum(-changes[0], 0.0)), TINY)
    most = np.minimum(widened(rho, np.maximum(changes[1], 0.0)), _FARTHEST)
    lower = lower / np.where(lower > 0, most, least)
    upper = upper / np.where(upper < 0, most, least)
    return np.array([scores * factors, lower, upper])


def support_vectors(fit: Fit, labels: Array) -> SupportVectors:
    """Gather the support vectors of all the solutions, given the position of each row's class.

    With several labels, `labels` has a column for each, and the support vectors keep their order.
    """
    classes = fit.classes
    assert classes is not None
    results = fit.results
    if fit.scheme != "ovo":
        return _with_a_row_for_each_class(fit, labels)
    if len(classes) == 2 and fit.rows[0] is None:
        [result] = results
        support = result.is_support.nonzero()[0]
        support = support[labels[support].argsort(kind="stable")]
        sides = labels[support]
        return SupportVectors(
            numbers=support.astype(np.int32),
            class_counts=np.bincount(sides, minlength=2).astype(np.int32),
            coefficients=(result.alpha[support] * (2 * sides - 1) * score_factor(result))[None],
        )

    every_row = np.arange(len(labels))
    support = np.concatenate([result.is_support for result in results]).nonzero()[0]
    index = np.concatenate([every_row if own is None else own for own in fit.rows])[support]
    alpha = np.concatenate([result.alpha for result in results])[support]
    ends = np.array([len(result.alpha) for result in results]).cumsum()
    problems = ends.searchsorted(support, "right")
    if results[0].rho:
        alpha *= np.array(list(map(score_factor, results)))[problems]

    negatives, positives = pairs_of(len(classes))[problems].T
    is_positive = labels[index] == positives
    # In a pair, a row's coefficient stands at its opponent's place among the other classes.
    slots = np.where(is_positive, negatives, positives - 1)
    coefficients = np.zeros((len(classes) - 1, len(labels)))
    coefficients[slots, index] = fit.orientation * np.where(is_positive, alpha, -alpha)
    return _by_class(coefficients, labels, len(classes))


def _with_a_row_for_each_class(fit: Fit, labels: Array) -> SupportVectors:
    coefficients = np.zeros((len(fit.sides), len(labels)))
    if fit.scheme == JOINT:
        [result] = fit.results
        rows = np.arange(len(labels)) if fit.rows[0] is None else fit.rows[0]
        of_support = result.alpha * result.is_support[:, None]
        coefficients[:, rows] = joint_coefficients(of_support, labels[rows]).T
    else:
        for k, (result, factor) in enumerate(zip(fit.results, fit.factors, strict=True)):
            is_positive = labels[:, k] if fit.scheme == MULTILABEL else labels == k
            coefficients[k] = factor * result.alpha * result.is_support * (2 * is_positive - 1)
    if fit.scheme != MULTILABEL:
        return _by_class(coefficients, labels, len(coefficients))
    support = np.flatnonzero(coefficients.any(axis=0))
    return SupportVectors(
        numbers=support.astype(np.int32),
        class_counts=np.count_nonzero(coefficients, axis=1).astype(np.int32),
        coefficients=coefficients[:, support],
    )


def _by_class(coefficients: Array, labels: Array, classes: int) -> SupportVectors:
    support = np.flatnonzero(coefficients.any(axis=0))
    by_class = support[labels[support].argsort(kind="stable")].astype(np.int32)
    return SupportVectors(
        numbers=by_class,
        class_counts=np.bincount(labels[support], minlength=classes).astype(np.int32),
        coefficients=coefficients[:, by_class],
    )


def no_support_vectors(*, classes: int) -> SupportVectors:
    """Return the layout of one problem with no support vector listed."""
    return SupportVectors(
        numbers=np.zeros(0, np.int32),
        class_counts=np.zeros(classes, np.int32),
        coefficients=np.zeros((1, 0)),
    )


class Ballot:
    """Turns the scores of the problems into those of the classes."""

    def __init__(self, sides: Sides) -> None:
        negatives, positives = zip(*sides, strict=True)
        self._is_by_pairs = negatives[0] is not None
        ends = np.array([negatives, positives] if self._is_by_pairs else [positives])
        classes = ends.max() + 1
        self.votes_by_default = np.bincount(ends[:-1].ravel(), minlength=classes)
        # A row for each problem, with +1 at its positive class and -1 at its negative one.
        problems = np.broadcast_to(np.arange(len(sides)), ends.shape)
        signs = np.where(ends == ends[-1], 1.0, -1.0)
        if classes > _FEW_CLASSES:
            self.favours = sp.csr_array((signs.ravel(), (problems.ravel(), ends.ravel())))
        else:
            self.favours = np.zeros((len(sides), classes))
            self.favours[problems, ends] = signs

    def class_scores(self, scores: Array) -> Array:
        """Return each class's votes plus a small confidence or, against the rest, its own score."""
        if not self._is_by_pairs:
            return scores
        return np.asarray(self._votes(scores) + _confidence(scores @ self.favours))

    def winners(self, scores: Array, *, break_ties: bool) -> Array:
        """Return each row's class by position. A tie in votes otherwise goes to the first."""
        by_votes = self._is_by_pairs and not break_ties
        totals = self._votes(scores) if by_votes else self.class_scores(scores)
        return np.asarray(totals.argmax(axis=1))

    @np.errstate(invalid="ignore")
    def is_sure(self, winners: Array, lower: Array, upper: Array, *, break_ties: bool) -> Array:
        """Say whether each row's class wins at all scores between these bounds.

        A class does worst with each score at the end that favours it least, and best at the other.
        """
        gains = self.favours * (self.favours > 0)
        losses = gains - self.favours
        if self._is_by_pairs:
            worst = (lower > 0).astype(float) @ gains + (upper < 0).astype(float) @ losses
            best = (upper >= 0).astype(float) @ gains + (lower <= 0).astype(float) @ losses
        else:
            worst, best = lower, upper.copy()
        rows = np.arange(len(winners))
        if self._is_by_pairs and break_ties:
            lower, upper = np.clip([lower, upper], -_FARTHEST, _FARTHEST)
            doubt = score_error(lower.shape[1]) * (
                best + np.maximum(-lower, upper) @ (gains + losses)
            )
            worst += _confidence(lower @ gains - upper @ losses) - doubt
            best += _confidence(upper @ gains - lower @ losses) + doubt
        elif self._is_by_pairs:
            best -= 0.5 * (np.arange(best.shape[1]) > winners[:, None])  # who lose a tie
        own = worst[rows, winners]
        best[rows, winners] = -np.inf
        return np.asarray(own > best.max(axis=1))

    def _votes(self, scores: Array) -> Array:
        return np.asarray((scores > 0).astype(float) @ self.favours + self.votes_by_default)


def _confidence(totals: Array) -> Array:
    return np.asarray(totals / (CONFIDENCE_DIVISOR * (np.abs(totals) + 1)))


def probabilities(scores: Array, classes: int, scheme: str) -> Array:
    """Return a column for each class, given a column of scores for each binary problem."""
    if scheme == MULTILABEL:
        return np.asarray(expit(scores))
    if classes == 2:
        return np.asarray(expit(scores * [-1, 1]))
    if scheme == "ovr":
        return np.asarray(softmax(log_expit(scores), axis=1))
    step = 1 + _ENTRIES_AT_ONCE // classes**2
    return np.vstack([_coupled(scores[i : i + step], classes) for i in range(0, len(scores), step)])


def calibrated(scores: Array, sigmoids: Array) -> Array:
    """Apply Platt's sigmoids to the one score of two classes, or to the score of each of more."""
    slopes, intercepts = sigmoids
    log_odds = -(slopes * scores.reshape(len(scores), len(slopes)) + intercepts)
    return probabilities(log_odds, max(len(slopes), 2), "ovr")


def _coupled(scores: Array, classes: int) -> Array:
    """Find the p that best agrees with the pairs, by method 2 of Wu, Lin and Weng (2004).

    If r_ij is the probability of class i in the pair (i, j), then p minimises the sum of
    (r_ji p_i - r_ij p_j)² subject to sum(p) = 1. Its optimality conditions are a linear system.
    """
    system = np.zeros((len(scores), classes + 1, classes + 1))
    for score, (i, j) in zip(scores.T, combinations(range(classes), 2), strict=True):
        r_ji = np.clip(expit(score), LEAST_OF_A_PAIR, 1 - LEAST_OF_A_PAIR)
        r_ij = 1 - r_ji
        system[:, i, i] += r_ji**2
        system[:, j, j] += r_ij**2
        system[:, i, j] = system[:, j, i] = -r_ji * r_ij
    system[:, :-1, -1] = system[:, -1, :-1] = 1
    right_side = np.append(np.zeros(classes), 1.0)
    p = np.linalg.solve(system, right_side)[:, :-1]
    return np.asarray(np.clip(p, 0, 1))  # which only rounding can leave
