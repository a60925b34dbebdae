"""Choosing b, and any rho or epsilon, for a given w, from the margins alone.

A *shift* is a change in b. It moves the margin of a positive term up, and of a negative one down.

One class has rows on its boundary, whose score at the optimum is exactly 0. A solver's inaccuracy,
and then rounding, would put each on either side. So rho is lowered until it clears them all, before
the answer is certified.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce, singledispatch
from typing import Any, cast

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.evaluation import Evaluation, Proofs, project_and_evaluate, prove
from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.losses import (
    ConvexLoss,
    Exponential,
    HardMargin,
    Hinge,
    Logistic,
    SquaredHinge,
    TermLoss,
    ZeroOne,
)
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Terms
from svm_cvx.core.totals import best_offsets, with_best_beta
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Numbers, RowVector

Interval = tuple[Numbers, Numbers]

# Of a margin. A narrower range lies between terms that are on the margin, but for inaccuracy.
NARROWEST_RANGE = 1e-4
_CENTRED = 1e-13  # of a margin; a b so near to the middle of its range is there but for rounding
_BALANCED = 1e-12  # slopes that cancel to this share of their sizes count as zero
# A solver may stop just outside a flat range, so it is also looked for at these shifts.
_PROBES = np.array([0.0, -1e-7, 1e-7, -1e-4, 1e-4])
_FARTHEST = 2.0**40  # a shift beyond which a range counts as endless
_HALVINGS = 80  # of a bisection, which exhausts a float's digits even from a wide bracket
_FLAT_BEYOND = 50.0  # margins past the last kink, where even the logistic loss has no slope left

_TRACE = 1e-6  # an alpha this near to its cost, as a share of it, is at the cost
_SURELY_FREE = 0.5  # one below this share of its cost is not, however low its row's score is


@np.errstate(all="ignore")
def optimal_intercepts(program: Program, answer: Answer, margins: RowVector) -> Interval:
    """Return the range of b that is feasible with this w, and over which the loss is least."""
    b = answer.b
    if not program.fit_intercept:
        return b, b
    unit = program.model.unit
    terms = program.terms
    if unit != 1:
        terms = replace(terms, targets=terms.targets / unit)
        margins = margins / unit
    low, high = _optimal_shifts(program.loss, terms, margins)
    low *= unit
    high *= unit
    if program.constraints and low < high:
        low, high = _feasible_shifts(program.constraints, np.append(answer.weights, b), low, high)
    is_wide = high - low > NARROWEST_RANGE * unit
    return np.where(is_wide, b + low, b)[()], np.where(is_wide, b + high, b)[()]


def is_pinned(program: Program, alpha: RowVector, gap: Numbers) -> Any:
    """Say whether a certified alpha shows, at little cost, that the optimal b is a point.

    At any b, P - D is at least a term's distance from the margin times the smaller of its alpha
    and mu. So where both are large beside the gap, no optimal b moves that term far.
    """

    def firmest(block: Block, alpha: Array) -> Numbers:
        return block.programs.largest(np.minimum(alpha, block.costs - alpha))

    hold = reduce(np.maximum, program.terms.scan(firmest, alpha, read_X=False))
    return 2 * gap < NARROWEST_RANGE * program.model.unit * hold


@np.errstate(all="ignore")
def best_intercept(program: Program, margins_at_zero: RowVector) -> float:
    """Return a b that minimises the loss, however far from it these margins are."""
    terms = program.terms
    if isinstance(program.loss, HardMargin):
        return sum(_shifts_without_loss(program.loss, terms, margins_at_zero)) / 2

    def farthest_kink(block: Block, margins: Array) -> float:
        return float(np.abs(block.shortfalls(margins)).max(where=block.costs > 0, initial=0.0))

    def is_falling(b: float) -> bool:
        slope, _ = _slope(program.convex_loss, terms, margins_at_zero, b)
        return bool(slope < 0)

    end = np.max(terms.scan(farthest_kink, margins_at_zero, read_X=False))
    end += _FLAT_BEYOND * program.model.unit
    _, b = _bisect(is_falling, -end, end)
    return b


@singledispatch
def _optimal_shifts(loss: TermLoss, terms: Terms, margins: RowVector) -> Interval:
    """Search for a range without slope, since any convex loss may have straight pieces."""

    def is_flat(shift: float) -> bool:
        slope, size = _slope(cast(ConvexLoss, loss), terms, margins, shift)
        return bool(abs(slope) <= _BALANCED * size)

    start = next((shift for shift in _PROBES[1:] if is_flat(shift)), None)
    if start is None:
        return 0.0, 0.0
    return _last(is_flat, start, -np.inf), _last(is_flat, start, np.inf)


@_optimal_shifts.register
def _no_shift(loss: Logistic | Exponential, terms: Terms, margins: RowVector) -> Interval:
    """These are strictly convex."""
    return 0.0, 0.0


@_optimal_shifts.register
def _shifts_without_loss(
    loss: HardMargin | SquaredHinge, terms: Terms, margins: RowVector
) -> Interval:
    """Return the shifts that leave every margin at or above its target."""

    def worst_shortfalls(block: Block, margins: Array) -> Array:
        by_sign = (block.costs > 0) & (block.signs == [[1.0], [-1.0]])
        shortfalls = np.where(by_sign, -block.distances(margins), -np.inf)
        return np.asarray(block.programs.largest(shortfalls, initial=-np.inf))

    of_positive, of_negative = np.max(terms.scan(worst_shortfalls, margins, read_X=False), axis=0)
    return of_positive, -of_negative


@_optimal_shifts.register
def _shifts_that_drop_no_more(loss: ZeroOne, terms: Terms, margins: RowVector) -> Interval:
    kept = replace(terms, costs=terms.costs * (margins >= terms.targets))
    return _shifts_without_loss(HardMargin(), kept, margins)


@_optimal_shifts.register
def _flat_shifts_of_hinge(loss: Hinge, terms: Terms, margins: RowVector) -> Interval:
    """Find a range between two kinks, over which the two signs inside the margin cost the same."""
    parts = terms.scan(_hinge_at_probes, margins, read_X=False)
    slopes = np.sum([part.slopes for part in parts], axis=0)
    sizes = np.sum([part.sizes for part in parts], axis=0)
    lows = np.max([part.kinks_below for part in parts], axis=0)
    highs = np.min([part.kinks_above for part in parts], axis=0)
    widths = np.where(np.abs(slopes) <= _BALANCED * sizes, highs - lows, 0.0)
    best = widths.argmax(axis=0)[None]
    low, high, width = (np.take_along_axis(part, best, axis=0)[0] for part in (lows, highs, widths))
    return np.where(width > 0, low, 0.0)[()], np.where(width > 0, high, 0.0)[()]


@dataclass(frozen=True, kw_only=True)
class _AtProbes:
    """For each probe: the slope in b, the size of its terms, and the next kink on either side."""

    slopes: Array
    sizes: Array
    kinks_below: Array
    kinks_above: Array


def _hinge_at_probes(block: Block, margins: Array) -> _AtProbes:
    shortfalls = block.shortfalls(margins)
    kinks = block.signs * shortfalls  # the shift that puts each term on the margin
    if not block.costs.all():
        kinks[block.costs == 0] = np.nan

    # Most terms are on the same side of the margin at every probe.
    widest = _PROBES.max()
    always_paid = block.costs * (shortfalls > widest)
    programs = block.programs
    below = programs.largest(np.where(kinks < -widest, kinks, -np.inf), initial=-np.inf)
    above = -programs.largest(np.where(kinks > widest, -kinks, -np.inf), initial=-np.inf)

    index = np.flatnonzero(np.abs(kinks) <= widest)
    near = programs.among(index)
    signs = block.signs[index]
    passed = kinks[index] <= _PROBES[:, None]
    paid = block.costs[index] * (passed == (signs < 0))
    near_below = near.largest(np.where(passed, kinks[index], -np.inf), initial=-np.inf)
    near_above = -near.largest(np.where(passed, -np.inf, -kinks[index]), initial=-np.inf)
    return _AtProbes(
        slopes=-programs.dot(always_paid, block.signs) - near.dot(paid, signs),
        sizes=programs.sum(always_paid) + near.sum(paid),
        kinks_below=np.maximum(below, near_below),
        kinks_above=np.minimum(above, near_above),
    )


def _slope(loss: ConvexLoss, terms: Terms, margins: RowVector, shift: float) -> Array:
    """Return the loss's slope in b after a shift, and the size of its terms."""

    def slope_and_size(block: Block, margins: Array) -> Array:
        slopes = block.weigh(loss.slopes(margins + block.signs * shift, block.targets))
        return np.array([slopes @ block.signs, -slopes.sum()])

    return np.asarray(terms.total(slope_and_size, margins, read_X=False))


