"""The one-class machine (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson), for rows X.

It is the nu-classifier with one class, and with the origin in the place of the other.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.form import Form, Symbols
from svm_cvx.core.problem import Problem, checked_nu, is_linear
from svm_cvx.core.program import Program
from svm_cvx.core.scoring import INLIER_LABELS
from svm_cvx.core.solution import BoundaryView, RowView
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.rows import read_rows
from svm_cvx.models.nu_svc import NuClassification, rho_program, rho_symbols


@dataclass(frozen=True, eq=False, repr=False)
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

    X: Any
    nu: float = 0.5
    _: KW_ONLY
    sample_weight: Any = None
    kernel: str | Callable[..., Any] = "rbf"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        nu = checked_nu(self.nu, self.X)
        copy = not is_linear(self.kernel)
        data = read_rows(self.X, sample_weight=self.sample_weight, may_centre=False, copy=copy)
        total = nu * math.fsum(data.weights)
        model = OneClass(nu=nu, classes=INLIER_LABELS)
        program = rho_program(model, data, np.ones(data.rows.n), self._features_of(data), total)
        self._settle(data, program, nu=nu)

    def _main_arguments(self) -> list[str]:
        return [f"nu={self.nu:g}"]


def primal(X: Matrix, c: Array, nu: float) -> Form:
    """Declare the primal. The multipliers of "margin" are alpha."""
    n, d = X.shape

    w = cp.Variable(d, name="w")
    rho = cp.Variable(name="rho")
    slack = cp.Variable(n, name="slack")

    penalty = cp.sum_squares(w) / 2
    loss = c @ slack - nu * c.sum() * rho
    constraints = {
        "margin": X @ w >= rho - slack,
        "slack": slack >= 0,
    }
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "rho": rho, "slack": slack},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def hinge(X: Matrix, c: Array, nu: float) -> Form:
    """Declare the loss form. The multipliers of "margins" are alpha."""
    n, d = X.shape

    w = cp.Variable(d, name="w")
    rho = cp.Variable(name="rho")
    margins = cp.Variable(n, name="margins")

    penalty = cp.sum_squares(w) / 2
    loss = c @ cp.pos(rho - margins) - nu * c.sum() * rho
    constraints = {"margins": margins == X @ w}
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "rho": rho, "margins": margins},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def dual(X: Matrix, c: Array, nu: float) -> Form:
    """Declare the dual. The multipliers of "total" and "v" are -rho and w."""
    n, d = X.shape

    alpha = cp.Variable(n, name="alpha")
    v = cp.Variable(d, name="v")

    penalty = cp.sum_squares(v) / 2
    constraints = {
        "lower": alpha >= 0,
        "upper": alpha <= c,
        "total": cp.sum(alpha) == nu * c.sum(),
        "v": X.T @ alpha - v == 0,
    }
    return Form(
        program=cp.Problem(cp.Maximize(-penalty), list(constraints.values())),
        variables={"alpha": alpha, "v": v},
        constraints=constraints,
        penalty_term=penalty,
        data_term=cp.Constant(0.0),
    )


_FORMS = {"primal": primal, "hinge": hinge, "dual": dual}


@dataclass(frozen=True, kw_only=True)
class OneClass(NuClassification):
    """Every sign is positive, and there is no intercept. Users see b = -rho."""

    name = "OneClassProblem"
    predicts_by_beta = True
    without_margin = (
        "The origin lies among the rows, as it does whenever they are centred, so no hyperplane "
        'parts them from it. Use ⟦kernel="rbf"⟧, or rows that are not centred.'
    )

    def form(self, program: Program, name: str) -> Form:
        return _FORMS[name](program.rows.X, program.costs, self.arguments(program)["nu"])

    def symbols(self, program: Program, form: Form, score: str) -> Symbols:
        return replace(rho_symbols(program, form, margin=score), coefficient="αᵢ", pair="αᵢ αⱼ")

    def view(self, answer: Answer) -> RowView:
        return BoundaryView(rho=float(answer.beta[0]))

    def internal(self, stated: Answer) -> Answer:
        return replace(stated, b=0.0, beta=np.array([-stated.b]))

    def stated(self, answer: Answer) -> Answer:
        return replace(answer, b=-float(answer.beta[0]))
