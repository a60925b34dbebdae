"""Parquet read by Dask, for data that no single machine holds."""

import math
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from svm_cvx.data.dask_graphs import as_row_chunks
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.files.columns import choose_columns
from svm_cvx.files.dataset import Dataset, Encoding, ReadOptions
from svm_cvx.files.parquet import find_parts

_CHUNK_BYTES = 2**28  # Dask's own size for a partition


def read_lazy_parquet(path: Path, options: ReadOptions, like: Encoding | None) -> Dataset:
    """Open numeric Parquet columns without reading them."""
    allowed = set() if like else {"label", "drop"}
    if options.label is False:
        raise UnsupportedError("One class needs its rows in memory. Use X.compute().")
    if extra := set(options.given()) - allowed:
        raise InvalidProblemError(
            f"The argument {min(extra)} does not apply here with a scheduler."
        )
    try:
        parts = find_parts(path, options, like)
        label, used = (
            (like.label, list(like.features)) if like else choose_columns(parts.columns, options)
        )
        pieces = [piece for file in parts.files for piece in _pieces(file)]
        empty = parts.schema.empty_table().to_pandas()
        frame = dd.from_map(_read_piece, pieces, schema=parts.schema, meta=empty)
        X = as_row_chunks(frame[used], training=True)
        y = frame[label]
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise InvalidProblemError(f"Cannot read {path} as numeric Parquet: {error}") from error
    encoding = Encoding(
        features=dict.fromkeys(used),
        columns=parts.columns,
        label=label,
        named=True,
        text_label=y.dtype.kind not in "biuf",
    )
    return Dataset(X=X, y=y, rows=None, notes=parts.notes, _encoding=like or encoding)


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
