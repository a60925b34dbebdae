"""The upper bound: a real point near the answer that lies in every cone exactly.

The core's linear rows are met in rational arithmetic, and its other cones by a short move towards a
point deep inside them. Then the layers that were peeled off are mended, from the inside out.
Nothing here rests on multipliers.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.conic import rounding
from svm_cvx.certificate.conic.peeling import Layer, peel
from svm_cvx.certificate.constrained.polyhedron import Enclosure, onto_polyhedron
from svm_cvx.core.cone_program import ConeProgram
from svm_cvx.core.cone_scaling import proposal
from svm_cvx.core.cones import Cones, shortest_steps
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.data.arrays import TINY, Array

_ROUNDS = 3  # each keeps in the core the cones that their own unknowns could not mend
_SPARE = 1.125  # of a step, and of the errors that it must clear, since the step is rounded too
_CLEARANCE = 4.0  # of a row's rounding error, which the radii of the box then add to
_ZERO_UNIT = 2.0**-30  # of its usual unit, for an unknown that is exactly 0, so that others move
_FEW_BROKEN = 100  # linear rows, beyond which going inside them is quicker than rationals are
# Of each unit. A deep point is first sought very near, so that going there costs little.
_REACHES = (2.0**-6, 4.0)
_SHARES = 4.0 ** np.arange(-24, 1)  # of the way to it
_EXACT_TRIES = 4  # of those shares, each of which costs rational arithmetic
_ROUGHLY = 1e-8  # the tolerance for that point
_LEEWAYS = (0.0, 1e-2, 4.0)  # of its unit, by which a given unknown may be infeasible


def upper_bound(program: ConeProgram, point: Enclosure | None) -> float:
    """Bound the objective at the feasible point."""
    if point is None:
        return np.inf
    value, error = rounding.objective(program, point.middle, point.radii)
    return float(np.fmin(value + error, np.inf))


@np.errstate(all="ignore")
def feasible_point(program: ConeProgram, x: Array, units: Array) -> Enclosure | None:
    """Return a box near x that holds a feasible point. `units` are powers of two, or 0 if fixed."""
    if not np.isfinite(x).all():
        return None
    units = np.where(x == 0, _ZERO_UNIT * units, units)
    kept = np.zeros(len(program.c), bool)
    for _ in range(_ROUNDS):
        layers, in_core = peel(program, units, kept)
        point = _in_core(program.of_rows(in_core), x, units)
        if point is None:
            return None
        for layer in reversed(layers):
            point = _mended(program, layer, point)
        broken = ~(in_core | program.is_equality | rows_inside(program, point))
        if not broken.any():
            return point
        kept |= broken
    return None


def with_same_zeros(program: ConeProgram, x: Array, units: Array) -> Enclosure | None:
    """Return a feasible point with x's zeros, whose whole box meets the inequalities.

    The answer is the box's middle. If rounding left that outside a row, it would owe a slack that
    the upper bound does not pay for.
    """
    units = units * (x != 0)
    # An unknown that an equality defines, such as a margin, brings that row's rounding with it.
    defined = feasible_point(program.of_rows(program.is_equality), x, units)
    if defined is None:
        return None
    _, errors = rounding.slack(program, x, defined.radii)
    is_inequality = program.is_linear & ~program.is_equality
    room = _CLEARANCE * errors * (is_inequality & (program.magnitudes @ units > 0))
    point = feasible_point(replace(program, c=program.c - room), x, units)
    return point if point and rows_inside(program, point)[is_inequality].all() else None


def completed(
    program: ConeProgram, x: Array, given: Array, units: Array, *, size: float
) -> Array | None:
    """Propose the best values for the other unknowns, where those numbered `given` are as in x."""
    is_given = np.isin(np.arange(len(x)), given)
    if is_given.all():
        return x
    start = np.where(is_given, x, 0.0)
    for leeway in _LEEWAYS if program.A[:, given].nnz else _LEEWAYS[:1]:
        columns = np.flatnonzero(~is_given | bool(leeway))
        steps = program.in_steps_from(start, columns)
        own_units = units[columns]
        if leeway:
            steps = _with_leeway(steps, given, leeway * units[given], size or 1.0)
            own_units = np.append(np.where(is_given, leeway * units, units), 1.0)
        if found := proposal(steps, own_units, size=size):
            start[columns] += found.x[: len(columns)] * ~is_given[columns]
            return start
    return None


def _with_leeway(steps: ConeProgram, given: Array, limits: Array, price: float) -> ConeProgram:
    """Let these unknowns go a share of the way to their limits. That share is one more unknown."""
    n = len(steps.q)
    both_ways = sp.eye_array(n, format="csr")[given]
    both_ways = sp.vstack([both_ways, -both_ways, sp.csr_array((1, n))])
    rows = sp.hstack([both_ways, np.concatenate([-limits, -limits, [1.0]])[:, None]])
    return steps.with_unknowns(np.array([price])).with_rows(
        rows, np.append(np.zeros(2 * len(given)), 1.0)
    )


def rows_inside(program: ConeProgram, point: Enclosure) -> Array:
    """Mark the rows of each cone that holds the slack of every point in the box."""
    s, errors = rounding.slack(program, point.middle, point.radii)
    inside = program.by_row(lambda own: own.contains(s[own.rows], errors[own.rows])[:, None])
    return inside > 0


def _mended(program: ConeProgram, layer: Layer, point: Enclosure) -> Enclosure:
    """Solve the layer's equalities for their own unknowns, and raise its slacks far enough."""
    x = point.middle.copy()
    radii = point.radii.copy()
    s, errors = rounding.slack(program, x, radii)

    defines = program.is_equality[layer.rows]
    rows, columns, entries = (part[defines] for part in (layer.rows, layer.columns, layer.entries))
    x[columns] += s[rows] / entries
    # The errors have room for those two roundings, though not for an underflow.
    radii[columns] = errors[rows] / np.abs(entries) + TINY * (errors[rows] > 0)

    easing = np.zeros(len(s))
    easing[layer.rows] = program.by_row(lambda cones: cones.easing)[layer.rows]
    changes = program.by_row(lambda cones: _change_to_enter(cones, s, errors, easing))
    moves = -changes[layer.rows] / layer.entries
    longest = np.zeros(len(x))
    np.maximum.at(longest, layer.columns, np.abs(moves))
    signs = np.sign(np.bincount(layer.columns, moves, len(x)))
    return Enclosure(middle=x + signs * longest, radii=radii)


