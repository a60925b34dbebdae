"""The same problem in units in which a margin of 1 is of the usual size, and the way back.

A classifier's margins are so already. Regression has the units of its targets, and the margin of a
nu model is a variable. The solvers and the polish can then keep their constants in margins.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.penalty import Penalty
from svm_cvx.model.terms import Terms

_EXPONENTS = 400  # the square of such a power of two is far from overflow and underflow


@dataclass(frozen=True, kw_only=True)
class InUnits:
    """The problem in (w, b) / unit, whose objective is P / size."""

    instance: Instance
    unit: float
    size: float

    def enter(self, answer: Answer) -> Answer:
        """Return an answer to the original problem in these units."""
        return _rescaled(answer, 1 / self.unit, 1 / self.size)

    def restore(self, answer: Answer) -> Answer:
        """Return an answer in these units as one to the original problem."""
        return _rescaled(answer, self.unit, self.size)


def in_units(instance: Instance, unit: float) -> InUnits:
    """Divide every margin by `unit`, and P by what keeps the penalty an elastic net."""
    if unit == 1:
        return InUnits(instance=instance, unit=1.0, size=1.0)
    penalty = instance.penalty
    size = penalty.l2 * unit**2 + penalty.l1 * unit
    cost_factor = (unit if instance.loss.piecewise_linear else unit**2) / size
    terms = instance.terms.with_costs(lambda block: cost_factor * block.costs)
    scaled = replace(
        instance,
        terms=with_targets_in(terms, unit),
        penalty=Penalty(l1=penalty.l1 * unit / size),
        constraints=instance.constraints and instance.constraints.in_units(unit, size),
        task=instance.task.in_units(unit),
        alpha_total=instance.alpha_total and cost_factor * instance.alpha_total,
    )
    return InUnits(instance=scaled, unit=unit, size=size)


def with_targets_in(terms: Terms, unit: float) -> Terms:
    """Return the terms with their targets divided by `unit`."""
    return terms if unit == 1 else replace(terms, targets=terms.targets / unit)


def power_of_two_near(size: float) -> float:
    """Return a unit by which floats divide without rounding. It is 1 if `size` is no guide."""
    if not 0 < size < math.inf:
        return 1.0
    return float(2.0 ** np.clip(round(math.log2(size)), -_EXPONENTS, _EXPONENTS))


def _rescaled(answer: Answer, unit: float, size: float) -> Answer:
    if unit == 1:
        return answer
    return replace(
        answer,
        w=None if answer.w is None else unit * answer.w,
        b=unit * answer.b,
        level=unit * answer.level,
        slack=None if answer.slack is None else unit * answer.slack,
        alpha=size / unit * answer.alpha,
        multipliers={name: size * value for name, value in answer.multipliers.items()},
        reported=size * answer.reported,
    )
