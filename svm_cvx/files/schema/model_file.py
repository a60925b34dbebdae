"""The content of a model file: an estimator's entry, and scikit-learn's steps around it."""

from typing import Any

import numpy as np
from sklearn import clone, preprocessing
from sklearn.pipeline import Pipeline

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.archive import VERSION
from svm_cvx.files.schema.estimators import (
    build_estimator,
    checked_sigmoids,
    describe_estimator,
    without_rows,
)
from svm_cvx.files.schema.migration import content_of_file
from svm_cvx.files.schema.pooling import Entry
from svm_cvx.files.steps import SCALERS, Steps, calibrated_by, step_names

_NOT_BY_COLUMN = ("n_samples_seen", "n_quantiles", "references")  # which some scalers also learn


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
    return content | {
        "steps": steps.names,
        "imputer": steps.imputer and _describe_imputer(steps.imputer),
        "scaler": steps.scaler and _describe_scaler(steps.scaler),
        "calibrator": steps.calibrator and _describe_calibrator(steps),
    }


def build_model(content: Entry) -> Any:
    """Return the estimator, with any steps around it, from a file of any version."""
    if content["version"] < VERSION:
        content = content_of_file(content)
    parameters = dict(content["parameters"])
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    estimator = build_estimator(content | {"parameters": parameters})
    columns = estimator.n_features_in_
    steps: list[Any] = []
    if entry := content["imputer"]:
        steps.append(_build_imputer(entry, columns))
    if entry := content["scaler"]:
        steps.append(_build_scaler(entry, columns))
    steps.append(estimator)
    if entry := content.get("calibrator"):
        inside = len(entry["steps"] or [estimator])
        steps[-inside:] = [_build_calibrator(entry, _joined(entry["steps"], steps[-inside:]))]
    return _joined(content["steps"], steps)


def _joined(names: list[str] | None, steps: list[Any]) -> Any:
    if names:
        return Pipeline(list(zip(names, steps, strict=True)))
    [only] = steps
    return only


def _describe_imputer(imputer: Any) -> Entry:
    return {"means": imputer.statistics_, "feature_names": _names_of(imputer)}


def _build_imputer(entry: Entry, columns: int) -> Any:
    from sklearn.impute import SimpleImputer

    return _named(SimpleImputer().fit([_by_column(entry, "means", columns)]), entry, columns)


def _describe_scaler(scaler: Any) -> Entry:
    kind = type(scaler).__name__
    learnt = [key for key in (*SCALERS[kind], *_NOT_BY_COLUMN) if hasattr(scaler, f"{key}_")]
    inner = getattr(scaler, "_scaler", None)  # by which a PowerTransformer standardises
    return {
        "kind": kind,
        "parameters": scaler.get_params(),
        **{key: getattr(scaler, f"{key}_") for key in learnt},
        "scaler": inner and _describe_scaler(inner),
        "feature_names": _names_of(scaler),
    }


def _build_scaler(entry: Entry, columns: int) -> Any:
    by_column = SCALERS[entry["kind"]]
    parameters = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["parameters"].items()}
    scaler = getattr(preprocessing, entry["kind"])(**parameters)
    for key in by_column:
        setattr(scaler, f"{key}_", None if entry[key] is None else _by_column(entry, key, columns))
    for key in entry.keys() & _NOT_BY_COLUMN:
        setattr(scaler, f"{key}_", entry[key])
    if entry["scaler"]:
        inner = _build_scaler(entry["scaler"], columns)
        vars(scaler)["_scaler"] = inner.set_output(transform="default")
    if entry.get("scale") is not None and (scaler.scale_ <= 0).any():
        raise ValueError("a scale of its scaler is not positive")
    if entry.get("var") is not None and (scaler.var_ < 0).any():
        raise ValueError("a variance of its scaler is negative")
    scaler.transform(np.ones((1, columns)))  # which fails if it lacks anything that it needs
    return _named(scaler, entry, columns)


def _describe_calibrator(steps: Steps) -> Entry:
    folds = steps.calibrator.cv
    return {
        "steps": step_names(calibrated_by(steps.calibrator)),
        "sigmoids": steps.sigmoids,
        "cv": folds if isinstance(folds, int) else None,
    }


def _build_calibrator(entry: Entry, model: Any) -> Any:
    """scikit-learn has no public way to set the sigmoids, so this takes its own two classes."""
    from sklearn.calibration import (
        CalibratedClassifierCV,
        _CalibratedClassifier,
        _SigmoidCalibration,
    )

    sigmoids = []
    for slope, intercept in checked_sigmoids(entry["sigmoids"], model.classes_).T:
        sigmoids.append(_SigmoidCalibration())
        vars(sigmoids[-1]).update(a_=slope, b_=intercept)
    calibrator = CalibratedClassifierCV(clone(model), cv=entry["cv"], ensemble=False)
    calibrated = _CalibratedClassifier(model, sigmoids, classes=model.classes_)
    calibrator.calibrated_classifiers_ = [calibrated]
    calibrator.classes_ = model.classes_
    return _named(calibrator, {"feature_names": _names_of(model)}, model.n_features_in_)


def _by_column(entry: Entry, key: str, columns: int) -> Array:
    values = np.asarray(entry[key], float)
    if values.shape[-1:] != (columns,) or not np.isfinite(values).all():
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
