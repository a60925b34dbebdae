"""One attempt at a problem: collapse, run, polish and lift, until the certificate has its say."""

from dataclasses import replace

import numpy as np

from svm_cvx.certificate.judge import Judged
from svm_cvx.model.arrays import Array
from svm_cvx.model.instance import Answer, Instance
from svm_cvx.pipeline.collapse import collapse, first_offsets, radius_holding
from svm_cvx.pipeline.feasibility import require_separable
from svm_cvx.pipeline.guess import guess, rows_to_keep
from svm_cvx.pipeline.plan import Plan
from svm_cvx.pipeline.polish import polish, stretch
from svm_cvx.pipeline.run import run
from svm_cvx.pipeline.settle import assess
from svm_cvx.pipeline.zero_one import solve_zero_one
from svm_cvx.solvers.entry import NoPointError, Settings

MAX_GATHERED_ROWS = 200_000  # of Dask data


class Attempts:
    """Runs plans on one problem, sharing the work that does not depend on the solver."""

    def __init__(self, instance: Instance, settings: Settings, polished: bool) -> None:
        self.instance, self.settings, self.polished = instance, settings, polished
        self.guessed: tuple[Array, float] | None = None
        self.rows_seen = 0
        self._separable = False

    def run(self, plan: Plan) -> Judged:
        """Return the plan's best answer, or raise `NoPointError`."""
        self.rows_seen = self.instance.rows.n
        if not self.instance.convex:
            return solve_zero_one(self.instance, plan, self.settings)
        if plan.collapse:
            return self._collapsed(plan)
        if self.instance.hard and not self._separable:
            require_separable(self.instance, self.settings)
            self._separable = True
        return self._direct(self.instance, plan, self.settings)

    def _direct(self, instance: Instance, plan: Plan, settings: Settings) -> Judged:
        judged = assess(instance, run(instance, plan, settings), settings.tol)
        return polish(instance, judged, settings) if self.polished else judged

    def _collapsed(self, plan: Plan) -> Judged:
        instance, settings, rows = self.instance, self.settings, self.instance.rows
        z, width = self.guessed = self.guessed or guess(instance, settings)
        offsets, best = first_offsets(rows, z), None
        count = min(rows_to_keep(rows.d), (rows.n + 1) // 2)
        radius = max(radius_holding(rows, offsets, count), width / 2 if count < rows.n // 2 else 0)
        while True:
            reduced = collapse(instance, offsets, radius)
            small, kept = reduced.small, len(reduced.numbers)
            self.rows_seen = small.rows.n
            if np.ptp(small.signs):
                if small.hard:
                    require_separable(small, settings)
                hint = Answer(z[:-1], z[-1], np.zeros(small.rows.n))
                try:
                    found = self._direct(small, plan, replace(settings, start=hint))
                except NoPointError:
                    if best is None:
                        raise
                    return best
                judged = assess(instance, reduced.lift(found.answer), settings.tol)
                if self.polished and not judged.certificate.holds and found.certificate.holds:
                    judged = stretch(instance, judged, settings.tol)
                best = judged if best is None or judged.defect < best.defect else best
                # More rows cannot help a solver that fell far short on the small problem.
                if best.certificate.holds or settings.expired or found.defect > 1e-2:
                    return best
                offsets, uncounted = reduced.misplaced(judged.margins)
                scale = 1.0 if instance.hard else judged.certificate.dual_objective
                too_many = not rows.in_memory and kept > MAX_GATHERED_ROWS
                if uncounted <= settings.tol * scale / 100 or too_many:
                    return best
            radius = radius_holding(rows, offsets, kept + kept // 2 + 10)
