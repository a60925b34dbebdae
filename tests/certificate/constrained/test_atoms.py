"""CVXPY's functions of each kind of cone, as a penalty and as a constraint."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import svm_cvx
from svm_cvx import SVCProblem

WINE = load_wine()
X, Y = scale(WINE.data[:, [0, 1, 2, 3, 4, 6]]), np.where(WINE.target == 1, 1.0, -1.0)
ATOMS = {
    "power": lambda w: cp.pnorm(w, 1.5, approx=False),
    "divergence": lambda w: cp.sum(cp.kl_div(w + 1, np.ones(6))),
    "x exp x": lambda w: cp.sum(cp.xexp(cp.abs(w))),
    "a matrix with empty entries": lambda w: -cp.log_det(cp.diag(w + 1)),
    "largest eigenvalues": lambda w: cp.lambda_sum_largest(cp.diag(w) + np.ones((6, 6)), 2),
    "sorted, with optima along a ray": lambda w: cp.dotsort(cp.abs(w), np.arange(6.0)),
}


@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.parametrize("role", ["penalty", "constraints"])
def test_it_is_certified_at_the_optimum_of_plain_cvxpy(name, role):
    atom = ATOMS[name]
    w, b = cp.Variable(6, value=np.zeros(6)), cp.Variable()
    limit = atom(w).value + 0.3
    own = {"penalty": lambda w, b: 5 * atom(w), "constraints": lambda w, b: [atom(w) <= limit]}
    usual = cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(Y, X @ w + b)))
    if role == "penalty":
        plain = cp.Problem(cp.Minimize(usual + own[role](w, b)))
    else:
        plain = cp.Problem(cp.Minimize(usual), own[role](w, b))
    solution = svm_cvx.solve(SVCProblem(X, Y, **{role: own[role]}))
    assert solution.status == "certified"
    assert solution.objective == pytest.approx(plain.solve("CLARABEL"), rel=2e-6)


def test_a_panic_in_clarabel_is_a_failed_attempt(monkeypatch):
    def panic(*arguments):
        raise type("PanicException", (BaseException,), {})

    monkeypatch.setattr(CLARABEL, "solve_via_data", panic)
    x = cp.Variable(2)
    solution = svm_cvx.solve(cp.Problem(cp.Maximize(cp.sum(x)), [cp.norm(x) <= 1]))
    assert solution.attempts[0].status == "failed"
    assert solution.objective == pytest.approx(2**0.5)
