"""Scoring new rows: the part of a fitted model that does it, and the one scorer of any number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import EPS, Array, Matrix, Numbers, RowVector, is_lazy
from svm_cvx.data.centring import shift_intercept
from svm_cvx.data.inputs import in_pandas
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.functions import (
    FEW_SPARSE_ROWS,
    Gaussian,
    Kernel,
    Precomputed,
    accurate_on,
    gaussian_for,
)
from svm_cvx.kernels.monomials import Monomials
from svm_cvx.kernels.rounding import linear_score_errors, row_lengths, score_error, widened

# New rows are prepared for a kernel this many at a time. That bounds the memory, and so few narrow
# rows are made dense, which needs no compiled loop.
CHUNK_ROWS = FEW_SPARSE_ROWS
_CHUNK_SCORES = 2**21  # 16 MB, since many classes have very many pairs
_WORTH_COMPILED = 2e7  # kernel values, from which the compiled loops repay their loading

INLIER_LABELS: Array = arrays.read_only(np.array([-1, 1]))  # of an outlier and an inlier
Sides = list[tuple[int | None, int]]  # each model's negative class, or None, and its positive one


class Reach(NamedTuple):
    """How far every exact optimum is, at most, from the model that gives one score."""

    distance: float  # of w
    radii: Array | None  # of each weight
    least: float  # and the greatest change in b, for the centred rows
    most: float


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """x.weights + b, or with a kernel the sum of weights_j k(x, reference_j) + b.

    With `monomials` there is no kernel, and the weights and the centre go with the monomials of x.
    The joint model has a b for each class, and a row of weights, or with a kernel a column.
    """

    classes: Array | None  # None for regression, which predicts the score itself
    columns: int
    feature_names: tuple[Any, ...] | None
    weights: Array
    b: Numbers
    centre: Array
    kernel: Kernel | None = None
    references: Matrix | None = None
    monomials: Monomials | None = None

    def decision_function(self, X: Any) -> RowVector:
        """Return the score of each row; for Dask data, lazily."""
        X = self.checked(X)
        if is_lazy(X):
            if self.kernel or self.monomials:
                raise UnsupportedError("A kernel model scores rows in memory. ⟦Use X.compute().⟧")
            if np.ndim(self.b):
                raise UnsupportedError("A joint solution scores rows in memory. Use X.compute().")
            return X.map_blocks(self.decision_function, drop_axis=1, dtype=float)
        scores = self.scorer().scores(X)
        return scores if np.ndim(self.b) else scores[:, 0]

    def checked(self, X: Any) -> Matrix:
        """Return new rows as a matrix or a Dask array, with their columns in the right order."""
        X = self._by_name(in_pandas(X))
        if is_lazy(X):
            from svm_cvx.data.dask_graphs import as_row_chunks

            return as_row_chunks(X)
        X = inputs.as_matrix(X)
        if X.shape[1] != self.columns:
            raise InvalidProblemError(
                f"X has {X.shape[1]} columns, but the model was trained on {self.columns}."
            )
        return X

    def scorer(self) -> "Scorer":
        """Return what gives its scores, in a column each."""
        if not np.ndim(self.b):
            return Scorer([self])
        is_precomputed = isinstance(self.kernel, Precomputed)
        used: Any = self.references if is_precomputed else np.arange(len(self.weights))
        return Scorer(self.by_score(), [used] * len(self.b))

    def by_score(self) -> list["Predictor"]:
        """Return a predictor for each score that this one gives."""
        if not np.ndim(self.b):
            return [self]
        weights = self.weights.T if self.kernel else self.weights
        return [replace(self, weights=w, b=b) for w, b in zip(weights, self.b, strict=True)]

    def predict(self, X: Any) -> RowVector:
        """Return the label of each row or, in regression, its score."""
        scores = self.decision_function(X)
        if self.classes is None:
            return scores
        if scores.ndim == 2:
            return self.classes.take(scores.argmax(axis=1))
        positive = scores > 0
        if is_lazy(positive):
            return positive.map_blocks(self.classes.take, meta=self.classes[:0])
        return self.classes.take(positive)

    def _by_name(self, X: Any) -> Any:
        names = inputs.column_names(X)
        if names is None or self.feature_names in (None, names):
            return X
        if missing := [name for name in self.feature_names or () if name not in names]:
            raise InvalidProblemError(
                f"X lacks the columns {missing} that the model was trained on."
            )
        return X[list(self.feature_names or ())]


class Scorer:
    """Scores rows for several models at once.

    `used` holds the numbers of the training rows that each kernel model refers to, so that a row's
    kernel values are computed once for all. `sides` tells which rows can share their weights'
    table.
    """

    def __init__(
        self,
        predictors: list[Predictor],
        used: Sequence[Array] = (),
        sides: Sides | None = None,
    ) -> None:
        # Only Dask rows need these again, and a kernel model refuses them whichever it is.
        self._predictors = [p for p in predictors if p.kernel][:1] or predictors
        # The models by what scores them. Those of a polynomial kernel can be of both kinds.
        self._linear = [k for k, predictor in enumerate(predictors) if not predictor.kernel]
        self._expanded = [k for k, predictor in enumerate(predictors) if predictor.kernel]
        self._chunk_rows = _CHUNK_SCORES // len(predictors) + 1
        if self._linear:
            self._hyperplanes = _Hyperplanes([predictors[k] for k in self._linear])
        if self._expanded:
            self._expansions = _Expansions(
                [predictors[k] for k in self._expanded],
                list(used),
                [sides[k] for k in self._expanded if sides],
            )
            self._chunk_rows = min(self._chunk_rows, CHUNK_ROWS)

    def scores(self, X: Matrix, then: Callable[[Array], Array] = np.asarray) -> Array:
        """Return what `then` makes of a column for each model, a chunk of rows at a time."""
        if is_lazy(X):
            columns = [np.asarray(p.decision_function(X)) for p in self._predictors]
            return then(np.column_stack(columns))
        n = X.shape[0]
        if n <= self._chunk_rows:
            return then(self._of_chunk(X, 0, n))
        return np.concatenate([then(self._of_chunk(*chunk, n)) for chunk in self._chunks(X)])

    def enclosed(self, X: Matrix, reaches: list[Reach]) -> Iterator[Array]:
        """Yield, for each chunk of rows, their scores and the two bounds on any optimum's."""
        if is_lazy(X):
            for block in X.blocks:
                yield from self.enclosed(self._predictors[0].checked(block.compute()), reaches)
            return
        for rows, first_row in self._chunks(X):
            scores = self._of_chunk(rows, first_row, X.shape[0])
            yield np.array([scores, *bounds_around(scores, self._doubts(rows, reaches), reaches)])

    @np.errstate(all="ignore")
    def _doubts(self, X: Matrix, reaches: list[Reach]) -> Array:
        """Bound what rounding and the change in w can do to each score."""
        parts = []
        if linear := [reaches[k] for k in self._linear]:
            parts.append((self._linear, self._hyperplanes.doubts(X, linear)))
        if expanded := [reaches[k] for k in self._expanded]:
            parts.append((self._expanded, self._expansions.doubts(X, expanded)))
        return _side_by_side(parts)

    def _chunks(self, X: Matrix) -> Iterator[tuple[Matrix, int]]:
        for start in range(0, max(X.shape[0], 1), self._chunk_rows):
            yield arrays.row_range(X, start, start + self._chunk_rows), start

    @np.errstate(over="ignore", invalid="ignore")
    def _of_chunk(self, X: Matrix, first_row: int, all_rows: int) -> Array:
        parts = [(self._linear, self._hyperplanes.scores(X))] if self._linear else []
        if self._expanded:
            parts.append((self._expanded, self._expansions.scores(X, all_rows)))
        return finite_scores(_side_by_side(parts), first_row)


