"""Which binary problems a classifier has, and their support vectors in scikit-learn's layout.

A `classifier` here is anything with the parameters and fitted attributes of a `CertifiedSVC`.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.pipeline.solution import Solution


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The solved problems, each with its row numbers, or None for all."""

    classes: Array | None = None
    class_weight: Array | None = None
    rows: list[Array | None]
    solutions: list[Solution]


@dataclass(frozen=True, kw_only=True)
class SupportVectors:
    """`support_`, `n_support_`, `dual_coef_` and `support_vectors_`, as in SVC."""

    numbers: Array
    class_counts: Array
    coefficients: Array
    rows: Matrix


def sides_of(multiclass: str, classes: Array) -> list[tuple[int | None, int]]:
    """Return each problem's negative class (None for the rest) and positive class, by position."""
    if len(classes) > 2 and multiclass == "ovr":
        return [(None, k) for k in range(len(classes))]
    return list(combinations(range(len(classes)), 2))


def orientation_of(classifier: Any) -> float:
    """SVC counts the earlier class of a pair as positive, except with just two classes."""
    return -1.0 if len(classifier.classes_) > 2 and classifier.multiclass == "ovo" else 1.0


def score_factor(solution: Solution) -> float:
    """NuSVC divides each problem's scores by its rho, which is positive near any optimum."""
    return 1 / solution.rho if solution.rho and solution.rho > 0 else 1.0


def support_vectors(classifier: Any, rows: list[Array | None], X: Matrix, y: Any) -> SupportVectors:
    """Gather the support vectors of all the solutions, given the rows of each."""
    classes = classifier.classes_
    labels = np.searchsorted(classes, y)
    sides = sides_of(classifier.multiclass, classes)
    against_the_rest = sides[0][0] is None
    coefficients = np.zeros((len(classes) if against_the_rest else len(classes) - 1, X.shape[0]))
    for (negative, positive), own_rows, solution in zip(
        sides, rows, classifier.solutions_, strict=True
    ):
        index = solution.support if own_rows is None else own_rows[solution.support]
        is_positive = labels[index] == positive
        # In a pair, a row's coefficient stands at its opponent's place among the other classes.
        slots = positive if negative is None else np.where(is_positive, negative, positive - 1)
        signs = orientation_of(classifier) * np.where(is_positive, 1.0, -1.0)
        coefficients[slots, index] = (
            signs * score_factor(solution) * solution.alpha[solution.support]
        )

    support = np.flatnonzero(coefficients.any(axis=0))
    by_class = support[np.argsort(labels[support], kind="stable")].astype(np.int32)
    return SupportVectors(
        numbers=by_class,
        class_counts=np.bincount(labels[support], minlength=len(classes)).astype(np.int32),
        coefficients=coefficients[:, by_class],
        rows=np.zeros((0, 0)) if classifier.kernel == "precomputed" else X[by_class],
    )


def no_support_vectors(columns: int, *, classes: int) -> SupportVectors:
    """Return the layout of one problem with no support vector listed."""
    return SupportVectors(
        numbers=np.zeros(0, np.int32),
        class_counts=np.zeros(classes, np.int32),
        coefficients=np.zeros((1, 0)),
        rows=np.zeros((0, columns)),
    )
