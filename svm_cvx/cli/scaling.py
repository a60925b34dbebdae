"""What --standardize does, in memory and on Dask."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Matrix, is_lazy

_CONSTANT = 1e-14  # a deviation below this share of the mean is only its rounding


def fit_scaler(X: Matrix) -> Any:
    """Return a StandardScaler for X. Sparse data is scaled but not centred, so it stays sparse."""
    from sklearn.preprocessing import StandardScaler

    if not is_lazy(X):
        return StandardScaler(with_mean=not sp.issparse(X)).fit(inputs.as_matrix(X))
    from svm_cvx.data.dask_graphs import means_and_variances

    scaler = StandardScaler().fit(np.zeros((1, X.shape[1])))
    scaler.mean_, scaler.var_ = means_and_variances(X)
    constant = np.sqrt(scaler.var_) <= _CONSTANT * np.abs(scaler.mean_)
    scaler.scale_ = np.where(constant, 1, np.sqrt(scaler.var_))
    scaler.n_samples_seen_ = X.shape[0]
    return scaler


def rescale(scaler: Any, X: Matrix) -> Matrix:
    """Apply a scaler, if there is one."""
    if scaler is None:
        return X
    if is_lazy(X):
        mean = scaler.mean_ if scaler.with_mean else 0.0
        scale = scaler.scale_ if scaler.with_std else 1.0
        return X.map_blocks(lambda block: (block - mean) / scale)
    return scaler.transform(X.toarray() if sp.issparse(X) and scaler.with_mean else X)
