"""Nu-regression (Schölkopf, Smola, Williamson and Bartlett), for rows X, targets y and costs c.

The tube's half-width epsilon is a variable, and each unit of it costs nu times the total cost.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.core.form import Form, Symbols
from svm_cvx.core.losses import EpsilonInsensitive
from svm_cvx.core.problem import checked_nu
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.rows import Rows
from svm_cvx.models.svr import Regression, RegressionProblem, finite_cost


@dataclass(frozen=True, eq=False, repr=False)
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

    X: Any
    y: Any
    nu: float = 0.5
    C: float = 1.0
    _: KW_ONLY
    sample_weight: Any = None
    kernel: str | Callable[..., Any] = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        nu = checked_nu(self.nu, self.X)
        C = finite_cost(self.C)
        data = self._read(intercept=True)
        model = NuRegression(
            y=data.y, weights=data.weights, feature_names=data.feature_names, nu=nu
        )
        program = Program(
            **model.surveyed(data.rows, may_shift=True).parts(data.rows, C),
            loss=EpsilonInsensitive(),
            fit_intercept=True,
            features=self._features_of(data),
            C=C,
        )
        self._settle(data, program, nu=nu, C=C)

    def _main_arguments(self) -> list[str]:
        return [f"nu={self.nu:g}", f"C={self.C:g}"]


def primal(X: Matrix, y: Array, c: Array, nu: float) -> Form:
    """Declare the primal. The multipliers of "above" are alpha, and of "below" are alpha*."""
    n, d = X.shape

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    epsilon = cp.Variable(name="epsilon")
    slack = cp.Variable(n, name="slack")
    slack_star = cp.Variable(n, name="slack_star")

    penalty = cp.sum_squares(w) / 2
    loss = nu * c.sum() * epsilon + c @ (slack + slack_star)
    constraints = {
        "above": y - (X @ w + b) <= epsilon + slack,
        "below": (X @ w + b) - y <= epsilon + slack_star,
        "slack": slack >= 0,
        "slack_star": slack_star >= 0,
        "epsilon": epsilon >= 0,
    }
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "epsilon": epsilon, "slack": slack, "slack_star": slack_star},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def hinge(X: Matrix, y: Array, c: Array, nu: float) -> Form:
    """Declare the loss form. The multipliers of "residuals" are alpha - alpha*."""
    n, d = X.shape

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    epsilon = cp.Variable(name="epsilon")
    residuals = cp.Variable(n, name="residuals")

    penalty = cp.sum_squares(w) / 2
    loss = nu * c.sum() * epsilon + c @ cp.pos(cp.abs(residuals) - epsilon)
    constraints = {"residuals": y - (X @ w + b) == residuals, "epsilon": epsilon >= 0}
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "epsilon": epsilon, "residuals": residuals},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def dual(X: Matrix, y: Array, c: Array, nu: float) -> Form:
    """Declare the dual. The multipliers of "balance", "total" and "v" are b, epsilon and w."""
    n, d = X.shape

    alpha = cp.Variable(n, name="alpha")
    alpha_star = cp.Variable(n, name="alpha_star")
    v = cp.Variable(d, name="v")

    fit = y @ (alpha - alpha_star)
    penalty = cp.sum_squares(v) / 2
    constraints = {
        "lower": alpha >= 0,
        "upper": alpha <= c,
        "lower_star": alpha_star >= 0,
        "upper_star": alpha_star <= c,
        "balance": cp.sum(alpha - alpha_star) == 0,
        "total": cp.sum(alpha + alpha_star) <= nu * c.sum(),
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
class NuRegression(Regression):
    """The terms of a tube with no width. The one beta is epsilon, which raises every margin."""

    name = "NuSVRProblem"
    beta_name = "epsilon"

    def form(self, program: Program, name: str) -> Form:
        c, _ = program.terms.by_row(program.costs)
        nu = self.arguments(program)["nu"]
        return _FORMS[name](program.rows.X, self.y - self.offset, c, nu)

    def symbols(self, program: Program, form: Form, score: str) -> Symbols:
        assert self.nu
        tube = super().symbols(program, form, score)
        own = {"epsilon": "ε ≥ 0", "total": "Σᵢ (αᵢ + αᵢ*) ≤ ν Σᵢ cᵢ"}
        return replace(
            tube,
            loss=f" + ν ε Σᵢ cᵢ{tube.loss}",
            gain="Σᵢ yᵢ (αᵢ − αᵢ*)",
            constraints=tube.constraints | own,
            parameters={"ν": self.nu},
        )

    def parts(self, rows: Rows, C: float) -> dict[str, Any]:
        assert self.nu
        parts = super().parts(rows, C)
        return parts | {
            "terms": replace(parts["terms"], E=np.ones((2 * rows.n, 1))),
            "g": np.array([self.nu * C * math.fsum(self.weights)]),
            "beta_is_nonnegative": True,
        }
