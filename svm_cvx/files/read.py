"""`read_data`: tell a file's format, and hand it to the right reader."""

import bz2
import gzip
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Column, Dataset, Encoding, ReadOptions, encoding_of, option

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LIBSVM_LINE = re.compile(
    rb"^(\xef\xbb\xbf)?[ \t]*[^\s;#]+[ \t]+(qid|\d+):[^\s:]+(\s|$)", re.MULTILINE
)
_TEXT_ONLY = ("separator", "decimal", "header", "skip_rows")
_PARQUET = b"PAR1"  # the first bytes of every such file
_SNIFFED_BYTES = 65_536  # enough to get past any comments to a first line of data


def read_data(
    path: str | Path,
    *,
    label: Column | None = None,
    drop: Iterable[Column] = (),
    categorical: Iterable[Column] = (),
    missing: str = "error",
    na_values: Iterable[str] = (),
    separator: str | None = None,
    decimal: str = ".",
    header: bool | None = None,
    skip_rows: int = 0,
    like: Any = None,
) -> Dataset:
    """Read LIBSVM text, delimited text or Parquet (a file or a folder), plain or .gz, .bz2, .xz.

    Text columns are one-hot encoded. A column is given by name, or by position from 1.

    Parameters
    ----------
    path : str or Path
    label : column, optional
        By default the last that is not dropped. With False there is none, and every column of a
        table is a feature.
    drop, categorical : list of columns
        To leave out, and to treat as text although they hold numbers.
    missing : "error" or "drop"
        What to do with a row that has an empty cell, ?, NA, N/A, NaN or NULL.
    na_values : list of str
        Further texts that mean a missing cell.
    separator, decimal, header, skip_rows
        For delimited text. The separator and the header are found where they are not given.
    like : Dataset, or a model saved by `svm-cvx fit`, optional
        Encode the file as that training data was, matching columns by name.

    Examples
    --------
    >>> _ = Path("small.csv").write_text("id;x;y\\n7;0,5;no\\n8;1,5;yes\\n")
    >>> data = svm_cvx.read_data("small.csv", drop=["id"], decimal=",")
    >>> data.X.ravel(), data.y
    (array([0.5, 1.5]), array(['no', 'yes'], dtype='<U3'))
    """
    options = ReadOptions(
        label=label,
        drop=_as_tuple(drop),
        categorical=_as_tuple(categorical),
        missing=missing,
        na_values=tuple(map(str, _as_tuple(na_values))),
        separator=separator,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
    )
    if missing not in ("error", "drop") or decimal not in (".", ","):
        raise InvalidProblemError('missing must be "error" or "drop", and decimal "." or ",".')
    if not isinstance(skip_rows, int) or skip_rows < 0:
        raise InvalidProblemError(f"skip_rows must be a number of lines, not {skip_rows!r}.")
    encoding, width = _layout(like)
    if encoding:
        _refuse(options.given("label", "drop", "categorical"), "data whose columns are known")
    path = Path(path)
    try:
        if path.suffix.lower() not in _OPENERS:
            return _read(path, options, encoding, width)
        with tempfile.TemporaryDirectory() as folder:
            plain = Path(folder, "data")
            with _OPENERS[path.suffix.lower()](path) as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
            return _read(plain, options, encoding, width)
    except (InvalidProblemError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidProblemError(f"Cannot read {path}: {cause}") from error


def _read(path: Path, options: ReadOptions, like: Encoding | None, width: int | None) -> Dataset:
    from svm_cvx.files import encode, libsvm, tables

    start = _PARQUET
    if not path.is_dir():
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
    if not start.strip():
        raise InvalidProblemError("it is empty.")
    if start.startswith(_PARQUET):
        _refuse(options.given(*_TEXT_ONLY), "Parquet")
        frame = tables.read_parquet(path)
        named = True
    elif b"\0" in start:
        raise InvalidProblemError(
            "it is not UTF-8 text. Save a spreadsheet or UTF-16 text as CSV in UTF-8, and unpack "
            "any archive but .gz, .bz2 or .xz."
        )
    elif not options.separator and _LIBSVM_LINE.search(start):
        labelled = replace(options, label=None) if options.label is False else options
        _refuse(labelled.given(), "LIBSVM text")
        if like and like.features:
            raise InvalidProblemError("it is LIBSVM text, but the training data was a table.")
        return libsvm.read_libsvm(path, like, width)
    else:
        frame, named = tables.read_delimited(path, options, like)
    if like and not like.features:
        raise InvalidProblemError("it is a table, but the training data was LIBSVM text.")
    return encode.encode(frame, named, options, like)


def _layout(like: Any) -> tuple[Encoding | None, int | None]:
    """Return what is known of the training data's columns, and their number."""
    if like is None:
        return None, None
    if isinstance(like, Dataset):
        return encoding_of(like), like.X.shape[1]
    from svm_cvx.estimators.base import CertifiedEstimator, training_of

    estimator = like[-1] if hasattr(like, "steps") else like
    if not isinstance(estimator, CertifiedEstimator) or not hasattr(estimator, "solutions_"):
        raise InvalidProblemError("like must be a Dataset or a fitted CertifiedSVC, or its like.")
    encoding = training_of(estimator).encoding
    names = getattr(like, "feature_names_in_", None)
    if encoding is None and names is not None:
        encoding = Encoding(features=dict.fromkeys(names), columns=list(names), named=True)
    return encoding, estimator.n_features_in_


def _as_tuple(given: Any) -> tuple[Any, ...]:
    """Take one name or position as a list of one."""
    return (given,) if isinstance(given, str | int) else tuple(given)


def _refuse(given: list[str], subject: str) -> None:
    if given:
        raise InvalidProblemError(f"{option(given[0])} does not apply to {subject}. Leave it out.")
