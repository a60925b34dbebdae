"""Parquet read by Dask, for data that no single machine holds."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from svm_cvx.data.dask_graphs import as_row_chunks
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.files.columns import choose_columns, notes_on_keys
from svm_cvx.files.dataset import Dataset, Encoding, ReadOptions
from svm_cvx.files.known import Known
from svm_cvx.files.parquet import Parts, find_parts, table_of

_CHUNK_BYTES = 2**28  # Dask's own size for a partition
_HEAD_ROWS = 10_000  # enough to tell a key from a feature


def read_lazy_parquet(path: Path, options: ReadOptions, known: Known) -> Dataset:
    """Open numeric Parquet columns without reading them."""
    like = known.encoding
    allowed = set() if like else {"label", "drop", "keep"}
    if options.label is False:
        raise UnsupportedError("One class needs its rows in memory. Use X.compute().")
    if extra := set(options.given()) - allowed:
        raise InvalidProblemError(
            f"The argument {min(extra)} does not apply here with a scheduler."
        )
    try:
        parts = find_parts(path)
        pieces = [piece for file in parts.files for piece in _pieces(file)]
        encoding = like or _encoding(parts, options, known)
        used = list(encoding.features)
        empty = parts.schema.empty_table().to_pandas()
        frame = dd.from_map(_read_piece, pieces, schema=parts.schema, meta=empty)
        X = as_row_chunks(frame[used], training=True)
        y = frame[encoding.label]
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise InvalidProblemError(f"Cannot read {path} as numeric Parquet: {error}") from error
    notes = parts.notes
    if not like:
        encoding = replace(encoding, text_label=y.dtype.kind not in "biuf")
        notes += tuple(notes_on_keys(encoding.keys))
    return Dataset(X=X, y=y, rows=None, notes=notes, _encoding=encoding)


def _encoding(parts: Parts, options: ReadOptions, known: Known) -> Encoding:
    """Choose the columns. Keys are told by the first rows."""
    heads = (file.scanner(schema=parts.schema).head(_HEAD_ROWS) for file in parts.files)
    table = table_of(parts, [next(filter(len, heads), parts.schema.empty_table())])
    roles = choose_columns(table, options, known)
    if categories := [name for name in roles.kinds if name in parts.categories]:
        raise InvalidProblemError(f"column {categories[0]!r} holds categories.")
    return Encoding(
        features=dict.fromkeys(roles.kinds),
        columns=parts.schema.names,
        label=roles.label,
        named=True,
        keys=roles.keys,
    )


def _pieces(file: Any) -> list[Any]:
    """Split a large file between its groups of rows."""
    groups = file.row_groups
    count = min(len(groups), math.ceil(sum(g.total_byte_size for g in groups) / _CHUNK_BYTES))
    if count <= 1:
        return [file]
    shares = np.array_split([group.id for group in groups], count)
    return [file.subset(row_group_ids=share.tolist()) for share in shares]


def _read_piece(piece: Any, schema: Any, columns: list[str] | None = None) -> Any:
    """Dask passes the `columns` that it needs."""
    return piece.to_table(schema=schema, columns=columns).to_pandas()
