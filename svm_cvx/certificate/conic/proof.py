"""From a point of a cone program to its certificate: both bounds, the residuals and a verdict."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.certificate.conic.lower import lower_bound
from svm_cvx.certificate.conic.residuals import residuals, worst_ratio
from svm_cvx.certificate.conic.upper import completed, feasible_point, upper_bound, with_same_zeros
from svm_cvx.certificate.constrained.polyhedron import Enclosure
from svm_cvx.certificate.evaluation import conclude, relative_gap
from svm_cvx.core.cone_program import Compiled, ConePoint, ConeProgram
from svm_cvx.core.solution import Certificate
from svm_cvx.data.arrays import Array

_TRACES = (1e-5, 1e-7)  # of its unit; a smaller entry may be what a solver leaves of a zero


@dataclass(frozen=True, kw_only=True)
class Proof:
    """`point` is the answer that the certificate is about, and `dual` gave the other bound."""

    certificate: Certificate
    point: ConePoint
    dual: ConePoint
    feasible: Enclosure | None
    lower: float  # these two bound the cone program, which always minimises
    upper: float


@np.errstate(all="ignore")
def prove(
    compiled: Compiled, found: ConePoint, tol: float, sparse: Iterable[cp.Variable] = ()
) -> Proof:
    """Certify a solver's point. The answer is the feasible point that is found beside it.

    Entries of the `sparse` variables that are tiny become exactly zero, if the gap allows that.
    """
    program = compiled.program
    units = program.units_at(found.x)
    lower = _lower(compiled, found, units, tol)
    is_users = np.isin(np.arange(len(units)), compiled.columns(*compiled.variables))
    may_vanish = ~is_users | np.isin(np.arange(len(units)), compiled.columns(*sparse))
    feasible = _best_feasible(program, found.x, units, may_vanish, lower, tol)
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
    units = program.units_at(optimum.x)
    lower = _lower(compiled, optimum, units, tol)

    x = completed(program, held, given, units, size=abs(program.value(optimum.x)))
    may_vanish = ~np.isin(np.arange(len(units)), given)
    feasible = None if x is None else _best_feasible(program, x, units, may_vanish, lower, tol)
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


def _best_feasible(
    program: ConeProgram, x: Array, units: Array, may_vanish: Array, lower: float, tol: float
) -> Enclosure | None:
    """Return the first feasible point that closes the gap, or else the best."""
    best, least = None, math.inf
    for point in _feasible_points(program, x, units, may_vanish):
        upper = upper_bound(program, point)
        if relative_gap(lower, upper) <= tol:
            return point
        if upper < least:
            best, least = point, upper
    return best


def _feasible_points(
    program: ConeProgram, x: Array, units: Array, may_vanish: Array
) -> Iterator[Enclosure | None]:
    """Try x without its tiny entries, and then as it is.

    At a large cost, a slack that is raised over a rounding error can itself be too dear. So the
    last try leaves every zero as it is, and moves the other unknowns instead.
    """
    sparse = list(without_small_entries(x, units * may_vanish))
    for start in (*sparse, x):
        yield feasible_point(program, start, units)
    start = sparse[-1] if sparse else x
    if not start.all():
        yield with_same_zeros(program, start, units)


def without_small_entries(x: Array, units: Array) -> Iterator[Array]:
    """Yield x with zero for each entry that is tiny beside its unit, and then for fewer of them."""
    count = len(x) + 1
    for share in _TRACES:
        is_trace = (x != 0) & (np.abs(x) < share * units)
        if 0 < is_trace.sum() < count:
            count = int(is_trace.sum())
            yield np.where(is_trace, 0.0, x)


def shortfalls(program: ConeProgram, proof: Proof) -> tuple[bool, bool]:
    """Say whether the feasible point is too poor, and whether the multipliers are."""
    value = program.value(proof.dual.x)
    allowed = proof.certificate.tol * abs(value) / 2
    return not proof.upper - value <= allowed, not value - proof.lower <= allowed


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
    return Proof(
        certificate=certificate, point=point, dual=dual, feasible=feasible, lower=lower, upper=upper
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
