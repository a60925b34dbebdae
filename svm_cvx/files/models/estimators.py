"""One of the five estimators as plain data, and back."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.core.solution import Result
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.estimators.base import CertifiedEstimator, Training, extent_of, restore, training_of
from svm_cvx.estimators.multiclass import Fit
from svm_cvx.files.models.pooling import Entry, pooled, pooled_vectors, unpooled, vectors_at
from svm_cvx.files.models.solutions import build_solution, describe_solution
from svm_cvx.files.tables.dataset import Encoding
from svm_cvx.models.table import MODELS, listing_of
from svm_cvx.pickling import public_class


def describe_estimator(estimator: CertifiedEstimator) -> Entry:
    """Return its entry, whose fit is None if it has none."""
    model = listing_of(estimator.__class__)  # type: ignore[arg-type]
    attributes = vars(estimator)
    names = inspect.signature(public_class(model.estimator)).parameters
    return {
        "model": model.in_files,
        "parameters": {name: attributes[name] for name in names if name in attributes},
        "fit": _describe_fit(estimator) if "_solved" in attributes else None,
    }


def build_estimator(entry: Entry) -> CertifiedEstimator:
    """Return the estimator of an entry. A parameter that came later has its default."""
    kind = {model.in_files: model.estimator for model in MODELS}[entry["model"]]
    estimator: CertifiedEstimator = public_class(kind)(**entry["parameters"])
    if entry["fit"] is not None:
        _build_fit(estimator, entry["fit"])
    return estimator


def without_rows(entry: Entry) -> Entry:
    """Return the entry of a fitted estimator, less any rows that its predictions do not need."""
    fit = entry["fit"]
    if fit["kernel"] is not None or fit["vectors"] is None:
        return entry
    return entry | {"fit": fit | {"vectors": None, "extent": extent_of(fit["vectors"]["rows"])}}


def describe_encoding(encoding: Encoding) -> Entry:
    """Return its entry. The features are pairs, since their order matters."""
    return vars(encoding) | {"features": list(encoding.features.items())}


def build_encoding(entry: Entry) -> Encoding:
    """Return the encoding of an entry. A key that came later has its default."""
    return replace(Encoding(**entry), features=dict(entry["features"]))


def checked_sigmoids(sigmoids: Any, classes: Array) -> Array:
    """Return a calibration's slopes and intercepts, if it has a pair for each score."""
    numbers = np.asarray(sigmoids, float)
    scores = 1 if len(classes) == 2 else len(classes)
    if numbers.shape != (2, scores) or not np.isfinite(numbers).all():
        raise ValueError("its calibration lacks a finite slope or intercept")
    return numbers


def _describe_fit(estimator: CertifiedEstimator) -> Entry:
    training = training_of(estimator)
    entries = list(map(describe_solution, estimator.solutions_))
    fit = pooled(entries, training.rows, getattr(estimator, "classes_", None), estimator.shape_fit_)
    weights = training.sample_weight
    names = getattr(estimator, "feature_names_in_", None)
    rows = getattr(estimator, "support_vectors_", None)
    vectors = None
    if training.lists_support and rows is not None and rows.shape[1] == fit["columns"]:
        vectors = pooled_vectors(entries, training.rows, estimator.support_, rows)
    return fit | {
        "class_weight": getattr(estimator, "class_weight_", None),
        "sample_weight": None if weights is None else np.asarray(weights),
        "feature_names": None if names is None or fit["column_names"] else names.tolist(),
        "encoding": training.encoding and describe_encoding(training.encoding),
        "samples": training.objects,
        "lists_support": training.lists_support,
        "vectors": vectors,
        "extent": training.extent,
        "sigmoids": training.sigmoids,
    }


def _build_fit(estimator: CertifiedEstimator, entry: Entry) -> None:
    rows, entries = zip(*unpooled(entry), strict=True)
    fit = Fit(
        classes=entry["classes"],
        class_weight=entry["class_weight"],
        rows=list(rows),
        results=[Result(build_solution(own)) for own in entries],
    )
    if not all(np.isfinite(solution.b) for solution in fit.solutions):
        raise ValueError("an intercept is not finite")
    sigmoids = entry.get("sigmoids")
    training = Training(
        rows=fit.rows,
        sample_weight=entry["sample_weight"],
        encoding=entry["encoding"] and build_encoding(entry["encoding"]),
        objects=entry["samples"],
        lists_support=entry["lists_support"],
        extent=entry["extent"],
        sigmoids=None if sigmoids is None else checked_sigmoids(sigmoids, entry["classes"]),
    )
    shape = (len(entry["costs"]), entry["columns"])
    restore(estimator, fit, training, labels=entry["labels"], shape=shape)
    if (vectors := _support_vectors(entry, estimator.support_)) is not None:
        estimator.support_vectors_ = vectors
    names = entry["feature_names"] or entry["column_names"]
    if names and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, dtype=object)


def _support_vectors(entry: Entry, support: Array) -> Matrix | None:
    if entry["vectors"]:
        return vectors_at(entry["vectors"], support)
    if entry["kernel"]:  # a precomputed one, whose rows scikit-learn does not keep either
        return np.zeros((0, 0))
    return None if entry["lists_support"] else np.zeros((0, entry["columns"]))
