"""`smo`: Platt's sequential minimal optimisation, on blocks of terms, for kernels.

It maximises (s t).beta - beta' K beta / 2 over beta = alpha s. This file sets the problem up and
decides when it is solved; smo_search.py does the work.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.data.threads import one_blas_thread
from svm_cvx.kernels.gram import Gram
from svm_cvx.kernels.single import SINGLE_ACCURACY, in_single_precision
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.model.tasks import NuClassification
from svm_cvx.solvers.entry import (
    ITERATION_LIMIT,
    OPTIMAL,
    STALLED,
    TIME_LIMIT,
    Settings,
    Solver,
    hinge_only,
)
from svm_cvx.solvers.native.caching import with_cache
from svm_cvx.solvers.native.smo_block import Box
from svm_cvx.solvers.native.smo_search import Search
from svm_cvx.solvers.native.smo_start import first_alpha

_FIRST_ACCURACY = 100  # times tol; only the few free terms add their violation to the gap
_ROUGHEST = 0.1  # in margins, whatever the tolerance is
_FINEST = 1e-13  # below this, a violation is rounding error in the gradient
_MOST_TIGHTENING = 1e-3  # in one go, since the gap is only roughly in step with the accuracy
_TRACED = 0.5 ** np.arange(40)  # the accuracies at which a trace gets a point
_ZERO = 1e-15  # of the largest squared length that alpha could give w; a few roundings

_NEAR_MARGIN = 10 * SINGLE_ACCURACY  # no noise can carry a term from beyond here to the margin


@np.errstate(all="ignore")
@one_blas_thread()  # its BLAS calls are small; the threads go to tiles of kernel values
def run(instance: Instance, form: str, settings: Settings) -> Answer:
    """Tighten the violations until the duality gap is small enough."""
    block = instance.terms.as_block()
    gram = instance.features.gram(instance.rows)
    signed_targets = block.signs * block.targets
    beta = first_alpha(instance, settings.start) * block.signs
    box = Box(
        low=np.where(block.signs > 0, 0.0, -block.costs),
        high=np.where(block.signs > 0, block.costs, 0.0),
        beta=beta,
        gradient=signed_targets - gram.product(beta) if beta.any() else signed_targets.copy(),
    )
    search = Search(instance, settings)

    def answer(b: Any) -> Answer:
        intercept, level = _intercept_and_level(instance, b)
        found = Answer(w=None, b=intercept, level=level, alpha=np.abs(box.beta))
        return instance.features.from_dual(found, instance.terms)

    if single := in_single_precision(gram, arrays.largest(block.costs)):
        search.improve(single, box, SINGLE_ACCURACY)
        _remove_noise(search, gram, box, signed_targets)

    accuracy = min(_FIRST_ACCURACY * settings.tol, _ROUGHEST)
    if settings.listener:  # the compiled steps cannot report, so they stop on the way
        for rougher in _TRACED[accuracy < _TRACED]:
            search.improve(gram, box, rougher, finish=False)
            settings.report(partial(answer, search.violations(box)[0]), 0)
    while True:
        search.improve(gram, box, accuracy)
        b, worst, violations = search.violations(box)
        settings.report(partial(answer, b), 0)  # the blocks have counted their steps
        violations = np.maximum(violations, 0.0)
        dual = box.beta @ (signed_targets + box.gradient) / 2
        gap = _gap(instance, box, b, violations, dual)
        if gap <= settings.tol * abs(dual) / 2:
            status = OPTIMAL
            break
        if _w_has_vanished(instance, gram, dual):
            status = STALLED
            break
        if search.blocks.stopped or accuracy < _FINEST:
            status = TIME_LIMIT if settings.expired else ITERATION_LIMIT
            break
        factor = max(settings.tol * abs(dual) / gap / 4, _MOST_TIGHTENING)  # which aims at tol / 4
        accuracy = min(accuracy, worst) * factor
    return replace(answer(b), status=status, reported=float(dual))


def _intercept_and_level(instance: Instance, b: Any) -> tuple[float, float]:
    """Read both off the multipliers of the sums. A free term's gradient is b - s * level."""
    if instance.alpha_total is None:
        return b, 0.0
    if not instance.fit_intercept:
        return 0.0, -b
    negative, positive = (b[group[0]] for group in instance.sign_groups)
    return (negative + positive) / 2, (negative - positive) / 2


def _w_has_vanished(instance: Instance, gram: Gram, dual: float) -> bool:
    """Say whether D, which in these models is minus half w's squared length, is only rounding."""
    if not isinstance(instance.task, NuClassification) or not instance.alpha_total:
        return False
    return bool(-2 * dual <= _ZERO * (instance.alpha_total * np.median(gram.sizes)) ** 2)


def _gap(instance: Instance, box: Box, b: Any, violations: Array, dual: float) -> float:
    """Estimate P - D."""
    if isinstance(instance.loss, HardMargin):
        # Rescaling w to mend the worst violation costs twice its share, and alpha as much again.
        return float(4 * dual * violations.max())
    distance_to_bound = np.where(box.gradient > b, box.high - box.beta, box.beta - box.low)
    return float(distance_to_bound @ violations)


def _remove_noise(search: Search, gram: Gram, box: Box, signed_targets: Array) -> None:
    """Recompute the gradient near the margin, the only place where single precision matters."""
    _, _, violations = search.violations(box)
    near = np.flatnonzero(violations > -_NEAR_MARGIN)
    box.gradient[near] = signed_targets[near] - gram.product(box.beta, near)


ENTRY = Solver(
    name="smo",
    run=run,
    prepare=with_cache,
    forms=("dual",),
    takes_loss=hinge_only,
    takes_l1=False,
    takes_constraints=False,
    takes_penalty=False,
    explicit_features=False,
    option_names=frozenset({"cache_size", "max_steps"}),
)
