"""What a gap proves of every exact optimum, beyond the distance of its w.

P - D is a sum of parts that are never negative. One of them, for each term, is how far

    cost * loss(margin) + alpha * margin

lies above its least value. At an optimum, and with the alpha that gave D, none exceeds the gap. So
each optimal margin has a range. The change in w explains only so much of a margin's change, and
the rest is the intercept's. docs/certificate.md has the argument in full.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.certificate.evaluation import Evaluation, Proofs
from svm_cvx.certificate.joint import balanced_within, feasible_alpha
from svm_cvx.certificate.screening import narrowed, zero_weights_of
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Vicinity
from svm_cvx.core.terms import CLASS_TARGET, ONE, Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, Numbers, RowVector
from svm_cvx.data.centring import shift_intercept
from svm_cvx.kernels.rounding import row_lengths, widened

_PROBED = 128  # terms of a block; under a smooth loss any few give about the same range
_SHARING = 32  # of those, of one sign, share the gap; with more, the change in w dominates anyway
_PROBE_LENGTH = 1.5  # times the root of gap / curvature, where a parabola has just passed the gap
_WIDE_BALL = 1e-3  # of the margin; a ball that moves no score so far leaves hardly a label open
_MOST_WEIGHTS = 250  # whose bounds take about ten milliseconds
_TERMS_PER_WEIGHT = 4  # that narrow the weights; some repeat each other
_NARROWING_ENTRIES = 10_000  # take under a millisecond; in a narrow table hundreds of rows repeat
_SIDES = np.array([[-1.0], [1.0]])
_NO_TERMS = np.empty((2, 2, 0))  # for each side and sign


@dataclass(kw_only=True, slots=True)
class _Known:
    """An answer's alpha and margins, with the figures of its proof. A stack has arrays of those."""

    alpha: RowVector
    margins: RowVector
    dual: DualPoint | None
    lower: Numbers
    upper: Numbers
    distance: Numbers
    margin_error: Numbers
    centre: Array  # of the rows that b goes with


@np.errstate(all="ignore")
def vicinity_at(
    program: Program, evaluation: Evaluation, *, centre: Array | None = None, thorough: bool = False
) -> Vicinity:
    """Return what an evaluation proves of the optima, with b for rows that have this centre.

    If `thorough`, it probes every term, and bounds each weight even where the ball is narrow.
    """
    certificate = evaluation.certificate
    if program.nonaffine_part or not certificate.independent:  # no one alpha gave their D
        return Vicinity() if program.fit_intercept else Vicinity(b=np.zeros(2))
    known = _Known(
        alpha=evaluation.answer.alpha,
        margins=evaluation.margins,
        dual=evaluation.dual,
        lower=certificate.dual_objective,
        upper=certificate.primal_objective,
        distance=certificate.w_distance_bound,
        margin_error=evaluation.margin_error,
        centre=program.rows.centre if centre is None else centre,
    )
    vicinity = _of_offsets(program, known, program.terms.n if thorough else _PROBED)
    if program.features.kernel or not program.rows.in_memory:
        return vicinity
    if program.is_joint:
        return _with_same_sum(vicinity, evaluation.answer.weights, known.centre)
    if program.penalty.l1:
        vicinity = vicinity._replace(zero_weights=zero_weights_of(program, evaluation))
    may_narrow = not program.totals and program.terms.d <= _MOST_WEIGHTS
    has_bounds = np.isfinite([known.distance, *vicinity.b]).all()
    is_wide = known.distance * program.row_length > _WIDE_BALL * program.model.unit
    if may_narrow and has_bounds and (is_wide or thorough):
        vicinity = _with_each_weight(program, known, vicinity)
    return vicinity


@np.errstate(all="ignore")
def intercept_changes(stack: Program, proofs: Proofs) -> Array:
    """Return `Vicinity.b` for each program of a stack, in a row each."""
    known = _Known(
        alpha=proofs.answer.alpha,
        margins=proofs.bounds.margins,
        dual=proofs.dual,
        lower=proofs.bounds.lower,
        upper=proofs.bounds.upper,
        distance=proofs.distances,
        margin_error=proofs.diagnosis.margin_error,
        centre=stack.rows.centre,
    )
    return np.broadcast_to(_of_offsets(stack, known).b.T, (len(proofs.distances), 2))


