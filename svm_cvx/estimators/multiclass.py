"""Which binary problems a classifier has: their votes, probabilities and layout in scikit-learn."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit, log_expit, softmax

from svm_cvx.core.scoring import Scorer, Sides
from svm_cvx.core.solution import Result, Solution
from svm_cvx.data.arrays import Array
from svm_cvx.kernels.gram import CachedValues, RowCache

Rows = list[Array | None]  # each problem's row numbers, or None for all

REST_AND_ONE = np.array([False, True])  # the labels of a problem of one class against the rest
CONFIDENCE_DIVISOR = 3  # as in SVC; a confidence below a third breaks ties and overturns no vote

LEAST_OF_A_PAIR = 1e-7  # LIBSVM's floor on a pair's probability, which keeps the coupling regular
_ENTRIES_AT_ONCE = 2**22  # of the rows' linear systems; 32 MB


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The solved problems. What prediction needs is derived from them when it is first used."""

    classes: Array | None = None
    class_weight: Array | None = None
    rows: Rows
    results: list[Result]

    @cached_property
    def solutions(self) -> list[Solution]:
        return [result.solution for result in self.results]

    @cached_property
    def sides(self) -> Sides:
        assert self.classes is not None
        return sides_in(self.rows, self.classes)

    @cached_property
    def ballot(self) -> "Ballot":
        return Ballot(self.sides)

    @cached_property
    def scorer(self) -> Scorer:
        return self.scorer_among()

    def scorer_among(self, numbers: Array | None = None, cache: RowCache | None = None) -> Scorer:
        """Return a scorer. With a cache, it takes the numbers there of the rows to score.

        `numbers` are then those of the rows that were fitted.
        """
        pairs = zip(self.results, self.rows, strict=True)
        used = [used_rows(result.alpha, rows) for result, rows in pairs if result.predictor.kernel]
        predictors = [result.predictor for result in self.results]
        if cache and numbers is not None:
            return Scorer(
                predictors, [numbers[rows] for rows in used], self.sides, CachedValues(cache)
            )
        return Scorer(predictors, used, self.sides)


@dataclass(frozen=True, kw_only=True)
class SupportVectors:
    """`support_`, `n_support_` and `dual_coef_`, as in SVC."""

    numbers: Array
    class_counts: Array
    coefficients: Array


def sides_of(multiclass: str, classes: Array) -> Sides:
    """Return each problem's negative class (None for the rest) and positive class, by position."""
    if len(classes) > 2 and multiclass == "ovr":
        return [(None, k) for k in range(len(classes))]
    return list(combinations(range(len(classes)), 2))


def sides_in(rows: Rows, classes: Array) -> Sides:
    """Return the same for a fit. Only against the rest do several problems have all the rows."""
    return sides_of("ovr" if rows[0] is None else "ovo", classes)


def used_rows(alpha: Array, index: Array | None) -> Array:
    """Return the numbers of the training rows that a kernel model on the rows `index` refers to."""
    used = np.flatnonzero(alpha)
    return used if index is None else index[used]


def orientation_of(rows: Rows) -> float:
    """SVC counts the earlier class of a pair as positive, except with just two classes."""
    return -1.0 if len(rows) > 1 and rows[0] is not None else 1.0


def score_factor(result: Result | Solution) -> float:
    """NuSVC divides each problem's scores by its rho, which is positive near any optimum."""
    return 1 / result.rho if result.rho and result.rho > 0 else 1.0


def support_vectors(fit: Fit, labels: Array) -> SupportVectors:
    """Gather the support vectors of all the solutions, given the position of each row's class."""
    classes = fit.classes
    assert classes is not None
    rows = []
    alpha = []
    for result, own_rows in zip(fit.results, fit.rows, strict=True):
        support = result.support
        rows.append(support if own_rows is None else own_rows[support])
        alpha.append(result.alpha[support] * (score_factor(result) if result.rho else 1.0))

    index = np.concatenate(rows)
    negatives, positives = zip(*fit.sides, strict=True)
    counts = list(map(len, rows))
    slots = np.repeat(positives, counts)
    is_positive = labels[index] == slots
    against_the_rest = negatives[0] is None
    if not against_the_rest:
        # In a pair, a row's coefficient stands at its opponent's place among the other classes.
        slots = np.where(is_positive, np.repeat(negatives, counts), slots - 1)
    coefficients = np.zeros((len(classes) if against_the_rest else len(classes) - 1, len(labels)))
    signs = orientation_of(fit.rows) * np.where(is_positive, 1.0, -1.0)
    coefficients[slots, index] = signs * np.concatenate(alpha)

    support = np.flatnonzero(coefficients.any(axis=0))
    by_class = support[np.argsort(labels[support], kind="stable")].astype(np.int32)
    return SupportVectors(
        numbers=by_class,
        class_counts=np.bincount(labels[support], minlength=len(classes)).astype(np.int32),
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
        classes = 1 + max(max(negative or 0, positive) for negative, positive in sides)
        self._is_by_pairs = sides[0][0] is not None
        # A row for each problem, with +1 at its positive class and -1 at its negative one.
        self.favours = np.zeros((len(sides), classes))
        for number, (negative, positive) in enumerate(sides):
            self.favours[number, positive] = 1.0
            if negative is not None:
                self.favours[number, negative] = -1.0
        self.votes_by_default = (self.favours < 0).sum(axis=0)

    def class_scores(self, scores: Array) -> Array:
        """Return each class's votes plus a small confidence or, against the rest, its own score."""
        if not self._is_by_pairs:
            return scores
        confidence = scores @ self.favours
        small = confidence / (CONFIDENCE_DIVISOR * (np.abs(confidence) + 1))
        return np.asarray(self._votes(scores) + small)

    def winners(self, scores: Array, *, break_ties: bool) -> Array:
        """Return each row's class by position. A tie in votes otherwise goes to the first."""
        by_votes = self._is_by_pairs and not break_ties
        totals = self._votes(scores) if by_votes else self.class_scores(scores)
        return np.asarray(totals.argmax(axis=1))

    def _votes(self, scores: Array) -> Array:
        return np.asarray((scores > 0).astype(float) @ self.favours + self.votes_by_default)


def probabilities(scores: Array, classes: int, multiclass: str) -> Array:
    """Return a column for each class, given a column of scores for each binary problem."""
    if classes == 2:
        return np.asarray(expit(scores * [-1, 1]))
    if multiclass == "ovr":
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
