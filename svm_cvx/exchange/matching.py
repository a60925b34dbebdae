"""Finding a LIBSVM model's support vectors among the training rows. Its file has no row numbers."""

from collections import defaultdict
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.exchange.libsvm_reading import LibsvmModel

_DIGITS = 8  # that svm-train keeps of a feature


def support_rows(model: LibsvmModel, X: Matrix, y: Array) -> Array:
    """Return the row of each support vector."""
    expansion = model.expansion
    vectors = expansion.vectors
    if expansion.kernel == "precomputed":
        X = sp.eye_array(len(y), format="csr")  # each row as a vector would stand for it
    if expansion.classes is None:
        vector_labels = np.zeros(vectors.shape[0])
        row_labels = np.zeros(len(y))
    else:
        vector_labels = np.repeat(expansion.classes, np.asarray(expansion.class_counts))
        row_labels = y
    rows = _by_content(X, row_labels)
    support = np.zeros(vectors.shape[0], int)
    for content, members in _by_content(vectors, vector_labels).items():
        candidates = rows.get(content, [])
        if len(candidates) < len(members):
            raise InvalidProblemError(
                f"The support vector on line {model.lines[members[len(candidates)]]} of the model "
                "is not a row of the data. Give the file that svm-train read, after any svm-scale."
            )
        # Equal rows differ only in a regression's target. The optimum has its negative
        # coefficients on the lowest targets, and its positive ones on the highest.
        coefficients = expansion.coefficients[0]
        candidates.sort(key=y.__getitem__)
        members.sort(key=coefficients.__getitem__)
        negative = int((coefficients[members] < 0).sum())
        unused = len(candidates) - len(members)
        support[members] = candidates[:negative] + candidates[negative + unused :]
    return support


def _by_content(X: Matrix, labels: Array) -> dict[Any, list[int]]:
    """Group the rows by their label and their features, as a model file would print them."""
    values, places = np.unique(X.data, return_inverse=True)
    rounded = np.array([float(f"{value:.{_DIGITS}g}") for value in values.tolist()])[places]
    indices = X.indices.astype(np.int64)
    groups = defaultdict(list)
    for row, label in enumerate(labels.tolist()):
        entries = np.arange(X.indptr[row], X.indptr[row + 1])
        entries = entries[rounded[entries] != 0]
        groups[label, indices[entries].tobytes(), rounded[entries].tobytes()].append(row)
    return groups
