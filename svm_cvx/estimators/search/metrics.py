"""scikit-learn's scorers, applied to one fold's test rows or to the predictions of many folds."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import metrics
from sklearn.metrics import accuracy_score, get_scorer, get_scorer_names, make_scorer, r2_score
from sklearn.utils import Tags, TargetTags

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError

_METHODS = ("predict", "decision_function", "predict_proba")

SINGLE = "score"  # the name of a metric that is given alone, as in GridSearchCV

# scikit-learn's scorers of these names take the label 1 as positive, and refuse any other labels.
_OF_THE_POSITIVE_CLASS: dict[str, tuple[Any, dict[str, Any]]] = {
    "f1": (metrics.f1_score, {}),
    "precision": (metrics.precision_score, {}),
    "recall": (metrics.recall_score, {}),
    "jaccard": (metrics.jaccard_score, {}),
    "average_precision": (
        metrics.average_precision_score,
        {"response_method": ("decision_function", "predict_proba")},
    ),
    "neg_brier_score": (
        metrics.brier_score_loss,
        {"response_method": "predict_proba", "greater_is_better": False},
    ),
    "d2_brier_score": (metrics.d2_brier_score, {"response_method": "predict_proba"}),
}


class NeedsModelError(AttributeError):
    """A scorer asked for more than predictions of the held-out rows."""


@dataclass(frozen=True, kw_only=True)
class Responses:
    """What one fold's model says of its test rows, by the name of the method."""

    by_method: dict[str, Array]
    class_count: int


def responses_of(model: Any, X: Any) -> Responses:
    """Ask a fitted estimator everything that a metric could want."""
    by_method = {name: getattr(model, name)(X) for name in _METHODS if hasattr(model, name)}
    classes = getattr(model, "classes_", None)
    return Responses(by_method=by_method, class_count=0 if classes is None else len(classes))


class HeldOutModel:
    """Answers for the rows X alone, each by the model that was fitted without it."""

    def __init__(self, folds: Sequence[Responses], X: Any, classes: Array | None) -> None:
        self._X = X
        self.classes_ = classes
        # Scores have a column for each class, so they cannot be joined if a fold lacks one.
        all_alike = classes is None or all(fold.class_count == len(classes) for fold in folds)
        for name in folds[0].by_method if all_alike else ["predict"]:
            joined = np.concatenate([fold.by_method[name] for fold in folds])
            setattr(self, name, self._method(name, joined))

    def _method(self, name: str, responses: Array) -> Callable[[Any], Array]:
        def respond(X: Any) -> Array:
            if not _same_rows(X, self._X):
                raise NeedsModelError(name)
            return responses

        respond.__name__ = name  # by which scikit-learn tells scores from probabilities
        return respond

    def __getattr__(self, name: str) -> Any:
        raise NeedsModelError(name)

    def score(self, X: Any, y: Array, sample_weight: Array | None = None) -> float:
        """Return the accuracy or R², as the estimators do."""
        metric = r2_score if self.classes_ is None else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        kind = "regressor" if self.classes_ is None else "classifier"
        return Tags(estimator_type=kind, target_tags=TargetTags(required=True))


def _same_rows(given: Any, held_out: Any) -> bool:
    """A scorer may copy or convert the rows before it asks about them."""
    if given is held_out:
        return True
    if not (sp.issparse(given) or sp.issparse(held_out)):  # a Pipeline's may hold text or NaN
        import pandas as pd

        tables = (
            pd.DataFrame(np.asarray(rows, object), dtype=object) for rows in (given, held_out)
        )
        return bool(pd.DataFrame.equals(*tables))
    first = inputs.as_matrix(given)
    second = inputs.as_matrix(held_out)
    return first.shape == second.shape and not (first != second).sum()


