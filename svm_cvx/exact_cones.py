"""The exact check of a cone program: both bounds again, in ball and rational arithmetic.

    minimise  f(x) = x'Px / 2 + q.x + constant   subject to  s = c - A x in the cones

Like exact.py, whose numbers it borrows, it shares nothing with the rest of the package and needs no
analysis of rounding. docs/certificate.md has the argument for the lower bound.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from svm_cvx.exact import BITS, RefusedError, dot, rational, rationals, rounded_up

Row = dict[int, Any]  # its nonzero entries, by column

MAX_ENTRIES = 1_000_000  # of A and P; some minutes of work
MAX_SIDE = 1_000  # of a matrix that is factored or solved

_PROJECTIONS = 20  # each adds the inequalities that the last one broke
_SWEEPS = 25  # each carries a bound through one more of CVXPY's nested functions
_LEVELS = (1.0, 1e3, 1e6, 1e9)  # of the gap that is asked for
_DEPTHS = range(0, 120, 3)  # the exponents of two at which a multiplier's depth is tried


@dataclass(frozen=True, kw_only=True)
class Cone:
    """`kind` is Zero, NonNegative, SecondOrder, Rotated, Power, Exponential or Semidefinite."""

    kind: str
    rows: list[int]
    p: float  # in u^p v^(1 - p) >= |z|

    @property
    def heads(self) -> list[int]:
        """The places of the entries that are never negative."""
        if self.kind == "Semidefinite":
            return [k * (k + 3) // 2 for k in range(math.isqrt(2 * len(self.rows)))]
        places = {"Zero": [], "Rotated": [0, 1], "Power": [0, 1], "Exponential": [1, 2]}
        return places.get(self.kind, [0])


@dataclass(frozen=True, kw_only=True)
class Program:
    P: Any
    q: Any
    constant: float
    A: Any
    c: Any
    cones: list[Cone]


def require_provable(program: Program) -> None:
    """Refuse a program that would take too long."""
    if (entries := program.A.nnz + program.P.nnz) > MAX_ENTRIES:
        raise RefusedError(f"a cone program of {entries:,} entries; its limit is {MAX_ENTRIES:,}")
    if (side := len(_coupled(program.P))) > MAX_SIDE:
        raise RefusedError(f"a quadratic form in {side:,} unknowns; its limit is {MAX_SIDE:,}")


def upper_bound(program: Program, x: Any, radii: Any) -> float:
    """Return f at a feasible rational point near x. Only entries with a radius move."""
    A, c, point = _rows(program.A), rationals(program.c), rationals(x)
    tight = [cone.rows[0] for cone in program.cones if cone.kind == "Zero"]
    inequalities = [cone.rows[0] for cone in program.cones if cone.kind == "NonNegative"]
    units = rationals(np.where(radii > 0, 2.0 ** np.frexp(radii)[1], 0.0))
    for _ in range(_PROJECTIONS):
        s = [limit - dot(row, point) for row, limit in zip(A, c, strict=True)]
        broken = [i for i in inequalities if s[i] < 0]
        if not broken and not any(s[i] for i in tight):
            break
        tight += [i for i in broken if i not in tight]
        point = _projected(point, units, [A[i] for i in tight], [s[i] for i in tight])
    else:
        return math.inf
    with ctx.workprec(BITS):
        if not all(_contains(cone, [s[i] for i in cone.rows]) for cone in program.cones):
            return math.inf
        return rounded_up(arb(_objective(program, point)))


def lower_bound(program: Program, x: Any, y: Any, tol: float) -> float:
    """Return f(x) - y.s(x), less the most that the residual r can hide, if y is dual feasible."""
    x, y = rationals(x), rationals(y)
    s = [
        limit - dot(row, x)
        for row, limit in zip(_rows(program.A), rationals(program.c), strict=True)
    ]
    gradient = [
        dot(row, x) + q for row, q in zip(_rows(program.P), rationals(program.q), strict=True)
    ]
    r = [g + dot(column, y) for g, column in zip(gradient, _rows(program.A.T), strict=True)]
    paid = dot(dict(enumerate(y)), s)
    bound = _objective(program, x) - paid
    with ctx.workprec(BITS):
        floor = _curvature(program.P)
        if floor is None or not all(
            _in_dual(cone, [y[i] for i in cone.rows]) for cone in program.cones
        ):
            return -math.inf
        for level in _LEVELS:
            H = arb(level * tol * (abs(float(bound)) or 1.0))
            hidden = _most_hidden(program, s, y, gradient, r, floor, H, 2 * H + abs(paid))
            if hidden < H:
                return -rounded_up(hidden - bound)
    return -math.inf


def _most_hidden(
    program: Program,
    s: list[fmpq],
    y: list[fmpq],
    gradient: list[fmpq],
    r: list[fmpq],
    floor: list[arb],
    H: arb,
    cut: arb,
) -> arb:
    """Bound |r.e| where A e + sigma = t s, 0 <= t <= 1, and e'Pe / 2 + y.sigma and |r.e| are <= H.

    The unknowns are e and then sigma. `reach[j, sign]` bounds sign times unknown j, once known.
    """
    n = len(r)
    reach: dict[tuple[int, int], arb] = {}
    for j, curvature in enumerate(floor):
        if curvature > 0:
            reach[j, 1] = reach[j, -1] = (2 * H / curvature).sqrt().upper()
    A = [{j: arb(entry) for j, entry in row.items()} for row in _rows(program.A)]
    rows = [({j: arb(g) for j, g in enumerate(gradient) if g}, cut)]
    for i, row in enumerate(A):
        for sign in (1, -1):
            limit = arb(max(sign * s[i], 0))
            rows.append(({j: sign * entry for j, entry in row.items()} | {n + i: arb(sign)}, limit))
    for cone in program.cones:
        rows += _relaxed(cone, [n + i for i in cone.rows], [y[i] for i in cone.rows], H)

    def size(j: int) -> arb:
        known = (j, 1) in reach and (j, -1) in reach
        return reach[j, 1].max(reach[j, -1]).upper() if known else arb(math.inf)

    def hidden() -> arb:
        return sum((abs(r[j]) * size(j) for j in range(n) if r[j]), arb(0))

    for sweep in range(_SWEEPS):
        for row, limit in rows:
            _narrow(reach, row, limit)
        if hidden() < H / 20:
            break
        if sweep == _SWEEPS // 2:
            loose = {j for j in range(n) if not abs(r[j]) * size(j) < H / (20 * n)}
            rest = (sum(abs(row[j]) * size(j) for j in row.keys() - loose) for row in A)
            widths = [abs(s[i]) + size(n + i) + known for i, known in enumerate(rest)]
            for j, found in _solved_together(program, sorted(loose), widths).items():
                for sign in (1, -1):
                    reach[j, sign] = reach.get((j, sign), found).min(found).upper()
    return hidden()


def _relaxed(cone: Cone, places: list[int], y: list[fmpq], H: arb) -> list[tuple[Row, arb]]:
    """Return linear inequalities that hold wherever sigma is in the cone and y.sigma <= H."""
    heads = [places[k] for k in cone.heads]
    rows = [({j: arb(-1)}, arb(0)) for j in heads]
    signs = (1,) if cone.kind == "Exponential" else (1, -1)
    for j in set(places) - set(heads):  # no entry of the tail exceeds the sum of the heads
        rows += [(dict.fromkeys(heads, arb(-1)) | {j: arb(sign)}, arb(0)) for sign in signs]
    rows.append(({j: arb(entry) for j, entry in zip(places, y, strict=True) if entry}, H))
    for exponent in _DEPTHS if len(places) > 1 else ():
        depth = max(map(abs, y)) / 2**exponent
        if depth and _in_dual(cone, [v - depth * (k in cone.heads) for k, v in enumerate(y)]):
            return [*rows, (dict.fromkeys(heads, arb(depth)), H)]
    return rows


def _narrow(reach: dict[tuple[int, int], arb], row: Row, limit: arb) -> None:
    """Bound each unknown of row.z <= limit by the most that the others can make room for it."""
    signs = {j: 1 if entry > 0 else -1 for j, entry in row.items()}
    room = {j: abs(row[j]) * reach[j, -sign] for j, sign in signs.items() if (j, -sign) in reach}
    if len(room) < len(row) - 1:
        return
    total = sum(room.values(), limit)
    for j in row.keys() - room.keys() or row:
        bound = ((total - room.get(j, 0)) / abs(row[j])).upper()
        if bound.is_finite() and not reach.get((j, signs[j]), math.inf) <= bound:
            reach[j, signs[j]] = bound


def _solved_together(program: Program, loose: list[int], widths: list[arb]) -> dict[int, arb]:
    """Bound some unknowns by least squares, given bounds on their part of each row."""
    if not 0 < len(loose) <= MAX_SIDE:
        return {}
    everything = sp.vstack([program.A, program.P, sp.csr_array(program.q[None])], format="csr")[
        :, loose
    ]
    table = everything[np.flatnonzero(np.diff(everything.indptr))].toarray()
    # A column that others make up for exactly, in every row and in f, need not move.
    kept = _independent_columns([rationals(line) for line in table])
    found = {j: arb(0) for k, j in enumerate(loose) if k not in kept}
    B = program.A[:, [loose[k] for k in kept]]
    used = [i for i in np.flatnonzero(np.diff(B.indptr)) if widths[i].is_finite()]
    if kept and used:
        scales = [widths[i].upper() + 2.0**-BITS for i in used]
        lines = zip(B[used].toarray().tolist(), scales, strict=True)
        M = arb_mat([[entry / scale for entry in line] for line, scale in lines])
        inverse = (M.transpose() * M).solve(M.transpose(), nonstop=True).tolist()
        sizes = {
            loose[k]: sum(map(abs, line), arb(0)) for k, line in zip(kept, inverse, strict=True)
        }
        found |= {j: size.upper() for j, size in sizes.items() if size.is_finite()}
    return found


def _independent_columns(table: list[list[fmpq]]) -> list[int]:
    if not table:
        return []
    echelon, rank = fmpq_mat(table).rref()
    return [next(j for j, entry in enumerate(line) if entry) for line in echelon.tolist()[:rank]]


def _projected(x: list[fmpq], units: list[fmpq], rows: list[Row], slack: list[fmpq]) -> list[fmpq]:
    """Move x the least, in these units, that removes the slack of each independent row."""
    columns = sorted({j for row in rows for j in row if units[j]})
    table = [[row.get(j, 0) * units[j] for row in rows] for j in columns]
    kept = _independent_columns(table)
    if not kept:
        return x
    B = fmpq_mat([[line[i] for i in kept] for line in table])
    steps = B * (B.transpose() * B).solve(fmpq_mat([[slack[i]] for i in kept]))
    moves = dict(zip(columns, steps.entries(), strict=True))
    return [entry + units[j] * moves.get(j, 0) for j, entry in enumerate(x)]


def _contains(cone: Cone, s: list[fmpq]) -> bool:
    heads = [s[k] for k in cone.heads]
    tail = sum((entry * entry for k, entry in enumerate(s) if k not in cone.heads), fmpq(0))
    if any(head < 0 for head in heads):
        return False
    if cone.kind == "Exponential":
        x, y, z = s
        return bool(x <= 0 if not y else z > 0 and arb(x) <= y * arb(z / y).log())
    if cone.kind == "Semidefinite":
        matrix = [[arb(0)] * len(heads) for _ in heads]
        for entry, i, j in zip(s, *np.tril_indices(len(heads)), strict=True):
            matrix[i][j] = matrix[j][i] = arb(entry) / arb(1 + int(i != j)).sqrt()
        return _is_semidefinite(matrix)
    if cone.kind == "Power" and tail and all(heads):
        p = arb(cone.p)
        return bool(arb(heads[0]) ** (2 * p) * arb(heads[1]) ** (2 - 2 * p) >= tail)
    return bool(tail <= heads[0] * heads[-1] if heads else not tail)


def _in_dual(cone: Cone, y: list[fmpq]) -> bool:
    if cone.kind in ("Rotated", "Power"):
        y = [y[0] / rational(cone.p), y[1] / (1 - rational(cone.p)), *y[2:]]
    if cone.kind == "Exponential":
        y = [y[0] - y[1], -y[0], y[2]]
    return cone.kind == "Zero" or _contains(cone, y)


def _is_semidefinite(matrix: list[list[arb]]) -> bool:
    """Eliminate on the diagonal. Each pivot must be positive, unless its whole row is zero."""
    while matrix:
        (pivot, *edge), *rest = matrix
        if not (pivot > 0 or all(entry.is_zero() for entry in matrix[0])):
            return False
        shares = [entry / pivot if pivot > 0 else entry for entry in edge]
        matrix = [
            [a - line[0] * share for a, share in zip(line[1:], shares, strict=True)]
            for line in rest
        ]
    return True


def _coupled(P: Any) -> Any:
    return np.flatnonzero(np.diff(P.indptr) > (P.diagonal() != 0))


def _curvature(P: Any) -> list[arb] | None:
    """Return a diagonal below P that is not negative, if one is found."""
    floor = P.diagonal()
    if (floor < 0).any():
        return None
    if len(coupled := _coupled(P)):
        block = P[coupled][:, coupled].toarray()
        roots = np.sqrt(floor[coupled])
        floor[coupled] *= max(np.linalg.eigvalsh(block / np.outer(roots, roots))[0], 0.0) / 2
        rest = arb_mat(block.tolist()) - arb_mat(np.diag(floor[coupled]).tolist())
        # A congruence keeps the signs of the eigenvalues, and this one makes the matrix nearly I.
        factor = np.linalg.cholesky(block - np.diag(floor[coupled]))
        T = arb_mat(np.tril(np.linalg.inv(factor)).tolist())
        lines = (T * rest * T.transpose()).tolist()
        if not all(2 * line[i] > sum(map(abs, line)) for i, line in enumerate(lines)):
            return None
    return list(map(arb, floor.tolist()))


def _objective(program: Program, x: list[fmpq]) -> fmpq:
    slopes = [
        dot(row, x) / 2 + q for row, q in zip(_rows(program.P), rationals(program.q), strict=True)
    ]
    return dot(dict(enumerate(slopes)), x) + rational(program.constant)


def _rows(M: Any) -> list[Row]:
    M = sp.csr_array(M)
    columns, entries = M.indices.tolist(), rationals(M.data)
    spans = zip(M.indptr[:-1], M.indptr[1:], strict=True)
    return [dict(zip(columns[a:b], entries[a:b], strict=True)) for a, b in spans]
