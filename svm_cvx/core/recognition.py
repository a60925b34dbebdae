"""Recognising a support vector machine in a cone program.

Its shape is a ridge, a linear term and maxima of affine pieces, under affine constraints:

    minimise    |w|^2 / 2 + g.z + constant + sum over slacks of c max(0, each of its t - a.z)
    subject to  G z <= h,   where z = (w, beta)

Unknowns that a single row defines are substituted first. A *slack* is then an unknown that has a
linear cost, and that only ever eases its rows. None of this need be exact, since an answer goes
back to the cone program and is proved there.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from svm_cvx.core.cone_program import ConePoint, ConeProgram, best_by_row
from svm_cvx.core.cones import NonNegative, Zero
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix

Restore = Callable[[ConePoint], ConePoint]

NOT_SVM_SHAPED = (
    "is not a ridge, a linear term and maxima of affine pieces under affine constraints"
)

_ROUNDS = 4  # of substitution, each of which undoes one of CVXPY's nested functions
_LEAST_PIVOT = 1e-12  # of its row; a smaller entry may be what rounding left of a zero
_MOST_FREE = 2_000  # unknowns without a ridge, whose columns are held dense
_MOST_FREE_ENTRIES = 20_000_000  # of those columns, which is 160 MB
_MOST_EQUALITIES = 100  # more are a sum of squares over the rows, which is no ridge
_ROWS_PER_UNKNOWN = 4  # in a program without slacks; fewer rows are a box, and no hard margin


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A term has a row of A and a target. Those of a slack follow one another."""

    d: int  # the length of w
    g: Array
    constant: float
    A: Matrix
    targets: Array
    slacks: Array  # the number of each term's
    costs: Array  # of each slack
    constraints: AffineRows
    point: Callable[[Array, Array, Array], ConePoint]  # from z, alpha and G's multipliers


def recognise(program: ConeProgram) -> Shape | None:
    """Return the program's shape as a support vector machine, if it has one."""
    if program.needs or not len(program.c):
        return None
    way_back = []
    for _ in range(_ROUNDS):
        rows, columns = _definitions(program)
        if not len(rows):
            break
        program, restore = _substituted(program, rows, columns)
        way_back.append(restore)

    # Each slack is measured from one of its rows, which leaves max(0, ...) of the others.
    rows, columns, entries = _slack_entries(program)
    bases = best_by_row(columns, -np.diff(program.A.indptr)[rows])
    slack_columns, base_entries = columns[bases], entries[bases]
    slack_costs = -program.q[slack_columns] / base_entries
    owners = np.full(len(program.c), -1)
    owners[rows] = np.searchsorted(slack_columns, columns)
    ratios = np.ones(len(program.c))
    ratios[rows] = entries / base_entries[owners[rows]]
    owners, ratios = (np.delete(part, rows[bases]) for part in (owners, ratios))
    program, restore_slacks = _substituted(program, rows[bases], slack_columns)

    eased = np.flatnonzero(owners >= 0)
    terms = eased[slack_costs[owners[eased]] > 0]
    terms = terms[np.argsort(owners[terms], kind="stable")]
    hard = np.flatnonzero((owners < 0) & (np.diff(program.A.indptr) > 0))
    if not _is_worth_it(program, len(terms), len(hard)):
        return None
    whitening = _Whitening(program.P)
    in_use, slacks = np.unique(owners[terms], return_inverse=True)

    def point(z: Array, alpha: Array, multipliers: Array) -> ConePoint:
        x = whitening.unknowns(z)
        y = np.zeros(len(program.c))
        y[terms] = alpha / ratios[terms]
        y[hard] = multipliers
        slack = np.zeros(len(slack_columns))
        np.maximum.at(slack, owners[eased], ((program.A @ x - program.c) / ratios)[eased])
        found = restore_slacks(ConePoint(x=x, y=y))
        found.x[slack_columns] -= slack / base_entries
        for restore in reversed(way_back):
            found = restore(found)
        return found

    return Shape(
        d=whitening.d,
        g=arrays.dense(whitening.rows(sp.csr_array(program.q[None])))[0],
        constant=program.constant,
        A=whitening.rows(arrays.scale_rows(program.A[terms], -1 / ratios[terms])),
        targets=-program.c[terms] / ratios[terms],
        slacks=slacks,
        costs=slack_costs[in_use],
        constraints=AffineRows(
            G=whitening.rows(program.A[hard]),
            h=program.c[hard],
            equality=program.is_equality[hard],
            owners=[],
        ),
        point=point,
    )


def _is_worth_it(program: ConeProgram, terms: int, constraints: int) -> bool:
    unknowns = len(program.q)
    free = unknowns - np.count_nonzero(program.P.diagonal())
    has_rows = terms > 0 or constraints >= _ROWS_PER_UNKNOWN * unknowns
    is_narrow = free <= _MOST_FREE and free * (terms + constraints) <= _MOST_FREE_ENTRIES
    return bool(
        unknowns and has_rows and is_narrow and program.is_equality.sum() <= _MOST_EQUALITIES
    )


