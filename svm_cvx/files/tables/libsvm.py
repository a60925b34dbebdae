"""LIBSVM text: a label, then index:value pairs, on each line."""

import io
import re
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.tables.dataset import Dataset, Encoding, Known
from svm_cvx.files.tables.table import whole_labels

MAX_INDEX = 60_000_000  # a dense w of this length takes half a gigabyte

# A label or a list of them, and then nothing but index:value pairs. A value may have a decimal
# comma, so that the reader can name that fault.
_LINE = re.compile(r"([^\s,;|]+|[-+\d.,]+)(\s+(qid|\d+):[-+.\w]+(,[-+.\w]+)?)+\s*(#.*)?")
_LABEL_ALONE = re.compile(r"[-+]?[\d.]+\s*(#.*)?")
_LABELS = re.compile(r"\s*[-+]?\d+(,[-+]?\d+)+\s")
_STATED_BASE = re.compile(r"^# Column indices are (zero|one)-based", re.MULTILINE)  # scikit-learn's
_COMMENT_CHARACTERS = 1_000  # within which that line stands


class _CountedLines(io.StringIO):
    """A file for scikit-learn's reader, whose errors do not say which line it had reached."""

    number = 0
    line = ""

    def __iter__(self) -> Iterator[bytes]:  # type: ignore[override]
        while line := self.readline():
            self.number += 1
            self.line = line
            yield line.encode()


def is_libsvm(lines: list[str], known: Known) -> bool:
    """Say whether a text's first lines, less its comments, are in this format."""
    if any(map(_LINE.fullmatch, lines)):
        has_header = re.search(r"[,;\t|]", lines[0]) and ":" not in lines[0]
        return not has_header or bool(_LABEL_ALONE.fullmatch(lines[0]))  # 10:30 is then a time
    # Rows of zeros have no pairs, so only the model tells them from a table of one column.
    is_expected = not known.encoding.features if known.encoding else (known.width or 0) > 1
    return is_expected and all(map(_LABEL_ALONE.fullmatch, lines))


def read_libsvm(text: str, first_index: int | None, known: Known) -> Dataset:
    """Read the text, to the width of the training data if that is known."""
    X, y = _parse(text)
    if first_index is None and known.encoding:
        first_index = known.encoding.first_index
    if known.precomputed and 0 in X.indices and _numbers_its_rows(X, known):
        X = _without_row_numbers(X, known)
        first_index = 1
    first = _first_index(text, X, known) if first_index is None else first_index
    if first and 0 in X.indices:
        raise InvalidProblemError(
            "it has a feature 0, but the training file counted from 1. If that file only lacked "
            "this feature, train with ⟦first_index=0⟧."
        )
    index_type = np.int32 if X.nnz <= np.iinfo(np.int32).max else np.int64
    indices, pointers = sp.safely_cast_index_arrays(X, index_type)
    X = sp.csr_array((X.data, indices - first, pointers), (X.shape[0], X.shape[1] - first))

    notes = ["Ignored each line's qid, so the rows are not ranked."] if "qid:" in text else []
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


def _first_index(text: str, X: Matrix, known: Known) -> int:
    """Return the number of the first feature, as the text shows it."""
    if 0 in X.indices:
        return 0
    if stated := _STATED_BASE.search(text, 0, _COMMENT_CHARACTERS):
        return int(stated[1] == "one")
    if X.nnz and X.shape[1] <= (known.width or 0):
        raise InvalidProblemError(
            "its features may count from 0 or from 1, since it has neither a feature 0 nor a "
            f"feature {known.width}, and the model was not fitted on such a file. Say which with "
            "⟦first_index=0⟧ or ⟦first_index=1⟧."
        )
    return 1


def _parse(text: str) -> tuple[Matrix, Array]:
    """Return X, with a column for the index 0, and y."""
    from sklearn.datasets import load_svmlight_file

    too_high = InvalidProblemError(
        f"a feature index exceeds the limit of {MAX_INDEX:,}. Renumber the features from 1."
    )
    lines = _CountedLines(text)
    try:
        X, y = load_svmlight_file(lines, zero_based=True)
    except OverflowError as error:
        raise too_high from error
    except ValueError as error:
        if _LABELS.match(lines.line):
            raise InvalidProblemError(
                f"line {lines.number} has several labels, or a decimal comma. A row needs just one "
                "label, so fit a model for each."
            ) from error
        raise InvalidProblemError(
            f"line {lines.number} is not valid LIBSVM text ({error}). Each line must be one "
            "numeric label, then index:value pairs in rising order, with decimal points. For a "
            "table, give ⟦the argument separator⟧."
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
