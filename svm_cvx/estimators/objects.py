"""Samples that are not rows of numbers, such as strings or graphs, under a kernel function.

The solvers see only the matrix of its values, as they would a precomputed kernel.
"""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Matrix, is_lazy
from svm_cvx.errors import InvalidProblemError


def compares_objects(estimator: Any, X: Any) -> bool:
    """Say whether the estimator has a kernel function, and X holds anything but numbers."""
    if not callable(estimator.kernel) or sp.issparse(X) or is_lazy(X):
        return False
    try:
        numbers = np.asarray(X, dtype=float)
    except (TypeError, ValueError):
        return True
    # Strings of digits, such as "0110", convert as well.
    return numbers.ndim == 1 and np.asarray(X).dtype.kind not in "biuf"


def as_precomputed(estimator: Any, samples: Any) -> tuple[Any, Matrix]:
    """Return a copy of the estimator that takes the kernel's values, and those values."""
    stand_in = copy.copy(estimator)
    stand_in.kernel = "precomputed"
    return stand_in, kernel_values(estimator.kernel, samples, samples)


def kernel_values(kernel: Any, samples: Any, training_samples: Any) -> Matrix:
    """Return a row of values for each sample, with a column for each training sample."""
    values = kernel(samples, training_samples)
    shape = (len(samples), len(training_samples))
    if np.shape(values) != shape:
        raise InvalidProblemError(
            f"The kernel function must return a matrix of shape {shape}, not {np.shape(values)}."
        )
    return inputs.as_matrix(values)