def _feasible_shifts(constraints: Constraints, z: Array, low: float, high: float) -> Interval:
    """Narrow a range of shifts to those that the constraints allow."""
    on_b = constraints.on_b
    if on_b[constraints.equality].any():
        return 0.0, 0.0
    slack = constraints.h - constraints.G @ z
    low = float((slack[on_b < 0] / on_b[on_b < 0]).max(initial=low))
    high = float((slack[on_b > 0] / on_b[on_b > 0]).min(initial=high))
    if not constraints.b_in_nonaffine:
        return low, high
    if constraints.b_in_penalty or constraints.u:  # a shift may then change the objective
        return 0.0, 0.0
    allowed = max(constraints.worst_violation(z), 0.0)

    def is_feasible(shift: float) -> bool:
        return constraints.worst_violation(np.append(z[:-1], z[-1] + shift)) <= allowed

    return _last(is_feasible, 0.0, min(low, 0.0)), _last(is_feasible, 0.0, max(high, 0.0))


def _last(holds: Callable[[float], bool], start: float, end: float) -> float:
    """Return how far from `start` towards `end` a condition holds, given that it holds at first."""
    limit = float(np.clip(end, -_FARTHEST, _FARTHEST))
    if holds(limit):
        return end
    step = float(np.sign(end - start))
    while abs(step) < abs(limit - start) and holds(start + step):
        start += step
        step *= 2
    beyond = start + step if abs(step) < abs(limit - start) else limit
    last, _ = _bisect(holds, start, beyond)
    return last


