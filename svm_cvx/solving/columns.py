"""Solving a wide hinge problem under L1 on a growing set of its columns.

A weight is zero at the optimum wherever |v| is below l1_ratio. So an answer on some columns is
an answer on all, unless its alpha breaks that for another, which then joins the set. For pure L1
this is the column generation of linear programming.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, best_of, project_and_evaluate
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.newton.descent import gradient_of
from svm_cvx.solving.smoothed_start import SmoothedHinge, smoothed_start

_FEWEST_COLUMNS = 500  # on fewer, finding a set takes about as long as solving on all
_START_WIDTH = 0.125  # of the smoothed hinge, whose features are by then nearly the hinge's
_NEAR = 0.85  # a column whose |v| is above this share of l1_ratio may well be needed
_NEWCOMERS = 100  # may join in any round, and beyond that as many as are selected
_FAR_SHORT = 1e-2  # more columns cannot help a solver with this certificate error on some


def suits_working_set(program: Program) -> bool:
    """Say whether a problem with L1 is one for this method.

    On some of its columns, a hard margin or a constraint may have no solution.
    """
    is_soft_hinge = program.loss.piecewise_linear and not isinstance(program.loss, HardMargin)
    is_wide = program.rows.in_memory and program.rows.d > _FEWEST_COLUMNS
    return is_soft_hinge and is_wide and not program.constraints


class WorkingSet:
    """Runs solvers on one problem's columns. Each goes on with the set that the last one left."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program = program
        self.start = smoothed_start(program, settings, widest=_START_WIDTH)
        z = self.start.z
        loss = SmoothedHinge(self.start.width)
        gradient = program.terms.total(
            lambda block: gradient_of(loss, block, block.margins(z[:-1], z[-1]))
        )
        v = -gradient[:-1]
        self._columns = self._grown(np.flatnonzero(z[:-1]), z[:-1], v)

    def solve(
        self, solve_part: Callable[[Program, Settings], Evaluation], settings: Settings
    ) -> Evaluation:
        """Return the best answer on all columns, or raise `NoPointError`."""
        program = self.program
        z = self.start.z
        hint = Answer(w=z[:-1], b=z[-1], alpha=program.terms.zeros())
        hint = hint.uncentred(program.rows.centre)
        results: list[Evaluation] = []
        while True:
            columns = self._columns
            part = program.with_rows(arrays.take_columns(program.rows.X, columns))
            narrowed = replace(settings, start=replace(hint, w=hint.weights[columns]))
            try:
                on_part = solve_part(part, narrowed.reporting_through(self._widened))
            except NoPointError:
                if not results:
                    raise
                return results[0]

            hint = self._widened(on_part.answer)
            on_all = project_and_evaluate(program, hint, settings.tol)
            if on_part.unpolished:
                own = self._widened(on_part.unpolished.answer)
                on_all = on_all.polished_from(project_and_evaluate(program, own, settings.tol))
            results = [best_of(*results, on_all)]
            if results[0].certificate.holds or settings.expired or on_part.error > _FAR_SHORT:
                return results[0]
            v = program.v_of(hint)
            if not (np.abs(np.delete(v, columns)) > program.penalty.l1).any():
                return results[0]
            self._columns = self._grown(columns, hint.weights, v)

    def _widened(self, answer: Answer) -> Answer:
        """Return an answer on the present columns as one on all."""
        w = np.zeros(self.program.rows.d)
        w[self._columns] = answer.weights
        return replace(answer, w=w)

    def _grown(self, columns: Array, w: Array, v: Array) -> Array:
        """Add the columns that are nearest to being needed, and at least one."""
        outside = np.delete(np.arange(len(v)), columns)
        sizes = np.abs(v[outside])
        near = int(np.count_nonzero(sizes > _NEAR * self.program.penalty.l1))
        count = min(max(near, 1), _NEWCOMERS + int(np.count_nonzero(w)))
        return np.union1d(columns, outside[np.argsort(-sizes, kind="stable")[:count]])
