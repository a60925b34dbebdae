"""How far a step e from the answer can go while its excess stays below H, and so how large r.e is.

The steps are those for which some t in [0, 1] and some sigma in the cones have

    A e + sigma = t s,   e'Pe / 2 + y.sigma <= H   and   |r.e| <= H

The step 0 is one of them. So each entry of e and of sigma has a *reach* upwards and one downwards,
neither of which is negative. They start infinite, and each row narrows them in turn. A crude box
will do, since r is tiny.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_factor, cho_solve

from svm_cvx.certificate.conic.rounding import raised, sum_error
from svm_cvx.core.cone_program import ConeProgram, magnitudes_of
from svm_cvx.core.curvature import Curvature
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, powers_of_two

_MOST_SWEEPS = 30  # each carries a bound through one more of CVXPY's nested functions
_PROGRESS = 0.5  # a sweep that halves no reach has stalled
_MOST_ENTRIES = 8_000_000  # of the dense matrix of the rows that are solved together
_NARROW = 4.0  # a row binds if its slack can reach no more than this many times its terms
_NARROWEST = 1e-6  # of its terms; a row that counted as narrower would swamp the others
_DEPENDENT = 1e-13  # a column this close to the span of the others is not solved for


class Rows:
    """Inequalities M z <= limits, where no limit is negative."""

    def __init__(self, M: Matrix) -> None:
        entries = sp.coo_array(M)
        is_used = entries.data != 0
        columns = entries.col[is_used]
        is_negative = entries.data[is_used] < 0
        self._count, n = M.shape
        self._rows = entries.row[is_used]
        self._sizes = np.abs(entries.data[is_used])
        self._lengths = np.bincount(self._rows, minlength=self._count)
        # A positive entry limits its unknown's reach upwards, and its reach downwards makes room.
        self._limited = columns + n * is_negative
        self._giving = columns + n * ~is_negative

    def narrow(self, reach: Array, limits: Array) -> Array:
        """Lower each reach to what its rows allow. Returns the most that each -M z can be."""
        given = self._sizes * reach.take(self._giving)
        is_infinite = ~(given < np.inf)
        given[is_infinite] = 0.0
        infinite = np.bincount(self._rows, is_infinite, self._count)
        totals = np.bincount(self._rows, given, self._count)
        room = raised(totals + limits, self._lengths)[self._rows] - given
        room[infinite[self._rows] > is_infinite] = np.inf
        np.fmin.at(reach.reshape(-1), self._limited, raised(room / self._sizes, 0))
        return np.where(infinite > 0, np.inf, raised(totals, self._lengths))


@dataclass(frozen=True, kw_only=True)
class Region:
    """The steps from one point. `errors` bound those of `gradient` and of `residual`."""

    program: ConeProgram
    curvature: Curvature
    y: Array
    depths: Array  # of each row's cone: y stays in the dual cone after so long a step outwards
    s: Array
    s_errors: Array
    paid: float  # |y.s|, from above
    gradient: Array
    residual: Array
    errors: Array
    is_exact: Array  # whether an unknown's slope is the program's own
    units: Array
    idle: Callable[[tuple[int, ...]], Array]  # those of some unknowns that may count as fixed

    def bounds_on_residual(self, level: float) -> Iterator[float]:
        """Yield ever better bounds on |r.e|, where H is `level`.

        The curved unknowns first count as one ellipsoid, which is quick and suits a ridge. Then
        they take part like the others, which suits a matrix that is nearly singular.
        """
        is_curved = self.curvature.floor > 0
        radius = float(raised(np.sqrt(2 * level), 0))
        in_rows, in_cut, in_residual = (radius * length for length in self._curved_lengths)
        flat = np.flatnonzero(~is_curved)
        reach = np.full((2, len(flat)), np.inf)
        for hidden in self._narrowing(level, flat, reach, np.append(in_rows, in_cut)):
            yield float(raised(hidden + in_residual, 0))
        if is_curved.any():
            every = np.tile(raised(radius / np.sqrt(self.curvature.floor), 0), (2, 1))
            every[:, flat] = reach
            nothing = np.zeros(len(self.s) + 1)
            yield from self._narrowing(level, np.arange(len(is_curved)), every, nothing)

    def _narrowing(
        self, level: float, columns: Array, reach: Array, from_rest: Array
    ) -> Iterator[float]:
        """Narrow the reach of these unknowns, and yield their part of |r.e| after each sweep.

        The other unknowns add at most `from_rest` to each row of A e, and then to gradient.e.
        """
        A = self.program.A[:, columns]
        rows = Rows(sp.vstack([A, -A, sp.csr_array(self.gradient[None, columns])]))
        weights = (np.abs(self.residual) + self.errors)[columns]
        # Upwards and downwards, t s less the other unknowns' part of A e.
        sides = np.maximum([self.s, -self.s], 0.0) + self.s_errors + from_rest[:-1]
        # gradient.e = r.e - t y.s + y.sigma, and the gradient's error adds as much as r.e does.
        cut = 3 * level + self.paid + from_rest[-1]
        sigma = self._first_sigma()
        # Where the sweeps stall, rows are solved together: first those that bind, and then all.
        sizes = self.program.magnitudes @ self.units + np.abs(self.program.c)
        widest = [np.full(len(sizes), np.inf), _NARROW * sizes]

        for _ in range(_MOST_SWEEPS):
            before = np.append(reach, sigma)
            self._narrow_by_cones(sigma, level)
            limits = sides + sigma[::-1]
            most = rows.narrow(reach, np.append(limits, cut))[:-1].reshape(2, -1)
            np.fmin(sigma, raised(sides + most, 4), out=sigma)
            shares = np.where(weights > 0, weights * reach.max(axis=0), 0.0)
            yield float(raised(shares.sum(), len(shares)))

            if not (np.append(reach, sigma) < _PROGRESS * before).any():
                is_loose = ~(shares <= level / (4 * len(shares) + 1))
                if not (is_loose.any() and widest):
                    return
                is_free = (reach.min(axis=0) == np.inf) & self.is_exact[columns]
                if len(idle := self.idle(tuple(columns[is_free].tolist()))):
                    reach[:, np.isin(columns, idle)] = 0.0
                    continue
                known = magnitudes_of(A) @ np.where(is_loose, 0.0, reach.max(axis=0))
                widths = raised(limits.max(axis=0) + known, np.diff(A.indptr))
                widths[~(sigma.max(axis=0) <= widest.pop())] = np.inf
                found = self._solved_together(columns[is_loose], widths)
                reach[:, is_loose] = np.fmin(reach[:, is_loose], found)

    def _first_sigma(self) -> Array:
        sigma = np.full((2, len(self.s)), np.inf)
        sigma[1, self.program.by_row(lambda cones: cones.heads) > 0] = 0.0
        sigma[:, self.program.is_equality] = 0.0
        return sigma

    @cached_property
    def _by_cone(self) -> Rows:
        """Two rows for each cone, which are at most H: y.sigma, and its inward part alone."""
        program = self.program
        places = program.owners, np.arange(len(self.y))
        inward = self.depths * program.by_row(lambda cones: cones.inward)
        shape = program.owners.max(initial=0) + 1, len(self.y)
        return Rows(sp.vstack([sp.coo_array((part, places), shape) for part in (self.y, inward)]))

    def _narrow_by_cones(self, sigma: Array, level: float) -> None:
        self._by_cone.narrow(sigma, np.array(level))
        for cones in self.program.cones:
            if cones.needs:
                heads = sigma[0, cones.rows[:, cones.heads]]
                limit = raised(cones.tail_limit(heads), heads.shape[1])[:, None]
                for side, is_limited in enumerate(
                    (~cones.heads, ~cones.heads & (cones.easing == 0))
                ):
                    tails = cones.rows[:, is_limited]
                    sigma[side, tails] = np.fmin(sigma[side, tails], limit)

    def _solved_together(self, loose: Array, widths: Array) -> Array:
        """Bound some unknowns, given bounds on the size of their part of each row."""
        reach = np.full(len(loose), np.inf)
        B = self.program.A[:, loose]
        rows, places = _interlocked(B, widths < np.inf)
        if not 0 < max(len(rows), len(places)) * len(places) <= _MOST_ENTRIES:
            return reach
        least = _NARROWEST * (abs(B[rows]) @ self.units[loose])
        B = arrays.dense(B[rows][:, places]) / np.maximum(widths[rows], least)[:, None]
        scales = 1 / powers_of_two(np.abs(B).max(axis=0))
        B *= scales

        if (found := solved_reach(B)) is not None:
            reach[places] = found * scales
        return reach

    @cached_property
    def _curved_lengths(self) -> tuple[Array, float, float]:
        """Bound v.e where e'Pe <= 1, for the curved part v of each row, the gradient and r."""
        errors = sp.csr_array(self.errors[None])
        others = sp.csr_array(np.array([self.gradient, self.residual]))
        in_cut, in_residual = dual_lengths(self.curvature, others)
        in_errors = _over_floor(self.curvature.floor, errors)[0]
        return dual_lengths(self.curvature, self.program.A), in_cut, in_residual + in_errors


def _interlocked(B: Matrix, usable: Array) -> tuple[Array, Array]:
    """Return the rows and the columns that are left without those that a sweep can finish.

    An unknown that stands in one usable row alone follows from it, once the others are known.
    """
    pattern = arrays.with_entries(B, np.ones(B.nnz))
    usable = usable & (np.diff(B.indptr) > 0)
    for _ in range(_MOST_SWEEPS):
        counts = usable @ pattern
        is_spent = usable & (pattern @ (counts == 1) > 0)
        if not is_spent.any():
            break
        usable = usable & ~is_spent
    return np.flatnonzero(usable), np.flatnonzero(usable @ pattern)


def dual_lengths(curvature: Curvature, V: Matrix) -> Array:
    """Bound v.e for each row v of V, where e'Pe <= 1 and e is 0 but for the curved unknowns.

    For any z, v.e = z'Pe + (v - Pz).e, and the first term is at most the root of z'Pz.
    """
    coupled = curvature.coupled
    alone = curvature.floor.copy()
    alone[coupled] = 0.0
    lengths = _over_floor(alone, V)
    if not len(coupled):
        return lengths
    P = arrays.dense(curvature.P[coupled][:, coupled])
    V = V[:, coupled]
    used = np.flatnonzero(np.diff(V.indptr))
    V = arrays.dense(V[used])
    Z = cho_solve(cho_factor(P), V.T).T
    images = Z @ P
    errors = sum_error(len(P)) * (np.abs(Z) @ np.abs(P) + np.abs(V))
    squares = np.vecdot(Z, images) + 2 * np.vecdot(np.abs(Z), errors)
    left = sp.csr_array(np.abs(V - images) + errors)
    lengths[used] += np.sqrt(np.maximum(squares, 0.0)) + _over_floor(curvature.floor[coupled], left)
    return raised(lengths, 0)


def _over_floor(floor: Array, V: Matrix) -> Array:
    """Bound the length of each row, with each entry divided by the root of its floor, if any."""
    inverses = np.divide(1.0, floor, out=np.zeros(len(floor)), where=floor > 0)
    squares = magnitudes_of(V)
    squares.data **= 2
    return np.asarray(np.sqrt(raised(squares @ inverses, len(floor))))


def solved_reach(B: Array) -> Array | None:
    """Bound each |e_j| where no entry of B e exceeds 1 in size, by an approximate left inverse."""
    inverse = np.linalg.pinv(B, rcond=_DEPENDENT)
    sizes = np.abs(inverse)
    defect = np.abs(np.eye(B.shape[1]) - inverse @ B) + sum_error(len(B)) * (sizes @ np.abs(B))
    first = raised(sizes.sum(axis=1), len(B))
    spill = raised(defect.sum(axis=1), len(defect))
    if not spill.max() <= 1 / 2:
        return None
    # e = inverse (B e) + (I - inverse B) e, so no |e_j| exceeds twice the largest of `first`.
    return raised(first + 2 * spill * first.max(), 0)
