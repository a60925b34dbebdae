"""The rows that a command trains on: holding some out, and what a trivial model scores on them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from svm_cvx.cli.output import say
from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.search.metrics import takes_weights
from svm_cvx.files.tables.dataset import Dataset, encoding_of, weights_of


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Some rows, with their labels and any weights and groups."""

    X: Matrix
    y: Array
    weights: Array | None
    groups: Array | None

    def split(self, estimator: Any, share: float, seed: int) -> tuple[Self, Self]:
        """Return the rows to search and the rest: whole groups, or a share of each class."""
        from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

        share = inputs.as_number("--holdout", share, 0, 1)
        splitter = ShuffleSplit
        if self.groups is not None:
            splitter = GroupShuffleSplit
        elif is_classifier(estimator) and np.unique(self.y, return_counts=True)[1].min() > 1:
            splitter = StratifiedShuffleSplit
        try:
            [parts] = splitter(1, test_size=share, random_state=seed).split(
                self.X, self.y, self.groups
            )
        except ValueError as error:
            raise InvalidProblemError(f"--holdout cannot split these rows: {error}") from error
        searched, tested = map(np.sort, parts)
        # A precomputed kernel has a column for each training row.
        X = self.X[:, searched] if estimator.kernel == "precomputed" else self.X
        return self._part(X, searched), self._part(X, tested)

    def _part(self, X: Matrix, rows: Array) -> Self:
        return type(self)(
            X=X[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


def sample_of(data: Dataset) -> Sample:
    """Return all the rows of a training file."""
    group = encoding_of(data).group
    groups = None if group is None or data.ids is None else data.ids[group].factorize()[0]
    return Sample(X=data.X, y=np.asarray(data.y), weights=weights_of(data), groups=groups)


def baseline(search: Any, training: Sample, tested: Sample) -> float:
    """Return the search's metric for a model that predicts the commonest class, or the mean."""
    from sklearn.dummy import DummyClassifier, DummyRegressor

    trivial = DummyClassifier() if is_classifier(search) else DummyRegressor()
    trivial.fit(training.X, training.y, training.weights)
    return _score(search, trivial, tested)


def held_out(search: Any, training: Sample, tested: Sample) -> dict[str, Any]:
    """Score the search's best model, and the baseline, on rows that neither has seen."""
    return {
        "rows": len(tested.y),
        "score": _score(search, search.best_estimator_, tested),
        "baseline": baseline(search, training, tested),
    }


def _score(search: Any, model: Any, sample: Sample) -> float:
    """A metric may be undefined on these rows, as an AUC is for one class."""
    weights = {"sample_weight": sample.weights} if takes_weights(search.scorer_) else {}
    try:
        return float(search.scorer_(model, sample.X, sample.y, **weights))
    except ValueError as error:
        say(f"The metric is undefined on these {len(sample.y):,} rows: {error}", aside=True)
        return math.nan
