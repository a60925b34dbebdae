"""scikit-learn's scorers, applied to a fold's test rows."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from sklearn.metrics import get_scorer, get_scorer_names

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError

SINGLE = "score"  # the name of a metric that is given alone, as in GridSearchCV


class Metrics:
    """One scorer, or several by name. None stands for the accuracy, or in regression for R²."""

    def __init__(self, scoring: Any, *, weighted: bool, has_classes: bool) -> None:
        if scoring is None and not has_classes:
            scoring = "r2"
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        self.are_named = isinstance(scoring, Mapping)
        given = dict(scoring) if self.are_named else {SINGLE: scoring}
        if not given or not all(isinstance(name, str) for name in given):
            raise InvalidProblemError("Several metrics must be a list of names, or a dict by name.")
        self.is_accuracy = has_classes and not self.are_named and scoring in (None, "accuracy")
        self.scorers = {name: _scorer(metric) for name, metric in given.items()}
        self._weighted = {
            name for name, s in self.scorers.items() if weighted and _takes_weights(s)
        }
        if weighted and (unweighted := self.scorers.keys() - self._weighted):
            warnings.warn(
                f"The scorer {self.scorers[min(unweighted)]!r} takes no sample_weight, so the "
                "weights count in training but not in its scores.",
                stacklevel=3,
            )

    def of(self, classifier: Any, X: Any, y: Array, weights: Array | None) -> list[float]:
        """Return each metric's score."""
        scores = []
        for name, scorer in self.scorers.items():
            weighted = name in self._weighted and weights is not None
            try:
                score = scorer(classifier, X, y, **({"sample_weight": weights} if weighted else {}))
                scores.append(float(score))
            except (ValueError, AttributeError, TypeError) as error:
                raise InvalidProblemError(f"{scorer!r} cannot score this model: {error}") from error
        return scores


def _scorer(metric: Any) -> Any:
    if callable(metric):
        return metric
    if metric is None or (isinstance(metric, str) and metric in get_scorer_names()):
        return get_scorer(metric or "accuracy")
    raise InvalidProblemError(
        f"Unknown scoring {metric!r}. Use a scorer or its name in scikit-learn, such as accuracy, "
        "balanced_accuracy, f1_macro, roc_auc or, for regression, r2 and "
        "neg_mean_absolute_error."
    )


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "get_metadata_routing"):  # one from `make_scorer`, which wraps a metric
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in inspect.signature(scorer).parameters
