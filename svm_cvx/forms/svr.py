"""Regression with a tube of half-width epsilon (Vapnik), for rows X and targets y.

A row above the tube costs c for each unit, and one below it c*. The two are equal unless a quantile
is wanted.
"""

import cvxpy as cp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.forms.form import Form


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
    )
