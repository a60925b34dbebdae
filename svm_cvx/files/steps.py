"""The steps of a model that can be saved or exported: an imputer, a scaler and an estimator."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.base import CertifiedEstimator

if TYPE_CHECKING:  # importing it takes a tenth of the time of a short `svm-cvx predict`
    from sklearn.impute import SimpleImputer


@dataclass(frozen=True, kw_only=True)
class Steps:
    """A fitted model, taken apart."""

    imputer: "SimpleImputer | None"
    scaler: StandardScaler | None
    estimator: Any
    names: list[str] | None  # of a Pipeline's steps

    def scaling(self) -> tuple[Array, Array]:
        """Return what is subtracted from each feature, and what it is then divided by."""
        width = self.estimator.n_features_in_
        scaler = self.scaler
        means = scaler.mean_ if scaler and scaler.with_mean else np.zeros(width)
        scales = scaler.scale_ if scaler and scaler.with_std else np.ones(width)
        return np.asarray(means, float), np.asarray(scales, float)


def steps_of(model: Any, caller: str) -> Steps:
    """Take a model apart, or say what `caller` needs."""
    is_pipeline = isinstance(model, Pipeline)
    *earlier, estimator = [step for _, step in model.steps] if is_pipeline else [model]
    imputer = earlier.pop(0) if earlier and fills_with_means(earlier[0]) else None
    scaler = earlier.pop(0) if earlier and type(earlier[0]) is StandardScaler else None
    if earlier or not isinstance(estimator, CertifiedEstimator):
        raise InvalidProblemError(
            f"{caller} takes a CertifiedSVC or another of our five estimators, alone or after a "
            "StandardScaler. A SimpleImputer that fills each column with its mean may come first."
        )
    if not hasattr(estimator, "solutions_"):
        raise InvalidProblemError(f"The model is not fitted. Call fit before {caller}.")
    names = [name for name, _ in model.steps] if is_pipeline else None
    return Steps(imputer=imputer, scaler=scaler, estimator=estimator, names=names)


def fills_with_means(step: Any) -> bool:
    """Say whether a step puts each column's mean in the place of NaN, and keeps the columns."""
    if not hasattr(step, "strategy"):
        return False
    from sklearn.impute import SimpleImputer

    if type(step) is not SimpleImputer or step.strategy != "mean" or step.add_indicator:
        return False
    marks_by_nan = isinstance(step.missing_values, float) and np.isnan(step.missing_values)
    return marks_by_nan and bool(np.isfinite(getattr(step, "statistics_", 0.0)).all())


def imputer_with(means: Array) -> "SimpleImputer":
    """Return a fitted imputer that fills in these values."""
    from sklearn.impute import SimpleImputer

    return SimpleImputer().fit([means])
