"""The predictions of many folds, joined so that a scorer takes them for those of one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, TargetTags

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array

_METHODS = ("predict", "decision_function", "predict_proba")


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
    return Responses(by_method=by_method, class_count=len(getattr(model, "classes_", ())))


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