def _bisect(holds: Callable[[float], bool], inside: float, outside: float) -> tuple[float, float]:
    """Close in on where a condition stops holding, from a point on either side."""
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        if middle in (inside, outside):
            break
        if holds(middle):
            inside = middle
        else:
            outside = middle
    return float(inside), float(outside)


def centred(program: Program, evaluation: Evaluation) -> tuple[Evaluation, Interval]:
    """Where a range of intercepts is optimal, take its middle, as LIBSVM does.

    Returns that range too, as users see it.
    """
    if program.model.predicts_by_beta:  # whose b is -rho, which `with_boundary_inside` has placed
        return evaluation, (-float(evaluation.answer.beta[0]),) * 2
    if program.is_joint:  # whose intercepts have no range each, since they are optimal together
        return evaluation, (evaluation.answer.b,) * 2
    if not program.is_standard:
        return evaluation, (float(evaluation.answer.b),) * 2
    if not program.totals:
        middle, (low, high) = _middle_intercept(program, evaluation)
    else:
        middle, (low, high) = _middle_offsets(program, evaluation)
    if middle and evaluation.certificate.holds:
        moved = project_and_evaluate(
            program, replace(middle, slack=None), evaluation.certificate.tol
        )
        evaluation = moved if moved.certificate.holds else evaluation
    inner = evaluation.answer.b
    b = float(program.model.stated(evaluation.answer).b)
    if b == inner:
        return evaluation, (min(low, b), max(high, b))
    return evaluation, (b + min(low - inner, 0.0), b + max(high - inner, 0.0))


def centred_stack(stack: Program, proofs: Proofs) -> tuple[Proofs, Interval]:
    """Do the same for each program of a stack. The new certificates may fail."""
    answer = proofs.answer
    gaps = proofs.bounds.upper - proofs.bounds.lower
    is_fixed = is_pinned(stack, answer.alpha, gaps) & stack.loss.piecewise_linear
    if is_fixed.all():
        return proofs, (answer.b, answer.b)
    low, high = np.where(
        is_fixed, answer.b, optimal_intercepts(stack, answer, proofs.bounds.margins)
    )
    has_middle = (low < high) & (high - low < np.inf)
    middle = np.add(low, high, out=2 * answer.b, where=has_middle) / 2
    if (np.abs(middle - answer.b) > _CENTRED).any():
        proofs = prove(stack, replace(answer, b=middle), proofs.tol)
    return proofs, (np.minimum(low, proofs.answer.b), np.maximum(high, proofs.answer.b))


