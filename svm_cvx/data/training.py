"""The user's X, y and weights, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.data.conversion import require_lossless
from svm_cvx.data.frames import in_pandas
from svm_cvx.data.rows import MemoryRows, Rows


@dataclass(frozen=True, kw_only=True)
class TrainingRows:
    """Rows with their weights, and with the labels or targets y of a model that has any."""

    rows: Rows
    y: RowVector
    weights: RowVector  # sample weight times any class weight
    sample_weight: RowVector | None
    feature_names: tuple[Any, ...] | None


@dataclass(frozen=True, kw_only=True)
class TrainingData(TrainingRows):
    """Rows of two classes."""

    signs: RowVector  # -1 for the first class and +1 for the second
    classes: Array
    class_factors: Array


def read_in_memory(
    X: Any, y: Any, *, sample_weight: Any, class_weight: Any, may_centre: bool, copy: bool
) -> TrainingData:
    """Check arrays that are in memory. With `copy`, later changes to X have no effect."""
    X = in_pandas(X)  # once, for the checks and the names
    matrix = _checked_matrix(X, copy=copy)
    labels = inputs.as_labels(y, matrix.shape[0]).copy()
    classes = inputs.two_classes(labels)
    signs = signs_of(labels, classes)
    row_weights = inputs.as_weights(sample_weight, len(labels))
    factors = inputs.class_factors(class_weight, classes, totals_by_sign(signs, row_weights))
    weights = row_weights if class_weight is None else scale_by_sign(signs, row_weights, factors)
    return TrainingData(
        rows=MemoryRows(matrix, weights=weights, may_centre=may_centre),
        y=arrays.read_only(labels),
        signs=arrays.read_only(signs),
        weights=weights,
        sample_weight=None if sample_weight is None else arrays.read_only(row_weights),
        classes=arrays.read_only(classes),
        class_factors=factors,
        feature_names=inputs.column_names(X),
    )


def read_rows(X: Any, *, sample_weight: Any, may_centre: bool, copy: bool) -> TrainingRows:
    """Do the same for rows that have no classes. They have no y yet."""
    X = in_pandas(X)  # once, for the checks and the names
    matrix = _checked_matrix(X, copy=copy)
    weights = arrays.read_only(inputs.as_weights(sample_weight, matrix.shape[0]))
    inputs.require_weight(weights.sum())
    return TrainingRows(
        rows=MemoryRows(matrix, weights=weights, may_centre=may_centre),
        y=None,
        weights=weights,
        sample_weight=None if sample_weight is None else weights,
        feature_names=inputs.column_names(X),
    )


def _checked_matrix(X: Any, *, copy: bool) -> Matrix:
    if isinstance(X, list | tuple) and not X:
        inputs.require_rows(0, 0)
    matrix = inputs.as_matrix(X)
    require_lossless(X)
    inputs.require_rows(*matrix.shape)
    return arrays.read_only(matrix.copy() if copy else matrix)


def signs_of(labels: Array, classes: Array) -> Array:
    """Return +1 for the second class and -1 for the first."""
    return np.asarray(2.0 * (labels == classes[1]) - 1.0)


def totals_by_sign(signs: Array, values: Array) -> Array:
    """Return the sum of `values` where the sign is negative, and where it is positive."""
    return np.array([values @ (signs < 0), values @ (signs > 0)])


def scale_by_sign(signs: Array, values: Array, factors: Array) -> Array:
    """Multiply `values` by the first factor where the sign is negative, and else by the second."""
    return np.asarray(values * factors.take(signs > 0))
