"""What is known of the training data when a file is read: the argument `like` of `read_data`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Dataset, Encoding, encoding_of, means_of


@dataclass(frozen=True, kw_only=True)
class Known:
    """All that a reader is told besides its options. By default it is told nothing."""

    encoding: Encoding | None = None
    width: int | None = None  # the number of features
    means: Array | None = None  # that fill missing cells
    classes: Array | None = None
    names: tuple[str, ...] = ()  # of the features, where nothing else of their file is known
    precomputed: bool = False  # whether the features are the values of a kernel
    is_training: bool = True  # whether this file is the training data, whose rows need labels


def known_from(like: Any) -> Known:
    """Return what a Dataset or a fitted model knows, for reading new rows."""
    if like is None:
        return Known()
    if isinstance(like, Dataset):
        encoding = encoding_of(like)
        return Known(
            encoding=encoding,
            width=like.X.shape[1],
            means=means_of(like),
            classes=np.unique(like.y) if encoding.text_label and like.y is not None else None,
            is_training=False,
        )
    from svm_cvx.estimators.base import CertifiedEstimator, training_of
    from svm_cvx.files.steps import fills_with_means, parts_of

    parts = parts_of(like)
    estimator = parts[-1]
    if not isinstance(estimator, CertifiedEstimator) or not hasattr(estimator, "solutions_"):
        raise InvalidProblemError("like must be a Dataset or a fitted CertifiedSVC, or its like.")
    encoding = training_of(estimator).encoding
    names = getattr(like, "feature_names_in_", None)
    if encoding is None and names is not None:
        encoding = Encoding(features=dict.fromkeys(names), columns=list(names), named=True)
    return Known(
        encoding=encoding,
        width=estimator.n_features_in_,
        means=parts[0].statistics_ if fills_with_means(parts[0]) else None,
        classes=getattr(estimator, "classes_", None),
        precomputed=estimator.kernel == "precomputed",
        is_training=False,
    )
