"""`SVCProblem`: the user's statement of the problem, validated once and frozen."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from svm_cvx.core.custom_loss import resolve_loss
from svm_cvx.core.loss_interface import Loss
from svm_cvx.core.losses import ConvexLoss, HardMargin, TermLoss
from svm_cvx.core.penalty import Penalty
from svm_cvx.core.problem import Problem, program_of, with_attributes
from svm_cvx.core.program import Program
from svm_cvx.core.terms import CLASS_TARGET, Terms
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy
from svm_cvx.data.rows import MemoryRows, TrainingData, read_in_memory
from svm_cvx.errors import UnsupportedError
from svm_cvx.kernels.gram import Gram
from svm_cvx.models.parts import (
    features_of,
    gram_of,
    is_linear,
    own_parts,
    priced,
    refuse_meaningless,
)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class SVCProblem(Problem):
    """A two-class support vector machine, stated but not yet solved.

    With margins ``m_i = y_i (x_i . w + b)`` and costs ``c_i = C * sample weight * class weight``::

        minimise  (1 - l1_ratio)/2 |w|^2 + l1_ratio |w|_1 + penalty(w, b) + sum_i c_i loss(m_i)

    Parameters
    ----------
    X : array, list, data frame, SciPy sparse matrix, or row-chunked Dask array or frame
        One row per sample. With the linear kernel a float64 X is not copied, so leave it
        unchanged while in use. Integers that float64 would round are refused.
    y : array
        Any two labels. The greater one is the positive class.
    C : float
        The cost of a unit of loss. `math.inf` is the hard margin.
    fit_intercept : bool
        Whether b is free (and never penalised) or zero.
    sample_weight : array, optional
        A weight of 2 equals a repeated row, and a weight of 0 a dropped one.
    class_weight : dict or "balanced", optional
    loss : "hinge", "squared_hinge", "logistic", "exponential", "zero_one" or a `Loss`
    kernel : "linear", "rbf", "poly", "laplacian", "precomputed" or a function of two matrices
    gamma, degree, coef0
        As in scikit-learn's `SVC`; each applies only to the kernels that have it.
    l1_ratio : float
        From 0 to 1.
    constraints : function, optional
        Takes the CVXPY variables w and b, and returns a dict or list of convex constraints.
    penalty : function, optional
        Takes the same, and returns a convex scalar that is added to the objective. It and the
        constraints may use CVXPY variables of their own, and share them.

    Attributes
    ----------
    classes : array
        The two labels, sorted.
    signs, costs : array
        Each row's label as -1 or +1, and its cost.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], ["no", "no", "yes", "yes"])
    >>> problem.signs
    array([-1., -1.,  1.,  1.])
    >>> problem.replace(C=10).costs
    array([10., 10., 10., 10.])
    """

    X: Matrix
    y: RowVector
    C: float
    fit_intercept: bool
    sample_weight: RowVector | None
    class_weight: Any
    loss: str | Loss
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float
    l1_ratio: float
    constraints: Callable[..., Any] | None
    penalty: Callable[..., Any] | None
    _data: TrainingData
    _program: Program

    def __init__(
        self,
        X: Any,
        y: Any,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        loss: str | Loss = "hinge",
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        l1_ratio: float = 0.0,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
    ) -> None:
        C = _checked_cost(C)
        fit_intercept = inputs.as_flag("fit_intercept", fit_intercept)
        l1_ratio = inputs.as_number("l1_ratio", l1_ratio, 0, 1, closed=True)
        term_loss = resolve_loss(loss)
        linear = is_linear(kernel)
        refuse_meaningless(
            convex=isinstance(term_loss, ConvexLoss),
            linear=linear,
            ridge_only=not l1_ratio and constraints is None and penalty is None,
            lazy=is_lazy(X),
        )
        if math.isinf(C):
            term_loss = _hard_margin(term_loss)

        weights = {"sample_weight": sample_weight, "class_weight": class_weight}
        if is_lazy(X):
            from svm_cvx.data.dask_training import read_lazy

            data = read_lazy(X, y, **weights, may_centre=fit_intercept)
        else:
            # A Gram matrix is prepared from X now and the predictor later, so X must not change.
            may_centre = fit_intercept and linear
            data = read_in_memory(X, y, **weights, may_centre=may_centre, copy=not linear)
        rows = data.rows
        program = Program(
            terms=_terms(data, C),
            loss=term_loss,
            fit_intercept=fit_intercept,
            penalty=Penalty(l1=l1_ratio),
            features=features_of(gram_of(data, kernel, gamma, degree, coef0)),
            constraints=own_parts(constraints, penalty, rows.d, fit_intercept),
            C=C,
        )
        vars(self).update(
            X=rows.X,
            y=data.y,
            C=C,
            fit_intercept=fit_intercept,
            sample_weight=data.sample_weight,
            class_weight=dict(class_weight) if isinstance(class_weight, dict) else class_weight,
            loss=loss,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            l1_ratio=l1_ratio,
            constraints=constraints,
            penalty=penalty,
            _data=data,
            _program=program,
        )

    @property
    def classes(self) -> Array:
        return self._data.classes

    @property
    def signs(self) -> RowVector:
        return self._program.terms.signs

    def _main_arguments(self) -> list[str]:
        return [f"C={self.C:g}", f"loss={self._program.loss.name!r}"]

    def _at_cost(self, C: Any) -> Self | None:
        C = _checked_cost(C)
        if math.isinf(C) or math.isinf(self.C):
            return None
        program = replace(self._program, terms=_terms(self._data, C), C=C)
        return with_attributes(self, C=C, _program=program)


def on_rows(
    problem: SVCProblem,
    rows: Array | None,
    *,
    is_positive: Array,
    classes: Array,
    weights: Array,
    gram: Gram | None,
) -> SVCProblem:
    """Return the same model on some of its rows, or on all, with other labels and weights.

    Nothing is checked again. With a kernel, `gram` is the Gram matrix of those rows.
    """
    X = problem.X if rows is None else arrays.read_only(arrays.take(problem.X, rows))
    may_centre = problem.fit_intercept and gram is None
    data = TrainingData(
        rows=MemoryRows(X, weights=weights, may_centre=may_centre),
        y=classes.take(is_positive),
        signs=arrays.read_only(2.0 * is_positive - 1.0),
        weights=weights,
        sample_weight=weights,
        classes=arrays.read_only(classes),
        class_factors=np.ones(2),
        feature_names=None,
    )
    terms = _terms(data, problem.C)
    program = replace(program_of(problem), terms=terms, features=features_of(gram))
    return with_attributes(
        problem, X=X, y=data.y, sample_weight=weights, _data=data, _program=program
    )


def _terms(data: TrainingData, C: float) -> Terms:
    """Return one term for each row: its label is the sign, and C times its weight is the cost."""
    terms = Terms(rows=data.rows, signs=data.signs, targets=CLASS_TARGET, costs=data.weights)
    return priced(terms, C)


def _checked_cost(C: Any) -> float:
    if isinstance(C, numbers.Real) and float(C) == math.inf:
        return math.inf
    return inputs.as_number("C", C, 0)


def _hard_margin(loss: TermLoss) -> HardMargin:
    if not loss.piecewise_linear:
        raise UnsupportedError(
            f"C=inf is the hard margin, which has no loss, so loss={loss.name!r} has no meaning "
            'there. Use a finite C, or loss="hinge".'
        )
    return HardMargin()
