"""The upper bound under constraints: the objective at a point that provably satisfies them."""

import bisect
import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import shifts_of
from svm_cvx.certificate.constrained import allowances
from svm_cvx.certificate.constrained.existence import MAX_ENTRIES, Condition, solution_near
from svm_cvx.certificate.constrained.proposals import best_auxiliary, interior_point
from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.translation import AffineRows, with_zero_columns
from svm_cvx.core.constraints.violations import size_of_terms
from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.data.centring import shift_intercept

_NEAR_MARGIN = 0.01  # terms of a hard margin up to this distance from it count as constraints
_ROUNDS = 8  # each adds the constraints that the last move may have broken
_SHARES = 2.0 ** np.arange(-52, 1)  # of the way from the answer to an interior point
_MAX_RATIONALS = MAX_ENTRIES // 4  # more would take minutes


@dataclass(frozen=True, kw_only=True)
class FeasiblePoint:
    """A feasible real point lies within `radii` of z = (w, u, b), whose b goes with centred rows.

    u holds the entries of the auxiliary variables, and is usually empty.
    """

    z: Array
    radii: Array
    objective: float = math.inf  # at that real point, from above, before the sum's rounding
    size: float = math.inf  # the same, with the absolute value of the user's penalty
    own_penalty: float = 0.0  # at z itself


@dataclass(frozen=True, kw_only=True)
class _Search:
    """Where a feasible (w, u, b) is sought, in the user's coordinates."""

    program: Program
    constraints: Constraints
    rows: AffineRows
    included: RowVector | None  # the terms of a hard margin that are among the rows
    u_units: Array
    moves_hyperplane: bool = True

    @property
    def centre(self) -> Array:
        return np.append(self.program.rows.centre, np.zeros(len(self.u_units)))

    def units(self, z: Array) -> Array:
        """Return a change in each entry of z that is about as large in effect, or 0 if fixed."""
        units = self.program.units_near(z[: self.program.rows.d]) * self.moves_hyperplane
        return np.concatenate([units[:-1], self.u_units, units[-1:]])

    def uncentred(self, z: Array) -> Array:
        return np.append(z[:-1], shift_intercept(z[-1], z[:-1], -self.centre))


def feasible_point(program: Program, answer: Answer, size: float) -> FeasiblePoint | None:
    """Find a feasible point near the answer, whose objective has about this size.

    Nothing here rests on the answer's multipliers.
    """
    constraints = program.constraints
    assert constraints is not None
    if not np.isfinite(np.append(answer.weights, answer.b)).all():
        return None
    completion = best_auxiliary(program, answer.point(program.rows.centre), size)
    if completion is None:
        return None
    u, u_units = completion
    z = np.concatenate([answer.weights, u, [answer.b]])
    search: _Search | None = _Search(
        program=program,
        constraints=constraints,
        rows=constraints.all_rows,
        included=None,
        u_units=u_units,
    )
    if search and isinstance(program.loss, HardMargin):
        search = _with_hard_margin(search, answer)
    if search is None:
        return None

    # If u alone can make up for the solver's inaccuracy, P is that of the answer itself.
    point = _mended(replace(search, moves_hyperplane=False), z) if len(u) else None
    point = point or _mended(search, z)
    return point and _with_objective(search, point)


def _with_hard_margin(search: _Search, answer: Answer) -> _Search | None:
    """Add the terms that are near the margin to the affine constraints."""
    terms = search.program.terms

    def is_near(block: Block, margins: Array) -> Array:
        return np.asarray(~(margins >= block.targets + _NEAR_MARGIN) & (block.costs > 0))

    near = terms.map(is_near, terms.margins(answer.weights, answer.b), read_X=False)
    count = terms.total(lambda _, near: int(near.sum()), near, read_X=False)
    if count * terms.d > MAX_ENTRIES and not terms.rows.in_memory:
        return None
    block, _ = terms.originals(near)
    on_margins = block.margin_matrix(search.program.fit_intercept)
    margin_rows = AffineRows(
        G=with_zero_columns(-on_margins, len(search.u_units)),
        h=-block.targets,
        equality=np.zeros(count, bool),
        owners=["margin"] * count,
    )
    return replace(search, rows=search.rows.joined(margin_rows), included=near)


def _mended(search: _Search, z: Array) -> FeasiblePoint | None:
    """Move z onto the affine constraints, and then into the others."""
    point = _onto_polyhedron(search, z)
    if point and not _meets_nonlinear(search.constraints, search.uncentred(point.z)):
        return _into_nonlinear(search, search.uncentred(point.z))
    return point


def _onto_polyhedron(search: _Search, z: Array) -> FeasiblePoint | None:
    """Move z onto the affine constraints, if possible without the weights that are zero."""
    if not np.isfinite(z).all():
        return None
    units = search.units(z)
    nonzero = (z != 0) | (np.arange(len(z)) >= search.program.rows.d)
    point = _move(search.rows, z, search.centre, units * nonzero)
    return point if point or nonzero.all() else _move(search.rows, z, search.centre, units)