@np.errstate(all="ignore")
def bounds_around(scores: Array, doubts: Array, reaches: list[Reach]) -> tuple[Array, Array]:
    """Bound any optimum's scores, given ours and what rounding and the change in w can do."""
    least, most = np.array([(reach.least, reach.most) for reach in reaches]).T
    radii = doubts + EPS * np.abs(scores)
    lower = -widened(-(scores + least), radii)
    upper = widened(scores + most, radii)
    return np.fmax(lower, -np.inf), np.fmin(upper, np.inf)  # NaN proves nothing


def finite_scores(scores: Array, first_row: int = 0) -> Array:
    """Return the scores, but refuse an overflow, since even its sign may be wrong."""
    if not np.isfinite(scores).all():
        row = first_row + np.argwhere(~np.isfinite(scores))[0, 0]
        raise InvalidProblemError(
            f"The score of row {row} is not finite. Check that the row is in the units of the "
            "training rows."
        )
    return scores


class _Hyperplanes:
    """Linear models. Those whose rows were centred at the same point share one matrix product."""

    def __init__(self, predictors: list[Predictor]) -> None:
        self._monomials = predictors[0].monomials
        by_centre: dict[bytes, list[int]] = {}
        for number, predictor in enumerate(predictors):
            by_centre.setdefault(predictor.centre.tobytes(), []).append(number)
        self._groups = []
        for numbers in by_centre.values():
            members = [predictors[number] for number in numbers]
            weights = np.column_stack([member.weights for member in members])
            b = np.array([shift_intercept(m.b, m.weights, m.centre) for m in members])
            self._groups.append((numbers, members[0].centre, weights, b))

    def scores(self, X: Matrix) -> Array:
        return self._monomials.apply(self._scores, X) if self._monomials else self._scores(X)

    def doubts(self, X: Matrix, reaches: list[Reach]) -> Array:
        doubts = partial(self._doubts, reaches)
        return self._monomials.apply(doubts, X) if self._monomials else doubts(X)

    def _scores(self, X: Matrix) -> Array:
        return _side_by_side(
            [(models, arrays.centred(X, centre) @ w + b) for models, centre, w, b in self._groups]
        )

    def _doubts(self, reaches: list[Reach], X: Matrix) -> Array:
        entry_error = self._monomials.error if self._monomials else 0.0
        parts = []
        for models, centre, w, b in self._groups:
            rows = arrays.centred(X, centre)
            lengths = row_lengths(arrays.squared_norms(rows), centre, entry_error)
            moves = np.outer(lengths, [reaches[model].distance for model in models])
            errors_of = partial(linear_score_errors, arrays.magnitudes(rows), centre, entry_error)
            for column, model in enumerate(models):
                if (radii := reaches[model].radii) is not None:
                    by_weight = arrays.magnitudes(rows) @ radii + errors_of(radii, 0.0)
                    moves[:, column] = np.minimum(moves[:, column], by_weight)
            parts.append((models, moves + errors_of(w, b)))
        return _side_by_side(parts)


