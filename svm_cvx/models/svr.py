"""Regression with a tube of half-width epsilon (Vapnik), for rows X and targets y.

A row above the tube costs c for each unit, and one below it c*. The two are equal unless a quantile
is wanted.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self, cast

import cvxpy as cp
import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.custom_loss import is_function
from svm_cvx.core.form import Form, Symbols
from svm_cvx.core.losses import REGRESSION_LOSSES, Penalty, TermLoss, WrittenLoss
from svm_cvx.core.problem import Problem, is_linear, priced, refuse_meaningless
from svm_cvx.core.program import Model, Program
from svm_cvx.core.solution import TubeView
from svm_cvx.core.terms import MEDIAN, Terms
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy, power_of_two_near
from svm_cvx.data.rows import Rows, TrainingRows, by_side, end_to_end, read_rows
from svm_cvx.errors import InvalidProblemError
from svm_cvx.models.general import General

_USUAL_EPSILON = 0.1  # as in LIBSVM, whose guide takes the targets to be of about unit size
_WIDEST_TUBE = 0.2  # of the standard deviation, so that targets from half that size get the usual
_SAMPLED = 1_000  # targets of each block, which tell their spread well enough for a unit


class RegressionProblem(Problem):
    """What the two regressions share."""

    y: RowVector
    C: float

    def _read(self, *, intercept: bool) -> TrainingRows:
        weights = self.sample_weight
        if is_lazy(self.X):
            from svm_cvx.data.dask_training import read_lazy_targets

            return read_lazy_targets(self.X, self.y, sample_weight=weights, may_centre=intercept)
        linear = is_linear(self.kernel)
        data = read_rows(
            self.X, sample_weight=weights, may_centre=intercept and linear, copy=not linear
        )
        return replace(data, y=arrays.read_only(inputs.as_targets(self.y, data.rows.n)))


@dataclass(frozen=True, eq=False, repr=False)
class SVRProblem(RegressionProblem):
    """Support vector regression, stated but not yet solved.

    With residuals ``r_i = y_i - x_i . w - b`` and costs ``c_i = C * sample weight``::

        minimise  (1 - l1_ratio)/2 |w|^2 + l1_ratio |w|_1 + penalty(w, b)
                  + sum_i 2 quantile c_i max(0, r_i - epsilon)
                  + sum_i 2 (1 - quantile) c_i max(0, -r_i - epsilon)

    Parameters
    ----------
    X, fit_intercept, sample_weight, kernel, gamma, degree, coef0, l1_ratio
        As in `SVCProblem`.
    constraints, penalty, score_constraints, score_penalty
        The same.
    y : array of numbers
    C : float
        The cost of a unit of loss, which must be finite.
    epsilon : float or "auto"
        Half the width of the tube, in the units of y. A row inside it costs nothing. "auto" is
        0.1, or a fifth of the standard deviation of y if that is less. The attribute is the number.
    quantile : float
        Between 0 and 1. With ``epsilon=0``, about this share of the rows lies below the fit.
    loss : "epsilon_insensitive", "squared_epsilon_insensitive" or a function
        The second squares each max(0, ...), and `quantile` then gives an expectile. A function
        takes the residuals, and returns a convex CVXPY expression with an entry for each. It is
        the whole loss, so `epsilon` and `quantile` do not go with it.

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

    X: Any
    y: Any
    C: float = 1.0
    _: KW_ONLY
    epsilon: float | Literal["auto"] = "auto"
    quantile: float = 0.5
    loss: str | Callable[..., Any] = "epsilon_insensitive"
    fit_intercept: bool = True
    sample_weight: Any = None
    kernel: str | Callable[..., Any] = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0
    l1_ratio: float = 0.0
    constraints: Callable[..., Any] | None = None
    penalty: Callable[..., Any] | None = None
    score_constraints: Callable[..., Any] | None = None
    score_penalty: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        loss = _resolved_loss(self.loss)
        C = finite_cost(self.C)
        quantile = inputs.as_number("quantile, which excludes both ends,", self.quantile, 0, 1)
        fit_intercept = inputs.as_flag("fit_intercept", self.fit_intercept)
        l1_ratio = inputs.as_number("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        is_chosen = isinstance(self.epsilon, str) and self.epsilon == "auto"
        epsilon = 0.0 if is_chosen else inputs.as_number("epsilon", self.epsilon, 0, closed=True)
        refuse_meaningless(self, loss, l1_ratio)
        if isinstance(loss, WrittenLoss) and (epsilon or quantile != MEDIAN):
            raise InvalidProblemError(
                "A loss that is a function is the whole loss: put ⟦epsilon⟧ and ⟦quantile⟧ in it."
            )

        data = self._read(intercept=fit_intercept)
        features, traced = self._own_parts(data, data.y, fit_intercept)
        model = Regression(
            y=data.y,
            weights=data.weights,
            feature_names=data.feature_names,
            epsilon=epsilon,
            chooses_epsilon=is_chosen and not isinstance(loss, WrittenLoss),
            quantile=quantile,
        ).surveyed(data.rows, may_shift=fit_intercept and not (traced and traced.involve_b))
        program = Program(
            **model.parts(data.rows, C),
            loss=loss,
            fit_intercept=fit_intercept,
            penalty=Penalty(l1=l1_ratio),
            features=features,
            constraints=traced,
            C=C,
        )
        checked = {"quantile": quantile, "fit_intercept": fit_intercept, "l1_ratio": l1_ratio}
        self._settle(data, program, C=C, epsilon=model.epsilon, **checked)
        if is_chosen:
            vars(self).update(_chosen=("epsilon",))

    def _main_arguments(self) -> list[str]:
        quantile = [] if self.quantile == MEDIAN else [f"quantile={self.quantile:g}"]
        return [
            f"C={self.C:g}",
            f"epsilon={self.epsilon:g}",
            *quantile,
            f"loss={self._program.loss.name!r}",
        ]


def primal(X: Matrix, y: Array, c: Array, c_star: Array, epsilon: float) -> Form:
    """Declare the primal. The multipliers of "above" are alpha, and of "below" are alpha*."""
    n, d = X.shape

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    slack = cp.Variable(n, name="slack")
    slack_star = cp.Variable(n, name="slack_star")

    penalty = cp.sum_squares(w) / 2
    loss = c @ slack + c_star @ slack_star
    constraints = {
        "above": y - (X @ w + b) <= epsilon + slack,
        "below": (X @ w + b) - y <= epsilon + slack_star,
        "slack": slack >= 0,
        "slack_star": slack_star >= 0,
    }
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "slack": slack, "slack_star": slack_star},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def hinge(X: Matrix, y: Array, c: Array, c_star: Array, epsilon: float) -> Form:
    """Declare the loss form. The multipliers of "residuals" are alpha - alpha*."""
    n, d = X.shape

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    residuals = cp.Variable(n, name="residuals")

    penalty = cp.sum_squares(w) / 2
    loss = c @ cp.pos(residuals - epsilon) + c_star @ cp.pos(-residuals - epsilon)
    constraints = {"residuals": y - (X @ w + b) == residuals}
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "residuals": residuals},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def dual(X: Matrix, y: Array, c: Array, c_star: Array, epsilon: float) -> Form:
    """Declare the dual. The multipliers of "balance" and "v" are b and w."""
    n, d = X.shape

    alpha = cp.Variable(n, name="alpha")
    alpha_star = cp.Variable(n, name="alpha_star")
    v = cp.Variable(d, name="v")

    fit = y @ (alpha - alpha_star) - epsilon * cp.sum(alpha + alpha_star)
    penalty = cp.sum_squares(v) / 2
    constraints = {
        "lower": alpha >= 0,
        "upper": alpha <= c,
        "lower_star": alpha_star >= 0,
        "upper_star": alpha_star <= c_star,
        "balance": cp.sum(alpha - alpha_star) == 0,
        "v": X.T @ (alpha - alpha_star) - v == 0,
    }
    return Form(
        program=cp.Problem(cp.Maximize(fit - penalty), list(constraints.values())),
        variables={"alpha": alpha, "alpha_star": alpha_star, "v": v},
        constraints=constraints,
        penalty_term=penalty,
        data_term=fit,
        row_alpha=alpha - alpha_star,
    )