def _of_offsets(program: Program, known: _Known, probed: int = _PROBED) -> Vicinity:
    """Bound the change in b, and in any rho."""
    if not (program.fit_intercept or program.totals):
        return Vicinity(b=np.zeros(2))
    if program.penalty.l1 == 1:  # and so w has no bound
        return Vicinity()
    lengths = program.gram.lengths if program.features.kernel else None
    if program.is_joint:
        return Vicinity(b=_joint_changes(program, known, lengths))

    # Between them, b and beta add one number to all the margins of a sign.
    falls, rises = _shifts_by_sign(program, known, lengths, probed)
    by_negative = np.array([rises[0], falls[0]])  # how far each sign lets b fall, and rise
    by_positive = np.array([falls[1], rises[1]])
    if not program.totals:
        fall, rise = np.minimum(by_negative, by_positive)
        return Vicinity(b=np.array([-fall, rise]))
    if program.model.predicts_by_beta:
        return Vicinity(b=by_positive * [-1, 1])
    b = (by_negative + by_positive) * [-0.5, 0.5]
    rho = np.array([-rises.sum(), falls.sum()]) / 2
    return Vicinity(b=b, rho=rho) if program.model.beta_name == "rho" else Vicinity(b=b)


def _shifts_by_sign(program: Program, known: _Known, lengths: Any, probed: int) -> Array:
    """Bound how far the offsets can lower the margins of each sign, and how far raise them.

    Any one term gives a bound, on the whole gap. Among any k terms one has at most a k-th of the
    gap, though we do not know which. So the k-th least bound on that share holds too.
    """

    def of_block(block: Block, alpha: Array, margins: Array, lengths: Any) -> tuple[Array, Array]:
        is_probed = not program.loss.piecewise_linear and block.programs is ONE
        if is_probed:
            index = _firmest(program, block, alpha, probed)
            block = block.take(index)
            alpha, margins, lengths = (arrays.pick(v, index) for v in (alpha, margins, lengths))
        if lengths is None:
            lengths = _lengths(program, known.centre, block)
        through_w = block.programs.spread(known.distance) * lengths
        changes = partial(_margin_changes, program, known, block, alpha, margins)
        is_own = block.signs == _SIDES
        alone = np.where(is_own, widened(changes(), through_w)[:, None], np.inf)
        least = -np.asarray(block.programs.largest(-alone, initial=-np.inf))
        if not is_probed:
            return least, _NO_TERMS
        shared = np.where(is_own, widened(changes(_SHARING), through_w)[:, None], np.inf)
        return least, np.sort(shared)[..., :_SHARING]

    found = program.terms.scan(
        of_block, known.alpha, known.margins, lengths, read_X=lengths is None
    )
    alone, on_a_share = zip(*found, strict=True)
    least = np.fmin.reduce(alone, initial=np.inf)
    shared = np.sort(np.concatenate(on_a_share, axis=-1))
    if shared.shape[-1] < _SHARING:
        return np.asarray(least)
    return np.asarray(np.fmin(least, shared[..., _SHARING - 1]))


