"""The box-constrained dual. Minimising the primal's Lagrangian over w, b and the slacks leaves

maximise    sum_i alpha_i - 1/2 |v|^2
subject to  0 <= alpha_i <= c_i          (from the slacks)
            sum_i alpha_i y_i = 0        (from b)
            v = sum_i alpha_i y_i x_i    (from w)
"""

import cvxpy as cp
import scipy.sparse as sp

from svm_cvx.core.form import Form
from svm_cvx.data.arrays import Array, Matrix


def dual(X: Matrix, y: Array, c: Array) -> Form:
    """Declare the dual. The multipliers of "upper", "balance" and "v" are the slacks, b and w."""
    n, d = X.shape
    Y = sp.diags_array(y)

    alpha = cp.Variable(n, name="alpha")
    v = cp.Variable(d, name="v")

    total = cp.sum(alpha)
    penalty = cp.sum_squares(v) / 2
    constraints = {
        "lower": alpha >= 0,
        "upper": alpha <= c,
        "balance": y @ alpha == 0,
        "v": (Y @ X).T @ alpha - v == 0,
    }

    return Form(
        program=cp.Problem(cp.Maximize(total - penalty), list(constraints.values())),
        variables={"alpha": alpha, "v": v},
        constraints=constraints,
        data_term=total,
        penalty_term=penalty,
    )
