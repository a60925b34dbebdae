"""K as a few features plus a diagonal, by the randomly pivoted Cholesky method of Chen et al.

It only steers a solver. No bound rests on it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from svm_cvx.data.arrays import Array
from svm_cvx.kernels.gram import Gram

_PIVOTS = 100  # drawn at once, so that the work is in matrix products
_NEGLIGIBLE = 1e-12  # of a row's own kernel value; a smaller remainder is mostly rounding error


@dataclass(frozen=True, kw_only=True)
class LowRank:
    """K is about features' features + diag(remainder). Each row of `features` is one feature."""

    features: Array
    remainder: Array


def low_rank(gram: Gram, most: int, expired: Callable[[], bool]) -> LowRank:
    """Find up to `most` features, from the rows that the earlier ones explain least."""
    n = len(gram.sizes)
    parts = np.array_split(np.arange(n), n // _PIVOTS + 1)
    diagonal = np.concatenate([gram.block(part).diagonal() for part in parts])
    remainder = np.maximum(diagonal, 0.0)
    features = np.empty((most, n))
    random = np.random.default_rng(0)
    rank = 0
    while rank < most and not expired():
        odds = np.where(remainder > _NEGLIGIBLE * diagonal, remainder, 0.0)
        if not odds.any():
            break
        pivots = np.unique(random.choice(n, min(_PIVOTS, most - rank), p=odds / odds.sum()))
        rows = np.empty((len(pivots), n))
        gram.fill(pivots, rows)
        rows -= features[:rank, pivots].T @ features[:rank]
        noise = _NEGLIGIBLE * diagonal[pivots].max() + gram.eigenvalue_bound
        lower, order, found, _ = dpstrf(rows[:, pivots], tol=noise, lower=True)
        if not found:
            break
        new = solve_triangular(lower[:found, :found], rows[order[:found] - 1], lower=True)
        features[rank : rank + found] = new
        remainder = np.maximum(remainder - np.einsum("ij,ij->j", new, new), 0.0)
        rank += found
    return LowRank(features=features[:rank], remainder=remainder)
