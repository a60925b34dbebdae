"""Making sure that lazy rows meet their own labels and weights, on every pass."""

import zlib
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.base import tokenize

from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.data.dask_graphs import as_graph_array, fetch, per_chunk
from svm_cvx.errors import InvalidProblemError, RowsChangedError

# Dask's shuffle on disk, the default without a Client, gathers rows in the order that they arrive.
_UNORDERED = "shuffle-partition"
_LABEL = "svm_cvx label"
_WEIGHT = "svm_cvx weight"
_ADVICE = (
    "Persist the frame that holds them all (frame = frame.persist()), or write it to Parquet, and "
    "only then take X, y and any weights from it."
)


def read_together(X: Any, y: Any, weights: Any) -> tuple[Any, ...]:
    """Return the three in one order of rows. After a shuffle or a merge, that computes them."""
    if any(map(_count_shuffles, (X, y, weights))):
        return _from_one_shuffle(X, y, weights)
    for name, vector in (("y", y), ("sample_weight", weights)):
        if _is_frame(X) and _is_frame(vector) and _reordered(X.index, vector.index):
            raise InvalidProblemError(
                f"{name} has the index of X in another order, so its entries would meet other "
                f"rows. {_ADVICE}"
            )
    return X, y, weights


def checksum(X: Matrix) -> int:
    """Return a number that changes if a chunk's entries, or their order, do."""
    parts = (X.data, X.indices, X.indptr) if sp.issparse(X) else (X,)
    total = 0
    for part in parts:
        total = zlib.crc32(np.ascontiguousarray(part).data, total)
    return total


def require_unchanged(X: Matrix, expected: int, start: int) -> None:
    """Refuse a chunk that is not the one that was paired with the labels."""
    if checksum(X) != expected:
        raise RowsChangedError(
            f"The chunk of X that starts at row {start} changed between two passes, so its rows no "
            f"longer match their labels. {_ADVICE}"
        )


def _from_one_shuffle(X: Any, y: Any, weights: Any) -> tuple[Any, ...]:
    """Compute the three as one frame, provided that each of its shuffles then runs only once."""
    vectors = {_LABEL: y} if weights is None else {_LABEL: y, _WEIGHT: weights}
    parts = [X, *vectors.values()]
    counts = set(map(_count_shuffles, parts))
    if len(counts) == 1 and all(map(_is_frame, parts)) and hasattr(X, "columns"):
        joined = X.assign(**vectors).optimize()
        if counts == {_count_shuffles(joined)}:
            joined = joined.persist()
            weights = None if weights is None else joined[_WEIGHT]
            return joined[list(X.columns)], joined[_LABEL], weights
    raise InvalidProblemError(
        "X, y and the weights do not come from one and the same shuffle or merge, so their rows "
        f"may be in different orders. {_ADVICE}"
    )


def _count_shuffles(collection: Any) -> int:
    keys = collection.__dask_graph__() if is_lazy(collection) else ()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return sum(name.startswith(_UNORDERED) for name in names)


def _is_frame(collection: Any) -> bool:
    return is_lazy(collection) and hasattr(collection, "index")


def _reordered(first: Any, second: Any) -> bool:
    if first.npartitions != second.npartitions or tokenize(first) == tokenize(second):
        return False
    series = [index.to_series().map_partitions(_hashes) for index in (first, second)]
    hashes = map(as_graph_array, series)
    return any(fetch(per_chunk(_is_permutation, (1,) * first.npartitions, *hashes)))


def _hashes(labels: Any) -> Any:
    from pandas.util import hash_pandas_object

    return hash_pandas_object(labels, index=False)


def _is_permutation(_: int, first: Array, second: Array) -> bool:
    return not np.array_equal(first, second) and np.array_equal(np.sort(first), np.sort(second))
