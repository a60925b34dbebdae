"""LIBSVM text: a label, then index:value pairs, on each line."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Dataset, Encoding
from svm_cvx.files.known import Known
from svm_cvx.files.table import whole_labels

MAX_INDEX = 60_000_000  # a dense w of this length takes half a gigabyte


class _CountedLines:
    """A file for scikit-learn's reader, whose errors do not say which line it had reached."""

    def __init__(self, file: TextIO, skip_rows: int) -> None:
        self.read = file.read  # by which scikit-learn knows a file
        self._lines = itertools.islice(file, skip_rows, None)
        self.number = skip_rows

    def __iter__(self) -> Iterator[bytes]:
        for line in self._lines:
            self.number += 1
            yield line.encode()


def read_libsvm(path: Path, skip_rows: int, known: Known) -> Dataset:
    """Read the file, to the width of the training data if that is known."""
    X, y = _parse(path, skip_rows)
    first = known.encoding.first_index if known.encoding else None
    lowest = min(int(X.indices.min(initial=1)), 1)
    if known.precomputed and lowest == 0 and _numbers_its_rows(X, known):
        X = _without_row_numbers(X, known)
        lowest = 1
    first = lowest if first is None else first
    if lowest < first:
        raise InvalidProblemError("it has a feature 0, but the training file counted from 1.")
    index_type = np.int32 if X.nnz <= np.iinfo(np.int32).max else np.int64
    indices, pointers = sp.safely_cast_index_arrays(X, index_type)
    X = sp.csr_array((X.data, indices - first, pointers), (X.shape[0], X.shape[1] - first))

    notes = []
    if known.width is not None:
        if (beyond := X.shape[1] - known.width) > 0:
            notes.append(f"Ignored {beyond} features beyond those of the training file.")
        X.resize((X.shape[0], known.width))
    return Dataset(
        X=X,
        y=whole_labels(y),
        rows=np.arange(1, len(y) + 1),
        notes=tuple(notes),
        _encoding=Encoding(first_index=first),
    )


def _parse(path: Path, skip_rows: int) -> tuple[Matrix, Array]:
    """Return X, with a column for the index 0, and y."""
    from sklearn.datasets import load_svmlight_file

    too_high = InvalidProblemError(
        f"a feature index exceeds the limit of {MAX_INDEX:,}. Renumber the features from 1."
    )
    with path.open(encoding="utf-8-sig", errors="replace") as file:  # a comment may be any text
        lines = _CountedLines(file, skip_rows)
        try:
            X, y = load_svmlight_file(lines, zero_based=True)
        except OverflowError as error:
            raise too_high from error
        except ValueError as error:
            raise InvalidProblemError(
                f"line {lines.number} is not valid LIBSVM text ({error}). Each line must be one "
                "numeric label, then index:value pairs in rising order, with decimal points. For "
                "a table, give the argument separator."
            ) from error
    if X.shape[1] > MAX_INDEX + 1:
        raise too_high
    return X, y


def _numbers_its_rows(X: Matrix, known: Known) -> bool:
    """Say whether column 0 of a kernel's values is the row's number, as in LIBSVM's own layout."""
    if known.encoding:
        return known.encoding.first_index == 1
    return bool(X.shape[1] > (known.width or X.shape[0]))


def _without_row_numbers(X: Matrix, known: Known) -> Matrix:
    expected = np.arange(1, X.shape[0] + 1)
    misplaced = X[:, [0]].toarray().ravel() != expected
    if known.is_training and misplaced.any():
        row = misplaced.argmax() + 1
        raise InvalidProblemError(
            f"row {row} does not start with 0:{row}. The rows of a precomputed kernel must be "
            "numbered from 1, in the order of its columns."
        )
    X.data[X.indices == 0] = 0
    X.eliminate_zeros()
    return X
