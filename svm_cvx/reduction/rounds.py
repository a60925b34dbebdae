"""Solving through the collapse: solve the small problem, check it on all terms, widen, repeat."""

from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.certificate.infeasibility.separability import require_separable
from svm_cvx.certificate.zero import require_nonzero_w
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.polish.dual_room import leave_room
from svm_cvx.polish.improve import polish, rescale
from svm_cvx.polish.intercept import optimal_intercepts
from svm_cvx.polish.projection import project_and_evaluate
from svm_cvx.reduction.collapse import (
    EXTRA_TERMS,
    Collapse,
    Split,
    collapse,
    distances_at,
    has_optimum,
    nearest,
)
from svm_cvx.reduction.sampled_start import sample_size, sampled_start
from svm_cvx.reduction.smoothed_start import smoothed_start, terms_to_keep
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.run import Plan, run_solver

_PRECISE_WIDTH = 0.1  # a start from a wider band is worse for an interior-point method than none
_NEARLY_RIGHT = 1e-2  # hidden loss below this share of the objective may yield to a rescaling
_NEGLIGIBLE = 1e-2  # hidden loss below this share of the tolerance is not what fails
_FAR_SHORT = 1e-2  # more terms cannot help a solver with this certificate error on the small ones


@dataclass(frozen=True, kw_only=True)
class _Round:
    """An answer on all terms and, if more terms might certify it, what to keep next."""

    evaluation: Evaluation
    wider: Split | None = None


class Reduction:
    """Runs plans on one problem through its collapse. They all share one smoothed start."""

    def __init__(self, instance: Instance, settings: Settings, *, polished: bool) -> None:
        self.instance = instance
        self.settings = settings
        self.polished = polished
        estimate = smoothed_start if instance.alpha_total is None else sampled_start
        self.start = estimate(instance, settings)
        self.terms_seen = 0  # by the solver, in the last round

    def solve(self, plan: Plan, settings: Settings) -> Evaluation:
        """Return the plan's best answer, or raise `NoPointError`."""
        self.settings = settings
        split: Split | None = self._first_split()
        results: list[Evaluation] = []
        while split:
            reduced = self._collapse(split)
            start = None if results else self._small_start(reduced.small)
            on_small = replace(settings, start=start).reporting_through(reduced.lift)
            try:
                answer = run_solver(reduced.small, plan, on_small)
            except NoPointError:
                if not results:
                    raise
                break
            own = project_and_evaluate(self.instance, reduced.lift(answer), settings.tol)
            require_nonzero_w(self.instance, own.answer, own.certificate)
            outcome = self._improve(reduced, answer, own)
            results = [best_of(*results, outcome.evaluation.polished_from(own))]
            split = outcome.wider
        return results[0]

    def _first_split(self) -> Split:
        """Keep the nearest terms and, unless that is half of them already, the whole band."""
        terms = self.instance.terms
        count = min(first_kept(self.instance), (terms.n + 1) // 2)
        split = nearest(terms, distances_at(terms, self.start.z, self.start.level), count)
        if count < terms.n // 2:
            return replace(split, radius=max(split.radius, self.start.width / 2))
        return split

    def _collapse(self, split: Split) -> Collapse:
        """Return a collapse that holds enough of each sign, or raise if it shows that none can."""
        terms = self.instance.terms
        reduced = collapse(self.instance, split)
        while not has_optimum(reduced.small):
            wider = nearest(terms, split.distances, 2 * len(reduced.kept) + EXTRA_TERMS)
            if wider.radius == reduced.split.radius:  # all are kept, as the largest nu needs
                break
            reduced = collapse(self.instance, wider)
        self.terms_seen = reduced.small.terms.n
        require_separable(self.instance, self.settings.deadline, among=reduced.kept)
        return reduced

    def _small_start(self, small: Instance) -> Answer | None:
        start = self.start
        if not start.width < _PRECISE_WIDTH * small.task.unit:
            return None
        alpha = np.zeros(small.terms.n)
        return Answer(w=start.z[:-1], b=start.z[-1], level=start.level, alpha=alpha)

    def _improve(self, reduced: Collapse, answer: Answer, on_whole: Evaluation) -> _Round:
        """Find out why a small answer is not certified on all terms, if it is not."""
        whole = self.instance
        small = reduced.small
        tol = self.settings.tol
        if self.polished and _has_free_intercept(small, answer):
            # The objective hardly tells such answers apart, though their predictions differ.
            answer = polish(small, project_and_evaluate(small, answer, tol), self.settings).answer
            on_whole = project_and_evaluate(whole, reduced.lift(answer), tol)
        if on_whole.certificate.holds or self.settings.expired:
            return _Round(evaluation=on_whole)

        on_small = project_and_evaluate(small, answer, tol)
        if self.polished and not on_small.certificate.holds:
            on_small = polish(small, on_small, self.settings)
            refined = project_and_evaluate(whole, reduced.lift(on_small.answer), tol)
            on_whole = best_of(on_whole, refined)

        margins = on_whole.margins
        objective = np.nan_to_num(abs(on_whole.certificate.dual_objective), posinf=0.0)
        if isinstance(whole.loss, HardMargin):
            # That answer was rescaled until no term fell short, and hidden loss has no cost here.
            lifted = answer.uncentred(whole.rows.centre)
            margins = whole.terms.margins(lifted.weights, lifted.b)
            objective = 1.0
        misplaced, hidden_loss = reduced.misplaced(margins)
        if self.polished and hidden_loss < _NEARLY_RIGHT * objective:
            on_whole = leave_room(whole, rescale(whole, on_whole, tol), self.settings)

        terms_are_at_fault = misplaced and not hidden_loss <= _NEGLIGIBLE * tol * objective
        solver_fell_short = on_small.error > _FAR_SHORT
        may_grow = len(reduced.kept) <= whole.rows.most_fetched
        if on_whole.certificate.holds or solver_fell_short or not (terms_are_at_fault and may_grow):
            return _Round(evaluation=on_whole)
        return _Round(evaluation=on_whole, wider=reduced.widened(margins, misplaced))


def first_kept(instance: Instance) -> int:
    """Say how many terms the first collapse keeps. An estimate from a sample needs more."""
    fewest = terms_to_keep(instance.terms.d)
    return fewest if instance.alpha_total is None else max(fewest, sample_size(instance.terms))


def _has_free_intercept(small: Instance, answer: Answer) -> bool:
    if small.alpha_total is not None:
        return False
    low, high = optimal_intercepts(small, answer, small.terms.margins(answer.weights, answer.b))
    return low < high
