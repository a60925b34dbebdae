"""The soak's cone programs and badly scaled declarations, and how their claims are judged.

A *planted* program is built around a primal and a dual point in small whole numbers, and is then
scaled by powers of two. So its optimum is known exactly. A *model* is an SVM with a random loss,
penalty and constraint. Every one is also held against the exact check.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.random import Generator
from soak_oracles import outside
from soak_problems import pick

import svm_cvx
from svm_cvx.certificate.conic.proof import prove
from svm_cvx.core.cone_program import Compiled, ConePoint
from svm_cvx.core.cone_scaling import proposal
from svm_cvx.solving.exact_check import exact_cone_certificate

_TIME_LIMIT = 10.0
_ROUNDED = 1e-12  # what CVXPY's own rounding can do to an optimum, or to an objective's value
_WRONG = 1e-5  # a model whose objective is this far above the optimum
_SHAPES = ((12, 2), (20, 3), (30, 5), (8, 12))

Block = tuple[Any, Any, Any, Callable[[cp.Expression], cp.Constraint]]


@dataclass(frozen=True, kw_only=True)
class Case:
    """The optimum is known to lie between `low` and `high`."""

    stated: cp.Problem | svm_cvx.Declaration
    low: float = -math.inf
    high: float = math.inf
    problem: svm_cvx.SVCProblem | None = None  # behind a declaration

    @property
    def program(self) -> cp.Problem:
        return getattr(self.stated, "program", self.stated)


def make_case(seed: int) -> tuple[str, Case]:
    """Return the family's name and the case."""
    family = list(FAMILIES)[seed % len(FAMILIES)]
    return family, FAMILIES[family](np.random.default_rng(seed))


def judge(case: Case, rng: Generator) -> tuple[str, list[str]]:
    """Return the outcome and the faults. Every case is feasible and bounded."""
    try:
        solution = svm_cvx.solve(case.stated, time_limit=_TIME_LIMIT)
    except svm_cvx.InfeasibleError:
        return "no solution", ["it is feasible"]
    except svm_cvx.SolverFailedError as error:
        return "no point", ["it is bounded"] * ("that is proved" in str(error))
    proofs = [solution.certificate]
    faults = list(_against_the_problem(case.problem, solution)) if case.problem else []

    # A solver's point, and a spoilt one, are each proved by both implementations.
    compiled = Compiled(case.program)
    point = proposal(compiled.program, compiled.program.balanced_units)
    low, high = case.low, case.high
    for found in (point, _spoilt(point, rng)) if point else ():
        proof = prove(compiled, found, 1e-6)
        exact = exact_cone_certificate(compiled, proof)
        proofs += [proof.certificate, exact]
        low, high = max(low, exact.dual_objective), min(high, exact.primal_objective)
        at_point = "primal_objective" if compiled.sense > 0 else "dual_objective"
        if compiled.sense * (getattr(proof.certificate, at_point) - getattr(exact, at_point)) < 0:
            faults.append(f"the exact check has {getattr(exact, at_point)!r} at the feasible point")
    faults += [fault for proof in proofs for fault in outside(proof, low, high)]
    is_zero = case.low <= 0 <= case.high and case.high - case.low < math.inf
    return "zero optimum" if is_zero and not solution.certificate.holds else solution.status, faults


def _spoilt(point: ConePoint, rng: Generator) -> ConePoint:
    def shaken(values: Any) -> Any:
        return values * (1 + 10 ** rng.uniform(-14, -1) * rng.normal(size=len(values)))

    return ConePoint(x=shaken(point.x), y=shaken(point.y))


def _against_the_problem(problem: svm_cvx.SVCProblem, solution: svm_cvx.Solution) -> Iterator[str]:
    """The model that is read from a certified declaration must be the problem's optimum.

    A dual's w and b come from multipliers, which meet no constraint on the margins exactly. At a
    large C, a margin that is short in its last digits is dear, so that model may be stretched.
    """
    best = svm_cvx.solve(problem)
    if solution.certificate.holds and best.certificate.holds:
        judged = partial(svm_cvx.certify, problem, alpha=best.alpha, exact=True)
        stretches = (1, 1 + _WRONG / 4) if solution.form == "dual" else (1,)
        models = [{"w": k * solution.w, "b": k * solution.b} for k in stretches]
        least = min(judged(**model).primal_objective for model in models)
        if least > best.objective * (1 + _WRONG):
            yield f"its model has the objective {least!r}, not {best.objective!r}"


def _whole(rng: Generator, *shape: int) -> Any:
    return rng.integers(-4, 5, shape).astype(float)


