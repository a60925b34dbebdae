"""An equivalent problem that is kinder to a general solver, and the way back from it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.model.answer import Answer, Multipliers
from svm_cvx.model.instance import Instance


@dataclass(frozen=True, kw_only=True)
class Scaled:
    """The problem with rows factor * (x - centre) and costs divided by factor squared."""

    instance: Instance
    centre: Array
    factor: float
    divisors: Multipliers  # of the constraints, by name

    def restore(self, answer: Answer) -> Answer:
        """Return an answer to the scaled problem in the original units."""
        square = self.factor**2
        multipliers = {
            name: square * value / self.divisors[name] for name, value in answer.multipliers.items()
        }
        unscaled = replace(
            answer,
            w=self.factor * answer.weights,
            alpha=square * answer.alpha,
            multipliers=multipliers,
            reported=square * answer.reported,
        )
        return unscaled.uncentred(self.centre)


def scale(instance: Instance, *, unit_rows: bool) -> Scaled:
    """Centre X, and scale it so that a typical cost is 1 or, with `unit_rows`, a typical row is."""
    X, centre = fully_centred(instance, arrays.compact(instance.X))
    typical_cost = float(np.median(instance.costs))
    if instance.penalty.l1:  # the two parts of the penalty would scale differently
        factor = 1.0
    elif unit_rows or math.isinf(typical_cost):
        factor = 1 / math.sqrt(float(arrays.squared_norms(X).mean()) or 1.0)
    else:
        factor = math.sqrt(typical_cost)
    scaled = instance.with_rows(factor * X, costs=instance.costs / factor**2)

    scaled = replace(scaled, alpha_total=instance.alpha_total and instance.alpha_total / factor**2)
    divisors: Multipliers = {}
    if instance.constraints:
        # A weight is held back by the penalty, and by the margins once the rows are long.
        weight = min(1.0, 1 / scaled.row_length)
        size = float(instance.convex_loss.finite_costs(scaled.costs).sum())
        constraints, divisors = instance.constraints.moved(centre, factor).rescaled(weight, size)
        scaled = replace(scaled, constraints=constraints)
    return Scaled(instance=scaled, centre=centre, factor=factor, divisors=divisors)


def fully_centred(instance: Instance, X: Matrix) -> tuple[Matrix, Array]:
    """Return the instance's X, in the given storage, and its centre: the mean, where it may be."""
    centre = instance.rows.centre
    if instance.fit_intercept and isinstance(X, np.ndarray):
        centre = X.mean(axis=0)
    return arrays.centred(X, centre), centre
