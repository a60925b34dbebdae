"""Turning a table of cells into features and labels, without guessing."""

import math

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix, dense
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files import missing
from svm_cvx.files.columns import aligned, choose_columns, find_columns
from svm_cvx.files.dataset import Dataset, Encoding, ReadOptions
from svm_cvx.files.known import Known
from svm_cvx.files.table import (
    Table,
    as_numbers,
    as_text,
    is_missing,
    is_numeric,
    require_integers_kept,
    whole_labels,
)

MAX_CATEGORIES = 2_000  # a column with more distinct texts is a name or an id

_DENSE_ENTRIES = 50_000_000  # 400 MB; one-hot columns that would need more stay sparse
_SPELLINGS_SHOWN = 6  # of a column's near-equal categories, in a note


def encode(table: Table, options: ReadOptions, known: Known) -> Dataset:
    """Choose the label and features, by the options or as an earlier file had them."""
    like = known.encoding
    cells = aligned(table, like) if like else table.cells
    cells = cells.set_axis(range(1, len(cells) + 1))
    columns = list(cells.columns)
    label, used = _label_and_features(cells, options, known)
    notes = list(table.notes)

    wanted = [*used, label] if label else used
    cells, absent = missing.usable_rows(cells[wanted], label, options, notes, is_new=not like)

    if like:
        text_columns = [like.label] if like.label and like.text_label else []
        features = like.features
    else:
        chosen = find_columns(options.categorical, columns, "categorical")
        text_columns = [*table.text_columns, *chosen]
        present = {name: cells[name][~absent[name]] for name in used}
        features = {name: _categories(present[name], text_columns, notes) for name in used}
    X = _features(cells, absent, features, options, notes, is_new=not like)
    means = None
    if options.missing == "impute":
        X, means = missing.imputed(X, known)
        if count := int(absent[used].to_numpy().sum()):
            notes.append(f"Filled in {count:,} missing cells with the training rows' means.")

    y = _labels(cells[label], options, text_columns, notes) if label else None
    text_label = y is not None and y.dtype.kind == "U"
    encoding = like or Encoding(
        features=features, columns=columns, label=label, named=table.named, text_label=text_label
    )
    return Dataset(
        X=X,
        y=y,
        rows=cells.index.to_numpy(),
        notes=tuple(notes),
        _encoding=encoding,
        _means=means,
    )


def _label_and_features(
    cells: pd.DataFrame, options: ReadOptions, known: Known
) -> tuple[str | None, list[str]]:
    like = known.encoding
    if not like:
        return choose_columns(list(cells.columns), options)
    used = list(like.features)
    if like.label not in cells:
        return None, used
    # New rows can be scored without their labels.
    keeps_every_row = options.missing != "drop" and not known.is_training
    if keeps_every_row and is_missing(cells[like.label], options).any():
        return None, used
    return like.label, used


def _categories(column: pd.Series, text_columns: list[str], notes: list[str]) -> list[str] | None:
    """Return the sorted values of a column of text, or None for one of numbers."""
    if column.name not in text_columns and is_numeric(column):
        return None
    values = sorted(as_text(column).unique())
    if len(values) > MAX_CATEGORIES:
        raise InvalidProblemError(
            f"column {column.name!r} has {len(values):,} distinct texts, and the limit for one-hot "
            f"encoding is {MAX_CATEGORIES:,}. Leave it out with drop={column.name!r}."
        )
    _note_spellings(column.name, values, notes)
    return values


def _note_spellings(name: str, values: list[str], notes: list[str]) -> None:
    spellings = pd.Series(values)
    plain = spellings.str.normalize("NFKC").str.casefold().str.strip().str.rstrip(".")
    alike = plain.duplicated(keep=False)
    if alike.any():
        shown = spellings[alike].tolist()[:_SPELLINGS_SHOWN]
        notes.append(f"Column {name!r} keeps these apart: {shown}.")


def _features(
    cells: pd.DataFrame,
    absent: pd.DataFrame,
    features: dict[str, list[str] | None],
    options: ReadOptions,
    notes: list[str],
    *,
    is_new: bool,
) -> Matrix:
    """Return X, with NaN in each feature of a missing cell."""
    parts = []
    for name, categories in features.items():
        gaps = absent[name].to_numpy()
        if categories is not None:
            parts.append(_one_hot(as_text(cells[name][~gaps]), gaps, categories, notes))
            continue
        numbers = np.full(len(cells), np.nan)
        numbers[~gaps] = as_numbers(cells[name][~gaps], options)
        if is_new:
            require_integers_kept(cells[name], numbers)
        parts.append(numbers[:, None])
    if text := [name for name, categories in features.items() if categories]:
        notes.append(f"One-hot encoded the text columns: {', '.join(text)}.")
    if text and sum(math.prod(part.shape) for part in parts) > _DENSE_ENTRIES:
        return sp.hstack([sp.csr_array(part) for part in parts], format="csr")
    return np.hstack([dense(part) for part in parts])


def _one_hot(texts: pd.Series, gaps: Array, categories: list[str], notes: list[str]) -> Matrix:
    """Encode a column, given the texts of the rows that are not `gaps`."""
    codes = pd.Index(categories).get_indexer(texts)
    seen = codes >= 0
    if not seen.all():
        notes.append(
            f"Column {texts.name!r} has values not seen in training, such as "
            f"{texts[~seen].iloc[0]!r}; they count as none of its categories."
        )
    rows = np.flatnonzero(~gaps)[seen]
    ones = sp.csr_array((np.ones(len(rows)), (rows, codes[seen])), (len(gaps), len(categories)))
    unknown = sp.csr_array(np.full((1, len(categories)), np.nan))
    return ones + sp.csr_array(gaps[:, None]) @ unknown


def _labels(
    column: pd.Series, options: ReadOptions, text_columns: list[str], notes: list[str]
) -> Array:
    if column.name not in text_columns and is_numeric(column):
        return whole_labels(as_numbers(column, options))
    labels = as_text(column)
    _note_spellings(column.name, sorted(labels.unique()), notes)
    return np.asarray(labels.to_numpy(dtype=str))
