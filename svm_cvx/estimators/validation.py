"""scikit-learn's checks of an estimator's input, with our own errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.conversion import require_lossless
from svm_cvx.errors import InvalidProblemError

# Our own check of finite entries follows, and names the row and the column.
_AS_MATRIX = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}
_DISCRETE = "biuU"  # the kinds of NumPy array that hold flags, whole numbers and text


def checked_training_data(estimator: Any, X: Any, y: Any) -> tuple[Matrix, Array]:
    """Return X and y as arrays, and record the features on the estimator. One class has no y."""
    if not (isinstance(estimator, ClassifierMixin) or is_classifier(estimator)):
        return _checked_without_classes(estimator, X, y)
    y = inputs.with_python_strings(y)
    is_ready = _is_matrix(X) and type(y) is np.ndarray and y.shape == X.shape[:1]
    is_ready = is_ready and y.dtype.kind in _DISCRETE
    with _our_errors():
        matrix, labels = validate_data(estimator, X, y, skip_check_array=is_ready, **_AS_MATRIX)
        # This refuses continuous labels, and warns where most rows have a class of their own.
        if labels.dtype.kind not in _DISCRETE or 2 * len(inputs.distinct(labels)) > len(labels):
            check_classification_targets(labels)
    require_lossless(X)
    return matrix, labels


def checked_rows(estimator: Any, X: Any) -> Matrix:
    """Return X as an array, if it has the features that the estimator was fitted on."""
    with _our_errors():
        return validate_data(
            estimator, X, reset=False, skip_check_array=_is_matrix(X), **_AS_MATRIX
        )


def check_lazy_features(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or compare the features of a Dask collection, without computing its rows."""
    if hasattr(X, "columns"):
        from dask.dataframe.utils import make_meta

        X = make_meta(X)
    with _our_errors():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def _checked_without_classes(estimator: Any, X: Any, y: Any) -> tuple[Matrix, Any]:
    with _our_errors():
        matrix = X if _is_matrix(X) else check_array(X, input_name="X", **_AS_MATRIX)
        validate_data(estimator, X, y, skip_check_array=True)
        targets = y if y is None else inputs.as_targets(_as_column(y), matrix.shape[0])
    require_lossless(X)
    return matrix, targets


def _is_matrix(X: Any) -> bool:
    """Say whether X needs no conversion, which would cost as much as solving a small problem."""
    return type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0


def _as_column(y: Any) -> Any:
    """Flatten a column with scikit-learn's warning. Text is left for our own error to name."""
    y = np.asarray(y)
    return column_or_1d(y, warn=True) if y.ndim != 1 else y


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidProblemError(str(error)) from error
