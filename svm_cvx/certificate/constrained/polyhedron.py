"""A real point near a given one that meets affine constraints exactly."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from svm_cvx.certificate.constrained import allowances
from svm_cvx.certificate.constrained.existence import MAX_ENTRIES, Condition, solution_near
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.data.arrays import Array
from svm_cvx.data.centring import shift_intercept

_ROUNDS = 8  # each adds the constraints that the last move may have broken
_MAX_RATIONALS = MAX_ENTRIES // 4  # more would take minutes


@dataclass(frozen=True, kw_only=True)
class Enclosure:
    """A feasible real point lies within `radii` of `middle`."""

    middle: Array
    radii: Array


def onto_polyhedron(
    polyhedron: AffineRows, z: Array, units: Array, centre: Array | None = None
) -> Enclosure | None:
    """Treat exactly the rows that floats cannot clear, until they can clear all the others.

    `units` are powers of two, or 0 for an entry that may not move. With a `centre`, z is (w, b),
    and the result has the b that goes with rows centred there.
    """
    G = polyhedron.G
    centre = np.zeros(len(z) - 1) if centre is None else centre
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
            return Enclosure(middle=start + step, radii=radii + allowances.step_errors(start, step))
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
