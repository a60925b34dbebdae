"""Parquet, as a file or a folder: read by Arrow, or by Dask if no single machine holds it."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from svm_cvx.data.dask_graphs import as_row_chunks
from svm_cvx.errors import InvalidProblemError, UnsupportedError, marked
from svm_cvx.files.tables.columns import choose_columns, notes_on_keys
from svm_cvx.files.tables.dataset import Dataset, Encoding, Known, ReadOptions
from svm_cvx.files.tables.table import Table

_SUFFIXES = (".parquet", ".parq", ".pq")  # a file named so, but unreadable, is a damaged part
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

_CHUNK_BYTES = 2**28  # Dask's own size for a partition
_HEAD_ROWS = 10_000  # enough to tell a key from a feature


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The files of a Parquet table, in the order of its rows, and a schema that suits them all."""

    files: list[Any]  # Arrow's fragments
    schema: Any
    index: tuple[str, ...]  # the columns in which pandas stored its index
    categories: frozenset[str]  # those that are declared as such
    notes: tuple[str, ...]


def read_parquet(source: Path | bytes) -> Table:
    """Read all the Parquet files in a folder, or the content of one."""
    try:
        parts = find_parts(source)
        return table_of(parts, [file.to_table(schema=parts.schema) for file in parts.files])
    except pa.ArrowException as error:
        raise InvalidProblemError(f"it is not readable Parquet ({error}).") from error


def table_of(parts: Parts, pieces: list[Any]) -> Table:
    """Return the table of some or all of the rows."""
    return Table(
        cells=pa.concat_tables(pieces),
        notes=parts.notes,
        index=parts.index,
        categories=parts.categories,
    )


def find_parts(source: Path | bytes) -> Parts:
    """Read the schemas, and no rows. Only the folders below a path can be partitions."""
    notes = []
    if isinstance(source, bytes):
        files = [ds.ParquetFileFormat().make_fragment(pa.py_buffer(source))]
        schemas = [files[0].physical_schema]
        schema = _unified(schemas, [])
    else:
        factory = _factory(source)
        partitions = factory.inspect_schemas()[-1]  # Arrow lists the folders' keys last
        schemas = [file.physical_schema for file in _in_order(factory.finish(partitions))]
        schema = _unified(schemas, partitions)
        dataset = factory.finish(schema)
        files = _in_order(dataset)
        notes = _other_files(source, dataset.files) if source.is_dir() else []
    if not files:
        raise InvalidProblemError("it holds no Parquet file.")
    return Parts(
        files=files,
        schema=schema,
        index=_index_columns(schemas),
        categories=_categories(schemas),
        notes=tuple(notes),
    )


def _factory(path: Path) -> Any:
    root = path.absolute().as_posix()
    options = ds.FileSystemFactoryOptions(
        partition_base_dir=root if path.is_dir() else path.absolute().parent.as_posix(),
        partitioning=ds.HivePartitioning.discover(),
        exclude_invalid_files=path.is_dir(),
    )
    source = fs.FileSelector(root, recursive=True) if path.is_dir() else [root]
    return ds.FileSystemDatasetFactory(
        fs.LocalFileSystem(), source, ds.ParquetFileFormat(), options
    )


def _unified(schemas: list[Any], partitions: Any) -> Any:
    """Widen each column to hold every file's values, and add the folders' keys."""
    stored = [pa.schema(map(_plain, schema)) for schema in schemas]
    unified = pa.unify_schemas(stored or [pa.schema([])], promote_options="permissive")
    return pa.schema([*unified, *(key for key in partitions if key.name not in unified.names)])


def _plain(field: Any) -> Any:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    is_rare_float = pa.types.is_decimal(kind) or pa.types.is_float16(kind)
    return pa.field(field.name, pa.float64() if is_rare_float else kind)


def _in_order(dataset: Any) -> list[Any]:
    return sorted(dataset.get_fragments(), key=lambda file: _natural(file.path))


def _natural(name: str) -> list[str | int]:
    """Return a key that puts part.2 before part.10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


def _other_files(path: Path, parts: list[str]) -> list[str]:
    """Return a note on the files that are no Parquet, unless one of them should have been."""
    listed = ds.dataset(path.absolute(), schema=pa.schema([])).files
    others = sorted(Path(name).name for name in set(listed) - set(parts))
    if damaged := [name for name in others if name.lower().endswith(_SUFFIXES)]:
        raise InvalidProblemError(f"its part {damaged[0]!r} is damaged, or is not Parquet.")
    return [f"Ignored the files that are not Parquet, such as {others[0]!r}."] if others else []


def _index_columns(schemas: list[Any]) -> tuple[str, ...]:
    names = [name for schema in schemas for name in schema.names if _UNNAMED_INDEX.fullmatch(name)]
    for schema in schemas:
        described = (schema.pandas_metadata or {}).get("index_columns", [])
        names += [name for name in described if isinstance(name, str)]  # a range has no column
    return tuple(dict.fromkeys(names))


def _categories(schemas: list[Any]) -> frozenset[str]:
    """Parquet itself keeps a category's type only if it is text, but pandas notes the others."""
    names = {key.name for schema in schemas for key in schema if pa.types.is_dictionary(key.type)}
    for schema in schemas:
        described = (schema.pandas_metadata or {}).get("columns", [])
        names |= {key["name"] for key in described if key["pandas_type"] == "categorical"}
    return frozenset(names)


def read_lazy_parquet(path: Path, options: ReadOptions, known: Known) -> Dataset:
    """Open numeric Parquet columns without reading them."""
    like = known.encoding
    allowed = set() if like else {"label", "drop", "keep"}
    if options.label is False:
        raise UnsupportedError("One class needs its rows in memory. ⟦Use X.compute().⟧")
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
        raise InvalidProblemError(
            f"Cannot read {path} as numeric Parquet: {marked(error)}"
        ) from error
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
