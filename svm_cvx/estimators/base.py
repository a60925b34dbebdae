"""What the five estimators share: fitting by `solve`, and the attributes that follow from it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.estimators.kind import StatesProblem
from svm_cvx.estimators.multiclass import Fit, SupportVectors, no_support_vectors, support_vectors
from svm_cvx.estimators.objects import as_precomputed, compares_objects, kernel_values
from svm_cvx.estimators.validation import check_lazy_features, checked_rows, checked_training_data
from svm_cvx.pipeline.advice import warn_if_uncertified
from svm_cvx.pipeline.solution import Solution, record_of


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a fitted estimator remembers, so that it can be saved and verified."""

    rows: list[Array | None]  # of each problem; None for all rows
    sample_weight: Any
    encoding: Any = None  # how a file's columns became features, if it was fitted on one
    objects: Any = None  # the samples, if they are not rows of numbers


class CertifiedEstimator(StatesProblem, BaseEstimator):  # type: ignore[misc]
    """An estimator of one problem. A classifier overrides what several problems change."""

    kernel: str | Callable[..., Any]
    solutions_: list[Solution]
    _training: Training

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
        self.solutions_ = fit.solutions
        self.n_features_in_ = X.shape[1]
        self.shape_fit_ = (len(fit.solutions[0].alpha) if is_lazy(X) else X.shape[0], X.shape[1])
        if sample_weight is not None and not is_lazy(sample_weight):
            sample_weight = np.array(sample_weight, dtype=float)  # the caller's may change
        self._set_training(Training(rows=fit.rows, sample_weight=sample_weight))
        # On Dask the support vectors may be most of X, and stay where they are.
        vectors = support_vectors_of(self, X, y, listed=not is_lazy(X))
        self.support_ = vectors.numbers
        self.n_support_ = vectors.class_counts
        self.dual_coef_ = vectors.coefficients
        self.support_vectors_ = vectors.rows

    def _set_training(self, training: Training) -> None:
        self._training = training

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


def support_vectors_of(
    estimator: CertifiedEstimator, X: Matrix, y: Any, *, listed: bool
) -> SupportVectors:
    """Return the support vectors in scikit-learn's layout or, unless `listed`, none of them."""
    has_classes = isinstance(estimator, ClassifierMixin)
    if not listed:
        return no_support_vectors(X.shape[1], classes=2 if has_classes else 1)
    if has_classes:
        return support_vectors(estimator, training_of(estimator).rows, X, np.asarray(y))
    [solution] = estimator.solutions_
    support = solution.support.astype(np.int32)
    return SupportVectors(
        numbers=support,
        class_counts=np.array([len(support)], np.int32),
        coefficients=solution.alpha[None, support],
        rows=np.zeros((0, 0)) if estimator.kernel == "precomputed" else X[support],
    )


def adopt(estimator: CertifiedEstimator, fit: Fit, X: Matrix, y: Any, sample_weight: Any) -> None:
    """Give an estimator its fitted attributes."""
    estimator._adopt(fit, X, y, sample_weight)  # noqa: SLF001 (this module's own class)


def coefficient_factors_of(estimator: CertifiedEstimator) -> Array:
    """Return what scikit-learn's layout multiplies each solution's scores by."""
    return estimator._coefficient_factors()  # noqa: SLF001 (this module's own class)


def training_of(estimator: CertifiedEstimator) -> Training:
    """Return what a fitted estimator remembers of its training."""
    return estimator._training  # noqa: SLF001 (this module's own class)


def set_training(estimator: CertifiedEstimator, training: Training) -> None:
    """Replace that, as when an estimator is read from a file."""
    estimator._set_training(training)  # noqa: SLF001 (this module's own class)
