"""The content of a model file: an estimator's entry, and the steps before it."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.archive import VERSION
from svm_cvx.files.schema.estimators import build_estimator, describe_estimator, without_rows
from svm_cvx.files.schema.migration import content_of_file
from svm_cvx.files.schema.pooling import Entry
from svm_cvx.files.steps import Steps, imputer_with

_SCALER_PARAMETERS = ("copy", "with_mean", "with_std")


def describe_model(steps: Steps) -> Entry:
    """Return the content."""
    content = without_rows(describe_estimator(steps.estimator))
    fit = content["fit"]
    if fit["samples"] is not None or "function" in (fit["kernel"] or ()):
        raise InvalidProblemError("it was fitted with a callable kernel, and a file holds no code.")
    parameters = content["parameters"]
    if isinstance(parameters.get("class_weight"), dict):  # JSON would turn the labels into text
        parameters["class_weight"] = list(parameters["class_weight"].items())
    for solution in fit["solutions"]:
        for attempt in solution["attempts"]:
            attempt["extras"] = {}  # a registered solver's, which may be any objects
    imputer = steps.imputer
    return content | {
        "steps": steps.names,
        "imputer": imputer and {"means": imputer.statistics_, "feature_names": _names_of(imputer)},
        "scaler": steps.scaler and _describe_scaler(steps.scaler),
    }


def build_model(content: Entry) -> Any:
    """Return the estimator, or the Pipeline that ends in it, from a file of any version."""
    if content["version"] < VERSION:
        content = content_of_file(content)
    parameters = dict(content["parameters"])
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    estimator = build_estimator(content | {"parameters": parameters})
    columns = estimator.n_features_in_
    steps: list[Any] = []
    if entry := content["imputer"]:
        steps.append(_named(imputer_with(_by_column(entry, "means", columns)), entry, columns))
    if entry := content["scaler"]:
        steps.append(_named(_build_scaler(entry, columns), entry, columns))
    if not content["steps"] and not steps:
        return estimator
    return Pipeline(list(zip(content["steps"], [*steps, estimator], strict=True)))


def _describe_scaler(scaler: StandardScaler) -> Entry:
    return {
        "parameters": {name: getattr(scaler, name) for name in _SCALER_PARAMETERS},
        "mean": scaler.mean_,
        "var": scaler.var_,
        "scale": scaler.scale_,
        "n_samples_seen": scaler.n_samples_seen_,
        "feature_names": _names_of(scaler),
    }


def _build_scaler(entry: Entry, columns: int) -> StandardScaler:
    scaler = StandardScaler(
        **{name: bool(entry["parameters"][name]) for name in _SCALER_PARAMETERS}
    )
    scaler.mean_ = scaler.var_ = scaler.scale_ = None
    if scaler.with_mean or scaler.with_std:
        scaler.mean_ = _by_column(entry, "mean", columns)
    if scaler.with_std:
        scaler.var_ = _by_column(entry, "var", columns)
        scaler.scale_ = _by_column(entry, "scale", columns)
        if (scaler.var_ < 0).any() or (scaler.scale_ <= 0).any():
            raise ValueError("a scale of its scaler is not positive")
    scaler.n_samples_seen_ = entry["n_samples_seen"]
    return scaler


def _by_column(entry: Entry, key: str, columns: int) -> Array:
    values = np.asarray(entry[key], float)
    if values.shape != (columns,) or not np.isfinite(values).all():
        raise ValueError(f"its {key!r} is not a finite number for each of {columns:,} features")
    return values


def _names_of(step: Any) -> list[str] | None:
    names = getattr(step, "feature_names_in_", None)
    return None if names is None else list(names)


def _named(step: Any, entry: Entry, columns: int) -> Any:
    step.n_features_in_ = columns
    if names := entry["feature_names"]:
        if len(names) != columns:
            raise ValueError(f"it names {len(names):,} of its {columns:,} features")
        step.feature_names_in_ = np.array(names, dtype=object)
    return step
