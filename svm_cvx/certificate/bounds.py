"""The two bounds on the optimum, for linear features and for a kernel.

    P = R(w) + g.beta + sum of cost * loss(margin)     at any (w, b, beta)
    D = sum of dual terms - R*(v)                      at any feasible alpha

D <= optimum <= P, so each is moved outwards by all the rounding that it may hold. Linear features
take one pass over the centred rows. With a kernel, w and v are sums of alpha s times the rows'
features: w takes alpha as it was given, and v takes the feasible alpha. Both need only K (alpha s).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss, Penalty
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Segments
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix, Numbers, RowVector
from svm_cvx.data.centring import shift_intercept

# An allowance above these shares of the tolerance calls for extended precision. A program
# in a stack does without, and gets it on its own if its certificate then fails.
_V_SHARE = 0.25

_SCORE_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """lower <= optimum <= upper, and what was found on the way."""

    lower: Numbers
    upper: Numbers
    moved: Numbers  # how far the w that gave `upper` may be from the answer's
    penalty: Numbers  # R at the answer's w, from above
    feasible_scale: Numbers
    margins: RowVector
    observations: list[Any]  # what the observer said of each block
    stationary_w: Array | None = None  # where R*(v) is attained, if a solver had to find that
    size: float | None = None  # of the objective's terms, if the user's penalty can cancel them
    displacement: float = 0.0  # the relative move in (w, b) that auxiliary variables needed
    diagonal_shift: float = 0.0  # that a quadratic form in the user's penalty needed


@dataclass(frozen=True, kw_only=True)
class TermValues:
    """One entry for each term of a block."""

    margins: Array
    margin_errors: Array
    lowest_margins: Array
    alpha: Array  # made feasible
    paid: Array  # cost * loss, at the lowest margin that rounding allows
    dual_terms: Array


# It sees each block, its values, and the answer's alpha and slack. No bound depends on its result.
Observer = Callable[[Block, TermValues, Array, Array | None], Any]


@dataclass(frozen=True, kw_only=True)
class TermSums:
    """The totals over one block or several."""

    paid: Numbers
    dual: Numbers
    dual_size: Numbers
    feasible_scale: Numbers  # 1, unless a hard margin is not met

    def __add__(self, other: "TermSums") -> "TermSums":
        return TermSums(
            paid=self.paid + other.paid,
            dual=self.dual + other.dual,
            dual_size=self.dual_size + other.dual_size,
            # NumPy's maximum passes NaN on, where Python's can drop it.
            feasible_scale=np.maximum(self.feasible_scale, other.feasible_scale),
        )


@dataclass(frozen=True, kw_only=True)
class Shifts:
    """What stands between s (x.w + b) and its target, unless that target is simply 1."""

    beta: Array
    is_exact: bool  # whether E beta is, as where its one column holds only 1 or -1
    b: float  # if the targets' offset was subtracted from it, and else 0
    epsilon: float | None  # of a regression, whose targets are rounded

    def net(self, block: Block, margins: Array, errors: Array) -> tuple[Array, Array]:
        """Return the margins with E beta, and their errors with those of the targets."""
        if block.E is not None:
            margins = margins + block.E @ self.beta
            if not self.is_exact:
                errors = errors + rounding.margin_errors(np.abs(block.E), self.beta, 0.0)
        errors = errors + rounding.offset_errors(margins, self.b)
        return margins, errors + self.target_errors(block)

    def target_errors(self, block: Block) -> Array:
        if self.epsilon is None:
            return np.zeros(len(block.signs))
        return rounding.target_errors(block.targets, self.epsilon)


def shifts_of(program: Program, answer: Answer) -> Shifts | None:
    """Return the shifts at this answer, or None for a classifier."""
    model = program.model
    if model.targets_are_one:
        return None
    return Shifts(
        beta=answer.beta,
        is_exact=program.totals is not None,
        b=answer.b if model.offset else 0.0,
        epsilon=None if model.y is None else model.epsilon,
    )


def evaluate_terms(
    loss: ConvexLoss,
    shifts: Shifts | None,
    block: Block,
    margins: Array,
    margin_errors: Array,
    alpha: Array,
) -> tuple[TermValues, TermSums]:
    """Evaluate a block at a feasible alpha. No loss rises with the margin, so it is lowered."""
    lost_to_targets = 0.0
    if shifts:
        margins, margin_errors = shifts.net(block, margins, margin_errors)
        lost_to_targets = float(alpha @ shifts.target_errors(block))
    lowest_margins = margins - margin_errors
    values = TermValues(
        margins=margins,
        margin_errors=margin_errors,
        lowest_margins=lowest_margins,
        alpha=alpha,
        paid=loss.paid(block, lowest_margins),
        dual_terms=loss.dual_terms(block, alpha),
    )
    sums = TermSums(
        paid=block.programs.sum(values.paid),
        dual=block.programs.sum(values.dual_terms) - lost_to_targets,
        dual_size=loss.dual_size(block, alpha, values.dual_terms),
        feasible_scale=loss.feasible_scale(block, lowest_margins),
    )
    return values, sums


def upper_bound(penalty: Numbers, sums: TermSums, sum_error: Numbers, linear: Array) -> Numbers:
    """Return P at (w, b) times the feasible scale s >= 1, for which R(s w) <= s^2 R(w).

    `linear` holds the terms of g.beta.
    """
    objective = np.square(sums.feasible_scale) * penalty + sums.paid
    return objective * (1 + sum_error) + (linear.sum() + sum_error * np.abs(linear).sum())


@dataclass(frozen=True, kw_only=True)
class LinearPass:
    """What the pass finds."""

    margins: RowVector
    sums: TermSums
    v: Array  # the sum of alpha s x, at the feasible alpha
    v_size: Array  # the sum of alpha |x|
    alpha_sum: Numbers
    observations: list[Any]


def linear_bounds(
    program: Program, answer: Answer, dual: DualPoint, tol: float, observe: Observer
) -> Bounds:
    """Bound the optimum of a problem without constraints."""
    w = answer.weights
    found = linear_pass(program, answer, dual, observe)
    penalty = rounding.norm_factor(program.rows.d) * program.penalty.value(w)
    dual_terms = found.sums.dual - dual.sum_error * found.sums.dual_size

    v_error: Any = 0.0
    if entry_error := program.features.entry_error:
        offsets = found.alpha_sum * np.abs(program.rows.centre)
        v_error = rounding.entry_errors(found.v_size, offsets, entry_error)

    if dual.mass_to_move:
        v_error = v_error + dual.mass_to_move * program.terms.column_maxima
        dual_terms -= dual.mass_to_move * float(np.abs(program.terms.targets).max())
    largest_v = rounding.largest_v(found.v, found.v_size, dual.sum_error)
    lower = lower_bound(program.penalty, dual_terms, largest_v + v_error)
    allowance = lower_bound(program.penalty, dual_terms, np.abs(found.v)) - lower
    # Only a classifier's dual terms are sure to show the size of the optimum.
    size = abs(dual_terms if program.model.targets_are_one else lower)
    if not program.terms.is_stack and allowance > _V_SHARE * tol * size:  # v's terms cancel
        largest_v = _largest_extended_v(program, answer, dual, found)
        lower = lower_bound(program.penalty, dual_terms, largest_v + v_error)

    return Bounds(
        lower=lower,
        upper=upper_bound(penalty, found.sums, dual.sum_error, program.g * answer.beta),
        moved=(found.sums.feasible_scale - 1) * np.sqrt(np.vecdot(w, w)),
        penalty=penalty,
        feasible_scale=found.sums.feasible_scale,
        margins=found.margins,
        observations=found.observations,
    )


def lower_bound(penalty: Penalty, dual_terms: Numbers, largest_v: Array) -> Numbers:
    """Return D. R* grows with each |v_j|, so it is taken at their upper bounds."""
    factor = rounding.norm_factor(largest_v.shape[-1])
    if penalty.l2:
        return dual_terms - factor * penalty.conjugate(largest_v)
    # For pure L1, R* is 0 if no |v_j| exceeds 1, and alpha is shrunk until that is so. The dual
    # terms are concave and not negative at 0, so they shrink no faster than alpha.
    return float(dual_terms / np.maximum(1.0, factor * largest_v.max()))


def linear_pass(program: Program, answer: Answer, dual: DualPoint, observe: Observer) -> LinearPass:
    """Recompute the margins and v from the rows."""
    w = answer.weights
    b = shift_intercept(answer.b, w, program.rows.centre)
    margin_errors = partial(_margin_errors, w, b, program.rows.centre, program.features.entry_error)
    work = partial(_pass_block, w, b, margin_errors, shifts_of(program, answer), dual, observe)
    margins, summaries = program.terms.map_blocks(work, answer.alpha, answer.slack)
    sums, v, v_size, alpha_sums, observations = zip(*summaries, strict=True)
    return LinearPass(
        margins=margins,
        sums=reduce(add, sums),
        v=reduce(add, v),
        v_size=reduce(add, v_size),
        alpha_sum=sum(alpha_sums),
        observations=list(observations),
    )


def _margin_errors(
    w: Array, b: Numbers, centre: Array, entry_error: float, magnitudes: Matrix, programs: Segments
) -> Array:
    errors = rounding.margin_errors(magnitudes, w, b, programs)
    if entry_error:
        sizes = np.abs(w)
        errors += rounding.entry_errors(magnitudes @ sizes, np.abs(centre) @ sizes, entry_error)
    return errors


def _pass_block(
    w: Array,
    b: Numbers,
    margin_errors: Callable[[Matrix, Segments], Array],
    shifts: Shifts | None,
    dual: DualPoint,
    observe: Observer,
    block: Block,
    given_alpha: Array,
    slack: Array | None,
) -> tuple[Array, tuple[TermSums, Array, Array, Numbers, Any]]:
    magnitudes = arrays.magnitudes(block.X)
    programs = block.programs
    margins = block.signs * (programs.products(block.X, w) + programs.spread(b))
    errors = margin_errors(magnitudes, programs)
    alpha = dual.alpha(block, given_alpha)
    values, sums = evaluate_terms(dual.loss, shifts, block, margins, errors, alpha)
    v = programs.weighted_sums(block.X, alpha * block.signs)
    v_size = programs.weighted_sums(magnitudes, alpha)
    observation = observe(block, values, given_alpha, slack)
    return values.margins, (sums, v, v_size, programs.sum(alpha), observation)


def _largest_extended_v(
    program: Program, answer: Answer, dual: DualPoint, found: LinearPass
) -> Array:
    """Bound |v| again, from sums in extended precision."""

    def v_and_imbalance(block: Block, given_alpha: Array) -> Array:
        weights = (dual.alpha(block, given_alpha) * block.signs).astype(np.longdouble)
        return np.append(weights @ block.X, [np.abs(weights).sum(), weights.sum()])

    sums = program.terms.total(v_and_imbalance, answer.alpha)
    v = sums[:-2].astype(float)
    alpha_sum, imbalance = sums[-2:]
    longest_sum = program.terms.longest_sum
    missed = abs(float(imbalance))
    if totals := program.totals:  # prescribed ones are left to `mass_to_move`
        excess = max(float(alpha_sum - totals.total), 0.0) + EPS * found.alpha_sum
        missed = missed + excess if totals.is_limit else 0.0
    balance = 0.0
    if program.fit_intercept:
        balance = rounding.balance_error(missed, found.alpha_sum, longest_sum)
    return rounding.largest_extended_v(v, found.v_size, balance, longest_sum)


def kernel_bounds(
    program: Program,
    answer: Answer,
    dual: DualPoint,
    tol: float,
    observe: Observer,
    *,
    precise: bool,
) -> Bounds:
    """Bound the optimum. The scores are summed anew, from values that no solver can change."""
    gram = program.gram
    block = program.terms.as_block()
    alpha = dual.alpha(block, answer.alpha)
    weights = np.array([answer.alpha, alpha]) * block.signs  # those of w, then those of v
    if answer.is_thinned:  # v has far more terms, and is bounded without them below
        weights[1] = 0.0
    weight_sizes = np.abs(weights)
    programs = block.programs

    precision: Any = np.float64
    errors_in = partial(rounding.kernel_score_errors, weight_sizes, programs=programs)
    score_errors = errors_in(gram.errors, gram.sizes, precision)
    allowed_error = _SCORE_SHARE * tol * program.model.unit_at(answer) * len(alpha)
    may_refine = not (program.terms.is_stack or answer.is_thinned)
    if precise or (may_refine and score_errors[0].sum() > allowed_error):
        precision = np.longdouble
        gram = program.with_precise_kernel().gram
        score_errors = errors_in(gram.errors, gram.sizes, precision)
        # Each term may pay its cost times its error, and near the optimum P is about t.alpha.
        is_harmless = (
            block.costs @ score_errors[0] < _SCORE_SHARE * tol * (block.targets * alpha).sum()
        )
        if score_errors[0].sum() > allowed_error and not is_harmless:
            gram = program.with_finest_kernel().gram
            score_errors = errors_in(gram.product_errors, gram.sizes, precision)
    scores = np.asarray(gram.product(np.asarray(weights.T, precision)).T, float)
    if precision is not np.float64:
        score_errors += rounding.narrowing_errors(scores)

    w_squared, v_squared = rounding.largest_squared_norm(
        weights=weights,
        scores=scores,
        score_errors=score_errors,
        sizes=gram.sizes,
        error=dual.sum_error,
        eigenvalue_bound=gram.eigenvalue_bound,
        programs=programs,
    )
    if answer.is_thinned:
        v_squared = rounding.longest_squared(alpha, gram.sizes, dual.mass_to_move, dual.sum_error)
        v_squared += 2 * gram.eigenvalue_bound * (alpha.sum() + dual.mass_to_move) ** 2
    elif dual.mass_to_move:
        counted = block.costs > 0
        largest_score = (np.abs(scores[1]) + score_errors[1])[counted].max()
        largest_size = gram.sizes[counted].max()
        v_squared += rounding.moved_mass_effect(dual.mass_to_move, largest_score, largest_size)
    margins = block.signs * (scores[0] + programs.spread(answer.b))
    errors = rounding.kernel_margin_errors(score_errors[0], margins)
    shifts = shifts_of(program, answer)
    values, sums = evaluate_terms(dual.loss, shifts, block, margins, errors, alpha)
    return Bounds(
        lower=sums.dual - dual.sum_error * sums.dual_size - v_squared / 2,
        upper=upper_bound(w_squared / 2, sums, dual.sum_error, program.g * answer.beta),
        moved=(sums.feasible_scale - 1) * np.sqrt(abs(w_squared)),
        penalty=w_squared / 2,
        feasible_scale=sums.feasible_scale,
        margins=values.margins,
        observations=[observe(block, values, answer.alpha, answer.slack)],
    )
