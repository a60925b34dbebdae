"""What the readers of tables return, and the meaning of its cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from svm_cvx.data.arrays import Array
from svm_cvx.data.conversion import WHOLE_NUMBERS
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import ReadOptions

_MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# This also matches 1,5 and 12% and $3, so that they are reported rather than one-hot encoded.
_NUMBER_LIKE = r"\W{0,3}\d[\d\s.,'\u2019]*([eE][-+]?\d+)?\W{0,2}"
_SAMPLED_CELLS = 5_000  # enough to tell a column of numbers from one of text


@dataclass(frozen=True, kw_only=True)
class Table:
    """A file's cells, in named columns."""

    cells: pd.DataFrame
    named: bool = True  # whether the names are the file's own
    text_columns: tuple[str, ...] = ()  # that the file itself declares to be categories
    notes: tuple[str, ...] = ()


def is_missing(column: pd.Series, options: ReadOptions) -> pd.Series:
    """Mark the cells that stand for no value."""
    if column.dtype.kind in "biuf":
        return column.isna() | column.isin(pd.to_numeric(list(options.na_values), errors="coerce"))
    return column.isna() | column.isin([*_MISSING, *options.na_values])


def looks_numeric(column: pd.Series) -> bool:
    """Say whether at least half of the cells are numbers, in any spelling."""
    return bool(len(column) and column.astype(str).str.fullmatch(_NUMBER_LIKE).mean() >= 1 / 2)


def is_numeric(column: pd.Series) -> bool:
    """Say the same of a whole column, from its type or from a sample."""
    step = len(column) // _SAMPLED_CELLS + 1
    return column.dtype.kind in "biuf" or looks_numeric(column.iloc[::step])


def as_numbers(column: pd.Series, options: ReadOptions) -> Array:
    """Return the cells as floats, or name the first that is no number."""
    cells: Any = column
    if column.dtype.kind not in "biuf":
        cells = column.astype(str)
        if options.decimal == ",":
            cells = cells.str.replace(".", "?").str.replace(",", ".")
    bad = ~np.isfinite(pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float))
    if bad.any():
        row = column.index[bad.argmax()]
        cell = str(column.iloc[bad.argmax()])
        comma = 'If that is a decimal comma, use decimal=",". ' if "," in cell else ""
        raise InvalidProblemError(
            f"row {row}, column {column.name!r} holds {cell!r} among numbers. {comma}Correct it, "
            "count it as missing with the argument na_values, or treat the column as text with "
            "the argument categorical."
        )
    return np.asarray(cells.astype(float))


def require_integers_kept(column: pd.Series, numbers: Array) -> None:
    """Refuse to train on long integers, such as ids or nanoseconds, that float64 would round."""
    large = np.abs(numbers) >= WHOLE_NUMBERS
    for (row, cell), number in zip(column[large].items(), numbers[large].tolist(), strict=True):
        if str(cell).lstrip("+-").isdecimal() and int(cell) != number:
            raise InvalidProblemError(
                f"row {row}, column {column.name!r} holds {cell}, which float64 would round. "
                "Subtract an offset from the column, or leave it out with the argument drop."
            )


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as text, in which an accented letter has one spelling."""
    return column.astype(str).str.normalize("NFC")


def whole_labels(labels: Array) -> Array:
    """Return labels that are whole numbers as integers."""
    whole = np.all(np.abs(labels) < WHOLE_NUMBERS) and np.all(labels == np.round(labels))
    return labels.astype(np.int64) if whole else labels