def _move(polyhedron: AffineRows, z: Array, centre: Array, units: Array) -> FeasiblePoint | None:
    """Treat exactly the rows that floats cannot clear, until they can clear all the others."""
    G = polyhedron.G
    highest_excess = G @ z - polyhedron.h + allowances.excess_errors(G, z, polyhedron.h)
    doubtful = polyhedron.equality | ~(highest_excess <= 0)
    conditions: dict[int, Condition] = {}
    for _ in range(_ROUNDS):
        if np.diff(G.indptr) @ doubtful > _MAX_RATIONALS:
            return None
        for i in np.flatnonzero(doubtful).tolist():
            conditions[i] = _condition(polyhedron, i, z, centre, units)
        found = solution_near(list(conditions.values()), len(z))
        if found is None:
            return None
        step, radii = units * found

        longest_move = np.abs(step) + radii
        longest_move[-1] += np.abs(centre) @ longest_move[:-1]  # b, in the user's coordinates
        doubtful = ~(highest_excess + allowances.largest_change(abs(G) @ longest_move) <= 0)
        doubtful[list(conditions)] = False
        if not doubtful.any():
            start = np.append(z[:-1], shift_intercept(z[-1], z[:-1], centre))
            return FeasiblePoint(z=start + step, radii=radii + allowances.step_errors(start, step))
    return None


def _condition(polyhedron: AffineRows, i: int, z: Array, centre: Array, units: Array) -> Condition:
    """Write row i exactly, as a condition on a step in centred coordinates and in these units."""
    G = polyhedron.G
    span = slice(G.indptr[i], G.indptr[i + 1])
    entries = zip(G.indices[span].tolist(), G.data[span].tolist(), strict=True)
    row = {j: Fraction(entry) for j, entry in entries}
    excess = sum(entry * Fraction(z[j]) for j, entry in row.items()) - Fraction(polyhedron.h[i])
    if on_b := row.get(len(centre)):
        for j in np.flatnonzero(centre).tolist():
            row[j] = row.get(j, 0) - on_b * Fraction(centre[j])
    coefficients = {j: entry * Fraction(units[j]) for j, entry in row.items() if entry and units[j]}
    return Condition(
        coefficients=coefficients, excess=excess, equality=bool(polyhedron.equality[i])
    )


def _meets_nonlinear(constraints: Constraints, z: Array) -> bool:
    return all(
        (excess + allowances.nonlinear_errors(sizes) <= 0).all()
        for excess, sizes in constraints.measure_nonlinear(z)
    )


def _into_nonlinear(search: _Search, z: Array) -> FeasiblePoint | None:
    """Go towards an interior point, just far enough for the nonlinear constraints to hold."""
    constraints = search.constraints
    inner = interior_point(constraints, z, search.rows, search.centre, search.units(z))
    if inner is None:
        return None

    def suffices(share: float) -> bool:
        return _meets_nonlinear(constraints, z + share * (inner - z))

    # The move back onto the affine constraints may undo a share that only just suffices.
    first = bisect.bisect_left(_SHARES, True, key=suffices)
    for share in _SHARES[first::2]:
        point = _onto_polyhedron(search, z + share * (inner - z))
        if point is None or _meets_nonlinear(constraints, search.uncentred(point.z)):
            return point
    return None


def _with_objective(search: _Search, point: FeasiblePoint) -> FeasiblePoint | None:
    """Bound the objective over all points within the radii."""
    program = search.program
    loss = program.convex_loss
    w = point.z[: program.rows.d]
    w_radii = point.radii[: program.rows.d]
    b = point.z[-1]

    shifts = shifts_of(program, Answer(w=w, b=search.uncentred(point.z)[-1], alpha=None))

    def total_paid(block: Block, included: Array | None) -> float:
        magnitudes = arrays.magnitudes(block.X)
        change = allowances.largest_change(magnitudes @ w_radii + point.radii[-1])
        lowest = block.margins(w, b) - rounding.margin_errors(magnitudes, w, b) - change
        if shifts:
            _, errors = shifts.net(block, lowest, np.zeros_like(lowest))
            lowest -= errors
        if included is not None:  # the exact point is proved to meet these margins
            lowest = np.where(included, np.inf, lowest)
        is_feasible = loss.feasible_scale(block, lowest) == 1
        return loss.for_proof.paid(block, lowest).sum() if is_feasible else math.inf

    paid = program.terms.total(total_paid, search.included)
    own_penalty, own_from_above = _own_penalty(search, point)
    if paid == math.inf or not math.isfinite(own_from_above):
        return None
    penalty = rounding.norm_factor(len(w)) * program.penalty.value(np.abs(w) + w_radii)
    return replace(
        point,
        objective=float(penalty + paid + own_from_above),
        size=float(penalty + paid + abs(own_from_above)),
        own_penalty=own_penalty,
    )


def _own_penalty(search: _Search, point: FeasiblePoint) -> tuple[float, float]:
    """Return the user's penalty as CVXPY evaluates it, and the same with room for rounding."""
    constraints = search.constraints
    if constraints.penalty is None:
        return 0.0, 0.0
    z = search.uncentred(point.z)
    step = allowances.probe_steps(z, point.radii)
    here, *nearby = (constraints.penalty_at(*constraints.split(z + k * step)) for k in (0, 1, -1))
    value = float(here.value)
    # On the edge of the penalty's domain, a probe may fall outside it.
    highest = max([value, *filter(math.isfinite, (float(probe.value) for probe in nearby))])
    return value, highest + float(allowances.nonlinear_errors(size_of_terms(here)))
