"""Data frames of any library, taken through Narwhals."""

from typing import Any

from svm_cvx.data.arrays import is_lazy
from svm_cvx.errors import InvalidProblemError


def in_pandas(X: Any) -> Any:
    """Return a frame of polars, Arrow or the like as one of pandas, and anything else as it is."""
    if not hasattr(type(X), "columns") or is_lazy(X):
        return X
    import narwhals

    if narwhals.dependencies.is_pandas_dataframe(X):
        return X
    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise InvalidProblemError("X is a query that has not been run. Collect its rows first.")
    return frame.to_pandas() if isinstance(frame, narwhals.DataFrame) else X
