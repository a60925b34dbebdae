"""The primal (Cortes and Vapnik), for rows X, labels y of -1 or +1, and costs c.

    minimise    1/2 |w|^2 + sum_i c_i slack_i
    subject to  y_i (x_i.w + b) >= 1 - slack_i
                slack_i >= 0

The labels multiply X beforehand, as Y = diag(y). With cp.multiply(y, X @ w + b) in their place,
HiGHS and PIQP can silently return w = 0.
"""

import cvxpy as cp
import scipy.sparse as sp

from svm_cvx.core.form import Form
from svm_cvx.data.arrays import Array, Matrix


def primal(X: Matrix, y: Array, c: Array) -> Form:
    """Declare the soft margin. The multipliers of "margin" are alpha, and of "slack" are mu."""
    n, d = X.shape
    Y = sp.diags_array(y)

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    slack = cp.Variable(n, name="slack")

    penalty = cp.sum_squares(w) / 2
    loss = c @ slack
    constraints = {
        "margin": Y @ X @ w + y * b >= 1 - slack,
        "slack": slack >= 0,
    }

    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "slack": slack},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def hard_margin(X: Matrix, y: Array) -> Form:
    """Declare the hard margin, which is the same with no slack."""
    Y = sp.diags_array(y)

    w = cp.Variable(X.shape[1], name="w")
    b = cp.Variable(name="b")

    penalty = cp.sum_squares(w) / 2
    constraints = {"margin": Y @ X @ w + y * b >= 1}

    return Form(
        program=cp.Problem(cp.Minimize(penalty), list(constraints.values())),
        variables={"w": w, "b": b},
        constraints=constraints,
        penalty_term=penalty,
        data_term=cp.Constant(0.0),
    )
