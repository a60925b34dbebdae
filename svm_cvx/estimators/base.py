"""What the five estimators share: fitting by `solve`, and the attributes that follow from it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.estimators.kind import StatesProblem
from svm_cvx.estimators.multiclass import (
    Fit,
    Rows,
    SupportVectors,
    no_support_vectors,
    support_vectors,
)
from svm_cvx.estimators.objects import as_precomputed, compares_objects, kernel_values
from svm_cvx.estimators.validation import check_lazy_features, checked_rows, checked_training_data
from svm_cvx.pickling import Pickled
from svm_cvx.pipeline.advice import warn_if_uncertified
from svm_cvx.pipeline.solution import Solution, record_of


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a fitted estimator remembers, so that it can be saved and verified."""

    rows: Rows
    sample_weight: Any
    encoding: Any = None  # how a file's columns became features, if it was fitted on one
    objects: Any = None  # the samples, if they are not rows of numbers
    lists_support: bool = True  # on Dask the support vectors may be most of X, and stay there
    extent: Array | None = None  # of the support vectors, if the model's file left them out
    sigmoids: Array | None = None  # the slopes and the intercepts of a calibration


class CertifiedEstimator(Pickled, StatesProblem, BaseEstimator):  # type: ignore[misc]
    """An estimator of one problem. A classifier overrides what several problems change."""

    kernel: str | Callable[..., Any]
    solutions_: list[Solution]
    support_: Array
    n_support_: Array
    dual_coef_: Array
    shape_fit_: tuple[int, int]
    n_features_in_: int
    feature_names_in_: Array
    _training: Training

    @cached_property
    def support_vectors_(self) -> Matrix:
        """Fitting sets this attribute, so only a model that lacks it comes here."""
        check_is_fitted(self)
        raise AttributeError(
            "A linear model's file holds no row of the data, and so no support_vectors_. They are "
            "X[model.support_], for the rows X that it was fitted on."
        )

    @property
    def coef_(self) -> Array:
        if not self.kernel == "linear":
            raise AttributeError("coef_ exists only for the linear kernel.")
        check_is_fitted(self)
        weights = np.array([solution.w for solution in self.solutions_])
        return np.asarray(self._coefficient_factors()[:, None] * weights)

    @property
    def intercept_(self) -> Array:
        check_is_fitted(self)
        intercepts = np.array([solution.b for solution in self.solutions_])
        return np.asarray(self._coefficient_factors() * intercepts)

    @property
    def fit_status_(self) -> int:
        check_is_fitted(self)
        return int(not all(solution.certificate.holds for solution in self.solutions_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """Solve each problem, and warn of any that is not certified."""
        from svm_cvx.estimators.fitting import solve_all

        objects = copy.copy(X) if compares_objects(self, X) else None
        stated = self
        if objects is not None:
            stated, X = as_precomputed(self, objects)
        if is_lazy(X):
            check_lazy_features(self, X, reset=True)
        else:
            X, y = checked_training_data(self, X, y)
        fit = solve_all(stated, X, y, sample_weight)
        for solution in fit.solutions:
            warn_if_uncertified(solution, stacklevel=4)
        self._adopt(fit, X, y, sample_weight)
        if objects is not None:
            self._training = replace(self._training, objects=objects)
            self.support_vectors_ = np.zeros((0, 0))  # as with a precomputed kernel
        return self

    def _adopt(self, fit: Fit, X: Matrix, y: Any, sample_weight: Any) -> None:
        if sample_weight is not None and not is_lazy(sample_weight):
            sample_weight = np.array(sample_weight, dtype=float)  # the caller's may change
        training = Training(
            rows=fit.rows, sample_weight=sample_weight, lists_support=not is_lazy(X)
        )
        if is_lazy(X):
            self._set_fit(fit, training, None, (len(fit.solutions[0].alpha), X.shape[1]))
            self.support_vectors_ = np.zeros((0, X.shape[1]))
            return
        labels = None if fit.classes is None else np.searchsorted(fit.classes, np.asarray(y))
        self._set_fit(fit, training, labels, X.shape)
        is_precomputed = self.kernel == "precomputed"
        self.support_vectors_ = np.zeros((0, 0)) if is_precomputed else X[self.support_]

    def _set_fit(
        self, fit: Fit, training: Training, labels: Array | None, shape: tuple[int, int]
    ) -> None:
        """Set the attributes that need no row of X."""
        self.solutions_ = fit.solutions
        self._training = training
        self.shape_fit_ = shape
        self.n_features_in_ = shape[1]
        support = _support_of(fit, training, labels)
        self.support_ = support.numbers
        self.n_support_ = support.class_counts
        self.dual_coef_ = support.coefficients

    def _coefficient_factors(self) -> Array:
        """Return what scikit-learn's layout multiplies each solution's w and b by."""
        return np.ones(1)

    def _checked_rows(self, X: Any) -> Matrix:
        check_is_fitted(self)
        if self._training.objects is not None:
            return kernel_values(self.kernel, X, self._training.objects)
        if not is_lazy(X):
            return checked_rows(self, X)
        # A model that was fitted on a Dask frame picks the columns of another by their names.
        if record_of(self.solutions_[0]).predictor.feature_names is None:
            check_lazy_features(self, X, reset=False)
        return X

    def _only_score(self, X: Any) -> Array:
        X = self._checked_rows(X)
        return np.asarray(self.solutions_[0].decision_function(X))


def _support_of(fit: Fit, training: Training, labels: Array | None) -> SupportVectors:
    if not training.lists_support:
        return no_support_vectors(classes=1 if fit.classes is None else 2)
    if labels is not None:
        return support_vectors(fit, labels)
    [solution] = fit.solutions
    support = solution.support.astype(np.int32)
    return SupportVectors(
        numbers=support,
        class_counts=np.array([len(support)], np.int32),
        coefficients=solution.alpha[None, support],
    )


def extent_of(rows: Matrix) -> Array:
    """Return the power of two above each column's entries, which gives away none of them."""
    fractions, exponents = np.frexp(arrays.column_maxima(rows))
    return np.asarray(np.ldexp(np.ceil(fractions), exponents))


def adopt(estimator: CertifiedEstimator, fit: Fit, X: Matrix, y: Any, sample_weight: Any) -> None:
    """Give an estimator its fitted attributes."""
    estimator._adopt(fit, X, y, sample_weight)  # noqa: SLF001 (this module's own class)


def restore(
    estimator: CertifiedEstimator,
    fit: Fit,
    training: Training,
    *,
    labels: Array | None,
    shape: tuple[int, int],
) -> None:
    """Do the same without X, and so but for `support_vectors_`. `labels` are among the classes."""
    estimator._set_fit(fit, training, labels, shape)  # noqa: SLF001 (this module's own class)


def training_of(estimator: CertifiedEstimator) -> Training:
    """Return what a fitted estimator remembers of its training."""
    return estimator._training  # noqa: SLF001 (this module's own class)


def remember(estimator: CertifiedEstimator, **facts: Any) -> None:
    """Note more of its training, such as the `encoding` of the file that it was fitted on."""
    training = replace(training_of(estimator), **facts)
    estimator._training = training  # noqa: SLF001 (this module's own class)
