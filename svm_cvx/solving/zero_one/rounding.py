"""The allowances in the bounds of the 0/1 loss. docs/rounding.md derives each function."""

from svm_cvx.data.arrays import EPS
from svm_cvx.solvers.scip import FEASIBILITY_TOLERANCE

_RELATIVE_EPSILON = 1e-9  # SCIP takes numbers that agree to this share for equal


def count_factor(n: int, d: int) -> float:
    """Return the factor that raises a computed 0/1 objective above the true one."""
    return 1 + (n + d) * EPS


def trusted_bound(bound: float) -> float:
    """Lower SCIP's bound, on a problem whose objective is of order 1, by its tolerances."""
    return max(bound * (1 - _RELATIVE_EPSILON) - FEASIBILITY_TOLERANCE, 0.0)
