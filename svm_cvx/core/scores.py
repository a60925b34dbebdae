"""Constraints and a penalty on the model's scores, restated on w and b.

The user's functions get f, for which f(Z) is the scores at any rows Z. With a kernel, the optimal w
is a sum of the features of the training rows and of those Z. Its coefficients then stand for w.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.constraints.tracing import called, named_constraints, scalar_penalty
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.duplicates import find_duplicates
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.functions import Precomputed
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS, Gram, make_gram


@dataclass(frozen=True, kw_only=True)
class Scored:
    """K among the training rows and then the `further` ones, at which only f was asked."""

    further: Matrix
    K: Array


class OnScores:
    """Calls each of the user's two functions once, and then serves as a function of w and b."""

    def __init__(
        self, constraints: Any, penalty: Any, X: Matrix, y: Array, gram: Gram | None
    ) -> None:
        self._X = X
        self._asked: list[tuple[cp.Variable, Matrix]] = []  # each f(Z), and its Z
        arguments = (self._scores, X, y)
        self._named: dict[str, cp.Constraint] = {}
        self._penalty = None
        if constraints is not None:
            given = called("score_constraints", constraints, arguments)
            self._named = named_constraints("score_constraints", given)
        if penalty is not None:
            self._penalty = scalar_penalty(
                "score_penalty", called("score_penalty", penalty, arguments)
            )
        self._rows = [Z for _, Z in self._asked]
        self.scored = self._with_kernel(gram) if gram else None
        self.width = len(self.scored.K) if self.scored else X.shape[1]

    def __call__(self, w: cp.Expression, b: cp.Expression) -> tuple[dict[str, cp.Constraint], Any]:
        """Return the constraints by name, and the penalty or None."""
        pairs = zip(self._asked, self._rows, strict=True)
        swap = {id(scores): rows @ w + b for (scores, _), rows in pairs}
        named = {name: part.tree_copy(dict(swap)) for name, part in self._named.items()}
        return named, None if self._penalty is None else self._penalty.tree_copy(dict(swap))

    def _scores(self, Z: Any) -> cp.Expression:
        Z = inputs.as_matrix(Z)
        if Z.shape[1] != self._X.shape[1]:
            raise InvalidProblemError(
                f"f needs rows of {self._X.shape[1]} columns, not {Z.shape[1]}"
            )
        scores = cp.Variable(Z.shape[0])
        self._asked.append((scores, Z.copy()))
        return scores

    def _with_kernel(self, gram: Gram) -> Scored:
        """Find the rows that are not X's own, and give each f(Z) its rows of K."""
        X = self._X
        n = X.shape[0]
        like_X: Callable[[Any], Any] = sp.csr_array if arrays.is_sparse(X) else arrays.dense
        every = arrays.stack([X, *map(like_X, self._rows)])
        _, groups = find_duplicates(every, np.zeros(every.shape[0]))
        first = np.unique(groups, return_index=True)[1]
        new = np.sort(first[first >= n])
        further = arrays.take(every, new)
        if n + len(new) > MAX_FACTORED_ROWS:
            raise UnsupportedError(
                f"With a kernel, terms on the scores take at most {MAX_FACTORED_ROWS:,} distinct "
                f"rows, those of X included, and there are {n + len(new):,}."
            )
        if len(new) and isinstance(gram.kernel, Precomputed):
            raise UnsupportedError(
                "With a precomputed kernel, f takes only rows of X, since the kernel's values "
                "among other rows are not known. Add those to X, with a sample_weight of 0."
            )
        K = make_gram(gram.kernel, arrays.stack([X, further])).matrix if len(new) else gram.matrix
        places = np.where(first < n, first, n + np.searchsorted(new, first))[groups[n:]]
        ends = np.cumsum([Z.shape[0] for Z in self._rows], dtype=int)
        self._rows = [K[own] for own in np.split(places, ends)[:-1]]
        return Scored(further=further, K=K)
