"""The hinge form. The best slack for a given (w, b) is max(0, 1 - m), so the primal becomes

minimise  1/2 |w|^2 + sum_i c_i max(0, 1 - m_i),   where m_i = y_i (x_i.w + b)
"""

import cvxpy as cp
import scipy.sparse as sp

from svm_cvx.core.form import Form
from svm_cvx.data.arrays import Array, Matrix


def hinge(X: Matrix, y: Array, c: Array) -> Form:
    """Declare the hinge form. The margins are a variable, so that alpha is their multiplier."""
    n, d = X.shape
    Y = sp.diags_array(y)

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    margins = cp.Variable(n, name="margins")

    penalty = cp.sum_squares(w) / 2
    loss = c @ cp.pos(1 - margins)
    constraints = {"margins": margins == Y @ X @ w + y * b}

    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "margins": margins},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )
