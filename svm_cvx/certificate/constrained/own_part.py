"""Both bounds under a penalty or general constraints of the user's, by the proof for cone programs.

The *own part* is the penalties and the constraints, which make a cone program with no rows of X.
For the upper bound, the answer is completed to a feasible point of it. For the lower bound, the
loss of each sign is replaced by a plane below it, which alpha gives. That program's optimum is no
higher than the problem's, and at the optimal alpha the two are the same.
"""

import math
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.bounds import Shifts
from svm_cvx.certificate.conic.lower import lower_bound
from svm_cvx.certificate.conic.residuals import breach_at
from svm_cvx.certificate.conic.upper import completed, feasible_point, upper_bound
from svm_cvx.certificate.constrained.polyhedron import Enclosure
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.core.answer import Answer
from svm_cvx.core.cone_program import Compiled, ConePoint
from svm_cvx.core.cone_scaling import proposal, with_room
from svm_cvx.core.constraints.auxiliary import fresh_copies
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, powers_of_two

# Each try is in the units of the last one's answer, and spends this share of the gap on moving the
# multipliers inside their cones.
_ROOMS = (0.0, 0.0, 0.2, 0.2)
_CLOSE = 0.1  # of the gap that is asked for; a bound this near to the solver's value is final
_LEAST_SHARE = 1e-3  # of the natural size of w, to stand in where the answer's w is all but zero


@dataclass(frozen=True, kw_only=True)
class Planes:
    """The loss of each sign is at least 0, and at least its row of `rows` times (w, b, 1).

    The b goes with centred rows. Rounding has changed the two slopes by at most `errors` in all.
    """

    rows: Array
    errors: Array


def planes_below_loss(
    program: Program, answer: Answer, dual: DualPoint, shifts: Shifts | None
) -> Planes:
    """Each term pays at least its dual term, less alpha times its margin."""

    def by_sign(block: Block, given_alpha: Array) -> Array:
        alpha = dual.alpha(block, given_alpha)
        dual_terms = dual.loss.dual_terms(block, alpha)
        lost = dual.sum_error * dual.loss.dual_size(block, alpha, dual_terms)
        lost += alpha @ shifts.target_errors(block) if shifts else 0.0
        sides = (block.signs < 0, block.signs > 0)
        planes = [np.append(-block.combine(alpha * s), dual_terms @ s - lost) for s in sides]
        sizes = np.append(arrays.weighted_sum(arrays.magnitudes(block.X), alpha), [alpha.sum(), 0])
        return np.array([*planes, sizes])

    *planes, sizes = program.terms.total(by_sign, answer.alpha)
    return Planes(rows=np.array(planes), errors=dual.sum_error * sizes[:-1])


class OwnPart:
    """The own part of a program, with any further rows on (w, b), around one answer."""

    def __init__(
        self, program: Program, answer: Answer, size: float, rows: AffineRows | None = None
    ) -> None:
        constraints = program.constraints
        assert constraints is not None
        centre = program.rows.centre
        w = cp.Variable(program.rows.d)
        centred_b = b = cp.Variable()
        z = answer.point(centre)
        given = [(w, z[:-1]), (centred_b, z[-1])]
        region = [] if program.fit_intercept else [b == 0]
        if centre.any() and (constraints.involve_b or rows):
            b = cp.Variable()
            given.append((b, answer.b))
            region.append(centred_b == b + centre @ w)
        if rows and len(rows.h):
            region.append(rows.G @ cp.hstack([w, b]) <= rows.h)
        u = fresh_copies(constraints.u)
        region += constraints.at(w, b, u).values()
        objective = program.penalty.expression(w) + constraints.penalty_at(w, b, u) + 0 * centred_b
        self._compiled = Compiled(cp.Problem(cp.Minimize(objective), region))
        self.shift = self._compiled.curvature.shift

        self._size = size if 0 < size < math.inf else 1.0
        self._on_z = self._compiled.columns(w, centred_b)
        self._given = self._compiled.columns(*(variable for variable, _ in given))
        self._x = self._compiled.holding(given)

        known = np.maximum(np.abs(z), self._usual_sizes(program, z[:-1]))

        # Far from the origin b all but cancels x.w, so a solver gets the centred b in its place.
        self._basis = sp.eye_array(len(self._x), format="csr")
        if b is not centred_b:
            places = np.repeat(self._compiled.columns(b), len(centre)), self._on_z[:-1]
            self._basis -= sp.csr_array((centre, places), self._basis.shape)
            known = np.append(known, known[-1])
        centred = self._compiled.program.in_basis(self._basis)
        self._centred_units = centred.units_beside(self._given, known)
        self._units = abs(self._basis) @ self._centred_units

    def as_it_is(self) -> tuple[float, float]:
        """Estimate the penalties at the answer itself, and by what share it breaks a constraint."""
        program = self._compiled.program
        if (x := self._completion()) is None:
            return math.inf, math.inf
        return program.value(x), breach_at(program, x, self._units)

    def feasible(self) -> tuple[Enclosure, float] | None:
        """Return a box around a feasible (w, b), and a bound on the penalties there."""
        program = self._compiled.program
        x = self._completion()
        units = powers_of_two(self._units)
        if x is None or (point := feasible_point(program, x, units)) is None:
            return None
        box = Enclosure(middle=point.middle[self._on_z], radii=point.radii[self._on_z])
        return box, upper_bound(program, point)

    def lower(self, planes: Planes, tol: float) -> tuple[float, Array | None]:
        """Bound the optimum from below. Returns also the w at which the planes have theirs."""
        own = self._compiled.program
        n = len(own.q)
        # The two further unknowns are what each sign pays.
        slopes = np.zeros((2, n))
        slopes[:, self._on_z] = planes.rows[:, :-1]
        rows = sp.csr_array(np.block([[slopes, -np.eye(2)], [np.zeros((2, n)), -np.eye(2)]]))
        program = own.with_unknowns(np.ones(2)).with_rows(
            rows, np.append(-planes.rows[:, -1], [0, 0])
        )
        if not np.isfinite(np.append(planes.rows, planes.errors)).all():
            return -math.inf, None
        curvature = self._compiled.curvature
        curvature = replace(curvature, P=program.P, floor=np.append(curvature.floor, [0, 0]))
        # With any error at all, the two that pay are never taken for idle.
        errors = np.append(np.bincount(self._on_z, planes.errors, n), [EPS, EPS])

        best, w = -math.inf, None
        gap = tol * self._size
        basis = sp.block_diag([self._basis, sp.eye_array(2)], format="csr")
        centred = program.in_basis(basis)
        units = np.append(self._centred_units, [self._size] * 2)
        found = None
        for room in _ROOMS:
            roomy, in_y = centred, np.zeros(len(centred.c))
            if found:
                roomy, in_y = with_room(centred, found, units, primal=0.0, dual=room * gap)
            found = proposal(roomy, units, size=self._size)
            if found is None:
                units = centred.balanced_units
                continue
            point = ConePoint(x=basis @ found.x, y=found.y + in_y)
            bound = lower_bound(
                program, curvature, point, units=abs(basis) @ units, gap=gap, slope_errors=errors
            )
            if bound >= best:
                best, w = bound, point.x[self._on_z[:-1]]
            if abs(program.value(point.x) - best) <= _CLOSE * gap:
                break
            units = centred.units_at(found.x)
        return best, w

    def _completion(self) -> Array | None:
        program = self._compiled.program
        return completed(program, self._x, self._given, self._units, size=self._size)

    def _usual_sizes(self, program: Program, w: Array) -> Array:
        """Return the size of each weight near w, which is never zero, and that of b."""
        longest = math.sqrt(self._size) if program.penalty.l2 else self._size
        natural = min(longest, program.model.unit / program.row_length)
        units = program.units_near(np.append(w, _LEAST_SHARE * natural))
        return np.append(units[:-1], program.model.unit)
