"""`SVRProblem` and `NuSVRProblem`: regression with a tube, whose width is given or found."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar, cast

from svm_cvx.core.features import Features
from svm_cvx.core.losses import REGRESSION_LOSSES, EpsilonInsensitive
from svm_cvx.core.penalty import Penalty
from svm_cvx.core.problem import Problem, data_of, program_of, with_attributes
from svm_cvx.core.program import NuRegression, Program, Regression
from svm_cvx.core.terms import MEDIAN
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy
from svm_cvx.data.rows import MemoryRows, TrainingRows, read_rows
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels.gram import Gram, twice
from svm_cvx.models.parts import (
    checked_nu,
    features_of,
    gram_of,
    is_linear,
    own_parts,
    refuse_meaningless,
)
from svm_cvx.models.tube import survey, tube_terms, usual_epsilon


class RegressionProblem(Problem):
    """What the two share."""

    y: RowVector
    C: float

    @property
    def costs(self) -> RowVector:
        return self.C * self._data.weights

    @abstractmethod
    def _with_data(self, program: Program, data: TrainingRows, C: float) -> Program:
        """Return the program with the terms of this data, at this C."""

    def _at_cost(self, C: Any) -> Self:
        C = _checked_cost(C)
        return with_attributes(self, C=C, _program=self._with_data(self._program, self._data, C))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class SVRProblem(RegressionProblem):
    """Support vector regression, stated but not yet solved.

    With residuals ``r_i = y_i - x_i . w - b`` and costs ``c_i = C * sample weight``::

        minimise  (1 - l1_ratio)/2 |w|^2 + l1_ratio |w|_1 + penalty(w, b)
                  + sum_i 2 quantile c_i max(0, r_i - epsilon)
                  + sum_i 2 (1 - quantile) c_i max(0, -r_i - epsilon)

    Parameters
    ----------
    X, fit_intercept, sample_weight, kernel, gamma, degree, coef0, l1_ratio, constraints, penalty
        As in `SVCProblem`.
    y : array of numbers
    C : float
        The cost of a unit of loss, which must be finite.
    epsilon : float or "auto"
        Half the width of the tube, in the units of y. A row inside it costs nothing. "auto" is
        0.1, or a fifth of the standard deviation of y if that is less. The attribute is the number.
    quantile : float
        Between 0 and 1. With ``epsilon=0``, about this share of the rows lies below the fit.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive"
        The second squares each max(0, ...), and `quantile` then gives an expectile.

    Attributes
    ----------
    costs : array
        Each row's c.

    Examples
    --------
    >>> problem = svm_cvx.SVRProblem([[0], [1], [2]], [0, 2, 4], C=10, epsilon=0.5)
    >>> solution = svm_cvx.solve(problem)
    >>> solution.w.round(6), round(solution.b, 6), solution.roles.tolist()
    (array([1.5]), 0.5, ['on_tube', 'inside_tube', 'on_tube'])
    """

    X: Matrix
    y: RowVector
    C: float
    epsilon: float
    quantile: float
    loss: str
    fit_intercept: bool
    sample_weight: RowVector | None
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float
    l1_ratio: float
    constraints: Callable[..., Any] | None
    penalty: Callable[..., Any] | None

    def __init__(
        self,
        X: Any,
        y: Any,
        C: float = 1.0,
        *,
        epsilon: float | Literal["auto"] = "auto",
        quantile: float = 0.5,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        sample_weight: Any = None,
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        l1_ratio: float = 0.0,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(loss, str) or loss not in REGRESSION_LOSSES:
            raise InvalidProblemError(
                f"The loss of regression must be {' or '.join(REGRESSION_LOSSES)}, not {loss!r}."
            )
        vars(self).update(
            C=_checked_cost(C),
            quantile=inputs.as_number("quantile, which excludes both ends,", quantile, 0, 1),
            loss=loss,
            fit_intercept=inputs.as_flag("fit_intercept", fit_intercept),
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            l1_ratio=inputs.as_number("l1_ratio", l1_ratio, 0, 1, closed=True),
            constraints=constraints,
            penalty=penalty,
        )
        refuse_meaningless(
            convex=True,
            linear=is_linear(kernel),
            ridge_only=not l1_ratio and constraints is None and penalty is None,
            lazy=is_lazy(X),
        )
        data = _read(X, y, sample_weight, linear=is_linear(kernel), intercept=self.fit_intercept)
        if isinstance(epsilon, str) and epsilon == "auto":
            vars(self).update(epsilon=usual_epsilon(data), _chosen=("epsilon",))
        else:
            vars(self).update(epsilon=inputs.as_number("epsilon", epsilon, 0, closed=True))
        traced = own_parts(constraints, penalty, data.rows.d, self.fit_intercept)
        b_is_free = self.fit_intercept and not (traced and traced.involve_b)
        task = Regression(
            y=data.y,
            epsilon=self.epsilon,
            quantile=self.quantile,
            **vars(survey(data, may_shift=b_is_free)),
        )
        program = Program(
            terms=tube_terms(data, task, self.C),
            loss=REGRESSION_LOSSES[loss],
            fit_intercept=self.fit_intercept,
            penalty=Penalty(l1=self.l1_ratio),
            features=_features(gram_of(data, kernel, gamma, degree, coef0)),
            constraints=traced,
            task=task,
            C=self.C,
        )
        vars(self).update(_data_attributes(data), _program=program)

    def _main_arguments(self) -> list[str]:
        quantile = [] if self.quantile == MEDIAN else [f"quantile={self.quantile:g}"]
        return [f"C={self.C:g}", f"epsilon={self.epsilon:g}", *quantile, f"loss={self.loss!r}"]

    def _with_data(self, program: Program, data: TrainingRows, C: float) -> Program:
        return replace(program, terms=tube_terms(data, cast(Regression, program.task), C), C=C)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class NuSVRProblem(RegressionProblem):
    """Regression that finds the width of its own tube, as LIBSVM's nu-SVR does.

    With residuals ``r_i = y_i - x_i . w - b`` and costs ``c_i = C * sample weight``::

        minimise over w, b and epsilon >= 0
            1/2 |w|^2 + nu epsilon sum_i c_i + sum_i c_i max(0, |r_i| - epsilon)

    Parameters
    ----------
    X, y, C, sample_weight, kernel, gamma, degree, coef0
        As in `SVRProblem`, with X in memory.
    nu : float
        Above 0 and at most 1. At most this share of the weight lies outside the tube. Unless
        epsilon comes out as 0, at least this share belongs to support vectors.

    Examples
    --------
    >>> problem = svm_cvx.NuSVRProblem([[0], [0], [2], [2]], [0, 1, 4, 5], nu=0.5, C=10)
    >>> solution = svm_cvx.solve(problem)
    >>> solution.w.round(6), round(solution.epsilon, 6)
    (array([2.]), 0.5)
    """

    X: Matrix
    y: RowVector
    nu: float
    C: float
    sample_weight: RowVector | None
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float

    def __init__(
        self,
        X: Any,
        y: Any,
        nu: float = 0.5,
        C: float = 1.0,
        *,
        sample_weight: Any = None,
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
    ) -> None:
        vars(self).update(nu=checked_nu(nu, X), C=_checked_cost(C))
        vars(self).update(kernel=kernel, gamma=gamma, degree=degree, coef0=coef0)
        data = _read(X, y, sample_weight, linear=is_linear(kernel), intercept=True)
        found = survey(data, may_shift=True)
        task = NuRegression(y=data.y, nu=self.nu, epsilon=0.0, quantile=MEDIAN, **vars(found))
        program = Program(
            terms=tube_terms(data, task, self.C),
            loss=EpsilonInsensitive(),
            fit_intercept=True,
            features=_features(gram_of(data, kernel, gamma, degree, coef0)),
            task=task,
            C=self.C,
            alpha_total=self._alpha_total(data, self.C),
        )
        vars(self).update(_data_attributes(data), _program=program)

    def _main_arguments(self) -> list[str]:
        return [f"nu={self.nu:g}", f"C={self.C:g}"]

    def _with_data(self, program: Program, data: TrainingRows, C: float) -> Program:
        terms = tube_terms(data, cast(Regression, program.task), C)
        return replace(program, terms=terms, alpha_total=self._alpha_total(data, C), C=C)

    def _alpha_total(self, data: TrainingRows, C: float) -> float:
        return self.nu * C * math.fsum(data.weights)


_R = TypeVar("_R", bound=RegressionProblem)


def on_target_rows(problem: _R, rows: Array, gram: Gram | None) -> _R:
    """Return the same model on some of its rows, with no check. `gram` is that of those rows."""
    whole = program_of(problem)
    task = cast(Regression, whole.task)
    weights = data_of(problem).weights[rows]
    X = arrays.read_only(arrays.take(problem.X, rows))
    data = TrainingRows(
        rows=MemoryRows(X, weights=weights, may_centre=whole.fit_intercept and gram is None),
        y=problem.y[rows],
        weights=weights,
        sample_weight=weights,
        feature_names=None,
    )
    task = replace(task, y=data.y, **vars(survey(data, may_shift=bool(task.offset))))
    attributes = _data_attributes(data)
    if "_chosen" in vars(problem):
        attributes["epsilon"] = usual_epsilon(data)
        task = replace(task, epsilon=attributes["epsilon"])
    program = replace(whole, task=task, features=_features(gram))
    program = problem._with_data(program, data, problem.C)  # noqa: SLF001 (this module's own)
    return with_attributes(problem, **attributes, _program=program)


def _read(X: Any, y: Any, sample_weight: Any, *, linear: bool, intercept: bool) -> TrainingRows:
    if is_lazy(X):
        from svm_cvx.data.dask_training import read_lazy_targets

        return read_lazy_targets(X, y, sample_weight=sample_weight, may_centre=intercept)
    may_centre = intercept and linear
    data = read_rows(X, sample_weight=sample_weight, may_centre=may_centre, copy=not linear)
    return replace(data, y=arrays.read_only(inputs.as_targets(y, data.rows.n)))


def _data_attributes(data: TrainingRows) -> dict[str, Any]:
    return {"X": data.rows.X, "y": data.y, "sample_weight": data.sample_weight, "_data": data}


def _features(gram: Gram | None) -> Features:
    return features_of(gram and twice(gram))


def _checked_cost(C: Any) -> float:
    return inputs.as_number("C, which for regression is finite,", C, 0)
