"""A model as other systems hold it: scores that are weighted sums of kernel values."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.estimators.scores import Ballot

_VALUES_AT_ONCE = 2**22  # of the kernel; 32 MB


@dataclass(frozen=True, kw_only=True)
class Expansion:
    """A model in LIBSVM's layout.

    The vectors are grouped by class. A vector has a coefficient for each class but its own, and a
    pair's score is positive for the earlier class. Without pairs, it has one for each problem.
    """

    kind: str  # LIBSVM's svm_type
    kernel: str  # by our name for it
    parameters: dict[str, float]  # those of gamma, degree and coef0 that the kernel has
    vectors: Matrix  # for a precomputed kernel, each is 1 in the column of its training row
    coefficients: Array  # a column for each vector
    intercepts: Array  # one for each problem
    classes: Array | None = None
    class_counts: Array | None = None  # of the vectors; None unless the problems are pairs

    def pairs(self) -> list[tuple[int, int]]:
        """Return the classes of each problem, by position, if the problems are pairs."""
        count = 0 if self.class_counts is None else len(self.class_counts)
        return list(combinations(range(count), 2))

    def ballot(self) -> Ballot:
        """Return the vote among the pairs, in which a positive score is for the earlier class."""
        return Ballot([(later, earlier) for earlier, later in self.pairs()])

    def weights(self) -> Matrix:
        """Return a sparse matrix with a row for each problem, and a column for each vector."""
        if self.class_counts is None:
            return sp.csr_array(self.coefficients)
        starts = np.cumsum([0, *self.class_counts])
        rows = []
        for i, j in self.pairs():
            row = np.zeros(starts[-1])
            for own, slot in ((i, j - 1), (j, i)):
                members = slice(starts[own], starts[own + 1])
                row[members] = self.coefficients[slot, members]
            rows.append(sp.csr_array(row[None]))
        return sp.vstack(rows, format="csr")

    def scores(self, X: Matrix) -> Array:
        """Return a column for each problem, computed as plainly as another system would."""
        from sklearn.metrics.pairwise import pairwise_kernels

        kernel = "linear" if self.kernel == "precomputed" else self.kernel
        weights = self.weights()
        step = 1 + _VALUES_AT_ONCE // max(weights.shape[1], 1)
        vectors = self.vectors
        if self.kernel == "rbf" and not sp.issparse(vectors):  # an offset would cost digits
            centre = vectors.mean(axis=0)
            vectors = vectors - centre
            X = X - centre
        parts = []
        for start in range(0, X.shape[0], step):
            rows = arrays.row_range(X, start, start + step)
            values = pairwise_kernels(vectors, rows, metric=kernel, **self.parameters)
            parts.append((weights @ values).T + self.intercepts)
        return np.vstack(parts)