def _signs_by_column(program: ConeProgram) -> tuple[Array, Array, Array]:
    """Count each column's entries in equalities, and its positive and negative ones elsewhere."""
    A = program.A
    kinds = np.where(program.is_equality.repeat(np.diff(A.indptr)), 0, 1 + (A.data < 0))
    counts = np.bincount(3 * A.indices + kinds, minlength=3 * A.shape[1]).reshape(-1, 3)
    return counts[:, 0], counts[:, 1], counts[:, 2]


def _entries_in(program: ConeProgram, marked: Array) -> tuple[Array, Array, Array]:
    """Return the row, the column and the value of each entry of the marked columns."""
    A = program.A
    places = np.flatnonzero(marked[A.indices])
    return np.searchsorted(A.indptr, places, "right") - 1, A.indices[places], A.data[places]


def _definitions(program: ConeProgram) -> tuple[Array, Array]:
    """Return rows that each define an unknown without a ridge, and those unknowns.

    Such a row is its only equality or, if it costs nothing, the only row that holds it back.
    """
    equal, positive, negative = _signs_by_column(program)
    is_flat = program.P.diagonal() == 0
    is_held_once = (program.q == 0) & (equal == 0) & (np.minimum(positive, negative) == 1)
    rows, columns, entries = _entries_in(program, is_flat & ((equal == 1) | is_held_once))
    is_lone = (entries > 0) == (positive[columns] == 1)
    defines = np.where(equal[columns] == 1, program.is_equality[rows], is_lone)
    defines &= np.abs(entries) > _LEAST_PIVOT * np.sqrt(arrays.squared_norms(program.A))[rows]
    lengths = (equal + positive + negative)[columns]
    best = np.flatnonzero(defines)[best_by_row(rows[defines], -lengths[defines])]
    # A row that holds another of the chosen unknowns waits for the next round.
    holds_chosen = np.bincount(rows, np.isin(columns, columns[best]), len(program.c))
    best = best[holds_chosen[rows[best]] == 1]
    return rows[best], columns[best]


def _slack_entries(program: ConeProgram) -> tuple[Array, Array, Array]:
    """Return the slacks' entries. Of two candidates in one row, that with fewer rows wins."""
    equal, positive, negative = _signs_by_column(program)
    eases = ((positive == 0) & (program.q >= 0)) | ((negative == 0) & (program.q <= 0))
    rows, columns, entries = _entries_in(program, eases & (equal + program.P.diagonal() == 0))
    lengths = positive + negative
    wins = np.bincount(columns[best_by_row(rows, -lengths[columns])], minlength=len(lengths))
    is_slack = (wins == lengths)[columns]
    return rows[is_slack], columns[is_slack], entries[is_slack]


def _substituted(program: ConeProgram, rows: Array, columns: Array) -> tuple[ConeProgram, Restore]:
    """Make each of these rows an equality, and eliminate its own unknown by it."""
    m, n = program.A.shape
    others = np.delete(np.arange(n), columns)
    kept = np.delete(np.arange(m), rows)
    defining = program.A[rows]
    pivots = defining[:, columns].diagonal()
    slopes = arrays.scale_rows(defining[:, others], -1 / pivots)
    offsets = program.c[rows] / pivots
    A = program.A[kept]
    on_columns = A[:, columns]
    A = A[:, others]
    if slopes.nnz:
        A = sp.csr_array(A + on_columns @ slopes)
    costs = program.q[columns]
    places = np.arange(len(kept))[:, None]
    is_equality = program.is_equality[kept]
    smaller = ConeProgram(
        P=program.P[others][:, others],
        q=program.q[others] + costs @ slopes,
        constant=program.constant + costs @ offsets,
        A=A,
        c=program.c[kept] - on_columns @ offsets,
        cones=[Zero(places[is_equality]), NonNegative(places[~is_equality])],
    )

    def restore(point: ConePoint) -> ConePoint:
        x, y = np.zeros(n), np.zeros(m)
        x[others] = point.x
        x[columns] = offsets + slopes @ point.x
        y[kept] = point.y
        y[rows] = -(costs + point.y @ on_columns) / pivots  # so that x is stationary there
        return ConePoint(x=x, y=y)

    return smaller, restore


class _Whitening:
    """The change to z = (w, beta), where w = L'x for the curved unknowns and P = L L'."""

    def __init__(self, P: Matrix) -> None:
        curved = np.flatnonzero(P.diagonal())
        self.d = len(curved)
        self._order = np.append(curved, np.flatnonzero(P.diagonal() == 0))
        P = P[curved][:, curved]
        self._factor = None if P.nnz == self.d else np.linalg.cholesky(P.toarray())
        self._scales = np.ones(len(self._order))
        if self._factor is None:
            self._scales[: self.d] = P.diagonal() ** -0.5

    def rows(self, A: Matrix) -> Matrix:
        """Return rows on x as rows on z."""
        A = arrays.scale_columns(A[:, self._order], self._scales)
        if self._factor is None:
            return A
        A = A.toarray()
        A[:, : self.d] = solve_triangular(self._factor, A[:, : self.d].T, lower=True).T
        return sp.csr_array(A)

    def unknowns(self, z: Array) -> Array:
        """Return x."""
        ordered = z * self._scales
        if self._factor is not None:
            ordered[: self.d] = solve_triangular(self._factor, z[: self.d], lower=True, trans="T")
        return np.asarray(ordered[np.argsort(self._order)])
