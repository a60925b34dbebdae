"""Dask graphs of one task per chunk of rows, which cost far less to schedule than `delayed`.

They are arrays of `dask.array.core`. With query planning, `dask.array` gives another class, which
cannot be built from a graph. `as_graph_array` converts it.
"""

import uuid
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import dask
import numpy as np
from dask.array import core as da
from dask.array.utils import meta_from_array
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, RowVector, is_lazy
from svm_cvx.data.inputs import may_round, require_lossless
from svm_cvx.errors import InvalidProblemError

Lengths = tuple[int, ...]


def per_chunk(
    work: Callable[..., Any], lengths: Lengths, *collections: Any, width: int | None = None
) -> Any:
    """Return a lazy array whose chunk i is `work(first row number, *chunk i of each array)`.

    In place of an array there may be None, a number, or a tuple of one number for each chunk,
    which then travels in the task. The result is a vector, or a matrix if `width` is given. It may
    also merely carry Python objects, for `fetch` or `part`.
    """
    name = f"svm_cvx-{uuid.uuid4().hex}"
    sources = list(filter(is_lazy, collections))
    starts = np.cumsum((0, *lengths[:-1])).tolist()
    tail = () if width is None else (0,)
    layer = {
        (name, i, *tail): (partial(work, start), *(_key(array, i) for array in collections))
        for i, start in enumerate(starts)
    }
    chunks = (lengths,) if width is None else (lengths, (width,))
    graph = HighLevelGraph.from_collections(name, layer, dependencies=sources)
    return da.Array(graph, name, chunks, meta=np.zeros((0,) * len(chunks)))


def part(carrier: Any, index: int, lengths: Lengths | None = None, width: int | None = None) -> Any:
    """Pick one item from the tuple in each chunk."""
    pick = itemgetter(index)
    return per_chunk(
        lambda _, items: pick(items), lengths or carrier.chunks[0], carrier, width=width
    )


def keep(*collections: Any) -> tuple[Any, ...]:
    """Compute arrays and hold them where they are computed."""
    return tuple(dask.persist(*collections, optimize_graph=False))


def fetch(carrier: Any) -> list[Any]:
    """Bring each chunk's object to the client."""
    name = f"fetch-{uuid.uuid4().hex}"
    graph = HighLevelGraph.from_collections(
        name, {name: (list, carrier.__dask_keys__())}, [carrier]
    )
    return list(Delayed(name, graph).compute(optimize_graph=False))


def of_each_chunk(summary: Callable[[Any], Any], array: Any) -> list[Any]:
    """Bring a summary of each chunk to the client. Query planning breaks `array.max()` and such."""
    return fetch(per_chunk(lambda _, chunk: summary(chunk), array.chunks[0], array))


def means_and_variances(X: Any) -> tuple[Array, Array]:
    """Return those of each column, in one pass."""
    moments = of_each_chunk(lambda rows: arrays.column_moments(rows) if len(rows) else None, X)
    filled = [pair for pair in moments if pair is not None]
    means = np.array([mean for mean, _ in filled])
    deviations = np.array([deviation for _, deviation in filled])
    counts = [length for length in X.chunks[0] if length]
    return arrays.pooled_moments(counts, means, deviations)


def as_graph_array(collection: Any) -> Any:
    """Return a Dask frame, series or planned array as an array that holds its own graph."""
    if isinstance(collection, da.Array):
        return collection
    planned = collection.optimize()
    keys = list(flatten(planned.__dask_keys__()))
    name = f"svm_cvx-{uuid.uuid4().hex}"
    if hasattr(planned, "chunks"):
        chunks = planned.chunks
        meta = meta_from_array(planned)
        layer: dict[Any, Any] = {(name, *key[1:]): key for key in keys}
    else:
        from dask.dataframe.utils import make_meta

        meta = np.asarray(make_meta(planned))
        widths = [(width,) for width in meta.shape[1:]]
        chunks = ((np.nan,) * len(keys), *widths)
        tail = (0,) * len(widths)
        layer = {(name, i, *tail): (np.asarray, key) for i, key in enumerate(keys)}
    return da.Array({**planned.__dask_graph__(), **layer}, name, chunks, meta=meta)


def joined(first: Any, second: Any) -> Any:
    """Return the rows of one array, followed by those of another."""
    name = f"svm_cvx-{uuid.uuid4().hex}"
    keys = flatten([first.__dask_keys__(), second.__dask_keys__()])
    layer = {(name, i, *key[2:]): key for i, key in enumerate(keys)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[first, second])
    chunks = (first.chunks[0] + second.chunks[0], *first.chunks[1:])
    return da.Array(graph, name, chunks, meta=meta_from_array(first))


def as_row_chunks(X: Any, *, training: bool = False) -> Any:
    """Return a Dask array or frame as an array of whole rows, with known chunk lengths."""
    if hasattr(X, "columns"):
        from dask.dataframe.utils import make_meta

        empty = make_meta(X)
        inputs.as_matrix(empty)  # names any column that is not numeric
        if training and any(map(may_round, X.dtypes)):
            X = X.map_partitions(_lossless, meta=empty)
        X = X.astype(float)
    X = as_graph_array(X)
    if X.ndim != 2:
        raise InvalidProblemError(f"X must have two dimensions, but its shape is {X.shape}.")
    X = _with_lengths(X)
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def chunked_like(name: str, values: Any, lengths: Lengths) -> RowVector:
    """Return a vector, lazy or not, in the chunks of X."""
    values = _with_lengths(as_graph_array(values)) if is_lazy(values) else np.asarray(values)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (sum(lengths),):
        raise InvalidProblemError(
            f"{name} must have length {sum(lengths)} to match X, but its shape is {values.shape}."
        )
    return values.rechunk((lengths,)) if is_lazy(values) else da.from_array(values, (lengths,))


def _lossless(partition: Any) -> Any:
    require_lossless(partition)
    return partition


def _key(array: Any, i: int) -> Any:
    if isinstance(array, tuple):
        return array[i]
    return (array.name, i, *(0,) * (array.ndim - 1)) if is_lazy(array) else array


def _with_lengths(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
