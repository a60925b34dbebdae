"""The nu-classifier (Schölkopf, Smola, Williamson and Bartlett), for labels y of -1 or +1.

The margin rho is a variable, and each unit of it earns nu times the total cost. At the optimum it
is never negative, so no constraint says so.
"""

import cvxpy as cp
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.forms.form import Form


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
