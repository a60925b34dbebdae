"""From a fitted estimator to its `Expansion`."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import UnsupportedError
from svm_cvx.estimators.base import coefficient_factors_of
from svm_cvx.estimators.kind import problem_name_of
from svm_cvx.exchange.expansion import Expansion
from svm_cvx.pipeline.solution import record_of

_KINDS = {
    "SVCProblem": "c_svc",
    # Once fitted, the two predict alike, and LIBSVM's Python package crashes on a nu_svc of more
    # than two classes.
    "NuSVCProblem": "c_svc",
    "OneClassProblem": "one_class",
    "SVRProblem": "epsilon_svr",
    "NuSVRProblem": "nu_svr",
}
_CHECKED_VECTORS = 200  # at which the exported scores are compared with the model's own
_SAME_SCORE = 1e-3  # of the largest score; a gap of 1e-6 fixes the scores no more closely


def expansion_of(estimator: Any) -> Expansion:
    """Return the model that predicts as the estimator does."""
    if callable(estimator.kernel):
        raise UnsupportedError("The model's kernel is a Python function, which no format can hold.")
    classes = getattr(estimator, "classes_", None)
    by_pairs = classes is not None and (len(classes) == 2 or estimator.multiclass == "ovo")
    if estimator.kernel == "linear":
        vectors, coefficients, counts = _hyperplanes(estimator, by_pairs)
    else:
        vectors, coefficients, counts = _support_vectors(estimator)
    expansion = Expansion(
        kind=_KINDS[problem_name_of(estimator)],
        kernel=estimator.kernel,
        parameters=_kernel_parameters(estimator),
        vectors=vectors,
        coefficients=coefficients,
        intercepts=estimator.intercept_,
        classes=classes,
        class_counts=counts if by_pairs else None,
    )
    if estimator.kernel not in ("linear", "precomputed"):
        _require_same_scores(estimator, expansion)
    return _positive_class_first(expansion) if by_pairs and len(counts) == 2 else expansion


def _hyperplanes(estimator: Any, by_pairs: bool) -> tuple[Matrix, Array, Array]:
    """Let each w stand as one vector. With L1 or constraints, w is no sum of training rows."""
    w = estimator.coef_
    if not by_pairs:
        return w, np.eye(len(w)), np.array([len(w)])
    classes = len(estimator.classes_)
    coefficients = np.zeros((classes - 1, len(w)))
    for number, (_, later) in enumerate(combinations(range(classes), 2)):
        coefficients[later - 1, number] = 1  # it counts as a vector of the earlier class
    return w, coefficients, np.arange(classes)[::-1]


def _support_vectors(estimator: Any) -> tuple[Matrix, Array, Array]:
    support = estimator.support_
    width = estimator.n_features_in_
    if not len(support):  # the model is a constant, but a format needs one vector
        counts = estimator.n_support_.copy()
        counts[0] = 1
        return np.eye(1, width), np.zeros((len(estimator.dual_coef_), 1)), counts
    vectors = estimator.support_vectors_
    if estimator.kernel == "precomputed":
        vectors = sp.eye_array(width, format="csr")[support]
    return vectors, estimator.dual_coef_, estimator.n_support_


def _kernel_parameters(estimator: Any) -> dict[str, float]:
    predictor = record_of(estimator.solutions_[0]).predictor
    kernel = predictor.monomials.kernel if predictor.monomials else predictor.kernel
    names = [name for name in ("degree", "gamma", "coef0") if hasattr(kernel, name)]
    return {name: getattr(kernel, name) for name in names}


def _positive_class_first(expansion: Expansion) -> Expansion:
    """Reverse two classes, since our score is positive for the later one."""
    assert expansion.classes is not None
    assert expansion.class_counts is not None
    order = np.roll(np.arange(expansion.vectors.shape[0]), -expansion.class_counts[0])
    return replace(
        expansion,
        vectors=expansion.vectors[order],
        coefficients=expansion.coefficients[:, order],
        classes=expansion.classes[::-1],
        class_counts=expansion.class_counts[::-1],
    )


def _require_same_scores(estimator: Any, expansion: Expansion) -> None:
    """The support vectors leave out a solver's traces of alpha, on which the scores may rest."""
    step = 1 + expansion.vectors.shape[0] // _CHECKED_VECTORS
    X = expansion.vectors[::step]
    own = np.column_stack([solution.decision_function(X) for solution in estimator.solutions_])
    own *= coefficient_factors_of(estimator)
    size = max(np.abs(own).max(), np.abs(expansion.intercepts).max())
    error = np.abs(expansion.scores(X) - own).max()
    if not error <= _SAME_SCORE * size:
        raise UnsupportedError(
            f"As a sum over its support vectors, the model's scores would be off by {error:.1g}. "
            "Standardise the features, or lower tol, and fit it again."
        )
