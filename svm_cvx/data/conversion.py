"""Refusing training data that float64 would turn into another problem."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import EPS, Array
from svm_cvx.data.frames import in_pandas
from svm_cvx.errors import InvalidProblemError

WHOLE_NUMBERS = 2.0**53  # up to here float64 holds every integer
_FLOAT_BYTES = np.dtype(np.float64).itemsize

# A decimal such as 0.1 is rounded in any file. That counts as a loss only where the rounding
# exceeds this share of the column's range, which is far below any usable tolerance.
_HARMLESS = 1e-9


def require_lossless(X: Any) -> None:
    """Raise if converting X to float64 rounds an integer, or blurs a column of wider numbers."""
    X = in_pandas(X)
    if hasattr(X, "columns") and hasattr(X, "items"):
        for name, column in X.items():
            if may_round(column.dtype):
                _check(f"column {name!r} of X", column.dropna().to_numpy())
    elif sp.issparse(X):
        if may_round(X.dtype):
            _check("X", X.tocoo().data)
    else:
        # In a list, NumPy would already round an integer that stands beside a float.
        entries = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        if entries.ndim == 2 and may_round(entries.dtype) and not _are_short_integers(entries):
            for j, column in enumerate(entries.T):
                _check(f"column {j} of X", column)


def may_round(dtype: Any) -> bool:
    """Say whether a type has values that float64 lacks."""
    kind = getattr(dtype, "kind", "f")
    size = getattr(dtype, "itemsize", _FLOAT_BYTES)
    is_long_integer = kind in "iu" and size >= _FLOAT_BYTES
    is_wider_float = kind == "f" and size > _FLOAT_BYTES
    return kind == "O" or is_long_integer or is_wider_float


def _are_short_integers(entries: Array) -> bool:
    if entries.dtype.kind not in "iu":
        return False
    return bool(max(-float(entries.min(initial=0)), entries.max(initial=0)) < WHOLE_NUMBERS)


def _check(place: str, column: Array) -> None:
    try:
        floats = column.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        return  # what is no number at all gets its error from the conversion itself
    if not len(floats) or not np.isfinite(floats).all():
        return
    largest = np.abs(floats).max()
    blurred = EPS * largest / _HARMLESS > np.ptp(floats) and (column != column[0]).any()
    if largest < WHOLE_NUMBERS and not blurred:
        return
    for value, rounded in zip(column.tolist(), floats.tolist(), strict=True):
        exact = int(value) if isinstance(value, np.integer) else value  # Python compares exactly
        if not isinstance(exact, str) and exact != rounded:
            raise InvalidProblemError(
                f"float64 cannot hold {value}, in {place}, so the proof would be about other data. "
                "Subtract an offset from the column, or convert it to float to accept the rounding."
            )
