"""`newton`: Newton's method for the smooth losses, with or without L1 and constraints."""

from dataclasses import replace
from functools import partial

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Terms
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.solvers.entry import (
    ITERATION_LIMIT,
    OPTIMAL,
    STALLED,
    TIME_LIMIT,
    Settings,
    Solver,
    smooth_only,
)
from svm_cvx.solvers.linear_systems import MAX_HESSIAN_COLUMNS, SMALL_HESSIAN
from svm_cvx.solvers.newton import in_multipliers
from svm_cvx.solvers.newton.descent import Descent, thinned
from svm_cvx.solvers.newton.ridge_step import RidgeSteps, suits_ridge_steps

_ITERATIONS = 500  # ten or twenty are usual, and hundreds for a squared hinge that is nearly hard
_TERMS_PER_COLUMN = 200  # a sample of this many tells the Hessian to within a tenth or so
_FEWEST_SAMPLED = 2_000  # terms; a solve on fewer is all overhead
_WORTH_THINNING = 4  # a first solve on a sample pays only if it has one term in this many
_HESSIAN_TERMS = 5_000  # at least, before the Hessian is sampled; with fewer it is cheap anyway
_FAST = 3  # steps that shrink by this factor show that the Hessian is good enough
_STRIDE_DIVISOR = 4  # otherwise its sample grows by this factor
_UNSEEN = 1e-9  # a gain below this share of the objective is lost in Clarabel's tolerance
_NO_WORSE = 1 + 1e-9  # than zero, but for rounding, must a start be

# These measure a step by the largest change in a margin.
_TOL_DIVISOR = 100  # under constraints no gap is at hand, so the step must be far below tol
_SMALLEST_GOAL = 1e-11  # Clarabel's steps are no more accurate
_NOISE = 1e-7  # a step this small that did not shrink is rounding error
_NO_MOVE = 1e-15  # a few roundings of a margin of 1


@np.errstate(all="ignore")
def run(program: Program, form: str, settings: Settings) -> Answer:
    """Descend in the multipliers if they are the fewer unknowns, and otherwise in (w, b)."""
    if program.features.kernel:
        return in_multipliers.descend(program, settings)
    if not _has_few_rows(program):
        return _in_weights(program, settings)
    with_w = program.with_w
    answer = with_w(in_multipliers.descend(program, settings.reporting_through(with_w)))
    if answer.status in (OPTIMAL, TIME_LIMIT):
        return answer
    # Dot products of rows can lose digits that the rows themselves still have.
    return _in_weights(program, replace(settings, start=answer))


def _has_few_rows(program: Program) -> bool:
    rows = program.terms.rows
    is_wide = rows.n <= MAX_HESSIAN_COLUMNS and rows.d > max(rows.n, SMALL_HESSIAN)
    return is_wide and rows.in_memory and program.ridge_only


def _in_weights(program: Program, settings: Settings) -> Answer:
    """Descend from the start, or from the solution on a sample of the terms."""
    terms = program.terms
    z = np.zeros(terms.d + 1)
    spacing = terms.n // max(_TERMS_PER_COLUMN * terms.d, _FEWEST_SAMPLED)
    if settings.start:
        z = settings.start.point(terms.centre)
    elif spacing >= _WORTH_THINNING:
        roughly = replace(settings, tol=1.0, listener=None)
        rough, _, _ = _descend(program, thinned(terms, spacing), z, roughly)
        z = rough.z
    descent, objective, status = _descend(program, terms, z, settings)
    if program.features.written_out and status == OPTIMAL:
        # People rebuild a kernel's scores from alpha, which is only as accurate as the gradient.
        tighter = replace(settings, tol=settings.tol**3)
        descent, objective, _ = _descend(program, terms, descent.z, tighter)
    return replace(_answer(descent), status=status, reported=objective + descent.own_penalty)


def _answer(descent: Descent) -> Answer:
    """Return the present point, with the alpha that its margins call for."""
    terms = descent.terms
    loss = descent.program.convex_loss

    def alpha_of(block: Block, margins: Array) -> Array:
        return -block.weigh(loss.slopes(margins, block.targets))

    answer = Answer(
        w=descent.z[:-1],
        b=descent.z[-1],
        alpha=terms.map(alpha_of, descent.margins, read_X=False),
        multipliers=descent.multipliers,
    )
    return answer.uncentred(terms.centre)


