"""Which binary problems a classifier has, and their support vectors in scikit-learn's layout."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from svm_cvx.core.solution import Solution
from svm_cvx.data.arrays import Array

Rows = list[Array | None]  # each problem's row numbers, or None for all

REST_AND_ONE = np.array([False, True])  # the labels of a problem of one class against the rest


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The solved problems."""

    classes: Array | None = None
    class_weight: Array | None = None
    rows: Rows
    solutions: list[Solution]


@dataclass(frozen=True, kw_only=True)
class SupportVectors:
    """`support_`, `n_support_` and `dual_coef_`, as in SVC."""

    numbers: Array
    class_counts: Array
    coefficients: Array


def sides_of(multiclass: str, classes: Array) -> list[tuple[int | None, int]]:
    """Return each problem's negative class (None for the rest) and positive class, by position."""
    if len(classes) > 2 and multiclass == "ovr":
        return [(None, k) for k in range(len(classes))]
    return list(combinations(range(len(classes)), 2))


def sides_in(rows: Rows, classes: Array) -> list[tuple[int | None, int]]:
    """Return the same for a fit. Only against the rest do several problems have all the rows."""
    return sides_of("ovr" if rows[0] is None else "ovo", classes)


def used_rows(alpha: Array, index: Array | None) -> Array:
    """Return the numbers of the training rows that a kernel model on the rows `index` refers to."""
    used = np.flatnonzero(alpha)
    return used if index is None else index[used]


def orientation_of(rows: Rows) -> float:
    """SVC counts the earlier class of a pair as positive, except with just two classes."""
    return -1.0 if len(rows) > 1 and rows[0] is not None else 1.0


def score_factor(solution: Solution) -> float:
    """NuSVC divides each problem's scores by its rho, which is positive near any optimum."""
    return 1 / solution.rho if solution.rho and solution.rho > 0 else 1.0


def support_vectors(fit: Fit, labels: Array) -> SupportVectors:
    """Gather the support vectors of all the solutions, given the position of each row's class."""
    classes = fit.classes
    assert classes is not None
    sides = sides_in(fit.rows, classes)
    against_the_rest = sides[0][0] is None
    coefficients = np.zeros((len(classes) if against_the_rest else len(classes) - 1, len(labels)))
    for (negative, positive), own_rows, solution in zip(
        sides, fit.rows, fit.solutions, strict=True
    ):
        index = solution.support if own_rows is None else own_rows[solution.support]
        is_positive = labels[index] == positive
        # In a pair, a row's coefficient stands at its opponent's place among the other classes.
        slots = positive if negative is None else np.where(is_positive, negative, positive - 1)
        signs = orientation_of(fit.rows) * np.where(is_positive, 1.0, -1.0)
        coefficients[slots, index] = (
            signs * score_factor(solution) * solution.alpha[solution.support]
        )

    support = np.flatnonzero(coefficients.any(axis=0))
    by_class = support[np.argsort(labels[support], kind="stable")].astype(np.int32)
    return SupportVectors(
        numbers=by_class,
        class_counts=np.bincount(labels[support], minlength=len(classes)).astype(np.int32),
        coefficients=coefficients[:, by_class],
    )


def no_support_vectors(*, classes: int) -> SupportVectors:
    """Return the layout of one problem with no support vector listed."""
    return SupportVectors(
        numbers=np.zeros(0, np.int32),
        class_counts=np.zeros(classes, np.int32),
        coefficients=np.zeros((1, 0)),
    )