@dataclass(frozen=True, kw_only=True)
class _Group:
    """Support vectors that take part in the same problems: one class's, or all of them."""

    problems: Array
    references: Matrix
    columns: list[Matrix]  # the same, prepared for the kernel
    weights: Array  # a row for each vector, and a column for each of those problems


class _Expansions:
    """Kernel models. A support vector's kernel values are computed once, for all its problems."""

    def __init__(self, predictors: list[Predictor], used: list[Array], sides: Sides) -> None:
        self._b = np.array([predictor.b for predictor in predictors])
        if len(predictors) == 1:
            [only] = predictors
            self._kernel = common_kernel(predictors, only.references)
            self._groups = [self._group(only.references, [0], only.weights[:, None])]
            self._vectors = len(only.weights)
            return

        references, vectors = distinct_references(predictors, used)
        self._vectors = references.shape[0]
        problems = np.repeat(np.arange(len(used)), [len(p.weights) for p in predictors])
        weights = np.concatenate([predictor.weights for predictor in predictors])
        self._kernel = common_kernel(predictors, references)

        # A weight is alpha times the label, so in a pair its sign tells the vector's class.
        classes = np.zeros(references.shape[0], int)
        if sides and sides[0][0] is not None:
            classes[vectors] = np.array(sides)[problems, (weights > 0).astype(int)]
        self._groups = []
        for label in np.unique(classes):
            members = np.flatnonzero(classes == label)
            entries = np.flatnonzero(classes[vectors] == label)
            own_problems, columns = np.unique(problems[entries], return_inverse=True)
            table = np.zeros((len(members), len(own_problems)))
            places = np.searchsorted(members, vectors[entries])
            np.add.at(table, (places, columns), weights[entries])  # a fold may repeat a row
            self._groups.append(self._group(references[members], own_problems, table))

    def scores(self, X: Matrix, all_rows: int) -> Array:
        """Score these rows, which are a chunk of so many."""
        is_long = all_rows * self._vectors >= _WORTH_COMPILED
        left = self._kernel.left(X)
        totals = np.repeat(self._b[:, None], left.shape[0], axis=1)
        for group in self._groups:
            sums = self._kernel.product(left, group.columns, group.weights, is_long=is_long)
            totals[group.problems] += sums.T
        return totals.T

    def doubts(self, X: Matrix, reaches: list[Reach]) -> Array:
        doubts = np.outer(self._kernel.lengths(X), [reach.distance for reach in reaches])
        doubts += score_error(self._vectors) * np.abs(self._b)
        for group in self._groups:
            sizes = np.abs(group.weights)
            doubts[:, group.problems] += self._kernel.product_errors(X, group.references, sizes)
        return doubts

    def _group(self, references: Matrix, problems: Any, weights: Array) -> _Group:
        tiles = self._kernel.column_tiles(self._kernel.right(references))
        return _Group(problems=problems, references=references, columns=tiles, weights=weights)


def distinct_references(predictors: list[Predictor], used: list[Array]) -> tuple[Matrix, Array]:
    """Return each of the predictors' references once, and the place there of each of them in turn.

    `used` holds their numbers among the training rows, which a precomputed kernel refers to. Any
    further references come after those, and are no other predictor's.
    """
    starts = np.cumsum([0, *(len(predictor.weights) for predictor in predictors)])
    numbers = -1 - np.arange(starts[-1])
    for start, rows in zip(starts.tolist(), used, strict=False):
        numbers[start : start + len(rows)] = rows
    numbers, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    if isinstance(predictors[0].kernel, Precomputed):
        return numbers, places
    order = np.argsort(first)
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
    fast = gaussian_for(references, kernel.gamma, mean=np.asarray(references.mean(axis=0)))
    return accurate_on(fast, references)[0]


def _side_by_side(parts: list[tuple[list[int], Array]]) -> Array:
    """Join columns of scores, each part of which comes with the numbers of its models."""
    if len(parts) == 1:
        return parts[0][1]
    order = np.argsort([model for models, _ in parts for model in models])
    return np.hstack([scores for _, scores in parts])[:, order]
