"""Missing cells: an error, a dropped row, or the mean of the training rows."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import ReadOptions
from svm_cvx.files.known import Known
from svm_cvx.files.table import is_missing


def usable_rows(
    cells: pd.DataFrame, label: str | None, options: ReadOptions, notes: list[str], *, is_new: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows that stay, and a mark on each of their missing cells.

    A file `is_new` if no earlier one has settled its columns. Each of those then needs a value.
    """
    absent = pd.DataFrame({name: is_missing(cells[name], options) for name in cells}, dtype=bool)
    if is_new:
        _require_values(absent)
    kept = _rows_to_keep(absent, label, options, notes)
    if is_new:
        _require_values(absent[kept])  # its only values may have been in rows without a label
    return cells[kept], absent[kept]


def _require_values(absent: pd.DataFrame) -> None:
    """Refuse a training column that has no value at all. `absent` marks the missing cells."""
    empty = absent.columns[absent.all()]
    if len(absent) and len(empty):
        raise InvalidProblemError(
            f"column {empty[0]!r} is empty in every row. Leave it out with drop={empty[0]!r}."
        )


def _rows_to_keep(
    absent: pd.DataFrame, label: str | None, options: ReadOptions, notes: list[str]
) -> Array:
    """Mark the rows that stay. No label can be filled in."""
    incomplete = absent.any(axis=1).to_numpy()
    if options.missing == "error" and incomplete.any():
        i, j = np.argwhere(absent)[0]
        raise InvalidProblemError(
            f"row {absent.index[i]}, column {absent.columns[j]!r} is missing. Leave out the "
            f'{incomplete.sum()} incomplete rows with missing="drop", fill them in with '
            'missing="impute", or leave out the column with the argument drop.'
        )
    dropped = incomplete
    cause = "missing cells"
    if options.missing == "impute":
        dropped = absent[label].to_numpy() if label else np.zeros(len(absent), bool)
        cause = "no label"
    if dropped.all():
        raise InvalidProblemError("it has no complete row of data.")
    if dropped.any():
        notes.append(f"Dropped {dropped.sum()} rows with {cause}.")
    return np.asarray(~dropped)


def imputed(X: Matrix, known: Known) -> tuple[Matrix, Array]:
    """Return X with a mean in the place of each NaN, and those means."""
    from sklearn.impute import SimpleImputer

    from svm_cvx.files.steps import imputer_with

    if known.means is None:
        imputer = SimpleImputer().fit(X)
    elif len(known.means) == X.shape[1]:
        imputer = imputer_with(known.means)
    else:
        raise InvalidProblemError(
            f"it has {X.shape[1]} features, but the model was trained on {len(known.means)}."
        )
    filled = imputer.transform(X)
    return sp.csr_array(filled) if sp.issparse(filled) else filled, imputer.statistics_
