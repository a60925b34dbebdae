"""The one-class machine (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson), for rows X.

It is the nu-classifier with one class, and with the origin in the place of the other.
"""

import cvxpy as cp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.forms.form import Form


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
