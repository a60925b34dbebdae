"""The steps before a command's estimator: filling missing cells, --standardize, and categories."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Matrix, is_lazy
from svm_cvx.files.models.steps import mean_imputer
from svm_cvx.files.tables.dataset import Dataset, encoding_of, means_of

_CONSTANT = 1e-14  # a deviation below this share of the mean is only its rounding


class NumericScaler(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Standardises all features but the `categories`, where a rare one would swamp the distances.

    Sparse rows are scaled but not centred, so that they stay sparse. Rows on Dask stay there.
    """

    def __init__(self, categories: Sequence[int] = ()) -> None:
        self.categories = categories

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Keep a plain StandardScaler, which leaves each category as it is, in `plain_`."""
        if is_lazy(X):
            scaler = _fitted_on_dask(X)
        else:
            scaler = StandardScaler(with_mean=not sp.issparse(X)).fit(inputs.as_matrix(X))
        categories = list(self.categories)
        scaler.mean_[categories] = 0
        scaler.var_[categories] = scaler.scale_[categories] = 1
        self.plain_ = scaler
        return self

    def transform(self, X: Matrix) -> Matrix:
        return rescale(self.plain_, X)


class SeenCategories(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Leaves out the `one_hot` features that no training row has.

    The file is encoded whole, but a fold must not know a category of its held-out rows alone.
    """

    def __init__(self, one_hot: Sequence[int] = ()) -> None:
        self.one_hot = one_hot

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Keep the positions of the other features in `columns_`."""
        unseen = np.intersect1d(self.one_hot, np.flatnonzero(arrays.column_maxima(X) == 0))
        self.columns_ = np.setdiff1d(np.arange(X.shape[1]), unseen)
        return self

    def transform(self, X: Matrix) -> Matrix:
        return X[:, self.columns_]


def steps_for(data: Dataset, *, standardize: bool, in_folds: bool = False) -> list[tuple[str, Any]]:
    """Return the steps, unfitted. `in_folds` is for a model that sees only some of the rows."""
    steps = []
    if means_of(data) is not None:
        steps.append(("simpleimputer", mean_imputer()))
    if standardize:
        steps.append(("standardscaler", NumericScaler(encoding_of(data).category_features())))
    if in_folds and (one_hot := encoding_of(data).one_hot_features()):
        steps.append(("seencategories", SeenCategories(one_hot)))
    return steps


def pipeline_for(estimator: Any, data: Dataset, *, standardize: bool, in_folds: bool) -> Pipeline:
    """Return those steps and the estimator."""
    last = (type(estimator).__name__.lower(), estimator)
    return Pipeline([*steps_for(data, standardize=standardize, in_folds=in_folds), last])


def prepared(data: Dataset, *, standardize: bool) -> Matrix:
    """Return X after those steps, fitted on all its rows."""
    X = data.X
    for _, step in steps_for(data, standardize=standardize):
        X = step.fit_transform(X)
    return X


def plain(pipeline: Pipeline) -> Any:
    """Return a pipeline that was fitted on all rows as `save_model` takes it."""
    steps = [
        (name, getattr(step, "plain_", step))
        for name, step in pipeline.steps
        if not isinstance(step, SeenCategories)  # which has then seen them all
    ]
    return Pipeline(steps) if len(steps) > 1 else pipeline[-1]


def rescale(scaler: Any, X: Matrix) -> Matrix:
    """Apply a fitted scaler, if there is one."""
    if scaler is None:
        return X
    if is_lazy(X):
        return X.map_blocks(
            lambda block: scaler.transform(block) if len(block) else block, dtype=float
        )
    keeps_zeros = not getattr(scaler, "with_mean", getattr(scaler, "with_centering", True))
    keeps_zeros = keeps_zeros or hasattr(scaler, "max_abs_")
    return scaler.transform(X.toarray() if sp.issparse(X) and not keeps_zeros else X)


def _fitted_on_dask(X: Matrix) -> StandardScaler:
    from svm_cvx.data.dask_graphs import means_and_variances

    scaler = StandardScaler().fit(np.zeros((1, X.shape[1])))
    scaler.mean_, scaler.var_ = means_and_variances(X)
    constant = np.sqrt(scaler.var_) <= _CONSTANT * np.abs(scaler.mean_)
    scaler.scale_ = np.where(constant, 1, np.sqrt(scaler.var_))
    scaler.n_samples_seen_ = X.shape[0]
    return scaler
