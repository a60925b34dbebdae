"""The trials of a search, laid out as `GridSearchCV` lays out its `cv_results_`."""

import numbers
from typing import Any

import numpy as np
from scipy.stats import rankdata

from svm_cvx.data.arrays import Array
from svm_cvx.tuning.grid import without_noise
from svm_cvx.tuning.trials import Trial


def tabulate(
    cells: list[dict[str, Any]], trials: list[list[Trial]], overall: Array, metrics: list[str]
) -> dict[str, Any]:
    """Return the columns, given each cell's parameters, its trial on each fold and its scores."""
    results: dict[str, Any] = {}
    results |= _spread("fit_time", np.array([[t.fit_seconds for t in row] for row in trials]))
    results |= _spread("score_time", np.array([[t.score_seconds for t in row] for row in trials]))
    for name in sorted({name for cell in cells for name in cell}):
        results[f"param_{name}"] = _column(cells, name)
    results["params"] = cells

    scores = np.array([[trial.scores for trial in row] for row in trials])
    for number, metric in enumerate(metrics):
        by_fold = scores[:, :, number]
        results |= {f"split{k}_test_{metric}": column for k, column in enumerate(by_fold.T)}
        results |= _spread(f"test_{metric}", by_fold)
        results[f"mean_test_{metric}"] = overall[:, number]
        results[f"rank_test_{metric}"] = _ranks(overall[:, number])
    results["n_uncertified"] = np.array([sum(not t.certified for t in row) for row in trials])
    return results


def _column(cells: list[dict[str, Any]], name: str) -> Array:
    """Return a parameter's values, masked for the cells that lack it."""
    values = {number: cell[name] for number, cell in enumerate(cells) if name in cell}
    are_numbers = all(isinstance(value, numbers.Real) for value in values.values())
    column: Array = np.ma.masked_all(
        len(cells), np.array([*values.values()]).dtype if are_numbers else object
    )
    for number, value in values.items():
        column[number] = value
    return column


def _spread(name: str, by_fold: Array) -> dict[str, Array]:
    return {f"mean_{name}": by_fold.mean(axis=1), f"std_{name}": by_fold.std(axis=1)}


def _ranks(means: Array) -> Array:
    """Rank from 1, with NaN last."""
    losses = np.where(np.isnan(means), np.inf, -without_noise(means))
    return np.asarray(rankdata(losses, method="min"), np.int32)
