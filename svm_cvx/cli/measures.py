"""How well a model fits some rows, in the measures of its own task."""

import math
from typing import Any

import numpy as np

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.estimators.base import CertifiedEstimator
from svm_cvx.estimators.classifier import CertifiedClassifier
from svm_cvx.estimators.one_class import CertifiedOneClassSVM
from svm_cvx.estimators.svr import CertifiedRegressor
from svm_cvx.pipeline.row_views import TubeView
from svm_cvx.pipeline.solution import record_of

Measures = tuple[dict[str, Any], str]  # by name, and as a sentence


def measures_of(estimator: CertifiedEstimator, predictions: Array, y: Any) -> Measures:
    """Return the measures by name, and a sentence that is empty if they need the missing y."""
    if isinstance(estimator, CertifiedOneClassSVM):
        return _share_flagged(predictions)
    if isinstance(estimator, CertifiedRegressor):
        return _regression_errors(predictions, y)
    return _accuracy(predictions, y)


def training_measures(estimator: CertifiedEstimator) -> Measures:
    """Return them for the training rows, from the margins. A classifier's would need its votes."""
    if isinstance(estimator, CertifiedClassifier):
        return {}, ""
    [solution] = estimator.solutions_
    view = record_of(solution).view
    margins = np.asarray(solution.margins)
    if isinstance(view, TubeView):
        y = np.asarray(view.y)
        return measures_of(estimator, y - margins, y)
    return measures_of(estimator, np.where(margins + solution.b > 0, 1, -1), None)


def _share_flagged(predictions: Array) -> Measures:
    count = len(predictions)
    flagged = int((predictions < 0).sum())
    share = flagged / count
    return {"flagged": share}, f"Flagged {share:.2%} ({flagged:,} of {count:,})."


def _regression_errors(predictions: Array, y: Any) -> Measures:
    if y is None:
        return {"rmse": None, "r2": None}, ""
    count = len(predictions)
    targets = inputs.as_targets(y, count)
    mean_square = float(np.mean((targets - predictions) ** 2))
    variance = float(targets.var()) if np.ptp(targets) else 0.0
    r2 = 1 - mean_square / variance if variance else None
    rmse = math.sqrt(mean_square)
    explained = "undefined, as the target is constant" if r2 is None else f"{r2:.4f}"
    return {"rmse": rmse, "r2": r2}, f"RMSE {rmse:.6g}, R² {explained} ({count:,} rows)."


def _accuracy(predictions: Array, y: Any) -> Measures:
    if y is None:
        return {"accuracy": None}, ""
    count = len(predictions)
    correct = int((predictions.astype(object) == y.astype(object)).sum())
    share = correct / count
    return {"accuracy": share}, f"Accuracy {share:.2%} ({correct:,} of {count:,})."
