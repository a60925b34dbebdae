"""Rows in a Dask collection. X stays on the workers; summaries and small samples come back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy
from svm_cvx.data.dask_graphs import chunked_like, fetch, joined, keep, part, per_chunk
from svm_cvx.data.dask_pairing import require_unchanged
from svm_cvx.data.rows import WORKING_SHARE, MemoryRows, Rows

T = TypeVar("T")

_REMOTE_SHARE = 16  # a working copy on the workers holds one row in this many, as X may not fit
_LOCAL_ENTRIES = 2**20  # 8 MB; a pass over so few takes less time here than a round trip does


@dataclass(frozen=True, kw_only=True)
class Chunks:
    """X as an array of whole rows, and what is known of its columns."""

    array: Any
    centre: Array
    sampled_length: float
    sampled_maxima: Array
    checksums: tuple[int, ...] | None  # of each chunk as first read; None for a working copy


class DaskRows(Rows):
    """X is recomputed or reread on each pass, unless the user persisted it; vectors are kept."""

    in_memory = False
    most_fetched = 200_000  # about what one machine solves in seconds

    def __init__(self, X: Matrix, chunks: Chunks) -> None:
        self.X = X
        self.n, self.d = chunks.array.shape
        self._local_rows = _LOCAL_ENTRIES // self.d
        local_copy = min(self.n // WORKING_SHARE, self._local_rows)
        self.working_rows = max(self.n // _REMOTE_SHARE, local_copy)
        self._chunks = chunks
        self._lengths = chunks.array.chunks[0]
        self.longest_sum = max(self._lengths) + len(self._lengths)

    @property
    def centre(self) -> Array:
        return self._chunks.centre

    @property
    def sampled_length(self) -> float:
        return self._chunks.sampled_length

    @property
    def sampled_maxima(self) -> Array:
        return self._chunks.sampled_maxima

    def map_blocks(
        self, work: Callable[..., tuple[Array | None, T]], *vectors: RowVector, read_X: bool
    ) -> tuple[RowVector, list[T]]:
        pairs = self._lazily(work, vectors, read_X)
        entries, summaries = keep(part(pairs, 0), part(pairs, 1))
        return entries, fetch(summaries)

    def scan(self, work: Callable[..., T], *vectors: RowVector, read_X: bool) -> list[T]:
        return fetch(self._lazily(work, vectors, read_X))

    def map(self, work: Callable[..., Array], *vectors: RowVector, read_X: bool) -> RowVector:
        return keep(self._lazily(work, vectors, read_X))[0]

    def select(self, mask: RowVector, *vectors: RowVector) -> tuple[Rows, list[RowVector]]:
        def choose(X: Matrix, _: int, mask: Array, *parts: Array) -> list[Any]:
            index = np.flatnonzero(mask)
            return [arrays.take(X, index), *(entries[index] for entries in parts)]

        lengths = tuple(self.scan(lambda X, _, mask: int(mask.sum()), mask, read_X=False))
        lazy = [vector for vector in vectors if is_lazy(vector)]
        chosen = self._lazily(choose, (mask, *lazy), read_X=True)
        rows: Rows
        if sum(lengths) <= self._local_rows:
            matrices, *pieces = zip(*fetch(chosen), strict=True)
            X = arrays.stack(list(matrices))
            kept = [np.concatenate(entries) for entries in pieces]
            rows = MemoryRows(X, weights=np.ones(X.shape[0]), may_centre=False)
        else:
            lazy_parts = [part(chosen, 1 + k, lengths) for k in range(len(lazy))]
            X, *kept = keep(part(chosen, 0, lengths, self.d), *lazy_parts)
            chunks = replace(self._chunks, array=X, centre=np.zeros(self.d), checksums=None)
            rows = DaskRows(X, chunks)
        return rows, [kept.pop(0) if is_lazy(vector) else vector for vector in vectors]

    def originals(self, mask: RowVector) -> tuple[Matrix, Array]:
        def choose(X: Matrix, start: int, mask: Array) -> tuple[Matrix, Array]:
            index = np.flatnonzero(mask)
            return arrays.take(X, index), start + index

        uncentred = DaskRows(self.X, replace(self._chunks, centre=np.zeros(self.d)))
        matrices, numbers = zip(*uncentred.scan(choose, mask, read_X=True), strict=True)
        return arrays.stack(list(matrices)), np.concatenate(numbers)

    def align(self, name: str, values: Any) -> RowVector:
        def check(X: None, start: int, entries: Array) -> Array:
            return inputs.as_vector(name, entries, len(entries))

        return self.map(check, chunked_like(name, values, self._lengths), read_X=False)

    def repeated(self, copies: int) -> Rows:
        if copies == 1:
            return self
        array = reduce(joined, [self._chunks.array] * copies)
        checksums = self._chunks.checksums and self._chunks.checksums * copies
        repeated = DaskRows(array, replace(self._chunks, array=array, checksums=checksums))
        vars(repeated).update(_source=self, copies=copies)
        return repeated

    def _lazily(self, work: Callable[..., Any], vectors: tuple[Any, ...], read_X: bool) -> Any:
        X = self._chunks.array if read_X else None
        checksums = self._chunks.checksums if read_X else None
        task = partial(_run_on_chunk, work, self.centre)
        return per_chunk(task, self._lengths, X, checksums, *vectors)


def _run_on_chunk(
    work: Callable[..., T],
    centre: Array,
    start: int,
    X: Any,
    expected_checksum: int | None,
    *vectors: Array,
) -> T:
    if X is not None:
        X = _as_floats(X)
        if expected_checksum is not None:
            require_unchanged(X, expected_checksum, start)
        X = arrays.centred(X, centre)
    with np.errstate(all="ignore"):
        return work(X, start, *vectors)


def _as_floats(X: Any) -> Matrix:
    """Convert a chunk as the first pass did, without checking its entries again."""
    return inputs.canonical(X) if sp.issparse(X) else np.asarray(X, dtype=float)
