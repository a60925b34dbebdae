"""A search over C and gamma, as a heat map."""

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.search.grid import prefix_of
from svm_cvx.estimators.search.metrics import SINGLE
from svm_cvx.estimators.search.search_cv import CertifiedSearchCV, metric_of
from svm_cvx.studies.plots.canvas import RED, axes_or_new, finish

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURED_SHARE = 60  # percent of the cells, from the best down; poor ones would hide the rest


def plot_search(search: CertifiedSearchCV, ax: "Axes | None" = None) -> "Axes":
    """Draw a fitted search's mean score over C and gamma.

    A star marks the best cell, and a cross each cell with a fit that is not certified. Where
    `grid` has more parameters, each square shows their best. Without a C, one of them runs across.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [6], [7], [8]], [0, 0, 0, 1, 1, 1]
    >>> search = svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVC(kernel="rbf"), Cs=[1, 4], cv=3)
    >>> svm_cvx.plot_search(search.fit(X, y)).get_ylabel()
    'gamma'
    """
    if not isinstance(search, CertifiedSearchCV) or not hasattr(search, "cv_results_"):
        raise InvalidProblemError("plot_search needs a CertifiedSearchCV that has been fitted.")
    results = search.cv_results_
    metric = metric_of(search)
    prefix = prefix_of(search.estimator)
    others = [name for name in results["params"][0] if name != f"{prefix}gamma"]
    across = f"{prefix}C" if f"param_{prefix}C" in results or not others else others[0]
    Cs, columns = _positions([cell.get(across, "") for cell in results["params"]])
    gammas, rows = _positions([cell.get(f"{prefix}gamma", "") for cell in results["params"]])
    means = np.full((len(gammas), len(Cs)), np.nan)
    np.fmax.at(means, (rows, columns), results[f"mean_test_{metric}"])

    ax = axes_or_new(ax)
    scored = means[np.isfinite(means)] if np.isfinite(means).any() else np.zeros(1)
    lowest = np.percentile(scored, 100 - _COLOURED_SHARE)
    lowest = lowest if lowest < scored.max() else scored.min()
    image = ax.imshow(means, origin="lower", aspect="auto", vmin=lowest)
    bar = ax.figure.colorbar(image, ax=ax, extend="min" if scored.min() < lowest else "neither")
    bar.set_label(f"mean {_metric_name(search, metric)}", parse_math=False)
    ax.set_xticks(range(len(Cs)), _labels(Cs))
    ax.set_yticks(range(len(gammas)), _labels(gammas))

    if (doubtful := results["n_uncertified"] > 0).any():
        ax.plot(columns[doubtful], rows[doubtful], "x", c=RED, label="not all certified")
    if hasattr(search, "best_index_"):
        best = search.best_index_
        label = f"best: {results[f'mean_test_{metric}'][best]:.4g}"
        ax.plot(columns[best], rows[best], "*", ms=14, c="white", mec="black", label=label)
    x_label = across.removeprefix(prefix) if f"param_{across}" in results else ""
    y_label = "gamma" if f"param_{prefix}gamma" in results else ""
    return finish(ax, x_label, y_label, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _positions(values: list[Any]) -> tuple[list[Any], Any]:
    """Return the distinct values, numbers first and in order, and each value's place among them."""
    values = [value if isinstance(value, numbers.Real) else str(value) for value in values]
    distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return distinct, np.array([distinct.index(value) for value in values])


def _labels(values: list[Any]) -> list[str]:
    """Write a grid of powers of two as such, since their decimals are long."""
    if all(
        not isinstance(value, str) and value > 0 and math.log2(value).is_integer()
        for value in values
    ):
        return [f"$2^{{{math.log2(value):.0f}}}$" for value in values]
    return [value if isinstance(value, str) else f"{value:.3g}" for value in values]


def _metric_name(search: CertifiedSearchCV, metric: str) -> str:
    if metric != SINGLE or callable(search.scoring):
        return metric
    return str(search.scoring or ("accuracy" if is_classifier(search) else "r2"))