def _change_to_enter(cones: Cones, s: Array, errors: Array, easing: Array) -> Array:
    """Return the change along `easing` that takes each cone's box into it, or 0 if none does."""
    changes = np.zeros(cones.rows.shape)
    is_eased = easing[cones.rows].any(axis=1)
    if not is_eased.any():
        return changes
    is_broken = is_eased & ~cones.contains(s[cones.rows], errors[cones.rows])
    if not is_broken.any():
        return changes
    broken = cones.among(is_broken, np.arange(len(s)))
    s, errors, easing = (part[broken.rows] for part in (s, errors, easing))

    def suffices(steps: Array) -> Array:
        return broken.contains(s + steps[:, None] * easing, _SPARE * errors)

    _, steps = shortest_steps(suffices, (np.abs(s) + errors).max(axis=1) + TINY)
    changes[is_broken] = _SPARE * np.where(steps < np.inf, steps, 0.0)[:, None] * easing
    return changes


def _in_core(core: ConeProgram, x: Array, units: Array) -> Enclosure | None:
    """Try x, and then points on the way to one deep inside all cones, or inside the curved ones."""
    x, rooms = _within_bounds(core, x)
    linear = core.of_rows(core.is_linear)
    curved = core.of_rows(~core.is_linear)
    rows = AffineRows(G=linear.A, h=linear.c, equality=linear.is_equality, owners=[])

    def as_box(x: Array) -> Enclosure:
        return Enclosure(middle=x, radii=np.zeros(len(x)))

    def settled(x: Array, rooms: Array) -> Enclosure | None:
        gentle = np.minimum(units, rooms)
        point = onto_polyhedron(rows, x, gentle)
        if point is None and (gentle < units).any():
            point = onto_polyhedron(rows, x, units)
        return point if point and rows_inside(curved, point).all() else None

    is_few = np.count_nonzero(linear.c - linear.A @ x < 0) <= _FEW_BROKEN
    if is_few and rows_inside(curved, as_box(x)).all() and (point := settled(x, rooms)):
        return point
    for reach, deepened in product(_REACHES, (~core.is_equality, ~core.is_linear)):
        step = _step_inside(core, x, reach * units, deepened) if deepened.any() else None
        if step is None:
            continue
        cones = core.of_rows(deepened)
        trials = (x + share * step for share in _SHARES)
        inside = [trial for trial in trials if rows_inside(cones, as_box(trial)).all()]
        # The move onto the linear rows may undo a share that only just suffices.
        for trial in inside[: 2 * _EXACT_TRIES : 2]:
            if point := settled(*_within_bounds(core, trial)):
                return point
    return None if is_few else settled(x, rooms)


def _within_bounds(core: ConeProgram, x: Array) -> tuple[Array, Array]:
    """Clip x to the rows that hold one unknown alone. Returns also each room, rounded down."""
    rows = np.flatnonzero(core.is_linear & (np.diff(core.A.indptr) == 1))
    places = core.A.indptr[rows]
    columns, entries = core.A.indices[places], core.A.data[places]
    limits = core.c[rows] / entries
    low, high = np.full((2, len(x)), [[-np.inf], [np.inf]])
    is_floor = (entries < 0) | core.is_equality[rows]
    is_ceiling = (entries > 0) | core.is_equality[rows]
    np.maximum.at(low, columns[is_floor], limits[is_floor])
    np.minimum.at(high, columns[is_ceiling], limits[is_ceiling])
    x = np.clip(x, low, high)
    return x, 2.0 ** np.floor(np.log2(np.maximum(np.minimum(x - low, high - x), 0.0)))


def _step_inside(core: ConeProgram, x: Array, reach: Array, deepened: Array) -> Array | None:
    """Propose a short step that keeps every cone, and goes deep into those of the marked rows."""
    columns = np.intersect1d(core.A.indices, np.flatnonzero(reach))
    if not len(columns):
        return None
    steps = core.in_steps_from(x, columns)
    is_changed = core.whole_cones(np.diff(core.A[:, columns].indptr) > 0)
    inward = steps.by_row(lambda cones: cones.inward) * deepened[is_changed]
    # Each cone goes in by the same share of what the step can change in it.
    depths = inward * replace(steps, c=np.zeros(len(inward))).row_sizes(reach[columns])
    # The depth is one more unknown, after the others.
    steps = steps.minimising(np.zeros(len(columns))).with_unknowns(-np.ones(1), depths[:, None])
    limits = np.append(reach[columns], 1.0)
    may_bind = ~steps.is_linear | (steps.c <= abs(steps.A) @ limits) | steps.is_equality
    steps = steps.of_rows(may_bind).within(np.arange(len(limits)), limits)
    found = proposal(steps, limits, tol=_ROUGHLY)
    if found is None or not found.x[-1] > 0:
        return None
    return np.bincount(columns, found.x[:-1], len(x))
