"""The cones that a model needs beyond a quadratic program, which decide who can solve it."""

import cvxpy as cp

from svm_cvx.model.programs import CLARABEL

SECOND_ORDER = "second-order"
EXPONENTIAL = "exponential"
POWER = "power"
SEMIDEFINITE = "semidefinite"
INTEGER = "integer"


def cones_of(objective: cp.Expression | float, constraints: list[cp.Constraint]) -> frozenset[str]:
    """Ask CVXPY which cones it needs to minimise `objective` under `constraints`."""
    program = cp.Problem(cp.Minimize(objective), constraints)
    if program.is_qp():
        return frozenset()
    sizes = program.get_problem_data(CLARABEL)[0]["dims"]
    used = {
        SECOND_ORDER: sizes.soc,
        EXPONENTIAL: sizes.exp,
        POWER: sizes.p3d,
        SEMIDEFINITE: sizes.psd,
    }
    return frozenset(cone for cone, size in used.items() if size)