def _descend(
    program: Program, terms: Terms, z: Array, settings: Settings
) -> tuple[Descent, float, str]:
    """Return the last point, its objective and the status."""
    loss = program.convex_loss
    descent, objective = _begin(program, terms, z)
    knows_gap = not program.constraints  # then the gradient gives the gap
    if program.ridge_only and suits_ridge_steps(terms):
        descent.steps = RidgeSteps(program, terms)
    elif program.ridge_only:
        descent.stride = max(1, terms.n // (_TERMS_PER_COLUMN * terms.d + _HESSIAN_TERMS))
    gradient = descent.gradient(loss)
    hessian = None
    length = 1.0
    move = np.inf
    status = ITERATION_LIMIT
    for _ in range(_ITERATIONS):
        if knows_gap and _is_solved(program, descent.z, gradient, objective, settings.tol):
            objective = descent.objective(loss)  # which costs a pass, so an older one screens first
            if _is_solved(program, descent.z, gradient, objective, settings.tol):
                return descent, objective, OPTIMAL

        if hessian is None:
            hessian = descent.hessian(loss, gradient)
        z = descent.z
        length, change = descent.step(
            loss, gradient, hessian, settings, exact=True, look_ahead=length == 1
        )
        settings.report(partial(_answer, descent))
        if settings.expired:
            status = TIME_LIMIT
            break
        previous_move = move
        move = _size_of_step(descent, z, change)
        if not knows_gap and move <= max(settings.tol / _TOL_DIVISOR, _SMALLEST_GOAL):
            status = OPTIMAL
            break
        if not length or _is_noise(descent, move, previous_move, objective):
            status = STALLED
            break

        previous_gradient = gradient
        gradient = descent.gradient(loss)
        is_fast = move < previous_move / _FAST
        # While the margins hardly move, a new sample of the Hessian is no better than the last.
        if hessian is not None and descent.stride > 1 and is_fast and move < 1:
            hessian = _with_secant(hessian, descent.z - z, gradient - previous_gradient)
        else:
            hessian = None
        if not is_fast:
            descent.stride = max(1, descent.stride // _STRIDE_DIVISOR)
    return descent, descent.objective(loss), status


def _with_secant(hessian: Array, step: Array, rise: Array) -> Array:
    """Correct a sampled Hessian by the rise of the gradient along a step, by the BFGS formula."""
    expected = hessian @ step
    if not (step @ rise > 0 and step @ expected > 0):
        return hessian
    learned = np.outer(rise, rise) / (step @ rise)
    return np.asarray(hessian + learned - np.outer(expected, expected) / (step @ expected))


def _size_of_step(descent: Descent, before: Array, change: RowVector) -> float:
    """Return the largest change in a margin or, with L1, the relative change in w if more."""
    move = max(descent.terms.scan(lambda _, dm: np.abs(dm).max(initial=0.0), change, read_X=False))
    if not descent.program.penalty.l1:
        return float(move)
    # Weights can then trade places without moving any margin.
    w = descent.z[:-1]
    return float(max(move, np.abs(w - before[:-1]).sum() / (np.abs(w).sum() or 1.0)))


def _is_noise(descent: Descent, move: float, previous_move: float, objective: float) -> bool:
    """Say whether the steps have become rounding error, or Clarabel's if nothing refines them."""
    is_unseen = bool(descent.program.nonaffine_part) and -descent.last_slope < _UNSEEN * objective
    return not move > _NO_MOVE or (previous_move <= move and (move < _NOISE or is_unseen))


def _is_solved(program: Program, z: Array, gradient: Array, objective: float, tol: float) -> bool:
    """Judge P - D at alpha = -cost * slope, where the terms add nothing to it."""
    penalty = program.penalty
    w = z[:-1]
    gap = abs(gradient[-1]) * (1 + abs(z[-1]))
    if penalty.l1:
        v = penalty.l2 * w - gradient[:-1]
        v += np.sign(v) * abs(gradient[-1]) * program.terms.column_scale  # once alpha is balanced
        gap += abs(penalty.gap(w, v, objective))
    else:  # the same, but with no digits lost
        gap += gradient[:-1] @ gradient[:-1] / 2
    return bool(gap <= tol * objective / 2)


def _begin(program: Program, terms: Terms, z: Array) -> tuple[Descent, float]:
    """Start at z or, if that is worse, at zero. Returns the objective there too."""
    loss = program.convex_loss
    descent = Descent(program, terms, z)
    objective = descent.objective(loss)

    def paid_at_zero(block: Block) -> float:
        return float((block.costs * loss.values(np.zeros(1), block.targets)).sum())

    at_zero = terms.total(paid_at_zero, read_X=False)
    if objective <= _NO_WORSE * at_zero:
        return descent, objective
    return Descent(program, terms, np.zeros_like(z)), at_zero


def _too_large(program: Program) -> str | None:
    if program.constraints and program.rows.d > MAX_HESSIAN_COLUMNS:
        return f"constraints or a penalty of your own on more than {MAX_HESSIAN_COLUMNS:,} columns"
    return None


NEWTON = Solver(
    name="newton",
    run=run,
    prepare=in_multipliers.with_table,
    forms=("primal",),
    takes_loss=smooth_only,
    explicit_features=False,
    streams=True,
    own_objection=_too_large,
)
