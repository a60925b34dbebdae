"""`leave_one_out`: each row's prediction by the exact optimum on all the other rows."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array, is_lazy
from svm_cvx.errors import InvalidProblemError, UncertifiedWarning, UnsupportedError, marked
from svm_cvx.estimators.base import (
    CertifiedEstimator,
    checked_training_data,
    compares_objects,
    enclosed_by,
    fit_by,
    kernel_values,
    solved_by,
    stated_for,
    training_of,
)
from svm_cvx.estimators.fitting import batch_of, request_of
from svm_cvx.estimators.multiclass import MULTILABEL, Fit
from svm_cvx.estimators.search.grid import has_steps, weights_for
from svm_cvx.estimators.search.shared_folds import (
    TIGHTEST,
    SharedFolds,
    differs_only_by_its_row,
    has_a_lone_row,
    may_start,
    place_of,
)
from svm_cvx.solving.batch import solve_batch
from svm_cvx.solving.request import Start


def leave_one_out(estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None) -> Array:
    """Predict each row with the model that all the other rows give.

    It returns what ``cross_val_predict(estimator, X, y, cv=LeaveOneOut())`` does. It refits only
    the rows that can matter, starting from the fit on all rows. A label is that of the fold's exact
    optimum wherever `is_proved` can show one, and a fold is solved more tightly if it must be.
    Any other prediction is that of a certified fit, or else there is a warning.

    What depends on the training rows is resolved for each fold: ``gamma="scale"``, balanced class
    weights, nu, or the steps of a Pipeline. Every row must then be refitted, which is far slower.

    Parameters
    ----------
    estimator : one of our estimators, or a Pipeline that ends in one
        It is not changed.
    X, y, sample_weight
        As in its `fit`, with X in memory.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [4], [8], [9]], list("aaabbb")
    >>> svm_cvx.leave_one_out(svm_cvx.CertifiedSVC(), X, y).tolist()
    ['a', 'a', 'a', 'a', 'b', 'b']
    """
    ours = _last_of(estimator)
    if not isinstance(ours, CertifiedEstimator):
        raise InvalidProblemError(
            "The estimator must be one of svm_cvx's, such as CertifiedSVC or svm_cvx.svm.SVC, or a "
            f"Pipeline that ends in one, not {type(ours).__name__}."
        )
    if any(map(is_lazy, (X, y, sample_weight))):
        raise UnsupportedError("Leave-one-out needs the rows in memory. ⟦Use X.compute().⟧")
    model = clone(estimator if has_steps(estimator) else ours)
    if not has_steps(model) and compares_objects(model, X):
        X = kernel_values(model.kernel, X, X)
        model.kernel = "precomputed"

    with warnings.catch_warnings(action="ignore", category=UncertifiedWarning):  # they are counted
        model.fit(X, y, **weights_for(model, sample_weight))  # which checks every argument
        found = None if has_steps(model) else _on_shared_folds(model, X, y)
        predictions, is_certified = found or _fold_by_fold(model, *indexable(X, y))
    if not is_certified.all():
        warnings.warn(
            f"The predictions of {np.count_nonzero(~is_certified):,} of {len(is_certified):,} rows "
            f"rest on a fit that is not certified. The first is row {is_certified.argmin()}.",
            UncertifiedWarning,
            stacklevel=2,
        )
    return predictions


def _on_shared_folds(fitted: CertifiedEstimator, X: Any, y: Any) -> tuple[Array, Array] | None:
    """Return the predictions and which are certified, unless a fold differs by more than a row."""
    if solved_by(fitted).scheme == MULTILABEL or not differs_only_by_its_row(fitted):
        return None
    X, y = checked_training_data(clone(fitted), X, y)
    stated = stated_for(fitted, inputs.as_matrix(X), y)
    stated = stated._replace(sample_weight=inputs.as_weights(stated.sample_weight, len(y)))
    if is_classifier(fitted) and has_a_lone_row(y, stated.sample_weight):
        return None
    return SharedFolds(stated, fitted).predictions(stated.estimator.C)


def _fold_by_fold(fitted: Any, X: Any, y: Any) -> tuple[Array, Array]:
    """Do the same by an ordinary fit for each row."""
    whole = _last_of(fitted)
    every_row = np.arange(whole.shape_fit_[0])
    weights = training_of(whole).sample_weight
    found = []
    for row in every_row.tolist():
        train = np.delete(every_row, row)
        X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, [row])
        y_train = None if y is None else _safe_indexing(y, train)
        own_weights = weights[train] if np.ndim(weights) else weights
        fold = clone(fitted)
        if has_steps(fold):
            steps = fold[:-1]
            X_train, X_test = steps.fit_transform(X_train, y_train), steps.transform(X_test)
        elif fold.kernel == "precomputed":
            X_train, X_test = (inputs.as_matrix(part)[:, train] for part in (X_train, X_test))
        try:
            training = (X_train, y_train, own_weights)
            found.append(_predicted(_last_of(fold), training, X_test, _starts(whole, row)))
        except InvalidProblemError as error:
            raise InvalidProblemError(f"Without row {row}: {marked(error)}") from error
    predictions, is_certified = zip(*found, strict=True)
    return np.concatenate(predictions), np.array(is_certified)


def _predicted(
    estimator: Any, training: tuple[Any, Any, Any], row: Any, starts: list[Start]
) -> tuple[Array, bool]:
    """Fit one fold, and again more tightly if its label is open and could be proved."""
    fit_by(estimator, partial(_solved, starts, math.inf), *training)
    prediction = estimator.predict(row)
    is_certified = not estimator.fit_status_
    if not hasattr(estimator, "is_proved"):
        return prediction, is_certified
    if estimator.is_proved(row).all():
        return prediction, True
    if np.isfinite(next(enclosed_by(estimator, row))).all():
        starts = list(map(Start, solved_by(estimator).results))
        fit_by(estimator, partial(_solved, starts, TIGHTEST), *training)
        if estimator.is_proved(row).all():
            return estimator.predict(row), True
    return prediction, is_certified


def _starts(whole: CertifiedEstimator, row: int) -> list[Start]:
    fit = solved_by(whole)
    places = (row if rows is None else place_of(row, rows) for rows in fit.rows)
    return list(map(Start, fit.results, places))


def _solved(starts: list[Start], tol: float, *stated: Any) -> Fit:
    """Solve to at most `tol`, from the starts unless the fold has lost a class."""
    estimator = stated[0]
    request = request_of(estimator)
    split, batch = batch_of(*stated)
    are_alike = [len(start.alpha) for start in starts] == batch.sizes.tolist()
    usable = starts if are_alike and may_start(estimator) else None
    return split.solved(solve_batch(batch, replace(request, tol=min(tol, request.tol)), usable))


def _last_of(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model
