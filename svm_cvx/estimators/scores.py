"""The scores of all a classifier's binary problems at once, and the votes that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from svm_cvx.core.scoring import CHUNK_ROWS, Predictor, finite_scores
from svm_cvx.core.solution import Solution, record_of
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.data.centring import shift_intercept
from svm_cvx.estimators.multiclass import used_rows
from svm_cvx.kernels.functions import Gaussian, Kernel, Precomputed, gaussian_for

Sides = list[tuple[int | None, int]]

CONFIDENCE_DIVISOR = 3  # as in SVC; a confidence below a third breaks ties and overturns no vote


class Scorer:
    """Scores rows for every problem. It is derived from the solutions when it is first used."""

    def __init__(self, solutions: list[Solution], rows: list[Array | None], sides: Sides) -> None:
        self._solutions = solutions
        self._rows = rows
        self._sides = sides

    def scores(self, X: Matrix) -> Array:
        """Return a column for each problem."""
        if is_lazy(X):
            return np.column_stack([np.asarray(s.decision_function(X)) for s in self._solutions])
        return finite_scores(self._scores, inputs.as_matrix(X))

    def _scores(self, X: Matrix) -> Array:
        if len(self._models) == 1:
            return self._models[0][1](X)
        scores = np.empty((X.shape[0], len(self._solutions)))
        for problems, scores_of in self._models:
            scores[:, problems] = scores_of(X)
        return scores

    @cached_property
    def _models(self) -> list[tuple[list[int], Callable[[Matrix], Array]]]:
        """Group the problems by what scores them. A polynomial kernel's can be of both kinds."""
        predictors = [record_of(solution).predictor for solution in self._solutions]
        models: list[tuple[list[int], Callable[[Matrix], Array]]] = []
        if linear := [k for k, predictor in enumerate(predictors) if not predictor.kernel]:
            scores_of = _Hyperplanes([predictors[k] for k in linear]).scores
            monomials = predictors[linear[0]].monomials
            models.append((linear, partial(monomials.apply, scores_of) if monomials else scores_of))
        if expanded := [k for k, predictor in enumerate(predictors) if predictor.kernel]:
            expansions = _Expansions(
                [predictors[k] for k in expanded],
                [used_rows(self._solutions[k].alpha, self._rows[k]) for k in expanded],
                [self._sides[k] for k in expanded],
            )
            models.append((expanded, expansions.scores))
        return models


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


class _Hyperplanes:
    """Linear models. Those whose rows were centred at the same point share one matrix product."""

    def __init__(self, predictors: list[Predictor]) -> None:
        self._count = len(predictors)
        by_centre: dict[bytes, list[int]] = {}
        for number, predictor in enumerate(predictors):
            by_centre.setdefault(predictor.centre.tobytes(), []).append(number)
        self._groups = []
        for numbers in by_centre.values():
            members = [predictors[number] for number in numbers]
            weights = np.column_stack([member.weights for member in members])
            b = np.array([shift_intercept(m.b, m.weights, m.centre) for m in members])
            self._groups.append((np.array(numbers), members[0].centre, weights, b))

    def scores(self, X: Matrix) -> Array:
        if len(self._groups) == 1:
            _, centre, weights, b = self._groups[0]
            return np.asarray(arrays.centred(X, centre) @ weights + b)
        scores = np.empty((X.shape[0], self._count))
        for problems, centre, weights, b in self._groups:
            scores[:, problems] = arrays.centred(X, centre) @ weights + b
        return scores


@dataclass(frozen=True, kw_only=True)
class _Group:
    """Support vectors that take part in the same problems: one class's, or all of them."""

    problems: Array
    columns: list[Matrix]  # the vectors, prepared for the kernel
    weights: Array  # a row for each vector, and a column for each of those problems


class _Expansions:
    """Kernel models. A support vector's kernel values are computed once, for all its problems."""

    def __init__(self, predictors: list[Predictor], used: list[Array], sides: Sides) -> None:
        """`used` holds the numbers of the training rows that each predictor refers to."""
        self._b = np.array([predictor.b for predictor in predictors])
        references, vectors = distinct_references(predictors, used)
        problems = np.repeat(np.arange(len(used)), [len(rows) for rows in used])
        weights = np.concatenate([predictor.weights for predictor in predictors])
        self._kernel = common_kernel(predictors, references)

        # A weight is alpha times the label, so in a pair its sign tells the vector's class.
        classes = np.zeros(references.shape[0], int)
        if len(sides) > 1 and sides[0][0] is not None:
            classes[vectors] = np.array(sides)[problems, (weights > 0).astype(int)]
        self._groups = []
        for label in np.unique(classes):
            members = np.flatnonzero(classes == label)
            entries = np.flatnonzero(classes[vectors] == label)
            own_problems, columns = np.unique(problems[entries], return_inverse=True)
            table = np.zeros((len(members), len(own_problems)))
            table[np.searchsorted(members, vectors[entries]), columns] = weights[entries]
            tiles = self._kernel.column_tiles(self._kernel.right(references[members]))
            self._groups.append(_Group(problems=own_problems, columns=tiles, weights=table))

    def scores(self, X: Matrix) -> Array:
        scores = np.empty((X.shape[0], len(self._b)))
        for start in range(0, len(scores), CHUNK_ROWS):
            left = self._kernel.left(arrays.row_range(X, start, start + CHUNK_ROWS))
            totals = np.repeat(self._b[:, None], left.shape[0], axis=1)
            for group in self._groups:
                totals[group.problems] += self._kernel.product(left, group.columns, group.weights).T
            scores[start : start + CHUNK_ROWS] = totals.T
        return scores


def distinct_references(predictors: list[Predictor], used: list[Array]) -> tuple[Matrix, Array]:
    """Return each of the predictors' references once, and the place there of each of them in turn.

    `used` holds their numbers among the training rows, which a precomputed kernel refers to.
    """
    numbers, first, places = np.unique(np.concatenate(used), return_index=True, return_inverse=True)
    if isinstance(predictors[0].kernel, Precomputed):
        return numbers, places
    order = np.argsort(first)
    starts = np.cumsum([0, *(len(predictor.weights) for predictor in predictors)])
    pieces = np.split(first[order], np.searchsorted(first[order], starts[1:-1]))
    parts = [
        arrays.take(predictor.references, piece - start)
        for predictor, piece, start in zip(predictors, pieces, starts[:-1], strict=True)
    ]
    return arrays.stack(parts)[np.argsort(order)], places


def common_kernel(predictors: list[Predictor], references: Matrix) -> Kernel:
    """The problems' kernels differ at most in the centre of a Gaussian, so choose one for all."""
    kernel = predictors[0].kernel
    assert kernel
    if len(predictors) == 1 or not isinstance(kernel, Gaussian) or not references.shape[0]:
        return kernel
    return gaussian_for(references, kernel.gamma, mean=np.asarray(references.mean(axis=0)))