def _middle_intercept(program: Program, evaluation: Evaluation) -> tuple[Answer | None, Interval]:
    answer = evaluation.answer
    proof = evaluation.certificate
    gap = proof.primal_objective - proof.dual_objective
    if proof.holds and program.loss.piecewise_linear and is_pinned(program, answer.alpha, gap):
        return None, (float(answer.b), float(answer.b))
    low, high = map(float, optimal_intercepts(program, answer, evaluation.margins))
    middle = (low + high) / 2
    is_off = 0 < high - low < np.inf and abs(middle - answer.b) > _CENTRED * program.model.unit
    return replace(answer, b=middle) if is_off else None, (low, high)


def _middle_offsets(program: Program, evaluation: Evaluation) -> tuple[Answer | None, Interval]:
    answer = evaluation.answer
    offsets = best_offsets(program, answer, evaluation.margins)
    best = offsets.answer
    least = NARROWEST_RANGE * program.model.unit_at(best)
    move = max(abs(best.b - answer.b), abs(best.beta[0] - answer.beta[0]))
    if offsets.leeway > least:
        return best, (best.b - offsets.leeway, best.b + offsets.leeway)
    if move > least:  # at the largest nu, a solver may stop anywhere on an endless range
        return best, (best.b, best.b)
    return None, (float(answer.b), float(answer.b))


def with_boundary_inside(program: Program, evaluation: Evaluation) -> Answer:
    """Return the answer with a rho that flags at most a share nu, and no row on the boundary.

    The best rho for this w does the first. Only a certified answer's alpha can tell the second.
    """
    answer = with_best_beta(program, evaluation.answer, evaluation.margins)
    scores = evaluation.margins - (answer.beta - evaluation.answer.beta)
    inside = scores >= 0
    if evaluation.certificate.holds:
        inside |= has_room(program, answer, scores)
    return clear_of(program, answer, scores, inside)


def has_room(program: Program, answer: Answer, scores: Array) -> Array:
    """Mark the rows whose alpha is below its cost, which at the optimum are not outside."""
    # An interior-point solver leaves a trace of room in every alpha, and less at a lower score.
    trace = np.clip(-scores / program.model.unit_at(answer), _TRACE, _SURELY_FREE)
    return np.asarray(answer.alpha < (1 - trace) * program.costs)


def clear_of(program: Program, answer: Answer, scores: Array, inside: Array) -> Answer:
    """Lower rho below the marked rows, and on until rounding can take no row across it."""
    errors = 2 * _score_errors(program, answer)  # of these scores, and of any later ones
    edge = float((scores - errors).min(where=inside, initial=0.0))
    others = np.flatnonzero(~inside)
    for row in others[np.argsort(-(scores + errors)[others])]:
        if scores[row] + errors[row] < edge:
            break
        edge = min(edge, float(scores[row] - errors[row]))
    return replace(answer, beta=answer.beta + edge, slack=None)


def _score_errors(program: Program, answer: Answer) -> Array:
    """Bound the rounding in each row's score, in whichever order its terms are added."""
    program = program.as_answered(answer)
    if answer.w is not None:
        magnitudes = arrays.magnitudes(program.rows.X)
        in_entries = program.features.entry_error * (magnitudes @ np.abs(answer.w))
        return np.asarray(rounding.margin_errors(magnitudes, answer.w, answer.beta[0]) + in_entries)
    gram = program.gram
    sizes = np.abs(answer.alpha)
    [errors] = rounding.kernel_score_errors(sizes[None], gram.errors, gram.sizes, np.float64)
    # That bound is for sums in tiles. One long sum passes through values of about rho at each step.
    return np.asarray(errors + np.count_nonzero(sizes) * EPS * abs(answer.beta[0]))
