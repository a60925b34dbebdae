"""An estimate of a nu model's solution from a sample of its terms, as Portnoy and Koenker take it.

The margin of such a model is a variable, so no width is known at which to smooth the hinge.
"""

from dataclasses import replace

import numpy as np

from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.levels import best_offsets
from svm_cvx.model.terms import Terms
from svm_cvx.reduction.smoothed_start import SmoothedStart
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native import ipm
from svm_cvx.solvers.run import Plan, run_solver

_FEWEST_OF_A_SIGN = 200  # terms; a rare class is sampled more densely, or taken whole


def sample_size(terms: Terms) -> int:
    """Say how many terms to sample. The estimate then misjudges about as many, which are kept."""
    return int(((terms.d + 1) * terms.n) ** (2 / 3))


def sampled_start(instance: Instance, settings: Settings) -> SmoothedStart:
    """Take w from the start or from a sample, and the best b and level for it on all terms."""
    estimate = settings.start or _on_sample(instance, settings)
    best = best_offsets(instance, estimate, instance.margins_at(estimate)).answer
    return SmoothedStart(z=best.point(instance.rows.centre), level=best.level, width=0.0)


def _on_sample(instance: Instance, settings: Settings) -> Answer:
    """Solve on evenly spaced terms of each sign, which get all of that sign's cost."""
    terms = instance.terms
    spacing = terms.n // sample_size(terms)
    costs = np.zeros(terms.n)
    for group in instance.sign_groups:
        counted = group[instance.costs[group] > 0]
        chosen = counted[:: max(min(spacing, len(counted) // _FEWEST_OF_A_SIGN), 1)]
        costs[chosen] = instance.costs[chosen]
        costs[chosen] *= instance.costs[counted].sum() / costs[chosen].sum()
    block, _ = replace(terms, costs=costs).originals(costs > 0)
    sample = replace(instance.with_terms(block), task=instance.task.merged())
    unheard = Settings(tol=settings.tol, deadline=settings.deadline)
    return run_solver(sample, Plan(form="primal", solver=ipm.ENTRY), unheard)