# Each of these returns a slack, a multiplier with s.y = 0, a direction into the cone, and the cone.


def _equalities(rng: Generator) -> Block:
    size = int(rng.integers(1, 3))
    return np.zeros(size), _whole(rng, size), np.zeros(size), lambda s: s == 0


def _inequalities(rng: Generator) -> Block:
    size = int(rng.integers(3, 12))
    state = rng.choice(3, size, p=[0.45, 0.45, 0.1])  # the last has neither, and is degenerate
    s, y = rng.integers(1, 5, (2, size)) * np.array([state == 0, state == 1])
    return s, y, np.ones(size), lambda s: s >= 0


def _on_faces(rng: Generator, s: Any, y: Any, inward: Any) -> tuple[Any, Any, Any]:
    """Keep a pair on the boundary, or put one of the two inside and the other at the apex."""
    s, y, inward = (np.array(part, float) for part in (s, y, inward))
    pairs = [(s, y), (s, y), (s + inward, 0 * y), (0 * s, y + inward)]
    return *pairs[rng.integers(len(pairs))], inward


def _second_order(rng: Generator) -> Block:
    s = np.array(pick(rng, (1, -1), (5, 3, -4), (3, 1, 2, 2), (2, 1, -1, 1, 1)))
    head = np.eye(len(s))[0]
    return *_on_faces(rng, s, s * (2 * head - 1), head), lambda s: cp.SOC(s[0], s[1:])


def _squares(rng: Generator) -> Block:
    """A square below a bound, which CVXPY writes with a variable of its own."""
    z = _whole(rng, int(rng.integers(1, 4)))
    s, y = np.append(z @ z, z), np.append(1, -2 * z)
    # The multiplier is the constraint's gradient, which need not be orthogonal to s.
    return s, y, np.eye(len(s))[0], lambda s: cp.sum_squares(s[1:]) <= s[0]


def _exponential(rng: Generator) -> Block:
    return *_on_faces(rng, (0, 1, 1), (-1, -1, 1), (-1, 1, 1)), lambda s: cp.ExpCone(*s)


def _power(rng: Generator) -> Block:
    p = int(rng.integers(1, 16)) / 16
    return *_on_faces(rng, (2, 2, 2), (p, 1 - p, -1), (1, 1, 0)), lambda s: cp.PowCone3D(*s, p)


def _semidefinite(rng: Generator) -> Block:
    basis = np.array([[1, 2, 2], [2, 1, -2], [2, -2, 1]])  # whose rows are orthogonal
    state = rng.integers(2, size=3)
    s, y = (basis.T @ np.diag(rng.integers(1, 3, 3) * (state == k)) @ basis for k in (0, 1))

    def cone(s: cp.Expression) -> cp.Constraint:
        return cp.reshape(s, (3, 3), order="C") >> 0

    return s.ravel(), y.ravel(), np.eye(3).ravel(), cone


def _planted(
    rng: Generator, kinds: list[Callable[[Generator], Block]], curved: float = 0.3
) -> Case:
    n = int(rng.integers(2, 8))
    kinds = [_inequalities, *(pick(rng, *kinds) for _ in range(rng.integers(1, 5)))]
    kinds += [_equalities] * (n > 3 and rng.random() < 0.4)
    best = _whole(rng, n)
    units = 2.0 ** np.round(pick(rng, 0, 3, 10) * rng.normal(size=n))
    unknowns = cp.Variable(n)
    x = cp.multiply(1 / units, unknowns)
    if rng.random() < 0.1:  # one unknown too many, so that the optima fill a line
        x = x + cp.Variable() * _whole(rng, n)

    F = _whole(rng, int(rng.integers(1, n + 1)), n) * (rng.random() < curved)
    q = -F.T @ F @ best
    constraints = []
    for kind in kinds:
        s, y, inward, cone = kind(rng)
        A = _whole(rng, len(s), n) * (rng.random((len(s), n)) < 0.8)
        A[:, 0] = -inward  # so that there is a point strictly inside
        if kind is _semidefinite:  # whose matrices are symmetric
            A = A + A.reshape(3, 3, n).transpose(1, 0, 2).reshape(9, n)
        q = q - y @ A
        scale = 1 if kind is _squares else 2.0 ** round(pick(rng, 0, 8) * rng.normal())
        constraints.append(cone(scale * (s + A @ best - A @ x)))

    size = 2.0 ** round(pick(rng, 0, 10) * rng.normal())
    square = 0.0
    if F.any():
        square = (
            cp.sum_squares(F @ x) if rng.random() < 0.7 else cp.quad_form(x, cp.psd_wrap(F.T @ F))
        )
    optimum = size * float(best @ F.T @ F @ best / 2 + q @ best)
    room = _ROUNDED * size * (1 + np.abs(q) @ np.abs(best) + np.abs(F @ best).sum() ** 2)
    objective = size * (square / 2 + q @ x)
    if rng.random() < 0.2:
        program = cp.Problem(cp.Maximize(-objective), constraints)
        optimum = -optimum
    else:
        program = cp.Problem(cp.Minimize(objective), constraints)
    return Case(stated=program, low=optimum - room, high=optimum + room)


