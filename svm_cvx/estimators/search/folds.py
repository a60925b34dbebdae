"""Splitting rows into folds, and refusing those that cannot be trained on."""

import numbers
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError

Fold = tuple[Array, Array]  # the training rows and the test rows


def make_folds(
    cv: Any,
    X: Matrix,
    y: Array,
    *,
    has_classes: bool,
    groups: Any = None,
    shuffle: bool,
    random_state: Any = None,
) -> list[Fold]:
    """Split the rows. Only a number of folds is shuffled; a splitter follows its own settings."""
    try:
        if isinstance(cv, numbers.Integral):
            cv = _splitter(int(cv), y, has_classes, groups is not None, shuffle, random_state)
        splits = check_cv(cv, y, classifier=has_classes).split(X, y, groups)
        positions = np.arange(len(y))  # a splitter may give masks, or count from the end
        folds = [(positions[train], positions[test]) for train, test in splits]
    except InvalidProblemError:
        raise
    except (ValueError, IndexError) as error:
        raise InvalidProblemError(f"⟦cv⟧ cannot split these rows: {error}") from error
    if not folds:
        raise InvalidProblemError("⟦cv⟧ gave no folds. If it is a generator, it may be used up.")
    return folds


def require_count_to_shuffle(cv: Any) -> None:
    """Refuse a seed that would have no effect."""
    if not isinstance(cv, numbers.Integral):
        raise UnsupportedError(
            "⟦random_state⟧ shuffles the rows into folds, so ⟦cv⟧ must be a number of folds."
        )


def are_pooled(folds: list[Fold]) -> bool:
    """Say whether the folds hold out single rows, so that their predictions are scored together.

    One row has no F1 or R², and its root mean squared error is an absolute error.
    """
    return len(folds) > 1 and sum(len(test) for _, test in folds) < 2 * len(folds)


def usable_folds(folds: list[Fold], y: Array, weights: Array, *, has_classes: bool) -> list[Fold]:
    """Leave out the test rows of weight zero, and refuse a fold that has too little left."""
    pooled = are_pooled(folds)
    folds = [(train, test[weights[test] > 0]) for train, test in folds]
    if pooled:
        folds = [fold for fold in folds if len(fold[1])] or folds
    _, labels = np.unique(y, return_inverse=True)
    for number, (train, test) in enumerate(folds, start=1):
        if not len(test):
            raise InvalidProblemError(
                f"Fold {number} has no test row with a weight above zero. Use fewer folds."
            )
        if not weights[train].any():
            raise InvalidProblemError(f"Fold {number} has no training row with a weight.")
        if has_classes and np.count_nonzero(np.bincount(labels[train], weights[train])) < 2:
            raise InvalidProblemError(
                f"Fold {number} leaves only one class to train on. Every class needs at least two "
                "rows, in different folds."
            )
    return folds


def _splitter(
    count: int, y: Array, has_classes: bool, grouped: bool, shuffle: bool, random_state: Any
) -> Any:
    if not 2 <= count <= len(y):
        raise InvalidProblemError(
            f"⟦cv={count}⟧ cannot split these rows. The number of folds must be from 2 to the "
            f"number of rows, which is {len(y)} (n_samples={len(y)})."
        )
    order = {"shuffle": shuffle, "random_state": random_state if shuffle else None}
    if not has_classes:
        return (GroupKFold if grouped else KFold)(count, **order)
    if grouped:
        return StratifiedGroupKFold(count, **order)
    _, class_sizes = np.unique(y, return_counts=True)
    # With more folds than any class has rows, as in leave-one-out, there is nothing to stratify.
    return (StratifiedKFold if count <= class_sizes.max() else KFold)(count, **order)