def _with_each_weight(program: Program, known: _Known, vicinity: Vicinity) -> Vicinity:
    """Bound each weight by itself. That of a large column can hardly move, or a margin would."""
    terms = program.terms
    unknowns = terms.d + 1
    count = max(_TERMS_PER_WEIGHT * unknowns, _NARROWING_ENTRIES // unknowns)
    firmest = _firmest(program, terms.as_block(), known.alpha, count)
    block = terms.as_block().take(firmest)
    alpha, margins = known.alpha[firmest], known.margins[firmest]
    misses = _margin_changes(program, known, block, alpha, margins).max(axis=0)
    is_held = misses < math.inf
    rows = arrays.take(program.rows.stored, firmest[is_held] % program.rows.n)
    M = arrays.with_columns(arrays.centred(rows, known.centre), np.ones(rows.shape[0]))

    ranges = np.append(np.full(terms.d, known.distance), np.abs(vicinity.b).max())
    in_entries = program.features.entry_error * (arrays.magnitudes(rows) @ ranges[:-1])
    radii = narrowed(ranges, M, misses[is_held] + 2 * in_entries)
    return vicinity._replace(b=np.clip(vicinity.b, -radii[-1], radii[-1]), w=radii[:-1])


def _firmest(program: Program, block: Block, alpha: Array, count: int) -> Array:
    """Return so many terms whose alpha is farthest from its bounds. Their margins move least."""
    room = np.minimum(alpha, program.convex_loss.ceilings(block.costs) - alpha)
    return np.argpartition(-room, count)[:count] if count < len(room) else np.arange(len(room))


def _lengths(program: Program, centre: Array, block: Block) -> Array:
    """Bound the length of each term's row. The programs of a stack may share their rows."""
    own = program.rows.centre
    squares = arrays.squared_norms(arrays.centred(block.X, centre - own))
    return row_lengths(np.resize(squares, len(block.signs)), own, program.features.entry_error)


def _margin_changes(
    program: Program, known: _Known, block: Block, alpha: Array, margins: Array, sharing: int = 1
) -> Array:
    """Bound how far each term's margin can fall and rise, on its share of the gap."""
    dual = known.dual
    assert dual
    gap = np.maximum((known.upper - known.lower) / sharing, TINY)
    is_proved = known.lower > program.least_objective  # or else the bound is that of alpha = 0
    figures = np.array([gap, is_proved, dual.sum_error, known.margin_error])
    gap, counts, sum_error, margin_error = block.programs.spread(figures)
    alpha = counts * dual.alpha(block, alpha)
    if dual.loss.piecewise_linear:
        # Short of its target a margin adds cost - alpha for each unit, and beyond it alpha.
        slopes = rounding.least_slopes(alpha, block.costs, sum_error, dual.mass_to_move)
        return widened(_SIDES * (block.targets - margins), gap / slopes + margin_error)

    # Beyond a probe, a convex function rises at least as fast as it did on the way there.
    curvatures = dual.loss.curvatures(margins, block.targets)  # which only steer
    steps = _PROBE_LENGTH * np.sqrt(gap / (block.costs * np.where(curvatures > 0, curvatures, 1.0)))
    probes = margins + _SIDES * np.where(np.isfinite(steps), steps, 0.0)
    steps = probes - margins
    _, here = dual.loss.value_bounds(margins, block.targets)
    there = np.array([dual.loss.value_bounds(side, block.targets)[0] for side in probes])
    rises = rounding.least_rises(block.costs * (there - here), alpha * steps, sum_error)
    reach = np.where(rises > 0, np.abs(steps) * np.maximum(gap / rises, 1.0), np.inf)
    return widened(reach, margin_error)


def _with_same_sum(vicinity: Vicinity, w: Array, centre: Array) -> Vicinity:
    """Move to the joint optimum whose intercepts have our sum for the rows as they were given.

    An optimum's w add up to zero over the classes. Ours may not, so centring changed our sum alone.
    """
    if not centre.any():
        return vicinity
    shift = -shift_intercept(0.0, w.ravel(), np.tile(centre, len(w))) / len(w)
    least, most = vicinity.b
    return Vicinity(b=np.array([-widened(-shift, -least), widened(shift, most)]))


def _joint_changes(program: Program, known: _Known, lengths: Any) -> Array:
    """Bound the change in each intercept, for an optimum that has their sum on centred rows.

    A row's lead over a rival is within gap / alpha of its least lead, which is near 1 as a margin
    of two classes is. Each such pair bounds one intercept against another.
    """
    if lengths is None:
        lengths = program.terms.map(partial(_lengths, program, known.centre))
    # The difference of two classes' w moves by at most the root of 2 times the distance of all.
    unexplained = math.sqrt(2) * known.distance * lengths + known.margin_error
    gap = max(known.upper - known.lower, TINY)
    alpha = feasible_alpha(program, known.alpha * (known.lower > program.least_objective))
    error, mass = balanced_within(program, alpha)
    costs = program.costs[:, None]
    _, on_rivals = rounding.least_slopes(alpha, costs, error, mass)
    on_slack, _ = rounding.least_slopes(alpha.sum(axis=1, keepdims=True), costs, error, mass)
    shortfalls = (CLASS_TARGET - known.margins)[:, None]
    leeway = gap / on_rivals + unexplained[:, None]
    rises = widened(shortfalls, leeway)
    falls = widened(-shortfalls, gap / on_slack + leeway)

    # Entry (j, k) bounds the change in b_j - b_k from above, and so does any chain of entries.
    classes = alpha.shape[1]
    ahead, behind = np.full((2, classes, classes), np.inf)
    np.fmin.at(ahead, program.model.labels, rises)
    np.fmin.at(behind, program.model.labels, falls)
    limits = np.maximum(np.minimum(ahead, behind.T), 0.0)  # so that no sum below cancels
    np.fill_diagonal(limits, 0.0)
    for middle in range(classes):
        limits = np.minimum(limits, limits[:, middle, None] + limits[middle])
    changes = np.array([-limits.mean(axis=0), limits.mean(axis=1)])
    return np.asarray(rounding.norm_factor(2 * classes) * changes)
