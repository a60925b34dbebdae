"""Making anyone's multipliers feasible, so that D at them is a true lower bound."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss
from svm_cvx.core.program import Program, Totals
from svm_cvx.core.terms import Block
from svm_cvx.data.arrays import TINY, Array, Numbers

_MET = 1e-14  # a total that is missed by less than this share is left to the allowance


@dataclass(frozen=True, kw_only=True)
class DualPoint:
    """How to make an answer's alpha feasible, block by block.

    The two signs then balance only to rounding. Shrinking the heavier by a further share of at most
    `sum_error` balances them exactly, and every allowance covers that point too.
    """

    loss: ConvexLoss
    shrink: Array  # a factor for the negative sign and one for the positive
    multipliers: Array  # of the affine constraints
    sum_error: Numbers
    mass_to_move: float = 0.0  # where totals are prescribed, an exactly feasible alpha is this near

    def alpha(self, block: Block, given: Array) -> Array:
        """Return the feasible alpha of these terms."""
        negative, positive = block.programs.spread(self.shrink)
        return np.asarray(
            self.loss.clip(block, given) * np.where(block.signs > 0, positive, negative)
        )


@dataclass(frozen=True, kw_only=True)
class _WithTotals(DualPoint):
    """An alpha that meets its prescribed totals, but for `mass_to_move`."""

    repaired: Array

    def alpha(self, block: Block, given: Array) -> Array:
        return self.repaired[block.start : block.start + len(given)]


def feasible_dual_point(program: Program, answer: Answer) -> DualPoint:
    """Clip alpha to its range, then shrink the heavier sign until the sum of alpha s is zero."""
    prescribed = program.totals
    if prescribed and not prescribed.is_limit:
        return _with_prescribed_totals(program, prescribed, answer)
    loss = program.convex_loss.for_proof
    constraints = program.constraints
    block_totals = program.terms.scan(partial(_totals_by_sign, loss), answer.alpha, read_X=False)
    totals = reduce(add, block_totals)

    multipliers = on_b = np.zeros(0)
    if constraints:
        given = constraints.pack(answer.multipliers)
        multipliers = np.where(constraints.equality, given, np.maximum(given, 0.0))
        # A constraint on b enters the balance just as a term of one sign does.
        on_b = -multipliers * constraints.on_b
        totals += [-on_b[on_b < 0].sum(), on_b[on_b > 0].sum()]

    shrink = np.ones_like(totals)
    lighter = np.minimum(*totals)
    if program.fit_intercept and not program.nonaffine_part:  # whose own program finds the balance
        np.divide(lighter, totals, out=shrink, where=totals > lighter)
    if prescribed and lighter > prescribed.by_sign:
        shrink *= prescribed.by_sign / lighter
    # A smaller factor has lost its digits, and then only zero surely balances.
    shrink *= np.minimum(*shrink) >= TINY

    if constraints:
        multipliers = np.where(on_b == 0, 1.0, shrink.take(on_b > 0)) * multipliers
    return DualPoint(
        loss=loss,
        shrink=shrink,
        multipliers=multipliers,
        sum_error=rounding.sum_error(program.terms.longest_sum, len(multipliers)),
    )


def _with_prescribed_totals(program: Program, totals: Totals, answer: Answer) -> DualPoint:
    """Bring each sign's clipped alpha to its total, which shrinking alone cannot do."""
    total = totals.by_sign
    alpha = program.convex_loss.clip(program.terms.as_block(), answer.alpha)
    missed = 0.0
    for group in program.sign_groups:
        alpha[group] = _with_total(alpha[group], program.costs[group], total)
        missed += abs(float(alpha[group].sum(dtype=np.longdouble) - total))
    return _WithTotals(
        loss=program.convex_loss,
        repaired=alpha,
        mass_to_move=rounding.mass_to_move(missed, totals.total, len(alpha)),
        shrink=np.ones(2),
        multipliers=np.zeros(0),
        sum_error=rounding.sum_error(program.terms.longest_sum, 0),
    )


def _with_total(alpha: Array, costs: Array, total: float) -> Array:
    """Shrink alpha, or raise it towards the costs: first the support vectors, and then the rest."""
    if alpha.sum() > (1 + _MET) * total:
        return np.asarray(alpha * (total / alpha.sum()))
    for may_rise in (alpha > 0, costs > 0):
        lack = total - alpha.sum()
        if lack > _MET * total:
            room = (costs - alpha) * may_rise
            alpha = np.minimum(alpha + room * (lack / max(room.sum(), lack)), costs)
    return alpha


def _totals_by_sign(loss: ConvexLoss, block: Block, alpha: Array) -> Array:
    """Add up each sign's clipped alpha."""
    clipped = loss.clip(block, alpha)
    positive = clipped * (block.signs > 0)
    return np.array([block.programs.sum(clipped - positive), block.programs.sum(positive)])
