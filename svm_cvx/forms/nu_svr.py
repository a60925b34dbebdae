"""Nu-regression (Schölkopf, Smola, Williamson and Bartlett), for rows X, targets y and costs c.

The tube's half-width epsilon is a variable, and each unit of it costs nu times the total cost.
"""

import cvxpy as cp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.forms.form import Form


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
    )
