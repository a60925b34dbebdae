"""`read_data`: tell a file's format, and hand it to the right reader."""

import bz2
import gzip
import itertools
import lzma
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files import formats
from svm_cvx.files.dataset import Column, Dataset, ReadOptions
from svm_cvx.files.known import Known, known_from

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TEXT_ONLY = ("separator", "decimal", "header", "skip_rows")
_PARQUET = b"PAR1"  # the first bytes of every such file
_SNIFFED = 65_536  # characters; enough to get past any comments to a first line of data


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
    """Read LIBSVM text, delimited or space-aligned text, ARFF, or Parquet (a file or a folder).

    A file may be packed as .gz, .bz2 or .xz. Text columns are one-hot encoded. A column is given
    by name, or by position from 1.

    Parameters
    ----------
    path : str or Path
    label : column, optional
        By default the last that is not dropped. With False there is none, and every column of a
        table is a feature.
    drop, categorical : list of columns
        To leave out, and to treat as text although they hold numbers.
    missing : "error", "drop" or "impute"
        What to do with a row that has an empty cell, ?, NA, N/A, NaN or NULL. "impute" fills in
        the feature's mean, which with `like` is that of the training data.
    na_values : list of str
        Further texts that mean a missing cell.
    separator, decimal, header, skip_rows
        For delimited text. The separator and the header are found where they are not given.
        `skip_rows` also applies to LIBSVM text.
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
    return read_file(Path(path), options, known_from(like))


def read_file(path: Path, options: ReadOptions, known: Known) -> Dataset:
    """Check the options, unpack the file and read it."""
    _check(options, known)
    try:
        if path.suffix.lower() not in _OPENERS:
            return _read(path, options, known)
        with tempfile.TemporaryDirectory() as folder:
            plain = Path(folder, "data")
            with _OPENERS[path.suffix.lower()](path) as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
            return _read(plain, options, known)
    except UnicodeDecodeError as error:
        raise InvalidProblemError(
            f"Cannot read {path}: it is not UTF-8 text ({error}). Save it as UTF-8."
        ) from error
    except (InvalidProblemError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidProblemError(f"Cannot read {path}: {cause}") from error


def _check(options: ReadOptions, known: Known) -> None:
    if options.missing not in ("error", "drop", "impute"):
        raise InvalidProblemError(
            f'missing must be "error", "drop" or "impute", not {options.missing!r}.'
        )
    if options.decimal not in (".", ","):
        raise InvalidProblemError(f'decimal must be "." or ",", not {options.decimal!r}.')
    if not isinstance(options.skip_rows, int) or options.skip_rows < 0:
        raise InvalidProblemError(
            f"skip_rows must be a number of lines, not {options.skip_rows!r}."
        )
    if known.encoding:
        _refuse(options.given("label", "drop", "categorical"), "data whose columns are known")
    if options.missing == "impute" and known.width is not None and known.means is None:
        raise InvalidProblemError(
            "A missing cell gets its column's mean in the training data, and those means were not "
            'kept. Train with missing="impute" as well, or use missing="drop" here.'
        )


def _read(path: Path, options: ReadOptions, known: Known) -> Dataset:
    from svm_cvx.files import arff, delimited, encode, libsvm

    lines = None if _is_parquet(path) else _first_lines(path, options.skip_rows)
    like = known.encoding
    if lines is None:
        from svm_cvx.files.parquet import read_parquet

        _refuse(options.given(*_TEXT_ONLY), "Parquet")
        table = read_parquet(path, options, like)
    elif formats.is_arff(lines):
        _refuse(options.given(*_TEXT_ONLY), "ARFF")
        table = arff.read_arff(path)
    elif not options.separator and formats.is_libsvm(lines):
        _refuse(_beyond_libsvm(options, known), "LIBSVM text")
        if like and like.features:
            raise InvalidProblemError("it is LIBSVM text, but the training data was a table.")
        return libsvm.read_libsvm(path, options.skip_rows, known)
    else:
        table = delimited.read_delimited(path, options, like)
    if like and not like.features:
        raise InvalidProblemError("it is a table, but the training data was LIBSVM text.")
    return encode.encode(table, options, known)


def _beyond_libsvm(options: ReadOptions, known: Known) -> list[str]:
    """Return the given options that only a table can use."""
    harmless = {"skip_rows"}
    if options.label is False:
        harmless.add("label")
    if options.missing == "impute" and known.means is not None:  # as the model always does
        harmless.add("missing")
    return [name for name in options.given() if name not in harmless]


def _is_parquet(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def _first_lines(path: Path, skip_rows: int) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [*itertools.islice(file, skip_rows, skip_rows + 1), *file.readlines(_SNIFFED)]
    if any("\0" in line for line in lines):
        raise InvalidProblemError(
            "it has NUL bytes, so it is not UTF-8 text. Save a spreadsheet or UTF-16 text as CSV "
            "in UTF-8, and unpack any archive but .gz, .bz2 or .xz."
        )
    if not any(map(str.strip, lines)):
        raise InvalidProblemError("it is empty below those lines." if skip_rows else "it is empty.")
    return lines


def _as_tuple(given: Any) -> tuple[Any, ...]:
    """Take one name or position as a list of one."""
    return (given,) if isinstance(given, str | int) else tuple(given)


def _refuse(given: list[str], subject: str) -> None:
    if given:
        raise InvalidProblemError(
            f"The argument {given[0]} does not apply to {subject}. Leave it out."
        )
