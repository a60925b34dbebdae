"""Turning the chosen answer into a `Solution` that can score new rows."""

from typing import TYPE_CHECKING

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.model.answer import Answer
from svm_cvx.model.predictor import Predictor
from svm_cvx.pipeline.solution import Attempt, Record, Solution
from svm_cvx.problems.svc import SVCProblem, data_of, instance_of

if TYPE_CHECKING:
    import pandas as pd


def make_solution(
    problem: SVCProblem,
    evaluation: Evaluation,
    *,
    b_interval: tuple[float, float],
    chosen: Attempt,
    attempts: list[Attempt],
    seconds: float,
    advice: str,
    history: "pd.DataFrame | None",
) -> Solution:
    """Package an answer. The result keeps no training rows but a kernel's support vectors."""
    instance = instance_of(problem)
    answer = evaluation.answer
    implied = instance.constraints.implied if instance.constraints else ()
    record = Record(
        margins=evaluation.margins,
        costs=problem.costs,
        signs=problem.signs,
        piecewise_linear=instance.loss.piecewise_linear,
        predictor=predictor_of(problem, answer),
        reported=answer.reported,
        advice=advice,
        rows=instance.rows.n,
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


def predictor_of(problem: SVCProblem, answer: Answer) -> Predictor:
    """Return what scores new rows for this answer."""
    instance = instance_of(problem)
    answered = instance.as_answered(answer)
    kernel = answered.features.kernel
    if kernel:
        used = np.flatnonzero(answer.alpha)
        weights = (answer.alpha * problem.signs)[used]
        references = kernel.references(problem.X)[used]
    else:
        weights = answer.weights
        references = None
    return Predictor(
        classes=problem.classes,
        columns=instance.rows.d,
        feature_names=data_of(problem).feature_names,
        weights=weights,
        b=answer.b,
        centre=answered.rows.centre,
        kernel=kernel,
        references=references,
        monomials=None if kernel else instance.features.monomials,
    )
