"""The nu-classifier (Schölkopf, Smola, Williamson and Bartlett), for labels y of -1 or +1.

The margin rho is a variable, and each unit of it earns nu times the total cost. At the optimum it
is never negative, so no constraint says so.
"""

import decimal
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.form import Form, Symbols
from svm_cvx.core.losses import Hinge
from svm_cvx.core.problem import Problem, checked_nu, is_linear
from svm_cvx.core.program import Features, Model, Program
from svm_cvx.core.solution import RowView
from svm_cvx.core.terms import Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix, RowVector, power_of_two_near
from svm_cvx.data.rows import TrainingRows, read_in_memory
from svm_cvx.errors import InvalidProblemError

_ROUNDING = 8 * EPS  # a nu this near to the largest that works is taken to mean that one
_SHOWN_DIGITS = 6  # of the largest nu, in an error
_MARGIN_SHARE = 1 / 64  # of the largest score that alpha could give; about the usual rho


@dataclass(frozen=True, eq=False, repr=False)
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

    X: Any
    y: Any
    nu: float = 0.5
    _: KW_ONLY
    sample_weight: Any = None
    class_weight: Any = None
    kernel: str | Callable[..., Any] = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        nu = checked_nu(self.nu, self.X)
        linear = is_linear(self.kernel)
        weights = {"sample_weight": self.sample_weight, "class_weight": self.class_weight}
        data = read_in_memory(self.X, self.y, **weights, may_centre=linear, copy=not linear)
        totals = np.array([math.fsum(data.weights[data.signs == sign]) for sign in (-1, 1)])
        require_feasible_nu(nu, totals, data.classes)

        total = float(min(nu * totals.sum(), 2 * totals.min()))
        model = NuClassification(nu=nu, classes=data.classes, class_factors=data.class_factors)
        program = rho_program(model, data, data.signs, self._features_of(data), total)
        self._settle(data, program, nu=nu)

    @property
    def classes(self) -> Array:
        return cast(Array, self._program.model.classes)

    @property
    def signs(self) -> RowVector:
        return self._program.terms.signs

    def _main_arguments(self) -> list[str]:
        return [f"nu={self.nu:g}"]


def primal(X: Matrix, y: Array, c: Array, nu: float) -> Form:
    """Declare the primal. The multipliers of "margin" are alpha."""
    n, d = X.shape
    Y = sp.diags_array(y)

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    rho = cp.Variable(name="rho")
    slack = cp.Variable(n, name="slack")

    penalty = cp.sum_squares(w) / 2
    loss = c @ slack - nu * c.sum() * rho
    constraints = {
        "margin": Y @ X @ w + y * b >= rho - slack,
        "slack": slack >= 0,
    }
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "rho": rho, "slack": slack},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def hinge(X: Matrix, y: Array, c: Array, nu: float) -> Form:
    """Declare the loss form. The multipliers of "margins" are alpha."""
    n, d = X.shape
    Y = sp.diags_array(y)

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    rho = cp.Variable(name="rho")
    margins = cp.Variable(n, name="margins")

    penalty = cp.sum_squares(w) / 2
    loss = c @ cp.pos(rho - margins) - nu * c.sum() * rho
    constraints = {"margins": margins == Y @ X @ w + y * b}
    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "rho": rho, "margins": margins},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def dual(X: Matrix, y: Array, c: Array, nu: float) -> Form:
    """Declare the dual. The multipliers of "balance", "total" and "v" are b, -rho and w."""
    n, d = X.shape
    Y = sp.diags_array(y)

    alpha = cp.Variable(n, name="alpha")
    v = cp.Variable(d, name="v")

    penalty = cp.sum_squares(v) / 2
    constraints = {
        "lower": alpha >= 0,
        "upper": alpha <= c,
        "balance": y @ alpha == 0,
        "total": cp.sum(alpha) == nu * c.sum(),
        "v": (Y @ X).T @ alpha - v == 0,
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
class NuClassification(Model):
    """One term for each row, with a target of 0. The one beta is rho, which lowers every margin."""

    name = "NuSVCProblem"
    beta_name = "rho"
    without_margin = (
        "At this nu the two classes' reduced hulls meet, so there is no margin between them. "
        "Raise nu, or use a kernel that parts them better."
    )

    def form(self, program: Program, name: str) -> Form:
        nu = self.arguments(program)["nu"]
        return _FORMS[name](program.rows.X, program.signs, program.costs, nu)

    def symbols(self, program: Program, form: Form, score: str) -> Symbols:
        return rho_symbols(program, form, margin=f"yᵢ({score})")

    def view(self, answer: Answer) -> RowView:
        return RowView(rho=float(answer.beta[0]))

    def row_margins(self, program: Program, answer: Answer, margins: RowVector) -> RowVector:
        return margins + answer.beta[0]

    def unit_at(self, answer: Answer) -> float:
        rho = abs(float(answer.beta.sum()))
        return rho if 0 < rho < math.inf else self.unit


def rho_symbols(program: Program, form: Form, *, margin: str) -> Symbols:
    """Say how the forms of a model print whose margins should reach rho."""
    assert program.model.nu
    loss = "ξᵢ" if "slack" in form.variables else "max(0, ρ − mᵢ)"
    return Symbols(
        loss=f" − ν ρ Σᵢ cᵢ + Σᵢ cᵢ {loss}",
        gain="",
        constraints={
            "margin": f"{margin} ≥ ρ − ξᵢ",
            "margins": f"mᵢ = {margin}",
            "total": "Σᵢ αᵢ = ν Σᵢ cᵢ",
        },
        parameters={"ν": program.model.nu},
    )


def rho_program(
    model: NuClassification, data: TrainingRows, signs: Array, features: Features, total: float
) -> Program:
    """Return the program of such a model, in which each unit of rho earns `total`."""
    if not arrays.TINY < total < math.inf:
        raise InvalidProblemError("⟦nu⟧ times the total weight is outside float64's range.")
    K = features.K
    square = float((K.sizes**2).mean()) if K else data.rows.sampled_length**2
    unit = power_of_two_near(_MARGIN_SHARE * total * square)
    costs = arrays.read_only(data.weights)
    E = np.full((len(signs), 1), -1.0)
    return Program(
        terms=Terms(rows=data.rows, signs=signs, targets=0.0, costs=costs, E=E),
        g=np.array([-total]),
        loss=Hinge(),
        fit_intercept=not model.predicts_by_beta,
        features=features,
        model=replace(model, unit=unit, feature_names=data.feature_names),
    )


def require_feasible_nu(nu: float, totals: Array, classes: Array) -> None:
    """Refuse a nu that some pair of classes with these total weights cannot meet."""
    lightest = int(totals.argmin())
    largest = float(2 * totals.min() / (totals.min() + totals.max()))
    if nu <= largest * (1 + _ROUNDING):
        return
    rounding_down = decimal.Context(prec=_SHOWN_DIGITS, rounding=decimal.ROUND_FLOOR)
    shown = float(rounding_down.create_decimal(largest * (1 + _ROUNDING / 2)))
    raise InvalidProblemError(
        f"⟦nu={nu:g}⟧ is infeasible for these class sizes, and the largest nu that works is "
        f"{shown:g}. Each class must supply half of nu, but class {classes.tolist()[lightest]!r} "
        f"has a weight of only {totals.min():g} against {totals.max():g}. Lower nu, or use "
        '⟦class_weight="balanced"⟧.'
    )
