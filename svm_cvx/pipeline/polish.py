"""Improving an answer after the solver: an exact solve of its active set, then a stretch."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from svm_cvx.certificate.judge import Judged
from svm_cvx.model import arrays
from svm_cvx.model.arrays import EPS
from svm_cvx.model.gram import MAX_FACTORED_ROWS
from svm_cvx.model.instance import Answer, Instance
from svm_cvx.model.rows import shift_intercept
from svm_cvx.pipeline.intercept import optimal_intercepts
from svm_cvx.pipeline.plan import Plan
from svm_cvx.pipeline.run import run
from svm_cvx.pipeline.settle import assess
from svm_cvx.solvers import active_set, newton
from svm_cvx.solvers.entry import NoPointError, Settings

_CHEAP = 3e6  # multiplications that are worth spending on an answer that is already certified
_AFFORDABLE = 3e10
_STRETCHES = np.append(0.0, np.geomspace(1e-15, 1e-3, 25))


@np.errstate(all="ignore")
def polish(instance: Instance, judged: Judged, settings: Settings) -> Judged:
    """Return the best of the answer and its refinements, by their certificates."""
    best, tol = judged, settings.tol
    budget, passes = (_CHEAP, 3) if judged.certificate.holds else (_AFFORDABLE, None)
    if instance.rows.in_memory and not settings.expired and 30 * arrays.stored(instance.X) < budget:
        refinements = _exact_hinge if instance.kinked else _more_newton
        with suppress(np.linalg.LinAlgError, NoPointError):
            for answer in islice(refinements(instance, judged, budget, settings), passes):
                candidate = stretch(instance, assess(instance, answer, tol), tol)
                best = candidate if candidate.defect < best.defect else best
                if settings.expired or candidate.defect < min(tol, judged.defect) / 100:
                    break
    return _centre_intercept(instance, stretch(instance, best, tol), tol)


@np.errstate(all="ignore")
def stretch(instance: Instance, judged: Judged, tol: float) -> Judged:
    """Lengthen (w, b) slightly, so that rows on the margin do not pay C times a rounding error."""
    if judged.defect <= tol or instance.hard or not judged.defect < math.inf:
        return judged
    answer, loss = judged.answer, instance.loss
    error = judged.margin_error + 2 * EPS * abs(answer.b)
    if answer.w is not None:
        error += EPS * float(np.abs(answer.w) @ np.abs(instance.rows.centre))
    paid = instance.rows.total(
        lambda block, m: np.array(
            [block.weigh(loss.value((1 + e) * (m - error))).sum() for e in _STRETCHES]
        ),
        judged.margins,
        features=False,
    )
    best = _STRETCHES[np.argmin(paid + (1 + _STRETCHES) ** 2 * judged.penalty)]
    if not best:
        return judged
    candidate = assess(instance, answer.stretched(1 + best), tol)
    return candidate if candidate.defect < judged.defect else judged


def _exact_hinge(
    instance: Instance, judged: Judged, budget: float, settings: Settings
) -> Iterator[Answer]:
    """Solve for the rows near the margin; the others stay at their bounds."""
    answer, margins, costs = judged.answer, judged.margins, instance.costs
    alpha = np.clip(answer.alpha, 0.0, costs)
    unit = np.minimum(costs, alpha.max() or 1.0)
    trial = alpha + unit * (1 - margins)
    free = int(np.count_nonzero((trial > 0) & (trial < costs)))
    width = free if instance.gram else instance.rows.d
    if free * min(free, width) * width > budget or (
        instance.constraints and instance.constraints.curved
    ):
        return
    if instance.gram:
        yield from _exact_kernel(instance, answer, alpha, unit, margins, budget)
        return

    rows, penalty, limits, w = (
        instance.rows,
        instance.penalty,
        instance.centred_constraints,
        answer.weights,
    )
    used = np.flatnonzero(costs)
    X = arrays.centred(arrays.take(arrays.compact(instance.X), used), rows.centre)
    signs, spread = instance.signs[used], np.where(rows.spread > 0, rows.spread, instance.size)
    A = arrays.scale_rows(arrays.with_columns(X, np.ones(len(used))), signs)
    ones = np.ones(len(used))
    parts = [active_set.Kinks(A, ones, 0 * ones, costs[used], unit[used], alpha[used])]
    pull, force, spread = alpha[used] @ A, float(np.median(unit[used])), np.append(spread, 1.0)
    if limits:
        packed = limits.pack(answer.multipliers)
        parts.append(active_set.constraint_kinks(limits, packed, spread, force))
        pull = pull - packed @ limits.G
    if penalty.l1:
        parts.append(active_set.l1_kinks(penalty, w, pull[:-1], spread))

    z = answer.point(rows.centre)
    curvature = np.append(np.full(len(w), penalty.l2), 0.0)
    damping = np.where(curvature > 0, 0.0, 1e-6 * force * spread**2)
    damping[-1] = 1e-4 * penalty.l2 / instance.size**2 or damping[-1]
    damping[-1] = damping[-1] if instance.fit_intercept else np.inf
    for exact, found in active_set.refine(
        curvature, curvature * z, damping, z, active_set.join(parts)
    ):
        alpha = np.zeros(rows.n)
        alpha[used] = np.clip(found[: len(used)], 0.0, costs[used])
        named = limits.unpack(found[len(used) :][: len(limits.h)]) if limits else {}
        b = shift_intercept(exact[-1], exact[:-1], -rows.centre)
        yield replace(answer, w=exact[:-1], b=b, alpha=alpha, slack=None, multipliers=named)


def _exact_kernel(
    instance: Instance,
    answer: Answer,
    alpha: arrays.Array,
    unit: arrays.Array,
    margins: arrays.Array,
    budget: float,
) -> Iterator[Answer]:
    """Do the same with a kernel, where the unknowns are the free multipliers and b."""
    assert instance.gram is not None
    y, costs, b = instance.signs, instance.costs, answer.b
    states: list[arrays.Array] = []
    if budget == _CHEAP and instance.rows.n * np.count_nonzero(alpha) > budget:
        return
    for _ in range(5):
        trial = alpha + unit * (1 - margins)
        state = 1 * (trial >= costs) - (trial <= 0)
        free = np.flatnonzero((state == 0) & (costs > 0))
        if len(free) ** 3 > budget or any(np.array_equal(state, earlier) for earlier in states):
            return
        states.append(state)
        beta = y * np.where(state > 0, costs, np.where(state < 0, 0.0, alpha))
        K = instance.gram.block(free)
        border = np.full(len(free), instance.fit_intercept * (K.diagonal().max(initial=0.0) or 1.0))
        system = np.block([[K, border[:, None]], [border, 0.0]])
        scores = instance.gram.product(beta)
        weight = border.max(initial=0.0)
        right = np.append(y[free] - scores[free] - b, -weight * beta.sum())
        change = np.linalg.lstsq(system, right, rcond=1e-14)[0]
        beta[free] += change[:-1]
        alpha, b = beta * y, b + weight * change[-1]
        margins = y * (instance.gram.product(beta) + b)
        yield replace(answer, b=float(b), alpha=np.clip(alpha, 0.0, costs), slack=None)


def _more_newton(
    instance: Instance, judged: Judged, budget: float, settings: Settings
) -> Iterator[Answer]:
    """For a smooth loss, Newton's method is the exact solve."""
    n, answer = instance.rows.n, judged.answer
    width = n if instance.gram else instance.rows.d
    too_large = n * width * min(n, width) > budget or (instance.gram and n > MAX_FACTORED_ROWS)
    if too_large or judged.defect < 1e-12 or newton.ENTRY.objection(instance):
        return
    tighter = Settings(1e-13, settings.deadline, answer)
    exact = run(instance, Plan("primal", newton.ENTRY, collapse=False), tighter)
    yield replace(exact, status=answer.status, reported=answer.reported)


def _centre_intercept(instance: Instance, judged: Judged, tol: float) -> Judged:
    """Where a range of intercepts is optimal, take its middle, as LIBSVM does."""
    if not judged.certificate.holds or not instance.rows.in_memory:
        return judged
    low, high = optimal_intercepts(instance, judged.answer, judged.margins)
    if not 1e-9 < high - low < math.inf:
        return judged
    centred = assess(instance, replace(judged.answer, b=(low + high) / 2, slack=None), tol)
    return centred if centred.certificate.holds else judged
