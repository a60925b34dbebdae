"""scikit-learn's scorers, applied to a fold's test rows."""

import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.tuning.held_out import HeldOutModel, NeedsModelError, Responses, responses_of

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
        self.is_accuracy = has_classes and not self.are_named and scoring in (None, "accuracy")
        self.scorers = {name: _scorer(metric, classes) for name, metric in given.items()}
        self._weighted = {name for name, s in self.scorers.items() if weighted and takes_weights(s)}
        if weighted and (unweighted := self.scorers.keys() - self._weighted):
            warnings.warn(
                f"The scorer {self.scorers[min(unweighted)]!r} takes no sample_weight, so the "
                "weights count in training but not in its scores.",
                stacklevel=3,
            )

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
    """Say whether a scorer has the argument sample_weight."""
    if hasattr(scorer, "get_metadata_routing"):  # one from `make_scorer`, which wraps a metric
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in inspect.signature(scorer).parameters
