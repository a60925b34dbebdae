"""Parquet read by Dask, for data that no single machine holds."""

from pathlib import Path

from svm_cvx.data.dask_graphs import as_row_chunks
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.files.dataset import Dataset, Encoding, ReadOptions, option
from svm_cvx.files.encode import choose_columns


def read_lazy_parquet(path: Path, options: ReadOptions, like: Encoding | None) -> Dataset:
    """Open numeric Parquet columns without reading them."""
    import dask.dataframe as dd

    allowed = set() if like else {"label", "drop"}
    if options.label is False:
        raise UnsupportedError("One class needs its rows in memory. Leave out --scheduler.")
    if extra := set(options.given()) - allowed:
        raise InvalidProblemError(f"{option(min(extra))} does not apply here with a scheduler.")
    try:
        frame = dd.read_parquet(path.resolve())
        columns = list(frame.columns)
        label, used = (
            (like.label, list(like.features)) if like else choose_columns(columns, options)
        )
        X = as_row_chunks(frame[used], training=True)
        y = frame[label]
    except (OSError, ValueError, KeyError) as error:
        raise InvalidProblemError(f"Cannot read {path} as numeric Parquet: {error}") from error
    encoding = Encoding(
        features=dict.fromkeys(used),
        columns=columns,
        label=label,
        named=True,
        text_label=y.dtype.kind not in "biuf",
    )
    return Dataset(X=X, y=y, rows=None, notes=(), _encoding=like or encoding)
