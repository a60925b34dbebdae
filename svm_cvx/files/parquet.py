"""Parquet, as a file or a folder. Arrow chooses a folder's files and unifies their schemas."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Encoding, ReadOptions
from svm_cvx.files.table import Table

_SUFFIXES = (".parquet", ".parq", ".pq")  # a file named so, but unreadable, is a damaged part
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# These keep their type beside a missing cell, where pandas would turn to floats or objects.
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int8(): pd.Int8Dtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint8(): pd.UInt8Dtype(),
    pa.uint16(): pd.UInt16Dtype(),
    pa.uint32(): pd.UInt32Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The files of a Parquet table, in the order of its rows, and a schema that suits them all."""

    files: list[Any]  # Arrow's fragments
    schema: Any
    columns: list[str]  # those that hold data
    notes: tuple[str, ...]


def read_parquet(path: Path, options: ReadOptions, like: Encoding | None) -> Table:
    """Read a Parquet file, or all those in a folder."""
    try:
        parts = find_parts(path, options, like)
        tables = [file.to_table(schema=parts.schema, columns=parts.columns) for file in parts.files]
        cells = pa.concat_tables(tables).to_pandas(types_mapper=_NULLABLE.get)
    except pa.ArrowException as error:
        raise InvalidProblemError(f"it is not readable Parquet ({error}).") from error
    return Table(cells=cells, notes=parts.notes)


def find_parts(path: Path, options: ReadOptions, like: Encoding | None) -> Parts:
    """Read the schemas, and no rows. Only the folders below `path` can be partitions."""
    factory = _factory(path)
    partitions = factory.inspect_schemas()[-1]  # Arrow lists the folders' keys last
    schemas = [file.physical_schema for file in _in_order(factory.finish(partitions))]
    dataset = factory.finish(_unified(schemas, partitions))
    files = _in_order(dataset)
    notes = _other_files(path, dataset.files) if path.is_dir() else []
    if not files:
        raise InvalidProblemError("it holds no Parquet file.")

    # A column that is asked for by name is data, whatever pandas made of it.
    wanted = {options.label, *options.drop, *options.categorical, *(like.columns if like else ())}
    index = [name for name in _index_columns(schemas) if name not in wanted]
    columns = [name for name in dataset.schema.names if name not in index]
    if named := [name for name in index if not _UNNAMED_INDEX.fullmatch(name)]:
        notes.append(f"Left out {named}, which pandas stored as the index.")
    return Parts(files=files, schema=dataset.schema, columns=columns, notes=tuple(notes))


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
    return pa.field(field.name, pa.float64() if pa.types.is_decimal(kind) else kind)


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


def _index_columns(schemas: list[Any]) -> list[str]:
    names = [name for schema in schemas for name in schema.names if _UNNAMED_INDEX.fullmatch(name)]
    for schema in schemas:
        described = (schema.pandas_metadata or {}).get("index_columns", [])
        names += [name for name in described if isinstance(name, str)]  # a range has no column
    return list(dict.fromkeys(names))
