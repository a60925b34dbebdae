"""What is known of the training data when a file is read: the argument `like` of `read_data`."""

from dataclasses import dataclass
from typing import Any

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Dataset, Encoding, encoding_of, means_of


@dataclass(frozen=True, kw_only=True)
class Known:
    """All that a reader is told besides its options. By default it is told nothing."""

    encoding: Encoding | None = None
    width: int | None = None  # the number of features
    means: Array | None = None  # that fill missing cells
    precomputed: bool = False  # whether the features are the values of a kernel
    is_training: bool = True  # whether this file is the training data, whose rows need labels


def known_from(like: Any) -> Known:
    """Return what a Dataset or a fitted model knows, for reading new rows."""
    if like is None:
        return Known()
    if isinstance(like, Dataset):
        width = like.X.shape[1]
        return Known(
            encoding=encoding_of(like), width=width, means=means_of(like), is_training=False
        )
    from svm_cvx.estimators.base import CertifiedEstimator, training_of
    from svm_cvx.files.steps import fills_with_means

    steps = [step for _, step in like.steps] if hasattr(like, "steps") else [like]
    estimator = steps[-1]
    if not isinstance(estimator, CertifiedEstimator) or not hasattr(estimator, "solutions_"):
        raise InvalidProblemError("like must be a Dataset or a fitted CertifiedSVC, or its like.")
    encoding = training_of(estimator).encoding
    names = getattr(like, "feature_names_in_", None)
    if encoding is None and names is not None:
        encoding = Encoding(features=dict.fromkeys(names), columns=list(names), named=True)
    return Known(
        encoding=encoding,
        width=estimator.n_features_in_,
        means=steps[0].statistics_ if fills_with_means(steps[0]) else None,
        precomputed=estimator.kernel == "precomputed",
        is_training=False,
    )
