"""Turning the chosen answer into a `Solution` that can score new rows."""

from typing import TYPE_CHECKING

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.predictor import INLIER_LABELS, Predictor
from svm_cvx.pipeline.row_views import row_margins, view_of
from svm_cvx.pipeline.solution import Attempt, Known, Record, Solution
from svm_cvx.problems.base import Problem, data_of, instance_of
from svm_cvx.problems.nu import OneClassProblem

if TYPE_CHECKING:
    import pandas as pd


def make_solution(
    problem: Problem,
    evaluation: Evaluation,
    *,
    b_interval: tuple[float, float],
    chosen: Attempt,
    attempts: list[Attempt],
    seconds: float,
    advice: str,
    history: "pd.DataFrame | None",
    known: Known = "all",
    slack: Array | None = None,
) -> Solution:
    """Package an answer. The result keeps no training rows but a kernel's support vectors."""
    instance = instance_of(problem)
    task = instance.task
    answer = task.stated(evaluation.answer)
    implied = instance.constraints.implied if instance.constraints else ()
    record = Record(
        margins=row_margins(task, instance.terms.targets, evaluation.answer, evaluation.margins),
        costs=problem.costs,
        signs=row_signs(instance),
        piecewise_linear=instance.loss.piecewise_linear,
        predictor=predictor_of(problem, answer),
        reported=answer.reported,
        advice=advice,
        view=view_of(task, evaluation.answer),
        known=known,
        slack=slack,
    )
    return Solution(
        w=None if instance.features.kernel else answer.w,
        b=float(answer.b),
        alpha=answer.alpha,
        certificate=evaluation.certificate,
        form=chosen.form,
        solver=chosen.solver,
        solver_status=chosen.solver_status,
        attempts=tuple(attempts),
        seconds=seconds,
        b_interval=b_interval,
        multipliers={name: m for name, m in answer.multipliers.items() if name not in implied},
        history=history,
        _record=record,
    )


def row_signs(instance: Instance) -> RowVector:
    """Return what each row's stated alpha is multiplied by in w: its label, or else 1."""
    signs = instance.terms.signs
    return signs[: instance.rows.once.n] if instance.rows.repeats else signs


def _classes(problem: Problem) -> Array | None:
    if isinstance(problem, OneClassProblem):
        return INLIER_LABELS
    return getattr(problem, "classes", None)


def predictor_of(problem: Problem, answer: Answer) -> Predictor:
    """Return what scores new rows for this stated answer."""
    instance = instance_of(problem)
    answered = instance.as_answered(answer)
    kernel = answered.features.kernel
    if kernel:
        used = np.flatnonzero(answer.alpha)
        weights = (answer.alpha * row_signs(instance))[used]
        references = kernel.references(problem.X)[used]
    else:
        weights = answer.weights
        references = None
    return Predictor(
        classes=_classes(problem),
        columns=instance.rows.d,
        feature_names=data_of(problem).feature_names,
        weights=weights,
        b=answer.b,
        centre=answered.rows.centre,
        kernel=kernel,
        references=references,
        monomials=None if kernel else instance.features.monomials,
    )