def _rows(rng: Generator, spread: float) -> tuple[Any, Any]:
    """Return overlapping classes, whose columns have units and offsets of up to 10^spread."""
    n, d = _SHAPES[rng.integers(len(_SHAPES))]
    y = np.resize([-1.0, 1.0], n)
    X = rng.normal(size=(n, d)) + pick(rng, 0.5, 2.0) / math.sqrt(d) * y[:, None]
    X += (rng.random() < 0.3) * 10 ** rng.uniform(0, spread, d)
    return X * 10 ** rng.uniform(-spread, spread, pick(rng, 1, d)), y


_LOSSES = (
    lambda m, w: cp.pos(1 - m),
    lambda m, w: cp.maximum(1 - m, (m - 1) / 2),
    lambda m, w: cp.pos(cp.abs(1 - m) - 0.25),
    lambda m, w: cp.square(cp.pos(1 - m)),
    lambda m, w: cp.huber(1 - m),
    lambda m, w: cp.logistic(-m),
    lambda m, w: cp.power(cp.pos(1 - m), 1.5, approx=False),
    lambda m, w: cp.pos(1 - m + cp.norm(w) / 4),
)
_PENALTIES = (
    *(lambda w: cp.sum_squares(w) / 2,) * 3,
    cp.norm1,
    cp.norm_inf,
    lambda w: cp.norm(w[::2]) + cp.norm(w[1::2]),
    lambda w: cp.sum_squares(w) + cp.tv(w),
    lambda w: cp.quad_form(w, np.eye(w.size) + 1),
    lambda w: cp.normNuc(cp.vstack([w, w[::-1]])) if w.size < 4 else cp.pnorm(w, 3),
)
_CONSTRAINTS = (  # which all allow w = 0
    *(lambda w: [],) * 3,
    lambda w: [w >= 0],
    lambda w: [cp.sum(w) == 0],
    lambda w: [cp.norm(w) <= 1],
    lambda w: [cp.sum_squares(w) <= 1, w[0] <= w[1]],
)


def _model(rng: Generator, spread: float) -> Case:
    """The objective at w = 0 is known, and none is negative."""
    X, y = _rows(rng, spread)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    costs = 10 ** rng.uniform(-3, 3) * rng.choice([0, 1, 3], len(y), p=[0.1, 0.7, 0.2])
    costs[:2] = costs.max()
    loss = costs @ pick(rng, *_LOSSES)((y[:, None] * X) @ w + y * b, w)
    program = cp.Problem(cp.Minimize(pick(rng, *_PENALTIES)(w) + loss), pick(rng, *_CONSTRAINTS)(w))
    w.value, b.value = np.zeros(w.size), 0.0
    return Case(
        stated=program, low=np.nextafter(0, 1), high=program.objective.value * (1 + _ROUNDED)
    )


def _declaration(rng: Generator, form: str) -> Case:
    """One form, unchanged, of a problem with a poor C and poor units or offsets."""
    problem = svm_cvx.SVCProblem(*_rows(rng, 6), 10 ** rng.uniform(-6, 6))
    known = svm_cvx.solve(problem).certificate
    case = Case(stated=svm_cvx.declare(problem, form), problem=problem)
    return replace(
        case, low=max(known.dual_objective, np.nextafter(0, 1)), high=known.primal_objective
    )


_CONES = [_inequalities, _second_order, _squares, _exponential, _power, _semidefinite]
FAMILIES: dict[str, Callable[[Generator], Case]] = {
    "linear and quadratic": partial(_planted, kinds=[_inequalities], curved=0.5),
    "second-order": partial(_planted, kinds=[_second_order, _squares]),
    "exponential and power": partial(_planted, kinds=[_exponential, _power]),
    "semidefinite": partial(_planted, kinds=[_semidefinite]),
    "all cones": partial(_planted, kinds=_CONES),
    "models": partial(_model, spread=0),
    "badly scaled models": partial(_model, spread=3),
    "declared primal": partial(_declaration, form="primal"),
    "declared hinge form": partial(_declaration, form="hinge"),
    "declared dual": partial(_declaration, form="dual"),
}
