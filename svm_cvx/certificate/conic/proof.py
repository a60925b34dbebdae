"""From a point of a cone program to its certificate: both bounds, the residuals and a verdict."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.certificate.conic.lower import lower_bound
from svm_cvx.certificate.conic.residuals import residuals, worst_ratio
from svm_cvx.certificate.conic.upper import completed, feasible_point, upper_bound
from svm_cvx.certificate.constrained.polyhedron import Enclosure
from svm_cvx.certificate.evaluation import conclude, relative_gap
from svm_cvx.core.cone_program import Compiled, ConePoint, ConeProgram
from svm_cvx.core.cone_scaling import balanced_units, units_at
from svm_cvx.core.solution import Certificate
from svm_cvx.data.arrays import Array

_TRACES = (1e-5, 1e-7)  # of its unit; a smaller entry may be what a solver leaves of a zero

_NO_ROOM = (
    "The proof needs an exactly feasible point near the answer, and found none. Remove any "
    "constraint that follows from the others, and write one that leaves no room as an equation: "
    "w[:2] == 0 for norm(w[:2]) <= 0."
)
_RUNS_OFF = (
    "The proof needs to bound how far each variable can be from the answer, and could not. Some "
    "may be free to grow at next to no cost, so give them a penalty or bounds."
)
_NEAR_ZERO = (
    "The optimum is 0 or nearly so, and the gap is relative to it. Add a constant to the objective."
)
_ROUGH = (
    "No solver's point was accurate enough. Bring the numbers nearer to 1, as by standardising X, "
    "allow more time, or raise ⟦tol⟧."
)


@dataclass(frozen=True, kw_only=True)
class Proof:
    """`point` is the answer that the certificate is about, and `dual` gave the other bound."""

    certificate: Certificate
    point: ConePoint
    dual: ConePoint
    feasible: Enclosure | None
    obstacle: str  # what is in the way, if the certificate does not hold


@np.errstate(all="ignore")
def prove(
    compiled: Compiled, found: ConePoint, tol: float, sparse: Iterable[cp.Variable] = ()
) -> Proof:
    """Certify a solver's point. The answer is the feasible point that is found beside it.

    Entries of the `sparse` variables that are all but zero become exactly zero, if the gap allows that.
    """
    program = compiled.program
    units = units_at(program, found.x)
    lower = _lower(compiled, found, units, tol)
    may_vanish = np.isin(np.arange(len(units)), compiled.columns(*sparse))
    for x in [*without_small_entries(found.x, units * may_vanish), found.x]:
        feasible = feasible_point(program, x, units)
        if relative_gap(lower, upper_bound(program, feasible)) <= tol:
            break
    point = replace(found, x=feasible.middle) if feasible else found
    return _proof(compiled, point, found, feasible, lower, residuals(program, point, units), tol)


@np.errstate(all="ignore")
def prove_given(
    compiled: Compiled, values: list[tuple[cp.Variable, Any]], optimum: ConePoint | None, tol: float
) -> Proof:
    """Certify these values of some variables as they are, with the multipliers of another point.

    A move that feasibility needs counts as a breach of it, by its length and by what it is worth.
    """
    program = compiled.program
    given = compiled.columns(*(variable for variable, _ in values))
    held = compiled.holding(values)
    optimum = optimum or ConePoint(x=held, y=np.zeros(len(program.c)))
    units = units_at(program, optimum.x)
    lower = _lower(compiled, optimum, units, tol)

    x = completed(program, held, given, units, size=abs(program.value(optimum.x)))
    feasible = None if x is None else feasible_point(program, x, units)
    point = replace(optimum, x=held if x is None else x)
    kkt = residuals(program, point, units)
    if feasible:
        moves = np.abs(feasible.middle - held)[given] + feasible.radii[given]
        before, after = program.value(point.x), program.value(feasible.middle)
        worth = worst_ratio(abs(after - before), max(abs(before), abs(after)))
        kkt["primal_feasibility"] = max(
            worst_ratio(moves, np.maximum(units, np.abs(held))[given]), worth
        )
    return _proof(compiled, point, optimum, feasible, lower, kkt, tol)


def _lower(compiled: Compiled, point: ConePoint, units: Array, tol: float) -> float:
    program = compiled.program
    size = abs(program.value(point.x)) or float(np.abs(program.q) @ units) or 1.0
    return lower_bound(program, compiled.curvature, point, units=units, gap=tol * size)


def without_small_entries(x: Array, units: Array) -> Iterator[Array]:
    """Yield x with zero for each entry that is tiny beside its unit, and then for fewer of them."""
    count = len(x) + 1
    for share in _TRACES:
        is_trace = (x != 0) & (np.abs(x) < share * units)
        if 0 < np.count_nonzero(is_trace) < count:
            count = np.count_nonzero(is_trace)
            yield np.where(is_trace, 0.0, x)


def _proof(
    compiled: Compiled,
    point: ConePoint,
    dual: ConePoint,
    feasible: Enclosure | None,
    lower: float,
    kkt: dict[str, float],
    tol: float,
) -> Proof:
    upper = upper_bound(compiled.program, feasible)
    certificate = certificate_of(compiled, lower, upper, kkt, tol)
    obstacle = _ROUGH
    if max(kkt["stationarity"], kkt["primal_feasibility"]) <= math.sqrt(tol):
        obstacle = _NO_ROOM if upper == math.inf else _RUNS_OFF if lower == -math.inf else _ROUGH
    if feasible and abs(upper) <= tol * _size_of_terms(compiled.program, point.x):
        obstacle = _NEAR_ZERO
    return Proof(
        certificate=certificate, point=point, dual=dual, feasible=feasible, obstacle=obstacle
    )


def _size_of_terms(program: ConeProgram, x: Array) -> float:
    """Return what the objective would be if its terms were of their usual size, and none cancelled."""
    units = np.maximum(units_at(program, x), balanced_units(program))
    return float(
        units @ (abs(program.P) @ units) + np.abs(program.q) @ units + abs(program.constant)
    )


def certificate_of(
    compiled: Compiled, lower: float, upper: float, kkt: dict[str, float], tol: float
) -> Certificate:
    """Return the certificate with these bounds on the cone program, in the user's own sense."""
    lower, upper = (lower, upper) if compiled.sense > 0 else (-upper, -lower)
    return conclude(
        lower=lower,
        upper=upper,
        independent=True,
        w_distance_bound=math.inf,
        kkt=kkt,
        worst_rows=(),
        tol=tol,
        zero_is_exact=True,
        diagonal_shift=compiled.curvature.shift,
    )
