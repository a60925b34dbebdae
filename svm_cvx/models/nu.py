"""`NuSVCProblem` and `OneClassProblem`: the two models whose margin rho is a variable."""

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svm_cvx.core.losses import Hinge
from svm_cvx.core.problem import Problem
from svm_cvx.core.program import NuClassification, OneClass, Program, Task
from svm_cvx.core.terms import Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix, RowVector, power_of_two_near
from svm_cvx.data.rows import TrainingData, TrainingRows, read_in_memory, read_rows
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels.gram import Gram
from svm_cvx.models.parts import checked_nu, features_of, gram_of, is_linear

_ROUNDING = 8 * EPS  # a nu this near to the largest that works is taken to mean that one
_SHOWN_DIGITS = 6  # of the largest nu, in an error
_MARGIN_SHARE = 1 / 64  # of the largest score that alpha could give; about the usual rho


@dataclass(frozen=True, eq=False, repr=False, init=False)
class NuSVCProblem(Problem):
    """A two-class support vector machine with nu in the place of C, as LIBSVM's nu-SVC is.

    With margins ``m_i = y_i (x_i . w + b)`` and costs ``c_i = sample weight * class weight``::

        minimise over w, b and rho
            1/2 |w|^2 - nu rho sum_i c_i + sum_i c_i max(0, rho - m_i)

    A solution's margins lie at rho. LIBSVM and `CertifiedNuSVC` divide the scores by it.

    Parameters
    ----------
    X, y, sample_weight, class_weight, kernel, gamma, degree, coef0
        As in `SVCProblem`, with X in memory.
    nu : float
        At most this share of the weight lies inside the margin, and at least this share belongs to
        support vectors. It is above 0, and at most twice the smaller class's share of the weight.
        Where the classes overlap, a small nu gives w = 0, for which `solve` raises an error.

    Attributes
    ----------
    classes, signs, costs : array
        As in `SVCProblem`.

    Examples
    --------
    >>> solution = svm_cvx.solve(svm_cvx.NuSVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1], nu=0.25))
    >>> solution.w.round(6), round(solution.rho, 6), round(solution.margin_width, 6)
    (array([1.]), 1.0, 2.0)
    """

    X: Matrix
    y: RowVector
    nu: float
    sample_weight: RowVector | None
    class_weight: Any
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float
    _data: TrainingData

    def __init__(
        self,
        X: Any,
        y: Any,
        nu: float = 0.5,
        *,
        sample_weight: Any = None,
        class_weight: Any = None,
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
    ) -> None:
        nu = checked_nu(nu, X)
        linear = is_linear(kernel)
        weights = {"sample_weight": sample_weight, "class_weight": class_weight}
        data = read_in_memory(X, y, **weights, may_centre=linear, copy=not linear)
        totals = np.array([math.fsum(data.weights[data.signs == sign]) for sign in (-1, 1)])
        require_feasible_nu(nu, totals, data.classes)
        gram = gram_of(data, kernel, gamma, degree, coef0)
        alpha_total = float(min(nu * totals.sum(), 2 * totals.min()))
        vars(self).update(
            X=data.rows.X,
            y=data.y,
            nu=nu,
            sample_weight=data.sample_weight,
            class_weight=dict(class_weight) if isinstance(class_weight, dict) else class_weight,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            _data=data,
            _program=_program(NuClassification(nu=nu), data, data.signs, gram, alpha_total),
        )

    @property
    def classes(self) -> Array:
        return self._data.classes

    @property
    def signs(self) -> RowVector:
        return self._data.signs

    def _main_arguments(self) -> list[str]:
        return [f"nu={self.nu:g}"]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class OneClassProblem(Problem):
    """The one-class machine, which parts most rows from the origin by the widest margin.

    With costs ``c_i = sample weight``::

        minimise over w and rho
            1/2 |w|^2 - nu rho sum_i c_i + sum_i c_i max(0, rho - x_i . w)

    A solution's b is -rho. It predicts 1 where the score x . w + b is positive, and else -1.

    Parameters
    ----------
    X, sample_weight, kernel, gamma, degree, coef0
        As in `SVCProblem`, with X in memory. The default kernel is "rbf". With the linear one the
        origin matters: centred rows give w = 0, for which `solve` raises an error.
    nu : float
        Above 0 and at most 1. At most this share of the weight is flagged, and at least this share
        belongs to support vectors.

    Examples
    --------
    >>> problem = svm_cvx.OneClassProblem([[1], [4], [5], [6]], nu=0.4, kernel="linear")
    >>> svm_cvx.solve(problem).roles.tolist()
    ['outlier', 'on_boundary', 'inlier', 'inlier']
    """

    X: Matrix
    nu: float
    sample_weight: RowVector | None
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float

    def __init__(
        self,
        X: Any,
        nu: float = 0.5,
        *,
        sample_weight: Any = None,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
    ) -> None:
        nu = checked_nu(nu, X)
        data = read_rows(
            X, sample_weight=sample_weight, may_centre=False, copy=not is_linear(kernel)
        )
        gram = gram_of(data, kernel, gamma, degree, coef0)
        alpha_total = nu * math.fsum(data.weights)
        vars(self).update(
            X=data.rows.X,
            nu=nu,
            sample_weight=data.sample_weight,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            _data=data,
            _program=_program(OneClass(nu=nu), data, np.ones(data.rows.n), gram, alpha_total),
        )

    def _main_arguments(self) -> list[str]:
        return [f"nu={self.nu:g}"]


def require_feasible_nu(nu: float, totals: Array, classes: Array) -> None:
    """Refuse a nu that some pair of classes with these total weights cannot meet."""
    lightest = int(totals.argmin())
    largest = float(2 * totals.min() / (totals.min() + totals.max()))
    if nu <= largest * (1 + _ROUNDING):
        return
    rounding_down = decimal.Context(prec=_SHOWN_DIGITS, rounding=decimal.ROUND_FLOOR)
    shown = float(rounding_down.create_decimal(largest * (1 + _ROUNDING / 2)))
    raise InvalidProblemError(
        f"nu={nu:g} is infeasible for these class sizes, and the largest nu that works is "
        f"{shown:g}. Each class must supply half of nu, but class {classes.tolist()[lightest]!r} "
        f"has a weight of only {totals.min():g} against {totals.max():g}. Lower nu, or use "
        'class_weight="balanced".'
    )


def _program(
    task: Task, data: TrainingRows, signs: Array, gram: Gram | None, alpha_total: float
) -> Program:
    if not arrays.TINY < alpha_total < math.inf:
        raise InvalidProblemError("nu times the total weight is outside float64's range.")
    square = float((gram.sizes**2).mean()) if gram else data.rows.sampled_length**2
    return Program(
        terms=Terms(rows=data.rows, signs=signs, targets=0.0, costs=arrays.read_only(data.weights)),
        loss=Hinge(),
        fit_intercept=not isinstance(task, OneClass),
        features=features_of(gram),
        task=replace(task, unit=power_of_two_near(_MARGIN_SHARE * alpha_total * square)),
        alpha_total=alpha_total,
    )
