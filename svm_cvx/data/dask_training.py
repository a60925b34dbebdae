"""Checking X, y and weights that are on Dask, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.data.centring import choose_centre, sample
from svm_cvx.data.dask_graphs import as_row_chunks, chunked_like, fetch, keep, part, per_chunk
from svm_cvx.data.dask_pairing import checksum, read_together
from svm_cvx.data.dask_rows import Chunks, DaskRows
from svm_cvx.data.inputs import require_lossless
from svm_cvx.data.rows import TrainingData, TrainingRows, scale_by_sign, signs_of, totals_by_sign
from svm_cvx.errors import InvalidProblemError, marked

_LABELS_KEPT = inputs.CLASSES_SHOWN + 1  # of each chunk; enough for any error about them


@dataclass(frozen=True, kw_only=True)
class _Moments:
    """What a sample of one chunk says about each column."""

    rows: int
    mean: Array
    deviation: Array
    maxima: Array  # of the distance from the mean


def read_lazy(
    X: Any, y: Any, *, sample_weight: Any, class_weight: Any, may_centre: bool
) -> TrainingData:
    """Return the checked data of two classes, which stays on the workers."""
    data, labels, labels_seen = _read(X, y, sample_weight, inputs.as_labels, may_centre)
    rows = data.rows
    weights = data.weights
    classes = inputs.two_classes(labels_seen)
    signs = rows.map(lambda X, _, labels: signs_of(labels, classes), labels, read_X=False)
    totals = rows.scan(lambda X, _, *parts: totals_by_sign(*parts), signs, weights, read_X=False)
    factors = inputs.class_factors(class_weight, classes, np.sum(totals, axis=0))
    weights = rows.map(
        lambda X, _, signs, weights: scale_by_sign(signs, weights, factors),
        signs,
        weights,
        read_X=False,
    )
    return TrainingData(
        rows=rows,
        y=data.y,
        signs=signs,
        weights=weights,
        sample_weight=data.sample_weight,
        classes=classes,
        class_factors=factors,
        feature_names=data.feature_names,
    )


def read_lazy_targets(X: Any, y: Any, *, sample_weight: Any, may_centre: bool) -> TrainingRows:
    """Do the same for regression."""
    data, targets, _ = _read(X, y, sample_weight, inputs.as_targets, may_centre)
    totals = data.rows.scan(lambda X, _, weights: weights.sum(), data.weights, read_X=False)
    inputs.require_weight(sum(totals))
    return replace(data, y=targets)


def _read(
    X: Any, y: Any, sample_weight: Any, check_y: Callable[[Any, int], Array], may_centre: bool
) -> tuple[TrainingRows, RowVector, Array]:
    """Return the rows, the checked y, and a few distinct values of it from each chunk."""
    X, y, sample_weight = read_together(X, y, sample_weight)
    array = as_row_chunks(X, training=True)
    inputs.require_rows(*array.shape)
    lengths = array.chunks[0]
    y = chunked_like("y", y, lengths)
    if sample_weight is not None:
        sample_weight = chunked_like("sample_weight", sample_weight, lengths)
    checked = per_chunk(partial(_check_chunk, check_y), lengths, array, y, sample_weight)
    labels, weights, summaries = keep(part(checked, 0), part(checked, 1), part(checked, 2))
    labels_seen, moments, checksums = zip(*fetch(summaries), strict=True)
    data = TrainingRows(
        rows=DaskRows(X, _pool(array, [m for m in moments if m], checksums, may_centre)),
        y=y,
        weights=weights,
        sample_weight=sample_weight,
        feature_names=inputs.column_names(X),
    )
    return data, labels, np.concatenate(labels_seen)


def _check_chunk(
    check_y: Callable[[Any, int], Array], start: int, X: Any, y: Any, weights: Any
) -> tuple[Array, Array, Any]:
    """Return a chunk's labels, its weights, and the summary that goes to the client."""
    require_lossless(X)
    X = inputs.as_matrix(X, start)
    try:
        labels = check_y(y, X.shape[0])
        weights = inputs.as_weights(weights, X.shape[0])
    except InvalidProblemError as error:
        raise InvalidProblemError(
            f"In the chunk that starts at row {start}: {marked(error)}"
        ) from error
    moments = None
    if weights.any():
        few = sample(X, weights)
        mean, deviation = arrays.column_moments(few)
        maxima = arrays.column_maxima(arrays.dense(few) - mean)
        moments = _Moments(rows=len(weights), mean=mean, deviation=deviation, maxima=maxima)
    return labels, weights, (inputs.distinct(labels)[:_LABELS_KEPT], moments, checksum(X))


def _pool(
    array: Any, moments: list[_Moments], checksums: tuple[int, ...], may_centre: bool
) -> Chunks:
    """Combine the chunks' moments into what is known of all rows."""
    centre = column_scale = maxima = np.zeros(array.shape[1])
    if moments:
        counts = [chunk.rows for chunk in moments]
        means = np.array([chunk.mean for chunk in moments])
        deviations = np.array([chunk.deviation for chunk in moments])
        mean, variance = arrays.pooled_moments(counts, means, deviations)
        centre, column_scale = choose_centre(mean, np.sqrt(variance), may_centre)
        maxima = np.max([chunk.maxima + np.abs(chunk.mean - centre) for chunk in moments], axis=0)
    return Chunks(
        array=array,
        centre=centre,
        sampled_length=float(np.linalg.norm(column_scale)),
        sampled_maxima=maxima,
        checksums=checksums,
    )
