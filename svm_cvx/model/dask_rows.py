"""Rows in a Dask collection. X stays on the workers; only small summaries come back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp

from svm_cvx.errors import InvalidProblemError
from svm_cvx.model import arrays, inputs
from svm_cvx.model.arrays import Array, Matrix, RowVector
from svm_cvx.model.rows import Block, Rows, locate, sample
from svm_cvx.model.training_data import TrainingData, class_totals, is_lazy, signs_of, weigh_classes

T = TypeVar("T")


@dataclass(frozen=True)
class _Chunks:
    """X as one delayed matrix per chunk, and what is known of its columns."""

    parts: list[Any]
    lengths: tuple[int, ...]
    centre: Array
    spread: Array
    peaks: Array


class DaskRows(Rows):
    """X is recomputed or reread on each pass, unless the user persisted it; vectors are kept."""

    in_memory = False

    def __init__(self, X: Matrix, chunks: _Chunks, signs: RowVector, costs: RowVector) -> None:
        self.X, self._chunks, self.signs, self.costs = X, chunks, signs, costs
        self.n, self.d = sum(chunks.lengths), len(chunks.centre)
        self.longest_sum = max(chunks.lengths) + len(chunks.lengths)
        self.room = self.n // 16

    @property
    def centre(self) -> Array:
        return self._chunks.centre

    @property
    def spread(self) -> Array:
        return self._chunks.spread

    @property
    def peaks(self) -> Array:
        return self._chunks.peaks

    def sweep(
        self, work: Callable[..., tuple[Array | None, T]], *vectors: RowVector, features: bool
    ) -> tuple[RowVector, list[T]]:
        entries, summaries = self._on_blocks(work, vectors, features)
        return _join(entries, self._chunks.lengths), summaries

    def scan(self, work: Callable[..., T], *vectors: RowVector, features: bool = True) -> list[T]:
        return list(dask.compute(*self._tasks(work, vectors, features), optimize_graph=False))

    def select(self, mask: RowVector, weight: float = 1.0) -> Rows:
        def choose(block: Block, mask: Array) -> tuple[Any, int]:
            part = block.subset(mask)
            return (part.X, part.signs, weight * part.costs), len(part.signs)

        kept, lengths = self._on_blocks(choose, (mask,), True)
        X, signs, costs = ([part[i] for part in kept] for i in range(3))
        chunks = replace(self._chunks, parts=X, lengths=tuple(lengths), centre=0 * self.centre)
        return DaskRows(None, chunks, _join(signs, chunks.lengths), _join(costs, chunks.lengths))

    def with_costs(self, costs: RowVector) -> Rows:
        return DaskRows(self.X, self._chunks, self.signs, costs)

    def align(self, name: str, values: Any) -> RowVector:
        def check(block: Block, part: Array) -> Array:
            return inputs.as_vector(name, part, len(block.signs))

        return self.map(check, _chunked_like(name, values, self._chunks.lengths), features=False)

    def _tasks(
        self, work: Callable[..., Any], vectors: tuple[Any, ...], features: bool
    ) -> list[Any]:
        chunks = self._chunks
        task = dask.delayed(partial(_call, work, chunks.centre), name="svm_cvx", pure=False)
        parts = chunks.parts if features else [None] * len(chunks.lengths)
        columns = [_parts(vector) for vector in (self.signs, self.costs, *vectors)]
        return [task(*row) for row in zip(parts, _starts(chunks.lengths), *columns, strict=True)]

    def _on_blocks(
        self, work: Callable[..., Any], vectors: tuple[Any, ...], features: bool
    ) -> tuple[list[Any], list[Any]]:
        return _keep_first(self._tasks(work, vectors, features))


def as_row_chunks(X: Any) -> Any:
    """Return a Dask array or frame as an array of whole rows, with known chunk lengths."""
    if hasattr(X, "columns"):
        inputs.as_matrix(X._meta)  # names any column that is not numeric
        X = X.astype(float).to_dask_array(lengths=True)
    if X.ndim != 2:
        raise InvalidProblemError(f"X must have two dimensions, but its shape is {X.shape}.")
    return _with_lengths(X).rechunk({1: -1})


def read_lazy(
    X: Any, y: Any, sample_weight: Any, class_weight: Any, may_centre: bool
) -> TrainingData:
    """Check Dask data, in one pass."""
    array = as_row_chunks(X)
    inputs.require_rows(*array.shape)
    lengths, parts = array.chunks[0], list(array.to_delayed().ravel())
    y = _chunked_like("y", y, lengths)
    weights = (
        None if sample_weight is None else _chunked_like("sample_weight", sample_weight, lengths)
    )
    given = [None] * len(parts) if weights is None else _parts(weights)
    rows = zip(parts, _parts(y), given, _starts(lengths), strict=True)
    checked, summaries = _keep_first([dask.delayed(_check)(*row) for row in rows])

    classes = inputs.two_classes(np.concatenate([labels for labels, _ in summaries]))
    signs = _join([dask.delayed(signs_of)(part[0], classes) for part in checked], lengths).persist()
    unit = _join([part[1] for part in checked], lengths).persist()
    chunks = _Chunks(
        parts, lengths, *_columns([s for _, s in summaries if s], array.shape[1], may_centre)
    )
    found = DaskRows(X, chunks, signs, unit)
    totals = found.total(lambda block: class_totals(block.signs, block.costs), features=False)
    factors = inputs.class_factors(class_weight, classes, totals)
    costs = found.map(
        lambda block: weigh_classes(block.signs, block.costs, factors), features=False
    )
    return TrainingData(
        found.with_costs(costs), y, weights, classes, factors, inputs.column_names(X)
    )


def _check(X: Any, y: Any, weights: Any, start: int) -> tuple[Any, Any]:
    X = inputs.as_matrix(X, start)
    try:
        labels, weights = inputs.as_labels(y, X.shape[0]), inputs.as_weights(weights, X.shape[0])
    except InvalidProblemError as error:
        raise InvalidProblemError(f"In the chunk that starts at row {start}: {error}") from error
    moments = None
    if weights.any():
        few = sample(X, weights)
        mean, deviation = arrays.column_moments(few)
        moments = len(weights), mean, deviation, arrays.column_peaks(arrays.dense(few) - mean)
    return (labels, weights), (inputs.distinct(labels)[:6], moments)


def _columns(moments: list[Any], d: int, may_centre: bool) -> tuple[Array, Array, Array]:
    """Pool the chunks' moments into the centre, spread and peaks of all rows."""
    if not moments:
        return np.zeros(d), np.zeros(d), np.zeros(d)
    counts, means, deviations, peaks = map(np.array, zip(*moments, strict=True))
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=counts)
    centre, spread = locate(mean, np.sqrt(variance), may_centre)
    return centre, spread, (peaks + np.abs(means - centre)).max(axis=0)


