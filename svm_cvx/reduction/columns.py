"""Solving a wide hinge problem under L1 on a growing set of its columns.

A weight is zero at the optimum wherever |v| is below l1_ratio. So an answer on some columns is
an answer on all, unless its alpha breaks that for another, which then joins the set. For pure L1
this is the column generation of linear programming.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.polish.projection import project_and_evaluate
from svm_cvx.reduction.smoothed_hinge import SmoothedHinge
from svm_cvx.reduction.smoothed_start import smoothed_start
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.native.derivatives import gradient_of

_FEWEST_COLUMNS = 500  # on fewer, finding a set takes about as long as solving on all
_START_WIDTH = 0.125  # of the smoothed hinge, whose features are by then nearly the hinge's
_NEAR = 0.85  # a column whose |v| is above this share of l1_ratio may well be needed
_NEWCOMERS = 100  # may join in any round, and beyond that as many as are selected
_FAR_SHORT = 1e-2  # more columns cannot help a solver with this certificate error on some


def suits_working_set(instance: Instance) -> bool:
    """Say whether the problem is one for this method.

    On some of its columns, a hard margin or a constraint may have no solution.
    """
    is_soft_hinge = instance.loss.piecewise_linear and not isinstance(instance.loss, HardMargin)
    is_wide = instance.rows.in_memory and instance.rows.d > _FEWEST_COLUMNS
    return bool(instance.penalty.l1) and is_soft_hinge and is_wide and not instance.constraints


class WorkingSet:
    """Runs solvers on one problem's columns. Each goes on with the set that the last one left."""

    def __init__(self, instance: Instance, settings: Settings) -> None:
        self.instance = instance
        self.start = smoothed_start(instance, settings, widest=_START_WIDTH)
        z = self.start.z
        loss = SmoothedHinge(self.start.width)
        gradient = instance.terms.total(
            lambda block: gradient_of(loss, block, block.margins(z[:-1], z[-1]))
        )
        v = -gradient[:-1]
        self._columns = self._grown(np.flatnonzero(z[:-1]), z[:-1], v)

    def solve(
        self, solve_part: Callable[[Instance, Settings], Evaluation], settings: Settings
    ) -> Evaluation:
        """Return the best answer on all columns, or raise `NoPointError`."""
        instance = self.instance
        z = self.start.z
        hint = Answer(w=z[:-1], b=z[-1], alpha=instance.terms.zeros())
        hint = hint.uncentred(instance.rows.centre)
        results: list[Evaluation] = []
        while True:
            columns = self._columns
            part = instance.with_rows(
                arrays.take_columns(instance.X, columns), costs=instance.costs
            )
            narrowed = replace(settings, start=replace(hint, w=hint.weights[columns]))
            try:
                on_part = solve_part(part, narrowed.reporting_through(self._widened))
            except NoPointError:
                if not results:
                    raise
                return results[0]

            hint = self._widened(on_part.answer)
            on_all = project_and_evaluate(instance, hint, settings.tol)
            if on_part.unpolished:
                own = self._widened(on_part.unpolished.answer)
                on_all = on_all.polished_from(project_and_evaluate(instance, own, settings.tol))
            results = [best_of(*results, on_all)]
            if results[0].certificate.holds or settings.expired or on_part.error > _FAR_SHORT:
                return results[0]
            v = instance.v_of(hint)
            if not (np.abs(np.delete(v, columns)) > instance.penalty.l1).any():
                return results[0]
            self._columns = self._grown(columns, hint.weights, v)

    def _widened(self, answer: Answer) -> Answer:
        """Return an answer on the present columns as one on all."""
        w = np.zeros(self.instance.rows.d)
        w[self._columns] = answer.weights
        return replace(answer, w=w)

    def _grown(self, columns: Array, w: Array, v: Array) -> Array:
        """Add the columns that are nearest to being needed, and at least one."""
        outside = np.delete(np.arange(len(v)), columns)
        sizes = np.abs(v[outside])
        near = int(np.count_nonzero(sizes > _NEAR * self.instance.penalty.l1))
        count = min(max(near, 1), _NEWCOMERS + int(np.count_nonzero(w)))
        return np.union1d(columns, outside[np.argsort(-sizes, kind="stable")[:count]])
