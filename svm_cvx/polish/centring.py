"""Choosing among the intercepts, and the levels, that are equally good for a certified w."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.levels import best_offsets
from svm_cvx.model.tasks import OneClass
from svm_cvx.polish.intercept import NARROWEST_RANGE, Interval, is_pinned, optimal_intercepts


def centred(
    instance: Instance, evaluation: Evaluation, evaluate: Callable[[Answer], Evaluation]
) -> tuple[Evaluation, Interval]:
    """Where a range of intercepts is optimal, take its middle, as LIBSVM does.

    Returns that range too, as users see it.
    """
    if isinstance(instance.task, OneClass):  # whose b is -rho, which `boundary.py` has placed
        return evaluation, (-float(evaluation.answer.level),) * 2
    if instance.alpha_total is None:
        middle, (low, high) = _middle_intercept(instance, evaluation)
    else:
        middle, (low, high) = _middle_offsets(instance, evaluation)
    if middle and evaluation.certificate.holds:
        moved = evaluate(replace(middle, slack=None))
        evaluation = moved if moved.certificate.holds else evaluation
    inner = evaluation.answer.b
    b = float(instance.task.stated(evaluation.answer).b)
    if b == inner:
        return evaluation, (min(low, b), max(high, b))
    return evaluation, (b + min(low - inner, 0.0), b + max(high - inner, 0.0))


def _middle_intercept(instance: Instance, evaluation: Evaluation) -> tuple[Answer | None, Interval]:
    answer = evaluation.answer
    if is_pinned(instance, evaluation):
        return None, (float(answer.b), float(answer.b))
    low, high = optimal_intercepts(instance, answer, evaluation.margins)
    has_middle = 0 < high - low < np.inf
    middle = replace(answer, b=(low + high) / 2) if has_middle else None
    return middle, (low, high)


def _middle_offsets(instance: Instance, evaluation: Evaluation) -> tuple[Answer | None, Interval]:
    answer = evaluation.answer
    offsets = best_offsets(instance, answer, evaluation.margins)
    best = offsets.answer
    least = NARROWEST_RANGE * instance.task.unit_at(best)
    move = max(abs(best.b - answer.b), abs(best.level - answer.level))
    if offsets.leeway > least:
        return best, (best.b - offsets.leeway, best.b + offsets.leeway)
    if move > least:  # at the largest nu, a solver may stop anywhere on an endless range
        return best, (best.b, best.b)
    return None, (float(answer.b), float(answer.b))