_FORMS = {"primal": primal, "hinge": hinge, "dual": dual}


@dataclass(frozen=True, kw_only=True)
class Regression(Model):
    """For n rows, n terms that pay above the tube and then n that pay below it.

    The terms see y - offset, since far-off targets would lose their digits, and so b - offset too.
    A stated alpha is that of a row's first term less that of its second.
    """

    name = "SVRProblem"

    quantile: float = MEDIAN
    chooses_epsilon: bool = False  # from the targets, and so anew for some of them

    def form(self, program: Program, name: str) -> Form:
        c, c_star = program.terms.by_row(program.costs)
        if isinstance(program.loss, WrittenLoss):
            form = hinge(program.rows.X, self.y - self.offset, c, c_star, 0.0)
            return form.changed(data_term=c @ program.loss.expression(form.variables["residuals"]))
        form = _FORMS[name](program.rows.X, self.y - self.offset, c, c_star, self.epsilon)
        return form if program.loss.piecewise_linear else self._with_squares(form, c, c_star)

    def symbols(self, program: Program, form: Form, score: str) -> Symbols:
        residuals = {"residuals": f"rᵢ = yᵢ − ({score})"}
        if isinstance(program.loss, WrittenLoss):
            return Symbols(loss=" + Σᵢ cᵢ loss(rᵢ)", constraints=residuals)
        square = "" if program.loss.piecewise_linear else "²"
        if "slack" in form.variables:
            above = f"ξᵢ{square}"
            below = "(ξᵢ*)²" if square else "ξᵢ*"
            both = f"({above} + {below})"
        else:
            above = f"max(0, rᵢ − ε){square}"
            below = f"max(0, −rᵢ − ε){square}"
            both = f"max(0, |rᵢ| − ε){square}"

        is_tilted = self.quantile != MEDIAN  # which gives the two sides costs of their own
        c_star = "cᵢ*" if is_tilted else "cᵢ"
        squares = f" − Σᵢ (αᵢ²/cᵢ + (αᵢ*)²/{c_star})/4" if square else ""
        return Symbols(
            loss=f" + Σᵢ cᵢ {above} + Σᵢ cᵢ* {below}" if is_tilted else f" + Σᵢ cᵢ {both}",
            gain=f"Σᵢ yᵢ (αᵢ − αᵢ*) − ε Σᵢ (αᵢ + αᵢ*){squares}",
            balance="Σᵢ (αᵢ − αᵢ*)",
            coefficient="(αᵢ − αᵢ*)",
            pair="(αᵢ − αᵢ*)(αⱼ − αⱼ*)",
            constraints={
                "above": f"yᵢ − ({score}) ≤ ε + ξᵢ",
                "below": f"({score}) − yᵢ ≤ ε + ξᵢ*",
                "slack_star": "ξᵢ* ≥ 0",
                **residuals,
                "lower_star": "αᵢ* ≥ 0",
                "upper_star": f"αᵢ* ≤ {c_star}",
            },
            costs=dict(zip(("cᵢ", c_star), program.terms.by_row(program.costs), strict=True)),
            parameters={"ε": self.epsilon},
        )

    def margins(self, program: Program, X: Matrix, w: cp.Expression, b: Any) -> cp.Expression:
        return self.y - (X @ w + b)

    def arguments(self, program: Program) -> dict[str, Any]:
        tube = {"y": self.y, "epsilon": self.epsilon, "quantile": self.quantile}
        return super().arguments(program) | tube | {"loss": program.loss.name}

    def view(self, answer: Answer) -> TubeView:
        epsilon = self.epsilon + float(answer.beta.sum())
        return TubeView(y=self.y, epsilon=epsilon, quantile=self.quantile, spread=self.unit)

    def row_margins(self, program: Program, answer: Answer, margins: RowVector) -> RowVector:
        n = program.rows.n
        return program.terms.targets[:n] - margins[:n] + self.view(answer).epsilon

    def row_costs(self, program: Program) -> RowVector:
        return program.C * self.weights

    def internal(self, stated: Answer) -> Answer:
        alpha = stated.alpha if stated.alpha is None else by_side(stated.alpha)
        b = stated.b - self.offset
        was_rounded = stated.b_was_rounded or b + self.offset != stated.b
        return replace(stated, b=b, alpha=alpha, b_was_rounded=bool(was_rounded))

    def stated(self, answer: Answer) -> Answer:
        n = len(self.y)
        alpha = answer.alpha[:n] - answer.alpha[n:]
        return replace(answer, b=answer.b + self.offset, alpha=alpha)

    def at_cost(self, program: Program, C: float) -> Program:
        C = finite_cost(C)
        return replace(program, **self.parts(program.rows, C), C=C)

    def merged(self) -> Model:
        return General(unit=self.unit)

    def in_units(self, unit: float) -> Self:
        assert self.y_range
        lowest, highest = self.y_range
        lengths = {name: getattr(self, name) / unit for name in ("y", "epsilon", "offset")}
        return replace(self, unit=1.0, y_range=(lowest / unit, highest / unit), **lengths)

    def surveyed(self, rows: Rows, *, may_shift: bool) -> Self:
        """Return the model with what its targets tell: their range, offset and unit."""
        y = _sample_of(rows, self.y, self.weights)
        y.sort()
        lowest, middle, highest = y[[0, len(y) // 2, -1]].tolist()
        deviations = np.sort(np.abs(y - middle))
        median = deviations[(len(y) - 1) // 2] / 2 + deviations[len(y) // 2] / 2
        spread = median or deviations.mean() or abs(middle)

        epsilon = self.epsilon
        if self.chooses_epsilon:
            reach = max(highest - middle, middle - lowest)
            epsilon = _usual_epsilon(_deviation_of(rows, self.y, self.weights, middle, reach))
        return replace(
            self,
            epsilon=epsilon,
            y_range=(lowest, highest),
            offset=middle if may_shift else 0.0,
            unit=power_of_two_near(float(spread)),
        )

    def parts(self, rows: Rows, C: float) -> dict[str, Any]:
        """Return the parts of a program that follow from the model, on these rows and at this C."""
        # Workers get these numbers, and not the model with all its y.
        n = rows.n
        offset = self.offset
        epsilon = self.epsilon
        quantile = self.quantile

        def signs_of_block(X: None, start: int, y: Array) -> Array:
            return np.where(start + np.arange(len(y)) < n, 1.0, -1.0)

        def targets_of(X: None, start: int, y: Array, signs: Array) -> Array:
            return np.asarray(signs * (y - offset) - epsilon)

        def weights_of(X: None, start: int, weights: Array, signs: Array) -> Array:
            return np.asarray(2 * np.where(signs > 0, quantile, 1 - quantile) * weights)

        both = rows.repeated(2)
        y = end_to_end(self.y, self.y)
        signs = both.map(signs_of_block, y, read_X=False)
        terms = Terms(
            rows=both,
            signs=signs,
            targets=both.map(targets_of, y, signs, read_X=False),
            costs=both.map(weights_of, end_to_end(self.weights, self.weights), signs, read_X=False),
        )
        return {"terms": priced(terms, C), "model": self}

    def _with_squares(self, form: Form, c: Array, c_star: Array) -> Form:
        """Square the loss. In the dual, alpha then has no ceiling but pays a square."""
        variables = form.variables
        if "alpha" in variables:
            squares = (1 / c) @ cp.square(variables["alpha"])
            squares += (1 / c_star) @ cp.square(variables["alpha_star"])
            return form.without("upper", "upper_star").changed(
                data_term=form.data_term - squares / 4
            )

        if "residuals" in variables:
            above = cp.pos(variables["residuals"] - self.epsilon)
            below = cp.pos(-variables["residuals"] - self.epsilon)
        else:
            above = variables["slack"]
            below = variables["slack_star"]
        return form.changed(data_term=c @ cp.square(above) + c_star @ cp.square(below))


def on_target_rows(program: Program, rows: Array) -> Program:
    """Return what a regression would be on some of its rows, with their own offset and tube."""
    part = program.subset(rows)
    model = cast(Regression, part.model)
    model = replace(model, feature_names=None).surveyed(part.rows, may_shift=bool(model.offset))
    return replace(part, **model.parts(part.rows, program.C))


def _resolved_loss(loss: Any) -> TermLoss:
    if is_function(loss):
        return WrittenLoss(loss)
    if not isinstance(loss, str) or loss not in REGRESSION_LOSSES:
        raise InvalidProblemError(
            f"The loss of regression must be {' or '.join(REGRESSION_LOSSES)}, or a function of "
            f"the residuals, not {loss!r}."
        )
    return REGRESSION_LOSSES[loss]


def finite_cost(C: Any) -> float:
    return inputs.as_number("C, which for regression is finite,", C, 0)


def _sample_of(rows: Rows, y: RowVector, weights: RowVector) -> Array:
    """Return some of the targets that count, among which are the lowest and the highest."""

    def ends_and_sample(X: None, start: int, y: Array, weights: Array) -> Array:
        y = y[weights > 0]
        return np.concatenate([[y.min(), y.max()], y[:: len(y) // _SAMPLED + 1]]) if len(y) else y

    return np.concatenate(rows.scan(ends_and_sample, y, weights, read_X=False))


def _usual_epsilon(deviation: float) -> float:
    """Return the default epsilon, which is narrower for targets that would all fit in the tube."""
    epsilon = min(_USUAL_EPSILON, _WIDEST_TUBE * deviation or _USUAL_EPSILON)
    return float(f"{epsilon:.2g}")  # which prints well, and hides the order of the sums


def _deviation_of(
    rows: Rows, y: RowVector, weights: RowVector, middle: float, reach: float
) -> float:
    """Return the weighted standard deviation of targets that lie within `reach` of `middle`."""
    if not 0 < reach < math.inf:
        return reach

    def moments(X: None, start: int, y: Array, weights: Array) -> Array:
        counted = weights > 0
        scaled = (y[counted] - middle) / reach  # whose squares cannot overflow
        return np.array([weights[counted] @ scaled**power for power in range(3)])

    total, first, second = np.add.reduce(rows.scan(moments, y, weights, read_X=False))
    return reach * math.sqrt(max(second / total - (first / total) ** 2, 0.0))
