"""What the terms add to the two objectives, whatever the features are.

    P = R(w) + sum of cost * loss(margin)     at any (w, b)
    D = sum of dual terms - R*(v)             at any feasible alpha

In a nu model each margin is taken less the level, and P loses the level times alpha's total.

D <= optimum <= P, so each is moved outwards by all the rounding that it may hold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import Regression
from svm_cvx.model.term_loss import ConvexLoss
from svm_cvx.model.terms import Block


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """lower <= optimum <= upper, and what was found on the way."""

    lower: float
    upper: float
    moved: float  # how far the w that gave `upper` may be from the answer's
    independent: bool = True  # whether `lower` rests on no solver
    penalty: float  # R at the answer's w, from above
    feasible_scale: float
    margins: RowVector
    observations: list[Any]  # what the observer said of each block
    stationary_w: Array | None = None  # where R*(v) is attained, if a solver had to find that
    size: float | None = None  # of the objective's terms, if the user's penalty can cancel them
    displacement: float = 0.0  # the relative move in (w, b) that auxiliary variables needed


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

    paid: float
    dual: float
    dual_size: float
    feasible_scale: float  # 1, unless a hard margin is not met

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
    """What stands between a margin and its target in the models other than the classifier."""

    level: float
    b: float  # if the targets' offset was subtracted from it, and else 0
    epsilon: float | None  # of a regression, whose targets are rounded

    def net(self, block: Block, margins: Array, errors: Array) -> tuple[Array, Array]:
        """Return the margins less the level, and their errors with those of the targets."""
        margins = margins - self.level
        errors = errors + rounding.offset_errors(margins, self.b)
        return margins, errors + self.target_errors(block)

    def target_errors(self, block: Block) -> Array:
        if self.epsilon is None:
            return np.zeros(len(block.signs))
        return rounding.target_errors(block.targets, self.epsilon)


def shifts_of(instance: Instance, answer: Answer) -> Shifts | None:
    """Return the shifts at this answer, or None for a classifier."""
    task = instance.task
    if isinstance(task, Regression):
        return Shifts(level=answer.level, b=answer.b if task.offset else 0.0, epsilon=task.epsilon)
    return None if instance.is_classifier else Shifts(level=answer.level, b=0.0, epsilon=None)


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
        paid=values.paid.sum(),
        dual=values.dual_terms.sum() - lost_to_targets,
        dual_size=loss.dual_size(block, alpha, values.dual_terms),
        feasible_scale=loss.feasible_scale(block, lowest_margins),
    )
    return values, sums


def upper_bound(penalty: float, sums: TermSums, sum_error: float, gain: float) -> float:
    """Return P at (w, b) times the feasible scale s >= 1, for which R(s w) <= s^2 R(w).

    `gain` is what a nu model's level takes off P.
    """
    objective = np.square(sums.feasible_scale) * penalty + sums.paid
    return float(objective * (1 + sum_error) - gain + sum_error * abs(gain))


def level_gain(instance: Instance, answer: Answer) -> float:
    """Return the level times alpha's total, which is 0 in a model that has neither."""
    return 0.0 if instance.alpha_total is None else instance.alpha_total * answer.level