class Metrics:
    """One scorer, or several by name. None stands for the accuracy, or in regression for R²."""

    def __init__(self, scoring: Any, *, weighted: bool, classes: Array | None) -> None:
        self.classes = classes
        has_classes = classes is not None
        if scoring is None and not has_classes:
            scoring = "r2"
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        self.are_named = isinstance(scoring, Mapping)
        given = dict(scoring) if self.are_named else {SINGLE: scoring}
        if not given or not all(isinstance(name, str) for name in given):
            raise InvalidProblemError("Several metrics must be a list of names, or a dict by name.")
        self._are_names = all(isinstance(metric, str | None) for metric in given.values())
        self.are_built_in = scoring is None or isinstance(scoring, str)
        self.is_accuracy = has_classes and not self.are_named and scoring in (None, "accuracy")
        self.scorers = {name: _scorer(metric, classes) for name, metric in given.items()}
        self._weighted = {name for name, s in self.scorers.items() if weighted and takes_weights(s)}
        if weighted and (unweighted := self.scorers.keys() - self._weighted):
            warnings.warn(
                f"The scorer {self.scorers[min(unweighted)]!r} takes no sample_weight, so the "
                "weights count in training but not in its scores.",
                stacklevel=3,
            )

    @cached_property
    def need_only_predictions(self) -> bool:
        """Whether all are named, and none asks a model for scores or probabilities."""
        if not self._are_names:
            return False
        y = np.array([1.0, 2.0]) if self.classes is None else self.classes
        model = self._model_of(y)
        try:
            for scorer in self.scorers.values():
                scorer(model, None, y)
        except (AttributeError, ValueError):
            return False
        return True

    def of_predictions(
        self, predictions: Array, y: Array, weights: Array
    ) -> tuple[list[float], Responses | None]:
        """Do as `of_fold` does for pooled folds, given all that the metrics need."""
        if not self.is_accuracy:
            return self.of_fold(self._model_of(predictions), None, y, weights, pooled=True)
        # A scorer takes longer than a small fit.
        return [float(weights @ (predictions == y) / weights.sum())], self._responses(predictions)

    def of_fold(
        self, model: Any, X: Any, y: Array, weights: Array, *, pooled: bool
    ) -> tuple[list[float], Responses | None]:
        """Return each metric's score and, if the folds will be `pooled`, the model's responses.

        Such a fold is too small for some metrics, which then score NaN on it.
        """
        if not pooled:
            return [self._score(name, model, X, y, weights) for name in self.scorers], None
        scores = dict.fromkeys(self.scorers, math.nan)
        for name in scores:
            with warnings.catch_warnings(action="ignore"), suppress(InvalidProblemError):
                scores[name] = self._score(name, model, X, y, weights)
        return list(scores.values()), responses_of(model, X)

    def pooled(
        self, folds: Sequence[Responses], by_fold: Array, X: Any, y: Array, weights: Array
    ) -> list[float]:
        """Score all held-out rows together. `by_fold` has each fold's own scores in a row.

        A scorer that reads the model itself, such as its size, gets the mean of those.
        """
        model = HeldOutModel(folds, X, self.classes)
        scores = dict(zip(self.scorers, np.mean(by_fold, axis=0), strict=True))
        for name in scores:
            with suppress(NeedsModelError):
                scores[name] = self._score(name, model, X, y, weights)
        return list(scores.values())

    def _responses(self, predictions: Array) -> Responses:
        count = 0 if self.classes is None else len(self.classes)
        return Responses(by_method={"predict": predictions}, class_count=count)

    def _model_of(self, predictions: Array) -> HeldOutModel:
        return HeldOutModel([self._responses(predictions)], None, self.classes)

    def _score(self, name: str, model: Any, X: Any, y: Array, weights: Array) -> float:
        scorer = self.scorers[name]
        weighing = {"sample_weight": weights} if name in self._weighted else {}
        try:
            return float(scorer(model, X, y, **weighing))
        except NeedsModelError:
            raise
        except (ValueError, AttributeError, TypeError) as error:
            raise InvalidProblemError(f"{scorer!r} cannot score this model: {error}") from error


def _scorer(metric: Any, classes: Array | None) -> Any:
    if callable(metric):
        return metric
    if classes is not None and len(classes) == 2 and str(metric) in _OF_THE_POSITIVE_CLASS:
        function, options = _OF_THE_POSITIVE_CLASS[metric]
        return make_scorer(function, pos_label=classes.tolist()[-1], **options)
    if metric is None or (isinstance(metric, str) and metric in get_scorer_names()):
        return get_scorer(metric or "accuracy")
    raise InvalidProblemError(
        f"Unknown scoring {metric!r}. Use a scorer or its name in scikit-learn, such as accuracy, "
        "balanced_accuracy, f1_macro, roc_auc or, for regression, r2 and "
        "neg_mean_absolute_error."
    )


def takes_weights(scorer: Any) -> bool:
    """Say whether a scorer has the argument sample_weight, as `GridSearchCV` finds that out."""
    # One from `make_scorer` wraps a metric. No public name tells of that one in scikit-learn 1.8.
    if accepts := getattr(scorer, "_accept_sample_weight", None):
        return bool(accepts())
    return "sample_weight" in inspect.signature(scorer).parameters
