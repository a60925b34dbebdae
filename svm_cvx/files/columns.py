"""Which of a table's columns are the features, and which is the label."""

from collections.abc import Iterable

import pandas as pd

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Column, Encoding, ReadOptions
from svm_cvx.files.table import Table

_NAMES_SHOWN = 40  # of the columns, in an error


def choose_columns(columns: list[str], options: ReadOptions) -> tuple[str | None, list[str]]:
    """Return the label column, if one is wanted, and the feature columns."""
    dropped = find_columns(options.drop, columns, "drop")
    left = [name for name in columns if name not in dropped]
    if options.label is False:
        if not left:
            raise InvalidProblemError("The argument drop must leave at least one feature.")
        return None, left
    label = left[-1:] if options.label is None else find_columns([options.label], columns, "label")
    used = [name for name in left if name not in label]
    if not used or label[0] in dropped:
        raise InvalidProblemError(
            "The argument drop must leave the label and at least one feature."
        )
    return label[0], used


def find_columns(wanted: Iterable[Column], columns: list[str], argument: str) -> list[str]:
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
                f"The argument {argument} names {column!r}, which is not a column. Give a position "
                f"from 1 to {len(columns)}, or one of: {', '.join(columns[:_NAMES_SHOWN])}."
            )
    return found


def aligned(table: Table, like: Encoding) -> pd.DataFrame:
    """Match a file's columns to the training file's: by name, or without names by position."""
    cells = table.cells
    if table.named and like.named:
        if absent := [name for name in like.features if name not in cells]:
            raise InvalidProblemError(f"it lacks the columns {absent} that the model needs.")
        return cells
    unlabelled = [name for name in like.columns if name != like.label]
    for names in (like.columns, unlabelled):
        if len(names) == cells.shape[1]:
            return cells.set_axis(names, axis=1)
    raise InvalidProblemError(
        f"it has {cells.shape[1]} columns, which cannot be matched by name. It needs the training "
        f"file's {len(like.columns)} in the same order, with or without the label."
    )
