"""Scoring a fold's held-out rows by their numbers, which needs no predictor for each problem."""

import numpy as np

from svm_cvx.core.solution import Result
from svm_cvx.data.arrays import Array
from svm_cvx.estimators.fitting import Split
from svm_cvx.kernels.gram import Gram
from svm_cvx.solving.batch import fields_of

_SHARES = 5  # of the cache's memory, of which one fold's kernel values or scores may take one


class HeldOutScorer:
    """Keeps a fold's kernel values for every C."""

    def __init__(self, K: Gram, split: Split, test: Array) -> None:
        rows, signs, _, _ = fields_of(split.members)
        every_row = np.arange(K.n_rows)
        self._rows = every_row[np.concatenate(rows)]  # which checks them, as no loop will
        self._signs = np.concatenate(signs)
        self._starts = np.cumsum([0, *map(len, signs)])
        self._values = K.between(every_row, test)

    def scores(self, results: list[Result]) -> Array:
        """Return a column for each result."""
        from svm_cvx.kernels.products import of_whole_rows

        alpha = np.concatenate([result.alpha for result in results])
        used = alpha.nonzero()[0]
        weights = (alpha * self._signs)[None, used]
        starts = used.searchsorted(self._starts)
        [sums] = of_whole_rows(self._values, self._rows[used], weights, starts)
        return np.asarray(sums.T + [result.b for result in results])


def held_out_scorer(
    K: Gram | None, split: Split, test: Array, cached_rows: int
) -> HeldOutScorer | None:
    """Return one, if the folds share a kernel and this one's values are few enough."""
    if K is None or max(K.n_rows, len(split.members)) * len(test) > cached_rows**2 / _SHARES:
        return None
    return HeldOutScorer(K, split, test)
