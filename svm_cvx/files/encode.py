"""Turning a frame of cells into features and labels, without guessing."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix, dense
from svm_cvx.data.conversion import WHOLE_NUMBERS
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Column, Dataset, Encoding, ReadOptions, option

MAX_CATEGORIES = 2_000  # a column with more distinct texts is a name or an id

_MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# This also matches 1,5 and 12% and $3, so that they are reported rather than one-hot encoded.
_NUMBER_LIKE = r"\W{0,3}\d[\d\s.,'\u2019]*([eE][-+]?\d+)?\W{0,2}"
_DENSE_ENTRIES = 50_000_000  # 400 MB; one-hot columns that would need more stay sparse
_SAMPLED_CELLS = 5_000  # enough to tell a column of numbers from one of text
_NAMES_SHOWN = 40  # of the columns, in an error
_SPELLINGS_SHOWN = 6  # of a column's near-equal categories, in a note


def encode(
    frame: pd.DataFrame, named: bool, options: ReadOptions, like: Encoding | None
) -> Dataset:
    """Choose the label and features, by the options or as an earlier file had them."""
    frame = _align(frame, named, like) if like else frame
    columns = list(frame.columns)
    if like:
        label = like.label if like.label in columns else None
        used = list(like.features)
    else:
        label, used = choose_columns(columns, options)
    as_text = _resolve(options.categorical, columns, "categorical")
    if like and like.text_label and label:
        as_text.append(label)
    if like and label and options.missing == "error" and is_missing(frame[label], options).any():
        label = None  # new rows can be scored without their labels
    numbered = frame[[*used, label] if label else used].set_axis(range(1, len(frame) + 1))
    frame, notes = _complete_rows(numbered, options)

    features: dict[str, list[str] | None] = dict(like.features) if like else {}
    parts = []
    for name in used:
        column = frame[name]
        if not like:
            numeric = name not in as_text and _is_numeric(column)
            features[name] = None if numeric else _categories(_text(column), notes)
        if (categories := features[name]) is not None:
            parts.append(_one_hot(_text(column), categories, notes))
            continue
        numbers = _numbers(column, options)
        if not like:
            _require_integers_kept(column, numbers)
        parts.append(numbers[:, None])
    if text := [name for name, values in features.items() if values]:
        notes.append(f"One-hot encoded the text columns: {', '.join(text)}.")

    X = _side_by_side(parts, may_stay_sparse=bool(text))
    y = _labels(frame[label], options, as_text=label in as_text) if label else None
    text_label = y is not None and y.dtype.kind == "U"
    encoding = like or Encoding(
        features=features, columns=columns, label=label, named=named, text_label=text_label
    )
    return Dataset(X=X, y=y, rows=frame.index.to_numpy(), notes=tuple(notes), _encoding=encoding)


def choose_columns(columns: list[str], options: ReadOptions) -> tuple[str | None, list[str]]:
    """Return the label column, if one is wanted, and the feature columns."""
    dropped = _resolve(options.drop, columns, "drop")
    left = [name for name in columns if name not in dropped]
    if options.label is False:
        if not left:
            raise InvalidProblemError(f"{option('drop')} must leave at least one feature.")
        return None, left
    label = left[-1:] if options.label is None else _resolve([options.label], columns, "label")
    used = [name for name in left if name not in label]
    if not used or label[0] in dropped:
        raise InvalidProblemError(
            f"{option('drop')} must leave the label and at least one feature."
        )
    return label[0], used


def is_missing(column: pd.Series, options: ReadOptions) -> pd.Series:
    """Mark the cells that stand for no value."""
    if column.dtype.kind in "biuf":
        return column.isna() | column.isin(pd.to_numeric(list(options.na_values), errors="coerce"))
    return column.isna() | column.isin([*_MISSING, *options.na_values])


def looks_numeric(column: pd.Series) -> bool:
    """Say whether at least half of the cells are numbers, in any spelling."""
    return bool(len(column) and column.astype(str).str.fullmatch(_NUMBER_LIKE).mean() >= 1 / 2)


def whole_labels(labels: Array) -> Array:
    """Return labels that are whole numbers as integers."""
    whole = np.all(np.abs(labels) < WHOLE_NUMBERS) and np.all(labels == np.round(labels))
    return labels.astype(np.int64) if whole else labels


def _side_by_side(parts: list[Matrix], *, may_stay_sparse: bool) -> Matrix:
    if may_stay_sparse and sum(math.prod(part.shape) for part in parts) > _DENSE_ENTRIES:
        return sp.hstack([sp.csr_array(part) for part in parts], format="csr")
    return np.hstack([dense(part) for part in parts])


def _labels(column: pd.Series, options: ReadOptions, *, as_text: bool) -> Array:
    if not as_text and _is_numeric(column):
        return whole_labels(_numbers(column, options))
    return np.asarray(_text(column).to_numpy(dtype=str))


def _resolve(wanted: Iterable[Column], columns: list[str], argument: str) -> list[str]:
    """Find columns by name, or else by position: from 1, or from the end if negative."""
    found = []
    for column in wanted:
        text = str(column)
        position = int(text) if text.removeprefix("-").isdecimal() else 0
        if isinstance(column, str) and column in columns:
            found.append(column)
        elif 0 < abs(position) <= len(columns):
            found.append(columns[position - (position > 0)])
        else:
            raise InvalidProblemError(
                f"{option(argument)} names {column!r}, which is not a column. Give a position "
                f"from 1 to {len(columns)}, or one of: {', '.join(columns[:_NAMES_SHOWN])}."
            )
    return found


def _align(frame: pd.DataFrame, named: bool, like: Encoding) -> pd.DataFrame:
    """Match a file's columns to the training file's: by name, or without names by position."""
    if named and like.named:
        if absent := [name for name in like.features if name not in frame]:
            raise InvalidProblemError(f"it lacks the columns {absent} that the model needs.")
        return frame
    unlabelled = [name for name in like.columns if name != like.label]
    for names in (like.columns, unlabelled):
        if len(names) == frame.shape[1]:
            return frame.set_axis(names, axis=1)
    raise InvalidProblemError(
        f"it has {frame.shape[1]} columns, which cannot be matched by name. It needs the training "
        f"file's {len(like.columns)} in the same order, with or without the label."
    )


def _complete_rows(frame: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    absent = np.column_stack([is_missing(frame[name], options) for name in frame])
    incomplete = absent.any(axis=1)
    if incomplete.any() and options.missing == "error":
        i, j = np.argwhere(absent)[0]
        raise InvalidProblemError(
            f"row {frame.index[i]}, column {frame.columns[j]!r} is missing. Leave out the "
            f'{incomplete.sum()} incomplete rows with missing="drop" (--missing drop), or the '
            f"column with {option('drop')}."
        )
    if incomplete.all():
        raise InvalidProblemError("it has no complete row of data.")
    notes = [f"Dropped {incomplete.sum()} rows with missing cells."] if incomplete.any() else []
    return frame[~incomplete], notes


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or looks_numeric(
        column.iloc[:: len(column) // _SAMPLED_CELLS + 1]
    )


def _numbers(column: pd.Series, options: ReadOptions) -> Array:
    cells: Any = column
    if column.dtype.kind not in "biuf":
        cells = column.astype(str)
        if options.decimal == ",":
            cells = cells.str.replace(".", "?").str.replace(",", ".")
    bad = ~np.isfinite(pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float))
    if bad.any():
        row = column.index[bad.argmax()]
        cell = str(column.iloc[bad.argmax()])
        comma = f"If that is a decimal comma, set {option('decimal')} to ','. " * ("," in cell)
        raise InvalidProblemError(
            f"row {row}, column {column.name!r} holds {cell!r} among numbers. {comma}Correct it, "
            f"count it as missing with {option('na_values')}, or treat the column as text with "
            f"{option('categorical')}."
        )
    return np.asarray(cells.astype(float))


def _require_integers_kept(column: pd.Series, numbers: Array) -> None:
    """Refuse to train on long integers, such as ids or nanoseconds, that float64 would round."""
    large = np.abs(numbers) >= WHOLE_NUMBERS
    for (row, cell), number in zip(column[large].items(), numbers[large].tolist(), strict=True):
        if str(cell).lstrip("+-").isdecimal() and int(cell) != number:
            raise InvalidProblemError(
                f"row {row}, column {column.name!r} holds {cell}, which float64 would round. "
                f"Subtract an offset from the column, or leave it out with {option('drop')}."
            )


def _text(column: pd.Series) -> pd.Series:
    return column.astype(str).str.normalize("NFC")


def _categories(column: pd.Series, notes: list[str]) -> list[str]:
    values = sorted(column.unique())
    if len(values) > MAX_CATEGORIES:
        raise InvalidProblemError(
            f"column {column.name!r} has {len(values):,} distinct texts, and the limit for one-hot "
            f"encoding is {MAX_CATEGORIES:,}. Leave it out with {option('drop')}."
        )
    spellings = pd.Series(values)
    alike = spellings.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)
    if alike.any():
        shown = spellings[alike].tolist()[:_SPELLINGS_SHOWN]
        notes.append(f"Column {column.name!r} keeps these apart: {shown}.")
    return values


def _one_hot(column: pd.Series, categories: list[str], notes: list[str]) -> Matrix:
    codes = pd.Index(categories).get_indexer(column)
    seen = np.flatnonzero(codes >= 0)
    if len(seen) < len(codes):
        notes.append(
            f"Column {column.name!r} has values not seen in training, such as "
            f"{column[codes < 0].iloc[0]!r}; they count as none of its categories."
        )
    return sp.csr_array((np.ones(len(seen)), (seen, codes[seen])), (len(codes), len(categories)))
