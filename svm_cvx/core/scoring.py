"""The part of a fitted model that scores new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy
from svm_cvx.data.centring import shift_intercept
from svm_cvx.data.inputs import in_pandas
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.functions import FEW_SPARSE_ROWS, Kernel
from svm_cvx.kernels.monomials import Monomials

# New rows are prepared for a kernel this many at a time. That bounds the memory, and so few narrow
# rows are made dense, which needs no compiled loop.
CHUNK_ROWS = FEW_SPARSE_ROWS

INLIER_LABELS: Array = arrays.read_only(np.array([-1, 1]))  # of an outlier and an inlier


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """x.weights + b, or with a kernel the sum of weights_j k(x, reference_j) + b.

    With `monomials` there is no kernel, and the weights and the centre go with the monomials of x.
    """

    classes: Array | None  # None for regression, which predicts the score itself
    columns: int
    feature_names: tuple[Any, ...] | None
    weights: Array
    b: float
    centre: Array
    kernel: Kernel | None = None
    references: Matrix | None = None
    monomials: Monomials | None = None

    def decision_function(self, X: Any) -> RowVector:
        """Return the score of each row; for Dask data, lazily."""
        X = self._by_name(in_pandas(X))
        if is_lazy(X):
            from svm_cvx.data.dask_graphs import as_row_chunks

            if self.kernel or self.monomials:
                raise UnsupportedError("A kernel model scores rows in memory. Use X.compute().")
            return as_row_chunks(X).map_blocks(self.decision_function, drop_axis=1, dtype=float)
        X = inputs.as_matrix(X)
        if X.shape[1] != self.columns:
            raise InvalidProblemError(
                f"X has {X.shape[1]} columns, but the model was trained on {self.columns}."
            )
        return finite_scores(self._scores, X)

    def _scores(self, X: Matrix) -> Array:
        if self.monomials:
            return self.monomials.apply(self._linear_scores, X)
        if self.kernel is None:
            return self._linear_scores(X)
        right = self.kernel.column_tiles(self.kernel.right(self.references))
        scores = np.full(X.shape[0], self.b)
        for start in range(0, len(scores), CHUNK_ROWS):
            left = self.kernel.left(X[start : start + CHUNK_ROWS])
            scores[start : start + CHUNK_ROWS] += self.kernel.product(left, right, self.weights)
        return scores

    def predict(self, X: Any) -> RowVector:
        """Return the label of each row or, in regression, its score."""
        scores = self.decision_function(X)
        if self.classes is None:
            return scores
        positive = scores > 0
        if is_lazy(positive):
            return positive.map_blocks(self.classes.take, meta=self.classes[:0])
        return self.classes.take(positive)

    def _linear_scores(self, X: Matrix) -> Array:
        b = shift_intercept(self.b, self.weights, self.centre)
        return np.asarray(arrays.centred(X, self.centre) @ self.weights + b)

    def _by_name(self, X: Any) -> Any:
        names = inputs.column_names(X)
        if names is None or self.feature_names in (None, names):
            return X
        if missing := [name for name in self.feature_names or () if name not in names]:
            raise InvalidProblemError(
                f"X lacks the columns {missing} that the model was trained on."
            )
        return X[list(self.feature_names or ())]


def finite_scores(scores_of: Callable[[Matrix], Array], X: Matrix) -> Array:
    """Score the rows, and refuse one whose score overflows, since even its sign may be wrong."""
    with np.errstate(over="ignore", invalid="ignore"):
        scores = scores_of(X)
    if not np.isfinite(scores).all():
        row = np.argwhere(~np.isfinite(scores))[0, 0]
        raise InvalidProblemError(
            f"The score of row {row} is not finite. Check that the row is in the units of the "
            "training rows."
        )
    return scores