def _call(
    work: Callable[..., T],
    centre: Array,
    X: Any,
    start: int,
    signs: Array,
    costs: Array,
    *vectors: Array,
) -> T:
    if X is not None:
        X = sp.csr_array(X, dtype=float) if sp.issparse(X) else np.asarray(X, dtype=float)
        X = arrays.centred(X, centre)
    with np.errstate(all="ignore"):
        return work(Block(X, signs, costs, start), *vectors)


def _keep_first(pairs: list[Any]) -> tuple[list[Any], list[Any]]:
    """Run tasks that return pairs; leave the first parts on the workers and fetch the second."""
    halves = [pair[i] for i in (0, 1) for pair in pairs]
    halves = list(dask.persist(*halves, optimize_graph=False))
    return halves[: len(pairs)], list(dask.compute(*halves[len(pairs) :], optimize_graph=False))


def _join(parts: list[Any], lengths: tuple[int, ...]) -> RowVector:
    name = f"rows-{dask.base.tokenize([part.key for part in parts])}"
    layer = {(name, i): part.key for i, part in enumerate(parts)}
    graph = dask.highlevelgraph.HighLevelGraph.from_collections(name, layer, dependencies=parts)
    return da.Array(graph, name, (lengths,), meta=np.zeros(0))


def _parts(vector: RowVector) -> list[Any]:
    return list(vector.to_delayed(optimize_graph=False))


def _starts(lengths: tuple[int, ...]) -> list[int]:
    return [int(start) for start in np.cumsum((0, *lengths[:-1]))]


def _with_lengths(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _chunked_like(name: str, values: Any, lengths: tuple[int, ...]) -> RowVector:
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    values = _with_lengths(values) if is_lazy(values) else np.asarray(values)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (sum(lengths),):
        raise InvalidProblemError(
            f"{name} must have length {sum(lengths)} to match X, but its shape is {values.shape}."
        )
    return (
        values.rechunk((lengths,)) if is_lazy(values) else da.from_array(values, chunks=(lengths,))
    )
