"""Whether two bounds, and the answer's feasibility, amount to a certificate."""

import math
from collections.abc import Mapping

from svm_cvx.core.report import Certificate, Residuals

# The answer itself must be feasible, and not merely lie near a point that is.
_FEASIBILITY = (
    "stationarity_b",
    "stationarity_rho",
    "stationarity_epsilon",
    "stationarity_beta",
    "primal_feasibility",
    "dual_feasibility",
    "constraint_feasibility",
)
_NEGATIVE_GAP = -1e-12  # bounds that cross by more than this show that something is wrong
_SMALLEST_OBJECTIVE = 1e-280  # below this, underflow voids the allowances for rounding


def conclude(
    *,
    lower: float,
    upper: float,
    independent: bool,
    w_distance_bound: float,
    kkt: Mapping[str, float],
    worst_rows: tuple[int, ...],
    tol: float,
    least_objective: float = 0.0,
    zero_is_exact: bool = False,
) -> Certificate:
    """Return the certificate. This is the only place that decides whether one holds.

    An upper bound of 0 closes the gap only with `zero_is_exact`, since it may be an underflow.
    """
    if not independent and lower > upper:  # a known point beats the solver's bound
        lower = least_objective
    gap = 0.0 if zero_is_exact and lower == upper == 0 else relative_gap(lower, upper)
    return Certificate(
        primal_objective=upper,
        dual_objective=lower,
        relative_gap=gap,
        holds=certificate_error(gap, kkt) <= tol,
        kkt=Residuals(kkt),
        w_distance_bound=w_distance_bound,
        independent=independent,
        tol=tol,
        worst_rows=worst_rows,
    )


def relative_gap(lower: float, upper: float) -> float:
    """Return the gap over the larger bound in size, which is P unless a bound is negative."""
    size = max(abs(upper), -lower)
    return (upper - lower) / size if _SMALLEST_OBJECTIVE < size < math.inf else math.inf


def certificate_error(gap: float, kkt: Mapping[str, float]) -> float:
    """Return the least tolerance at which the certificate holds."""
    if not gap >= _NEGATIVE_GAP:
        return math.inf
    return max(gap, *(kkt.get(name, 0.0) for name in _FEASIBILITY))


def w_distance_bound(lower: float, upper: float, modulus: float) -> float:
    """Bound |w - w*| at the point that gave `upper`, since P is strongly convex in w."""
    if not modulus or upper == math.inf:
        return math.inf
    return math.sqrt(2 * max(upper - lower, 0.0) / modulus)
